//! A container's output: kept in a file, shown line by line, and remembered for the step's `result`.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use argosy_work::outputs::MAX_RESULT_BYTES;
use tokio::sync::mpsc::Sender;

use crate::Notice;
use crate::backend::News;
use crate::host::Disguises;

/// A longer line is shown in pieces.
const LONGEST_LINE: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stream {
    Output,
    Errors,
}

pub(crate) struct Log {
    pub path: PathBuf,
    node_name: Arc<str>,
    container: Arc<str>,
    news: Sender<News>,
    pub disguises: Disguises,
    /// It is made at the first output.
    file: Option<File>,
    /// The start of each stream's next line.
    partial: [Vec<u8>; 2],
    /// The end of standard output.
    pub tail: Vec<u8>,
    /// Why the file is not whole.
    pub failure: Option<io::Error>,
}

/// Where a run's folder has the log of a pod's main container, or of another.
pub fn log_path(folder: &Path, pod: &str, container: Option<&str>) -> PathBuf {
    let file = Vec::from_iter([Some(pod), container, Some("log")].into_iter().flatten()).join(".");
    folder.join("logs").join(file.replace('/', "_"))
}

impl Log {
    pub(crate) fn new(path: PathBuf, node_name: &str, container: &str, news: Sender<News>) -> Self {
        // An earlier run of the step may have left one.
        let _ = std::fs::remove_file(&path);
        Self {
            path,
            node_name: node_name.into(),
            container: container.into(),
            news,
            disguises: Disguises::default(),
            file: None,
            partial: Default::default(),
            tail: Vec::new(),
            failure: None,
        }
    }

    /// Waits while the user's terminal is behind, so that a fast writer cannot fill our memory.
    pub(crate) async fn write(&mut self, stream: Stream, bytes: &[u8]) {
        self.append(bytes);
        if stream == Stream::Output {
            self.tail.extend_from_slice(bytes);
            if self.tail.len() > 4 * MAX_RESULT_BYTES {
                self.tail.drain(..self.tail.len() - 2 * MAX_RESULT_BYTES);
            }
        }
        let partial = &mut self.partial[stream as usize];
        partial.extend_from_slice(bytes);
        let after = bytes.iter().rev().position(|byte| *byte == b'\n');
        if let Some(after) = after.or((partial.len() > LONGEST_LINE).then_some(0)) {
            let rest = partial.split_off(partial.len() - after);
            let lines = std::mem::replace(partial, rest);
            self.show(&lines).await;
        }
    }

    /// Shows the last lines, which lack their line breaks.
    pub(crate) async fn flush(&mut self) {
        for line in std::mem::take(&mut self.partial).into_iter().filter(|line| !line.is_empty()) {
            self.show(&line).await;
        }
    }

    /// Makes the file if there is none yet.
    pub(crate) fn append(&mut self, bytes: &[u8]) {
        let written = match &mut self.file {
            Some(file) => file.write_all(bytes),
            None => File::create(&self.path).and_then(|file| self.file.insert(file).write_all(bytes)),
        };
        self.failure = self.failure.take().or(written.err());
    }

    async fn show(&self, lines: &[u8]) {
        let text = self.disguises.remove(String::from_utf8_lossy(lines).into_owned());
        let notice = Notice::Output { node_name: self.node_name.clone(), container: self.container.clone(), text };
        let _ = self.news.send(News::Notice(notice)).await;
    }
}
