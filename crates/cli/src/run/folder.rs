//! The folder that keeps a project's runs.
//!
//! ```text
//! runs/<id>/    request.json, workflow.json, steps.jsonl, logs/, artifacts/, volumes/, orders/
//! artifacts/    the store: a link to each run's artifacts, and the keys that workflows choose themselves
//! cache/        memoized results
//! volumes/      the claims that no workflow makes
//! ```

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use argosy_core::Workflow;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::LocalRun;
use crate::manifests::{HOME_MARK, Object};
use crate::offline::{Identity, Submission};

const REQUEST: &str = "request.json";
pub(super) const STATUS_FILE: &str = "workflow.json";
pub(super) const LOCK_FILE: &str = "lock";

/// What a run was asked, which holds when it is resumed.
#[derive(Serialize, Deserialize)]
pub(super) struct Request {
    /// The kind and name of the object in the files.
    subject: String,
    /// Marks the run's containers and processes.
    pub token: String,
    asked_at: Timestamp,
    identity: Identity,
    pub name: Option<String>,
    pub entrypoint: Option<String>,
    pub parameters: BTreeMap<String, String>,
    pub artifacts: BTreeMap<String, PathBuf>,
    pub volumes: BTreeMap<String, PathBuf>,
}

impl Request {
    /// `stored` is the identity of a cluster's workflow.
    pub(super) fn new(subject: &Object, name: Option<&str>, stored: Option<Identity>) -> Self {
        let own = Identity::random();
        Self {
            subject: if stored.is_some() { String::new() } else { key_of(subject) },
            token: own.uid.clone(),
            asked_at: own.created,
            identity: stored.map_or_else(|| own.clone(), |stored| Identity { suffix: own.suffix.clone(), ..stored }),
            name: name.map(String::from),
            entrypoint: None,
            parameters: BTreeMap::new(),
            artifacts: BTreeMap::new(),
            volumes: BTreeMap::new(),
        }
    }

    pub(super) fn submission(&self) -> Submission<'_> {
        Submission {
            name: self.name.as_deref(),
            entrypoint: self.entrypoint.as_deref(),
            parameters: self.parameters.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect(),
            identity: self.identity.clone(),
        }
    }

    /// The name of the run's folder. A workflow with a fixed name can have many runs.
    pub(super) fn id(&self, workflow: &Workflow) -> String {
        let name = workflow.metadata.name.replace(|letter: char| !letter.is_ascii_alphanumeric() && letter != '-', "_");
        let suffix = &self.identity.suffix;
        if name.ends_with(suffix) { name } else { format!("{name:.200}-{suffix}") }
    }
}

fn key_of(subject: &Object) -> String {
    format!("{}/{}", subject.kind.as_str(), subject.name())
}

#[derive(Clone)]
pub(crate) struct Home(PathBuf);

/// One run's. It is locked while the run lasts.
pub(super) struct Folder {
    pub home: Home,
    pub id: String,
    pub path: PathBuf,
    _lock: File,
}

impl Home {
    pub(crate) fn at(path: &Path) -> Result<Self> {
        Ok(Self(std::path::absolute(path).context("cannot find the folder for runs")?))
    }

    pub(crate) fn shown(&self) -> String {
        shown(&self.0)
    }

    pub(super) fn runs_folder(&self) -> PathBuf {
        self.0.join("runs")
    }

    pub(super) fn artifacts(&self) -> PathBuf {
        self.0.join("artifacts")
    }

    pub(super) fn claims(&self) -> PathBuf {
        self.0.join("volumes")
    }

    pub(super) fn cache(&self) -> PathBuf {
        self.0.join("cache")
    }

    /// The run of this name or folder, or else the subject's newest.
    pub(super) fn find(&self, subject: &Object, id: Option<&str>) -> Result<Request> {
        let runs = self.runs_folder();
        let read = |folder: PathBuf| anyhow::Ok(serde_json::from_slice::<Request>(&fs::read(folder.join(REQUEST))?)?);
        let Some(id) = id else {
            let all = fs::read_dir(&runs).into_iter().flatten().flatten().filter_map(|entry| read(entry.path()).ok());
            let newest =
                all.filter(|request| request.subject == key_of(subject)).max_by_key(|request| request.asked_at);
            return newest.with_context(|| format!("{} has no run of {} to resume", runs.display(), key_of(subject)));
        };
        let folder = runs.join(Path::new(id).file_name().unwrap_or_default());
        let request = read(folder).with_context(|| format!("cannot read the run {id} in {}", runs.display()))?;
        ensure!(request.subject == key_of(subject), "{id} is not a run of {}", key_of(subject));
        Ok(request)
    }

    pub(super) fn open(&self, workflow: &Workflow, request: &Request) -> Result<Folder> {
        let id = request.id(workflow);
        let path = self.runs_folder().join(&id);
        let create = || {
            let is_new = !self.0.exists();
            // Volumes are open to any user of a container, and may hold Secrets.
            for folder in [&path, &self.artifacts(), &self.claims()] {
                DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
            }
            if is_new {
                fs::write(self.0.join(".gitignore"), "*\n")?;
                fs::write(self.0.join(HOME_MARK), "")?;
            }
            File::create(path.join(LOCK_FILE))
        };
        let lock =
            create().with_context(|| format!("cannot create {}. Name another folder with --home", path.display()))?;
        // A page that looks whether the run is going holds the lock for an instant.
        let is_free =
            (0..5).any(|_| lock.try_lock().inspect_err(|_| std::thread::sleep(Duration::from_millis(20))).is_ok());
        ensure!(is_free, "the run {id} is still going");
        Ok(Folder { home: self.clone(), id, path, _lock: lock })
    }
}

impl Folder {
    /// `inputs` are the keys at which the store is to have the user's own files.
    pub(super) fn begin(&self, request: &Request, inputs: &[(String, PathBuf)]) -> Result<()> {
        let store = self.home.artifacts();
        let link = |target: &Path, link: PathBuf| {
            fs::create_dir_all(link.parent().unwrap_or(&link))?;
            if link.is_symlink() { Ok(()) } else { symlink(target, link) }
        };
        let prepare = || {
            fs::create_dir_all(self.path.join("artifacts"))?;
            link(&Path::new("../runs").join(&self.id).join("artifacts"), store.join(&self.id))?;
            inputs.iter().try_for_each(|(key, path)| link(path, store.join(key)))
        };
        prepare().with_context(|| format!("cannot prepare {}", store.display()))?;
        self.save(REQUEST, request)
    }

    /// No reader sees a part of the file.
    pub(super) fn save(&self, name: &str, content: &impl Serialize) -> Result<()> {
        write_whole(&self.path.join(name), &serde_json::to_vec(content)?)
    }

    /// Whether an earlier run has made any.
    pub(super) fn has_claims(&self) -> bool {
        self.path.join("volumes").exists()
    }

    /// For a run that could not start.
    pub(super) fn remove_if_unused(&self) {
        if !self.path.join(REQUEST).exists() {
            let _ = fs::remove_dir_all(&self.path);
        }
    }

    pub(super) fn shown(&self) -> String {
        shown(&self.path)
    }

    pub(super) fn run(&self) -> LocalRun {
        self.home.run_to_be(&self.id)
    }
}

/// The path from the current folder, if it is within that.
fn shown(path: &Path) -> String {
    path.strip_prefix(std::env::current_dir().unwrap_or_default()).unwrap_or(path).display().to_string()
}

pub(super) fn write_whole(path: &Path, content: &[u8]) -> Result<()> {
    let draft = path.with_file_name(format!(".draft-{}", std::process::id()));
    let write = || {
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        fs::write(&draft, content)?;
        fs::rename(&draft, path)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
