//! The flags that every controller takes, under Argo's names.

use std::env::consts::{ARCH, OS};
use std::path::PathBuf;

use argosy_core::config::Config;
use clap::builder::BoolishValueParser;
use clap::{ArgAction, Args, Subcommand, ValueEnum};
use jiff::tz::TimeZone;
use kube::config::{KubeConfigOptions, Kubeconfig};
use tower::BoxError;

use crate::Rate;
use crate::metrics::go_platform;

const DEFAULT_EXECUTOR_IMAGE: &str = "localhost/argosy/supervisor:dev";

#[derive(Clone, Debug, Args)]
pub struct CommonFlags {
    /// The kubeconfig file [default: $KUBECONFIG, ~/.kube/config, then the pod's service account]
    #[arg(long, env = "ARGO_KUBECONFIG", value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context
    #[arg(long, env = "ARGO_CONTEXT")]
    pub context: Option<String>,
    /// The namespace of the controller's ConfigMap and Lease [default: the context's]
    #[arg(short, long, env = "ARGO_NAMESPACE")]
    pub namespace: Option<String>,
    /// The ConfigMap with the controller's settings
    #[arg(long, env = "ARGO_CONFIGMAP", default_value = "workflow-controller-configmap")]
    pub configmap: String,
    /// The optional ConfigMap with the settings that Argo does not have
    #[arg(long, env = "ARGOSY_CONFIGMAP", default_value = "argosy-config", value_name = "CONFIGMAP")]
    pub argosy_configmap: String,
    /// Serve one namespace, not the whole cluster
    #[arg(long, env = "ARGO_NAMESPACED", action = ArgAction::Set, num_args = 0..=1, require_equals = true,
        default_value = "false", default_missing_value = "true", value_parser = BoolishValueParser::new())]
    pub namespaced: bool,
    /// The namespace to serve under --namespaced [default: the controller's]
    #[arg(long, env = "ARGO_MANAGED_NAMESPACE")]
    pub managed_namespace: Option<String>,
    /// The least severe level to log
    #[arg(long, env = "ARGO_LOGLEVEL", default_value = "info", ignore_case = true)]
    pub loglevel: LogLevel,
    /// How to write log lines
    #[arg(long, env = "ARGO_LOG_FORMAT", default_value = "text", ignore_case = true)]
    pub log_format: LogFormat,
    /// Requests a second to the API server [default: no limit]
    #[arg(long, env = "ARGO_QPS", allow_negative_numbers = true)]
    pub qps: Option<f64>,
    /// How many requests may exceed --qps at once
    #[arg(long, env = "ARGO_BURST", default_value_t = 30)]
    pub burst: u32,
    /// The supervisor's image, which also holds the executor [default: executor.image in the ConfigMap]
    #[arg(long, env = "ARGO_EXECUTOR_IMAGE", value_name = "IMAGE")]
    executor_image: Option<String>,
    /// When to pull that image [default: executor.imagePullPolicy in the ConfigMap]
    #[arg(long, env = "ARGO_EXECUTOR_IMAGE_PULL_POLICY", value_name = "POLICY")]
    pub executor_image_pull_policy: Option<String>,
    /// The port of /healthz
    #[arg(long, env = "ARGO_HEALTH_PORT", default_value_t = 6060)]
    pub health_port: u16,
    /// The Secret whose tls.crt and tls.key the metrics are served with [default: a self-signed certificate]
    #[arg(long, env = "ARGOSY_METRICS_SECRET", value_name = "SECRET")]
    pub metrics_secret: Option<String>,
    /// Serve metrics only to a Kubernetes bearer token that may get their path
    #[arg(long, env = "ARGOSY_METRICS_AUTH", action = ArgAction::Set, num_args = 0..=1, require_equals = true,
        default_value = "false", default_missing_value = "true", value_parser = BoolishValueParser::new())]
    pub metrics_auth: bool,

    #[arg(long, env = "ARGO_GLOGLEVEL", hide = true)]
    gloglevel: Option<String>,
    #[arg(long, env = "ARGO_WORKFLOW_WORKERS", hide = true)]
    workflow_workers: Option<String>,
    #[arg(long, env = "ARGO_WORKFLOW_TTL_WORKERS", hide = true)]
    workflow_ttl_workers: Option<String>,
    #[arg(long, env = "ARGO_POD_CLEANUP_WORKERS", hide = true)]
    pod_cleanup_workers: Option<String>,
    #[arg(long, env = "ARGO_CRON_WORKFLOW_WORKERS", hide = true)]
    cron_workflow_workers: Option<String>,
    #[arg(long, env = "ARGO_WORKFLOW_ARCHIVE_WORKERS", hide = true)]
    workflow_archive_workers: Option<String>,
    #[arg(long, env = "ARGO_REQUEST_TIMEOUT", hide = true)]
    request_timeout: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum LogLevel {
    Debug,
    Info,
    #[value(alias = "warning")]
    Warn,
    Error,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum LogFormat {
    Text,
    Json,
}

/// What a program that is called as `workflow-controller` does in place of running.
#[derive(Subcommand)]
pub enum Query {
    /// Print the version
    Version {
        /// Leave out the platform
        #[arg(long)]
        short: bool,
    },
}

impl Query {
    /// In the form of Argo's, which scripts parse.
    pub fn answer(&self) -> String {
        let version = concat!("workflow-controller: v", env!("CARGO_PKG_VERSION"));
        let Self::Version { short } = *self;
        if short { version.to_owned() } else { format!("{version}\n  Platform: {}", go_platform(OS, ARCH)) }
    }
}

/// A setting in the environment that makes no sense.
#[derive(Debug, thiserror::Error)]
#[error("{name} is not valid: {problem}")]
pub struct FlagError {
    pub name: &'static str,
    pub problem: String,
}

impl LogLevel {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

impl LogFormat {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

impl CommonFlags {
    /// The image of the executor and the supervisor: the flag's, the ConfigMap's or the default.
    pub fn executor_image<'a>(&'a self, config: &'a Config) -> &'a str {
        let configured = config.executor.as_ref().and_then(|executor| executor.get("image")?.as_str());
        let given = [self.executor_image.as_deref(), configured].into_iter().flatten().find(|image| !image.is_empty());
        given.unwrap_or(DEFAULT_EXECUTOR_IMAGE)
    }

    /// The kubeconfig that the flags name, the user's, or the pod's service account.
    pub(crate) async fn cluster(&self) -> Result<kube::Config, BoxError> {
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        Ok(match &self.kubeconfig {
            Some(path) => kube::Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await?,
            None if options.context.is_some() => kube::Config::from_kubeconfig(&options).await?,
            None => argosy_kube::with_proxy(kube::Config::infer().await?, &argosy_net::Proxies::of_process()),
        })
    }

    pub(crate) fn rate(&self) -> Option<Rate> {
        self.qps.filter(|qps| *qps > 0.0).map(|per_second| Rate { per_second, burst: self.burst })
    }
}

/// An environment variable, unless it is empty.
pub fn env_text(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|text| !text.is_empty())
}

/// The zone that `TZ` names, or else the machine's.
pub fn local_zone() -> Result<TimeZone, FlagError> {
    match env_text("TZ") {
        Some(_) => TimeZone::try_system().map_err(|error| FlagError { name: "TZ", problem: error.to_string() }),
        None => Ok(TimeZone::try_system().unwrap_or(TimeZone::UTC)),
    }
}

/// A variable whose bad value is no reason to stop: that is logged, and then counts as not set.
pub fn env_or_warn<T, E: std::fmt::Display>(name: &str, parse: impl FnOnce(&str) -> Result<T, E>) -> Option<T> {
    let text = env_text(name)?;
    parse(&text).inspect_err(|error| tracing::warn!("{name} is not valid: {error}; going on without it")).ok()
}

/// Whether Go's `ParseBool` reads this as false.
pub fn is_false(text: &str) -> bool {
    matches!(text, "0" | "f" | "F" | "false" | "False" | "FALSE")
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use argosy_core::config::ignored::{self, Place};
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Command {
        #[command(flatten)]
        flags: CommonFlags,
    }

    fn parse(line: &str) -> CommonFlags {
        Command::try_parse_from(line.split(' ')).unwrap().flags
    }

    #[test]
    fn switches_are_written_as_in_go() {
        assert!(parse("x --namespaced -n argo").namespaced && parse("x --namespaced=true").namespaced);
        assert!(!parse("x --namespaced=false").namespaced);
        assert_eq!(["false", "False", "0", "true", "1"].map(is_false), [true, true, true, false, false]);
    }

    #[test]
    fn every_flag_that_is_only_accepted_is_in_the_table_of_ignored_ones() {
        let command = <Command as clap::CommandFactory>::command();
        let hidden = command.get_arguments().filter(|flag| flag.is_hide_set());
        let hidden: BTreeSet<_> = hidden.map(|flag| format!("--{}", flag.get_long().unwrap())).collect();
        assert_eq!(hidden, ignored::names(Place::Flag).map(String::from).collect());
        assert_eq!(parse("x --workflow-workers 32 --gloglevel=0 --qps -1").rate(), None);
    }
}
