//! The actions: their buttons, and for each a form that shows what it would do before it does.

use argosy_core::{NodeKind, NodeStatus, Phase};
use argosy_repair::{Plan, Wishes, does_work};
use maud::{Markup, html};

use super::frame::sentence;
use super::parts;
use super::run::{Page, VIEW};
use super::step::back;
use crate::output::quoted;
use crate::retry::text::KEPT_FAILED;
use crate::run::suspend;
use crate::ui::address::Address;
use crate::ui::runs::{Run, Source};
use crate::ui::{Site, actions};

const MOST_LISTED: usize = 50;

fn is_suspended(node: &NodeStatus) -> bool {
    node.kind == NodeKind::Suspend && node.phase == Phase::Running
}

/// The steps that wait for a person come before those that wait for a time.
fn suspended(page: &Page<'_>) -> Vec<usize> {
    let (tree, templates) = (&page.shape.tree, &page.shape.calls.templates);
    let mut waiting = Vec::from_iter(tree.all().filter(|&at| is_suspended(tree.nodes[at])));
    waiting
        .sort_by_key(|&at| templates[at].and_then(|it| it.suspend.as_ref()).is_some_and(|it| !it.duration.is_empty()));
    waiting
}

pub(super) fn buttons(page: &Page<'_>, here: &Address, is_going: bool) -> Markup {
    let (subject, form) = (page.shape.subject, |action: &str| here.only(&VIEW).with("action", action));
    let waiting =
        suspended(page).first().map(|&at| page.shape.tree.nodes[at]).filter(|_| subject.spec.suspend != Some(true));
    html! {
        div.actions {
            @if is_going {
                @if waiting.is_some() || subject.spec.suspend == Some(true) {
                    a.button.primary href=(form("resume").with("node", waiting.map_or("", |node| &node.id))) { "Resume…" }
                }
                a.button href=(form("stop")) { "Stop…" }
            } @else if subject.status.phase.is_unsuccessful() {
                a.button.primary[!page.shape.tree.nodes.is_empty()] href=(form("retry")) { "Retry…" }
            }
        }
    }
}

pub(super) fn step_buttons(page: &Page<'_>, here: &Address, at: usize, has_failed: bool) -> Markup {
    let tree = &page.shape.tree;
    let form = |action: &str, at: usize| back(here).with("node", &tree.nodes[at].id).with("action", action);
    let (last, has_ended) = (tree.last_attempt(at), page.shape.subject.status.phase.is_final());
    html! {
        @if page.may_act && has_ended {
            div.actions {
                a.button href=(form("from", at)) { "Run again from here…" }
                @if has_failed { a.button href=(form("skip", at)) { "Skip…" } }
            }
        } @else if page.may_act && is_suspended(tree.nodes[last]) {
            div.actions { a.button.primary href=(form("resume", last)) { "Resume…" } }
        }
    }
}

/// What is in one action's form.
struct Form {
    title: String,
    fields: Markup,
    preview: Markup,
    /// The button's text. There is none if the action cannot be carried out.
    confirm: Option<&'static str>,
}

pub(super) async fn panel(
    site: &Site,
    page: &Page<'_>,
    here: &Address,
    run: &Run,
    refusal: Option<anyhow::Error>,
) -> Markup {
    let Form { title, fields, preview, confirm } = match here.get("action") {
        "resume" => resume(page, here),
        "stop" => stop(page, here),
        _ => repair(site, page, here, run).await,
    };
    html! {
        h2 { (title) }
        form.action action=(here.without_query()) data-live {
            (parts::hidden_fields(&back(here).with("action", here.get("action")), &[]))
            input type="hidden" name="attempt" value=(actions::attempt(run));
            // Enter in a field presses the first button, which must not be the one that acts.
            button hidden { "Preview" }
            div.fields { (fields) }
            div #refusal { @if let Some(refusal) = &refusal { (parts::alert("bad", sentence(refusal))) } }
            div #preview { (preview) }
            div.actions.confirm {
                @if let Some(confirm) = confirm { button.primary formmethod="post" { (confirm) } }
                a.button href=(back(here)) { "Cancel" }
            }
        }
    }
}

fn check(here: &Address, name: &str, label: impl maud::Render) -> Markup {
    html! { label.check { input type="checkbox" name=(name) checked[!here.get(name).is_empty()]; span { (label) } } }
}

fn field(here: &Address, name: &str, label: impl maud::Render, hint: &str) -> Markup {
    html! { label.field { span { (label) } input type="text" name=(name) value=(here.get(name)) placeholder=(hint) autocomplete="off" spellcheck="false"; } }
}

fn steps(
    title: &str,
    class: &str,
    icon: (&str, &str),
    steps: impl ExactSizeIterator<Item = (String, String)>,
) -> Markup {
    let count = steps.len();
    html! {
        @if count > 0 {
            h3 { (title) " " span.faint { (parts::number(count)) } }
            ul.plan.(class) {
                @for (step, remark) in steps.take(MOST_LISTED) { li { (parts::icon(icon.0, icon.1, title)) b { (step) } " " span.faint { (remark) } } }
                @if count > MOST_LISTED { li.faint { "and " (parts::number(count - MOST_LISTED)) " more" } }
            }
        }
    }
}

fn resume(page: &Page<'_>, here: &Address) -> Form {
    let (shape, tree) = (page.shape, &page.shape.tree);
    let Some(at) = tree.with_id(here.get("node")) else {
        let preview = html! { p { "The workflow starts new steps again." } };
        return Form {
            title: "Resume the workflow".into(),
            fields: Markup::default(),
            preview,
            confirm: Some("Resume"),
        };
    };
    let node = tree.nodes[at];
    let fields = html! {
        @for question in suspend::questions(node) {
            @let name = format!("out.{}", question.name);
            @let value = here.values_under("out.").find(|(key, _)| key == question.name).map(|(_, value)| value).or(question.default).unwrap_or_default();
            label.field {
                span { (question.name) }
                @if let Some(description) = question.description { small { (description) } }
                @if question.choices.is_empty() { input type="text" name=(name) value=(value) autocomplete="off"; } @else {
                    select name=(name) { @for choice in &question.choices { option value=(choice) selected[*choice == value] { (choice) } } }
                }
            }
        }
    };
    let next =
        shape.calls.next_steps(tree, at).into_iter().map(|step| {
            (step.name.to_string(), step.when.get().map(|when| format!("when {when}")).unwrap_or_default())
        });
    let preview = match is_suspended(node) {
        true => html! {
            (steps("Comes next", "next", ("unreached", "quiet"), next))
            @for other in suspended(page).into_iter().filter(|&other| other != at).take(MOST_LISTED) {
                p.faint { "This waits too: " a href=(here.only(&VIEW).with("action", "resume").with("node", &tree.nodes[other].id)) { (shape.names.path(other)) } }
            }
        },
        false => parts::alert("quiet", "This step does not wait any more."),
    };
    Form {
        title: format!("Resume {}", shape.names.path(at)),
        fields,
        preview,
        confirm: is_suspended(node).then_some("Resume"),
    }
}

fn stop(page: &Page<'_>, here: &Address) -> Form {
    let (shape, tree) = (page.shape, &page.shape.tree);
    let at_work = Vec::from_iter(tree.all().filter(|&at| does_work(tree.kind(at)) && !tree.nodes[at].phase.is_final()));
    let is_at_once = !here.get("terminate").is_empty();
    if shape.subject.status.phase.is_final() {
        let preview = parts::alert("quiet", "It has ended.");
        return Form { title: "Stop the workflow".into(), fields: Markup::default(), preview, confirm: None };
    }
    let preview = html! {
        p { "No further step starts, and the workflow fails. " (if is_at_once { "Its exit handlers do not run." } else { "Its exit handlers still run." }) }
        (steps("Stop", "stopped", ("running", "active"), at_work.iter().map(|&at| (shape.names.path(at).to_owned(), String::new()))))
    };
    let confirm = Some(if is_at_once { "Terminate" } else { "Stop" });
    Form {
        title: "Stop the workflow".into(),
        fields: check(here, "terminate", "Terminate: leave the exit handlers out too"),
        preview,
        confirm,
    }
}

async fn repair(site: &Site, page: &Page<'_>, here: &Address, run: &Run) -> Form {
    let (shape, action) = (page.shape, here.get("action"));
    let at = shape.tree.with_id(here.get("node"));
    let name = at
        .map(|at| if here.get("step").is_empty() { shape.names.path(at) } else { here.get("step") })
        .unwrap_or_default();
    let item = at.and_then(|at| {
        shape.tree.attempts(at).find(|&item| argosy_repair::step_name(&shape.tree, item) == Some(here.get("step")))
    });
    let template = item.or(at).and_then(|at| shape.calls.templates[at]);
    let local = if let Source::Folder(local) = &run.found().source { Some(local) } else { None };
    let image = template.and_then(|it| it.container.as_ref().or(it.script.as_ref())?.get("image")?.as_str());
    let fields = html! {
        @if action == "skip" {
            p { "The run goes on as if it had succeeded. Give the outputs that later steps read." }
            @for name in template.into_iter().flat_map(|it| it.output_parameters()).map(|it| it.name.as_str()).chain(["result"]) {
                (field(here, &format!("out.{name}"), name, ""))
                @if here.get(&format!("out.{name}")).is_empty() { (check(here, &format!("empty.{name}"), html! { small { "It is empty" } })) }
            }
            @for artifact in template.into_iter().flat_map(|it| it.output_artifacts()) {
                (field(here, &format!("out.{}", artifact.name), artifact.name.as_str(), "The key of a file in the store"))
            }
        }
        @if local.is_none() {
            @if let Some(image) = image.filter(|_| action == "from") { (field(here, "image", "Another image", image)) }
            (check(here, "refresh", "Take the templates as they are now"))
        }
        details {
            summary { "More" }
            @for parameter in shape.calls.source.spec.parameters() {
                (field(here, &format!("parameter.{}", parameter.name), html! { "Parameter " (parameter.name) }, parameter.value.as_deref().unwrap_or_default()))
            }
            (check(here, "force", "Go on although files of a kept step are gone"))
        }
    };
    let outcome = async {
        let wishes = actions::wishes(run, here)?;
        anyhow::Ok((actions::preview(site, run, &wishes).await?, wishes))
    };
    let (title, confirm) = match action {
        "skip" => (format!("Skip {name}"), "Skip and go on"),
        "from" => (format!("Run again from {name}"), "Run again"),
        _ => ("Retry the failed steps".to_owned(), "Retry"),
    };
    let (preview, is_possible) = match (outcome.await, local) {
        (Err(error), _) => (parts::alert("bad", sentence(&error)), false),
        (Ok((plan, wishes)), None) => (
            html! { (show(&plan)) p { (parts::command(&command(&format!("argosy retry {}", shape.subject.as_argument()), &wishes))) } },
            true,
        ),
        (Ok((plan, wishes)), Some(local)) => {
            let preview = html! {
                (show(&plan))
                p.faint { "A step whose template or program has changed runs again too." }
                @if !local.takes_repairs() {
                    p { "The command that made this run has ended, so add this to it:" } p { (parts::command(&command("--resume", &wishes))) }
                }
            };
            (preview, local.takes_repairs())
        }
    };
    Form { title, fields, preview, confirm: is_possible.then_some(confirm) }
}

fn show(plan: &Plan) -> Markup {
    let row = |step: &String, remark: String| (step.clone(), plan.remark(step, remark));
    html! {
        (steps("Skip", "skipped", ("passed", "waiting"), plan.skipped.iter().map(|skip| row(&skip.step, skip.remark()))))
        (steps("Run again", "again", ("running", "active"), plan.run_again.iter().map(|rerun| row(&rerun.step, rerun.remark()))))
        (steps("Run for the first time, if reached", "later", ("unreached", "quiet"), plan.not_reached.iter().map(|step| row(step, String::new()))))
        (steps("Keep", "kept", ("succeeded", "good"), plan.kept.iter().map(|step| (step.clone(), String::new()))))
        (steps(KEPT_FAILED, "failed", ("failed", "bad"), plan.kept_failed.iter().map(|step| (step.clone(), String::new()))))
        @for note in &plan.notes { p.faint { (note) } }
    }
}

/// The command that does the same.
fn command(start: &str, wishes: &Wishes) -> String {
    let pairs = |list: &[(String, String)]| Vec::from_iter(list.iter().map(|(name, value)| format!("{name}={value}")));
    let flags = [
        ("--skip", wishes.skip.clone()),
        ("--output", pairs(&wishes.outputs)),
        ("--from", wishes.from.clone()),
        ("--image", pairs(&wishes.images)),
        ("-p", pairs(&wishes.parameters)),
    ];
    let words =
        flags.iter().flat_map(|(flag, values)| values.iter().map(move |value| format!(" {flag} {}", quoted(value))));
    let switches = [(wishes.refreshes_templates, " --refresh-templates"), (wishes.is_forced, " --force")];
    words
        .chain(switches.into_iter().filter(|(is_on, _)| *is_on).map(|(_, flag)| flag.to_owned()))
        .fold(start.to_owned(), |all, word| all + &word)
}
