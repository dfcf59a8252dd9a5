//! What Kubernetes asks of a pod beside its containers: labels, volumes, claims and placement.

use std::collections::HashSet;

use super::Harm::{Other, Refused, Unstartable};
use super::containers::check_init_container;
use super::forms::{ADDRESS, DATA_KEY, INNER_PATH, LABEL_KEY, LABEL_VALUE, SHORT_NAME, SUBDOMAIN};
use super::{Mark, Part};

const ACCESS_MODES: [&str; 4] = ["ReadWriteOnce", "ReadOnlyMany", "ReadWriteMany", "ReadWriteOncePod"];
const HOST_PATH_TYPES: [&str; 7] =
    ["DirectoryOrCreate", "Directory", "FileOrCreate", "File", "Socket", "CharDevice", "BlockDevice"];

pub(super) fn check(kind: &str, it: Part<'_>) {
    match kind {
        "ObjectMeta" | "Metadata" | "WorkflowMetadata" => check_metadata(it),
        "Pod" => check_whole(it),
        "PodSpec" => check_policies(it),
        "WorkflowSpec" => {
            check_policies(it);
            it.distinct(&["volumes"], "name", &[], Other);
        }
        "Template" => {
            check_policies(it);
            it.distinct(&["volumes"], "name", &[], Refused);
            let main: &[_] = if it.get("containerSet").is_given() { &[] } else { &["main"] };
            it.distinct(&["initContainers", "sidecars"], "name", main, Refused);
            it.get("initContainers").items().for_each(check_init_container);
        }
        "Sidecar" | "SetMember" => it.get("name").conform(&SHORT_NAME, Refused),
        "HostAlias" => {
            it.get("ip").conform(&ADDRESS, Refused);
            it.get("hostnames").items().for_each(|name| name.conform(&SUBDOMAIN, Refused));
        }
        "PodDNSConfig" => it.get("nameservers").items().for_each(|server| server.conform(&ADDRESS, Refused)),
        "PodDisruptionBudgetSpec" if it.get("minAvailable").is_given() && it.get("maxUnavailable").is_given() => {
            it.get("maxUnavailable").refuse("is given beside minAvailable");
        }
        _ => {
            check_storage(kind, it);
            check_placement(kind, it);
        }
    }
}

fn check_storage(kind: &str, it: Part<'_>) {
    match kind {
        "Volume" => {
            it.require(&["name"]);
            it.get("name").conform(&SHORT_NAME, Refused);
            if it.entries().filter(|(_, source)| source.value.is_object()).count() > 1 {
                it.refuse("has more than one source");
            }
        }
        "SecretVolumeSource" | "ConfigMapVolumeSource" => {
            let key = if kind == "SecretVolumeSource" { "secretName" } else { "name" };
            it.require(&[key]);
            it.get(key).conform(&SUBDOMAIN, Unstartable);
            it.get("defaultMode").check_mode(Refused);
        }
        "ProjectedVolumeSource" | "DownwardAPIVolumeSource" => it.get("defaultMode").check_mode(Refused),
        "KeyToPath" => {
            it.require(&["key", "path"]);
            it.get("key").conform(&DATA_KEY, Other);
            it.get("path").conform(&INNER_PATH, Refused);
            it.get("mode").check_mode(Refused);
        }
        "PersistentVolumeClaimVolumeSource" => {
            it.require(&["claimName"]);
            it.get("claimName").conform(&SUBDOMAIN, Unstartable);
        }
        "HostPathVolumeSource" => {
            it.require(&["path"]);
            it.get("type").choose(&HOST_PATH_TYPES, Refused);
            if it.get("path").text().is_some_and(|path| path.split('/').any(|part| part == "..")) {
                it.get("path").refuse("has `..` in it");
            }
        }
        "NFSVolumeSource" => {
            it.require(&["server", "path"]);
            if it.get("path").text().is_some_and(|path| !path.starts_with('/')) {
                it.get("path").refuse("does not begin with `/`");
            }
        }
        "DownwardAPIVolumeFile" => {
            it.require(&["path"]);
            it.needs_one_of(&["fieldRef", "resourceFieldRef"]);
            it.get("path").conform(&INNER_PATH, Refused);
            it.get("mode").check_mode(Refused);
        }
        "EmptyDirVolumeSource" if it.get("medium").text().is_some_and(|name| !name.starts_with("HugePages")) => {
            it.get("medium").choose(&["Memory", "HugePages"], Unstartable);
        }
        // A workflow's claim also names its volume.
        "PersistentVolumeClaim" if !it.found.is_built => it.get("metadata").get("name").conform(&SHORT_NAME, Refused),
        "PersistentVolumeClaimSpec" => {
            it.require(&["accessModes"]);
            it.get("accessModes").items().for_each(|mode| mode.choose(&ACCESS_MODES, Refused));
            it.get("resources").get("requests").require(&["storage"]);
            it.get("storageClassName").conform(&SUBDOMAIN, Refused);
            it.get("volumeMode").choose(&["Filesystem", "Block"], Refused);
        }
        _ => {}
    }
}

fn check_placement(kind: &str, it: Part<'_>) {
    match kind {
        "Toleration" => check_toleration(it),
        "NodeSelector" => it.require(&["nodeSelectorTerms"]),
        "NodeSelectorRequirement" => check_requirement(it, &["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]),
        "LabelSelectorRequirement" => check_requirement(it, &["In", "NotIn", "Exists", "DoesNotExist"]),
        "LabelSelector" => check_labels(it.get("matchLabels")),
        "PodAffinityTerm" => {
            it.require(&["topologyKey"]);
            it.get("topologyKey").conform(&LABEL_KEY, Refused);
            it.get("namespaces").items().for_each(|name| name.conform(&SHORT_NAME, Refused));
        }
        "PreferredSchedulingTerm" | "WeightedPodAffinityTerm" => {
            it.require(&["weight"]);
            it.get("weight").bound(1, 100);
        }
        "TopologySpreadConstraint" => {
            it.get("maxSkew").bound(1, i64::MAX);
            it.get("whenUnsatisfiable").choose(&["DoNotSchedule", "ScheduleAnyway"], Refused);
        }
        _ => {}
    }
}

fn check_key(key: &str, entry: Part<'_>) {
    if entry.is_settled(key) && !LABEL_KEY.fits(key) {
        entry.report(Refused, Mark::Key, format_args!("is not {}", LABEL_KEY.noun), Some(LABEL_KEY.help.to_owned()));
    }
}

fn check_labels(labels: Part<'_>) {
    for (key, label) in labels.entries() {
        check_key(key, label);
        label.conform(&LABEL_VALUE, Refused);
    }
}

fn check_metadata(it: Part<'_>) {
    check_labels(it.get("labels"));
    for (key, annotation) in it.get("annotations").entries() {
        check_key(&key.to_ascii_lowercase(), annotation);
    }
}

/// The fields that a pod, a template and a workflow have in common.
fn check_policies(it: Part<'_>) {
    check_labels(it.get("nodeSelector"));
    for key in ["serviceAccountName", "priorityClassName", "podPriorityClassName"] {
        it.get(key).conform(&SUBDOMAIN, Refused);
    }
    it.get("restartPolicy").choose(&["Always", "OnFailure", "Never"], Refused);
    it.get("dnsPolicy").choose(&["ClusterFirst", "ClusterFirstWithHostNet", "Default", "None"], Refused);
    if it.value["dnsPolicy"] == "None" && it.found.is_built {
        it.get("dnsConfig").require(&["nameservers"]);
    }
}

/// What can be told only once all patches and defaults are in.
fn check_whole(pod: Part<'_>) {
    let spec = pod.get("spec");
    pod.get("metadata").get("name").conform(&SUBDOMAIN, Refused);
    spec.distinct(&["initContainers", "containers"], "name", &[], Refused);
    spec.distinct(&["volumes"], "name", &[], Refused);
    let (init, others) = (spec.get("initContainers"), spec.get("containers"));
    init.items().for_each(check_init_container);
    let volumes: HashSet<_> = spec.value["volumes"].as_array().into_iter().flatten().map(|it| &it["name"]).collect();
    for container in init.items().chain(others.items()) {
        container.require(&["name", "image"]);
        container.get("name").conform(&SHORT_NAME, Refused);
        for mount in container.get("volumeMounts").items().filter(|mount| !volumes.contains(&mount.value["name"])) {
            mount.get("name").refuse(format_args!("{} is no volume of the pod", mount.value["name"]));
        }
    }
}

fn check_toleration(it: Part<'_>) {
    let (operator, effect) = (it.get("operator"), it.get("effect"));
    it.get("key").conform(&LABEL_KEY, Refused);
    it.get("value").conform(&LABEL_VALUE, Refused);
    // The last two are behind a feature gate.
    operator.choose(&["Equal", "Exists", "Gt", "Lt"], Refused);
    effect.choose(&["NoSchedule", "PreferNoSchedule", "NoExecute"], Refused);
    if operator.value == "Exists" && it.get("value").text().is_some() {
        it.get("value").refuse("is given, though the operator is Exists");
    }
    if operator.value == "Equal" || !operator.is_given() {
        it.require(&["key"]);
    }
    if it.get("tolerationSeconds").is_given()
        && (!effect.is_given() || effect.text().is_some_and(|it| it != "NoExecute"))
    {
        it.get("tolerationSeconds").refuse("is given, though the effect is not NoExecute");
    }
}

fn check_requirement(it: Part<'_>, operators: &[&str]) {
    it.require(&["key", "operator"]);
    it.get("key").conform(&LABEL_KEY, Refused);
    it.get("operator").choose(operators, Refused);
    match it.get("operator").text() {
        Some(operator @ ("Gt" | "Lt")) if it.get("values").items().count() > 1 => {
            it.get("values").refuse(format_args!("has more than one value, though the operator is {operator}"));
        }
        Some("In" | "NotIn" | "Gt" | "Lt") => it.require(&["values"]),
        Some(operator @ ("Exists" | "DoesNotExist")) if it.get("values").is_given() => {
            it.get("values").refuse(format_args!("is given, though the operator is {operator}"));
        }
        _ => {}
    }
}
