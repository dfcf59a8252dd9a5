//! Finds in a spec the cases that the documentation lists under "Differences from Argo". Those that depend only on what
//! happens during a run, such as a deleted pod, cannot be found here.

use argosy_core::config::Config;
use argosy_core::{CronSpec, Hook, RetryStrategy, Step, Template, WorkflowSpec};
use argosy_expr::Expression;
use serde_json::Value;

use super::report::Status::{self, Note, Problem, Warning};

/// How much it matters, and what Argosy does. The gravest sort first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Difference(pub Status, pub &'static str);

pub(super) const REFUSED: Difference = Difference(Problem, "Argosy refuses these, and Argo may let them through");
pub(super) const UNSUPPORTED: Difference = Difference(Problem, "Argosy lacks these features, so the workflow fails");
pub(super) const INVALID: Difference = Difference(Warning, "These are not valid, under Argo as under Argosy");

const SPRIG_REFUSED: Difference = Difference(Problem, "These Sprig functions are refused. Compute the value in a step");
const KUBECTL_FLAG: Difference = Difference(Problem, "Resource templates run without kubectl, and these flags fail");
const SPRIG_MAPS: Difference =
    Difference(Warning, "sprig.set, unset and merge return a new map, and change no argument");
const VARIABLE: Difference = Difference(Warning, "Pods have these variables only when they matter");
const HTTP_TIMEOUT: Difference =
    Difference(Warning, "An HTTP template without timeoutSeconds ends after 30 s. Argo waits for ever");
const ENDLESS_BACKOFF: Difference =
    Difference(Note, "A backoff without a limit waits between attempts. Argo does not wait");
pub(super) const FAIL_FAST: Difference =
    Difference(Note, "Under failFast with parallelism, a step fails only when its retries are used up");
const SET_RETRIES: Difference =
    Difference(Note, "A container set with retries: n runs n + 1 times. Under Argo it is n");
const TWO_TIMEOUTS: Difference =
    Difference(Note, "Of timeout and activeDeadlineSeconds the shorter wins. Under Argo timeout does");
pub(super) const RETRIED_HOOK: Difference =
    Difference(Note, "A hook on a retried step runs once, and never makes the step run again");
pub(super) const RUNNING_HOOK: Difference =
    Difference(Note, "A hook for Running runs even for a step so short that Argo misses it");
pub(super) const LOOP_HOOK: Difference =
    Difference(Note, "An exit hook on a looped task runs for each item, and never for the loop too");
const RETRIED_DAEMON: Difference = Difference(Note, "While a daemon is between attempts, new steps wait for it");
const ITEM_ESCAPES: Difference =
    Difference(Note, "A quote or backslash in an item's field is passed as it is. Argo escapes it twice");
pub(super) const SUSPENDED_DEADLINE: Difference =
    Difference(Note, "A suspended workflow fails at its deadline. Under Argo it stays suspended");
const FIXED_ARGUMENT: Difference =
    Difference(Note, "Time and chance in the workflow's arguments are fixed. Under Argo they keep changing");
pub(super) const DAG_GLOBAL: Difference =
    Difference(Note, "A globalName on a DAG's output is published when that DAG ends");
pub(super) const PLAIN_OUTPUT: Difference =
    Difference(Note, "An output of steps or a DAG with a plain value gives that value. Under Argo it fails");
const LOCK_SLOT: Difference =
    Difference(Note, "A workflow that waits for its lock takes no slot of parallelism. Under Argo it does");
const TERMINAL: Difference =
    Difference(Note, "With tty, the command gets the container's terminal, and not a second one");
const ZIP: Difference =
    Difference(Note, "A zip keeps links, modes and empty folders, and holds a single file under its name");
const REALTIME: Difference =
    Difference(Note, "A realtime gauge goes 10 minutes after its workflow ends. Argo keeps it until deletion");
const EVERY: Difference =
    Difference(Note, "@every counts from the CronWorkflow's creation, and not from its last change");
const TWO_ZONES: Difference =
    Difference(Warning, "A schedule with its own zone beside timezone runs. Under Argo it never does");
const CRON_ANNOTATIONS: Difference =
    Difference(Warning, "cronworkflow.annotations holds the annotations. Under Argo it holds the labels");

const KUBECTL_FLAGS: [&str; 9] =
    ["-f", "--filename", "-k", "--kustomize", "--prune", "--as", "--as-group", "--from-literal", "--from-file"];
const LEFT_OUT_VARIABLES: [&str; 4] = ["ARGO_DEADLINE", "ARGO_INCLUDE_SCRIPT_OUTPUT", "ARGO_POD_NAME", "ARGO_POD_UID"];

/// Each difference with its place.
type Found = Vec<(Difference, String)>;

pub(super) fn in_cron(spec: &CronSpec) -> Found {
    let schedules = || spec.schedules.iter().map(String::as_str).chain(spec.schedule.get());
    let has_zone = |schedule: &str| schedule.starts_with("CRON_TZ=") || schedule.starts_with("TZ=");
    let mut found = Found::new();
    let has_every = schedules().any(|schedule| schedule.contains("@every"));
    let has_two_zones = !spec.timezone.is_empty() && schedules().any(has_zone);
    add(&mut found, "spec.schedules", [(EVERY, has_every), (TWO_ZONES, has_two_zones)]);
    add(&mut found, "spec.when", [(CRON_ANNOTATIONS, spec.when.contains("cronworkflow.annotations"))]);
    found
}

pub(super) fn in_spec(spec: &WorkflowSpec, config: &Config) -> Found {
    let mut found = Found::new();
    let is_limited = [config.parallelism, config.namespace_parallelism].into_iter().flatten().any(|limit| limit > 0);
    let suspends = spec.suspend == Some(true) || spec.templates.iter().any(|template| template.suspend.is_some());
    let has_deadline = spec.active_deadline_seconds.is_some();
    let mut arguments = spec.parameters().iter().filter_map(|parameter| parameter.value.as_deref());
    let varies = |value: &str| {
        value.contains("{{=") && ["now(", "sprig.rand", "sprig.uuid"].iter().any(|call| value.contains(call))
    };
    add(&mut found, "spec.retryStrategy", [(ENDLESS_BACKOFF, spec.retry_strategy.as_deref().is_some_and(is_endless))]);
    add(&mut found, "spec.activeDeadlineSeconds", [(SUSPENDED_DEADLINE, suspends && has_deadline)]);
    add(&mut found, "spec.arguments", [(FIXED_ARGUMENT, arguments.any(varies))]);
    add(&mut found, "spec.synchronization", [(LOCK_SLOT, is_limited && spec.synchronization.is_some())]);
    for template in spec.templates.iter() {
        in_template(spec, template, &format!("templates.{}", template.name), &mut found);
    }
    if let Some(defaults) = &spec.template_defaults {
        in_template(spec, defaults, "spec.templateDefaults", &mut found);
    }
    let mut fields = serde_json::to_value(spec).unwrap_or_default();
    for template in fields["templates"].take().as_array().into_iter().flatten() {
        in_json(template, &format!("templates.{}", template["name"].as_str().unwrap_or_default()), &mut found);
    }
    for (field, value) in fields.as_object().into_iter().flatten() {
        in_json(value, &format!("spec.{field}"), &mut found);
    }
    found.sort();
    found.dedup();
    found
}

fn in_template(spec: &WorkflowSpec, template: &Template, path: &str, found: &mut Found) {
    let defaults = spec.template_defaults.as_deref();
    let is_retried = |template: &Template| {
        template.retry_strategy.is_some()
            || spec.retry_strategy.is_some()
            || defaults.is_some_and(|all| all.retry_strategy.is_some())
    };
    let calls_retried =
        |step: &Step| step.inline.as_deref().or_else(|| spec.template(&step.template)).is_some_and(is_retried);
    let is_group = template.dag.is_some() || template.steps.is_present();
    let outputs = || template.output_parameters().iter();
    let fails_fast = template.fail_fast == Some(true) && template.parallelism.is_some();
    let cases = [
        (HTTP_TIMEOUT, template.http.as_ref().is_some_and(|http| http.timeout_seconds.is_none())),
        (ENDLESS_BACKOFF, template.retry_strategy.as_deref().is_some_and(is_endless)),
        (FAIL_FAST, fails_fast && template.calls().any(calls_retried)),
        (SET_RETRIES, template.container_set.as_ref().is_some_and(|set| set.retry_strategy.is_some())),
        (TWO_TIMEOUTS, !template.timeout.is_empty() && template.active_deadline_seconds.is_some()),
        (RETRIED_DAEMON, template.daemon == Some(true) && is_retried(template)),
        (DAG_GLOBAL, template.dag.is_some() && outputs().any(|output| !output.global_name.is_empty())),
        (PLAIN_OUTPUT, is_group && outputs().any(|output| output.value.is_some() && output.value_from.is_none())),
    ];
    add(found, path, cases);
    let flags = template.resource.iter().flat_map(|resource| resource.flags.iter());
    for flag in flags.filter_map(|flag| flag.split('=').next()).filter(|flag| KUBECTL_FLAGS.contains(flag)) {
        found.push((KUBECTL_FLAG, format!("{path} has {flag}")));
    }
    for step in template.calls() {
        let path = format!("{path}.{}", step.name);
        let needs_escapes = |field: &Value| field.as_str().is_some_and(|text| text.contains(['"', '\\']));
        let has_exit_hook = !step.on_exit.is_empty() || step.hooks.contains_key("exit");
        let mut item_fields = step.with_items.iter().filter_map(Value::as_object).flat_map(|item| item.values());
        let cases = [
            (RETRIED_HOOK, step.hooks.keys().any(|name| name != "exit") && calls_retried(step)),
            (RUNNING_HOOK, step.hooks.values().any(|hook: &Hook| hook.expression.contains("Running"))),
            (LOOP_HOOK, template.dag.is_some() && step.is_loop() && has_exit_hook),
            (ITEM_ESCAPES, item_fields.any(needs_escapes)),
        ];
        add(found, &path, cases);
        if let Some(inline) = &step.inline {
            in_template(spec, inline, &format!("{path}.inline"), found);
        }
    }
}

/// What may be at any depth.
fn in_json(value: &Value, path: &str, found: &mut Found) {
    match value {
        Value::String(text) => in_text(text, path, found),
        Value::Array(items) => {
            for item in items {
                in_json(item, path, found);
            }
        }
        Value::Object(fields) => {
            let cases = [
                (TERMINAL, value["tty"] == true),
                (ZIP, value["archive"]["zip"].is_object()),
                (REALTIME, value["gauge"]["realtime"] == true),
            ];
            add(found, path, cases);
            for field in fields.values() {
                in_json(field, path, found);
            }
        }
        _ => {}
    }
}

fn in_text(text: &str, path: &str, found: &mut Found) {
    for rest in text.split("sprig.").skip(1) {
        let name = rest.split(|letter: char| !letter.is_ascii_alphanumeric()).next().unwrap_or_default();
        let difference = match name {
            "set" | "unset" | "merge" | "mergeOverwrite" => SPRIG_MAPS,
            _ => match Expression::parse(&format!("sprig.{name}()")) {
                Err(error) if error.is_unsupported() => SPRIG_REFUSED,
                _ => continue,
            },
        };
        found.push((difference, format!("{path} has sprig.{name}")));
    }
    for name in LEFT_OUT_VARIABLES.iter().filter(|name| text.contains(**name) && text != **name) {
        found.push((VARIABLE, format!("{path} reads {name}")));
    }
}

fn is_endless(strategy: &RetryStrategy) -> bool {
    strategy.backoff.is_some() && strategy.limit.is_none()
}

fn add<const N: usize>(found: &mut Found, path: &str, cases: [(Difference, bool); N]) {
    found
        .extend(cases.into_iter().filter(|(_, applies)| *applies).map(|(difference, _)| (difference, path.to_owned())));
}

#[cfg(test)]
mod tests {
    use argosy_core::yaml;

    use super::*;

    fn parsed<T: serde::de::DeserializeOwned>(text: &str) -> T {
        serde_json::from_value(yaml::parse(text).unwrap()).unwrap()
    }

    fn differences(spec: &str) -> Vec<Difference> {
        let config = Config { parallelism: Some(5), ..Config::default() };
        in_spec(&parsed(spec), &config).into_iter().map(|(difference, _)| difference).collect()
    }

    #[test]
    fn each_case_is_found_alone_and_its_near_miss_is_not() {
        #[rustfmt::skip]
        let cases = [
            (SPRIG_REFUSED, "script: {source: '{{=sprig.@(x)}}'}", "bcrypt", "trim"),
            (SPRIG_MAPS, "script: {source: '{{=sprig.@(a, b)}}'}", "merge", "get"),
            (VARIABLE, "script: {source: 'echo $@'}", "ARGO_DEADLINE", "ARGO_NODE_ID"),
            (KUBECTL_FLAG, "resource: {flags: [@]}", "--prune=true", "--force"),
            (HTTP_TIMEOUT, "http: {@}", "url: u", "timeoutSeconds: 5"),
            (ENDLESS_BACKOFF, "retryStrategy: {backoff: {}, @}", "retryPolicy: Always", "limit: 2"),
            (FAIL_FAST, "failFast: true, parallelism: 1, steps: [[{name: s, template: @}]]", "retried", "t"),
            (SET_RETRIES, "containerSet: {@}", "retryStrategy: {}", "containers: []"),
            (TWO_TIMEOUTS, "timeout: 1m, @: 5", "activeDeadlineSeconds", "parallelism"),
            (RETRIED_HOOK, "steps: [[{name: s, template: retried, hooks: {@: {}}}]]", "failed", "exit"),
            (RUNNING_HOOK, "steps: [[{name: s, hooks: {h: {expression: x == @}}}]]", "Running", "Failed"),
            (LOOP_HOOK, "dag: {tasks: [{name: s, onExit: t, @: x}]}", "withParam", "when"),
            (RETRIED_DAEMON, "daemon: @, retryStrategy: {}", "true", "false"),
            (ITEM_ESCAPES, "steps: [[{name: s, withItems: [@]}]]", "{a: 'b\"'}", "'b\"'"),
            (DAG_GLOBAL, "dag: {}, outputs: {parameters: [{@: p}]}", "globalName", "name"),
            (PLAIN_OUTPUT, "@: {}, outputs: {parameters: [{value: v}]}", "dag", "container"),
            (TERMINAL, "steps: [[{name: s, inline: {container: {tty: @}}}]]", "true", "false"),
            (ZIP, "outputs: {artifacts: [{archive: {@: {}}}]}", "zip", "tar"),
            (REALTIME, "metrics: {prometheus: [{gauge: {realtime: @}}]}", "true", "false"),
        ];
        for (difference, fields, hit, miss) in cases {
            let spec = |word| {
                format!(
                    "templates: [{{name: t, {}}}, {{name: retried, retryStrategy: {{}}}}]",
                    fields.replace('@', word)
                )
            };
            assert_eq!(differences(&spec(hit)), [difference], "{fields}");
            assert_eq!(differences(&spec(miss)), [], "{fields}");
        }
    }

    #[test]
    fn cases_of_the_whole_workflow_and_of_its_schedule_are_found() {
        assert_eq!(differences("{suspend: true, activeDeadlineSeconds: 5}"), [SUSPENDED_DEADLINE]);
        assert_eq!(differences("arguments: {parameters: [{value: '{{=sprig.now()}}'}]}"), [FIXED_ARGUMENT]);
        assert_eq!(differences("synchronization: {mutexes: [{name: m}]}"), [LOCK_SLOT]);
        let cron =
            "{schedules: ['@every 1h', 'CRON_TZ=UTC * * * * *'], timezone: UTC, when: cronworkflow.annotations.a}";
        let found: Vec<_> = in_cron(&parsed(cron)).into_iter().map(|(difference, _)| difference).collect();
        assert_eq!(found, [EVERY, TWO_ZONES, CRON_ANNOTATIONS]);
    }
}
