//! What a scrape shows of users' samples.

use std::time::Duration;

use argosy_engine::SampleValue::{AddToGauge, Count, Elapsed, Observe, SetGauge};
use argosy_engine::{Sample, SampleValue};
use jiff::Timestamp;
use prometheus::TextEncoder;

use super::UserMetrics;
use super::table::{AFTERLIFE, MAX_SERIES, MetricError, Table};

fn at(second: u64) -> Timestamp {
    Timestamp::UNIX_EPOCH + Duration::from_secs(second)
}

fn sample(name: &str, step: &str, value: SampleValue) -> Sample {
    Sample { name: name.into(), help: "Help".into(), labels: vec![("step".into(), step.into())], value }
}

fn observe(value: f64, buckets: &[f64]) -> SampleValue {
    Observe { value, buckets: buckets.to_vec() }
}

/// The lines with values, without the prefix.
fn scrape(table: &Table, second: u64) -> Vec<String> {
    let text = TextEncoder::new().encode_to_string(&table.collect(at(second))).unwrap();
    text.lines().filter_map(|line| line.strip_prefix("argo_workflows_")).map(str::to_owned).collect()
}

#[test]
fn counters_add_up_gauges_are_set_or_moved_and_histograms_are_cumulative() {
    let mut table = Table::default();
    let samples = [
        ("c", Count(1.0)),
        ("c", Count(2.5)),
        ("g", SetGauge(9.0)),
        ("g", SetGauge(5.0)),
        ("g", AddToGauge(-2.0)),
        ("h", observe(1.0, &[5.0, 1.0])),
        ("h", observe(7.0, &[1.0, 5.0])),
    ];
    for (name, value) in samples {
        table.record("wf", sample(name, "", value), at(0)).unwrap();
    }
    let histogram =
        [r#"h_bucket{le="1"} 1"#, r#"h_bucket{le="5"} 1"#, r#"h_bucket{le="+Inf"} 2"#, "h_sum 8", "h_count 2"];
    assert_eq!(scrape(&table, 0), [&["c 3.5", "g 3"], &histogram[..]].concat());
}

#[test]
fn a_recorded_sample_is_served_with_its_help_and_labels_as_text() {
    let metrics = UserMetrics::register(tokio::sync::watch::channel(Default::default()).1);
    let odd = Sample { help: "two\nlines".into(), ..sample("odd", "a\"} 1\nb\\", Count(1.0)) };
    metrics.record("wf", odd).unwrap();
    let text = prometheus::TextEncoder::new().encode_to_string(&argosy_runtime::metrics::registry().gather()).unwrap();
    assert!(text.contains("# HELP argo_workflows_odd two\\nlines\n"), "{text}");
    assert!(text.contains(r#"argo_workflows_odd{step="a\"} 1\nb\\"} 1"#), "{text}");
}

#[test]
fn a_clash_or_a_bad_sample_is_refused_and_changes_nothing() {
    let mut table = Table::default();
    table.record("wf", sample("c", "a", Count(1.0)), at(0)).unwrap();
    table.record("wf", sample("h", "a", observe(1.0, &[1.0])), at(0)).unwrap();
    let before = scrape(&table, 0);
    let labelled = |key: &str, value| Sample { labels: vec![(key.into(), "x".into())], ..sample("new", "", value) };
    for (bad, reason) in [
        (sample("c", "b", SetGauge(1.0)), "found existing counter for custom metric c of type Gauge"),
        (Sample { help: "Other".into(), ..sample("c", "a", Count(1.0)) }, "help for metric c is already set to Help"),
        (sample("h", "b", observe(1.0, &[2.0])), "buckets for metric h are already set to [1.0]"),
        (sample("h_count", "a", Count(1.0)), "taken by metric h"),
        (sample("is_leader", "a", SetGauge(1.0)), "of the controller"),
        (sample("a b", "a", Count(1.0)), "metric name is invalid"),
        (sample("", "a", Count(1.0)), "metric name is invalid"),
        (labelled("a=", Count(1.0)), "metric label 'a=' is invalid"),
        (labelled("le", observe(1.0, &[])), "keeps the label 'le'"),
        (sample("c", "a", Count(f64::NAN)), "cannot take the value NaN"),
        (sample("c", "a", Count(-1.0)), "cannot take the value -1"),
        (sample("c", &"x".repeat(5000), Count(1.0)), "limit of 4096 bytes"),
    ] {
        let error = table.record("wf", bad, at(0)).unwrap_err().to_string();
        assert!(error.contains(reason), "{error}");
    }
    assert_eq!(scrape(&table, 0), before);
}

#[test]
fn a_real_time_gauge_runs_until_it_is_set_and_goes_with_its_workflow() {
    let mut table = Table::default();
    for step in ["ended", "running"] {
        table.record("wf", sample("t", step, Elapsed { since: at(10) }), at(10)).unwrap();
    }
    table.record("wf", sample("t", "ended", SetGauge(2.0)), at(12)).unwrap();
    assert_eq!(scrape(&table, 17), [r#"t{step="ended"} 2"#, r#"t{step="running"} 7"#]);
    table.workflow_left("wf", at(20));
    assert_eq!(scrape(&table, 20), [r#"t{step="ended"} 2"#]);
    table.expire(None, at(21) + AFTERLIFE);
    assert!(scrape(&table, 0).is_empty());
}

#[test]
fn a_gauge_that_another_workflow_took_over_stays() {
    let mut table = Table::default();
    table.record("first", sample("t", "", Elapsed { since: at(0) }), at(0)).unwrap();
    table.record("second", sample("t", "", Elapsed { since: at(5) }), at(5)).unwrap();
    table.workflow_left("first", at(6));
    assert_eq!(scrape(&table, 6), ["t 1"]);
}

#[test]
fn the_ttl_removes_what_was_not_updated_except_running_gauges() {
    let mut table = Table::default();
    table.record("wf", sample("old", "", Count(1.0)), at(0)).unwrap();
    table.record("wf", sample("running", "", Elapsed { since: at(0) }), at(0)).unwrap();
    table.record("wf", sample("fresh", "", Count(1.0)), at(50)).unwrap();
    table.expire(Some(Duration::from_secs(60)), at(100));
    assert_eq!(scrape(&table, 100), ["fresh 1", "running 100"]);
}

#[test]
fn at_the_cap_old_series_go_on_and_new_ones_wait_for_room() {
    let mut table = Table::default();
    let bounds: Vec<_> = (1..1000).map(f64::from).collect();
    for step in 0..MAX_SERIES / 1000 {
        table.record("wf", sample("h", &step.to_string(), observe(1.0, &bounds)), at(0)).unwrap();
    }
    let new = || sample("c", "", Count(1.0));
    assert_eq!(table.record("wf", new(), at(0)), Err(MetricError::TooManySeries("c".into())));
    assert_eq!(table.record("wf", sample("h", "0", observe(1.0, &bounds)), at(0)), Ok(()));
    table.expire(Some(Duration::from_secs(1)), at(10));
    assert_eq!(table.record("wf", new(), at(10)), Ok(()));
}
