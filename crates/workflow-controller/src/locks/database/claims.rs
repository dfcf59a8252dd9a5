//! The claims and holdings that include a lock in the database.
//!
//! Such a claim waits in one place at a time: at a lock in the database, or in this controller's own ledgers. When its
//! turn comes in the database it asks the ledgers for the rest, and only with their grant does it take its rows. If
//! that fails it gives the grant back, so it never waits while it holds.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use argosy_core::Workflow;
use argosy_core::lock::Holdings;
use argosy_core::sql::{LockRow, LockStore};
use argosy_engine::{Claim, DatabaseLock, LockName, LockState};
use argosy_ledger::{Answer, GRACE, Progress, Replica, Usage};
use tokio::sync::Notify;

/// How many turns a claim misses before it keeps its place at every lock while it waits at one.
const PATIENCE: u32 = 3;
/// How much longer it keeps its places after each further miss. The time is bounded, since the claim may block the very
/// workflow that it waits for.
const KEEPING_STEP: Duration = Duration::from_secs(60);
const MAX_KEEPING_STEPS: u32 = 10;

/// A workflow's UID, and a holder.
pub(super) type Key = (String, String);

/// A row's lock, its holder, and the second in which its workflow was created, which tells namesakes apart.
pub(super) type RowId = (String, String, i64);

pub(super) fn row_id(row: &LockRow) -> RowId {
    (row.lock.clone(), row.holder.clone(), row.created.as_second())
}

/// Tells a claim from a later one by the same holder.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct ClaimId(pub Key, pub u64);

#[derive(Default)]
pub(in crate::locks) struct DatabaseClaims {
    pub(super) claims: BTreeMap<Key, DatabaseClaim>,
    last_number: u64,
    /// The rows that are this replica's to change, with their buckets. Other replicas write under the same name.
    pub(super) own: BTreeMap<RowId, u32>,
    pub(super) is_sweep_due: bool,
    answers: Vec<Answer>,
    taken: Vec<LockName>,
    /// Is notified when there is something to decide.
    pub(super) news: Arc<Notify>,
}

pub(super) struct DatabaseClaim {
    /// With only the locks that the ledgers keep.
    pub request: Claim,
    pub wanted: Vec<DatabaseLock>,
    pub number: u64,
    pub stage: Stage,
    missed_turns: u32,
    pub keeps_until: Duration,
    /// When it goes, unless the restored run asks again. Until then it stays as it is.
    pub lapses: Option<Duration>,
    /// Its place, and what it was told of it.
    pub told: Option<(usize, LockState)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    New,
    Parked(DatabaseLock),
    /// The ledgers have yet to answer.
    Asking,
    /// The ledgers make it wait.
    Delayed,
    /// The ledgers have granted their part.
    Ready,
    Held,
}

impl DatabaseClaims {
    pub(super) fn wake(&self) {
        self.news.notify_one();
    }

    /// Rows may have been left behind, by a bucket's last owner or by a pool.
    pub(in crate::locks) fn ask_for_sweep(&mut self) {
        self.is_sweep_due = true;
        self.wake();
    }

    /// Takes charge of a row that a sweep found to be of one of our workflows.
    pub(super) fn recognize(&mut self, row: &LockRow, bucket: u32) {
        self.own.insert(row_id(row), bucket);
        self.wake();
    }

    /// Forgets a bucket, and leaves its rows to the next owner.
    pub(in crate::locks) fn abandon(&mut self, bucket: u32) {
        self.claims.retain(|_, claim| claim.request.bucket != bucket);
        self.own.retain(|_, own| *own != bucket);
    }

    /// `None` if the claim has gone.
    pub(super) fn bucket_of(&self, id: &ClaimId) -> Option<u32> {
        self.claims.get(&id.0).filter(|claim| claim.number == id.1).map(|claim| claim.request.bucket)
    }

    /// Takes the locks in the database out of `holdings`. The workflow's other claims lapse after [`GRACE`].
    pub(in crate::locks) fn restore(
        &mut self,
        uid: &str,
        bucket: u32,
        workflow: &Workflow,
        holdings: &mut Holdings,
        now: Duration,
    ) {
        self.answers.retain(|answer| &*answer.uid != uid);
        for key in self.keys_of(uid) {
            self.claims.entry(key).and_modify(|claim| claim.lapses = claim.lapses.or(Some(now + GRACE)));
            self.wake();
        }
        let created = workflow.metadata.creation_timestamp.and_then(|time| time.get()).unwrap_or_default();
        holdings.held.retain(|holder, locks| {
            let wanted: Vec<_> = locks.iter().filter_map(LockName::in_database).cloned().collect();
            if !wanted.is_empty() {
                let (holder, uid, priority) = (holder.clone(), uid.to_owned(), workflow.spec.priority.unwrap_or(0));
                self.open(Claim { holder, locks: Vec::new(), priority, created, uid, bucket }, wanted, Stage::Held);
            }
            locks.retain(|lock| lock.in_database().is_none());
            !locks.is_empty()
        });
    }

    /// Serves a claim, or returns it for the ledgers if it has no lock in the database.
    pub(in crate::locks) fn acquire(&mut self, mut request: Claim, replica: &mut Replica) -> Option<Claim> {
        let wanted: Vec<_> = request.locks.iter().filter_map(LockName::in_database).cloned().collect();
        if wanted.is_empty() {
            self.release(&request.uid, &request.holder);
            return Some(request);
        }
        request.locks.retain(|lock| lock.in_database().is_none());
        let mut names = wanted.iter().map(DatabaseLock::row_name).chain([request.holder.clone()]);
        let unfit = names.find(|name| name.chars().count() > LockStore::MAX_NAME || name.contains('\0'));
        let id = self.open(request, wanted, Stage::New);
        if let Some(name) = unfit {
            let limit = LockStore::MAX_NAME;
            let reason =
                format!("the database cannot store the name {name:?}: it has a NUL or over {limit} characters");
            self.refuse(&id, reason, replica);
        }
        None
    }

    pub(in crate::locks) fn release(&mut self, uid: &str, holder: &str) {
        if !self.claims.is_empty() && self.claims.remove(&(uid.to_owned(), holder.to_owned())).is_some() {
            self.answers.retain(|answer| &*answer.uid != uid || answer.holder != holder);
            self.wake();
        }
    }

    pub(in crate::locks) fn forget(&mut self, uid: &str) {
        for (_, holder) in self.keys_of(uid) {
            self.release(uid, &holder);
        }
    }

    /// Gives up the workflow's claims that do not hold, with what the ledgers have granted them.
    pub(in crate::locks) fn stop_waiting(&mut self, uid: &str, replica: &mut Replica) {
        for key in self.keys_of(uid) {
            if self.claims.get(&key).is_some_and(|claim| claim.stage != Stage::Held) {
                replica.release(uid, &key.1);
                self.release(uid, &key.1);
            }
        }
    }

    /// Takes the ledgers' answers to claims that are served here, and adds the answers that are due from here.
    pub(in crate::locks) fn amend(&mut self, progress: &mut Progress, now: Duration) {
        let from_ledgers = mem::replace(&mut progress.answers, mem::take(&mut self.answers));
        progress.answers.extend(from_ledgers.into_iter().filter(|answer| self.passes_on(answer, now)));
        progress.taken.append(&mut self.taken);
    }

    /// This controller's use of each lock.
    pub(in crate::locks) fn usage(&self) -> BTreeMap<LockName, Usage> {
        let mut usage = BTreeMap::<_, Usage>::new();
        for claim in self.claims.values() {
            for lock in &claim.wanted {
                let usage = usage.entry(LockName::Database(lock.clone())).or_default();
                match claim.stage {
                    Stage::Held => usage.held += 1,
                    _ => usage.pending += 1,
                }
            }
        }
        usage
    }

    /// The locks that someone waits for, in order.
    pub(super) fn wanted(&self) -> Vec<DatabaseLock> {
        let waiting = self.claims.values().filter(|claim| claim.stage != Stage::Held);
        waiting.flat_map(|claim| &claim.wanted).collect::<BTreeSet<_>>().into_iter().cloned().collect()
    }

    pub(super) fn next_lapse(&self) -> Option<Duration> {
        self.claims.values().filter_map(|claim| claim.lapses).min()
    }

    pub(super) fn drop_lapsed(&mut self, now: Duration) {
        self.claims.retain(|_, claim| claim.lapses.is_none_or(|lapse| lapse > now));
    }

    /// The database has given a claim its rows, or has found a lock full after all.
    pub(super) fn took(&mut self, id: &ClaimId, is_taken: bool, replica: &mut Replica) {
        let is_ready = |claim: &&mut DatabaseClaim| claim.number == id.1 && claim.stage == Stage::Ready;
        let Some(claim) = self.claims.get_mut(&id.0).filter(is_ready) else { return };
        if !is_taken {
            claim.step_back(Stage::New, replica);
            return self.wake();
        }
        claim.stage = Stage::Held;
        self.taken.extend(claim.wanted.iter().cloned().map(LockName::Database));
        if claim.lapses.is_none() {
            self.answer(&id.0, LockState::Granted);
        }
    }

    /// A holder is never refused: its work has begun.
    pub(super) fn refuse(&mut self, id: &ClaimId, reason: String, replica: &mut Replica) {
        if self.claims.get(&id.0).is_some_and(|claim| claim.number == id.1 && claim.stage != Stage::Held) {
            let (uid, holder) = &id.0;
            replica.release(uid, holder);
            self.release(uid, holder);
            self.answer(&id.0, LockState::Refused(reason));
        }
    }

    /// The database cannot be used just now. Claims give back what the ledgers granted, and are told why they wait.
    pub(super) fn postpone(&mut self, reason: &str, replica: &mut Replica) {
        const OPENING: &str = "Waiting to acquire the synchronization lock.";
        for ((uid, holder), claim) in &mut self.claims {
            let Some(lock) = claim.wanted.first().cloned() else { continue };
            if claim.stage == Stage::Held || claim.lapses.is_some() {
                continue;
            }
            if !matches!(claim.stage, Stage::Parked(_)) {
                claim.step_back(Stage::New, replica);
            }
            // One message for each outage, whatever it says of the later tries.
            if claim.told.as_ref().is_none_or(|(place, _)| *place != 0) {
                let (lock, message) = (LockName::Database(lock), format!("{OPENING} {reason}"));
                let state = LockState::Waiting { lock, holders: Vec::new(), message };
                claim.told = Some((0, state.clone()));
                self.answers.push(Answer { uid: uid.as_str().into(), holder: holder.clone(), state });
            }
        }
    }

    pub(super) fn answer(&mut self, (uid, holder): &Key, state: LockState) {
        self.answers.push(Answer { uid: uid.as_str().into(), holder: holder.clone(), state });
    }

    fn passes_on(&mut self, answer: &Answer, now: Duration) -> bool {
        if self.claims.is_empty() {
            return true;
        }
        let Some(claim) = self.claims.get_mut(&(answer.uid.to_string(), answer.holder.clone())) else { return true };
        if !matches!(claim.stage, Stage::Asking | Stage::Delayed) {
            return false;
        }
        match answer.state {
            LockState::Granted => claim.stage = Stage::Ready,
            LockState::Waiting { .. } if claim.stage == Stage::Delayed => return true,
            LockState::Waiting { .. } => {
                claim.stage = Stage::Delayed;
                claim.told = None;
                claim.miss_turn(now);
            }
            LockState::Refused(_) => self.release(&answer.uid, &answer.holder),
        }
        self.wake();
        answer.state != LockState::Granted
    }

    fn open(&mut self, request: Claim, wanted: Vec<DatabaseLock>, stage: Stage) -> ClaimId {
        self.last_number += 1;
        let (key, number) = ((request.uid.clone(), request.holder.clone()), self.last_number);
        let earlier = self.claims.get(&key).map(|claim| (claim.missed_turns, claim.keeps_until));
        let (missed_turns, keeps_until) = earlier.unwrap_or_default();
        let claim =
            DatabaseClaim { request, wanted, number, stage, missed_turns, keeps_until, lapses: None, told: None };
        self.own.extend(claim.row_ids().map(|id| (id, claim.request.bucket)));
        self.claims.insert(key.clone(), claim);
        self.wake();
        ClaimId(key, number)
    }

    fn keys_of(&self, uid: &str) -> Vec<Key> {
        let from = self.claims.range((uid.to_owned(), String::new())..).map(|(key, _)| key);
        from.take_while(|key| key.0 == uid).cloned().collect()
    }
}

impl DatabaseClaim {
    pub(super) fn row_ids(&self) -> impl Iterator<Item = RowId> {
        self.wanted.iter().map(|lock| (lock.row_name(), self.request.holder.clone(), self.request.created.as_second()))
    }

    pub(super) fn miss_turn(&mut self, now: Duration) {
        self.missed_turns = self.missed_turns.saturating_add(1);
        let steps = self.missed_turns.saturating_sub(PATIENCE - 1).min(MAX_KEEPING_STEPS);
        self.keeps_until = now + KEEPING_STEP * steps;
    }

    /// Gives back what the ledgers have granted, or leaves their queue.
    pub(super) fn step_back(&mut self, stage: Stage, replica: &mut Replica) {
        replica.release(&self.request.uid, &self.request.holder);
        self.stage = stage;
    }
}
