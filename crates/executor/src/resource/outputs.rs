//! Output parameters, read from the objects that an action left.

use argosy_core::Parameter;
use serde_json::{Value, json};

use super::flags::Flags;
use super::{ResourceError, Result, jq};

/// One object is read as it is. Several, or what a list found, are read as a `List`.
pub(super) fn collect(declared: &[Parameter], mut objects: Vec<Value>, flags: &Flags) -> Result<Vec<Parameter>> {
    let listed = matches!(flags.positional.as_slice(), [kinds] if !kinds.contains('/'));
    let subject = match objects.len() {
        0 if flags.ignore_not_found => None,
        1 if !listed => objects.pop(),
        _ => Some(json!({"apiVersion": "v1", "kind": "List", "items": objects})),
    };
    let mut parameters = declared.to_vec();
    for parameter in &mut parameters {
        let Some(from) = &parameter.value_from else { continue };
        let value = match (&subject, from.json_path.get(), from.jq_filter.get()) {
            (None, ..) => Ok(from.default.as_deref().unwrap_or_default().to_owned()),
            (Some(subject), Some(path), _) => {
                argosy_expr::kubectl_jsonpath(path, subject).map_err(|error| error.to_string())
            }
            (Some(subject), None, Some(filter)) if flags.show_managed_fields => jq::run(filter, subject),
            (Some(subject), None, Some(filter)) => jq::run(filter, &without_managed_fields(subject.clone())),
            (Some(_), None, None) => continue,
        };
        let value = value.map_err(|cause| ResourceError::Output { name: parameter.name.to_string(), cause })?;
        parameter.value = Some(value.into());
    }
    Ok(parameters)
}

/// As `kubectl -o json` prints it.
fn without_managed_fields(mut object: Value) -> Value {
    if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
        metadata.remove("managedFields");
    } else if let Some(Value::Array(items)) = object.get_mut("items") {
        for item in items {
            *item = without_managed_fields(item.take());
        }
    }
    object
}
