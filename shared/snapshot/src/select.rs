//! Making a snapshot of part of another. Only the trees above the chosen paths are new; all else is shared.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Component, Path, PathBuf};

use crate::error::Error;
use crate::id::{BlobId, SnapshotId, TreeId};
use crate::reader::Reader;
use crate::saved::{Saved, Tally};
use crate::storage::{Packer, Repository};
use crate::tree::Kind;

impl Repository {
    /// The account of a snapshot that is stored already, with the packs that it relies on now.
    pub fn account_for(&self, snapshot: SnapshotId) -> Result<Saved, Error> {
        self.select(snapshot, &[PathBuf::new()])
    }

    /// Saves a snapshot of only `paths`, each with all that is below it, and of the directories above them.
    ///
    /// Paths are relative to the root. One that `from` does not have selects nothing. No file data is read.
    pub fn select(&self, from: SnapshotId, paths: &[PathBuf]) -> Result<Saved, Error> {
        self.reader()?.select(from, paths)
    }
}

impl Reader {
    pub(crate) fn select(&self, from: SnapshotId, paths: &[PathBuf]) -> Result<Saved, Error> {
        let paths: Vec<Vec<&OsStr>> = paths.iter().map(|path| components(path)).collect::<Result<_, _>>()?;
        let mut selection = Selection { reader: self, packer: Packer::new(&self.catalog), tally: Tally::default() };
        let tree = match selection.prune(from.root(), Path::new(""), paths.iter().map(Vec::as_slice).collect())? {
            Some(tree) => tree,
            None => selection.packer.put_tree(&[])?,
        };
        Ok(selection.tally.into_saved(tree, 0, selection.packer.finish()?))
    }
}

fn components(path: &Path) -> Result<Vec<&OsStr>, Error> {
    let names = path.components().filter_map(|component| match component {
        Component::Normal(name) => Some(Ok(name)),
        Component::CurDir => None,
        Component::RootDir | Component::ParentDir | Component::Prefix(_) => {
            Some(Err(Error::InvalidPath { path: path.to_owned() }))
        }
    });
    names.collect()
}

struct Selection<'a> {
    reader: &'a Reader,
    packer: Packer<'a>,
    tally: Tally,
}

impl Selection<'_> {
    /// The part of `tree` that `wanted` selects, or `None` if that is nothing. `wanted` is relative to `directory`.
    fn prune(&mut self, tree: TreeId, directory: &Path, wanted: Vec<&[&OsStr]>) -> Result<Option<TreeId>, Error> {
        let mut by_name: BTreeMap<&OsStr, Vec<&[&OsStr]>> = BTreeMap::new();
        for path in wanted {
            let Some((name, rest)) = path.split_first() else {
                return self.keep_subtree(tree, directory).map(|()| Some(tree));
            };
            by_name.entry(name).or_default().push(rest);
        }

        let mut kept = Vec::new();
        for mut entry in self.reader.entries(tree)? {
            let Some(below) = by_name.remove(entry.name.as_os_str()) else { continue };
            match &mut entry.kind {
                Kind::Directory(subtree) => match self.prune(*subtree, &directory.join(&entry.name), below)? {
                    Some(pruned) => *subtree = pruned,
                    None => continue,
                },
                Kind::File(_) | Kind::Symlink(_) if below.iter().all(|rest| !rest.is_empty()) => continue,
                Kind::File(content) => self.rely_on(self.reader.blobs_of(content)?)?,
                // An omission is kept even for a path below it, since it explains why that path is missing.
                Kind::Symlink(_) | Kind::Omitted(_) => {}
            }
            self.tally.count(directory, &entry);
            kept.push(entry);
        }
        if kept.is_empty() { Ok(None) } else { self.packer.put_tree(&kept).map(Some) }
    }

    fn keep_subtree(&mut self, tree: TreeId, directory: &Path) -> Result<(), Error> {
        self.rely_on([tree.0])?;
        let mut walk = self.reader.walk(tree)?;
        while let Some(entry) = walk.next()? {
            match &entry.kind {
                Kind::File(content) => self.rely_on(self.reader.blobs_of(content)?)?,
                Kind::Directory(subtree) => self.rely_on([subtree.0])?,
                Kind::Symlink(_) | Kind::Omitted(_) => {}
            }
            self.tally.count(&directory.join(walk.directory()), &entry);
        }
        Ok(())
    }

    fn rely_on(&self, blobs: impl IntoIterator<Item = BlobId>) -> Result<(), Error> {
        blobs.into_iter().try_for_each(|id| self.reader.catalog.require(id).map(|blob| self.packer.rely_on(blob)))
    }
}
