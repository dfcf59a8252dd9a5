//! The steps that have succeeded, kept in a file so that a resumed run need not repeat them.
//!
//! A resumed run starts from the beginning. A step's record stands in for the step if its fingerprint is the same, and if
//! it was written after the records of all the steps that come before it.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write as _};
use std::path::Path;

use argosy_core::{Outputs, Phase};
use argosy_engine::execution::{ExecutionReport, ExecutionState, MemberReport, Outcome};
use argosy_engine::{NodeId, Run, Write};
use serde::{Deserialize, Serialize};

/// The place in the journal of a step that runs now, which is after all others.
const NOW: usize = usize::MAX;

/// One line of the file.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Record {
    /// The node's name, without the number of an attempt.
    step: String,
    /// A hash of all that its first attempt depended on. A record without one withdraws the step's earlier record.
    pub fingerprint: Option<String>,
    outputs: Option<Box<Outputs>>,
    /// The members of a container set.
    members: Vec<String>,
    #[serde(skip)]
    line: usize,
}

pub struct Journal {
    file: File,
    /// What earlier runs have left, by step.
    records: HashMap<String, Record>,
    /// The fingerprint of each step's first attempt, until the step succeeds.
    begun: HashMap<String, String>,
    parents: HashMap<NodeId, Vec<NodeId>>,
    /// How many of each node's children are in `parents`.
    linked: HashMap<NodeId, usize>,
    /// The line of each execution's record.
    lines: HashMap<NodeId, usize>,
    /// The last line among the executions that come before a node.
    last_before: HashMap<NodeId, usize>,
    /// How many steps have been kept.
    pub kept: usize,
}

impl Journal {
    pub fn open(path: &Path) -> io::Result<Self> {
        let mut file = File::options().create(true).append(true).open(path)?;
        let text = fs::read(path)?;
        // A kill may have cut the last line short.
        if text.last().is_some_and(|byte| *byte != b'\n') {
            file.write_all(b"\n")?;
        }
        let mut records = HashMap::new();
        for (line, json) in (1..).zip(text.split(|byte| *byte == b'\n')) {
            if let Ok(record) = serde_json::from_slice::<Record>(json) {
                records.insert(record.step.clone(), Record { line, ..record });
            }
        }
        records.retain(|_, record| record.fingerprint.is_some());
        Ok(Self {
            file,
            records,
            begun: HashMap::new(),
            parents: HashMap::new(),
            linked: HashMap::new(),
            lines: HashMap::new(),
            last_before: HashMap::new(),
            kept: 0,
        })
    }

    pub(crate) fn has_record(&self, node_name: &str) -> bool {
        self.records.contains_key(step_of(node_name).0)
    }

    /// Learns which nodes follow which. A write names each node that has gained a child.
    pub fn follow(&mut self, write: &Write, run: &Run) {
        for (id, _) in write.nodes.iter().filter(|_| !self.records.is_empty()) {
            let children = run.node(id).map_or(&[][..], |node| &node.children);
            let known = self.linked.insert(id.clone(), children.len()).unwrap_or(0);
            for child in children.iter().skip(known) {
                self.parents.entry(child.as_str().into()).or_default().push(id.clone());
            }
        }
    }

    /// The step's record, unless a step before it has run since. The node must have been written.
    pub(crate) fn candidate(&mut self, node: &NodeId, node_name: &str) -> Option<Record> {
        let (step, attempt) = step_of(node_name);
        let line = self.records.get(step).filter(|_| attempt == 0)?.line;
        let is_outdated = self.last_line_before(node) > line;
        self.records.get(step).filter(|_| !is_outdated).cloned()
    }

    fn last_line_before(&mut self, node: &NodeId) -> usize {
        let mut pending = vec![node.clone()];
        while let Some(id) = pending.last().cloned() {
            let parents = self.parents.get(&id).map_or(&[][..], Vec::as_slice);
            let waiting = pending.len();
            pending.extend(parents.iter().filter(|parent| !self.last_before.contains_key(*parent)).cloned());
            if pending.len() == waiting {
                let lines = parents.iter().flat_map(|parent| [self.last_before.get(parent), self.lines.get(parent)]);
                let last = lines.flatten().copied().max().unwrap_or(0);
                self.last_before.insert(id, last);
                pending.pop();
            }
        }
        self.last_before[node]
    }

    /// Notes that the record has stood in for its step.
    pub(crate) fn keep(&mut self, node: NodeId, record: &Record) {
        self.lines.insert(node, record.line);
        self.kept += 1;
    }

    /// Notes that the step really runs, and so may overwrite what its record refers to.
    pub(crate) fn begin(&mut self, node: NodeId, node_name: &str, fingerprint: Option<String>) -> io::Result<()> {
        let (step, attempt) = step_of(node_name);
        self.lines.insert(node, NOW);
        self.begun.extend(fingerprint.filter(|_| attempt == 0).map(|fingerprint| (step.to_owned(), fingerprint)));
        match self.records.contains_key(step) {
            true => self.append(&Record { step: step.to_owned(), ..Record::default() }),
            false => Ok(()),
        }
    }

    pub(crate) fn end(&mut self, node_name: &str, report: &ExecutionReport) -> io::Result<()> {
        let step = step_of(node_name).0;
        let Some(outcome) = report.state.outcome().filter(|outcome| outcome.phase == Phase::Succeeded) else {
            return Ok(());
        };
        let fingerprint = self.begun.remove(step);
        let members = report.members.iter().map(|member| member.name.to_string()).collect();
        self.append(&Record { step: step.to_owned(), fingerprint, outputs: outcome.outputs.clone(), members, line: 0 })
    }

    /// The outputs with which a Suspend step was resumed before, if that still holds.
    pub fn answer(&mut self, node: &NodeId, node_name: &str) -> Option<Outputs> {
        self.candidate(node, node_name).map(|record| *record.outputs.unwrap_or_default())
    }

    pub fn note_answer(&mut self, node_name: &str, outputs: Option<Box<Outputs>>) -> io::Result<()> {
        let step = step_of(node_name).0.to_owned();
        self.append(&Record { step, fingerprint: Some(String::new()), outputs, ..Record::default() })
    }

    fn append(&mut self, record: &Record) -> io::Result<()> {
        self.file.write_all((serde_json::to_string(record)? + "\n").as_bytes())
    }
}

impl Record {
    pub(crate) fn report(&self) -> ExecutionReport {
        let member = |name: &String| MemberReport {
            name: name.as_str().into(),
            phase: Phase::Succeeded,
            message: String::new(),
            finished_at: None,
        };
        let outcome =
            Outcome { outputs: self.outputs.clone(), is_reproducible: true, ..Outcome::new(Phase::Succeeded, "") };
        ExecutionReport { members: self.members.iter().map(member).collect(), ..ExecutionState::Ended(outcome).into() }
    }
}

/// A node's name without the number of its attempt, and that number. A loop's item has a colon in its parentheses.
fn step_of(node_name: &str) -> (&str, usize) {
    let split = node_name.strip_suffix(')').and_then(|rest| rest.rsplit_once('('));
    split.and_then(|(step, number)| Some((step, number.parse().ok()?))).unwrap_or((node_name, 0))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn succeed(journal: &mut Journal, name: &str) {
        journal.begin(name.into(), name, Some(format!("of {name}"))).unwrap();
        journal.end(name, &Record::default().report()).unwrap();
    }

    /// Opens the journal of the chain `a`, `b`.
    fn open(path: &Path) -> Journal {
        let mut journal = Journal::open(path).unwrap();
        journal.parents.insert("b".into(), vec!["a".into()]);
        journal
    }

    #[test]
    fn a_step_is_not_kept_if_one_before_it_has_run_since_in_any_run() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("steps");
        let mut first = open(&path);
        succeed(&mut first, "a");
        succeed(&mut first, "b");
        let is_b_kept = || {
            let mut journal = open(&path);
            let a = journal.candidate(&"a".into(), "a").unwrap();
            journal.keep("a".into(), &a);
            journal.candidate(&"b".into(), "b").is_some()
        };
        assert!(is_b_kept());
        succeed(&mut open(&path), "a");
        assert!(!is_b_kept());
    }

    #[test]
    fn a_later_attempts_success_stands_for_the_first_and_a_new_start_withdraws_it() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("steps");
        fs::write(&path, r#"{"step": "cut sh"#).unwrap();
        let mut first = open(&path);
        first.begin("a0".into(), "a(0:x)(0)", Some("first".into())).unwrap();
        succeed(&mut first, "a(0:x)(1)");
        let mut second = open(&path);
        assert_eq!(second.candidate(&"a0".into(), "a(0:x)(0)").unwrap().fingerprint.unwrap(), "first");
        second.begin("a0".into(), "a(0:x)(0)", Some("changed".into())).unwrap();
        assert!(!open(&path).has_record("a(0:x)(0)"));
    }
}
