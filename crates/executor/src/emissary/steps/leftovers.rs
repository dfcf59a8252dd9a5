//! Finds what a step has left in the container, at a cost that does not grow with the image.
//!
//! Every folder that a step could change is watched with inotify. What is new in the root file system or a scratch
//! volume is removed. Any other change cannot be undone, and ends the worker.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::hash::{BuildHasher, RandomState};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use argosy_core::layout::path;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::fs::{Access, access};
use rustix::io::Errno;

/// A node's limit on watches is for each user, so other programs must be left most of it.
const SHARE_OF_WATCHES: usize = 8;
const NAMES: WatchFlags = WatchFlags::CREATE.union(WatchFlags::DELETE).union(WatchFlags::MOVE);
const IGNORED: [&str; 4] = ["/proc", "/sys", "/dev/pts", path::TERMINATION_LOG];

/// Why another step would not find the container as it first was.
type Residue = String;

pub(super) struct Leftovers(Result<Watches, Residue>);

struct Watches {
    inotify: OwnedFd,
    most: usize,
    folders: HashMap<i32, Folder>,
    /// The sorted hashes of the folders' first entries.
    originals: Vec<u64>,
    hasher: RandomState,
}

struct Folder {
    /// It is a file if one is mounted by itself, such as `/etc/hosts`.
    path: PathBuf,
    may_clean: bool,
}

/// A file system that steps may write to.
#[derive(Debug, PartialEq)]
struct Tree {
    root: PathBuf,
    events: WatchFlags,
    may_clean: bool,
}

impl Leftovers {
    pub(super) fn watch(scratch: &[PathBuf], keep: &[PathBuf]) -> Self {
        let watches = || {
            let resolved = |paths: &[PathBuf]| Vec::from_iter(paths.iter().filter_map(|path| path.canonicalize().ok()));
            let mounts = mounts(&String::from_utf8_lossy(&fs::read("/proc/self/mountinfo")?));
            let limit = fs::read_to_string("/proc/sys/fs/inotify/max_user_watches")?;
            let most = limit.trim().parse::<usize>().map_err(io::Error::other)? / SHARE_OF_WATCHES;
            let trees = trees(&mounts, &resolved(scratch), &resolved(keep));
            Watches::new(&trees, &Vec::from_iter(mounts.into_keys()), most)
        };
        Self(watches().map_err(|error: io::Error| format!("the container's files cannot be watched: {error}")))
    }

    /// No process of the step may be alive.
    pub(super) fn remove(&mut self) -> Result<(), Residue> {
        self.0.as_mut().map_err(|residue| residue.clone())?.remove_new()?;
        // Each has a heading, and then a line for each object.
        let has_objects = |kind: &&str| {
            fs::read_to_string(format!("/proc/sysvipc/{kind}")).is_ok_and(|table| table.lines().count() > 1)
        };
        let kind = ["shm", "sem", "msg"].into_iter().find(has_objects);
        kind.map_or(Ok(()), |kind| Err(format!("it has left a System V object ({kind})")))
    }
}

/// Each mount point, and whether it can be written to.
fn mounts(mountinfo: &str) -> HashMap<PathBuf, bool> {
    let mount = |line: &str| {
        let mut fields = line.split(' ').skip(4);
        let escapes = [("\\040", " "), ("\\011", "\t"), ("\\012", "\n"), ("\\134", "\\")];
        let point = escapes.iter().fold(fields.next()?.to_owned(), |text, (escape, plain)| text.replace(escape, plain));
        Some((point.into(), fields.next()?.starts_with("rw")))
    };
    mountinfo.lines().filter_map(mount).collect()
}

/// A mount that we were not told of may be anyone's, such as a claim that a webhook has added. Nothing is removed there.
fn trees(mounts: &HashMap<PathBuf, bool>, scratch: &[PathBuf], keep: &[PathBuf]) -> Vec<Tree> {
    let is_skipped = |root: &PathBuf| {
        IGNORED.iter().any(|ignored| root.starts_with(ignored)) || keep.iter().any(|kept| root.starts_with(kept))
    };
    let tree = |root: &PathBuf| {
        let changes = NAMES | WatchFlags::ATTRIB | WatchFlags::CLOSE_WRITE;
        let (events, may_clean) = match root.to_str() {
            // These begin empty, so an event for each write would only fill the queue.
            _ if scratch.contains(root) => (changes, true),
            _ if is_skipped(root) => return None,
            Some("/dev/shm" | "/dev/mqueue") => (changes, true),
            // Writing to a device is no change.
            Some("/dev") => (NAMES, true),
            _ if root.starts_with("/dev") && !root.is_dir() => return None,
            name => (changes | WatchFlags::MODIFY, name == Some("/")),
        };
        Some(Tree { root: root.clone(), events, may_clean })
    };
    mounts.iter().filter(|(_, is_writable)| **is_writable).filter_map(|(root, _)| tree(root)).collect()
}

impl Watches {
    fn new(trees: &[Tree], mount_points: &[PathBuf], most: usize) -> io::Result<Self> {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        let (folders, originals, hasher) = Default::default();
        let mut watches = Self { inotify, most, folders, originals, hasher };
        for tree in trees {
            let mut waiting = vec![tree.root.clone()];
            while let Some(folder) = waiting.pop() {
                let inner = watches.add(folder, tree)?;
                waiting.extend(inner.into_iter().filter(|inner| !mount_points.contains(inner)));
            }
        }
        watches.originals.sort_unstable();
        watches.originals.shrink_to_fit();
        Ok(watches)
    }

    /// Returns the folders inside.
    fn add(&mut self, path: PathBuf, tree: &Tree) -> io::Result<Vec<PathBuf>> {
        if self.folders.len() >= self.most {
            let most = self.most;
            return Err(io::Error::other(format!("it has over {most} folders. Set readOnlyRootFilesystem")));
        }
        let watch = match inotify::add_watch(&self.inotify, &path, tree.events | WatchFlags::DONT_FOLLOW) {
            Err(Errno::ACCESS) if access(&path, Access::WRITE_OK).is_err() => return Ok(Vec::new()),
            watch => watch.map_err(|error| io::Error::other(format!("{}: {error}", path.display())))?,
        };
        let mut inner = Vec::new();
        // Two mounts may show the same folder.
        if path.is_dir() && !self.folders.contains_key(&watch) {
            for entry in fs::read_dir(&path)? {
                let entry = entry?;
                self.originals.push(self.hasher.hash_one((watch, entry.file_name().as_bytes())));
                if entry.file_type()?.is_dir() {
                    inner.push(entry.path());
                }
            }
        }
        self.folders.entry(watch).or_insert(Folder { path, may_clean: tree.may_clean });
        Ok(inner)
    }

    fn remove_new(&mut self) -> Result<(), Residue> {
        self.new_paths()?.iter().try_for_each(|path| {
            match fs::remove_file(path).or_else(|_| fs::remove_dir_all(path)) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => {
                    Err(format!("{} cannot be removed: {error}", path.display()))
                }
                _ => Ok(()),
            }
        })
    }

    fn new_paths(&self) -> Result<BTreeSet<PathBuf>, Residue> {
        let mut buffer = [MaybeUninit::uninit(); 8192];
        let mut events = inotify::Reader::new(&self.inotify, &mut buffer);
        let mut paths = BTreeSet::new();
        loop {
            let event = match events.next() {
                Err(Errno::AGAIN) => return Ok(paths),
                event => event.map_err(|error| format!("its changes cannot be read: {error}"))?,
            };
            let folder = self.folders.get(&event.wd()).ok_or("it has made too many changes to follow")?;
            let name = event.file_name().map(|name| name.to_bytes());
            let path = name.map_or_else(|| folder.path.clone(), |name| folder.path.join(OsStr::from_bytes(name)));
            let is_original = |name| self.originals.binary_search(&self.hasher.hash_one((event.wd(), name))).is_ok();
            // Python replaces a compiled file that is stale, and makes it again if it is missing.
            let is_cache = folder.path.ends_with("__pycache__") && path.extension() == Some("pyc".as_ref());
            if !folder.may_clean || !is_cache && name.is_none_or(is_original) {
                return Err(changed(&path));
            }
            if event.events().intersects(ReadFlags::DELETE | ReadFlags::MOVED_FROM) {
                paths.remove(&path);
            } else if is_cache || event.events().intersects(ReadFlags::CREATE | ReadFlags::MOVED_TO) {
                paths.insert(path);
            }
        }
    }
}

fn changed(path: &Path) -> Residue {
    format!("it has changed {}", path.display())
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    const ALL: WatchFlags = NAMES.union(WatchFlags::ATTRIB).union(WatchFlags::CLOSE_WRITE).union(WatchFlags::MODIFY);

    fn shell(folder: &Path, script: &str) -> String {
        let output = Command::new("sh").args(["-ec", script]).current_dir(folder).output().unwrap();
        assert!(output.status.success(), "{script}");
        String::from_utf8(output.stdout).unwrap()
    }

    fn image(may_clean: bool) -> (tempfile::TempDir, Watches) {
        let root = tempfile::tempdir().unwrap();
        shell(root.path(), "mkdir -p tmp etc/deep claim __pycache__; echo 1 | tee etc/deep/file __pycache__/a.pyc");
        let tree = Tree { root: root.path().into(), events: ALL, may_clean };
        let watches = Watches::new(&[tree], &[root.path().join("claim")], 100).unwrap();
        (root, watches)
    }

    #[test]
    fn what_is_new_is_removed_each_time_and_other_mounts_are_left() {
        let (root, mut watches) = image(true);
        shell(root.path(), "echo kept > claim/data");
        let before = shell(root.path(), "find . | sort");
        for _ in 0..3 {
            let script = "echo x > tmp/out; mkdir -p new/a/b; touch new/a/b/c etc/deep/.hidden; mv tmp/out tmp/moved
                          ln -s ../claim tmp/link; mkfifo pipe; touch gone; rm gone; cat etc/deep/file";
            shell(root.path(), script);
            assert_eq!(watches.remove_new(), Ok(()));
            assert_eq!(shell(root.path(), "find . | sort"), before);
        }
    }

    #[test]
    fn any_change_to_an_original_is_named() {
        for (script, path) in [
            ("echo 2 >> etc/deep/file", "etc/deep/file"),
            ("sed -i s/1/2/ etc/deep/file", "etc/deep/file"),
            ("rm etc/deep/file", "etc/deep/file"),
            ("chmod 600 etc/deep/file", "etc/deep/file"),
            ("chmod 700 tmp", "tmp"),
            ("mv etc other", "etc"),
        ] {
            let (root, mut watches) = image(true);
            shell(root.path(), script);
            assert_eq!(watches.remove_new(), Err(changed(&root.path().join(path))), "{script}");
        }
    }

    #[test]
    fn a_compiled_python_file_that_has_changed_is_removed() {
        let (root, mut watches) = image(true);
        for _ in 0..2 {
            shell(root.path(), "echo 2 > __pycache__/a.pyc.1; mv __pycache__/a.pyc.1 __pycache__/a.pyc");
            assert_eq!(watches.remove_new(), Ok(()));
            assert_eq!(shell(root.path(), "ls __pycache__"), "");
        }
    }

    #[test]
    fn nothing_is_removed_from_an_unknown_mount() {
        let (root, mut watches) = image(false);
        shell(root.path(), "touch tmp/theirs");
        assert!(watches.remove_new().is_err());
        assert!(root.path().join("tmp/theirs").exists());
    }

    #[test]
    fn only_the_root_and_scratch_volumes_are_cleaned() {
        let line = |(point, mode)| format!("1 2 0:3 / {point} {mode},relatime - ext4 /dev/sda rw\n");
        let table = [
            ("/", "rw"),
            ("/proc/bus", "rw"),
            ("/my\\040claim", "rw"),
            ("/my\\040claim/scratch", "rw"),
            ("/injected", "rw"),
            ("/secret", "ro"),
        ];
        let mounts = mounts(&String::from_iter(table.map(line)));
        let trees = trees(&mounts, &["/my claim/scratch".into()], &["/my claim".into()]);
        let found = BTreeSet::from_iter(trees.iter().map(|tree| (tree.root.to_str().unwrap(), tree.may_clean)));
        assert_eq!(found, [("/", true), ("/injected", false), ("/my claim/scratch", true)].into());
    }
}
