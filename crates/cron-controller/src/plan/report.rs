//! What a reconcile has to tell the CronWorkflow's owner.

use argosy_engine::schedule::Fate;

use super::ticks::Span;

/// Why a tick does not fire.
#[derive(Clone, Debug, PartialEq, Eq, displaydoc::Display)]
pub(crate) enum Reason {
    #[displaydoc("the CronWorkflow has a SpecError")]
    Invalid,
    #[displaydoc("the CronWorkflow is suspended")]
    Suspended,
    #[displaydoc("concurrencyPolicy is Forbid, and a workflow is still active")]
    Forbidden,
    #[displaydoc("`when` is false")]
    When,
    #[displaydoc("missed; see startingDeadlineSeconds and the annotation argosy.io/catch-up")]
    Missed,
    #[displaydoc("a workflow of another owner has its name")]
    NameTaken,
    #[displaydoc("concurrencyPolicy allows one workflow at a time, and one of a backfill is still active")]
    BehindBackfill,
    #[displaydoc("a backfill has run it")]
    Backfilled,
    /// With the message of the condition.
    #[displaydoc("{0}")]
    NotSubmitted(String),
}

/// Sent only after the reconcile's write has succeeded, so that a repeated reconcile reports nothing twice.
#[derive(Clone, Debug, PartialEq, Eq, displaydoc::Display)]
pub(crate) enum Report {
    #[displaydoc("Skipped {0}: {1}")]
    Skipped(Span, Reason),
    /// The tick will fire if the reason goes away in time.
    #[displaydoc("Holding back {0}: {1}")]
    Waiting(Span, Reason),
    #[displaydoc("{0}")]
    Invalid(String),
    #[displaydoc("stopStrategy.expression is true, so no more ticks will fire")]
    Stopped,
}

impl Reason {
    /// For the log of ticks, metrics and annotations.
    pub(crate) fn fate(&self) -> Fate {
        match self {
            Self::Invalid => Fate::SpecError,
            Self::Suspended => Fate::Suspended,
            Self::Forbidden => Fate::Forbid,
            Self::When => Fate::When,
            Self::Missed => Fate::Missed,
            Self::NameTaken => Fate::AlreadyExists,
            Self::NotSubmitted(_) => Fate::SubmissionError,
            Self::BehindBackfill => Fate::BehindBackfill,
            Self::Backfilled => Fate::Backfilled,
        }
    }
}

impl Report {
    /// The `reason` of its event.
    pub(crate) fn title(&self) -> &'static str {
        match self {
            Self::Skipped(..) => "TickSkipped",
            Self::Waiting(..) => "TickWaiting",
            Self::Invalid(_) => "SpecError",
            Self::Stopped => "Stopped",
        }
    }

    pub(crate) fn reason(&self) -> Option<&Reason> {
        match self {
            Self::Skipped(_, reason) | Self::Waiting(_, reason) => Some(reason),
            Self::Invalid(_) | Self::Stopped => None,
        }
    }

    /// Whether it is other than what the spec asks for.
    pub(crate) fn is_warning(&self) -> bool {
        use Reason::{Backfilled, BehindBackfill, Forbidden, Suspended, When};
        !matches!(self, Self::Stopped | Self::Waiting(_, BehindBackfill))
            && !matches!(self.reason(), Some(Suspended | Forbidden | When | Backfilled))
    }
}
