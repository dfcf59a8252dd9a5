//! The list of the cluster's workflows and the local runs, the newest first.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use axum::response::Response;
use maud::{Markup, html};

use super::frame::Frame;
use super::parts::{self, Counts};
use crate::ui::Site;
use crate::ui::address::{self, Address};
use crate::ui::index::{Entry, Key, Link};
use crate::ui::runs::LOCAL;

const ROWS: usize = 50;
const FILTERS: [&str; 3] = ["q", "phase", "namespace"];

pub(in crate::ui) struct Rows {
    pub shown: Vec<(Key, Entry)>,
    pager: Markup,
    /// Of those that the other filters leave.
    counts: Counts,
    places: BTreeSet<String>,
}

pub(in crate::ui) fn rows(site: &Site, here: &Address) -> Rows {
    let words = here.get("q").to_lowercase();
    site.index.read(|state| {
        let fits = |(key, entry): &(&Key, &Entry)| {
            ["", &key.0].contains(&here.get("namespace"))
                && words.split_whitespace().all(|word| entry.words.contains(word) || key.0 == word)
        };
        let mut found = Vec::from_iter(state.entries.iter().filter(fits));
        let counts = Counts::of(found.iter().map(|(_, entry)| entry.phase));
        found.retain(|(_, entry)| ["", entry.phase.as_str()].contains(&here.get("phase")));
        found.sort_unstable_by_key(|(key, entry)| (Reverse(entry.created), *key));
        let (shown, pager) = parts::paged(&found, ROWS, here, "page");
        let places = BTreeSet::from_iter(state.entries.keys().map(|(place, _)| place));
        let shown = shown.iter().map(|(key, entry)| (Key::clone(key), Entry::clone(entry))).collect();
        Rows { shown, pager, counts, places: places.into_iter().cloned().collect() }
    })
}

pub(super) fn place_name(place: &str) -> &str {
    if place == LOCAL { "This machine" } else { place }
}

pub(in crate::ui) fn page(site: &Site, here: &Address) -> Response {
    let mut frame = Frame::new(site, here, "", "all");
    frame.every = 5_000;
    let (link, rows) = (site.index.link(), rows(site, here));
    let asked =
        FILTERS.into_iter().chain(["page"]).fold(here.to("reasons"), |asked, key| asked.with(key, here.get(key)));
    let content = html! {
        main.sheet #runs data-listing[link.is_listing] {
            header.title {
                h1 { "Runs" }
                @if link.is_listing { span.loading { "Reading the cluster…" } }
                @else if !link.namespace.is_empty() { span.faint { "in the namespace " (link.namespace) } }
            }
            div #notes { (notes(&link)) }
            div.tools {
                (parts::search(here, "q", "Search names and labels"))
                form action=(here.without_query()) data-live {
                    (parts::hidden_fields(here, &["namespace", "page"]))
                    select name="namespace" aria-label="Namespace" {
                        option value="" { "Everywhere" }
                        @for place in &rows.places { option value=(place) selected[place == here.get("namespace")] { (place_name(place)) } }
                    }
                }
                (rows.counts.filters(here, "phase"))
            }
            @if !rows.shown.is_empty() {
                table.rows.runs {
                    thead { tr { th { "Phase" } th { "Name" } th { "Where" } th { "Reason" } th.end { "Steps" } th.end { "Took" } th.end { "Created" } } }
                    tbody { @for (key, entry) in &rows.shown { (row(site, here, key, entry)) } }
                }
                (rows.pager)
                @if !link.is_listing { div hidden { (parts::later(&asked, 2_500, "")) } }
            } @else if FILTERS.iter().any(|key| !here.get(key).is_empty()) {
                (parts::empty("No run fits", html! { a href=(here.only(&[])) { "Clear the filters" } }))
            } @else if !link.is_listing {
                (parts::empty("There are no runs yet", html! {
                    "One appears here as soon as you start it with " code { "argosy run workflow.yaml" }
                    @if link.cluster.is_some() { " or " code { "argo submit workflow.yaml" } } ". Local runs are looked for in " code { (site.home.shown()) } "."
                }))
            }
        }
    };
    frame.around("Runs", content)
}

fn notes(link: &Link) -> Markup {
    html! {
        @if let Some(outage) = link.outage.as_ref().filter(|_| link.cluster.is_none()) {
            (parts::alert("quiet", html! { b { "Only the local runs are shown. " } "There is no cluster: " (outage) }))
        }
        @if let Some(refusal) = &link.refusal {
            (parts::alert("bad", html! { b { "You lack the right to list the workflows. " } "Name a namespace with " code { "-n" } ", or ask for the right: " (refusal) }))
        }
    }
}

fn row(site: &Site, here: &Address, key: &Key, entry: &Entry) -> Markup {
    let detail = site.reasons.get(key, entry).unwrap_or_default();
    html! {
        tr id={ "run/" (key.0) "/" (key.1) } {
            td {
                (parts::badge(entry.phase))
            }
            td.name {
                a.whole href=(here.to(address::of_run(&key.0, &key.1))) data-item { (key.1) }
                @if !entry.origin.is_empty() { small { (entry.origin) } }
            }
            td.faint { (place_name(&key.0)) }
            td.reason title=(detail.reason) {
                @match detail.holdup.filter(|_| !entry.phase.is_final()) {
                    Some(reason) if reason.is_wait() => (parts::icon("pending", "waiting", "Waiting")),
                    Some(_) => (parts::icon("error", "bad", "Stuck")),
                    None => {}
                }
                @if !detail.step.is_empty() { b { (detail.step) } ": " } (detail.reason)
            }
            td.end { (detail.progress) }
            td.end { (parts::elapsed(detail.started, detail.finished)) }
            td.end.faint { (parts::ago(entry.created)) }
        }
    }
}
