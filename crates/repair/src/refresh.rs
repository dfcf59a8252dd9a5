//! Puts the templates as they are now in place of those that a workflow has stored.

use argosy_core::config::Config;
use argosy_core::keys::annotation;
use argosy_core::{NodeKind, Step, Template, Workflow, WorkflowSpec};
use argosy_engine::join_specs;
use argosy_engine::library::{Library, LibraryKey};

use crate::calls::{Calls, step_name};
use crate::fates::{Fate, Fates};
use crate::{Refusal, Run, refuse, running_spec};

/// What a workflow's templates come from, as it is now.
#[derive(Clone, Debug, Default)]
pub struct Current {
    /// A WorkflowTemplate that it has not looked up is taken on trust, and cannot be refreshed from.
    pub library: Library,
    /// The `workflowSpec` of the CronWorkflow that made the workflow.
    pub cron: Option<WorkflowSpec>,
}

/// The workflow with the templates that a new run of it would get. Give it without its nodes, which would be copied.
///
/// What the stored spec has and its WorkflowTemplate lacks is kept, since it may come from the controller's defaults.
pub fn refreshed(workflow: &Workflow, current: &Current) -> Result<Workflow, Refusal> {
    let mut next = workflow.clone();
    if let Some(cron) =
        current.cron.as_ref().filter(|cron| !cron.templates.is_empty() && !next.spec.templates.is_empty())
    {
        let inherited = next.spec.templates.iter().filter(|old| cron.template(&old.name).is_none());
        next.spec.templates = cron.templates.iter().chain(inherited).cloned().collect();
    }
    if let Some(key) = next.spec.workflow_template_ref.as_ref().map(LibraryKey::from) {
        let Some(referenced) = current.library.get(&key) else { refuse!("{key} does not exist, or cannot be read") };
        let mut spec = running_spec(workflow).clone();
        spec.templates.edit().retain(|old| referenced.template(&old.name).is_none());
        let config =
            Config { workflow_defaults: Some(Workflow { spec, ..Workflow::default() }.into()), ..Config::default() };
        let joined = join_specs(&next.spec, Some(referenced), &config).map_err(Refusal::Other)?;
        next.status.get_or_insert_default().stored_workflow_template_spec = Some(Box::new(joined));
        next.metadata.annotations.remove(annotation::TEMPLATE_HASH);
    }
    if let Some(key) = current.library.missing(running_spec(&next)).first() {
        refuse!("{key} cannot be read");
    }
    let stored = current.library.stored_templates(running_spec(&next));
    next.status.get_or_insert_default().stored_templates = stored;
    Ok(next)
}

/// Nodes are found by their names, which say where their steps are. So kept work must be where it was.
pub(crate) fn check_fit(run: &Run<'_>, fates: &Fates) -> Result<(), Refusal> {
    let tree = &run.tree;
    if run.old.source.spec.entrypoint != run.new.source.spec.entrypoint
        && tree.roots().any(|root| !fates.is_dropped(root))
    {
        refuse!("its entrypoint has changed, so none of its work fits. Submit it anew");
    }
    for at in tree.all().filter(|&at| run.names.is_live[at] && !fates.is_dropped(at) && tree.call(at) == at) {
        let change = if fates[at] == Fate::Reopened && tree.kind(at) != NodeKind::StepGroup {
            (shape(&run.old, at) != shape(&run.new, at)).then_some("has another template, type or retryStrategy")
        } else {
            has_moved(run, fates, at).then_some("is in another group of steps")
        };
        if let Some(change) = change {
            let step = run.names.unique(tree, at);
            refuse!("{step} now {change}, so its work cannot be kept. Add --from {step} to run it again");
        }
    }
    Ok(())
}

/// All that decides which nodes a call gets.
fn shape(calls: &Calls<'_>, at: usize) -> impl PartialEq {
    let (spec, template) = (calls.source.spec, calls.templates[at]);
    let retries = |template: Option<&Template>| template.is_some_and(|template| template.retry_strategy.is_some());
    let is_retried = retries(template) || retries(spec.template_defaults.as_deref()) || spec.retry_strategy.is_some();
    let callee = |step: &Step| (step.template.clone(), step.template_ref.clone(), step.is_loop());
    (calls.steps[at].map(callee), template.and_then(Template::kind), is_retried)
}

fn has_moved(run: &Run<'_>, fates: &Fates, at: usize) -> bool {
    let tree = &run.tree;
    let Some(body) = tree.body(at).filter(|&body| tree.kind(body) == NodeKind::Steps && fates[body] == Fate::Reopened)
    else {
        return false;
    };
    let group = |calls: &Calls<'_>| {
        let name = step_name(tree, at)?;
        calls.templates[body]?.steps.iter().position(|group| group.0.iter().any(|step| step.name == name))
    };
    group(&run.new).is_some_and(|new| Some(new) != group(&run.old))
}
