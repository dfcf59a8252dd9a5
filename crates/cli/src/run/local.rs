//! A run's folder as another process sees it: its status, logs and artifacts, and a way to send it orders.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use argosy_core::Artifact;
use argosy_core::layout::container::MAIN;
use argosy_core::location::Location;
use argosy_runner::{Objects, Store};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::folder::{Home, LOCK_FILE, STATUS_FILE, write_whole};
use crate::logs::source::Sink;
use crate::logs::tail::Tail;

/// Each file in it is one order.
const ORDERS: &str = "orders";
/// A command that waits for a repair of its run keeps this locked.
const REPAIRS_LOCK: &str = "repairs.lock";

#[derive(Clone)]
pub(crate) struct LocalRun {
    pub id: String,
    path: PathBuf,
    home: Home,
}

/// What the page asks of the process that has the run.
#[derive(Serialize, Deserialize)]
pub(crate) enum Order {
    Resume { node: String, values: BTreeMap<String, String> },
    Stop { is_at_once: bool },
    Repair { skip: Vec<String>, outputs: Vec<(String, String)>, from: Vec<String>, parameters: Vec<(String, String)> },
}

impl Home {
    pub(crate) fn runs(&self) -> Vec<LocalRun> {
        let folders = fs::read_dir(self.runs_folder()).into_iter().flatten().flatten();
        folders.filter_map(|folder| self.run(folder.file_name().to_str()?)).collect()
    }

    /// `None` until the run has stored its status.
    pub(crate) fn run(&self, id: &str) -> Option<LocalRun> {
        let is_plain = Path::new(id).file_name().is_some_and(|name| name == id);
        Some(self.run_to_be(id)).filter(|run| is_plain && run.path.join(STATUS_FILE).is_file())
    }

    pub(super) fn run_to_be(&self, id: &str) -> LocalRun {
        LocalRun { id: id.to_owned(), path: self.runs_folder().join(id), home: self.clone() }
    }
}

impl LocalRun {
    /// The stored workflow, or a part of it.
    pub(crate) fn read<T: DeserializeOwned>(&self) -> Result<T> {
        let read = || anyhow::Ok(serde_json::from_slice(&fs::read(self.path.join(STATUS_FILE))?)?);
        read().with_context(|| format!("cannot read {STATUS_FILE} in {}", self.path.display()))
    }

    /// A text that changes with the status, and with whether a process has the run.
    pub(crate) fn version(&self) -> String {
        let saved = fs::metadata(self.path.join(STATUS_FILE)).and_then(|file| file.modified()).ok();
        let saved = saved.and_then(|saved| jiff::Timestamp::try_from(saved).ok()).unwrap_or_default();
        format!("{}{}{}", saved.as_nanosecond(), u8::from(self.is_going()), u8::from(self.takes_repairs()))
    }

    pub(crate) fn is_going(&self) -> bool {
        self.is_locked(LOCK_FILE)
    }

    pub(crate) fn takes_repairs(&self) -> bool {
        self.is_locked(REPAIRS_LOCK)
    }

    fn is_locked(&self, name: &str) -> bool {
        File::open(self.path.join(name)).is_ok_and(|file| file.try_lock_shared().is_err())
    }

    /// Repairs are taken for as long as the result is kept.
    pub(super) fn offer_repairs(&self) -> Result<File> {
        let file = File::create(self.path.join(REPAIRS_LOCK))?;
        file.lock()?;
        Ok(file)
    }

    pub(crate) fn send(&self, order: &Order) -> Result<()> {
        let is_heard = if matches!(order, Order::Repair { .. }) { self.takes_repairs() } else { self.is_going() };
        ensure!(is_heard, "the command that had this run has ended");
        let name = format!("{}.json", jiff::Timestamp::now().as_nanosecond());
        write_whole(&self.path.join(ORDERS).join(name), &serde_json::to_vec(order)?)
    }

    /// The orders that have come, the oldest first.
    pub(super) fn take_orders(&self) -> Vec<Order> {
        let files = fs::read_dir(self.path.join(ORDERS)).into_iter().flatten().flatten().map(|file| file.path());
        let mut files = Vec::from_iter(files.filter(|path| path.extension().is_some_and(|it| it == "json")));
        files.sort();
        let take = |path: &PathBuf| {
            serde_json::from_slice(&fs::read(path).and_then(|json| fs::remove_file(path).map(|()| json)).ok()?).ok()
        };
        files.iter().filter_map(take).collect()
    }

    /// The last lines of a container's log that have `search` in them.
    /// The last lines of the main container's log.
    pub(crate) fn tail(&self, pod: &str, lines: usize) -> io::Result<Tail> {
        let mut tail = Tail::new(lines, "");
        self.read_log(&mut tail, pod, MAIN)?;
        Ok(tail)
    }

    pub(crate) fn read_log(&self, sink: &mut impl Sink, pod: &str, container: &str) -> io::Result<()> {
        match File::open(argosy_runner::log_path(&self.path, pod, Some(container).filter(|name| *name != MAIN))) {
            // The file is made at the first output.
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            file => sink.replace(file?),
        }
    }

    /// Puts an artifact in `folder`, and says where. The Secrets of a real store are not kept with a run.
    pub(crate) async fn load(&self, location: Location, artifact: &Artifact, folder: &Path) -> Result<PathBuf> {
        let store = Store::open(&Objects::default(), [location.clone()], None, Some(&self.home.artifacts()), folder)?;
        crate::logs::load_from(&store, location, artifact, folder).await
    }
}
