//! What differs between two snapshots. Equal subtrees are skipped unread, an omission is no deletion, and a `.git` is not
//! looked into.

use std::path::PathBuf;

use itertools::{EitherOrBoth, Itertools};

use crate::error::Error;
use crate::id::{SnapshotId, TreeId};
use crate::reader::Reader;
use crate::storage::Repository;
use crate::tree::{Entry, GIT, Kind};

/// The numbers of files and links that differ between two snapshots. Directories are not counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Changes {
    pub added: u64,
    /// Those whose bytes, link text, kind or mode changed. A new mtime alone is no change.
    pub modified: u64,
    pub deleted: u64,
}

/// One of those. It has at least one side.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    pub path: PathBuf,
    pub old: Option<Entry>,
    pub new: Option<Entry>,
}

impl Repository {
    /// Counts the changes that lead from one snapshot to another. It reads no file data.
    pub fn changes(&self, from: SnapshotId, to: SnapshotId) -> Result<Changes, Error> {
        let mut changes = Changes::default();
        if from != to {
            self.reader()?.diff(from, to, |Change { old, new, .. }| {
                *if old.is_none() {
                    &mut changes.added
                } else if new.is_none() {
                    &mut changes.deleted
                } else {
                    &mut changes.modified
                } += 1;
                Ok::<_, Error>(())
            })?;
        }
        Ok(changes)
    }
}

impl Reader {
    /// Shows `visit` each change, in the order of paths.
    pub fn diff<E: From<Error>>(
        &self,
        from: SnapshotId,
        to: SnapshotId,
        mut visit: impl FnMut(Change) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut levels = vec![(PathBuf::new(), self.pair_up(Some(from.root()), Some(to.root()))?.into_iter())];
        while let Some((directory, pairs)) = levels.last_mut() {
            let Some((old, new)) = pairs.next() else {
                levels.pop();
                continue;
            };
            let Some(name) = new.as_ref().or(old.as_ref()).map(|entry| &entry.name) else { continue };
            if old == new || name == GIT || matches!(new, Some(Entry { kind: Kind::Omitted(_), .. })) {
                continue;
            }
            let (path, subtrees) =
                (directory.join(name), [&old, &new].map(|side| side.as_ref().and_then(Entry::subtree)));
            let [old, new] =
                [old, new].map(|side| side.filter(|it| matches!(it.kind, Kind::File(_) | Kind::Symlink(_))));
            if old.as_ref().map(|it| (&it.kind, it.mode)) != new.as_ref().map(|it| (&it.kind, it.mode)) {
                visit(Change { path: path.clone(), old, new })?;
            }
            if subtrees[0] != subtrees[1] {
                levels.push((path, self.pair_up(subtrees[0], subtrees[1])?.into_iter()));
            }
        }
        Ok(())
    }

    /// The entries of two directories, by name. A missing one counts as empty.
    pub(crate) fn pair_up(&self, old: Option<TreeId>, new: Option<TreeId>) -> Result<Vec<Pair>, Error> {
        let entries = |tree: Option<TreeId>| tree.map_or(Ok(vec![]), |tree| self.entries(tree));
        let pairs = entries(old)?.into_iter().merge_join_by(entries(new)?, |old, new| old.name.cmp(&new.name));
        Ok(pairs.map(EitherOrBoth::left_and_right).collect())
    }
}

pub(crate) type Pair = (Option<Entry>, Option<Entry>);
