//! Keeps apart the files of processes that would each have had a container.
//!
//! A process has no file system of its own, so the paths in its command, variables and script are *redirected*: that of a
//! volume to the volume's folder, and those of inputs and outputs, and any new name in `/tmp`, to a private folder. An
//! input or output that this text does not name must be in a program that we cannot change. That one is used where it
//! is: see [`RealPath`].

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::real::RealPath;
use super::text::{absolute_paths, is_plain};
use crate::container::{Mount, Recipe};
use crate::scratch::{Scratch, remove_all};

const TMP: &str = "/tmp";

/// The names that were in `/tmp` when the run began. They are the user's own, and are not redirected.
pub(crate) struct TmpNames(HashSet<OsString>);

impl TmpNames {
    pub(crate) fn read() -> Self {
        Self(fs::read_dir(TMP).into_iter().flatten().flatten().map(|entry| entry.file_name()).collect())
    }
}

/// What a step's containers have in common.
pub(crate) struct Site<'a> {
    pub tmp_names: &'a TmpNames,
    pub run: &'a Scratch,
    /// Where what the step has left at real paths is moved to.
    pub leavings: PathBuf,
    /// The real paths that its containers have taken so far.
    pub taken: Vec<PathBuf>,
}

/// Texts that stand for others in what a process writes, each with that other.
#[derive(Clone, Default)]
pub(crate) struct Disguises(Vec<(String, String)>);

impl Disguises {
    /// So that a step which prints a path gives what it would in a pod.
    pub(crate) fn remove(&self, text: String) -> String {
        self.0.iter().fold(text, |text, (ours, theirs)| text.replace(ours, theirs))
    }
}

pub(crate) struct Paths<'a> {
    recipe: &'a Recipe,
    tmp_names: &'a TmpNames,
    /// The private folder that stands for `/`. It is made only if something is redirected there.
    root: String,
    is_root_used: bool,
    /// What is at or under one of these goes to the private folder.
    prefixes: Vec<PathBuf>,
    /// Each mount's path, and what is put in its place. The longest come first.
    mounts: Vec<(&'a str, String)>,
    real: Vec<RealPath>,
}

impl<'a> Paths<'a> {
    /// Waits until no other step uses any of its real paths. `name` is that of its private folder.
    pub(crate) async fn prepare(recipe: &'a Recipe, site: &mut Site<'a>, name: &str) -> Result<Self> {
        let mut paths = Self {
            recipe,
            tmp_names: site.tmp_names,
            root: site.run.path.join(name).to_string_lossy().into_owned(),
            is_root_used: false,
            prefixes: Vec::new(),
            mounts: Vec::new(),
            real: Vec::new(),
        };
        for Mount { source, target, .. } in &recipe.mounts {
            paths.mounts.push((target.trim_end_matches('/'), spelling_of(source, site.run)?));
        }
        paths.mounts.sort_by_key(|(target, _)| std::cmp::Reverse(target.len()));
        for (path, is_input) in paths.plan() {
            let is_shared = site.taken.contains(&path);
            site.taken.push(path.clone());
            let leavings = (!is_shared).then(|| site.leavings.clone());
            paths.real.push(RealPath::take(site.run, path, is_input, leavings).await?);
        }
        paths.make_folders().with_context(|| format!("cannot make the step's folders in {}", paths.root))?;
        Ok(paths)
    }

    /// Decides what is private. Returns the paths that must be real, each with whether it is an input.
    fn plan(&mut self) -> Vec<(PathBuf, bool)> {
        let recipe = self.recipe;
        let inputs = recipe.inputs.iter().map(|path| (self.absolute(path), true));
        let outputs = recipe.outputs.iter().map(|path| (self.absolute(path), false));
        let mut declared: Vec<_> = inputs.chain(outputs).filter(|(path, _)| self.mount_of(path).is_none()).collect();
        declared.sort_by(|one, other| one.0.cmp(&other.0).then(other.1.cmp(&one.1)));
        // What is within an earlier one goes with it.
        declared.dedup_by(|later, first| later.0.starts_with(&first.0));
        let working_dir = recipe.working_dir.as_deref().map(Path::new);
        let missing_dir = working_dir.filter(|folder| self.mount_of(folder).is_none() && !folder.exists());
        let all = declared.iter().map(|(path, _)| path.as_path()).chain(missing_dir);
        self.prefixes = all.filter(|path| path.is_absolute()).map(|path| first_missing(path).to_owned()).collect();

        let named: Vec<_> = self.named().filter(|path| self.is_private(path)).collect();
        self.is_root_used = !named.is_empty();
        declared.retain(|(path, _)| {
            !named.iter().any(|name| path.starts_with(name) || name.starts_with(first_missing(path)))
        });
        declared
    }

    fn named(&self) -> impl Iterator<Item = &'a Path> + use<'a> {
        self.recipe.texts().flat_map(|text| absolute_paths(text).map(|span| Path::new(&text[span])))
    }

    /// The mounts that the command can know of only from a program, which then does not find them.
    pub(crate) fn unnamed_mounts(&self) -> Vec<&'a str> {
        let is_named = |target: &str| self.named().any(|path| path.starts_with(target));
        // Any machine has these two.
        let targets =
            self.mounts.iter().map(|(target, _)| *target).filter(|target| ![TMP, "/dev/shm"].contains(target));
        targets.filter(|target| !is_named(target)).collect()
    }

    fn make_folders(&self) -> std::io::Result<()> {
        if self.is_root_used {
            let parents = self.prefixes.iter().filter_map(|prefix| prefix.parent());
            parents.chain([Path::new(TMP)]).try_for_each(|folder| fs::create_dir_all(self.private(folder)))?;
            // An output's folder is in the image, unless the command makes it, which would then fail.
            if !self.recipe.texts().any(|text| text.contains("mkdir") || text.contains("makedirs")) {
                for place in self.recipe.outputs.iter().map(|output| self.place_of(output)) {
                    place
                        .parent()
                        .filter(|folder| folder.starts_with(&self.root))
                        .map_or(Ok(()), fs::create_dir_all)?;
                }
            }
        }
        match self.recipe.working_dir.as_deref().map(|folder| (folder, self.redirect(folder))) {
            Some((given, redirected)) if given != redirected => fs::create_dir_all(redirected),
            _ => Ok(()),
        }
    }

    /// It stays relative if the process runs in the user's current folder.
    fn absolute(&self, path: &str) -> PathBuf {
        Path::new(self.recipe.working_dir.as_deref().unwrap_or_default()).join(path)
    }

    fn private(&self, path: &Path) -> PathBuf {
        Path::new(&self.root).join(path.strip_prefix("/").unwrap_or(path))
    }

    fn mount_of(&self, path: &Path) -> Option<&(&'a str, String)> {
        self.mounts.iter().find(|(target, _)| path.starts_with(target))
    }

    fn is_private(&self, path: &Path) -> bool {
        let is_new = |rest: &Path| rest.iter().next().is_none_or(|name| !self.tmp_names.0.contains(name));
        let is_ours = Path::new(&self.root).ancestors().nth(2).is_some_and(|scratch| path.starts_with(scratch));
        let is_meant =
            self.prefixes.iter().any(|prefix| path.starts_with(prefix)) || path.strip_prefix(TMP).is_ok_and(is_new);
        is_meant && !is_ours && self.mount_of(path).is_none()
    }

    pub(crate) fn redirect(&self, text: &str) -> String {
        let (mut redirected, mut copied) = (String::new(), 0);
        for Range { start, end } in absolute_paths(text) {
            let path = &text[start..end];
            let (replaced, replacement) = match self.mount_of(Path::new(path)) {
                Some((target, source)) if path.starts_with(target) => (target.len(), source),
                _ if self.is_private(Path::new(path)) => (0, &self.root),
                _ => continue,
            };
            redirected.extend([&text[copied..start], replacement]);
            copied = start + replaced;
        }
        redirected + &text[copied..]
    }

    pub(crate) fn disguises(&self) -> Disguises {
        let mounts = self.mounts.iter().map(|(target, source)| (source.clone(), (*target).to_owned()));
        let mut all: Vec<_> = mounts.chain(self.is_root_used.then(|| (self.root.clone(), String::new()))).collect();
        all.sort_by_key(|(ours, _)| std::cmp::Reverse(ours.len()));
        Disguises(all)
    }

    pub(crate) fn is_redirecting(&self) -> bool {
        self.is_root_used
    }

    fn real_around(&self, path: &Path) -> Option<&RealPath> {
        self.real.iter().find(|real| path.starts_with(&real.declared))
    }

    /// Where the process finds an input, or leaves an output.
    pub(crate) fn place_of(&self, path: &str) -> PathBuf {
        let path = self.absolute(path);
        match self.mount_of(&path) {
            Some((target, source)) => Path::new(source)
                .components()
                .chain(path.components().skip(Path::new(target).components().count()))
                .collect(),
            None if self.real_around(&path).is_some() => path,
            None => self.private(&path),
        }
    }

    pub(crate) fn note_delivery(&self) {
        self.real.iter().for_each(RealPath::note_delivery);
    }

    /// An output, unless it is missing, or was there before the step and has not changed.
    pub(crate) fn find(&self, path: &str) -> Option<PathBuf> {
        let place = self.place_of(path);
        (place.exists() && !self.real_around(&place).is_some_and(RealPath::is_stale)).then_some(place)
    }
}

impl Drop for Paths<'_> {
    fn drop(&mut self) {
        if self.is_root_used {
            remove_all(Path::new(&self.root));
        }
    }
}

/// A path to the folder that can go into a shell's text without quotes. It is the same for every step. If it takes a
/// link, that is above the folder where it can be, since `find` and `tar` do not follow one that they are given.
fn spelling_of(folder: &Path, run: &Scratch) -> Result<String> {
    let odd = folder.ancestors().find(|ancestor| !is_plain(ancestor.file_name().unwrap_or_default()));
    let spelling = match odd {
        Some(odd) => run.link_to(odd)?.components().chain(folder.strip_prefix(odd)?.components()).collect(),
        None => folder.to_owned(),
    };
    Ok(spelling.to_string_lossy().into_owned())
}

/// The outermost folder around the path that this machine lacks, or else the path itself.
fn first_missing(path: &Path) -> &Path {
    path.ancestors()
        .skip(1)
        .take_while(|folder| !folder.as_os_str().is_empty() && !folder.exists())
        .last()
        .unwrap_or(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_volumes_declared_paths_and_new_names_in_tmp_are_redirected() {
        let paths = Paths {
            recipe: &Recipe::default(),
            tmp_names: &TmpNames(HashSet::from(["mine".into(), "out".into()])),
            root: "/R/run/1".into(),
            is_root_used: false,
            prefixes: vec!["/tmp/out".into(), "/work".into()],
            mounts: vec![("/work/v/cache", "/C".into()), ("/work/v", "/V".into())],
            real: Vec::new(),
        };
        for (text, redirected) in [
            ("cat /work/a >/tmp/out; cd /tmp", "cat /R/run/1/work/a >/R/run/1/tmp/out; cd /R/run/1/tmp"),
            ("--to=/tmp/new-$i f'/tmp/{n}'", "--to=/R/run/1/tmp/new-$i f'/R/run/1/tmp/{n}'"),
            ("find ${D:-/work/v} /work/v/cache/a.", "find ${D:-/V} /C/a."),
        ] {
            assert_eq!(paths.redirect(text), redirected);
        }
        for text in [
            "/tmp/mine/a /workshop /tmpfs a/work p!/work",
            "$HOME/tmp \"$dir\"/tmp $(pwd)/work",
            "http://work/tmp / base + \"/work/items\"",
        ] {
            assert_eq!(paths.redirect(text), text);
        }
    }
}
