//! The report, as data and as text.

use std::fmt::Display;

use serde::Serialize;

use crate::output::{self, Tone, plain};

/// The most details that the text shows for one check. JSON and YAML have them all.
const DETAILS_IN_TEXT: usize = 8;

#[derive(Serialize)]
pub(crate) struct Report {
    pub cluster: String,
    pub kubernetes: String,
    pub namespace: String,
    pub sections: Vec<Section>,
}

#[derive(Serialize)]
pub(crate) struct Section {
    pub name: &'static str,
    pub checks: Vec<Check>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Status {
    /// Something does not work, or would not after the switch.
    Problem,
    Warning,
    /// It could not be checked.
    Unknown,
    /// Worth knowing.
    Note,
    Ok,
}

#[derive(Debug, Serialize)]
pub(crate) struct Check {
    pub status: Status,
    pub summary: String,
    pub details: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub advice: Option<String>,
}

impl Status {
    pub(super) fn says(self, summary: impl Into<String>) -> Check {
        Check { status: self, summary: summary.into(), details: Vec::new(), advice: None }
    }

    fn mark(self) -> String {
        match self {
            Self::Problem => Tone::Bad.paint("✖"),
            Self::Warning => Tone::Warning.paint("!"),
            Self::Unknown => Tone::Warning.paint("?"),
            Self::Note => Tone::Active.paint("i"),
            Self::Ok => Tone::Good.paint("✔"),
        }
    }
}

impl Check {
    pub(super) fn unknown(what: impl Display, cause: impl Display) -> Self {
        Status::Unknown.says(format!("Cannot check {what}")).details([cause.to_string()])
    }

    pub(super) fn details(mut self, lines: impl IntoIterator<Item = String>) -> Self {
        self.details.extend(lines);
        self
    }

    pub(super) fn advice(self, advice: impl Into<String>) -> Self {
        Self { advice: Some(advice.into()), ..self }
    }
}

impl Report {
    pub(super) fn has_findings(&self) -> bool {
        self.count(Status::Problem) + self.count(Status::Warning) > 0
    }

    pub(super) fn text(&self) -> String {
        let Self { cluster, kubernetes, namespace, .. } = self;
        let mut lines =
            vec![plain(&format!("Namespace {namespace} of {cluster}, Kubernetes {kubernetes}")).into_owned()];
        for section in &self.sections {
            lines.extend([String::new(), Tone::Strong.paint(section.name)]);
            for check in &section.checks {
                lines.push(format!("  {} {}", check.status.mark(), plain(&check.summary)));
                let (shown, rest) = check.details.split_at(check.details.len().min(DETAILS_IN_TEXT));
                lines.extend(shown.iter().map(|detail| format!("      {}", plain(detail))));
                lines.extend((!rest.is_empty()).then(|| format!("      and {} more, which -o json lists", rest.len())));
                lines.extend(
                    check.advice.iter().map(|advice| format!("    {} {}", Tone::Active.paint("→"), plain(advice))),
                );
            }
        }
        lines.extend([String::new(), self.total()]);
        lines.join("\n") + "\n"
    }

    pub(crate) fn total(&self) -> String {
        let (problems, warnings) = (self.count(Status::Problem), self.count(Status::Warning));
        let mut total = format!("{}, {}", output::count(problems, "problem"), output::count(warnings, "warning"));
        if let unknown @ 1.. = self.count(Status::Unknown) {
            total += &format!(", and {} that could not be made", output::count(unknown, "check"));
        }
        total
    }

    fn count(&self, status: Status) -> usize {
        self.sections.iter().flat_map(|section| &section.checks).filter(|check| check.status == status).count()
    }
}
