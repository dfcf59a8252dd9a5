//! Remembers the templates whose pods could not start without `init`, as for slow inputs or behind a mesh, so that
//! their next pods are not replaced too.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use argosy_core::Template;
use argosy_runtime::lock;
use tokio::time::Instant;

/// Long enough for a daily workflow to come again.
const KEPT_FOR: Duration = Duration::from_secs(36 * 3600);
const MAX_TEMPLATES: usize = 256;

struct Need {
    namespace: String,
    template: Arc<Template>,
    since: Instant,
}

/// The oldest is first.
#[derive(Default)]
pub(crate) struct InitNeeds(Mutex<VecDeque<Need>>);

impl InitNeeds {
    pub(crate) fn add(&self, namespace: &str, template: Arc<Template>) {
        if self.has(namespace, &template) {
            return;
        }
        tracing::info!(template = %template.name, "a pod could not start without an init container; the next get one");
        let mut needs = lock(&self.0);
        if needs.len() == MAX_TEMPLATES {
            needs.pop_front();
        }
        needs.push_back(Need { namespace: namespace.to_owned(), template, since: Instant::now() });
    }

    pub(super) fn has(&self, namespace: &str, template: &Template) -> bool {
        let mut needs = lock(&self.0);
        while needs.pop_front_if(|need| need.since.elapsed() >= KEPT_FOR).is_some() {}
        needs.iter().any(|need| need.namespace == namespace && *need.template == *template)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_need_is_for_one_template_in_one_namespace_and_expires() {
        let needs = InitNeeds::default();
        let template = |timeout: &str| Template { name: "main".into(), timeout: timeout.into(), ..Template::default() };
        needs.add("team", template("1s").into());
        assert!(needs.has("team", &template("1s")));
        assert!(!needs.has("other", &template("1s")) && !needs.has("team", &template("2s")));
        tokio::time::advance(KEPT_FOR).await;
        assert!(!needs.has("team", &template("1s")));
    }
}
