//! The install: what `argosy doctor` and `argosy shards` say, and the worker pools.

use std::collections::BTreeMap;

use anyhow::Result;
use argosy_core::keys::label;
use argosy_core::layout::container::MAIN;
use argosy_pods::observed::PodPhase;
use argosy_runtime::{ApiRequest, Resource};
use axum::response::Response;
use maud::{Markup, html};

use super::frame::{Frame, sentence};
use super::parts;
use crate::cluster::Cluster;
use crate::cluster::install::SeveralInstalls;
use crate::cluster::pod::Pod;
use crate::doctor::{self, Status};
use crate::shards;
use crate::ui::Site;
use crate::ui::address::Address;

const MOST_DETAILS: usize = 50;
/// The key in the address that names the install, on a cluster that has several.
const CHOSEN: &str = "namespace";

pub(in crate::ui) fn page(site: &Site, here: &Address) -> Response {
    let part = |name| here.to(name).with(CHOSEN, here.get(CHOSEN));
    let content = html! {
        main.sheet #install {
            header.title { h1 { "Install" } }
            (parts::later(&part("shards"), 5_000, "Reading the replicas…"))
            (parts::later(&part("doctor"), 60_000, "Running the checks of argosy doctor…"))
        }
    };
    Frame::new(site, here, "install", "").around("Install", content)
}

/// `-n` names the workflows' namespace here, so the install is looked for by itself.
fn cluster(site: &Site, here: &Address) -> Result<Cluster> {
    let chosen = Some(here.get(CHOSEN)).filter(|name| !name.is_empty());
    Ok(site.cluster()?.in_namespace(chosen.or(site.asking.store.controller_namespace.as_deref()).unwrap_or_default()))
}

fn or_alert(here: &Address, outcome: Result<Markup>) -> Markup {
    outcome.unwrap_or_else(|error| match error.downcast_ref() {
        Some(SeveralInstalls(namespaces)) => html! {
            p.faint { "Controllers are installed in several namespaces. Choose one." }
            nav.chips { @for name in namespaces { a href=(here.to("install").with(CHOSEN, name)) { (name) } } }
        },
        None => parts::alert("bad", sentence(&error)),
    })
}

pub(in crate::ui) async fn findings(site: &Site, here: &Address) -> Markup {
    let report = async { doctor::examine_for_page(&cluster(site, here)?, &site.asking.store).await }.await;
    let mark = |status| match status {
        Status::Problem => parts::icon("failed", "bad", "Problem"),
        Status::Warning => parts::icon("error", "waiting", "Warning"),
        Status::Unknown => parts::icon("unreached", "waiting", "Not checked"),
        Status::Note => parts::icon("note", "active", "Note"),
        Status::Ok => parts::icon("succeeded", "good", "Good"),
    };
    let checks = report.map(|report| html! {
        p.faint { "Namespace " (report.namespace) ", Kubernetes " (report.kubernetes) ". " (report.total()) "." }
        @for section in &report.sections {
            section.checks {
                h3 { (section.name) }
                div {
                    @for check in &section.checks {
                        div.cause { (mark(check.status)) div {
                            p { (check.summary) }
                            @for detail in check.details.iter().take(MOST_DETAILS) { p.detail { (detail) } }
                            @if check.details.len() > MOST_DETAILS { p.detail { "and " (check.details.len() - MOST_DETAILS) " more" } }
                            @if let Some(advice) = &check.advice { p.advice { "→ " (advice) } }
                        } }
                    }
                }
            }
        }
    });
    html! { h2 { "Findings" } (or_alert(here, checks)) }
}

pub(in crate::ui) async fn replicas_and_workers(site: &Site, here: &Address) -> Markup {
    html! {
        h2 { "Replicas and shards" } (or_alert(here, replicas(site, here).await))
        h2 { "Worker pools" } (or_alert(here, workers(site).await))
    }
}

async fn replicas(site: &Site, here: &Address) -> Result<Markup> {
    let report = shards::read(&cluster(site, here)?, None).await?;
    Ok(html! {
        @for problem in &report.problems { (parts::alert("bad", problem)) }
        @if let Some(holder) = &report.alone { p { (holder) " runs alone, and does all the work." } }
        @if !report.groups.is_empty() {
            table.rows #shards {
                thead { tr { th { "Group" } th { "Replica" } th { "State" } th { "Version" } th.end { "Events/s" } th.end { "Objects" } th { "Buckets" } } }
                tbody {
                    @for (group, replica) in report.groups.iter().flat_map(|group| group.replicas.iter().map(move |replica| (group, replica))) {
                        tr {
                            td { b { (group.group) } @if !group.namespaces.is_empty() { small.below { (group.namespaces.join(", ")) } } }
                            td { (replica.name) }
                            td { (format!("{:?}", replica.state)) }
                            td.faint { (replica.version) }
                            td.end { (format!("{:.1}", replica.load.events)) }
                            td.end { (replica.load.objects.round()) }
                            td title=(replica.buckets) {
                                span.buckets aria-hidden="true" { @for bucket in 0..argosy_core::names::BUCKETS { i.held[replica.buckets.contains(bucket)] {} } }
                                " " (replica.buckets.iter().count())
                            }
                        }
                    }
                }
            }
        }
    })
}

async fn workers(site: &Site) -> Result<Markup> {
    let list =
        ApiRequest::list(Resource::PODS, &site.index.link().namespace).query("labelSelector", label::WORKER_POOL);
    let pods = site.cluster()?.items::<Pod>(&list).await?;
    let mut pools = BTreeMap::<_, Vec<&Pod>>::new();
    for pod in &pods {
        pools
            .entry((pod.metadata.namespace.as_str(), pod.metadata.labels.text(label::WORKER_POOL)))
            .or_default()
            .push(pod);
    }
    Ok(html! {
        @if pools.is_empty() { p.faint { "No worker is up. A pool starts when a step asks for it, and goes when it has been idle for a while." } } @else {
            table.rows #pools {
                thead { tr { th { "Pool" } th { "Namespace" } th { "Image" } th.end { "Running" } th.end { "Starting" } th { "Trouble" } th.end { "Oldest" } } }
                tbody {
                    @for ((namespace, name), workers) in &pools {
                        tr {
                            td { b { (name.unwrap_or_default()) } }
                            td.faint { (namespace) }
                            td { (workers[0].containers().find(|it| it.name == MAIN).map_or("", |it| &it.image)) }
                            @for phase in [PodPhase::Running, PodPhase::Pending] { td.end { (workers.iter().filter(|it| it.status.phase == phase).count()) } }
                            td.reason { @if let Some(obstacle) = workers.iter().find_map(|it| it.obstacle()) { (obstacle) ": " (obstacle.message()) } }
                            td.end.faint { (parts::ago(workers.iter().map(|it| it.metadata.creation_timestamp).min().unwrap_or_default())) }
                        }
                    }
                }
            }
        }
    })
}
