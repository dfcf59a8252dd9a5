//! The ways in which a value may be written.

use argosy_core::{
    ObjectMeta, Parameter, Phase, RetryStrategy, Template, TemplateKind, Wire, WorkflowSpec, WorkflowStatus,
};
use serde_json::{Value, from_value, json, to_value};

#[test]
fn a_number_or_boolean_stands_for_its_text_and_is_written_as_it_came() {
    for (written, text) in [
        (json!("007"), "007"),
        (json!(7), "7"),
        (json!(-1.5), "-1.5"),
        (json!(1e21), "1000000000000000000000"),
        (json!(9_007_199_254_740_993_u64), "9007199254740993"),
        (json!(true), "true"),
        (json!(""), ""),
        (json!({"a": 1}), ""),
    ] {
        let parameter: Parameter = from_value(json!({"value": written})).unwrap();
        assert_eq!(parameter.value.as_deref(), Some(text));
        assert_eq!(to_value(parameter).unwrap(), json!({"value": written}));
    }
}

#[test]
fn a_null_value_is_no_value() {
    assert_eq!(from_value::<Parameter>(json!({"value": null})).unwrap().value, None);
}

#[test]
fn a_limit_is_a_number_a_string_or_a_tag() {
    for (written, number) in [(json!(2), Some(2)), (json!("2"), Some(2)), (json!("{{inputs.parameters.tries}}"), None)]
    {
        let strategy: RetryStrategy = from_value(json!({"limit": written})).unwrap();
        assert_eq!(strategy.limit.as_ref().unwrap().to_int(), number);
        assert_eq!(to_value(strategy).unwrap(), json!({"limit": written}));
    }
    let error = from_value::<RetryStrategy>(json!({"limit": 2.5})).unwrap_err();
    assert_eq!(error.to_string(), "expected a whole number or a string, found 2.5");
}

#[test]
fn an_empty_list_of_steps_is_still_a_kind_and_a_null_one_is_not() {
    let kind = |steps: Value| from_value::<Template>(json!({"steps": steps})).unwrap().kind();
    assert_eq!(kind(json!([])), Some(TemplateKind::Steps));
    assert_eq!(kind(json!([null])), Some(TemplateKind::Steps));
    assert_eq!(kind(Value::Null), None);
}

#[test]
fn a_null_entry_or_item_is_an_empty_one() {
    let metadata: ObjectMeta = from_value(json!({"labels": {"team": null}, "finalizers": [null]})).unwrap();
    assert_eq!(metadata.labels.text("team"), Some(""));
    assert_eq!(*metadata.finalizers, [""]);
}

#[test]
fn an_empty_or_null_phase_is_unset() {
    for phase in [json!(""), Value::Null] {
        assert_eq!(from_value::<WorkflowStatus>(json!({"phase": phase})).unwrap().phase, Phase::Unset);
    }
}

#[test]
fn an_unset_time_is_written_as_null_and_an_offset_as_utc() {
    let status: WorkflowStatus = from_value(json!({"startedAt": "2026-03-01T09:00:00+01:00"})).unwrap();
    assert_eq!(to_value(status).unwrap(), json!({"startedAt": "2026-03-01T08:00:00Z", "finishedAt": null}));
}

#[test]
fn a_type_lists_exactly_the_keys_that_it_reads() {
    let keys = WorkflowSpec::known_keys();
    assert!(keys.contains(&"podGC".to_owned()) && keys.contains(&"serviceAccountName".to_owned()));
    let spec: WorkflowSpec =
        from_value(keys.into_iter().chain(["podgc".to_owned()]).map(|key| (key, Value::Null)).collect()).unwrap();
    assert_eq!(Vec::from_iter(spec.unknown().keys()), ["podgc"]);
}
