//! Goes through the cluster's templates, CronWorkflows and workflows, a page at a time, for what Argosy would do
//! differently. Only the templates are kept, since the rest refer to them.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use argosy_core::config::Config;
use argosy_core::keys::label;
use argosy_core::{
    ClusterWorkflowTemplate, CronWorkflow, CustomResource, ExecutorConfig, ObjectMeta, Workflow, WorkflowSpec,
    WorkflowTemplate,
};
use argosy_engine::library::{Library, LibraryKey};
use argosy_engine::validate::{Problem, unsupported, validate_cron, validate_template, validate_workflow};
use argosy_runtime::{ApiRequest, Object, Resource, decode};
use indicatif::ProgressBar;

use super::Install;
use super::differences::{self, Difference, INVALID, REFUSED, UNSUPPORTED};
use super::report::{Check, Status};
use super::rights::Account;
use crate::cluster::Cluster;
use crate::cluster::install::instance_selector;
use crate::output;

/// The most places that are listed for one difference. Further ones are only counted.
const MAX_PLACES: usize = 1000;

#[derive(Default)]
pub(super) struct Survey {
    /// Those that unfinished workflows and active CronWorkflows run pods as.
    pub accounts: BTreeSet<Account>,
    config: Config,
    cluster_templates: Library,
    /// By namespace. Each has the cluster's templates too.
    libraries: BTreeMap<String, Library>,
    /// Hashes of the workflows' specs, so that a thousand runs of one count once.
    spec_hashes: HashSet<u64>,
    hasher: RandomState,
    counts: BTreeMap<&'static str, usize>,
    found: BTreeMap<Difference, (usize, Vec<String>)>,
    gaps: Vec<Check>,
}

pub(super) async fn take(cluster: &Cluster, install: &Install, given: &[String], progress: &ProgressBar) -> Survey {
    let mut survey = Survey { config: install.config.clone().unwrap_or_default(), ..Survey::default() };
    // Which fields may go with a reference also depends on the controller's environment.
    survey.config.workflow_restrictions = None;
    let served = [install.managed_namespace().unwrap_or_default().to_owned()];
    let lister = Lister { cluster, progress, namespaces: if given.is_empty() { &served } else { given } };
    let (mut templates, selector) = (Vec::new(), instance_selector(install.instance()));
    // A reference finds a template of any instanceID.
    let mut keep = |survey: &mut Survey, kind, object: &Object| {
        let Some(WorkflowTemplate { mut metadata, spec, .. }) = survey.decoded(kind, object) else { return };
        metadata.unknown.clear();
        let spec = Arc::new(spec);
        survey.add_to_library(&metadata, spec.clone());
        templates.push((kind, metadata, spec));
    };
    lister.each::<ClusterWorkflowTemplate>(&mut survey, "", &mut keep).await;
    lister.each::<WorkflowTemplate>(&mut survey, "", &mut keep).await;
    for (kind, metadata, spec) in templates {
        let problems = validate_template(&metadata, &spec, survey.library(&metadata), &survey.config);
        survey.judge(kind, &metadata, &spec, problems);
    }
    lister.each::<CronWorkflow>(&mut survey, &selector, Survey::cron).await;
    lister.each::<Workflow>(&mut survey, &selector, Survey::workflow).await;
    survey
}

struct Lister<'a> {
    cluster: &'a Cluster,
    progress: &'a ProgressBar,
    /// An empty one means all.
    namespaces: &'a [String],
}

impl Lister<'_> {
    async fn each<R: CustomResource>(
        &self,
        survey: &mut Survey,
        selector: &str,
        mut take: impl FnMut(&mut Survey, &'static str, &Object) + Send,
    ) {
        let (whole, progress) = ([String::new()], self.progress);
        for namespace in if R::NAMESPACED { self.namespaces } else { &whole } {
            let request = ApiRequest::list(Resource::of::<R>(), namespace).query("labelSelector", selector);
            let listed = self.cluster.each(&request, |object| {
                let count = survey.counts.entry(R::KIND).or_default();
                *count += 1;
                progress.set_message(format!("Looking at {}", output::count(*count, R::KIND)));
                take(survey, R::KIND, &object);
            });
            // The section on CRDs reports a missing one.
            if let Some(error) = listed.await.err().filter(|error| !error.is_not_found()) {
                let gap = Check::unknown(format_args!("the {}s", R::KIND), &error);
                let is_too_wide = error.is_forbidden() && R::NAMESPACED && namespace.is_empty();
                let advice = is_too_wide.then(|| "Name your namespaces with --workflows-in".to_owned());
                survey.gaps.push(Check { advice, ..gap });
            }
        }
    }
}

impl Survey {
    pub(super) fn into_checks(self) -> Vec<Check> {
        let counts: Vec<_> = self.counts.iter().map(|(kind, count)| output::count(*count, kind)).collect();
        let mut checks = Vec::from_iter((!counts.is_empty() || self.gaps.is_empty()).then(|| {
            let seen = if counts.is_empty() { "no workflow or template".to_owned() } else { counts.join(", ") };
            if self.found.is_empty() {
                Status::Ok.says(format!("Looked at {seen}, and found no difference"))
            } else {
                Status::Note.says(format!("Looked at {seen}"))
            }
        }));
        checks.extend(self.gaps);
        checks.extend(self.found.into_iter().map(|(Difference(status, summary), (count, places))| {
            let unlisted = (count > places.len()).then(|| format!("and {} that are not listed", count - places.len()));
            status.says(summary).details(places).details(unlisted)
        }));
        checks
    }

    fn cron(&mut self, kind: &'static str, object: &Object) {
        let Some(cron) = self.decoded::<CronWorkflow>(kind, object) else { return };
        let Some(spec) = &cron.spec else { return };
        let problems = validate_cron(&cron, self.library(&cron.metadata), &self.config);
        self.judge(kind, &cron.metadata, &spec.workflow_spec, problems);
        for (difference, path) in differences::in_cron(spec) {
            self.record(difference, &place(kind, &cron.metadata), &path);
        }
        if spec.suspend != Some(true) {
            self.note_accounts(&cron.metadata, &spec.workflow_spec);
        }
    }

    fn workflow(&mut self, kind: &'static str, object: &Object) {
        let Some(WorkflowWithoutStatus { metadata, mut spec }) = self.decoded(kind, object) else { return };
        if metadata.labels.text(label::COMPLETED) != Some("true") {
            self.note_accounts(&metadata, &spec);
        }
        let arguments = spec.arguments.take();
        let is_new =
            self.spec_hashes.insert(self.hasher.hash_one((&*metadata.namespace, serde_json::to_string(&spec).ok())));
        spec.arguments = arguments;
        if is_new && !metadata.labels.contains_key(label::CRON_WORKFLOW) {
            let mut problems = validate_workflow(&metadata, &spec, self.library(&metadata), &self.config);
            // What Argo refuses too is already in the workflow's status.
            problems.retain(|problem| problem.is_beyond_argo);
            self.judge(kind, &metadata, &spec, problems);
        }
    }

    fn decoded<T: serde::de::DeserializeOwned>(&mut self, kind: &str, object: &Object) -> Option<T> {
        let (namespace, name) = (object.header.namespace.as_str().into(), object.header.name.as_str().into());
        let place = place(kind, &ObjectMeta { namespace, name, ..ObjectMeta::default() });
        // The rest of the message may quote a value.
        let path = |error: &str| error.split(": ").next().unwrap_or_default().to_owned();
        decode(&object.body)
            .map_err(|error| self.record(INVALID, &place, &format!("{} has the wrong type", path(&error))))
            .ok()
    }

    fn add_to_library(&mut self, metadata: &ObjectMeta, spec: Arc<WorkflowSpec>) {
        let cluster = metadata.namespace.is_empty();
        let library = if cluster {
            &mut self.cluster_templates
        } else {
            self.libraries.entry(metadata.namespace.to_string()).or_insert_with(|| self.cluster_templates.clone())
        };
        library.insert(LibraryKey { cluster, name: metadata.name.to_string() }, Some(spec));
    }

    fn library(&self, metadata: &ObjectMeta) -> &Library {
        self.libraries.get(metadata.namespace.as_str()).unwrap_or(&self.cluster_templates)
    }

    fn judge(&mut self, kind: &str, metadata: &ObjectMeta, spec: &WorkflowSpec, problems: Vec<Problem>) {
        let place = place(kind, metadata);
        for problem in problems {
            self.record(if problem.is_beyond_argo { REFUSED } else { INVALID }, &place, &problem.to_string());
        }
        // A template that it refers to is reported under its own name.
        for problem in unsupported(spec, &Library::default()) {
            self.record(UNSUPPORTED, &place, &problem.to_string());
        }
        for (difference, path) in differences::in_spec(spec, &self.config) {
            self.record(difference, &place, &path);
        }
    }

    fn record(&mut self, difference: Difference, place: &str, path: &str) {
        let (count, places) = self.found.entry(difference).or_default();
        *count += 1;
        places.extend((*count <= MAX_PLACES).then(|| format!("{place}: {path}")));
    }

    fn note_accounts(&mut self, metadata: &ObjectMeta, own: &WorkflowSpec) {
        let referenced = own.workflow_template_ref.as_ref().and_then(|to| self.library(metadata).get(&to.into()));
        let defaults = self.config.workflow_defaults.as_ref().map(|defaults| &defaults.spec);
        let specs: Vec<_> = [Some(own), referenced.map(AsRef::as_ref), defaults].into_iter().flatten().collect();
        let templates = specs.iter().flat_map(|spec| spec.templates.iter());
        let with_pods = templates.filter(|template| template.kind().is_some_and(|kind| kind.is_pod()));
        let names = with_pods.map(|template| {
            executors_account(&template.executor)
                .or_else(|| specs.iter().find_map(|spec| executors_account(&spec.executor)))
                .or(template.service_account_name.get())
                .or_else(|| specs.iter().find_map(|spec| spec.service_account_name.get()))
                .unwrap_or("default")
        });
        // With kubeConfig, executors log in as someone else.
        let names = names.filter(|name| !name.contains("{{") && self.config.kube_config.is_none());
        let accounts: Vec<_> = names.map(|name| (metadata.namespace.to_string(), name.to_owned())).collect();
        self.accounts.extend(accounts);
    }
}

/// A workflow without its status, which is passed over unread.
#[derive(serde::Deserialize)]
struct WorkflowWithoutStatus {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: WorkflowSpec,
}

fn executors_account(executor: &Option<ExecutorConfig>) -> Option<&str> {
    executor.as_ref()?.service_account_name.get()
}

fn place(kind: &str, metadata: &ObjectMeta) -> String {
    match metadata.namespace.get() {
        Some(namespace) => format!("{kind} {namespace}/{}", metadata.name),
        None => format!("{kind} {}", metadata.name),
    }
}
