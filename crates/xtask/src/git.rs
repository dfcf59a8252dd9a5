//! Gathers this machine's git and ssh for the supervisor's image, which has no distribution to get them from.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};

use crate::process::{self, Run};

/// `git submodule` is a shell script that calls the last four.
const PROGRAMS: [&str; 6] = ["git", "ssh", "sh", "sed", "basename", "uname"];
const HELPERS: [&str; 6] =
    ["git-remote-http", "git-remote-https", "git-submodule", "git-sh-setup", "git-sh-i18n", "git-sh-i18n--envsubst"];

/// The programs and their libraries, each with its path in the image.
pub(crate) fn files() -> Result<Vec<(String, Vec<u8>)>> {
    let mut sources = BTreeMap::new();
    for name in PROGRAMS {
        sources.insert(Path::new("/bin").join(name), find(name)?);
    }
    let helpers = PathBuf::from(process::command("git").arg("--exec-path").read()?.trim());
    sources.extend(HELPERS.map(|name| (helpers.join(name), helpers.join(name))));

    for program in sources.clone().values() {
        // It fails for a script or a static program, which need nothing.
        let listing = process::command("ldd").arg(program).output().context("cannot run ldd")?.stdout;
        let listing = String::from_utf8_lossy(&listing);
        let libraries = listing.split_whitespace().filter(|word| word.starts_with('/'));
        sources.extend(libraries.map(|library| (library.into(), library.into())));
    }
    let read = |(path, source): (PathBuf, PathBuf)| {
        let content = fs::read(&source).with_context(|| format!("cannot read {}", source.display()))?;
        Ok((path.to_string_lossy().trim_start_matches('/').to_owned(), content))
    };
    sources.into_iter().map(read).collect()
}

fn find(name: &str) -> Result<PathBuf> {
    let folders = env::var_os("PATH").unwrap_or_default();
    let found = env::split_paths(&folders).map(|folder| folder.join(name)).find(|path| path.is_file());
    found.with_context(|| format!("{name} is needed, to be copied into the supervisor's image for git artifacts"))
}
