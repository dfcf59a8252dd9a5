//! What is wrong at one place in a file, and how that is shown.

use std::ops::Range;
use std::sync::Arc;

use annotate_snippets::{AnnotationKind, Level, Origin, Renderer, Snippet};
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use super::path::Path;
use super::source::Source;
use crate::output;

/// A longer line, such as all of a JSON file, is not shown.
const MAX_SHOWN_LINE: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Severity {
    Error,
    Warning,
}

/// Which part of a place to underline.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Mark {
    Key,
    /// A scalar itself, and the key or name of anything larger.
    Value,
    /// The first use of this word within the value.
    Word(String),
    /// The last of these keys, within a value that is a document of its own. Each is looked for after the one before.
    Nested(Vec<String>),
}

/// A finding whose place is known only by its path.
#[derive(Clone, Debug)]
pub(crate) struct Remark {
    pub severity: Severity,
    pub path: Path,
    pub mark: Mark,
    pub message: String,
    pub help: Option<String>,
}

impl Remark {
    pub(crate) fn error(path: Path, message: impl Into<String>) -> Self {
        Self { severity: Severity::Error, path, mark: Mark::Value, message: message.into(), help: None }
    }

    pub(crate) fn warning(path: Path, message: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, ..Self::error(path, message) }
    }

    pub(crate) fn marking(self, mark: Mark) -> Self {
        Self { mark, ..self }
    }

    pub(crate) fn help(self, help: impl Into<Option<String>>) -> Self {
        Self { help: help.into(), ..self }
    }
}

#[derive(Clone)]
pub(crate) struct Finding {
    pub source: Arc<Source>,
    pub severity: Severity,
    pub span: Range<usize>,
    pub message: String,
    pub help: Option<String>,
    /// The object in whose use of a template this was found, where that is not the template itself.
    pub used_by: Option<String>,
}

impl Finding {
    pub(crate) fn new(source: &Arc<Source>, severity: Severity, span: Range<usize>, message: String) -> Self {
        Self { source: source.clone(), severity, span, message, help: None, used_by: None }
    }

    pub(crate) fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }

    /// The same for all findings that begin at one place.
    pub(crate) fn start(&self) -> (*const Source, usize) {
        (Arc::as_ptr(&self.source), self.span.start)
    }

    /// What is underlined.
    pub(crate) fn text(&self) -> &str {
        self.source.text.get(self.span.clone()).unwrap_or_default()
    }

    pub(crate) fn render(&self) -> String {
        let Place { line, column, shown } = self.place();
        let level = if self.is_error() { Level::ERROR } else { Level::WARNING };
        let (title, name) = (level.primary_title(output::plain(&self.message)), output::plain(&self.source.name));
        let group = match shown {
            Some((text, span)) => {
                let underline = AnnotationKind::Primary.span(span);
                title.element(Snippet::source(text).line_start(line).path(name).annotation(underline))
            }
            None => title.element(Origin::path(name).line(line).char_column(column)),
        };
        let notes = self.used_by.iter().map(|user| Level::NOTE.message(format!("as used by {}", output::plain(user))));
        let helps = self.help.iter().map(|help| Level::HELP.message(output::plain(help)));
        Renderer::styled().render(&[group.elements(notes.chain(helps))]) + "\n\n"
    }

    /// As a workflow command of GitHub Actions, which shows it at its line in a pull request.
    pub(crate) fn annotation(&self) -> String {
        let escape = |text: &str| text.replace('%', "%25").replace('\r', "%0D").replace('\n', "%0A");
        let Place { line, column, shown } = self.place();
        let (level, name) = (if self.is_error() { "error" } else { "warning" }, &self.source.name);
        let mut lines = vec![output::plain(&self.message).into_owned()];
        lines.extend(self.used_by.iter().map(|user| format!("note: as used by {}", output::plain(user))));
        lines.extend(self.help.iter().map(|help| format!("help: {}", output::plain(help))));
        let mut properties = String::new();
        if self.source.is_file() {
            let file = escape(name.trim_start_matches("./")).replace(':', "%3A").replace(',', "%2C");
            let width = shown.map_or(0, |(text, span)| text[span].chars().count());
            properties =
                format!(" file={file},line={line},col={column},endColumn={}", column + width.saturating_sub(1));
        } else {
            lines.push(format!("at {name}:{line}:{column}"));
        }
        format!("::{level}{properties}::{}\n", escape(&lines.join("\n")))
    }

    fn place(&self) -> Place<'_> {
        let text = &self.source.text;
        let (line, range) = self.source.line_at(self.span.start);
        let within = |offset: usize| text.floor_char_boundary(offset.clamp(range.start, range.end)) - range.start;
        let line_text = &text[range.clone()];
        let span = within(self.span.start)..within(self.span.end.max(self.span.start));
        // Broken YAML has no span, and could be anywhere in the file. A Secret's line does not belong in a CI log.
        let may_be_secret = self.span.is_empty() && text.contains("kind: Secret");
        let is_shown = !line_text.is_empty() && line_text.len() <= MAX_SHOWN_LINE && !may_be_secret;
        let column = line_text[..span.start].chars().count() + 1;
        Place { line, column, shown: is_shown.then_some((line_text, span)) }
    }
}

struct Place<'a> {
    line: usize,
    column: usize,
    /// The line, and the part of it to underline.
    shown: Option<(&'a str, Range<usize>)>,
}

impl Serialize for Finding {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Place { line, column, shown } = self.place();
        let mut fields = serializer.serialize_map(None)?;
        fields.serialize_entry("file", &self.source.name)?;
        fields.serialize_entry("line", &line)?;
        fields.serialize_entry("column", &column)?;
        fields.serialize_entry("severity", &self.severity)?;
        fields.serialize_entry("message", &self.message)?;
        fields.serialize_entry("help", &self.help)?;
        fields.serialize_entry("usedBy", &self.used_by)?;
        fields.serialize_entry("source", &shown.map(|(text, _)| text))?;
        fields.end()
    }
}

pub(crate) fn render_all(findings: &[Finding]) -> String {
    findings.iter().map(Finding::render).collect()
}
