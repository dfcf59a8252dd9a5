//! The CronWorkflows, and for each what `argosy why` says of it and of its ticks.

use anyhow::Result;
use argosy_core::Phase;
use argosy_cron_controller::Cron;
use argosy_engine::schedule::{self, Fate};
use argosy_runtime::{ApiRequest, Object};
use axum::response::Response;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use maud::{Markup, html};

use super::frame::Frame;
use super::parts::{self, PAGE_ROWS};
use super::why;
use crate::cron::tick::Tick;
use crate::cron::{CRONS, Controller, CronView};
use crate::output::{self, Tone};
use crate::ui::Site;
use crate::ui::address::{self, Address};
use crate::ui::index::Key;
use crate::why::Cause;
use crate::why::cron::{CronReport, gather};

pub(in crate::ui) async fn list(site: &Site, here: &Address) -> Response {
    let mut frame = Frame::new(site, here, "crons", "");
    frame.every = 5_000;
    let crons = match read(site, &here.get("q").to_lowercase()).await {
        Ok(crons) => crons,
        Err(error) => return frame.trouble(&error),
    };
    let (shown, pager) = parts::paged(&crons, PAGE_ROWS, here, "page");
    let content = html! {
        main.sheet #crons {
            header.title { h1 { "CronWorkflows" } }
            div.tools { (parts::search(here, "q", "Search names")) }
            @if shown.is_empty() {
                (parts::empty("There is no such CronWorkflow", html! { "One appears here once you create it, as with " code { "argo cron create" } "." }))
            } @else {
                table.rows {
                    thead { tr { th { "Name" } th { "Namespace" } th { "Schedule" } th { "Last tick" } th { "Next tick" } } }
                    tbody { @for view in shown { (row(here, view)) } }
                }
                (pager)
            }
        }
    };
    frame.around("CronWorkflows", content)
}

async fn read(site: &Site, search: &str) -> Result<Vec<CronView>> {
    let (cluster, mut crons) = (site.cluster()?, Vec::new());
    let take = |object: Object| {
        crons.extend(object.header.name.contains(search.trim()).then(|| Cron::read(&object.body).ok()).flatten())
    };
    cluster.each(&ApiRequest::list(CRONS, &site.index.link().namespace), take).await?;
    // The controller's zone counts only for a schedule that names none.
    let zone = match crons.iter().find(|cron| cron.object.spec.as_ref().is_some_and(|spec| spec.timezone.is_empty())) {
        Some(cron) => {
            Controller::find(&cluster, &cron.object.metadata, site.asking.store.controller_namespace.as_deref())
                .await
                .zone()
        }
        None => TimeZone::UTC,
    };
    Ok(crons.into_iter().map(|cron| CronView::new(cron, &zone)).collect())
}

fn row(here: &Address, view: &CronView) -> Markup {
    let (namespace, name) = (view.metadata.namespace.as_str(), view.metadata.name.as_str());
    let last = view.log.iter().next_back().map(|(time, _)| view.tick(time));
    html! {
        tr id={ "cron/" (namespace) "/" (name) } {
            td.name { a.whole href=(here.to(address::of_object("crons", namespace, name))) data-item { (name) } }
            td.faint { (namespace) }
            td { code { (output::some_of(&Vec::from_iter(schedule::texts(&view.spec).map(String::from)))) } " " small { (view.zone_name()) } }
            td { @if let Some(tick) = &last { (mark(tick)) (tick.date()) } }
            td {
                @match &view.timetable {
                    Err(problem) => span title=(problem) { (parts::labelled("error", "bad", "Not valid")) },
                    Ok(_) if view.spec.suspend == Some(true) => (parts::labelled("suspended", "waiting", "Suspended")),
                    Ok(_) if view.status.phase == "Stopped" => (parts::labelled("skipped", "quiet", "Stopped")),
                    Ok(timetable) => (timetable.next_after(Timestamp::now()).map_or_else(|| "never".to_owned(), |next| view.tick(next).date())),
                }
            }
        }
    }
}

fn mark(tick: &Tick) -> Markup {
    match tick.state {
        Some(Fate::Succeeded) => parts::phase_icon(Phase::Succeeded),
        Some(Fate::Running) => parts::phase_icon(Phase::Running),
        Some(Fate::Queued | Fate::QueuedAgain) => parts::phase_icon(Phase::Pending),
        _ if tick.is_lost() => parts::icon("error", "bad", "Missed"),
        _ if tick.repair.is_some() => parts::phase_icon(Phase::Failed),
        _ => parts::phase_icon(Phase::Skipped),
    }
}

pub(in crate::ui) async fn page(site: &Site, here: &Address, (namespace, name): &Key) -> Response {
    let mut frame = Frame::new(site, here, "crons", "");
    frame.every = 3_000;
    let report = match async { gather(&site.cluster()?, namespace, name, Some(&site.asking)).await }.await {
        Ok(report) => report,
        Err(error) => return frame.trouble(&error),
    };
    let (state, tone) = report.state();
    let (icon, tone) = match tone {
        Tone::Good => ("succeeded", "good"),
        Tone::Warning => ("pending", "waiting"),
        _ => ("error", "bad"),
    };
    let content = html! {
        main.sheet id={ "cron/" (namespace) "/" (name) } {
            nav.crumbs aria-label="Where" { a href=(here.to("crons")) { "CronWorkflows" } span.faint { (namespace) } }
            header.title {
                h1 { (name) }
                (parts::labelled(icon, tone, &(state[..1].to_uppercase() + &state[1..])))
                div.actions { a.button href=(here.to("").with("namespace", namespace).with("q", name)) { "All its runs" } }
            }
            div.summary {
                span { "Schedule " code { b { (output::some_of(&report.schedules)) } } " in " (report.timezone) }
                span { "Concurrency " b { (report.concurrency_policy) } }
            }
            div #why { (causes(here, &report, tone)) }
            div.columns {
                section #past {
                    h2 { "Past ticks" }
                    @if report.recent.is_empty() && report.due.is_empty() { p.faint { "None has come yet." } } @else {
                        table.rows { tbody {
                            @for tick in report.due.iter().rev() { tr { td { (parts::phase_icon(Phase::Pending)) (tick.date()) } td colspan="2" { "has not fired" } } }
                            @for tick in report.recent.iter().rev() { (past(here, namespace, tick)) }
                        } }
                    }
                    @if let Some(backfill) = &report.backfill {
                        h2 { "Backfill" }
                        p { (backfill.first.date()) " to " (backfill.last.date()) ": " b { (backfill.tally) } }
                        @if let Some(waiting) = &backfill.waiting { p.faint { "It waits: " (waiting) } }
                        @if !backfill.failed.is_empty() { table.rows { tbody { @for tick in backfill.failed.iter().take(PAGE_ROWS) { (past(here, namespace, tick)) } } } }
                    }
                }
                section #next {
                    h2 { "Next ticks" }
                    @if report.next.is_empty() { p.faint { "There will be none." } } @else {
                        table.rows { tbody {
                            @for tick in &report.next {
                                tr { td { (parts::icon("unreached", "quiet", "To come")) (tick.date()) } td.end.faint { "in " (output::duration(tick.time.duration_since(Timestamp::now()))) } }
                            }
                        } }
                    }
                }
            }
        }
    };
    frame.around(name, content)
}

fn past(here: &Address, namespace: &str, tick: &Tick) -> Markup {
    html! {
        tr {
            td.date { (mark(tick)) (tick.date()) }
            td { (tick.words()) @if let Some(number) = tick.backfill { " " small { "backfill " (number) } } }
            td.name { @if let Some(name) = &tick.workflow { a.whole href=(here.to(address::of_run(namespace, name))) data-item { (name) } } }
        }
    }
}

fn causes(here: &Address, report: &CronReport, tone: &str) -> Markup {
    let workflows = [("It waits for ", &report.blocker), ("Its latest failure is ", &report.latest_failure)];
    let workflows = Vec::from_iter(workflows.into_iter().filter_map(|(title, report)| Some((title, report.as_ref()?))));
    html! {
        @if !report.causes.is_empty() || !report.notes.is_empty() {
            section.why.(tone) aria-label="Why" {
                @for cause in &report.causes {
                    div.cause {
                        @if cause.is_wait() { (parts::icon("pending", "waiting", "Cause")) } @else { (parts::icon("failed", "bad", "Cause")) }
                        div {
                            p.lead { (cause.summary) }
                            @for detail in &cause.details { p.detail { (detail) } }
                            @if let Some(repair) = &cause.repair { p { (parts::command(repair)) } }
                        }
                    }
                }
                @for (title, workflow) in workflows {
                    @let page = here.to(address::of_run(&workflow.namespace, &workflow.name));
                    @let link = |cause: &Cause| Some(page.clone().with("node", cause.node_id.as_ref()?).to_string());
                    details { summary { (title) (workflow.name) } @for cause in workflow.causes.iter().take(3) { (why::cause(cause, Some(here), &link)) } }
                }
                @for note in &report.notes { p.faint { (note) } }
            }
        }
    }
}
