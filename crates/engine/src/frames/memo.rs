//! Memoization: a template's outputs, kept in a ConfigMap under a key.

use std::task::{Poll, ready};

use argosy_core::MemoizationStatus;

use super::Context;
use super::job::Job;
use crate::status::Durability;
use crate::{Reply, Request, time};

/// Gives the node the cached outputs, and says whether there were any.
pub(super) fn look_up(cx: &mut Context, job: &Job) -> Poll<Result<bool, String>> {
    let Some(memoize) = &job.template().memoize else { return Poll::Ready(Ok(false)) };
    if cx.status.nodes[job.node].memoization_status.is_some() || cx.halt(job.place.on_exit).is_some() {
        return Poll::Ready(Ok(false));
    }
    let memoize = job.evaluator(cx, "memoize").part(memoize)?;
    let name = memoize.cache.and_then(|cache| cache.config_map).map(|config_map| config_map.name).unwrap_or_default();
    let max_age = memoize.max_age.get().map(argosy_expr::parse_duration).transpose();
    let max_age = max_age.map_err(|error| format!("invalid maxAge: {error}"))?;
    let request = Request::CacheEntry { name: name.to_string(), key: memoize.key.to_string() };
    let Reply::CacheEntry(entry) = ready!(cx.scheduler.ask(request))? else {
        return Poll::Ready(Err(Reply::mismatch()));
    };
    let entry = entry.filter(|entry| {
        let made = entry.creation_timestamp;
        max_age.is_none_or(|age| made.is_some_and(|made| time::after(made, age) >= cx.now()))
            && cx.workflow.cache_cutoff.is_none_or(|cutoff| made > Some(cutoff))
    });
    let is_hit = entry.is_some();
    let lookup = MemoizationStatus { hit: Some(is_hit), key: memoize.key, cache_name: name, ..Default::default() };
    cx.status.nodes.record_cache_lookup(job.node, lookup);
    if let Some(entry) = entry {
        cx.status.nodes.set_outputs(job.node, entry.outputs, Durability::MustPersist);
    }
    Poll::Ready(Ok(is_hit))
}

/// The node ends only once its outputs are cached, so that whatever follows it finds them.
pub(super) fn save(cx: &mut Context, job: &Job) -> Poll<Result<(), String>> {
    let node = &cx.status.nodes[job.node];
    let miss = node.memoization_status.as_ref().filter(|lookup| lookup.hit != Some(true));
    let Some(miss) = miss.filter(|_| job.place.attempt.is_none()) else { return Poll::Ready(Ok(())) };
    let request = Request::WriteCache {
        name: miss.cache_name.to_string(),
        key: miss.key.to_string(),
        node: node.id.as_str().into(),
        outputs: node.outputs.clone(),
    };
    cx.scheduler.ask(request).map_ok(drop)
}
