//! Replays one workflow, and decides whether what differs is Argosy's doing or that of something unrecorded.

use std::collections::{BTreeMap, HashMap};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use argosy_core::keys::label;
use argosy_core::{NodeKind, NodeStatus, Workflow};
use serde::Serialize;
use serde_json::{Value, json};

use super::compare::{self, Difference, Kind};
use super::recording::{Nodes, Recording};
use super::sources::Subject;
use super::stage::{self, Controller};
use super::{chance, listed};

/// Why a workflow cannot be replayed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, displaydoc::Display)]
#[serde(rename_all = "camelCase")]
pub(super) enum Reason {
    /// It was retried, so its nodes come from more than one run
    Retried,
    /// It was resubmitted with --memoized, so some of its nodes come from another run
    Resubmitted,
    /// It ended before its first step
    NeverBegan,
    /// The controller ended it with an error of its own
    ControllerError,
    /// It reads random values, the clock or changing metadata, and the replay got other values
    Chance,
    /// It reads a ConfigMap that is gone or was not given
    ConfigMapGone,
    /// It reads a ConfigMap that may have changed since, and the replay went another way
    ConfigMapChanged,
    /// Its status has no copy of a template that it refers to
    TemplateGone,
    /// After a listed difference it came to a step with no recorded outcome
    Unrecorded,
    /// Its nodes cannot be read
    NoNodes,
    /// It has a field that cannot be read
    Unreadable,
    /// The replay itself failed, which is a fault in Argosy
    Fault,
}

#[derive(Clone, Debug)]
pub(super) struct Obstacle {
    pub reason: Reason,
    /// It must hold no user's value.
    pub detail: String,
}

/// A difference, and what the documentation says of it.
type Finding = (Difference, Option<&'static str>);
type Findings = Vec<Finding>;

/// With neither findings nor an obstacle, the workflow would have gone the same way.
#[derive(Default)]
pub(super) struct Verdict {
    pub findings: Findings,
    pub obstacle: Option<Obstacle>,
}

struct Trial {
    findings: Findings,
    is_finished: bool,
    /// Whether a `backoff.maxDuration` has ended a retry that differs.
    has_run_out_of_time: bool,
}

impl Obstacle {
    pub(super) fn new(reason: Reason, detail: impl Into<String>) -> Self {
        Self { reason, detail: detail.into() }
    }
}

pub(super) fn of(subject: &Subject, controller: &Controller) -> Verdict {
    let reach = || reach(subject.workflow.as_ref().map_err(Obstacle::clone)?, &subject.config_maps, controller);
    let verdict = catch_unwind(AssertUnwindSafe(reach)).unwrap_or_else(|_| Err(Obstacle::new(Reason::Fault, "")));
    verdict.unwrap_or_else(|obstacle| Verdict { findings: Findings::new(), obstacle: Some(obstacle) })
}

fn reach(
    workflow: &Workflow,
    current: &HashMap<String, Arc<Value>>,
    controller: &Controller,
) -> Result<Verdict, Obstacle> {
    let recording = Recording::new(workflow)?;
    let (objects, doubtful) = objects(&recording, current)?;
    let Trial { mut findings, is_finished, has_run_out_of_time } = attempt(&recording, &objects, controller, 0)?;
    let is_unlisted = |findings: &Findings| findings.iter().any(|(_, cause)| cause.is_none());
    if !is_unlisted(&findings) {
        return Ok(Verdict { findings, obstacle: (!is_finished).then(|| Obstacle::new(Reason::Unrecorded, "")) });
    }
    if findings.iter().any(|(difference, _)| difference.kind == Kind::Refused) {
        return Ok(Verdict { findings, obstacle: None });
    }
    if let Some(name) = doubtful {
        return Err(Obstacle::new(Reason::ConfigMapChanged, name));
    }
    if has_run_out_of_time {
        return Err(Obstacle::new(Reason::Chance, "backoff.maxDuration"));
    }
    let Some(source) = chance::source(&recording) else { return Ok(Verdict { findings, obstacle: None }) };
    let mut drawn = Findings::new();
    for number in 1..=chance::TRIALS {
        let is_suspect = |(difference, cause): &Finding| cause.is_none() && difference.kind.is_of_value();
        if !findings.iter().any(is_suspect) {
            break;
        }
        let moved = chance::moved(workflow, number);
        let other = attempt(&Recording::new(&moved)?, &objects, controller, number.into())?.findings;
        let other: HashMap<_, _> = other.iter().map(|(it, _)| ((it.kind, &it.node, &it.field), &it.argosy)).collect();
        let has_changed = |it: &Difference| other.get(&(it.kind, &it.node, &it.field)) != Some(&&it.argosy);
        drawn.extend(findings.extract_if(.., |finding| is_suspect(finding) && has_changed(&finding.0)));
    }
    // No number of trials shows that a branch does not hang on chance, since Argo may have drawn a rare value.
    let may_steer =
        |key: &str| source.steers || drawn.iter().any(|(it, _)| it.kind != Kind::Input || key.starts_with(&it.node));
    let is_steered =
        findings.iter().any(|(it, cause)| cause.is_none() && !it.kind.is_of_value() && may_steer(&it.node));
    let obstacle = Obstacle::new(Reason::Chance, source.name);
    if is_steered { Err(obstacle) } else { Ok(Verdict { findings, obstacle: (!drawn.is_empty()).then_some(obstacle) }) }
}

type Objects = BTreeMap<String, Arc<Value>>;

/// The objects that the workflow read, and the name of a ConfigMap among them that may not be as it was.
fn objects(
    recording: &Recording<'_>,
    current: &HashMap<String, Arc<Value>>,
) -> Result<(Objects, Option<String>), Obstacle> {
    let mut read = recording.read_values();
    let mut doubtful = read.iter().find(|(_, values)| values.len() > 1).map(|((name, _), _)| *name);
    for argument in recording.templates.spec.parameters().iter().filter(|argument| argument.value.is_none()) {
        let Some(from) = argument.value_from.as_ref() else { continue };
        let Some(selector) = from.config_map_key_ref.as_ref().filter(|it| !it.name.contains("{{")) else { continue };
        let (name, key) = (selector.name.as_str(), selector.key.as_str());
        if read.contains_key(&(name, key)) {
            continue;
        }
        let value = current.get(name).and_then(|found| found["data"][key].as_str()).or(from.default.as_deref());
        read.insert((name, key), vec![value.ok_or_else(|| Obstacle::new(Reason::ConfigMapGone, name))?]);
        doubtful = Some(name);
    }
    let mut config_maps = BTreeMap::new();
    for ((name, key), values) in read {
        let empty = || json!({"metadata": {"labels": {label::CONFIG_MAP_TYPE: "Parameter"}}});
        config_maps.entry(format!("ConfigMap/{name}")).or_insert_with(empty)["data"][key] = json!(values.first());
    }
    let config_maps = config_maps.into_iter().map(|(key, object)| (key, Arc::new(object)));
    Ok((config_maps.chain(recording.library()).collect(), doubtful.map(String::from)))
}

fn attempt(
    recording: &Recording<'_>,
    objects: &Objects,
    controller: &Controller,
    seed: u64,
) -> Result<Trial, Obstacle> {
    let replay = stage::play(recording, objects, controller, seed).map_err(|_| Obstacle::new(Reason::Fault, ""))?;
    if let Some(name) = replay.missing_config_map {
        return Err(Obstacle::new(Reason::ConfigMapGone, name));
    }
    let status = replay.workflow.status.unwrap_or_default();
    let ours = Nodes::new(&status.nodes);
    let differences = compare::differences(recording, &status, &ours, replay.is_finished);
    // The status has only the templates that Argo came to resolve, so the replay's library may be short of others.
    let refers =
        || objects.keys().any(|key| key.contains("Template/")) || spec_text(recording).contains("emplateRef\"");
    let is_absent = |message: &str| {
        message.contains("template") && (message.contains("not found") || message.contains("undefined"))
    };
    if (status.nodes.is_empty() && is_absent(&status.message) || differences.iter().any(|it| is_absent(&it.message)))
        && refers()
    {
        return Err(Obstacle::new(Reason::TemplateGone, ""));
    }
    let is_timed_out = |node: &NodeStatus| node.kind == NodeKind::Retry && node.message.contains("ax duration limit");
    let is_at_timeout = |key: &str| {
        [&recording.nodes, &ours]
            .iter()
            .any(|side| side.get(key).into_iter().chain(side.around(key).take(1)).any(is_timed_out))
    };
    let has_run_out_of_time = differences.iter().any(|difference| is_at_timeout(&difference.node));
    let causes = listed::explain(recording, &ours, &differences);
    let findings = differences.into_iter().zip(causes).collect();
    Ok(Trial { findings, is_finished: replay.is_finished, has_run_out_of_time })
}

fn spec_text(recording: &Recording<'_>) -> String {
    json!(recording.templates.spec).to_string()
}
