//! Which failed steps a person skips, and the outputs that stand in for theirs.

use std::collections::{BTreeMap, BTreeSet};

use argosy_core::location::Location;
use argosy_core::{Artifact, NodeKind, Outputs, Parameter, Phase, Workflow};
use foldhash::HashMap;
use serde_json::json;

use crate::calls::{item_index, step_name};
use crate::edit::is_skipped;
use crate::fates::{Fate, Fates};
use crate::names::listed;
use crate::needs::{self, Reads};
use crate::plan::{Plan, Skip};
use crate::{Refusal, Run, Wishes, refuse};

const RESULT: &str = "result";

/// The nodes of the named steps. Of a loop, those are the items that have failed. What has been skipped can be skipped
/// again, with other outputs.
pub(crate) fn choose(run: &Run<'_>, names: &[String]) -> Result<Vec<usize>, Refusal> {
    let tree = &run.tree;
    let mut skipped = BTreeSet::new();
    for name in names {
        let named = run.names.find(tree, name)?;
        let items = |&at: &usize| match tree.kind(at) {
            NodeKind::TaskGroup => tree.attempts(at).collect(),
            _ => vec![at],
        };
        let has_failed = |&at: &usize| tree.nodes[at].phase.is_unsuccessful() || !tree.nodes[at].phase.is_final();
        let mut failed = Vec::from_iter(named.iter().flat_map(items).filter(has_failed));
        if failed.is_empty() {
            failed.extend(named.iter().flat_map(items).filter(|&at| is_skipped(tree.nodes[at])));
        }
        if failed.is_empty() {
            let has_run = named.iter().any(|&at| tree.nodes[at].phase.is_completed());
            refuse!(
                "only a step that has failed can be skipped, and {name} has {}",
                if has_run { "not" } else { "never run" }
            );
        }
        skipped.extend(failed);
    }
    let is_outermost = |at: &usize| !tree.outwards(*at).skip(1).any(|outer| skipped.contains(&outer));
    Ok(skipped.iter().copied().filter(is_outermost).collect())
}

/// The outputs of each skipped node. All that is read of it must have a value.
pub(crate) fn outputs(
    run: &Run<'_>,
    fates: &Fates,
    skipped: &[usize],
    wishes: &Wishes,
    workflow: &Workflow,
    plan: &mut Plan,
) -> Result<HashMap<usize, Outputs>, Refusal> {
    let mut given = assign(run, skipped, &wishes.outputs)?;
    let mut needs = Needs::new(run, !skipped.is_empty());
    let mut all = HashMap::default();
    for &at in skipped {
        check_place(run, fates, at)?;
        let given = given.remove(&at).unwrap_or_default();
        let outputs = stand_in(run, at, &given, workflow)?;
        needs.check(run, at, &outputs, plan)?;
        check_lists(run, at, &given)?;
        plan.skipped.push(Skip {
            step: run.names.path(at).into(),
            node: run.tree.nodes[at].name.to_string(),
            outputs: given,
        });
        all.insert(at, outputs);
    }
    Ok(all)
}

fn check_place(run: &Run<'_>, fates: &Fates, at: usize) -> Result<(), Refusal> {
    let (tree, step) = (&run.tree, run.names.path(at));
    let has_change_inside = || tree.contents[at].iter().any(|&inner| fates[inner] != Fate::Kept);
    if fates[at] != Fate::Skipped || has_change_inside() {
        refuse!(
            "{step} cannot be skipped now, since it comes after, or is a part of, something that runs again or is skipped. \
             Leave it out, and skip it if it fails again"
        );
    }
    let is_memoized = |&outer: &usize| run.new.templates[outer].is_some_and(|template| template.memoize.is_some());
    if let Some(outer) = tree
        .outwards(at)
        .filter(|&outer| tree.call(outer) != at && tree.kind(outer) != NodeKind::TaskGroup)
        .find(is_memoized)
    {
        let outer = run.names.path(outer);
        refuse!(
            "{outer} is memoized, so other workflows would take its result without {step} for a real one. Skip {outer} whole"
        );
    }
    Ok(())
}

/// A value that is a later loop's whole list must be a list.
fn check_lists(run: &Run<'_>, at: usize, given: &BTreeMap<String, String>) -> Result<(), Refusal> {
    let tree = &run.tree;
    let Some((body, step)) = tree.body(at).and_then(|body| run.new.templates[body]).zip(step_name(tree, at)) else {
        return Ok(());
    };
    let is_no_list = |(_, value): &(&String, &String)| serde_json::from_str::<Vec<serde_json::Value>>(value).is_err();
    for (name, _) in given.iter().filter(is_no_list).filter(|_| item_index(&run.tree, at).is_none()) {
        let field = if name == RESULT { RESULT.to_owned() } else { format!("parameters.{name}") };
        let tags = ["steps", "tasks"].map(|root| format!("{{{{{root}.{step}.outputs.{field}}}}}"));
        if let Some(reader) =
            body.calls().find(|it| !it.with_param.is_empty() && tags.contains(&it.with_param.replace(' ', "")))
        {
            refuse!("{} loops over the {name} of {step}, so that must be a JSON list, such as '[]'", reader.name);
        }
    }
    Ok(())
}

fn declared<'a>(run: &Run<'a>, at: usize) -> impl Iterator<Item = &'a str> + Clone {
    let outputs = run.new.templates[at].and_then(|template| template.outputs.as_ref());
    let parameters = outputs.into_iter().flat_map(|outputs| &outputs.parameters).map(|it| it.name.as_str());
    parameters
        .chain(outputs.into_iter().flat_map(|outputs| &outputs.artifacts).map(|it| it.name.as_str()))
        .chain([RESULT])
}

/// The values for each skipped node, by the names of its outputs.
fn assign(
    run: &Run<'_>,
    skipped: &[usize],
    given: &[(String, String)],
) -> Result<HashMap<usize, BTreeMap<String, String>>, Refusal> {
    let mut values = HashMap::<usize, BTreeMap<String, String>>::default();
    for (key, value) in given {
        let (named, name) = match key.rsplit_once('.') {
            Some((step, name)) => (choose(run, &[step.to_owned()])?, name),
            None => (skipped.to_vec(), key.as_str()),
        };
        let named = Vec::from_iter(named.into_iter().filter(|at| skipped.binary_search(at).is_ok()));
        let owners = Vec::from_iter(named.iter().copied().filter(|&at| declared(run, at).any(|own| own == name)));
        let steps = BTreeSet::from_iter(owners.iter().map(|&at| run.names.outline(at)));
        match (named.first(), steps.first()) {
            (None, _) => refuse!("--output {key} is for no step that --skip names"),
            (Some(&at), None) => {
                let known = Vec::from_iter(declared(run, at).map(String::from));
                refuse!("{} has no output `{name}`. It has: {}", run.names.path(at), listed(known.clone(), known.len()))
            }
            (_, Some(first)) if steps.len() > 1 => refuse!(
                "several skipped steps have the output `{name}`. Say whose it is, as in --output {first}.{name}=VALUE"
            ),
            _ => {}
        }
        for at in owners {
            values.entry(at).or_default().insert(name.to_owned(), value.clone());
        }
    }
    Ok(values)
}

/// What a failed step has written may be a part of it, so only given values and defaults count.
fn stand_in(
    run: &Run<'_>,
    at: usize,
    given: &BTreeMap<String, String>,
    workflow: &Workflow,
) -> Result<Outputs, Refusal> {
    let node = run.tree.nodes[run.tree.last_attempt(at)];
    let declared = run.new.templates[at].and_then(|template| template.outputs.clone()).unwrap_or_default();
    let is_result = declared.parameter(RESULT).is_none();
    let mut outputs = Outputs {
        result: given.get(RESULT).filter(|_| is_result).cloned(),
        exit_code: Some("0".to_owned()),
        ..Outputs::default()
    };
    for parameter in &declared.parameters {
        let default = parameter.value_from.as_ref().and_then(|from| from.default.as_deref());
        let fixed = default.or(parameter.value.as_deref()).filter(|text| !text.contains("{{"));
        if let Some(value) = given.get(parameter.name.as_str()).map(String::as_str).or(fixed) {
            outputs.parameters.push(Parameter {
                global_name: parameter.global_name.clone(),
                ..Parameter::new(&parameter.name, value)
            });
        }
    }
    let saved = Vec::from_iter(node.outputs.iter().flat_map(|outputs| &outputs.artifacts));
    for artifact in &declared.artifacts {
        let Some(key) = given.get(artifact.name.as_str()) else { continue };
        let own = saved
            .iter()
            .copied()
            .filter(|it| it.name == artifact.name)
            .chain([artifact])
            .find_map(|it| Location::of(&it.unknown));
        let reference = workflow.status.as_ref().and_then(|status| status.artifact_repository_ref.as_ref());
        let repository = reference.and_then(|it| Location::of_repository(it.get("artifactRepository")?.as_object()?));
        let own = own.filter(|own| !json!(own.settings).to_string().contains("{{"));
        let Some(mut location) = own.or(repository.map(|store| Location::key_only(store.driver, key))) else {
            refuse!(
                "the artifact {} cannot be given a key, since the workflow has no artifact repository",
                artifact.name
            )
        };
        location.set_key(key);
        // It is somebody else's file.
        let artifact_gc = Some(json!({"strategy": "Never"}));
        let mut given = Artifact {
            name: artifact.name.clone(),
            global_name: artifact.global_name.clone(),
            artifact_gc,
            ..Artifact::default()
        };
        location.put_in(&mut given.unknown);
        outputs.artifacts.push(given);
    }
    // These stay listed for artifact GC, under names that no step reads.
    for artifact in saved.into_iter().filter(|_| node.kind == NodeKind::Pod) {
        let key = Location::of(&artifact.unknown);
        let is_declared = declared.artifacts.iter().any(|it| it.name == artifact.name);
        let is_given = key.as_ref().and_then(Location::key).is_some_and(|key| given.values().any(|given| given == key));
        if is_given || is_declared && is_skipped(node) {
            continue;
        }
        let name = if is_declared { format!("{}-failed", artifact.name).into() } else { artifact.name.clone() };
        outputs.artifacts.push(Artifact { name, global_name: Default::default(), ..artifact.clone() });
    }
    Ok(outputs)
}

/// What is read of the steps, worked out once for each template.
struct Needs {
    by_body: HashMap<*const argosy_core::Template, Reads>,
    everywhere: BTreeSet<String>,
    /// Whether any item of a loop has succeeded, by its group and its step.
    has_good_item: HashMap<(usize, String), bool>,
}

impl Needs {
    fn new(run: &Run<'_>, is_wanted: bool) -> Self {
        let source = run.new.source;
        let all = || json!([Vec::from_iter(source.all().map(|(_, template)| template)), source.spec.hooks]);
        let everywhere = if is_wanted { needs::variables(&all()) } else { BTreeSet::new() };
        Self { by_body: HashMap::default(), everywhere, has_good_item: HashMap::default() }
    }

    fn check(&mut self, run: &Run<'_>, at: usize, outputs: &Outputs, plan: &mut Plan) -> Result<(), Refusal> {
        let (tree, step) = (&run.tree, run.names.path(at));
        let declared = run.new.templates[at].and_then(|template| template.outputs.as_ref());
        let parameters =
            declared.into_iter().flat_map(|it| &it.parameters).map(|it| ("parameters", &it.name, &it.global_name));
        let artifacts =
            declared.into_iter().flat_map(|it| &it.artifacts).map(|it| ("artifacts", &it.name, &it.global_name));
        let global = parameters.chain(artifacts).filter_map(|(kind, name, global)| {
            let variable = format!("workflow.outputs.{kind}.{global}");
            self.everywhere
                .contains(&variable)
                .then(|| (format!("outputs.{kind}.{name}"), format!("the workflow, as {variable},")))
        });
        let mut read = Vec::from_iter(global);
        let globals = read.len();
        let name = step_name(tree, at).unwrap_or_default();
        if let Some(body) = tree.body(at).and_then(|body| run.new.templates[body]) {
            let reads = self.by_body.entry(body).or_insert_with(|| needs::reads(body, |_| true));
            read.extend(reads.get(name).into_iter().flatten().cloned());
        }
        let group = tree.parents[at].filter(|_| item_index(tree, at).is_some());
        let has_good_item = group.is_some_and(|group| {
            let is_good =
                |item: usize| tree.nodes[item].phase == Phase::Succeeded && step_name(tree, item) == Some(name);
            *self.has_good_item.entry((group, name.to_owned())).or_insert_with(|| tree.attempts(group).any(is_good))
        });
        let mut missing = Vec::new();
        for (index, (field, reader)) in read.iter().enumerate() {
            let (name, what) = match Vec::from_iter(field.splitn(3, '.'))[..] {
                ["ip"] => refuse!("{reader} needs the address of the daemon {step}, so that cannot be skipped"),
                ["outputs", "result", ..] if outputs.result.is_none() => (RESULT, "VALUE"),
                ["outputs", "parameters", name] if outputs.parameter(name).is_none() => (name, "VALUE"),
                ["outputs", "artifacts", name] if outputs.artifacts.iter().all(|it| it.name != name) => (name, "KEY"),
                _ => continue,
            };
            if has_good_item && index >= globals {
                let note = format!(
                    "{reader} gets the {name} of the other items of {}, and none for a skipped one",
                    run.names.outline(at)
                );
                plan.notes.extend((!plan.notes.contains(&note)).then_some(note));
            } else {
                missing.push((
                    format!("{reader} reads its {}", field.trim_start_matches("outputs.").replacen("s.", " ", 1)),
                    format!("--output {name}={what}"),
                ));
            }
        }
        let (readers, mut flags): (Vec<_>, Vec<_>) = missing.into_iter().unzip();
        flags.sort();
        flags.dedup();
        if !readers.is_empty() {
            let (step, readers, flags) = (step.to_string(), readers.join(", and "), flags.join(" "));
            return Err(Refusal::MissingOutputs { step, readers, flags });
        }
        Ok(())
    }
}
