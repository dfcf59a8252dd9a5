//! The pooled steps of one workflow.

use argosy_core::Phase;
use argosy_core::worker::{self, Name, StepEnd, StepId};
use argosy_engine::execution::{ExecutionReport, ExecutionState, Found, Outcome};
use argosy_engine::{Event, NodeId};
use foldhash::{HashMap, HashSet};
use jiff::Timestamp;

use crate::Effect;

/// What the dispatcher needs of an execution's spec.
#[derive(Clone, Debug, Default)]
pub struct StepFacts {
    pub node: Name,
    pub node_name: String,
    pub template: Name,
    pub is_under_lock: bool,
}

/// Whatever the shell counts a built step's memory with. It is dropped with the step.
pub type Share = Box<dyn Send>;

pub(crate) struct Workflow {
    pub uid: Name,
    pub attempt: Name,
    pub steps: HashMap<Name, Step>,
    /// Whether it is finished or gone, so that its steps only have to stop.
    pub is_abandoned: bool,
    /// The workers that may have steps of it from before this replica knew it. Until they answer, none is sent.
    pub awaited: HashSet<Name>,
    /// Those of them that will never answer, and whose steps may yet run. Steps under a lock wait for those too.
    pub silent: HashSet<Name>,
    /// Whether it is going to another replica, so that no more steps are sent.
    pub is_handing_over: bool,
    pub since: Timestamp,
    /// Whether its steps may have been told that they wait for those.
    pub was_recovering: bool,
    /// The nodes that have been left to pods.
    pub as_pods: HashSet<Name>,
    /// The templates whose steps all are.
    pub pod_templates: HashSet<Name>,
    /// How many steps of a template in a row have used up their workers.
    pub residues: HashMap<Name, u32>,
    warnings: HashSet<String>,
}

pub(crate) struct Step {
    pub facts: StepFacts,
    pub created: Timestamp,
    /// Its place among the workflow's steps.
    pub order: u64,
    pub stage: Stage,
    /// Whether the present run has asked about it.
    pub is_followed: bool,
    pub is_stopped: bool,
}

pub(crate) enum Stage {
    /// The run thinks that it may exist, and the workers have yet to say.
    Sought,
    Building,
    /// It waits for the workers' answers. Without a job it is to be a pod, for this reason.
    Built(Result<Job, String>),
    Queued(Job),
    /// The job is kept until the step is known to have begun.
    Sent {
        worker: Name,
        job: Option<Job>,
        has_begun: bool,
    },
    /// It has ended, and the worker's pod has yet to show why.
    Concluding {
        worker: Name,
        end: Box<StepEnd>,
        since: Timestamp,
    },
    /// The worker, if there is one, holds its end.
    Ended {
        worker: Option<Name>,
        report: Box<ExecutionReport>,
    },
}

pub(crate) struct Job {
    pub pool: Name,
    pub step: Box<worker::Step>,
    pub _share: Share,
}

impl Stage {
    pub(crate) fn worker(&self) -> Option<&Name> {
        match self {
            Self::Sent { worker, .. } | Self::Concluding { worker, .. } => Some(worker),
            Self::Ended { worker, .. } => worker.as_ref(),
            _ => None,
        }
    }

    /// Whether no worker is known to have had it.
    pub(crate) fn is_unsent(&self) -> bool {
        matches!(self, Self::Sought | Self::Building | Self::Built(_) | Self::Queued(_))
    }

    /// For a step that was stopped before it began. Its node has its own ending.
    pub(crate) fn never_begun() -> Self {
        Self::Ended { worker: None, report: Box::new(ExecutionState::Ended(Outcome::new(Phase::Failed, "")).into()) }
    }
}

impl Workflow {
    pub(crate) fn new(uid: Name, attempt: Name, now: Timestamp) -> Self {
        let (steps, awaited, as_pods, pod_templates, residues, warnings) = Default::default();
        Self {
            uid,
            attempt,
            steps,
            is_abandoned: false,
            awaited,
            silent: HashSet::default(),
            is_handing_over: false,
            since: now,
            was_recovering: false,
            as_pods,
            pod_templates,
            residues,
            warnings,
        }
    }

    /// Whether a worker that has not answered may have the step.
    pub(crate) fn is_unsure_of(&self, step: &StepFacts) -> bool {
        !self.awaited.is_empty() || step.is_under_lock && !self.silent.is_empty()
    }

    pub(crate) fn id(&self, node: &Name) -> StepId {
        StepId { workflow: self.uid.clone(), attempt: self.attempt.clone(), node: node.clone() }
    }

    pub(crate) fn tell(&self, node: &str, report: ExecutionReport, effects: &mut Vec<Effect>) {
        if self.steps.get(node).is_some_and(|step| step.is_followed) {
            effects.push(Effect::Tell(self.uid.clone(), Event::Execution(NodeId::from(node), Box::new(report))));
        }
    }

    /// Tells the run of a step that it has not asked about.
    pub(crate) fn announce(&self, step: &Step, effects: &mut Vec<Effect>) {
        let StepFacts { node, node_name, .. } = &step.facts;
        let found =
            Found { node: node.as_str().into(), node_name: Some(node_name.clone()), created: Some(step.created) };
        effects.push(Effect::Tell(self.uid.clone(), Event::Found(found)));
    }

    /// Each template is warned of once.
    pub(crate) fn warn(&mut self, template: &str, reason: &str, effects: &mut Vec<Effect>) {
        if self.warnings.insert(template.to_owned()) {
            let message = format!("Steps of template '{template}' run as pods, because {reason}");
            effects.push(Effect::Warn(self.uid.clone(), message));
        }
    }
}
