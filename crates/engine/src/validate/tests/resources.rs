//! What differs between workflows, templates and cron workflows.

use argosy_core::ObjectMeta;
use argosy_core::config::Config;

use super::{library, read, texts};
use crate::validate::{validate_cron, validate_template, validate_workflow};

#[test]
fn only_a_template_may_leave_its_entrypoint_and_arguments_open() {
    let spec = read(
        "{arguments: {parameters: [{name: a}]}, templates: [{name: t, \
            container: {image: '{{workflow.parameters.b}}'}}]}",
    );
    let (metadata, config) = (ObjectMeta::default(), Config::default());
    assert_eq!(validate_template(&metadata, &spec, &library(), &config), []);
    assert_eq!(validate_workflow(&metadata, &spec, &library(), &config).len(), 3);
}

#[test]
fn a_workflow_is_checked_with_its_defaults() {
    let spec = read("templates: [{name: t, container: {args: ['{{workflow.labels.team}}']}}]");
    let config = read(
        "workflowDefaults: {metadata: {labels: {team: a}}, spec: {entrypoint: t, \
            templateDefaults: {container: {image: a}}}}",
    );
    assert_eq!(validate_workflow(&ObjectMeta::default(), &spec, &library(), &config), []);
}

#[test]
fn a_template_need_not_have_the_default_entrypoint() {
    let config = read("workflowDefaults: {spec: {entrypoint: main, onExit: tidy}}");
    assert_eq!(validate_template(&ObjectMeta::default(), &read("{}"), &library(), &config), []);
}

#[test]
fn a_reference_is_a_problem_only_when_it_is_known_to_be_absent() {
    let check = |name: &str| {
        let spec = read(&format!("workflowTemplateRef: {{name: {name}}}"));
        texts(validate_workflow(&ObjectMeta::default(), &spec, &library(), &Config::default()))
    };
    assert_eq!(check("gone"), ["spec.workflowTemplateRef workflowtemplates.argoproj.io \"gone\" not found"]);
    assert_eq!(check("not-looked-up"), [""; 0]);
}

#[test]
fn what_argo_lets_through_is_told_apart() {
    let check = |templates: &str| -> Vec<bool> {
        let spec = read(&format!("{{entrypoint: t, templates: [{templates}]}}"));
        let problems = validate_workflow(&ObjectMeta::default(), &spec, &library(), &Config::default());
        problems.iter().map(|problem| problem.is_beyond_argo).collect()
    };
    assert_eq!(check("{name: t, steps: [[{name: a, template: nowhere}]]}"), [false]);
    assert_eq!(check("{name: t, container: {}, synchronization: {mutex: {name: m}}}"), [false]);
    assert_eq!(check("{name: t, container: {Image: a}}"), [true, true]);
    assert_eq!(check("{name: t, steps: [[{name: a, inline: {container: {}}}]]}"), [true]);
    assert_eq!(check("{name: t, dag: {tasks: [{name: a, template: t, depends: '('}]}}"), [true]);
    let borrowed = "{name: a, templateRef: {name: tools, template: pack}}, {name: b, template: pack}";
    assert_eq!(check(&format!("{{name: t, steps: [[{borrowed}]]}}")), [true]);
}

#[test]
fn each_bad_schedule_is_named() {
    let cron = read(
        "{metadata: {annotations: {argosy.io/catch-up: lots}}, spec: {schedules: ['@daily', '61 * * * *'], \
            workflowSpec: {entrypoint: t, templates: [{name: t, suspend: {}}]}}}",
    );
    assert_eq!(
        texts(validate_cron(&cron, &library(), &Config::default())),
        [
            "spec.schedules[1] cron schedule 61 * * * * is malformed: end of range (61) above maximum (59): 61",
            "metadata.annotations.argosy.io/catch-up must be true, false or a number of ticks up to 1000, not \"lots\"",
        ]
    );
}

#[test]
fn a_cron_workflow_has_rules_of_its_own_and_those_of_its_workflow() {
    let check = |text: &str| texts(validate_cron(&read(text), &library(), &Config::default()));
    let valid = "spec: {schedule: '@daily', timezone: Asia/Tokyo, workflowSpec: {entrypoint: t, \
        templates: [{name: t, suspend: {}}]}}";
    assert_eq!(check(valid), [""; 0]);

    let name = "a".repeat(53);
    let fields = "timezone: Mars/Olympus, concurrencyPolicy: Queue, startingDeadlineSeconds: -1";
    assert_eq!(
        check(&format!("{{metadata: {{name: {name}}}, spec: {{{fields}}}}}")),
        [
            &format!("metadata.name \"{name}\" must not be more than 52 characters long (currently 53)"),
            "spec.schedules must have at least one schedule",
            "spec.timezone invalid timezone \"Mars/Olympus\"",
            "spec.concurrencyPolicy 'Queue' is not a valid concurrencyPolicy",
            "spec.startingDeadlineSeconds must be positive",
            "spec.entrypoint is required",
        ]
    );
}
