//! A folder that stands for a pod, with its secrets and variables.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use argosy_artifacts::{ArtifactError, Environment, MainFiles, Storage};
use argosy_cloud::Cloud;
use argosy_core::Artifact;
use argosy_net::testing::ClosedPort;
use argosy_net::{Backoff, Network};
use serde_json::{Value, json};
use tempfile::TempDir;

const DELAY: Duration = Duration::from_millis(1);

pub(crate) struct Pod {
    folder: TempDir,
    environment: Environment,
    names: AtomicUsize,
    _closed: ClosedPort,
}

impl Pod {
    pub(crate) fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path();
        let closed = ClosedPort::bind();
        let variables = [
            ("PATH", crate::servers::path()),
            ("HOME", root.display().to_string()),
            // A closed port, so that no test asks a cloud for this machine's credentials.
            ("AWS_EC2_METADATA_SERVICE_ENDPOINT", closed.url()),
            ("AZURE_POD_IDENTITY_AUTHORITY_HOST", closed.url()),
            ("ALIBABA_CLOUD_ECS_METADATA_SERVICE_ENDPOINT", closed.url()),
            ("GCE_METADATA_IP", closed.address()),
            ("ARGO_WORKFLOW_UID", "uid".into()),
            ("ARTIFACT_S3_UPLOAD_PART_SIZE_MIB", "5".into()),
        ];
        let environment = Environment {
            folder_store: None,
            secrets: root.join("secrets"),
            plugins: root.join("plugins"),
            scratch: root.to_owned(),
            main_files: MainFiles(root.join("volumes")),
            cloud: Cloud::new(Network::new(variables.into_iter().collect()), DELAY),
            attempts: 3,
            backoff: Backoff::doubling(DELAY, Duration::MAX),
        };
        Self { folder, environment, names: AtomicUsize::new(0), _closed: closed }
    }

    pub(crate) fn set(&mut self, name: &str, value: impl ToString) {
        let variables = self.environment.cloud.network().variables.with(name, &value.to_string());
        self.environment.cloud = Cloud::new(Network::new(variables), DELAY);
    }

    pub(crate) fn main_files(&self) -> MainFiles {
        self.environment.main_files.clone()
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    /// Mounts a secret, and returns the reference to it.
    pub(crate) fn secret(&self, value: &str) -> Value {
        let key = self.new_name();
        self.write(&format!("secrets/test/{key}"), value);
        json!({"name": "test", "key": key})
    }

    pub(crate) fn storage(&self, archive_location: &Value) -> Storage {
        Storage::new(self.environment.clone(), archive_location.as_object())
    }

    pub(crate) async fn save(&self, fields: &Value, source: &Path) -> Result<Artifact, String> {
        self.storage(&Value::Null).save(&artifact(fields), source, "unused").await.map_err(|error| error.to_string())
    }

    /// Loads into an empty folder, and checks that a failure leaves it empty.
    pub(crate) async fn load(&self, fields: &Value) -> Result<PathBuf, String> {
        let folder = self.path(&self.new_name());
        fs::create_dir(&folder).unwrap();
        let outcome = load(&self.storage(&Value::Null), &artifact(fields), &folder.join("input")).await;
        assert_eq!(fs::read_dir(&folder).unwrap().count(), usize::from(matches!(outcome, Ok(true))));
        outcome.map(|_| folder.join("input")).map_err(|error| error.to_string())
    }

    pub(crate) async fn read(&self, fields: &Value) -> String {
        fs::read_to_string(self.load(fields).await.unwrap()).unwrap()
    }

    /// A folder with everything that is easily lost on the way.
    pub(crate) fn awkward_folder(&self) -> PathBuf {
        for name in ["a b/c+d%20e.txt", "naïve/日本語", "q?x=1&y#z", "<&>'\"", "deep/er/est", "deep.txt"] {
            self.write(&format!("awkward/{name}"), name);
        }
        self.write("awkward/empty file", "");
        fs::create_dir_all(self.path("awkward/empty/folder")).unwrap();
        self.path("awkward")
    }

    fn new_name(&self) -> String {
        format!("n{}", self.names.fetch_add(1, Ordering::Relaxed))
    }
}

/// Both steps of loading an input. It returns false for an optional one that is missing.
pub(crate) async fn load(storage: &Storage, artifact: &Artifact, target: &Path) -> Result<bool, ArtifactError> {
    let Some(download) = storage.download(artifact, target).await? else { return Ok(false) };
    download.extract().await.map(|()| true)
}

pub(crate) fn artifact(fields: &Value) -> Artifact {
    Artifact { name: "data".into(), ..serde_json::from_value(fields.clone()).unwrap() }
}

/// The value with one more field, at a path such as `s3.key`.
pub(crate) fn with(value: &Value, path: &str, field: impl Into<Value>) -> Value {
    let mut value = value.clone();
    *path.split('.').fold(&mut value, |value, name| &mut value[name]) = field.into();
    value
}

/// Each file's content, each link's target and each folder, by path.
pub(crate) fn snapshot(root: &Path) -> BTreeMap<PathBuf, String> {
    let mut found = BTreeMap::new();
    let mut pending = vec![root.to_owned()];
    while let Some(path) = pending.pop() {
        let content = if path.is_symlink() {
            format!("link to {}", fs::read_link(&path).unwrap().display())
        } else if path.is_dir() {
            pending.extend(fs::read_dir(&path).unwrap().map(|entry| entry.unwrap().path()));
            "folder".to_owned()
        } else {
            fs::read_to_string(&path).unwrap()
        };
        found.insert(path.strip_prefix(root).unwrap().to_owned(), content);
    }
    found
}

/// Enough for three parts of an upload, no two of them alike.
pub(crate) fn large_content() -> Vec<u8> {
    (0..11 * 1024).flat_map(|number| format!("{number:1024}").into_bytes()).collect()
}

#[track_caller]
pub(crate) fn assert_says<T: std::fmt::Debug>(outcome: Result<T, String>, part: &str) -> String {
    let message = outcome.unwrap_err();
    assert!(message.starts_with("artifact data failed to ") && message.contains(part), "{message}");
    message
}
