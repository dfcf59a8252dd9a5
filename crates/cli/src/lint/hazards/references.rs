//! References to ConfigMaps and Secrets that are among the files, and lack the key or just miss the name or namespace.

use argosy_engine::repository;
use argosy_expr::spelling::suggestion;
use serde_json::Value;

use super::{Subject, Warnings, is_fixed};
use crate::manifests::{Kind, Trail};

pub(super) fn check(subject: Subject<'_>, at: &Trail<'_>, out: &mut Warnings) {
    if subject.manifests.secrets.is_empty() && subject.manifests.of_kind(Kind::ConfigMap).next().is_none() {
        return;
    }
    walk(subject, subject.object.spec_value(), at, out);
    if let (name, Some(key)) = repository::named_by(subject.spec.artifact_repository_ref.as_ref()) {
        // It may be in the controller's namespace.
        Stores::config_maps(subject, "").check(name, key, &at.key("artifactRepositoryRef"), out);
    }
}

fn walk(subject: Subject<'_>, value: &Value, at: &Trail<'_>, out: &mut Warnings) {
    for (index, item) in value.as_array().into_iter().flatten().enumerate() {
        walk(subject, item, &at.index(index), out);
    }
    for (field, inner) in value.as_object().into_iter().flatten() {
        let at = at.key(field);
        let Some((name, key)) = inner["name"].as_str().zip(inner["key"].as_str()) else {
            walk(subject, inner, &at, out);
            continue;
        };
        // A semaphore may name another namespace, and a parameter may have a default.
        let namespace = value["namespace"].as_str().unwrap_or(subject.object.namespace());
        if inner["optional"] == true || !value["default"].is_null() || namespace.contains("{{") {
            continue;
        }
        if field == "configMapKeyRef" {
            Stores::config_maps(subject, namespace).check(name, key, &at, out);
        } else if field == "secretKeyRef" || field.ends_with("Secret") {
            Stores { kind: "Secret", all: subject.manifests.secrets.iter().collect(), namespace }
                .check(name, key, &at, out);
        }
    }
}

/// The ConfigMaps or the Secrets in the files, as they are seen from a namespace. An empty one sees all.
struct Stores<'a> {
    kind: &'static str,
    all: Vec<&'a Value>,
    namespace: &'a str,
}

impl<'a> Stores<'a> {
    fn config_maps(subject: Subject<'a>, namespace: &'a str) -> Self {
        let all = subject.manifests.of_kind(Kind::ConfigMap).map(|object| &object.value).collect();
        Self { kind: "ConfigMap", all, namespace }
    }

    fn is_seen(&self, store: &Value) -> bool {
        self.namespace.is_empty() || store["metadata"]["namespace"].as_str().is_none_or(|other| other == self.namespace)
    }

    fn check(&self, name: &str, key: &str, at: &Trail<'_>, out: &mut Warnings) {
        if !is_fixed(name) || !is_fixed(key) {
            return;
        }
        let Self { kind, all, namespace } = self;
        let (seen, unseen): (Vec<&Value>, Vec<&Value>) =
            all.iter().filter(|store| store["metadata"]["name"] == name).partition(|store| self.is_seen(store));
        let known = Vec::from_iter(seen.iter().flat_map(|store| keys(store)));
        match (seen.is_empty(), unseen.first()) {
            (true, Some(other)) => {
                let other = other["metadata"]["namespace"].as_str().unwrap_or_default();
                let message =
                    format!("the {kind} {name} in the files is in the namespace {other}, and not in {namespace}");
                out.add(&at.key("name"), message, None);
            }
            (true, None) => {
                let with_key = all.iter().filter(|store| self.is_seen(store) && keys(store).any(|known| known == key));
                if let Some(help) = suggestion(name, with_key.filter_map(|store| store["metadata"]["name"].as_str())) {
                    out.add(&at.key("name"), format!("the files have no {kind} {name}"), help);
                }
            }
            // One without data is filled by someone else.
            (false, _) if known.is_empty() || known.iter().any(|known| *known == key) => {}
            (false, _) => {
                out.add(
                    &at.key("key"),
                    format!("the {kind} {name} in the files has no key {key}"),
                    suggestion(key, known),
                );
            }
        }
    }
}

fn keys(store: &Value) -> impl Iterator<Item = &String> {
    ["data", "stringData", "binaryData"]
        .into_iter()
        .filter_map(|field| store[field].as_object())
        .flat_map(|it| it.keys())
}
