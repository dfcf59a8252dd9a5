//! The client through which everything in a pod reaches the API server.

mod request;
mod watch;

use argosy_core::layout::path;
use argosy_net::Proxies;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};

pub use self::request::*;
pub use self::watch::{Change, Watcher};
use crate::{Files, Flags};

/// A runtime on the calling thread: a pod makes few requests, and its node may have many cores.
pub fn runtime() -> std::io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()
}

/// A client whose default namespace is the pod's. It makes no request yet, and does not retry by itself.
pub async fn client(flags: &Flags, files: &Files) -> Result<Client, kube::Error> {
    argosy_net::install_crypto();
    let mut config = match &flags.kubeconfig {
        Some(file) => {
            Config::from_custom_kubeconfig(Kubeconfig::read_from(file)?, &KubeConfigOptions::default()).await?
        }
        None => {
            argosy_kube::with_proxy(Config::infer().await.map_err(kube::Error::InferConfig)?, &Proxies::of_process())
        }
    };
    if let Ok(namespace) = std::fs::read_to_string(files.at(path::SERVICE_ACCOUNT).join("namespace")) {
        namespace.trim().clone_into(&mut config.default_namespace);
    }
    config.default_retry = false;
    Client::try_from(config)
}
