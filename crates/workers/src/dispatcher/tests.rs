//! Drives a dispatcher by hand, for what a cluster does too seldom or too slowly to test there.

use std::sync::Arc;

use argosy_core::keys::label;
use argosy_core::worker::{News, Status, Step, StepEnd, StepHeader, StepId};
use argosy_core::{CommandEnd, Phase};
use argosy_engine::Event;
use argosy_pods::build::{PoolSpec, Pooled};
use serde_json::{Value, json};

use super::*;
use crate::StepFacts;

const WORKFLOW: &str = "w";
const POOL: &str = "pool";

#[derive(Default)]
struct Bench {
    dispatcher: Dispatcher,
    seconds: i64,
    turn: u64,
}

fn header(node: &str) -> StepHeader {
    let id = StepId { workflow: WORKFLOW.into(), attempt: "1".into(), node: node.into() };
    StepHeader { id, node_name: node.into(), ..StepHeader::default() }
}

fn facts(node: &str) -> StepFacts {
    StepFacts { node: node.into(), is_under_lock: node.starts_with("locked"), ..StepFacts::default() }
}

fn success() -> Box<StepEnd> {
    Box::new(StepEnd { exit_code: Some(0), ..StepEnd::new(CommandEnd::Ended, Timestamp::UNIX_EPOCH) })
}

impl Bench {
    /// With a run that has just begun, and these ready workers.
    fn with(workers: &[&str]) -> Self {
        let mut bench = Self::default();
        bench.dispatcher.attach(&WORKFLOW.into(), "1", false);
        for worker in workers {
            bench.connect(worker);
            bench.hear(worker, News::Answered);
            bench.ready(worker);
        }
        bench.effects();
        bench
    }

    fn show(&mut self, worker: &str, metadata: Value) {
        let running = ["wait", "main"].map(|name| json!({"name": name, "state": {"running": {}}}));
        let mut pod = json!({"metadata": metadata, "status": {"phase": "Running", "containerStatuses": running}});
        pod["metadata"]["name"] = worker.into();
        pod["metadata"]["uid"] = worker.into();
        pod["metadata"]["labels"][label::WORKER_POOL] = POOL.into();
        self.dispatcher.note_pod(Arc::new(serde_json::from_value(pod).unwrap()));
    }

    fn connect(&mut self, worker: &str) {
        self.show(worker, json!({}));
        self.dispatcher.note_connection(worker);
    }

    fn cut_off(&mut self, worker: &str) {
        self.dispatcher.note_disconnection(&worker.into(), None);
    }

    fn hear(&mut self, worker: &str, news: News) {
        self.dispatcher.hear(&worker.into(), news);
    }

    fn ready(&mut self, worker: &str) {
        self.turn += 1;
        self.hear(worker, News::Status(Status::Ready(self.turn)));
    }

    fn start(&mut self, node: &str) {
        assert!(self.dispatcher.admit(WORKFLOW, facts(node), true));
        let pool = PoolSpec { name: POOL.into(), pod: json!({}), initial_replicas: 1, max_replicas: 5 };
        let step = Box::new(Step { header: header(node), ..Step::default() });
        self.dispatcher.note_built(WORKFLOW, node, Ok((Pooled { pool, step, bytes: 0 }, Box::new(()))));
    }

    fn wait(&mut self, seconds: i64) {
        self.seconds += seconds;
        self.dispatcher.set_time(seconds_after(Timestamp::UNIX_EPOCH, self.seconds));
        self.dispatcher.review();
    }

    /// Those that matter to these tests, in short.
    fn effects(&mut self) -> Vec<String> {
        let describe = |effect| match effect {
            Effect::Send(worker, Order::Run { step, .. }) => Some(format!("run {} on {worker}", step.header.id.node)),
            Effect::Send(worker, Order::Ping) => Some(format!("ping {worker}")),
            Effect::Send(worker, Order::Stop(id)) => Some(format!("stop {} on {worker}", id.node)),
            Effect::Create { name, .. } => Some(format!("create {name}")),
            Effect::Delete { name, .. } => Some(format!("delete {name}")),
            Effect::Flush(_) => Some("flush".to_owned()),
            Effect::Tell(_, Event::Found(found)) => Some(format!("found {}", &*found.node)),
            Effect::Tell(_, Event::Execution(node, report)) => match (&report.state, report.state.outcome()) {
                (ExecutionState::Absent, _) => Some(format!("{} is absent", &*node)),
                (ExecutionState::Running { .. }, _) => Some(format!("{} runs", &*node)),
                (_, Some(end)) if end.phase == Phase::Succeeded => Some(format!("{} succeeded", &*node)),
                (_, Some(end)) => Some(format!("{} {}: {}", &*node, end.phase.as_str(), end.message)),
                _ => None,
            },
            _ => None,
        };
        self.dispatcher.advance(true).into_iter().filter_map(describe).collect()
    }
}

const NOTHING: [&str; 0] = [];

#[test]
fn a_pool_starts_small_doubles_for_quick_steps_and_keeps_to_its_maximum() {
    let mut bench = Bench::with(&[]);
    (0..100).for_each(|step| bench.start(&step.to_string()));
    assert_eq!(bench.effects(), ["create pool-0", "create pool-1"]);
    for (workers, created) in [(0..2, &["create pool-2", "create pool-3"][..]), (2..4, &["create pool-4"]), (4..5, &[])]
    {
        for worker in workers.map(|index| format!("pool-{index}")) {
            bench.connect(&worker);
            bench.ready(&worker);
        }
        bench.wait(0);
        assert!(bench.effects().iter().all(|effect| effect.starts_with("run")));
        bench.wait(1);
        assert_eq!(Vec::from_iter(bench.effects().into_iter().filter(|effect| effect.starts_with("create"))), created);
    }
}

#[test]
fn slow_steps_each_get_a_worker() {
    let mut bench = Bench::with(&["pool-0"]);
    for node in ["a", "b", "c", "d"] {
        bench.start(node);
    }
    assert_eq!(bench.effects(), ["run a on pool-0"]);
    bench.wait(0);
    bench.wait(1);
    assert_eq!(bench.effects(), ["ping pool-0", "create pool-1", "create pool-2", "create pool-3"]);
}

#[test]
fn a_silent_worker_gets_no_step_and_one_that_answers_does() {
    let mut bench = Bench::with(&["dead", "live"]);
    bench.wait(3);
    bench.start("a");
    assert_eq!(bench.effects(), ["ping dead", "ping live"]);
    bench.ready("live");
    assert_eq!(bench.effects(), ["run a on live"]);
}

#[test]
fn a_step_is_sent_again_only_once_its_worker_has_said_that_it_never_came() {
    let mut bench = Bench::with(&["one"]);
    bench.start("a");
    assert_eq!(bench.effects(), ["run a on one"]);
    bench.cut_off("one");
    bench.connect("two");
    bench.hear("two", News::Answered);
    bench.ready("two");
    assert_eq!(bench.effects(), NOTHING);
    bench.connect("one");
    bench.hear("one", News::Answered);
    assert_eq!(bench.effects(), ["run a on two"]);
}

#[test]
fn an_end_and_a_stop_that_were_lost_with_a_connection_are_made_up_for() {
    let mut bench = Bench::with(&["one", "two"]);
    for node in ["a", "b"] {
        bench.start(node);
    }
    bench.effects();
    for worker in ["one", "two"] {
        bench.cut_off(worker);
    }
    bench.dispatcher.stop(WORKFLOW, "b");
    for (worker, node, end) in [("one", "a", Some(success())), ("two", "b", None)] {
        bench.connect(worker);
        bench.hear(worker, News::Held(header(node), end));
        bench.hear(worker, News::Answered);
    }
    assert_eq!(bench.effects(), ["a succeeded", "stop b on two"]);
}

#[test]
fn a_restored_workflow_sends_nothing_until_every_worker_has_answered() {
    let mut bench = Bench::with(&["near", "far"]);
    bench.dispatcher.forget(WORKFLOW);
    bench.cut_off("far");
    bench.dispatcher.attach(&WORKFLOW.into(), "1", true);
    bench.hear("near", News::Answered);
    for node in ["ran", "new"] {
        bench.start(node);
    }
    assert!(bench.dispatcher.admit(WORKFLOW, facts("pod"), false));
    bench.wait(60);
    bench.ready("near");
    assert_eq!(bench.effects(), NOTHING);
    bench.connect("far");
    bench.hear("far", News::Held(header("ran"), Some(success())));
    bench.hear("far", News::Held(header("other"), None));
    bench.hear("far", News::Answered);
    assert_eq!(bench.effects(), ["ran succeeded", "found other", "pod is absent", "run new on near"]);
}

#[test]
fn a_lost_worker_disrupts_its_step_but_under_a_lock_only_after_its_grace_period() {
    let mut bench = Bench::with(&["one", "two"]);
    for node in ["free", "locked"] {
        bench.start(node);
    }
    bench.effects();
    for worker in ["one", "two"] {
        bench.cut_off(worker);
        bench.show(worker, json!({"deletionTimestamp": "1970-01-01T00:00:30Z"}));
    }
    bench.wait(30);
    assert_eq!(bench.effects(), ["free runs", "locked runs"]);
    bench.wait(600);
    assert_eq!(bench.effects(), ["free Error: pod deleted"]);
    bench.dispatcher.note_departure("two");
    assert_eq!(bench.effects(), NOTHING);
    bench.wait(35);
    assert_eq!(bench.effects(), ["locked Error: pod deleted"]);
}

#[test]
fn a_worker_that_leaves_has_the_status_written_and_its_unbegun_step_moved() {
    let mut bench = Bench::with(&["one"]);
    for node in ["a", "b"] {
        bench.start(node);
    }
    bench.effects();
    bench.hear("one", News::Ended(header("a").id, success()));
    bench.ready("one");
    assert_eq!(bench.effects(), ["a succeeded", "run b on one"]);
    bench.connect("two");
    bench.hear("two", News::Answered);
    bench.ready("two");
    bench.hear("one", News::Status(Status::Leaving));
    bench.hear("one", News::Ended(header("b").id, Box::new(StepEnd::new(CommandEnd::NotBegun, Timestamp::UNIX_EPOCH))));
    assert_eq!(bench.effects(), ["flush", "run b on two"]);
}

#[test]
fn a_worker_cannot_end_a_step_of_another() {
    let mut bench = Bench::with(&["one", "two"]);
    bench.start("a");
    bench.effects();
    bench.hear("two", News::Ended(header("a").id, success()));
    bench.hear("two", News::Held(header("a"), Some(success())));
    assert_eq!(bench.effects(), NOTHING);
}

#[test]
fn a_replica_whose_lease_has_run_out_sends_nothing() {
    let mut bench = Bench::with(&["one"]);
    bench.start("a");
    assert!(!bench.dispatcher.advance(false).iter().any(|effect| matches!(effect, Effect::Send(..))));
}

#[test]
fn an_old_worker_is_not_taken_for_one_that_never_started() {
    let mut bench = Bench::with(&[]);
    bench.wait(3600);
    bench.show("old", json!({"creationTimestamp": "1970-01-01T00:00:01Z"}));
    bench.dispatcher.note_connection("old");
    bench.wait(1);
    assert_eq!(bench.effects(), NOTHING);
    bench.hear("old", News::Status(Status::Starting));
    bench.wait(1);
    assert_eq!(bench.effects(), ["delete old"]);
}

#[test]
fn after_a_restart_a_step_under_a_lock_still_waits_for_a_worker_that_is_cut_off() {
    let mut bench = Bench::default();
    bench.wait(600);
    bench.show("cut-off", json!({"deletionTimestamp": "1970-01-01T00:00:30Z"}));
    bench.dispatcher.attach(&WORKFLOW.into(), "1", true);
    for node in ["free", "locked"] {
        assert!(bench.dispatcher.admit(WORKFLOW, facts(node), false));
    }
    bench.wait(600);
    assert_eq!(bench.effects(), ["free is absent"]);
    bench.dispatcher.note_departure("cut-off");
    bench.wait(35);
    assert_eq!(bench.effects(), ["locked is absent"]);
}

#[test]
fn a_worker_that_its_kubelet_turns_away_is_replaced_after_a_pause() {
    let mut bench = Bench::with(&[]);
    bench.start("a");
    assert_eq!(bench.effects(), ["create pool-0"]);
    let metadata = json!({"name": "pool-0", "uid": "1", "labels": {label::WORKER_POOL: POOL}});
    let pod = json!({"metadata": metadata, "status": {"phase": "Failed", "reason": "OutOfcpu"}});
    bench.dispatcher.note_pod(Arc::new(serde_json::from_value(pod).unwrap()));
    bench.dispatcher.note_departure("1");
    assert_eq!(bench.effects(), ["delete pool-0"]);
    assert!(bench.dispatcher.pools[POOL].message.ends_with("OutOfcpu"));
    bench.wait(2);
    assert_eq!(bench.effects(), ["create pool-0"]);
}

#[test]
fn a_workflow_that_is_handed_over_sends_no_more_steps() {
    let mut bench = Bench::with(&["one"]);
    bench.start("a");
    bench.start("b");
    bench.effects();
    bench.dispatcher.hand_over(WORKFLOW);
    bench.hear("one", News::Ended(header("a").id, success()));
    bench.ready("one");
    assert_eq!(bench.effects(), ["a succeeded"]);
}
