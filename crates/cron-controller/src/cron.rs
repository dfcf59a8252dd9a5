//! A CronWorkflow as it was read: its variables, and the workflow that a tick of it starts.

use std::collections::BTreeMap;

use argosy_core::keys::{annotation, label};
use argosy_core::{API_VERSION, CronWorkflow, CustomResource, Time, Workflow};
use argosy_engine::schedule::{BACKFILL, BackfillRun};
use argosy_runtime::decode;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::{Value, json};

use crate::buckets;

const INHERITED_LABELS: [&str; 4] = [
    "workflows.argoproj.io/creator",
    "workflows.argoproj.io/creator-email",
    "workflows.argoproj.io/creator-preferred-username",
    label::INSTANCE_ID,
];

/// A CronWorkflow, as far as it can be decoded.
pub struct Cron {
    /// Without a spec or status that could not be decoded.
    pub object: CronWorkflow,
    /// Why the spec could not be decoded.
    pub malformed: Option<String>,
}

impl Cron {
    /// Fails only if there is no metadata to be had.
    pub fn read(json: &[u8]) -> Result<Self, String> {
        if let Ok(object) = serde_json::from_slice(json) {
            return Ok(Self { object, malformed: None });
        }
        // Each part is still text here, so even one that nests too deeply spoils no other.
        let parts: BTreeMap<String, Box<serde_json::value::RawValue>> = decode(json)?;
        let part = |key: &str| {
            let text = parts.get(key).map_or("null", |part| part.get());
            decode::<CronWorkflow>(format!("{{\"{key}\":{text}}}").as_bytes())
        };
        let mut object = part("metadata")?;
        object.status = part("status").ok().and_then(|part| part.status);
        let malformed = part("spec").map(|part| object.spec = part.spec).err();
        Ok(Self { object, malformed })
    }

    /// Whether it has not changed since it was created, except in its metadata.
    pub(crate) fn is_as_created(&self) -> bool {
        self.object.metadata.unknown.get("generation").and_then(Value::as_i64) == Some(1)
    }

    pub fn created(&self) -> Timestamp {
        self.object.metadata.creation_timestamp.and_then(Time::get).unwrap_or_default()
    }

    /// The name is what makes a tick fire once.
    pub(crate) fn child_name(&self, tick: Timestamp, backfill: Option<u32>) -> String {
        let own = &self.object.metadata.name;
        match backfill {
            Some(backfill) => BackfillRun { tick, backfill }.name(own),
            None => format!("{own}-{}", tick.as_second()),
        }
    }

    /// `zone` is the controller's, in which Argo writes the scheduled time. A backfill's workflow gets the same text
    /// as the schedule's would have, since steps cut their dates out of it.
    pub(crate) fn child(&self, tick: Timestamp, backfill: Option<u32>, pool: &str, zone: &TimeZone) -> Value {
        let (own, name, spec) = (&self.object.metadata, self.child_name(tick, backfill), self.object.spec.as_ref());
        let given = spec.and_then(|spec| spec.workflow_metadata.clone()).unwrap_or_default();

        let inherited = own.labels.iter().filter(|(key, _)| INHERITED_LABELS.contains(&key.as_str()));
        let mut labels: BTreeMap<_, _> = inherited.map(|(key, value)| (key.clone(), value.clone())).collect();
        labels.insert(label::CRON_WORKFLOW.to_owned(), own.name.to_string());
        labels.extend(given.labels);
        labels.extend(backfill.map(|number| (BACKFILL.to_owned(), number.to_string())));
        // The child has no UID yet.
        labels.insert(label::BUCKET.to_owned(), buckets::of_name(&own.namespace, &name).to_string());
        labels.insert(label::CRON_BUCKET.to_owned(), buckets::of_name(&own.namespace, &own.name).to_string());
        labels.insert(label::POOL.to_owned(), pool.to_owned());

        let offset = zone.to_offset(tick);
        let scheduled = if offset.is_zero() { tick.to_string() } else { tick.display_with_offset(offset).to_string() };
        let mut annotations = BTreeMap::from([(annotation::SCHEDULED_TIME.to_owned(), scheduled)]);
        annotations.extend(given.annotations);

        let owner = json!({
            "apiVersion": API_VERSION, "kind": CronWorkflow::KIND, "name": own.name, "uid": own.uid,
            "controller": true, "blockOwnerDeletion": true,
        });
        json!({
            "apiVersion": API_VERSION,
            "kind": Workflow::KIND,
            "metadata": {
                "name": name, "labels": labels, "annotations": annotations, "finalizers": given.finalizers,
                "ownerReferences": [owner],
            },
            "spec": spec.map(|spec| &spec.workflow_spec),
        })
    }
}
