//! What an execution is to run. Its tags are filled in only when a backend asks, so that the run does not pay for it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use argosy_core::{Template, Text};
use jiff::Timestamp;
use serde_json::Value;

use crate::WorkflowContext;
use crate::json::to_json;
use crate::scope::{Account, Allowance, Evaluator, Globals, Locals, Meter, Parsed, Variables, unfilled};
use crate::status::weight_of_data;

/// It is cheap to clone. Drop it once the execution is made: while any is alive, the run keeps adding up the work of
/// building pods against its limit.
#[derive(Clone, Debug)]
pub struct ExecutionSpec {
    pub(crate) ingredients: Arc<Ingredients>,
    pub(crate) now: Timestamp,
}

/// A snapshot of the run, as far as one execution needs it. [`Plan`] says what the fields mean.
#[derive(Debug)]
pub(crate) struct Ingredients {
    pub workflow: Arc<WorkflowContext>,
    pub account: Arc<Account>,
    /// A backend may ask for the plan several times, and the workflow is charged only once.
    pub is_charged: AtomicBool,
    pub globals: Globals,
    pub locals: Locals,
    pub template: Arc<Template>,
    pub boundary: Option<Arc<Template>>,
    pub node_id: String,
    pub has_begun: bool,
    pub replacements: i32,
    pub replaced_instance: Text,
    pub locks: Option<String>,
    pub workflow_deadline: Option<Timestamp>,
    pub retry_deadline: Option<Timestamp>,
    pub timeout: Option<Timestamp>,
    pub captures_result: bool,
    pub on_exit: bool,
    pub volumes: Option<Arc<Vec<Value>>>,
    pub claims: Vec<Value>,
    pub avoided_hosts: Vec<String>,
}

/// All that a container's execution depends on, with every variable put in.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub workflow: Arc<WorkflowContext>,
    /// With `templateDefaults` applied and the inputs' values.
    pub template: Template,
    /// The steps or DAG template around the node, whose `nodeSelector`, `affinity` and `tolerations` come between the
    /// template's and the workflow's.
    pub boundary: Option<Arc<Template>>,
    pub node_name: String,
    pub node_id: String,
    pub pod_name: String,
    /// How many executions of this node were replaced before.
    pub replacements: i32,
    /// The locks that it runs under, as JSON in the form of `status.synchronization`.
    pub locks: Option<String>,
    pub now: Timestamp,
    /// The workflow's deadline. An exit handler has none.
    pub workflow_deadline: Option<Timestamp>,
    /// When the `maxDuration` of the retry's backoff ends.
    pub retry_deadline: Option<Timestamp>,
    /// When the template's `timeout` ends.
    pub timeout: Option<Timestamp>,
    /// Whether something reads the node's `result`.
    pub captures_result: bool,
    /// Whether it is part of an exit handler.
    pub on_exit: bool,
    /// The workflow's volumes and claims, in place of `workflow.spec.volumes`.
    pub volumes: Vec<Value>,
    /// The workflow's patch, in place of `workflow.spec.pod_spec_patch`.
    pub pod_spec_patch: String,
    /// Why an expression in the artifact repository is left as text, if that is for a missing variable.
    pub repository_fault: Option<String>,
    /// Hosts on which earlier attempts failed, under `nodeAntiAffinity`.
    pub avoided_hosts: Vec<String>,
}

impl ExecutionSpec {
    pub fn workflow(&self) -> &Arc<WorkflowContext> {
        &self.ingredients.workflow
    }

    pub fn node_id(&self) -> &str {
        &self.ingredients.node_id
    }

    pub fn node_name(&self) -> &str {
        &self.ingredients.locals.node_name
    }

    /// The value of `pod.name`. It is empty for a task.
    pub fn pod_name(&self) -> &str {
        self.ingredients.locals.pod_name.as_deref().unwrap_or_default()
    }

    /// A task's template has its tags filled in. A container's has them filled in only in its [`Plan`].
    pub fn template(&self) -> &Arc<Template> {
        &self.ingredients.template
    }

    /// Whether the node shows that the execution has run, so that it must not be made again.
    pub fn has_begun(&self) -> bool {
        self.ingredients.has_begun
    }

    /// How many executions of this node were replaced before.
    pub fn replacements(&self) -> i32 {
        self.ingredients.replacements
    }

    /// The execution that was replaced last. The backend must remove it if it still has it.
    pub fn replaced_instance(&self) -> Option<&str> {
        self.ingredients.replaced_instance.get()
    }

    /// Whether it is part of an exit handler.
    pub fn is_on_exit(&self) -> bool {
        self.ingredients.on_exit
    }

    /// Whether a mutex or semaphore guards it, so that it must not be reported as ended while it may still run.
    pub fn is_under_lock(&self) -> bool {
        self.ingredients.locks.is_some()
    }

    /// Whether the step is of no use without its outputs.
    pub fn needs_outputs(&self) -> bool {
        self.template().outputs.is_some() || self.ingredients.captures_result
    }

    pub fn time(&self) -> Timestamp {
        self.now
    }

    /// Tells that the execution has had to wait, so that it gets only what is left of its deadlines.
    pub fn set_time(&mut self, now: Timestamp) {
        self.now = now;
    }

    /// Puts the variables into everything that the execution is made from.
    pub fn plan(&self) -> Result<Plan, String> {
        let meter = Meter::new(self.ingredients.account.clone(), Allowance::POD);
        let plan = self.plan_within(&meter);
        if !self.ingredients.is_charged.swap(true, Ordering::Relaxed) {
            meter.charge_for_pod();
        }
        meter.check().and(plan)
    }

    /// The same, unless that would take more than a few milliseconds.
    pub fn plan_lightly(&self) -> Option<Result<Plan, String>> {
        let meter = Meter::new(self.ingredients.account.clone(), Allowance::LIGHT_POD);
        let plan = self.plan_within(&meter);
        let inputs = self.ingredients.locals.inputs.as_ref();
        meter.copy(inputs.map_or(0, |inputs| weight_of_data(&inputs.parameters, &inputs.artifacts))).ok()?;
        Some(plan)
    }

    fn plan_within(&self, meter: &Meter) -> Result<Plan, String> {
        let from = &*self.ingredients;
        // The run hears of a breach with the next report. Until then, its other executions need not find it out again.
        if let Some(breach) = from.account.breach().filter(|_| !from.is_charged.load(Ordering::Relaxed)) {
            return Err(breach.to_owned());
        }
        let parsed = Parsed::default();
        let variables = Variables::new(&from.globals, Some(&from.locals));
        let context = from.workflow.expressions(&from.locals.node_name, "pod", self.now);
        let mut evaluator = Evaluator::new(variables, &parsed, meter, context);
        let mut workflow = from.workflow.clone();
        // Fields such as `podMetadata` may name the pod or its inputs.
        if to_json(&workflow.spec).contains("{{") {
            Arc::make_mut(&mut workflow).spec = evaluator.part(&from.workflow.spec)?;
        }
        if to_json(&workflow.artifact_repository).contains("{{") {
            Arc::make_mut(&mut workflow).artifact_repository = evaluator.part(&from.workflow.artifact_repository)?;
        }
        let mut volumes = match &from.volumes {
            Some(volumes) => evaluator.part(&**volumes)?,
            None => workflow.spec.volumes.to_vec(),
        };
        volumes.extend(from.claims.iter().cloned());
        let caller = from.boundary.as_deref();
        unfilled::refuse_in_text("podSpecPatch", &workflow.spec.pod_spec_patch, caller, &mut evaluator)?;
        Ok(Plan {
            template: filled_template(&from.locals, caller, &mut evaluator)?,
            repository_fault: unfilled::fault_in_repository(&workflow.artifact_repository, &mut evaluator),
            boundary: from.boundary.clone(),
            node_name: from.locals.node_name.clone(),
            node_id: from.node_id.clone(),
            replacements: from.replacements,
            locks: from.locks.clone(),
            pod_name: self.pod_name().to_owned(),
            now: self.now,
            workflow_deadline: from.workflow_deadline,
            retry_deadline: from.retry_deadline,
            timeout: from.timeout,
            captures_result: from.captures_result,
            on_exit: from.on_exit,
            volumes,
            pod_spec_patch: workflow.spec.pod_spec_patch.to_string(),
            avoided_hosts: from.avoided_hosts.clone(),
            workflow,
        })
    }
}

/// The template with its inputs' values, and its tags filled in.
pub(crate) fn filled_template(
    locals: &Locals,
    caller: Option<&Template>,
    evaluator: &mut Evaluator<'_>,
) -> Result<Template, String> {
    let template = evaluator.part(&Template { inputs: None, ..Template::clone(&locals.compiled.template) })?;
    let template = Template { inputs: locals.inputs.as_deref().cloned(), ..template };
    unfilled::refuse_in_template(&template, caller, evaluator).map(|()| template)
}
