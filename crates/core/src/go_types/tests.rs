//! Each verdict here is that of Argo's own decoder.

use serde_json::value::to_raw_value;

use super::*;
use crate::yaml;

fn check(go_type: &str, text: &str) -> Vec<String> {
    let value = to_raw_value(&yaml::parse(text).unwrap()).unwrap();
    mismatches(go_type, "x", &value).iter().map(Mismatch::to_string).collect()
}

#[test]
fn every_type_in_the_table_is_a_struct_or_has_a_rule() {
    let empty = RawValue::from_string("{}".to_owned()).unwrap();
    for (key, go_type) in STRUCTS.keys().flat_map(|name| fields(name)) {
        let found = mismatches(go_type.trim_start_matches(['[', ']', '{', '}']), key, &empty);
        assert!(found.iter().all(|mismatch| !mismatch.problem.contains("in the table")), "{key}: {go_type}");
    }
}

#[test]
fn a_mismatch_anywhere_is_named() {
    for (spec, expected) in [
        ("arguments: {parameters: {a: b}}", "arguments.parameters: expected list, got map"),
        ("priority: 3000000000", "priority: expected a whole number of 32 bits, got 3000000000"),
        ("ttlStrategy: {secondsAfterSuccess: '5'}", "ttlStrategy.secondsAfterSuccess: expected a whole number"),
        ("podPriority: high", "podPriority: expected a whole number"),
        ("synchronization: {mutex: m}", "synchronization.mutex: expected map, got string"),
        ("nodeSelector: {gpu: true}", "nodeSelector.gpu: expected string, got true"),
        ("volumes: [{emptyDir: []}]", "volumes[0].emptyDir: expected map, got list"),
        ("templates: [{script: {env: [{value: 1}]}}]", "templates[0].script.env[0].value: expected string"),
        ("templates: [{plugin: {a: 1, b: 2}}]", "templates[0].plugin: expected exactly one key, got 2"),
        ("templates: [{steps: [{name: a}]}]", "templates[0].steps[0]: expected list, got map"),
        ("templates: [{steps: [[{depends: a}]]}]", "templates[0].steps[0][0].depends: a step has no such field"),
        ("templates: [{steps: [[{inline: {Daemon: 1}}]]}]", "templates[0].steps[0][0].inline.Daemon: expected true"),
        (
            "templateDefaults: {container: {resources: {limits: {cpu: '{{inputs.parameters.cpu}}'}}}}",
            "templateDefaults.container.resources.limits.cpu: expected a quantity such as 500m or 2Gi, got a string with",
        ),
    ] {
        let found = check("WorkflowSpec", spec);
        assert!(matches!(&found[..], [only] if only.starts_with(&format!("x.{expected}"))), "{spec}: {found:?}");
    }
}

#[test]
fn what_go_takes_passes() {
    for spec in [
        "{later: [1], Priority: high, entrypoint: null, templates: [null, {steps: [null, [null]]}]}",
        "arguments: {parameters: [{name: a, value: {any: [thing]}}, {name: b, value: 1.5, enum: [1, true]}]}",
        "templates: [{dag: {tasks: [{later: 1, withItems: [1, {a: []}]}]}, retryStrategy: {limit: '{{a}}'}}]",
    ] {
        assert_eq!(check("WorkflowSpec", spec), [""; 0], "{spec}");
    }
}

#[test]
fn scalars_are_read_as_go_reads_them() {
    for (rule, taken, refused) in [
        ("int32", "[-2147483648, 1.0]", "[2147483648, 1.5, '1', true]"),
        ("uint64", "[0]", "[-1]"),
        ("intOrString", "[1, any]", "[2147483648, 0.5, false, []]"),
        ("quantity", "[1, 0.5, '1e3', ' 2Gi', '+.5m', 1.G, Mi]", "['', 1GB, 1gi, 1K, '1 Gi', 1e, Ei, 1.2.3, true, {}]"),
        (
            "time",
            "['2024-02-29T01:02:03Z', '2024-01-01T1:02:03,5+01:00']",
            "['', '2024-01-01', '2023-02-29T01:02:03Z', '2024-01-01T01:02:03', '2024-01-01 01:02:03Z', 7]",
        ),
        ("bytes", "['', aGk=, \"aG\\nk=\", [1, 255]]", "[aGk, 'a b=', a===, [256], 1]"),
    ] {
        let list = format!("[]{rule}");
        assert_eq!(check(&list, taken), [""; 0], "{rule}");
        assert_eq!(check(&list, refused).len(), yaml::parse(refused).unwrap().as_array().unwrap().len(), "{rule}");
    }
}

#[test]
fn a_deep_value_hides_nothing_beside_it() {
    let deep = format!("{}{}", "[".repeat(5000), "]".repeat(5000));
    let inline = format!("{}{{}}{}", r#"{"steps":[[{"inline":"#.repeat(2000), "}]]}".repeat(2000));
    let spec = format!(r#"{{"later":{deep},"templates":[{inline}],"suspend":"yes"}}"#);
    let found = mismatches("WorkflowSpec", "spec", &RawValue::from_string(spec).unwrap());
    assert!(matches!(&found[..], [only] if only.path == "spec.suspend"), "{found:?}");
}
