//! Runs a container's command as a process of this machine, and ignores its image.

mod groups;
mod paths;
mod real;
mod text;

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, kill_process_group, waitid};
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System, UpdateKind};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::{Child, Command};

pub(crate) use self::paths::{Disguises, Paths, Site, TmpNames};
pub(crate) use self::text::{is_plain, words};
use crate::container::{Exit, Recipe, start_failure};
use crate::log::{Log, Stream};
use crate::scratch::Scratch;

/// Its value is the ID of the run. Processes inherit it, which is how those that outlive their step are found.
const RUN_VARIABLE: &str = "ARGOSY_RUN";
/// How long a process that has left the command's group may keep its output open.
const LINGER: Duration = Duration::from_millis(100);
/// How long a command may be silent before we look whether the kernel has stopped it.
const STALL_CHECK: Duration = Duration::from_secs(1);
/// How many reads may follow the end of the command. They hold more than any pipe does.
const LAST_READS: usize = 1024;
const CHUNK: usize = 16 << 10;

pub(crate) struct Process<'a> {
    recipe: &'a Recipe,
    run: &'a Scratch,
    pub paths: Paths<'a>,
    child: Mutex<Option<Child>>,
    /// The command's process group, for as long as it runs.
    group: Mutex<Option<Pid>>,
}

impl<'a> Process<'a> {
    pub(crate) fn new(recipe: &'a Recipe, run: &'a Scratch, paths: Paths<'a>) -> Result<Self> {
        ensure!(
            !recipe.command.is_empty(),
            "container '{}' has no command, and --host cannot take one from its image",
            recipe.name
        );
        Ok(Self { recipe, run, paths, child: Mutex::default(), group: Mutex::default() })
    }

    fn command<'w>(&self, words: impl IntoIterator<Item = &'w String>) -> Command {
        let mut words = words.into_iter().map(|word| self.paths.redirect(word));
        let mut command = Command::new(words.next().unwrap_or_default());
        command.args(words).env(RUN_VARIABLE, &self.run.id);
        for (name, value) in &self.recipe.variables {
            let is_secret = self.recipe.secret_variables.contains(name);
            command.env(name, if is_secret { value.clone() } else { self.paths.redirect(value) });
        }
        if let Some(folder) = &self.recipe.working_dir {
            command.current_dir(self.paths.redirect(folder));
        }
        command
    }

    pub(crate) fn start(&self) -> Result<()> {
        let Recipe { command: program, args, is_shell, .. } = self.recipe;
        let mut command = self.command(program.iter().chain(args));
        if !is_shell {
            // In a group of its own it does not get the terminal's Ctrl-C, and can be stopped with all that it starts.
            command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        }
        let child = command.spawn().map_err(|error| anyhow!(start_failure(&program[0], &error.to_string())))?;
        let group = child.id().and_then(|id| Pid::from_raw(id.cast_signed()));
        *self.group.lock().unwrap_or_else(PoisonError::into_inner) = group;
        *self.child.lock().unwrap_or_else(PoisonError::into_inner) = Some(child);
        if let Some(leader) = group {
            groups::record(self.run, leader).context("cannot record the step's process")?;
        }
        Ok(())
    }

    pub(crate) async fn wait(&self, log: &mut Log) -> Result<Exit> {
        let child = self.child.lock().unwrap_or_else(PoisonError::into_inner).take();
        let mut child = child.context("the command has not been started")?;
        let (mut output, mut errors) = (child.stdout.take(), child.stderr.take());
        let (mut output_chunk, mut error_chunk) = (Vec::with_capacity(CHUNK), Vec::with_capacity(CHUNK));
        let mut status = None;
        let (mut last_reads, mut message) = (0, String::new());
        while status.is_none() || (output.is_some() || errors.is_some()) && last_reads < LAST_READS {
            last_reads += usize::from(status.is_some());
            tokio::select! {
                () = read(&mut output, &mut output_chunk), if output.is_some() => {}
                () = read(&mut errors, &mut error_chunk), if errors.is_some() => {}
                ended = child.wait(), if status.is_none() => {
                    status = Some(ended?);
                    // As in a container, what the command has started ends with it.
                    self.kill_group();
                }
                () = async { tokio::time::sleep(LINGER).await }, if status.is_some() => break,
                () = async { tokio::time::sleep(STALL_CHECK).await }, if status.is_none() => {
                    if self.wants_terminal() {
                        message = "the command tried to use the terminal, which no step has".to_owned();
                        self.stop(true);
                    }
                }
            }
            for (stream, chunk) in [(Stream::Output, &mut output_chunk), (Stream::Errors, &mut error_chunk)] {
                if !chunk.is_empty() {
                    log.write(stream, chunk).await;
                    chunk.clear();
                }
            }
        }
        let code = status.and_then(|status| status.code().or(status.signal().map(|signal| 128 + signal)));
        Ok(Exit { code: code.unwrap_or(-1), message, ..Exit::default() })
    }

    pub(crate) fn stop(&self, is_forced: bool) {
        if let Some(group) = *self.group.lock().unwrap_or_else(PoisonError::into_inner) {
            // A shell is in our own group, and ignores SIGTERM.
            let _ = match self.recipe.is_shell {
                true => kill_process(group, Signal::KILL),
                false => kill_process_group(group, if is_forced { Signal::KILL } else { Signal::TERM }),
            };
        }
    }

    /// The kernel stops a background group that does, as for a password.
    fn wants_terminal(&self) -> bool {
        let Some(leader) = *self.group.lock().unwrap_or_else(PoisonError::into_inner) else { return false };
        let state = waitid(WaitId::Pid(leader), WaitIdOptions::STOPPED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT);
        let signal = state.ok().flatten().and_then(|state| state.stopping_signal());
        [Signal::TTIN, Signal::TTOU].iter().any(|known| signal == Some(known.as_raw()))
    }

    fn kill_group(&self) {
        self.stop(true);
        *self.group.lock().unwrap_or_else(PoisonError::into_inner) = None;
    }

    pub(crate) async fn passes(&self, words: &[String]) -> Result<bool> {
        let mut command = self.command(words);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0).kill_on_drop(true);
        Ok(command.status().await?.success())
    }
}

impl Drop for Process<'_> {
    fn drop(&mut self) {
        self.kill_group();
    }
}

/// Takes the pipe away at its end.
async fn read(pipe: &mut Option<impl AsyncRead + Unpin>, chunk: &mut Vec<u8>) {
    if let Some(open) = pipe
        && open.read_buf(chunk).await.unwrap_or(0) == 0
    {
        *pipe = None;
    }
}

/// Kills the processes that a run has left, and removes the inputs that it had put at real paths.
pub(crate) fn clear(run: &Scratch) {
    let mark = OsString::from(format!("{RUN_VARIABLE}={}", run.id));
    let wanted = ProcessRefreshKind::nothing().without_tasks().with_environ(UpdateKind::Always);
    if let Ok(mut system) = System::new() {
        let _ = system.refresh_processes_specifics(ProcessesToUpdate::All, true, wanted);
        let leaders = groups::Leaders::of(run);
        for (id, process) in system.processes() {
            if !process.environ().contains(&mark) && !leaders.has(id.as_u32(), process.start_time()) {
                continue;
            }
            // If it leads a group, that has the processes which have cleared their variables too.
            if let Some(group) = Pid::from_raw(id.as_u32().cast_signed()) {
                let _ = kill_process_group(group, Signal::KILL);
            }
            process.kill();
        }
    }
    real::clear(run);
}
