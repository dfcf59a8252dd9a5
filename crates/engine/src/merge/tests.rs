//! Patches give what Kubernetes' library gives.

use argosy_core::yaml;
use serde_json::Value;

use super::{Shape, strategic};

fn patched(base: &str, patch: &str, shape: Shape) -> Result<Value, String> {
    let mut base = yaml::parse(base).unwrap();
    strategic(&mut base, &yaml::parse(patch).unwrap(), shape).map(|()| base)
}

#[track_caller]
fn assert_pod(base: &str, patch: &str, expected: &str) {
    assert_eq!(patched(base, patch, Shape::PodSpec), Ok(yaml::parse(expected).unwrap()), "{patch}");
}

#[test]
fn lists_merge_by_their_own_keys_and_others_are_replaced() {
    assert_pod(
        "{containers: [{name: main, image: a, args: [one], ports: [{containerPort: 80, \
            name: web}]}], tolerations: [{key: a}]}",
        "{containers: [{name: main, args: [two], ports: [{containerPort: 80, hostPort: 8}]}], tolerations: [{key: b}]}",
        "{containers: [{name: main, image: a, args: [two], ports: [{containerPort: 80, name: web, \
            hostPort: 8}]}], tolerations: [{key: b}]}",
    );
    let merged = patched(
        "volumeMounts: [{mountPath: /a, name: one}]",
        "volumeMounts: [{mountPath: /a, readOnly: true}]",
        Shape::Container,
    );
    assert_eq!(merged, Ok(yaml::parse("volumeMounts: [{mountPath: /a, name: one, readOnly: true}]").unwrap()));
}

#[test]
fn items_come_in_the_order_that_kubernetes_gives() {
    let volumes = |names: &str| {
        format!("volumes: [{}]", names.chars().map(|name| format!("{{name: {name}}},")).collect::<String>())
    };
    for (base, patch, expected) in
        [("ab", "c", "cab"), ("abc", "b", "abc"), ("abc", "ca", "bca"), ("abc", "bd", "abdc"), ("ab", "", "ab")]
    {
        assert_pod(&volumes(base), &volumes(patch), &volumes(expected));
    }
}

#[test]
fn null_removes_a_field_and_never_arrives() {
    assert_pod(
        "{hostname: a, nodeSelector: {a: b, c: d}}",
        "{hostname: null, nodeSelector: {a: null}, os: {name: null}}",
        "{nodeSelector: {c: d}, os: {}}",
    );
    assert_pod("hostname: a", "", "hostname: a");
}

#[test]
fn patch_directives_delete_and_replace() {
    let base = "{volumes: [{name: a}, {name: b}], nodeSelector: {a: b}}";
    assert_pod(base, "volumes: [{name: a, $patch: delete}]", "{volumes: [{name: b}], nodeSelector: {a: b}}");
    assert_pod(base, "volumes: [{name: c}, {$patch: replace}]", "{volumes: [{name: c}], nodeSelector: {a: b}}");
    assert_pod("nodeSelector: {a: b}", "nodeSelector: {$patch: replace, c: d}", "nodeSelector: {c: d}");
    assert_pod("nodeSelector: {a: b}", "nodeSelector: {$patch: delete}", "nodeSelector: {}");
    assert_pod("{}", "{nodeSelector: {$patch: replace, c: d}, os: {$patch: delete}}", "nodeSelector: {c: d}");
}

#[test]
fn retain_keys_clears_the_rest() {
    assert_pod(
        "volumes: [{name: a, emptyDir: {}}]",
        "volumes: [{name: a, $retainKeys: [name, hostPath], hostPath: {path: /a}}]",
        "volumes: [{name: a, hostPath: {path: /a}}]",
    );
}

#[test]
fn set_element_order_reorders() {
    assert_pod(
        "volumes: [{name: a}, {name: b}]",
        "{$setElementOrder/volumes: [{name: b}, {name: a}, {name: c}], volumes: [{name: c}]}",
        "volumes: [{name: b}, {name: a}, {name: c}]",
    );
}

#[test]
fn delete_from_primitive_list_removes_values() {
    assert_pod(
        "containers: [{name: main, args: [a, b, a]}]",
        "containers: [{name: main, $deleteFromPrimitiveList/args: [a]}]",
        "containers: [{name: main, args: [b]}]",
    );
}

#[test]
fn a_faulty_patch_is_refused_with_its_place() {
    for (patch, message) in [
        ("[]", "a patch must be an object"),
        ("volumes: [{emptyDir: {}}]", "volumes: an item does not contain declared merge key: name"),
        ("volumes: [7]", "volumes: an item does not contain declared merge key: name"),
        ("volumes: [{name: a, $patch: shred}]", "volumes: unknown patch type: \"shred\""),
        ("{$retainKeys: [volumes], hostname: a}", "the patch sets hostname, which $retainKeys does not list"),
        ("$setElementOrder/volumes: a", "$setElementOrder/volumes must be a list"),
        (
            "{$setElementOrder/volumes: [{name: a}, {name: b}], volumes: [{name: b}, {name: a}]}",
            "the order of volumes in the patch doesn't match $setElementOrder/volumes",
        ),
    ] {
        assert_eq!(patched("volumes: [{name: a}]", patch, Shape::PodSpec), Err(message.to_owned()));
    }
}
