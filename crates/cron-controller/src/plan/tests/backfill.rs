//! Backfills, and the log of the schedule's ticks.

use super::*;

/// The midnight of [`START`], half a minute before the CronWorkflow is created.
const MIDNIGHT: i64 = 1_717_200_000;

impl World {
    fn record(&self) -> Backfills {
        Backfills::read(self.cron["metadata"]["annotations"][BACKFILL].as_str(), "u").unwrap().unwrap_or_default()
    }

    /// Stores a backfill of these minutes after [`MIDNIGHT`], as the command does.
    fn store_request(&mut self, minutes: impl IntoIterator<Item = i64>, fate: Fate, parallelism: u32) {
        let old = self.record();
        let mut record = Backfills { uid: "u".into(), latest: old.latest + 1, parallelism, ..old };
        for minute in minutes {
            let tick = Timestamp::from_second(MIDNIGHT + minute * 60).unwrap();
            record.queue.set(tick, schedule::Entry { fate, backfill: record.latest });
        }
        self.cron["metadata"]["annotations"][BACKFILL] = record.text().into();
    }

    fn ask(&mut self, minutes: impl IntoIterator<Item = i64>, parallelism: u32) {
        self.store_request(minutes, Fate::Queued, parallelism);
        self.reconcile();
    }

    /// The ticks that fired, in minutes after [`MIDNIGHT`].
    fn order(&self) -> Vec<i64> {
        self.fired.iter().map(|tick| (tick.as_second() - MIDNIGHT) / 60).collect()
    }

    fn runs(&self) -> Vec<Fate> {
        self.record().runs.iter().map(|(_, entry)| entry.fate).collect()
    }

    fn log(&self) -> &str {
        self.cron["metadata"]["annotations"][TICKS].as_str().unwrap_or_default()
    }
}

#[test]
fn a_backfill_runs_oldest_first_within_its_parallelism_and_apart_from_the_status_and_history() {
    let spec = json!({"successfulJobsHistoryLimit": 1, "stopStrategy": {"expression": "cronworkflow.failed > 0"}});
    let mut world = World::new(spec);
    world.pass(30);
    world.end_all("Succeeded");
    let status = world.cron["status"].clone();
    world.ask(-5..0, 2);
    for (fired, phase) in [(3, "Failed"), (5, "Succeeded"), (6, "Succeeded")] {
        assert_eq!(world.order(), [1, -5, -4, -3, -2, -1][..fired]);
        world.end_all(phase);
    }
    assert_eq!(world.record().runs.to_string(), "1717199700+60*2=Failed/1 1717199820+60*3=Succeeded/1");
    assert_eq!((world.workflows.len(), &world.cron["status"]), (6, &status));
    let metadata = &world.workflows["job-1717199700-b1"]["metadata"];
    assert_eq!(metadata["annotations"][annotation::SCHEDULED_TIME], "2024-05-31T23:55:00Z");
}

#[test]
fn reconciles_that_die_before_their_write_fire_each_tick_once() {
    let mut world = World::new(json!({}));
    world.store_request(-6..0, Fate::Queued, 2);
    for _ in 0..3 {
        world.decide();
        world.be_down(1);
        world.end_all("Succeeded");
    }
    assert_eq!((world.order(), world.runs()), (Vec::from_iter(-6..0), vec![Fate::Succeeded; 6]));
}

#[test]
fn a_tick_of_the_schedule_waits_for_a_backfills_workflow_past_any_deadline_or_restart_and_goes_next() {
    for (policy, deadline) in [("Forbid", 0), ("Forbid", 5), ("Replace", 0)] {
        let spec =
            json!({"schedules": ["*/10 * * * *"], "concurrencyPolicy": policy, "startingDeadlineSeconds": deadline});
        let mut world = World::new(spec);
        world.ask([-20, -10], 5);
        world.pass(700);
        assert_eq!(world.order(), [-20]);
        assert!(matches!(&world.told[..], [told] if told.starts_with("Holding back")));

        let labels = &mut world.workflows.first_entry().unwrap().into_mut()["metadata"]["labels"];
        json_patch::merge(labels, &json!({label::COMPLETED: "true", label::PHASE: "Succeeded"}));
        world.be_down(100);
        assert_eq!(world.order(), [-20, 10]);
        assert!(world.record().waiting.unwrap().ends_with("job-1717200600 is still active"));
        world.end_all("Succeeded");
        assert_eq!((world.order(), world.record().holds_tick), (vec![-20, 10, -10], false));
        assert!(world.workflows.values().all(|workflow| workflow["spec"]["shutdown"].is_null()));
    }
}

#[test]
fn of_several_ticks_behind_one_workflow_the_latest_fires_and_the_others_are_told() {
    let mut world = World::new(json!({"concurrencyPolicy": "Forbid"}));
    world.ask([-1], 1);
    world.pass(150);
    world.end_all("Succeeded");
    assert_eq!(world.log(), "1717200060+60*2=BehindBackfill 1717200180=Running");
    assert_eq!(world.told.iter().filter(|told| told.starts_with("Skipped")).count(), 2);
}

#[test]
fn a_backfill_runs_while_the_schedule_is_suspended_stopped_or_held_by_when() {
    for patch in [
        json!({"spec": {"suspend": true}}),
        json!({"spec": {"when": "false"}}),
        json!({"status": {"phase": "Stopped"}}),
    ] {
        let mut world = World::new(json!({}));
        world.edit(patch);
        world.ask([-1], 1);
        world.pass(120);
        assert_eq!(world.order(), [-1]);
    }
}

#[test]
fn a_backfill_waits_out_a_bad_spec_and_a_refusal_and_counts_no_failure() {
    let mut world = World::new(json!({"schedules": ["0 * * * *"], "workflowSpec": {"entrypoint": "other"}}));
    world.ask([-60, 0], 2);
    assert!(world.record().waiting.unwrap().contains("SpecError"));
    world.refusal = Some(FULL);
    world.edit(json!({"spec": {"workflowSpec": {"entrypoint": "t"}}}));
    world.pass(20);
    assert_eq!((world.record().waiting.as_deref(), world.order()), (Some(FULL), vec![]));
    world.refusal = None;
    world.pass(60);
    assert_eq!((world.record().waiting, world.order()), (None, vec![-60, 0]));
    assert_eq!(world.cron["status"]["failed"], 0);
}

#[test]
fn the_schedule_and_a_backfill_never_both_run_a_tick_unless_asked_to() {
    let mut world = World::new(json!({})).catch_up("true");
    world.store_request(1..=2, Fate::Queued, 5);
    world.be_down(100);
    assert!(world.order() == [1, 2] && world.record().queue.is_empty() && world.runs().is_empty());
    world.store_request([2], Fate::QueuedAgain, 5);
    world.reconcile();
    assert_eq!(world.order(), [1, 2, 2]);

    world.edit(json!({"status": {"phase": "Stopped"}}));
    world.pass(120);
    world.ask([3], 5);
    world.edit(json!({"status": {"phase": "Active"}}));
    assert_eq!(world.order(), [1, 2, 2, 3, 4]);
}

#[test]
fn the_record_follows_a_retry_and_a_deletion_and_not_a_run_that_was_replaced() {
    let mut world = World::new(json!({}));
    world.ask(-2..0, 2);
    world.workflows.remove("job-1717199940-b1");
    world.end_all("Failed");
    assert_eq!(world.runs(), [Fate::Failed, Fate::Deleted]);
    world.workflows.get_mut("job-1717199880-b1").unwrap()["metadata"]["labels"][label::COMPLETED] = Value::Null;
    world.reconcile();
    assert_eq!(world.runs()[0], Fate::Running);
    world.end_all("Succeeded");
    assert_eq!(world.runs()[0], Fate::Succeeded);

    world.store_request([-2], Fate::QueuedAgain, 1);
    world.reconcile();
    world.end_all("Error");
    assert_eq!((world.order(), world.runs()[0]), (vec![-2, -1, -2], Fate::Failed));
}

#[test]
fn an_update_that_erases_the_annotations_does_not_end_a_backfill_and_removing_its_own_does() {
    for (annotations, expected) in [(json!(null), vec![-2, -1]), (json!({BACKFILL: null}), vec![-2])] {
        let mut world = World::new(json!({}));
        world.ask(-2..0, 1);
        world.edit(json!({"metadata": {"annotations": annotations}}));
        world.be_down(1);
        world.end_all("Succeeded");
        assert_eq!(world.order(), expected);
    }
}

#[test]
fn ticks_of_another_zone_are_refused_and_accepted_ones_outlast_a_change_of_schedule() {
    let mut world = World::new(json!({"schedules": ["@daily"]}));
    world.ask([-1440, 0], 1);
    world.ask([-540], 1);
    assert!(world.record().refusal.unwrap().starts_with("2024-05-31T15:00:00Z is not a tick of the schedules in UTC"));
    world.edit(json!({"spec": {"schedules": ["5 5 * * *"]}}));
    world.end_all("Succeeded");
    world.end_all("Succeeded");
    assert_eq!(world.order(), [-1440, 0]);
}

#[test]
fn a_record_that_is_damaged_or_copied_from_another_cron_workflow_starts_nothing() {
    for record in ["{", r#"{"uid": "other", "latest": 1, "queue": "1717199940=Queued/1"}"#] {
        let mut world = World::new(json!({}));
        world.edit(json!({"metadata": {"annotations": {BACKFILL: record}}}));
        world.pass(30);
        assert_eq!(world.order(), [1]);
    }
}

#[test]
fn the_log_outlasts_the_workflows_and_stays_small() {
    let mut world = World::new(json!({"successfulJobsHistoryLimit": 0, "failedJobsHistoryLimit": 0}));
    for phase in ["Succeeded", "Succeeded", "Succeeded", "Failed"] {
        world.pass(60);
        world.end_all(phase);
    }
    world.be_down(180);
    assert_eq!(world.log(), "1717200060+60*3=Succeeded 1717200240=Failed 1717200300+60*2=Missed 1717200420=Running");
    for phase in ["Succeeded", "Failed"].repeat(60) {
        world.end_all(phase);
        world.pass(60);
    }
    assert_eq!(world.log().split(' ').count(), 50);
}
