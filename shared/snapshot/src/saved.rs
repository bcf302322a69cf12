//! The account of a new snapshot: what it holds, what it left out and which packs it needs.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::id::{PackId, SnapshotId, TreeId};
use crate::storage::Written;
use crate::tree::{Entry, Kind, OmissionReason};

const LISTED_OMISSIONS: usize = 1000;

/// A snapshot that is durable.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Saved {
    pub id: SnapshotId,
    /// Its files, directories and links. The root and omissions are not counted.
    pub entries: u64,
    /// The sum of its files' lengths.
    pub bytes: u64,
    /// How much of that was read from disk, holes included, because the stat cache could not vouch for it.
    pub read_bytes: u64,
    /// How much the store grew.
    pub stored_bytes: u64,
    /// The first 1,000 omissions, by path. The snapshot itself records all of them.
    pub omissions: Vec<Omission>,
    /// The number of omissions, listed or not.
    pub omitted: u64,
    /// The paths that were excluded, sorted. They are not among the omissions.
    pub excluded: Vec<PathBuf>,
    /// Every pack that the snapshot relies on, new or old, sorted. It can be read for as long as these are kept.
    pub packs: Vec<PackId>,
}

/// An entry that a snapshot does not hold.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Omission {
    /// Relative to the root.
    pub path: PathBuf,
    pub reason: OmissionReason,
}

/// Adds up a snapshot's entries, in any order.
#[derive(Default)]
pub(crate) struct Tally {
    entries: u64,
    bytes: u64,
    omitted: u64,
    omissions: BTreeMap<PathBuf, OmissionReason>,
    excluded: Vec<PathBuf>,
}

impl Tally {
    pub fn count(&mut self, directory: &Path, entry: &Entry) {
        let Kind::Omitted(reason) = entry.kind else {
            self.entries += 1;
            self.bytes = self.bytes.saturating_add(entry.size());
            return;
        };
        if reason == OmissionReason::Excluded {
            return self.excluded.push(directory.join(&entry.name));
        }
        self.omitted += 1;
        self.omissions.insert(directory.join(&entry.name), reason);
        if self.omissions.len() > LISTED_OMISSIONS {
            self.omissions.pop_last();
        }
    }

    pub fn into_saved(mut self, root: TreeId, read_bytes: u64, written: Written) -> Saved {
        self.excluded.sort_unstable();
        Saved {
            id: SnapshotId(root),
            entries: self.entries,
            bytes: self.bytes,
            read_bytes,
            stored_bytes: written.stored_bytes,
            omissions: self.omissions.into_iter().map(|(path, reason)| Omission { path, reason }).collect(),
            omitted: self.omitted,
            excluded: self.excluded,
            packs: written.packs,
        }
    }
}
