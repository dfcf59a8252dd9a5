//! What `argosy why` says, for a page.

use maud::{Markup, html};

use super::parts;
use super::run::Page;
use crate::ui::Site;
use crate::ui::address::{self, Address};
use crate::ui::runs::Run;
use crate::why::{Cause, Reason, Report};

pub(in crate::ui) async fn part(site: &Site, here: &Address, run: &Run) -> Markup {
    report(&Page::new(site, here, run), &run.found().explain(site, &run.shape().tree).await)
}

pub(in crate::ui) fn report(page: &Page<'_>, report: &Report) -> Markup {
    let findings = Vec::from_iter(report.causes.iter().filter(|cause| cause.reason.is_finding()));
    let remedy = &report.remedy;
    if findings.is_empty() && report.notes.is_empty() && remedy.changed_templates.is_empty() {
        return Markup::default();
    }
    let link = |cause: &Cause| Some(page.link_to(page.shape.tree.with_id(cause.node_id.as_deref()?)?));
    html! {
        section.why.(findings.first().map_or("quiet", |cause| look(cause.reason).1)) aria-label="Why" {
            @if let Some((first, others)) = findings.split_first() {
                (cause(first, page.here, &link))
                @if !others.is_empty() {
                    details { summary { (crate::output::count(others.len(), "more cause")) } @for other in others { (cause(other, page.here, &link)) } }
                }
            }
            @if !remedy.changed_templates.is_empty() {
                p { b { "Templates have changed since it stored them: " }
                    @for (index, change) in remedy.changed_templates.iter().enumerate() { @if index > 0 { ", " } (change.template) " (at " code { (change.field) } ")" }
                }
            }
            @for note in report.notes.iter().chain(&remedy.before_repair) { p.faint { (note) } }
            @if let Some(repair) = &remedy.repair { p.repair { "To repair it " (parts::command(repair)) } }
        }
    }
}

fn look(reason: Reason) -> (&'static str, &'static str) {
    match reason {
        Reason::Suspended => ("suspended", "waiting"),
        _ if !reason.is_finding() => ("running", "active"),
        _ if reason.is_wait() => ("pending", "waiting"),
        _ => ("failed", "bad"),
    }
}

/// `link` gives the address of a cause's step.
pub(super) fn cause(it: &Cause, here: Option<&Address>, link: &dyn Fn(&Cause) -> Option<String>) -> Markup {
    let (icon, tone) = look(it.reason);
    let other = it
        .workflow
        .as_ref()
        .and_then(|key| Some(here?.to(address::of_run(key.split_once('/')?.0, key.split_once('/')?.1))));
    let target = match &other {
        Some(other) => Some(other.clone().with("node", it.node_id.as_deref().unwrap_or_default()).to_string()),
        None => link(it).filter(|_| it.workflow.is_none()),
    };
    let about = Vec::from_iter(it.workflow.iter().chain(&it.node).map(String::as_str)).join(" ");
    html! {
        div.cause {
            (parts::icon(icon, tone, "Cause"))
            div {
                p.lead {
                    @if !about.is_empty() {
                        @if let Some(target) = target { a href=(target) { (about) } } @else { b { (about) } }
                        @if it.alike > 0 { " and " (parts::number(it.alike)) " more" } ": "
                    }
                    (it.summary)
                }
                @for detail in &it.details { p.detail { (detail) } }
                @if !it.log.is_empty() { pre.log.short data-follow { (it.log.join("\n")) } }
                @for behind in &it.because { (cause(behind, here, link)) }
                @if let Some(advice) = &it.advice { p.advice { "→ " (advice) } }
            }
        }
    }
}
