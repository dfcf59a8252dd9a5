//! YAML means what it means to kubectl.

use argosy_core::yaml::{self, Error, MAX_BYTES, MAX_DEPTH};
use serde_json::{Value, json};

#[test]
fn scalars_follow_yaml_1_1() {
    for (text, value) in [
        ("yes", json!(true)),
        ("Off", json!(false)),
        ("'yes'", json!("yes")),
        ("0644", json!(420)),
        ("0x1F", json!(31)),
        ("1_000", json!(1000)),
        ("1e3", json!(1000)),
        ("2.0", json!(2)),
        ("1.10", json!(1.1)),
        ("1.2.3", json!("1.2.3")),
        ("1:30", json!("1:30")),
        ("2026-03-01", json!("2026-03-01")),
        ("!!str 7", json!("7")),
        ("~", Value::Null),
    ] {
        assert_eq!(yaml::parse(&format!("a: {text}")), Ok(json!({"a": value})), "{text}");
    }
}

#[test]
fn keys_are_typed_and_then_written_as_text() {
    assert_eq!(yaml::parse("on: a\n'no': b\n0x10: c"), Ok(json!({"true": "a", "no": "b", "16": "c"})));
}

#[test]
fn the_last_of_two_keys_wins() {
    assert_eq!(yaml::parse("a: {b: 1}\na: {c: 2}"), Ok(json!({"a": {"c": 2}})));
    let refused = yaml::documents_with_unique_keys("a: 1\nb: 2\na: 3");
    assert!(matches!(refused, Err(Error::Invalid { place: Some((3, 1)), .. })), "{refused:?}");
}

#[test]
fn anchors_and_merge_keys_are_expanded() {
    let value = yaml::parse("base: &base {a: 1, b: 2}\ncopy: *base\nchanged: {<<: *base, b: 3}").unwrap();
    assert_eq!((&value["copy"], &value["changed"]), (&json!({"a": 1, "b": 2}), &json!({"a": 1, "b": 3})));
}

#[test]
fn one_anchor_may_serve_thousands_of_aliases() {
    let value = yaml::parse(&format!("- &task {{a: 1}}\n{}", "- *task\n".repeat(5000))).unwrap();
    assert_eq!(value[5000], json!({"a": 1}));
}

#[test]
fn a_windows_file_reads_as_any_other() {
    assert_eq!(yaml::parse("\u{feff}a: |\r\n  one\r\n  two\r\n"), Ok(json!({"a": "one\ntwo\n"})));
}

#[test]
fn json_is_read_with_its_tabs_and_escapes() {
    assert_eq!(yaml::parse("{\n\t\"a\":\t[\"\\/\\ud83c\\udf3e\",1]\n}"), Ok(json!({"a": ["/🌾", 1]})));
}

#[test]
fn empty_documents_are_dropped() {
    assert_eq!(
        yaml::documents("---\n# nothing\n---\na: 1\n---\n---\nb: 2\n"),
        Ok(vec![json!({"a": 1}), json!({"b": 2})])
    );
    assert_eq!(yaml::parse("# nothing\n"), Ok(Value::Null));
    assert_eq!(yaml::parse("a: 1\n---\nb: 2"), Err(Error::SeveralDocuments(2)));
}

#[test]
fn an_error_gives_the_line_but_does_not_quote_it() {
    for text in ["a: 1\n---\npassword: hunter2: x", "a: 1\nb: 2\nc: {{hunter2}}", "a: 1\nb: 2\nc: *nowhere"] {
        let message = yaml::documents(text).unwrap_err().to_string();
        assert!(message.contains("line 3") && !message.contains("hunter2"), "{message}");
    }
}

#[test]
fn size_nesting_and_aliases_are_bounded() {
    assert_eq!(yaml::parse(&" ".repeat(MAX_BYTES + 1)), Err(Error::TooLarge(MAX_BYTES + 1)));

    let nested = |depth| format!("{}1{}", "{a: ".repeat(depth), "}".repeat(depth));
    assert!(yaml::parse(&nested(MAX_DEPTH)).is_ok());
    assert!(yaml::parse(&nested(MAX_DEPTH + 1)).is_err());
    assert!(yaml::parse(&"- ".repeat(100_000)).is_err());

    let levels = (1..30).map(|level| format!("- &l{level} [*l{0}, *l{0}, *l{0}]\n", level - 1));
    assert!(yaml::parse(&format!("- &l0 {}\n{}", "x".repeat(10_000), levels.collect::<String>())).is_err());
}
