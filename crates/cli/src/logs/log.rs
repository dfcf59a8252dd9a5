//! Prints one container's log, each line once, however often the reading breaks off or changes its source.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::rc::Rc;

use anyhow::{Result, anyhow};
use argosy_core::NodeStatus;
use argosy_runtime::{ApiRequest, Resource};
use jiff::Timestamp;

use super::archive::Archive;
use crate::cluster::Cluster;
use crate::output;
use crate::why::Subject;

/// Standard output has been closed, as `head` does.
#[derive(Debug, thiserror::Error)]
#[error("nothing reads the output")]
pub(super) struct ReaderGone;

/// How much of a log has been printed.
#[derive(Default)]
pub(super) struct Progress {
    lines: Cell<usize>,
    /// The latest time that the kubelet has given a line.
    time: Cell<Option<Timestamp>>,
    pub is_streaming: Cell<bool>,
    pub is_complete: Cell<bool>,
}

pub(super) struct Log {
    namespace: String,
    pod: String,
    pub container: String,
    label: String,
    /// What each line begins with.
    prefix: String,
}

impl Log {
    pub(super) fn new(subject: &Subject, node: &NodeStatus, container: String, label: String, is_named: bool) -> Self {
        let prefix = if is_named { format!("{} | ", output::plain(&label)) } else { String::new() };
        Self {
            namespace: subject.metadata.namespace.to_string(),
            pod: subject.pod_name(node),
            container,
            label,
            prefix,
        }
    }

    /// Returns when the container ends, or if it has yet to start or cannot be reached. [`Log::finish`] says why.
    pub(super) async fn follow(self, cluster: &Cluster, progress: Rc<Progress>) -> Result<()> {
        self.print_from_pod(cluster, true, &progress).await?;
        progress.is_streaming.set(false);
        Ok(())
    }

    /// Prints the rest of what there is now. Returns the reason if that cannot be read.
    pub(super) async fn finish(
        &self,
        cluster: &Cluster,
        subject: &Subject,
        node: &NodeStatus,
        archive: &mut Archive<'_>,
        progress: &Progress,
    ) -> Result<Option<String>> {
        progress.is_complete.set(true);
        let trouble = match subject.may_have_pod(node) {
            true => self.print_from_pod(cluster, false, progress).await?,
            false if node.memoization_status.as_ref().is_some_and(|memo| memo.hit == Some(true)) => return Ok(None),
            false if subject.is_on_worker(node) && node.phase.is_final() => {
                Some("no worker has its log any more".to_owned())
            }
            false if subject.is_on_worker(node) => Some("no worker has begun it yet".to_owned()),
            false if node.phase.is_final() => Some("its pod is gone or was never made".to_owned()),
            false => Some("it has no pod yet".to_owned()),
        };
        let Some(trouble) = trouble else { return Ok(None) };
        let other = match archive.fetch(subject, node, &self.container).await {
            Ok(Some(file)) => return self.print_file(file, progress.lines.get()).map(|()| None),
            Ok(None) if node.phase.is_final() => ", and the log was not archived; see archiveLogs".to_owned(),
            Ok(None) => String::new(),
            Err(error) => format!(", and the archived log cannot be read: {error:#}"),
        };
        Ok(Some(format!("{}: {trouble}{other}", self.label)))
    }

    /// Returns the reason if the log cannot be read to its end.
    async fn print_from_pod(&self, cluster: &Cluster, follow: bool, progress: &Progress) -> Result<Option<String>> {
        let since = progress.time.get();
        let request = ApiRequest::get(Resource::PODS, &self.namespace, &self.pod)
            .subresource("log")
            .query("container", &self.container)
            .query("follow", &follow.to_string())
            .query("timestamps", "true")
            .query("sinceTime", &since.map(|time| time.to_string()).unwrap_or_default());
        let mut stream = match cluster.text(&request).await {
            Ok(stream) => stream,
            Err(error) => return Ok(Some(error.to_string())),
        };
        loop {
            let lines = match stream.next().await {
                Ok(Some(lines)) => lines,
                Ok(None) => return Ok(None),
                Err(error) => return Ok(Some(error.to_string())),
            };
            let mut out = BufWriter::new(io::stdout().lock());
            for line in &lines {
                // Once it has begun to reply, the kubelet reports a failure as a line with no time.
                let Some((time, text)) = split_time(line) else {
                    return Ok(Some(String::from_utf8_lossy(line).trim().to_owned()));
                };
                // The server goes by whole seconds, so it sends some lines again.
                if Some(time) > since {
                    self.write(&mut out, text)?;
                    progress.lines.update(|lines| lines + 1);
                    progress.time.update(|latest| latest.max(Some(time)));
                }
            }
            out.flush().map_err(explain)?;
        }
    }

    /// Prints lines that a worker's log has brought.
    pub(super) fn print_lines(&self, lines: &[Vec<u8>], progress: &Progress) -> Result<()> {
        let mut out = BufWriter::new(io::stdout().lock());
        lines.iter().try_for_each(|line| self.write(&mut out, line))?;
        progress.lines.update(|count| count + lines.len());
        out.flush().map_err(explain)
    }

    fn print_file(&self, file: File, skipped: usize) -> Result<()> {
        let mut out = BufWriter::new(io::stdout().lock());
        for line in BufReader::new(file).split(b'\n').skip(skipped) {
            self.write(&mut out, &line?)?;
        }
        out.flush().map_err(explain)
    }

    fn write(&self, out: &mut impl Write, line: &[u8]) -> Result<()> {
        let parts = [self.prefix.as_bytes(), line.strip_suffix(b"\n").unwrap_or(line), b"\n"];
        parts.into_iter().try_for_each(|part| out.write_all(part)).map_err(explain)
    }
}

pub(super) fn split_time(line: &[u8]) -> Option<(Timestamp, &[u8])> {
    let space = line.iter().position(|byte| *byte == b' ')?;
    Some((str::from_utf8(&line[..space]).ok()?.parse().ok()?, &line[space + 1..]))
}

fn explain(error: io::Error) -> anyhow::Error {
    match error.kind() {
        io::ErrorKind::BrokenPipe => ReaderGone.into(),
        _ => anyhow!("cannot write the output: {error}"),
    }
}
