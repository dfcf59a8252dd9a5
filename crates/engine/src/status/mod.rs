//! The workflow's status as the run has it, and what of that has yet to be written.
//!
//! Nothing outside this module can edit the status. Each change is a named transition, and either states its own
//! [`Durability`] or takes it as an argument.

mod batch;
mod directory;
mod evidence;
mod locks;
mod nodes;
mod pages;
mod progress;
mod reopen;
mod restore;
mod transitions;
mod walks;
mod weight;
mod workflow;
mod write;

use argosy_core::pages::StoredNodes;
use argosy_core::{NodeStatus, Phase, SynchronizationStatus, Time, Workflow, names};
use jiff::Timestamp;

pub(crate) use self::batch::{Batch, WriteNumber};
pub use self::directory::NodeId;
pub(crate) use self::directory::NodeKey;
pub(crate) use self::evidence::{Evidence, number_in};
pub(crate) use self::locks::{Locks, LocksByName};
pub use self::nodes::Footprint;
pub(crate) use self::nodes::{MAX_NODES, Nodes};
pub(crate) use self::progress::Progress;
pub(crate) use self::reopen::FAIL_FAST;
pub(crate) use self::transitions::Ending;
pub(crate) use self::weight::of_data as weight_of_data;
pub(crate) use self::workflow::{Fields, LIMIT_EXCEEDED, SIZE_WARNING};
pub use self::write::{Change, Section, Write};
use crate::WorkflowContext;

/// Whether a change must be stored before later work starts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Durability {
    /// A restored run would derive the same from the spec and the executions, so it is written with the next batch.
    #[default]
    Derivable,
    /// A restored run could decide otherwise, as after a timeout or a granted lock. No execution starts until the
    /// change is stored.
    MustPersist,
}

/// Which answers the run still waits for. They may soon change the status again.
#[derive(Clone, Copy)]
pub(crate) struct Awaited {
    pub locks: bool,
    pub replies: bool,
}

pub(crate) struct Status {
    pub nodes: Nodes,
    pub fields: Fields,
    pub locks: Locks,
    pub evidence: Evidence,
    pub batch: Batch,
    workflow_name: String,
    /// The ID that clients expect the exit handler to have.
    exit_id: String,
    /// The last write that carried a change which must persist.
    last_barrier: WriteNumber,
}

impl Status {
    /// Takes the status out of the workflow. `nodes` stands for `status.nodes` if they were stored in another form.
    pub(crate) fn restore(workflow: &mut Workflow, nodes: Option<StoredNodes>, context: &WorkflowContext) -> Self {
        let locks = if context.is_new_attempt { Locks::default() } else { Locks::restore(workflow) };
        let mut fields = workflow.status.take().unwrap_or_default();
        let plain_nodes = std::mem::take(&mut fields.nodes);
        let task_results = std::mem::take(&mut fields.task_results_completion_status);
        let mut status = Self {
            nodes: Nodes::restore(nodes.unwrap_or_else(|| plain_nodes.into()), context.settings.packing),
            fields: Fields::restore(fields, &workflow.metadata, context),
            locks,
            evidence: Evidence::default(),
            batch: Batch::default(),
            workflow_name: context.name.clone(),
            exit_id: names::node_id(&context.name, &format!("{}.onExit", context.name)),
            last_barrier: WriteNumber::default(),
        };
        if context.is_new_attempt {
            status.nodes.reopen();
        } else {
            status.nodes.await_task_results(&task_results);
        }
        if !task_results.is_empty() {
            status.fields.drop_task_results();
        }
        status
    }

    /// Whether the workflow has its final phase.
    pub(crate) fn is_final(&self) -> bool {
        self.fields.phase.is_final()
    }

    /// A new phase is written at once, since users wait for it.
    pub(crate) fn set_phase(&mut self, phase: Phase, message: &str) {
        self.fields.set_message(message);
        if self.fields.phase != phase {
            self.fields.enter(phase);
            self.batch.hurry();
        }
    }

    /// Whether the call of this name has a node that is decided, or an execution that shows it to have begun.
    pub(crate) fn has_begun(&self, name: &str) -> bool {
        self.nodes.decided(name).is_some() || self.evidence.of(name).is_some()
    }

    /// Whether nothing at all is known of the call of this name.
    pub(crate) fn is_unknown(&self, name: &str) -> bool {
        self.nodes.named(name).is_none() && self.evidence.of(name).is_none()
    }

    /// The ID that the node of this name has or will get. An ID that was moved because its hash collides must persist,
    /// since it depends on which node came first.
    pub(crate) fn id_for(&self, name: &str) -> (String, Durability) {
        if let Some(node) = self.nodes.named(name) {
            return (self.nodes.id(node).to_string(), Durability::Derivable);
        }
        let is_exit_handler = name.strip_prefix(&self.workflow_name) == Some(".onExit");
        let is_taken = |id: &str| {
            self.nodes.with_id(id).is_some()
                || self.evidence.reserves(id, name)
                || id == self.exit_id && !is_exit_handler
        };
        let mut id = names::node_id(&self.workflow_name, name);
        let mut collisions = 0;
        while is_taken(&id) {
            collisions += 1;
            id = names::node_id(&self.workflow_name, &format!("{name}#{collisions}"));
        }
        (id, if collisions == 0 { Durability::Derivable } else { Durability::MustPersist })
    }

    /// Gives the node its ID and its times, and adds it after `parents`. Its progress counts toward `container`.
    pub(crate) fn add_node(
        &mut self,
        mut node: NodeStatus,
        container: Option<NodeKey>,
        parents: &[NodeKey],
        durability: Durability,
    ) -> NodeKey {
        let (id, id_durability) = self.id_for(&node.name);
        let earliest = self.evidence.of(&node.name).and_then(|trace| trace.earliest);
        node.id = id.into();
        node.started_at = Time::from(earliest.unwrap_or(self.nodes.now));
        if node.phase.is_final() {
            node.finished_at = node.started_at;
        }
        self.nodes.require(durability.max(id_durability));
        self.nodes.add(node, container, parents)
    }

    /// The mutexes and semaphores that are held by the node, by those that enclose it, and by the workflow.
    pub(crate) fn locks_over(&self, workflow: &WorkflowContext, node: NodeKey) -> Option<SynchronizationStatus> {
        let enclosing = evidence::enclosing_names(self.nodes.name(node)).filter_map(|name| self.nodes.named(name));
        let holders = enclosing.map(|node| workflow.node_holder(self.nodes.id(node)));
        self.locks.held_by(holders.chain(std::iter::once_with(|| workflow.holder())))
    }

    pub(crate) fn set_time(&mut self, now: Timestamp) {
        self.nodes.now = now;
    }

    pub(crate) fn has_changes(&self) -> bool {
        self.fields.is_edited || self.locks.is_edited || self.nodes.has_changes() || self.must_persist()
    }

    fn must_persist(&self) -> bool {
        self.nodes.must_persist || self.fields.must_persist || self.locks.must_persist
    }

    /// The write that will have the status as it is now.
    pub(crate) fn write_with_all(&self) -> WriteNumber {
        self.batch.last_or_next(self.has_changes())
    }

    /// The write that will have this node as it is now.
    pub(crate) fn write_with(&self, node: NodeKey) -> WriteNumber {
        self.batch.last_or_next(self.nodes.has_changed(node))
    }

    /// The write that new work must wait for: the one with the latest change that must persist.
    pub(crate) fn barrier(&self) -> WriteNumber {
        if self.must_persist() { self.batch.last_or_next(true) } else { self.last_barrier }
    }

    /// Has everything so far persist, for work that could not be told from the status alone to have begun.
    pub(crate) fn checkpoint(&mut self) -> WriteNumber {
        self.fields.must_persist = true;
        self.barrier()
    }

    pub(crate) fn is_write_due(&mut self, awaited: Awaited) -> bool {
        let has_changes = self.has_changes();
        self.batch.is_due(has_changes, &self.fields, &self.nodes, awaited)
    }

    /// Takes all that has changed. Each changed node is listed with the phase that it had in the write before.
    pub(crate) fn take_write(&mut self, awaited_locks: LocksByName<'_>) -> (Write, Vec<(NodeKey, Phase)>) {
        self.last_barrier = self.barrier();
        self.batch.begin_write();
        if self.fields.is_edited || self.locks.is_edited {
            self.fields.set_synchronization(self.locks.take_status(awaited_locks));
        }
        let mut write = self.fields.take_write(&self.nodes);
        let changes = self.nodes.take_changes(&mut write);
        (write, changes)
    }
}
