//! Resource templates: one kubectl-like action, a wait for its conditions, and the outputs.

mod actions;
mod apply;
mod command;
mod discovery;
mod flags;
mod follow;
mod jq;
mod manifest;
mod outputs;
mod selector;
mod target;
#[cfg(test)]
mod tests;
mod three_way;

use argosy_core::{OwnerReference, Parameter, ResourceTemplate, Template};
use futures::future::try_join_all;
use serde_json::Value;

use self::actions::{Action, Kubectl};
pub(crate) use self::command::run;
use self::flags::{DryRun, Flags};
use self::selector::Selector;
use self::target::Target;
use argosy_inpod::api::ApiError;

type Result<T, E = ResourceError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
enum ResourceError {
    /// The template asks for something that cannot be done.
    #[error("{0}")]
    Invalid(String),
    #[error(transparent)]
    Server(#[from] ApiError),
    #[error("failure condition '{0}' evaluated true")]
    Failed(String),
    #[error("The resource has been deleted while its status was still being checked: {0}")]
    Deleted(String),
    #[error("timed out waiting for the deletion of {0}")]
    DeletionTimeout(String),
    #[error("output parameter '{name}': {cause}")]
    Output { name: String, cause: String },
}

fn invalid<T>(message: impl Into<String>) -> Result<T> {
    Err(ResourceError::Invalid(message.into()))
}

/// Does a resource template's work and returns its output parameters. `owner` is the workflow.
async fn execute(
    client: &kube::Client,
    action: &str,
    template: &Template,
    owner: &OwnerReference,
) -> Result<Vec<Parameter>> {
    let Some(resource) = template.resource.as_deref() else { return invalid("the template has no `resource`") };
    let Ok(action) = action.parse::<Action>() else {
        return invalid(format!("the action '{action}' is not one of get, create, apply, delete, replace, patch"));
    };
    let flags = Flags::parse(action, &resource.flags)?;
    let conditions = Conditions::parse(resource)?;
    if action == Action::Delete && !(conditions.is_empty() && template.output_parameters().is_empty()) {
        return invalid("successCondition, failureCondition and outputs are not supported for delete action");
    }
    if flags.dry_run != DryRun::None && !conditions.is_empty() {
        return invalid("successCondition and failureCondition cannot be used with --dry-run");
    }
    let documents = manifest::read(template, resource, owner).await?;
    if documents.is_empty() && resource.flags.is_empty() {
        return invalid("Must provide at least one of flags or manifest.");
    }

    let kubectl = Kubectl::new(client, &flags);
    let outcome = kubectl.perform(action, documents, &resource.merge_strategy).await?;
    if outcome.is_empty() && !conditions.is_empty() {
        return invalid("found no resource to check the conditions on");
    }
    let waits = outcome.into_iter().map(|(target, object)| conditions.wait(client, target, object));
    outputs::collect(template.output_parameters(), try_join_all(waits).await?, &flags)
}

struct Conditions {
    /// All must hold.
    success: Selector,
    /// One is enough.
    failure: Selector,
}

impl Conditions {
    fn parse(resource: &ResourceTemplate) -> Result<Self> {
        let parse = |which: &str, condition: &str| {
            Selector::parse(condition)
                .or_else(|cause| invalid(format!("{which} condition '{condition}' failed to parse: {cause}")))
        };
        Ok(Self {
            success: parse("success", &resource.success_condition)?,
            failure: parse("fail", &resource.failure_condition)?,
        })
    }

    fn is_empty(&self) -> bool {
        self.success.is_empty() && self.failure.is_empty()
    }

    /// Returns the state of the object that met the success condition.
    async fn wait(&self, client: &kube::Client, target: Target, object: Value) -> Result<Value> {
        let judge = |object: &Value| {
            let json = object.to_string();
            let lookup = |path: &str| {
                let found = gjson::get(&json, path);
                found.exists().then(|| found.str().to_owned())
            };
            match self.failure.first_match(lookup) {
                Some(requirement) => Err(ResourceError::Failed(requirement)),
                None => Ok(self.success.matches(lookup)),
            }
        };
        follow::until(client, &target, object, judge).await?.ok_or_else(|| ResourceError::Deleted(target.to_string()))
    }
}
