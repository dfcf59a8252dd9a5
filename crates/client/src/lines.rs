//! Replies that come a line at a time, as watches and logs do.

use bytes::{Bytes, BytesMut};
use http_body_util::BodyExt;
use kube::client::Body;

use crate::{ApiError, ApiRequest, Client};

/// Cuts a stream into lines, copying only those that span chunks.
#[derive(Default)]
pub(crate) struct Lines(BytesMut);

impl Lines {
    pub(crate) fn next(&mut self, chunk: &mut Bytes) -> Option<Bytes> {
        let Some(end) = memchr::memchr(b'\n', chunk) else {
            self.0.extend_from_slice(chunk);
            return None;
        };
        let line = chunk.split_to(end + 1);
        if self.0.is_empty() {
            return Some(line);
        }
        self.0.extend_from_slice(&line);
        Some(std::mem::take(&mut self.0).freeze())
    }
}

/// A reply of text that may have no end.
pub struct TextStream {
    body: Body,
    lines: Lines,
}

impl TextStream {
    pub async fn open(client: &Client, request: &ApiRequest) -> Result<Self, ApiError> {
        Ok(Self { body: client.stream(request).await?.into_body(), lines: Lines::default() })
    }

    /// The lines that have come since the last call, or `None` at the end. Only the very last may lack its newline.
    pub async fn next(&mut self) -> Result<Option<Vec<Bytes>>, ApiError> {
        let Some(frame) = self.body.frame().await else {
            let rest = std::mem::take(&mut self.lines.0).freeze();
            return Ok((!rest.is_empty()).then(|| vec![rest]));
        };
        let mut chunk = frame.map_err(|error| ApiError::unreachable(&error))?.into_data().unwrap_or_default();
        Ok(Some(std::iter::from_fn(|| self.lines.next(&mut chunk)).collect()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_survive_any_chunking() {
        let stream = b"one\ntwo two\n\nthree\nunfinished";
        for size in 1..=stream.len() {
            let (mut lines, mut seen) = (Lines::default(), Vec::new());
            for mut chunk in stream.chunks(size).map(Bytes::copy_from_slice) {
                seen.extend(std::iter::from_fn(|| lines.next(&mut chunk)));
            }
            assert_eq!(seen, ["one\n", "two two\n", "\n", "three\n"]);
        }
    }
}
