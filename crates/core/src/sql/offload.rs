//! The nodes of workflows that are too large for the API server.

use std::sync::Arc;
use std::time::Duration;

use super::error::Fault;
use super::session::Parameter::Text;
use super::session::{Parameter, Session, columns};
use super::{Error, Pool};
use crate::config::Dialect;
use crate::pages::NodesJson;

/// No row is older than this, and a longer interval overflows.
const MAX_AGE_SECONDS: u64 = 50 * 365 * 24 * 3600;

/// Argo's `offloadNodeStatusVersion` for this JSON: FNV-1 in 32 bits. Readers use it only as a key.
pub fn offload_version(pieces: impl IntoIterator<Item: AsRef<str>>) -> String {
    let step = |hash: u32, byte| hash.wrapping_mul(0x0100_0193) ^ u32::from(byte);
    format!("fnv:{}", pieces.into_iter().fold(0x811c_9dc5, |hash, piece| piece.as_ref().bytes().fold(hash, step)))
}

/// One stored version of a workflow's nodes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct OffloadRow {
    pub namespace: String,
    pub uid: String,
    pub version: String,
}

/// One cluster's rows.
#[derive(Clone)]
pub struct Offload {
    pool: Pool,
    cluster: Arc<str>,
}

impl Offload {
    pub fn new(pool: Pool, cluster: &str) -> Self {
        Self { pool, cluster: cluster.into() }
    }

    /// Stores the JSON of `status.nodes` under its [`offload_version`]. A row that is there already becomes new again,
    /// so that no sweep takes it before the workflow refers to it.
    pub async fn save(&self, namespace: &str, uid: &str, version: &str, nodes: &str) -> Result<(), Error> {
        let key = &[("clustername", Text(&self.cluster)), ("uid", Text(uid)), ("version", Text(version))];
        let values = &[("namespace", Text(namespace)), ("nodes", Text(nodes))];
        let save = |mut session: Session| async move {
            session.upsert(self.table(), key, values, Some("updatedat")).await.map(drop)
        };
        self.pool.run(format!("offload the nodes of workflow {uid}"), save).await
    }

    /// The same, piece by piece where the server allows that. A statement's parameter takes three times its size.
    pub async fn save_pieces(&self, namespace: &str, uid: &str, version: &str, nodes: &NodesJson) -> Result<(), Error> {
        if self.pool.database().dialect == Dialect::Postgres && matches!(nodes, NodesJson::Paged { .. }) {
            let (table, key) = (self.table(), &[Text(&self.cluster), Text(uid), Text(version)]);
            let delete = &format!("delete from {table} where clustername = ? and uid = ? and version = ?");
            let target = &format!("{table} (clustername, uid, version, namespace, nodes)");
            let copy = |mut session: Session| async move {
                session.begin("read committed").await?;
                session.execute(delete, key).await?;
                session.copy_row(target, &[&self.cluster, uid, version, namespace], nodes.pieces()).await?;
                session.commit().await
            };
            match self.pool.run(format!("offload the nodes of workflow {uid}"), copy).await {
                // Row-level security forbids COPY, for one, and another writer of this version makes it a duplicate.
                Err(error) if !error.is_outage() => tracing::debug!(%error, "inserting the nodes whole"),
                outcome => return outcome,
            }
        }
        self.save(namespace, uid, version, &nodes.whole()).await
    }

    /// The JSON of `status.nodes`. MySQL changes its spacing and the order of its keys.
    pub async fn get(&self, uid: &str, version: &str) -> Result<Option<String>, Error> {
        let key = &[Text(&self.cluster), Text(uid), Text(version)];
        self.pool.run(format!("read the offloaded nodes of workflow {uid}"), |session| self.find(session, key)).await
    }

    async fn find(&self, mut session: Session, key: &[Parameter<'_>]) -> Result<Option<String>, Fault> {
        let select =
            |table: &str| format!("select nodes from {table} where clustername = ? and uid = ? and version = ?");
        let mut found = session.query(&select(self.table()), key).await?.into_iter().flatten().next();
        // Argosy's first release sent no `PGOPTIONS`, so its workflows may have their nodes in the usual schemas.
        if found.is_none() && session.dialect == Dialect::Postgres && self.pool.access().postgres.may_set_schema() {
            let usual = "select format('%I.%I', table_schema, table_name) from information_schema.tables \
                         where table_schema in (current_user, 'public') and table_name = lower(?)";
            for table in session.query(usual, &[Text(self.table())]).await?.concat() {
                found = found.or(session.query(&select(&table), key).await?.into_iter().flatten().next());
            }
        }
        Ok(found)
    }

    /// The rows that were saved more than `age` ago, by the server's clock, in order. An empty namespace means all.
    pub async fn list_old(&self, namespace: &str, age: Duration) -> Result<Vec<OffloadRow>, Error> {
        let (table, old) = (self.table(), older_than(age));
        let mut sql = format!("select namespace, uid, version from {table} where {old} and clustername = ?");
        let mut parameters = vec![Text(&self.cluster)];
        if !namespace.is_empty() {
            sql += " and namespace = ?";
            parameters.push(Text(namespace));
        }
        let rows = self.pool.query("list old offloaded nodes", &sql, &parameters).await?.into_iter().map(columns);
        let mut rows: Vec<_> = rows.map(|[namespace, uid, version]| OffloadRow { namespace, uid, version }).collect();
        rows.sort();
        Ok(rows)
    }

    /// Deletes a row unless it was saved again within `age`. Returns whether it did.
    pub async fn delete(&self, uid: &str, version: &str, age: Duration) -> Result<bool, Error> {
        let (table, old) = (self.table(), older_than(age));
        let sql = &format!("delete from {table} where clustername = ? and uid = ? and version = ? and {old}");
        let key = &[Text(&self.cluster), Text(uid), Text(version)];
        let action = format!("delete offloaded nodes of workflow {uid}");
        Ok(self.pool.run(action, |mut session| async move { session.execute(sql, key).await }).await? > 0)
    }

    fn table(&self) -> &str {
        &self.pool.database().server.table_name
    }
}

fn older_than(age: Duration) -> String {
    format!("updatedat < current_timestamp - interval '{}' second", age.as_secs().min(MAX_AGE_SECONDS))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_version_is_argos() {
        assert_eq!(super::offload_version(["nu", "ll"]), "fnv:784127654");
    }
}
