//! Which layer wins, and what a restricted workflow may set.

use argosy_core::config::Config;
use argosy_core::{Template, WorkflowSpec, yaml};
use serde::de::DeserializeOwned;

use super::{assemble, with_template_defaults};

const REFERENCE: &str = "workflowTemplateRef: {name: base}";

fn read<T: DeserializeOwned>(fields: &str) -> T {
    serde_json::from_value(yaml::parse(&format!("{{{fields}}}")).unwrap()).unwrap()
}

#[track_caller]
fn assert_joined([own, referenced, defaults]: [&str; 3], expected: &str) {
    let config = read(&format!("workflowDefaults: {{spec: {{{defaults}}}}}"));
    let spec = assemble(&read(&format!("{REFERENCE}, {own}")), Some(&read(referenced)), &config);
    assert_eq!(spec, Ok(read(&format!("{REFERENCE}, {expected}"))));
}

fn restricted(own: &str) -> Result<WorkflowSpec, String> {
    let mut config: Config = read("workflowRestrictions: {templateReferencing: Strict}");
    config.workflow_restrictions.as_mut().unwrap().allowed_overrides.push("parallelism".to_owned());
    assemble(&read(own), Some(&WorkflowSpec::default()), &config)
}

#[test]
fn the_workflow_wins_over_its_template_and_that_over_the_defaults() {
    assert_joined(
        [
            "entrypoint: a, onExit: '', nodeSelector: {a: ''}",
            "entrypoint: b, onExit: b, templates: [{name: b}]",
            "onExit: c, priority: 3, nodeSelector: {a: c, c: c}",
        ],
        "entrypoint: a, onExit: b, priority: 3, templates: [{name: b}], nodeSelector: {a: '', c: c}",
    );
}

#[test]
fn templates_and_volumes_merge_by_name() {
    assert_joined(
        [
            "volumes: [{name: a}]",
            "volumes: [{name: b}], templates: [{name: b, timeout: 1s}]",
            "templates: [{name: b, daemon: true}, {name: c}]",
        ],
        "volumes: [{name: a}, {name: b}], templates: [{name: b, timeout: 1s, daemon: true}, {name: c}]",
    );
}

#[test]
fn a_parameter_has_one_source() {
    assert_joined(
        [
            "arguments: {parameters: [{name: a, value: ''}, {name: b}]}",
            "arguments: {parameters: [{name: a, valueFrom: {event: e}}, {name: b, value: 2}]}",
            "arguments: {parameters: [{name: b, default: 3}]}",
        ],
        "arguments: {parameters: [{name: a, value: ''}, {name: b, value: 2}]}",
    );
}

#[test]
fn an_artifact_inherits_only_from_the_same_store() {
    assert_joined(
        [
            "arguments: {artifacts: [{name: a, s3: {key: k}}, {name: b, raw: {data: d}}]}",
            "arguments: {artifacts: [{name: a, s3: {bucket: b}}, {name: b, s3: {key: k}}]}",
            "",
        ],
        "arguments: {artifacts: [{name: a, s3: {bucket: b, key: k}}, {name: b, raw: {data: d}}]}",
    );
}

#[test]
fn hooks_are_taken_whole_and_suspension_is_not_inherited() {
    assert_joined(
        [
            "hooks: {exit: {template: a}}",
            "suspend: true, hooks: {exit: {templateRef: {name: b}}, late: {template: b}}",
            "",
        ],
        "hooks: {exit: {template: a}, late: {template: b}}",
    );
}

#[test]
fn a_reference_must_exist_and_bring_all_the_templates() {
    let config = Config::default();
    assert_eq!(
        assemble(&read(REFERENCE), None, &config).unwrap_err(),
        "workflowtemplates.argoproj.io \"base\" not found"
    );
    let own = read(&format!("{REFERENCE}, templates: [{{name: a}}]"));
    assert!(assemble(&own, Some(&read("")), &config).unwrap_err().starts_with("invalid spec: Templates is invalid"));
}

#[test]
fn a_restricted_workflow_may_set_only_the_listed_leaves() {
    let allowed = "entrypoint: a, volumes: [], parallelism: 1, artifactGC: {strategy: Never}, \
        arguments: {parameters: [{name: a}]}";
    assert!(restricted(&format!("{REFERENCE}, {allowed}")).is_ok());
    assert!(restricted(allowed).unwrap_err().starts_with("workflows must use workflowTemplateRef"));
    for (fields, named) in [
        ("podSpecPatch: a, dnsPolicy: None, hostNetwork: false", "DNSPolicy HostNetwork PodSpecPatch"),
        ("artifactGC: {strategy: Never, serviceAccountName: admin}", "ArtifactGC.ServiceAccountName"),
        ("addedLater: {}, podGC: {addedLater: 1}", "AddedLater PodGC.AddedLater"),
    ] {
        let error = restricted(&format!("{REFERENCE}, {fields}")).unwrap_err();
        assert!(error.starts_with(&format!("fields [{named}] are not permitted")), "{error}");
    }
}

#[test]
fn template_defaults_apply_only_to_their_own_kind() {
    let defaults: Template =
        read("timeout: 1s, container: {image: a, env: [{name: A}]}, dag: {failFast: false}, http: {method: GET}");
    for (template, expected) in [
        (
            "timeout: 2s, container: {image: '', env: [{name: B}]}",
            "timeout: 2s, container: {image: a, env: [{name: B}, {name: A}]}",
        ),
        ("script: {source: b}", "timeout: 1s, script: {source: b}"),
        ("dag: {tasks: [{name: a}]}", "timeout: 1s, dag: {failFast: false, tasks: [{name: a}]}"),
        (
            "steps: [[{withItems: [{a: null, $patch: b}]}]]",
            "timeout: 1s, steps: [[{withItems: [{a: null, $patch: b}]}]]",
        ),
    ] {
        assert_eq!(with_template_defaults(&read(template), &defaults), Ok(read(expected)));
    }
}
