//! An object's customer key, derived as Argo's S3 client derives it, or neither could read the other's objects.
//!
//! That is Argon2id (RFC 9106) with one pass over 64 MiB in four lanes, which a library cannot do inside the 64 MiB that
//! many installs give our containers. In a single pass no lane reads another's last segment, so here the four take turns
//! in one, and 52 MiB are enough.

use std::array;

use blake2::{Blake2b256, Blake2b512, Digest};

type Block = [u64; 128];

const LANES: usize = 4;
const SLICES: usize = 4;
/// In blocks, of 1 KiB.
const SEGMENT: usize = 4096;
const BLOCKS: usize = LANES * SLICES * SEGMENT;
/// The blocks of a lane that the other lanes read.
const SHARED: usize = (SLICES - 1) * SEGMENT;
const PASSES: usize = 1;
const VERSION: usize = 0x13;
const ARGON2ID: usize = 2;
const KEY_BYTES: usize = 32;
const ZERO: Block = [0; 128];

pub(super) fn derive(password: &[u8], salt: &[u8]) -> [u8; KEY_BYTES] {
    let mut seed = Blake2b512::new();
    for parameter in [LANES, KEY_BYTES, BLOCKS, PASSES, VERSION, ARGON2ID] {
        seed.update(number(parameter));
    }
    for input in [password, salt, b"", b""] {
        seed.update(number(input.len()));
        seed.update(input);
    }
    let seed = seed.finalize();

    let mut memory = vec![ZERO; LANES * SHARED + SEGMENT];
    let mut last = ZERO;
    for slice in 0..SLICES {
        for lane in 0..LANES {
            if slice == 0 {
                (0..2).for_each(|column| memory[place(lane, column)] = first_block(&seed, lane, column));
            }
            fill_segment(&mut memory, lane, slice);
            if slice == SLICES - 1 {
                last = xor(&last, &memory[place(lane, SLICES * SEGMENT - 1)]);
            }
        }
    }
    let key = Blake2b256::new().chain_update(number(KEY_BYTES));
    last.iter().fold(key, |key, word| key.chain_update(word.to_le_bytes())).finalize().into()
}

fn place(lane: usize, column: usize) -> usize {
    if column < SHARED { lane * SHARED + column } else { LANES * SHARED + column - SHARED }
}

fn number(value: usize) -> [u8; 4] {
    (value as u32).to_le_bytes()
}

/// Section 3.3, for 1024 bytes.
fn first_block(seed: &[u8], lane: usize, column: usize) -> Block {
    let mut hash = Blake2b512::digest([&number(1024), seed, &number(column), &number(lane)].concat());
    let mut bytes = Vec::new();
    for _ in 0..30 {
        bytes.extend_from_slice(&hash[..32]);
        hash = Blake2b512::digest(hash);
    }
    bytes.extend_from_slice(&hash);
    array::from_fn(|word| u64::from_le_bytes(bytes.as_chunks().0[word]))
}

/// Section 3.4, for the first pass.
fn fill_segment(memory: &mut [Block], lane: usize, slice: usize) {
    let (start, mut addresses) = (if slice == 0 { 2 } else { 0 }, ZERO);
    for index in start..SEGMENT {
        let column = slice * SEGMENT + index;
        let previous = &memory[place(lane, column - 1)];
        if slice < 2 && (index == start || index % 128 == 0) {
            let mut input = ZERO;
            input[..7].copy_from_slice(&[0, lane, slice, BLOCKS, PASSES, ARGON2ID, index / 128 + 1].map(|n| n as u64));
            addresses = compress(&ZERO, &compress(&ZERO, &input));
        }
        let choice = if slice < 2 { addresses[index % 128] } else { previous[0] };
        let other_lane = if slice == 0 { lane } else { (choice >> 32) as usize % LANES };
        let candidates = if other_lane == lane { column - 1 } else { slice * SEGMENT - usize::from(index == 0) };
        let distance = (candidates as u64 * (u64::from(choice as u32).pow(2) >> 32)) >> 32;
        let other = &memory[place(other_lane, candidates - 1 - distance as usize)];
        memory[place(lane, column)] = compress(previous, other);
    }
}

fn xor(left: &Block, right: &Block) -> Block {
    array::from_fn(|word| left[word] ^ right[word])
}

/// Section 3.5: the block is eight rows of eight pairs of words.
fn compress(left: &Block, right: &Block) -> Block {
    let sum = xor(left, right);
    let mut block = sum;
    (0..8).for_each(|row| permute(&mut block, |word| row * 16 + word));
    (0..8).for_each(|column| permute(&mut block, |word| word / 2 * 16 + column * 2 + word % 2));
    xor(&block, &sum)
}

/// Section 3.6, on the sixteen words that `at` finds.
fn permute(block: &mut Block, at: impl Fn(usize) -> usize) {
    for shift in 0..2 {
        for first in 0..4 {
            let (a, b) = (at(first), at(4 + (first + shift) % 4));
            let (c, d) = (at(8 + (first + 2 * shift) % 4), at(12 + (first + 3 * shift) % 4));
            mix(block, a, b, d, 32);
            mix(block, c, d, b, 24);
            mix(block, a, b, d, 16);
            mix(block, c, d, b, 63);
        }
    }
}

#[inline]
fn mix(block: &mut Block, sum: usize, term: usize, rotated: usize, bits: u32) {
    let product = (block[sum] & 0xffff_ffff) * (block[term] & 0xffff_ffff);
    block[sum] = block[sum].wrapping_add(block[term]).wrapping_add(product << 1);
    block[rotated] = (block[rotated] ^ block[sum]).rotate_right(bits);
}

#[cfg(test)]
mod tests {
    use argon2::{Algorithm, Argon2, Params, Version};

    #[test]
    fn the_key_is_the_one_that_a_library_derives_with_all_64_mib() {
        let (password, salt, mut expected) = ("pässword\n".as_bytes(), b"bucketworkflow/pod/out.tgz", [0; 32]);
        let library = Argon2::new(Algorithm::Argon2id, Version::V0x13, Params::new(64 << 10, 1, 4, Some(32)).unwrap());
        library.hash_password_into(password, salt, &mut expected).unwrap();
        assert_eq!(super::derive(password, salt), expected);
    }
}
