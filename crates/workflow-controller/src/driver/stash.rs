//! Keeps bytes that are seldom read. The pods, or the results, of one workflow are nearly alike, so many together
//! compress to a fraction.

use std::ops::Range;
use std::sync::{Arc, Mutex, Weak};

use argosy_runtime::lock;
use bytes::Bytes;

/// A sheet is compressed once it has this many bytes. Reading one entry decompresses it all.
const SHEET_BYTES: usize = 16 << 10;
const ZSTD_LEVEL: i32 = 1;

#[derive(Default)]
pub(super) struct Stash {
    /// The sheet that is being filled.
    open: Weak<Mutex<Sheet>>,
}

pub(super) enum Stashed {
    Alone(Box<[u8]>),
    /// The sheet goes with its last entry.
    Together(Arc<Mutex<Sheet>>, Range<usize>),
}

#[derive(Default)]
pub(super) struct Sheet {
    bytes: Vec<u8>,
    /// Set once the bytes are compressed.
    full_size: Option<usize>,
}

impl Stash {
    pub(super) fn put(&mut self, entry: &[u8]) -> Stashed {
        let shared = self.open.upgrade().unwrap_or_default();
        let mut sheet = lock(&shared);
        let place = sheet.bytes.len()..sheet.bytes.len() + entry.len();
        sheet.bytes.extend_from_slice(entry);
        self.open = if place.end < SHEET_BYTES {
            Arc::downgrade(&shared)
        } else {
            let compressed = zstd::bulk::compress(&sheet.bytes, ZSTD_LEVEL).expect("compressing in memory succeeds");
            *sheet = Sheet { bytes: compressed.as_slice().into(), full_size: Some(place.end) };
            Weak::new()
        };
        drop(sheet);
        Stashed::Together(shared, place)
    }
}

impl Stashed {
    pub(super) fn read(&self) -> Bytes {
        match self {
            Self::Alone(entry) => Bytes::copy_from_slice(entry),
            Self::Together(sheet, place) => match &*lock(sheet) {
                Sheet { bytes, full_size: None } => Bytes::copy_from_slice(&bytes[place.clone()]),
                Sheet { bytes, full_size: Some(size) } => {
                    Bytes::from(zstd::bulk::decompress(bytes, *size).expect("we compressed it")).slice(place.clone())
                }
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_of_any_size_read_back_and_like_ones_take_little_room() {
        let entry = |number: usize| format!("pod {number};").repeat([0, 1, 90, 5000][number % 4]);
        let mut stash = Stash::default();
        let stashed = Vec::from_iter((0..203).map(|number| stash.put(entry(number).as_bytes())));
        for (number, stashed) in stashed.iter().enumerate() {
            assert_eq!(stashed.read(), entry(number));
        }
        let Stashed::Together(sheet, _) = &stashed[0] else { unreachable!() };
        assert!(lock(sheet).bytes.capacity() < 200);
    }

    #[test]
    fn a_sheet_goes_with_its_last_entry() {
        let mut stash = Stash::default();
        drop(stash.put(b"retired"));
        assert_eq!(stash.open.strong_count(), 0);
        assert!(matches!(stash.put(b"next"), Stashed::Together(_, place) if place == (0..4)));
    }
}
