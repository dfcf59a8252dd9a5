//! The threads that a process runs on.
//!
//! Waking for one event costs several times what the event does: two context switches, and caches that have gone cold.
//! So in a process that is woken often, a thread that has run out of work naps before it looks for more, and then finds
//! several events at once. A quiet process never naps.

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

pub(crate) fn runtime(may_nap: bool) -> io::Result<Runtime> {
    // Two at least, so that one workflow's long turn holds up no other. More than four only add wake-ups.
    let threads = thread::available_parallelism().map_or(2, |count| count.get().clamp(2, 4));
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(threads).max_blocking_threads(2 * threads).thread_stack_size(STACK_BYTES).enable_all();
    if may_nap {
        let (pace, is_napping) = (Mutex::new(Pace::new(Instant::now())), AtomicBool::new(false));
        builder.on_thread_park(move || {
            if !lock(&pace).count(Instant::now()) {
                return;
            }
            if is_napping.swap(true, Ordering::Relaxed) {
                return thread::sleep(STANDBY_NAP);
            }
            thread::sleep(NAP);
            is_napping.store(false, Ordering::Relaxed);
        });
    }
    builder.build()
}

/// How often threads run out of work.
struct Pace {
    since: Instant,
    times: u32,
    is_busy: bool,
}

impl Pace {
    fn new(now: Instant) -> Self {
        Self { since: now, times: 0, is_busy: false }
    }

    /// Counts one more time, and returns whether to nap.
    fn count(&mut self, now: Instant) -> bool {
        let elapsed = now.saturating_duration_since(self.since);
        if elapsed >= WINDOW {
            let least = if self.is_busy { GO_ON_AT } else { BEGIN_AT };
            *self = Self { since: now, times: 0, is_busy: WINDOW * self.times >= elapsed * least };
        }
        self.times += 1;
        self.is_busy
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
                pace.count(now)
            })
        };
        assert!(!naps_after(300, 10));
        assert!(naps_after(2000, 1) && naps_after(300, 10));
        assert!(!naps_after(1, 2000));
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
