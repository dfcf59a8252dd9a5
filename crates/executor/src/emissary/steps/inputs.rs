//! Copies a step's input artifacts to the paths where a pod would mount them.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::{fs, io};

use argosy_core::layout::path;
use argosy_core::worker::Name;
use argosy_inpod::Files;

/// An error says why only a mount can put an input there.
pub(super) fn place(files: &Files, inputs: &[(Name, Name)]) -> Result<(), String> {
    for (name, path) in inputs {
        place_one(&files.under(path::INPUT_ARTIFACTS, name), &files.at(path))
            .map_err(|error| format!("its input {name} cannot be copied to {path}: {error}"))?;
    }
    Ok(())
}

fn place_one(source: &Path, target: &Path) -> io::Result<()> {
    fs::create_dir_all(target.parent().unwrap_or(target))?;
    // A kubelet mounts an empty folder for an optional input that is missing.
    let is_folder = source.is_dir() || !source.exists();
    match fs::symlink_metadata(target) {
        Err(_) if source.exists() => copy(source, target),
        Err(_) => fs::create_dir(target),
        // Such as the `workingDir`, which the runtime has made.
        Ok(found) if is_folder && found.is_dir() && fs::read_dir(target)?.next().is_none() => {
            if source.exists() {
                copy_entries(source, target)
            } else {
                Ok(())
            }
        }
        Ok(_) => Err(io::Error::other("the image has that path")),
    }
}

/// Keeps modes, times and links, as a mount would show them.
fn copy(source: &Path, target: &Path) -> io::Result<()> {
    let metadata = fs::symlink_metadata(source)?;
    if metadata.is_symlink() {
        return symlink(fs::read_link(source)?, target);
    }
    if metadata.is_dir() {
        fs::create_dir(target)?;
        copy_entries(source, target)?;
    } else {
        fs::copy(source, target)?;
    }
    fs::File::open(target)?.set_modified(metadata.modified()?)?;
    fs::set_permissions(target, metadata.permissions())
}

fn copy_entries(source: &Path, target: &Path) -> io::Result<()> {
    fs::read_dir(source)?.try_for_each(|entry| {
        let entry = entry?;
        copy(&entry.path(), &target.join(entry.file_name()))
    })
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn an_input_keeps_its_modes_and_links_and_replaces_nothing() {
        let root = tempfile::tempdir().unwrap();
        let at = |path: &str| root.path().join(path);
        fs::create_dir_all(at("staged/inner")).unwrap();
        fs::write(at("staged/inner/key"), "secret").unwrap();
        fs::set_permissions(at("staged/inner/key"), fs::Permissions::from_mode(0o600)).unwrap();
        symlink("inner/key", at("staged/link")).unwrap();
        fs::create_dir(at("empty")).unwrap();
        for target in ["new/folder", "empty"] {
            place_one(&at("staged"), &at(target)).unwrap();
            assert_eq!(fs::read_link(at(target).join("link")).unwrap(), Path::new("inner/key"));
            assert_eq!(fs::metadata(at(target).join("link")).unwrap().permissions().mode() & 0o777, 0o600);
        }
        assert_eq!(place_one(&at("staged"), &at("empty")).unwrap_err().to_string(), "the image has that path");
        place_one(&at("missing"), &at("optional")).unwrap();
        assert!(at("optional").is_dir());
    }
}
