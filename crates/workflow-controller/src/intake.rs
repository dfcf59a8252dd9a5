//! Looks after what no replica runs: objects that lack a bucket, and the workflows of pools that have no replica.
//!
//! One replica of the installation does so: the holder of bucket 0 in the default pool, or else in the first other.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use argosy_core::keys::label;
use argosy_core::names::{self, DEFAULT_POOL};
use argosy_core::{Phase, Text, Workflow, WorkflowTaskResult, WorkflowTaskSet};
use argosy_runtime::metrics::Counted;
use argosy_runtime::{
    ApiError, ApiRequest, Buckets, Change, Environment, Header, HeldBuckets, NamespaceLabel, Object, Resource, Watch,
    decode,
};
use futures::future::OptionFuture;
use serde::Deserialize;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use crate::home::{self, Home};
use crate::metrics::{POOL_REPLICAS, POOL_WAITING};
use crate::routes::Routes;
use crate::stored;

const WORKFLOWS: Resource = Resource::of::<Workflow>();
/// A pool whose only replica is being replaced is back before its workflows are told.
const VACANCY_GRACE: Duration = Duration::from_secs(5);
/// How often a waiting workflow looks at what its namespace was last seen to say.
const RECHECK: Duration = Duration::from_secs(1);
/// The wait after a refusal, such as for want of a right.
const RETRY_DELAY: Duration = Duration::from_secs(15);

/// What decides the intake's watches.
#[derive(PartialEq)]
struct Scope {
    /// The pools that have a replica.
    pools: BTreeSet<String>,
    /// Whether this replica has every bucket, and so sees the unlabelled workflows of its pool itself.
    is_whole: bool,
}

impl Scope {
    /// `None` if the intake is another pool's.
    fn of(held: &HeldBuckets, own_pool: &str) -> Option<Self> {
        let pools = held.pools();
        let host = pools.get(DEFAULT_POOL).or(pools.first())?;
        (host == own_pool).then(|| Self { pools: pools.clone(), is_whole: held.buckets() == Buckets::ALL })
    }

    /// Selects, among the workflows that lack a bucket, those that this replica's own watch does not show.
    fn unseen(&self) -> Option<String> {
        if !self.is_whole || !self.pools.contains(DEFAULT_POOL) {
            return Some(String::new());
        }
        let others: Vec<_> = self.pools.iter().map(String::as_str).filter(|pool| *pool != DEFAULT_POOL).collect();
        (!others.is_empty()).then(|| format!(",{} in ({})", label::POOL, others.join(",")))
    }

    /// Selects the workflows whose pool has no replica. The default pool takes in those that name none.
    fn stranded(&self) -> String {
        let (key, pools) = (label::POOL, self.pools.iter().map(String::as_str).collect::<Vec<_>>().join(","));
        match self.pools.contains(DEFAULT_POOL) {
            true => format!("{key},{key}!=,{key} notin ({pools})"),
            false => format!("{key} notin ({pools})"),
        }
    }
}

pub(crate) struct Intake {
    environment: Environment,
    pools: Arc<NamespaceLabel>,
}

impl Intake {
    pub(crate) fn new(environment: &Environment, pools: &Arc<NamespaceLabel>) -> Arc<Self> {
        Arc::new(Self { environment: environment.clone(), pools: pools.clone() })
    }

    /// Never returns, unless this replica is alone and so sees everything.
    pub(crate) async fn serve(self: Arc<Self>, routes: Arc<Routes>) {
        let shard = &self.environment.shard;
        let Some(pool) = shard.pool() else { return };
        let _replica = Counted::new(POOL_REPLICAS.with_label_values(&[pool]));
        routes.namespaces_listed().await;
        let follow = async || {
            let mut changes = shard.changes();
            loop {
                let scope = Scope::of(&changes.borrow_and_update(), pool);
                let changed = async { changes.wait_for(|held| Scope::of(held, pool) != scope).await.is_ok() };
                tokio::select! {
                    Some(()) = OptionFuture::from(scope.as_ref().map(|scope| self.watch(scope))) => {}
                    is_open = changed => if !is_open { return },
                }
            }
        };
        shard.run_singleton(|_| follow()).await;
    }

    async fn watch(self: &Arc<Self>, scope: &Scope) {
        let (completed, workflow, component) = (label::COMPLETED, label::WORKFLOW, label::COMPONENT);
        let unlabelled = Buckets::NONE.selector_with_unlabelled(label::BUCKET);
        let children = |resource, selector| {
            let selector = format!("{selector},{unlabelled}");
            self.for_each_object(resource, selector, move |intake, child: Object| async move {
                insist(&child.header, || intake.label_child(resource, &child.header)).await;
            })
        };
        let workflows = scope.unseen().map(|unseen| {
            let selector = format!("{completed}!=true,{unlabelled}{unseen}");
            self.for_each_object(WORKFLOWS, selector, |intake, workflow| async move {
                let home = Home::of(&workflow, |namespace| intake.pools.of(namespace));
                let request = home.label_workflow(&workflow.header);
                insist(&workflow.header, || intake.environment.client.send_with_retry(&request)).await;
            })
        });
        tokio::join!(
            OptionFuture::from(workflows),
            children(Resource::PODS, format!("{workflow},{completed}!=true,{component}!=artifact-gc")),
            children(Resource::of::<WorkflowTaskResult>(), workflow.to_owned()),
            children(Resource::of::<WorkflowTaskSet>(), format!("{completed}!=true")),
            self.for_each_object(WORKFLOWS, format!("{completed}!=true,{}", scope.stranded()), Self::attend),
        );
    }

    /// Keeps a task for each selected object, which starts afresh when the object changes.
    async fn for_each_object<F>(
        self: &Arc<Self>,
        resource: Resource,
        selector: String,
        work: impl Fn(Arc<Self>, Object) -> F + Send + Sync,
    ) where
        F: Future<Output = ()> + Send + 'static,
    {
        let environment = &self.environment;
        let selector = format!("{selector},{}", environment.instance_selector());
        let watch = Watch::new(resource, &environment.managed_namespace).labels(selector).metadata_only();
        let mut tasks = HashMap::new();
        let take = |change| match change {
            Change::Applied(Object { header, body: json }) => {
                let (uid, object) = (header.uid.clone(), Object { header, body: json.to_vec().into() });
                tasks.insert(uid, AbortOnDropHandle::new(tokio::spawn(work(self.clone(), object))));
            }
            Change::Left(header) => drop(tasks.remove(&header.uid)),
            Change::Listed => {}
        };
        watch.run(self.environment.client.clone(), take).await;
    }

    /// An orphan is labelled too, so that some replica cleans it up.
    async fn label_child(&self, resource: Resource, child: &Header) -> Result<(), ApiError> {
        let Some(owner) = home::owner(child) else { return Ok(()) };
        let request = ApiRequest::get(WORKFLOWS, &child.namespace, &owner.name).metadata_only();
        let workflow = stored::read(&self.environment.client, &request).await?;
        let home = match workflow.filter(|workflow| workflow.header.uid == owner.uid) {
            Some(workflow) => Home::of(&workflow, |namespace| self.pools.of(namespace)),
            None => Home { pool: self.pools.of(&child.namespace), bucket: names::bucket(&owner.uid) },
        };
        let request = home.label_child(resource, &child.namespace, &child.name, &child.uid);
        self.environment.client.send_with_retry(&request).await.map(drop)
    }

    /// Waits with a workflow whose pool has no replica, and acts when the grace is over or its namespace has moved.
    async fn attend(self: Arc<Self>, workflow: Object) {
        let (header, labelled) = (&workflow.header, home::labelled_pool(&workflow));
        let pool = labelled.clone().unwrap_or_else(|| self.pools.of(&header.namespace));
        let _waiting = Counted::new(POOL_WAITING.with_label_values(&[&pool]));
        // So that the pool shows, with no replica.
        POOL_REPLICAS.with_label_values(&[&pool]).add(0);
        let (due, mut handled) = (Instant::now() + VACANCY_GRACE, (labelled, false));
        loop {
            let (wanted, is_due) = (self.pools.of(&header.namespace), Instant::now() >= due);
            if handled != (Some(wanted.clone()), is_due) {
                insist(header, || self.move_or_tell(header, &wanted, is_due)).await;
                handled = (Some(wanted), is_due);
            }
            sleep(RECHECK).await;
        }
    }

    /// An attempt that has begun keeps its pool.
    async fn move_or_tell(&self, seen: &Header, wanted: &str, is_due: bool) -> Result<(), ApiError> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Outline {
            status: Option<Status>,
        }
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Status {
            phase: Phase,
            message: Text,
        }

        let workflow =
            stored::read(&self.environment.client, &ApiRequest::get(WORKFLOWS, &seen.namespace, &seen.name)).await?;
        let Some(workflow) = workflow.filter(|workflow| workflow.header.resource_version == seen.resource_version)
        else {
            return Ok(());
        };
        let status = decode::<Outline>(&workflow.body).unwrap_or_default().status.unwrap_or_default();
        let (labelled, home) = (home::labelled_pool(&workflow), Home::of(&workflow, |_| wanted.to_owned()));
        let request = if labelled.is_none_or(|pool| pool != wanted && status.phase == Phase::Unset) {
            Home { pool: wanted.to_owned(), ..home }.label_workflow(seen)
        } else if is_due && status.message != *home.vacancy_message() {
            home::set_message(seen, Some(&home.vacancy_message()))
        } else {
            return Ok(());
        };
        self.environment.client.send_with_retry(&request).await.map(drop)
    }
}

/// Tries until it works, or until the object has changed or gone, of which the watch tells.
async fn insist<T, F: Future<Output = Result<T, ApiError>>>(object: &Header, attempt: impl Fn() -> F) {
    loop {
        match attempt().await {
            Err(error) if !error.is_not_found() && !error.is_conflict() => {
                let (namespace, name) = (&object.namespace, &object.name);
                tracing::warn!(namespace, name, %error, "cannot patch an object that no replica serves; trying again");
            }
            _ => return,
        }
        sleep(RETRY_DELAY).await;
    }
}
