//! A record of the process groups that a run has started, so that a later run can end them if this one is killed.
//!
//! A variable cannot mark them all: a command may clear its own, and macOS hides those of its own programs.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Write as _};

use jiff::Timestamp;
use rustix::process::Pid;

use crate::scratch::Scratch;

const FILE: &str = "groups";
/// The system works out when a process started from its own start, and rounds both down to seconds.
const LEEWAY_SECONDS: u64 = 2;

/// Notes that a group's leader has just started.
pub(super) fn record(run: &Scratch, leader: Pid) -> io::Result<()> {
    let line = format!("{} {}\n", leader.as_raw_nonzero(), Timestamp::now().as_second());
    File::options().create(true).append(true).open(run.path.join(FILE))?.write_all(line.as_bytes())
}

/// The ID of each leader, with the second in which it started. That tells it from a later process with the same ID.
pub(super) struct Leaders(HashSet<(u32, u64)>);

impl Leaders {
    pub(super) fn of(run: &Scratch) -> Self {
        let text = fs::read_to_string(run.path.join(FILE)).unwrap_or_default();
        let parse = |line: &str| line.split_once(' ').and_then(|(id, time)| id.parse().ok().zip(time.parse().ok()));
        Self(text.lines().filter_map(parse).collect())
    }

    pub(super) fn has(&self, id: u32, started: u64) -> bool {
        (started..=started + LEEWAY_SECONDS).any(|noted| self.0.contains(&(id, noted)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_process_with_the_same_id_is_no_leader() {
        let leaders = Leaders(HashSet::from([(70, 1000)]));
        assert!(leaders.has(70, 1000) && leaders.has(70, 998));
        assert!(!leaders.has(70, 1001) && !leaders.has(70, 997) && !leaders.has(71, 1000));
    }
}
