//! The way from a pod to the API server.

use std::path::Path;
use std::time::Duration;

use argosy_core::layout::path;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};

use crate::{Files, Flags};

const FIRST_DELAY: Duration = Duration::from_millis(100);
const MAX_DELAY: Duration = Duration::from_secs(15);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);

/// A runtime on the calling thread: a pod makes few requests, and its node may have many cores.
pub fn runtime() -> std::io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()
}

/// A client whose default namespace is the pod's. It makes no request yet, and does not retry by itself.
pub async fn client(flags: &Flags, files: &Files) -> Result<Client, kube::Error> {
    // This fails only when a provider is installed already.
    #[allow(deprecated, reason = "the other provider needs a C toolchain and cmake")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let mut config = match &flags.kubeconfig {
        Some(file) => from_kubeconfig(file).await?,
        None => Config::infer().await.map_err(kube::Error::InferConfig)?,
    };
    if let Ok(namespace) = std::fs::read_to_string(files.at(path::SERVICE_ACCOUNT).join("namespace")) {
        namespace.trim().clone_into(&mut config.default_namespace);
    }
    config.default_retry = false;
    Client::try_from(config)
}

async fn from_kubeconfig(file: &Path) -> Result<Config, kube::Error> {
    Ok(Config::from_custom_kubeconfig(Kubeconfig::read_from(file)?, &KubeConfigOptions::default()).await?)
}

/// Whether the same request may succeed later.
pub fn is_transient(error: &kube::Error) -> bool {
    match error {
        kube::Error::Api(status) => match status.code {
            // The store's refusals of a large object come as internal errors.
            500 if ["too large", "larger than max"].iter().any(|words| status.message.contains(words)) => false,
            408 | 429 | 500.. => true,
            403 => status.message.contains("exceeded quota"),
            409 => status.message.contains("Operation cannot be fulfilled on resourcequota"),
            _ => false,
        },
        kube::Error::HyperError(_) | kube::Error::Service(_) | kube::Error::ReadEvents(_) => true,
        _ => false,
    }
}

/// The API server's own message, or else the error with its causes.
pub fn describe(error: &kube::Error) -> String {
    if let kube::Error::Api(status) = error {
        return status.message.clone();
    }
    let causes = std::iter::successors(std::error::Error::source(error), |cause| cause.source());
    causes.skip(1).fold(error.to_string(), |text, cause| format!("{text}: {cause}"))
}

/// Repeats a request, with backoff and without end, while it fails for a transient reason or gets no answer.
pub async fn retry<T, F>(action: &str, mut request: impl FnMut() -> F) -> Result<T, kube::Error>
where
    F: Future<Output = Result<T, kube::Error>>,
{
    let mut delay = FIRST_DELAY;
    loop {
        let reason = match tokio::time::timeout(REQUEST_TIMEOUT, request()).await {
            Ok(Err(error)) if is_transient(&error) => describe(&error),
            Ok(outcome) => return outcome,
            Err(elapsed) => elapsed.to_string(),
        };
        tracing::warn!(reason, "cannot {action} yet");
        // The clock's nanoseconds spread out the pods that one outage has stopped together.
        let jitter = f64::from(jiff::Timestamp::now().subsec_nanosecond().unsigned_abs() % 1000) / 2000.0;
        tokio::time::sleep(delay.mul_f64(1.0 + jitter)).await;
        delay = MAX_DELAY.min(delay * 2);
    }
}
