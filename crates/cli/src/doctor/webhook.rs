//! The webhook fails open, so nothing else shows that it is broken. A dry run proves the whole path to it.

use argosy_core::keys::label;
use argosy_core::{API_VERSION, Workflow};
use argosy_runtime::{ApiRequest, Component, Resource};
use serde_json::{Value, json};

use super::Install;
use super::report::{Check, Status};
use crate::cluster::Cluster;

const ADMISSION: &str = "/apis/admissionregistration.k8s.io/v1";
const MUTATING: Resource = Resource { prefix: ADMISSION, plural: "mutatingwebhookconfigurations" };
const VALIDATING: Resource = Resource { prefix: ADMISSION, plural: "validatingwebhookconfigurations" };

pub(super) async fn check(cluster: &Cluster, install: &Install) -> Vec<Check> {
    let server = install.deployments.iter().find(|deployment| deployment.plays(Component::Webhook));
    let name =
        server.and_then(|server| server.setting("webhook-name", "ARGOSY_WEBHOOK_NAME")).unwrap_or("argosy-webhook");
    let mut faults = Vec::new();
    let mut registered = 0;
    for resource in [MUTATING, VALIDATING] {
        let found = match cluster.get::<Value>(&ApiRequest::get(resource, "", name)).await {
            Ok(found) => found.unwrap_or_default(),
            Err(error) => return vec![Check::unknown("the webhook's configurations", error)],
        };
        let client = &found["webhooks"][0]["clientConfig"];
        if client["service"]["namespace"] != install.namespace.as_str() {
            faults.push(format!("{}/{name} is missing, or is another namespace's", resource.plural));
            continue;
        }
        registered += 1;
        faults.extend(client["caBundle"].is_null().then(|| format!("{}/{name} has no caBundle", resource.plural)));
    }
    let Some(server) = server.filter(|_| registered > 0) else {
        return vec![match registered > 0 && install.deployments.iter().any(|one| one.plays(Component::Workflow)) {
            true => Status::Warning
                .says(format!("{name} is registered, but no Deployment of this install serves it"))
                .advice("Deploy the webhook, or delete its two configurations"),
            false if install.refusal.is_some() => Check::unknown("the webhook", "its Deployment cannot be seen"),
            false => Status::Note.says("There is none. It is optional: a mistake then shows when its workflow starts"),
        }];
    };
    let see_log = format!("See the log of the Deployment {}", server.name);
    if !faults.is_empty() {
        return vec![Status::Warning.says("The webhook is not set up in full").details(faults).advice(see_log)];
    }
    let mode = server.setting("webhook-mode", "ARGOSY_WEBHOOK_MODE").unwrap_or("warn");
    let namespace = install.managed_namespace().unwrap_or(&install.namespace);
    let request =
        ApiRequest::create(Resource::of::<Workflow>(), namespace, &probe(install.instance())).query("dryRun", "All");
    vec![match cluster.get::<Value>(&request).await {
        Ok(Some(reply)) if reply["metadata"]["labels"][label::BUCKET].is_string() => {
            Status::Ok.says(format!("{name} answered a dry run. Its mode is {mode}"))
        }
        Ok(Some(_)) => Status::Warning
            .says(format!("{name} did not answer a dry run in time, so objects are stored unchecked"))
            .details([
                "The API server may not reach its Service, or not trust its certificate".to_owned(),
                format!(
                    "A firewall may close its pods' port, {}. In a private GKE cluster, add the component webhook-on-10250",
                    server.setting("webhook-port", "").unwrap_or("9443")
                ),
            ])
            .advice(see_log),
        Ok(None) => Check::unknown("that it answers", "the cluster does not serve workflows"),
        Err(error) => Check::unknown("that it answers", error),
    }]
}

fn probe(instance: Option<&str>) -> Value {
    let labels: Value = instance.iter().map(|id| (label::INSTANCE_ID, *id)).collect();
    json!({
        "apiVersion": API_VERSION,
        "kind": "Workflow",
        "metadata": {"generateName": "argosy-doctor-", "labels": labels},
        "spec": {"entrypoint": "main", "templates": [{"name": "main", "suspend": {}}]},
    })
}
