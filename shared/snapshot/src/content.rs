//! How a file's bytes are stored: whole if it is small, otherwise as a list of chunks and holes.
//!
//! Where a file is cut depends on its bytes alone. So equal files have equal contents, and an insertion disturbs only
//! the chunks around it.

use fastcdc::v2020::FastCDC;
use serde::{Deserialize, Serialize};

use crate::disk::is_zero;
use crate::id::BlobId;

/// Also the step in which a hole grows.
pub(crate) const MIN_CHUNK: usize = 64 << 10;
const AVERAGE_CHUNK: usize = 256 << 10;
/// Also the size of the largest file that is stored whole.
pub(crate) const MAX_CHUNK: usize = 1 << 20;

/// Stands for the bytes of a file. Two files have equal contents exactly when they have equal bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Content {
    pub(crate) size: u64,
    pub(crate) layout: Layout,
}

impl Content {
    /// The file's length in bytes.
    pub fn size(&self) -> u64 {
        self.size
    }

    pub(crate) fn chunk_list(&self) -> Option<BlobId> {
        if let Layout::Chunked(list) = self.layout { Some(list) } else { None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Layout {
    Empty,
    /// The blob is the file.
    Whole(BlobId),
    /// The blob is a list of [`Chunk`]s.
    Chunked(BlobId),
}

/// A stretch of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Chunk {
    pub length: u64,
    /// `None` for a hole: zeros, which are neither stored nor written.
    pub blob: Option<BlobId>,
}

/// Adds a chunk to a list, joining neighbouring holes.
pub(crate) fn append(chunks: &mut Vec<Chunk>, chunk: Chunk) {
    match chunks.last_mut() {
        Some(last) if last.blob.is_none() && chunk.blob.is_none() => last.length += chunk.length,
        _ => chunks.push(chunk),
    }
}

pub(crate) enum Cut<'a> {
    Data(&'a [u8]),
    Hole(usize),
}

/// Cuts the front of `window`, and returns the cuts and the number of bytes that they cover.
///
/// Unless the window ends the file, it leaves a tail in which a cut could depend on bytes not yet read.
pub(crate) fn cut(window: &[u8], ends_file: bool) -> (Vec<Cut<'_>>, usize) {
    let chunker = FastCDC::new(window, MIN_CHUNK, AVERAGE_CHUNK, MAX_CHUNK);
    let lookahead = if ends_file { 1 } else { MAX_CHUNK };
    let mut cuts = Vec::new();
    let mut start = 0;
    while window.len() - start >= lookahead {
        let front = &window[start..window.len().min(start + MIN_CHUNK)];
        if is_zero(front) {
            cuts.push(Cut::Hole(front.len()));
            start += front.len();
        } else {
            let (_, end) = chunker.cut(start, window.len() - start);
            cuts.push(Cut::Data(&window[start..end]));
            start = end;
        }
    }
    (cuts, start)
}
