//! What Kubernetes asks of a container and its parts.

use argosy_expr::spelling;
use argosy_pods::quantity;
use serde_json::Value;

use super::Harm::{Other, Refused, Unstartable};
use super::forms::{DATA_KEY, IMAGE, INNER_PATH, PORT_NAME, SUBDOMAIN, VARIABLE};
use super::{Mark, Part};

const LAST_PORT: i64 = 65_535;
const RESOURCES: [&str; 3] = ["cpu", "memory", "ephemeral-storage"];
const PROBES: [&str; 3] = ["livenessProbe", "startupProbe", "readinessProbe"];
const POD_FIELDS: [&str; 10] = [
    "metadata.name",
    "metadata.namespace",
    "metadata.uid",
    "spec.nodeName",
    "spec.host",
    "spec.serviceAccountName",
    "status.hostIP",
    "status.hostIPs",
    "status.podIP",
    "status.podIPs",
];
/// Less than this was meant to have another unit.
const FEWEST_BYTES: f64 = 1_000_000.0;
/// No machine has more, and a round hundred is nearly always meant as thousandths.
const MOST_CPUS: f64 = 1000.0;

pub(super) fn check(kind: &str, it: Part<'_>) {
    match kind {
        "Container" => check_container(it),
        "ContainerPort" => {
            it.require(&["containerPort"]);
            it.get("containerPort").bound(1, LAST_PORT);
            it.get("hostPort").bound(0, LAST_PORT);
            it.get("name").conform(&PORT_NAME, Refused);
            it.get("protocol").choose(&["TCP", "UDP", "SCTP"], Refused);
        }
        "EnvVar" => {
            it.require(&["name"]);
            it.get("name").conform(&VARIABLE, Refused);
            if it.get("value").text().is_some() && it.get("valueFrom").is_given() {
                it.get("valueFrom").refuse("is given beside a value");
            }
        }
        "EnvVarSource" => check_source(it),
        "EnvFromSource" => it.needs_one_of(&["configMapRef", "secretRef"]),
        "ConfigMapEnvSource" | "SecretEnvSource" => {
            it.require(&["name"]);
            it.get("name").conform(&SUBDOMAIN, Refused);
        }
        "ConfigMapKeySelector" | "SecretKeySelector" => {
            it.get("name").conform(&SUBDOMAIN, Refused);
            it.get("key").conform(&DATA_KEY, Refused);
        }
        "VolumeMount" => {
            it.require(&["name", "mountPath"]);
            it.get("subPath").conform(&INNER_PATH, Refused);
            it.get("subPathExpr").conform(&INNER_PATH, Refused);
            it.get("mountPropagation").choose(&["None", "HostToContainer", "Bidirectional"], Refused);
            if it.get("subPath").is_given() && it.get("subPathExpr").is_given() {
                it.get("subPathExpr").refuse("is given beside subPath");
            }
        }
        "Probe" => {
            it.needs_one_of(&["exec", "httpGet", "tcpSocket", "grpc"]);
            for key in
                ["initialDelaySeconds", "timeoutSeconds", "periodSeconds", "successThreshold", "failureThreshold"]
            {
                it.get(key).bound(0, i64::MAX);
            }
        }
        "LifecycleHandler" => it.needs_one_of(&["exec", "httpGet", "tcpSocket", "sleep"]),
        "ExecAction" => it.require(&["command"]),
        "HTTPGetAction" | "TCPSocketAction" | "GRPCAction" => {
            it.require(&["port"]);
            it.get("port").bound(1, LAST_PORT);
            it.get("port").conform(&PORT_NAME, Refused);
            it.get("scheme").choose(&["HTTP", "HTTPS"], Refused);
        }
        "ResourceRequirements" => check_resources(it),
        "VolumeResourceRequirements" => check_amount("storage", it.get("requests").get("storage")),
        "SecurityContext" | "PodSecurityContext" => check_security(it),
        "SeccompProfile" | "AppArmorProfile" => {
            it.get("type").choose(&["RuntimeDefault", "Localhost", "Unconfined"], Refused);
        }
        _ => {}
    }
}

fn check_container(it: Part<'_>) {
    it.get("image").conform(&IMAGE, Unstartable);
    it.get("imagePullPolicy").choose(&["Always", "IfNotPresent", "Never"], Refused);
    it.get("terminationMessagePolicy").choose(&["File", "FallbackToLogsOnError"], Refused);
    it.distinct(&["ports"], "name", &[], Refused);
    it.distinct(&["volumeMounts"], "mountPath", &[], Refused);
    it.distinct(&["env"], "name", &[], Other);
    for probe in &PROBES[..2] {
        it.get(probe).get("successThreshold").bound(0, 1);
    }
    // One with no image is a patch or a default, and has its ports elsewhere.
    if it.get("image").is_given() {
        PROBES.into_iter().for_each(|probe| check_probed_port(it.get(probe), it.get("ports")));
    }
}

fn check_probed_port(probe: Part<'_>, ports: Part<'_>) {
    let names = || ports.value.as_array().into_iter().flatten().filter_map(|port| port["name"].as_str());
    for handler in ["httpGet", "tcpSocket"].map(|key| probe.get(key)) {
        let port = handler.get("port");
        let is_unknown = |name: &&str| names().all(|known| known != *name && ports.is_settled(known));
        if let Some(name) = port.text().filter(|name| PORT_NAME.fits(name)).filter(is_unknown) {
            let fault = format_args!("{name:?} is no port of the container, so the probe never succeeds");
            port.report(Other, Mark::Value, fault, spelling::suggestion(name, names()));
        }
    }
}

/// Only an init container that runs on beside the others may be probed.
pub(super) fn check_init_container(it: Part<'_>) {
    for field in PROBES.iter().chain(&["lifecycle"]).map(|key| it.get(key)) {
        if field.is_given() && !it.get("restartPolicy").is_given() {
            field.refuse("is on an init container that has no `restartPolicy: Always`");
        }
    }
}

fn check_source(it: Part<'_>) {
    it.needs_one_of(&["secretKeyRef", "configMapKeyRef", "fieldRef", "resourceFieldRef", "fileKeyRef"]);
    for selector in ["secretKeyRef", "configMapKeyRef"].map(|key| it.get(key)).iter().filter(|it| it.is_given()) {
        selector.require(&["name", "key"]);
    }
    let reference = it.get("fieldRef");
    let field = reference.get("fieldPath");
    let is_entry = |path: &str| {
        path.ends_with("']") && ["metadata.labels['", "metadata.annotations['"].iter().any(|it| path.starts_with(it))
    };
    if let Some(path) = field.text().filter(|path| !POD_FIELDS.contains(path) && !is_entry(path)) {
        let help = spelling::suggestion(path, POD_FIELDS)
            .unwrap_or_else(|| "it can read such as metadata.name, spec.nodeName or metadata.labels['key']".to_owned());
        field.report(Refused, Mark::Value, format_args!("{path:?} is no field that a variable can read"), Some(help));
    }
}

fn amount(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| quantity(value.as_str()?.trim()))
}

fn shown(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

/// A resource such as a GPU, which is counted in whole pieces and cannot be overcommitted.
fn is_extended(name: &str) -> bool {
    name.contains('/') && !name.contains("kubernetes.io/")
}

fn is_huge_pages(name: &str) -> bool {
    name.starts_with("hugepages-")
}

fn check_resources(it: Part<'_>) {
    let (requests, limits) = (it.get("requests"), it.get("limits"));
    for (name, given) in requests.entries().chain(limits.entries()).filter(|(name, _)| it.is_settled(name)) {
        if !RESOURCES.contains(&name) && !name.contains('/') && !is_huge_pages(name) {
            let help = spelling::suggestion(name, RESOURCES)
                .unwrap_or_else(|| "use cpu, memory, ephemeral-storage, or a name such as nvidia.com/gpu".to_owned());
            given.report(Refused, Mark::Key, "is no resource of a container", Some(help));
        }
        check_amount(name, given);
    }
    for (name, request) in requests.entries() {
        let limit = &limits.value[name];
        match (amount(request.value), amount(limit)) {
            (Some(asked), Some(most)) if asked > most * (1.0 + f64::EPSILON * 4.0) => {
                request.refuse(format_args!("is above its limit of {}", shown(limit)));
            }
            (Some(asked), most) if (is_extended(name) || is_huge_pages(name)) && most != Some(asked) => {
                request.refuse("has no limit of the same amount");
            }
            _ => {}
        }
    }
}

fn check_amount(name: &str, given: Part<'_>) {
    let Some(number) = amount(given.value) else { return };
    let text = || shown(given.value);
    let digits = || text().trim_end_matches(char::is_alphabetic).to_owned();
    match name {
        _ if number < 0.0 => given.refuse("is negative"),
        "memory" | "ephemeral-storage" | "storage" if number > 0.0 && number < FEWEST_BYTES => {
            let unit = if name == "memory" { "Mi" } else { "Gi" };
            given.warn(format_args!("{} means {number} bytes", text()), format!("did you mean `{}{unit}`?", digits()));
        }
        "cpu" if number > MOST_CPUS || (number >= 100.0 && number % 50.0 == 0.0) => {
            given.warn(format_args!("{} means {number} whole CPUs", text()), format!("did you mean `{}m`?", digits()));
        }
        _ if is_extended(name) && number.fract() != 0.0 => given.refuse("is not a whole number"),
        _ => {}
    }
}

fn check_security(it: Part<'_>) {
    for key in ["runAsUser", "runAsGroup", "fsGroup"] {
        it.get(key).bound(0, i32::MAX.into());
    }
    it.get("fsGroupChangePolicy").choose(&["Always", "OnRootMismatch"], Refused);
    if it.value["runAsNonRoot"] == true && it.value["runAsUser"] == 0 {
        it.get("runAsUser").report(Other, Mark::Value, "is root, which runAsNonRoot keeps from starting", None);
    }
    if it.value["privileged"] == true && it.value["allowPrivilegeEscalation"] == false {
        it.get("allowPrivilegeEscalation").refuse("is false for a privileged container");
    }
}
