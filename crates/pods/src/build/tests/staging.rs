//! Which pods go without `init`, and what they have in its place.

use super::*;

const INPUT: &str = "inputs: {artifacts: [{name: in, path: /in, raw: {data: text}}]}";
const DOWNLOAD: &str = "inputs: {artifacts: [{name: in, path: /in, http: {url: 'http://host/in'}}]}";
const RESOURCE: &str = "resource: {action: get, manifest: '{kind: Pod}'}";

fn has_init(plan: &Plan) -> bool {
    spec(plan)["initContainers"][0]["name"] == "init"
}

#[test]
fn wait_stages_under_a_hook_and_every_other_container_first_mounts_the_executors_place() {
    let template = format!("{CONTAINER}\n{INPUT}\nsidecars: [{{name: side, image: app, command: [run]}}]");
    let built = build(&plan(&template, "", ""), &LookedUp::default()).unwrap();
    let spec = &built.pod["spec"];
    assert!(built.has_hook && spec["initContainers"].is_null());
    let [wait, others @ ..] = &spec["containers"].as_array().unwrap()[..] else { panic!() };
    assert_eq!(wait["command"].as_array().unwrap().last().unwrap(), "--stage");
    assert_eq!(wait["lifecycle"], yaml("postStart: {exec: {command: [argoexec, await-staging]}}"));
    assert_eq!(wait["env"][0]["name"], "ARGO_TEMPLATE");
    let place = yaml("{name: var-run-argo, mountPath: /var/run/argo/argoexec, subPath: argoexec}");
    assert_eq!(Vec::from_iter(others.iter().map(|each| &each["volumeMounts"][0])), [&place; 2]);
}

#[test]
fn a_pod_keeps_init_wherever_a_program_or_a_patch_could_tell() {
    let patch = |patch: &str| format!("podSpecPatch: '{patch}'");
    let of_wait = |fields: &str| patch(&format!("containers: [{{name: wait, {fields}}}]"));
    let memory = of_wait("resources: {limits: {memory: 20Mi}}");
    for (more, expected) in [
        (INPUT.to_owned(), false),
        (format!("{INPUT}\ndaemon: true"), false),
        (format!("{INPUT}\n{}", patch("containers: [{name: main, workingDir: /in}]")), false),
        (memory.clone(), false),
        (format!("{INPUT}\n{memory}"), true),
        (of_wait("lifecycle: {preStop: {sleep: {seconds: 1}}}"), true),
        (of_wait("image: other"), true),
        (patch("containers: [{name: main, tty: true}, {name: wait, tty: true}]"), true),
        (patch("initContainers: [{name: init, tty: true}]"), true),
        (patch("restartPolicy: OnFailure"), true),
        ("initContainers: [{name: own, image: app}]".to_owned(), true),
        (format!("{INPUT}\nactiveDeadlineSeconds: 60"), false),
        (format!("{DOWNLOAD}\nactiveDeadlineSeconds: 60"), true),
        (format!("{DOWNLOAD}\nactiveDeadlineSeconds: 3600"), false),
    ] {
        assert_eq!(has_init(&plan(&format!("{CONTAINER}\n{more}"), "", "")), expected, "{more}");
    }
}

#[test]
fn init_loads_inputs_onto_lasting_volumes_and_those_that_an_output_could_link_to() {
    let output = "outputs: {artifacts: [{name: out, path: /work/out, http: {url: 'http://host/out'}}]}";
    for (volume, path, more, expected) in [
        ("emptyDir: {}", "/work/in", output, false),
        ("emptyDir: {}", "/in", output, true),
        ("persistentVolumeClaim: {claimName: c}", "/in", "", false),
        ("persistentVolumeClaim: {claimName: c}", "/work/in", "", true),
    ] {
        let container = "container: {image: app, command: [run], volumeMounts: [{name: work, mountPath: /work}]}";
        let input = INPUT.replace("/in", path);
        let template = format!("{container}\nvolumes: [{{name: work, {volume}}}]\n{input}\n{more}");
        assert_eq!(has_init(&plan(&template, "", "")), expected, "{template}");
    }
}

#[test]
fn the_setting_and_a_replacement_bring_init_back() {
    for template in [CONTAINER, RESOURCE] {
        let mut plan = plan(template, "", "");
        assert!(!has_init(&plan) && has_init(&Plan { replacements: 1, ..plan.clone() }));
        Arc::make_mut(&mut Arc::make_mut(&mut plan.workflow).settings).keeps_init_container = true;
        assert!(has_init(&plan));
    }
}

#[test]
fn a_lone_container_of_our_image_needs_no_staging() {
    let pod = pod(&plan(RESOURCE, "", ""));
    let main = &pod["spec"]["containers"][0];
    assert_eq!([&main["command"][0], &main["command"][1]], ["argoexec", "emissary"]);
    assert!(variable(main, "ARGO_TEMPLATE").is_some() && main["lifecycle"].is_null());
    assert_eq!(
        pod["metadata"]["annotations"]["workflows.argoproj.io/kill-cmd-main"],
        r#"["argoexec","kill","%d","1"]"#
    );
    let sidecar = "sidecars: [{name: side, image: app, command: [run]}]";
    for more in [INPUT, sidecar, "podSpecPatch: 'containers: [{name: main, image: other}]'"] {
        assert!(has_init(&plan(&format!("{RESOURCE}\n{more}"), "", "")), "{more}");
    }
}
