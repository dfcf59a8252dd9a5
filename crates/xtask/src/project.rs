//! Where the checkout, its build output and its tools are.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::process::{self, Run};

pub(crate) struct Project {
    pub(crate) root: PathBuf,
    /// Cargo's target directory, wherever `CARGO_TARGET_DIR` or its configuration puts it.
    pub(crate) target: PathBuf,
}

impl Project {
    pub(crate) fn locate() -> Result<Self> {
        let metadata = cargo().args(["metadata", "--no-deps", "--format-version=1"]).read()?;
        let metadata: Value = serde_json::from_str(&metadata).context("cannot read cargo's metadata")?;
        let path = |key: &str| metadata[key].as_str().map(PathBuf::from).context(format!("cargo reports no {key}"));
        Ok(Self { root: path("workspace_root")?, target: path("target_directory")? })
    }

    pub(crate) fn path(&self, relative: &str) -> PathBuf {
        self.root.join(relative)
    }

    /// The names of the crates' folders of tests.
    pub(crate) fn test_targets(&self) -> Result<std::collections::BTreeSet<String>> {
        let metadata = cargo().args(["metadata", "--no-deps", "--format-version=1"]).read()?;
        let metadata: Value = serde_json::from_str(&metadata)?;
        let packages = metadata["packages"].as_array().into_iter().flatten();
        let targets = packages.filter_map(|package| package["targets"].as_array()).flatten();
        let tests = targets.filter(|target| target["kind"][0] == "test");
        Ok(tests.filter_map(|test| Some(test["name"].as_str()?.to_owned())).collect())
    }

    /// A program that `install("python")` or `install("lint")` provides.
    pub(crate) fn python_tool(&self, name: &str) -> PathBuf {
        self.target.join("venv/bin").join(name)
    }

    /// Installs one group of `e2e/install`, unless it is there.
    pub(crate) fn install(&self, group: &str) -> Result<()> {
        process::command(self.path("e2e/install")).arg(group).arg(self.target.join("venv")).run()
    }
}

pub(crate) fn cargo() -> Command {
    process::command(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()))
}
