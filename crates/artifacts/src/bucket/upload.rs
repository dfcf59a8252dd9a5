//! Writes one object. A large one goes in parts, each read from the file as it is sent, and appears with the last.

use std::path::Path;

use futures::{StreamExt, TryStreamExt, stream};
use http::{HeaderMap, Method};

use super::request::Call;
use super::{Bucket, Service, azure, xml};
use crate::error::Result;
use crate::tree;
use crate::web::Payload;

const DEFAULT_PART_MIB: u64 = 32;
const DEFAULT_PARTS_AT_ONCE: usize = 4;
const MAX_PARTS: u64 = 10_000;

/// The headers that ask for an object's encryption.
#[derive(Default)]
pub(super) struct Encryption {
    pub(super) creating: HeaderMap,
    /// Also for each part of an upload.
    pub(super) reading: HeaderMap,
}

impl Bucket<'_> {
    pub(super) async fn upload(&self, key: &str, source: &Path) -> Result<()> {
        let size = tree::inspect(source)?.len();
        let asked = self.environment.variable("ARTIFACT_S3_UPLOAD_PART_SIZE_MIB").and_then(|text| text.parse().ok());
        let part_mib = asked.filter(|mib| (5..=4000).contains(mib)).unwrap_or(DEFAULT_PART_MIB);
        let part_size = (part_mib << 20).max(size.div_ceil(MAX_PARTS));
        let part =
            |offset: u64| Payload::File { path: source.to_owned(), offset, length: part_size.min(size - offset) };
        if size <= part_size {
            return self.put(Call::new(Method::PUT, key), part(0)).await;
        }
        let parts = (0..size.div_ceil(part_size)).map(|index| part(index * part_size)).collect();
        match self.service {
            Service::Azure(_) => azure::upload_blocks(self, key, parts).await,
            _ => xml::upload_parts(self, key, parts).await,
        }
    }

    /// Records an empty folder, whose key ends in a slash.
    pub(super) async fn mark_folder(&self, key: &str) -> Result<()> {
        let call = match self.service {
            Service::Azure(_) => Call::new(Method::PUT, key.trim_end_matches('/')).header(azure::FOLDER_HEADER, "true"),
            _ => Call::new(Method::PUT, key),
        };
        self.put(call, Payload::Empty).await
    }

    async fn put(&self, mut call: Call<'_>, payload: Payload) -> Result<()> {
        if matches!(self.service, Service::Azure(_)) {
            call = call.header("x-ms-blob-type", "BlockBlob");
        }
        let encryption = self.encryption(call.key).await?;
        let call = call.header("content-type", "application/octet-stream").headers(encryption.creating);
        self.call(&call.payload(payload).await?).await.map(drop)
    }

    /// Sends several parts at once, each by the call for its number, and returns their ETags in order.
    pub(super) async fn send_parts<'k>(
        &self,
        parts: Vec<Payload>,
        call_for: impl Fn(usize) -> Call<'k>,
    ) -> Result<Vec<String>> {
        let asked = self.environment.variable("ARTIFACT_S3_UPLOAD_THREADS").and_then(|text| text.parse().ok());
        let at_once = asked.filter(|count| *count > 0).unwrap_or(DEFAULT_PARTS_AT_ONCE);
        let uploads = parts.into_iter().zip(1..).map(|(part, number)| self.send_part(call_for(number), part));
        stream::iter(uploads).buffered(at_once).try_collect().await
    }

    async fn send_part(&self, call: Call<'_>, part: Payload) -> Result<String> {
        let reply = self.call(&call.payload(part).await?).await?;
        Ok(reply.headers.get("etag").and_then(|tag| tag.to_str().ok()).unwrap_or_default().to_owned())
    }

    pub(super) async fn encryption(&self, key: &str) -> Result<Encryption> {
        match &self.service {
            Service::S3(s3) => s3.encryption(&self.name, key).await,
            _ => Ok(Encryption::default()),
        }
    }
}
