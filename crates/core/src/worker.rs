//! What a controller and a worker say to each other, as one line of JSON for each message.
//!
//! A worker runs one step at a time, and holds each step's end until it is released. It may have a connection to every
//! replica. Workers outlive an upgrade of the controller, so these forms may only gain optional fields.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{CommandEnd, Outputs, Template};

/// The longest line that either side reads.
pub const MAX_LINE_BYTES: usize = 4 << 20;
/// The most that a step, or its end, may take. It is about what the API server allows a pod or a task result.
pub const MAX_STEP_BYTES: usize = 1536 << 10;

/// A name or UID.
pub type Name = compact_str::CompactString;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct StepId {
    /// The workflow's UID.
    pub workflow: Name,
    pub attempt: Name,
    pub node: Name,
}

/// What is needed to find a step's node again, and to write a task result for it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StepHeader {
    pub id: StepId,
    pub workflow_name: Name,
    pub node_name: String,
    /// As [`STAMP`](crate::layout::env::STAMP).
    pub stamp: Name,
    pub created: Timestamp,
}

/// All that differs between the pods of one pool's steps.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Step {
    pub header: StepHeader,
    /// Only its inputs, outputs, `archiveLocation`, script and volume mounts.
    pub template: Template,
    /// The program and its arguments, which may refer to variables as `$(NAME)`.
    pub command: Vec<String>,
    /// In the pod's order. One without a value has that of the worker's container.
    pub variables: Vec<(String, Option<String>)>,
    /// The name and path of each input artifact that a pod would mount.
    pub inputs: Vec<(Name, Name)>,
    pub captures_result: bool,
    /// As [`DEADLINE`](crate::layout::env::DEADLINE).
    pub deadline: Option<Timestamp>,
    /// The pod's `activeDeadlineSeconds`.
    pub active_seconds: Option<i64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StepEnd {
    pub command: CommandEnd,
    pub exit_code: Option<u8>,
    pub started_at: Timestamp,
    pub finished_at: Timestamp,
    pub outputs: Option<Box<Outputs>>,
    pub progress: Option<String>,
    /// The main container's termination message.
    pub message: String,
    /// Why the inputs could not be loaded.
    pub input_error: Option<String>,
    /// Why the outputs could not be saved.
    pub output_error: Option<String>,
    /// Whether its `active_seconds` ran out.
    pub is_past_deadline: bool,
    /// Why the step, which has not begun, needs a pod of its own.
    pub needs_pod: Option<String>,
    /// What the step has left that cannot be removed, so that its worker takes no other.
    pub residue: Option<String>,
}

/// From a controller to a worker.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Order {
    /// Say what you hold of these workflows, and report on it here from now on. This begins a new turn, so that no
    /// step which is still on its way can arrive after the answer.
    Ask(Vec<Name>),
    /// Run it if this is still your turn.
    Run {
        turn: u64,
        step: Box<Step>,
    },
    Stop(StepId),
    /// Stop it if it runs, and forget it.
    Release(StepId),
    /// The same for all steps of the workflow with this UID.
    ReleaseAll(Name),
    /// Leave if you are idle.
    Dismiss,
    /// Say your status.
    Ping,
}

/// From a worker to a controller.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum News {
    Status(Status),
    /// Part of the answer to [`Order::Ask`]. It has no end while the step runs.
    Held(StepHeader, Option<Box<StepEnd>>),
    /// Ends that answer.
    Answered,
    /// The turn had passed.
    Refused(StepId),
    /// Its command has run for a while. A short step has only its end.
    Running {
        id: StepId,
        progress: Option<String>,
    },
    /// The worker forgets at once a step that has not begun.
    Ended(StepId, Box<StepEnd>),
    /// It has steps of this workflow, which may be gone by now.
    Holding {
        uid: Name,
        name: Name,
    },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Status {
    #[default]
    Starting,
    /// It takes the first step that names this turn. Turns only grow.
    Ready(u64),
    Busy,
    /// It holds too much to take more, until some is released.
    Full,
    /// It takes no more steps, and ends once all are released.
    Leaving,
}

impl StepEnd {
    /// An end of just now, of which nothing else is known.
    pub fn new(command: CommandEnd, now: Timestamp) -> Self {
        Self {
            command,
            exit_code: None,
            started_at: now,
            finished_at: now,
            outputs: None,
            progress: None,
            message: String::new(),
            input_error: None,
            output_error: None,
            is_past_deadline: false,
            needs_pod: None,
            residue: None,
        }
    }
}

/// The line before a step's output in the log of its worker's main container, or the line after it.
#[derive(Debug, PartialEq, Eq)]
pub struct LogMark<'a> {
    /// The workflow's UID.
    pub workflow: &'a str,
    pub node: &'a str,
    pub is_beginning: bool,
}

impl<'a> LogMark<'a> {
    const START: &'static str = "[argosy] step ";

    /// The mark at the end of a line, after the text before it.
    pub fn find(line: &'a [u8]) -> Option<(&'a [u8], Self)> {
        let (before, mark) = line.split_at(line.iter().rposition(|byte| *byte == b'[')?);
        let (node, rest) = str::from_utf8(mark).ok()?.strip_prefix(Self::START)?.split_once(" of workflow ")?;
        let (workflow, what) = rest.trim_end().split_once(' ')?;
        ["begins", "has ended"]
            .contains(&what)
            .then_some((before, Self { workflow, node, is_beginning: what == "begins" }))
    }
}

impl std::fmt::Display for LogMark<'_> {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let what = if self.is_beginning { "begins" } else { "has ended" };
        write!(out, "{}{} of workflow {} {what}", Self::START, self.node, self.workflow)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mark_is_found_after_any_text() {
        for is_beginning in [true, false] {
            let mark = LogMark { workflow: "uid", node: "w-1", is_beginning };
            let line = [b"[\xff no break", format!("{mark}\n").as_bytes()].concat();
            assert_eq!(LogMark::find(&line), Some((&b"[\xff no break"[..], mark)));
        }
        assert_eq!(LogMark::find(b"[argosy] step a of workflow b is odd"), None);
    }
}
