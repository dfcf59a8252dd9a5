//! Decides whether the write that completes a workflow labels it for the archive.

use argosy_core::config::Config;
use argosy_core::keys::label;

/// A workflow's labels as `key=value,` for each, of which the last counts. Every waiting workflow has one, so it is
/// kept small. Neither character can be part of a label.
#[derive(Default)]
pub(super) struct Labels(String);

impl Labels {
    pub(super) fn extend<T: AsRef<str>>(&mut self, labels: impl IntoIterator<Item = (T, T)>) {
        for (key, value) in labels {
            self.0.extend([key.as_ref(), "=", value.as_ref(), ","]);
        }
        self.0.shrink_to_fit();
    }

    fn get(&self, wanted: &str) -> Option<&str> {
        self.0.rsplit(',').find_map(|label| label.strip_prefix(wanted)?.strip_prefix('='))
    }

    /// The label to add, if these are the labels of a finished workflow that is to be archived. It goes by the
    /// settings as they are now, not as they were when the run began.
    pub(super) fn archiving(&self, config: &Config) -> Option<(String, String)> {
        let persistence = config.persistence.as_ref().filter(|persistence| persistence.archives())?;
        let is_selected = persistence.archive_label_selector.iter().all(|it| it.selects(|key| self.get(key)));
        (is_selected && self.get(label::COMPLETED) == Some("true"))
            .then(|| (label::ARCHIVING_STATUS.to_owned(), "Pending".to_owned()))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn is_marked(persistence: Value, writes: &[(&str, &str)]) -> bool {
        let mut labels = Labels::default();
        labels.extend(writes.iter().copied());
        labels.archiving(&serde_json::from_value(json!({"persistence": persistence})).unwrap()).is_some()
    }

    #[test]
    fn only_a_completed_workflow_is_marked_and_only_with_an_archive() {
        let (running, completed) = ((label::COMPLETED, "false"), (label::COMPLETED, "true"));
        assert!(is_marked(json!({"archive": true}), &[running, completed]));
        assert!(!is_marked(json!({"archive": true}), &[running]) && !is_marked(json!({}), &[completed]));
    }

    #[test]
    fn the_selector_sees_the_labels_of_the_completing_write() {
        let failures = json!({"archive": true, "archiveLabelSelector": {"matchLabels": {label::PHASE: "Failed"}}});
        let ended = |phase| [(label::PHASE, "Running"), (label::PHASE, phase), (label::COMPLETED, "true")];
        assert!(is_marked(failures.clone(), &ended("Failed")) && !is_marked(failures, &ended("Succeeded")));
    }
}
