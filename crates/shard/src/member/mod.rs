//! One replica's life in its group: it renews its Lease, follows the plan, evicts the dead, and plans when it must.

mod grants;
mod peers;

use std::sync::Arc;
use std::time::Duration;

use argosy_client::{ApiError, Resource, Watch, WatchEvent};
use argosy_core::names;
use serde_json::{Value, json};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use self::grants::Grants;
use self::peers::Peers;
use super::membership::{PLAN, REPORT};
use super::scaling::DesiredPlacement;
use super::{BucketPlan, GROUP_LABEL, Group, Membership, Report, Shard, metrics};
use crate::Installation;
use crate::lease::{LeaseConfig, Leases, now};

/// How soon a failed request is tried again.
const RETRY: Duration = Duration::from_millis(250);

/// The group as its planner sees it. `None` while this replica is not the planner.
pub type Planning = watch::Receiver<Option<Membership>>;

pub struct LocalMember {
    leases: Leases,
    lease_config: LeaseConfig,
    group: Group,
    name: String,
    uid: String,
    shutdown: CancellationToken,
    events: mpsc::UnboundedReceiver<WatchEvent>,
    _watch: AbortOnDropHandle<()>,
    peers: Peers,
    grants: Grants,
    report: Report,
    /// Whether the report has changed since it was stored.
    has_news: bool,
    renew_at: Instant,
    /// When this replica must stop acting, unless it renews.
    deadline: watch::Sender<Instant>,
    /// Since when every renewal has succeeded.
    healthy_since: Option<Instant>,
    /// The version of the plan's Lease that we last wrote over. Nothing is planned until the watch shows a later one.
    replaced: Option<String>,
    /// No eviction or plan is tried before this.
    rests_until: Instant,
    planning: watch::Sender<Option<Membership>>,
    desired: DesiredPlacement,
}

/// The Lease is gone, so other replicas may have this one's buckets.
pub struct Evicted;

impl LocalMember {
    /// Creates this replica's Lease, however long that takes.
    pub async fn join(
        installation: &Installation,
        group: Group,
        lease_config: LeaseConfig,
        shutdown: &CancellationToken,
    ) -> (Self, Shard) {
        let leases = Leases::new(installation, &lease_config);
        let instance_id = installation.instance_id.as_deref();
        let name = format!("{}.{:08x}", group.lease_name(instance_id), names::hash(&lease_config.identity));
        let report = Report { version: env!("CARGO_PKG_VERSION").to_owned(), ..Report::default() };
        let annotations = json!({REPORT: json!(report).to_string()});
        let metadata = json!({"name": name, "labels": group.labels(instance_id), "annotations": annotations});
        let spec = json!({
            "holderIdentity": lease_config.identity, "leaseDurationSeconds": lease_config.seconds(),
            "acquireTime": now(), "renewTime": now(),
        });
        let (lease, mut started) = (json!({"metadata": metadata, "spec": spec}), Instant::now());
        let uid = loop {
            match create_anew(&leases, &name, &lease).await {
                Ok(created) => break created["metadata"]["uid"].as_str().unwrap_or_default().to_owned(),
                Err(error) => tracing::warn!(lease = name, %error, "cannot create this replica's Lease"),
            }
            sleep(4 * RETRY).await;
            started = Instant::now();
        };

        let (sender, events) = mpsc::unbounded_channel();
        let watch = Watch::new(Resource::LEASES, &installation.namespace)
            .labels(format!("{GROUP_LABEL}={},{}", group.component, installation.instance_selector()))
            .run_raw(installation.client.clone(), move |event| drop(sender.send(event)));
        let grants = Grants::new(group.to_string(), shutdown.clone());
        let shard =
            Shard { held: grants.subscribe(), alone: None, pool: group.pool.as_deref().map(Arc::from), term: 0 };
        let local_member = Self {
            renew_at: started + lease_config.renew_period,
            deadline: watch::Sender::new(started + lease_config.renew_deadline),
            shutdown: shutdown.clone(),
            _watch: AbortOnDropHandle::new(tokio::spawn(watch)),
            peers: Peers::default(),
            has_news: false,
            healthy_since: Some(started),
            replaced: None,
            rests_until: started,
            planning: watch::Sender::default(),
            desired: DesiredPlacement::default(),
            leases,
            lease_config,
            group,
            name,
            uid,
            events,
            grants,
            report,
        };
        (local_member, shard)
    }

    pub fn deadline(&self) -> watch::Receiver<Instant> {
        self.deadline.subscribe()
    }

    pub fn planning(&self) -> Planning {
        self.planning.subscribe()
    }

    /// Serves until `done` is cancelled, which says that the role's work has returned, and then leaves the group.
    pub async fn serve(mut self, done: CancellationToken) -> Result<(), Evicted> {
        while !done.is_cancelled() {
            while let Ok(event) = self.events.try_recv() {
                self.peers.take(event, Instant::now());
            }
            let membership = self.peers.membership(&self.group);
            if let Some(membership) = &membership {
                self.follow(membership)?;
            }
            if self.renew_at <= Instant::now() || self.has_news && self.healthy_since.is_some() {
                self.renew().await?;
            }
            let mut wake = self.renew_at;
            if let Some(membership) = &membership
                && let Some(next) = self.govern(membership).await
            {
                wake = wake.min(next);
            }
            tokio::select! {
                Some(event) = self.events.recv() => self.peers.take(event, Instant::now()),
                () = self.grants.released() => {}
                () = self.shutdown.cancelled(), if !self.report.leaving => {
                    self.report.leaving = true;
                    self.has_news = true;
                }
                () = sleep_until(wake) => {}
                () = done.cancelled() => {}
            }
        }
        self.deadline.send_replace(Instant::now());
        if let Err(error) = self.leases.delete(&self.name, json!({"uid": self.uid})).await {
            tracing::warn!(lease = self.name, %error, "cannot delete this replica's Lease, which will run out instead");
        }
        Ok(())
    }

    /// Takes what the plan grants, and lets go of the rest.
    fn follow(&mut self, membership: &Membership) -> Result<(), Evicted> {
        if !membership.members.iter().any(|member| member.uid == self.uid) {
            return Err(self.evicted());
        }
        self.grants.follow(membership.plan.as_ref(), &self.uid, self.peers.pools());
        let seen = membership.plan.as_ref().map_or(self.report.seen, |plan| plan.revision);
        let before = (self.report.seen, self.report.holds);
        self.report.seen = seen;
        self.report.holds = self.grants.unreleased();
        self.has_news |= before != (self.report.seen, self.report.holds);
        let is_planner = membership.planner().is_some_and(|planner| planner.uid == self.uid);
        metrics::IS_PLANNER.with_label_values(&[self.group.to_string()]).set(is_planner.into());
        self.planning.send_replace(is_planner.then(|| membership.clone()));
        Ok(())
    }

    /// A replica that cannot renew only pauses: if its Lease is still there afterwards, nobody has had its buckets.
    async fn renew(&mut self) -> Result<(), Evicted> {
        let started = Instant::now();
        if *self.deadline.borrow() <= started {
            self.healthy_since = None;
        }
        if let Some(loads) = self.grants.measure(self.lease_config.renew_period) {
            self.report.loads = loads;
        }
        self.report.loads.retain(|bucket, _| self.report.holds.contains(*bucket));
        // The UID cannot be changed, so this fails on a Lease of the same name that another process has made since.
        let metadata = json!({"uid": self.uid, "annotations": {REPORT: json!(self.report).to_string()}});
        let patch = json!({"metadata": metadata, "spec": {"renewTime": now()}});
        match self.leases.merge(&self.name, &patch).await {
            Ok(_) => {
                self.deadline.send_replace(started + self.lease_config.renew_deadline);
                self.healthy_since.get_or_insert_with(Instant::now);
                self.renew_at = started + self.lease_config.renew_period;
                self.has_news = false;
            }
            Err(error) if error.is_not_found() => return Err(self.evicted()),
            Err(error) => {
                if self.healthy_since.take().is_some() {
                    tracing::warn!(lease = self.name, %error, "cannot renew the Lease; trying until it works");
                }
                self.renew_at = Instant::now() + RETRY;
            }
        }
        Ok(())
    }

    /// Evicts a dead member or writes the plan, if either is due. Returns when to look again, if no Lease changes
    /// before.
    async fn govern(&mut self, membership: &Membership) -> Option<Instant> {
        let healthy_since = self.healthy_since?;
        if Instant::now() < self.rests_until {
            return Some(self.rests_until);
        }
        if let Err(error) = self.plan(membership).await {
            return self.rest("cannot write the plan", &error);
        }
        // After an outage the others get the time to renew that we needed.
        let (lease, expiry) = self.peers.first_to_expire(&self.uid)?;
        let due = expiry.max(healthy_since + self.lease_config.renew_period);
        if Instant::now() < due {
            return Some(due);
        }
        let member = lease.member.as_ref()?;
        let unchanged = json!({"uid": member.uid, "resourceVersion": lease.resource_version});
        if let Err(error) = self.leases.delete(&lease.name, unchanged).await {
            return self.rest("cannot evict a dead replica", &error);
        }
        tracing::warn!(group = %lease.group, replica = member.identity, "evicted a replica whose Lease ran out");
        metrics::EVICTIONS.with_label_values(&[lease.group.to_string()]).inc();
        let uid = member.uid.clone();
        self.peers.forget(&uid);
        Some(Instant::now())
    }

    async fn plan(&mut self, membership: &Membership) -> Result<(), ApiError> {
        let version = membership.lease.as_ref().map_or("", |lease| &lease.resource_version);
        if self.replaced.as_deref() == Some(version) || self.report.leaving {
            return Ok(());
        }
        self.replaced = None;
        if membership.planner().is_some_and(|planner| planner.uid != self.uid) {
            self.desired = DesiredPlacement::default();
            return Ok(());
        }
        let desired = self.desired.renewed(membership);
        let Some(plan) = BucketPlan::next(membership, &self.uid, desired, self.peers.newest_version) else {
            return Ok(());
        };
        let instance_id = self.leases.installation.instance_id.as_deref();
        let name = self.group.lease_name(instance_id);
        let annotations = json!({PLAN: json!(plan).to_string()});
        let metadata = json!({"name": name, "labels": self.group.labels(instance_id), "annotations": annotations});
        let spec = json!({"holderIdentity": self.lease_config.identity, "renewTime": now()});
        let mut lease = json!({"metadata": metadata, "spec": spec});
        if version.is_empty() {
            self.leases.create(&lease).await?;
        } else {
            lease["metadata"]["resourceVersion"] = version.into();
            self.leases.merge(&name, &lease).await?;
        }
        self.replaced = Some(version.to_owned());
        Ok(())
    }

    /// Losing a race to another member is not an error.
    fn rest(&mut self, problem: &str, error: &ApiError) -> Option<Instant> {
        if !matches!(error.code(), Some(404 | 409)) {
            tracing::warn!(group = %self.group, %error, "{problem}");
        }
        self.rests_until = Instant::now() + RETRY;
        Some(self.rests_until)
    }

    fn evicted(&self) -> Evicted {
        self.deadline.send_replace(Instant::now());
        Evicted
    }
}

/// A Lease of the same name was left by this pod's last container, which is dead.
async fn create_anew(leases: &Leases, name: &str, lease: &Value) -> Result<Value, ApiError> {
    if let Some(old) = leases.read(name).await? {
        if old["spec"]["holderIdentity"] != lease["spec"]["holderIdentity"] {
            return Err(ApiError::Invalid(format!("{} has it", old["spec"]["holderIdentity"])));
        }
        leases.delete(name, json!({"uid": old["metadata"]["uid"]})).await?;
    }
    leases.create(lease).await
}
