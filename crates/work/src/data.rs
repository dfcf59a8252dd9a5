//! Data templates: a list of an artifact's keys, transformed by expressions.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};

use argosy_core::{Artifact, Template};
use argosy_expr::{Context, Expression, Value};
use jiff::Timestamp;
use jiff::tz::TimeZone;

#[derive(Debug, thiserror::Error)]
#[error("unable to process data template: {0}")]
pub struct DataError(String);

impl DataError {
    pub fn of(cause: impl ToString) -> Self {
        Self(cause.to_string())
    }
}

/// The artifact whose keys are to be listed.
pub fn source(template: &Template) -> Result<Artifact, DataError> {
    let source = template.data_source().ok_or_else(|| DataError::of("it has no source.artifactPaths"))?;
    serde_json::from_value(source.clone().into()).map_err(DataError::of)
}

/// Each expression sees the value of the one before as `data`. The last value is returned as JSON.
pub fn transform(template: &Template, keys: &[String]) -> Result<String, DataError> {
    let steps = template.data.as_ref().and_then(|data| data.get("transformation")?.as_array());
    let now = Timestamp::now();
    let mut context = Context::new(now, RandomState::new().hash_one(())).in_zone(TimeZone::system());
    let mut data: Value = keys.iter().map(String::as_str).collect();
    for (index, step) in steps.into_iter().flatten().enumerate() {
        let Some(source) = step["expression"].as_str().filter(|source| !source.is_empty()) else { continue };
        let scope = BTreeMap::from([("data".to_owned(), data)]);
        let value = Expression::parse(source).and_then(|expression| expression.evaluate(&scope, &mut context));
        data = value.map_err(|error| DataError(format!("error processing data step {index}: {error}")))?;
    }
    Ok(argosy_expr::go_json(&data.to_json()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn transformed(expressions: &[&str]) -> Result<String, DataError> {
        let steps: Vec<_> = expressions.iter().map(|expression| json!({"expression": expression})).collect();
        let template = serde_json::from_value(json!({"data": {"transformation": steps}})).unwrap();
        transform(&template, &["a/main.log".into(), "a/data.tgz".into()])
    }

    #[test]
    fn each_expression_takes_the_value_of_the_one_before() {
        let result = transformed(&["filter(data, {# endsWith '.log'})", "map(data, {# + '.ready'})"]);
        assert_eq!(result.unwrap(), r#"["a/main.log.ready"]"#);
    }

    #[test]
    fn a_failing_expression_is_named_by_its_position() {
        assert!(transformed(&["data", "data +"]).unwrap_err().to_string().contains("data step 1"));
    }
}
