//! The Leases of one component, as the watch has shown them.

use std::collections::{BTreeSet, HashMap, HashSet};

use argosy_client::WatchEvent;
use argosy_core::resource_version;
use tokio::time::Instant;

use crate::{Group, GroupLease, Membership};

#[derive(Default)]
pub(super) struct Peers {
    /// By UID, with when each was last seen to change. Clocks differ, so only our own tells when one has run out.
    leases: HashMap<String, (GroupLease, Instant)>,
    /// What the list that is under way has shown.
    listing: Option<HashSet<String>>,
    has_listed: bool,
    /// The API server's versions only grow, so they number plans across a deletion.
    pub newest_version: u64,
}

impl Peers {
    pub(super) fn take(&mut self, event: WatchEvent, now: Instant) {
        match event {
            WatchEvent::ListBegan => self.listing = Some(HashSet::new()),
            WatchEvent::Present(object) => {
                let Some(lease) = GroupLease::parse(&object) else { return };
                self.note_version(&lease.resource_version);
                let uid = object.header.uid;
                if let Some(listing) = &mut self.listing {
                    listing.insert(uid.clone());
                }
                if self.leases.get(&uid).is_none_or(|(known, _)| known.resource_version != lease.resource_version) {
                    self.leases.insert(uid, (lease, now));
                }
            }
            WatchEvent::Gone(header) => {
                self.note_version(&header.resource_version);
                self.forget(&header.uid);
            }
            WatchEvent::ListEnded => {
                let present = self.listing.take().unwrap_or_default();
                self.leases.retain(|uid, _| present.contains(uid));
                self.has_listed = true;
            }
            WatchEvent::Dropped(_) | WatchEvent::Extended => {}
        }
    }

    pub(super) fn forget(&mut self, uid: &str) {
        self.leases.remove(uid);
    }

    /// `None` during a list, when a plan may name members that have not come yet.
    pub(super) fn membership(&self, group: &Group) -> Option<Membership> {
        let leases = self.leases.values().map(|(lease, _)| lease).filter(|lease| lease.group == *group);
        (self.has_listed && self.listing.is_none())
            .then(|| Membership::gather(leases).remove(group).unwrap_or_default())
    }

    /// The pools that have a replica.
    pub(super) fn pools(&self) -> BTreeSet<String> {
        let members = self.leases.values().filter(|(lease, _)| lease.member.is_some());
        members.filter_map(|(lease, _)| lease.group.pool.clone()).collect()
    }

    /// Of any pool, since the last replica of one has no peer to evict it.
    pub(super) fn first_to_expire(&self, but: &str) -> Option<(&GroupLease, Instant)> {
        let others = self.leases.iter().filter(|(uid, _)| *uid != but);
        let expiries = others.filter_map(|(_, (lease, seen))| Some((lease, *seen + lease.member.as_ref()?.duration)));
        expiries.min_by_key(|(_, expiry)| *expiry)
    }

    fn note_version(&mut self, version: &str) {
        self.newest_version = self.newest_version.max(resource_version::number(version));
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::json;

    use super::*;
    use crate::Component;
    use crate::membership::REPORT;
    use argosy_client::Object;

    fn group(pool: &str) -> Group {
        Group { component: Component::Workflow, pool: Some(pool.to_owned()) }
    }

    fn member(uid: &str, pool: &str, version: &str) -> WatchEvent {
        let labels = group(pool).labels(None);
        let metadata = json!({"uid": uid, "resourceVersion": version, "labels": labels, "annotations": {REPORT: "{}"}});
        let lease =
            json!({"metadata": metadata, "spec": {"leaseDurationSeconds": 15, "renewTime": "1999-01-01T00:00:00Z"}});
        WatchEvent::Present(Object::parse(lease.to_string().into()).unwrap())
    }

    #[test]
    fn a_member_runs_out_by_our_clock_from_its_last_change() {
        let (mut peers, start) = (Peers::default(), Instant::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        peers.take(member("me", "default", "1"), at(0));
        peers.take(member("other", "gold", "2"), at(3));
        peers.take(member("other", "gold", "2"), at(9));
        assert_eq!(peers.first_to_expire("me").unwrap().1, at(18));
        peers.take(member("other", "gold", "3"), at(10));
        assert_eq!(peers.first_to_expire("me").unwrap().1, at(25));
    }

    #[test]
    fn nothing_is_known_of_a_group_during_a_list() {
        let (mut peers, now) = (Peers::default(), Instant::now());
        peers.take(member("gone", "gold", "1"), now);
        peers.take(WatchEvent::ListBegan, now);
        peers.take(member("me", "default", "2"), now);
        assert!(peers.membership(&group("default")).is_none());
        peers.take(WatchEvent::ListEnded, now);
        assert_eq!(peers.membership(&group("default")).unwrap().members.len(), 1);
        assert_eq!(peers.pools(), BTreeSet::from(["default".to_owned()]));
    }
}
