//! What a workflow reads that no recording has: random values, the clock, and metadata that changes as it runs.

use std::sync::LazyLock;

use argosy_core::{Time, Workflow, WorkflowSpec};
use argosy_engine::time::seconds_after;
use regex::Regex;
use serde_json::{Value, json};

use super::recording::Recording;

/// How many more replays, each with other random values and another clock, a value must survive to count as fixed.
pub(super) const TRIALS: u32 = 16;
/// In seconds. It changes every part of a date.
const CLOCK_SHIFT: i64 = 400 * 86_400 + 3661;
/// The fields whose texts reach no node.
const PAYLOADS: [&str; 10] = [
    "container",
    "containerSet",
    "script",
    "initContainers",
    "sidecars",
    "resource",
    "http",
    "plugin",
    "metrics",
    "podSpecPatch",
];
/// The fields whose values show in the inputs or outputs of a node before they can decide anything.
const PASSED: [&str; 3] = ["arguments", "inputs", "outputs"];

/// A function or variable that a workflow's nodes may depend on.
pub(super) struct Source {
    pub name: String,
    /// Whether it may decide which nodes there are, or how they end, with no node showing its value.
    pub steers: bool,
}

/// One that steers, if there is any.
pub(super) fn source(recording: &Recording<'_>) -> Option<Source> {
    static NAMES: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = concat!(
            r"sprig\.(rand\w+|shuffle|uuidv4|encryptAES|now|ago|date\w*|htmlDate\w*|durationRound)\b|\bnow\s*\(",
            r"|workflow\.(duration|failures|(labels|annotations)(\.json|\s*\}))|lastRetry\.duration",
            r#"|[.'"](startedAt|finishedAt)\b"#
        );
        Regex::new(pattern).expect("it is a valid pattern")
    });
    let spec = WorkflowSpec { templates: Default::default(), ..recording.templates.spec.clone() };
    let templates = recording.templates.all().map(|(_, template)| json!(template));
    // Any condition can read the workflow's own arguments.
    let parts = Vec::from_iter(templates.chain([json!(spec), json!(spec.arguments)]));
    let (mut pending, mut found) = (Vec::from_iter(parts.iter().map(|part| (part, true))), Vec::new());
    while let Some((value, steers)) = pending.pop() {
        match value {
            Value::String(text) => found.extend(NAMES.find(text).map(|name| (steers, name.as_str()))),
            Value::Array(items) => pending.extend(items.iter().map(|item| (item, steers))),
            Value::Object(fields) => {
                // Among inputs and outputs, `http` and `plugin` are where an artifact is.
                let fields = fields.iter().filter(|(key, _)| !steers || !PAYLOADS.contains(&key.as_str()));
                pending.extend(fields.map(|(key, field)| (field, steers && !PASSED.contains(&key.as_str()))));
            }
            _ => {}
        }
    }
    let (steers, name) = found.into_iter().max()?;
    Some(Source { name: name.trim_matches(|letter: char| !letter.is_alphanumeric()).to_owned(), steers })
}

/// The same run at another date, with other metadata, and with each node a little later and longer.
pub(super) fn moved(workflow: &Workflow, trial: u32) -> Workflow {
    let trial = i64::from(trial);
    let shift = |time: &mut Time, lag: i64| {
        *time = time.get().map(|moment| seconds_after(moment, trial * CLOCK_SHIFT + lag).into()).unwrap_or_default();
    };
    let mut workflow = workflow.clone();
    let Workflow { metadata, status, .. } = &mut workflow;
    metadata.labels.insert("trial".into(), trial.to_string());
    metadata.annotations.insert("trial".into(), trial.to_string());
    shift(metadata.creation_timestamp.get_or_insert_default(), 0);
    let status = status.get_or_insert_default();
    shift(&mut status.started_at, 0);
    shift(&mut status.finished_at, trial);
    for (id, mut node) in std::mem::take(&mut status.nodes) {
        shift(&mut node.started_at, 0);
        shift(&mut node.finished_at, trial);
        status.nodes.insert(id, node);
    }
    workflow
}
