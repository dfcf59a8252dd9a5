//! The schedule on a simulated clock, fed with objects as the API server sends them.

use argosy_core::keys::{annotation, label};
use argosy_runtime::Object;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::*;

const NOTHING: [&str; 0] = [];
const FOR_EVER: i64 = 1_000_000_000;

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(1_800_000_000 + second).unwrap()
}

/// It was created at second -100, and its status says that it finished at -1: so it had ended by 0.
fn workflow(name: &str, phase: &str, spec: Value) -> Value {
    let metadata = json!({"name": name, "uid": name, "creationTimestamp": at(-100), "labels": {label::ATTEMPT: "1"}});
    json!({"metadata": metadata, "spec": spec, "status": {"phase": phase, "finishedAt": at(-1)}})
}

fn expiring(name: &str, seconds: i64) -> Value {
    workflow(name, "Succeeded", json!({"ttlStrategy": {"secondsAfterCompletion": seconds}}))
}

fn created(name: &str, phase: &str, second: i64) -> Value {
    let mut workflow = workflow(name, phase, json!({}));
    workflow["metadata"]["creationTimestamp"] = json!(at(second - 100));
    workflow
}

fn labelled(mut object: Value, key: &str, value: &str) -> Value {
    object["metadata"]["labels"][key] = value.into();
    object
}

fn pending(workflow: Value) -> Value {
    labelled(workflow, label::ARCHIVING_STATUS, "Pending")
}

/// A pod of the workflow `w`, retired at second -20.
fn pod(strategy: &str, delay: &str) -> Value {
    json!({"metadata": {
        "name": "p", "uid": "p", "ownerReferences": [{"kind": "Workflow", "name": "w", "uid": "w"}],
        "labels": {label::POD_GC: strategy, label::ATTEMPT: "1"},
        "annotations": {annotation::RETIRED_AT: at(-20), annotation::POD_GC_STRATEGY: format!("{strategy}/{delay}")},
    }})
}

struct Sim {
    schedule: Schedule,
    version: u64,
}

impl Sim {
    fn new() -> Self {
        let mut schedule = Schedule::default();
        schedule.follow(Rules { has_archive: true, ..Rules::default() });
        schedule.workflow_list_ended();
        Self { schedule, version: 0 }
    }

    fn retain(&mut self, policy: Value) {
        let retention = serde_json::from_value(policy).unwrap();
        self.schedule.follow(Rules { has_archive: true, retention, ..Rules::default() });
    }

    fn stored(&mut self, mut object: Value) -> Object {
        self.version += 1;
        object["metadata"]["resourceVersion"] = self.version.to_string().into();
        Object::parse(object.to_string().into()).unwrap()
    }

    fn see(&mut self, workflow: Value) {
        let workflow = Finished::of(&self.stored(workflow));
        self.schedule.workflow_seen(workflow);
    }

    fn see_pod(&mut self, pod: Value) {
        let pod = Retired::of(&self.stored(pod)).unwrap();
        self.schedule.pod_seen(pod);
    }

    /// Ends every job that is due, and says what they were.
    fn work(&mut self, second: i64, outcome: Outcome) -> Vec<String> {
        let mut jobs = Vec::new();
        while let Some(job) = self.schedule.next(at(second)) {
            jobs.push(format!("{:?} {}", job.queue(), job.object().name));
            self.schedule.done(&job, outcome, at(second));
        }
        jobs
    }

    fn until(&mut self, second: i64) -> Vec<String> {
        self.work(second, Outcome::Over)
    }

    /// The second of the next job.
    fn next_due(&self) -> Option<i64> {
        self.schedule.deadline().map(|time| time.as_second() - at(0).as_second())
    }
}

fn expiry(workflow: Value) -> Option<i64> {
    let mut sim = Sim::new();
    sim.see(workflow);
    sim.next_due()
}

#[test]
fn a_workflow_is_deleted_once_when_its_time_is_up() {
    let mut sim = Sim::new();
    sim.see(expiring("w", 60));
    assert_eq!(sim.until(59), NOTHING);
    assert_eq!(sim.until(60), ["Workflows w"]);
    assert_eq!(sim.until(FOR_EVER), NOTHING);
}

#[test]
fn the_time_to_live_follows_the_phase_and_an_error_is_no_failure() {
    let all = json!({"secondsAfterSuccess": 0, "secondsAfterFailure": 20, "secondsAfterCompletion": 30});
    let of = |phase, strategy: &Value| expiry(workflow("w", phase, json!({"ttlStrategy": strategy})));
    assert_eq!(["Succeeded", "Failed", "Error", "Running"].map(|it| of(it, &all)), [Some(0), Some(20), Some(30), None]);
    assert_eq!(of("Error", &json!({"secondsAfterFailure": 20})), None);
}

#[test]
fn the_stored_strategy_counts_unless_the_workflow_has_its_own() {
    let with = |spec| {
        let mut workflow = workflow("w", "Failed", spec);
        workflow["status"]["storedWorkflowTemplateSpec"] = json!({"ttlStrategy": {"secondsAfterFailure": 9}});
        expiry(workflow)
    };
    assert_eq!(with(json!({})), Some(9));
    assert_eq!(with(json!({"ttlStrategy": {"secondsAfterCompletion": 70}})), Some(70));
    assert_eq!(with(json!({"ttlStrategy": {}})), None);
}

#[test]
fn what_cannot_be_read_deletes_nothing() {
    let mut sim = Sim::new();
    let ttl = |strategy| json!({"ttlStrategy": strategy});
    sim.see(workflow("a", "Succeeded", ttl(json!({"secondsAfterSuccess": "1h", "secondsAfterCompletion": 1}))));
    sim.see(workflow("b", "Succeeded", ttl(json!([1]))));
    sim.see(workflow("c", "Succeeded", json!("text")));
    sim.see(expiring("d", i64::MAX));
    let mut endless = expiring("e", 0);
    endless["status"]["finishedAt"] = Value::Null;
    sim.see(endless);
    assert_eq!(sim.until(FOR_EVER), NOTHING);
}

#[test]
fn an_edit_moves_the_expiry_and_a_retry_cancels_it() {
    let mut sim = Sim::new();
    sim.see(expiring("w", 10));
    sim.see(expiring("w", 500));
    assert_eq!(sim.until(499), NOTHING);
    sim.schedule.workflow_left("w");
    assert_eq!(sim.until(FOR_EVER), NOTHING);
}

#[test]
fn nothing_is_deleted_before_it_is_archived() {
    let mut sim = Sim::new();
    sim.retain(json!({}));
    sim.see(pending(expiring("w", 0)));
    assert_eq!(sim.work(5, Outcome::Failed), ["Archive w"]);
    assert_eq!(sim.until(6), ["Archive w"]);
    assert_eq!(sim.until(7), NOTHING);
    sim.see(labelled(expiring("w", 0), label::ARCHIVING_STATUS, "Archived"));
    assert_eq!(sim.until(7), ["Workflows w"]);
}

#[test]
fn a_pending_workflow_waits_for_an_archive_to_be_configured() {
    let mut sim = Sim::new();
    sim.schedule.follow(Rules::default());
    sim.see(pending(expiring("w", 0)));
    assert_eq!(sim.until(100), NOTHING);
    sim.schedule.follow(Rules { has_archive: true, ..Rules::default() });
    assert_eq!(sim.until(100), ["Archive w"]);
}

#[test]
fn a_later_attempt_is_archived_only_after_the_earlier_one() {
    let mut sim = Sim::new();
    sim.see(pending(expiring("w", 0)));
    let first = sim.schedule.next(at(0)).unwrap();
    sim.schedule.workflow_left("w");
    sim.see(pending(expiring("w", 0)));
    assert_eq!(sim.until(1), NOTHING);
    sim.schedule.done(&first, Outcome::Over, at(2));
    assert_eq!(sim.until(2), ["Archive w"]);
}

#[test]
fn a_failing_job_is_retried_ever_less_often() {
    let mut sim = Sim::new();
    sim.see(expiring("w", 0));
    let pauses = Vec::from_iter((0..300).map(|_| {
        let now = sim.next_due().unwrap();
        assert_eq!(sim.work(now, Outcome::Failed), ["Workflows w"]);
        sim.next_due().unwrap() - now
    }));
    assert_eq!((&pauses[..4], pauses[299]), (&[1, 2, 4, 8][..], 300));
}

#[test]
fn a_stalled_archive_holds_up_no_deletion() {
    let mut sim = Sim::new();
    (0..10).for_each(|index| sim.see(pending(expiring(&index.to_string(), 0))));
    assert_eq!(std::iter::from_fn(|| sim.schedule.next(at(0))).count(), 4);
    sim.see(expiring("w", 0));
    assert_eq!(sim.until(0), ["Workflows w"]);
    assert_eq!((sim.schedule.depth(Queue::Archive), sim.schedule.counts()), (6, [11, 0, 0]));
}

#[test]
fn retention_keeps_the_newest_of_each_phase_and_a_missing_count_is_zero() {
    let mut sim = Sim::new();
    sim.retain(json!({"completed": 2, "failed": 1}));
    for (name, phase, second) in
        [("c", "Succeeded", 3), ("a", "Succeeded", 1), ("b", "Succeeded", 2), ("f", "Failed", 0), ("e", "Error", 9)]
    {
        sim.see(created(name, phase, second));
    }
    assert_eq!(sim.until(0), ["Workflows a", "Workflows e"]);
}

#[test]
fn a_workflow_that_left_during_a_gap_pushes_no_other_out() {
    let mut sim = Sim::new();
    sim.retain(json!({"completed": 2}));
    sim.see(created("old", "Succeeded", 1));
    sim.see(created("left", "Succeeded", 2));
    sim.schedule.workflow_list_began();
    sim.see(created("new", "Succeeded", 3));
    sim.see(created("old", "Succeeded", 1));
    assert_eq!(sim.until(0), NOTHING);
    assert_eq!(sim.schedule.workflow_list_ended(), [Uid::from("left")]);
    assert_eq!(sim.until(0), NOTHING);
}

#[test]
fn a_pod_strategy_needs_no_finished_workflow() {
    for (delay, due) in [("0s", -20), ("1m30s", 70), ("2h0m0s", 7180)] {
        let mut sim = Sim::new();
        sim.see_pod(pod("OnPodCompletion", delay));
        assert_eq!(sim.until(due - 1), NOTHING);
        assert_eq!(sim.until(due), ["Pods p"]);
    }
}

#[test]
fn a_workflow_strategy_counts_its_delay_from_the_workflows_end() {
    for (strategy, phase, due) in [
        ("OnWorkflowCompletion", "Failed", Some(5)),
        ("OnWorkflowSuccess", "Succeeded", Some(5)),
        ("OnWorkflowSuccess", "Error", None),
    ] {
        let mut sim = Sim::new();
        sim.see_pod(pod(strategy, "5s"));
        assert_eq!(sim.next_due(), None);
        sim.see(workflow("w", phase, json!({})));
        assert_eq!(sim.next_due(), due);
        sim.schedule.workflow_left("w");
        assert_eq!(sim.next_due(), None);
    }
}

#[test]
fn the_end_of_an_earlier_attempt_does_not_count_for_a_pod() {
    let mut sim = Sim::new();
    sim.see(workflow("w", "Failed", json!({})));
    sim.see_pod(labelled(pod("OnWorkflowCompletion", "0s"), label::ATTEMPT, "2"));
    assert_eq!(sim.until(100), NOTHING);
    sim.see(labelled(workflow("w", "Failed", json!({})), label::ATTEMPT, "2"));
    assert_eq!(sim.until(100), ["Pods p"]);
}

#[test]
fn a_pod_that_a_list_does_not_show_is_forgotten() {
    let mut sim = Sim::new();
    sim.see_pod(pod("OnPodSuccess", "1h"));
    sim.schedule.pod_list_began();
    sim.schedule.pod_list_ended();
    assert!(sim.next_due().is_none() && sim.schedule.pods_by_workflow.is_empty());
}

#[test]
fn leftover_claims_go_by_their_strategy_and_never_hold_up_the_workflow() {
    let with_claim = |mut workflow: Value| {
        workflow["status"]["persistentVolumeClaims"] = json!([{"persistentVolumeClaim": {"claimName": "data"}}]);
        workflow
    };
    let mut sim = Sim::new();
    sim.see(with_claim(workflow("kept", "Failed", json!({}))));
    sim.see(with_claim(workflow("unknown", "Succeeded", json!({"volumeClaimGC": {"strategy": "Never"}}))));
    sim.see(with_claim(workflow("a", "Failed", json!({"volumeClaimGC": {"strategy": "OnWorkflowCompletion"}}))));
    assert_eq!(sim.until(0), ["Volumes a"]);
    sim.see(with_claim(expiring("w", 10)));
    assert_eq!(sim.work(0, Outcome::Failed), ["Volumes w"]);
    assert_eq!(sim.work(10, Outcome::Failed), ["Volumes w"]);
    assert_eq!(sim.until(12), ["Workflows w"]);
}

#[test]
fn what_is_in_a_bucket_that_went_is_neither_counted_nor_worked_on() {
    let mut sim = Sim::new();
    sim.see(labelled(expiring("kept", 0), label::BUCKET, "1"));
    sim.see(labelled(expiring("lost", 0), label::BUCKET, "2"));
    sim.see(expiring("unlabelled", 0));
    sim.see_pod(labelled(pod("OnPodCompletion", "0s"), label::BUCKET, "2"));
    assert_eq!(Vec::from_iter(sim.schedule.take_moves()), [(1, 1), (2, 1), (0, 1), (2, 1)]);
    let lost = Buckets::from_iter([0, 2]);
    assert_eq!(sim.schedule.drop_workflows(lost).len(), 2);
    sim.schedule.drop_pods(lost);
    assert_eq!((sim.schedule.counts(), sim.schedule.take_moves().count()), ([1, 0, 0], 0));
    assert_eq!(sim.until(FOR_EVER), ["Workflows kept"]);
}

#[test]
fn among_replicas_an_unlabelled_pod_that_awaits_its_workflow_is_labelled_first() {
    let mut sim = Sim::new();
    sim.see_pod(pod("OnWorkflowCompletion", "0s"));
    sim.schedule.follow(Rules { is_shared: true, ..Rules::default() });
    let job = sim.schedule.next(at(0)).unwrap();
    assert!(matches!(job, Job::LabelPod(_)));
    sim.schedule.done(&job, Outcome::Over, at(0));
    sim.see_pod(labelled(pod("OnWorkflowCompletion", "0s"), label::BUCKET, "0"));
    assert_eq!(sim.until(0), NOTHING);
    sim.see(workflow("w", "Failed", json!({})));
    assert!(matches!(sim.schedule.next(at(0)), Some(Job::DeletePod(_))));
}

#[test]
fn of_those_created_in_one_second_retention_keeps_the_one_that_changed_last() {
    let mut sim = Sim::new();
    sim.retain(json!({"failed": 1}));
    for name in ["b", "c", "a"] {
        let mut workflow = labelled(created(name, "", 0), label::PHASE, "Failed");
        let object = sim.stored(json!({"metadata": workflow["metadata"].take()}));
        sim.schedule.workflow_seen(Finished::of_metadata(&object));
    }
    assert_eq!(sim.until(0), ["Workflows b", "Workflows c"]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::with_cases(64) })]

    #[test]
    fn whatever_came_before_only_the_oldest_past_the_limit_are_deleted(
        events in prop::collection::vec((0..4u8, 0..12i64), 0..60),
    ) {
        let (mut sim, mut counted, mut limit) = (Sim::new(), BTreeSet::new(), 3);
        let follow = |sim: &mut Sim, limit: usize| {
            let retention = serde_json::from_value(json!({"failed": limit})).unwrap();
            sim.schedule.follow(Rules { retention, ..Rules::default() });
        };
        follow(&mut sim, limit);
        for (event, age) in events {
            let workflow = created(&age.to_string(), "Failed", age);
            match event {
                0 => {
                    limit = age as usize / 2;
                    follow(&mut sim, limit);
                    continue;
                }
                1 => sim.schedule.workflow_left(&age.to_string()),
                2 => sim.see(pending(workflow)),
                _ => sim.see(workflow),
            }
            if event == 3 { counted.insert(age) } else { counted.remove(&age) };
        }
        let surplus = counted.iter().take(counted.len().saturating_sub(limit));
        prop_assert_eq!(sim.until(0), Vec::from_iter(surplus.map(|age| format!("Workflows {age}"))));
    }
}
