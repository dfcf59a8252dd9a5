//! What a worker holds, and how it answers its controllers. It has no I/O: what it wants said is in its outbox.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use argosy_core::CommandEnd;
use argosy_core::worker::{News, Order, Status, Step, StepEnd, StepHeader, StepId};

/// With more than this in unreleased ends, a worker takes no step.
const MAX_HELD_BYTES: usize = 4 << 20;

pub(super) type ConnectionId = u64;

pub(super) struct State {
    /// Each message, with the connection that it is for. One for none is for all.
    pub outbox: Vec<(Option<ConnectionId>, News)>,
    /// Since when it has had no step. `None` during a step, and before `main` is there.
    idle_since: Option<Instant>,
    has_started: bool,
    is_leaving: bool,
    turn: u64,
    held: HashMap<StepId, Held>,
    held_bytes: usize,
}

struct Held {
    header: StepHeader,
    listener: ConnectionId,
    since: Instant,
    is_running: bool,
    stop: Arc<AtomicBool>,
    /// With the size of its JSON.
    end: Option<(Box<StepEnd>, usize)>,
}

/// A step that has been taken.
pub(super) struct Job {
    pub step: Box<Step>,
    pub stop: Arc<AtomicBool>,
}

impl State {
    pub(super) fn new() -> Self {
        let (outbox, held) = Default::default();
        Self { outbox, idle_since: None, has_started: false, is_leaving: false, turn: 0, held, held_bytes: 0 }
    }

    pub(super) fn status(&self) -> Status {
        match self.idle_since {
            _ if self.is_leaving => Status::Leaving,
            _ if !self.has_started => Status::Starting,
            None => Status::Busy,
            Some(_) if self.held_bytes > MAX_HELD_BYTES => Status::Full,
            Some(_) => Status::Ready(self.turn),
        }
    }

    pub(super) fn idle_time(&self) -> Option<Duration> {
        self.idle_since.map(|since| since.elapsed())
    }

    pub(super) fn obey(&mut self, from: ConnectionId, order: Order) -> Option<Job> {
        match order {
            Order::Run { turn, step } if self.status() == Status::Ready(turn) => return Some(self.take(from, step)),
            Order::Run { step, .. } => self.outbox.push((Some(from), News::Refused(step.header.id))),
            Order::Ask(workflows) => {
                for held in self.held.values_mut().filter(|held| workflows.contains(&held.header.id.workflow)) {
                    held.listener = from;
                    let end = held.end.as_ref().map(|(end, _)| end.clone());
                    let running = News::Running { id: held.header.id.clone(), progress: None };
                    let running = Some((Some(from), running)).filter(|_| held.is_running && end.is_none());
                    self.outbox.push((Some(from), News::Held(held.header.clone(), end)));
                    self.outbox.extend(running);
                }
                self.outbox.push((Some(from), News::Answered));
                self.begin_turn();
            }
            Order::Stop(id) => self.held.get(&id)?.stop.store(true, Ordering::Relaxed),
            Order::Release(id) => self.release(&id),
            Order::ReleaseAll(workflow) => {
                for id in Vec::from_iter(self.held.keys().filter(|id| id.workflow == workflow).cloned()) {
                    self.release(&id);
                }
            }
            Order::Dismiss if self.idle_since.is_some() => self.leave(),
            Order::Dismiss | Order::Ping => self.outbox.push((Some(from), News::Status(self.status()))),
        }
        None
    }

    pub(super) fn note_running(&mut self, id: &StepId, progress: Option<String>) {
        if let Some(held) = self.held.get_mut(id) {
            held.is_running = true;
            self.outbox.push((Some(held.listener), News::Running { id: id.clone(), progress }));
        }
    }

    pub(super) fn note_end(&mut self, id: &StepId, end: StepEnd, bytes: usize) {
        let Some(held) = self.held.get_mut(id) else { return };
        let end = Box::new(end);
        self.outbox.push((Some(held.listener), News::Ended(id.clone(), end.clone())));
        if end.command == CommandEnd::NotBegun {
            self.held.remove(id);
        } else {
            held.end = Some((end, bytes));
            self.held_bytes += bytes;
        }
    }

    pub(super) fn become_idle(&mut self) {
        self.has_started = true;
        self.idle_since = Some(Instant::now());
        self.begin_turn();
    }

    pub(super) fn leave(&mut self) {
        self.is_leaving = true;
        self.begin_turn();
    }

    /// Names the workflows of which it has held a step for this long.
    pub(super) fn name_workflows(&mut self, to: Option<ConnectionId>, age: Duration) {
        let old = self.held.values().filter(|held| held.since.elapsed() >= age).map(|held| &held.header);
        let names = BTreeMap::from_iter(old.map(|header| (header.id.workflow.clone(), header.workflow_name.clone())));
        self.outbox.extend(names.into_iter().map(|(uid, name)| (to, News::Holding { uid, name })));
    }

    pub(super) fn holds_nothing(&self) -> bool {
        self.held.is_empty()
    }

    pub(super) fn unreleased(&self) -> Vec<(StepHeader, Box<StepEnd>)> {
        self.held.values().filter_map(|held| Some((held.header.clone(), held.end.clone()?.0))).collect()
    }

    fn take(&mut self, listener: ConnectionId, step: Box<Step>) -> Job {
        let (header, stop) = (step.header.clone(), Arc::<AtomicBool>::default());
        self.release(&header.id);
        self.held.insert(
            header.id.clone(),
            Held { header, listener, since: Instant::now(), is_running: false, stop: stop.clone(), end: None },
        );
        self.idle_since = None;
        Job { step, stop }
    }

    fn release(&mut self, id: &StepId) {
        let was_full = self.status() == Status::Full;
        let Some(held) = self.held.remove(id) else { return };
        held.stop.store(true, Ordering::Relaxed);
        self.held_bytes -= held.end.map_or(0, |(_, bytes)| bytes);
        if was_full && self.status() != Status::Full {
            self.begin_turn();
        }
    }

    fn begin_turn(&mut self) {
        self.turn += 1;
        self.outbox.push((None, News::Status(self.status())));
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;

    fn id(node: &str) -> StepId {
        StepId { workflow: "w".into(), attempt: "1".into(), node: node.into() }
    }

    fn run(state: &State, node: &str) -> Order {
        let step = Step { header: StepHeader { id: id(node), ..StepHeader::default() }, ..Step::default() };
        Order::Run { turn: state.turn, step: Box::new(step) }
    }

    fn ready() -> State {
        let mut state = State::new();
        state.become_idle();
        state
    }

    fn finish(state: &mut State, node: &str, bytes: usize) {
        state.note_end(&id(node), StepEnd::new(CommandEnd::Ended, Timestamp::UNIX_EPOCH), bytes);
        state.become_idle();
    }

    #[test]
    fn one_turn_takes_one_step() {
        let mut state = ready();
        let (first, second) = (run(&state, "a"), run(&state, "b"));
        assert!(state.obey(1, first).is_some());
        finish(&mut state, "a", 0);
        assert!(state.obey(2, second).is_none());
        assert!(matches!(state.outbox.last(), Some((Some(2), News::Refused(refused))) if *refused == id("b")));
    }

    #[test]
    fn a_step_that_was_sent_before_a_question_is_refused_after_it() {
        let mut state = ready();
        let delayed = run(&state, "a");
        state.obey(2, Order::Ask(vec!["w".into()]));
        assert!(state.obey(1, delayed).is_none());
        assert!(state.holds_nothing());
    }

    #[test]
    fn a_step_is_reported_to_whoever_asked_last() {
        let mut state = ready();
        state.obey(1, run(&state, "a"));
        state.outbox.clear();
        state.obey(2, Order::Ask(vec!["w".into()]));
        assert!(matches!(&state.outbox[..2], [(Some(2), News::Held(_, None)), (Some(2), News::Answered)]));
        state.outbox.clear();
        finish(&mut state, "a", 0);
        assert!(matches!(state.outbox[0], (Some(2), News::Ended(..))));
        assert_eq!(state.unreleased().len(), 1);
    }

    #[test]
    fn a_full_worker_is_ready_again_after_a_release() {
        let mut state = ready();
        state.obey(1, run(&state, "a"));
        finish(&mut state, "a", MAX_HELD_BYTES + 1);
        assert_eq!(state.status(), Status::Full);
        state.obey(1, Order::ReleaseAll("w".into()));
        assert!(matches!(state.outbox.last(), Some((None, News::Status(Status::Ready(_))))));
    }

    #[test]
    fn a_busy_worker_is_not_dismissed_and_a_release_stops_its_step() {
        let mut state = ready();
        let job = state.obey(1, run(&state, "a")).unwrap();
        state.obey(1, Order::Dismiss);
        state.obey(1, Order::Release(id("a")));
        assert_eq!(state.status(), Status::Busy);
        assert!(job.stop.load(Ordering::Relaxed));
    }
}
