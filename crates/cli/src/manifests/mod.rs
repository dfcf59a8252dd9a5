//! The files that `lint`, `simulate` and `run` are given: the objects in them, and how one refers to another.

mod finding;
mod kubernetes;
mod object;
mod outline;
mod path;
mod remote;
pub(crate) mod rules;
mod samples;
pub(crate) mod schema;
mod settings;
mod source;

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::fs;
use std::num::NonZero;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, bail};
use argosy_core::config::Config;
use argosy_core::{Template, TemplateRef, WorkflowSpec};
use argosy_engine::library::{Library, LibraryKey};
use serde_json::Value;

pub(crate) use self::finding::{Finding, Mark, Remark, Severity, render_all};
pub(crate) use self::object::{Decoded, Kind, Object, decode};
pub(crate) use self::path::{Path, Trail, for_each_string};
pub(crate) use self::samples::with_samples;
pub(crate) use self::settings::Settings;
pub(crate) use self::source::{Contents, Source};

/// A file of this name is in each folder that `argosy run` has made to keep its runs.
pub(crate) const HOME_MARK: &str = ".argosy-home";
const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];
/// As much as a main thread has.
const STACK_BYTES: usize = 8 << 20;

#[derive(clap::Args)]
#[group(id = "manifest-flags")]
pub(crate) struct Flags {
    /// Files, folders to search for YAML and JSON, or - for standard input
    #[arg(value_name = "PATH", required = true, value_hint = clap::ValueHint::AnyPath)]
    pub paths: Vec<PathBuf>,
    /// A file with the controller's ConfigMap, for settings such as workflowDefaults
    #[arg(long, value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
    config: Option<PathBuf>,
}

#[derive(Default)]
pub(crate) struct Manifests {
    pub config: Config,
    /// The ConfigMap that `--config` names. It is not among the objects.
    pub config_map: Option<Object>,
    pub sources: Vec<Arc<Source>>,
    /// How many of the sources the first path brought.
    pub first_sources: usize,
    /// Whether the first path holds nothing that is read here.
    pub is_first_idle: bool,
    pub has_asked_cluster: bool,
    pub objects: Vec<Object>,
    /// They are kept apart from the objects, which findings may quote.
    pub secrets: Vec<Value>,
    /// What is wrong with the files themselves.
    pub findings: Vec<Finding>,
    /// The files that may hold objects which could not be read.
    broken: Vec<Arc<Source>>,
    by_kind: HashMap<Kind, Vec<usize>>,
    by_name: HashMap<(Kind, String), Vec<usize>>,
}

impl Manifests {
    /// Fails if the settings are invalid.
    pub(crate) fn read(flags: &Flags) -> anyhow::Result<Self> {
        let manifests = Self::read_with_any_settings(flags)?;
        if let Some(map) = &manifests.config_map {
            let errors = Vec::from_iter(Settings::Argos.check(map).into_iter().filter(Finding::is_error));
            if !errors.is_empty() {
                crate::output::note(render_all(&errors).trim_end());
                bail!("the settings in {} are invalid", map.source.name);
            }
        }
        Ok(manifests)
    }

    /// Leaves out the settings that are invalid.
    pub(crate) fn read_with_any_settings(flags: &Flags) -> anyhow::Result<Self> {
        let config_map = flags.config.as_deref().map(settings::read).transpose()?;
        let config = config_map.as_ref().map(settings::config).unwrap_or_default();
        let mut manifests = Self { config, config_map, is_first_idle: true, ..Self::default() };
        let mut files = Vec::new();
        let mut seen = HashSet::new();
        for (position, path) in flags.paths.iter().enumerate() {
            let mut found = files_at(path)?;
            // The paths may overlap.
            found.retain(|file| flags.paths.len() == 1 || seen.insert(file.canonicalize().unwrap_or(file.clone())));
            files.extend(found);
            if position == 0 {
                manifests.first_sources = files.len();
            }
        }
        for (file, contents) in files.iter().zip(in_parallel(&files, |file| Contents::read(file))) {
            let mut contents = contents?;
            // A folder may hold files that were never meant to be YAML, such as Helm's templates.
            if !contents.findings.is_empty() && !flags.paths.contains(file) && !is_about_argo(&contents.source) {
                contents.findings.retain(Finding::is_error);
                for finding in &mut contents.findings {
                    finding.severity = Severity::Warning;
                }
            }
            if contents.documents.is_empty() && contents.findings.is_empty() && flags.paths.contains(file) {
                let message = "the file is empty".to_owned();
                contents.findings.push(Finding::new(&contents.source, Severity::Warning, 0..0, message));
            }
            manifests.add(contents);
            if manifests.sources.len() == manifests.first_sources {
                manifests.is_first_idle = manifests.objects.is_empty() && manifests.secrets.is_empty();
            }
        }
        Ok(manifests)
    }

    pub(crate) fn add(&mut self, Contents { source, documents, findings }: Contents) {
        let known = self.findings.len();
        self.findings.extend(findings);
        for (number, document) in documents.into_iter().enumerate() {
            for (root, value) in unpack(document) {
                match Kind::of(&value) {
                    Ok(Some(kind)) => {
                        let object = Object::new(source.clone(), number, root, kind, value);
                        self.by_name.entry((kind, object.name().to_owned())).or_default().push(self.objects.len());
                        self.by_kind.entry(kind).or_default().push(self.objects.len());
                        self.objects.push(object);
                    }
                    Ok(None) if value["kind"] == "Secret" && value["apiVersion"] == "v1" => self.secrets.push(value),
                    Ok(None) => {}
                    Err(remark) => {
                        let path = Path([root.0, remark.path.0.clone()].concat());
                        self.findings.push(source.place(number, Remark { path, ..remark }));
                    }
                }
            }
        }
        if self.findings[known..].iter().any(Finding::is_error) {
            self.broken.push(source.clone());
        }
        self.sources.push(source);
    }

    /// Whether the template may be there though it cannot be read. That fault is told once, and not for each reference.
    pub(crate) fn is_unreadable(&self, user: &Object, key: &LibraryKey) -> bool {
        match self.find_template(user, key) {
            Some(found) => found.decoded().is_err(),
            None => self.broken.iter().any(|source| outline::find_word(&source.text, &key.name).is_some()),
        }
    }

    pub(crate) fn of_kind(&self, kind: Kind) -> impl Iterator<Item = &Object> {
        self.by_kind.get(&kind).into_iter().flatten().map(|&position| &self.objects[position])
    }

    pub(crate) fn named(&self, kind: Kind, name: &str) -> impl Iterator<Item = &Object> + use<'_> {
        self.by_name.get(&(kind, name.to_owned())).into_iter().flatten().map(|&position| &self.objects[position])
    }

    /// What a name means to `user`. An object without a namespace fits any, and of several, the nearest in the folders
    /// is taken.
    pub(crate) fn find(&self, user: &Object, kind: Kind, name: &str) -> Option<&Object> {
        let fits = |other: &&Object| {
            other.namespace() == user.namespace() || other.namespace().is_empty() || user.namespace().is_empty()
        };
        self.named(kind, name).filter(fits).min_by_key(|other| {
            let shared = other.source.name.split('/').zip(user.source.name.split('/')).take_while(|(a, b)| a == b);
            (other.namespace() != user.namespace(), Reverse(shared.count()))
        })
    }

    pub(crate) fn find_template(&self, user: &Object, key: &LibraryKey) -> Option<&Object> {
        self.find(user, Kind::of_library(key), &key.name)
    }

    /// The object that has the templates of `user`: itself, or the one that its `workflowTemplateRef` names.
    pub(crate) fn home<'a>(&'a self, user: &'a Object) -> &'a Object {
        let reference = user.decoded().ok().and_then(|decoded| decoded.spec.workflow_template_ref.as_ref());
        reference.and_then(|reference| self.find_template(user, &reference.into())).unwrap_or(user)
    }

    /// The template that a call in `home` leads to, and that template's own home.
    pub(crate) fn callee<'a>(
        &'a self,
        home: &'a Object,
        template: &str,
        reference: Option<&TemplateRef>,
    ) -> Option<(&'a Object, &'a Template)> {
        let (home, name) = match reference {
            Some(reference) => (self.find_template(home, &reference.into())?, reference.template.as_str()),
            None => (home, template),
        };
        Some((home, home.decoded().ok()?.template(name)?))
    }

    /// All that a spec refers to. A template that cannot be read is left out, so that it is taken on trust.
    pub(crate) fn library(&self, user: &Object, spec: &WorkflowSpec) -> Library {
        self.gather(user, spec, |_| {})
    }

    /// The object, and all that it refers to.
    pub(crate) fn reached<'a>(&'a self, user: &'a Object) -> Vec<&'a Object> {
        let mut objects = vec![user];
        if let Ok(decoded) = user.decoded() {
            self.gather(user, &decoded.spec, |found| {
                if !objects.iter().any(|known| std::ptr::eq(*known, found)) {
                    objects.push(found);
                }
            });
        }
        objects
    }

    fn gather<'a>(&'a self, user: &Object, spec: &WorkflowSpec, mut visit: impl FnMut(&'a Object)) -> Library {
        let mut library = Library::default();
        loop {
            let mut has_grown = false;
            for key in library.missing(spec) {
                let found = self.find_template(user, &key).inspect(|found| visit(found));
                if !self.is_unreadable(user, &key) {
                    library.insert(key, found.and_then(|found| Some(found.decoded().ok()?.spec.clone())));
                    has_grown = true;
                }
            }
            if !has_grown {
                return library;
            }
        }
    }
}

/// Maps the items on all cores, and keeps their order.
pub(crate) fn in_parallel<T: Sync, R: Send>(items: &[T], map: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let next = AtomicUsize::new(0);
    let work = || {
        let positions = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        positions.map_while(|position| Some((position, map(items.get(position)?)))).collect::<Vec<_>>()
    };
    let threads = std::thread::available_parallelism().map_or(1, NonZero::get).min(items.len());
    let mut results = std::thread::scope(|scope| {
        let spawn = |_| std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work).ok();
        let workers: Vec<_> = (1..threads).filter_map(spawn).collect();
        let mut results = work();
        for worker in workers {
            results.extend(worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        results
    });
    results.sort_unstable_by_key(|(position, _)| *position);
    results.into_iter().map(|(_, result)| result).collect()
}

/// The file itself, or those in the folder.
pub(crate) fn files_at(path: &std::path::Path) -> anyhow::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    if path.is_dir() {
        search(path, &mut files)?;
    } else {
        files.push(path.to_owned());
    }
    Ok(files)
}

/// Passes over what is hidden and over the folders that keep runs, and follows no link to a folder.
fn search(folder: &std::path::Path, files: &mut Vec<PathBuf>) -> anyhow::Result<()> {
    let entries = fs::read_dir(folder).and_then(|entries| entries.collect::<Result<Vec<_>, _>>());
    let mut entries = entries.with_context(|| format!("cannot read {}", folder.display()))?;
    entries.retain(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    entries.sort_by_cached_key(fs::DirEntry::file_name);
    for entry in entries {
        let (path, kind) = (entry.path(), entry.file_type()?);
        let is_manifest =
            path.extension().is_some_and(|it| EXTENSIONS.iter().any(|known| it.eq_ignore_ascii_case(known)));
        if kind.is_dir() && !path.join(HOME_MARK).exists() {
            search(&path, files)?;
        } else if is_manifest && (kind.is_file() || path.is_file()) {
            files.push(path);
        }
    }
    Ok(())
}

/// A file that is too large to read has empty text, and may be about Argo.
fn is_about_argo(source: &Source) -> bool {
    source.text.contains(argosy_core::GROUP) || source.text.is_empty()
}

/// The document itself, or the objects in a list such as `kubectl get -o yaml` and `argo list -o yaml` print.
fn unpack(mut document: Value) -> Vec<(Path, Value)> {
    let is_list = document["kind"].as_str().is_some_and(|kind| kind.ends_with("List")) && document["items"].is_array();
    match if is_list { (Path::of(&["items"]), document["items"].take()) } else { (Path::default(), document) } {
        (root, Value::Array(items)) => {
            items.into_iter().enumerate().map(|(index, item)| (root.clone().index(index), item)).collect()
        }
        object => vec![object],
    }
}
