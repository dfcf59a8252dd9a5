//! Whether any controller serves a workflow, by the Leases and Deployments that can be seen.

use std::collections::BTreeSet;

use argosy_core::Phase;
use argosy_core::keys::label;
use argosy_core::names::{DEFAULT_POOL, parse_bucket};
use argosy_runtime::{ApiError, ApiRequest, Component, Resource};
use serde_json::Value;

use super::Inquiry;
use super::report::{Cause, Reason};
use super::subject::Subject;
use crate::cluster::install::{Deployment, Leases};

const VACANCY: &str = "Waiting for a replica of the pool ";

/// What the installs have to offer one workflow.
#[derive(Default)]
struct Search {
    is_served: bool,
    /// Whether something shows that a controller ought to be running for it.
    is_expected: bool,
    /// Those that have a replica.
    pools: BTreeSet<String>,
    findings: Vec<String>,
    /// What to do, if a Deployment exists that should serve it.
    remedy: Option<String>,
}

impl Inquiry<'_> {
    /// `None` if a controller serves the workflow, or may.
    pub(super) async fn unserved(&mut self, subject: &Subject) -> Option<Cause> {
        let status = &subject.status;
        let vacant = status.message.strip_prefix(VACANCY).map(|pool| pool.trim_matches('"'));
        let pool = match vacant.or(subject.metadata.labels.text(label::POOL)) {
            Some(pool) => pool.to_owned(),
            None => self.pool_of(&subject.metadata.namespace).await,
        };
        let search = self.search(subject, &pool).await.inspect_err(|error| {
            self.note(format!("Cannot tell whether a controller is running: {error}"));
        });
        let search = match search {
            Ok(search) if search.is_served => return None,
            Err(_) if vacant.is_none() => return None,
            search => search.unwrap_or_default(),
        };
        let cause = if search.pools.contains(&pool) {
            Cause::new(Reason::NoReplica, format!("No replica of the pool {pool} holds its bucket just now"))
                .advice("A handover takes seconds. If this lasts, see argosy shards")
        } else if vacant.is_some() || (pool != DEFAULT_POOL && !search.pools.is_empty()) {
            let others = Vec::from_iter(search.pools).join(", ");
            let or_move = match status.phase {
                Phase::Unset => format!(", or change the namespace's label {}", label::POOL),
                _ => ". A workflow that has begun stays in its pool".to_owned(),
            };
            let start = || format!("Start a workflow-controller with --pool {pool}{or_move}");
            Cause::new(Reason::NoReplica, format!("Its pool, {pool}, has no replica"))
                .detail(if others.is_empty() { others } else { format!("Pools that have one: {others}") })
                .advice(search.remedy.unwrap_or_else(start))
        } else if search.is_expected || status.phase == Phase::Unset {
            let whose = subject.instance().map(|id| format!(" of the instanceID {id}")).unwrap_or_default();
            Cause::new(Reason::NoController, format!("No controller{whose} is running for it"))
                .advice(search.remedy.unwrap_or_else(|| "argosy doctor".to_owned()))
        } else {
            // One that runs outside the cluster without an election leaves no trace.
            self.note(format!("No Lease or Deployment shows a controller for {}", subject.key()));
            return None;
        };
        Some(search.findings.into_iter().fold(cause, Cause::detail))
    }

    async fn pool_of(&self, namespace: &str) -> String {
        let found = self.cluster.get::<Value>(&ApiRequest::get(Resource::NAMESPACES, "", namespace)).await;
        let found = found.ok().flatten().unwrap_or_default();
        found["metadata"]["labels"][label::POOL].as_str().unwrap_or(DEFAULT_POOL).to_owned()
    }

    async fn search(&mut self, subject: &Subject, pool: &str) -> Result<Search, ApiError> {
        let (installs, mut search) = (self.arguments.store.installs(self.cluster).await, Search::default());
        let mut refusal = installs.1.clone();
        for namespace in &installs.0 {
            refusal = self.search_in(namespace, subject, pool, &mut search).await.err().or(refusal);
        }
        match refusal {
            Some(error) if !search.is_served && !search.is_expected => Err(error),
            _ => Ok(search),
        }
    }

    async fn search_in(
        &self,
        namespace: &str,
        subject: &Subject,
        pool: &str,
        search: &mut Search,
    ) -> Result<(), ApiError> {
        let serving = self.cluster.serving(namespace, Component::Workflow, &subject.metadata).await?;
        search.findings.extend(serving.findings);
        for deployment in &serving.deployments {
            search.is_expected = true;
            search.is_served |= deployment.ready > 0 && !deployment.elects();
            if deployment.pool() == pool {
                self.examine(deployment, &deployment.title(), search).await;
            }
        }
        if let Some(leases) = serving.leases {
            search.weigh(&leases, subject, pool, self.now);
        }
        Ok(())
    }

    /// Notes what may keep the pool's own Deployment from serving. A pod in a crash loop is ready now and then.
    async fn examine(&self, deployment: &Deployment, name: &str, search: &mut Search) {
        if deployment.ready == 0 {
            search.findings.push(format!("{name} has 0 of {} replicas ready", deployment.wanted));
            search.findings.extend(self.cluster.troubles(deployment).await);
        }
        let bad_settings = self.cluster.bad_settings(deployment, Component::Workflow).await;
        let remedy = if bad_settings.is_empty() {
            deployment.remedy()
        } else {
            "Mend the ConfigMap: a workflow-controller does not start until then".to_owned()
        };
        // One that is scaled to zero, such as Argo's after a switch, matters only if there is no other.
        if deployment.wanted > 0 || search.remedy.is_none() {
            search.remedy = Some(remedy);
        }
        search.findings.extend(bad_settings);
    }
}

impl Search {
    fn weigh(&mut self, leases: &Leases, subject: &Subject, pool: &str, now: jiff::Timestamp) {
        let bucket = subject.metadata.labels.text(label::BUCKET).and_then(parse_bucket);
        let mut replicas = leases.alive(now).filter(|(group, _)| {
            group.component == Component::Workflow && group.pool.as_deref().unwrap_or(DEFAULT_POOL) == pool
        });
        self.is_served |=
            replicas.any(|(_, replica)| bucket.is_none_or(|bucket| replica.report.holds.contains(bucket)));
        // Argo's controller, and a replica that is alone, have only Argo's Lease. Sharded components all hold it as one.
        self.is_served |= leases.holder(now).is_some() && leases.alive(now).next().is_none();
        self.is_expected |= leases.argos.is_some() || !leases.groups.is_empty();
        self.pools.extend(leases.pools(now).into_iter().map(String::from));
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use argosy_runtime::{Group, Member, Membership, Report};
    use jiff::Timestamp;
    use serde_json::json;

    use super::*;
    use crate::why::subject::tests::subject;

    #[test]
    fn a_lease_that_only_other_parts_hold_serves_no_workflow() {
        let start = Timestamp::UNIX_EPOCH;
        let is_served = |members: &[(Component, Option<&str>)], second| {
            let (uid, identity, duration) = (String::new(), String::new(), Duration::from_secs(15));
            let member = Member { uid, identity, duration, renewed: Some(start), report: Report::default() };
            let groups = members.iter().map(|&(component, pool)| {
                (
                    Group { component, pool: pool.map(String::from) },
                    Membership { members: vec![member.clone()], ..Membership::default() },
                )
            });
            let argos = Some(json!({"holderIdentity": "one", "renewTime": start, "leaseDurationSeconds": 15}));
            let (leases, mut search) = (Leases { argos, groups: groups.collect() }, Search::default());
            search.weigh(&leases, &subject("{}", &[]), "gold", Timestamp::from_second(second).unwrap());
            search.is_served
        };
        assert!(is_served(&[], 5) && !is_served(&[], 60));
        assert!(
            is_served(&[(Component::Workflow, Some("gold"))], 5)
                && !is_served(&[(Component::Workflow, Some("gold"))], 60)
        );
        assert!(!is_served(&[(Component::Cron, None), (Component::Workflow, Some("default"))], 5));
    }
}
