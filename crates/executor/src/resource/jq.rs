//! `jqFilter`.

use jaq_core::load::{self, Arena, File, Loader};
use jaq_core::{Compiler, Ctx, Vars, data};
use jaq_json::Val;
use serde_json::Value;

/// No task result could hold more. This also ends a filter that never stops giving values.
const MAX_OUTPUT: usize = 1 << 20;

/// Prints each result on a line, strings bare and the rest as Go's JSON.
pub(super) fn run(filter: &str, input: &Value) -> Result<String, String> {
    let arena = Arena::default();
    let loader = Loader::new(jaq_core::defs().chain(jaq_std::defs()).chain(jaq_json::defs()));
    let modules = loader.load(&arena, File { code: filter, path: () }).map_err(|errors| {
        let fault = errors.first().and_then(|(_, error)| syntax_fault(error));
        format!("cannot parse the jqFilter '{filter}': {}", fault.unwrap_or_default())
    })?;
    let functions = jaq_core::funs().chain(jaq_std::funs()).chain(jaq_json::funs());
    let program = Compiler::default().with_funs(functions).compile(modules).map_err(|errors| {
        let names: Vec<&str> = errors.iter().flat_map(|(_, undefined)| undefined).map(|(name, _)| *name).collect();
        format!("the jqFilter '{filter}' uses {}, which is not defined", names.join(", "))
    })?;

    let input = jaq_json::read::parse_single(input.to_string().as_bytes()).map_err(|error| error.to_string())?;
    let context = Ctx::<data::JustLut<Val>>::new(&program.lut, Vars::new([]));
    let mut output = String::new();
    for result in program.id.run((context, input)) {
        let value = result.map_err(|exception| match exception.get_err() {
            Ok(error) => format!("the jqFilter '{filter}' failed: {error}"),
            Err(_) => format!("the jqFilter '{filter}' halted"),
        })?;
        match serde_json::from_str(&value.to_string()).map_err(|_| format!("the jqFilter gave {value}, not JSON"))? {
            Value::String(text) => output.push_str(&text),
            other => output.push_str(&argosy_expr::go_json(&other)),
        }
        output.push('\n');
        if output.len() > MAX_OUTPUT {
            return Err(format!("the jqFilter gives more than {MAX_OUTPUT} bytes"));
        }
    }
    Ok(output.trim().to_owned())
}

fn syntax_fault(error: &load::Error<&str>) -> Option<String> {
    let (expected, rest) = match error {
        load::Error::Io(faults) => return faults.first().map(|fault| fault.1.clone()),
        load::Error::Lex(faults) => faults.first().map(|(expected, rest)| (expected.as_str(), rest))?,
        load::Error::Parse(faults) => faults.first().map(|(expected, rest)| (expected.as_str(), rest))?,
    };
    let place = if rest.is_empty() { "the end".to_owned() } else { format!("'{rest}'") };
    Some(format!("expected {expected} at {place}"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn results_print_as_argo_prints_them() {
        let input = json!({"name": "a\"b", "ports": [80, 443], "secret": "aGk="});
        for (filter, output) in [
            (".name", "a\"b"),
            (".ports[]", "80\n443"),
            ("{z: (.ports[0] / 2), a: 0.5}", r#"{"a":0.5,"z":40}"#),
            (".missing", "null"),
            ("empty", ""),
            (".secret | @base64d", "hi"),
            (r#".ports | map(tostring | select(test("^4"))) | join(",")"#, "443"),
        ] {
            assert_eq!(run(filter, &input).unwrap(), output, "{filter}");
        }
    }

    #[test]
    fn a_bad_filter_says_what_is_wrong() {
        for (filter, fault) in [
            (".a | (", "cannot parse"),
            ("nope(1)", "uses nope, which is not defined"),
            ("error(\"boom\")", "boom"),
            ("halt", "halted"),
            ("repeat(\"x\" * 9999)", "more than 1048576 bytes"),
        ] {
            let error = run(filter, &json!({})).unwrap_err();
            assert!(error.contains(fault), "{error}");
        }
    }
}
