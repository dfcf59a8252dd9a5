//! Loads the template's input artifacts, and saves its output artifacts and logs.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use argosy_artifacts::archive::Archive;
use argosy_artifacts::{ArtifactError, Environment, Error as Cause, MainFiles, Storage};
use argosy_cloud::Cloud;
use argosy_core::layout::path;
use argosy_core::location::Driver;
use argosy_core::{Artifact, Template};
use argosy_inpod::environment::parsed;
use argosy_inpod::trace::Operation;
use argosy_inpod::{ContainerFolder, FileError, Files, api, outputs};
use argosy_net::{Backoff, Network};
use tokio::runtime::Runtime;

use crate::Error;
use crate::outputs::confine;

/// Which of the inputs to load.
#[derive(Clone, Copy)]
pub(crate) enum Inputs<'a> {
    All,
    WithoutPlugins,
    OfPlugin(&'a str),
}

/// The template's storage, for code that is not asynchronous.
pub(crate) struct Transfers<'a> {
    files: &'a Files,
    template: &'a Template,
    pub(crate) storage: Storage,
    pub(crate) runtime: Runtime,
}

pub(crate) fn load(files: &Files, template: &Template, which: Inputs) -> Result<(), Error> {
    if template.input_artifacts().is_empty() {
        return Ok(());
    }
    let transfers = Transfers::new(files, template)?;
    transfers.runtime.block_on(transfers.load(which))
}

/// ssh refuses to run as a user that `/etc/passwd` lacks.
fn list_own_user(files: &Files) -> Result<(), FileError> {
    let id = rustix::process::getuid().as_raw();
    let entry = format!("{}:x:{id}:0::/tmp:/sbin/nologin\n", if id == 0 { "root" } else { "argo" });
    Files::publish(&files.at(path::WRITABLE_USERS), 0o644, entry.as_bytes()).map(drop)
}

/// Returns what has been saved. One failure does not keep the others from being saved.
pub(crate) fn save(files: &Files, template: &Template, failures: &mut Vec<Error>) -> Vec<Artifact> {
    // As in Argo, a resource template has no files to save.
    let artifacts = if template.resource.is_some() { &[] } else { template.output_artifacts() };
    save_with_logs(files, template, artifacts, failures)
}

/// Saves the logs as far as they are written.
pub(crate) fn save_logs(files: &Files, template: &Template) -> Vec<Artifact> {
    let mut failures = Vec::new();
    let saved = save_with_logs(files, template, &[], &mut failures);
    for error in failures {
        tracing::warn!(%error, "cannot save a log yet");
    }
    saved
}

fn save_with_logs(
    files: &Files,
    template: &Template,
    artifacts: &[Artifact],
    failures: &mut Vec<Error>,
) -> Vec<Artifact> {
    let logs = if template.archives_logs() { template.main_containers() } else { Vec::new() };
    if artifacts.is_empty() && logs.is_empty() {
        return Vec::new();
    }
    let Ok(transfers) = Transfers::new(files, template).map_err(|error| failures.push(error)) else {
        return Vec::new();
    };
    let outputs = each_traced("saveArtifacts", "saveArtifact", artifacts, |artifact, operation| {
        let operation = operation.with("artifact", &artifact.name);
        (transfers.save_output(artifact, &operation), operation)
    });
    let logs = each_traced("saveLogs", "saveContainerLogs", &logs, |container, operation| {
        (transfers.save_log(container), operation.with("container_name", container))
    });
    outputs.into_iter().chain(logs).filter_map(|outcome| outcome.map_err(|error| failures.push(error)).ok()?).collect()
}

type Saved = Result<Option<Artifact>, Error>;

/// Saves each item in a span of its own, under one span for all.
fn each_traced<T>(
    all: &str,
    each: &str,
    items: &[T],
    save: impl Fn(&T, Operation) -> (Saved, Operation),
) -> Vec<Saved> {
    if items.is_empty() {
        return Vec::new();
    }
    let all = Operation::begin(all);
    let traced = |item| {
        let (saved, operation) = save(item, all.child(each));
        operation.end(&saved);
        saved
    };
    let outcomes = items.iter().map(traced).collect();
    all.close();
    outcomes
}

/// What the storage drivers take from this container.
pub(crate) fn environment(files: &Files) -> Result<Environment, Error> {
    // The variables and their defaults are Argo's.
    let delay =
        parsed("EXECUTOR_RETRY_BACKOFF_DURATION", argosy_core::duration::parse)?.unwrap_or(Duration::from_secs(1));
    let backoff = Backoff::doubling(delay, Duration::MAX)
        .with_factor(parsed("EXECUTOR_RETRY_BACKOFF_FACTOR", str::parse)?.unwrap_or(1.6))
        .with_jitter(parsed("EXECUTOR_RETRY_BACKOFF_JITTER", str::parse)?.unwrap_or(0.5));
    Ok(Environment {
        secrets: files.at(path::SECRETS),
        plugins: files.at(path::PLUGINS),
        folder_store: None,
        scratch: std::env::temp_dir(),
        main_files: main_files(files),
        cloud: Cloud::new(Network::of_process(), delay),
        attempts: parsed("EXECUTOR_RETRY_BACKOFF_STEPS", str::parse)?.unwrap_or(5),
        backoff,
    })
}

fn main_files(files: &Files) -> MainFiles {
    MainFiles(files.at(path::MAIN_VOLUMES))
}

impl<'a> Transfers<'a> {
    pub(crate) fn new(files: &'a Files, template: &'a Template) -> Result<Self, Error> {
        let storage = Storage::new(environment(files)?, template.archive_location.as_ref());
        Ok(Self { files, template, storage, runtime: api::runtime().map_err(Error::Runtime)? })
    }

    pub(crate) async fn load(&self, which: Inputs<'_>) -> Result<(), Error> {
        let operation = Operation::begin("loadArtifacts");
        let loaded = self.load_each(which, &operation).await;
        operation.end(&loaded);
        loaded
    }

    /// One after the other, which bounds the memory and lets an input lie inside an earlier one.
    async fn load_each(&self, which: Inputs<'_>, all: &Operation) -> Result<(), Error> {
        for artifact in self.template.input_artifacts() {
            let is_wanted = match (which, self.storage.plugin_of(artifact)) {
                (Inputs::All, _) => true,
                (Inputs::WithoutPlugins, plugin) => plugin.is_none(),
                (Inputs::OfPlugin(name), plugin) => plugin.is_some_and(|plugin| plugin == name),
            };
            if !is_wanted {
                continue;
            }
            // Only ssh needs it, and says so if it is missing.
            if artifact.unknown.contains_key(Driver::Git.field())
                && let Err(error) = list_own_user(self.files)
            {
                tracing::warn!(%error, "cannot list this user for ssh");
            }
            let target = if self.template.is_on_volume(&artifact.path) {
                self.place_on_volume(artifact).map_err(|cause| cause.of_artifact(&artifact.name, "load"))?
            } else {
                self.files.under(path::INPUT_ARTIFACTS, &artifact.name)
            };
            let operation = all.child("loadArtifact").with("artifact", &artifact.name).with("path", &artifact.path);
            let loaded = self.load_one(artifact, &target, &operation).await;
            operation.end(&loaded);
            if loaded? {
                tracing::info!(name = %artifact.name, "loaded an input artifact")
            } else {
                tracing::info!(name = %artifact.name, "an optional input artifact is missing")
            }
        }
        Ok(())
    }

    /// Returns false for an optional input that is missing.
    async fn load_one(&self, artifact: &Artifact, target: &Path, loading: &Operation) -> Result<bool, ArtifactError> {
        let Some(download) = self.storage.download(artifact, target).await? else { return Ok(false) };
        let operation = loading.child("unarchiveArtifact").with("archive", download.archive().name());
        let extracted = download.extract().await;
        operation.end(&extracted);
        extracted.map(|()| true)
    }

    /// An earlier input may have left a link on the way, which here resolves in the supervisor's file system.
    fn place_on_volume(&self, artifact: &Artifact) -> Result<PathBuf, Cause> {
        let volumes = self.files.at(path::MAIN_VOLUMES);
        let target = self.files.under(path::MAIN_VOLUMES, &artifact.path);
        let nearest =
            target.ancestors().take_while(|folder| folder.starts_with(&volumes)).find(|folder| folder.is_dir());
        let resolved = nearest.and_then(|folder| folder.canonicalize().ok().zip(volumes.canonicalize().ok()));
        if resolved.is_some_and(|(folder, volumes)| !folder.starts_with(volumes)) {
            return Err(Cause::Failed(format!("{}: a link leads out of the pod's volumes", artifact.path)));
        }
        Ok(target)
    }

    /// Returns `None` for an optional artifact that is missing.
    fn save_output(&self, artifact: &Artifact, operation: &Operation) -> Result<Option<Artifact>, Error> {
        let pack = || Archive::of_output(artifact).and_then(|archive| Ok((archive, self.packed(artifact, archive)?)));
        match operation.child("archiveArtifact").around(pack) {
            Ok((archive, source)) => {
                let saved = self.save(artifact, &source, &archive.file_name(artifact))?;
                self.make_room(artifact);
                Ok(saved)
            }
            Err(Cause::NotFound(_)) if artifact.optional == Some(true) => {
                tracing::info!(name = %artifact.name, "an optional output artifact is missing");
                Ok(None)
            }
            Err(cause) => Err(cause.of_artifact(&artifact.name, "save").into()),
        }
    }

    /// Removes our own copy of an output that has been saved, if the executor's settings ask for that.
    fn make_room(&self, artifact: &Artifact) {
        if std::env::var("REMOVE_LOCAL_ART_PATH").is_ok_and(|value| value == "true") {
            let packed = outputs::packed_artifact(self.files, artifact);
            // An unarchived output on a volume has no copy, and whatever stays goes with the pod.
            let _ = fs::remove_file(&packed).or_else(|_| fs::remove_dir_all(&packed));
        }
    }

    /// The path of what is to be uploaded.
    fn packed(&self, artifact: &Artifact, archive: Archive) -> Result<PathBuf, Cause> {
        let packed = outputs::packed_artifact(self.files, artifact);
        if !self.template.is_on_volume(&artifact.path) {
            return self.check(&packed, &artifact.path).map(|()| packed);
        }
        let mut source = self.files.under(path::MAIN_VOLUMES, &artifact.path);
        // A link on the way may be absolute. Otherwise the path stays, since it names the archive's top entry.
        if self.check(&source, &artifact.path).is_err() {
            source = main_files(self.files).locate(Path::new(artifact.path.as_str())).unwrap_or(source);
        }
        self.check(&source, &artifact.path)?;
        if archive == Archive::None {
            Ok(source)
        } else {
            archive.pack(&source, &packed, &main_files(self.files)).map(|()| packed)
        }
    }

    /// Returns `None` for a container whose command never started.
    fn save_log(&self, container: &str) -> Result<Option<Artifact>, Error> {
        let log = ContainerFolder::open(self.files, container)?.combined();
        let artifact = Artifact { name: format!("{container}-logs").into(), ..Artifact::default() };
        match self.check(&log, "the log") {
            Ok(()) => self.save(&artifact, &log, &format!("{container}.log")),
            Err(Cause::NotFound(_)) => Ok(None),
            Err(cause) => Err(cause.of_artifact(&artifact.name, "save").into()),
        }
    }

    fn save(&self, artifact: &Artifact, source: &Path, file_name: &str) -> Result<Option<Artifact>, Error> {
        let saved = self.runtime.block_on(self.storage.save(artifact, source, file_name))?;
        tracing::info!(name = %artifact.name, "saved an output artifact");
        Ok(Some(saved))
    }

    /// Checks that the path exists, and is not a link to the supervisor's secrets. `shown` is the path as the user
    /// knows it.
    fn check(&self, path: &Path, shown: &str) -> Result<(), Cause> {
        confine(self.files, path).map_err(|cause| match cause.kind() {
            io::ErrorKind::NotFound => Cause::NotFound(format!("{shown}: no such file or directory")),
            _ => Cause::File { action: "read", path: shown.into(), cause },
        })
    }
}
