//! `status.compressedNodes`: the nodes' JSON in gzip, zstd or Brotli, and then in base64.

use std::fmt;
use std::io::{self, Read, Write};
use std::ops::RangeInclusive;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flate2::Compression;
use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;

use crate::json::count_values;
use crate::pages::NodesJson;

/// The most that nodes may take once decompressed.
pub const MAX_BYTES: usize = 128 << 20;
/// The most JSON values in them. Three bytes of JSON can take hundreds once decoded, so bytes alone bound too little.
pub const MAX_VALUES: usize = 2_000_000;
/// The CPU time that one status may spend on higher levels.
const BUDGET_MILLISECONDS: usize = 2_000;

const GZIP_MAGIC: &[u8] = &[0x1f, 0x8b];
const ZSTD_MAGIC: &[u8] = &[0x28, 0xb5, 0x2f, 0xfd];
/// Argo's levels 1 to 4 are the presets of its Go library. These are the library's own equivalents in zstd's levels.
const ZSTD_LEVELS: [i32; 4] = [1, 3, 7, 11];
const BROTLI_WINDOW_BITS: u32 = 22;
/// Begins a stream with a window of up to 1 GiB, which is an extension that Argo neither writes nor reads.
const BROTLI_LARGE_WINDOW: u8 = 0x11;
const BUFFER_BYTES: usize = 64 << 10;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it is not base64: {0}")]
    NotBase64(#[from] base64::DecodeError),
    #[error("it is not valid {0}: {1}")]
    Corrupt(Algorithm, io::Error),
    #[error("it takes more than {0} bytes when decompressed")]
    TooLarge(usize),
    #[error("it has more than {MAX_VALUES} JSON values when decompressed")]
    TooManyValues,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Algorithm {
    /// The only one that Argo reads before 4.1.
    #[default]
    Gzip,
    Zstd,
    Brotli,
}

impl Algorithm {
    pub const ALL: [Self; 3] = [Self::Gzip, Self::Zstd, Self::Brotli];

    pub fn parse(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|algorithm| algorithm.as_str() == name)
    }

    pub fn as_str(self) -> &'static str {
        self.into()
    }

    /// From the fastest to the smallest, as Argo numbers them.
    pub fn levels(self) -> RangeInclusive<u32> {
        match self {
            Self::Gzip => 1..=9,
            Self::Zstd => 1..=4,
            Self::Brotli => 0..=11,
        }
    }

    /// The levels worth a further try, each with the bytes that it takes in a millisecond on a slow core.
    fn ladder(self) -> &'static [(u32, usize)] {
        match self {
            Self::Gzip => &[(6, 60_000), (9, 20_000)],
            Self::Zstd => &[(3, 70_000), (4, 30_000)],
            Self::Brotli => &[(6, 35_000), (9, 12_000), (10, 1_000), (11, 400)],
        }
    }

    /// The one that made this `compressedNodes`.
    pub fn of(text: &str) -> Self {
        let head = text.get(..8).and_then(|head| BASE64_STANDARD.decode(head).ok());
        head.map_or_else(Self::default, |head| Self::detect(&head))
    }

    /// Brotli has no signature, so Argo takes anything else for it.
    fn detect(compressed: &[u8]) -> Self {
        match compressed {
            _ if compressed.starts_with(GZIP_MAGIC) => Self::Gzip,
            _ if compressed.starts_with(ZSTD_MAGIC) => Self::Zstd,
            _ => Self::Brotli,
        }
    }

    fn decoder(self, compressed: &[u8]) -> io::Result<Box<dyn Read + '_>> {
        Ok(match self {
            Self::Gzip => Box::new(MultiGzDecoder::new(compressed)),
            Self::Zstd => Box::new(zstd::Decoder::with_buffer(compressed)?),
            Self::Brotli if compressed.first() == Some(&BROTLI_LARGE_WINDOW) => {
                return Err(io::Error::other("its window is too large"));
            }
            Self::Brotli => Box::new(brotli::Decompressor::new(compressed, BUFFER_BYTES)),
        })
    }
}

/// An algorithm at one of its levels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Method {
    algorithm: Algorithm,
    level: u32,
}

impl Default for Method {
    fn default() -> Self {
        Self::from(Algorithm::default())
    }
}

/// At Argo's default level.
impl From<Algorithm> for Method {
    fn from(algorithm: Algorithm) -> Self {
        Self { algorithm, level: if algorithm == Algorithm::Zstd { 2 } else { 6 } }
    }
}

impl Method {
    /// `None` if the algorithm has no such level.
    pub fn new(algorithm: Algorithm, level: u32) -> Option<Self> {
        algorithm.levels().contains(&level).then_some(Self { algorithm, level })
    }

    /// What to try next on this many bytes, in order. The budget is reckoned by size and not by a clock, so that a busy
    /// machine fails no workflow that an idle one would store.
    pub fn higher_levels(self, bytes: usize) -> impl Iterator<Item = Self> {
        let higher = self.algorithm.ladder().iter().filter(move |(level, _)| *level > self.level);
        higher.scan(BUDGET_MILLISECONDS, move |left, &(level, speed)| {
            *left = left.checked_sub(bytes / speed)?;
            Some(Self { level, ..self })
        })
    }

    pub fn compress(self, json: &str) -> String {
        self.compress_pieces([json], json.len())
    }

    /// `size` is that of all the pieces together.
    pub fn compress_pieces(self, pieces: impl IntoIterator<Item: AsRef<str>>, size: usize) -> String {
        let mut pieces = pieces.into_iter();
        let fill = |encoder: &mut dyn Write| pieces.try_for_each(|piece| encoder.write_all(piece.as_ref().as_bytes()));
        BASE64_STANDARD.encode(self.encode(fill, size).expect("compressing in memory at a valid level succeeds"))
    }

    fn encode(self, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>, size: usize) -> io::Result<Vec<u8>> {
        match self.algorithm {
            Algorithm::Gzip => {
                let mut encoder = GzEncoder::new(Vec::new(), Compression::new(self.level));
                fill(&mut encoder)?;
                encoder.finish()
            }
            Algorithm::Zstd => {
                let mut encoder = zstd::Encoder::new(Vec::new(), ZSTD_LEVELS[self.level as usize - 1])?;
                encoder.include_checksum(true)?;
                encoder.set_pledged_src_size(Some(size as u64))?;
                fill(&mut encoder)?;
                encoder.finish()
            }
            Algorithm::Brotli => {
                let mut encoder =
                    brotli::CompressorWriter::new(Vec::new(), BUFFER_BYTES, self.level, BROTLI_WINDOW_BITS);
                fill(&mut encoder)?;
                encoder.finish()
            }
        }
    }
}

impl fmt::Display for Method {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} level {}", self.algorithm, self.level)
    }
}

/// Whatever the algorithm.
pub fn decompress(text: &str) -> Result<Vec<u8>, Error> {
    let json = decompress_up_to(text, MAX_BYTES)?;
    check(json.len(), || count_values(&json)).map(|()| json)
}

/// Refuses JSON that [`decompress`] would not give back.
pub fn check_size(json: &NodesJson) -> Result<(), Error> {
    check(json.size(), || json.pieces().map(|piece| count_values(piece.as_bytes())).sum())
}

fn check(size: usize, values: impl FnOnce() -> usize) -> Result<(), Error> {
    if size > MAX_BYTES {
        return Err(Error::TooLarge(MAX_BYTES));
    }
    if size > MAX_VALUES && values() > MAX_VALUES { Err(Error::TooManyValues) } else { Ok(()) }
}

fn decompress_up_to(text: &str, limit: usize) -> Result<Vec<u8>, Error> {
    let compressed = BASE64_STANDARD.decode(text)?;
    let (algorithm, mut json) = (Algorithm::detect(&compressed), Vec::new());
    let read = algorithm.decoder(&compressed).and_then(|decoder| decoder.take(limit as u64 + 1).read_to_end(&mut json));
    if read.map_err(|error| Error::Corrupt(algorithm, error))? > limit {
        return Err(Error::TooLarge(limit));
    }
    Ok(json)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What Argo 4.1 compressed into [`FROM_ARGO`].
    const NODES: &str = r#"{"wf":{"id":"wf","name":"wf","displayName":"wf","type":"Steps","phase":"Running","children":["wf-1"]},"wf-1":{"id":"wf-1","name":"wf[0]","displayName":"[0]","type":"StepGroup","phase":"Running"}}"#;
    const FROM_ARGO: [(Algorithm, &str); 3] = [
        (
            Algorithm::Gzip,
            "H4sIAAAJbogA/6pWKk9TsqpWykxRsgIxdZTyEnNTYeyUzOKCnMRKPyShksoCkHRwSWpBsZKOUkFGYjGIH1Sal5eZl66ko5SckZmTUpSap2QVrVSepmuoFFurA2EgrNE1RLYo2iAWwy6IGJJl7kX5pQVYLKytBQAAAP//AwAITcNXwwAAAA==",
        ),
        (
            Algorithm::Zstd,
            "KLUv/QQAfQMA8sUUGoDHGQDsIjJEEgZ2O0pGVRiHg3m9c386BnZ0721zWABIcRgEesgGsdwHrrkohSWE0QVlqo1gPFtKdnTbZAbjuQ4TcJKyjak0JB293LhiP/hyPwEJAHQkhYOJmwG8OA8WOap4h2IZ0KbhTpQmsbWilw==",
        ),
        (
            Algorithm::Brotli,
            "G8IAAASibaZ++QWtX4Jhi2IYTIdhz2AbBnk9WcjZTihaUBSboqpaNOM2hkMquo6E2q2L2dHFOFEYwY67UWbULOM1huD2rz0vwsF+lO03G3YhGJxoYfaQqC4ZrFpIMZdYi/XYWG5mqu4=",
        ),
    ];

    fn every_method() -> impl Iterator<Item = Method> {
        Algorithm::ALL
            .into_iter()
            .flat_map(|algorithm| algorithm.levels().map(move |level| Method { algorithm, level }))
    }

    #[test]
    fn what_argo_compressed_opens() {
        for (algorithm, text) in FROM_ARGO {
            assert_eq!(Algorithm::detect(&BASE64_STANDARD.decode(text).unwrap()), algorithm);
            assert_eq!(decompress(text).unwrap(), NODES.as_bytes());
        }
    }

    #[test]
    fn nodes_come_back_up_to_the_limit() {
        let json = NODES.repeat(10);
        for method in every_method() {
            let text = method.compress(&json);
            assert_eq!(Algorithm::detect(&BASE64_STANDARD.decode(&text).unwrap()), method.algorithm);
            assert!(text.len() < json.len() / 2, "{method}");
            assert_eq!(decompress_up_to(&text, json.len()).unwrap(), json.as_bytes());
            assert!(matches!(decompress_up_to(&text, json.len() - 1), Err(Error::TooLarge(_))));
        }
    }

    #[test]
    fn every_stream_that_is_cut_short_is_refused() {
        for (_, text) in FROM_ARGO {
            let bytes = BASE64_STANDARD.decode(text).unwrap();
            for length in 1..bytes.len() {
                let outcome = decompress(&BASE64_STANDARD.encode(&bytes[..length]));
                assert!(matches!(outcome, Err(Error::Corrupt(..))), "{length} bytes of {text}");
            }
        }
        assert!(matches!(decompress("?"), Err(Error::NotBase64(_))));
        assert!(decompress("ER4=").unwrap_err().to_string().ends_with("its window is too large"));
    }

    #[test]
    fn a_flood_of_values_is_refused_unless_it_is_text() {
        let flood = "0,".repeat(MAX_VALUES);
        let outcome = decompress(&Method::default().compress(&format!("[{flood}0]")));
        assert!(matches!(outcome, Err(Error::TooManyValues)));
        assert!(check_size(&NodesJson::Whole(format!(r#"["\"{flood}"]"#))).is_ok());
    }

    #[test]
    fn higher_levels_stay_within_the_budget() {
        let levels = |method: Method, bytes| method.higher_levels(bytes).map(|next| next.level).collect::<Vec<_>>();
        assert_eq!(levels(Algorithm::Brotli.into(), 100_000), [9, 10, 11]);
        assert_eq!(levels(Algorithm::Brotli.into(), 10 << 20), [9]);
        assert_eq!(levels(Algorithm::Zstd.into(), 10 << 20), [3, 4]);
        assert_eq!(levels(Method::new(Algorithm::Gzip, 1).unwrap(), 10 << 20), [6, 9]);
        assert!(levels(Method::new(Algorithm::Gzip, 9).unwrap(), 1).is_empty());
        assert!(levels(Method::default(), MAX_BYTES).is_empty());
    }
}
