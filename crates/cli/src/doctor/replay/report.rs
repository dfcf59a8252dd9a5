//! What the replays have found, grouped by kind. Values, items and messages stay out of it unless they are asked for.

use std::collections::BTreeMap;

use serde::Serialize;

use super::compare::{Difference, Kind};
use super::verdict::{Obstacle, Reason, Verdict};
use crate::output::{Tone, count, plain};

/// How many examples of each kind the text has. The data has one for each workflow.
const SHOWN: usize = 3;
/// How many characters of a value the text has.
const LONGEST_VALUE: usize = 200;

/// Each workflow counts as one of `same`, `listed`, `different` and `not_replayed`.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Report {
    pub source: String,
    pub workflows: usize,
    same: usize,
    listed: usize,
    pub different: usize,
    pub not_replayed: usize,
    differences: Vec<Group>,
    obstacles: Vec<Blocked>,
    pub not_read: Vec<String>,
    #[serde(skip)]
    shows_values: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Group {
    kind: Kind,
    summary: String,
    /// What the documentation says of it, if it is deliberate.
    listed_as: Option<&'static str>,
    /// In all of its workflows together.
    places: usize,
    /// The first in each workflow.
    examples: Vec<Example>,
}

#[derive(Serialize)]
struct Example {
    workflow: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    node: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    field: String,
    argo: Option<String>,
    argosy: Option<String>,
    #[serde(skip_serializing_if = "String::is_empty")]
    message: String,
}

#[derive(Serialize)]
struct Blocked {
    reason: Reason,
    summary: String,
    workflows: Vec<Named>,
}

#[derive(Serialize)]
struct Named {
    workflow: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    detail: String,
}

impl Report {
    pub(super) fn new(shows_values: bool) -> Self {
        Self { shows_values, ..Self::default() }
    }

    pub(super) fn add(&mut self, workflow: &str, Verdict { findings, obstacle }: Verdict) {
        self.workflows += 1;
        let mut by_kind = BTreeMap::<_, Vec<_>>::new();
        for (difference, cause) in findings {
            by_kind.entry((cause, difference.kind)).or_default().push(difference);
        }
        match obstacle {
            _ if by_kind.keys().any(|(cause, _)| cause.is_none()) => self.different += 1,
            Some(obstacle) => self.block(workflow, obstacle),
            None if by_kind.is_empty() => self.same += 1,
            None => self.listed += 1,
        }
        for ((listed_as, kind), found) in by_kind {
            let known = self.differences.iter().position(|group| (group.listed_as, group.kind) == (listed_as, kind));
            let at = known.unwrap_or_else(|| {
                self.differences.push(Group {
                    kind,
                    summary: kind.to_string(),
                    listed_as,
                    places: 0,
                    examples: vec![],
                });
                self.differences.len() - 1
            });
            self.differences[at].places += found.len();
            // The groups around a node end as it does, so it is the innermost that tells why.
            let depth = |it: &Difference| if kind == Kind::Phase { it.node.len() } else { 0 };
            let example =
                found.into_iter().rev().max_by_key(depth).map(|difference| self.example(workflow, difference));
            self.differences[at].examples.extend(example);
        }
    }

    fn block(&mut self, workflow: &str, Obstacle { reason, detail }: Obstacle) {
        self.not_replayed += 1;
        let named = Named { workflow: workflow.to_owned(), detail };
        match self.obstacles.iter_mut().find(|blocked| blocked.reason == reason) {
            Some(blocked) => blocked.workflows.push(named),
            None => self.obstacles.push(Blocked { reason, summary: reason.to_string(), workflows: vec![named] }),
        }
    }

    fn example(&self, workflow: &str, difference: Difference) -> Example {
        let Difference { kind, node, field, argo, argosy, message } = difference;
        let hide = |value: String| if kind.is_of_value() && !self.shows_values { "(hidden)".to_owned() } else { value };
        let message = if self.shows_values && !kind.is_of_value() { message } else { String::new() };
        Example { workflow: workflow.to_owned(), node, field, argo: argo.map(hide), argosy: argosy.map(hide), message }
    }

    pub(super) fn sort(&mut self) {
        self.differences.sort_by_key(|group| (group.listed_as, group.kind));
        self.obstacles.sort_by_key(|blocked| blocked.reason);
    }

    pub(super) fn text(&self) -> String {
        let mut lines =
            vec![format!("Took {} from {}.", count(self.workflows, "finished workflow"), plain(&self.source))];
        for group in &self.differences {
            let mark = group.listed_as.map_or(Tone::Bad.paint("differs:"), |_| Tone::Active.paint("listed:"));
            let extent = format!("{} in {}", count(group.places, "place"), count(group.examples.len(), "workflow"));
            lines.push(format!("\n{mark} {} ({extent})", group.summary));
            lines.extend(group.listed_as.map(|cause| format!("  {cause}.")));
            lines.extend(first_few(group.examples.iter().map(Example::text)));
        }
        for Blocked { summary, workflows, .. } in &self.obstacles {
            let extent = count(workflows.len(), "workflow");
            lines.push(format!("\n{} {summary} ({extent})", Tone::Warning.paint("not replayed:")));
            let line = |it: &Named| plain(format!("  {}  {}", it.workflow, it.detail).trim_end()).into_owned();
            lines.extend(first_few(workflows.iter().map(line)));
        }
        lines.extend(self.not_read.iter().map(|gap| format!("\n{} {}", Tone::Bad.paint("not read:"), plain(gap))));
        let Self { same, listed, different, not_replayed, .. } = self;
        lines.push(format!(
            "\n{same} the same, {listed} with only listed differences, {different} different, {not_replayed} not replayed"
        ));
        if self.different > 0 && !self.shows_values {
            lines.push(Tone::Faint.paint("Values and messages may be secret. --show-values prints them."));
        }
        lines.join("\n") + "\n"
    }
}

fn first_few(lines: impl ExactSizeIterator<Item = String>) -> impl Iterator<Item = String> {
    let rest = lines.len().saturating_sub(SHOWN);
    lines.take(SHOWN).chain((rest > 0).then(|| format!("  and {rest} more, which -o json names")))
}

impl Example {
    fn text(&self) -> String {
        // Long values are shown from a little before they part.
        let [argo, argosy] = [&self.argo, &self.argosy].map(|value| value.as_deref().unwrap_or("(none)"));
        let shared = argo.chars().zip(argosy.chars()).take_while(|(one, other)| one == other).count();
        let skipped = shared.saturating_sub(LONGEST_VALUE / 2);
        let cut = |value: &str| {
            let kept: String = value.chars().skip(skipped).take(LONGEST_VALUE).collect();
            let dots = |is_cut| if is_cut { "…" } else { "" };
            format!(
                "{}{}{}",
                dots(skipped > 0),
                plain(&kept.replace('\\', r"\\")),
                dots(value.chars().count() > skipped + LONGEST_VALUE)
            )
        };
        let place = format!("  {}  {}  {}", self.workflow, self.node, self.field);
        let message = if self.message.is_empty() { String::new() } else { format!(" ({})", plain(&self.message)) };
        format!("{}\n    Argo:   {}\n    Argosy: {}{message}", plain(place.trim_end()), cut(argo), cut(argosy))
    }
}
