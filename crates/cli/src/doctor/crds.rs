//! Whether the cluster serves Argo's resources as the controllers need them.

use argosy_core::{API_VERSION, VERSION, crd};
use argosy_runtime::{ApiRequest, Resource};
use serde_json::Value;

use super::report::{Check, Status};
use crate::cluster::Cluster;

/// Everyone may read this list, unlike the CRDs themselves.
const DISCOVERY: Resource = Resource { prefix: "/apis/argoproj.io", plural: VERSION };
const DEFINITIONS: Resource = Resource { prefix: "/apis/apiextensions.k8s.io/v1", plural: "customresourcedefinitions" };

/// Fields of Argo 3.6 and later, which an older CRD with a full schema drops without a word.
const NEWER_FIELDS: [(&str, &[&str]); 3] = [
    ("workflows", &["status", "taskResultsCompletionStatus"]),
    ("workflows", &["spec", "synchronization", "mutexes"]),
    ("cronworkflows", &["spec", "schedules"]),
];

pub(super) async fn check(cluster: &Cluster) -> Vec<Check> {
    let served = match cluster.get::<Value>(&ApiRequest::list(DISCOVERY, "")).await {
        Ok(served) => served.unwrap_or_default(),
        Err(error) => return vec![Check::unknown("the resources", error)],
    };
    let mut checks = vec![served_check(&served)];
    for plural in ["workflows", "cronworkflows"] {
        match cluster.get::<Value>(&ApiRequest::get(DEFINITIONS, "", &format!("{plural}.argoproj.io"))).await {
            Ok(definition) => checks.extend(definition.and_then(|definition| schema_check(plural, &definition))),
            Err(error) => {
                checks.push(Check::unknown("the schemas", error));
                break;
            }
        }
    }
    checks
}

fn served_check(discovery: &Value) -> Check {
    let serves = |name: &str| discovery["resources"].as_array().into_iter().flatten().any(|one| one["name"] == name);
    let (definitions, mut faults) = (crd::definitions(), Vec::new());
    for spec in definitions.iter().map(|definition| &definition["spec"]) {
        let plural = spec["names"]["plural"].as_str().unwrap_or_default();
        let needs_status = spec["versions"][0]["subresources"]["status"].is_object();
        faults.extend(match (serves(plural), serves(&format!("{plural}/status"))) {
            (false, _) => Some(format!("{plural} is missing")),
            (true, false) if needs_status => Some(format!("{plural} has no status subresource")),
            (true, true) if !needs_status => {
                Some(format!("{plural} has a status subresource, which hides its status from writes"))
            }
            _ => None,
        });
    }
    if faults.is_empty() {
        return Status::Ok.says(format!("All {} resources of {API_VERSION} are served", definitions.len()));
    }
    let check = Status::Problem.says("Argo's resources are not served as they must be");
    check.details(faults).advice("kubectl apply --server-side -k deploy/base/crds")
}

fn schema_check(plural: &str, definition: &Value) -> Option<Check> {
    let version = definition["spec"]["versions"].as_array()?.iter().find(|version| version["name"] == VERSION)?;
    let dropped =
        NEWER_FIELDS.iter().filter(|(of, path)| *of == plural && !keeps(&version["schema"]["openAPIV3Schema"], path));
    let dropped: Vec<_> = dropped.map(|(_, path)| path.join(".")).collect();
    let check = Status::Problem.says(format!("The schema of {plural} is too old, and drops fields"));
    (!dropped.is_empty()).then(|| check.details(dropped).advice("Apply deploy/base/crds, or the CRDs of Argo 4"))
}

fn keeps(schema: &Value, path: &[&str]) -> bool {
    let Some((field, rest)) = path.split_first() else { return true };
    match schema["properties"].get(field) {
        Some(inner) => keeps(inner, rest),
        None => schema["x-kubernetes-preserve-unknown-fields"] == true,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_missing_resource_and_a_wrong_subresource_are_named() {
        let names = ["workflows", "workflows/status", "workflowtasksets"].map(|name| json!({"name": name}));
        let faults = served_check(&json!({"resources": names})).details.join("\n");
        for fault in ["cronworkflows is missing", "workflows has a status", "workflowtasksets has no status"] {
            assert!(faults.contains(fault), "{faults}");
        }
    }

    #[test]
    fn only_a_closed_schema_can_be_too_old() {
        let mut crons =
            crd::definitions().into_iter().find(|one| one["spec"]["names"]["plural"] == "cronworkflows").unwrap();
        assert!(schema_check("cronworkflows", &crons).is_none());
        crons["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"] =
            json!({"properties": {"schedule": {}}});
        assert_eq!(schema_check("cronworkflows", &crons).unwrap().details, ["spec.schedules"]);
    }
}
