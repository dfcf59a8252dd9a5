//! A step's log: live, or from the archive, and searched from its beginning.

use std::io::BufWriter;

use anyhow::{Context, Result};
use argosy_core::layout::container::MAIN;
use axum::response::Response;
use maud::{Markup, html};

use super::frame::sentence;
use super::parts;
use super::run::Page;
use crate::logs::source::{self, Sink};
use crate::logs::tail::Tail;
use crate::ui::address::Address;
use crate::ui::runs::{Run, Source};
use crate::ui::{Site, download};

const MOST_LINES: usize = 2_000;
const LONGEST_LINE: usize = 4_000;

/// `at` is the node of a pod.
pub(super) fn section(page: &Page<'_>, here: &Address, at: usize) -> Markup {
    let (node, template) = (page.shape.tree.nodes[at], page.shape.calls.templates[at]);
    let mut containers = template.map_or_else(|| vec![MAIN], |template| template.main_containers());
    let others = template.into_iter().flat_map(|template| template.init_containers.iter().chain(&template.sidecars));
    let in_pod = page.shape.subject.pod(node).into_iter().flat_map(|pod| pod.containers()).map(|it| it.name.as_str());
    for name in others.filter_map(|container| container.get("name")?.as_str()).chain(in_pod) {
        containers.extend((!containers.contains(&name)).then_some(name));
    }
    let picked = page.shape.tree.with_id(here.get("node")).map(|it| page.shape.tree.nodes[it].display_name.as_str());
    let members = page.shape.tree.contents[at].iter().map(|&it| page.shape.tree.nodes[it]);
    let failed = members
        .filter(|it| it.phase.is_unsuccessful())
        .min_by_key(|it| it.finished_at)
        .map(|it| it.display_name.as_str());
    let chosen =
        [Some(here.get("container")), picked, failed].into_iter().flatten().find(|name| containers.contains(name));
    let chosen = chosen.or(containers.first().copied()).unwrap_or(MAIN);
    let source = here.part("log").with("node", &node.id).with("container", chosen).with("log", here.get("log"));
    html! {
        h3 { "Log" }
        div.tools {
            (parts::search(here, "log", "Search the log"))
            @if containers.len() > 1 {
                nav.chips aria-label="Container" {
                    @for name in &containers { a href=(here.clone().with("container", name)) aria-current=[(*name == chosen).then_some("true")] { (name) } }
                }
            }
        }
        (parts::later(&source, if node.phase.is_final() { 0 } else { 1_000 }, "Reading the log…"))
    }
}

pub(in crate::ui) async fn part(site: &Site, here: &Address, run: &Run) -> Markup {
    let search = here.get("log");
    let mut tail = Tail::new(MOST_LINES, search);
    let whole = here.part("whole-log").with("node", here.get("node")).with("container", here.get("container"));
    match read(&mut tail, site, here, run).await {
        Ok(_) if tail.lines.is_empty() => {
            html! { p.faint { (if search.is_empty() { "It has printed nothing." } else { "No line has that." }) } }
        }
        Ok(is_archived) => html! {
            (lines(&tail, search))
            p.faint { @if is_archived { "This is the archived log. " } a href=(whole) data-download { "Save the whole log" } }
        },
        Err(error) => parts::alert("quiet", sentence(&error)),
    }
}

/// The log as it was printed, for the browser to download.
pub(in crate::ui) async fn whole(site: &Site, here: &Address, run: &Run) -> Result<Response> {
    let mut log = BufWriter::new(tempfile::tempfile()?);
    read(&mut log, site, here, run).await?;
    let pod = run.found().subject.pod_name(run.node(here.get("node"))?);
    download::of(&format!("{pod}-{}.log", here.get("container")), log.into_inner()?)
}

/// Says whether it came from the archive.
async fn read(sink: &mut impl Sink, site: &Site, here: &Address, run: &Run) -> Result<bool> {
    let (subject, node, container) = (&run.found().subject, run.node(here.get("node"))?, here.get("container"));
    let cluster = match &run.found().source {
        Source::Folder(local) => {
            return Ok(local.read_log(sink, &subject.pod_name(node), container).map(|()| false)?);
        }
        Source::Cluster(cluster) => cluster,
    };
    let found = source::read(sink, cluster, subject, node, container, site.asking.log_store.as_deref())
        .await
        .context("the log cannot be read")?;
    let absence = match (node.phase.is_final(), node.host_node_name.is_empty()) {
        (false, _) => "it has yet to start",
        (true, true) => "it never ran, so it has no log",
        (true, false) => "its pod is gone, and its log with it. archiveLogs would keep that",
    };
    Ok(found.context(absence)? == source::Source::Archive)
}

pub(in crate::ui) fn lines(tail: &Tail, search: &str) -> Markup {
    let search = search.to_ascii_lowercase();
    let line = |line: &str| {
        // Of a long line, it shows the part that has the match.
        let start = line.to_ascii_lowercase().find(&search).filter(|at| at + search.len() > LONGEST_LINE);
        let line = start
            .map_or(line.to_owned(), |at| format!("…{}", &line[line.floor_char_boundary(at.saturating_sub(80))..]));
        let line = console::truncate_str(&line, LONGEST_LINE, "…");
        let lower = line.to_ascii_lowercase();
        let mut from = 0;
        let found = lower.match_indices(&search).filter(|_| !search.is_empty());
        let pieces =
            Vec::from_iter(found.map(|(at, it)| (std::mem::replace(&mut from, at + it.len())..at, at..at + it.len())));
        html! { @for (before, found) in pieces { (line[before]) mark { (line[found]) } } (line[from..]) "\n" }
    };
    html! {
        @if tail.is_cut { p.faint { "These are the last " (parts::number(tail.lines.len())) " lines. A search goes through all." } }
        pre.log data-follow tabindex="0" { @for text in &tail.lines { (line(text)) } }
    }
}
