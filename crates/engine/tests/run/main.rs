//! Whole workflows on a simulated cluster and clock.
#![allow(clippy::unwrap_used, clippy::panic)]

mod artifact_gc;
mod availability;
mod bounds;
mod clients;
mod daemons;
mod dags;
mod disruption;
mod expressions;
mod hooks;
mod limits;
mod loops;
mod pod_ends;
mod pods;
mod repair;
mod restore;
mod retries;
mod sharing;
mod sim;
mod steps;
mod templates;
