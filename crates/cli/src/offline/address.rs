//! How a mock file says which nodes it means.

use argosy_core::{AnyString, NodeStatus};
use argosy_engine::item_label;
use serde::{Deserialize, Deserializer, de};
use serde_json::Value;
use serde_json::value::to_raw_value;

/// A value in a mock file, as the text that a step would give. A list or map stands for its JSON.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Datum(pub String);

impl<'de> Deserialize<'de> for Datum {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(match Value::deserialize(deserializer)? {
            json @ (Value::Array(_) | Value::Object(_)) => json.to_string(),
            scalar => AnyString::deserialize(scalar).unwrap_or_default().to_string(),
        }))
    }
}

/// An item of a loop, as the workflow gives it or as the tree shows it.
#[derive(Debug)]
struct Item([String; 2]);

impl<'de> Deserialize<'de> for Item {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(deserializer)?;
        let given = to_raw_value(&value).map(|json| item_label(&json)).map_err(de::Error::custom)?;
        let Datum(shown) = Datum::deserialize(value).map_err(de::Error::custom)?;
        // A node's name has its item without parentheses.
        Ok(Self([given, shown].map(|text| text.replace(['(', ')'], ""))))
    }
}

/// What a node's name tells of it.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Address<'a> {
    /// The steps that lead to it, each after a dot. The entrypoint has none.
    steps: String,
    pub template: &'a str,
    /// The position and text of the item, in the nearest loop around it.
    pub item: Option<(usize, &'a str)>,
    /// In the nearest retry around it.
    attempt: Option<usize>,
}

impl<'a> Address<'a> {
    pub(crate) fn of(node: &'a NodeStatus, workflow: &str) -> Self {
        let mut address = Self { template: node.template(), ..Self::default() };
        let mut rest = node.name.strip_prefix(workflow).unwrap_or_default();
        while let Some(start) = rest.find(['(', '[']) {
            address.steps.push_str(&rest[..start]);
            let is_group = rest[start..].starts_with('[');
            let (inner, after) = rest[start + 1..].split_once(if is_group { ']' } else { ')' }).unwrap_or_default();
            rest = after;
            match inner.split_once(':') {
                _ if is_group => {}
                Some((index, item)) => address.item = index.parse().ok().map(|index| (index, item)),
                None => address.attempt = inner.parse().ok(),
            }
        }
        address.steps.push_str(rest);
        address
    }

    /// Its own step's name.
    pub(crate) fn step(&self) -> &str {
        last_step(&self.steps)
    }
}

pub(crate) fn last_step(steps: &str) -> &str {
    steps.rsplit('.').next().unwrap_or_default()
}

/// Picks the nodes that have all that it gives.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Selector {
    pub step: Option<String>,
    pub template: Option<String>,
    item: Option<Item>,
    index: Option<usize>,
    pub attempt: Option<usize>,
}

impl Selector {
    pub(crate) fn picks(&self, address: &Address<'_>) -> bool {
        let is_item = |Item(forms): &Item| address.item.is_some_and(|(_, item)| forms.iter().any(|form| form == item));
        let is_step = |step: &str| address.steps.strip_suffix(step).is_some_and(|before| before.ends_with('.'));
        self.index.is_none_or(|wanted| address.item.is_some_and(|(index, _)| index == wanted))
            && self.attempt.is_none_or(|attempt| address.attempt.unwrap_or(0) == attempt)
            && self.step.as_deref().is_none_or(is_step)
            && self.template.as_deref().is_none_or(|template| template == address.template)
            && self.item.as_ref().is_none_or(is_item)
    }

    pub(crate) fn has_item(&self) -> bool {
        self.item.is_some()
    }

    /// How many things it asks of a node. Each name in `step` is one.
    pub(crate) fn conditions(&self) -> usize {
        let given = [self.template.is_some(), self.item.is_some(), self.index.is_some(), self.attempt.is_some()];
        given.into_iter().filter(|given| *given).count() + self.step.as_ref().map_or(0, |step| step.split('.').count())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_item_may_look_like_the_rest_of_a_name() {
        let node = NodeStatus { name: "a.b(1)[0].each(2:x.y[3]:z)[1].copy(4)".into(), ..NodeStatus::default() };
        let expected =
            Address { steps: ".each.copy".into(), template: "", item: Some((2, "x.y[3]:z")), attempt: Some(4) };
        assert_eq!(Address::of(&node, "a.b"), expected);
    }
}
