//! Reads what a stored status holds.

use std::collections::{BTreeMap, BTreeSet};

use super::{LockKind, LockName};
use crate::{Phase, Synchronization, Workflow, WorkflowStatus};

/// The locks that a workflow's stored status holds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Holdings {
    /// By holder, in the form of [`Claim::holder`](super::Claim::holder).
    pub held: BTreeMap<String, BTreeSet<LockName>>,
    /// Whether the workflow has yet to start, or a template of it waits: its run is about to ask.
    pub will_ask: bool,
    /// Whether the status already says why the workflow has not started.
    pub is_explained: bool,
}

pub fn holdings(workflow: &Workflow) -> Holdings {
    // `argo retry` keeps what the last attempt recorded, although that was freed when the attempt ended.
    let Some(status) = workflow.status.as_ref().filter(|status| status.phase != Phase::Unset) else {
        return Holdings { will_ask: true, ..Holdings::default() };
    };
    if status.phase.is_final() {
        return Holdings::default();
    }
    let namespace = workflow.metadata.namespace.as_str();
    let own = format!("{namespace}/{}", workflow.metadata.name);
    let mut held = BTreeMap::<_, BTreeSet<_>>::new();
    for (kind, lock, holder) in recorded(status) {
        if let Some(lock) = LockName::parse(lock, kind)
            && let Some(holder) = full_holder(workflow, &own, &lock, holder)
        {
            held.entry(holder).or_default().insert(lock);
        }
    }
    let is_admitted = status.phase == Phase::Running || status.started_at.get().is_some();
    if is_admitted {
        let in_namespace = LockName::NamespaceParallelism { namespace: namespace.to_owned() };
        held.entry(own).or_default().extend([LockName::Parallelism, in_namespace]);
    }
    Holdings {
        held,
        will_ask: !is_admitted || has_waiters(status),
        is_explained: !is_admitted && status.phase == Phase::Pending && !status.message.is_empty(),
    }
}

fn has_waiters(status: &WorkflowStatus) -> bool {
    status.synchronization.as_ref().is_some_and(|locks| {
        locks.mutex.as_ref().is_some_and(|mutexes| !mutexes.waiting.is_empty())
            || locks.semaphore.as_ref().is_some_and(|semaphores| !semaphores.waiting.is_empty())
    })
}

/// Each lock's kind, name and holder, as written.
fn recorded(status: &WorkflowStatus) -> impl Iterator<Item = (LockKind, &str, &str)> {
    let locks = status.synchronization.iter();
    let mutexes = locks.clone().flat_map(|locks| &locks.mutex).flat_map(|mutexes| mutexes.holding.iter());
    let semaphores = locks.flat_map(|locks| &locks.semaphore).flat_map(|semaphores| semaphores.holding.iter());
    mutexes.map(|held| (LockKind::Mutex, held.mutex.as_str(), held.holder.as_str())).chain(semaphores.flat_map(
        |held| held.holders.iter().map(|holder| (LockKind::Semaphore, held.semaphore.as_str(), holder.as_str())),
    ))
}

/// Older versions of Argo wrote a bare workflow name or node ID. The root node's ID is the workflow's name, so only
/// the spec tells those two apart (Argo's `upgradeHolderKey`).
fn full_holder(workflow: &Workflow, own: &str, lock: &LockName, holder: &str) -> Option<String> {
    if holder.contains('/') {
        let rest = holder.strip_prefix(own)?;
        return (rest.is_empty() || rest.starts_with('/')).then(|| holder.to_owned());
    }
    if holder.is_empty() {
        return None;
    }
    let stored = workflow.status.as_ref().and_then(|status| status.stored_workflow_template_spec.as_deref());
    let mut declared = [Some(&workflow.spec), stored].into_iter().flatten().flat_map(|spec| &spec.synchronization);
    let is_own = workflow.metadata.name == holder && declared.any(|locks| declares(locks, lock));
    Some(if is_own { own.to_owned() } else { format!("{own}/{holder}") })
}

/// A mutex's name may come from an expression, so any mutex is taken to be this one.
fn declares(locks: &Synchronization, lock: &LockName) -> bool {
    match lock.kind() {
        Some(LockKind::Mutex) => locks.all_mutexes().next().is_some(),
        _ => locks.all_semaphores().next().is_some(),
    }
}
