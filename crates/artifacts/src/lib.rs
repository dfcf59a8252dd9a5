//! Moves artifacts between files and storage, in the formats of Argo's executor.
//!
//! [`Storage`] downloads, saves, lists and deletes. [`archive`] packs what is to be saved, and needs no runtime.

pub mod archive;
mod bucket;
mod download;
mod environment;
mod error;
mod folder_store;
mod git;
mod hdfs;
mod http;
mod oauth2;
pub mod plugin;
mod storage;
mod tree;
mod web;

pub use download::Download;
pub use environment::Environment;
pub use error::{ArtifactError, Error};
pub use folder_store::FOLDER_STORE;
pub use storage::Storage;
pub use tree::MainFiles;
