//! `-o html`: a run as one file that needs no server.

use argosy_core::{NodeKind, Workflow};
use argosy_repair::Tree;
use maud::{DOCTYPE, PreEscaped, html};

use super::graph;
use super::pages::parts::{self, badge};
use super::pages::run::{Page, facts, steps_in_order};
use super::pages::{self, SCRIPT, STYLE};
use super::runs::Shape;
use crate::run::LocalRun;
use crate::why::{self, Report, Subject};

/// The steps that have not succeeded come first.
const MOST_STEPS: usize = 1_000;
const LOG_LINES: usize = 200;
const POLICY: &str = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'";

/// For a local run, whose folder has its logs, or for a simulation.
pub(crate) fn export_offline(workflow: Workflow, folder: Option<&LocalRun>) -> String {
    let subject = Subject::new(workflow);
    let mut report = why::explain_offline(&subject, &Tree::new(&subject.status.nodes), folder);
    report.notes.extend(
        folder.is_none().then(|| "This is a simulation. No step has run, and the times are not real.".to_owned()),
    );
    export(&subject, &report, folder)
}

pub(crate) fn export(subject: &Subject, report: &Report, folder: Option<&LocalRun>) -> String {
    let shape = Shape::new(subject);
    let page = Page { shape: &shape, here: None, may_act: false };
    let steps = steps_in_order(&shape, shape.tree.all().filter(|&at| pages::steps::is_call(&shape, at)));
    let log = |at: usize| {
        let node = shape.tree.nodes[shape.tree.last_attempt(at)];
        let tail = folder.filter(|_| node.kind == NodeKind::Pod)?.tail(&subject.pod_name(node), LOG_LINES).ok()?;
        (!tail.lines.is_empty()).then(|| html! { h3 { "Log" } (pages::log::lines(&tail, "")) })
    };
    let file = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                title { (subject.metadata.name) " · Argosy" }
                style { (PreEscaped(STYLE)) }
            }
            body.file {
                (parts::symbols())
                main.sheet {
                    header.title { h1 { (subject.metadata.name) } (badge(report.phase)) }
                    (facts(&page))
                    (pages::why::report(&page, report))
                    h2 { "Graph" }
                    (graph::view(&page))
                    (pages::timeline::view(&page))
                    h2 { "Steps" }
                    @for &at in steps.iter().take(MOST_STEPS) {
                        details.step id={ "n-" (shape.tree.nodes[at].id) } {
                            summary { (parts::node_icon(shape.tree.nodes[at])) " " (shape.names.path(at)) }
                            (pages::step::details(&page, at))
                            @if let Some(log) = log(at) { (log) }
                        }
                    }
                    @if steps.len() > MOST_STEPS { p.faint { (parts::number(steps.len() - MOST_STEPS)) " more steps are left out." } }
                }
                script { (PreEscaped(SCRIPT)) }
            }
        }
    };
    file.into_string() + "\n"
}
