//! Asks the API server whether the controllers, and the accounts that workflows run as, may do what they must.

use std::collections::{BTreeMap, BTreeSet};

use argosy_runtime::{ApiError, ApiRequest, Component, Resource};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use super::Install;
use super::report::{Check, Status};
use crate::cluster::Cluster;
use crate::cluster::install::{Deployment, Product};
use crate::output;

const REVIEWS: Resource = Resource { prefix: "/apis/authorization.k8s.io/v1", plural: "subjectaccessreviews" };
const REVIEWS_AT_ONCE: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Scope {
    /// Every namespace that the controller serves.
    Served,
    /// The controller's own.
    Home,
    /// Cluster-wide. An install that serves one namespace does not need these.
    Cluster,
}

/// A component, a resource, its verbs, and the feature that needs them. If that is empty, the whole component does.
struct Need(Component, &'static str, &'static str, Scope, &'static str);

#[rustfmt::skip]
const NEEDS: &[Need] = {
    use Component::{Cron, Gc, Workflow};
    use Scope::{Cluster, Home, Served};
    &[
        Need(Workflow, "workflows", "get list watch patch", Served, ""),
        Need(Workflow, "workflowtemplates", "get", Served, ""),
        Need(Workflow, "workflowtaskresults", "list watch deletecollection", Served, ""),
        Need(Workflow, "pods", "get list watch create patch delete", Served, ""),
        Need(Workflow, "configmaps", "get list watch", Home, ""),
        Need(Workflow, "workflowtasksets", "get list watch create patch delete", Served, "HTTP and plugin templates"),
        Need(Workflow, "pods/exec", "create", Served, "stopping sidecars, daemons and running steps"),
        Need(Workflow, "pods/exec", "get", Served, "worker pools"),
        Need(Workflow, "configmaps", "get", Served, "semaphores, and parameters from ConfigMaps"),
        Need(Workflow, "configmaps", "create update", Home, "memoization"),
        Need(Workflow, "configmaps", "create update", Served, "templates and arguments over 128 KiB"),
        Need(Workflow, "persistentvolumeclaims", "get create delete", Served, "volumeClaimTemplates"),
        Need(Workflow, "poddisruptionbudgets", "create delete", Served, "podDisruptionBudget"),
        Need(Workflow, "events", "create", Served, "events"),
        Need(Workflow, "clusterworkflowtemplates", "get", Cluster, "ClusterWorkflowTemplates"),
        Need(Workflow, "namespaces", "list watch", Cluster, "pools, and the parallelism label of a namespace"),
        Need(Workflow, "leases", "get list watch create update delete", Home, "more than one active replica"),
        Need(Cron, "cronworkflows", "get list watch patch", Served, ""),
        Need(Cron, "workflows", "get list watch create patch delete", Served, ""),
        Need(Cron, "workflowtemplates", "get", Served, ""),
        Need(Cron, "configmaps", "get list watch", Home, ""),
        Need(Cron, "leases", "get list watch create update delete", Home, "more than one active replica"),
        Need(Gc, "workflows", "get list watch patch delete", Served, ""),
        Need(Gc, "pods", "list watch patch delete", Served, ""),
        Need(Gc, "configmaps", "get list watch", Home, ""),
        Need(Gc, "pods", "create", Served, "artifact GC"),
        Need(Gc, "workflowartifactgctasks", "get list watch create patch delete", Served, "artifact GC"),
        Need(Gc, "leases", "get list watch create update delete", Home, "more than one active replica"),
    ]
};

/// A service account, by namespace and name.
pub(super) type Account = (String, String);

struct Question<'a> {
    account: &'a Account,
    verb: &'a str,
    resource: &'a str,
    namespace: &'a str,
    /// Empty for any.
    name: &'a str,
}

pub(super) async fn check(cluster: &Cluster, install: &Install) -> Vec<Check> {
    let mut accounts = BTreeMap::<&str, Vec<&Deployment>>::new();
    for deployment in install.deployments.iter().filter(|one| one.product == Product::Argosy || install.is_argo()) {
        accounts.entry(&deployment.account).or_default().push(deployment);
    }
    if accounts.is_empty() {
        return vec![Check::unknown("the controllers' rights", "no Deployment names their service accounts")];
    }
    let checks = accounts.iter().map(|(account, deployments)| check_account(cluster, install, account, deployments));
    match try_join_all(checks).await {
        Ok(checks) => checks.into_iter().flatten().collect(),
        Err(error) => vec![Check::unknown("the controllers' rights", error)],
    }
}

async fn check_account(
    cluster: &Cluster,
    install: &Install,
    name: &str,
    deployments: &[&Deployment],
) -> Result<Option<Check>, ApiError> {
    let (account, served) = (&(install.namespace.clone(), name.to_owned()), install.managed_namespace());
    let plays = |component| deployments.iter().any(|deployment| deployment.plays(component));
    let mut asked = Vec::new();
    for &Need(_, resource, verbs, scope, feature) in NEEDS.iter().filter(|need| plays(need.0)) {
        let namespace = match scope {
            Scope::Served => served.unwrap_or_default(),
            Scope::Home => &install.namespace,
            Scope::Cluster if served.is_some() => continue,
            Scope::Cluster => "",
        };
        asked.extend(verbs.split(' ').map(|verb| (feature, Question { account, verb, resource, namespace, name: "" })));
    }
    let secrets = database_secrets(install).filter(|_| plays(Component::Workflow) || plays(Component::Gc));
    let namespace = install.namespace.as_str();
    asked.extend(secrets.map(|name| ("", Question { account, verb: "get", resource: "secrets", namespace, name })));
    if asked.is_empty() {
        return Ok(None);
    }
    let answers = ask(cluster, asked.iter().map(|(_, question)| question)).await?;
    let mut denied = BTreeMap::<_, BTreeSet<&str>>::new();
    for ((feature, question), _) in asked.iter().zip(answers).filter(|(_, is_allowed)| !is_allowed) {
        let &Question { verb, resource, name, namespace, .. } = question;
        denied.entry((*feature, resource, name, namespace)).or_default().insert(verb);
    }
    let is_vital = denied.keys().any(|(feature, ..)| feature.is_empty());
    let lines = denied.iter().map(|((feature, resource, name, namespace), verbs)| {
        let verbs = Vec::from_iter(verbs.iter().copied()).join(", ");
        let object = if name.is_empty() { (*resource).to_owned() } else { format!("{resource}/{name}") };
        let place = if namespace.is_empty() { "the whole cluster" } else { namespace };
        format!("{verbs} {object} in {place}{}{feature}", if feature.is_empty() { "" } else { ", for " })
    });
    let check = match (denied.is_empty(), install.is_argo()) {
        (true, _) => Status::Ok.says(format!("The service account {name} has the rights that Argosy needs")),
        (false, true) => Status::Note
            .says(format!("The service account {name} lacks rights that Argosy uses"))
            .advice("That matters only if Argosy is to run under it: Argosy's manifests bring their own"),
        (false, false) => (if is_vital { Status::Problem } else { Status::Warning })
            .says(format!("The service account {name} lacks rights"))
            .advice("Each part's rights are in the rbac.yaml of its folder in deploy/base"),
    };
    Ok(Some(check.details(lines)))
}

fn database_secrets(install: &Install) -> impl Iterator<Item = &str> {
    let stores = install.config.iter().flat_map(|config| &config.persistence).map(|one| (&one.postgresql, &one.mysql));
    let locks =
        install.config.iter().flat_map(|config| &config.synchronization).map(|one| (&one.postgresql, &one.mysql));
    let servers = stores.chain(locks).filter_map(|(postgres, mysql)| postgres.as_ref().or(mysql.as_ref()));
    let secrets = servers.flat_map(|server| [&server.user_name_secret, &server.password_secret]);
    secrets.flatten().map(|key| key.name.as_str())
}

/// Pods report their outputs as task results.
pub(super) async fn check_workflow_accounts(cluster: &Cluster, accounts: &BTreeSet<Account>) -> Option<Check> {
    let mut questions = Vec::new();
    for account in accounts {
        let (resource, namespace) = ("workflowtaskresults", account.0.as_str());
        questions.extend(["create", "patch"].map(|verb| Question { account, verb, resource, namespace, name: "" }));
    }
    let answers = match ask(cluster, questions.iter()).await {
        Ok(answers) => answers,
        Err(error) => return Some(Check::unknown("the rights of workflows' pods", error)),
    };
    let denied = questions.iter().zip(answers).filter(|(_, is_allowed)| !is_allowed);
    let denied: BTreeSet<_> =
        denied.map(|(question, _)| format!("{}/{}", question.account.0, question.account.1)).collect();
    let all = output::count(accounts.len(), "service account");
    let count = denied.len();
    if count == 0 {
        return (!accounts.is_empty())
            .then(|| Status::Ok.says(format!("Pods may report results under the {all} in use")));
    }
    let summary = format!("Pods may not create and patch workflowtaskresults under {count} of the {all} in use");
    Some(Status::Problem.says(summary).details(denied).advice("Bind the role in deploy/base/workflow-role to each"))
}

async fn ask<'a>(cluster: &Cluster, questions: impl Iterator<Item = &'a Question<'a>>) -> Result<Vec<bool>, ApiError> {
    let review = |question: &Question<'_>| {
        let request = ApiRequest::create(REVIEWS, "", &question.review());
        async move { Ok(cluster.get::<Value>(&request).await?.is_some_and(|reply| reply["status"]["allowed"] == true)) }
    };
    stream::iter(questions.map(review)).buffered(REVIEWS_AT_ONCE).try_collect().await
}

impl Question<'_> {
    fn review(&self) -> Value {
        let (home, account) = self.account;
        let (resource, subresource) = self.resource.split_once('/').unwrap_or((self.resource, ""));
        json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": {
            "user": format!("system:serviceaccount:{home}:{account}"),
            "groups": ["system:serviceaccounts", format!("system:serviceaccounts:{home}"), "system:authenticated"],
            "resourceAttributes": {
                "group": group_of(resource), "resource": resource, "subresource": subresource, "verb": self.verb,
                "namespace": self.namespace, "name": self.name,
            },
        }})
    }
}

fn group_of(resource: &str) -> &'static str {
    match resource {
        "leases" => "coordination.k8s.io",
        "poddisruptionbudgets" => "policy",
        _ if resource.contains("workflow") => argosy_core::GROUP,
        _ => "",
    }
}

#[cfg(test)]
mod tests {
    use argosy_core::yaml;

    use super::*;

    #[test]
    fn our_own_roles_meet_every_need() {
        for &Need(component, resource, verbs, scope, _) in NEEDS {
            let path = format!("{}/../../deploy/base/{component}/rbac.yaml", env!("CARGO_MANIFEST_DIR"));
            let roles = yaml::documents(&std::fs::read_to_string(path).unwrap()).unwrap();
            let roles = roles.iter().filter(|role| role["kind"] == "ClusterRole" || scope == Scope::Home);
            let rules: Vec<_> = roles.filter_map(|role| role["rules"].as_array()).flatten().collect();
            for verb in verbs.split(' ') {
                let wanted = [("apiGroups", group_of(resource)), ("resources", resource), ("verbs", verb)];
                let grants = |rule: &&Value| {
                    rule["resourceNames"].is_null()
                        && wanted.iter().all(|(list, item)| rule[list].as_array().unwrap().contains(&json!(item)))
                };
                assert!(rules.iter().any(grants), "{component} may not {verb} {resource}");
            }
        }
    }
}
