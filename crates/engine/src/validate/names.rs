//! The rules for names, and sets of names of which a tag may decide some.

use std::collections::{HashMap, HashSet};

use super::problems::{Path, ProblemKind, Problems};
use crate::library::has_tag;

const MAX_LENGTH: usize = 128;

/// What a name is for.
#[derive(Clone, Copy)]
pub(super) enum Naming {
    /// A template, step, task or container of a container set.
    Node,
    /// A parameter or artifact.
    Data,
}

impl Naming {
    /// What is wrong with a name.
    pub(super) fn fault(self, name: &str) -> Option<&'static str> {
        let is_plain = |letter: u8| letter.is_ascii_alphanumeric() || letter == b'-';
        let fault = match self {
            Self::Node if name.len() > MAX_LENGTH => "must be no more than 128 characters",
            Self::Node if name.starts_with('-') || !name.bytes().all(is_plain) => {
                "name must consist of alpha-numeric characters or '-', and must start with an alpha-numeric character"
            }
            Self::Data if !name.bytes().all(|letter| is_plain(letter) || letter == b'_') => {
                "Parameter/Artifact name must consist of alpha-numeric characters, '_' or '-'"
            }
            _ => return None,
        };
        (!has_tag(name)).then_some(fault)
    }

    /// Checks the name of the item at `path`.
    pub(super) fn check(self, path: Path<'_>, name: &str, is_repeat: bool, problems: &mut Problems) {
        let path = format_args!("{path}.name");
        if name.is_empty() {
            problems.add(path, "is required");
        } else if let Some(fault) = self.fault(name) {
            problems.add_as(ProblemKind::BadName(name.to_owned()), path, format_args!("'{name}' is invalid: {fault}"));
        } else if is_repeat {
            problems.add_as(ProblemKind::BadName(name.to_owned()), path, format_args!("'{name}' is not unique"));
        }
    }

    /// Checks the names of the list at `path`, and gives where each first occurs.
    pub(super) fn check_list<'a>(
        self,
        path: Path<'_>,
        names: impl ExactSizeIterator<Item = &'a str>,
        problems: &mut Problems,
    ) -> HashMap<&'a str, usize> {
        let mut positions = HashMap::with_capacity(names.len());
        for (position, name) in names.enumerate() {
            let is_repeat = *positions.entry(name).or_insert(position) != position;
            self.check(format_args!("{path}[{position}]"), name, is_repeat, problems);
        }
        positions
    }
}

/// Whether Kubernetes takes the text as the value of a label.
pub fn is_label_value(value: &str) -> bool {
    let is_inner = |letter: char| matches!(letter, '-' | '_' | '.');
    value.len() <= 63
        && value.chars().all(|letter| letter.is_ascii_alphanumeric() || is_inner(letter))
        && !value.starts_with(is_inner)
        && !value.ends_with(is_inner)
}

/// Whether a memoized result can be kept under this key.
pub fn is_cache_key(key: &str) -> bool {
    key.starts_with(|first: char| first.is_ascii_alphanumeric())
        && key.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}

/// Names that can be referred to. Once one of them holds a tag, any name might be among them.
#[derive(Default)]
pub(super) struct Names<'a> {
    known: HashSet<&'a str>,
    is_open: bool,
}

impl Names<'_> {
    pub(super) fn open(&mut self) {
        self.is_open = true;
    }

    pub(super) fn contains(&self, name: &str) -> bool {
        self.is_open || self.known.contains(name)
    }
}

impl<'a> Extend<&'a str> for Names<'a> {
    fn extend<I: IntoIterator<Item = &'a str>>(&mut self, names: I) {
        for name in names.into_iter().filter(|name| !name.is_empty()) {
            self.is_open |= has_tag(name);
            self.known.insert(name);
        }
    }
}

impl<'a> FromIterator<&'a str> for Names<'a> {
    fn from_iter<I: IntoIterator<Item = &'a str>>(names: I) -> Self {
        let mut all = Self::default();
        all.extend(names);
        all
    }
}
