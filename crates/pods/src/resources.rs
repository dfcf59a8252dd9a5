//! How much a pod asked for, and how long it ran.

use std::collections::BTreeMap;

use argosy_core::usage::Usage;
use jiff::Timestamp;

use crate::observed::{Pod, Resources, Spec};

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

/// What the pod has held of its node, up to `now` if it runs still. `work` is by its supervisor, whose times are finer
/// than the kubelet's.
pub fn usage_of(pod: &Pod, work: Option<(Timestamp, Timestamp)>, now: Timestamp) -> Usage {
    let conditions = pod.status.conditions.iter();
    let scheduled = conditions.filter(|it| it.kind == "PodScheduled" && it.status == "True");
    let scheduled = scheduled.filter_map(|it| it.last_transition_time.get()).next();
    let own = pod.status.container_statuses.iter().filter(|it| !matches!(&*it.name, "wait" | "supervisor"));
    let states = own.filter_map(|it| it.state.running.as_ref().or(it.state.terminated.as_ref()));
    let began = states.clone().filter_map(|it| it.started_at.get()).filter(|start| start.as_second() > 0).min();
    let ended = states.map(|it| it.finished_at.get().unwrap_or(now)).max().unwrap_or(now);
    let (began, ended) = work.unwrap_or((began.unwrap_or(ended), ended));
    Usage {
        // The scheduler's time is in whole seconds.
        start: scheduled.map_or(0, |scheduled| (began.as_second() - scheduled.as_second()).max(0)) as f64,
        work: ended.duration_since(began).as_secs_f64().max(0.0),
        requests: requests_of(&pod.spec),
    }
}

/// What the scheduler sets aside for a pod: the most that its containers ask for at one time, unless the pod asks for
/// itself. A limit stands in for a missing request.
pub fn requests_of(spec: &Spec) -> BTreeMap<String, f64> {
    let asked = |resources: &Resources| -> BTreeMap<String, f64> {
        let all = resources.limits.iter().chain(&resources.requests);
        all.filter_map(|(name, text)| Some((name.clone(), quantity(text)?))).collect()
    };
    let (mut lasting, mut most) = (BTreeMap::<String, f64>::new(), BTreeMap::<String, f64>::new());
    let first = spec.init_containers.iter().map(|container| (container, container.restart_policy.is_some()));
    for (container, lasts) in first.chain(spec.containers.iter().map(|container| (container, true))) {
        for (name, amount) in asked(&container.resources) {
            let together = lasting.get(&name).unwrap_or(&0.0) + amount;
            if lasts {
                lasting.insert(name.clone(), together);
            }
            most.entry(name).and_modify(|most| *most = most.max(together)).or_insert(together);
        }
    }
    let for_itself = |name: &String| spec.resources.requests.contains_key(name) || !most.contains_key(name);
    let own = Vec::from_iter(asked(&spec.resources).into_iter().filter(|(name, _)| for_itself(name)));
    most.extend(own);
    most.retain(|_, amount| *amount > 0.0);
    most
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
