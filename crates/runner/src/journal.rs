//! The steps that have succeeded, kept in a file so that a resumed run need not repeat them.
//!
//! A resumed run starts from the beginning. A step's record stands in for the step if its fingerprint is the same, if the
//! same steps come before it, and if it was written after the records of all those.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write as _};
use std::path::Path;
use std::time::SystemTime;

use argosy_core::location::{Driver, Location};
use argosy_core::{Outputs, Phase};
use argosy_engine::execution::{ExecutionReport, ExecutionState, MemberReport, Outcome};
use argosy_engine::{NodeId, Run, Write};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::lineage::Lineage;

/// The place in the journal of a step that runs now, which is after all others.
const NOW: usize = usize::MAX;
/// The message of a node whose record has stood in for it.
pub const KEPT: &str = "kept from before";

/// One line of the file. A step is a node's name, without the number of an attempt.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Line {
    Succeeded(Record),
    /// The step runs again, so its record no longer holds.
    Began(String),
    /// What comes before a step is known only once its node is written, which may be after its record.
    Shape(String, u64),
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Record {
    step: String,
    /// A hash of all that its first attempt depended on.
    pub fingerprint: String,
    outputs: Option<Box<Outputs>>,
    /// The members of a container set.
    members: Vec<String>,
    time: Timestamp,
    #[serde(skip)]
    line: usize,
    #[serde(skip)]
    shape: Option<u64>,
}

pub struct Journal {
    file: File,
    /// What earlier runs have left, by step.
    records: HashMap<String, Record>,
    /// The fingerprint of each step's first attempt, until the step succeeds.
    begun: HashMap<String, String>,
    lineage: Lineage,
    /// The steps that have been recorded since the last write.
    unshaped: Vec<(NodeId, String)>,
    /// How many steps have been kept.
    pub kept: usize,
}

pub fn fingerprint(depends_on: &impl Serialize) -> serde_json::Result<String> {
    Ok(format!("{:x}", Sha256::digest(serde_json::to_vec(depends_on)?)))
}

/// Whether those of the outputs' artifacts that are in the local `store` are still as they were at this time.
pub fn are_intact(store: &Path, outputs: &Outputs, time: SystemTime) -> bool {
    let locations = outputs.artifacts.iter().filter_map(|artifact| Location::of(&artifact.unknown));
    locations.filter(|location| location.driver == Driver::Plugin).all(|location| {
        let path = store.join(location.key().unwrap_or_default().trim_start_matches('/'));
        fs::metadata(path).and_then(|file| file.modified()).is_ok_and(|saved| saved <= time)
    })
}

impl Journal {
    /// `store` has the run's artifacts.
    pub(crate) fn open(path: &Path, store: &Path) -> io::Result<Self> {
        let mut file = File::options().create(true).append(true).open(path)?;
        let text = fs::read(path)?;
        // A kill may have cut the last line short.
        if text.last().is_some_and(|byte| *byte != b'\n') {
            file.write_all(b"\n")?;
        }
        let mut records = HashMap::<String, Record>::new();
        for (line, json) in (1..).zip(text.split(|byte| *byte == b'\n')) {
            match serde_json::from_slice(json) {
                Ok(Line::Succeeded(record)) => drop(records.insert(record.step.clone(), Record { line, ..record })),
                Ok(Line::Began(step)) => drop(records.remove(&step)),
                Ok(Line::Shape(step, shape)) => {
                    drop(records.entry(step).and_modify(|record| record.shape = Some(shape)))
                }
                Err(_) => {}
            }
        }
        records.retain(|_, record| record.outputs.as_ref().is_none_or(|it| are_intact(store, it, record.time.into())));
        Ok(Self { file, records, begun: HashMap::new(), lineage: Lineage::default(), unshaped: Vec::new(), kept: 0 })
    }

    /// Has these steps run again, and says how many there are.
    pub fn forget(&mut self, is_meant: impl Fn(&str) -> bool) -> io::Result<usize> {
        let lines =
            Vec::from_iter(self.records.extract_if(|step, _| is_meant(step)).map(|(step, _)| Line::Began(step)));
        self.append(&lines).map(|()| lines.len())
    }

    pub(crate) fn has_record(&self, node_name: &str) -> bool {
        self.records.contains_key(step_of(node_name).0)
    }

    /// To be given each of the run's writes.
    pub fn follow(&mut self, write: &Write, run: &Run) -> io::Result<()> {
        self.lineage.follow(write, run);
        let shape = |(node, step)| Line::Shape(step, self.lineage.past_of(&node).shape);
        let lines = Vec::from_iter(self.unshaped.drain(..).map(shape));
        self.append(&lines)
    }

    /// The step's record, unless the steps before it have changed or run since. The node must have been written.
    pub(crate) fn candidate(&mut self, node: &NodeId, node_name: &str) -> Option<Record> {
        let (step, attempt) = step_of(node_name);
        let record = self.records.get(step).filter(|_| attempt == 0)?;
        let past = self.lineage.past_of(node);
        (past.line < record.line && record.shape.is_none_or(|shape| shape == past.shape)).then(|| record.clone())
    }

    /// Notes that the record has stood in for its step.
    pub(crate) fn keep(&mut self, node: NodeId, record: &Record) {
        self.lineage.add_execution(node, &record.step, record.line);
        self.kept += 1;
    }

    /// Notes that the step really runs, and so may overwrite what its record refers to.
    pub(crate) fn begin(&mut self, node: NodeId, node_name: &str, fingerprint: Option<String>) -> io::Result<()> {
        let (step, attempt) = step_of(node_name);
        self.lineage.add_execution(node, step, NOW);
        self.begun.extend(fingerprint.filter(|_| attempt == 0).map(|fingerprint| (step.to_owned(), fingerprint)));
        self.append(self.records.contains_key(step).then(|| Line::Began(step.to_owned())).as_slice())
    }

    pub(crate) fn end(&mut self, node: &NodeId, node_name: &str, report: &ExecutionReport) -> io::Result<()> {
        let step = step_of(node_name).0;
        if let Some(outcome) = report.state.outcome().filter(|outcome| outcome.phase == Phase::Succeeded)
            && let Some(fingerprint) = self.begun.remove(step)
        {
            let members = report.members.iter().map(|member| member.name.to_string()).collect();
            self.record(
                node,
                step,
                Record { fingerprint, outputs: outcome.outputs.clone(), members, ..Record::default() },
            )?;
        }
        Ok(())
    }

    /// The outputs with which a Suspend step was resumed before, if the same question is asked again.
    pub fn answer(&mut self, node: &NodeId, node_name: &str, fingerprint: &str) -> Option<Outputs> {
        let record = self.candidate(node, node_name).filter(|record| record.fingerprint == fingerprint)?;
        Some(*record.outputs.unwrap_or_default())
    }

    pub fn note_answer(
        &mut self,
        node: &NodeId,
        node_name: &str,
        fingerprint: String,
        outputs: Option<Outputs>,
    ) -> io::Result<()> {
        self.record(
            node,
            step_of(node_name).0,
            Record { fingerprint, outputs: outputs.map(Box::new), ..Record::default() },
        )
    }

    fn record(&mut self, node: &NodeId, step: &str, record: Record) -> io::Result<()> {
        self.unshaped.push((node.clone(), step.to_owned()));
        self.append(&[Line::Succeeded(Record { step: step.to_owned(), time: Timestamp::now(), ..record })])
    }

    fn append(&mut self, lines: &[Line]) -> io::Result<()> {
        let text = lines.iter().map(|line| Ok(serde_json::to_string(line)? + "\n")).collect::<io::Result<String>>()?;
        self.file.write_all(text.as_bytes())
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
            Outcome { outputs: self.outputs.clone(), is_reproducible: true, ..Outcome::new(Phase::Succeeded, KEPT) };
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
        journal.end(&name.into(), name, &Record::default().report()).unwrap();
    }

    /// Opens the journal of the chain `a`, `b`.
    fn open(path: &Path) -> Journal {
        let mut journal = Journal::open(path, path).unwrap();
        journal.lineage.parents.insert("b".into(), vec!["a".into()]);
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
        assert_eq!(second.candidate(&"a0".into(), "a(0:x)(0)").unwrap().fingerprint, "first");
        second.begin("a0".into(), "a(0:x)(0)", Some("changed".into())).unwrap();
        assert!(!open(&path).has_record("a(0:x)(0)"));
    }
}
