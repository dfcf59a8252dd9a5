//! Kubernetes events. Each is sent only once the status that it tells of is stored.

use std::collections::BTreeMap;

use argosy_core::keys::annotation;
use argosy_core::{NodeKind, NodeStatus, Phase};

use super::Context;
use crate::status::NodeKey;
use crate::{Effect, Notice};

/// The most nodes in one write that get events. The shell would only drop more.
const MAX_NODES_PER_WRITE: usize = 5_000;

pub(crate) fn of_workflow(cx: &mut Context, reason: &str, message: &str, warning: bool) {
    if cx.workflow.settings.config.sends_workflow_events() {
        let notice =
            Notice { reason: reason.into(), message: message.into(), warning, annotations: BTreeMap::new(), pod: None };
        cx.send_after_write(Effect::Notify(Box::new(notice)));
    }
}

/// `changes` has the nodes of a write, each with the phase that it had before.
pub(crate) fn of_nodes(cx: &mut Context, mut changes: Vec<(NodeKey, Phase)>) {
    if !cx.workflow.settings.config.sends_node_events() {
        return;
    }
    changes.retain(|&(node, before)| {
        let phase = cx.status.nodes.phase(node);
        phase != before && (before != Phase::Unset || phase == Phase::Running || phase.is_completed())
    });
    for (node, before) in changes.into_iter().take(MAX_NODES_PER_WRITE) {
        let phase = cx.status.nodes.phase(node);
        // As in Argo, a node that ran between two writes has its `Running` event all the same.
        let was_missed = phase.is_completed() && matches!(before, Phase::Unset | Phase::Pending);
        for phase in was_missed.then_some(Phase::Running).into_iter().chain([phase]) {
            cx.send_after_write(Effect::Notify(Box::new(node_notice(cx, &cx.status.nodes[node], phase))));
        }
    }
}

fn node_notice(cx: &Context, node: &NodeStatus, phase: Phase) -> Notice {
    let started = node.started_at.get().unwrap_or_default().as_nanosecond().to_string();
    let annotations = [
        (annotation::NODE_TYPE, node.kind.as_str()),
        (annotation::NODE_NAME, &node.name),
        (annotation::NODE_ID, &node.id),
        (annotation::NODE_START_TIME, &started),
    ];
    let detail =
        node.message.get().filter(|_| phase == node.phase).map(|message| format!(": {message}")).unwrap_or_default();
    let events = cx.workflow.settings.config.node_events.as_ref();
    let is_about_pod = events.is_some_and(|events| events.send_as_pod == Some(true));
    Notice {
        reason: format!("WorkflowNode{phase}"),
        message: format!("{phase} node {}{detail}", node.name),
        warning: !matches!(phase, Phase::Running | Phase::Succeeded),
        annotations: annotations.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect(),
        pod: (is_about_pod && node.kind == NodeKind::Pod).then(|| cx.workflow.pod_name(node.template(), &node.id)),
    }
}
