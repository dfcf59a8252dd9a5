//! What has to be fetched.

use std::sync::Arc;

use argosy_core::{WorkflowSpec, yaml};

use super::{Library, LibraryKey};

fn spec(text: &str) -> WorkflowSpec {
    serde_json::from_value(yaml::parse(text).unwrap()).unwrap()
}

fn key(name: &str) -> LibraryKey {
    LibraryKey { cluster: false, name: name.to_owned() }
}

#[test]
fn references_are_found_in_steps_tasks_inline_templates_and_hooks() {
    let own = spec(
        "
        hooks: {exit: {templateRef: {name: a, template: t}}}
        templates:
        - steps: [[{templateRef: {name: b, template: '{{item}}'}}]]
        - steps: [[{hooks: {exit: {templateRef: {name: c, template: t}}}}]]
        - dag: {tasks: [{inline: {steps: [[{templateRef: {name: a, template: t, clusterScope: true}}]]}}]}
        - steps: [[{templateRef: {name: '{{item}}', template: t}}]]",
    );
    assert_eq!(
        Library::default().missing(&own),
        [key("a"), key("b"), key("c"), LibraryKey { cluster: true, ..key("a") }]
    );
}

#[test]
fn fetching_ends_although_templates_refer_to_each_other() {
    let own = spec("workflowTemplateRef: {name: a}");
    let mut library = Library::default();
    assert_eq!(library.missing(&own), [key("a")]);

    library.insert(
        key("a"),
        Some(Arc::new(spec("templates: [{name: t, steps: [[{templateRef: {name: b, template: t}}]]}]"))),
    );
    assert_eq!(library.missing(&own), [key("b")]);

    let second = "
        templates:
        - {name: t, steps: [[{template: inner}, {templateRef: {name: a, template: t}}]]}
        - {name: inner, steps: [[{templateRef: {name: c, template: t}}]]}
        - {name: unused, steps: [[{templateRef: {name: d, template: t}}]]}";
    library.insert(key("b"), Some(Arc::new(spec(second))));
    assert_eq!(library.missing(&own), [key("c")]);

    library.insert(key("c"), None);
    assert_eq!(library.missing(&own), []);
    assert!(library.knows(&key("c")) && library.get(&key("c")).is_none() && !library.knows(&key("d")));
}
