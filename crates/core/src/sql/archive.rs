//! Finished workflows, as Argo Server lists and shows them.

use std::borrow::Cow;
use std::sync::Arc;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::error::{Fault, Kind};
use super::schema::{ARCHIVE, LABELS};
use super::session::Parameter::Text;
use super::session::{Session, marks};
use super::{Error, Pool};
use crate::config::Dialect;
use crate::keys::label;
use crate::{ObjectMeta, Phase, Workflow};

/// PostgreSQL's `jsonb` cannot hold a NUL. Argo Server turns this back into one.
const NUL_STAND_IN: &str = "ARGO_POSTGRES_NULL_REPLACEMENT";
const NUL: &str = r"\u0000";
/// Rows in one statement.
const BATCH: usize = 500;

/// A workflow that is ready to be stored.
pub struct ArchiveRecord {
    metadata: ObjectMeta,
    phase: Phase,
    created: Timestamp,
    started: Timestamp,
    finished: Timestamp,
    json: String,
}

impl ArchiveRecord {
    /// Serializes a workflow whose nodes are in `status.nodes`, and labels the copy `Persisted`.
    pub fn new(mut workflow: Workflow) -> Result<Self, Error> {
        workflow.metadata.labels.insert(label::ARCHIVING_STATUS.to_owned(), "Persisted".to_owned());
        let json = serde_json::to_string(&workflow)
            .map_err(|error| Error::new(archiving(&workflow.metadata), Fault::new(Kind::Data, error)))?;
        let status = workflow.status.unwrap_or_default();
        // MySQL's timestamps begin in 1970, so a missing time is taken from the one before it.
        let created = workflow.metadata.creation_timestamp.and_then(crate::Time::get).unwrap_or_else(Timestamp::now);
        let started = status.started_at.get().unwrap_or(created);
        let finished = status.finished_at.get().unwrap_or(started);
        Ok(Self { metadata: workflow.metadata, phase: status.phase, created, started, finished, json })
    }
}

/// An empty namespace means all.
#[derive(Clone, Copy, Debug, Default)]
pub struct ArchiveFilter<'a> {
    pub namespace: &'a str,
    pub ended_after: Option<Timestamp>,
    pub created_before: Option<Timestamp>,
}

/// The archive of one installation in one cluster.
#[derive(Clone)]
pub struct Archive {
    pool: Pool,
    cluster: Arc<str>,
    instance_id: Arc<str>,
}

impl Archive {
    pub fn new(pool: Pool, cluster: &str, instance_id: &str) -> Self {
        Self { pool, cluster: cluster.into(), instance_id: instance_id.into() }
    }

    /// Stores a workflow and its labels together, in place of any with its UID.
    pub async fn save(&self, record: &ArchiveRecord) -> Result<(), Error> {
        let json = &match self.pool.database().dialect {
            Dialect::Postgres => without_nul(&record.json),
            Dialect::MySql => Cow::Borrowed(record.json.as_str()),
        };
        self.pool.run(archiving(&record.metadata), |session| self.write(session, record, json)).await
    }

    /// Deletes the workflows that finished before `cutoff`, a few at a time. An empty namespace means all. Returns how
    /// many there were.
    pub async fn delete_expired(&self, namespace: &str, cutoff: Timestamp) -> Result<u64, Error> {
        let mut total = 0;
        loop {
            let batch = |session| self.delete_batch(session, namespace, cutoff);
            match self.pool.run("delete expired workflows from the archive", batch).await? {
                0 => return Ok(total),
                deleted => total += deleted,
            }
        }
    }

    /// The JSON of the newest workflow of this name.
    pub async fn find(&self, namespace: &str, name: &str) -> Result<Option<String>, Error> {
        // MySQL sorts every column that is selected, and a large workflow does not fit its sort buffer.
        let newest = format!(
            "select uid from {ARCHIVE} where clustername = ? and instanceid = ? and namespace = ? and name = ? \
             order by startedat desc limit 1"
        );
        let sql = format!("select workflow from {ARCHIVE} where clustername = ? and uid = ({newest})");
        let cluster = Text(&self.cluster);
        let parameters = [cluster, cluster, Text(&self.instance_id), Text(namespace), Text(name)];
        let action = format!("read workflow {namespace}/{name} from the archive");
        Ok(self.pool.query(&action, &sql, &parameters).await?.into_iter().flatten().next().map(with_nul))
    }

    /// The UIDs of the workflows that the filter picks.
    pub async fn list(&self, filter: &ArchiveFilter<'_>) -> Result<Vec<String>, Error> {
        self.pool.run("list the archive", |session| self.select(session, filter)).await
    }

    /// The JSON of these workflows. All of it is in memory at once, so ask for a few at a time.
    pub async fn read(&self, uids: &[String]) -> Result<Vec<String>, Error> {
        let sql = format!("select workflow from {ARCHIVE} where clustername = ? and uid in ({})", marks(uids.len()));
        let parameters = Vec::from_iter([Text(&self.cluster)].into_iter().chain(uids.iter().map(|uid| Text(uid))));
        Ok(self.pool.query("read the archive", &sql, &parameters).await?.into_iter().flatten().map(with_nul).collect())
    }

    async fn select(&self, mut session: Session, filter: &ArchiveFilter<'_>) -> Result<Vec<String>, Fault> {
        let has_column = self.pool.has_creation_time(&mut session).await?;
        // Argo's own migration takes the start for the creation too.
        let created = if has_column { "creationtimestamp <= ?" } else { "startedat <= ?" };
        let mut sql = format!("select uid from {ARCHIVE} where clustername = ? and instanceid = ?");
        let mut parameters = vec![Text(&self.cluster), Text(&self.instance_id)];
        let namespace = ("namespace = ?", (!filter.namespace.is_empty()).then_some(Text(filter.namespace)));
        let times = [("finishedat >= ?", filter.ended_after), (created, filter.created_before)];
        let times = times.map(|(test, time)| (test, time.map(|time| self.pool.time(time.max(Timestamp::UNIX_EPOCH)))));
        for (test, value) in [namespace].into_iter().chain(times).filter_map(|(test, value)| Some((test, value?))) {
            sql += &format!(" and {test}");
            parameters.push(value);
        }
        Ok(session.query(&sql, &parameters).await?.concat())
    }

    async fn write(&self, mut session: Session, record: &ArchiveRecord, json: &str) -> Result<(), Fault> {
        let (cluster, uid) = (Text(&self.cluster), Text(&record.metadata.uid));
        let mut values = vec![
            ("instanceid", Text(&self.instance_id)),
            ("name", Text(&record.metadata.name)),
            ("namespace", Text(&record.metadata.namespace)),
            ("phase", Text(record.phase.as_str())),
            ("startedat", self.pool.time(record.started)),
            ("finishedat", self.pool.time(record.finished)),
            ("workflow", Text(json)),
        ];
        if self.pool.has_creation_time(&mut session).await? {
            values.push(("creationtimestamp", self.pool.time(record.created)));
        }
        // At a stricter level MySQL locks the gaps between rows, and unrelated workflows deadlock.
        session.begin("read committed").await?;
        let key = [("clustername", cluster), ("uid", uid)];
        // A new row has no labels to delete. Skipping that matters at a stricter level, where deleting no rows locks a
        // gap.
        if !session.upsert(ARCHIVE, &key, &values, None).await? {
            let sql = format!("delete from {LABELS} where clustername = ? and uid = ?");
            session.execute(&sql, &[cluster, uid]).await?;
        }
        let mut labels: Vec<_> =
            record.metadata.labels.iter().map(|(name, value)| [cluster, uid, Text(name), Text(value)]).collect();
        if session.dialect == Dialect::MySql {
            // Its keys ignore case, so `app` and `App` cannot both have a row. The workflow itself keeps both.
            let mut seen = std::collections::BTreeSet::new();
            labels.retain(|[_, _, name, _]| seen.insert(name.text().to_lowercase()));
        }
        for batch in labels.chunks(BATCH) {
            let rows = vec!["(?, ?, ?, ?)"; batch.len()].join(", ");
            let sql = format!("insert into {LABELS} (clustername, uid, name, value) values {rows}");
            session.execute(&sql, batch.as_flattened()).await?;
        }
        session.commit().await
    }

    async fn delete_batch(&self, mut session: Session, namespace: &str, cutoff: Timestamp) -> Result<u64, Fault> {
        let mut expired = format!("from {ARCHIVE} where clustername = ? and instanceid = ? and finishedat < ?");
        let cutoff = cutoff.max(Timestamp::UNIX_EPOCH);
        let mut parameters = vec![Text(&self.cluster), Text(&self.instance_id), self.pool.time(cutoff)];
        let in_json = cutoff.strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
        // Argosy's first release wrote UTC whatever `loc` said, so a row's column may be hours early. Its JSON is not.
        if *self.pool.zone() != TimeZone::UTC {
            let finished = "json_unquote(json_extract(workflow, '$.status.finishedAt'))";
            expired += &format!(" and coalesce(nullif({finished}, 'null'), '') < ?");
            parameters.push(Text(&in_json));
        }
        if !namespace.is_empty() {
            expired += " and namespace = ?";
            parameters.push(Text(namespace));
        }
        let uids = session.query(&format!("select uid {expired} limit {BATCH}"), &parameters).await?.concat();
        if uids.is_empty() {
            return Ok(0);
        }
        parameters.extend(uids.iter().map(|uid| Text(uid)));
        session.execute(&format!("delete {expired} and uid in ({})", marks(uids.len())), &parameters).await
    }
}

fn archiving(metadata: &ObjectMeta) -> String {
    format!("archive workflow {}/{}", metadata.namespace, metadata.name)
}

fn with_nul(json: String) -> String {
    if json.contains(NUL_STAND_IN) { json.replace(NUL_STAND_IN, NUL) } else { json }
}

/// Replaces the escape for NUL, but not the same letters after an escaped backslash.
fn without_nul(json: &str) -> Cow<'_, str> {
    if !json.contains(NUL) {
        return Cow::Borrowed(json);
    }
    json.split(r"\\").map(|part| part.replace(NUL, NUL_STAND_IN)).collect::<Vec<_>>().join(r"\\").into()
}
