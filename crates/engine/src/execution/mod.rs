//! The boundary between the engine and its backends.
//!
//! An *execution* is one attempt at one template that does work itself, such as a container or an HTTP request. The
//! engine sends [`Command`]s about executions and hears [`ExecutionReport`]s. It does not know where they run.

mod spec;

use argosy_core::usage::Usage;
use argosy_core::{Dict, NodeResult, Outputs, Phase, Text};
use jiff::Timestamp;

pub use self::spec::{ExecutionSpec, Plan};
pub(crate) use self::spec::{Ingredients, filled_template};
use crate::status::NodeId;

/// The message of work that a deadline has ended.
pub const DEADLINE_EXCEEDED: &str = "Step exceeded its deadline";
/// Begins Argo's message for a step that was removed from outside. Users' retry expressions match on it.
pub const DELETED: &str = "pod deleted";

/// What the engine asks of the backend of one execution.
#[derive(Debug)]
pub struct Command {
    pub node: NodeId,
    pub kind: ExecutionKind,
    pub action: Action,
}

/// The shell picks a backend by this, or by the [`ExecutionSpec`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExecutionKind {
    /// A container, script, container set, resource or data template.
    Container,
    /// An HTTP or plugin template. It gets only [`Action::Start`], again after each restore, and [`Action::Release`].
    Task,
}

#[derive(Debug)]
pub enum Action {
    /// Run it, unless it exists already, and report from now on.
    Start(ExecutionSpec),
    /// Report on an execution that may exist, and start nothing. The engine waits for the first report.
    Follow(ExecutionSpec),
    /// Do not start it after all, if that can still be avoided.
    Cancel,
    /// End it early. The stored status says why.
    Stop,
    /// Remove an execution that was disrupted before it began. Another start may follow.
    Discard,
    /// The stored status has the node's end. Stop whatever is left, and forget it.
    Release,
}

/// An execution that a backend has and the run has not asked about, as after a restart. Before a restored run first
/// advances, it must be told of all those of its attempt.
#[derive(Clone, Debug)]
pub struct Found {
    pub node: NodeId,
    /// `None` if nothing is left of the execution but its result.
    pub node_name: Option<String>,
    pub created: Option<Timestamp>,
}

/// All that a backend knows of an execution now. It supersedes any earlier report.
#[derive(Clone, Debug, Default)]
pub struct ExecutionReport {
    pub state: ExecutionState,
    /// The message for a node that has not ended. `None` leaves it as it is.
    pub message: Option<String>,
    /// What keeps the execution from ending, beginning with `Waiting`. It shows even on a node that has ended.
    pub wait: Option<String>,
    /// The machine that it is on.
    pub host: Option<Text>,
    /// As `N/M`.
    pub progress: Text,
    /// The members of a container set whose state is known.
    pub members: Vec<MemberReport>,
    /// The outcome that the last report will have, once the work is done and the execution is only winding up.
    pub foreseen: Option<Box<Outcome>>,
}

#[derive(Clone, Debug, Default)]
pub enum ExecutionState {
    /// Nothing of it exists or is being made. It is for the engine to start it.
    #[default]
    Absent,
    /// It is being made, so there is nothing to stop yet.
    Starting,
    Pending,
    /// A daemon runs only once it is ready.
    Running {
        ip: Text,
    },
    /// It is in a state that the backend cannot make sense of, and must be stopped with this error.
    Broken(String),
    /// It has ended or vanished, and the backend is finding out how.
    Concluding,
    /// The work came to its own end, or we stopped it. This is the last report.
    Ended(Outcome),
    /// Something outside ended it, which the outcome's message names. This is the last report.
    Disrupted(Outcome, Disruption),
}

#[derive(Clone, Debug, Default)]
pub struct Outcome {
    pub phase: Phase,
    pub message: String,
    /// When it ended, if that was not just now.
    pub finished_at: Option<Timestamp>,
    /// With the exit code.
    pub outputs: Option<Box<Outputs>>,
    /// Resource durations, as the status has them.
    pub resources: Dict<i64>,
    pub usage: Option<Usage>,
    /// Whether the backend itself ended it at the deadline in its [`Plan`].
    pub is_past_deadline: bool,
    /// Whether the backend would report the same to a restored run, whatever happens until then.
    pub is_reproducible: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Disruption {
    /// Whether its command may have begun. If not, another execution can take its place.
    pub has_begun: bool,
    /// Whether its machine turned it away, which a replacement may meet with at once too.
    pub is_by_host: bool,
    /// Tells this execution from its replacement. It comes back as [`ExecutionSpec::replaced_instance`].
    pub instance: Text,
}

#[derive(Clone, Debug)]
pub struct MemberReport {
    pub name: Text,
    pub phase: Phase,
    pub message: String,
    pub finished_at: Option<Timestamp>,
}

impl From<ExecutionState> for ExecutionReport {
    fn from(state: ExecutionState) -> Self {
        Self { state, ..Self::default() }
    }
}

/// A task's backend gets its news in the form of Argo's plugin protocol.
impl From<NodeResult> for ExecutionReport {
    fn from(result: NodeResult) -> Self {
        let state = match result.phase {
            phase if phase.is_final() => {
                let outputs = result.outputs.map(Box::new);
                ExecutionState::Ended(Outcome { outputs, ..Outcome::new(phase, result.message.as_str()) })
            }
            Phase::Running => ExecutionState::Running { ip: Text::default() },
            _ => ExecutionState::Pending,
        };
        Self { message: Some(result.message.to_string()), progress: result.progress, ..state.into() }
    }
}

impl Outcome {
    pub fn new(phase: Phase, message: impl Into<String>) -> Self {
        Self { phase, message: message.into(), ..Self::default() }
    }
}

impl ExecutionState {
    /// `None` until it has ended in either way.
    pub fn outcome(&self) -> Option<&Outcome> {
        match self {
            Self::Ended(outcome) | Self::Disrupted(outcome, _) => Some(outcome),
            _ => None,
        }
    }
}
