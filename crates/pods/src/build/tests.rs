//! What pods look like, whole for the plain cases and field by field for the others.

mod artifacts;
mod staging;
mod workers;

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::*;
use argosy_engine::{Settings, WorkflowContext};

const CONTAINER: &str = "container: {image: app, command: [run]}";
const INITLESS: &str = "initlessPod: {enabled: true}";

fn yaml(text: &str) -> Value {
    argosy_core::yaml::parse(text).unwrap()
}

fn typed<T: serde::de::DeserializeOwned + Default>(text: &str) -> T {
    serde_json::from_value::<Option<T>>(yaml(text)).unwrap().unwrap_or_default()
}

fn plan(template: &str, spec: &str, config: &str) -> Plan {
    let settings = Settings { config: typed(config), executor_image: "supervisor".into(), ..Settings::default() };
    let workflow = WorkflowContext {
        name: "wf".into(),
        namespace: "ns".into(),
        uid: "uid".into(),
        bucket: 7,
        pool: "default".into(),
        attempt: "1".into(),
        spec: typed(spec),
        settings: settings.into(),
        ..WorkflowContext::default()
    };
    Plan {
        volumes: workflow.spec.volumes.to_vec(),
        pod_spec_patch: workflow.spec.pod_spec_patch.to_string(),
        workflow: workflow.into(),
        template: typed(template),
        node_name: "wf.a".into(),
        node_id: "wf-1".into(),
        pod_name: "wf-a-1".into(),
        ..Plan::default()
    }
}

fn pod(plan: &Plan) -> Value {
    build(plan, &LookedUp::default()).unwrap().pod
}

fn spec(plan: &Plan) -> Value {
    pod(plan)["spec"].take()
}

fn pod_with_init(plan: &Plan) -> Value {
    build(plan, &LookedUp { needs_init: true, ..LookedUp::default() }).unwrap().pod
}

fn refusal(plan: &Plan) -> String {
    build(plan, &LookedUp::default()).unwrap_err().to_string()
}

fn column<'a>(list: &'a Value, field: &str) -> Vec<&'a str> {
    list.as_array().unwrap().iter().map(|item| item[field].as_str().unwrap()).collect()
}

fn variable<'a>(container: &'a Value, name: &str) -> Option<&'a str> {
    container["env"].as_array()?.iter().find(|variable| variable["name"] == name)?["value"].as_str()
}

fn command(container: &Value) -> Vec<&str> {
    let words = container["command"].as_array().unwrap().iter().map(|word| word.as_str().unwrap());
    words.skip_while(|word| *word != "--").skip(1).collect()
}

fn after(seconds: i64) -> Option<Timestamp> {
    Some(Timestamp::default() + SignedDuration::from_secs(seconds))
}

#[test]
fn container_template_runs_between_init_and_wait() {
    let expected = r#"
apiVersion: v1
kind: Pod
metadata:
  name: wf-a-1
  namespace: ns
  labels:
    workflows.argoproj.io/workflow: wf
    workflows.argoproj.io/completed: "false"
    argosy.io/bucket: "7"
    argosy.io/pool: default
    argosy.io/attempt: "1"
  annotations:
    workflows.argoproj.io/node-name: wf.a
    workflows.argoproj.io/node-id: wf-1
    kubectl.kubernetes.io/default-container: main
  ownerReferences:
  - {apiVersion: argoproj.io/v1alpha1, kind: Workflow, name: wf, uid: uid, controller: true, blockOwnerDeletion: true}
spec:
  restartPolicy: Never
  volumes: [{name: var-run-argo, emptyDir: {}}, {name: tmp-dir-argo, emptyDir: {}}]
  initContainers:
  - name: init
    image: supervisor
    command: [argoexec, init, --loglevel, info, --log-format, text, --gloglevel, "0"]
    env:
    - {name: ARGO_TEMPLATE, value: '{"container":{"command":["run"],"image":"app"}}'}
    volumeMounts: [&shared {name: var-run-argo, mountPath: /var/run/argo}]
  containers:
  - name: wait
    image: supervisor
    command: [argoexec, wait, --loglevel, info, --log-format, text, --gloglevel, "0"]
    env:
    - {name: ARGO_WORKFLOW_UID, value: uid}
    - {name: ARGOSY_STAMP, value: 7/default/1}
    - &node {name: ARGO_NODE_ID, value: wf-1}
    - &workflow {name: ARGO_WORKFLOW_NAME, value: wf}
    volumeMounts: [{name: tmp-dir-argo, mountPath: /tmp, subPath: "0"}, *shared]
  - name: main
    image: app
    command: [/var/run/argo/argoexec, emissary, --loglevel, info, --log-format, text, --gloglevel, "0", --, run]
    env:
    - {name: ARGO_CONTAINER_NAME, value: main}
    - *node
    - *workflow
    - {name: ARGO_PROGRESS_FILE, value: /var/run/argo/progress}
    volumeMounts: [*shared]
"#;
    let template = format!("{CONTAINER}\ninputs: {{parameters: [{{name: unused, value: large}}]}}");
    assert_eq!(pod_with_init(&plan(&template, "", "")), yaml(expected));
}

#[test]
fn initless_pod_mounts_the_executor_and_waits_for_the_supervisor() {
    let spec = spec(&plan(CONTAINER, "", &format!("{INITLESS}\nexecutor: {{imagePullPolicy: Never}}")));
    let [supervisor, main] = [&spec["containers"][0], &spec["containers"][1]];
    assert_eq!(spec["initContainers"], Value::Null);
    assert_eq!(spec["volumes"][2], yaml("{name: argoexec-bin, image: {reference: supervisor, pullPolicy: Never}}"));
    assert_eq!(supervisor["command"][1], "supervisor");
    assert!(variable(supervisor, "ARGO_TEMPLATE").is_some() && variable(main, "ARGO_TEMPLATE").is_none());
    assert_eq!(main["command"][0], "/argo-bin/bin/argoexec");
    assert_eq!(main["volumeMounts"][0], yaml("{name: argoexec-bin, mountPath: /argo-bin, readOnly: true}"));
    assert_eq!(variable(main, "ARGO_WAIT_FOR_READY"), Some("true"));
}

#[test]
fn script_is_staged_by_the_container_that_comes_first() {
    let script = "script: {image: app, command: [sh], args: [-e], source: echo}";
    let (usual, initless) = (plan(script, "", ""), plan(script, "", INITLESS));
    let first = "/containers/0";
    for (pod, stager) in [(pod_with_init(&usual), "/initContainers/0"), (pod(&usual), first), (pod(&initless), first)] {
        let spec = &pod["spec"];
        let main = &spec["containers"][1];
        assert_eq!((&main["args"], &main["source"]), (&yaml("[-e, /argo/staging/script]"), &Value::Null));
        for user in [main, spec.pointer(stager).unwrap()] {
            let mount = yaml("{name: argo-staging, mountPath: /argo/staging}");
            assert!(user["volumeMounts"].as_array().unwrap().contains(&mount));
        }
    }
}

#[test]
fn container_set_shares_its_mounts_and_finds_its_members_volumes() {
    let set = "
containerSet:
  volumeMounts: [{name: work, mountPath: /work}]
  containers:
  - {name: a, image: app, command: [a], volumeMounts: [{name: own, mountPath: /own}]}
  - {name: b, image: app, command: [b], dependencies: [a]}";
    let pod = pod(&plan(set, "volumes: [{name: own}, {name: work}, {name: unused}]", ""));
    let spec = &pod["spec"];
    assert_eq!(column(&spec["containers"], "name"), ["wait", "a", "b"]);
    assert_eq!(column(&spec["volumes"], "name")[2..], ["work", "own"]);
    assert_eq!(column(&spec["containers"][1]["volumeMounts"], "name"), ["var-run-argo", "own", "work", "var-run-argo"]);
    assert_eq!(spec["containers"][2]["dependencies"], Value::Null);
    assert_eq!(pod["metadata"]["annotations"]["kubectl.kubernetes.io/default-container"], "b");
}

#[test]
fn resource_pod_reports_for_itself_and_owns_its_objects() {
    let resource = r#"resource: {action: create, setOwnerReference: true, manifest: "kind: A\n---\nkind: B"}"#;
    let spec = spec(&plan(resource, "", INITLESS));
    let main = &spec["containers"][0];
    assert_eq!(column(&spec["containers"], "name"), ["main"]);
    assert_eq!(command(main)[..3], ["argoexec", "resource", "create"]);
    assert_eq!(main["securityContext"]["readOnlyRootFilesystem"], true);
    assert_eq!((variable(main, "ARGOSY_STAMP"), variable(main, "ARGO_WAIT_FOR_READY")), (Some("7/default/1"), None));
    let template = yaml(variable(main, "ARGO_TEMPLATE").unwrap());
    let objects = argosy_core::yaml::documents(template["resource"]["manifest"].as_str().unwrap()).unwrap();
    let owners: Vec<_> = objects.iter().map(|object| column(&object["metadata"]["ownerReferences"], "uid")).collect();
    assert_eq!(owners, [["uid"], ["uid"]]);
}

#[test]
fn a_users_container_keeps_its_variables_under_a_name_that_ours_have_in_another_layout() {
    let template = format!("{CONTAINER}\nsidecars: [{{name: init, image: app, command: [run]}}]");
    let spec = spec(&plan(&template, "", INITLESS));
    let names = spec["containers"].as_array().unwrap().iter().map(|each| variable(each, "ARGO_CONTAINER_NAME"));
    assert_eq!(Vec::from_iter(names), [None, Some("main"), Some("init")]);
}

#[test]
fn mounts_of_main_are_mirrored_to_wait_and_on_request() {
    let template = "
container: {image: app, command: [run], volumeMounts: [{name: data, mountPath: /data/, readOnly: true}]}
initContainers: [{name: before, image: app, mirrorVolumeMounts: true}]
sidecars: [{name: with, image: app, command: [x], mirrorVolumeMounts: true}, {name: without, image: app, command: [x]}]";
    let spec = spec(&plan(template, "volumes: [{name: data, emptyDir: {}}]", ""));
    let first_mounts: Vec<_> =
        spec["containers"].as_array().unwrap().iter().map(|each| &each["volumeMounts"][0]).collect();
    assert_eq!(*first_mounts[0], yaml("{name: data, mountPath: /mainctrfs/data}"));
    assert_eq!(first_mounts[2], first_mounts[1]);
    assert_eq!(first_mounts[3]["name"], "var-run-argo");
    let before = &spec["initContainers"][1];
    assert_eq!(before["volumeMounts"][0], *first_mounts[1]);
    assert_eq!((&before["command"], &before["mirrorVolumeMounts"]), (&Value::Null, &Value::Null));
}

#[test]
fn nearest_scheduling_field_wins() {
    let workflow = "
nodeSelector: {from: workflow}
tolerations: [{key: workflow}]
affinity: {from: workflow}
schedulerName: workflow
podPriorityClassName: workflow
hostAliases: [{ip: workflow}]
podResources: {from: workflow}
resourceClaims: [{name: workflow}]
hostNetwork: true
dnsPolicy: None";
    let own = "nodeSelector: {from: own}\nschedulerName: own\nhostAliases: [{ip: own}]\npodResources: {from: own}";
    let mut plan = plan(&format!("{CONTAINER}\n{own}"), workflow, "");
    plan.boundary = Some(Arc::new(typed("nodeSelector: {from: boundary}\ntolerations: [{key: boundary}]")));
    let mut spec = spec(&plan);
    spec.as_object_mut().unwrap().retain(|field, _| !["containers", "initContainers", "volumes"].contains(&&**field));
    let expected = "
nodeSelector: {from: own}
tolerations: [{key: boundary}]
affinity: {from: workflow}
schedulerName: own
priorityClassName: workflow
hostAliases: [{ip: workflow}, {ip: own}]
resources: {from: own}
resourceClaims: [{name: workflow}]
hostNetwork: true
dnsPolicy: None
restartPolicy: Never";
    assert_eq!(spec, yaml(expected));
}

#[test]
fn a_templates_priority_comes_before_the_workflows_pod_priority() {
    let priority = |own, workflow| spec(&plan(&format!("{CONTAINER}\n{own}"), workflow, ""))["priority"].as_i64();
    assert_eq!(priority("", "podPriority: 7\npriority: 3"), Some(7));
    assert_eq!(priority("priority: 0", "podPriority: 7"), Some(0));
    assert_eq!(priority("", "priority: 3"), None);
}

#[test]
fn users_metadata_is_filled_in_but_cannot_disown_the_pod() {
    let workflow = "
podGC: {strategy: OnPodSuccess, deleteDelayDuration: 90s, labelSelector: {matchLabels: {b: own}}}
podMetadata: {labels: {a: '{{pod.name}}', b: workflow, argosy.io/bucket: '9'}}";
    let mut plan = plan(&format!("{CONTAINER}\nmetadata: {{labels: {{b: own}}}}"), workflow, "instanceID: blue");
    plan.on_exit = true;
    let pod = pod(&plan);
    let labels = &pod["metadata"]["labels"];
    assert_eq!([&labels["a"], &labels["b"], &labels["argosy.io/bucket"]], ["wf-a-1", "own", "7"]);
    assert_eq!(labels["workflows.argoproj.io/controller-instanceid"], "blue");
    assert_eq!(labels["workflows.argoproj.io/on-exit"], "true");
    assert_eq!(pod["metadata"]["annotations"]["workflows.argoproj.io/pod-gc-strategy"], "OnPodSuccess/1m30s");
    assert_eq!(pod["metadata"]["annotations"]["argosy.io/pod-gc-selector"], r#"{"matchLabels":{"b":"own"}}"#);
}

#[test]
fn settings_shape_our_containers_and_main() {
    let config = "
executor: {resources: {limits: {cpu: 1}}, env: [{name: A, value: b}], args: [--x], workingDir: /ignored}
mainContainer: {imagePullPolicy: Never, image: other, env: [{name: C, value: '{{workflow.name}}'}]}
kubeConfig: {secretName: access, secretKey: file}";
    let spec = spec(&plan(CONTAINER, "", config));
    let [wait, main] = [&spec["containers"][0], &spec["containers"][1]];
    assert_eq!(wait["resources"], yaml("limits: {cpu: 1}"));
    assert_eq!((variable(wait, "A"), &wait["workingDir"]), (Some("b"), &Value::Null));
    assert_eq!(wait["args"], yaml("[--x, --kubeconfig=/kube/config]"));
    assert_eq!(
        wait["volumeMounts"][0],
        yaml("{name: kubeconfig, mountPath: /kube/config, readOnly: true, subPath: file}")
    );
    assert_eq!(spec["volumes"][0], yaml("{name: kubeconfig, secret: {secretName: access}}"));
    assert_eq!([&main["image"], &main["imagePullPolicy"]], ["app", "Never"]);
    assert_eq!(variable(main, "C"), Some("wf"));
}

#[test]
fn executors_token_reaches_only_our_containers() {
    let plan = plan(CONTAINER, "automountServiceAccountToken: false\nexecutor: {serviceAccountName: reporter}", "");
    let need = Need::TokenSecret { service_account: "reporter".into() };
    assert_eq!(build(&plan, &LookedUp::default()), Err(BuildError::Needs(need)));
    let looked_up = LookedUp { token_secrets: [("reporter".into(), "token".into())].into(), ..LookedUp::default() };
    let spec = build(&plan, &looked_up).unwrap().pod["spec"].take();
    assert_eq!(spec["automountServiceAccountToken"], false);
    assert_eq!(spec["volumes"][2], yaml("{name: exec-sa-token, secret: {secretName: token}}"));
    assert_eq!(spec["containers"][0]["volumeMounts"][0]["name"], "exec-sa-token");
    assert_eq!(column(&spec["containers"][1]["volumeMounts"], "name"), ["var-run-argo"; 2]);
}

#[test]
fn missing_command_comes_from_the_config_or_the_registry() {
    let images = "images: {app: {entrypoint: [entry], cmd: [default]}}";
    for (template, args) in [
        ("container: {image: app}", "[default]"),
        ("container: {image: app, args: []}", "[default]"),
        ("container: {image: app, args: [own]}", "[own]"),
        ("container: {image: app}\npodSpecPatch: 'containers: [{name: main, args: []}]'", "null"),
    ] {
        let spec = spec(&plan(template, "", images));
        let main = &spec["containers"][1];
        assert_eq!((command(main), &main["args"]), (vec!["entry"], &yaml(args)), "{template}");
    }
    let plan = plan("container: {image: app}", "serviceAccountName: puller\nimagePullSecrets: [{name: key}]", "");
    let need =
        Need::ImageCommand { image: "app".into(), service_account: "puller".into(), pull_secrets: vec!["key".into()] };
    assert_eq!(build(&plan, &LookedUp::default()), Err(BuildError::Needs(need)));
    let looked_up = LookedUp { image_commands: [("app".into(), typed("cmd: [sh]"))].into(), ..LookedUp::default() };
    assert_eq!(build(&plan, &looked_up).unwrap().pod["spec"]["containers"][1]["args"], yaml("[sh]"));
}

#[test]
fn templates_patch_follows_the_workflows_and_precedes_wrapping() {
    let workflow =
        r#"podSpecPatch: '{"terminationGracePeriodSeconds": 5, "containers": [{"name": "main", "command": ["a"]}]}'"#;
    let spec =
        spec(&plan(&format!("{CONTAINER}\npodSpecPatch: 'containers: [{{name: main, command: [b]}}]'"), workflow, ""));
    assert_eq!(command(&spec["containers"][1]), ["b"]);
    assert_eq!(variable(&spec["containers"][0], "ARGO_TERMINATION_GRACE_PERIOD_SECONDS"), Some("5"));
}

#[test]
fn earliest_deadline_holds() {
    for (own, workflow, timeout, on_exit, expected) in [
        ("null", None, None, false, None),
        ("'30'", after(60), None, false, Some(30)),
        ("90", after(60), None, false, Some(60)),
        ("90", after(60), None, true, Some(90)),
        ("null", after(0), None, false, Some(1)),
        ("90", None, after(20), false, Some(20)),
        ("10", None, after(20), false, Some(10)),
    ] {
        let base = plan(&format!("{CONTAINER}\nactiveDeadlineSeconds: {own}"), "", "");
        let plan = Plan { workflow_deadline: workflow, timeout, on_exit, ..base };
        assert_eq!(spec(&plan)["activeDeadlineSeconds"].as_i64(), expected, "{own} {workflow:?} {timeout:?}");
    }
    let retried = Plan { workflow_deadline: after(60), retry_deadline: after(40), ..plan(CONTAINER, "", "") };
    assert_eq!(variable(&spec(&retried)["containers"][0], "ARGO_DEADLINE"), Some("1970-01-01T00:00:40Z"));
    assert_eq!(refusal(&Plan { timeout: after(1), ..retried }), "wf.a exceeded its deadline");
}

#[test]
fn debug_pause_lifts_the_deadline() {
    let paused =
        "activeDeadlineSeconds: 5\ncontainer: {image: app, command: [x], env: [{name: ARGO_DEBUG_PAUSE_AFTER}]}";
    assert_eq!(spec(&plan(paused, "", ""))["activeDeadlineSeconds"], Value::Null);
}

#[test]
fn every_affinity_term_avoids_failed_hosts() {
    let terms = |terms: &str| {
        format!(
            "{{nodeAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: {{nodeSelectorTerms: [{terms}]}}}}}}"
        )
    };
    let avoid = |hosts: &str| format!("{{key: kubernetes.io/hostname, operator: NotIn, values: [{hosts}]}}");
    for (given, expected) in [
        ("null".to_owned(), terms(&format!("{{matchExpressions: [{}]}}", avoid("a")))),
        (
            terms(&format!("{{matchExpressions: [{{key: zone}}]}}, {{matchExpressions: [{}]}}", avoid("b"))),
            terms(&format!(
                "{{matchExpressions: [{{key: zone}}, {}]}}, {{matchExpressions: [{}]}}",
                avoid("a"),
                avoid("b, a")
            )),
        ),
    ] {
        let base = plan(CONTAINER, &format!("affinity: {given}"), "");
        let plan = Plan { avoided_hosts: vec!["a".into(), String::new(), "a".into()], ..base };
        assert_eq!(spec(&plan)["affinity"], yaml(&expected));
    }
}

#[test]
fn large_template_and_arguments_move_to_a_config_map() {
    let sized =
        |bytes| plan(&format!("container: {{image: app, command: [run], args: [{}]}}", "x".repeat(bytes)), "", "");
    assert_eq!(build(&sized(130_000), &LookedUp::default()).unwrap().config_map, None);
    assert!(refusal(&sized(600_000)).ends_with("the limit is 1048576"));

    let Built { pod, config_map, .. } = build(&sized(140_000), &LookedUp::default()).unwrap();
    let (config_map, spec) = (config_map.unwrap(), &pod["spec"]);
    let [wait, main] = [&spec["containers"][0], &spec["containers"][1]];
    assert_eq!(config_map["metadata"]["name"], "wf-a-1");
    assert_eq!(config_map["data"]["ARGO_CONTAINER_ARGS_FILE"].as_str().unwrap().len(), 140_004);
    assert!(config_map["data"]["ARGO_TEMPLATE"].as_str().unwrap().starts_with(r#"{"container""#));
    assert_eq!(variable(wait, "ARGO_TEMPLATE"), Some("offloaded"));
    assert_eq!(variable(main, "ARGO_CONTAINER_ARGS_FILE"), Some("/argo/config/ARGO_CONTAINER_ARGS_FILE"));
    assert!([wait, main].iter().all(|each| column(&each["volumeMounts"], "mountPath").contains(&"/argo/config")));
    assert!(pod.to_string().len() < 4096);
}

#[test]
fn bad_input_is_refused_by_name() {
    for (template, message) in [
        ("container: {image: app, volumeMounts: [{name: v}]}", "volume 'v' not found in workflow spec"),
        ("container: {image: app, env: [{name: A, value: 1}]}", "invalid container: env[0].value"),
        ("container: {}", "container 'main' has no image"),
        ("container: {}\nactiveDeadlineSeconds: soon", "activeDeadlineSeconds must be a number"),
        ("container: {}\nautomountServiceAccountToken: false", "executor.serviceAccountName must not be empty"),
        ("container: {}\npodSpecPatch: '[1'", "Error applying PodSpecPatch: invalid YAML"),
        ("container: {}\npodSpecPatch: 'containers: 1'", "invalid podSpecPatch: containers"),
        ("container: {}\narchiveLocation: {s3: {key: '{{nope}}'}}", "failed to resolve {{nope}}"),
        ("containerSet: {}", "containerSet.containers must have at least one"),
        ("resource: {setOwnerReference: true, manifest: text}", "cannot set the owner reference"),
        ("{name: pause, suspend: {}}", "template 'pause' does not run in a pod"),
    ] {
        let refusal = refusal(&plan(template, "", ""));
        assert!(refusal.starts_with(message), "{template}: {refusal}");
    }
}

#[test]
fn a_patch_or_manifest_of_very_many_values_is_refused_before_it_is_decoded() {
    let many = format!("{{\"x\": [{}{{}}]}}", "{\"a\": {}},".repeat(60_000));
    let mut patched = plan(CONTAINER, "", "");
    patched.pod_spec_patch.clone_from(&many);
    let mut owned = plan("resource: {action: create, setOwnerReference: true}", "", "");
    owned.template.resource.as_mut().unwrap().manifest = many.into();
    for plan in [patched, owned] {
        let error = build(&plan, &LookedUp::default()).unwrap_err().to_string();
        assert!(error.ends_with("more than the limit of 100000 keys and values"), "{error}");
    }
}
