//! The two dialects of JSONPath.

use argosy_expr::kubectl_jsonpath;

use crate::{DOCUMENT, check_with, evaluate};

fn check_function(table: &str) {
    check_with(table, |path| evaluate(&format!("jsonpath(document, `{path}`)"))?.to_text());
}

fn check_kubectl(table: &str) {
    check_with(table, |template| kubectl_jsonpath(template, &serde_json::from_str(DOCUMENT).unwrap()));
}

#[test]
fn the_function_gives_one_value_for_keys_and_indexes() {
    check_function(
        r#"
        $.count => 12345678
        $.labels['app.io/name'] => web
        $.crew[-1].name => Cy
        $.crew.length => 3
        $.numbers[(@.length-1)] => 5
        $.nope => ! key: invalid token key 'nope' not found
        $.crew[9] => ! index: invalid token out of range
        $.crew.name => ! key: invalid token target. expected [map] got [slice]
        count => ! invalid JSONPath selector 'count'
    "#,
    );
}

#[test]
fn the_function_gives_an_array_for_selections() {
    check_function(
        r#"
        $.crew[*].age => [30,43]
        $.crew[*].tags => [["p","q"],[]]
        $..tags => ["p","q"]
        $.numbers[::-2] => [5,3,1]
        $.numbers[1:3][0] => 2
        $.crew[0]['age','nope','name'] => [30,"Ann"]
        $.crew[?(@.age>29 && @.age<$.ratio*28)].name => ["Ann"]
        $.crew[?(@.name=="Bo" || @.name=~'^A')].age => [30,43]
        $.crew[?(!@.active)].name => ["Bo"]
        $.crew[?(@.age in [43, 1])][0].name => Bo
    "#,
    );
}

#[test]
fn kubectl_prints_scalars_bare_and_the_rest_as_json() {
    check_kubectl(
        r#"
        {.count}/{ .ratio }/{.none}/{.nope.x}/ => 12345678/1.5/null//
        {.labels} => {"app.io/name":"web","tier":"a\u003cb"}
        {.labels.app\.io/name} {.labels['app\.io/name']} {$.labels.tier} => web web a<b
        .count => .count
    "#,
    );
}

#[test]
fn kubectl_separates_selections_by_spaces() {
    check_kubectl(
        r#"
        {.crew[*]['name','age']} => Ann Bo Cy 30 43
        {..age} => 30 43
        {.numbers[-2:]};{.numbers[0,-1]};{.numbers[::2]} => 4 5;1 5;1 3 5
        {.crew[?(@.name == "Bo")].age} {.crew[?(@.age<40)].name} {.crew[?(@.active)].name} => 43 Ann Ann Bo
        {range .crew[0:2]}{.name}{"\x3d"}{range .tags[*]}[{@}]{end};{end} => Ann=[p][q];Bo=;
    "#,
    );
}

#[test]
fn kubectl_names_what_is_wrong() {
    check_kubectl(
        r#"
        {.count => ! error parsing jsonpath {.count: unclosed action
        {count} => ! unrecognized identifier count
        {end} => ! not in range
        {.numbers[5]} => ! array index out of bounds: index 5, length 5
        {.count[0]} => ! is not array or slice
        {.crew[?(@.name==1)]} => ! incompatible types for comparison
    "#,
    );
}
