//! What every page has around it, and the pages that say why there is nothing to show.

use argosy_runtime::ApiError;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use maud::{DOCTYPE, Markup, html};

use super::parts;
use crate::cluster::store::NoWorkflow;
use crate::ui::Site;
use crate::ui::address::Address;
use crate::ui::runs::NoRun;

const KEYS: [(&str, &str); 8] = [
    ("/", "Search"),
    ("j  k", "Next and previous row or box"),
    ("Enter", "Open it"),
    ("Esc", "Close the panel"),
    ("g  t  s", "Graph, timeline, steps"),
    ("+  −  0", "Zoom in, zoom out, show all"),
    ("← ↑ ↓ →", "Move the graph"),
    ("?", "This list"),
];

pub(super) struct Frame<'a> {
    site: &'a Site,
    here: &'a Address,
    /// The path of its entry in the top bar.
    section: &'a str,
    topic: String,
    /// Taken before the page's data is read, so that no change in between is missed.
    stamp: String,
    /// After how many milliseconds the page asks for itself again, if it has heard of no change. 0 is never.
    pub every: u32,
}

impl<'a> Frame<'a> {
    pub(super) fn new(site: &'a Site, here: &'a Address, section: &'a str, topic: &str) -> Self {
        Self { site, here, section, topic: topic.to_owned(), stamp: site.index.stamp(topic), every: 0 }
    }

    pub(super) fn around(&self, title: &str, content: Markup) -> Response {
        let (here, link) = (self.here, self.site.index.link());
        let sections = [("", "Runs"), ("crons", "CronWorkflows"), ("install", "Install")];
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (title) " · Argosy" }
                    link rel="stylesheet" href=(here.to("app.css"));
                    link rel="icon" href=(here.to("icon.svg"));
                    script src=(here.to("app.js")) {}
                }
                body {
                    (parts::symbols())
                    div #offline .alert.bad role="alert" hidden { "argosy ui does not answer. This page goes on when it does; after a restart, open the new address." }
                    div #page data-events=(here.to("events").with("topic", &self.topic)) data-stamp=(self.stamp) data-every=(self.every) {
                        header.top {
                            a.brand href=(here.to("")) { img src=(here.to("icon.svg")) alt="" width="22" height="22"; "Argosy" }
                            nav aria-label="Sections" {
                                @for (path, name) in sections.into_iter().filter(|(path, _)| path.is_empty() || link.cluster.is_some()) {
                                    a href=(here.to(path)) aria-current=[(path == self.section).then_some("page")] { (name) }
                                }
                            }
                            span.where {
                                @if self.site.is_read_only { span.tag { "Read-only" } }
                                (link.cluster.as_ref().map_or("No cluster", |cluster| &cluster.address))
                            }
                            button type="button" data-theme-switch aria-label="Switch between light and dark" title="Light or dark" { "◐" }
                            button type="button" data-help aria-label="Keys" title="Keys (?)" { "?" }
                        }
                        div #outage {
                            @if let Some(outage) = link.outage.as_ref().filter(|_| link.cluster.is_some()) {
                                (parts::alert("bad", html! { b { "The connection to the cluster is lost. " } "What you see may be out of date, and goes on by itself: " (outage) }))
                            }
                        }
                        (content)
                    }
                    dialog #keys aria-label="Keys" {
                        h2 { "Keys" }
                        dl.facts { @for (keys, meaning) in KEYS { dt { kbd { (keys) } } dd { (meaning) } } }
                        form method="dialog" { button { "Close" } }
                    }
                }
            }
        };
        page.into_response()
    }

    /// Says why the page's subject cannot be read. It tries again, since that may pass.
    pub(super) fn trouble(mut self, error: &anyhow::Error) -> Response {
        self.every = 3_000;
        let (status, title) = match error.chain().find_map(|cause| cause.downcast_ref::<ApiError>()) {
            _ if error.is::<NoWorkflow>() || error.is::<NoRun>() => {
                (StatusCode::NOT_FOUND, "This run has been deleted, or never existed")
            }
            Some(error) if error.is_forbidden() => (StatusCode::FORBIDDEN, "You lack the right to see this"),
            Some(ApiError::Unreachable(_)) => (StatusCode::SERVICE_UNAVAILABLE, "The cluster does not answer"),
            _ => (StatusCode::SERVICE_UNAVAILABLE, "This cannot be shown"),
        };
        self.sorry(status, title, &sentence(error))
    }

    fn sorry(&self, status: StatusCode, title: &str, detail: &str) -> Response {
        let advice = html! { (detail) br; a href=(self.here.to("")) { "See all runs" } };
        (status, self.around(title, html! { main.sheet #trouble { (parts::empty(title, advice)) } })).into_response()
    }
}

/// An error as the commands word it, with a capital letter.
pub(super) fn sentence(error: &anyhow::Error) -> String {
    let mut text = format!("{error:#}");
    if let Some(first) = text.get_mut(..1) {
        first.make_ascii_uppercase();
    }
    text
}

pub(in crate::ui) fn not_found(site: &Site, here: &Address) -> Response {
    Frame::new(site, here, "none", "").sorry(StatusCode::NOT_FOUND, "There is no such page", "")
}

pub(in crate::ui) fn failure(site: &Site, here: &Address, title: &str, error: &anyhow::Error) -> Response {
    Frame::new(site, here, "", "").sorry(StatusCode::BAD_GATEWAY, title, &sentence(error))
}
