//! The answer, as data and as text.

use argosy_core::Phase;
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use super::remedy::Remedy;
use super::subject::Subject;
use super::timeline::Timeline;
use crate::output::{self, Tone, plain};

#[derive(Debug, Serialize)]
pub(crate) struct Report {
    pub namespace: String,
    pub name: String,
    pub phase: Phase,
    pub message: String,
    /// From its creation to its end, or to now.
    pub seconds: i64,
    pub causes: Vec<Cause>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeline: Option<Timeline>,
    pub notes: Vec<String>,
    #[serde(flatten)]
    pub remedy: Remedy,
}

/// Scripts match on these names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize)]
pub(crate) enum Reason {
    Running,
    Starting,
    NoController,
    NoReplica,
    NotStarted,
    Limit,
    Deadlock,
    Parallelism,
    Suspended,
    Backoff,
    Quota,
    Unschedulable,
    ImagePull,
    PodStuck,
    #[default]
    Waiting,
    StepFailed,
    OutOfMemory,
    Evicted,
    DeadlineExceeded,
    Stopped,
    InvalidSpec,
    WorkflowFailed,
}

#[derive(Debug, Default, Serialize)]
pub(crate) struct Cause {
    pub reason: Reason,
    /// Its name below the workflow. There is none if the cause is the whole workflow's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    #[serde(skip)]
    pub node_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod: Option<String>,
    /// How many more nodes have the same cause.
    pub alike: usize,
    pub summary: String,
    pub details: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<Limit>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub log: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub advice: Option<String>,
    /// The workflow that it is about, if that is another one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workflow: Option<String>,
    /// What lies behind it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub because: Vec<Cause>,
}

#[derive(Debug, PartialEq, Serialize)]
pub(crate) struct Limit {
    pub name: String,
    pub size: Option<usize>,
    /// `<namespace>/<workflow>`, with a node's ID added if a step holds it. The oldest come first.
    pub holders: Vec<String>,
    /// Among the workflows that wait, from 1.
    pub place: usize,
    pub waiting: usize,
}

impl Reason {
    pub(crate) fn is_wait(self) -> bool {
        use Reason::*;
        matches!(self, NotStarted | Limit | Parallelism | Suspended | Backoff | Quota | Waiting)
    }

    pub(crate) fn is_finding(self) -> bool {
        !matches!(self, Self::Running | Self::Starting)
    }

    fn mark(self) -> String {
        match self {
            _ if !self.is_finding() => Tone::Active.paint("●"),
            _ if self.is_wait() => Tone::Warning.paint("◷"),
            _ => Tone::Bad.paint("✖"),
        }
    }
}

impl Cause {
    pub(crate) fn new(reason: Reason, summary: impl Into<String>) -> Self {
        Self { reason, summary: summary.into(), ..Self::default() }
    }

    /// Adds a line, unless it is empty.
    pub(super) fn detail(mut self, line: impl Into<String>) -> Self {
        self.details.extend(Some(line.into()).filter(|line| !line.is_empty()));
        self
    }

    pub(super) fn advice(self, advice: impl Into<String>) -> Self {
        Self { advice: Some(advice.into()), ..self }
    }

    fn write(&self, depth: usize, lines: &mut Vec<String>) {
        let indent = "  ".repeat(depth);
        let mut about: Vec<&str> = self.workflow.iter().chain(&self.node).map(String::as_str).collect();
        let alike = format!("and {} more", self.alike);
        about.extend((self.alike > 0).then_some(alike.as_str()));
        let about = if about.is_empty() { String::new() } else { Tone::Strong.paint(plain(&about.join(" "))) + ": " };
        lines.push(format!("{indent}{} {about}{}", self.reason.mark(), plain(&self.summary)));
        let details = self.details.iter().flat_map(|detail| detail.lines());
        lines.extend(details.map(|line| format!("{indent}  {}", plain(line))));
        let logged =
            |line: &String| format!("{indent}  {} {}", Tone::Faint.paint("│"), plain(&line.replace('\t', "    ")));
        lines.extend(self.log.iter().map(logged));
        for cause in &self.because {
            cause.write(depth + 1, lines);
        }
        lines.extend(
            self.advice.iter().map(|advice| format!("{indent}  {} {}", Tone::Active.paint("→"), plain(advice))),
        );
    }
}

impl Report {
    pub(super) fn new(subject: &Subject, causes: Vec<Cause>, notes: Vec<String>, now: Timestamp) -> Self {
        let (metadata, status) = (&subject.metadata, &subject.status);
        let (created, ended) = (metadata.creation_timestamp.unwrap_or_default().get(), status.finished_at.get());
        Self {
            namespace: metadata.namespace.to_string(),
            name: metadata.name.to_string(),
            phase: if status.phase == Phase::Unset { Phase::Pending } else { status.phase },
            message: status.message.to_string(),
            seconds: created.map_or(0, |created| (ended.unwrap_or(now).as_second() - created.as_second()).max(0)),
            remedy: Remedy::default(),
            causes,
            timeline: None,
            notes,
        }
    }

    pub(super) fn has_findings(&self) -> bool {
        self.causes.iter().any(|cause| cause.reason.is_finding())
    }

    pub(super) fn text(&self) -> String {
        let took = output::duration(SignedDuration::from_secs(self.seconds));
        let state = match self.phase {
            Phase::Succeeded => format!("{} in {took}", Tone::Good.paint("succeeded")),
            Phase::Failed => format!("{} after {took}", Tone::Bad.paint("failed")),
            Phase::Error => format!("{} after {took}", Tone::Bad.paint("ended in an error")),
            phase => format!("is {}, {took} after its creation", Tone::Active.paint(phase)),
        };
        let mut lines = vec![format!("{} {state}", Tone::Strong.paint(format!("{}/{}", self.namespace, self.name)))];
        for cause in &self.causes {
            lines.push(String::new());
            cause.write(0, &mut lines);
        }
        if let Some(timeline) = &self.timeline {
            lines.extend([String::new(), timeline.text()]);
        }
        lines.extend((!self.notes.is_empty()).then(String::new));
        lines.extend(self.notes.iter().map(|note| format!("{} {}", Tone::Faint.paint("note:"), plain(note))));
        let Remedy { changed_templates, before_repair, repair, skip } = &self.remedy;
        if !changed_templates.is_empty() {
            let changes =
                Vec::from_iter(changed_templates.iter().map(|it| format!("{} (at {})", it.template, it.field)));
            let changes = plain(&output::some_of(&changes)).into_owned();
            lines
                .push(format!("\n{} Templates have changed since it stored them: {changes}", Tone::Warning.paint("!")));
        }
        lines.extend(repair.iter().map(|_| String::new()));
        lines.extend(before_repair.iter().map(|text| plain(text).into_owned()));
        lines.extend(skip.iter().map(|command| format!("To go on without the step: {}", plain(command))));
        lines.extend(repair.iter().map(|command| format!("To repair it: {}", Tone::Strong.paint(plain(command)))));
        lines.join("\n") + "\n"
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cause_shows_what_lies_behind_it_and_no_log_commands_the_terminal() {
        let log = vec!["\u{1b}[2Jgone".to_owned()];
        let failed = Cause { node: Some("b(0)".into()), log, ..Cause::new(Reason::StepFailed, "failed") };
        let cause = Cause::new(Reason::Backoff, "rests").detail("one\ntwo").detail("").advice("wait");
        let mut lines = Vec::new();
        Cause { node: Some("b".into()), alike: 2, because: vec![failed], ..cause }.write(0, &mut lines);
        assert_eq!(
            anstream::adapter::strip_str(&lines.join("\n")).to_string(),
            "◷ b and 2 more: rests\n  one\n  two\n  ✖ b(0): failed\n    │ \\u{1b}[2Jgone\n  → wait"
        );
    }
}
