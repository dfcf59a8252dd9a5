//! The pages, and the parts of them that are asked for by themselves. All text goes through maud, which escapes it.

pub(super) mod cron;
pub(super) mod forms;
pub(super) mod frame;
pub(super) mod install;
pub(super) mod list;
pub(super) mod log;
pub(super) mod parts;
pub(super) mod run;
pub(super) mod step;
pub(super) mod steps;
pub(super) mod timeline;
pub(super) mod why;

pub(super) const STYLE: &str = include_str!("../assets/app.css");
pub(super) const SCRIPT: &str = include_str!("../assets/app.js");
pub(super) const ICON: &str = include_str!("../assets/icon.svg");
