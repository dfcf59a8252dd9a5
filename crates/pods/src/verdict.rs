//! Decides how a step went, from what its pod and its task result show.

use argosy_core::{CommandEnd, Phase};
use argosy_engine::execution::{DEADLINE_EXCEEDED, DELETED, Outcome};

use crate::TaskResult;
use crate::disruption::Disruption;
use crate::members::Members;

pub const STOPPED_FROM_OUTSIDE: &str = "the command was stopped by a signal from outside before it had ended";

pub(crate) enum Verdict {
    /// The work came to its own end, or to a deadline.
    Ended(Outcome),
    /// Something outside ended it, for this cause.
    CutShort(String),
    /// Something outside ended the pod before the command began, so another pod can do the work.
    NotBegun(String),
}

/// All that is known of a pod that has ended, is gone, or is out of reach.
#[derive(Clone, Copy)]
pub(crate) struct Findings<'a> {
    /// Its containers as they were last seen.
    pub members: Option<&'a Members<'a>>,
    pub disruption: Option<&'a Disruption>,
    pub result: Option<&'a TaskResult>,
    /// Whether a main container was ever seen to start.
    pub has_started: bool,
    pub is_daemon: bool,
    /// Whether the step is of no use without the outputs in its task result.
    pub needs_outputs: bool,
}

impl Findings<'_> {
    pub(crate) fn complete_result(&self) -> Option<&TaskResult> {
        self.result.filter(|result| result.is_complete)
    }

    pub(crate) fn reported_exit_code(&self) -> Option<&str> {
        self.complete_result()?.exit_code.get()
    }

    /// Whether the pod has ended, and nothing outside has had a part in that.
    pub(crate) fn is_calm(&self) -> bool {
        self.disruption.is_none() && self.members.is_some_and(Members::pod_has_ended)
    }

    /// Whether the pod has written a complete task result that has yet to come.
    pub(crate) fn lacks_result(&self) -> bool {
        self.is_calm() && self.complete_result().is_none() && self.members.is_some_and(Members::has_reported)
    }

    pub(crate) fn failure_to_stage(&self) -> Option<String> {
        self.members?.failure_to_stage(self.complete_result().and_then(|result| result.command))
    }

    pub(crate) fn verdict(&self) -> Verdict {
        if let Some(failure) = self.failure_to_stage() {
            return Verdict::NotBegun(self.disruption.map_or(failure, |disruption| disruption.cause.clone()));
        }
        let result = self.complete_result();
        let command = result.and_then(|result| result.command);
        let timed_out = || Verdict::Ended(Outcome::new(Phase::Failed, DEADLINE_EXCEEDED));
        let is_undisturbed = |members: &&Members| self.disruption.is_none() || members.is_past_deadline();
        if let Some(members) = self.members.filter(|members| members.pod_has_ended()).filter(is_undisturbed) {
            // A failure stays one, since a liveness probe stops a command in the same way.
            let outcome = members.outcome(self.is_daemon);
            return match command {
                // The pod's deadline has passed between the result and the kubelet's next look.
                _ if outcome.phase != Phase::Succeeded && result.is_some_and(|it| members.have_succeeded_by(it)) => {
                    Verdict::Ended(Outcome { finished_at: outcome.finished_at, ..Outcome::new(Phase::Succeeded, "") })
                }
                Some(CommandEnd::TimedOut) if outcome.phase == Phase::Succeeded => timed_out(),
                Some(CommandEnd::Interrupted | CommandEnd::NotBegun) if outcome.phase == Phase::Succeeded => {
                    Verdict::CutShort(STOPPED_FROM_OUTSIDE.into())
                }
                _ => Verdict::Ended(outcome),
            };
        }
        let cause = self.disruption.map_or(DELETED, |disruption| &disruption.cause).to_owned();
        match command {
            _ if self.has_ended_by_itself(result) => self.own_end(result, cause),
            Some(CommandEnd::TimedOut) => timed_out(),
            Some(CommandEnd::NotBegun) => Verdict::NotBegun(cause),
            None if self.result.is_none() && !self.has_started => Verdict::NotBegun(cause),
            _ => Verdict::CutShort(cause),
        }
    }

    fn has_ended_by_itself(&self, result: Option<&TaskResult>) -> bool {
        let command = result.and_then(|result| result.command);
        let code = self.reported_exit_code();
        let seen = self.members.zip(self.disruption);
        // We stop the rest of a pod whose main container has failed, and the supervisor then reports an interruption.
        if seen.is_some_and(|(members, disruption)| members.was_seen_to_fail_before(disruption)) {
            return true;
        }
        // An emissary may be killed while it saves the outputs, and a hook may end the command ahead of any signal.
        let is_doubtful = matches!(code, None | Some("137")) || seen.is_some_and(|(members, _)| members.has_pre_stop());
        match (command, self.disruption) {
            (Some(CommandEnd::Ended), _) if !is_doubtful => true,
            (Some(CommandEnd::Ended) | None, Some(disruption)) => {
                self.members.is_some_and(|members| members.ended_before(disruption))
                    || code.is_some() && disruption.is_later_than(result.and_then(|result| result.finished_at))
            }
            (None, None) => !(matches!(code, None | Some("137" | "143")) || self.is_daemon && code == Some("0")),
            _ => false,
        }
    }

    /// Only the main containers and the result count: the disruption may have ended any other container in any way.
    fn own_end(&self, result: Option<&TaskResult>, cause: String) -> Verdict {
        // An emissary can be killed just after it has recorded its command's success.
        let has_succeeded = result.is_some_and(|it| it.command == Some(CommandEnd::Ended) && it.exit_code == "0");
        let failed = self.members.filter(|members| members.has_failure() && !has_succeeded);
        let (phase, message) = match (result, self.reported_exit_code(), failed) {
            (.., Some(members)) => members.failure(),
            (_, Some(code), _) if code != "0" => (Phase::Failed, format!("main: Error (exit code {code})")),
            (Some(result), ..) if result.phase.is_unsuccessful() => (result.phase, result.message.to_string()),
            _ if self.is_daemon => (Phase::Failed, String::new()),
            // Argo's supervisor reports its own failure only by its exit code.
            (_, None, _) if self.needs_outputs && !self.members.is_some_and(Members::has_reported) => {
                return Verdict::CutShort(format!("{cause}; the command had ended, but its outputs were not saved"));
            }
            _ => (Phase::Succeeded, String::new()),
        };
        let finished_at = result.and_then(|result| result.finished_at);
        Verdict::Ended(Outcome { finished_at, ..Outcome::new(phase, message) })
    }
}
