//! Whether init-less pods can run: the API server must keep an image volume, and every node's runtime must mount it.

use argosy_core::config::Config;
use argosy_runtime::{ApiRequest, Object, Resource};
use serde_json::{Value, json};

use super::Install;
use super::report::{Check, Status};
use crate::cluster::Cluster;

const NODES: Resource = Resource { prefix: "/api/v1", plural: "nodes" };

pub(super) async fn check(cluster: &Cluster, install: &Install) -> Vec<Check> {
    let is_wanted = install.config.as_ref().is_some_and(Config::is_initless);
    let namespace = &install.namespace;
    let request = ApiRequest::create(Resource::PODS, namespace, &probe()).query("dryRun", "All");
    let has_gate = match cluster.get::<Value>(&request).await {
        Ok(Some(pod)) => pod["spec"]["volumes"][0]["image"].is_object(),
        Ok(None) => return vec![Check::unknown("image volumes", format!("there is no namespace {namespace}"))],
        Err(error) if error.to_string().contains("must specify a volume type") => false,
        Err(error) => return vec![Check::unknown("image volumes", error)],
    };
    let mut checks = vec![match (has_gate, is_wanted) {
        (true, true) => Status::Ok.says("The API server has them, and initlessPod is on"),
        (true, false) => Status::Ok.says("The API server has them. initlessPod, which would use them, is off"),
        (false, false) => Status::Note.says("The API server has none. Only initlessPod needs them, and that is off"),
        (false, true) => Status::Warning
            .says("initlessPod is on, but the API server has none, so pods get a wait container")
            .advice("Turn on the feature gate ImageVolume"),
    }];
    if has_gate {
        let mut old = Vec::new();
        let take = |object: Object| {
            let node: Value = serde_json::from_slice(&object.body).unwrap_or_default();
            let runtime = node["status"]["nodeInfo"]["containerRuntimeVersion"].as_str().unwrap_or_default();
            old.extend(is_too_old(runtime).then(|| format!("{} has {runtime}", object.header.name)));
        };
        match cluster.each(&ApiRequest::list(NODES, ""), take).await {
            Err(error) => checks.push(Check::unknown("the nodes' runtimes", error)),
            Ok(()) if old.is_empty() => {}
            Ok(()) => checks.push(
                (if is_wanted { Status::Problem } else { Status::Note })
                    .says("Some nodes cannot mount them, so no init-less pod starts there")
                    .details(old)
                    .advice("They need containerd 2.1 or CRI-O 1.31"),
            ),
        }
    }
    checks
}

/// A runtime that is not known gets the benefit of the doubt.
fn is_too_old(runtime: &str) -> bool {
    let Some((name, version)) = runtime.split_once("://") else { return false };
    let mut numbers = version.trim_start_matches('v').split('.').map(|number| number.parse::<u32>().ok());
    let version = numbers.next().flatten().zip(numbers.next().flatten());
    match name {
        "containerd" => version.is_some_and(|version| version < (2, 1)),
        "cri-o" => version.is_some_and(|version| version < (1, 31)),
        _ => false,
    }
}

/// It meets the `restricted` Pod Security Standard, and has the limits that a quota asks for.
fn probe() -> Value {
    let image = "localhost/argosy/supervisor:dev";
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"generateName": "argosy-doctor-"}, "spec": {
        "automountServiceAccountToken": false,
        "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [{
            "name": "main",
            "image": image,
            "resources": {"limits": {"cpu": "100m", "memory": "64Mi"}},
            "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
        }],
        "volumes": [{"name": "probe", "image": {"reference": image}}],
    }})
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_runtime_is_judged_by_its_first_two_numbers() {
        for (runtime, is_old) in [
            ("containerd://1.7.27-k3s1", true),
            ("containerd://2.0.5", true),
            ("containerd://2.10.0", false),
            ("cri-o://1.30.4", true),
            ("cri-o://1.31.0", false),
            ("", false),
        ] {
            assert_eq!(is_too_old(runtime), is_old, "{runtime}");
        }
    }
}
