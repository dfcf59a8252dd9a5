//! The templates that a workflow runs with: its own, and the copies in its status of those that it refers to.

use argosy_core::{Dict, NodeStatus, Template, TemplateRef, Workflow, WorkflowSpec, WorkflowStatus};
use argosy_engine::library::LibraryKey;

#[derive(Clone, Copy)]
pub struct Templates<'a> {
    /// The spec that runs.
    pub spec: &'a WorkflowSpec,
    stored: Option<&'a Dict<Template>>,
}

/// Where a named template is.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Address {
    /// The scope of its WorkflowTemplate. The workflow's own templates have none.
    pub library: Option<String>,
    pub name: String,
}

/// The workflow's own spec, or what was stored of it together with the WorkflowTemplate that it names.
pub fn running_spec(workflow: &Workflow) -> &WorkflowSpec {
    Templates::of(workflow).spec
}

impl Address {
    /// Where a call leads that is written in this library.
    pub(crate) fn called(library: Option<&str>, name: &str, reference: Option<&TemplateRef>) -> Self {
        match reference {
            Some(to) => Self { library: Some(LibraryKey::from(to).scope()), name: to.template.to_string() },
            None => Self { library: library.map(String::from), name: name.to_owned() },
        }
    }

    pub(crate) fn of(node: &NodeStatus) -> Self {
        let library = node.template_scope.get().filter(|scope| !scope.starts_with("local/"));
        Self::called(library, &node.template_name, node.template_ref.as_deref())
    }

    /// Its key in `status.storedTemplates`.
    pub(crate) fn key(&self) -> Option<String> {
        self.library.as_ref().map(|library| format!("{library}/{}", self.name))
    }

    pub(crate) fn edit<'a>(&self, workflow: &'a mut Workflow) -> Option<&'a mut Template> {
        match self.key() {
            Some(key) => workflow.status.as_mut()?.stored_templates.get_mut(&key),
            None => edit_spec(workflow).templates.iter_mut().find(|template| template.name == *self.name),
        }
    }
}

/// The same spec as [`running_spec`].
pub(crate) fn edit_spec(workflow: &mut Workflow) -> &mut WorkflowSpec {
    let stored = workflow.status.as_mut().and_then(|status| status.stored_workflow_template_spec.as_deref_mut());
    stored.unwrap_or(&mut workflow.spec)
}

impl<'a> Templates<'a> {
    pub fn new(own: &'a WorkflowSpec, status: &'a WorkflowStatus) -> Self {
        Self {
            spec: status.stored_workflow_template_spec.as_deref().unwrap_or(own),
            stored: Some(&status.stored_templates),
        }
    }

    pub fn of(workflow: &'a Workflow) -> Self {
        let unstarted = Self { spec: &workflow.spec, stored: None };
        workflow.status.as_ref().map_or(unstarted, |status| Self::new(&workflow.spec, status))
    }

    /// `None` for an inline template, which only [`Calls`](crate::Calls) can find.
    pub fn of_node(self, node: &NodeStatus) -> Option<&'a Template> {
        self.at(&Address::of(node))
    }

    pub(crate) fn at(self, address: &Address) -> Option<&'a Template> {
        let stored = address.key().and_then(|key| self.stored?.get(&key));
        // Argo gives the nodes of a `workflowTemplateRef` that template's scope.
        stored.or_else(|| self.spec.template(&address.name).filter(|_| self.is_own(address)))
    }

    fn is_own(self, address: &Address) -> bool {
        let named = self.spec.workflow_template_ref.as_ref().map(|reference| LibraryKey::from(reference).scope());
        address.library.is_none() || address.library == named
    }

    /// Each template, after the scope of its WorkflowTemplate if it is a copy.
    pub fn all(self) -> impl Iterator<Item = (Option<&'a str>, &'a Template)> {
        let stored = self.stored.into_iter().flat_map(|stored| stored.iter());
        let named = stored.filter_map(|(key, template)| Some((key.rsplit_once('/')?.0, template)));
        let named = named.filter(|(scope, _)| scope.matches('/').count() == 1).map(|(scope, it)| (Some(scope), it));
        self.spec.templates.iter().map(|template| (None, template)).chain(named)
    }
}
