//! Decides what becomes of each node.

use argosy_core::{NodeKind, Phase, Template};
use foldhash::HashMap;

use crate::Run;
use crate::calls::{dependencies, step_name};
use crate::changes::Effect;
use crate::plan::Cause;
use crate::tree::does_work;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fate {
    Kept,
    /// It runs on, with some of its contents kept.
    Reopened,
    /// It is removed, so the controller comes to it anew.
    Dropped(Cause),
    /// It has failed, and is to count as succeeded.
    Skipped,
}

/// Each list goes by the nodes' places in their tree.
pub(crate) struct Fates {
    fates: Vec<Fate>,
    pub successors: Vec<Vec<usize>>,
}

impl std::ops::Index<usize> for Fates {
    type Output = Fate;

    fn index(&self, at: usize) -> &Fate {
        &self.fates[at]
    }
}

impl Fates {
    /// `has_failed` says whether the workflow has, so that its failed steps run again.
    pub(crate) fn decide(
        run: &Run<'_>,
        skipped: &[usize],
        chosen: &[usize],
        has_failed: bool,
        effects: &[Option<Effect>],
    ) -> Self {
        let tree = &run.tree;
        let mut fates = Self { fates: vec![Fate::Kept; tree.nodes.len()], successors: successors(run) };
        for &at in skipped {
            fates.fates[at] = Fate::Skipped;
        }
        if has_failed {
            fates.mark_failures(run);
        }
        for &at in chosen {
            fates.fates[at] = Fate::Dropped(Cause::Chosen);
        }
        for at in tree.all() {
            let (changed, fate) = match (effects[at], tree.parents[at]) {
                (Some(Effect::StaleItem | Effect::StaleCondition), _) => (at, Fate::Dropped(Cause::ListChanged)),
                (Some(Effect::LongerList), Some(group)) => (group, Fate::Reopened),
                _ => continue,
            };
            if fates[changed] == Fate::Kept {
                fates.fates[changed] = fate;
            }
        }
        fates.spread(run);
        fates.drop_contents(run);
        fates.drop_what_keeps_nothing(run);
        fates.drop_contents(run);
        fates.reopen_groups_with_new_steps(run);
        fates
    }

    pub(crate) fn is_dropped(&self, at: usize) -> bool {
        matches!(self[at], Fate::Dropped(_))
    }

    /// Whether the controller will start this daemon again. It does so in each template that runs on.
    pub(crate) fn restarts_daemon(&self, run: &Run<'_>, at: usize) -> bool {
        let is_in_open_template = run.tree.body(at).is_some_and(|body| self[body] == Fate::Reopened);
        self[run.tree.call(at)] == Fate::Kept && is_daemon(run, at) && is_in_open_template
    }

    /// Whether the node did work that will not be done again.
    pub(crate) fn keeps_work(&self, run: &Run<'_>, at: usize) -> bool {
        let node = run.tree.nodes[at];
        // `argo resubmit --memoized` makes a skipped node of each pod that it reuses.
        let did_work = does_work(node.kind) || node.kind == NodeKind::Skipped && node.outputs.is_some();
        let is_kept = self[at] == Fate::Kept && self[run.tree.call(at)] == Fate::Kept;
        did_work && is_kept && run.names.is_live[at] && !self.restarts_daemon(run, at)
    }

    /// Marks the failures that the workflow has not got past, from the outside in.
    fn mark_failures(&mut self, run: &Run<'_>) {
        let tree = &run.tree;
        let mut has_success = Vec::from_iter(tree.all().map(|at| {
            self[at] == Fate::Skipped || does_work(tree.kind(at)) && tree.nodes[at].phase == Phase::Succeeded
        }));
        for at in tree.all().rev().filter(|&at| tree.hooked[at].is_none()) {
            if let Some(parent) = tree.parents[at] {
                has_success[parent] |= has_success[at];
            }
        }
        let mut predecessors = vec![Vec::new(); tree.nodes.len()];
        for at in tree.all().filter(|&at| tree.parents[at].is_some()) {
            for &later in &self.successors[at] {
                predecessors[later].push(at);
            }
        }
        let is_before_success = reached(&predecessors, tree.all().filter(|&at| has_success[at]), |_| true);
        // A failure is not past while a task has been omitted for it, or the last ones never ran.
        let never_ran = |at: usize| !tree.nodes[at].phase.is_completed();
        let is_missed =
            |&at: &usize| tree.nodes[at].phase == Phase::Omitted || never_ran(at) && self.successors[at].is_empty();
        let holds_back = reached(&predecessors, tree.all().filter(is_missed), never_ran);

        let mut is_open = vec![false; tree.nodes.len()];
        for at in tree.all() {
            let (node, parent) = (tree.nodes[at], tree.parents[at]);
            let is_reached = parent.is_none_or(|parent| is_open[parent]) && run.names.is_live[at];
            let has_failed = node.phase.is_unsuccessful() || !node.phase.is_final();
            let body = tree.body(at).and_then(|body| run.old.templates[body]);
            let fails_fast = body.is_some_and(|body| body.fail_fast == Some(true)) && tree.hooked[at].is_none();
            let is_passed = match tree.hooked[at] {
                Some(owner) => is_before_success[owner],
                None => is_before_success[at] && !holds_back[at] && !fails_fast,
            };
            if !is_reached || is_passed || self[at] == Fate::Skipped {
                continue;
            }
            let is_leaf = does_work(node.kind) || node.kind == NodeKind::Skipped;
            // A group of steps succeeds with the failures that `continueOn` covers.
            is_open[at] = has_failed && !is_leaf || node.kind == NodeKind::StepGroup;
            if has_failed {
                self.fates[at] = if is_leaf { Fate::Dropped(Cause::Failed) } else { Fate::Reopened };
            }
        }
    }

    /// What encloses a change is reopened, and what comes after it is dropped.
    fn spread(&mut self, run: &Run<'_>) {
        let tree = &run.tree;
        for at in tree.all().rev() {
            if let Some(parent) =
                tree.parents[at].filter(|&parent| self[at] != Fate::Kept && self[parent] == Fate::Kept)
            {
                self.fates[parent] = Fate::Reopened;
            }
        }
        // What follows a step waits for its hooks too.
        let changed = tree.all().filter(|&at| self[at] != Fate::Kept);
        let changed = changed.map(|at| tree.hooked[at].filter(|_| tree.parents[at].is_some()).unwrap_or(at));
        let is_after = reached(&self.successors, changed, |_| true);
        for at in tree.all().filter(|&at| is_after[at]) {
            let cause = if tree.hooked[at].is_some() { Cause::Hook } else { Cause::After };
            if !self.is_dropped(at) {
                self.fates[at] = Fate::Dropped(cause);
            }
        }
    }

    /// A node's contents go with it. Its hooks also go if it is reopened, since it has yet to show how it ends.
    fn drop_contents(&mut self, run: &Run<'_>) {
        for at in run.tree.all() {
            let outer = run.tree.parents[at].map(|parent| self[parent]);
            self.fates[at] = match (self[at], run.tree.hooked[at].map(|owner| self[owner]), outer) {
                (Fate::Dropped(_), ..) => continue,
                (_, Some(Fate::Dropped(_) | Fate::Reopened), _) => Fate::Dropped(Cause::Hook),
                (_, _, Some(Fate::Dropped(cause))) => Fate::Dropped(cause),
                _ => continue,
            };
        }
    }

    /// A call that starts afresh has all its retries again, and takes its template as that is now.
    fn drop_what_keeps_nothing(&mut self, run: &Run<'_>) {
        let tree = &run.tree;
        let mut keeps = Vec::from_iter(tree.all().map(|at| self[at] == Fate::Skipped || self.keeps_work(run, at)));
        for at in tree.all().rev() {
            if let Some(parent) = tree.parents[at] {
                keeps[parent] |= keeps[at];
            }
        }
        for at in tree.all().filter(|&at| !keeps[at] && tree.kind(at) != NodeKind::StepGroup && !tree.is_attempt(at)) {
            if self[at] == Fate::Reopened {
                self.fates[at] = Fate::Dropped(Cause::Failed);
            }
        }
    }

    /// A group that has ended takes no notice of how a step goes that a refreshed template adds to it.
    fn reopen_groups_with_new_steps(&mut self, run: &Run<'_>) {
        let tree = &run.tree;
        for body in tree.all().filter(|&at| tree.kind(at) == NodeKind::Steps) {
            let Some(template) = run.new.templates[body].filter(|_| self[body] == Fate::Reopened) else { continue };
            for (&group, steps) in tree.contents[body].iter().zip(&template.steps) {
                let known: foldhash::HashSet<_> =
                    tree.contents[group].iter().filter_map(|&at| step_name(tree, at)).collect();
                if self[group] == Fate::Kept && steps.0.iter().any(|step| !known.contains(&*step.name)) {
                    self.fates[group] = Fate::Reopened;
                }
            }
        }
    }
}

/// Those that the nodes' links give, and those that refreshed templates have added since.
fn successors(run: &Run<'_>) -> Vec<Vec<usize>> {
    let (tree, mut successors) = (&run.tree, run.tree.successors());
    let mut edges = HashMap::<*const Template, Vec<(String, &str)>>::default();
    for dag in tree.all().filter(|&at| tree.kind(at) == NodeKind::Dag) {
        let Some(template) = run.new.templates[dag] else { continue };
        let edges = edges.entry(template).or_insert_with(|| {
            let tasks = template.calls();
            tasks.flat_map(|task| dependencies(task).into_iter().map(|earlier| (earlier, task.name.as_str()))).collect()
        });
        let nodes: HashMap<_, _> =
            tree.contents[dag].iter().filter_map(|&at| Some((step_name(tree, at)?, at))).collect();
        for (&earlier, &later) in
            edges.iter().filter_map(|(earlier, later)| nodes.get(&**earlier).zip(nodes.get(later)))
        {
            successors[earlier].push(later);
        }
    }
    successors
}

/// Only daemons have an address.
pub(crate) fn is_daemon(run: &Run<'_>, at: usize) -> bool {
    let node = run.tree.nodes[at];
    matches!(node.phase, Phase::Succeeded | Phase::Skipped) && !node.pod_ip.is_empty() && !node.is_hook()
}

/// Whether each node is at least one link away from one of `starts`, by way of nodes that may be passed.
pub(crate) fn reached(
    links: &[Vec<usize>],
    starts: impl Iterator<Item = usize>,
    may_pass: impl Fn(usize) -> bool,
) -> Vec<bool> {
    let mut is_reached = vec![false; links.len()];
    let mut open = Vec::from_iter(starts);
    // Thousands of a loop's hooks may stand for one node.
    open.sort_unstable();
    open.dedup();
    while let Some(at) = open.pop() {
        for &next in &links[at] {
            if !std::mem::replace(&mut is_reached[next], true) && may_pass(next) {
                open.push(next);
            }
        }
    }
    is_reached
}
