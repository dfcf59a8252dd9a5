//! The container's file system, as the executor and the supervisor use it.

use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use argosy_core::layout::{OFFLOADED, env, path};
use argosy_core::{Template, location};

use crate::environment;

/// A folder that stands for `/`, so that both programs can run outside a pod.
const ROOT_VARIABLE: &str = "ARGOSY_ROOT";

/// The kubelet keeps only the end of a longer termination message, and the cause comes first.
const MAX_TERMINATION_MESSAGE: usize = 4096;

/// A failed file operation, in Go's words: they reach a node's message, and retry expressions match on them.
#[derive(Debug, thiserror::Error)]
#[error("{action} {}: {}", path.display(), reason(cause))]
pub struct FileError {
    action: &'static str,
    path: PathBuf,
    cause: io::Error,
}

impl FileError {
    /// For `map_err`.
    pub fn at(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self { action, path: path.to_owned(), cause }
    }

    pub fn is_not_found(&self) -> bool {
        self.cause.kind() == io::ErrorKind::NotFound
    }
}

/// Puts the source of a script template where its command expects it.
pub fn write_script(files: &Files, template: &Template) -> Result<(), FileError> {
    let Some(script) = &template.script else { return Ok(()) };
    let source = script.get("source").and_then(|source| source.as_str()).unwrap_or_default();
    Files::publish(&files.at(path::SCRIPT), 0o755, source.as_bytes()).map(drop)
}

fn reason(error: &io::Error) -> String {
    let text = error.to_string();
    text.split_once(" (os error").map_or_else(|| text.clone(), |(reason, _)| reason.to_lowercase())
}

#[derive(Clone, Debug)]
pub struct Files {
    root: PathBuf,
}

impl Files {
    pub fn from_environment() -> Self {
        Self { root: std::env::var_os(ROOT_VARIABLE).map_or_else(|| "/".into(), PathBuf::from) }
    }

    /// Where a path of the pod's layout is.
    pub fn at(&self, path: &str) -> PathBuf {
        self.root.join(path.trim_start_matches('/'))
    }

    /// Where a user's path is mirrored under a folder of the layout. No `..` leads out of the folder.
    pub fn under(&self, folder: &str, path: &str) -> PathBuf {
        self.at(folder).join(location::clean(&format!("/{path}")).trim_start_matches('/'))
    }

    /// The template's JSON: from `ARGO_TEMPLATE` where the container has that, or else from the shared volume.
    pub fn template_json(&self) -> Result<Vec<u8>, FileError> {
        let file = match environment::text(env::TEMPLATE) {
            Some(json) if json != OFFLOADED => return Ok(json.into_bytes()),
            Some(_) => self.at(path::OFFLOAD).join(env::TEMPLATE),
            None => self.at(path::TEMPLATE),
        };
        fs::read(&file).map_err(FileError::at("open", &file))
    }

    pub fn template(&self) -> Result<Template, FileError> {
        serde_json::from_slice(&self.template_json()?)
            .map_err(|error| FileError::at("decode", Path::new(env::TEMPLATE))(error.into()))
    }

    /// Lets containers that run as other users use what this process, and any that it starts, creates from now on.
    pub fn share_with_all_users(&self) {
        rustix::process::umask(rustix::fs::Mode::empty());
    }

    /// Writes a file, and its folders, so that no reader sees a part of it. Returns the file, still open.
    pub fn publish(path: &Path, mode: u32, content: impl Read) -> Result<fs::File, FileError> {
        Self::publish_with(path, mode, |file| io::copy(&mut { content }, file).map(drop))
    }

    pub(crate) fn publish_with(
        path: &Path,
        mode: u32,
        prepare: impl FnOnce(&mut fs::File) -> io::Result<()>,
    ) -> Result<fs::File, FileError> {
        let folder = path.parent().unwrap_or(path);
        fs::create_dir_all(folder).map_err(FileError::at("mkdir", folder))?;
        // The name uses the clock, because process IDs repeat across containers.
        let draft = folder.join(format!(".draft-{}", jiff::Timestamp::now().as_nanosecond()));
        let mut options = fs::File::options();
        let mut file =
            options.write(true).create_new(true).mode(mode).open(&draft).map_err(FileError::at("open", path))?;
        prepare(&mut file).and_then(|()| fs::rename(&draft, path)).map_err(FileError::at("write", path))?;
        Ok(file)
    }

    /// Leaves the message that Kubernetes shows in the container's status.
    pub fn write_termination_message(&self, message: &str) {
        let message = &message[..message.floor_char_boundary(MAX_TERMINATION_MESSAGE)];
        if let Err(error) = fs::write(self.at(path::TERMINATION_LOG), message) {
            tracing::warn!(%error, "cannot write the termination message");
        }
    }
}
