//! Keeps apart the files of processes that would each have had a container.
//!
//! A process has no file system of its own, so the paths in its command, variables and script are *redirected* to a
//! private folder: those of its volumes, inputs and outputs, and any new name in `/tmp`. An input or output that this text
//! does not name must be in a program that we cannot change. That one is used where it is: see [`RealPath`].

use std::borrow::Cow;
use std::collections::HashSet;
use std::ffi::OsString;
use std::fs;
use std::ops::Range;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::real::RealPath;
use crate::container::Recipe;
use crate::scratch::{Scratch, remove_all};

const TMP: &str = "/tmp";

/// The names that were in `/tmp` when the run began. They are the user's own, and are not redirected.
pub(crate) struct TmpNames(HashSet<OsString>);

impl TmpNames {
    pub(crate) fn read() -> Self {
        Self(fs::read_dir(TMP).into_iter().flatten().flatten().map(|entry| entry.file_name()).collect())
    }
}

pub(crate) struct Paths<'a> {
    recipe: &'a Recipe,
    tmp_names: &'a TmpNames,
    /// The private folder that stands for `/`. It is made only if something is redirected.
    root: String,
    is_used: bool,
    /// What is at or under one of these is redirected.
    prefixes: Vec<PathBuf>,
    real: Vec<RealPath>,
}

impl<'a> Paths<'a> {
    /// Waits until no other step uses any of its real paths.
    pub(crate) async fn prepare(
        recipe: &'a Recipe,
        tmp_names: &'a TmpNames,
        run: &Scratch,
        name: &str,
    ) -> Result<Self> {
        let root = run.path.join(name).to_string_lossy().into_owned();
        let mut paths = Self { recipe, tmp_names, root, is_used: false, prefixes: Vec::new(), real: Vec::new() };
        let inputs = recipe.inputs.iter().map(|path| (paths.absolute(path), true));
        let outputs = recipe.outputs.iter().map(|path| (paths.absolute(path), false));
        let mut declared: Vec<_> = inputs.chain(outputs).collect();
        declared.sort_by(|one, other| one.0.cmp(&other.0).then(other.1.cmp(&one.1)));
        declared.dedup_by(|later, first| later.0 == first.0);
        let working_dir = recipe.working_dir.as_deref().map(Path::new);
        let missing_dir = working_dir.filter(|folder| folder.is_absolute() && !folder.exists());
        let absolute = declared.iter().map(|(path, _)| path.as_path()).filter(|path| path.is_absolute());
        paths.prefixes = absolute.chain(missing_dir).map(|path| first_missing(path).to_owned()).collect();
        paths.prefixes.extend(recipe.mounts.iter().map(|mount| PathBuf::from(&mount.target)));

        let named = recipe.texts().flat_map(|text| paths.redirected_in(text).map(|span| Path::new(&text[span])));
        let named: Vec<_> = named.collect();
        paths.is_used = !named.is_empty() || !recipe.mounts.is_empty();
        for (path, is_input) in declared {
            let is_near = |name: &&Path| path.starts_with(name) || name.starts_with(first_missing(&path));
            let is_on_volume = recipe.mount_of(&path.to_string_lossy()).is_some();
            let is_within_real = paths.real.iter().any(|real| path.starts_with(&real.declared));
            if !named.iter().any(is_near) && !is_on_volume && !is_within_real {
                paths.real.push(RealPath::take(run, path, is_input).await?);
            }
        }
        if paths.is_used {
            paths.make_folders().with_context(|| format!("cannot make the step's folders in {}", paths.root))?;
        }
        Ok(paths)
    }

    fn make_folders(&self) -> std::io::Result<()> {
        fs::create_dir_all(self.private(Path::new(TMP)))?;
        let mut mounts = Vec::from_iter(&self.recipe.mounts);
        mounts.sort_by_key(|mount| mount.target.len());
        for mount in mounts {
            let link = self.private(Path::new(mount.target.trim_end_matches('/')));
            fs::create_dir_all(link.parent().unwrap_or(&link))?;
            // It may be our own empty `/tmp`, or the link of an earlier step in a volume around this one.
            let _ = fs::remove_dir(&link);
            symlink(&mount.source, &link).or_else(|error| if link.is_symlink() { Ok(()) } else { Err(error) })?;
        }
        for parent in self.prefixes.iter().filter_map(|prefix| prefix.parent()) {
            fs::create_dir_all(self.private(parent))?;
        }
        // An output's folder is in the image, unless the command makes it, which would then fail.
        if !self.recipe.texts().any(|text| text.contains("mkdir") || text.contains("makedirs")) {
            for output in &self.recipe.outputs {
                let place = self.place_of(output);
                place.parent().filter(|folder| folder.starts_with(&self.root)).map_or(Ok(()), fs::create_dir_all)?;
            }
        }
        let working_dir = self.recipe.working_dir.as_deref().map(Path::new).filter(|folder| self.redirects(folder));
        working_dir.map_or(Ok(()), |folder| fs::create_dir_all(self.private(folder)))
    }

    /// It stays relative if the process runs in the user's current folder.
    fn absolute(&self, path: &str) -> PathBuf {
        Path::new(self.recipe.working_dir.as_deref().unwrap_or_default()).join(path)
    }

    fn private(&self, path: &Path) -> PathBuf {
        Path::new(&self.root).join(path.strip_prefix("/").unwrap_or(path))
    }

    fn redirects(&self, path: &Path) -> bool {
        let is_new = |rest: &Path| rest.iter().next().is_none_or(|name| !self.tmp_names.0.contains(name));
        let is_ours = Path::new(&self.root).parent().is_some_and(|scratch| path.starts_with(scratch));
        !is_ours
            && (self.prefixes.iter().any(|prefix| path.starts_with(prefix)) || path.strip_prefix(TMP).is_ok_and(is_new))
    }

    fn redirected_in<'t>(&'t self, text: &'t str) -> impl Iterator<Item = Range<usize>> + 't {
        absolute_paths(text).filter(move |span| self.redirects(Path::new(&text[span.clone()])))
    }

    pub(crate) fn redirect(&self, text: &str) -> String {
        let (mut redirected, mut copied) = (String::new(), 0);
        for span in self.redirected_in(text) {
            redirected.extend([&text[copied..span.start], &self.root]);
            copied = span.start;
        }
        redirected + &text[copied..]
    }

    /// Takes the private folder out of the paths in a text, so that a step which prints one gives what it would in a pod.
    pub(crate) fn restore(&self, text: String) -> String {
        if self.is_used { text.replace(&self.root, "") } else { text }
    }

    pub(super) fn restore_bytes<'b>(&self, bytes: &'b [u8]) -> Cow<'b, [u8]> {
        match str::from_utf8(bytes) {
            Ok(text) if self.is_used && text.contains(&self.root) => text.replace(&self.root, "").into_bytes().into(),
            _ => bytes.into(),
        }
    }

    pub(crate) fn is_redirecting(&self) -> bool {
        self.is_used
    }

    fn real_around(&self, path: &Path) -> Option<&RealPath> {
        self.real.iter().find(|real| path.starts_with(&real.declared))
    }

    /// Where the process finds an input, or leaves an output.
    pub(crate) fn place_of(&self, path: &str) -> PathBuf {
        let path = self.absolute(path);
        if self.real_around(&path).is_some() { path } else { self.private(&path) }
    }

    pub(crate) fn note_delivery(&self) -> Result<()> {
        self.real.iter().try_for_each(RealPath::note_delivery)
    }

    /// An output, unless it is missing, or is a file that was there before the step.
    pub(crate) fn find(&self, path: &str) -> Option<PathBuf> {
        let place = self.place_of(path);
        let is_stale = self.real_around(&place).is_some_and(|real| real.declared == place && real.is_stale());
        (place.exists() && !is_stale).then_some(place)
    }
}

impl Drop for Paths<'_> {
    fn drop(&mut self) {
        if self.is_used {
            remove_all(Path::new(&self.root));
        }
    }
}

/// The outermost folder around the path that this machine lacks, or else the path itself.
fn first_missing(path: &Path) -> &Path {
    path.ancestors()
        .skip(1)
        .take_while(|folder| !folder.as_os_str().is_empty() && !folder.exists())
        .last()
        .unwrap_or(path)
}

fn is_of_path(letter: char) -> bool {
    letter.is_alphanumeric() || "/._-+@~".contains(letter)
}

/// The places in a text where an absolute path begins, each up to the first character that no plain path has.
fn absolute_paths(text: &str) -> impl Iterator<Item = Range<usize>> {
    let goes_on = |before: &str| before.ends_with(|letter| is_of_path(letter) || "})*".contains(letter));
    text.match_indices('/').filter_map(move |(start, _)| {
        let before = &text[..start];
        // In `"$HOME"/tmp` the quote closes, and in Python's `f"/tmp/{name}"` it opens.
        let is_after_closing_quote = before
            .strip_suffix(['"', '\''])
            .is_some_and(|before| goes_on(before) && goes_on(before.trim_end_matches(['f', 'r', 'b'])));
        let is_default = before.ends_with(":-");
        if goes_on(before) && !is_default || is_after_closing_quote {
            return None;
        }
        let rest = &text[start..];
        let path = rest[..rest.find(|letter| !is_of_path(letter)).unwrap_or(rest.len())].trim_end_matches('.');
        (!path.starts_with("//")).then_some(start..start + path.len())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_declared_paths_and_new_names_in_tmp_are_redirected() {
        let recipe = Recipe::default();
        let tmp_names = TmpNames(HashSet::from(["mine".into(), "out".into()]));
        let prefixes = vec!["/tmp/out".into(), "/work".into()];
        let paths = Paths {
            recipe: &recipe,
            tmp_names: &tmp_names,
            root: "/R/1".into(),
            is_used: false,
            prefixes,
            real: Vec::new(),
        };
        for (text, redirected) in [
            ("cat /work/a >/tmp/out; cd /tmp", "cat /R/1/work/a >/R/1/tmp/out; cd /R/1/tmp"),
            ("--to=/tmp/new-$i f'/tmp/{n}' ${D:-/work}", "--to=/R/1/tmp/new-$i f'/R/1/tmp/{n}' ${D:-/R/1/work}"),
            ("open('/work').", "open('/R/1/work')."),
        ] {
            assert_eq!(paths.redirect(text), redirected);
        }
        for text in ["/tmp/mine/a /workshop /tmpfs a/work", "$HOME/tmp \"$dir\"/tmp $(pwd)/work", "http://work/tmp /"] {
            assert_eq!(paths.redirect(text), text);
        }
    }
}
