//! Applies a strategic merge patch, with its directives.

use argosy_core::Object;
use serde_json::Value;

use super::order::Identity;
use super::shape::{Rule, Shape};

const PATCH: &str = "$patch";
const RETAIN_KEYS: &str = "$retainKeys";
const SET_ORDER: &str = "$setElementOrder/";
const DELETE_FROM_LIST: &str = "$deleteFromPrimitiveList/";

/// Patches `base`, which is left partly patched after an error.
pub fn strategic(base: &mut Value, patch: &Value, shape: Shape) -> Result<(), String> {
    match patch {
        Value::Null => Ok(()),
        Value::Object(patch) => patch_object(base, patch, shape),
        _ => Err("a patch must be an object".to_owned()),
    }
}

fn patch_object(base: &mut Value, patch: &Object, shape: Shape) -> Result<(), String> {
    let mut fields = match base.take() {
        Value::Object(fields) => fields,
        _ => Object::new(),
    };
    let outcome = patch_fields(&mut fields, patch, shape);
    *base = fields.into();
    outcome
}

fn patch_fields(base: &mut Object, patch: &Object, shape: Shape) -> Result<(), String> {
    if let Some(directive) = patch.get(PATCH) {
        *base = match directive.as_str() {
            Some("replace") => literal_fields(patch),
            Some("delete") => Object::new(),
            _ => return Err(format!("unknown patch type: {directive}")),
        };
        return Ok(());
    }
    if let Some(kept) = patch.get(RETAIN_KEYS) {
        retain_keys(base, patch, kept)?;
    }
    let mut orders = Vec::new();
    for (name, value) in patch {
        if let Some(field) = name.strip_prefix(DELETE_FROM_LIST) {
            let unwanted = directive_list(name, value)?;
            if let Some(Value::Array(items)) = base.get_mut(field) {
                items.retain(|item| !unwanted.contains(item));
            }
        } else if let Some(field) = name.strip_prefix(SET_ORDER) {
            let identity = match shape.rule(field) {
                Rule::List(identity, _) => identity,
                _ => Identity::Whole,
            };
            let order = identity.positions(directive_list(name, value)?);
            let patched = items_of(patch.get(field)).iter().filter(|item| item.get(PATCH).is_none());
            let places: Option<Vec<usize>> = patched.map(|item| identity.find(&order, item)).collect();
            if !order.is_empty() && !places.is_some_and(|places| places.is_sorted()) {
                return Err(format!("the order of {field} in the patch doesn't match {name}"));
            }
            orders.push((field, identity, order, identity.positions(items_of(base.get(field)))));
        }
    }
    for (name, value) in patch.iter().filter(|(name, _)| !is_directive(name)) {
        patch_field(base, name, value, shape.rule(name)).map_err(|error| format!("{name}: {error}"))?;
    }
    for (field, identity, order, base_order) in orders {
        if let Some(Value::Array(items)) = base.get_mut(field) {
            identity.arrange(items, &order, &base_order);
        }
    }
    Ok(())
}

fn patch_field(base: &mut Object, name: &str, patch: &Value, rule: Rule) -> Result<(), String> {
    match (base.get_mut(name), patch, rule) {
        (_, Value::Null, _) => drop(base.remove(name)),
        (None, Value::Object(patch), _) if patch.get(PATCH).is_some_and(|directive| directive == "delete") => {}
        (Some(field), Value::Object(patch), Rule::Fields(shape)) => patch_object(field, patch, shape)?,
        (Some(Value::Array(items)), Value::Array(patch), Rule::List(identity, shape)) => {
            patch_items(items, patch, identity, shape)?;
        }
        _ => drop(base.insert(name.to_owned(), literal(patch))),
    }
    Ok(())
}

fn patch_items(base: &mut Vec<Value>, patch: &[Value], identity: Identity, shape: Shape) -> Result<(), String> {
    let (mut changes, mut deletions, mut replaces) = (Vec::new(), Vec::new(), false);
    for item in patch {
        match item.get(PATCH) {
            None => changes.push(with_key(item, identity)?),
            Some(directive) if directive == "delete" => deletions.push(with_key(item, identity)?),
            Some(directive) if directive == "replace" => replaces = true,
            Some(directive) => return Err(format!("unknown patch type: {directive}")),
        }
    }
    if replaces {
        *base = changes.iter().map(literal).collect();
        return Ok(());
    }
    let deleted = identity.positions(&deletions);
    base.retain(|item| identity.find(&deleted, item).is_none());

    let base_order = identity.positions(base);
    let mut positions = base_order.clone();
    for change in &changes {
        match (identity.find(&positions, change), change) {
            (Some(position), Value::Object(change)) => patch_object(&mut base[position], change, shape)?,
            (Some(_), _) => {}
            (None, _) => {
                positions.insert(identity.of(change).clone(), base.len());
                base.push(literal(change));
            }
        }
    }
    identity.arrange(base, &identity.positions(&changes), &base_order);
    Ok(())
}

fn with_key(item: &Value, identity: Identity) -> Result<Value, String> {
    match identity {
        Identity::Field(key) if item.get(key).is_none() => {
            Err(format!("an item does not contain declared merge key: {key}"))
        }
        _ => Ok(item.clone()),
    }
}

fn retain_keys(base: &mut Object, patch: &Object, kept: &Value) -> Result<(), String> {
    let kept = directive_list(RETAIN_KEYS, kept)?;
    let is_kept = |name: &str| kept.iter().any(|key| key == name);
    let mut fields = patch.iter().filter(|(name, value)| !value.is_null() && !is_directive(name));
    if let Some((name, _)) = fields.find(|(name, _)| !is_kept(name)) {
        return Err(format!("the patch sets {name}, which {RETAIN_KEYS} does not list"));
    }
    base.retain(|name, _| is_kept(name));
    Ok(())
}

fn is_directive(name: &str) -> bool {
    name == PATCH || name == RETAIN_KEYS || name.starts_with(SET_ORDER) || name.starts_with(DELETE_FROM_LIST)
}

fn directive_list<'a>(name: &str, value: &'a Value) -> Result<&'a [Value], String> {
    value.as_array().map(Vec::as_slice).ok_or_else(|| format!("{name} must be a list"))
}

fn items_of(value: Option<&Value>) -> &[Value] {
    value.and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

/// What a part of a patch means where there is nothing to merge it with.
fn literal(patch: &Value) -> Value {
    match patch {
        Value::Object(fields) => literal_fields(fields).into(),
        Value::Array(items) => items.iter().filter(|item| item.get(PATCH).is_none()).map(literal).collect(),
        scalar => scalar.clone(),
    }
}

fn literal_fields(patch: &Object) -> Object {
    let kept = patch.iter().filter(|(name, value)| !is_directive(name) && !value.is_null() && value[PATCH] != "delete");
    kept.map(|(name, value)| (name.clone(), literal(value))).collect()
}
