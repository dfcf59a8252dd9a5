//! The executor as a real process, with a temporary folder for the pod's file system.

#![cfg(test)]

mod artifacts;
mod command;
mod ordering;
mod outputs;
mod pod;
mod signals;
