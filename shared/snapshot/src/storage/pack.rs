//! The layout of a pack: compressed blocks of blobs, an index of them, and a trailer that finds the index.
//!
//! A pack is named by the hash of its index, and the index holds the hash of every blob. So the name vouches for all
//! that is read from it.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{decode, encode};
use crate::error::{Defect, Error};
use crate::id::{BlobId, PackId};

const MAGIC: [u8; 8] = *b"BELAYPAK";
const VERSION: u32 = 1;
/// The index's length, the version and the magic.
const TRAILER: usize = 16;

/// Bounds what an index can make a reader allocate. Only a directory of millions of entries comes near it.
pub const MAX_BLOCK: usize = 1 << 30;
/// About what each blob adds to an index.
pub const INDEX_BYTES_PER_BLOB: usize = 35;

#[derive(Serialize, Deserialize)]
pub struct Index {
    /// Makes each pack's name new, so that deleting a pack can never race with writing it again.
    nonce: [u8; 16],
    pub blocks: Vec<BlockIndex>,
}

#[derive(Serialize, Deserialize)]
pub struct BlockIndex {
    pub stored_length: u32,
    /// The id and length of each blob, in the order in which they lie in the decompressed block.
    pub blobs: Vec<(BlobId, u32)>,
}

impl BlockIndex {
    fn is_valid(&self) -> bool {
        let length: u64 = self.blobs.iter().map(|(_, length)| u64::from(*length)).sum();
        self.stored_length > 0 && length <= MAX_BLOCK as u64
    }
}

/// Why a pack's index cannot be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rejection {
    Damaged(Defect),
    Version(u32),
}

impl Rejection {
    pub fn into_error(self, pack: PackId) -> Error {
        match self {
            Self::Damaged(defect) => Error::DamagedPack { pack, defect },
            Self::Version(version) => Error::NewerFormat { pack, version },
        }
    }
}

/// Given the last bytes of a pack of `size` bytes, says how many of them the index and the trailer take.
pub fn footer_length(tail: &[u8], size: u64) -> Result<u64, Rejection> {
    let damaged = Rejection::Damaged(Defect::Trailer);
    let (length, version) = split_trailer(tail).ok_or(damaged)?;
    if version > VERSION {
        return Err(Rejection::Version(version));
    }
    let footer = u64::from(length) + TRAILER as u64;
    if version == VERSION && footer <= size { Ok(footer) } else { Err(damaged) }
}

fn split_trailer(tail: &[u8]) -> Option<(u32, u32)> {
    let (rest, version) = tail.strip_suffix(&MAGIC)?.split_last_chunk()?;
    Some((u32::from_le_bytes(*rest.last_chunk()?), u32::from_le_bytes(*version)))
}

/// Verifies and decodes an index, from a `tail` that holds at least the [`footer_length`].
pub fn parse_index(pack: PackId, tail: &[u8], size: u64) -> Result<Index, Rejection> {
    let damaged = Rejection::Damaged(Defect::Index);
    let footer = footer_length(tail, size)?;
    let start = tail.len().checked_sub(footer as usize).ok_or(damaged)?;
    let encoded = &tail[start..tail.len() - TRAILER];
    if PackId::of_index(encoded) != pack {
        return Err(damaged);
    }
    let index: Index = decode(encoded).ok_or(damaged)?;
    let stored: u64 = index.blocks.iter().map(|block| u64::from(block.stored_length)).sum();
    if stored + footer == size && index.blocks.iter().all(BlockIndex::is_valid) { Ok(index) } else { Err(damaged) }
}

/// A pack being put together in memory.
#[derive(Default)]
pub struct OpenPack {
    parts: Vec<Bytes>,
    blocks: Vec<BlockIndex>,
    size: usize,
}

impl OpenPack {
    pub fn push(&mut self, compressed: Bytes, blobs: Vec<(BlobId, u32)>) {
        self.size += compressed.len() + blobs.len() * INDEX_BYTES_PER_BLOB;
        self.blocks.push(BlockIndex { stored_length: compressed.len() as u32, blobs });
        self.parts.push(compressed);
    }

    /// About how large the pack is so far; zero only if it is empty.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Returns the pack's name and its bytes, in parts.
    pub fn seal(mut self) -> (PackId, Vec<Bytes>) {
        let index = encode(&Index { nonce: uuid::Uuid::new_v4().into_bytes(), blocks: self.blocks });
        let id = PackId::of_index(&index);
        let trailer = [&(index.len() as u32).to_le_bytes()[..], &VERSION.to_le_bytes(), &MAGIC].concat();
        self.parts.extend([index.into(), trailer.into()]);
        (id, self.parts)
    }
}
