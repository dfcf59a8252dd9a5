//! The fields that Argosy still reads, and Argo has removed.

use serde_json::Value;

use super::Warnings;
use crate::manifests::{Mark, Remark, Trail};

pub(super) fn check_cron(spec: &Value, at: &Trail<'_>, out: &mut Warnings) {
    check(spec, "schedule", "4.0", "make it an item of the list `schedules`", at, out);
}

/// Checks a spec, without its list of templates.
pub(super) fn check_spec(spec: &Value, at: &Trail<'_>, out: &mut Warnings) {
    check(spec, "podPriority", "3.7", "use `podPriorityClassName`", at, out);
    check_locks(spec, at, out);
    check_template(&spec["templateDefaults"], &at.key("templateDefaults"), out);
}

pub(super) fn check_template(template: &Value, at: &Trail<'_>, out: &mut Warnings) {
    check(template, "priority", "3.7", "use `priorityClassName`", at, out);
    check_locks(template, at, out);
}

fn check_locks(holder: &Value, at: &Trail<'_>, out: &mut Warnings) {
    let (locks, at) = (&holder["synchronization"], at.key("synchronization"));
    check(locks, "mutex", "4.0", "make it an item of the list `mutexes`", &at, out);
    check(locks, "semaphore", "4.0", "make it an item of the list `semaphores`", &at, out);
}

fn check(holder: &Value, key: &str, version: &str, help: &str, at: &Trail<'_>, out: &mut Warnings) {
    if !holder[key].is_null() {
        let message = format!("Argo {version} removed `{key}`, so its clients refuse or drop it");
        out.0.push(Remark::warning(at.key(key).path(), message).marking(Mark::Key).help(help.to_owned()));
    }
}
