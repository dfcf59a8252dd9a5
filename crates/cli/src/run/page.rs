//! `run --ui`: once a run has ended, its page stays, and can have the run repaired.

use std::time::Duration;

use anyhow::{Context, Result};
use argosy_repair::Wishes;
use tokio::signal::unix::{SignalKind, signal};

use super::local::{LocalRun, Order};
use crate::output::{self, Tone};

pub(super) const ORDER_INTERVAL: Duration = Duration::from_millis(200);

/// `None` if the user ends the command instead.
pub(super) fn await_repair(run: &LocalRun) -> Result<Option<Wishes>> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let listen = |kind| signal(kind).context("cannot handle signals");
        let (mut interrupt, mut terminate) = (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
        let (mut hangup, _offer) = (listen(SignalKind::hangup())?, run.offer_repairs()?);
        output::note(&Tone::Faint.paint("The page stays until you press Ctrl-C."));
        loop {
            tokio::select! {
                _ = interrupt.recv() => return Ok(None),
                _ = terminate.recv() => return Ok(None),
                _ = hangup.recv() => return Ok(None),
                () = tokio::time::sleep(ORDER_INTERVAL) => {}
            }
            for order in run.take_orders() {
                if let Order::Repair { skip, outputs, from, parameters } = order {
                    return Ok(Some(Wishes { skip, outputs, from, parameters, ..Wishes::default() }));
                }
            }
        }
    })
}
