//! The supervisor as a real process, with a temporary folder for the pod's file system and a local API server.

#![cfg(test)]

mod artifacts;
mod ending;
mod outputs;
mod pod;
mod reporting;
mod server;
mod staging;
