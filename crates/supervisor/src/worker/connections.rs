//! The worker's connections to controllers. A controller runs [`relay`] in this container through the API server's
//! `exec`, so the worker opens no port and needs no rights. The socket is in a folder that `main` does not have.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use argosy_core::layout::env;
use argosy_core::sync::lock;
use argosy_inpod::link::Link;
use argosy_inpod::{Files, environment};

use super::state::{ConnectionId, Job, State};

/// A controller sends something every few seconds.
const SILENCE: Duration = Duration::from_secs(30);
/// A controller that reads nothing holds up the others for this long, once.
const STALL: Duration = Duration::from_secs(5);

pub(super) struct Hub(Mutex<(State, HashMap<ConnectionId, UnixStream>)>);

fn address(files: &Files) -> PathBuf {
    files.at("/tmp/controllers.sock")
}

impl Hub {
    pub(super) fn listen(files: &Files, jobs: Sender<Job>) -> io::Result<Arc<Self>> {
        let listener = UnixListener::bind(address(files))?;
        let hub = Arc::new(Self(Mutex::new((State::new(), HashMap::new()))));
        let shared = hub.clone();
        thread::spawn(move || {
            for (id, stream) in (0..).zip(listener.incoming().flatten()) {
                let (hub, jobs) = (shared.clone(), jobs.clone());
                thread::spawn(move || {
                    let ended = hub.serve(id, stream, &jobs);
                    tracing::debug!(?ended, "a controller has gone");
                    lock(&hub.0).1.remove(&id);
                });
            }
        });
        Ok(hub)
    }

    /// Changes the state, and sends what that has to say.
    pub(super) fn with<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let (state, connections) = &mut *lock(&self.0);
        let outcome = change(state);
        connections.retain(|id, stream| {
            let mut lines = Vec::new();
            for (_, news) in state.outbox.iter().filter(|(to, _)| to.is_none_or(|to| to == *id)) {
                lines.extend(serde_json::to_vec(news).unwrap_or_default());
                lines.push(b'\n');
            }
            // The controller connects again, and asks for what it has missed.
            stream.write_all(&lines).inspect_err(|_| drop(stream.shutdown(Shutdown::Both))).is_ok()
        });
        state.outbox.clear();
        outcome
    }

    fn serve(&self, id: ConnectionId, stream: UnixStream, jobs: &Sender<Job>) -> io::Result<()> {
        stream.set_read_timeout(Some(SILENCE))?;
        stream.set_write_timeout(Some(STALL))?;
        lock(&self.0).1.insert(id, stream.try_clone()?);
        self.with(|state| state.name_workflows(Some(id), Duration::ZERO));
        let mut link = Link::new(stream);
        loop {
            let order = link.receive()?;
            // The job is passed on under the lock, so that a worker which then leaves finds it.
            self.with(|state| state.obey(id, order).map(|job| jobs.send(job).is_ok()));
        }
    }
}

/// Joins standard input and output to the worker of the pod with this UID, until either ends.
pub(super) fn relay(files: &Files, pod_uid: &str) -> io::Result<()> {
    // `exec` finds a pod by its name, which the next worker may have by now.
    if environment::text(env::POD_UID).as_deref() != Some(pod_uid) {
        return Err(io::Error::other("this is another pod"));
    }
    let stream = UnixStream::connect(address(files))?;
    let inbound = stream.try_clone()?;
    thread::spawn(move || pump(io::stdin(), &inbound).or(Ok(())).and_then(|()| inbound.shutdown(Shutdown::Both)));
    pump(&stream, io::stdout())
}

/// `io::copy` would splice, which keeps a pipe locked against its other end while it waits.
fn pump(mut source: impl Read, mut sink: impl Write) -> io::Result<()> {
    let mut buffer = vec![0; 32 << 10];
    loop {
        match source.read(&mut buffer)? {
            0 => return Ok(()),
            count => sink.write_all(&buffer[..count]).and_then(|()| sink.flush())?,
        }
    }
}
