//! The first process of a worker's main container. It runs one step after another, each as the emissary would in a
//! pod of its own, and removes what each has left.

mod inputs;
mod leftovers;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Instant;
use std::{fs, io};

use argosy_core::CommandEnd;
use argosy_core::layout::{container, path};
use argosy_core::worker::{LogMark, Step};
use argosy_inpod::link::{self, Cleaned, Link, Request};
use argosy_inpod::{ContainerFolder, Files, KILLED};
use argosy_work::variables::expand;
use rustix::process::{self, DumpableBehavior, Pid, Signal, WaitOptions};

use self::leftovers::Leftovers;
use super::child::UserCommand;
use super::signals::Signals;
use super::{Error, artifacts, fail, outputs};

/// As much of a termination message as a kubelet keeps.
const MESSAGE_BYTES: u64 = 4096;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// A mount that is emptied after each step
    #[arg(long, value_name = "PATH")]
    scratch: Vec<PathBuf>,
    /// A mount that keeps its files
    #[arg(long, value_name = "PATH")]
    keep: Vec<PathBuf>,
    /// The container has `envFrom`, so a step's `$(NAME)` may name any of its variables
    #[arg(long)]
    has_env_from: bool,
}

struct Main<'a> {
    files: &'a Files,
    folder: ContainerFolder,
    signals: Signals,
    /// Those of the container's variables that a kubelet would let any `$(NAME)` refer to.
    shared_variables: BTreeMap<String, String>,
    /// What there is to say of the last step.
    notes: Cleaned,
}

/// Returns the container's exit code.
pub(crate) fn run(files: &Files, options: &Options) -> u8 {
    files.share_with_all_users();
    serve(files, options).unwrap_or_else(|error| fail(files, &error))
}

fn serve(files: &Files, options: &Options) -> Result<u8, Error> {
    // Any other process would kill and delete far more than a step's own.
    if !process::getpid().is_init() {
        return Err(Error::NotFirstProcess);
    }
    // Steps run as this process's user, and must not read its memory or use its socket.
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable).map_err(|error| Error::Watch(error.into()))?;
    // Only within one stream does the log keep the order of a step's lines and the marks around them.
    rustix::stdio::dup2_stderr(io::stdout()).map_err(|error| Error::Watch(error.into()))?;
    let folder = ContainerFolder::open(files, container::MAIN)?;
    let mut signals = Signals::new(folder.clone()).map_err(Error::Watch)?;
    signals.watch(&files.at(path::SHARED));
    let mut link = Link::new(signals.wait_for(None, || UnixStream::connect(link::address(files)).ok())?);
    let Ok(Request::<Box<Step>>::Clean) = link.receive() else { return Ok(0) };
    let mut leftovers = Leftovers::watch(&options.scratch, &options.keep);
    let is_shared = |name: &str| options.has_env_from || name.contains("_SERVICE_") || name.contains("_PORT");
    let variables =
        std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    let shared_variables = variables.filter(|(name, _)| is_shared(name)).collect();
    let mut main = Main { files, folder, signals, shared_variables, notes: Cleaned::default() };
    link.send(&Cleaned::default()).map_err(Error::Watch)?;
    while let Ok(request) = link.receive::<Request>() {
        match request {
            Request::Run(step) => {
                // Only the container's own end shows whether the kernel has killed for lack of memory.
                if main.run(&step)? == KILLED {
                    return Ok(KILLED);
                }
            }
            Request::Clean => {
                let mut notes = std::mem::take(&mut main.notes);
                if main.signals.is_stopping() {
                    // The signal may have been meant for the container.
                    link.send(&notes).map_err(Error::Watch)?;
                    return Ok(0);
                }
                notes.residue = leftovers.remove().err();
                link.send(&notes).map_err(Error::Watch)?;
            }
        }
    }
    Ok(0)
}

impl Main<'_> {
    fn run(&mut self, step: &Step) -> Result<u8, Error> {
        let _lock = self.folder.mark_started()?;
        let id = &step.header.id;
        let mark = |is_beginning| println!("{}", LogMark { workflow: &id.workflow, node: &id.node, is_beginning });
        mark(true);
        let code = self.work(step).unwrap_or_else(|error| fail(self.files, &error));
        end_other_processes();
        mark(false);
        let message_file = self.files.at(path::TERMINATION_LOG);
        let message = argosy_work::outputs::tail(&message_file, MESSAGE_BYTES).unwrap_or_default();
        if !message.is_empty() && code != KILLED {
            self.notes.message = String::from_utf8_lossy(&message).into_owned();
            fs::write(&message_file, "").map_err(Error::Watch)?;
        }
        self.folder.write_exit_code(code)?;
        Ok(code)
    }

    fn work(&mut self, step: &Step) -> Result<u8, Error> {
        let template = &step.template;
        self.notes.needs_pod = inputs::place(self.files, &step.inputs).err();
        // A signal may have come while no step ran.
        self.signals.receive(Some(Instant::now()));
        if self.notes.needs_pod.is_some() || self.signals.is_stopping() {
            self.folder.end_command(CommandEnd::Interrupted);
            self.folder.prevent_command();
        }
        argosy_inpod::write_script(self.files, template)?;
        if !self.folder.begin_command() {
            return Err(Error::Stopped(Signal::TERM));
        }
        let (command, variables) = self.expanded(step);
        let captured = (step.captures_result || template.archives_logs()).then(|| self.folder.clone());
        let code = UserCommand { command: &command, variables, captured, serves: Vec::new() }.run(&mut self.signals);
        self.folder.end_command(CommandEnd::Ended);
        let code = code?;
        outputs::save(self.files, template).map_err(Error::Output)?;
        artifacts::pack_outputs(self.files, template)?;
        Ok(code)
    }

    /// The command and its variables, as a kubelet would have given them to a container.
    fn expanded(&self, step: &Step) -> (Vec<OsString>, Vec<(String, String)>) {
        let (mut known, mut variables) = (self.shared_variables.clone(), Vec::new());
        for (name, value) in &step.variables {
            let value = value.as_ref().map(|text| expand(text, &known)).or_else(|| std::env::var(name).ok());
            if let Some(value) = value {
                known.insert(name.clone(), value.clone());
                variables.push((name.clone(), value));
            }
        }
        (step.command.iter().map(|word| expand(word, &known).into()).collect(), variables)
    }
}

/// Kills and reaps every process of the container but this one, however it has detached itself.
fn end_other_processes() {
    // The group 1 stands for all processes. The call fails if there is none.
    while process::kill_process_group(Pid::INIT, Signal::KILL).is_ok() {
        // Those of `kubectl exec` are not ours to reap.
        if process::wait(WaitOptions::empty()).is_err() {
            return;
        }
    }
}
