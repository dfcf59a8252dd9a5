//! The WorkflowTemplates that a spec refers to, and which of their templates it reaches.

mod reach;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use argosy_core::{Dict, Template, TemplateRef, WorkflowSpec, WorkflowTemplateRef};

pub use reach::with_inline;
pub(crate) use reach::{CalledTemplate, Reach, Reached, Target, has_tag};

/// A WorkflowTemplate in the workflow's namespace, or a ClusterWorkflowTemplate.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LibraryKey {
    pub cluster: bool,
    pub name: String,
}

impl LibraryKey {
    /// As a node's `templateScope`.
    pub fn scope(&self) -> String {
        format!("{}/{}", if self.cluster { "cluster" } else { "namespaced" }, self.name)
    }

    /// What `status.storedTemplates` gets for one of this holder's templates.
    pub(crate) fn entries(&self, template: &Template) -> Vec<(String, Template)> {
        let scope = self.scope();
        let inline =
            template.calls().filter_map(|step| Some((format!("inline/{}", step.name), step.inline.as_deref()?)));
        let all = inline.chain([(template.name.to_string(), template)]);
        all.map(|(name, template)| (format!("{scope}/{name}"), template.clone())).collect()
    }
}

/// A template as another workflow takes it from its holder, whose `podMetadata` comes with it.
pub(crate) fn copy_of(holder: &WorkflowSpec, name: &str) -> Option<Template> {
    let mut template = holder.template(name)?.clone();
    if let Some(shared) = &holder.pod_metadata {
        let own = template.metadata.get_or_insert_default();
        for (own, shared) in [(&mut own.labels, &shared.labels), (&mut own.annotations, &shared.annotations)] {
            for (key, value) in shared.iter() {
                own.entry(key.clone()).or_insert_with(|| value.clone());
            }
        }
    }
    Some(template)
}

impl From<&TemplateRef> for LibraryKey {
    fn from(reference: &TemplateRef) -> Self {
        Self { cluster: reference.cluster_scope == Some(true), name: reference.name.to_string() }
    }
}

impl From<&WorkflowTemplateRef> for LibraryKey {
    fn from(reference: &WorkflowTemplateRef) -> Self {
        Self { cluster: reference.cluster_scope == Some(true), name: reference.name.to_string() }
    }
}

impl fmt::Display for LibraryKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = if self.cluster { "ClusterWorkflowTemplate" } else { "WorkflowTemplate" };
        write!(formatter, "{kind}/{}", self.name)
    }
}

/// What has been fetched so far.
#[derive(Clone, Debug, Default)]
pub struct Library {
    specs: BTreeMap<LibraryKey, Option<Arc<WorkflowSpec>>>,
}

impl Library {
    /// Records a spec, or with `None` that there is none under this key.
    pub fn insert(&mut self, key: LibraryKey, spec: Option<Arc<WorkflowSpec>>) {
        self.specs.insert(key, spec);
    }

    pub fn get(&self, key: &LibraryKey) -> Option<&Arc<WorkflowSpec>> {
        self.specs.get(key)?.as_ref()
    }

    /// Whether the key has been looked up, whatever came of it.
    pub fn knows(&self, key: &LibraryKey) -> bool {
        self.specs.contains_key(key)
    }

    /// What must still be fetched before the spec can be validated, its `workflowTemplateRef` included. What arrives
    /// may refer to more, so ask again until nothing is missing. A name with a tag in it is left for the run.
    pub fn missing(&self, spec: &WorkflowSpec) -> Vec<LibraryKey> {
        let mut missing = Reach::new(spec, self).unfetched;
        if let Some(key) = spec.workflow_template_ref.as_ref().map(LibraryKey::from) {
            match self.specs.get(&key) {
                Some(Some(referenced)) => missing.extend(Reach::new(referenced, self).unfetched),
                Some(None) => {}
                None => drop(missing.insert(key)),
            }
        }
        missing.into_iter().collect()
    }

    /// The library's templates that a run of the spec can come to, in order, each by its holder and its name.
    pub(crate) fn runnable(&self, spec: &WorkflowSpec) -> Vec<(LibraryKey, String)> {
        if self.is_empty() {
            return Vec::new();
        }
        let reach = Reach::new(spec, self);
        let name = |Reached { template, home }| Some((reach.key(home)?.clone(), template.name.to_string()));
        let mut names: Vec<_> = reach.runnable().into_iter().filter_map(name).collect();
        names.sort();
        names
    }

    /// The `status.storedTemplates` with which a run of the spec would begin.
    pub fn stored_templates(&self, spec: &WorkflowSpec) -> Dict<Template> {
        let entries = |(key, name): (LibraryKey, String)| Some(key.entries(&copy_of(self.get(&key)?, &name)?));
        self.runnable(spec).into_iter().filter_map(entries).flatten().collect::<BTreeMap<_, _>>().into()
    }

    /// Everything that the spec refers to, each looked up once by `fetch`.
    pub async fn gather<E, F>(spec: &WorkflowSpec, fetch: impl Fn(LibraryKey) -> F) -> Result<Self, E>
    where
        F: Future<Output = Result<Option<Arc<WorkflowSpec>>, E>>,
    {
        let mut library = Self::default();
        loop {
            let missing = library.missing(spec);
            if missing.is_empty() {
                return Ok(library);
            }
            for key in missing {
                library.insert(key.clone(), fetch(key).await?);
            }
        }
    }

    /// Whether nothing has been looked up.
    pub fn is_empty(&self) -> bool {
        self.specs.is_empty()
    }

    /// Forgets what was found absent, so that the validator takes it on trust, and says what that was.
    pub fn take_absent(&mut self) -> Vec<LibraryKey> {
        self.specs.extract_if(.., |_, spec| spec.is_none()).map(|(key, _)| key).collect()
    }
}
