//! Builds the static binaries.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::images::BINARIES;
use crate::process::{self, Run};
use crate::project::{Project, cargo};

const STATIC: &str = "-C target-feature=+crt-static";
const ARM64: &str = "aarch64-unknown-linux-gnu";

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Profile {
    /// Shares its build with the unit tests.
    Dev,
    Release,
}

impl Profile {
    pub(crate) fn new(release: bool) -> Self {
        if release { Self::Release } else { Self::Dev }
    }
}

pub(crate) fn build(profile: Profile) -> Result<()> {
    require_linux()?;
    match profile {
        Profile::Dev => build_for_tests(),
        Profile::Release => build_optimized([]),
    }
}

/// Asking for examples turns on the features of dev-dependencies, as `cargo test` does.
pub(crate) fn build_for_tests() -> Result<()> {
    workspace("build")?.args(["--bins", "--examples"]).run()
}

/// Builds these binaries, or all if none is named.
pub(crate) fn build_optimized<'a>(names: impl IntoIterator<Item = &'a str>) -> Result<()> {
    require_linux()?;
    let chosen = names.into_iter().map(|name| format!("--bin={name}"));
    workspace("build")?.args(["--release", "--exclude=argosy-xtask"]).args(chosen).run()
}

/// A cargo command over the whole workspace. All of them pass the same flags, so that each crate is compiled once.
pub(crate) fn workspace(verb: &str) -> Result<Command> {
    let mut command = cargo();
    command.args([verb, "--workspace"]);
    if cfg!(target_os = "linux") {
        let given = env::var("RUSTFLAGS").unwrap_or_default().replace(STATIC, "");
        // With --target the flags leave out build scripts and proc macros, which cannot be static.
        command.args(["--target", &host()?]).env("RUSTFLAGS", format!("{given} {STATIC}").trim());
    }
    Ok(command)
}

/// Builds a git revision unoptimized. Returns its checkout, and the folder of its programs.
pub(crate) fn older(project: &Project, revision: &str) -> Result<(PathBuf, PathBuf)> {
    let git = |folder: &Path, arguments: &[&str]| process::command("git").arg("-C").arg(folder).args(arguments).read();
    let commit = git(&project.root, &["rev-parse", "--verify", "--end-of-options", &format!("{revision}^{{commit}}")])
        .with_context(|| format!("{revision} is not a git revision"))?;
    // A repository of its own leaves the user's untouched, and keeps its build for the next run.
    git(&project.target, &["init", "--quiet", "upgrade"])?;
    let source = project.target.join("upgrade");
    git(&source, &["fetch", "--quiet", "--depth=1", &project.root.to_string_lossy(), commit.trim()])?;
    git(&source, &["checkout", "--quiet", "--force", "--detach", "FETCH_HEAD"])?;
    let chosen = BINARIES.into_iter().filter(|name| *name != "argosy").map(|name| format!("--bin={name}"));
    workspace("build")?.arg("--target-dir=target").args(chosen).current_dir(&source).run()?;
    let programs = source.join("target").join(host()?).join("debug");
    Ok((source, programs))
}

/// Builds every program for ARM64, static and unoptimized. Returns a folder of scripts that start them under qemu-user.
pub(crate) fn emulated_arm64(project: &Project) -> Result<PathBuf> {
    let mut build = cargo();
    build
        .args(["build", "--workspace", "--exclude=argosy-xtask", "--bins", "--target", ARM64])
        .env("RUSTFLAGS", STATIC);
    build.env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", "aarch64-linux-gnu-gcc").run()?;
    let folder = project.target.join(ARM64).join("emulated");
    fs::create_dir_all(&folder)?;
    for name in BINARIES {
        fs::write(folder.join(name), format!("#!/bin/sh\nexec qemu-aarch64 \"${{0%/*}}/../debug/{name}\" \"$@\"\n"))?;
        fs::set_permissions(folder.join(name), fs::Permissions::from_mode(0o755))?;
    }
    Ok(folder)
}

pub(crate) fn require_linux() -> Result<()> {
    ensure!(
        cfg!(target_os = "linux"),
        "the images hold Linux binaries, and this is {}: run this command in a Linux virtual machine or container \
         (WSL 2, Lima, a dev container) that has Rust and a C compiler",
        env::consts::OS
    );
    Ok(())
}

pub(crate) fn folder(project: &Project, profile: Profile) -> Result<PathBuf> {
    Ok(project.target.join(host()?).join(if profile == Profile::Release { "release" } else { "debug" }))
}

fn host() -> Result<String> {
    Ok(process::command("rustc").args(["--print", "host-tuple"]).read()?.trim().to_owned())
}
