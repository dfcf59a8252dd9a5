//! Which controllers are deployed, which of them act, and whether every component and pool has one.

use std::collections::{BTreeMap, BTreeSet};

use argosy_runtime::Component;
use jiff::Timestamp;

use super::Install;
use super::report::{Check, Status};
use crate::cluster::Cluster;
use crate::cluster::install::{Deployment, Leases, Product};
use crate::output;

const OWN_VERSION: &str = env!("CARGO_PKG_VERSION");

pub(super) async fn check(cluster: &Cluster, install: &Install) -> Vec<Check> {
    let mut checks = Vec::from_iter(install.refusal.iter().map(|error| Check::unknown("the Deployments", error)));
    for deployment in &install.deployments {
        let is_short = deployment.ready < deployment.wanted || deployment.unavailable > 0;
        let troubles = if is_short { cluster.troubles(deployment).await } else { Vec::new() };
        checks.push(check_deployment(deployment).details(troubles));
    }
    checks.extend(conflicting_controllers(install));
    let now = Timestamp::now();
    match cluster.leases(&install.namespace, install.instance()).await {
        Ok(leases) => {
            checks.extend(replicas(&leases, now));
            checks.extend(coverage(install, &leases, now));
            checks.extend(vacant_pools(cluster, install, &leases.pools(now)).await);
        }
        Err(error) => checks.push(Check::unknown("the Leases", error)),
    }
    checks
}

fn check_deployment(deployment: &Deployment) -> Check {
    let Deployment { name, image, ready, wanted, unavailable, .. } = deployment;
    let components = match deployment.product {
        Product::Argo => "Argo's controller".to_owned(),
        Product::Argosy => deployment.components.iter().map(Component::to_string).collect::<Vec<_>>().join(", "),
    };
    let components = if components == *name { String::new() } else { format!(" ({components})") };
    let status = match (*ready, *wanted) {
        (_, 0) => Status::Note,
        (0, _) => Status::Problem,
        _ if ready < wanted || *unavailable > 0 => Status::Warning,
        _ => Status::Ok,
    };
    let rollout = if ready >= wanted && *unavailable > 0 { ", but its rollout has not ended" } else { "" };
    status.says(format!("{name}{components}: {ready} of {wanted} ready{rollout}, image {image}"))
}

/// Controllers that would act on the same workflows, since no Lease keeps them apart.
fn conflicting_controllers(install: &Install) -> Option<Check> {
    let running: Vec<_> =
        install.deployments.iter().filter(|one| one.plays(Component::Workflow) && one.wanted > 0).collect();
    let without_lease = running.iter().find(|deployment| !deployment.elects());
    let has_both =
        [Product::Argo, Product::Argosy].iter().all(|product| running.iter().any(|one| one.product == *product));
    match without_lease {
        Some(without_lease) if running.iter().map(|deployment| deployment.wanted).sum::<u64>() > 1 => {
            let summary =
                format!("{} acts without a Lease beside other replicas, so steps may run twice", without_lease.name);
            Some(Status::Problem.says(summary).advice("Remove LEADER_ELECTION_DISABLE, or stop the others"))
        }
        _ if has_both => Some(Status::Warning.says("Argo and Argosy both run. Whichever has Argo's Lease acts")),
        _ => None,
    }
}

/// What Argosy's replicas say of themselves.
fn replicas(leases: &Leases, now: Timestamp) -> Vec<Check> {
    let (mut groups, mut versions) = (BTreeMap::<_, (usize, usize)>::new(), BTreeSet::new());
    for (group, member) in leases.alive(now) {
        let (count, held) = groups.entry(group).or_default();
        *count += 1;
        *held += member.report.holds.len();
        versions.extend(Some(member.report.version.as_str()).filter(|version| !version.is_empty()));
    }
    let mut checks = Vec::new();
    for (group, (count, held)) in groups {
        let (all, count) = (argosy_core::names::BUCKETS as usize, output::count(count, "replica"));
        checks.push(if held >= all {
            Status::Ok.says(format!("{group}: {count} with all {all} buckets"))
        } else {
            Status::Warning
                .says(format!("{group}: {count} with {held} of {all} buckets"))
                .advice("A handover takes seconds. If this lasts, see argosy shards")
        });
    }
    checks.extend(match Vec::from_iter(versions)[..] {
        [] => None,
        [OWN_VERSION] => Some(Status::Ok.says(format!("Every replica is Argosy {OWN_VERSION}"))),
        [other] => Some(Status::Note.says(format!("Every replica is Argosy {other}. This command is {OWN_VERSION}"))),
        ref several => Some(Status::Warning.says(format!("The replicas' versions differ: {}", several.join(", ")))),
    });
    checks
}

/// The components that nothing plays.
fn coverage(install: &Install, leases: &Leases, now: Timestamp) -> Vec<Check> {
    let is_sharded = leases.alive(now).next().is_some();
    let is_played = |component| {
        leases.alive(now).any(|(group, _)| group.component == component)
            || install.deployments.iter().any(|deployment| deployment.plays(component) && deployment.wanted > 0)
    };
    let alone = leases.holder(now).filter(|_| !is_sharded);
    let mut checks = Vec::from_iter(alone.map(|holder| Status::Ok.says(format!("{holder} holds Argo's Lease"))));
    if alone.is_none() && !is_played(Component::Workflow) {
        let missing =
            Status::Problem.says(format!("No workflow-controller runs in the namespace {}", install.namespace));
        checks.extend(install.refusal.is_none().then(|| missing.advice("If it is in another, give that with -n")));
        return checks;
    }
    let electors = install.deployments.iter().filter(|one| one.plays(Component::Workflow) && one.ready > 0);
    if !is_sharded && alone.is_none() && electors.clone().next().is_some() && electors.clone().all(Deployment::elects) {
        let idle = Status::Problem.says("A workflow-controller is ready, but none holds a Lease, so none acts");
        checks.push(idle.advice("See its log. If it has only just started, try again"));
    }
    // Of a controller that is no Deployment and has only Argo's Lease, the components are not known.
    if install.refusal.is_none() && (is_sharded || !install.deployments.is_empty()) {
        let effects =
            [(Component::Cron, "no CronWorkflow fires"), (Component::Gc, "nothing is archived or cleaned up")];
        for (component, effect) in effects.into_iter().filter(|(component, _)| !is_played(*component)) {
            checks.push(Status::Warning.says(format!("No {component} runs, so {effect}")));
        }
    }
    checks
}

/// A replica that is alone, and so in no pool, serves them all.
async fn vacant_pools(cluster: &Cluster, install: &Install, served: &BTreeSet<&str>) -> Vec<Check> {
    if served.is_empty() || install.managed_namespace().is_some() {
        return Vec::new();
    }
    let mut tenants = match cluster.tenants(install.instance(), served).await {
        Ok(tenants) => tenants,
        Err(error) => return vec![Check::unknown("the pools of namespaces", error)],
    };
    tenants.retain(|pool, _| !served.contains(pool.as_str()));
    let report = |(pool, namespaces): (String, BTreeSet<String>)| {
        let deployed = install.deployments.iter().find(|one| one.plays(Component::Workflow) && one.pool() == pool);
        let start = || format!("Start a workflow-controller with --pool {pool}. Relabelling moves only new workflows");
        Status::Problem
            .says(format!("The pool {pool} has no replica, so its workflows wait"))
            .details(namespaces.iter().map(|namespace| format!("Namespace {namespace}")))
            .advice(deployed.map_or_else(start, Deployment::remedy))
    };
    tenants.into_iter().map(report).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::install::tests::deployment;

    const NO_ELECTION: &str = "env: [{name: LEADER_ELECTION_DISABLE, value: 'true'}]";

    fn install(containers: &[&str]) -> Install {
        Install { deployments: containers.iter().map(|text| deployment(text).unwrap()).collect(), ..Install::default() }
    }

    #[test]
    fn argo_beside_argosy_is_a_problem_only_without_an_election() {
        let (ours, without_lease) = ("image: r/argosy", format!("{{image: r/workflow-controller, {NO_ELECTION}}}"));
        let status = |containers: &[&str]| conflicting_controllers(&install(containers)).map(|check| check.status);
        assert_eq!(status(&[&without_lease]), None);
        assert_eq!(status(&[ours, "image: r/workflow-controller"]), Some(Status::Warning));
        assert_eq!(status(&[ours, &without_lease]), Some(Status::Problem));
    }

    #[test]
    fn old_pods_that_are_ready_do_not_hide_a_rollout_that_is_stuck() {
        let sound = deployment("image: r/argosy").unwrap();
        let stuck = Deployment { unavailable: 1, ..sound.clone() };
        assert_eq!([sound, stuck].map(|one| check_deployment(&one).status), [Status::Ok, Status::Warning]);
    }

    #[test]
    fn each_part_that_nothing_plays_is_named() {
        let summaries = |containers: &[&str]| {
            let checks = coverage(&install(containers), &Leases::default(), Timestamp::UNIX_EPOCH);
            checks.into_iter().map(|check| check.summary).collect::<Vec<_>>().join("\n")
        };
        assert_eq!(summaries(&[&format!("{{image: r/argosy, {NO_ELECTION}}}")]), "");
        assert!(summaries(&["image: r/argosy"]).contains("none holds a Lease"));
        assert!(summaries(&["image: r/argosy/gc-controller"]).starts_with("No workflow-controller"));
        let split = format!("{{image: r/argosy/workflow-controller, {NO_ELECTION}}}");
        assert_eq!(
            summaries(&[&split, "image: r/argosy/gc-controller"]),
            "No cron-controller runs, so no CronWorkflow fires"
        );
    }
}
