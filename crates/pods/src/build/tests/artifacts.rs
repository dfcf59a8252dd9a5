//! What artifacts add to a pod.

use super::*;

const S3: &str = "s3: {endpoint: minio, bucket: b, accessKeySecret: {name: keys, key: id}, secretKeySecret: {name: keys, key: secret}}";
const OUTPUT: &str = "outputs: {artifacts: [{name: out, path: /tmp/out/}]}";
const ON_VOLUME: &str = "container: {image: app, command: [run], volumeMounts: [{name: work, mountPath: /work}]}\n\
                         volumes: [{name: work, emptyDir: {}}]";
const DRIVERS: &str = "artifactDrivers: [{name: test, image: driver, connectionTimeoutSeconds: 9}]\n\
                       images: {driver: {entrypoint: [/driver], cmd: [unused]}}";

fn stored_in(repository: &str, template: &str, config: &str) -> Plan {
    let mut plan = plan(template, "", config);
    Arc::make_mut(&mut plan.workflow).artifact_repository = typed(repository);
    plan
}

fn template_of(container: &Value) -> Value {
    serde_json::from_str(variable(container, "ARGO_TEMPLATE").unwrap()).unwrap()
}

fn mounts(container: &Value) -> Vec<&str> {
    column(&container["volumeMounts"], "mountPath")
}

fn input(path: &str) -> String {
    format!(
        "inputs: {{artifacts: [{{name: in, path: {path}, s3: {{key: k}}}}, {{name: none, path: /none, optional: true}}]}}"
    )
}

#[test]
fn the_repository_becomes_the_archive_location_and_only_our_containers_get_its_keys() {
    let spec = spec(&stored_in(S3, &format!("{CONTAINER}\n{OUTPUT}"), ""));
    let template = template_of(&spec["containers"][0]);
    assert_eq!(template["archiveLocation"]["s3"]["key"], "wf/wf-a-1");
    assert_eq!(template["outputs"]["artifacts"][0]["path"], "/tmp/out");
    let volume =
        yaml("{name: keys, secret: {secretName: keys, items: [{key: id, path: id}, {key: secret, path: secret}]}}");
    assert!(spec["volumes"].as_array().unwrap().contains(&volume));
    assert!(mounts(&spec["containers"][0]).contains(&"/argo/secret/keys"));
    assert_eq!(mounts(&spec["containers"][1]), ["/var/run/argo/argoexec", "/var/run/argo"]);
}

#[test]
fn a_pod_that_does_not_need_the_repository_has_nothing_of_it() {
    let raw = format!("{CONTAINER}\ninputs: {{artifacts: [{{name: in, path: /in, raw: {{data: x}}}}]}}");
    for template in [CONTAINER, &raw] {
        assert!(!pod(&stored_in(S3, template, "")).to_string().contains("keys"));
    }
}

#[test]
fn logs_are_archived_if_the_repository_or_else_the_template_or_workflow_says_so() {
    for (repository, workflow, template, expected) in
        [(true, Some(false), "false", true), (false, Some(true), "null", true), (false, Some(true), "false", false)]
    {
        let template = format!("{CONTAINER}\narchiveLocation: {{archiveLogs: {template}}}");
        let mut plan = stored_in(&format!("{S3}\narchiveLogs: {repository}"), &template, "");
        Arc::make_mut(&mut plan.workflow).spec.archive_logs = workflow;
        assert_eq!(template_of(&spec(&plan)["containers"][0])["archiveLocation"]["archiveLogs"], expected);
    }
}

#[test]
fn an_input_is_mounted_even_in_an_initless_install() {
    let spec = spec(&stored_in(S3, &format!("{CONTAINER}\n{}", input("/in")), INITLESS));
    assert_eq!(column(&spec["containers"], "name"), ["wait", "main"]);
    assert_eq!(
        mounts(&spec["containers"][0]),
        ["/argo/inputs/artifacts", "/argo/secret/keys", "/tmp", "/var/run/argo"]
    );
    assert_eq!(spec["containers"][1]["volumeMounts"][1], yaml("{name: input-artifacts, mountPath: /in, subPath: in}"));
    assert!(!mounts(&spec["containers"][1]).contains(&"/none"));
}

#[test]
fn inputs_on_volumes_need_no_init_unless_an_init_container_could_read_them() {
    let template = format!("{ON_VOLUME}\n{}", input("/work/in"));
    let initless = spec(&stored_in(S3, &template, INITLESS));
    assert_eq!(column(&initless["containers"], "name"), ["supervisor", "main"]);
    assert!(mounts(&initless["containers"][0]).contains(&"/mainctrfs/work"));
    let with_init = spec(&stored_in(S3, &format!("{template}\ninitContainers: [{{name: own, image: app}}]"), INITLESS));
    assert_eq!(column(&with_init["initContainers"], "name"), ["init", "own"]);
}

#[test]
fn a_pod_that_acts_on_its_inputs_before_its_command_starts_is_not_initless() {
    let has_wait = |more: &str| {
        let template = format!("{ON_VOLUME}\n{}\n{more}", input("/work/in"));
        spec(&stored_in(S3, &template, INITLESS))["containers"]
            .as_array()
            .unwrap()
            .iter()
            .any(|each| each["name"] == "wait")
    };
    let of_main = |fields: &str| format!("podSpecPatch: 'containers: [{{name: main, {fields}}}]'");
    let sidecar = "sidecars: [{name: side, image: app, command: [run], volumeMounts: [{name: work, mountPath: /a, subPath: in}]}]";
    for (more, expected) in [
        (of_main("workingDir: /work/in"), true),
        (of_main("workingDir: /work/"), false),
        (of_main("workingDir: /workshop/a"), false),
        (of_main("lifecycle: {postStart: {exec: {command: [look]}}}"), true),
        (of_main("lifecycle: {preStop: {exec: {command: [look]}}}"), false),
        (of_main("livenessProbe: {tcpSocket: {port: 80}}"), true),
        (sidecar.to_owned(), true),
        ("daemon: true".to_owned(), true),
        ("podSpecPatch: 'initContainers: [{name: own, image: app}]'".to_owned(), true),
    ] {
        assert_eq!(has_wait(&more), expected, "{more}");
    }
}

#[test]
fn a_patch_finds_our_containers_under_the_names_of_either_layout() {
    let patched = |list: &str, name: &str, more: &str| {
        let patch = format!("podSpecPatch: '{list}: [{{name: {name}, resources: {{limits: {{memory: 1Gi}}}}}}]'");
        let spec = spec(&stored_in(S3, &format!("{CONTAINER}\n{patch}\n{more}"), INITLESS));
        let all = ["initContainers", "containers"].into_iter().filter_map(|list| spec[list].as_array()).flatten();
        let describe = |each: &Value| {
            format!("{}{}", each["name"].as_str().unwrap(), if each["resources"].is_object() { "*" } else { "" })
        };
        all.map(describe).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(patched("containers", "wait", ""), "wait* main");
    assert_eq!(patched("initContainers", "init", ""), "init* wait main");
    assert_eq!(patched("containers", "supervisor", ""), "supervisor* main");
    let with_init = format!("{}\ninitContainers: [{{name: own, image: app}}]", input("/in"));
    assert_eq!(patched("containers", "supervisor", &with_init), "init* own wait* main");
}

#[test]
fn only_containers_that_move_the_users_files_default_to_root_and_only_if_no_user_is_asked_for() {
    let roots = |more: &str, config: &str| {
        let pod = pod(&stored_in(S3, &format!("{ON_VOLUME}\n{more}"), config));
        assert!(!pod["spec"].to_string().contains(r#""runAsUser":0"#));
        pod["metadata"]["annotations"]["argosy.io/container-default-users"].as_str().unwrap_or_default().to_owned()
    };
    let (input, output) = (input("/work/in"), "outputs: {artifacts: [{name: out, path: /work/out}]}");
    assert_eq!(roots(OUTPUT, ""), "");
    assert_eq!(roots(OUTPUT, INITLESS), "");
    assert_eq!(roots(&input, ""), "wait=0");
    assert_eq!(roots(output, "executor: {securityContext: {readOnlyRootFilesystem: true}}"), "wait=0");
    assert_eq!(roots(&input, INITLESS), "supervisor=0");
    assert_eq!(roots(&input, "executor: {securityContext: {runAsNonRoot: true}}"), "");
    for asked in [
        "securityContext: {runAsUser: 5}",
        "metadata: {annotations: {argosy.io/default-user: '5'}}",
        "podSpecPatch: 'securityContext: {runAsNonRoot: true}'",
    ] {
        assert_eq!(roots(&format!("{input}\n{output}\n{asked}"), ""), "", "{asked}");
    }
}

#[test]
fn a_resource_template_runs_as_the_pods_user_if_it_has_one() {
    let users = |spec: &str| {
        let pod = pod(&plan("resource: {action: get, manifest: '{kind: Pod}'}", spec, ""));
        let own = &pod["spec"]["containers"][0]["securityContext"];
        json!([
            pod["metadata"]["annotations"]["argosy.io/container-default-users"],
            own["runAsUser"],
            own["runAsNonRoot"]
        ])
    };
    assert_eq!(users(""), json!(["main=8737", null, true]));
    assert_eq!(users("securityContext: {runAsUser: 5}"), json!([null, null, true]));
    assert_eq!(users("securityContext: {runAsUser: 0}"), json!([null, null, false]));
}

#[test]
fn a_templates_own_security_context_drops_the_workflows_default_user() {
    let default_user = |more: &str| {
        let shared = "podMetadata: {annotations: {argosy.io/default-user: '7'}}";
        pod(&plan(&format!("{CONTAINER}\n{more}"), shared, ""))["metadata"]["annotations"]["argosy.io/default-user"]
            .take()
    };
    assert_eq!([default_user(""), default_user("securityContext: {runAsNonRoot: true}")], [json!("7"), Value::Null]);
}

#[test]
fn a_plugin_has_one_sidecar_when_initless_and_an_init_container_too_otherwise() {
    let template = format!("{ON_VOLUME}\n{}\n{OUTPUT}", input("/work/in"));
    let repository = "plugin: {name: test, configuration: x}";
    let classic = spec(&stored_in(repository, &template, DRIVERS));
    assert_eq!(column(&classic["initContainers"], "name"), ["init", "init-artifact-test"]);
    assert_eq!(classic["initContainers"][1]["command"][1], "artifact-plugin-init");
    assert_eq!(template_of(&classic["initContainers"][1])["archiveLocation"]["plugin"]["connectionTimeoutSeconds"], 9);

    let initless = spec(&stored_in(repository, &template, &format!("{DRIVERS}\n{INITLESS}")));
    assert!(initless["initContainers"].is_null());
    for spec in [classic, initless] {
        let (caller, sidecar) = (&spec["containers"][0], &spec["containers"][2]);
        assert_eq!(command(sidecar), ["/driver", "/tmp/artifact-plugins/test/socket"]);
        assert!(sidecar["args"].is_null());
        assert_eq!(variable(caller, "ARGO_ARTIFACT_PLUGIN_NAMES"), sidecar["name"].as_str());
        for path in ["/tmp/artifact-plugins/test", "/mainctrfs/work", "/var/run/argo"] {
            assert!(mounts(caller).contains(&path) && mounts(sidecar).contains(&path), "{path}");
        }
    }
    assert_eq!(refusal(&stored_in(repository, &template, "")), "artifact driver test not found");
}

#[test]
fn a_data_template_runs_in_the_main_container_with_the_keys() {
    let spec = spec(&stored_in(S3, "data: {source: {artifactPaths: {name: all, s3: {key: k}}}}", ""));
    assert_eq!(column(&spec["containers"], "name"), ["main"]);
    assert_eq!(command(&spec["containers"][0])[..2], ["argoexec", "data"]);
    assert!(mounts(&spec["containers"][0]).contains(&"/argo/secret/keys"));
}

#[test]
fn a_path_that_climbs_and_a_key_with_an_unknown_variable_are_refused() {
    assert!(refusal(&stored_in(S3, &format!("{CONTAINER}\n{}", input("/tmp/../etc")), "")).contains("traversal"));
    let unknown = stored_in("s3: {keyFormat: '{{nothing}}'}", &format!("{CONTAINER}\n{OUTPUT}"), "");
    assert_eq!(refusal(&unknown), "failed to resolve {{nothing}}");
}

#[test]
fn a_cluster_without_image_volumes_gets_the_usual_pod() {
    let built = build(&plan(CONTAINER, "", INITLESS), &LookedUp { lacks_image_volumes: true, ..LookedUp::default() });
    assert_eq!(built.unwrap().pod, pod(&plan(CONTAINER, "", "")));
}
