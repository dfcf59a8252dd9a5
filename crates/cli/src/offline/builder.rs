//! Builds pods as the controller does, to find what is wrong with them and to show them.

use argosy_engine::execution::Plan;
use argosy_pods::build::{BuildError, Built, LookedUp, Need, build};
use serde_json::Value;

#[derive(Default)]
pub(crate) struct Builder {
    /// The pods and their ConfigMaps, if they are to be kept.
    pub manifests: Option<Vec<Value>>,
    pub count: usize,
    looked_up: LookedUp,
}

impl Builder {
    /// Gives the pod's `activeDeadlineSeconds`.
    pub(crate) fn build(&mut self, plan: &Plan) -> Result<Option<i64>, String> {
        let Built { pod, config_map, .. } = self.build_with_stand_ins(plan)?;
        let deadline = pod["spec"]["activeDeadlineSeconds"].as_i64();
        if let Some(manifests) = &mut self.manifests {
            manifests.extend(config_map.into_iter().chain([pod]));
        }
        self.count += 1;
        Ok(deadline)
    }

    /// There is no registry and no cluster to ask.
    fn build_with_stand_ins(&mut self, plan: &Plan) -> Result<Built, String> {
        loop {
            match build(plan, &self.looked_up) {
                Ok(built) => return Ok(built),
                Err(BuildError::Invalid(reason)) => return Err(reason),
                Err(BuildError::Needs(Need::ImageCommand { image, .. })) => {
                    let command = self.looked_up.image_commands.entry(image).or_default();
                    command.entrypoint.push("<the image's entrypoint>".into());
                }
                Err(BuildError::Needs(Need::TokenSecret { service_account })) => {
                    let secret = format!("{service_account}.service-account-token");
                    self.looked_up.token_secrets.insert(service_account, secret);
                }
            }
        }
    }
}
