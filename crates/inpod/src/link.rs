//! The socket between the two containers of a worker.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use argosy_core::layout::path;
use argosy_core::worker::{MAX_LINE_BYTES, Step};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Files;

/// From `wait` to `main`.
#[derive(Serialize, Deserialize)]
pub enum Request<S = Box<Step>> {
    /// Its end shows in the [`ContainerFolder`](crate::ContainerFolder), as in any pod.
    Run(S),
    /// The outputs are saved, so remove all that the step has left. The first request is one too, with no step before it.
    Clean,
}

/// The reply to [`Request::Clean`], with the fields of [`StepEnd`](argosy_core::worker::StepEnd) that only `main` knows.
#[derive(Default, Serialize, Deserialize)]
pub struct Cleaned {
    pub message: String,
    pub needs_pod: Option<String>,
    pub residue: Option<String>,
}

/// Carries a line of JSON for each message.
pub struct Link(BufReader<UnixStream>);

/// Where `wait` listens. It removes the socket before the first step, so that no step can connect.
pub fn address(files: &Files) -> PathBuf {
    files.at(path::SHARED).join("worker.sock")
}

pub fn send(mut stream: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    stream.write_all(&line)
}

impl Link {
    pub fn new(stream: UnixStream) -> Self {
        Self(BufReader::new(stream))
    }

    pub fn stream(&self) -> &UnixStream {
        self.0.get_ref()
    }

    pub fn send(&self, message: &impl Serialize) -> io::Result<()> {
        send(self.stream(), message)
    }

    /// Fails once the other side has gone.
    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let mut line = Vec::new();
        (&mut self.0).take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut line)?;
        Ok(serde_json::from_slice(&line)?)
    }
}
