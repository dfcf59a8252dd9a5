//! The decisions about one task set, driven by values.

use argosy_core::config::Config;
use argosy_core::standing::{DECLINED, Presence};
use argosy_core::{NodeResult, OwnerReference, Phase};
use argosy_engine::Settings;
use argosy_runtime::Object;
use serde_json::{Value, json};

use super::seen::{self, Content, Seen};
use super::state::Step;
use super::*;

const HURRY: Option<Step> = Some(Step::DeletePod { hurry: true });

fn start(state: &mut State, id: &str, body: &str, config: Config) {
    let settings = Settings { config, ..Settings::default() }.into();
    let workflow =
        WorkflowContext { name: "wf".into(), uid: "uid".into(), attempt: "2".into(), settings, ..Default::default() };
    state.start(workflow.into(), id.into(), &serde_json::from_value(json!({"http": {"body": body}})).unwrap());
}

/// A run of attempt 2 that has started these tasks.
fn running(ids: &[&str]) -> State {
    let mut state = State::default();
    state.begin_run("uid");
    ids.iter().for_each(|id| start(&mut state, id, "", Config::default()));
    state
}

fn object<T: Content>(attempt: &str, mut object: Value) -> Option<Seen<T>> {
    object["metadata"]["labels"] = json!({label::ATTEMPT: attempt});
    object["metadata"]["ownerReferences"] = json!([OwnerReference::workflow("wf", "uid")]);
    let mut slot = None;
    seen::note(&mut slot, Change::Applied(Object::parse(object.to_string().into()).unwrap()));
    slot
}

fn set(attempt: &str, tasks: &[&str], results: Value) -> Option<Seen<seen::TaskSet>> {
    let tasks: Value = tasks.iter().map(|id| (*id, json!({}))).collect();
    object(attempt, json!({"spec": {"tasks": tasks}, "status": {"nodes": results}}))
}

fn pod(attempt: &str, mut main: Value) -> Option<Seen<seen::Agent>> {
    main["name"] = "main".into();
    object(attempt, json!({"status": {"containerStatuses": [main]}}))
}

fn working(attempt: &str) -> Option<Seen<seen::Agent>> {
    pod(attempt, json!({"state": {"running": {}}}))
}

fn leaving() -> Option<Seen<seen::Agent>> {
    object("1", json!({"metadata": {"deletionTimestamp": "2030-01-01T00:00:00Z", "deletionGracePeriodSeconds": 1}}))
}

/// The IDs that the next step adds and removes.
fn edit(state: &mut State) -> (Vec<String>, Vec<String>) {
    match state.next_step() {
        Some(Step::Edit { add, remove }) => (add.into_keys().collect(), remove),
        other => panic!("{other:?} is no edit"),
    }
}

fn told(state: &mut State) -> Vec<String> {
    let line =
        |(id, result): (String, NodeResult)| format!("{id} {} {}", result.phase, result.message).trim().to_owned();
    let mut lines: Vec<String> = state.news().into_iter().map(line).collect();
    lines.sort();
    lines
}

#[test]
fn tasks_get_a_set_then_one_patch_then_an_agent() {
    let mut state = running(&["a", "b"]);
    assert_eq!(state.next_step(), Some(Step::CreateSet));
    state.set = set("2", &[], json!({}));
    assert_eq!(edit(&mut state).0, ["a", "b"]);
    state.set = set("2", &["a", "b"], json!({}));
    assert_eq!(state.next_step(), Some(Step::CreatePod));
    state.pod = working("2");
    assert_eq!((state.next_step(), told(&mut state).len()), (None, 0));
    state.pod = None;
    assert_eq!(state.next_step(), Some(Step::CreatePod));
    start(&mut state, "a", "", Config { disable_agent_pod_creation: Some(true), ..Config::default() });
    assert_eq!(state.next_step(), None);
}

#[test]
fn a_restored_run_is_told_the_answer_and_nothing_runs_again() {
    let mut state = running(&["a", "bad"]);
    state.set = set("2", &["a", "bad"], json!({"a": {"phase": "Succeeded"}, "bad": {"phase": 3}}));
    let first = told(&mut state);
    assert!(first[0] == "a Succeeded" && first[1].starts_with("bad Error invalid task result"), "{first:?}");
    assert!(told(&mut state).is_empty());
    state.begin_run("uid");
    start(&mut state, "a", "", Config::default());
    assert_eq!((state.next_step(), told(&mut state)), (None, vec!["a Succeeded".to_owned()]));
}

#[test]
fn a_forgotten_task_leaves_the_spec_before_its_result_goes() {
    let (mut state, results) = (running(&["a"]), json!({"a": {"phase": "Succeeded"}}));
    state.set = set("2", &["a"], results.clone());
    state.forget("a".into());
    assert_eq!(edit(&mut state).1, ["a"]);
    state.set = set("2", &[], results);
    assert_eq!(state.next_step(), Some(Step::ClearResults(vec!["a".into()])));
    state.keeps_results = true;
    assert_eq!(state.next_step(), None);
}

#[test]
fn an_older_attempt_is_not_believed_and_its_agent_goes_first() {
    let mut state = running(&["a"]);
    (state.set, state.pod) = (set("1", &["a"], json!({"a": {"phase": "Failed"}})), working("1"));
    assert_eq!((state.next_step(), told(&mut state).len()), (HURRY, 0));
    state.pod = leaving();
    assert_eq!(state.next_step(), None);
    assert_eq!(told(&mut state), ["a Pending waiting for the old agent pod wf-1340600742-agent to be deleted"]);
    state.pod = None;
    assert_eq!(state.next_step(), Some(Step::DeleteSet));
}

#[test]
fn tasks_say_why_the_agent_has_not_started_until_it_has() {
    let mut state = running(&["a"]);
    state.set = set("2", &["a"], json!({}));
    let unscheduled = json!({"type": "PodScheduled", "reason": "Unschedulable", "message": "no room"});
    state.pod = object("2", json!({"status": {"conditions": [unscheduled]}}));
    assert_eq!(told(&mut state), ["a Pending waiting for agent pod wf-1340600742-agent: Unschedulable: no room"]);
    state.pod = pod("2", json!({"state": {"waiting": {"reason": "ErrImagePull"}}}));
    assert!(told(&mut state)[0].ends_with(": ErrImagePull"));
    state.pod = working("2");
    assert_eq!(told(&mut state), ["a Pending"]);
}

#[test]
fn a_crashing_agent_fails_the_open_tasks_and_its_successor_does_not_run_them() {
    let mut state = running(&["a", "done"]);
    state.set = set("2", &["a", "done"], json!({"done": {"phase": "Succeeded"}}));
    let crashed = json!({
        "restartCount": 2,
        "state": {"waiting": {"reason": "CrashLoopBackOff"}},
        "lastState": {"terminated": {"exitCode": 64, "reason": "Error", "message": "forbidden"}},
    });
    state.pod = pod("2", crashed);
    assert_eq!(state.next_step(), HURRY);
    let failure = "a Error agent pod failed with reason:\"main: Error: forbidden (exit code 64)\"";
    assert_eq!(told(&mut state), [failure, "done Succeeded"]);
    state.pod = None;
    start(&mut state, "retry", "", Config::default());
    assert_eq!(edit(&mut state), (vec!["retry".to_owned()], vec!["a".to_owned()]));
}

#[test]
fn an_agent_that_exits_early_is_replaced_but_not_for_ever() {
    let mut state = running(&["a"]);
    (state.set, state.pod) = (set("2", &["a"], json!({})), pod("2", json!({"state": {"terminated": {"exitCode": 0}}})));
    assert_eq!((state.next_step(), state.news().len()), (HURRY, 0));
    state.exits = 2;
    assert_eq!((state.next_step(), state.news()[0].1.phase), (HURRY, Phase::Error));
}

#[test]
fn tasks_beyond_the_room_wait_their_turn() {
    let mut state = running(&[]);
    ["c", "b", "a"].iter().for_each(|id| start(&mut state, id, &"x".repeat(200 << 10), Config::default()));
    (state.set, state.pod) = (set("2", &[], json!({})), working("2"));
    assert_eq!(edit(&mut state).0, ["b", "c"]);
    state.set = set("2", &["b", "c"], json!({}));
    assert_eq!(
        (state.next_step(), told(&mut state)),
        (None, vec!["a Pending waiting for room in the task set".into()])
    );
    assert!(state.is_crowded());
    state.forget("c".into());
    assert!(!state.is_crowded());
    assert_eq!(edit(&mut state), (vec!["a".to_owned()], vec!["c".to_owned()]));
}

#[test]
fn what_a_finished_workflow_left_is_found_and_cleaned_up_pod_first() {
    let mut state = State::default();
    (state.set, state.pod) = (set("1", &[], json!({})), working("1"));
    assert_eq!(state.next_step(), Some(Step::CheckOwner("uid".into())));
    state.ended = Some("uid".into());
    assert_eq!(state.next_step(), Some(Step::DeletePod { hurry: false }));
    state.pod = leaving();
    assert_eq!(state.next_step(), Some(Step::CompleteSet));
    state.set = None;
    assert_eq!(state.next_step(), None);
}

fn offered(tasks: &[&str], results: Value) -> Option<Seen<seen::TaskSet>> {
    let mut set = set("2", tasks, results)?;
    set.metadata.labels.insert(label::STANDING.into(), "default".into());
    Some(set)
}

#[test]
fn a_set_stays_with_the_standing_agent_while_one_lives_and_then_gets_a_pod_for_good() {
    let mut state = running(&["a"]);
    state.standing = Presence::Fading;
    assert_eq!(state.offer(), None);
    state.standing = Presence::Ready;
    assert_eq!(state.offer(), Some("default"));
    (state.set, state.standing) = (offered(&["a"], json!({})), Presence::Fading);
    assert_eq!((state.next_step(), state.relies_on_standing()), (None, true));
    state.standing = Presence::Absent;
    assert_eq!(state.next_step(), Some(Step::Offer(None)));
    (state.set, state.standing) = (set("2", &["a"], json!({})), Presence::Ready);
    assert_eq!(state.next_step(), Some(Step::CreatePod));
}

#[test]
fn a_declined_set_is_taken_back() {
    let mut state = running(&["a"]);
    (state.set, state.standing) =
        (offered(&["a"], Job::Http.claim(DECLINED)["status"]["nodes"].take()), Presence::Ready);
    assert_eq!(state.next_step(), Some(Step::Offer(None)));
}

#[test]
fn a_plugin_gets_a_pod_once_the_standing_agents_calls_have_ended() {
    let mut state = running(&["a"]);
    (state.set, state.standing) = (offered(&["a"], json!({})), Presence::Ready);
    state.start(state.workflow.clone().unwrap(), "b".into(), &serde_json::from_value(json!({"plugin": {}})).unwrap());
    assert_eq!((state.next_step(), state.offer()), (None, None));
    state.set = offered(&["a"], json!({"a": {"phase": "Succeeded"}}));
    assert_eq!(state.next_step(), Some(Step::Offer(None)));
}

#[test]
fn where_pods_are_forbidden_a_standing_agent_that_comes_late_gets_the_set() {
    let mut state = running(&[]);
    start(&mut state, "a", "", Config { disable_agent_pod_creation: Some(true), ..Config::default() });
    state.set = set("2", &["a"], json!({}));
    assert_eq!((state.next_step(), state.relies_on_standing()), (None, true));
    state.standing = Presence::Ready;
    assert_eq!(state.next_step(), Some(Step::Offer(Some("default".into()))));
}
