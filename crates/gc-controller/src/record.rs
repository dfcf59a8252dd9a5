//! What is kept of a finished workflow and of a retired pod: only what decides their fate.

use std::sync::Arc;

use argosy_core::keys::{annotation, label};
use argosy_core::{CronWorkflow, CustomResource, Dict, List, Phase, Time, artifact_gc};
use argosy_engine::schedule::{BACKFILL, BackfillRun, tick_of};
use argosy_runtime::{Header, Object, Unlabelled};
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::Value;

/// Nothing labels a workflow that finished under Argo. It rarely changes again, so it costs its replica little.
pub(crate) const UNLABELLED: Unlabelled = Unlabelled::InBucketZero;

pub(crate) type Uid = Arc<str>;

/// Stored times are cut to the second, so the true one may be this much later.
const PRECISION: SignedDuration = SignedDuration::from_secs(1);

/// One version of an object.
#[derive(Debug, Default)]
pub(crate) struct Identity {
    pub namespace: Box<str>,
    pub name: Box<str>,
    pub uid: Uid,
    pub version: Box<str>,
    pub bucket: u32,
}

#[derive(Debug, Default)]
pub(crate) struct Finished {
    pub id: Identity,
    pub phase: Phase,
    pub attempt: u32,
    pub created: Timestamp,
    /// A time by which it had surely ended.
    pub ended: Option<Timestamp>,
    pub expires: Option<Timestamp>,
    pub awaits_archive: bool,
    pub is_being_deleted: bool,
    pub has_artifacts: bool,
    /// The volume claims that should have gone when it ended.
    pub leftover_claims: Box<[String]>,
    pub offload_version: Box<str>,
    pub tick: Option<Box<Tick>>,
}

/// The tick of a CronWorkflow that started a workflow.
#[derive(Debug)]
pub(crate) struct Tick {
    pub cron: Box<str>,
    pub cron_uid: Box<str>,
    /// The number of the backfill that ran it, if the schedule did not.
    pub backfill: Option<u32>,
    pub time: Timestamp,
}

/// A pod that the workflow-controller has marked for deletion.
#[derive(Debug)]
pub(crate) struct Retired {
    pub id: Identity,
    /// Its name and UID.
    pub workflow: Option<(Box<str>, Uid)>,
    pub attempt: u32,
    pub has_bucket: bool,
    pub awaits: Awaits,
    pub since: Timestamp,
    pub delay: SignedDuration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Awaits {
    Nothing,
    WorkflowCompletion,
    WorkflowSuccess,
}

/// Stands for the attempt of an object that Argo's controller made, which names none.
pub(crate) const NO_ATTEMPT: u32 = 0;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Metadata {
    pub creation_timestamp: Time,
    pub labels: Dict<String>,
    pub deletion_timestamp: Time,
    pub annotations: Dict<String>,
    finalizers: List<String>,
}

/// The parts of a workflow that cleaning up reads. Its fields may hold anything, since the CRD checks none of them.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Outline {
    metadata: Metadata,
    spec: Option<Policies>,
    status: Option<Status>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Policies {
    #[serde(rename = "ttlStrategy")]
    ttl: Value,
    #[serde(rename = "podGC")]
    pods: Value,
    #[serde(rename = "volumeClaimGC")]
    volumes: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: Value,
    finished_at: Value,
    offload_node_status_version: Value,
    persistent_volume_claims: Value,
    stored_workflow_template_spec: Option<Policies>,
}

impl Metadata {
    /// The API server has checked every object's metadata.
    pub(crate) fn of(object: &Object) -> Self {
        #[derive(Deserialize)]
        struct Any {
            metadata: Metadata,
        }
        serde_json::from_slice::<Any>(&object.body).map(|any| any.metadata).unwrap_or_default()
    }

    fn attempt(&self) -> u32 {
        self.labels.text(label::ATTEMPT).and_then(|text| text.parse().ok()).unwrap_or(NO_ATTEMPT)
    }
}

impl Outline {
    pub(crate) fn of(object: &Object) -> serde_json::Result<Self> {
        serde_json::from_slice(&object.body)
    }

    pub(crate) fn pod_selector(&self) -> &Value {
        &self.policy(|policies| &policies.pods)["labelSelector"]
    }

    pub(crate) fn offload_version(&self) -> &str {
        self.status.as_ref().and_then(|status| status.offload_node_status_version.as_str()).unwrap_or_default()
    }

    /// As in the spec that ran.
    fn policy(&self, field: fn(&Policies) -> &Value) -> &Value {
        self.stored().or(self.spec.as_ref()).map_or(&Value::Null, field)
    }

    fn stored(&self) -> Option<&Policies> {
        self.status.as_ref()?.stored_workflow_template_spec.as_ref()
    }

    /// As Argo's `GetTTLStrategy` and `ttl`: the workflow's own strategy hides the stored one whole, and an Error is no
    /// failure.
    fn time_to_live(&self, phase: Phase) -> Option<SignedDuration> {
        let strategy = self.spec.iter().chain(self.stored()).map(|spec| &spec.ttl).find(|ttl| !ttl.is_null())?;
        let particular = match phase {
            Phase::Succeeded => &strategy["secondsAfterSuccess"],
            Phase::Failed => &strategy["secondsAfterFailure"],
            Phase::Error => &Value::Null,
            _ => return None,
        };
        let seconds = if particular.is_null() { &strategy["secondsAfterCompletion"] } else { particular };
        seconds.as_i64().map(|seconds| SignedDuration::from_secs(seconds.max(0)))
    }

    fn leftover_claims(&self, phase: Phase) -> Box<[String]> {
        let are_due = match self.policy(|policies| &policies.volumes)["strategy"].as_str().unwrap_or_default() {
            "OnWorkflowCompletion" => phase.is_completed(),
            "" | "OnWorkflowSuccess" => phase == Phase::Succeeded,
            _ => false,
        };
        let volumes = self.status.iter().filter(|_| are_due).filter_map(|it| it.persistent_volume_claims.as_array());
        let claims = volumes.flatten().filter_map(|volume| volume["persistentVolumeClaim"]["claimName"].as_str());
        claims.map(Into::into).collect()
    }
}

impl Identity {
    pub(crate) fn of(header: &Header) -> Self {
        Self {
            namespace: header.namespace.as_str().into(),
            name: header.name.as_str().into(),
            uid: header.uid.as_str().into(),
            version: header.resource_version.as_str().into(),
            bucket: UNLABELLED.home(header),
        }
    }
}

impl Finished {
    /// A workflow whose spec or status is no map has no policies.
    pub(crate) fn of(object: &Object) -> Self {
        let outline =
            Outline::of(object).unwrap_or_else(|_| Outline { metadata: Metadata::of(object), ..Outline::default() });
        let (metadata, status) = (&outline.metadata, outline.status.as_ref());
        let phase = status.and_then(|status| Phase::deserialize(&status.phase).ok()).unwrap_or_default();
        let finished_at = status.and_then(|status| status.finished_at.as_str()?.parse::<Timestamp>().ok());
        let ended = finished_at.map(|time| after(time, PRECISION));
        Self {
            id: Identity::of(&object.header),
            phase,
            attempt: metadata.attempt(),
            created: metadata.creation_timestamp.get().unwrap_or_default(),
            ended,
            expires: ended.zip(outline.time_to_live(phase)).map(|(ended, ttl)| after(ended, ttl)),
            awaits_archive: metadata.labels.text(label::ARCHIVING_STATUS) == Some("Pending"),
            is_being_deleted: metadata.deletion_timestamp.get().is_some(),
            has_artifacts: metadata.finalizers.iter().any(|name| name == artifact_gc::FINALIZER),
            leftover_claims: outline.leftover_claims(phase),
            offload_version: outline.offload_version().into(),
            tick: Tick::of(&object.header, metadata).map(Box::new),
        }
    }

    /// What retention needs. As in Argo, that goes by the label of the phase.
    pub(crate) fn of_metadata(object: &Object) -> Self {
        let phase = Metadata::of(object).labels.text(label::PHASE).map(Value::from);
        Self { phase: phase.and_then(|phase| Phase::deserialize(phase).ok()).unwrap_or_default(), ..Self::of(object) }
    }
}

impl Tick {
    fn of(workflow: &Header, metadata: &Metadata) -> Option<Self> {
        let owner = workflow.owner_references.iter().find(|owner| owner.kind == CronWorkflow::KIND)?;
        let run = BackfillRun::of(&workflow.name, metadata.labels.text(BACKFILL));
        let time = run.map(|run| run.tick).or_else(|| tick_of(&workflow.name, &owner.name))?;
        let backfill = run.map(|run| run.backfill);
        Some(Self { cron: owner.name.as_str().into(), cron_uid: owner.uid.as_str().into(), backfill, time })
    }
}

impl Retired {
    /// `None` if the pod is going already, or its mark cannot be read.
    pub(crate) fn of(object: &Object) -> Option<Self> {
        let metadata = Some(Metadata::of(object)).filter(|metadata| metadata.deletion_timestamp.get().is_none())?;
        let awaits = match metadata.labels.text(label::POD_GC)? {
            "OnPodCompletion" | "OnPodSuccess" => Awaits::Nothing,
            "OnWorkflowCompletion" => Awaits::WorkflowCompletion,
            "OnWorkflowSuccess" => Awaits::WorkflowSuccess,
            _ => return None,
        };
        let owner = object.header.owner_references.iter().find(|owner| owner.kind == "Workflow");
        Some(Self {
            id: Identity::of(&object.header),
            workflow: owner.map(|owner| (owner.name.as_str().into(), owner.uid.as_str().into())),
            attempt: metadata.attempt(),
            has_bucket: object.header.bucket.is_some(),
            awaits,
            since: metadata.annotations.text(annotation::RETIRED_AT)?.parse().ok()?,
            delay: metadata.annotations.text(annotation::POD_GC_STRATEGY)?.split_once('/')?.1.parse().ok()?,
        })
    }

    /// When to delete the pod, given its workflow if that has finished.
    pub(crate) fn due(&self, workflow: Option<&Finished>) -> Option<Timestamp> {
        // The pods' watch may be ahead of the workflows', and show a retry that the other does not.
        let workflow = workflow.filter(|workflow| workflow.attempt >= self.attempt);
        let start = match self.awaits {
            Awaits::Nothing => self.since,
            Awaits::WorkflowCompletion => workflow?.ended?,
            Awaits::WorkflowSuccess => workflow.filter(|workflow| workflow.phase == Phase::Succeeded)?.ended?,
        };
        Some(after(start.max(self.since), self.delay))
    }
}

/// The latest possible time if the sum overflows, which means never.
pub(crate) fn after(time: Timestamp, duration: SignedDuration) -> Timestamp {
    time.saturating_add(duration).unwrap_or(Timestamp::MAX)
}
