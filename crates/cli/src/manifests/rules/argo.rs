//! The rules for Argo's own fields that its validation leaves until they are used, or never applies.

use argosy_core::IntOrString;
use argosy_engine::time;
use argosy_engine::validate::is_cache_key;
use argosy_expr::sprintf;
use serde::Deserialize;

use super::Harm::{Other, Refused};
use super::forms::{SHORT_NAME, SUBDOMAIN};
use super::{Mark, Part};
use crate::manifests::with_samples;

const FAILS: &str = "so the step will end in an error";
const METHODS: [&str; 7] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];

pub(super) fn check(kind: &str, it: Part<'_>) {
    match kind {
        "Workflow" | "CronWorkflow" | "WorkflowTemplate" => check_own_metadata(it.get("metadata")),
        "WorkflowSpec" => {
            it.get("shutdown").choose(&["Stop", "Terminate"], Other);
            let policies = ["Always", "OnError", "OnFailure", "OnTransientError"];
            it.get("retryStrategy").get("retryPolicy").choose(&policies, Other);
            check_not_negative(it.get("activeDeadlineSeconds"));
        }
        "Template" => ["timeout", "pendingTimeout"].into_iter().for_each(|key| check_duration(it.get(key))),
        "Suspend" | "ContainerSetRetry" => check_duration(it.get("duration")),
        "TimeToLive" => it.entries().for_each(|(_, seconds)| check_not_negative(seconds)),
        "VolumeClaimGc" => it.get("strategy").choose(&["OnWorkflowCompletion", "OnWorkflowSuccess"], Other),
        "Gauge" => it.get("operation").choose(&["Set", "Add", "Sub"], Other),
        "RetryStrategy" => check_whole_number(it.get("limit")),
        "Backoff" => check_backoff(it),
        "Sequence" => check_sequence(it),
        "Memoize" => check_memoize(it),
        "ResourceTemplate" => check_resource(it),
        "Http" => {
            it.get("method").choose(&METHODS, Other);
            check_url(it.get("url"));
        }
        "HttpArtifact" | "Artifactory" if it.get("url").text().is_some_and(|url| !url.starts_with('/')) => {
            check_url(it.get("url"));
        }
        "S3" | "S3Repository" | "Gcs" | "GcsRepository" => check_bucket(it),
        "Artifact" => {
            it.get("mode").check_mode(Other);
            check_path(it.get("path"));
        }
        "ValueFrom" => check_value_source(it),
        "Tar" if it.value["compressionLevel"].as_i64().is_some_and(|level| !(-2..=9).contains(&level)) => {
            it.get("compressionLevel").warn(format_args!("is out of range, {FAILS}"), "use a level from 0 to 9");
        }
        "Parameter" => {
            let (default, choices) = (it.get("default"), it.get("enum"));
            let is_other = |text: &&str| choices.items().all(|choice| choice.text().is_some_and(|it| it != *text));
            if let Some(text) = default.text().filter(|text| choices.is_given() && is_other(text)) {
                default.warn(format_args!("{text:?} is not in the parameter's enum"), "add it there, or pick another");
            }
        }
        _ => {}
    }
}

fn check_own_metadata(metadata: Part<'_>) {
    metadata.get("namespace").conform(&SHORT_NAME, Refused);
    for (_, label) in metadata.get("labels").entries() {
        if label.value.as_str().is_some_and(|text| text.contains("{{workflow.") || text.contains("{{=")) {
            let fault = "has a tag, which is not filled in here, so Kubernetes will refuse it";
            label.warn(fault, "use `spec.workflowMetadata.labelsFrom`");
        }
    }
}

fn whole_number(given: Part<'_>) -> Option<i64> {
    IntOrString::deserialize(given.value).ok()?.to_int()
}

fn check_not_negative(given: Part<'_>) {
    if whole_number(given).is_some_and(i64::is_negative) {
        given.report(Other, Mark::Value, "is negative", None);
    }
}

fn check_whole_number(given: Part<'_>) {
    check_not_negative(given);
    if given.text().is_some() && whole_number(given).is_none() {
        given.report(Other, Mark::Value, format_args!("is not a whole number, {FAILS}"), None);
    }
}

fn check_duration(given: Part<'_>) {
    if let Some(text) = given.text().filter(|text| time::parse(text).is_err()) {
        given.warn(format_args!("{text:?} is not a duration, {FAILS}"), "the units are h, m, s and ms, as in 1h30m");
    }
}

fn check_backoff(it: Part<'_>) {
    let [first, longest, cap] = ["duration", "maxDuration", "cap"].map(|key| it.get(key));
    [first, longest, cap].into_iter().for_each(check_duration);
    check_whole_number(it.get("factor"));
    if !first.is_given() {
        it.warn("has no duration, so the step will end in an error in place of a retry", "set `duration`, as in 30s");
    }
    let length = |given: Part<'_>| time::parse(given.text()?).ok();
    if length(first).zip(length(longest)).is_some_and(|(first, longest)| longest <= first) && !cap.is_given() {
        let help = "`maxDuration` bounds all attempts together, and `cap` bounds each wait";
        longest.warn("ends before the first wait does, so the step is never retried", help);
    }
}

fn check_sequence(it: Part<'_>) {
    check_whole_number(it.get("count"));
    if !it.get("count").is_given() && !it.get("end").is_given() {
        it.report(Other, Mark::Value, format_args!("has neither count nor end, {FAILS}"), None);
    }
    let format = it.get("format");
    if let Some(item) = format.text().map(|text| sprintf(text, &[1_i64.into()])).filter(|item| item.contains("%!")) {
        format.warn(format_args!("makes items such as {item:?}"), "it takes one whole number, as in part-%02d");
    }
}

fn check_memoize(it: Part<'_>) {
    check_duration(it.get("maxAge"));
    it.get("cache").get("configMap").get("name").conform(&SUBDOMAIN, Refused);
    // Whatever its tags come to, the text around them stays.
    let key = it.value["key"].as_str().unwrap_or_default();
    if !is_cache_key(&with_samples(key, |_| "x")) {
        it.get("key").warn(format_args!("is no key of a cache, {FAILS}"), "use only letters, digits and `-`");
    }
}

fn check_resource(it: Part<'_>) {
    if it.value["action"] == "patch" {
        it.get("mergeStrategy").choose(&["strategic", "merge", "json"], Other);
    }
    for condition in ["successCondition", "failureCondition"].map(|key| it.get(key)) {
        let text = condition.text().unwrap_or_default();
        if it.value["action"] == "delete" && condition.is_given() {
            condition.warn(format_args!("cannot go with the action delete, {FAILS}"), "leave it out");
        } else if text.contains(">=") || text.contains("<=") {
            let help = "it has only `>` and `<`, so write `> 0` for `>= 1`";
            condition.warn(format_args!("is not in the form of a label selector, {FAILS}"), help);
        } else if (["&&", "||", "'", "\""].iter().any(|mark| text.contains(mark)) || text.starts_with(['.', '$', '{']))
            && !text.contains("#(")
        {
            let help = "write it as in `status.phase == Succeeded`, with no quotes, and with `,` between conditions";
            condition.warn("is not in the form of a label selector, so it does not work as it reads", help);
        }
    }
}

fn check_path(path: Part<'_>) {
    let text = with_samples(path.value.as_str().unwrap_or_default(), |_| "x");
    if text.contains('*') {
        path.warn("has a wildcard, which is taken as part of the name", "name one file, or the folder that holds them");
    } else if ["~/", "$"].iter().any(|start| text.starts_with(start)) || text.contains("/$") {
        path.warn("is read by no shell, so it is not expanded", "write the whole path, or use a tag");
    }
}

fn check_value_source(it: Part<'_>) {
    check_path(it.get("path"));
    let (path, filter) = (it.get("jsonPath"), it.get("jqFilter"));
    if let Some(text) = path.text().filter(|text| !text.contains('{')) {
        path.warn(
            "has no braces, so the output is this very text",
            format!("write '{{.{}}}'", text.trim_start_matches(['$', '.'])),
        );
    }
    if filter.text().is_some_and(|text| text.starts_with("{.")) {
        filter.warn("is a JSONPath, which jq does not parse", "leave out the braces, or use `jsonPath`");
    }
}

fn check_url(url: Part<'_>) {
    let is_web = |text: &str| ["http://", "https://"].iter().any(|it| text.trim().to_lowercase().starts_with(it));
    let start = url.value.as_str().and_then(|text| text.split("{{").next()).unwrap_or_default();
    if (url.text().is_some() || start.contains(['.', '/'])) && !is_web(start) {
        url.warn("is not a URL, so the request will fail", "begin it with https:// or http://");
    }
}

fn check_bucket(it: Part<'_>) {
    let has_scheme =
        |given: &Part<'_>| given.value.as_str().is_some_and(|text| text.contains("://") && !text.contains("{{="));
    let (bucket, key) = (it.get("bucket"), it.get("key"));
    if has_scheme(&bucket) || bucket.text().is_some_and(|name| name.contains('/')) {
        bucket.warn("is not the name of a bucket", "give the name alone, and any folder as part of `key`");
    }
    if has_scheme(&key) {
        key.warn("is a URL, and is used as a name within the bucket", "give the bucket's name under `bucket`");
    }
}
