//! Files that steps pass each other on a volume, as far as their commands name them.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use argosy_core::{Step, Template, WorkflowSpec};
use argosy_repair::dependencies;
use regex::Regex;
use serde_json::Value;

use super::commands::text_of;
use super::{Warnings, pattern};
use crate::manifests::Trail;

/// An absolute path, with the redirection before it if there is one.
static PATH: LazyLock<Regex> = LazyLock::new(|| pattern(r#"(>>?\s*["']?|^|[\s"'=(])(/(?:[\w./*$-]|\{\{[^}]*\}\})+)"#));
static VARYING: LazyLock<Regex> = LazyLock::new(|| pattern(r"\{\{.*\}\}|\*|\$\w*"));

/// Each task is compared with the others, so a larger DAG is left alone. Programs write those.
const MOST_TASKS: usize = 100;

/// A file on one of the workflow's volumes.
struct Access<'a> {
    volume: &'a str,
    /// Within the volume.
    path: String,
    /// As the command has it.
    written: String,
    is_write: bool,
    /// Whether it is written from its beginning.
    is_replaced: bool,
}

pub(super) struct Files<'a> {
    spec: &'a WorkflowSpec,
    /// By template. Only those that name such a file are here.
    accesses: HashMap<&'a str, Vec<Access<'a>>>,
    /// By volume, the files that are written and the templates that do so.
    writers: HashMap<&'a str, Vec<(&'a str, String)>>,
    /// By path, the claim that a template mounts there.
    claim_mounts: HashMap<&'a str, &'a str>,
}

fn main_of(template: &Template) -> Option<Value> {
    template.container.as_ref().or(template.script.as_ref()).map(|container| serde_json::json!(container))
}

/// The volume and the path of each mount. One with a `subPath` has no volume, since its files lie elsewhere in that.
fn mounts(template: &Template) -> impl Iterator<Item = (Option<&str>, &str)> {
    let list =
        template.container.as_ref().or(template.script.as_ref()).and_then(|it| it.get("volumeMounts")?.as_array());
    list.into_iter().flatten().filter_map(|mount| {
        let is_own = template.volumes.iter().any(|volume| volume["name"] == mount["name"]);
        let is_whole = !is_own && mount["subPath"].is_null() && mount["subPathExpr"].is_null();
        Some((mount["name"].as_str().filter(|_| is_whole), mount["mountPath"].as_str()?.trim_end_matches('/')))
    })
}

fn within<'p>(path: &'p str, folder: &str) -> Option<&'p str> {
    path.strip_prefix(folder).filter(|rest| rest.starts_with('/') && rest.len() > 1)
}

/// Whether two paths can name one file. A tag, a variable and a wildcard stand for anything.
fn may_be_same(one: &str, other: &str) -> bool {
    let ends = |path| {
        let mut fixed = VARYING.split(path);
        let first: &str = fixed.next().unwrap_or_default();
        (first, fixed.last())
    };
    let ((start, end), (other_start, other_end)) = (ends(one), ends(other));
    match (end, other_end) {
        (None, None) => one == other,
        (Some(end), None) => other.starts_with(start) && other.ends_with(end),
        (None, Some(_)) => may_be_same(other, one),
        (Some(end), Some(other_end)) => start == other_start && end == other_end,
    }
}

impl<'a> Files<'a> {
    pub(super) fn of(spec: &'a WorkflowSpec) -> Self {
        let mut files = Self { spec, accesses: HashMap::new(), writers: HashMap::new(), claim_mounts: HashMap::new() };
        for template in spec.templates.iter().filter(|template| mounts(template).next().is_some()) {
            let text = main_of(template).map(|main| text_of(&main)).unwrap_or_default();
            for (volume, folder) in mounts(template).filter_map(|(volume, folder)| Some((volume?, folder))) {
                if files.is_claim(volume) && !["", "/tmp"].contains(&folder) {
                    files.claim_mounts.entry(folder).or_insert(volume);
                }
                for found in PATH.captures_iter(&text) {
                    let Some(path) = within(&found[2], folder).map(String::from) else { continue };
                    let (is_write, written) = (found[1].starts_with('>'), found[2].to_owned());
                    if is_write {
                        files.writers.entry(volume).or_default().push((&template.name, path.clone()));
                    }
                    let is_replaced = is_write && !found[1].starts_with(">>");
                    let access = Access { volume, path, written, is_write, is_replaced };
                    files.accesses.entry(&template.name).or_default().push(access);
                }
            }
        }
        files
    }

    fn is_claim(&self, volume: &str) -> bool {
        self.spec.volume_claim_templates.iter().any(|claim| claim["metadata"]["name"] == volume)
            || self.has_source(volume, "persistentVolumeClaim")
    }

    fn has_source(&self, volume: &str, source: &str) -> bool {
        self.spec.volumes.iter().any(|it| it["name"] == volume && it.get(source).is_some())
    }

    /// The files that the template names and does not write, each with the other templates that do.
    fn handed_to(&self, template: &str) -> impl Iterator<Item = (&Access<'a>, HashSet<&'a str>)> {
        let reads = self.accesses.get(template).into_iter().flatten().filter(|access| !access.is_write);
        reads.filter_map(move |read| {
            let writes = self.writers.get(read.volume)?.iter().filter(|(_, path)| may_be_same(&read.path, path));
            let writers = HashSet::from_iter(writes.map(|(writer, _)| *writer));
            (!writers.is_empty() && !writers.contains(template)).then_some((read, writers))
        })
    }

    pub(super) fn check_leaf(&self, template: &Template, main: &Value, at: &Trail<'_>, out: &mut Warnings) {
        let is_plain = template.input_artifacts().is_empty()
            && template.init_containers.is_empty()
            && template.sidecars.is_empty()
            && template.pod_spec_patch.is_empty()
            && self.spec.pod_spec_patch.is_empty()
            && self.spec.template_defaults.is_none();
        if !is_plain || self.writers.is_empty() {
            return;
        }
        let at = at.key(if template.script.is_some() { "script" } else { "container" });
        if let Some((read, _)) =
            self.handed_to(&template.name).find(|(read, _)| self.has_source(read.volume, "emptyDir"))
        {
            let message = format!(
                "another step writes {}, but each pod has an emptyDir {} of its own",
                read.written, read.volume
            );
            out.add(&at, message, "use volumeClaimTemplates, or pass the file as an artifact".to_owned());
        }
        let text = text_of(main);
        let unmounted = PATH.captures_iter(&text).find_map(|found| {
            let is_mounted = mounts(template).any(|(_, folder)| within(&found[2], folder).is_some());
            let is_written = |folder: &str, volume: &str| {
                let path = within(&found[2], folder);
                path.is_some_and(|path| {
                    self.writers.get(volume).into_iter().flatten().any(|(_, it)| may_be_same(path, it))
                })
            };
            let mut claims =
                self.claim_mounts.iter().filter(|(folder, volume)| !is_mounted && is_written(folder, volume));
            claims.next().map(|(_, volume)| (found[2].to_owned(), volume))
        });
        if let Some((path, volume)) = unmounted {
            let message = format!("other steps have {path} on the volume {volume}, and this one does not mount that");
            out.add(&at, message, "add it to `volumeMounts`".to_owned());
        }
    }

    pub(super) fn check_step(&self, holder: &Template, step: &Step, at: &Trail<'_>, out: &mut Warnings) {
        let Some(accesses) = self.accesses.get(step.template.as_str()) else { return };
        let is_parallel = step.is_loop() && step.with_items.len() != 1 && step.when.is_empty();
        let is_shared = |it: &&Access<'_>| it.is_replaced && self.is_claim(it.volume) && !VARYING.is_match(&it.path);
        if let Some(write) = accesses.iter().find(is_shared).filter(|_| is_parallel && holder.parallelism != Some(1)) {
            let message = format!("every item of this loop writes over {}", write.written);
            out.add(at, message, "put the item in the file's name".to_owned());
        }
        let Some(dag) = holder.dag.as_ref().filter(|dag| dag.tasks.len() <= MOST_TASKS) else { return };
        for (read, writers) in self.handed_to(&step.template).filter(|(read, _)| self.is_claim(read.volume)) {
            let writers = Vec::from_iter(dag.tasks.iter().filter(|task| writers.contains(task.template.as_str())));
            let is_ordered = |writer: &&Step| waits_for(holder, step, writer) || waits_for(holder, writer, step);
            if let Some(writer) = writers.first().filter(|_| !writers.iter().any(is_ordered)) {
                let message = format!("this reads {} while {} may still be writing it", read.written, writer.name);
                return out.add(at, message, format!("add {} to `depends`", writer.name));
            }
        }
    }
}

fn waits_for(dag: &Template, later: &Step, earlier: &Step) -> bool {
    let tasks: HashMap<&str, &Step> = dag.calls().map(|task| (task.name.as_str(), task)).collect();
    let (mut open, mut seen) = (dependencies(later), HashSet::new());
    while let Some(name) = open.pop() {
        if earlier.name == *name {
            return true;
        }
        if let Some(task) = tasks.get(name.as_str()).filter(|_| seen.insert(name.clone())) {
            open.extend(dependencies(task));
        }
    }
    false
}
