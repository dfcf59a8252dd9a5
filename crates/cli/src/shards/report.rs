//! What an install's Leases say, as the command prints it.

use std::collections::{BTreeMap, BTreeSet};

use argosy_core::names::DEFAULT_POOL;
use argosy_runtime::{Buckets, Component, Group, Load, Member, Membership, Scaling};
use jiff::Timestamp;
use serde::Serialize;

use crate::cluster::install::Leases;

#[derive(Debug, Serialize)]
pub(crate) struct Report {
    pub(crate) namespace: String,
    #[serde(rename = "instanceID")]
    pub(crate) instance: Option<String>,
    /// The holder of Argo's Lease, if no replica shares its work.
    pub(crate) alone: Option<String>,
    pub(crate) groups: Vec<GroupReport>,
    pub(crate) problems: Vec<String>,
}

#[derive(Debug, Serialize)]
pub(crate) struct GroupReport {
    pub(crate) group: String,
    pub(crate) part: String,
    pub(crate) pool: Option<String>,
    /// Those whose label names the pool, or whose workflows wait for it.
    pub(crate) namespaces: Vec<String>,
    pub(crate) replicas: Vec<Replica>,
    /// The buckets that no live replica holds.
    pub(crate) unserved: Buckets,
    pub(crate) autoscaler: Option<Scaling>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Replica {
    pub(crate) name: String,
    pub(crate) state: State,
    pub(crate) version: String,
    pub(crate) renewed: Option<Timestamp>,
    pub(crate) buckets: Buckets,
    pub(crate) load: Load,
    /// An idle bucket is left out.
    pub(crate) bucket_loads: BTreeMap<u32, Load>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum State {
    Planner,
    Member,
    Leaving,
    /// Its Lease has run out, and nobody has evicted it.
    Silent,
}

impl Report {
    /// `tenants` has each pool's namespaces.
    pub(super) fn new(
        namespace: String,
        instance: Option<String>,
        leases: &Leases,
        mut tenants: BTreeMap<String, BTreeSet<String>>,
        now: Timestamp,
    ) -> Self {
        let alive: BTreeSet<&str> = leases.alive(now).map(|(_, member)| member.uid.as_str()).collect();
        let mut report = Self { namespace, instance, alone: None, groups: Vec::new(), problems: Vec::new() };
        if alive.is_empty() {
            report.alone = leases.holder(now).map(String::from);
            if report.alone.is_none() {
                let instance =
                    report.instance.as_ref().map(|id| format!(" of the instanceID {id}")).unwrap_or_default();
                report.problems.push(format!(
                    "no controller{instance} holds a Lease in the namespace {}: none runs, or it has no leader election",
                    report.namespace
                ));
            }
            return report;
        }
        let mut memberships = leases.groups.clone();
        for pool in tenants.keys() {
            memberships.entry(Group { component: Component::Workflow, pool: Some(pool.clone()) }).or_default();
        }
        for (group, membership) in &memberships {
            let namespaces = group.pool.as_ref().and_then(|pool| tenants.remove(pool)).unwrap_or_default();
            // A pool that was removed leaves its plan behind.
            let is_optional = group.pool.as_ref().is_some_and(|pool| pool != DEFAULT_POOL) && namespaces.is_empty();
            if !(is_optional && membership.members.is_empty()) {
                report.groups.push(GroupReport::new(group, membership, Vec::from_iter(namespaces), &alive));
            }
        }
        report.problems = report.groups.iter().flat_map(GroupReport::problems).collect();
        report
    }
}

impl GroupReport {
    fn new(group: &Group, membership: &Membership, namespaces: Vec<String>, alive: &BTreeSet<&str>) -> Self {
        let state = |member: &Member| match membership.planner() {
            _ if !alive.contains(member.uid.as_str()) => State::Silent,
            _ if member.report.leaving => State::Leaving,
            Some(planner) if planner.uid == member.uid => State::Planner,
            _ => State::Member,
        };
        let replicas: Vec<_> = membership.members.iter().map(|member| Replica::new(member, state(member))).collect();
        let serving = replicas.iter().filter(|replica| replica.state != State::Silent);
        Self {
            group: group.to_string(),
            part: group.component.to_string(),
            pool: group.pool.clone(),
            unserved: serving.fold(Buckets::ALL, |unserved, replica| unserved - replica.buckets),
            autoscaler: membership.scaling().filter(|_| !replicas.is_empty()),
            namespaces,
            replicas,
        }
    }

    /// A bucket that is moving between replicas is not a problem, since it is served again within a moment.
    fn problems(&self) -> Vec<String> {
        let silent = self.replicas.iter().filter(|replica| replica.state == State::Silent);
        let silent = silent.map(|replica| format!("{} has stopped renewing its Lease", replica.name));
        let empty = self.replicas.is_empty().then(|| "it has no replica".to_owned());
        let autoscaler = self.autoscaler.as_ref().and_then(|scaling| scaling.problem.as_ref());
        let problems =
            empty.into_iter().chain(silent).chain(autoscaler.map(|problem| format!("autoscaler: {problem}")));
        problems.map(|problem| format!("{}: {problem}", self.group)).collect()
    }
}

impl Replica {
    fn new(member: &Member, state: State) -> Self {
        let report = &member.report;
        let sum = |field: fn(&Load) -> f64| report.loads.values().fold(0.0, |sum, load| sum + field(load));
        Self {
            name: member.identity.clone(),
            version: report.version.clone(),
            renewed: member.renewed,
            buckets: report.holds,
            load: Load { events: sum(|it| it.events), bytes: sum(|it| it.bytes), objects: sum(|it| it.objects) },
            bucket_loads: report.loads.clone(),
            state,
        }
    }
}
