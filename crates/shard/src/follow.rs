//! A watch of the buckets that this replica holds, which follows them as they change.

use argosy_client::{Change, Client, Cursor, Header, View, Watch, WatchEvent};
use argosy_core::Buckets;
use argosy_core::keys::label;
use argosy_core::names;

use crate::{HeldBuckets, Shard};

/// Who sees the objects that have no valid bucket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unlabelled {
    /// Only a replica that is alone sees them. Otherwise something must label them.
    WhenAlone,
    /// A replica that holds every bucket, and takes each for the bucket of its UID. Otherwise as above.
    WhenWhole,
    /// The holder of bucket 0, which takes them for that bucket's.
    InBucketZero,
}

pub struct ShardedWatch {
    watch: Watch,
    shard: Shard,
    unlabelled: Unlabelled,
    derived: Option<Derived>,
}

/// Of objects whose bucket follows from what they are. The label only spares other replicas their changes.
#[derive(Clone, Copy)]
struct Derived {
    key: &'static str,
    home: fn(&Header) -> u32,
}

impl Unlabelled {
    /// The bucket that an object counts as in.
    pub fn home(self, header: &Header) -> u32 {
        header.bucket.unwrap_or_else(|| if self == Self::InBucketZero { 0 } else { names::bucket(&header.uid) })
    }
}

impl Shard {
    /// Narrows the watch, on the server, to this replica's pool and buckets.
    pub fn watch(&self, watch: Watch, unlabelled: Unlabelled) -> ShardedWatch {
        ShardedWatch { watch, shard: self.clone(), unlabelled, derived: None }
    }

    /// Narrows it by the label `key`, but every replica sees the objects that have no valid one, so none waits to be
    /// labelled. An object whose `home` is not held is handed over too. Each gain of buckets takes a whole list.
    pub fn watch_by(&self, watch: Watch, key: &'static str, home: fn(&Header) -> u32) -> ShardedWatch {
        ShardedWatch { derived: Some(Derived { key, home }), ..self.watch(watch, Unlabelled::WhenAlone) }
    }
}

impl ShardedWatch {
    /// As [`Watch::run`], with what was held when the watch was opened. [`Change::Listed`] says that all of that has
    /// been handed over, and comes after each change of it. Nothing is said of the objects of a bucket that went.
    pub async fn run(self, client: Client, handle: impl FnMut(&HeldBuckets, Change) + Send) {
        self.run_with_drops(client, handle, drop).await;
    }

    /// As [`ShardedWatch::run`], and reports lost buckets first whenever the held buckets change.
    pub async fn run_with_drops(
        self,
        client: Client,
        mut handle: impl FnMut(&HeldBuckets, Change) + Send,
        mut dropped: impl FnMut(Buckets) + Send,
    ) {
        let (mut view, home, is_derived) = (View::default(), self.home(), self.derived.is_some());
        self.run_raw(client, move |held, event| match event {
            WatchEvent::Dropped(lost) => {
                view.forget(|header| lost.contains(home(header)));
                dropped(lost);
            }
            // Do not remember it, or it would pass for unchanged once its bucket is gained.
            WatchEvent::Present(object) if is_derived && held.grant(home(&object.header)).is_none() => {
                handle(held, Change::Applied(object));
            }
            event => {
                let mut count = |header: &Header, change| held.count_objects(home(header), change);
                view.take(event, &mut |change| handle(held, change), &mut count);
            }
        })
        .await;
    }

    /// As [`Watch::run_raw`]. When what is held changes, [`WatchEvent::Dropped`] comes first. Then either the objects
    /// of the new buckets come, and [`WatchEvent::Extended`], or a whole list does.
    pub async fn run_raw(self, client: Client, mut handle: impl FnMut(&HeldBuckets, WatchEvent) + Send) {
        let (mut changes, mut before, mut cursor) = (self.shard.changes(), HeldBuckets::default(), Cursor::default());
        loop {
            let held = changes.borrow_and_update().clone();
            let kept = held.shared_with(&before);
            let (lost, gained) = (before.buckets() - kept, held.buckets() - kept);
            if !lost.is_empty() {
                handle(&held, WatchEvent::Dropped(lost));
            }
            if kept.is_empty() || !self.can_resume(&before, &held, lost, gained) {
                cursor = Cursor::default();
            }
            if cursor.has_listed() {
                let gains = self.narrowed(&held, gained, false);
                gains.extend(&client, &mut cursor, gained, &mut |event| handle(&held, event)).await;
            }
            let (watch, mut is_listing) = (self.narrowed(&held, held.buckets(), self.sees_unlabelled(&held)), false);
            let mut counted = |event: WatchEvent| {
                match &event {
                    WatchEvent::ListBegan => is_listing = true,
                    WatchEvent::ListEnded => is_listing = false,
                    WatchEvent::Present(object) if !is_listing => self.count(&held, &object.header, object.body.len()),
                    WatchEvent::Gone(header) => self.count(&held, header, 0),
                    _ => {}
                }
                handle(&held, event);
            };
            let follow = async {
                if held.buckets().is_empty() {
                    counted(WatchEvent::ListBegan);
                    counted(WatchEvent::ListEnded);
                    std::future::pending::<()>().await;
                }
                watch.follow(&client, &mut cursor, &mut counted, false).await;
            };
            tokio::select! {
                () = follow => {}
                Ok(()) = changes.changed() => {}
            }
            before = held;
        }
    }

    fn sees_unlabelled(&self, held: &HeldBuckets) -> bool {
        match self.unlabelled {
            _ if self.derived.is_some() => true,
            Unlabelled::WhenAlone => self.shard.is_alone(),
            Unlabelled::WhenWhole => held.buckets() == Buckets::ALL,
            Unlabelled::InBucketZero => held.buckets().contains(0),
        }
    }

    /// Whether the selection differs only by the labelled objects of the buckets that moved.
    fn can_resume(&self, before: &HeldBuckets, held: &HeldBuckets, lost: Buckets, gained: Buckets) -> bool {
        let moved = lost | gained;
        let moves_unlabelled = match self.unlabelled {
            _ if self.derived.is_some() => !gained.is_empty(),
            Unlabelled::InBucketZero => moved.contains(0),
            _ => !moved.is_empty() && (self.sees_unlabelled(before) || self.sees_unlabelled(held)),
        };
        !moves_unlabelled && self.shard.pool_selector(before) == self.shard.pool_selector(held)
    }

    fn narrowed(&self, held: &HeldBuckets, buckets: Buckets, with_unlabelled: bool) -> Watch {
        let select = if with_unlabelled { Buckets::selector_with_unlabelled } else { Buckets::selector };
        let key = self.derived.map_or(label::BUCKET, |derived| derived.key);
        self.watch.clone().and(&self.shard.pool_selector(held)).and(&select(buckets, key))
    }

    fn home(&self) -> impl Fn(&Header) -> u32 + Send + use<> {
        let (derived, unlabelled) = (self.derived, self.unlabelled);
        move |header| derived.map_or_else(|| unlabelled.home(header), |derived| (derived.home)(header))
    }

    fn count(&self, held: &HeldBuckets, header: &Header, bytes: usize) {
        if let Some(grant) = held.grant(self.home()(header)) {
            grant.count_event(bytes);
        }
    }
}
