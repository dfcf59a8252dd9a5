//! Plans on a simulated API server and clock.

mod backfill;

use std::collections::BTreeMap;

use argosy_core::config::Config;
use argosy_core::keys::{annotation, label};
use argosy_engine::library::Library;
use argosy_engine::validate::validate_cron;

use super::*;

const START: &str = "2024-06-01T00:00:30Z";
const FULL: &str = "the quota is full";

struct World {
    now: Timestamp,
    cron: Value,
    workflows: BTreeMap<String, Value>,
    state: CronState,
    requeue_at: Option<Timestamp>,
    /// Every tick whose workflow was ever created.
    fired: Vec<Timestamp>,
    told: Vec<String>,
    writes: usize,
    refusal: Option<&'static str>,
}

impl World {
    /// A CronWorkflow that is due every minute, unless `spec` says otherwise.
    fn new(spec: Value) -> Self {
        Self::created_at(START, spec)
    }

    fn created_at(start: &str, spec: Value) -> Self {
        let now: Timestamp = start.parse().unwrap();
        let workflow = json!({"entrypoint": "t", "templates": [{"name": "t", "suspend": {}}]});
        let mut cron = json!({
            "metadata": {"name": "job", "namespace": "team", "uid": "u", "generation": 1, "creationTimestamp": now},
            "spec": {"schedules": ["* * * * *"], "workflowSpec": workflow},
        });
        json_patch::merge(&mut cron["spec"], &spec);
        let (workflows, state, fired, told) = Default::default();
        let mut world = Self { now, cron, workflows, state, requeue_at: None, fired, told, writes: 0, refusal: None };
        world.reconcile();
        world
    }

    fn edit(&mut self, patch: Value) {
        self.merge(&patch);
        self.reconcile();
    }

    fn catch_up(mut self, limit: &str) -> Self {
        self.edit(json!({"metadata": {"annotations": {schedule::CATCH_UP: limit}}}));
        self
    }

    fn merge(&mut self, patch: &Value) {
        json_patch::merge(&mut self.cron, patch);
        self.cron["metadata"]["generation"] = 2.into();
    }

    /// Does all of a reconcile but its write.
    fn decide(&mut self) -> Conclusion {
        let cron = Cron::read(self.cron.to_string().as_bytes()).unwrap();
        let problem =
            validate_cron(&cron.object, &Library::default(), &Config::default()).first().map(ToString::to_string);
        let invalid = cron.malformed.clone().or(problem).map(|message| Invalid { message, may_heal: false });
        let read = |workflow: &Value| Child::of(&argosy_runtime::metadata(workflow.to_string().as_bytes())).unwrap().1;
        let children: Vec<_> = self.workflows.values().map(read).collect();
        let (state, zone, now) = (&self.state, &TimeZone::UTC, self.now);
        let mut plan =
            TickPlanner::new(Inputs { cron: &cron, invalid, children: &children, state, zone, queued_at: now, now });
        while let Some(Firing { tick, backfill, replaces }) = plan.next_firing() {
            for (name, _) in replaces {
                self.workflows.get_mut(&name).unwrap()["spec"]["shutdown"] = "Terminate".into();
            }
            if let Some(message) = self.refusal {
                let outcome = if message == FULL { Outcome::OverQuota } else { Outcome::Refused };
                plan.record(outcome(message.to_owned()));
                continue;
            }
            let mut workflow = cron.child(tick, backfill, "gold", zone);
            let name = cron.child_name(tick, backfill);
            json_patch::merge(&mut workflow["metadata"], &json!({"uid": name, "creationTimestamp": now}));
            plan.record(Outcome::Started(read(&workflow)));
            self.workflows.insert(name, workflow);
            self.fired.push(tick);
        }
        plan.conclude()
    }

    fn reconcile(&mut self) {
        let Conclusion { patch, reports, surplus, state, requeue_at } = self.decide();
        if let Some(patch) = patch {
            self.merge(&patch);
            self.writes += 1;
        }
        self.told.extend(reports.iter().map(ToString::to_string));
        for child in surplus {
            self.workflows.remove(&*child.name);
        }
        assert!(requeue_at.is_none_or(|requeue_at| requeue_at > self.now));
        (self.state, self.requeue_at) = (state, requeue_at);
        assert!(self.decide().patch.is_none(), "a turn leaves nothing for one that follows at once");
    }

    fn pass(&mut self, seconds: i64) {
        let end = self.now + SignedDuration::from_secs(seconds);
        while let Some(requeue_at) = self.requeue_at.filter(|requeue_at| *requeue_at <= end) {
            self.now = requeue_at;
            self.reconcile();
        }
        self.now = end;
    }

    fn be_down(&mut self, seconds: i64) {
        (self.now, self.state) = (self.now + SignedDuration::from_secs(seconds), CronState::default());
        self.reconcile();
    }

    /// Ends every active workflow.
    fn end_all(&mut self, phase: &str) {
        for workflow in self.workflows.values_mut() {
            let labels = &mut workflow["metadata"]["labels"];
            if labels[label::COMPLETED].is_null() {
                json_patch::merge(labels, &json!({label::COMPLETED: "true", label::PHASE: phase}));
            }
        }
        self.reconcile();
    }

    /// The ticks that fired, in minutes after the midnight of [`START`].
    fn minutes(&self) -> Vec<i64> {
        self.fired.iter().map(|tick| tick.as_second() % 86400 / 60).collect()
    }

    fn condition(&self, kind: &str) -> Option<&str> {
        self.cron["status"]["conditions"].as_array()?.iter().find(|one| one["type"] == kind)?["message"].as_str()
    }
}

#[test]
fn a_child_and_its_record_are_as_argo_makes_them() {
    let given = json!({"labels": {"a": "b"}, "annotations": {"c": "d"}, "finalizers": ["example.com/keep"]});
    let mut world = World::new(json!({"workflowMetadata": given, "timezone": "Asia/Tokyo"}));
    assert_eq!(world.writes, 0);
    world.cron["metadata"]["labels"] = json!({"workflows.argoproj.io/creator": "ann", "private": "yes"});
    world.pass(30);

    let (name, time) = ("job-1717200060", "2024-06-01T00:01:00Z");
    let child = &world.workflows[name];
    let labels = json!({
        "a": "b", "workflows.argoproj.io/creator": "ann", label::CRON_WORKFLOW: "job", label::POOL: "gold",
        label::BUCKET: names::bucket("team/job-1717200060").to_string(),
        label::CRON_BUCKET: names::bucket("team/job").to_string(),
    });
    assert_eq!(child["metadata"]["labels"], labels);
    assert_eq!(child["metadata"]["annotations"], json!({"c": "d", annotation::SCHEDULED_TIME: time}));
    assert_eq!(child["metadata"]["finalizers"], given["finalizers"]);
    assert_eq!(child["spec"], world.cron["spec"]["workflowSpec"]);
    let status = &world.cron["status"];
    assert_eq!([&status["active"][0]["name"], &status["lastScheduledTime"], &status["phase"]], [name, time, "Active"]);
    let annotations = json!({LAST_USED_SCHEDULE: "CRON_TZ=Asia/Tokyo * * * * *", TICKS: "1717200060=Running"});
    assert_eq!(world.cron["metadata"]["annotations"], annotations);
}

#[test]
fn ticks_follow_the_clocks_through_their_changes_with_or_without_restarts() {
    for (zone, schedule, start, expected) in [
        ("America/New_York", "30 2 * * *", "2024-03-09T00:00-05", &["2024-03-09T02:30-05", "2024-03-11T02:30-04"][..]),
        (
            "Europe/London",
            "30 1 27,28 * *",
            "2024-10-26T00:00+01",
            &["2024-10-27T01:30+01", "2024-10-27T01:30Z", "2024-10-28T01:30Z"],
        ),
        (
            "Australia/Lord_Howe",
            "15 2 * * *",
            "2024-10-05T00:00+10:30",
            &["2024-10-05T02:15+10:30", "2024-10-07T02:15+11"],
        ),
        ("America/Santiago", "@daily", "2024-09-06T12:00-04", &["2024-09-07T00:00-04", "2024-09-09T00:00-03"]),
        ("Asia/Kolkata", "0 2 10 * *", "2024-03-09T00:00+05:30", &["2024-03-10T02:00+05:30"]),
    ] {
        let expected: Vec<Timestamp> = expected.iter().map(|tick| tick.parse().unwrap()).collect();
        let spec = json!({"schedules": [schedule], "timezone": zone, "startingDeadlineSeconds": 3000});
        let (mut steady, mut restarting) = (World::created_at(start, spec.clone()), World::created_at(start, spec));
        steady.pass(3 * 86400);
        (0..108).for_each(|_| restarting.be_down(2400));
        assert_eq!([&steady.fired, &restarting.fired], [&expected; 2], "{zone}");
        assert_eq!(restarting.told, [""; 0]);
    }
}

#[test]
fn when_can_make_a_daily_run_happen_exactly_once_across_both_changes() {
    let when =
        "{{= cronworkflow.lastScheduledTime == nil || (now() - cronworkflow.lastScheduledTime).Seconds() > 7200 }}";
    for (start, schedules) in
        [("2020-03-07T00:00-08", ["30 2 * * *", "0 3 * * *"]), ("2020-10-31T00:00-07", ["30 1 * * *"; 2])]
    {
        let spec = json!({"schedules": schedules, "timezone": "America/Los_Angeles", "when": when});
        let mut world = World::created_at(start, spec);
        world.pass(3 * 86400 - 7200);
        assert_eq!(world.fired.len(), 3);
        assert!(!world.told.is_empty() && world.told.iter().all(|told| told.ends_with("`when` is false")));
    }
}

#[test]
fn a_reconcile_that_dies_before_its_write_neither_doubles_nor_skips_nor_terminates_its_tick() {
    for policy in ["Allow", "Forbid", "Replace"] {
        let mut world = World::new(json!({"concurrencyPolicy": policy}));
        world.now += SignedDuration::from_secs(30);
        world.decide();
        world.be_down(5);
        assert_eq!((world.minutes(), world.told.len()), (vec![1], 0));
        assert!(world.workflows.values().all(|workflow| workflow["spec"]["shutdown"].is_null()));
        world.end_all("Succeeded");
        assert_eq!(world.cron["status"]["succeeded"], 1);
    }
}

#[test]
fn a_short_stop_loses_no_tick_and_a_long_one_reports_them() {
    let mut world = World::new(json!({"schedules": ["@every 10s"]}));
    world.be_down(45);
    assert_eq!((world.fired.len(), world.told.len()), (4, 0));

    let mut world = World::new(json!({"schedules": ["*/10 * * * *"]}));
    world.be_down(35 * 60);
    world.be_down(1);
    assert!(world.fired.is_empty());
    assert!(
        matches!(&world.told[..], [told] if told.starts_with("Skipped 3 ticks from 2024-06-01T00:10:00Z to 2024-06-01T00:30:00Z: missed"))
    );
    world.be_down(100 * 365 * 86400);
    assert!(world.told[1].starts_with("Skipped over 1000 ticks up to 2124"));
}

#[test]
fn a_deadline_lets_only_the_latest_missed_tick_fire() {
    for (deadline, expected) in
        [(json!(i64::MAX), vec![30]), (json!(331), vec![30]), (json!(330), vec![]), (json!(0), vec![])]
    {
        let mut world =
            World::new(json!({"schedules": ["*/20 * * * *", "10/20 * * * *"], "startingDeadlineSeconds": deadline}));
        world.be_down(35 * 60);
        assert_eq!((world.minutes(), world.told.len()), (expected, 1));
    }
}

#[test]
fn catching_up_fires_the_latest_ticks_in_order_up_to_its_limit_and_the_deadline() {
    for (spec, expected) in [
        (json!({}), vec![7, 8, 9, 10]),
        (json!({"startingDeadlineSeconds": 120}), vec![9, 10]),
        (json!({"concurrencyPolicy": "Replace"}), vec![10]),
    ] {
        let mut world = World::new(spec).catch_up("4");
        world.be_down(600);
        assert!(world.told[0].starts_with(&format!("Skipped {} ticks", 10 - expected.len())));
        assert_eq!(world.minutes(), expected);
    }
}

#[test]
fn catching_up_under_forbid_runs_one_at_a_time() {
    let mut world = World::new(json!({"concurrencyPolicy": "Forbid"})).catch_up("true");
    world.be_down(180);
    for expected in [&[1][..], &[1, 2], &[1, 2, 3], &[1, 2, 3]] {
        assert_eq!(world.minutes(), expected);
        world.end_all("Succeeded");
    }
    assert!(matches!(&world.told[..], [told] if told.starts_with("Holding back")));
}

#[test]
fn a_skipped_tick_is_told_once_and_stays_skipped_after_a_restart() {
    for (spec, reason, fired) in [
        (json!({"suspend": true}), "the CronWorkflow is suspended", vec![]),
        (json!({"when": "{{cronworkflow.failed}} > 0"}), "`when` is false", vec![]),
        (
            json!({"concurrencyPolicy": "Forbid"}),
            "concurrencyPolicy is Forbid, and a workflow is still active",
            vec![1],
        ),
        (json!({"workflowSpec": {"entrypoint": "other"}}), "the CronWorkflow has a SpecError", vec![]),
    ] {
        let mut world = World::new(spec);
        world.pass(95);
        assert_eq!(world.told.last().unwrap(), &format!("Skipped the tick of 2024-06-01T00:02:00Z: {reason}"));
        let told = world.told.len();
        world.edit(json!({"spec": {"suspend": false, "when": null, "concurrencyPolicy": null, "workflowSpec": {"entrypoint": "t"}}}));
        world.be_down(5);
        assert_eq!((world.minutes(), world.told.len(), world.condition("SpecError")), (fired, told, None));
    }
}

#[test]
fn within_its_deadline_a_tick_waits_for_its_obstacle_to_go() {
    let mut world = World::new(json!({"concurrencyPolicy": "Forbid", "startingDeadlineSeconds": 20}));
    world.pass(100);
    world.end_all("Succeeded");
    assert_eq!(world.minutes(), [1, 2]);
    world.pass(70);
    assert_eq!(world.told.last().unwrap(), &format!("Skipped the tick of 2024-06-01T00:03:00Z: {}", Reason::Forbidden));
    world.end_all("Succeeded");
    world.edit(json!({"spec": {"suspend": true}}));
    world.pass(50);
    world.edit(json!({"spec": {"suspend": false}}));
    assert_eq!(world.minutes(), [1, 2, 4]);
}

#[test]
fn a_refused_tick_is_tried_again_within_its_deadline_or_to_catch_up() {
    let hourly = |deadline: i64| World::new(json!({"schedules": ["1 * * * *"], "startingDeadlineSeconds": deadline}));
    for (mut world, expected) in
        [(hourly(600), vec![1]), (hourly(0).catch_up("true"), vec![1]), (hourly(20), vec![]), (hourly(0), vec![])]
    {
        world.refusal = Some("no room");
        world.pass(90);
        assert_eq!((world.condition("SubmissionError"), &world.cron["status"]["failed"]), (Some("no room"), &json!(1)));
        world.refusal = None;
        world.pass(90);
        assert_eq!(world.minutes(), expected);
        assert_eq!(world.told.iter().filter(|told| told.ends_with("no room")).count(), 1);
    }
}

#[test]
fn replace_terminates_what_is_active() {
    let mut world = World::new(json!({"concurrencyPolicy": "Replace"}));
    world.pass(90);
    let shutdowns: Vec<_> = world.workflows.values().map(|workflow| workflow["spec"]["shutdown"].as_str()).collect();
    assert_eq!(shutdowns, [Some("Terminate"), None]);
}

#[test]
fn a_new_schedule_has_no_past() {
    let mut world = World::new(json!({"schedules": ["@yearly"], "startingDeadlineSeconds": 3600})).catch_up("true");
    world.pass(600);
    world.edit(json!({"spec": {"schedules": null, "schedule": "* * * * *"}}));
    world.be_down(40);
    assert_eq!((world.minutes(), world.told.len()), (vec![11], 0));
}

#[test]
fn an_update_that_erases_the_status_just_after_a_tick_neither_loses_nor_doubles_it() {
    let mut world = World::new(json!({"successfulJobsHistoryLimit": 0}));
    let erase = json!({"metadata": {"annotations": null}, "status": null});
    world.pass(30);
    world.end_all("Succeeded");
    world.edit(erase.clone());
    world.now += SignedDuration::from_secs(61);
    world.edit(erase);
    assert_eq!(world.minutes(), [1, 2]);
}

#[test]
fn an_update_that_brings_an_older_status_fires_no_tick_again() {
    for old in [json!(null), json!("2024-06-01T00:02:00Z")] {
        let mut world = World::new(json!({"successfulJobsHistoryLimit": 0, "suspend": true})).catch_up("true");
        world.pass(60);
        world.edit(json!({"spec": {"suspend": false}}));
        world.pass(180);
        world.end_all("Succeeded");
        world.edit(json!({"status": {"lastScheduledTime": old}}));
        world.be_down(5);
        assert_eq!(world.minutes(), [2, 3, 4]);
    }
}

#[test]
fn history_keeps_the_latest_of_each_kind_and_all_that_await_the_archive() {
    let mut world = World::new(json!({"successfulJobsHistoryLimit": 2, "failedJobsHistoryLimit": -1}));
    world.pass(60);
    let first = world.workflows.first_entry().unwrap().into_mut();
    first["metadata"]["labels"][label::ARCHIVING_STATUS] = "Pending".into();
    for phase in ["Succeeded", "Succeeded", "Failed", "Succeeded", "Error", "Succeeded"] {
        world.end_all(phase);
        world.pass(60);
    }
    let kept: Vec<_> = world.workflows.keys().map(|name| name[4..].parse::<i64>().unwrap() % 86400 / 60).collect();
    assert_eq!(kept, [1, 4, 5, 6, 7]);
    assert_eq!([&world.cron["status"]["succeeded"], &world.cron["status"]["failed"]], [4, 2]);
}

#[test]
fn the_stop_strategy_ends_the_ticks_and_counts_failed_submissions() {
    let mut world = World::new(json!({"stopStrategy": {"expression": "cronworkflow.failed >= 2"}}));
    world.refusal = Some("no room");
    world.pass(60);
    assert_eq!(world.condition("SubmissionError"), Some("no room"));
    world.refusal = None;
    world.pass(60);
    world.end_all("Failed");
    assert_eq!([&world.cron["status"]["phase"], &world.cron["metadata"]["labels"][COMPLETED]], ["Stopped", "true"]);
    world.be_down(600);
    assert_eq!((world.minutes(), world.requeue_at, world.condition("SubmissionError")), (vec![2], None, None));
}

#[test]
fn expressions_read_labels_and_annotations() {
    let when =
        "{{= cronworkflow.labels['a.b/c'] == 'x' }} && '{{cronworkflow.annotations.d}}' == '{{cronworkflow.name}}'";
    let mut world = World::new(json!({"when": when}));
    world.pass(60);
    assert!(world.condition("SubmissionError").unwrap().starts_with("run policy error: "));
    world.edit(json!({"metadata": {"labels": {"a.b/c": "x"}, "annotations": {"d": "job"}}}));
    world.pass(60);
    assert_eq!(world.minutes(), [2]);
}

#[test]
fn a_bad_spec_sets_the_condition_and_fires_nothing() {
    for (spec, start) in [
        (json!({"schedules": ["* * *"]}), "spec.schedules[0] cron schedule * * * is malformed"),
        (json!({"timezone": "Mars/Olympus"}), "spec.timezone invalid timezone"),
        (json!({"schedules": "daily"}), "spec.schedules: invalid type"),
        (json!({"stopStrategy": {"expression": "cronworkflow.name"}}), "failed to check CronWorkflow 'job' stopping"),
    ] {
        let mut world = World::new(spec);
        world.pass(120);
        assert!(world.condition("SpecError").unwrap().starts_with(start), "{}", world.cron);
        assert!(world.fired.is_empty());
    }
}

#[test]
fn a_status_that_cannot_be_read_is_replaced() {
    let mut world = World::new(json!({}));
    world.edit(json!({"status": {"lastScheduledTime": "yesterday", "conditions": 7}}));
    world.pass(120);
    assert_eq!((world.minutes(), world.cron["status"]["active"].as_array().unwrap().len()), (vec![1, 2], 2));
}

#[test]
fn ticks_whose_reconciles_failed_fire_late_unless_a_deadline_has_passed() {
    let fired_after_five_minutes_of_trouble = |spec| {
        let mut world = World::new(spec);
        world.state.note_failure(world.requeue_at.unwrap());
        world.now += SignedDuration::from_secs(300);
        world.reconcile();
        world.fired.len()
    };
    assert_eq!(fired_after_five_minutes_of_trouble(json!({})), 5);
    assert_eq!(fired_after_five_minutes_of_trouble(json!({"concurrencyPolicy": "Replace"})), 1);
    assert_eq!(fired_after_five_minutes_of_trouble(json!({"schedules": ["1 0 * * *"]})), 1);
    assert_eq!(fired_after_five_minutes_of_trouble(json!({"startingDeadlineSeconds": 10})), 0);
}

#[test]
fn the_latest_tick_waits_for_a_quota() {
    let mut world = World::new(json!({"schedules": ["1 * * * *"]}));
    world.refusal = Some(FULL);
    world.pass(5400);
    world.refusal = None;
    world.pass(600);
    assert_eq!(world.fired, ["2024-06-01T01:01:00Z".parse::<Timestamp>().unwrap()]);
}
