//! The end of one container's log.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufRead, BufReader};

use super::source::Sink;

/// The last lines of a log that have some text in them, whatever its case.
pub(crate) struct Tail {
    pub lines: VecDeque<String>,
    /// Whether there were more before those.
    pub is_cut: bool,
    most: usize,
    search: String,
}

impl Tail {
    pub(crate) fn new(most: usize, search: &str) -> Self {
        Self { lines: VecDeque::new(), is_cut: false, most, search: search.to_lowercase() }
    }
}

impl Sink for Tail {
    fn enough(&self) -> Option<usize> {
        self.search.is_empty().then_some(self.most + 1)
    }

    /// Of a line that a progress bar has redrawn, it keeps what a terminal would show.
    fn push(&mut self, line: &[u8]) -> io::Result<()> {
        let line = String::from_utf8_lossy(line);
        let last = line.rsplit(['\r', '\n']).find(|part| !part.is_empty()).unwrap_or_default();
        let last = anstream::adapter::strip_str(last).to_string();
        if self.search.is_empty() || last.to_lowercase().contains(&self.search) {
            self.lines.push_back(last);
        }
        if self.lines.len() > self.most {
            self.lines.pop_front();
            self.is_cut = true;
        }
        Ok(())
    }

    fn replace(&mut self, log: File) -> io::Result<()> {
        self.lines.clear();
        self.is_cut = false;
        BufReader::new(log).split(b'\n').try_for_each(|line| self.push(&line?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_matching_lines_are_kept_without_colours_or_redrawn_parts() {
        let mut tail = Tail::new(2, "DONE");
        for line in ["done 1\n", "other\n", "10%\r\u{1b}[31mDo\u{1b}[0mne 2\r\n", "done 3"] {
            tail.push(line.as_bytes()).unwrap();
        }
        assert_eq!((Vec::from(tail.lines), tail.is_cut), (vec!["Done 2".to_owned(), "done 3".to_owned()], true));
    }
}
