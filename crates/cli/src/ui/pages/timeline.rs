//! Where a run's time went: its critical path, and every step.

use argosy_repair::does_work;
use jiff::{SignedDuration, Timestamp};
use maud::{Markup, html};

use super::parts::{self, PAGE_ROWS};
use super::run::Page;
use super::steps;
use crate::output;
use crate::why::{Leg, Timeline};

/// The class and the name of each part of a step's time.
const PARTS: [(&str, &str); 3] = [("queueing", "Queueing"), ("start", "Pod start"), ("work", "Work")];

fn time(seconds: i64) -> String {
    output::duration(SignedDuration::from_secs(seconds))
}

pub(in crate::ui) fn view(page: &Page<'_>) -> Markup {
    let (subject, tree) = (page.shape.subject, &page.shape.tree);
    let timeline = Timeline::new(subject, tree);
    let found = steps::search(page.shape, page.get("q"))
        .flat_map(|at| if does_work(tree.kind(at)) { vec![at] } else { tree.attempts(at).collect() });
    let mut all = Vec::from_iter(found.filter(|&at| tree.nodes[at].started_at.get().is_some()));
    all.sort_by_key(|&at| (tree.nodes[at].started_at, tree.nodes[at].name.len()));
    let second = |at: usize| tree.nodes[at].started_at.get().map_or(0, Timestamp::as_second);
    let origin = all.first().map_or(0, |&first| second(first));
    let end = subject.status.finished_at.get().unwrap_or_else(Timestamp::now).as_second();
    let (shown, pager) = page.here.map_or_else(
        || (&all[..all.len().min(PAGE_ROWS)], Markup::default()),
        |here| parts::paged(&all, PAGE_ROWS, here, "page"),
    );
    let legs =
        Vec::from_iter(shown.iter().filter_map(|&at| Leg::new(subject, tree.nodes[at], origin, second(at), end)));
    html! {
        section.timeline {
            @match &timeline {
                Some(timeline) => (critical_path(page, timeline)),
                None => (parts::alert("quiet", "The critical path shows once the run has ended, if any step has run.")),
            }
            @if !legs.is_empty() {
                h2 { @if page.here.is_none() && all.len() > PAGE_ROWS { "The first " (PAGE_ROWS) " steps" } @else { "All steps" } }
                @if timeline.is_none() { div.legend { @for (class, name) in PARTS { span { i.part.(class) {} (name) } } } }
                (chart(page, legs.iter(), end - origin))
                (pager)
            }
        }
    }
}

fn critical_path(page: &Page<'_>, timeline: &Timeline) -> Markup {
    let totals = [timeline.queueing_seconds, timeline.pod_start_seconds, timeline.work_seconds];
    let (total, shown) = (totals.iter().sum::<i64>().max(1), timeline.longest_legs(PAGE_ROWS));
    html! {
        h2 { (timeline.title(PAGE_ROWS)) }
        div.legend {
            @for ((class, name), seconds) in PARTS.into_iter().zip(totals) {
                span { i.part.(class) {} (name) " " b { (time(seconds)) } " " span.faint { ((seconds * 100 + total / 2) / total) "%" } }
            }
        }
        div #critical-path { (chart(page, shown.into_iter(), total)) }
        p.faint {
            "A row counts from the end of the row above it, so the rows add up to the run. Queueing is all time in which no step of the path had a pod: "
            "waits for a lock, a backoff, a daemon or a person, and the time after the last step."
        }
        @if let Some(advice) = timeline.advice() { p.faint { (advice) } }
    }
}

fn chart<'a>(page: &Page<'_>, legs: impl Iterator<Item = &'a Leg>, total: i64) -> Markup {
    let tree = &page.shape.tree;
    let share = |seconds: i64| format!("{:.2}%", 100.0 * seconds as f64 / total.max(1) as f64);
    html! {
        table.rows.chart {
            thead { tr {
                th { "Step" }
                @for (_, name) in PARTS { th.end { (name) } }
                th.axis { div { span { "0s" } span { (time(total / 2)) } span { (time(total)) } } }
            } }
            tbody {
                @for (leg, at) in legs.filter_map(|leg| Some((leg, tree.with_id(&leg.node_id)?))) {
                    tr aria-current=[(leg.node_id == page.get("node")).then_some("true")] {
                        td.name { (parts::node_icon(tree.nodes[at])) a.whole href=(page.link_to(at)) data-item title=(leg.node) { (leg.node) } }
                        td.end { (time(leg.queueing_seconds)) }
                        td.end { (leg.pod_start_seconds.map_or_else(|| "–".to_owned(), time)) }
                        td.end { (time(leg.work_seconds)) }
                        td.track { div {
                            i style={ "width:" (share(leg.offset_seconds)) } {}
                            @for ((class, _), seconds) in PARTS.into_iter().zip(leg.parts()).filter(|((class, _), seconds)| *seconds > 0 || *class == "work") {
                                i.part.(class) style={ "width:" (share(seconds)) } {}
                            }
                        } }
                    }
                }
            }
        }
    }
}
