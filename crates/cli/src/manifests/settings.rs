//! The ConfigMaps that hold settings: the controllers' two, and a namespace's artifact repositories.

use std::sync::Arc;

use anyhow::bail;
use argosy_core::config::{Config, OwnConfig, ignored};
use argosy_core::{Dict, Wire, yaml};
use argosy_engine::repository;
use argosy_expr::spelling;
use argosy_runtime::{Format, Reading};
use serde_json::Value;

use super::finding::{Finding, Mark, Remark, Severity, render_all};
use super::object::{Kind, Object};
use super::path::Path;
use super::rules::Breach;
use super::schema::{self, Faults};
use super::source::Contents;
use super::unpack;
use crate::cluster::install::USUAL_OWN_CONFIG_MAP;

/// Helm's chart puts the release's name before it.
const NAME_ENDING: &str = "controller-configmap";
/// The key that holds all settings in one document.
const WHOLE: &str = "config";
/// The settings that the controller passes on without a look at their keys, with their types in the schema.
const TYPED_KEYS: [(&str, &str); 4] = [
    ("workflowDefaults", "Workflow"),
    ("executor", "Container"),
    ("mainContainer", "Container"),
    ("artifactRepository", "Repository"),
];

/// Which settings a ConfigMap holds.
#[derive(Clone, Copy)]
pub(crate) enum Settings {
    Argos,
    Own,
    Repositories,
}

/// The controller's ConfigMap in this file.
pub(super) fn read(file: &std::path::Path) -> anyhow::Result<Object> {
    let Contents { source, documents, findings } = Contents::read(file)?;
    if findings.iter().any(Finding::is_error) {
        crate::output::note(render_all(&findings).trim_end());
        bail!("cannot read the settings in {}", source.name);
    }
    let mut maps = Vec::new();
    for (number, document) in documents.into_iter().enumerate() {
        let found = unpack(document).into_iter().filter(|(_, value)| value["kind"] == "ConfigMap");
        maps.extend(found.map(|(root, value)| Object::new(Arc::clone(&source), number, root, Kind::ConfigMap, value)));
    }
    if maps.len() > 1 {
        maps.retain(|map| map.name().ends_with(NAME_ENDING));
    }
    match (maps.pop(), maps.is_empty()) {
        (Some(map), true) => Ok(map),
        _ => bail!("{} must hold one ConfigMap, or one named workflow-controller-configmap", source.name),
    }
}

/// Without the keys that have a fault.
pub(super) fn config(map: &Object) -> Config {
    Reading::of(&texts(map)).settings
}

impl Settings {
    /// A ConfigMap is known by its name.
    pub(crate) fn in_object(object: &Object) -> Option<Self> {
        match object.name() {
            _ if object.kind != Kind::ConfigMap => None,
            USUAL_OWN_CONFIG_MAP => Some(Self::Own),
            name if name == repository::named_by(None).0 => Some(Self::Repositories),
            // Other projects have controllers too.
            name => (name.ends_with(NAME_ENDING) && name.contains("workflow")).then_some(Self::Argos),
        }
    }

    /// An error is what keeps the API server or a controller from taking the settings.
    pub(crate) fn check(self, map: &Object) -> Vec<Finding> {
        let data = texts(map);
        let mut remarks = check_texts(&map.value["data"]);
        match self {
            Self::Own => remarks.extend(of_reading(&Reading::<OwnConfig>::of(&data), &data)),
            Self::Argos => remarks.extend(check_argos(&data)),
            Self::Repositories => {
                for (key, text) in data.iter() {
                    remarks.extend(match yaml::parse(text) {
                        Ok(value) => of_part("Repository", key, &value, &data),
                        Err(error) => vec![within(&data, key, Severity::Warning, format!("{key}: {error}"))],
                    });
                }
            }
        }
        remarks.into_iter().map(|remark| map.place(remark)).collect()
    }
}

fn texts(map: &Object) -> Dict<String> {
    let entries = map.value["data"].as_object().into_iter().flatten();
    entries.filter_map(|(key, value)| Some((key.clone(), value.as_str()?.to_owned()))).collect()
}

fn check_texts(data: &Value) -> Vec<Remark> {
    let Some(entries) = data.as_object() else {
        return Vec::from_iter((!data.is_null()).then(|| Remark::error(Path::of(&["data"]), "data must be a map")));
    };
    let remark = |(key, value): (&String, &Value)| {
        let help = match value {
            Value::Null | Value::String(_) => return None,
            Value::Array(_) | Value::Object(_) => format!("write `{key}: |`"),
            Value::Bool(_) | Value::Number(_) => "put it in quotes".to_owned(),
        };
        let message = format!("data.{key} must be a string, as every value of a ConfigMap is");
        Some(Remark::error(Path::of(&["data", key]), message).help(help))
    };
    entries.iter().filter_map(remark).collect()
}

fn check_argos(data: &Dict<String>) -> Vec<Remark> {
    let reading = Reading::<Config>::of(data);
    let mut remarks = of_reading(&reading, data);
    for remark in &mut remarks {
        let known = Config::known_keys().into_iter().chain(Config::FOREIGN_KEYS.iter().map(ToString::to_string));
        let mut unknown = reading.settings.unknown.keys();
        let key = unknown.find(|key| remark.message.split(' ').any(|word| word == *key));
        remark.help = key.and_then(|key| spelling::suggestion(key, known));
    }
    // The weightier ones are among the reading's warnings.
    for setting in ignored::in_config(&reading.settings).iter().filter(|it| it.weight == ignored::Weight::Note) {
        remarks.push(within(data, &setting.name, Severity::Warning, setting.to_string()));
    }
    let sound = serde_json::to_value(&reading.settings).unwrap_or_default();
    remarks.extend(TYPED_KEYS.iter().flat_map(|(key, kind)| of_part(kind, key, &sound[key], data)));
    remarks
}

/// Each of a reading's messages names its setting by a dotted path.
fn of_reading<T: Format>(reading: &Reading<T>, data: &Dict<String>) -> Vec<Remark> {
    let whole = data.text(WHOLE).and_then(|text| yaml::parse(text).ok()).unwrap_or_default();
    let keys: Vec<_> = data.keys().chain(whole.as_object().into_iter().flat_map(|fields| fields.keys())).collect();
    let remark = |severity, message: String| {
        let is_setting = |word: &&str| {
            word.split(['.', '[']).next().is_some_and(|first| keys.iter().any(|key| key.eq_ignore_ascii_case(first)))
        };
        let setting = message.split([' ', ':', ',', '"', '`']).find(is_setting).unwrap_or_default().to_owned();
        within(data, &setting, severity, message)
    };
    let errors = reading.faults.iter().map(|fault| remark(Severity::Error, fault.message()));
    errors.chain(reading.warnings.iter().map(|warning| remark(Severity::Warning, warning.clone()))).collect()
}

/// The controller takes these, so all are warnings.
fn of_part(kind: &str, key: &str, value: &Value, data: &Dict<String>) -> Vec<Remark> {
    let Faults { remarks, breaches, .. } = schema::ARGO.check_at(kind, value, &Path::of(&[key]));
    let moved = |Remark { path, message, help, .. }: Remark| {
        within(data, &path.keys().collect::<Vec<_>>().join("."), Severity::Warning, message).help(help)
    };
    remarks.into_iter().chain(breaches.into_iter().map(Breach::foretold)).map(moved).collect()
}

/// A remark at a setting, which lies within the text of one key of `data`.
fn within(data: &Dict<String>, setting: &str, severity: Severity, message: String) -> Remark {
    let is_key = |key: &&String| {
        let is_start = setting.get(..key.len()).is_some_and(|start| start.eq_ignore_ascii_case(key));
        is_start && (setting.len() == key.len() || setting[key.len()..].starts_with(['.', '[']))
    };
    let (key, rest) = data.keys().rfind(is_key).map_or((WHOLE, setting), |key| (key, &setting[key.len()..]));
    let words = rest.split('.').filter_map(|part| part.split('[').next()).filter(|word| !word.is_empty());
    let words: Vec<_> = words.map(String::from).collect();
    let mark = if words.is_empty() { Mark::Key } else { Mark::Nested(words) };
    Remark { severity, ..Remark::error(Path::of(&["data", key]), message).marking(mark) }
}
