//! Starts and stops the real servers.

use std::fs::File;
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, fs};

use crate::pod::Pod;

fn folder() -> PathBuf {
    let cache = env::var("XDG_CACHE_HOME").or_else(|_| env::var("HOME").map(|home| home + "/.cache")).unwrap();
    PathBuf::from(env::var("LAB_TOOLS").unwrap_or(cache + "/argosy-lab")).join("servers")
}

/// A file of the installed servers.
pub(crate) fn installed(name: &str) -> PathBuf {
    let path = folder().join(name);
    assert!(path.exists(), "there is no {}: run `cargo xtask test unit` or `e2e/install servers`", path.display());
    path
}

/// The `PATH`, with the installed programs after the machine's own.
pub(crate) fn path() -> String {
    format!("{}:{}", env::var("PATH").unwrap(), folder().join("conda/bin").display())
}

pub(crate) fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

pub(crate) struct Server(Child);

impl Server {
    /// Returns once the server has written `sign`, with all that it has written.
    pub(crate) async fn start(pod: &Pod, command: &mut Command, sign: &str) -> (Self, String) {
        let log = pod.path("server.log");
        let output = File::create(&log).unwrap();
        command.env("PATH", path()).env("HOME", pod.path("")).current_dir(pod.path(""));
        command.stdin(Stdio::null()).stdout(output.try_clone().unwrap()).stderr(output);
        let mut server = Self(command.spawn().unwrap());
        for _ in 0..6000 {
            let written = fs::read_to_string(&log).unwrap();
            if written.contains(sign) {
                return (server, written);
            }
            assert!(server.0.try_wait().unwrap().is_none(), "{command:?} has ended: {written}");
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        panic!("{command:?} did not start: {}", fs::read_to_string(&log).unwrap());
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
