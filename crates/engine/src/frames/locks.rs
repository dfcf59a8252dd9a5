//! Takes and frees the locks of the workflow and its nodes. A grant is stored before its work starts, and a release
//! comes after the status that ends the work.

use std::task::Poll;

use argosy_core::{Synchronization, Text};

use super::Context;
use super::job::Job;
use crate::{Claim, DatabaseLock, Effect, LockKind, LockName, LockState};

/// Where a claim stands.
pub(super) enum Standing {
    Held,
    Asked,
    Waiting { lock: String, message: String },
}

pub(super) fn names(cx: &Context, wanted: &Synchronization) -> Result<Vec<LockName>, String> {
    let namespace = |given: &Text| given.get().unwrap_or(&cx.workflow.namespace).to_owned();
    let mutexes = wanted.all_mutexes().map(|mutex| {
        let name = mutex.name.get().ok_or("a mutex has no name")?.to_owned();
        let namespace = namespace(&mutex.namespace);
        Ok(match mutex.database {
            Some(true) => LockName::Database(DatabaseLock { namespace, name, kind: LockKind::Mutex }),
            _ => LockName::Mutex { namespace, name },
        })
    });
    let semaphores = wanted.all_semaphores().map(|semaphore| {
        let namespace = namespace(&semaphore.namespace);
        match (&semaphore.config_map_key_ref, &semaphore.database) {
            (Some(limit), None) => {
                Ok(LockName::Semaphore { namespace, config_map: limit.name.to_string(), key: limit.key.to_string() })
            }
            (None, Some(database)) => {
                let key = database.get("key").and_then(|key| key.as_str()).filter(|key| !key.is_empty());
                let name = key.ok_or("a semaphore has no database.key")?.to_owned();
                Ok(LockName::Database(DatabaseLock { namespace, name, kind: LockKind::Semaphore }))
            }
            (Some(_), Some(_)) => Err("invalid semaphore with both ConfigMapKeyRef and Database".to_owned()),
            (None, None) => Err("a semaphore has neither configMapKeyRef nor database".to_owned()),
        }
    });
    mutexes.chain(semaphores).collect()
}

/// Asks for the locks unless this holder has asked before.
pub(super) fn claim(cx: &mut Context, holder: String, mut locks: Vec<LockName>) -> Result<Standing, String> {
    let claims = &mut cx.scheduler.claims;
    match claims.state(&holder) {
        _ if cx.status.locks.has(&holder) => Ok(Standing::Held),
        Some(LockState::Granted) => {
            claims.remove(&holder);
            cx.status.locks.grant(holder, locks);
            Ok(Standing::Held)
        }
        Some(LockState::Waiting { lock, message, .. }) => {
            Ok(Standing::Waiting { lock: lock.to_string(), message: message.clone() })
        }
        Some(LockState::Refused(message)) => Err(message.clone()),
        None if claims.contains(&holder) => Ok(Standing::Asked),
        None => {
            locks.sort();
            locks.dedup();
            claims.add(holder.clone(), cx.scheduler.queue.current);
            let workflow = &cx.workflow;
            cx.scheduler.outbox.send(Effect::Acquire(Claim {
                holder,
                locks,
                priority: workflow.spec.priority.unwrap_or(0),
                created: workflow.created,
                uid: workflow.uid.clone(),
                bucket: workflow.bucket,
            }));
            Ok(Standing::Asked)
        }
    }
}

fn release(cx: &mut Context, holder: String) {
    if cx.scheduler.claims.remove(&holder) || cx.status.locks.has(&holder) {
        cx.status.locks.release(&holder);
        cx.status.batch.hurry();
        cx.send_after_write(Effect::Release { holder });
    }
}

pub(super) fn lock_node(cx: &mut Context, job: &Job) -> Poll<Result<(), String>> {
    let Some(wanted) = &job.template().synchronization else { return Poll::Ready(Ok(())) };
    let locks = names(cx, &job.evaluator(cx, "synchronization").part(wanted)?)?;
    if locks.is_empty() {
        return Poll::Ready(Ok(()));
    }
    let holder = cx.workflow.node_holder(cx.status.nodes.id(job.node));
    // A suspended workflow takes no new lock.
    if !cx.status.locks.has(&holder) && cx.holds_back() {
        return Poll::Pending;
    }
    match claim(cx, holder, locks)? {
        Standing::Held => {
            cx.status.nodes.end_wait_for_lock(job.node);
            return Poll::Ready(Ok(()));
        }
        Standing::Waiting { lock, message } if cx.status.nodes[job.node].message != message.as_str() => {
            if cx.status.nodes[job.node].synchronization_status.is_none() {
                let node = job.locals.node_name.clone();
                cx.scheduler.outbox.send(Effect::Waiting { node, reason: message.clone() });
            }
            cx.status.nodes.wait_for_lock(job.node, &lock, &message);
            cx.status.locks.note_wait();
        }
        Standing::Waiting { .. } | Standing::Asked => {}
    }
    Poll::Pending
}

pub(super) fn unlock_node(cx: &mut Context, job: &Job) {
    if job.template().synchronization.is_some() {
        release(cx, cx.workflow.node_holder(cx.status.nodes.id(job.node)));
    }
}

/// Frees the locks of nodes that someone else has ended or removed, as `argo resume` does.
pub(super) fn release_orphaned(cx: &mut Context) {
    let prefix = cx.workflow.node_holder("");
    let nodes = &cx.status.nodes;
    let is_orphaned = |holder: &&String| {
        holder.strip_prefix(&prefix).is_some_and(|id| nodes.with_id(id).is_none_or(|node| nodes.is_over(node)))
    };
    for holder in Vec::from_iter(cx.status.locks.holders().filter(is_orphaned).cloned()) {
        release(cx, holder);
    }
}
