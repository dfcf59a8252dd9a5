//! The connection to one worker: a command in its `wait` container, run through the API server.

use std::sync::Arc;
use std::time::Duration;

use argosy_core::layout::command::PROGRAM;
use argosy_core::layout::container;
use argosy_core::worker::{MAX_LINE_BYTES, Name, News, Order};
use argosy_runtime::Backoff;
use futures::StreamExt;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::time::{interval, timeout};
use tokio_util::codec::{FramedRead, LinesCodec};
use tokio_util::task::AbortOnDropHandle;

use super::{Workers, metrics};

const PING_INTERVAL: Duration = Duration::from_secs(5);
/// A connection that brings nothing for this long is opened again.
const SILENCE: Duration = Duration::from_secs(20);
const BACKOFF: Backoff = Backoff::doubling(Duration::from_millis(100), Duration::from_secs(5));
/// How many orders may go in one write.
const ORDERS_AT_ONCE: usize = 256;

/// Dropping it closes it.
pub(super) struct Connection {
    /// While it is open.
    orders: Option<UnboundedSender<Order>>,
    _task: AbortOnDropHandle<()>,
}

struct Peer {
    workers: Arc<Workers>,
    namespace: Arc<str>,
    uid: Name,
    pod: Name,
}

impl Connection {
    pub(super) fn keep(workers: Arc<Workers>, namespace: Arc<str>, uid: Name, pod: Name) -> Self {
        let task = tokio::spawn(Peer { workers, namespace, uid, pod }.keep_connected());
        Self { orders: None, _task: AbortOnDropHandle::new(task) }
    }

    pub(super) fn send(&self, order: Order) {
        if let Some(orders) = &self.orders {
            // It fails only as the connection ends, which the dispatcher is about to hear.
            let _ = orders.send(order);
        }
    }
}

impl Peer {
    async fn keep_connected(self) {
        let command = [PROGRAM.to_owned(), "worker".to_owned(), format!("--connect={}", self.uid)];
        let (mut backoff, client) = (BACKOFF, &self.workers.client);
        loop {
            let reason = match client.converse(&self.namespace, &self.pod, container::WAIT, &command).await {
                Ok(mut command) => {
                    let (sender, orders) = mpsc::unbounded_channel();
                    self.workers.with(&self.namespace, |it| {
                        it.connections.get_mut(&self.uid)?.orders = Some(sender);
                        it.dispatcher.note_connection(&self.uid)
                    });
                    tokio::select! {
                        () = self.read(&mut command.output, &mut backoff) => {}
                        // What the worker said last is still to be read.
                        () = async { write(&mut command.input, orders).await; std::future::pending().await } => {}
                    }
                    None
                }
                Err(error) => {
                    tracing::debug!(namespace = &*self.namespace, pod = &*self.pod, %error, "cannot connect to a worker");
                    if error.is_forbidden() {
                        self.workers
                            .with(&self.namespace, |it| it.dispatcher.note_denial(&self.uid, &error.to_string()));
                    }
                    Some(error.to_string())
                }
            };
            self.workers.with(&self.namespace, |it| it.dispatcher.note_disconnection(&self.uid, reason));
            backoff.wait().await;
        }
    }

    async fn read(&self, output: impl AsyncRead + Unpin, backoff: &mut Backoff) {
        let mut lines = FramedRead::new(output, LinesCodec::new_with_max_length(MAX_LINE_BYTES));
        while let Ok(Some(Ok(line))) = timeout(SILENCE, lines.next()).await {
            let news = match serde_json::from_str(&line) {
                Ok(news) => news,
                // The error may quote a step's output.
                Err(_) => {
                    return tracing::warn!(namespace = &*self.namespace, pod = &*self.pod, "cannot read a worker");
                }
            };
            if matches!(news, News::Ended(..)) {
                metrics::STEPS.with_label_values(&[&*self.namespace]).inc();
            }
            backoff.reset();
            self.workers.with(&self.namespace, |it| it.dispatcher.hear(&self.uid, news));
        }
    }
}

/// Returns once a write has failed.
async fn write(mut input: impl AsyncWrite + Unpin, mut orders: UnboundedReceiver<Order>) -> Option<()> {
    let (mut pings, mut due) = (interval(PING_INTERVAL), Vec::new());
    loop {
        tokio::select! {
            1.. = orders.recv_many(&mut due, ORDERS_AT_ONCE) => {}
            _ = pings.tick() => due.push(Order::Ping),
        }
        let mut lines = Vec::new();
        for order in due.drain(..) {
            serde_json::to_writer(&mut lines, &order).ok()?;
            lines.push(b'\n');
        }
        input.write_all(&lines).await.ok()?;
    }
}
