//! The flags that Argo's controller passes to every executor command.

use std::path::PathBuf;

use tracing::Level;

#[derive(Clone, Debug, clap::Args)]
pub struct Flags {
    /// One of debug, info, warn and error
    #[arg(long, global = true, default_value = "info", value_parser = parse_level)]
    loglevel: Level,
    /// One of text and json
    #[arg(long, global = true, default_value = "text")]
    log_format: String,
    /// The verbosity of Argo's Kubernetes client, which has no counterpart here
    #[arg(long, global = true, hide = true)]
    gloglevel: Option<i32>,
    /// A kubeconfig to use in place of the pod's service account
    #[arg(long, global = true)]
    pub kubeconfig: Option<PathBuf>,
}

impl Flags {
    /// Sends logs to standard error. Call it once.
    pub fn start_logging(&self) {
        let logger = tracing_subscriber::fmt().with_writer(std::io::stderr).with_max_level(self.loglevel);
        let logger = logger.with_target(false).log_internal_errors(false);
        if self.log_format.eq_ignore_ascii_case("json") {
            logger.json().flatten_event(true).init()
        } else {
            logger.init()
        }
    }
}

fn parse_level(text: &str) -> Result<Level, tracing::metadata::ParseLevelError> {
    match text.to_ascii_lowercase().as_str() {
        "warning" => Ok(Level::WARN),
        "fatal" | "panic" => Ok(Level::ERROR),
        other => other.parse(),
    }
}
