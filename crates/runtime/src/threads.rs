//! The threads that a process runs on.
//!
//! Waking for one event costs several times what the event does: two context switches, and caches that have gone cold.
//! So in a process that is woken often, a thread that has run out of work naps before it looks for more, and then finds
//! several events at once. A quiet process never naps.
//!
//! One of several replicas hears of fewer events, and needs a longer nap to find as many. It takes one only while the API
//! server is so slow that the nap is small beside any request.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{io, thread};

use tokio::runtime::{Builder, Runtime};

use crate::lock;

/// Expressions and templates nest. Only the pages that are touched cost memory.
const STACK_BYTES: usize = 16 << 20;
const NAP: Duration = Duration::from_millis(5);
/// One thread is enough to look for work. The others stay out of its way, and take over from one that is held up.
const STANDBY_NAP: Duration = Duration::from_millis(50);
const WINDOW: Duration = Duration::from_secs(1);
/// How often threads must run out of work in a window for naps to begin, and to go on. Naps lower the count.
const BEGIN_AT: u32 = 200;
const GO_ON_AT: u32 = 80;
/// While the server is slow, a nap is long enough for this many events and replies, within the next two limits.
const EVENTS_PER_NAP: u32 = 4;
const NAPS_PER_LATENCY: u32 = 4;
const LONGEST_NAP: Duration = Duration::from_millis(30);

static TRAFFIC: Mutex<Traffic> = Mutex::new(Traffic::NONE);

/// What came from the API server in one window.
struct Traffic {
    events: u32,
    latency: Duration,
}

impl Traffic {
    const NONE: Self = Self { events: 0, latency: Duration::ZERO };

    /// No nap is worth it that would mostly find nothing.
    fn nap(&self, window: Duration) -> Duration {
        let gap = window.checked_div(self.events).unwrap_or(window);
        let nap = (gap * EVENTS_PER_NAP).min(self.latency / NAPS_PER_LATENCY).min(LONGEST_NAP);
        if nap > gap { nap } else { Duration::ZERO }
    }
}

/// Counts an event of a watch.
pub(crate) fn note_event() {
    let mut traffic = lock(&TRAFFIC);
    traffic.events = traffic.events.saturating_add(1);
}

/// Counts the reply to a write, with what writes have lately taken.
pub(crate) fn note_reply(latency: Duration) {
    note_event();
    lock(&TRAFFIC).latency = latency;
}

pub(crate) fn runtime(may_nap: bool) -> io::Result<Runtime> {
    // Two at least, so that one workflow's long turn holds up no other. More than four only add wake-ups.
    let threads = thread::available_parallelism().map_or(2, |count| count.get().clamp(2, 4));
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(threads).max_blocking_threads(2 * threads).thread_stack_size(STACK_BYTES).enable_all();
    if may_nap {
        let (pace, is_napping) = (Mutex::new(Pace::new(Instant::now())), AtomicBool::new(false));
        builder.on_thread_park(move || {
            let nap = lock(&pace).count(Instant::now(), || std::mem::replace(&mut lock(&TRAFFIC), Traffic::NONE));
            if nap.is_zero() {
                return;
            }
            if is_napping.swap(true, Ordering::Relaxed) {
                return thread::sleep(STANDBY_NAP);
            }
            thread::sleep(nap);
            is_napping.store(false, Ordering::Relaxed);
        });
    }
    builder.build()
}

/// How often threads run out of work.
struct Pace {
    since: Instant,
    times: u32,
    nap: Duration,
}

impl Pace {
    fn new(now: Instant) -> Self {
        Self { since: now, times: 0, nap: Duration::ZERO }
    }

    /// Counts one more time, and returns how long to nap.
    fn count(&mut self, now: Instant, take_traffic: impl FnOnce() -> Traffic) -> Duration {
        let elapsed = now.saturating_duration_since(self.since);
        if elapsed >= WINDOW {
            let least = if self.nap.is_zero() { BEGIN_AT } else { GO_ON_AT };
            let usual = if WINDOW * self.times >= elapsed * least { NAP } else { Duration::ZERO };
            *self = Self { since: now, times: 0, nap: usual.max(take_traffic().nap(elapsed)) };
        }
        self.times += 1;
        self.nap
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn naps_begin_under_load_and_end_with_it() {
        let mut now = Instant::now();
        let mut pace = Pace::new(now);
        let mut naps_after = |times: u32, milliseconds| {
            (0..times).fold(false, |_, _| {
                now += Duration::from_millis(milliseconds);
                pace.count(now, || Traffic::NONE) == NAP
            })
        };
        assert!(!naps_after(300, 10));
        assert!(naps_after(2000, 1) && naps_after(300, 10));
        assert!(!naps_after(1, 2000));
    }

    #[test]
    fn a_nap_grows_only_while_the_server_is_slow_and_events_are_sparse() {
        let nap = |events, latency| Traffic { events, latency: Duration::from_millis(latency) }.nap(WINDOW).as_millis();
        assert_eq!([nap(800, 400), nap(200, 400), nap(100, 400), nap(200, 40)], [5, 20, 30, 10]);
        assert_eq!([nap(200, 8), nap(20, 400), nap(0, 400)], [0, 0, 0]);
    }

    #[test]
    fn a_thread_that_is_held_up_under_load_holds_up_no_other_task() {
        runtime(true).unwrap().block_on(async {
            let began = Instant::now();
            while began.elapsed() < WINDOW * 3 / 2 {
                tokio::spawn(tokio::time::sleep(Duration::from_millis(1))).await.unwrap();
            }
            let (release, released) = std::sync::mpsc::channel();
            let held_up = tokio::spawn(async move { released.recv_timeout(Duration::from_secs(60)) });
            tokio::spawn(async move { release.send(()) });
            held_up.await.unwrap().unwrap();
        });
    }
}
