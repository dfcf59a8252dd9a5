//! Builds pods as the controller does, to find what is wrong with them and to show them.

use std::collections::HashMap;

use argosy_core::layout::{container, path};
use argosy_engine::execution::Plan;
use argosy_pods::build::{BuildError, Built, LookedUp, Need, as_declared, build};
use serde_json::Value;

use crate::manifests::rules::SUBDOMAIN;
use crate::manifests::schema;

/// By the name of a node, the words of its container's `command` and `args`.
pub(crate) type Commands = HashMap<String, Vec<String>>;

#[derive(Default)]
pub(crate) struct Builder {
    /// The pods and their ConfigMaps, if they are to be kept.
    pub manifests: Option<Vec<Value>>,
    /// The commands, if they are to be kept.
    pub commands: Option<Commands>,
    pub count: usize,
    looked_up: LookedUp,
    /// By template, the last pod that was admitted, without what no rule looks at.
    admitted: HashMap<String, Value>,
}

impl Builder {
    /// Gives the pod's `activeDeadlineSeconds`.
    pub(crate) fn build(&mut self, plan: &Plan) -> Result<Option<i64>, String> {
        let Built { pod, config_map, .. } = self.build_with_stand_ins(plan)?;
        if let Some(commands) = &mut self.commands {
            commands.extend(commands_of(plan).map_err(|error| error.to_string())?);
        }
        let deadline = pod["spec"]["activeDeadlineSeconds"].as_i64();
        let kept = self.manifests.is_some().then(|| pod.clone());
        self.admit(&plan.template.name, pod)?;
        if let Some(manifests) = &mut self.manifests {
            manifests.extend(config_map.into_iter().chain(kept));
        }
        self.count += 1;
        Ok(deadline)
    }

    /// The pods of one template mostly differ only in texts that may be anything, and are then judged once.
    fn admit(&mut self, template: &str, mut pod: Value) -> Result<(), String> {
        blank_free_texts(&mut pod);
        let name = pod["metadata"]["name"].take();
        if self.admitted.get(template) == Some(&pod) && name.as_str().is_some_and(|name| SUBDOMAIN.fits(name)) {
            return Ok(());
        }
        pod["metadata"]["name"] = name;
        schema::ARGO.admit(&pod)?;
        pod["metadata"]["name"] = Value::Null;
        self.admitted.insert(template.to_owned(), pod);
        Ok(())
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

/// Those are commands, and the values of annotations and of variables. It still shows whether a text is empty.
fn blank_free_texts(pod: &mut Value) {
    let blank = |value: &mut Value| {
        if let Value::String(text) = value
            && !text.is_empty()
        {
            text.replace_range(.., "x");
        }
    };
    pod["metadata"]["annotations"].as_object_mut().into_iter().flat_map(|it| it.values_mut()).for_each(blank);
    for list in ["initContainers", "containers"] {
        for container in items(&mut pod["spec"], list) {
            items(container, "command").for_each(blank);
            items(container, "args").for_each(blank);
            items(container, "env").filter_map(|variable| variable.get_mut("value")).for_each(blank);
        }
    }
}

fn items<'a>(holder: &'a mut Value, list: &str) -> impl Iterator<Item = &'a mut Value> {
    holder.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten()
}

/// The pod's own, and that of each member of a container set. A script stands in the place of its file.
fn commands_of(plan: &Plan) -> Result<Commands, BuildError> {
    let source = plan.template.script.as_ref().and_then(|script| script.get("source")?.as_str());
    let mut commands = Commands::new();
    for each in as_declared(plan)?.spec.containers.iter() {
        let word = |word: &String| source.filter(|_| word == path::SCRIPT).unwrap_or(word).to_owned();
        let words = Vec::from_iter(each.command.iter().chain(&each.args).map(word));
        if each.name == container::MAIN {
            commands.insert(plan.node_name.clone(), words.clone());
        }
        if plan.template.container_set.is_some() {
            commands.insert(format!("{}.{}", plan.node_name, each.name), words);
        }
    }
    Ok(commands)
}
