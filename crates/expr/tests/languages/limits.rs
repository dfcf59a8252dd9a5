//! No input takes unbounded stack, time or memory.

use argosy_expr::{Depends, Error, Expression, Tagged, Unresolved, Value, evaluate_when, kubectl_jsonpath};

use crate::{Variables, context, evaluate};

fn on_a_small_stack(test: impl FnOnce() + Send + 'static) {
    std::thread::Builder::new().stack_size(2 << 20).spawn(test).unwrap().join().unwrap();
}

fn nest(open: &str, core: &str, close: &str, depth: usize) -> String {
    format!("{}{core}{}", open.repeat(depth), close.repeat(depth))
}

fn is_refused<T>(result: Result<T, Error>) -> bool {
    result.is_err_and(|error| error.is_limit())
}

#[test]
fn the_deepest_expression_fits_a_small_stack() {
    // The innermost call does the most recursive work that a function can.
    let json = nest("[", "1", "]", 126);
    let pattern = nest("(", "a", ")", 45);
    let path = format!("${}[?(@ =~ '{pattern}')]", "[*]".repeat(90));
    let core = format!("len(toJSON(jsonpath('{json}', `{path}`)) + string(fromJSON('{json}')))");
    let wrappers = [
        ("(", ")"),
        ("abs(", ")"),
        ("-(", ")"),
        ("[", "][0]"),
        ("{a: ", "}.a"),
        ("item[string(", ")] ?? 1"),
        ("([1] | sum({let x = 1; x + ", "}) > 0 ? 1 : 2)"),
        ("[1] | sum({true ? [1][0:", "][0] : 0; 1})"),
        ("sum([1], ", ")"),
        ("now().AddDate(0, 0, ", ").Day()"),
        ("if true { let x = ", "; x } else { 0 }"),
        ("1 ** ", ""),
    ];
    on_a_small_stack(move || {
        for (open, close) in wrappers {
            let fits = |depth: &usize| Expression::parse(&nest(open, &core, close, *depth)).is_ok();
            let deepest = (20..=100).rev().find(fits).unwrap();
            assert!(evaluate(&nest(open, &core, close, deepest)).is_ok(), "{open}");
            assert!(is_refused(Expression::parse(&nest(open, "1", close, 10_000))), "{open}");
        }
    });
}

#[test]
fn every_other_parser_refuses_deep_nesting() {
    on_a_small_stack(|| {
        let object = serde_json::json!([]);
        assert!(is_refused(Expression::parse(&nest("if true {", "1", "} else {0}", 10_000))));
        assert!(is_refused(evaluate_when(&nest("(", "true", ")", 10_000))));
        assert!(is_refused(Depends::parse(&nest("!(", "a", ")", 10_000))));
        assert!(is_refused(kubectl_jsonpath(&"{range @}".repeat(10_000), &object)));
        assert!(is_refused(kubectl_jsonpath(&format!("{{{}}}", nest("[?(@", "", ")]", 10_000)), &object)));
        assert!(is_refused(evaluate(&format!("jsonpath('1', '${}')", nest("[?(@", "", ")]", 10_000)))));
        assert!(evaluate(&format!("fromJSON('{}')", nest("[", "", "]", 10_000))).is_err());
    });
}

#[test]
fn long_chains_are_not_nesting() {
    on_a_small_stack(|| {
        let long = |start: &str, link: &str, end: &str| evaluate(&format!("{start}{}{end}", link.repeat(5_000)));
        assert_eq!(long("0", " + 1", ""), Ok(Value::Int(5_000)));
        assert_eq!(long("-1", " | abs()", ""), Ok(Value::Int(1)));
        assert_eq!(long("", "false ? 0 : ", "1"), Ok(Value::Int(1)));
        assert_eq!(long("now()", ".UTC()", ".Day()"), Ok(Value::Int(29)));
        assert_eq!(long("item", "?.x", ""), Ok(Value::Nil));
        assert_eq!(evaluate_when(&format!("true{}", " && a == a".repeat(5_000))), Ok(true));
    });
}

#[test]
fn values_cannot_grow_without_bound() {
    let sources = [
        "1..9223372036854775807",
        "repeat('ab', 1e12)",
        "reduce(1..64, #acc + #acc, 'x')",
        "reduce(1..64, [#acc, #acc], 1)",
        "reduce(1..1000, [#acc], 1)",
        "let big = repeat('x', 1e6); map(1..1000, big + 'y')",
        "let big = repeat('x', 1e5); replace(big, '', big)",
        "let big = repeat('x', 1e5); join(split(big, ''), big)",
        "let big = repeat('x', 1e5); sprig.regexReplaceAll('.+', big, repeat('$0', 1e4))",
        "sprig.indent(1e12, 'x')",
        "sprig.until(1e12)",
        "sprig.randAlpha(1e12)",
        "'a' matches '((a{1000}){1000}){1000}'",
    ];
    for source in sources {
        assert!(is_refused(evaluate(source)), "{source}");
    }
}

#[test]
fn work_cannot_go_on_without_bound() {
    let sources = [
        "let all = 1..1000; any(all, any(all, any(all, false)))",
        "let big = repeat('x', 1e6); any(1..1000, big != big)",
        "repeat('ab', 1e6) matches '(a|b){900}c'",
    ];
    for source in sources {
        assert!(is_refused(evaluate(source)), "{source}");
    }
}

#[test]
fn sources_and_rendered_texts_have_a_size_limit() {
    let long = " ".repeat(1 << 20) + "true";
    assert!(is_refused(Expression::parse(&long)));
    assert!(is_refused(evaluate_when(&long)));
    assert!(is_refused(Tagged::parse(&format!("{{{{={}1}}}}", " ".repeat(600_000)).repeat(2))));
    let variables = Variables::from([("big".to_owned(), long.into())]);
    assert!(is_refused(Tagged::parse(&"{{big}}".repeat(100)).unwrap().render(
        &variables,
        Unresolved::Keep,
        &mut context()
    )));
}

#[test]
fn a_message_stays_short_whatever_it_quotes() {
    assert!(evaluate("int(repeat('é', 1e5))").unwrap_err().to_string().len() < 4200);
}

#[test]
fn a_loop_over_a_hundred_thousand_items_is_within_the_limits() {
    let source = "0..99999 | map(({id: #, name: 'item-' + string(#)})) | toJson() | fromJSON() | count(.id >= 0)";
    assert_eq!(evaluate(source), Ok(Value::Int(100_000)));
}
