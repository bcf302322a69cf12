//! What can go wrong. Each message is whole in itself: it names the cause, and the path or pack.

use std::fmt;
use std::io;
use std::path::{Path, PathBuf};

use crate::id::{BlobId, PackId};

/// Why an operation failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("the tree exceeds the limit of {limit}, at {path:?}")]
    LimitExceeded { limit: Limit, path: PathBuf },

    #[error(
        "writing to {path:?} takes {needed} of the {free} bytes free, which breaks the free-space floor of {floor}"
    )]
    NoRoom { path: PathBuf, needed: u64, free: u64, floor: u64 },

    #[error("cannot fill {path:?}: it is not empty")]
    NotEmpty { path: PathBuf },

    #[error("{path:?} is not a path inside a snapshot: it must be relative, with no `..`")]
    InvalidPath { path: PathBuf },

    #[error("cannot use {path:?}: {why}")]
    InvalidExclusions { path: PathBuf, why: &'static str },

    #[error("the archive cannot be imported: {reason}")]
    InvalidArchive { reason: String },

    #[error("the archive is cut short: it ends before its end-of-archive marker")]
    TruncatedArchive,

    #[error("pack {pack} is damaged: {defect}")]
    DamagedPack { pack: PackId, defect: Defect },

    #[error("pack {pack} has format version {version}, which needs a newer Belay")]
    NewerFormat { pack: PackId, version: u32 },

    #[error("no pack in the repository holds blob {blob}")]
    MissingBlob { blob: String },

    /// The blob has the right hash, but is not what the entry that names it says.
    #[error("blob {blob} is not a valid {expected}")]
    MalformedBlob { blob: String, expected: &'static str },

    #[error("cannot {action} {path:?}: {cause}")]
    Io { action: &'static str, path: PathBuf, cause: io::Error },

    /// An I/O failure with no path to name, such as one on a file or stream that the caller opened.
    #[error("cannot {action}: {cause}")]
    System { action: &'static str, cause: io::Error },

    #[error("{rule}")]
    InvalidBucket { rule: &'static str },

    #[error("cannot {action} {key} in the object store: {}", with_root_cause(cause))]
    Store { action: &'static str, key: String, cause: Box<object_store::Error> },

    #[error("the operation was cancelled")]
    Cancelled,
}

impl Error {
    /// Whether trying again is pointless: a limit was exceeded, verification failed or the request was wrong.
    pub fn is_permanent(&self) -> bool {
        match self {
            Self::LimitExceeded { .. }
            | Self::NotEmpty { .. }
            | Self::InvalidPath { .. }
            | Self::InvalidExclusions { .. }
            | Self::InvalidArchive { .. }
            | Self::InvalidBucket { .. }
            | Self::DamagedPack { .. }
            | Self::MissingBlob { .. }
            | Self::MalformedBlob { .. } => true,
            // During a rolling upgrade, the next attempt may reach a newer replica.
            Self::NewerFormat { .. } => false,
            // The sender may have died, and the next attempt may bring the rest.
            Self::TruncatedArchive => false,
            Self::NoRoom { .. } | Self::Io { .. } | Self::System { .. } | Self::Store { .. } | Self::Cancelled => false,
        }
    }

    /// Whether the deletion of a pack can look like this. Only whoever deletes packs can tell that from damage.
    pub fn lacks_data(&self) -> bool {
        matches!(self, Self::MissingBlob { .. } | Self::DamagedPack { .. }) || self.is_gone()
    }

    /// Whether the store answered that it, or the right to use it, does not exist.
    pub fn is_misdirected(&self) -> bool {
        use object_store::Error::{NotFound, PermissionDenied, Unauthenticated};
        // Only its text tells of a wrong region, an expired token or a refused listing.
        const ANSWERS: [&str; 3] = ["redirect without LOCATION", "status code: 400", "status code: 403"];
        let Self::Store { cause, .. } = self else { return false };
        matches!(**cause, NotFound { .. } | PermissionDenied { .. } | Unauthenticated { .. })
            || ANSWERS.iter().any(|answer| cause.to_string().contains(answer))
    }

    /// Whether an object was not in the store. A missing bucket says nothing about its objects.
    pub(crate) fn is_gone(&self) -> bool {
        matches!(self, Self::Store { cause, .. }
            if matches!(**cause, object_store::Error::NotFound { .. }) && !cause.to_string().contains("NoSuchBucket"))
    }

    pub(crate) fn io(action: &'static str, path: impl AsRef<Path>, cause: impl Into<io::Error>) -> Self {
        Self::Io { action, path: path.as_ref().to_owned(), cause: cause.into() }
    }

    pub(crate) fn system(action: &'static str) -> impl Fn(io::Error) -> Self {
        move |cause| Self::System { action, cause }
    }

    pub(crate) fn store(action: &'static str, key: impl fmt::Display, cause: object_store::Error) -> Self {
        Self::Store { action, key: key.to_string(), cause: Box::new(cause) }
    }

    pub(crate) fn invalid_archive(reason: impl Into<String>) -> Self {
        Self::InvalidArchive { reason: reason.into() }
    }

    pub(crate) fn malformed(blob: BlobId, expected: &'static str) -> Self {
        Self::MalformedBlob { blob: blob.to_string(), expected }
    }
}

/// On one line. The client's own text omits why a connection failed.
fn with_root_cause(error: &object_store::Error) -> String {
    let chain = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
    let (text, root) = (error.to_string(), chain.last().map(ToString::to_string).unwrap_or_default());
    if text.contains(&root) { text } else { format!("{text}: {root}") }.replace(['\r', '\n'], " ")
}

/// One of the [`Limits`](crate::Limits), with its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    Entries(u64),
    Bytes(u64),
    Depth(u32),
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Entries(entries) => write!(f, "{entries} entries"),
            Self::Bytes(bytes) => write!(f, "{bytes} bytes"),
            Self::Depth(depth) => write!(f, "depth {depth}"),
        }
    }
}

/// What is wrong with a damaged pack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Defect {
    #[error("it is cut short, or its trailer is overwritten")]
    Trailer,
    #[error("its index does not match its name or its size")]
    Index,
    #[error("a block does not decompress")]
    Block,
    #[error("a blob does not match its hash")]
    Blob,
}
