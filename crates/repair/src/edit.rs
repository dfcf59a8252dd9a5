//! Carries a repair out on the workflow.

use argosy_core::keys::{annotation, label};
use argosy_core::{Condition, NodeKind, NodeStatus, Outputs, Parameter, Phase, Text, Time, Workflow, WorkflowSpec};
use argosy_expr::spelling;
use foldhash::HashMap;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::fates::{Fate, Fates};
use crate::names::listed;
use crate::{Refusal, Run, Wishes, refuse, running_spec};

/// How many repairs the annotation keeps, and how many steps of each. All annotations together may take 256 KiB.
const MOST_RECORDED: usize = 10;

const SKIPPED_BY: &str = "Skipped by ";

/// Whether a person has skipped the node, which had failed.
pub fn is_skipped(node: &NodeStatus) -> bool {
    node.phase == Phase::Succeeded && node.message.starts_with(SKIPPED_BY)
}

pub(crate) fn set_parameters(workflow: &mut Workflow, values: &[(String, String)]) -> Result<(), Refusal> {
    for (name, value) in values {
        let known = Vec::from_iter(running_spec(workflow).parameters().iter().map(|it| it.name.to_string()));
        if !known.contains(name) {
            let help = spelling::suggestion(name, &known)
                .unwrap_or_else(|| format!("it has: {}", listed(known.clone(), known.len())));
            refuse!("it has no parameter `{name}`; {}", if known.is_empty() { "it has none" } else { &help });
        }
        for spec in specs(workflow) {
            let parameters = spec.arguments.get_or_insert_default().parameters.edit();
            match parameters.iter_mut().find(|parameter| parameter.name == **name) {
                Some(old) => *old = Parameter { value: Some(value.as_str().into()), value_from: None, ..old.clone() },
                None => parameters.push(Parameter::new(name, value.as_str())),
            }
        }
    }
    Ok(())
}

fn specs(workflow: &mut Workflow) -> impl Iterator<Item = &mut WorkflowSpec> {
    let stored = workflow.status.as_mut().and_then(|status| status.stored_workflow_template_spec.as_deref_mut());
    [&mut workflow.spec].into_iter().chain(stored)
}

/// Gives the workflow its nodes, and makes it one that a controller takes up. `outputs` are those of the skipped nodes.
pub(crate) fn reopen(
    workflow: &mut Workflow,
    run: &Run<'_>,
    fates: &Fates,
    outputs: &HashMap<usize, Outputs>,
    wishes: &Wishes,
    now: Timestamp,
) {
    let tree = &run.tree;
    for spec in specs(workflow) {
        spec.shutdown = Text::default();
        // That is how Kubeflow terminates a workflow.
        spec.active_deadline_seconds.take_if(|seconds| *seconds == 0);
    }
    // The controller puts the spec together with its defaults, which only it knows.
    if wishes.refreshes_templates && wishes.images.is_empty() {
        workflow.status.get_or_insert_default().stored_workflow_template_spec = None;
    }
    let second = Time::from(now).get().unwrap_or(now);
    let metadata = &mut workflow.metadata;
    metadata.labels.remove(label::COMPLETED);
    metadata.labels.remove(label::ARCHIVING_STATUS);
    metadata.labels.insert(label::ACTION.into(), "Retry".into());
    let record = record(metadata.annotations.text(annotation::REPAIRS), wishes, second);
    metadata.annotations.insert(annotation::REPAIRS.into(), record);
    let was_cached =
        |at: usize| tree.nodes[at].memoization_status.is_some() && tree.nodes[at].phase == Phase::Succeeded;
    if tree.all().any(|at| fates[at] != Fate::Kept && was_cached(at)) {
        metadata.annotations.insert(annotation::CACHE_CUTOFF.into(), second.to_string());
    }

    let status = workflow.status.get_or_insert_default();
    status.phase = Phase::Unset;
    status.message = Text::default();
    status.started_at = now.into();
    status.finished_at = Time::default();
    status.persistent_volume_claims = Default::default();
    status.conditions.edit().retain(|condition| condition.kind != "Completed");
    status.conditions.push(Condition { kind: "Completed".into(), status: "False".into(), ..Condition::default() });
    let remains = |id: &str| tree.with_id(id).is_some_and(|at| !fates.is_dropped(at));
    status.task_results_completion_status.retain(|id, _| remains(id));
    if let Some(globals) = &mut status.outputs {
        withdraw_globals(globals, run, fates);
    }
    let edited = tree.all().filter(|&at| !fates.is_dropped(at)).map(|at| {
        let mut node = tree.nodes[at].clone();
        for links in [&mut node.children, &mut node.outbound_nodes] {
            *links = links.iter().filter(|id| remains(id)).cloned().collect();
        }
        let call = tree.call(at);
        match outputs.get(&call).filter(|_| at == call || at == tree.last_attempt(call)) {
            Some(outputs) => skip(&mut node, outputs, wishes, now),
            None if fates[at] == Fate::Reopened => run_on(&mut node, now),
            None => {}
        }
        (node.id.to_string(), node)
    });
    status.nodes = edited.collect();
}

/// Makes a finished template or group one that the engine works on again.
pub fn run_on(node: &mut NodeStatus, now: Timestamp) {
    node.phase = Phase::Running;
    node.message = Text::default();
    node.finished_at = Time::default();
    node.outputs = None;
    node.outbound_nodes = Default::default();
    // A `timeout` counts from a template's start. A group keeps its own, which a list that reads the clock goes by.
    if !matches!(node.kind, NodeKind::StepGroup | NodeKind::TaskGroup) {
        node.started_at = now.into();
    }
}

/// Its phase is Succeeded, since a task that depends on `a.Succeeded` would not run after a Skipped one.
fn skip(node: &mut NodeStatus, outputs: &Outputs, wishes: &Wishes, now: Timestamp) {
    let by = wishes.user.as_deref().unwrap_or("a person");
    let before = node.message.get().map(|message| format!(": {message}")).unwrap_or_default();
    if !is_skipped(node) {
        node.message = format!("{SKIPPED_BY}{by}, after it had failed{before}").into();
    }
    node.phase = Phase::Succeeded;
    node.outputs = Some(Box::new(outputs.clone()));
    node.finished_at = node.finished_at.get().unwrap_or(now).into();
    node.task_result_synced = node.task_result_synced.map(|_| true);
    node.pod_ip = Text::default();
    node.daemoned = None;
    node.memoization_status = None;
    node.synchronization_status = None;
}

/// A global output of a node that goes falls back to the value that the last kept node gave it, if one did.
fn withdraw_globals(globals: &mut Outputs, run: &Run<'_>, fates: &Fates) {
    let tree = &run.tree;
    let mut publishers = Vec::from_iter(tree.all().filter_map(|at| Some((at, tree.nodes[at].outputs.as_deref()?))));
    publishers.sort_by_key(|&(at, _)| std::cmp::Reverse(tree.nodes[at].finished_at));
    let (kept, gone): (Vec<_>, Vec<_>) =
        publishers.into_iter().partition(|&(at, _)| fates[at] == Fate::Kept && fates[tree.call(at)] == Fate::Kept);
    globals.parameters.edit().retain_mut(|global| {
        let among = |nodes: &[(usize, &Outputs)]| {
            nodes.iter().flat_map(|(_, outputs)| &outputs.parameters).find(|it| it.global_name == global.name).cloned()
        };
        among(&gone).is_none() || among(&kept).map(|earlier| global.value = earlier.value).is_some()
    });
    globals.artifacts.edit().retain_mut(|global| {
        let among = |nodes: &[(usize, &Outputs)]| {
            nodes.iter().flat_map(|(_, outputs)| &outputs.artifacts).find(|it| it.global_name == global.name).cloned()
        };
        among(&gone).is_none() || among(&kept).map(|earlier| global.unknown = earlier.unknown).is_some()
    });
}

/// The annotation's text with this repair added. It has no output's or parameter's value.
fn record(earlier: Option<&str>, wishes: &Wishes, now: Timestamp) -> String {
    let mut repairs: Vec<Value> = earlier.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    let mut entry = json!({"at": now});
    let images = Vec::from_iter(wishes.images.iter().map(|(step, image)| format!("{step}={image}")));
    let parameters = Vec::from_iter(wishes.parameters.iter().map(|(name, _)| name.clone()));
    for (key, names) in [("skip", &wishes.skip), ("from", &wishes.from), ("image", &images), ("parameter", &parameters)]
    {
        if !names.is_empty() {
            entry[key] = json!(names[..names.len().min(MOST_RECORDED)]);
        }
    }
    if let Some(user) = &wishes.user {
        entry["by"] = user.as_str().into();
    }
    if wishes.refreshes_templates {
        entry["refreshTemplates"] = true.into();
    }
    repairs.push(entry);
    json!(repairs[repairs.len().saturating_sub(MOST_RECORDED)..]).to_string()
}
