//! Collects problems, up to a number and length that fit in a status message.

use std::fmt::{self, Display};

/// The most problems that are listed. One more entry then counts the rest.
pub const MAX_PROBLEMS: usize = 50;

/// The most bytes of a path or a message, either of which may quote the user.
const MAX_TEXT: usize = 500;

/// A place in the spec. It is spelled out only if there is a problem.
pub(super) type Path<'a> = fmt::Arguments<'a>;

/// One thing that is wrong, and where.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub path: String,
    pub message: String,
}

impl Display for Problem {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {}", self.path, self.message)
    }
}

#[derive(Default)]
pub(super) struct Problems {
    listed: Vec<Problem>,
    unlisted: usize,
}

impl Problems {
    pub(super) fn add(&mut self, path: impl Display, message: impl Display) {
        if self.listed.len() < MAX_PROBLEMS {
            self.listed.push(Problem { path: shortened(&path), message: shortened(&message) });
        } else {
            self.unlisted += 1;
        }
    }

    pub(super) fn into_vec(mut self) -> Vec<Problem> {
        if self.unlisted > 0 {
            self.listed
                .push(Problem { path: "spec".to_owned(), message: format!("has {} more problems", self.unlisted) });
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
