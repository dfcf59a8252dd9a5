//! The command that would repair a run.

use argosy_core::{Phase, Workflow, WorkflowStatus};
use argosy_repair::{Current, Names, Refusal, Tree, Wishes};
use jiff::Timestamp;
use serde::Serialize;

use super::changes::{Change, changes};
use super::report::{Cause, Reason};
use super::subject::Subject;
use crate::cluster::Cluster;
use crate::output::quoted;

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Remedy {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub changed_templates: Vec<Change>,
    /// What must be done first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before_repair: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repair: Option<String>,
    /// The command that goes on without the failed step.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skip: Option<String>,
}

impl Remedy {
    /// `tries` says whether to work the repairs out, to see if they would be refused. That takes seconds in the largest runs.
    pub(super) async fn find(
        cluster: &Cluster,
        subject: &Subject,
        tree: &Tree<'_>,
        causes: &[Cause],
        tries: bool,
    ) -> Self {
        let status = &subject.status;
        if status.phase == Phase::Succeeded {
            return Self::default();
        }
        let (current, _) = cluster.current_templates(&subject.metadata, &Vec::from_iter(subject.specs())).await;
        let stored = WorkflowStatus {
            stored_templates: status.stored_templates.clone(),
            stored_workflow_template_spec: status.stored_workflow_template_spec.clone(),
            ..WorkflowStatus::default()
        };
        let mut remedy =
            Self { changed_templates: changes(&workflow_of(subject, stored), &current), ..Self::default() };
        remedy.choose(subject, tree, causes, &current, tries);
        remedy
    }

    fn choose(&mut self, subject: &Subject, tree: &Tree<'_>, causes: &[Cause], current: &Current, tries: bool) {
        let workflow = subject.as_argument();
        let is_invalid = causes.iter().any(|cause| cause.reason == Reason::InvalidSpec);
        let refreshes_templates = !self.changed_templates.is_empty() || is_invalid && !current.library.is_empty();
        let retry = format!("argosy retry {workflow}{}", if refreshes_templates { " --refresh-templates" } else { "" });
        let step = |cause: &Cause| {
            let at = tree.with_id(cause.node_id.as_deref()?)?;
            Some(Names::new(&subject.metadata, tree).unique(tree, at))
        };
        if subject.is_archived {
            self.repair =
                Some(format!("argo archive resubmit {} -n {}", subject.metadata.uid, subject.metadata.namespace));
        } else if !subject.status.phase.is_final() {
            let stuck = causes.iter().find(|cause| cause.reason == Reason::ImagePull).and_then(step);
            let image = |step: String| {
                if refreshes_templates { String::new() } else { format!(" --image {}=IMAGE", quoted(&step)) }
            };
            self.repair =
                stuck.map(|step| format!("argo stop {workflow}; argo wait {workflow}; {retry}{}", image(step)));
        } else if !is_invalid || refreshes_templates {
            self.repair = Some(retry.clone());
            if !tries {
                return;
            }
            let refusal = |skip: Vec<String>| {
                let wishes = Wishes { skip, refreshes_templates, ..Wishes::default() };
                argosy_repair::repair(workflow_of(subject, subject.status.clone()), &wishes, current, Timestamp::now())
                    .err()
            };
            self.before_repair = refusal(Vec::new())
                .filter(|_| !subject.lacks_nodes)
                .map(|refusal| format!("A retry is refused for now: {refusal}"));
            let failed = causes.iter().find(|cause| cause.reason != Reason::Stopped && cause.node_id.is_some());
            let failed = failed.and_then(step).filter(|step| subject.metadata.name != **step);
            self.skip = failed.and_then(|step| {
                let command = format!("{retry} --skip {}", quoted(&step));
                match refusal(vec![step]) {
                    Some(Refusal::MissingOutputs { flags, .. }) => Some(format!("{command} {flags}")),
                    Some(Refusal::Other(_)) => None,
                    None => Some(command),
                }
            });
        }
    }
}

fn workflow_of(subject: &Subject, status: WorkflowStatus) -> Workflow {
    Workflow {
        metadata: subject.metadata.clone(),
        spec: subject.spec.clone(),
        status: Some(status),
        ..Workflow::default()
    }
}
