//! Places in a document.

use std::fmt;

use serde_json::Value;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Segment {
    Key(String),
    Index(usize),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Path(pub Vec<Segment>);

impl Path {
    pub(crate) fn of(keys: &[&str]) -> Self {
        keys.iter().fold(Self::default(), |path, key| path.key(key))
    }

    pub(crate) fn key(mut self, key: &str) -> Self {
        self.0.push(Segment::Key(key.to_owned()));
        self
    }

    pub(crate) fn index(mut self, index: usize) -> Self {
        self.0.push(Segment::Index(index));
        self
    }

    /// Its keys, without the positions between them.
    pub(crate) fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|segment| match segment {
            Segment::Key(key) => Some(key.as_str()),
            Segment::Index(_) => None,
        })
    }

    /// The values on the way, from the root to the end.
    pub(crate) fn through<'a>(&self, root: &'a Value) -> Vec<&'a Value> {
        let mut values = vec![root];
        for segment in &self.0 {
            let holder = values[values.len() - 1];
            values.push(match segment {
                Segment::Key(key) => &holder[key],
                Segment::Index(index) => &holder[index],
            });
        }
        values
    }
}

impl fmt::Display for Path {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().enumerate().try_for_each(|(position, segment)| match segment {
            Segment::Key(key) if position == 0 => formatter.write_str(key),
            Segment::Key(key) => write!(formatter, ".{key}"),
            Segment::Index(index) => write!(formatter, "[{index}]"),
        })
    }
}

/// Where a walk over a document is. It costs nothing until there is something to report.
#[derive(Clone, Copy)]
pub(crate) enum Trail<'a> {
    Start(&'a Path),
    Key(&'a Trail<'a>, &'a str),
    Index(&'a Trail<'a>, usize),
}

impl<'a> Trail<'a> {
    pub(crate) fn key(&'a self, key: &'a str) -> Self {
        Self::Key(self, key)
    }

    pub(crate) fn index(&'a self, index: usize) -> Self {
        Self::Index(self, index)
    }

    pub(crate) fn path(&self) -> Path {
        match self {
            Self::Start(path) => Path::clone(path),
            Self::Key(before, key) => before.path().key(key),
            Self::Index(before, index) => before.path().index(*index),
        }
    }
}

/// Visits every string in the value.
pub(crate) fn for_each_string(value: &Value, at: &Trail<'_>, visit: &mut dyn FnMut(&str, &Trail<'_>)) {
    match value {
        Value::String(text) => visit(text, at),
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                for_each_string(item, &at.index(index), visit);
            }
        }
        Value::Object(fields) => {
            for (key, field) in fields {
                for_each_string(field, &at.key(key), visit);
            }
        }
        _ => {}
    }
}
