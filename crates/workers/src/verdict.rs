//! Decides how a step went, in the words that its own pod would have given.

use argosy_core::layout::container;
use argosy_core::usage::Usage;
use argosy_core::worker::StepEnd;
use argosy_core::{CommandEnd, Outputs, Phase, Template};
use argosy_engine::execution::{DEADLINE_EXCEEDED, DELETED, Disruption, ExecutionReport, ExecutionState, Outcome};
use argosy_pods::{EXECUTOR_FAILED, ImaginedContainer, ImaginedPod, STOPPED_FROM_OUTSIDE};

use crate::worker::Worker;

const KILLED: u8 = 137;
const TERMINATED: u8 = 143;

/// Whether the worker's pod has yet to show what has happened: a disruption, or a lack of memory.
pub(crate) fn awaits_pod(end: &StepEnd, worker: &Worker) -> bool {
    let is_explained = match end.command {
        CommandEnd::Interrupted => false,
        CommandEnd::Ended if end.exit_code == Some(KILLED) => worker.exit_of(container::MAIN).is_some(),
        _ => true,
    };
    !is_explained && worker.disruption.is_none()
}

pub(crate) fn of_end(end: &StepEnd, worker: &Worker) -> ExecutionReport {
    let is_cut_short = end.command == CommandEnd::Interrupted || end.exit_code == Some(KILLED);
    let outputs = end.outputs.as_deref().filter(|outputs| **outputs != Outputs::default());
    let mut report = imagine(end, worker).report(&Template::default(), outputs);
    report.progress = end.progress.as_deref().unwrap_or_default().into();
    let ExecutionState::Ended(outcome) = &mut report.state else { return report };
    let work = end.finished_at.duration_since(end.started_at).as_secs_f64().max(0.0);
    outcome.usage = Some(Usage { start: 0.0, work, requests: argosy_pods::requests_of(&worker.pod.spec) });
    let cause = match (end.command, &worker.disruption) {
        (CommandEnd::TimedOut, _) if outcome.phase == Phase::Succeeded => {
            outcome.phase = Phase::Failed;
            outcome.message = DEADLINE_EXCEEDED.to_owned();
            return report;
        }
        (CommandEnd::TimedOut, _) => return report,
        (_, Some(cause)) if is_cut_short => cause,
        (CommandEnd::Interrupted, None) if outcome.phase == Phase::Succeeded => STOPPED_FROM_OUTSIDE,
        _ => {
            // A task result would not say that memory ran out.
            outcome.is_reproducible = outcome.phase == Phase::Succeeded || !is_cut_short;
            return report;
        }
    };
    report.state = disrupted(Outcome {
        outputs: outcome.outputs.take(),
        usage: outcome.usage.take(),
        ..Outcome::new(Phase::Error, cause)
    });
    report
}

/// For a step whose worker is gone without a word of it.
pub(crate) fn of_loss(worker: &Worker) -> ExecutionReport {
    let cause = worker.disruption.clone().or_else(|| worker.failure()).unwrap_or_else(|| DELETED.to_owned());
    disrupted(Outcome::new(Phase::Error, cause)).into()
}

fn disrupted(outcome: Outcome) -> ExecutionState {
    ExecutionState::Disrupted(outcome, Disruption { has_begun: true, ..Disruption::default() })
}

fn imagine<'a>(end: &StepEnd, worker: &'a Worker) -> ImaginedPod<'a> {
    let ended = |name: &str, exit_code: i32, message: &str| ImaginedContainer {
        name: name.to_owned(),
        started_at: Some(end.started_at),
        finished_at: Some(end.finished_at),
        exit_code,
        is_out_of_memory: false,
        message: message.to_owned(),
    };
    let mut main = ended(container::MAIN, end.exit_code.unwrap_or(TERMINATED).into(), &end.message);
    if let Some(exit) = worker.exit_of(container::MAIN).filter(|_| end.exit_code == Some(KILLED)) {
        main.is_out_of_memory = exit.reason == "OOMKilled";
        main.message = exit.message.to_string();
    }
    let init = end.input_error.as_ref().map(|error| ended(container::INIT, EXECUTOR_FAILED, error));
    ImaginedPod {
        host: &worker.pod.spec.node_name,
        address: &worker.pod.status.pod_ip,
        containers: if init.is_some() { Vec::new() } else { vec![main] },
        init_containers: init.into_iter().collect(),
        has_ended: true,
        error: end.output_error.clone(),
        is_past_deadline: end.is_past_deadline,
    }
}
