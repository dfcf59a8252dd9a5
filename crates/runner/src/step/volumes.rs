//! A pod's volumes, as folders of this machine.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, bail, ensure};
use argosy_engine::execution::Plan;
use argosy_pods::build::Declared;
use serde_json::Value;

use super::variables::{Sources, text};
use crate::Setup;
use crate::objects::{CONFIG_MAP, SECRET};

/// The kinds of volume that need no folder from the user.
const KINDS: [&str; 7] =
    ["emptyDir", "ephemeral", "persistentVolumeClaim", "configMap", "secret", "downwardAPI", "projected"];

/// Why a volume cannot be had here unless the user gives a folder for it.
pub fn volume_refusal(volume: &Value) -> Option<String> {
    let name = text(&volume["name"]);
    let mut sources =
        volume["projected"]["sources"].as_array().into_iter().flatten().filter_map(Value::as_object).flatten();
    let mut kinds = volume.as_object()?.iter().filter(|(field, source)| *field != "name" && !source.is_null());
    let is_foreign = |(kind, _): &(&String, &Value)| !KINDS.contains(&kind.as_str());
    let (kind, _) = kinds.find(is_foreign).or_else(|| sources.find(is_foreign))?;
    Some(format!(
        "volume {name} is of the kind {kind}, which only a cluster has. Give a folder with --volume {name}=PATH"
    ))
}

/// A file of a volume: its path, its content and its own mode.
type Projection = (String, Vec<u8>, Option<u64>);

/// What has to be made for the volumes that are mounted.
#[derive(Default)]
struct Wanted {
    /// Each with the folder of its volume.
    folders: Vec<(PathBuf, PathBuf)>,
    /// With their content and mode.
    files: BTreeMap<PathBuf, (Vec<u8>, u32)>,
}

/// It finds where things go without touching the disk, since a step that is kept needs none of it.
pub(super) struct Volumes<'a> {
    setup: &'a Setup,
    sources: Sources<'a>,
    /// The execution's own.
    folder: &'a Path,
    wanted: Mutex<Wanted>,
}

impl<'a> Volumes<'a> {
    pub(super) fn new(setup: &'a Setup, declared: &'a Declared, plan: &'a Plan, folder: &'a Path) -> Self {
        Self { setup, sources: Sources { objects: &setup.objects, declared, plan }, folder, wanted: Mutex::default() }
    }

    fn wanted(&self) -> MutexGuard<'_, Wanted> {
        self.wanted.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// What a mount of this volume shows.
    pub(super) fn source(&self, name: &str, sub_path: &str) -> Result<PathBuf> {
        let volume = self.sources.declared.spec.volumes.iter().find(|volume| volume["name"] == name);
        let volume = volume.with_context(|| format!("volume '{name}' not found in workflow spec"))?;
        let claim = volume["persistentVolumeClaim"]["claimName"].as_str();
        let given = [Some(name), claim].into_iter().flatten().find_map(|name| self.setup.volumes.get(name));
        let folder = match (given, claim) {
            (Some(given), _) => given.clone(),
            (None, Some(claim)) if claim == format!("{}-{name}", self.sources.plan.workflow.name) => {
                within(&self.setup.folder.join("volumes"), name)?
            }
            (None, Some(claim)) => within(&self.setup.claims, claim)?,
            (None, None) => self.fill(volume, within(&self.folder.join("volumes"), name)?)?,
        };
        let source = within(&folder, sub_path)?;
        self.wanted().folders.push((source.clone(), folder));
        Ok(source)
    }

    fn fill(&self, volume: &Value, folder: PathBuf) -> Result<PathBuf> {
        if let Some(refusal) = volume_refusal(volume) {
            bail!(refusal);
        }
        let projected = &volume["projected"];
        for source in projected["sources"].as_array().into_iter().flatten().chain([volume]) {
            for (field, kind) in [("configMap", Some(CONFIG_MAP)), ("secret", Some(SECRET)), ("downwardAPI", None)] {
                let Some(from) = source.get(field).filter(|from| !from.is_null()) else { continue };
                let usual_mode = from["defaultMode"].as_u64().or(projected["defaultMode"].as_u64()).unwrap_or(0o644);
                for (path, content, mode) in self.files_of(from, kind)? {
                    let mode = mode.unwrap_or(usual_mode) as u32 & 0o777;
                    self.wanted().files.insert(within(&folder, &path)?, (content, mode));
                }
            }
        }
        Ok(folder)
    }

    fn files_of(&self, from: &Value, kind: Option<&str>) -> Result<Vec<Projection>> {
        let (objects, is_optional) = (self.sources.objects, from["optional"] == true);
        let name = from["secretName"].as_str().unwrap_or(text(&from["name"]));
        let items = from["items"].as_array().map_or(&[][..], Vec::as_slice);
        if let Some(kind) = kind.filter(|_| items.is_empty()) {
            let entries = objects.entries(kind, name, is_optional)?.into_iter().flatten();
            return Ok(entries.map(|(key, value)| (key.clone(), value.clone(), None)).collect());
        }
        let mut files = Vec::new();
        for item in items {
            let content = match kind {
                Some(kind) => objects.entry(kind, name, text(&item["key"]), is_optional)?.map(Vec::from),
                None => Some(self.sources.of_pod(item, None)?.into_bytes()),
            };
            files.extend(content.map(|content| (text(&item["path"]).to_owned(), content, item["mode"].as_u64())));
        }
        Ok(files)
    }

    /// The folder that the containers share as `/var/run/argo`.
    pub(super) fn shared(&self) -> PathBuf {
        let folder = self.folder.join("shared");
        self.wanted().folders.push((folder.clone(), folder.clone()));
        folder
    }

    pub(super) fn termination_log(&self, container: &str) -> Result<PathBuf> {
        let file = within(&self.folder.join("messages"), container)?;
        self.wanted().files.insert(file.clone(), (Vec::new(), 0o666));
        Ok(file)
    }

    /// What the files in the volumes hold, for the step's fingerprint.
    pub(super) fn contents(&self) -> Vec<(Vec<u8>, u32)> {
        self.wanted().files.values().cloned().collect()
    }

    pub(super) fn create(&self) -> Result<()> {
        let wanted = self.wanted();
        for (path, (content, mode)) in &wanted.files {
            write(path, content, *mode)?;
        }
        for (source, volume) in &wanted.folders {
            open_folder(volume)?;
            confine(source, volume)?;
            open_folder(source)?;
        }
        Ok(())
    }
}

pub(super) fn write(path: &Path, content: &[u8], mode: u32) -> Result<()> {
    let write = || {
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        fs::write(path, content)?;
        fs::set_permissions(path, Permissions::from_mode(mode))
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// Makes a folder that any user of a container may write in, unless something is there.
fn open_folder(path: &Path) -> Result<()> {
    if path.exists() {
        return Ok(());
    }
    let made = fs::create_dir_all(path).and_then(|()| fs::set_permissions(path, Permissions::from_mode(0o777)));
    made.with_context(|| format!("cannot create {}", path.display()))
}

/// An earlier step may have left a link in a volume, which here would lead to the user's own files.
pub(super) fn confine(path: &Path, volume: &Path) -> Result<()> {
    let nearest = path.ancestors().find(|folder| folder.symlink_metadata().is_ok()).unwrap_or(volume);
    let resolved = nearest.canonicalize().ok().zip(volume.canonicalize().ok());
    ensure!(resolved.is_some_and(|(path, volume)| path.starts_with(volume)), "a link leads out of the pod's volumes");
    Ok(())
}

pub(super) fn within(folder: &Path, name: &str) -> Result<PathBuf> {
    let mut path = folder.to_owned();
    for part in Path::new(name).components() {
        match part {
            Component::Normal(part) => path.push(part),
            Component::CurDir => {}
            _ => bail!("{name:?} must be a relative path without .."),
        }
    }
    Ok(path)
}
