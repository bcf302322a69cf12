//! Counting what differs between two snapshots. Equal subtrees are skipped unread, and an omission is no deletion.

use itertools::{EitherOrBoth, Itertools};

use crate::error::Error;
use crate::id::{SnapshotId, TreeId};
use crate::storage::Repository;
use crate::tree::{Entry, Kind};

/// The numbers of files and links that differ between two snapshots. Directories are not counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Changes {
    pub added: u64,
    /// Those whose bytes, link text, kind or mode changed. A new mtime alone is no change.
    pub modified: u64,
    pub deleted: u64,
}

impl Repository {
    /// Counts the changes that lead from one snapshot to another. It reads no file data.
    pub fn changes(&self, from: SnapshotId, to: SnapshotId) -> Result<Changes, Error> {
        let mut changes = Changes::default();
        if from == to {
            return Ok(changes);
        }
        let reader = self.reader()?;
        let entries = |tree: Option<TreeId>| tree.map_or(Ok(vec![]), |tree| reader.entries(tree));
        let mut pending = vec![(Some(from.root()), Some(to.root()))];
        while let Some((old, new)) = pending.pop() {
            let pairs = entries(old)?.into_iter().merge_join_by(entries(new)?, |old, new| old.name.cmp(&new.name));
            for (old, new) in pairs.map(EitherOrBoth::left_and_right) {
                if matches!(new, Some(Entry { kind: Kind::Omitted(_), .. })) {
                    continue;
                }
                match (old.as_ref().filter(is_leaf), new.as_ref().filter(is_leaf)) {
                    (Some(old), Some(new)) => {
                        changes.modified += u64::from(old.kind != new.kind || old.mode != new.mode)
                    }
                    (Some(_), None) => changes.deleted += 1,
                    (None, Some(_)) => changes.added += 1,
                    (None, None) => {}
                }
                let subtrees = (old.and_then(subtree), new.and_then(subtree));
                if subtrees.0 != subtrees.1 {
                    pending.push(subtrees);
                }
            }
        }
        Ok(changes)
    }
}

fn is_leaf(entry: &&Entry) -> bool {
    matches!(entry.kind, Kind::File(_) | Kind::Symlink(_))
}

fn subtree(entry: Entry) -> Option<TreeId> {
    match entry.kind {
        Kind::Directory(tree) => Some(tree),
        Kind::File(_) | Kind::Symlink(_) | Kind::Omitted(_) => None,
    }
}
