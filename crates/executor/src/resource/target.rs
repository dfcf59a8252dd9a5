//! Where one object lives on the API server.

use std::fmt;

use super::discovery::Kind;
use super::{Result, invalid};
use argosy_inpod::api::escape;

#[derive(Clone, Debug)]
pub(super) struct Target {
    pub(super) kind: Kind,
    /// Empty for a cluster-wide object, or for a list across namespaces.
    pub(super) namespace: String,
    /// Empty until an object with `generateName` is created.
    pub(super) name: String,
    pub(super) subresource: String,
}

impl Target {
    pub(super) fn new(kind: &Kind, namespace: &str, name: &str, subresource: &str) -> Result<Self> {
        if let Some(dots) = [namespace, name, subresource].iter().find(|part| matches!(**part, "." | "..")) {
            return invalid(format!("'{dots}' is not a valid name"));
        }
        let namespace = if kind.namespaced { namespace.to_owned() } else { String::new() };
        Ok(Self { kind: kind.clone(), namespace, name: name.into(), subresource: subresource.into() })
    }

    pub(super) fn collection(&self) -> String {
        match self.namespace.as_str() {
            "" => format!("{}/{}", self.kind.root(), self.kind.plural),
            namespace => format!("{}/namespaces/{}/{}", self.kind.root(), escape(namespace), self.kind.plural),
        }
    }

    /// Fails without a name, since the path would then be that of every object of the kind.
    pub(super) fn path(&self) -> Result<String> {
        match (self.name.as_str(), self.subresource.as_str()) {
            ("", _) => invalid(format!("the {} has no name, which only the create action allows", self.kind.kind)),
            (name, "") => Ok(format!("{}/{}", self.collection(), escape(name))),
            (name, subresource) => Ok(format!("{}/{}/{}", self.collection(), escape(name), escape(subresource))),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dot = if self.kind.group.is_empty() { "" } else { "." };
        write!(formatter, "{}{dot}{}/{}", self.kind.kind.to_lowercase(), self.kind.group, self.name)
    }
}
