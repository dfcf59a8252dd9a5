//! The `wait` container of a worker's pod. It takes [`step`]s from its [`connections`] to controllers, has `main` run
//! them, and keeps their ends in its [`state`] until they are stored. This file owns its life from start to exit.

mod connections;
mod state;
mod step;

use std::os::unix::net::UnixListener;
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use argosy_core::layout::container;
use argosy_core::worker::{MAX_STEP_BYTES, Status, StepEnd, StepHeader};
use argosy_inpod::link::{self, Cleaned, Link, Request};
use argosy_inpod::{ContainerFolder, Ending, Files, Flags, Report, Reporter, api, environment};
use futures::StreamExt;
use signal_hook::consts::SIGTERM;
use signal_hook::iterator::Signals;

use self::connections::Hub;
use self::state::{Job, State};
use self::step::Runner;
use crate::Error;
use crate::monitor::Monitor;

const TICK: Duration = Duration::from_millis(250);
/// A worker is replaced after this long, so that its image and the variables from Secrets do not get much older.
const LIFETIME: Duration = Duration::from_secs(3600);
/// How long a new worker waits for its first step, however short its retention is.
const FIRST_WAIT: Duration = Duration::from_secs(10);
/// How often it names the workflows whose steps it has held since the last time.
const REMINDER: Duration = Duration::from_secs(30);
/// How long `main` may take to remove a step's files.
const CLEAN_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a worker that leaves waits for the controllers to store its steps' ends.
const RELEASE_WAIT: Duration = Duration::from_secs(10);
/// How long it goes on answering in any case, so that a step which was on its way is refused and not lost.
const LAST_WORDS: Duration = Duration::from_secs(1);
/// The part of the grace period that is kept for writing task results.
const REPORT_MARGIN: Duration = Duration::from_secs(2);
const RESULTS_AT_ONCE: usize = 16;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// How long the worker stays without a step
    #[arg(long, default_value_t = 0)]
    retention_seconds: u64,
    /// Start no worker, but connect standard input and output to the one of the pod with this UID
    #[arg(long, value_name = "UID")]
    connect: Option<String>,
}

pub(crate) fn run(flags: &Flags, files: &Files, options: &Options) -> Result<(), Error> {
    if let Some(uid) = &options.connect {
        return connections::relay(files, uid).map_err(Error::Worker);
    }
    let (sender, jobs) = mpsc::channel();
    let hub = Hub::listen(files, sender).map_err(Error::Worker)?;
    let stopped_at = leave_on_sigterm(&hub)?;
    remind(&hub);
    let (monitor, folder) = (Monitor::new()?, ContainerFolder::open(files, container::MAIN)?);
    let main = greet_main(files).map_err(Error::Worker)?;
    let runner = Runner { files, hub: &hub, main, folder, monitor };
    let reason = serve(runner, &jobs, Duration::from_secs(options.retention_seconds));
    hub.with(State::leave);
    let grace_ends =
        || stopped_at.get().map(|moment| *moment + environment::grace_period().saturating_sub(REPORT_MARGIN));
    let left_at = Instant::now();
    let is_awaited =
        || left_at.elapsed() < if hub.with(|state| state.holds_nothing()) { LAST_WORDS } else { RELEASE_WAIT };
    while is_awaited() && grace_ends().is_none_or(|end| Instant::now() < end) {
        thread::sleep(TICK / 10);
    }
    write_task_results(flags, files, hub.with(|state| state.unreleased()))?;
    let reason = reason?.unwrap_or_default();
    tracing::info!(reason, "leaving");
    files.write_termination_message(&reason);
    Ok(())
}

/// Runs steps until it is time to leave. Returns a reason if the last step is the cause, and its log is still of use.
fn serve(mut runner: Runner<'_>, jobs: &Receiver<Job>, retention: Duration) -> Result<Option<String>, Error> {
    let (hub, started) = (runner.hub, Instant::now());
    let mut patience = retention.max(FIRST_WAIT);
    hub.with(State::become_idle);
    loop {
        let mut job = jobs.recv_timeout(TICK).ok();
        if job.is_none() {
            let has_main = runner.has_main();
            let is_leaving = hub.with(|state| {
                if state.idle_time().is_some_and(|time| time >= patience || !has_main) {
                    state.leave();
                }
                job = jobs.try_recv().ok();
                state.status() == Status::Leaving
            });
            if is_leaving && job.is_none() {
                return Ok(None);
            }
        }
        let Some(job) = job else { continue };
        let (mut end, is_reusable) = runner.run(&job)?;
        let bytes = fit(&mut end);
        let reason = match &end.residue {
            Some(residue) => Some(format!("its last step cannot be undone: {residue}")),
            None if !is_reusable => Some("its last step was cut short".to_owned()),
            None => (started.elapsed() >= LIFETIME).then(|| "it has reached its age limit".to_owned()),
        };
        hub.with(|state| {
            state.note_end(&job.step.header.id, end, bytes);
            if reason.is_some() { state.leave() } else { state.become_idle() }
        });
        if reason.is_some() {
            return Ok(reason);
        }
        patience = retention;
    }
}

/// Holds the end to the limit that a task result would have, and returns its size.
fn fit(end: &mut StepEnd) -> usize {
    let bytes = serde_json::to_vec(end).map_or(0, |json| json.len());
    let Some(outputs) = end.outputs.take_if(|_| bytes > MAX_STEP_BYTES) else { return bytes };
    let excess = outputs.excess("the API server").map(|excess| format!(": {excess}")).unwrap_or_default();
    end.output_error = Some(format!("the outputs take more than {MAX_STEP_BYTES} bytes{excess}"));
    0
}

/// Returns where the signal's time is noted. The monitor deals with a step that runs.
fn leave_on_sigterm(hub: &Arc<Hub>) -> Result<Arc<OnceLock<Instant>>, Error> {
    let mut signals = Signals::new([SIGTERM]).map_err(Error::Signals)?;
    let (hub, stopped_at) = (hub.clone(), Arc::new(OnceLock::new()));
    let noted = stopped_at.clone();
    thread::spawn(move || {
        signals.forever().next();
        noted.get_or_init(Instant::now);
        hub.with(|state| if state.status() == Status::Starting { std::process::exit(0) } else { state.leave() });
    });
    Ok(stopped_at)
}

fn remind(hub: &Arc<Hub>) {
    let hub = hub.clone();
    thread::spawn(move || {
        loop {
            thread::sleep(REMINDER);
            hub.with(|state| state.name_workflows(None, REMINDER));
        }
    });
}

/// Waits until `main` has started, and has noted its files.
fn greet_main(files: &Files) -> io::Result<Link> {
    let address = link::address(files);
    let (stream, _) = UnixListener::bind(&address)?.accept()?;
    fs::remove_file(address)?;
    let mut main = Link::new(stream);
    main.send(&Request::<()>::Clean)?;
    main.receive::<Cleaned>()?;
    main.stream().set_read_timeout(Some(CLEAN_TIMEOUT))?;
    Ok(main)
}

/// Leaves the ends that no controller has stored where a pod would have left them.
fn write_task_results(flags: &Flags, files: &Files, ends: Vec<(StepHeader, Box<StepEnd>)>) -> Result<(), Error> {
    if ends.is_empty() {
        return Ok(());
    }
    tracing::info!(steps = ends.len(), "writing task results for steps that no controller has stored");
    api::runtime().map_err(Error::Runtime)?.block_on(async {
        let client = api::client(flags, files).await.map_err(|error| Error::Connect(argosy_net::describe(&error)))?;
        let write = async |(header, end): (StepHeader, Box<StepEnd>)| {
            let StepEnd { command, exit_code, started_at, finished_at, .. } = *end;
            let report = Report {
                outputs: end.outputs.map(|outputs| *outputs),
                progress: end.progress,
                error: end.input_error.or(end.output_error.filter(|_| exit_code.is_none_or(|code| code == 0))),
                obstacle: None,
                ending: Some(Ending { exit_code, command, started_at, finished_at }),
            };
            if let Err(error) = Reporter::of_step(client.clone(), &header).write(&report).await {
                tracing::error!(%error, "cannot write a task result");
            }
        };
        futures::stream::iter(ends).for_each_concurrent(RESULTS_AT_ONCE, write).await;
        Ok(())
    })
}
