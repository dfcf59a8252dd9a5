//! Single files in HDFS, over its own protocol.

use std::path::Path;

use argosy_core::location::Location;
use argosy_net::describe;
use bytes::BytesMut;
use futures::StreamExt;
use hdfs_native::{Client, ClientBuilder, HdfsError, WriteOptions};
use serde::Deserialize;
use tokio::fs::File;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::environment::{Environment, SecretRef, settings};
use crate::error::{Error, Result};
use crate::tree;

/// The library reads ahead through all that it is asked for, so it is asked for this much at a time.
const WINDOW: usize = 8 << 20;
const CHUNK: usize = 1 << 20;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Settings {
    addresses: Vec<String>,
    path: String,
    force: bool,
    hdfs_user: String,
    data_transfer_protection: String,
    krb_c_cache_secret: Option<SecretRef>,
    krb_keytab_secret: Option<SecretRef>,
}

pub(crate) struct Hdfs<'a> {
    environment: &'a Environment,
    client: Client,
    path: String,
    force: bool,
}

impl<'a> Hdfs<'a> {
    pub(crate) fn open(location: &Location, environment: &'a Environment) -> Result<Self> {
        let settings: Settings = settings(location)?;
        if settings.krb_c_cache_secret.is_some() || settings.krb_keytab_secret.is_some() {
            // It takes libgssapi_krb5, which a static program cannot load.
            return Err(Error::Failed("hdfs.krbCCacheSecret and hdfs.krbKeytabSecret are not supported".into()));
        }
        // The addresses are the name nodes of one service, of which one is active.
        let names: Vec<String> = (0..settings.addresses.len()).map(|index| format!("n{index}")).collect();
        let mut config = vec![("dfs.ha.namenodes.cluster".to_owned(), names.join(","))];
        config.push(("dfs.client.failover.max.attempts".into(), names.len().to_string()));
        let keys = names.iter().map(|name| format!("dfs.namenode.rpc-address.cluster.{name}"));
        config.extend(keys.zip(settings.addresses));
        if !settings.data_transfer_protection.is_empty() {
            config.push(("dfs.data.transfer.protection".into(), settings.data_transfer_protection));
        }
        let client = ClientBuilder::new().with_url("hdfs://cluster").with_config(config).with_user(settings.hdfs_user);
        // A repository's default key has no slash before it.
        let path = argosy_core::location::join("/", &settings.path);
        let client = client.build().map_err(|error| failure(&path, error))?;
        Ok(Self { environment, client, path, force: settings.force })
    }

    pub(crate) async fn load(&self, target: &Path) -> Result<()> {
        let failed = |error| failure(&self.path, error);
        let attempt = || async {
            if self.client.get_file_info(&self.path).await.map_err(failed)?.isdir {
                return Err(Error::Failed(format!("{} is a folder, and an HDFS artifact must be a file", self.path)));
            }
            let reader = self.client.read(&self.path).await.map_err(failed)?;
            let mut file = File::create(target).await.map_err(Error::file("create", target))?;
            for offset in (0..reader.file_length()).step_by(WINDOW) {
                let length = WINDOW.min(reader.file_length() - offset);
                let mut chunks = std::pin::pin!(reader.read_range_stream(offset, length));
                while let Some(chunk) = chunks.next().await {
                    file.write_all(&chunk.map_err(failed)?).await.map_err(Error::file("write", target))?;
                }
            }
            file.flush().await.map_err(Error::file("write", target))
        };
        self.environment.retry(attempt).await
    }

    /// The file gets its name only once it is whole.
    pub(crate) async fn save(&self, source: &Path) -> Result<()> {
        if tree::inspect(source)?.is_dir() {
            return Err(Error::Failed("a folder cannot be saved to HDFS without an archive".into()));
        }
        let attempt = || async {
            let unfinished = format!("{}.{}._COPYING_", self.path, jiff::Timestamp::now().as_nanosecond());
            let outcome = self.write(source, &unfinished).await;
            if outcome.is_err() {
                // The first error is the one to report.
                let _ = self.client.delete(&unfinished, false).await;
            }
            outcome
        };
        self.environment.retry(attempt).await
    }

    async fn write(&self, source: &Path, unfinished: &str) -> Result<()> {
        let failed = |error| failure(&self.path, error);
        let mut file = File::open(source).await.map_err(Error::file("read", source))?;
        let mut writer = self.client.create(unfinished, WriteOptions::default()).await.map_err(failed)?;
        loop {
            let mut chunk = BytesMut::with_capacity(CHUNK);
            if file.read_buf(&mut chunk).await.map_err(Error::file("read", source))? == 0 {
                break;
            }
            writer.write_bytes(chunk.freeze()).await.map_err(failed)?;
        }
        writer.close().await.map_err(failed)?;
        self.client.rename(unfinished, &self.path, self.force).await.map_err(failed)
    }
}

fn failure(path: &str, error: HdfsError) -> Error {
    // A name node's error goes on with its stack trace.
    let cause = match &error {
        HdfsError::RPCError(_, text) | HdfsError::FatalRPCError(_, text) | HdfsError::AlreadyExists(text) => {
            text.clone()
        }
        HdfsError::FileNotFound(_) => return Error::NotFound(format!("hdfs {path}: file does not exist")),
        other => describe(other),
    };
    let message = format!("hdfs {path}: {}", cause.lines().next().unwrap_or_default());
    let passes = |class: &str| {
        ["StandbyException", "SafeModeException", "RetriableException"].iter().any(|name| class.ends_with(name))
    };
    match error {
        HdfsError::IOError(_) | HdfsError::DataTransferError(_) | HdfsError::ChecksumError => Error::Transient(message),
        HdfsError::RPCError(class, _) if passes(&class) => Error::Transient(message),
        _ => Error::Failed(message),
    }
}
