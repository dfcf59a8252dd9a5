//! One run of the user's command: starting it, signalling it, and reaping it and every orphan.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use argosy_inpod::{ContainerFolder, FileError, environment, trace};
use rustix::process::{self, Pid, Signal, WaitOptions};

use super::Error;
use super::capture::Capture;
use super::signals::Signals;

pub(super) struct UserCommand<'a> {
    /// The program and its arguments.
    pub command: &'a [OsString],
    /// Besides those of this process.
    pub variables: Vec<(String, String)>,
    /// Where to keep a copy of the output.
    pub captured: Option<ContainerFolder>,
    /// For a sidecar, the main containers. It is stopped when they have all ended.
    pub serves: Vec<ContainerFolder>,
}

/// How far a sidecar is from being stopped.
enum Shutdown {
    NotYet,
    KillAt(Instant),
    Killed,
}

impl UserCommand<'_> {
    pub(super) fn run(&self, signals: &mut Signals) -> Result<u8, Error> {
        let program = self.command.first().cloned().unwrap_or_default();
        let mut command = Command::new(&program);
        // In a group of its own, a shell's children get the signals that the shell would not pass on.
        command.args(self.command.iter().skip(1)).process_group(0).envs(trace::variable());
        command.envs(self.variables.iter().cloned());
        let capture = self.captured.as_ref().map(|folder| Capture::attach(folder, &mut command));
        let capture = capture.transpose().map_err(Error::Start)?;
        // Orphans go to process 1, which is not us if the pod shares its process namespace.
        if let Err(error) = process::set_child_subreaper(Some(process::getpid())) {
            tracing::debug!(%error, "cannot adopt orphans");
        }
        let child = command.spawn().map(|child| Pid::from_child(&child));
        // The command holds the writing ends of the captured pipes, which would otherwise never close.
        drop(command);
        let code = child.map_err(|error| not_started(Path::new(&program), error)).and_then(|child| {
            give_terminal(child);
            self.supervise(child, signals).map_err(Error::Watch)
        });
        let copied = capture.map(Capture::finish).transpose();
        let code = code?;
        tracing::debug!(code, "sub-process exited");
        copied?;
        Ok(code)
    }

    fn supervise(&self, child: Pid, signals: &mut Signals) -> io::Result<u8> {
        let mut shutdown = Shutdown::NotYet;
        loop {
            if let Some(code) = reap(child)? {
                return Ok(code);
            }
            match shutdown {
                Shutdown::NotYet if self.has_nobody_to_serve() => {
                    signals.mark_stopping();
                    signal(child, Signal::TERM);
                    shutdown = Shutdown::KillAt(Instant::now() + environment::grace_period());
                }
                Shutdown::KillAt(time) if Instant::now() >= time => {
                    signal(child, Signal::KILL);
                    shutdown = Shutdown::Killed;
                }
                _ => {}
            }
            let wake = if let Shutdown::KillAt(time) = shutdown { Some(time) } else { None };
            for each in signals.receive(wake) {
                signal(child, each);
            }
        }
    }

    fn has_nobody_to_serve(&self) -> bool {
        !self.serves.is_empty() && self.serves.iter().all(|main| main.exit_code().is_some())
    }
}

/// The exit code that shells give a process that this signal has ended.
pub(super) fn exit_code_of(signal: i32) -> u8 {
    u8::try_from(128 + signal).unwrap_or(u8::MAX)
}

/// Reaps the processes that have ended, and gives the exit code of `child` if it is one of them.
fn reap(child: Pid) -> io::Result<Option<u8>> {
    while let Some((ended, status)) = process::wait(WaitOptions::NOHANG)? {
        if ended == child {
            let code = status.exit_status().and_then(|code| u8::try_from(code).ok());
            return Ok(Some(code.or(status.terminating_signal().map(exit_code_of)).unwrap_or(u8::MAX)));
        }
    }
    Ok(None)
}

fn signal(child: Pid, signal: Signal) {
    let sent = process::kill_process_group(child, signal).or_else(|_| process::kill_process(child, signal));
    tracing::debug!(?signal, ?sent, "signalled the command");
}

/// With `tty: true`, only the foreground group may read. The command is woken in case it has tried already.
fn give_terminal(child: Pid) {
    if io::stdin().is_terminal() && rustix::termios::tcsetpgrp(io::stdin(), child).is_ok() {
        signal(child, Signal::CONT);
    }
}

fn not_started(program: &Path, error: io::Error) -> Error {
    // A program that is there is also "not found" when its interpreter or loader is missing.
    if error.kind() != io::ErrorKind::NotFound || program.is_file() {
        return Error::Start(FileError::at("fork/exec", program)(error));
    }
    let name = program.display().to_string();
    let reason = if name.contains('/') {
        FileError::at("stat", program)(error).to_string()
    } else {
        "executable file not found in $PATH".to_owned()
    };
    Error::NotFound { name, reason }
}
