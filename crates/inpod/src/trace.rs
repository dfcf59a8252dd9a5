//! Adds a container's work to its workflow's trace. Unless the container has both a `TRACEPARENT` and a collector's
//! address, nothing is set up, and each call here does nothing.

use std::cell::Cell;
use std::fmt::Display;
use std::sync::OnceLock;
use std::time::SystemTime;

use argosy_core::layout::env;
use argosy_otlp::{Context, Span, TRACEPARENT, Tracer, Variables};

use crate::environment;

/// Argo's, so that saved searches go on working.
const SERVICE: &str = "argoexec";

static TRACE: OnceLock<Trace> = OnceLock::new();

thread_local! {
    /// The span that stands in for the container's own during [`ContainerSpan::in_place_of`].
    static STAND_IN: Cell<Option<Context>> = const { Cell::new(None) };
}

struct Trace {
    tracer: Tracer,
    /// The span that this process runs under.
    parent: Context,
    container: Context,
}

/// A part of the container's work that has begun.
#[must_use]
pub struct Operation(Option<Span>);

/// The span of all that this process does.
#[must_use]
pub struct ContainerSpan(Operation);

impl ContainerSpan {
    /// For a container's first process.
    pub fn begin(name: &str) -> Self {
        let begin = |(tracer, parent)| {
            let span = container_span(name, parent);
            TRACE.set(Trace { tracer, parent, container: span.context() }).ok().map(|()| span)
        };
        Self(Operation(start().and_then(begin)))
    }

    /// For a process that the executor runs. Its operations go under the span that the executor has for the container.
    pub fn join() -> Self {
        if let Some((tracer, parent)) = start() {
            let _ = TRACE.set(Trace { tracer, parent, container: parent });
        }
        Self(Operation(None))
    }

    /// Does the work of a container that the pod lacks, under the span that it would have had.
    pub fn in_place_of<T, E: Display>(name: &str, work: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
        let span = TRACE.get().map(|trace| container_span(name, trace.parent));
        STAND_IN.set(span.as_ref().map(Span::context));
        let outcome = Operation(span).around(work);
        STAND_IN.set(None);
        outcome
    }

    /// Sends all the spans, and waits a moment for that.
    pub fn end<T>(self, outcome: &Result<T, impl Display>) {
        self.0.end(outcome);
        if let Some(trace) = TRACE.get() {
            trace.tracer.close();
        }
    }
}

impl Operation {
    pub fn begin(name: &str) -> Self {
        Self(TRACE.get().map(|trace| Span::child(name, STAND_IN.get().unwrap_or(trace.container))))
    }

    /// Begins a part of this operation.
    pub fn child(&self, name: &str) -> Self {
        Self(self.0.as_ref().map(|span| Span::child(name, span.context())))
    }

    pub fn with(self, key: &str, value: &str) -> Self {
        Self(self.0.map(|span| span.with(key, value)))
    }

    /// Does the work, and ends the operation with its outcome.
    pub fn around<T, E: Display>(self, work: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
        let outcome = work();
        self.end(&outcome);
        outcome
    }

    /// Ends the operation as a success, because its children report any failure.
    pub fn close(self) {
        self.end(&Ok::<(), &str>(()));
    }

    pub fn end<T>(self, outcome: &Result<T, impl Display>) {
        if let Some((span, Trace { tracer, .. })) = self.0.zip(TRACE.get()) {
            tracer.record(span.end(SystemTime::now(), outcome.as_ref().err().map(ToString::to_string).as_deref()));
        }
    }
}

fn container_span(name: &str, parent: Context) -> Span {
    let variable = |name| environment::text(name).unwrap_or_default();
    Span::child(name, parent)
        .with("name", &variable(env::WORKFLOW_NAME))
        .with("namespace", &variable(env::WORKFLOW_NAMESPACE))
        .with("container_name", &variable(env::CONTAINER_NAME))
}

/// Starts the tracer, and returns it with the context of the span that this process runs under.
fn start() -> Option<(Tracer, Context)> {
    let parent = Context::parse(&environment::text(TRACEPARENT)?).filter(|parent| parent.is_sampled)?;
    let tracer = Tracer::start(SERVICE, &Variables::from_environment(), |_| {});
    // The variables may be meant for the user's command, which must run whatever they say.
    Some((tracer.inspect_err(|error| tracing::warn!(%error, "not sending spans")).ok()??, parent))
}

/// The variable that puts a command's own spans under this container's.
pub fn variable() -> Option<(&'static str, String)> {
    TRACE.get().map(|trace| (TRACEPARENT, trace.container.to_string()))
}
