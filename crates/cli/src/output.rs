//! How every command prints. Text is always painted, and loses its colours on the way out unless a terminal wants them.

use std::borrow::Cow;
use std::io::{self, Write};
use std::time::Duration;

use anyhow::Context;
use clap::builder::styling::{AnsiColor, Style};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use jiff::SignedDuration;
use serde::Serialize;

const COLUMN_GAP: usize = 2;
const MOST_NAMED: usize = 5;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    #[default]
    Text,
    Json,
    Yaml,
}

#[derive(Default, clap::Args)]
#[group(id = "output-flags")]
pub(crate) struct Flags {
    /// The format of the output
    #[arg(short = 'o', long = "output", value_name = "FORMAT", default_value = "text")]
    pub format: Format,
}

impl Flags {
    /// Prints a report as data, or as the text that is made only if it is wanted.
    pub(crate) fn print(&self, report: &impl Serialize, text: impl FnOnce() -> String) -> anyhow::Result<()> {
        match self.format {
            Format::Text => print(&text()),
            Format::Json => print_data(&json(report)?),
            Format::Yaml => print_data(&yaml(report)?),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum PageFormat {
    #[default]
    Text,
    Json,
    Yaml,
    /// One file that shows the run, and needs nothing else
    Html,
}

/// As [`Flags`], for a command that can also show a run as a page.
#[derive(Default, clap::Args)]
#[group(id = "output-flags")]
pub(crate) struct PageFlags {
    /// The format of the output
    #[arg(short = 'o', long = "output", value_name = "FORMAT", default_value = "text")]
    pub format: PageFormat,
}

impl PageFlags {
    /// For all but a page.
    pub(crate) fn print(&self, report: &impl Serialize, text: impl FnOnce() -> String) -> anyhow::Result<()> {
        let format = match self.format {
            PageFormat::Text => Format::Text,
            PageFormat::Json => Format::Json,
            PageFormat::Yaml => Format::Yaml,
            PageFormat::Html => {
                anyhow::bail!("-o html shows one run of a workflow. Choose text, json or yaml for this")
            }
        };
        Flags { format }.print(report, text)
    }
}

pub(crate) fn json(report: &impl Serialize) -> anyhow::Result<String> {
    Ok(serde_json::to_string_pretty(report)? + "\n")
}

pub(crate) fn yaml(report: &impl Serialize) -> anyhow::Result<String> {
    Ok(serde_saphyr::to_string(report)?)
}

/// Writes painted text to standard output.
pub(crate) fn print(text: &str) -> anyhow::Result<()> {
    // Stripping a stream as it is written would take a system call for each piece.
    match anstream::AutoStream::choice(&io::stdout()) {
        anstream::ColorChoice::Never => print_data(&anstream::adapter::strip_str(text).to_string()),
        _ => print_data(text),
    }
}

/// Writes text to standard output as it is. A reader that has gone, as `head` does, is no error.
pub(crate) fn print_data(text: &str) -> anyhow::Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome.context("cannot write the output"),
    }
}

/// Writes a line to standard error, if there still is one.
pub(crate) fn note(line: &str) {
    writeln!(anstream::stderr().lock(), "{line}").ok();
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tone {
    Good,
    Bad,
    Warning,
    Active,
    Faint,
    Strong,
}

impl Tone {
    pub(crate) fn paint(self, text: impl std::fmt::Display) -> String {
        let style = match self {
            Self::Good => AnsiColor::Green.on_default(),
            Self::Bad => AnsiColor::Red.on_default(),
            Self::Warning => AnsiColor::Yellow.on_default(),
            Self::Active => AnsiColor::Cyan.on_default(),
            Self::Faint => Style::new().dimmed(),
            Self::Strong => Style::new().bold(),
        };
        format!("{style}{text}{style:#}")
    }
}

/// A user's text as one line that cannot command the terminal.
pub(crate) fn plain(text: &str) -> Cow<'_, str> {
    if !text.contains(char::is_control) {
        return text.into();
    }
    let escape = |letter: char| if letter.is_control() { letter.escape_default().to_string() } else { letter.into() };
    text.chars().map(escape).collect()
}

/// A word that a shell takes as it is.
pub(crate) fn quoted(word: &str) -> String {
    shlex::try_quote(word).map_or_else(|_| format!("{word:?}"), Cow::into_owned)
}

/// Rows with their columns aligned.
pub(crate) fn table(rows: &[Vec<String>]) -> String {
    let width = |cell: &str| anstream::adapter::strip_str(cell).map(|piece| piece.chars().count()).sum::<usize>();
    let mut widths = vec![0; rows.iter().map(Vec::len).max().unwrap_or_default()];
    for row in rows {
        for (widest, cell) in widths.iter_mut().zip(row) {
            *widest = width(cell).max(*widest);
        }
    }
    let mut text = String::new();
    for row in rows {
        for (cell, widest) in row.iter().zip(&widths) {
            text.push_str(cell);
            text.extend(std::iter::repeat_n(' ', widest - width(cell) + COLUMN_GAP));
        }
        text.truncate(text.trim_end_matches(' ').len());
        text.push('\n');
    }
    text
}

/// A duration in its largest unit and the next, such as `3m20s`.
pub(crate) fn duration(duration: SignedDuration) -> String {
    let seconds = duration.as_secs().max(0);
    let parts = [(seconds / 86_400, 'd'), (seconds / 3600 % 24, 'h'), (seconds / 60 % 60, 'm'), (seconds % 60, 's')];
    let shown = parts.into_iter().skip_while(|(count, _)| *count == 0).take(2).filter(|(count, _)| *count > 0);
    let text: String = shown.map(|(count, unit)| format!("{count}{unit}")).collect();
    if text.is_empty() { "0s".to_owned() } else { text }
}

/// `1 file` or `3 files`.
pub(crate) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The first few, and a count of the rest.
pub(crate) fn some_of(names: &[String]) -> String {
    match names.split_at(names.len().min(MOST_NAMED)) {
        (all, []) => all.join(", "),
        (first, rest) => format!("{} and {} more", first.join(", "), rest.len()),
    }
}

/// A spinner on standard error, if that is a terminal. It vanishes when it is dropped.
pub(crate) fn progress(message: impl Into<Cow<'static, str>>) -> ProgressBar {
    let spinner = ProgressBar::new_spinner().with_style(ProgressStyle::default_spinner());
    let spinner = spinner.with_message(message).with_finish(ProgressFinish::AndClear);
    if !spinner.is_hidden() {
        spinner.enable_steady_tick(Duration::from_millis(100));
    }
    spinner
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn colours_take_no_room_in_a_table() {
        let rows = [vec!["A".into(), "B".into(), "C".into()], vec![Tone::Good.paint("✔ x"), "y".into(), String::new()]];
        assert_eq!(anstream::adapter::strip_str(&table(&rows)).to_string(), "A    B  C\n✔ x  y\n");
    }

    #[test]
    fn a_duration_has_at_most_two_neighbouring_units() {
        for (seconds, text) in
            [(-4, "0s"), (45, "45s"), (200, "3m20s"), (3601, "1h"), (3900, "1h5m"), (183_600, "2d3h")]
        {
            assert_eq!(duration(SignedDuration::from_secs(seconds)), text);
        }
    }

    #[test]
    fn control_characters_are_shown_as_escapes() {
        assert_eq!(plain("é\u{1b}[2J\n"), "é\\u{1b}[2J\\n");
    }
}
