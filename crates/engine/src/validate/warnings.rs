//! Mistakes that stop no workflow from being accepted, here or in Argo, but that its author should hear of.

use argosy_core::{CronStatus, CronWorkflow, WorkflowSpec};
use argosy_expr::{Context, Expression, Tag, Tagged, Unresolved, evaluate_when};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::Value;

use super::problems::{Problem, Problems};
use crate::{schedule, time};

/// The time at which expressions are tried out. Any would do.
const TRIAL_TIME: Timestamp = Timestamp::constant(1_750_000_000, 0);

/// The warnings that apply to any spec. Text that holds a tag is not checked.
pub fn warnings(spec: &WorkflowSpec) -> Vec<Problem> {
    let mut problems = Problems::default();
    let delay = spec.pod_gc.as_ref().and_then(|policy| policy.get("deleteDelayDuration")).unwrap_or(&Value::Null);
    let is_readable = |text: &str| text.is_empty() || text.contains("{{") || time::gc_delay(text).is_some();
    if !delay.is_null() && !delay.as_str().is_some_and(is_readable) {
        let message = format_args!("{delay} is not a duration such as \"30s\" or \"24h\", so no pod is deleted");
        problems.beyond_argo(|problems| problems.add("spec.podGC.deleteDelayDuration", message));
    }
    problems.into_vec()
}

/// Tries `when` and `stopStrategy` as they would be at the first tick, and after many.
pub fn cron_warnings(cron: &CronWorkflow) -> Vec<Problem> {
    let Some(spec) = &cron.spec else { return Vec::new() };
    let (count, last_scheduled_time) = (Some(1000), Some(TRIAL_TIME.into()));
    let later = CronStatus { succeeded: count, failed: count, last_scheduled_time, ..CronStatus::default() };
    let scopes =
        [CronStatus::default(), later].map(|status| schedule::variables(&cron.metadata, &status, &TimeZone::UTC));
    let context = || Context::new(TRIAL_TIME, 0);
    // A trial misses a name in a branch that it does not take.
    let misnamed = |expression: &Expression| {
        let is_known = |member: &str| {
            ["labels", "annotations"].contains(&member) || scopes[0].contains_key(&format!("cronworkflow.{member}"))
        };
        let is_unknown = |name: &String| {
            let member = name.strip_prefix("cronworkflow.").and_then(|rest| rest.split('.').next());
            member.is_some_and(|member| !is_known(member))
        };
        expression.variables().into_iter().find(is_unknown).map(|name| format!("reads {name}, which is no variable"))
    };
    let failing = |error| format!("would fail: {error}");

    let when = spec.when.get().and_then(|text| {
        let tagged = match Tagged::parse(text) {
            Ok(tagged) => tagged,
            Err(error) => return Some(failing(error)),
        };
        let in_tags = tagged.tags().find_map(|tag| match tag {
            Tag::Expression(source) => misnamed(&Expression::parse(source).ok()?),
            Tag::Variable(_) => None,
        });
        let trial =
            |scope| tagged.render(scope, Unresolved::Fail, &mut context()).and_then(|text| evaluate_when(&text));
        in_tags.or_else(|| scopes.iter().find_map(|scope| trial(scope).err()).map(failing))
    });
    // One that does not parse makes the CronWorkflow invalid.
    let stop = spec.stop_strategy.as_ref().and_then(|strategy| Expression::parse(&strategy.expression).ok());
    let stop = stop.and_then(|expression| {
        let trial = |scope| expression.evaluate_bool(scope, &mut context()).err();
        misnamed(&expression).or_else(|| scopes.iter().find_map(|scope| trial(scope)).map(failing))
    });
    let found = [("spec.when", when), ("spec.stopStrategy.expression", stop)];
    let mut problems = Problems::default();
    for (path, message) in found.into_iter().filter_map(|(path, message)| Some((path, message?))) {
        problems.beyond_argo(|problems| problems.add(path, message));
    }
    problems.into_vec()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn of_cron(spec: Value) -> String {
        let cron = json!({"metadata": {"name": "job", "labels": {"on": "true"}}, "spec": spec});
        cron_warnings(&serde_json::from_value(cron).unwrap()).iter().map(ToString::to_string).collect()
    }

    #[test]
    fn a_delay_that_cannot_be_read_is_named() {
        let count = |delay: Value| {
            warnings(&serde_json::from_value(json!({"podGC": {"deleteDelayDuration": delay}})).unwrap()).len()
        };
        assert_eq!([json!("90s"), json!("30"), json!(""), json!(null), json!("{{a}}")].map(count), [0; 5]);
        assert_eq!([json!("1d"), json!("-5s"), json!(30)].map(count), [1; 3]);
    }

    #[test]
    fn a_when_that_would_fail_is_named() {
        let rested =
            "{{= cronworkflow.lastScheduledTime == nil || (now() - cronworkflow.lastScheduledTime).Seconds() > 60 }}";
        for when in [rested, "{{cronworkflow.failed}} < 3", "{{cronworkflow.labels.on}}", "false"] {
            assert_eq!(of_cron(json!({"when": when})), "", "{when}");
        }
        for when in [
            "{{cronworkflow.faild}} < 3",
            "{{cronworkflow.failed}} <",
            "{{cronworkflow.failed}}",
            "{{= 1 + }}",
            "{{= true || cronworkflow.faild > 1 }}",
            "{{= (now() - cronworkflow.lastScheduledTime).Seconds() > 60 }}",
        ] {
            assert!(of_cron(json!({"when": when})).starts_with("spec.when "), "{when}");
        }
    }

    #[test]
    fn a_stop_strategy_that_would_fail_is_named() {
        let check = |expression: &str| of_cron(json!({"stopStrategy": {"expression": expression}}));
        assert_eq!(check("cronworkflow.failed >= 2 || cronworkflow.labels.stop == 'yes'"), "");
        for expression in ["failed >= 2", "cronworkflow.name", "false && cronworkflow.faild > 1"] {
            assert!(check(expression).starts_with("spec.stopStrategy.expression "), "{expression}");
        }
    }
}
