//! What a pod's supervisor has reported in its WorkflowTaskResult.

use argosy_core::keys::{annotation, label};
use argosy_core::resource_version::is_newer;
use argosy_core::{CommandEnd, Outputs, Phase, Text, WorkflowTaskResult};
use jiff::Timestamp;

/// Only the fields that we read, since a restarted controller holds one for each pod that a workflow has ever had.
#[derive(Debug)]
pub struct TaskResult {
    pub uid: Text,
    pub version: Text,
    /// Argo's executor names no attempt, and says nothing of the exit code, the command's end or its time.
    pub(crate) attempt: Text,
    pub(crate) exit_code: Text,
    pub(crate) command: Option<CommandEnd>,
    pub(crate) started_at: Option<Timestamp>,
    pub(crate) finished_at: Option<Timestamp>,
    /// How many pods of its node had been replaced before its own was made.
    replacements: Option<i32>,
    pub(crate) is_complete: bool,
    pub(crate) phase: Phase,
    pub(crate) message: Text,
    pub(crate) progress: Text,
    pub(crate) outputs: Option<Box<Outputs>>,
}

impl TaskResult {
    pub(crate) fn of(result: &WorkflowTaskResult) -> Self {
        let (labels, annotations) = (&result.metadata.labels, &result.metadata.annotations);
        let moment = |key| annotations.text(key).and_then(|moment| moment.parse().ok());
        Self {
            uid: result.metadata.uid.clone(),
            version: result.metadata.resource_version.clone(),
            attempt: labels.text(label::ATTEMPT).unwrap_or_default().into(),
            exit_code: annotations.text(annotation::EXIT_CODE).unwrap_or_default().into(),
            command: annotations.text(annotation::COMMAND).and_then(CommandEnd::parse),
            started_at: moment(annotation::STARTED_AT),
            finished_at: moment(annotation::FINISHED_AT),
            replacements: annotations.text(annotation::REPLACED_PODS).and_then(|count| count.parse().ok()),
            is_complete: labels.text(label::REPORT_OUTPUTS_COMPLETED) == Some("true"),
            phase: result.phase,
            message: result.message.clone(),
            progress: result.progress.clone(),
            outputs: result.outputs.clone().map(Box::new),
        }
    }

    /// When the work began and ended.
    pub(crate) fn work(&self) -> Option<(Timestamp, Timestamp)> {
        self.started_at.zip(self.finished_at)
    }

    pub(crate) fn is_newer_than(&self, other: &Self) -> bool {
        is_newer(&self.version, &other.version)
    }

    /// Whether it is from the pod that followed this many replaced ones, and not from one of those.
    pub(crate) fn follows(&self, replacements: i32) -> bool {
        // Neither Argo's executor nor the pods of its controller count replacements.
        let is_counted = self.command.is_some() && !self.attempt.is_empty();
        self.replacements.or(is_counted.then_some(0)).is_none_or(|count| count == replacements)
    }

    /// Whether the command has succeeded before any signal, and all its outputs are saved.
    pub(crate) fn is_success(&self) -> bool {
        self.is_complete
            && self.command == Some(CommandEnd::Ended)
            && self.exit_code == "0"
            && !self.phase.is_unsuccessful()
    }

    /// Argo's executor writes a result before the work begins. Ours writes none until it has.
    pub(crate) fn shows_work(&self) -> bool {
        self.is_complete || !self.attempt.is_empty()
    }
}
