//! One replica of a standing worker: it stays in the worker set, and gives each object that is offered to its service
//! account a task, which [`claim`]s it and does the work.

mod claim;
mod health;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use argosy_core::API_VERSION;
use argosy_core::keys::label;
use argosy_core::standing::{HEARTBEAT, Job, LIFETIME, WorkerSet};
use futures::future::BoxFuture;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{RwLock, mpsc, watch};
use tokio::task::JoinHandle;

use crate::api::{ApiError, ApiRequest, Change, Watcher, escape, items, text};

const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(5);
/// A replica that has not renewed its entry for this long may be taken for dead soon.
const STALE_AFTER: Duration = LIFETIME.saturating_sub(HEARTBEAT_TIMEOUT);

/// Who a replica is.
#[derive(Clone, Debug, clap::Args)]
pub struct Identity {
    /// The replica's name, which no other in the namespace has: that of its pod
    #[arg(long, env = "ARGO_POD_NAME", value_parser = parse_name)]
    name: String,
    /// The service account that it runs as, and whose work it takes
    #[arg(long, env = "ARGOSY_SERVICE_ACCOUNT", value_parser = parse_name)]
    service_account: String,
    /// The port on which it answers probes, once it has the rights to work [default: none]
    #[arg(long, env = "ARGO_HEALTH_PORT", value_name = "PORT")]
    health_port: Option<u16>,
}

#[derive(Debug, thiserror::Error)]
pub enum StandingError {
    #[error("cannot handle signals: {0}")]
    Signals(#[from] std::io::Error),
    #[error("cannot answer probes on port {0}: {1}")]
    Health(u16, std::io::Error),
    #[error("cannot patch the Lease {0}: {1}")]
    Lease(&'static str, ApiError),
    #[error("cannot watch {0}: {1}")]
    Watch(&'static str, ApiError),
    #[error("cannot patch the status of {0}: {1}")]
    Claim(&'static str, ApiError),
}

/// An object that this replica holds. Its work is cancelled when the object is withdrawn, or passes to another.
pub struct Assignment {
    pub object: watch::Receiver<Arc<Value>>,
    /// Once this is true, the work should store what it has and return.
    pub stopping: watch::Receiver<bool>,
}

/// If the work returns an error, the replica declines the object, and the controller starts a pod for it.
type Work = dyn Fn(Assignment) -> BoxFuture<'static, Result<(), String>> + Send + Sync;

struct Replica {
    client: kube::Client,
    job: Job,
    identity: Identity,
    work: Box<Work>,
    view: watch::Sender<Option<View>>,
    stopping: watch::Sender<bool>,
    /// Held for reading by all work under way.
    busy: RwLock<()>,
}

/// The worker set as the last heartbeat's reply showed it.
struct View {
    workers: WorkerSet,
    /// When that heartbeat was sent.
    asked: Instant,
}

/// Serves until SIGTERM, and then until the work under way is stored.
pub async fn serve(
    client: kube::Client,
    job: Job,
    identity: Identity,
    work: impl Fn(Assignment) -> BoxFuture<'static, Result<(), String>> + Send + Sync + 'static,
) -> Result<(), StandingError> {
    let mut terminate = signal(SignalKind::terminate())?;
    let (view, stopping, busy) = Default::default();
    let replica = Arc::new(Replica { client, job, identity, work: Box::new(work), view, stopping, busy });
    let (failures, mut failed) = mpsc::unbounded_channel();
    let present = async {
        replica.check_rights().await?;
        tracing::info!(name = replica.identity.name, service_account = replica.identity.service_account, "standing by");
        let offers = Offers { replica: replica.clone(), by_uid: HashMap::new(), failures };
        tokio::try_join!(replica.keep_entry(), replica.answer_probes(), offers.follow()).map(drop)
    };
    let drained = async {
        terminate.recv().await;
        replica.stopping.send_replace(true);
        drop(replica.busy.write().await);
    };
    let outcome = tokio::select! {
        outcome = present => outcome,
        Some(error) = failed.recv() => Err(error),
        () = drained => Ok(()),
    };
    if let Err(error) = replica.annotate(json!({WorkerSet::key(&replica.identity.name): null})).await {
        tracing::warn!(%error, "cannot leave the worker set, so the entry will run out instead");
    }
    outcome
}

/// The path of the job's objects in the client's namespace.
pub fn collection(client: &kube::Client, job: Job) -> String {
    format!("/apis/{API_VERSION}/namespaces/{}/{}", escape(client.default_namespace()), job.plural())
}

impl Replica {
    /// Runs before the first heartbeat, so that a replica without its rights is never offered work.
    async fn check_rights(&self) -> Result<(), StandingError> {
        let (path, plural) = (collection(&self.client, self.job), self.job.plural());
        let list = ApiRequest::get(&path).query("limit", "1");
        list.send(&self.client).await.map_err(|error| StandingError::Watch(plural, error))?;
        let patch = ApiRequest::merge_patch(format!("{path}/{}/status", self.job.lease()), &json!({}));
        let patched = patch.query("dryRun", "All").send_if_found(&self.client).await;
        patched.map(drop).map_err(|error| StandingError::Claim(plural, error))
    }

    async fn answer_probes(&self) -> Result<(), StandingError> {
        let Some(port) = self.identity.health_port else { return Ok(()) };
        health::serve(port).await.map_err(|error| StandingError::Health(port, error))
    }

    /// Also removes the entries of dead replicas. One that is removed by mistake is back with its next heartbeat.
    async fn keep_entry(&self) -> Result<(), StandingError> {
        let mut workers = WorkerSet::default();
        let mut answered = Instant::now();
        let mut stopping = self.stopping.subscribe();
        loop {
            let asked = Instant::now();
            let mut entries: Value = workers.dead(answered).map(|name| (WorkerSet::key(name), Value::Null)).collect();
            let own = WorkerSet::entry(&self.identity.service_account, Timestamp::now(), *stopping.borrow_and_update());
            entries[WorkerSet::key(&self.identity.name)] = own.into();
            match self.annotate(entries).await {
                Ok(lease) => {
                    if answered.elapsed() >= STALE_AFTER {
                        workers.renew_all(Instant::now());
                    }
                    answered = Instant::now();
                    workers.update(&lease, answered, Timestamp::now());
                    self.view.send_replace(Some(View { workers: workers.clone(), asked }));
                }
                Err(error) if error.is_transient() || error.code() == Some(409) => {
                    tracing::warn!(%error, "cannot renew the entry in the worker set");
                }
                Err(error) => return Err(StandingError::Lease(self.job.lease(), error)),
            }
            let _ = tokio::time::timeout_at((asked + HEARTBEAT).into(), stopping.changed()).await;
        }
    }

    async fn annotate(&self, entries: Value) -> Result<Value, ApiError> {
        let namespace = escape(self.client.default_namespace());
        let path = format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases/{}", self.job.lease());
        let request = ApiRequest::merge_patch(path, &json!({"metadata": {"annotations": entries}}));
        let reply = tokio::time::timeout(HEARTBEAT_TIMEOUT, request.send_once(&self.client)).await;
        reply.unwrap_or_else(|_| Err(ApiError::Unanswered("timed out".into())))
    }
}

/// The objects that are on offer.
struct Offers {
    replica: Arc<Replica>,
    by_uid: HashMap<String, Offer>,
    /// Where a task reports that the replica has lost its rights.
    failures: mpsc::UnboundedSender<StandingError>,
}

/// Dropping it cancels the work.
struct Offer {
    object: watch::Sender<Arc<Value>>,
    task: JoinHandle<()>,
}

impl Drop for Offer {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Offers {
    async fn follow(mut self) -> Result<(), StandingError> {
        let replica = self.replica.clone();
        let failed = |error| StandingError::Watch(replica.job.plural(), error);
        let selector = format!("{}={},{}!=true", label::STANDING, replica.identity.service_account, label::COMPLETED);
        let request = ApiRequest::get(collection(&replica.client, replica.job)).query("labelSelector", &selector);
        let mut watcher = Watcher::new(&replica.client, request.clone());
        loop {
            let version = self.replace_all(request.send(&replica.client).await.map_err(failed)?);
            let handle = |change| {
                match change {
                    Change::Applied(object) => self.apply(object),
                    Change::Deleted(object) => drop(self.by_uid.remove(uid(&object))),
                }
                None::<()>
            };
            watcher.run(&version, handle).await.map_err(failed)?;
        }
    }

    /// Makes the offers those of the list, and returns its version.
    fn replace_all(&mut self, list: Value) -> String {
        let objects = items(&list["items"]);
        self.by_uid.retain(|known, _| objects.iter().any(|object| uid(object) == known));
        for object in objects {
            self.apply(object.clone());
        }
        text(&list, "/metadata/resourceVersion").to_owned()
    }

    fn apply(&mut self, object: Value) {
        if let Some(offer) = self.by_uid.get(uid(&object)) {
            offer.object.send_replace(object.into());
            return;
        }
        let uid = uid(&object).to_owned();
        let (object, changes) = watch::channel(Arc::new(object));
        let work = claim::claim_and_work(self.replica.clone(), changes);
        let failures = self.failures.clone();
        let task = tokio::spawn(async move {
            if let Err(error) = work.await {
                // Nobody listens once the replica is stopping.
                let _ = failures.send(error);
            }
        });
        self.by_uid.insert(uid, Offer { object, task });
    }
}

fn uid(object: &Value) -> &str {
    text(object, "/metadata/uid")
}

/// Both names become parts of labels and annotations.
fn parse_name(text: &str) -> Result<String, &'static str> {
    let is_inner = |letter: char| matches!(letter, '-' | '.');
    let is_valid = (1..=63).contains(&text.len())
        && text.chars().all(|letter| letter.is_ascii_alphanumeric() || is_inner(letter))
        && text.trim_matches(is_inner) == text;
    is_valid.then(|| text.to_owned()).ok_or("it must be a Kubernetes name of at most 63 characters")
}
