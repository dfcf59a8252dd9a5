//! Resource durations: how much a pod asked for, times how long it ran.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::observed::{Pod, Resources};

const MEBIBYTE: f64 = 1024.0 * 1024.0;

/// Seconds of one CPU, of 100Mi of memory, of 10Gi of storage, or of one of anything else, as Argo counts them.
/// A container that has not been seen to end counts for `presumed`, which is a start and an end.
pub(crate) fn used_by(pod: &Pod, presumed: Option<(Timestamp, Timestamp)>) -> BTreeMap<String, i64> {
    let mut cpu = 0_i64;
    let mut memory = 0_i64;
    let mut used = BTreeMap::new();
    let mut shared = Some(&pod.spec.resources);
    for container in pod.spec.init_containers.iter().chain(&pod.spec.containers) {
        // The pod's own resources are one budget, counted for the first container that has none.
        let has_own = container.resources != Resources::default();
        let resources = if has_own { None } else { shared.take() }.unwrap_or(&container.resources);
        let mut statuses = pod.status.init_container_statuses.iter().chain(&pod.status.container_statuses);
        let exit =
            statuses.find(|status| status.name == container.name).and_then(|status| status.state.terminated.as_ref());
        let span = exit.map_or(presumed, |exit| exit.started_at.get().zip(exit.finished_at.get()));
        // A container that never started has the year 1970 for its start.
        let seconds = span
            .filter(|(start, _)| start.as_second() > 0)
            .map_or(0, |(start, end)| end.as_second() - start.as_second());
        let amount =
            |name: &str| resources.requests.get(name).or(resources.limits.get(name)).and_then(|text| quantity(text));
        let cost = |amount: f64, unit: f64| (amount * seconds as f64 / unit + 1e-9) as i64;
        cpu = cpu.saturating_add(cost(amount("cpu").unwrap_or(0.1), 1.0));
        memory = memory.saturating_add(cost(amount("memory").unwrap_or(100.0 * MEBIBYTE), 100.0 * MEBIBYTE));
        let only_limited = resources.limits.keys().filter(|name| !resources.requests.contains_key(*name));
        for name in resources.requests.keys().chain(only_limited).filter(|name| *name != "cpu" && *name != "memory") {
            let unit = if matches!(name.as_str(), "storage" | "ephemeral-storage") { 10_240.0 * MEBIBYTE } else { 1.0 };
            let total: &mut i64 = used.entry(name.clone()).or_default();
            *total = total.saturating_add(cost(amount(name).unwrap_or(0.0), unit));
        }
    }
    used.extend([("cpu".to_owned(), cpu), ("memory".to_owned(), memory)]);
    used
}

/// A Kubernetes quantity, such as `500m`, `1Gi` or `1e3`.
pub fn quantity(text: &str) -> Option<f64> {
    let number = text.trim_end_matches(char::is_alphabetic);
    let power =
        |letter: &str| ["K", "M", "G", "T", "P", "E"].iter().position(|known| known.eq_ignore_ascii_case(letter));
    let scale = match &text[number.len()..] {
        "" => 1.0,
        "m" => 1e-3,
        "u" => 1e-6,
        "n" => 1e-9,
        suffix => {
            let (letter, base) = suffix.strip_suffix('i').map_or((suffix, 1000.0_f64), |letter| (letter, 1024.0));
            base.powi(i32::try_from(power(letter)? + 1).ok()?)
        }
    };
    Some(number.parse::<f64>().ok()? * scale)
}
