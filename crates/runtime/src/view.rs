//! Remembers what a watch has shown, so as to pass on only news, and to tell what went during a gap.

use std::collections::{HashMap, HashSet};

use argosy_core::Text;

use crate::watch::{Change, Header, Owner, Sighting};

/// What the handler has been told is there, by UID.
#[derive(Default)]
pub(crate) struct View {
    known: HashMap<Box<str>, Known>,
    /// What the list that is under way has shown.
    listed: Option<HashSet<Box<str>>>,
}

/// A [`Header`] in half the memory.
struct Known {
    name: Text,
    namespace: Text,
    version: Text,
    /// The kind, name and UID of each.
    owners: Box<[[Text; 3]]>,
    bucket: Option<u32>,
}

fn parts(owner: &Owner) -> [&str; 3] {
    [&owner.kind, &owner.name, &owner.uid]
}

impl Known {
    fn new(header: &Header) -> Self {
        Self {
            name: header.name.as_str().into(),
            namespace: header.namespace.as_str().into(),
            version: header.resource_version.as_str().into(),
            owners: header.owner_references.iter().map(|owner| parts(owner).map(Text::from)).collect(),
            bucket: header.bucket,
        }
    }

    fn is_placed_like(&self, header: &Header) -> bool {
        let owners = self.owners.iter().map(|owner| owner.each_ref().map(Text::as_str));
        self.bucket == header.bucket && owners.eq(header.owner_references.iter().map(parts))
    }

    /// Without its version.
    fn header(&self, uid: &str) -> Header {
        let owners = self.owners.iter().map(|owner| owner.each_ref().map(Text::to_string));
        Header {
            name: self.name.to_string(),
            namespace: self.namespace.to_string(),
            uid: uid.to_owned(),
            resource_version: String::new(),
            owner_references: owners.map(|[kind, name, uid]| Owner { kind, name, uid }).collect(),
            bucket: self.bucket,
        }
    }
}

impl View {
    /// `count` hears of each object that comes (1) or goes (-1).
    pub(crate) fn take(
        &mut self,
        sighting: Sighting,
        handle: &mut impl FnMut(Change),
        count: &mut impl FnMut(&Header, i64),
    ) {
        match sighting {
            Sighting::ListBegan => self.listed = Some(HashSet::new()),
            Sighting::Present(object) => {
                if self.apply(&object.header, count) {
                    handle(Change::Applied(object));
                }
            }
            Sighting::Gone(header) => {
                if let Some(known) = self.known.remove(header.uid.as_str()) {
                    count(&known.header(&header.uid), -1);
                }
                handle(Change::Left(header));
            }
            // An object that was replaced during the gap leaves after its successor came, so handlers compare UIDs.
            Sighting::ListEnded => {
                let present = self.listed.take().unwrap_or_default();
                for (uid, known) in self.known.extract_if(|uid, _| !present.contains(uid)) {
                    let header = known.header(&uid);
                    count(&header, -1);
                    handle(Change::Left(header));
                }
                handle(Change::Listed);
            }
            Sighting::Extended => handle(Change::Listed),
            Sighting::Dropped(_) => {}
        }
    }

    pub(crate) fn forget(&mut self, is_lost: impl Fn(&Header) -> bool) {
        self.known.retain(|uid, known| !is_lost(&known.header(uid)));
        self.known.shrink_to_fit();
    }

    /// Returns whether this is news.
    fn apply(&mut self, header: &Header, count: &mut impl FnMut(&Header, i64)) -> bool {
        let (uid, version) = (header.uid.as_str(), header.resource_version.as_str());
        if let Some(listed) = &mut self.listed {
            listed.insert(uid.into());
        }
        match self.known.get_mut(uid) {
            Some(known) if known.version == version => return false,
            Some(known) if known.is_placed_like(header) => known.version = version.into(),
            _ => {
                if let Some(moved) = self.known.insert(uid.into(), Known::new(header)) {
                    count(&moved.header(uid), -1);
                }
                count(header, 1);
            }
        }
        true
    }
}
