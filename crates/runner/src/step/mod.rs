//! One execution, from its spec to its last report.

mod files;
mod lifecycle;
mod probe;
mod programs;
mod recipes;
mod store;
mod variables;
mod volumes;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, anyhow, bail};
use argosy_core::{Http, NodeResult, Outputs, Phase, Template};
use argosy_engine::NodeId;
use argosy_engine::execution::{ExecutionReport, ExecutionSpec, ExecutionState, Outcome};
use argosy_pods::build::{self, Declared};
use argosy_work::http::{Caller, SecretError};
use serde_json::json;
use tokio::sync::mpsc::Sender;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::files::Files;
use self::lifecycle::Lifecycle;
use self::recipes::{Member, Role};
pub use self::store::Store;
use self::volumes::Volumes;
pub use self::volumes::volume_refusal;
use crate::backend::{News, failure};
use crate::container::{Container, Recipe};
use crate::docker::{self, Image, Network};
use crate::journal::Record;
use crate::objects::SECRET;
use crate::scratch::{Scratch, remove_all};
use crate::{Notice, Setup, host};

/// The fields of a container that have no effect here, and without which it may end otherwise than in a pod.
pub const IGNORED_FIELDS: [&str; 3] = ["lifecycle", "livenessProbe", "startupProbe"];

/// What all of a run's executions share.
pub(crate) struct Machine {
    setup: Setup,
    /// `None` on the host.
    pub engine: Option<docker::Engine>,
    pub scratch: Scratch,
    /// Holds a folder for each execution that needs one, while it runs.
    work: PathBuf,
    tmp_names: host::TmpNames,
    caller: OnceLock<Result<Caller, String>>,
    news: Sender<News>,
    pub tasks: TaskTracker,
    /// Stops every execution.
    pub stop: CancellationToken,
    /// Ends the grace period of those that are stopping.
    pub kill: CancellationToken,
}

impl Machine {
    pub(crate) fn new(setup: Setup, engine: Option<docker::Engine>, news: Sender<News>) -> Result<Self> {
        let work = setup.folder.join("work");
        remove_all(&work);
        fs::create_dir_all(setup.folder.join("logs")).context("cannot create the folder for logs")?;
        Ok(Self {
            scratch: Scratch::create(&setup.id, &work, engine.is_some())?,
            setup,
            engine,
            work,
            tmp_names: host::TmpNames::read(),
            caller: OnceLock::new(),
            news,
            tasks: TaskTracker::new(),
            stop: CancellationToken::new(),
            kill: CancellationToken::new(),
        })
    }
}

pub(crate) struct Task {
    pub machine: Arc<Machine>,
    pub node: NodeId,
    pub stop: CancellationToken,
    /// What an earlier run has left of this step, if it may stand in for it.
    pub record: Option<Record>,
}

impl Task {
    pub(crate) async fn run(self, spec: ExecutionSpec) {
        let folder = self.machine.work.join(&*self.node);
        let report = Box::pin(self.work(spec, &folder)).await;
        remove_all(&folder);
        match report.unwrap_or_else(|error| Some(failure(Phase::Error, format!("{error:#}")))) {
            Some(report) => self.report(report).await,
            None => self.tell(News::Kept(self.node.clone(), Box::new(self.record.clone().unwrap_or_default()))).await,
        }
    }

    async fn tell(&self, news: News) {
        let _ = self.machine.news.send(news).await;
    }

    async fn report(&self, report: ExecutionReport) {
        self.tell(News::Report(self.node.clone(), Box::new(report))).await;
    }

    /// Returns false if the record stands in for the step. `depends_on` is `None` for a step that always runs.
    async fn begin(&self, depends_on: Option<impl serde::Serialize>) -> Result<bool> {
        let fingerprint = depends_on.as_ref().map(crate::fingerprint).transpose()?;
        if self.record.as_ref().is_some_and(|record| Some(&record.fingerprint) == fingerprint.as_ref()) {
            return Ok(false);
        }
        self.tell(News::Began(self.node.clone(), fingerprint)).await;
        Ok(true)
    }

    /// Gives the last report, or `None` if the step is kept.
    async fn work(&self, spec: ExecutionSpec, folder: &Path) -> Result<Option<ExecutionReport>> {
        let template = spec.template().clone();
        if template.plugin.is_some() || template.resource.is_some() {
            bail!("template {} needs a cluster. Give it a mock", template.name);
        }
        if let Some(http) = &template.http {
            return match self.begin(Some(http)).await? {
                true => self.unless_stopped(self.call(http)).await.map(Some),
                false => Ok(None),
            };
        }
        let plan = spec.plan().map_err(anyhow::Error::msg)?;
        // The engine holds back further steps for as long as their specs are kept.
        drop(spec);
        let declared = build::as_declared(&plan)?;
        let files = Files::new(&self.machine.setup, &declared.template, folder);
        if declared.template.data.is_some() {
            return match self.begin(Some(&declared.template)).await? {
                true => self.unless_stopped(process_data(&files, &declared.template)).await.map(Some),
                false => Ok(None),
            };
        }
        let volumes = Volumes::new(&self.machine.setup, &declared, &plan, folder);
        let members = recipes::of(&self.machine.setup, &declared, &plan, &volumes)?;
        let Some(images) = self.stop.run_until_cancelled(self.images(&members)).await.transpose()? else {
            return Ok(Some(failure(Phase::Failed, "")));
        };
        let recipes = Vec::from_iter(members.iter().map(|member| &member.recipe));
        let mut programs = programs::Programs::new();
        for recipe in &recipes {
            programs::add(&self.machine.setup, recipe, &mut programs);
        }
        let contents = (
            volumes.contents(),
            Vec::from_iter(images.iter().map(|image| &image.id)),
            Vec::from_iter(programs.values()),
        );
        let depends_on = (&declared.template, plan.captures_result, recipes, contents);
        // Later steps need a daemon to be there, and not only to have been.
        let may_be_kept = declared.template.daemon != Some(true) && !self.machine.setup.opens_shell;
        if !self.begin(may_be_kept.then_some(depends_on)).await? {
            return Ok(None);
        }
        // The store would mix the files of an earlier run of the step with its new ones.
        remove_all(&volumes::within(&self.machine.setup.folder.join("artifacts"), &plan.pod_name)?);
        let prepare = async {
            volumes.create()?;
            let (containers, sandbox) = self.create(&declared, &plan.pod_name, &members, &images, folder).await?;
            files.give(&members, &containers).await?;
            anyhow::Ok((containers, sandbox))
        };
        let Some((containers, _sandbox)) = self.stop.run_until_cancelled(prepare).await.transpose()? else {
            return Ok(Some(failure(Phase::Failed, "")));
        };
        let lifecycle = Lifecycle::new(self, &declared, &plan, &members, &containers)?;
        lifecycle.run(&files).await.map(Some)
    }

    async fn unless_stopped(&self, work: impl Future<Output = Result<ExecutionReport>>) -> Result<ExecutionReport> {
        self.report(ExecutionState::Running { ip: Default::default() }.into()).await;
        self.stop.run_until_cancelled(work).await.unwrap_or_else(|| Ok(failure(Phase::Failed, "")))
    }

    async fn call(&self, http: &Http) -> Result<ExecutionReport> {
        let caller = self.machine.caller.get_or_init(|| Caller::new(None).map_err(|error| error.to_string()));
        let read_secret = |name: String, key: String| {
            let found = self.machine.setup.objects.entries(SECRET, &name, false);
            let found = found.map(|entries| entries?.get(&key).cloned());
            std::future::ready(found.map_err(|error| SecretError { is_missing: true, cause: error.to_string() }))
        };
        let result = caller.as_ref().map_err(|error| anyhow!("{error}"))?.call(http, read_secret).await;
        Ok(result.map_or_else(|error| failure(Phase::Failed, error.to_string()), NodeResult::into))
    }

    /// One for each member, or none on the host.
    async fn images(&self, members: &[Member]) -> Result<Vec<Image>> {
        let Some(engine) = &self.machine.engine else { return Ok(Vec::new()) };
        let mut images = Vec::new();
        for Member { recipe, .. } in members {
            let policy = recipe.fields["imagePullPolicy"].as_str().unwrap_or_default();
            images.push(engine.image(&recipe.image, policy).await?);
        }
        Ok(images)
    }

    /// Gives a container for each member, and what keeps their network alive if they share one.
    async fn create<'a>(
        &'a self,
        declared: &Declared,
        pod_name: &str,
        members: &'a [Member],
        images: &[Image],
        folder: &Path,
    ) -> Result<(Vec<Container<'a>>, Option<docker::Handle<'a>>)> {
        let Machine { setup, engine, scratch, tmp_names, .. } = &*self.machine;
        let mut containers = Vec::new();
        let Some(engine) = engine else {
            let leavings = setup.folder.join("moved").join(&*self.node);
            let mut site = host::Site { tmp_names, run: scratch, leavings, taken: Vec::new() };
            for (index, Member { recipe, .. }) in members.iter().enumerate() {
                let name = format!("{}-{index}", self.node.rsplit('-').next().unwrap_or_default());
                let paths = host::Paths::prepare(recipe, &mut site, &name).await?;
                for warning in host_warnings(setup, recipe, &paths) {
                    self.tell(News::Notice(Notice::Warning(format!("template {}: {warning}", declared.template.name))))
                        .await;
                }
                containers.push(Container::OnHost(host::Process::new(recipe, scratch, paths)?));
            }
            return Ok((containers, None));
        };
        let network = Network {
            hostname: pod_name[..pod_name.floor_char_boundary(63)].trim_end_matches(['-', '.']).to_owned(),
            pod: json!(declared.spec.rest),
            probed_ports: members.iter().filter_map(|member| member.probe.as_ref()?.port()).collect(),
        };
        let first = members.iter().position(|member| member.role != Role::Init).unwrap_or_default();
        let sandbox =
            if first + 1 < members.len() { engine.hold_network(&images[first], &network).await } else { None };
        let mut owner = sandbox.as_ref().map(|sandbox| sandbox.id().to_owned());
        for (member, image) in members.iter().zip(images) {
            let own_folder = folder.join("containers").join(containers.len().to_string());
            let container = engine.create(&member.recipe, image, &network, owner.as_deref(), own_folder).await?;
            // Failing that, sidecars join a container that runs for as long as they are needed.
            if owner.is_none() && member.role != Role::Init && declared.template.container_set.is_none() {
                owner = Some(container.id().to_owned());
            }
            containers.push(Container::OnEngine(container));
        }
        Ok((containers, sandbox))
    }
}

fn host_warnings(setup: &Setup, recipe: &Recipe, paths: &host::Paths<'_>) -> Vec<String> {
    let is_users = |source: &Path| setup.volumes.values().any(|given| source.starts_with(given));
    let read_only = recipe.mounts.iter().filter(|mount| mount.is_read_only && is_users(&mount.source));
    let read_only = read_only.map(|mount| format!("--host cannot make {} read-only", mount.source.display()));
    let unnamed = paths
        .unnamed_mounts()
        .into_iter()
        .map(|target| format!("its command does not name {target}, so with --host it does not find that volume"));
    read_only.chain(unnamed).collect()
}

async fn process_data(files: &Files<'_>, template: &Template) -> Result<ExecutionReport> {
    let source = argosy_work::data::source(template)?;
    let keys = files.store()?.list(source).await.map_err(argosy_work::data::DataError::of)?;
    let result = Some(argosy_work::data::transform(template, &keys)?);
    let outputs = Some(Box::new(Outputs { result, exit_code: Some("0".to_owned()), ..Outputs::default() }));
    Ok(ExecutionState::Ended(Outcome { outputs, ..Outcome::new(Phase::Succeeded, "") }).into())
}
