//! A repair's plan, for people.

use argosy_repair::Plan;

use super::Report;
use crate::output::{self, Tone, count, plain};

/// Of each kind of step. `-o json` has them all.
const MOST_ROWS: usize = 20;
pub(crate) const KEPT_FAILED: &str = "Keep as failed, since the workflow got past it";

impl Report {
    pub(super) fn text(&self) -> String {
        let (name, namespace) = (&self.name, &self.namespace);
        let title = Tone::Strong.paint(format!("{namespace}/{name}"));
        match self.dry_run {
            true => format!("A retry of {title} would do this. Nothing has changed.\n\n{}", describe(&self.plan)),
            false => format!(
                "Retried {title}.\n\n{}\nTo follow it: argo watch {name} -n {namespace}\n",
                describe(&self.plan)
            ),
        }
    }
}

fn describe(plan: &Plan) -> String {
    let again = plan.run_again.iter().map(|rerun| (&rerun.step, plan.remark(&rerun.step, rerun.remark())));
    let skipped = plan.skipped.iter().map(|skip| (&skip.step, skip.remark()));
    let later = plan.not_reached.iter().map(|step| (step, plan.remark(step, String::new())));
    let sections = [
        section("Skip", Tone::Warning.paint("↷"), skipped),
        section("Run again", Tone::Active.paint("↻"), again),
        section("Run for the first time, if reached", Tone::Active.paint("○"), later),
        section("Keep", Tone::Good.paint("✔"), plan.kept.iter().map(|step| (step, String::new()))),
        section(KEPT_FAILED, Tone::Bad.paint("✖"), plan.kept_failed.iter().map(|step| (step, String::new()))),
    ];
    let mut parts = Vec::from_iter(sections.into_iter().flatten());
    if parts.is_empty() {
        parts.push("Run from the start\n".to_owned());
    }
    parts.extend(plan.notes.iter().map(|note| format!("{} {}\n", Tone::Faint.paint("note:"), plain(note))));
    parts.join("\n")
}

fn section<'a>(
    title: &str,
    mark: String,
    steps: impl ExactSizeIterator<Item = (&'a String, String)>,
) -> Option<String> {
    let total = steps.len();
    let row =
        |(step, remark): (&String, String)| vec![format!("  {mark} {}", plain(step)), plain(&remark).into_owned()];
    let mut text = format!("{} {}\n", Tone::Strong.paint(format!("{title}:")), count(total, "step"));
    text += &output::table(&Vec::from_iter(steps.take(MOST_ROWS).map(row)));
    if total > MOST_ROWS {
        text += &format!("    and {} more; -o json lists all\n", total - MOST_ROWS);
    }
    (total > 0).then_some(text)
}
