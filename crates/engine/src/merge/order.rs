//! Tells the items of a merged list apart, and puts them in the order that Kubernetes gives.

use std::collections::HashMap;

use serde_json::Value;

/// What makes two items the same one.
#[derive(Clone, Copy)]
pub(super) enum Identity {
    Field(&'static str),
    Whole,
}

/// Where each identity first occurs in a list.
pub(super) type Positions = HashMap<Value, usize>;

impl Identity {
    pub(super) fn of(self, item: &Value) -> &Value {
        match self {
            Self::Field(name) => &item[name],
            Self::Whole => item,
        }
    }

    pub(super) fn positions(self, items: &[Value]) -> Positions {
        items.iter().enumerate().rev().map(|(position, item)| (self.of(item).clone(), position)).collect()
    }

    pub(super) fn find(self, positions: &Positions, item: &Value) -> Option<usize> {
        positions.get(self.of(item)).copied()
    }

    /// As `normalizeElementOrder`: the patch's items keep the patch's order, and another item goes before one of them
    /// only if it was before it in the base. So a new item comes ahead of those that the patch does not name.
    pub(super) fn arrange(self, items: &mut Vec<Value>, patch: &Positions, base: &Positions) {
        let (mut named, mut others): (Vec<_>, Vec<_>) =
            items.drain(..).partition(|item| self.find(patch, item).is_some());
        named.sort_by_cached_key(|item| self.find(patch, item));
        others.sort_by_cached_key(|item| self.find(base, item));
        let mut others = others.into_iter().peekable();
        for item in named {
            let was_at = self.find(base, &item);
            let was_before = |other: &Value| self.find(base, other).is_some_and(|position| Some(position) < was_at);
            items.extend(std::iter::from_fn(|| others.next_if(was_before)));
            items.push(item);
        }
        items.extend(others);
    }
}
