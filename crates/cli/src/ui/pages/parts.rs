//! The small things that many pages have.

use argosy_core::{NodeKind, NodeStatus, Phase, Time};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use maud::{Markup, PreEscaped, html};

use crate::output;
use crate::ui::address::Address;

/// In the order in which people want to see them.
pub(in crate::ui) const PHASES: [Phase; 7] =
    [Phase::Error, Phase::Failed, Phase::Running, Phase::Pending, Phase::Succeeded, Phase::Skipped, Phase::Omitted];
pub(super) const PAGE_ROWS: usize = 100;
/// A longer value is cut, since it may be a megabyte.
const LONGEST_VALUE: usize = 20_000;

/// The icons. Each phase has a shape of its own, so that colour is never all that tells them apart.
pub(in crate::ui) fn symbols() -> Markup {
    PreEscaped(include_str!("../assets/symbols.svg").to_owned())
}

pub(in crate::ui) fn rank(phase: Phase) -> usize {
    PHASES.iter().position(|known| *known == phase).unwrap_or(3)
}

pub(in crate::ui) fn tone(phase: Phase) -> &'static str {
    match phase {
        Phase::Succeeded => "good",
        Phase::Failed | Phase::Error => "bad",
        Phase::Running => "active",
        Phase::Unset | Phase::Pending => "waiting",
        Phase::Skipped | Phase::Omitted => "quiet",
    }
}

pub(in crate::ui) fn phase_icon_name(phase: Phase) -> &'static str {
    ["error", "failed", "running", "pending", "succeeded", "skipped", "skipped"][rank(phase)]
}

pub(in crate::ui) fn node_state(node: &NodeStatus) -> &'static str {
    match node.phase {
        Phase::Running if node.kind == NodeKind::Suspend => "Suspended",
        Phase::Succeeded if argosy_repair::is_skipped(node) => "Skipped by hand",
        phase => PHASES[rank(phase)].as_str(),
    }
}

pub(in crate::ui) fn icon_name(node: &NodeStatus) -> &'static str {
    match node_state(node) {
        "Suspended" => "suspended",
        "Skipped by hand" => "passed",
        _ => phase_icon_name(node.phase),
    }
}

pub(super) fn icon(name: &str, tone: &str, label: &str) -> Markup {
    html! { svg.icon.(tone) role="img" aria-label=(label) { use href={ "#i-" (name) } {} } }
}

pub(super) fn phase_icon(phase: Phase) -> Markup {
    icon(phase_icon_name(phase), tone(phase), PHASES[rank(phase)].as_str())
}

pub(in crate::ui) fn node_icon(node: &NodeStatus) -> Markup {
    icon(icon_name(node), tone(node.phase), node_state(node))
}

pub(super) fn labelled(name: &str, tone: &str, label: &str) -> Markup {
    html! { span.badge.(tone) { svg.icon aria-hidden="true" { use href={ "#i-" (name) } {} } (label) } }
}

pub(in crate::ui) fn badge(phase: Phase) -> Markup {
    labelled(phase_icon_name(phase), tone(phase), PHASES[rank(phase)].as_str())
}

/// How many there are of each phase.
pub(in crate::ui) struct Counts([usize; PHASES.len()]);

impl Counts {
    pub(in crate::ui) fn of(phases: impl Iterator<Item = Phase>) -> Self {
        let mut counts = [0; PHASES.len()];
        phases.for_each(|phase| counts[rank(phase)] += 1);
        Self(counts)
    }

    pub(in crate::ui) fn iter(&self) -> impl Iterator<Item = (Phase, usize)> {
        PHASES.into_iter().zip(self.0).filter(|(_, count)| *count > 0)
    }

    /// The phase of a loop that has these items.
    pub(in crate::ui) fn overall(&self) -> Phase {
        let unfinished = self.iter().find(|(phase, _)| !phase.is_final());
        unfinished.or_else(|| self.iter().next()).map_or(Phase::Pending, |(phase, _)| phase)
    }

    pub(in crate::ui) fn in_words(&self) -> String {
        Vec::from_iter(self.iter().map(|(phase, count)| format!("{} {phase}", number(count)))).join(", ")
    }

    /// Links that each keep one phase, by the address's `key`.
    pub(super) fn filters(&self, here: &Address, key: &str) -> Markup {
        let link = |phase: &str| here.clone().with(key, phase).with("page", "").with("items", "");
        let chosen = PHASES.into_iter().find(|phase| phase.as_str() == here.get(key));
        html! {
            nav.chips aria-label="Phase" {
                a href=(link("")) aria-current=[chosen.is_none().then_some("true")] { "All " b { (number(self.0.iter().sum())) } }
                @for (phase, count) in PHASES.into_iter().zip(self.0).filter(|(phase, count)| *count > 0 || chosen == Some(*phase)) {
                    a href=(link(phase.as_str())) aria-current=[(chosen == Some(phase)).then_some("true")] {
                        svg.icon.(tone(phase)) aria-hidden="true" { use href={ "#i-" (phase_icon_name(phase)) } {} }
                        (phase) " " b { (number(count)) }
                    }
                }
            }
        }
    }
}

/// With commas between the thousands.
pub(in crate::ui) fn number(count: usize) -> String {
    indicatif::HumanCount(count as u64).to_string()
}

/// Up to now, if there is no end yet.
pub(in crate::ui) fn elapsed(start: Time, end: Time) -> String {
    start
        .get()
        .map(|start| output::duration(end.get().unwrap_or_else(Timestamp::now).duration_since(start)))
        .unwrap_or_default()
}

pub(super) fn moment_in(moment: Timestamp, zone: &TimeZone) -> Markup {
    html! { time datetime=(moment) { (moment.to_zoned(zone.clone()).strftime("%a %-d %b %Y, %H:%M:%S %Z")) } }
}

pub(super) fn moment(moment: Time) -> Markup {
    html! { @if let Some(moment) = moment.get() { (moment_in(moment, &TimeZone::system())) } }
}

pub(super) fn ago(moment: Time) -> Markup {
    let Some(moment) = moment.get() else { return Markup::default() };
    let age = output::duration(Timestamp::now().duration_since(moment));
    let largest_unit = age.split_inclusive(char::is_alphabetic).next().unwrap_or_default();
    html! { time datetime=(moment) title=(moment.to_zoned(TimeZone::system()).strftime("%F %T %Z")) { (largest_unit) " ago" } }
}

pub(super) fn value(text: &str) -> Markup {
    let shown = &text[..text.floor_char_boundary(LONGEST_VALUE)];
    html! {
        @if text.is_empty() { span.faint { "empty" } } @else { pre.value { (shown) } }
        @if shown.len() < text.len() { span.faint { "and " (number(text.len() - shown.len())) " more bytes" } }
    }
}

pub(in crate::ui) fn empty(title: &str, advice: impl maud::Render) -> Markup {
    html! { div.empty { h2 { (title) } p { (advice) } } }
}

pub(super) fn alert(tone: &str, text: impl maud::Render) -> Markup {
    html! { div.alert.(tone) role="status" { (icon(if tone == "bad" { "error" } else { "note" }, tone, "Note")) div { (text) } } }
}

pub(super) fn command(text: &str) -> Markup {
    html! { span.command { code { (text) } button type="button" data-copy aria-label="Copy the command" { "Copy" } } }
}

/// A part of a page that the script asks for by itself, and again after so many milliseconds unless that is 0.
pub(super) fn later(source: &Address, every: u32, waiting: &str) -> Markup {
    html! { div.later data-src=(source) data-every=(every) { @if !waiting.is_empty() { p.loading { (waiting) } } } }
}

/// A field whose text goes into the address, under `key`, as it is typed.
pub(super) fn search(here: &Address, key: &str, hint: &str) -> Markup {
    html! {
        form.search role="search" action=(here.without_query()) data-live {
            (hidden_fields(here, &[key, "page", "items"]))
            input type="search" name=(key) id={ "search-" (key) } value=(here.get(key)) placeholder=(hint) aria-label=(hint) autocomplete="off" spellcheck="false";
        }
    }
}

pub(super) fn hidden_fields(here: &Address, except: &[&str]) -> Markup {
    html! { span hidden { @for (key, value) in here.pairs().filter(|(key, _)| !except.contains(key)) { input type="hidden" name=(key) value=(value); } } }
}

/// The rows of the page that the address's `key` names, and the links to the others.
pub(super) fn paged<'a, T>(rows: &'a [T], size: usize, here: &Address, key: &str) -> (&'a [T], Markup) {
    let pages = rows.len().div_ceil(size).max(1);
    let page = here.get(key).parse().unwrap_or(1_usize).clamp(1, pages);
    let shown = &rows[(page - 1) * size..rows.len().min(page * size)];
    let links = html! {
        @if pages > 1 {
            nav.pager aria-label="Pages" {
                span { (number((page - 1) * size + 1)) "–" (number((page - 1) * size + shown.len())) " of " (number(rows.len())) }
                @if page > 1 { a.button href=(here.clone().with(key, page - 1)) rel="prev" { "Previous" } }
                @if page < pages { a.button href=(here.clone().with(key, page + 1)) rel="next" { "Next" } }
            }
        }
    };
    (shown, links)
}
