//! What a group's Leases say: who its members are, what they hold, and the plan.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use argosy_client::Object;
use argosy_core::Buckets;
use argosy_core::keys::label;
use argosy_core::names::BUCKETS;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::Component;

/// On every member and plan Lease: the component's name.
pub const GROUP_LABEL: &str = "argosy.io/group";
/// On a member Lease: its [`Report`].
pub(super) const REPORT: &str = "argosy.io/report";
/// On a plan Lease: its [`BucketPlan`].
pub(super) const PLAN: &str = "argosy.io/plan";

/// The replicas that divide 64 buckets among them: a component's, or one pool's of the workflow-controller.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Group {
    pub component: Component,
    pub pool: Option<String>,
}

/// What a member says of itself, at each renewal and each change.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    /// The revision of the plan that it has acted on.
    pub seen: u64,
    /// Includes the buckets that it is still flushing.
    pub holds: Buckets,
    /// It is shutting down.
    pub leaving: bool,
    /// Over the last renewal period, by bucket. An idle bucket is left out.
    pub loads: BTreeMap<u32, Load>,
    /// Argosy's.
    pub version: String,
}

/// What a bucket's watches bring.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Load {
    /// Changes a second.
    pub events: f64,
    /// Bytes a second.
    pub bytes: f64,
    /// Objects in memory.
    pub objects: f64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    /// Its Lease's. A replica that restarts has a new one, and so inherits nothing.
    pub uid: String,
    /// The pod's name, as a rule.
    pub identity: String,
    /// How long after a renewal it counts as dead.
    pub duration: Duration,
    /// By its own clock, which only people should go by.
    pub renewed: Option<jiff::Timestamp>,
    pub report: Report,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BucketPlan {
    /// Grows with each change, also across a deletion of the plan.
    pub revision: u64,
    /// A member's UID, like every member that a plan names.
    pub planner: String,
    /// By bucket.
    pub slots: Vec<Slot>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Slot {
    /// The epoch is the revision that granted it.
    Granted { to: String, epoch: u64 },
    /// Free once the member has seen this revision and let go. Where a plan was lost, any member may hold it.
    Recalled { from: Option<String>, revision: u64 },
}

/// One of a group's Leases.
#[derive(Clone, Debug)]
pub struct GroupLease {
    pub group: Group,
    pub name: String,
    pub resource_version: String,
    pub annotations: BTreeMap<String, String>,
    /// `None` for the plan's Lease.
    pub member: Option<Member>,
}

/// One group at one moment.
#[derive(Clone, Debug, Default)]
pub struct Membership {
    /// In the order of their identities.
    pub members: Vec<Member>,
    /// The plan's Lease.
    pub lease: Option<GroupLease>,
    /// `None` if there is none, or it cannot be read.
    pub plan: Option<BucketPlan>,
}

impl Group {
    /// The name of the plan's Lease.
    pub fn lease_name(&self, instance_id: Option<&str>) -> String {
        let suffixes = [self.pool.as_deref(), instance_id].into_iter().flatten();
        suffixes.fold(format!("argosy-{}", self.component), |name, suffix| format!("{name}.{suffix}"))
    }

    pub(super) fn labels(&self, instance_id: Option<&str>) -> Value {
        let optional = [(label::POOL, self.pool.as_deref()), (label::INSTANCE_ID, instance_id)];
        let optional = optional.into_iter().filter_map(|(key, value)| Some((key, json!(value?))));
        optional.chain([(GROUP_LABEL, json!(self.component.to_string()))]).collect()
    }
}

/// `cron-controller`, or `workflow-controller/gold`.
impl fmt::Display for Group {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.pool {
            Some(pool) => write!(formatter, "{}/{pool}", self.component),
            None => self.component.fmt(formatter),
        }
    }
}

impl Slot {
    pub fn owner(&self) -> Option<&str> {
        match self {
            Self::Granted { to, .. } => Some(to),
            Self::Recalled { .. } => None,
        }
    }
}

impl BucketPlan {
    pub fn granted_to(&self, member: &str) -> Buckets {
        (0..).zip(&self.slots).filter(|(_, slot)| slot.owner() == Some(member)).map(|(bucket, _)| bucket).collect()
    }
}

impl GroupLease {
    /// `None` for a Lease of another kind.
    pub fn parse(object: &Object) -> Option<Self> {
        let lease: Value = serde_json::from_slice(&object.body).ok()?;
        let (labels, spec) = (&lease["metadata"]["labels"], &lease["spec"]);
        let component = clap::ValueEnum::from_str(labels[GROUP_LABEL].as_str()?, false).ok()?;
        let group = Group { component, pool: labels[label::POOL].as_str().map(String::from) };
        let annotations = BTreeMap::deserialize(&lease["metadata"]["annotations"]).unwrap_or_default();
        let member = annotations.contains_key(REPORT).then(|| Member {
            uid: object.header.uid.clone(),
            identity: spec["holderIdentity"].as_str().unwrap_or_default().to_owned(),
            duration: Duration::from_secs(spec["leaseDurationSeconds"].as_u64().unwrap_or_default()),
            renewed: spec["renewTime"].as_str().and_then(|text| text.parse().ok()),
            // An unreadable report counts as having seen no plan, so it releases no bucket.
            report: annotation(&annotations, REPORT).unwrap_or_default(),
        });
        let (name, resource_version) = (object.header.name.clone(), object.header.resource_version.clone());
        Some(Self { group, name, resource_version, annotations, member })
    }
}

impl Membership {
    /// Sorts one installation's Leases into groups.
    pub fn gather<'a>(leases: impl IntoIterator<Item = &'a GroupLease>) -> BTreeMap<Group, Self> {
        let mut memberships = BTreeMap::<Group, Self>::new();
        for lease in leases {
            let membership = memberships.entry(lease.group.clone()).or_default();
            match &lease.member {
                Some(member) => membership.members.push(member.clone()),
                None => {
                    let plan = annotation::<BucketPlan>(&lease.annotations, PLAN);
                    membership.plan = plan.filter(|plan| plan.slots.len() == BUCKETS as usize);
                    membership.lease = Some(lease.clone());
                }
            }
        }
        for membership in memberships.values_mut() {
            membership.members.sort_by(|one, other| one.identity.cmp(&other.identity));
        }
        memberships
    }

    /// The members that may be given buckets.
    pub fn staying(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| !member.report.leaving)
    }

    pub fn planner(&self) -> Option<&Member> {
        self.staying().find(|member| self.plan.as_ref().is_some_and(|plan| plan.planner == member.uid))
    }
}

fn annotation<T: DeserializeOwned>(annotations: &BTreeMap<String, String>, key: &str) -> Option<T> {
    serde_json::from_str(annotations.get(key)?).ok()
}
