//! Every setting of Argo's controller that Argosy does not honour. A controller logs those that it is given when it
//! starts, and `argosy doctor` reports the same ones.

use std::fmt;

use serde_json::Value;

use self::Place::{Flag, Key, MySqlOption, PodVariable, Variable};
use self::Weight::{Note, Refusal, Warning};
use super::Config;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// It also stands for its variable, such as `ARGO_GLOGLEVEL` for `--gloglevel`, unless it is refused.
    Flag,
    Variable,
    /// In the `env` of `executor` or `mainContainer`.
    PodVariable,
    /// A path in Argo's ConfigMap.
    Key,
    MySqlOption,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Weight {
    /// Nothing is lost without it.
    Note,
    /// Something is different from what it asks for.
    Warning,
    /// The controller does not start.
    Refusal,
}

/// Settings that share a reason.
struct Row {
    place: Place,
    weight: Weight,
    /// `name=value` is passed over in silence when it has that value, which asks for what Argosy does anyway.
    names: &'static [&'static str],
    reason: &'static str,
}

/// A setting that was given, and is not honoured. It has no value, since that may be a secret.
#[derive(Debug, PartialEq, Eq)]
pub struct Ignored {
    pub name: String,
    pub weight: Weight,
    pub reason: &'static str,
}

const NO_WORKERS: &str = "each workflow has a task of its own, which events wake at once";
const GO_ONLY: &str = "it concerns only a program in Go";
const NOT_IN_ARGO: &str = "Argo does not act on it either";

#[rustfmt::skip]
const TABLE: &[Row] = &[
    row(Flag, Note, NO_WORKERS, &[
        "--workflow-workers", "--workflow-ttl-workers", "--pod-cleanup-workers", "--cron-workflow-workers",
        "--workflow-archive-workers",
    ]),
    row(Flag, Note, GO_ONLY, &["--gloglevel"]),
    row(Flag, Note, "a request has the minute that the API server gives it", &["--request-timeout"]),
    row(Flag, Refusal, "put it in a kubeconfig", &[
        "--as", "--as-group", "--as-uid", "--as-user-extra", "--certificate-authority", "--client-certificate",
        "--client-key", "--cluster", "--disable-compression", "--insecure-skip-tls-verify", "--password", "--proxy-url",
        "--server", "--tls-server-name", "--token", "--user", "--username",
    ]),

    row(Variable, Note, NO_WORKERS, &[
        "ALL_POD_CHANGES_SIGNIFICANT", "ARGO_AGENT_PATCH_RATE", "CRON_SYNC_PERIOD", "DEFAULT_REQUEUE_TIME",
        "HEALTHZ_AGE", "INDEX_WORKFLOW_SEMAPHORE_KEYS", "SEMAPHORE_NOTIFY_DELAY",
    ]),
    row(Variable, Note, "a pod that has gone is judged at once by its task result", &[
        "ARGO_POD_STATUS_CAPTURE_FINALIZER", "RECENTLY_DELETED_POD_DURATION", "TASK_RESULT_TIMEOUT_DURATION",
    ]),
    row(Variable, Note, "a request that meets a transient error is sent again until it succeeds", &[
        "RETRY_BACKOFF_DURATION", "RETRY_BACKOFF_FACTOR", "RETRY_BACKOFF_STEPS",
    ]),
    row(Variable, Note, GO_ONLY, &[
        "ARGO_PPROF", "ARGO_TRACE", "GODEBUG", "GOGC", "GOMAXPROCS", "GOMEMLIMIT", "GZIP_IMPLEMENTATION",
    ]),
    row(Variable, Note, "the names of metrics always have the legacy form", &[
        "PROMETHEUS_LEGACY_NAME_VALIDATION_SCHEME",
    ]),
    row(Variable, Note, "estimates do not come from the archive", &["WORKFLOW_ESTIMATION_DB_QUERY_TIMEOUT_SECONDS"]),
    row(Variable, Warning, "an error in the entry template always reaches the workflow", &[
        "BUBBLE_ENTRY_TEMPLATE_ERR=true",
    ]),
    row(Variable, Note, "events are never aggregated", &["EVENT_AGGREGATION_WITH_ANNOTATIONS"]),
    row(Variable, Warning, "expressions are always evaluated", &["EXPRESSION_TEMPLATES=true"]),
    row(Variable, Warning, "changes to the ConfigMaps are always followed", &[
        "WATCH_CONTROLLER_SEMAPHORE_CONFIGMAPS=true",
    ]),

    row(Variable, Note, "the ConfigMap says this of the database, as it does for Argo", &[
        "PGCONNECT_TIMEOUT", "PGHOST", "PGPASSFILE", "PGPASSWORD", "PGSSLMODE", "PGUSER",
    ]),
    row(Variable, Note, NOT_IN_ARGO, &["PGCLIENTENCODING", "PGDATESTYLE", "PGGEQO", "PGTZ"]),
    row(Variable, Warning, "PostgreSQL's hosts are tried in their order", &["PGLOADBALANCEHOSTS=disable"]),
    row(Variable, Warning, "connections to PostgreSQL have its protocol 3.0, and TLS 1.2 or 1.3", &[
        "PGMAXPROTOCOLVERSION=3.0", "PGMINPROTOCOLVERSION=3.0", "SSLPGMAXPROTOCOLVERSION=TLSv1.3",
        "SSLPGMINPROTOCOLVERSION=TLSv1.2",
    ]),
    row(Variable, Warning, "Argo does not connect to PostgreSQL with it, and Argosy connects without it", &[
        "PGCHANNELBINDING", "PGGSSDELEGATION", "PGGSSENCMODE", "PGGSSLIB", "PGKRBSRVNAME", "PGREALM", "PGREQUIREAUTH",
        "PGREQUIREPEER", "PGREQUIRESSL", "PGSSLCERTMODE", "PGSSLCOMPRESSION", "PGSSLCRL", "PGSSLCRLDIR",
    ]),

    row(Variable, Note, "a span has a few attributes of up to 1 KiB, and no events or links", &[
        "OTEL_ATTRIBUTE_COUNT_LIMIT", "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT", "OTEL_EVENT_ATTRIBUTE_COUNT_LIMIT",
        "OTEL_LINK_ATTRIBUTE_COUNT_LIMIT", "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT", "OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT",
        "OTEL_SPAN_EVENT_COUNT_LIMIT", "OTEL_SPAN_LINK_COUNT_LIMIT",
    ]),
    row(Variable, Note, "the exporter's own timeout bounds the sending of metrics", &["OTEL_METRIC_EXPORT_TIMEOUT"]),
    row(Variable, Warning, "histograms have explicit buckets, and no metric has exemplars", &[
        "OTEL_EXPORTER_OTLP_METRICS_DEFAULT_HISTOGRAM_AGGREGATION=explicit_bucket_histogram",
        "OTEL_METRICS_EXEMPLAR_FILTER=always_off",
    ]),

    row(PodVariable, Note, "a resource is watched, not polled", &["RESOURCE_STATE_CHECK_INTERVAL"]),

    row(Key, Warning, "all metrics are served as metricsConfig says", &["telemetryConfig"]),
    row(Key, Note, NOT_IN_ARGO, &["metricsConfig.disableLegacy"]),

    row(MySqlOption, Note, GO_ONLY, &[
        "allowAllFiles", "clientFoundRows", "columnsWithAlias", "multiStatements", "parseTime=true", "timeTruncate",
    ]),
    row(MySqlOption, Note, "a connection that is dead or read-only is always replaced", &[
        "checkConnLiveness=true", "rejectReadOnly=true",
    ]),
    row(MySqlOption, Note, "connections use utf8mb4, and the columns' own collations", &[
        "charset=utf8mb4", "collation",
    ]),
    row(MySqlOption, Warning, "values always travel as parameters of prepared statements", &[
        "interpolateParams=false",
    ]),
    row(MySqlOption, Warning, "the server may always ask for mysql_native_password", &["allowNativePasswords=true"]),
];

const fn row(place: Place, weight: Weight, reason: &'static str, names: &'static [&'static str]) -> Row {
    Row { place, weight, names, reason }
}

/// Those among a controller's arguments and variables. A variable whose value is not known may be given as empty.
pub fn in_process(arguments: &[String], variable: impl Fn(&str) -> Option<String>) -> Vec<Ignored> {
    let is_given = |flag: &str| arguments.iter().any(|argument| argument.split('=').next() == Some(flag));
    let mut found = Vec::new();
    for (row, flag, _) in entries(Flag) {
        let twin = format!("ARGO_{}", flag.trim_start_matches('-').replace('-', "_").to_uppercase());
        found.extend(is_given(flag).then(|| row.found(flag)));
        found.extend((row.weight != Refusal && variable(&twin).is_some()).then(|| row.found(&twin)));
    }
    found.extend(given(Variable, "", variable));
    found
}

/// Those in Argo's ConfigMap.
pub fn in_config(config: &Config) -> Vec<Ignored> {
    let config = serde_json::to_value(config).unwrap_or_default();
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    let mut found = given(Key, "", |path| config.pointer(&format!("/{}", path.replace('.', "/"))).map(text));
    for setting in ["persistence", "synchronization"] {
        let options = &config[setting]["mysql"]["options"];
        found.extend(given(MySqlOption, &format!("{setting}.mysql.options."), |name| options.get(name).map(text)));
    }
    for setting in ["executor", "mainContainer"] {
        let entry = |name: &str| config[setting]["env"].as_array()?.iter().find(|entry| entry["name"] == name);
        found.extend(given(PodVariable, &format!("{setting}.env."), |name| Some(text(&entry(name)?["value"]))));
    }
    found
}

/// The names in one place, other than those that are refused.
pub fn names(place: Place) -> impl Iterator<Item = &'static str> {
    entries(place).filter(|(row, ..)| row.weight != Refusal).map(|(_, name, _)| name)
}

fn given(place: Place, prefix: &str, value_of: impl Fn(&str) -> Option<String>) -> Vec<Ignored> {
    let found = entries(place).filter(|(_, name, usual)| {
        value_of(name).is_some_and(|value| usual.is_none_or(|usual| !value.eq_ignore_ascii_case(usual)))
    });
    found.map(|(row, name, _)| row.found(&format!("{prefix}{name}"))).collect()
}

/// Each name, with the value that asks for what is done anyway.
fn entries(place: Place) -> impl Iterator<Item = (&'static Row, &'static str, Option<&'static str>)> {
    TABLE.iter().filter(move |row| row.place == place).flat_map(|row| {
        row.names.iter().map(move |entry| match entry.split_once('=') {
            Some((name, usual)) => (row, name, Some(usual)),
            None => (row, *entry, None),
        })
    })
}

impl Row {
    fn found(&self, name: &str) -> Ignored {
        Ignored { name: name.to_owned(), weight: self.weight, reason: self.reason }
    }
}

impl fmt::Display for Ignored {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fate = if self.weight == Refusal { "is refused" } else { "has no effect" };
        write!(formatter, "{} {fate}: {}", self.name, self.reason)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn weighed(found: &[Ignored]) -> Vec<(&str, Weight)> {
        found.iter().map(|ignored| (ignored.name.as_str(), ignored.weight)).collect()
    }

    #[test]
    fn flags_and_variables_are_named_unless_they_ask_for_what_is_done() {
        let arguments = ["--workflow-workers", "64", "--token=hush", "--qps=5"].map(String::from);
        let variables = [
            ("ARGO_GLOGLEVEL", "3"),
            ("ARGO_SERVER", "for the CLI"),
            ("BUBBLE_ENTRY_TEMPLATE_ERR", "True"),
            ("EXPRESSION_TEMPLATES", "false"),
            ("PGOPTIONS", "honoured"),
            ("PGPASSWORD", "hush"),
        ];
        let found = in_process(&arguments, |name| Some(variables.iter().find(|it| it.0 == name)?.1.to_owned()));
        let wanted = [
            ("--workflow-workers", Note),
            ("ARGO_GLOGLEVEL", Note),
            ("--token", Refusal),
            ("EXPRESSION_TEMPLATES", Warning),
            ("PGPASSWORD", Note),
        ];
        assert_eq!(weighed(&found), wanted);
        assert!(!format!("{found:?}").contains("hush"));
    }

    #[test]
    fn keys_options_and_the_pods_variables_are_named_by_their_paths() {
        let options = json!({"parseTime": true, "loc": "UTC", "allowNativePasswords": "false", "charset": "latin1"});
        let config = json!({
            "metricsConfig": {"disableLegacy": true, "ignoreErrors": true},
            "synchronization": {"mysql": {"options": options}},
            "executor": {"env": [{"name": "RESOURCE_STATE_CHECK_INTERVAL", "value": "1s"}]},
        });
        let wanted = [
            ("metricsConfig.disableLegacy", Note),
            ("synchronization.mysql.options.charset", Note),
            ("synchronization.mysql.options.allowNativePasswords", Warning),
            ("executor.env.RESOURCE_STATE_CHECK_INTERVAL", Note),
        ];
        assert_eq!(weighed(&in_config(&serde_json::from_value(config).unwrap())), wanted);
        assert_eq!(in_config(&Config::default()), []);
    }
}
