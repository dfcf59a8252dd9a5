//! The references to variables that a kubelet expands in a container's command and variables.

use std::collections::BTreeMap;

/// Puts in each `$(NAME)` that is known. `$$` stands for one `$`.
pub fn expand(mut text: &str, variables: &BTreeMap<String, String>) -> String {
    let mut expanded = String::new();
    while let Some((before, after)) = text.split_once('$') {
        expanded.push_str(before);
        match after.strip_prefix('(').and_then(|rest| rest.split_once(')')) {
            Some((name, rest)) => {
                match variables.get(name) {
                    Some(value) => expanded.push_str(value),
                    None => expanded.extend(["$(", name, ")"]),
                }
                text = rest;
            }
            None => {
                expanded.push('$');
                text = after.strip_prefix('$').unwrap_or(after);
            }
        }
    }
    expanded + text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn references_are_expanded_as_a_kubelet_does() {
        let variables = BTreeMap::from([("A".into(), "$(B)".into()), ("B".into(), "b".into())]);
        for (text, expanded) in
            [("$(A)-$(B)", "$(B)-b"), ("$$(A) $$$(B) $$", "$(A) $b $"), ("$(date +$$) $B $( $", "$(date +$$) $B $( $")]
        {
            assert_eq!(expand(text, &variables), expanded);
        }
    }
}
