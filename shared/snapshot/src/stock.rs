//! Comparing a repository with a list of its snapshots that is out of date.
//!
//! Nothing in the store names a snapshot, so one is recognised as a whole tree that no other tree contains.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use crate::error::Error;
use crate::id::{PackId, SnapshotId, TreeId};
use crate::reader::Reader;
use crate::saved::Saved;
use crate::storage::Repository;
use crate::tree::{self, Kind};

pub struct Stock {
    /// Whole snapshots that are not on the list, in the order in which their packs were written. One may be a mere
    /// directory, of a save that died or of a snapshot that is partly collected.
    pub found: Vec<Saved>,
    /// Those on the list that lack a blob.
    pub missing: HashSet<SnapshotId>,
}

impl Repository {
    /// It looks for snapshots in every pack but the `old` ones, and so reads all of those.
    pub fn take_stock(&self, known: &HashSet<SnapshotId>, old: &HashSet<PackId>) -> Result<Stock, Error> {
        let reader = self.reader()?;
        let new = self.new_trees(&reader, old)?;
        let mut pending: Vec<_> = known.iter().map(|id| id.root()).chain(new.iter().copied()).collect();
        let (mut entered, mut parents, mut broken) = (HashSet::new(), HashMap::<_, Vec<_>>::new(), Vec::new());
        while let Some(tree) = pending.pop() {
            if !entered.insert(tree) {
                continue;
            }
            match subtrees(&reader, tree) {
                Ok(below) => {
                    below.iter().for_each(|child| parents.entry(*child).or_default().push(tree));
                    pending.extend(below);
                }
                Err(Error::MissingBlob { .. } | Error::MalformedBlob { .. }) => broken.push(tree),
                Err(error) => return Err(error),
            }
        }
        let mut missing = HashSet::new();
        while let Some(tree) = broken.pop() {
            if missing.insert(SnapshotId(tree)) {
                broken.extend(parents.get(&tree).into_iter().flatten());
            }
        }
        let tops = new.into_iter().filter(|tree| !parents.contains_key(tree)).map(SnapshotId);
        let found = tops.filter(|id| !known.contains(id) && !missing.contains(id));
        let found = found.map(|id| reader.select(id, &[PathBuf::new()])).collect::<Result<_, _>>()?;
        Ok(Stock { found, missing: &missing & known })
    }

    /// Every blob outside the old packs that reads as a directory with something in it.
    fn new_trees(&self, reader: &Reader, old: &HashSet<PackId>) -> Result<Vec<TreeId>, Error> {
        let written: HashMap<_, _> = self.list()?.into_iter().map(|pack| (pack.id, pack.written)).collect();
        let catalog = &reader.catalog;
        let pack_of = |block| catalog.packs()[catalog.pack_of(block)];
        let mut blobs: Vec<_> = catalog.blobs().iter().filter(|blob| !old.contains(&pack_of(blob.block))).collect();
        // In stored order, each block is fetched once.
        blobs.sort_by_cached_key(|blob| (written.get(&pack_of(blob.block)), **blob));
        let mut trees = Vec::new();
        for blob in blobs {
            if tree::decode(&reader.blob(*blob)?).is_some_and(|entries| !entries.is_empty()) {
                trees.push(TreeId(blob.id));
            }
        }
        Ok(trees)
    }
}

/// A tree's directories, if all its own files are there.
fn subtrees(reader: &Reader, tree: TreeId) -> Result<Vec<TreeId>, Error> {
    let mut below = Vec::new();
    for entry in reader.entries(tree)? {
        match entry.kind {
            Kind::Directory(tree) => below.push(tree),
            Kind::File(content) => {
                reader.blobs_of(&content)?.into_iter().try_for_each(|id| reader.catalog.require(id).map(drop))?;
            }
            Kind::Symlink(_) | Kind::Omitted(_) => {}
        }
    }
    Ok(below)
}
