//! Which outputs something reads, and what to add to the mock file where one of those has no value.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use argosy_core::Parameter;
use serde_json::Value;

use super::address::Address;
use super::mocks::Behaviour;
use crate::manifests::{Path, Trail, for_each_string};

#[derive(Default)]
pub(crate) struct Needs {
    /// By step, or by `workflow` for global outputs: `result`, `parameters` or `parameters.<name>`.
    reads: HashMap<String, HashSet<String>>,
    /// By the selector that would pick the step.
    unmet: BTreeMap<String, Unmet>,
}

#[derive(Default)]
struct Unmet {
    result: bool,
    outputs: BTreeSet<String>,
    /// One of its items, if it is in a loop.
    item: Option<String>,
}

impl Needs {
    /// Notes each output that a tag or an expression in the spec names.
    pub(crate) fn scan(&mut self, spec: &Value) {
        for_each_string(spec, &Trail::Start(&Path::default()), &mut |text, _| {
            if !text.contains("outputs") {
                return;
            }
            // `steps['a']?.outputs.parameters['b']` becomes `steps.a.outputs.parameters.b`.
            let text = text.replace(['\'', '"', ']', '?'], "").replace('[', ".");
            let is_of_name = |letter: char| letter.is_alphanumeric() || matches!(letter, '-' | '_');
            for (start, infix) in text.match_indices(".outputs.") {
                let (before, after) = (&text[..start], &text[start + infix.len()..]);
                let step = &before[before.trim_end_matches(is_of_name).len()..];
                let name = after.strip_prefix("parameters.").unwrap_or(after).trim_start_matches(is_of_name);
                let output = after[..after.len() - name.len()].trim_end_matches('.');
                self.reads.entry(step.to_owned()).or_default().insert(output.to_owned());
            }
        });
    }

    pub(crate) fn reads(&self, step: &str, output: &str) -> bool {
        self.reads.get(step).is_some_and(|outputs| outputs.contains(output))
    }

    pub(crate) fn is_read(&self, address: &Address<'_>, output: &Parameter) -> bool {
        self.reads(address.step(), &format!("parameters.{}", output.name))
            || self.reads(address.step(), "parameters")
            || output.global_name.get().is_some_and(|name| self.reads("workflow", &format!("parameters.{name}")))
    }

    /// Gives the declared outputs their mocked values or their defaults, and says whether all that `is_needed` has one.
    pub(crate) fn fill(
        &mut self,
        address: &Address<'_>,
        behaviour: &Behaviour<'_>,
        outputs: &mut [Parameter],
        is_needed: impl Fn(&Self, &Parameter) -> bool,
    ) -> bool {
        let mut is_complete = true;
        for output in outputs.iter_mut().filter(|output| output.value.is_none()) {
            let default = || output.value_from.as_ref()?.default.clone();
            output.value = behaviour.outputs.get(output.name.as_str()).map(|&value| value.into()).or_else(default);
            if output.value.is_none() && behaviour.succeeds() {
                if is_needed(self, output) {
                    self.unmet(address).outputs.insert(output.name.to_string());
                    is_complete = false;
                }
                output.value = Some("".into());
            }
        }
        is_complete
    }

    /// For a step whose result is read: whether it has one, or needs none because it fails.
    pub(crate) fn has_result(&mut self, address: &Address<'_>, behaviour: &Behaviour<'_>) -> bool {
        let lacks = behaviour.result.is_none() && behaviour.succeeds();
        if lacks {
            self.unmet(address).result = true;
        }
        !lacks
    }

    fn unmet(&mut self, address: &Address<'_>) -> &mut Unmet {
        let (key, name) =
            if address.step().is_empty() { ("template", address.template) } else { ("step", address.step()) };
        let unmet = self.unmet.entry(format!("{key}: {}", quoted(name))).or_default();
        unmet.item = unmet.item.take().or_else(|| address.item.map(|(_, item)| item.to_owned()));
        unmet
    }

    pub(crate) fn are_met(&self) -> bool {
        self.unmet.is_empty()
    }

    /// The mocks to add, as YAML.
    pub(crate) fn wanted_mocks(&self) -> String {
        let mut lines = vec!["mocks:".to_owned()];
        for (selector, Unmet { result, outputs, item }) in &self.unmet {
            let hint = item.as_ref().map(|item| format!("  # for every item, or add `item: {}`", quoted(item)));
            lines.push(format!("  - {selector}{}", hint.unwrap_or_default()));
            lines.extend(result.then(|| "    result: \"\"".to_owned()));
            lines.extend((!outputs.is_empty()).then(|| "    outputs:".to_owned()));
            lines.extend(outputs.iter().map(|name| format!("      {}: \"\"", quoted(name))));
        }
        lines.join("\n")
    }
}

/// In quotes, unless YAML reads it as it is.
fn quoted(text: &str) -> String {
    let is_plain = argosy_core::yaml::parse(text).is_ok_and(|read| read == text);
    if is_plain { text.to_owned() } else { Value::from(text).to_string() }
}
