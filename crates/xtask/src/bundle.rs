//! Writes each install as one file, for those who have no checkout.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::images::{BINARIES, REGISTRY, TAG};
use crate::process::{self, Run};
use crate::project::Project;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// What comes before each image's name, such as registry.example.com/argosy
    #[arg(long, default_value = REGISTRY)]
    registry: String,
    /// The images' tag
    #[arg(long, default_value = TAG)]
    tag: String,
    /// Where to write [default: target/manifests]
    #[arg(long, value_name = "FOLDER")]
    output: Option<PathBuf>,
}

pub(crate) fn write(project: &Project, options: Options) -> Result<()> {
    let Options { registry, tag, output } = options;
    let registry = registry.trim_end_matches('/');
    let is_made_of = |text: &str, marks: &str| {
        !text.is_empty() && text.chars().all(|letter| letter.is_ascii_alphanumeric() || marks.contains(letter))
    };
    ensure!(is_made_of(registry, "._-:/") && !registry.contains("//"), "{registry:?} is not a host and a path");
    ensure!(is_made_of(&tag, "._-"), "{tag:?} is not an image's tag");
    let images = BINARIES.map(
        |name| json!({"name": format!("{REGISTRY}/{name}"), "newName": format!("{registry}/{name}"), "newTag": tag}),
    );

    let mut sources = vec![project.path("deploy/base/crds"), project.path("deploy/base/workflow-role")];
    for overlay in fs::read_dir(project.path("deploy/overlays"))? {
        sources.push(overlay?.path());
    }
    sources.sort();
    let output = output.unwrap_or_else(|| project.target.join("manifests"));
    fs::create_dir_all(&output).with_context(|| format!("cannot create {}", output.display()))?;
    let scratch = tempfile::tempdir()?;
    for source in sources {
        // kustomize takes only relative paths.
        let from_scratch: PathBuf = scratch.path().canonicalize()?.components().skip(1).map(|_| "..").collect();
        let kustomization = json!({"resources": [from_scratch.join(source.strip_prefix("/")?)], "images": images});
        fs::write(scratch.path().join("kustomization.yaml"), kustomization.to_string())?;
        let text = process::command("kubectl").arg("kustomize").arg(scratch.path()).read()?;
        let path = output.join(source.file_name().context("an install has no name")?).with_extension("yaml");
        fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))?;
        eprintln!("{}", path.display());
    }
    Ok(())
}
