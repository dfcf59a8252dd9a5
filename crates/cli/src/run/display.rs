//! Shows a run as it goes: each step's output under its name and, on a terminal, the tree and the images being pulled.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;

use argosy_core::{NodeStatus, WorkflowStatus};
use argosy_engine::Run;
use argosy_runner::Notice;
use indicatif::{HumanBytes, ProgressBar, ProgressFinish, ProgressStyle};
use jiff::Timestamp;

use crate::offline::tree;
use crate::output::{self, Tone, plain};

/// A larger workflow shows only its progress, since a tree of it would take too long to draw.
const MOST_NODES: usize = 500;
/// Names are padded to the longest so far, up to this.
const WIDEST_NAME: usize = 32;
const BAR_WIDTH: u64 = 24;

pub(super) struct Display {
    workflow: String,
    /// Whether the steps' output goes to standard output, which otherwise carries data.
    uses_stdout: bool,
    /// Its message is all that is redrawn. It is hidden unless standard error is a terminal.
    live: ProgressBar,
    started: Timestamp,
    name_width: usize,
    /// By image, how many bytes have come, and of how many.
    pulls: BTreeMap<String, (u64, u64)>,
    warnings: BTreeSet<String>,
}

impl Display {
    pub(super) fn new(workflow: &str, uses_stdout: bool, has_shell: bool) -> Self {
        let live = if has_shell { ProgressBar::hidden() } else { ProgressBar::no_length() };
        let style = ProgressStyle::with_template("{msg}").unwrap_or_else(|_| ProgressStyle::default_spinner());
        Self {
            workflow: workflow.to_owned(),
            uses_stdout,
            live: live.with_style(style).with_finish(ProgressFinish::AndClear),
            started: Timestamp::now(),
            name_width: 0,
            pulls: BTreeMap::new(),
            warnings: BTreeSet::new(),
        }
    }

    pub(super) fn is_live(&self) -> bool {
        !self.live.is_hidden()
    }

    pub(super) fn label(&self, node_name: &str) -> String {
        tree::label(&self.workflow, node_name, &self.workflow)
    }

    pub(super) fn note(&self, line: &str) {
        self.live.suspend(|| output::note(line));
    }

    /// Each warning is given once.
    pub(super) fn warn(&mut self, warning: &str) {
        if self.warnings.insert(warning.to_owned()) {
            self.note(&format!("{} {}", Tone::Warning.paint("warning:"), plain(warning)));
        }
    }

    /// A terminal that has gone is no error, since the exit handlers have yet to run.
    pub(super) fn show(&mut self, notices: Vec<Notice>) {
        let mut lines = String::new();
        for notice in notices {
            match notice {
                Notice::Output { node_name, container, text } => {
                    let name = self.label(&node_name) + if container.is_empty() { "" } else { "." } + &container;
                    self.name_width = self.name_width.max(name.chars().count()).min(WIDEST_NAME);
                    let lead = Tone::Active.paint(format!("{:1$} |", plain(&name), self.name_width));
                    for line in text.lines() {
                        lines.extend([&lead, " ", &printable(line), "\n"]);
                    }
                }
                Notice::Pulling { image, done, total } => {
                    if self.pulls.insert(image.clone(), (done, total)).is_none() {
                        self.note(&format!("Pulling {}", plain(&image)));
                    }
                }
                Notice::Warning(warning) => self.warn(&warning),
                Notice::Pulled { image } => drop(self.pulls.remove(&image)),
            }
        }
        if !lines.is_empty() {
            self.live.suspend(|| match self.uses_stdout {
                true => drop(output::print(&lines)),
                false => drop(anstream::stderr().write_all(lines.as_bytes())),
            });
        }
    }

    /// Clears the live part, for a question or for good.
    pub(super) fn hide(&self) {
        self.live.set_message("");
        self.live.force_draw();
    }

    pub(super) fn draw(&self, run: &Run) {
        let (height, width) = console::Term::stderr().size();
        let nodes: Vec<&NodeStatus> = run.nodes().take(MOST_NODES + 1).collect();
        let mut lines = Vec::new();
        if nodes.len() <= MOST_NODES {
            let nodes = nodes.into_iter().map(|node| (node.id.to_string(), node.clone())).collect();
            lines.extend(
                tree::steps(&self.workflow, &WorkflowStatus { nodes, ..Default::default() }).lines().map(String::from),
            );
        }
        // The steps that have succeeded make room first.
        let room = usize::from(height).saturating_sub(self.pulls.len() + 4);
        let mut excess = lines.len().saturating_sub(room);
        lines.retain(|line| {
            let goes = excess > 0 && line.contains('✔');
            excess -= usize::from(goes);
            !goes
        });
        lines.truncate(room);
        for (image, &(done, total)) in &self.pulls {
            let bytes = format!("{} of {}", HumanBytes(done), HumanBytes(total));
            lines.push(format!("{} pulling {}, {bytes}", bar(done, total), plain(image)));
        }
        let progress = run.node(&self.workflow).and_then(|root| root.progress.split_once('/'));
        let (done, total) =
            progress.and_then(|(done, total)| done.parse().ok().zip(total.parse().ok())).unwrap_or((0, 0));
        let elapsed = output::duration(Timestamp::now().duration_since(self.started));
        lines.push(format!("{} {done}/{total} after {elapsed}", bar(done, total)));
        let fitted = lines.iter().map(|line| console::truncate_str(line, usize::from(width).max(2) - 1, "…"));
        let text = format!("\n{}", Vec::from_iter(fitted).join("\n"));
        self.live.set_message(if console::colors_enabled_stderr() {
            text
        } else {
            console::strip_ansi_codes(&text).into()
        });
    }
}

fn bar(done: u64, total: u64) -> String {
    let full = (done.min(total).saturating_mul(BAR_WIDTH) / total.max(1)) as usize;
    Tone::Active.paint("━".repeat(full)) + &Tone::Faint.paint("─".repeat(BAR_WIDTH as usize - full))
}

/// What a terminal would be left showing of the line, without anything that could command ours.
fn printable(line: &str) -> String {
    let last = line.trim_end_matches('\r').rsplit('\r').next().unwrap_or_default();
    anstream::adapter::strip_str(last)
        .flat_map(str::chars)
        .filter(|letter| !letter.is_control() || *letter == '\t')
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_steps_output_cannot_command_the_terminal() {
        assert_eq!(printable("10%\r\u{1b}[2J\u{1b}]0;title\u{7}\u{1b}[31mdone\tnow\u{9b}\r"), "done\tnow");
    }
}
