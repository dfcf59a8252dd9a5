//! What the steps that are yet to run need of those that will not.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use argosy_core::{Artifact, NodeKind, Step, Template, Workflow};
use foldhash::HashMap;
use regex::Regex;
use serde_json::{Value, json};

use crate::calls::step_name;
use crate::fates::{Fate, Fates};
use crate::plan::unreached;
use crate::{Refusal, Run, refuse};

/// A variable of a step, a task, the inputs or the workflow, with its parts after dots or in brackets.
static VARIABLE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"\b(?:steps|tasks|workflow|inputs)(?:\??\.[\w-]+|(?:\?\.)?\[\s*\\?["'][^"'\\]+\\?["']\s*\])+"#)
        .expect("it is valid")
});

/// The variables that something reads, each in its dotted form, such as `steps.a.outputs.result`.
pub(crate) fn variables(reader: &Value) -> BTreeSet<String> {
    let dotted = |written: &str| {
        let parts = written.split(['.', '[', ']', '?', '"', '\'', '\\', ' ']).filter(|part| !part.is_empty());
        Vec::from_iter(parts).join(".")
    };
    VARIABLE.find_iter(&reader.to_string()).map(|found| dotted(found.as_str())).collect()
}

/// What a step cannot do without.
fn needed_by(step: &Step) -> BTreeSet<String> {
    let mut step = Step { hooks: Default::default(), ..step.clone() };
    if let Some(arguments) = &mut step.arguments {
        arguments.artifacts.edit().retain(|artifact| artifact.optional != Some(true));
    }
    variables(&json!(step))
}

/// For each step of a template, the fields of it that are read, such as `outputs.result`, each with its first reader.
pub(crate) type Reads = HashMap<String, Vec<(String, String)>>;

/// What those steps of a template need that `is_to_run` picks, and what its outputs need.
pub(crate) fn reads(template: &Template, is_to_run: impl Fn(&str) -> bool) -> Reads {
    let mut outputs = template.outputs.clone().unwrap_or_default();
    outputs.artifacts.edit().retain(|artifact| artifact.optional != Some(true));
    outputs.parameters.edit().retain(|it| it.value_from.as_ref().is_none_or(|from| from.default.is_none()));
    let steps = template.calls().filter(|step| is_to_run(&step.name)).map(|step| {
        let by_hooks = variables(&json!(step.hooks)).into_iter().filter(|it| it.split('.').nth(1) != Some(&step.name));
        (step.name.to_string(), needed_by(step).into_iter().chain(by_hooks).collect())
    });
    let mut reads = Reads::default();
    for (reader, variables) in steps.chain([(format!("the template {}", template.name), variables(&json!(outputs)))]) {
        for variable in
            variables.iter().filter(|variable| variable.starts_with("steps.") || variable.starts_with("tasks."))
        {
            if let [_, step, field] = Vec::from_iter(variable.splitn(3, '.'))[..] {
                let fields = reads.entry(step.to_owned()).or_default();
                if fields.iter().all(|(known, _)| known != field) {
                    fields.push((field.to_owned(), reader.clone()));
                }
            }
        }
    }
    reads
}

/// Refuses a repair in which a step would miss the files that a kept one has left.
pub(crate) fn check_files(run: &Run<'_>, fates: &Fates, workflow: &Workflow) -> Result<(), Refusal> {
    check_artifacts(run, fates)?;
    if workflow.status.as_ref().is_some_and(|status| !status.persistent_volume_claims.is_empty()) {
        return Ok(());
    }
    let tree = &run.tree;
    let pods = || tree.all().filter(|&at| tree.kind(at) == NodeKind::Pod);
    for claim in run.old.source.spec.volume_claim_templates.iter().filter_map(|it| it["metadata"]["name"].as_str()) {
        let mounts_it = |&at: &usize| run.old.templates[at].is_some_and(|template| mounts(template, claim));
        let writer = pods()
            .filter(|&at| fates.keeps_work(run, at))
            .filter(mounts_it)
            .min_by_key(|&at| tree.nodes[at].started_at);
        let has_reader = pods().filter(|&at| fates.is_dropped(at)).any(|at| mounts_it(&at))
            || unreached(run, fates).next().is_some();
        if let Some(writer) = writer.filter(|_| has_reader) {
            let writer = run.names.unique(tree, writer);
            refuse!(
                "its volume {claim} was deleted when it ended, with all that {writer} had written there. Add --from {writer} to \
                 write that again, or --force to go on with an empty volume"
            );
        }
    }
    Ok(())
}

fn check_artifacts(run: &Run<'_>, fates: &Fates) -> Result<(), Refusal> {
    let tree = &run.tree;
    let artifacts = |at: usize| tree.nodes[at].outputs.iter().flat_map(|outputs| &outputs.artifacts);
    let place = |artifact: &Artifact| argosy_core::location::Location::of(&artifact.unknown)?.key().map(String::from);
    let kept = tree.all().filter(|&at| fates.keeps_work(run, at));
    let deleted = kept.flat_map(|at| artifacts(at).filter(|it| it.deleted == Some(true)).map(move |it| (at, it)));
    let makers: HashMap<String, usize> = deleted.filter_map(|(at, artifact)| Some((place(artifact)?, at))).collect();
    if makers.is_empty() {
        return Ok(());
    }
    let refusal = |artifact: &Artifact, reader: &str| {
        // An input may be a part of an output.
        let key = place(artifact)?;
        let mut folders = std::iter::successors(Some(key.as_str()), |key| Some(key.rsplit_once('/')?.0));
        let maker = run.names.unique(tree, *folders.find_map(|key| makers.get(key))?);
        Some(Refusal::Other(format!(
            "{reader} reads an artifact of {maker} that artifact GC has deleted: {key}. Add --from {maker} to make it again, or \
             --force if you have put it back"
        )))
    };
    let mut ended = HashMap::<usize, HashMap<&str, bool>>::default();
    for at in tree.all().filter(|&at| run.names.is_live[at]) {
        let inputs = tree.nodes[at].inputs.iter().flat_map(|inputs| &inputs.artifacts);
        let mut needed = inputs.filter(|input| fates.is_dropped(at) && input.optional != Some(true));
        needed.find_map(|input| refusal(input, run.names.path(at))).map_or(Ok(()), Err)?;
        if let Some((body, step)) = tree.body(at).zip(step_name(tree, at)) {
            *ended.entry(body).or_default().entry(step).or_insert(true) &= fates[at] == Fate::Kept;
        }
    }
    let open = ended.iter().filter(|(body, _)| fates[**body] == Fate::Reopened);
    let open: HashMap<usize, Reads> = open
        .filter_map(|(&body, steps)| {
            Some((body, reads(run.new.templates[body]?, |step| steps.get(step) != Some(&true))))
        })
        .collect();
    for at in tree.all().filter(|&at| fates[at] == Fate::Kept && run.names.is_live[at]) {
        let fields = tree.body(at).zip(step_name(tree, at)).and_then(|(body, step)| open.get(&body)?.get(step));
        for (field, reader) in fields.into_iter().flatten() {
            let read = artifacts(at).find(|it| field.strip_prefix("outputs.artifacts.") == Some(&it.name));
            read.and_then(|artifact| refusal(artifact, reader)).map_or(Ok(()), Err)?;
        }
    }
    Ok(())
}

fn mounts(template: &Template, volume: &str) -> bool {
    let members = template.container_set.iter().flat_map(|set| &set.containers);
    let containers = template.container.iter().chain(&template.script).chain(members);
    let containers = containers.chain(&template.init_containers).chain(&template.sidecars);
    let own = containers.filter_map(|container| container.get("volumeMounts")?.as_array()).flatten();
    own.chain(template.container_set.iter().flat_map(|set| &set.volume_mounts)).any(|mount| mount["name"] == volume)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_variable_is_found_however_it_is_written() {
        let text =
            r#"{{steps.a-b.outputs.result}} {{= tasks['c'].outputs.parameters["n-1"] + steps?.d?.ip }} mysteps.e"#;
        let found = Vec::from_iter(variables(&json!({"value": text})));
        assert_eq!(found, ["steps.a-b.outputs.result", "steps.d.ip", "tasks.c.outputs.parameters.n-1"]);
    }
}
