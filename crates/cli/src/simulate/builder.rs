//! Builds pods as the controller does, to find what is wrong with them and to show them.

use std::collections::HashMap;

use argosy_engine::pod::{self, BuildError, Built, Facts, Need, Plan};
use serde_json::Value;

/// Building costs more than all the rest. So a template's later pods are built only if a patch or a deadline could set
/// them apart.
const BUILT_PER_TEMPLATE: usize = 100;

#[derive(Default)]
pub(super) struct Builder {
    /// The pods and their ConfigMaps, if they are to be kept.
    pub manifests: Option<Vec<Value>>,
    counts: HashMap<String, usize>,
    facts: Facts,
}

impl Builder {
    pub(super) fn count(&self) -> usize {
        self.counts.values().sum()
    }

    /// Gives the pod's `activeDeadlineSeconds`.
    pub(super) fn build(&mut self, plan: &Plan) -> Result<Option<i64>, String> {
        let template = &plan.template;
        let earlier = self.counts.get(template.name.as_str()).copied().unwrap_or(0);
        let may_differ = !(template.pod_spec_patch.is_empty() && plan.pod_spec_patch.is_empty())
            || template.active_deadline_seconds.is_some()
            || plan.timeout.or(plan.retry_deadline).is_some();
        let mut deadline = None;
        if earlier < BUILT_PER_TEMPLATE || may_differ || self.manifests.is_some() {
            let Built { pod, config_map } = self.build_with_stand_ins(plan)?;
            deadline = pod["spec"]["activeDeadlineSeconds"].as_i64();
            if let Some(manifests) = &mut self.manifests {
                manifests.extend(config_map.into_iter().chain([pod]));
            }
        }
        self.counts.insert(template.name.to_string(), earlier + 1);
        Ok(deadline)
    }

    /// There is no registry and no cluster to ask.
    fn build_with_stand_ins(&mut self, plan: &Plan) -> Result<Built, String> {
        loop {
            match pod::build(plan, &self.facts) {
                Ok(built) => return Ok(built),
                Err(BuildError::Invalid(reason)) => return Err(reason),
                Err(BuildError::Needs(Need::ImageCommand { image, .. })) => {
                    self.facts
                        .image_commands
                        .entry(image)
                        .or_default()
                        .entrypoint
                        .push("<the image's entrypoint>".into());
                }
                Err(BuildError::Needs(Need::TokenSecret { service_account })) => {
                    let secret = format!("{service_account}.service-account-token");
                    self.facts.token_secrets.insert(service_account, secret);
                }
            }
        }
    }
}
