//! How one template calls another: steps, DAG tasks and hooks.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Arguments, Dict, IntOrString, List, Parameter, Template, Text};

wire! {
    /// A step, or a DAG task. Only tasks have `dependencies` and `depends`.
    pub struct Step {
        name: Text,
        template: Text,
        inline: Option<Box<Template>>,
        template_ref: Option<TemplateRef>,
        arguments: Option<Arguments>,
        dependencies: List<String>,
        depends: Text,
        with_items: List<Value>,
        with_param: Text,
        with_sequence: Option<Box<Sequence>>,
        when: Text,
        continue_on: Option<ContinueOn>,
        on_exit: Text,
        hooks: Dict<Hook>,
    }

    pub struct Dag {
        target: Text,
        tasks: List<Step>,
        fail_fast: Option<bool>,
    }

    pub struct Sequence {
        count: Option<IntOrString>,
        start: Option<IntOrString>,
        end: Option<IntOrString>,
        format: Text,
    }

    pub struct ContinueOn {
        error: Option<bool>,
        failed: Option<bool>,
    }

    /// A lifecycle hook. The one named `exit` is an exit handler.
    pub struct Hook {
        template: Text,
        template_ref: Option<TemplateRef>,
        arguments: Option<Arguments>,
        expression: Text,
    }

    /// A template inside a WorkflowTemplate or ClusterWorkflowTemplate.
    pub struct TemplateRef {
        name: Text,
        template: Text,
        cluster_scope: Option<bool>,
    }
}

impl Step {
    pub fn is_loop(&self) -> bool {
        !self.with_items.is_empty() || !self.with_param.is_empty() || self.with_sequence.is_some()
    }

    pub fn has_hooks(&self) -> bool {
        !self.hooks.is_empty() || !self.on_exit.is_empty()
    }

    pub fn parameters(&self) -> &[Parameter] {
        self.arguments.as_ref().map_or(&[], |arguments| &arguments.parameters)
    }
}

/// Steps that run together.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct StepGroup(pub Vec<Step>);
