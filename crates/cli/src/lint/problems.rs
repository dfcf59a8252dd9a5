//! Finds the place in the files that a problem of the engine's validator is about.
//!
//! The validator spells a place as Argo does: by names where the file has positions, and with some levels left out.

use argosy_engine::library::LibraryKey;
use argosy_engine::validate::Problem;
use serde_json::Value;

use super::suggestions::{self, Site};
use crate::manifests::{Finding, Kind, Manifests, Object, Path, Remark, schema};

pub(super) fn place(manifests: &Manifests, user: &Object, problem: &Problem) -> Finding {
    let (owner, spelt) = owner(manifests, user, &problem.path);
    let in_spec = spelt.strip_prefix("spec.").filter(|_| owner.kind != Kind::CronWorkflow || !is_crons_own(spelt));
    let path = match in_spec.or(spelt.starts_with("templates.").then_some(spelt)) {
        Some(rest) => follow(owner.spec_value(), owner.spec_path(), rest),
        None => follow(&owner.value, Path::default(), spelt),
    };
    // The same words, whether the template is reached from its own file or from another.
    let remark = Remark::error(path, format!("{spelt} {}", problem.message));
    let finding = owner.place(suggestions::improve(Site { manifests, user, owner }, &problem.kind, remark));
    Finding { used_by: (!std::ptr::eq(owner, user)).then(|| user.to_string()), ..finding }
}

/// Whether a CronWorkflow's problem is in its own fields, and not in its `workflowSpec`.
pub(super) fn is_crons_own(spelt: &str) -> bool {
    spelt.strip_prefix("spec.").is_some_and(|rest| schema::ARGO.keys("CronSpec").any(|key| after(rest, key).is_some()))
}

/// The object that has the place, and the place within that.
fn owner<'a, 'p>(manifests: &'a Manifests, user: &'a Object, spelt: &'p str) -> (&'a Object, &'p str) {
    let in_library = || {
        let (kind, rest) = spelt.split_once('/')?;
        let cluster = kind.strip_suffix("WorkflowTemplate")? == "Cluster";
        let (name, _) = rest.split_once(".templates.")?;
        Some((manifests.find_template(user, &LibraryKey { cluster, name: name.to_owned() })?, &rest[name.len() + 1..]))
    };
    let key = spelt.trim_start_matches("spec.").split(['.', '[']).next().unwrap_or_default();
    let has_key = |object: &Object| !object.spec_value()[key].is_null();
    let home = manifests.home(user);
    in_library().unwrap_or((if !has_key(user) && has_key(home) { home } else { user }, spelt))
}

/// Goes as far along `rest` as the value has it.
fn follow(mut value: &Value, mut path: Path, mut rest: &str) -> Path {
    loop {
        rest = rest.trim_start_matches('.');
        match value {
            Value::Array(items) => {
                let by_position = rest.strip_prefix('[').and_then(|rest| rest.split_once(']'));
                let found = by_position.and_then(|(index, rest)| Some((index.parse().ok()?, rest)));
                let Some((index, left)) = found.or_else(|| by_name(items, rest)) else { return path };
                value = &value[index];
                path = path.index(index);
                rest = left;
            }
            Value::Object(fields) => {
                let keys = fields.keys().filter_map(|key| Some((key.as_str(), after(rest, key)?)));
                let Some((key, left)) = keys.max_by_key(|(key, _)| key.len()).or_else(|| left_out(value, rest)) else {
                    return path;
                };
                value = &value[key];
                path = path.key(key);
                rest = left;
            }
            _ => return path,
        }
    }
}

/// The key of a level that the validator does not name, or names in another way.
fn left_out<'r>(holder: &Value, rest: &'r str) -> Option<(&'static str, &'r str)> {
    let lists = |key: &&str| holder[key].as_array().is_some_and(|items| by_name(items, rest).is_some());
    if holder["dag"].is_object() && (after(rest, "tasks").is_some() || rest == "targets") {
        Some(("dag", rest))
    } else if rest == "targets" {
        Some(("target", ""))
    } else {
        ["parameters", "artifacts"].into_iter().find(lists).map(|key| (key, rest))
    }
}

fn by_name<'r>(items: &[Value], rest: &'r str) -> Option<(usize, &'r str)> {
    let named =
        items.iter().enumerate().filter_map(|(index, item)| Some((index, after(rest, item["name"].as_str()?)?)));
    named.min_by_key(|(_, left)| left.len())
}

/// What follows a whole name at the start of a path.
fn after<'r>(path: &'r str, name: &str) -> Option<&'r str> {
    path.strip_prefix(name).filter(|rest| !name.is_empty() && (rest.is_empty() || rest.starts_with(['.', '['])))
}
