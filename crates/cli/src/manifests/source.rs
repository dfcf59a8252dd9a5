//! One file: its text, the documents in it, and what is wrong with it as YAML.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use anyhow::Context;
use argosy_core::yaml::{self, MAX_ALIASED_NODES, MAX_BYTES, MAX_DEPTH, MAX_NODES, Tree};
use serde_json::Value;

use super::finding::{Finding, Remark, Severity};
use super::outline;

/// A file that is longer keeps the outline from its first reading. It is likely to get a warning, if only of its size.
const LONGEST_READ_TWICE: usize = 512 << 10;

pub(crate) struct Source {
    pub name: String,
    pub text: String,
    outline: OnceLock<Vec<Tree>>,
    line_starts: OnceLock<Vec<usize>>,
}

/// A file that has been read.
pub(crate) struct Contents {
    pub source: Arc<Source>,
    /// None, if the file is broken.
    pub documents: Vec<Value>,
    pub findings: Vec<Finding>,
}

impl Contents {
    /// `-` is standard input.
    pub(crate) fn read(path: &std::path::Path) -> anyhow::Result<Self> {
        let is_stdin = path.as_os_str() == "-";
        let name = if is_stdin { "<stdin>".to_owned() } else { path.display().to_string() };
        let bytes = if is_stdin { read_to_limit(io::stdin().lock(), 0) } else { read_file(path) };
        Ok(match bytes.with_context(|| format!("cannot read {name}"))? {
            Some(bytes) => Self::decode(name, &bytes),
            None => {
                let mut contents = Self::decode(name, b"");
                let message = format!("the file is larger than the limit of {} MiB", MAX_BYTES >> 20);
                contents.findings.push(Finding::new(&contents.source, Severity::Error, 0..0, message));
                contents
            }
        })
    }

    /// As for kubectl, the text is UTF-8 unless a byte order mark says UTF-16.
    pub(crate) fn decode(name: String, bytes: &[u8]) -> Self {
        let (text, _, is_garbled) = encoding_rs::UTF_8.decode(bytes);
        let (outline, line_starts) = (OnceLock::new(), OnceLock::new());
        let source = Arc::new(Source { name, text: text.into_owned(), outline, line_starts });
        let mut findings = Vec::new();
        if let Some(start) = source.text.find(char::REPLACEMENT_CHARACTER).filter(|_| is_garbled) {
            let message = "this is not UTF-8, and is read as \u{fffd}".to_owned();
            let finding = Finding::new(&source, Severity::Warning, start..start, message);
            findings.push(Finding { help: Some("save the file as UTF-8".to_owned()), ..finding });
        }
        let (mut repeated, mut kept) = (Vec::new(), (source.text.len() > LONGEST_READ_TWICE).then(Vec::new));
        let documents = yaml::documents_and_trees(&source.text, |tree| {
            repeated.extend(outline::repeated_keys(&tree).map(|(key, span)| {
                let message = format!("the key `{key}` is repeated, and only its last value counts");
                Finding::new(&source, Severity::Warning, span, message)
            }));
            if let Some(trees) = &mut kept {
                trees.push(tree);
            }
        });
        if let Some(trees) = kept {
            source.outline.get_or_init(|| trees);
        }
        findings.extend(documents.as_ref().map_or_else(|error| vec![source.broken(error)], |_| repeated));
        let documents = documents.unwrap_or_default();
        Self { source, documents, findings }
    }
}

impl Source {
    /// Standard input and a cluster have names in angle brackets.
    pub(super) fn is_file(&self) -> bool {
        !self.name.starts_with('<')
    }

    /// A template may read a workflow's parameter that nothing declares: by its name, or with all the others.
    pub(crate) fn may_read_parameter(&self, parameter: &str) -> bool {
        let is_of_name = |letter: char| letter.is_alphanumeric() || matches!(letter, '-' | '_');
        let mut names = self.text.split("workflow.parameters").skip(1).map(|rest| {
            let rest = rest.trim_start_matches(['?', '.', '[', '\'', '"', '\\']);
            &rest[..rest.len() - rest.trim_start_matches(is_of_name).len()]
        });
        names.any(|name| ["", "json", parameter].contains(&name))
    }

    /// Gives a remark on one of the documents its place in the text.
    pub(crate) fn place(self: &Arc<Self>, document: usize, remark: Remark) -> Finding {
        let tree = self.outline.get_or_init(|| outline::trees(&self.text)).get(document);
        let span = tree.map_or(0..0, |tree| outline::span(tree, &self.text, &remark.path, &remark.mark));
        Finding { help: remark.help, ..Finding::new(self, remark.severity, span, remark.message) }
    }

    /// The number of the line that holds a byte, from 1, and the line without its ending.
    pub(super) fn line_at(&self, offset: usize) -> (usize, Range<usize>) {
        let starts = self.line_starts.get_or_init(|| {
            // Two searches for one character are much faster than one for either.
            let returns = self.text.match_indices('\r').filter(|&(end, _)| !self.text[end..].starts_with("\r\n"));
            let ends = self.text.match_indices('\n').chain(returns);
            let mut starts = Vec::from_iter([0].into_iter().chain(ends.map(|(end, _)| end + 1)));
            starts.sort_unstable();
            starts
        });
        let number = starts.partition_point(|&start| start <= offset);
        let (start, end) = (starts[number - 1], starts.get(number).copied().unwrap_or(self.text.len()));
        (number, start..start + self.text[start..end].trim_end_matches(['\r', '\n']).len())
    }

    fn broken(self: &Arc<Self>, error: &yaml::Error) -> Finding {
        let at = |offset: usize, message: String| Finding::new(self, Severity::Error, offset..offset, message);
        let offset = match error {
            yaml::Error::Invalid { problem, place } => return at(place.offset, format!("invalid YAML: {problem}")),
            yaml::Error::PastLimit { place, .. } => place.offset,
            yaml::Error::TooLarge(_) => 0,
        };
        let help = format!(
            "a file may nest {MAX_DEPTH} deep and hold {MAX_NODES} keys and values; aliases may add \
             {MAX_ALIASED_NODES} of those, and {} MiB",
            MAX_BYTES >> 20
        );
        Finding { help: Some(help), ..at(offset, "the YAML is too deep or too large".to_owned()) }
    }
}

fn read_file(path: &std::path::Path) -> io::Result<Option<Vec<u8>>> {
    let file = File::open(path)?;
    match usize::try_from(file.metadata()?.len()) {
        Ok(size) if size <= MAX_BYTES => read_to_limit(file, size),
        _ => Ok(None),
    }
}

fn read_to_limit(reader: impl Read, expected: usize) -> io::Result<Option<Vec<u8>>> {
    let mut bytes = Vec::with_capacity(expected + 1);
    reader.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok((bytes.len() <= MAX_BYTES).then_some(bytes))
}
