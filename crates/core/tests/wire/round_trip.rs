//! A read and write-back loses nothing.

use std::collections::HashSet;
use std::sync::LazyLock;

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use crate::{without_nulls, written_back};

/// The maps whose keys are the user's, and so have no unknown ones.
const MAPS: &str = "labels annotations labelsFrom nodeSelector hooks resourcesDuration storedTemplates nodes tasks \
    taskResultsCompletionStatus artifactsByNode artifacts artifactResultsByNode artifactResults";

static RESOURCES: LazyLock<Vec<Value>> =
    LazyLock::new(|| argosy_core::yaml::documents(include_str!("resources.yaml")).expect("the fixture is YAML"));

/// The JSON pointers of everything in the value, itself included.
fn pointers(value: &Value) -> Vec<String> {
    let children: Vec<(String, &Value)> = match value {
        Value::Object(fields) => fields.iter().map(|(name, field)| (name.replace('/', "~1"), field)).collect(),
        Value::Array(items) => items.iter().enumerate().map(|(position, item)| (position.to_string(), item)).collect(),
        _ => Vec::new(),
    };
    let inner = children
        .into_iter()
        .flat_map(|(step, child)| pointers(child).into_iter().map(move |rest| format!("/{step}{rest}")));
    [String::new()].into_iter().chain(inner).collect()
}

fn is_map(pointer: &str) -> bool {
    MAPS.split(' ').any(|name| pointer.rsplit('/').next() == Some(name))
}

fn with_unknown_fields(resource: &Value, content: &Value) -> Value {
    let mut resource = resource.clone();
    for pointer in pointers(&resource).iter().filter(|pointer| !is_map(pointer)) {
        if let Some(Value::Object(fields)) = resource.pointer_mut(pointer) {
            fields.insert("addedLater".to_owned(), content.clone());
        }
    }
    resource
}

fn any_json() -> impl Strategy<Value = Value> {
    let scalar = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        any::<u64>().prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        ".{0,6}".prop_map(Value::from),
    ];
    scalar.prop_recursive(2, 8, 3, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            prop::collection::vec(("[a-z]{1,3}", inner), 0..3).prop_map(Value::from_iter),
        ]
    })
}

#[test]
fn all_eight_resources_come_back_unchanged_with_unknown_fields_at_every_level() {
    assert_eq!(RESOURCES.len(), 8);
    for resource in RESOURCES.iter() {
        let extended = with_unknown_fields(resource, &json!({"list": [1, 2.5, null, ""], "empty": {}, "none": null}));
        assert_eq!(written_back(resource).unwrap().unwrap(), *resource);
        assert_eq!(written_back(&extended).unwrap().unwrap(), extended);
    }
}

#[test]
fn any_field_may_be_null() {
    let mut refused = Vec::new();
    for resource in RESOURCES.iter() {
        let mut tried = HashSet::new();
        for pointer in pointers(resource).iter().filter(|pointer| !matches!(pointer.as_str(), "" | "/kind")) {
            // Each name once, which keeps the test quick.
            if !tried.insert(pointer.rsplit('/').next().map(str::to_owned)) {
                continue;
            }
            let mut nulled = resource.clone();
            *nulled.pointer_mut(pointer).unwrap() = Value::Null;
            refused.extend(written_back(&nulled).unwrap().err().map(|_| pointer.clone()));
        }
    }
    assert_eq!(refused, [""; 0]);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: RngSeed::Fixed(8),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn an_unknown_field_keeps_any_value(content in any_json(), which in any::<Index>()) {
        let resource = with_unknown_fields(which.get(&RESOURCES), &content);
        prop_assert_eq!(written_back(&resource).unwrap().unwrap(), resource);
    }

    #[test]
    fn a_known_field_is_refused_or_kept_but_never_changed(content in any_json(), place in any::<Index>()) {
        let mut workflow = RESOURCES[0].clone();
        let mut inner = pointers(&workflow);
        inner.retain(|pointer| pointer.matches('/').count() > 1);
        let pointer = place.get(&inner);
        // A null item or entry is read as an empty one.
        prop_assume!(!content.to_string().contains("null"));
        *workflow.pointer_mut(pointer).unwrap() = content;
        if let Ok(back) = written_back(&workflow).unwrap() {
            let kept = back.pointer(pointer).map(without_nulls);
            prop_assert_eq!(kept.as_ref(), workflow.pointer(pointer), "at {}", pointer);
        }
    }
}
