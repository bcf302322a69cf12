//! The names of stored things. Each is a BLAKE3 hash of what it names, so a name is also the means to verify it.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// Names a blob: a small file, a chunk of a large one, a chunk list or a tree.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct BlobId([u8; 32]);

impl BlobId {
    pub fn of(bytes: &[u8]) -> Self {
        Self(blake3::hash(bytes).into())
    }
}

/// Names the entries of one directory and everything below them. Equal ids mean equal subtrees.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TreeId(pub(crate) BlobId);

/// Names a snapshot. Equal trees have equal ids; the root directory's own mode and mtime are no part of a snapshot.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct SnapshotId(pub(crate) TreeId);

impl SnapshotId {
    /// The snapshot's top directory.
    pub fn root(self) -> TreeId {
        self.0
    }
}

/// Names a pack, the unit that is written to the object store and deleted from it. No id is ever used twice.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PackId(BlobId);

impl PackId {
    pub(crate) fn of_index(index: &[u8]) -> Self {
        Self(BlobId::of(index))
    }
}

/// The text was not an id.
#[derive(Debug, thiserror::Error)]
#[error("an id is 64 hexadecimal digits")]
pub struct ParseIdError;

impl fmt::Display for BlobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&blake3::Hash::from(self.0).to_hex())
    }
}

impl fmt::Debug for BlobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for BlobId {
    type Err = ParseIdError;

    fn from_str(text: &str) -> Result<Self, ParseIdError> {
        blake3::Hash::from_hex(text).map(|hash| Self(hash.into())).map_err(|_| ParseIdError)
    }
}

macro_rules! written_as_hex {
    ($($id:ident),*) => {$(
        impl fmt::Display for $id {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(&self.0, f)
            }
        }

        impl fmt::Debug for $id {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{}({self})", stringify!($id))
            }
        }

        impl FromStr for $id {
            type Err = ParseIdError;

            fn from_str(text: &str) -> Result<Self, ParseIdError> {
                text.parse().map(Self)
            }
        }
    )*};
}

written_as_hex!(TreeId, SnapshotId, PackId);
