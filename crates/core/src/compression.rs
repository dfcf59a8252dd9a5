//! `status.compressedNodes`: the nodes' JSON, in gzip and then base64.

use std::io::{Read, Write};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flate2::Compression;
use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;

/// The most that nodes may take once decompressed.
pub const MAX_BYTES: u64 = 128 << 20;
pub const DEFAULT_LEVEL: u32 = 6;

const GZIP_MAGIC: &[u8] = &[0x1f, 0x8b];
const ZSTD_MAGIC: &[u8] = &[0x28, 0xb5, 0x2f, 0xfd];

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it is not base64: {0}")]
    NotBase64(#[from] base64::DecodeError),
    /// Another controller wrote it, and can still read it.
    #[error("it is compressed with {0}, and only gzip is supported")]
    Unsupported(&'static str),
    #[error("it is not valid gzip: {0}")]
    Corrupt(#[from] std::io::Error),
    #[error("it takes more than {0} bytes when decompressed")]
    TooLarge(u64),
}

/// `level` is from 1 (fastest) to 9 (smallest).
pub fn compress(json: &str, level: u32) -> String {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::new(level.clamp(1, 9)));
    let compressed = encoder.write_all(json.as_bytes()).and_then(|()| encoder.finish());
    BASE64_STANDARD.encode(compressed.expect("writing to memory succeeds"))
}

pub fn decompress(text: &str) -> Result<Vec<u8>, Error> {
    decompress_up_to(text, MAX_BYTES)
}

fn decompress_up_to(text: &str, limit: u64) -> Result<Vec<u8>, Error> {
    let compressed = BASE64_STANDARD.decode(text)?;
    if !compressed.starts_with(GZIP_MAGIC) {
        // Brotli has no signature, so Argo takes anything else for it.
        return Err(Error::Unsupported(if compressed.starts_with(ZSTD_MAGIC) { "zstd" } else { "brotli" }));
    }
    let mut json = Vec::new();
    if MultiGzDecoder::new(&compressed[..]).take(limit + 1).read_to_end(&mut json)? as u64 > limit {
        return Err(Error::TooLarge(limit));
    }
    Ok(json)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nodes_come_back_up_to_the_limit() {
        let json = "x".repeat(1000);
        let text = compress(&json, DEFAULT_LEVEL);
        assert!(text.starts_with("H4sI") && text.len() < 100);
        assert_eq!(decompress_up_to(&text, 1000).unwrap(), json.as_bytes());
        assert!(matches!(decompress_up_to(&text, 999), Err(Error::TooLarge(999))));
    }

    #[test]
    fn other_formats_are_told_from_damage() {
        assert!(matches!(decompress("KLUv/QAA"), Err(Error::Unsupported("zstd"))));
        assert!(matches!(decompress("H4sIAAAA"), Err(Error::Corrupt(_))));
        assert!(matches!(decompress("?"), Err(Error::NotBase64(_))));
    }
}
