//! Collects problems, up to a number and length that fit in a status message.

use std::fmt::{self, Display};

/// The most problems that are listed. One more entry then counts the rest.
pub const MAX_PROBLEMS: usize = 50;

/// The most bytes of a path or a message, either of which may quote the user.
const MAX_TEXT: usize = 500;

/// A place in the spec. It is spelled out only if there is a problem.
pub(super) type Path<'a> = fmt::Arguments<'a>;

/// One thing that is wrong, and where.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{path} {message}")]
pub struct Problem {
    pub kind: ProblemKind,
    pub path: String,
    pub message: String,
    /// Argo may accept this, so the webhook must not refuse the object for it.
    pub is_beyond_argo: bool,
}

/// What is wrong, with the name at fault, so that a tool can suggest a fix without reading the message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ProblemKind {
    /// The spec has no template of this name.
    UndefinedTemplate(String),
    /// A `templateRef` leads to no template.
    UndefinedTemplateRef,
    /// The `workflowTemplateRef` names an object that does not exist.
    UndefinedWorkflowTemplate,
    /// A dependency or a DAG's target names a task or container that does not exist, or does not fit its condition.
    BadDependency(String),
    UndefinedVariable(String),
    /// This variable is of a step or task that may not have ended.
    ReadTooEarly(String),
    /// An input gets no value. `list` is `parameters` or `artifacts`.
    MissingInput {
        list: &'static str,
        name: String,
    },
    /// The object at the path has a field of this name, which it must not have.
    UnknownField(String),
    /// The path ends in a key that is in the wrong case.
    WrongKey,
    /// A name is malformed or used twice.
    BadName(String),
    /// The value is none of these.
    NotOneOf(&'static [&'static str]),
    /// Any other broken rule. The message says all that is known.
    Invalid,
}

#[derive(Default)]
pub(super) struct Problems {
    listed: Vec<Problem>,
    unlisted: usize,
    is_beyond_argo: bool,
    has_misspelling: bool,
    /// Whether it collects only warnings, and drops all other problems.
    pub is_of_warnings: bool,
}

impl Problems {
    pub(super) fn of_warnings() -> Self {
        Self { is_of_warnings: true, is_beyond_argo: true, ..Self::default() }
    }

    pub(super) fn add(&mut self, path: impl Display, message: impl Display) {
        self.add_as(ProblemKind::Invalid, path, message);
    }

    pub(super) fn add_as(&mut self, kind: ProblemKind, path: impl Display, message: impl Display) {
        if !self.is_of_warnings {
            self.list(kind, path, message);
        }
    }

    pub(super) fn warn(&mut self, kind: ProblemKind, path: impl Display, message: impl Display) {
        if self.is_of_warnings {
            self.list(kind, path, message);
        }
    }

    fn list(&mut self, kind: ProblemKind, path: impl Display, message: impl Display) {
        if self.listed.len() < MAX_PROBLEMS {
            let is_beyond_argo = self.is_beyond_argo;
            self.listed.push(Problem { kind, path: shortened(&path), message: shortened(&message), is_beyond_argo });
        } else {
            self.unlisted += 1;
        }
    }

    /// Adds a key in the wrong case. Argo's CLI reads it, so any other problem may be only its consequence.
    pub(super) fn add_misspelling(&mut self, path: impl Display, message: impl Display) {
        self.has_misspelling = true;
        self.add_as(ProblemKind::WrongKey, path, message);
    }

    /// Runs a check that Argo lacks.
    pub(super) fn beyond_argo(&mut self, check: impl FnOnce(&mut Self)) {
        let before = std::mem::replace(&mut self.is_beyond_argo, true);
        check(self);
        self.is_beyond_argo = before;
    }

    pub(super) fn into_vec(mut self) -> Vec<Problem> {
        for problem in &mut self.listed {
            problem.is_beyond_argo |= self.has_misspelling;
        }
        if self.unlisted > 0 {
            let message = format!("has {} more problems", self.unlisted);
            let path = "spec".to_owned();
            self.listed.push(Problem { kind: ProblemKind::Invalid, path, message, is_beyond_argo: true });
        }
        self.listed
    }
}

fn shortened(text: &dyn Display) -> String {
    let mut text = text.to_string();
    if text.len() > MAX_TEXT {
        text.truncate(text.floor_char_boundary(MAX_TEXT));
        text.push('…');
    }
    text
}
