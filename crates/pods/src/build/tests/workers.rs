//! Which steps share a pool, and what their worker's pod has.

use super::*;

fn pooled(template: &str, spec: &str) -> Result<Pooled, BuildError> {
    for_worker(&plan(template, spec, ""), &LookedUp::default())
}

fn pool_of(template: &str, spec: &str) -> String {
    pooled(template, spec).unwrap().pool.name.to_string()
}

#[test]
fn steps_share_a_pool_whatever_they_run() {
    let mut other = plan(
        "{name: other, activeDeadlineSeconds: 5, container: {image: app, args: [x], command: [go], env: [{name: A, value: b}]}}",
        "podGC: {strategy: OnPodCompletion}",
        "",
    );
    Arc::make_mut(&mut other.workflow).uid = "another".into();
    other.pod_name = "another".into();
    other.captures_result = true;
    other.locks = Some("{}".into());
    let other = for_worker(&other, &LookedUp::default()).unwrap();
    assert_eq!(other.pool.name, pool_of(CONTAINER, ""));
    assert_eq!((other.step.command, other.step.active_seconds), (vec!["go".into(), "x".into()], Some(5)));
    let with_input =
        |path| format!("{CONTAINER}\ninputs: {{artifacts: [{{name: a, path: {path}, raw: {{data: x}}}}]}}");
    assert_eq!(pool_of(&with_input("/a"), ""), pool_of(&with_input("/b"), ""));
}

#[test]
fn whatever_shapes_the_pod_gives_another_pool() {
    let secret = "env: [{name: A, valueFrom: {secretKeyRef: {name: s, key: k}}}]";
    let pools = [
        pool_of(CONTAINER, ""),
        pool_of("container: {image: other, command: [run]}", ""),
        pool_of(&format!("container: {{image: app, command: [run], {secret}}}"), ""),
        pool_of("container: {image: app, command: [run], resources: {limits: {cpu: 1}}}", ""),
        pool_of(&format!("{CONTAINER}\npool: {{name: mine}}"), ""),
        pool_of(CONTAINER, "serviceAccountName: other"),
        pool_of(CONTAINER, "podMetadata: {labels: {team: a}}"),
        pool_of(CONTAINER, "podSpecPatch: 'priorityClassName: high'"),
    ];
    assert_eq!(std::collections::BTreeSet::from_iter(&pools).len(), pools.len());
}

#[test]
fn only_wait_has_the_credentials_of_the_store() {
    let store = "{endpoint: e, bucket: b, key: k, accessKeySecret: {name: keys, key: id}}";
    let template = format!("{CONTAINER}\ninputs: {{artifacts: [{{name: a, path: /a, s3: {store}}}]}}");
    let pod = pooled(&template, "").unwrap().pool.pod;
    let mounts = |index: usize| column(&pod["spec"]["containers"][index]["volumeMounts"], "name");
    assert!(mounts(0).contains(&"keys"));
    assert_eq!(mounts(1), ["var-run-argo", "input-artifacts"]);
}

#[test]
fn what_a_worker_cannot_do_is_named() {
    let hidden = "container: {image: app, command: [run], volumeMounts: [{name: v, mountPath: /v, readOnly: true}]}
inputs: {artifacts: [{name: a, path: /v/a, raw: {data: x}}]}";
    for (template, spec, named) in [
        (CONTAINER, "podSpecPatch: 'shareProcessNamespace: true'", "shareProcessNamespace"),
        (CONTAINER, "podSpecPatch: 'containers: [{name: proxy, image: p}]'", "further containers"),
        (CONTAINER, "podSpecPatch: 'containers: [{name: main, livenessProbe: {exec: {}}}]'", "livenessProbe"),
        (CONTAINER, "podDisruptionBudget: {minAvailable: 1}", "podDisruptionBudget"),
        (hidden, "volumes: [{name: v, emptyDir: {}}]", "read-only volume v"),
    ] {
        let error = pooled(template, spec).unwrap_err().to_string();
        assert!(error.contains(named), "{error}");
    }
}
