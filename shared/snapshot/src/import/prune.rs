//! Applying the `.belayignore` files that an archive brings along. They may come after what they name, or be hard
//! links, so this can only be done once it is stored.

use std::path::Path;

use crate::error::Error;
use crate::exclusions::Exclusions;
use crate::id::{SnapshotId, TreeId};
use crate::options::{Options, Progress};
use crate::reader::Reader;
use crate::saved::Saved;
use crate::storage::{Packer, Repository};
use crate::tree::{Entry, Kind, OmissionReason};
use crate::workers;

impl Repository {
    pub(super) fn prune(&self, whole: Saved, exclusions: &Exclusions, options: &Options) -> Result<Saved, Error> {
        let reader = self.reader()?;
        let packer = Packer::new(&reader.catalog);
        let pruner = Pruner { reader: &reader, packer: &packer, exclusions, progress: options.progress };
        let tree = workers::run(&options.limits, || pruner.directory(Path::new(""), whole.id.root()))?;
        if tree == whole.id.root() {
            return Ok(whole);
        }
        let stored_bytes = whole.stored_bytes + packer.finish()?.stored_bytes;
        drop(reader);
        Ok(Saved { stored_bytes, read_bytes: whole.read_bytes, ..self.account_for(SnapshotId(tree))? })
    }
}

struct Pruner<'a> {
    reader: &'a Reader,
    packer: &'a Packer<'a>,
    exclusions: &'a Exclusions,
    progress: &'a Progress,
}

impl Pruner<'_> {
    fn directory(&self, path: &Path, tree: TreeId) -> Result<TreeId, Error> {
        self.progress.check()?;
        let mut entries = self.reader.entries(tree)?;
        self.exclusions.enter_stored(self.reader, path, &entries)?;
        for entry in &mut entries {
            if self.exclusions.excludes(path, &entry.name, entry.subtree().is_some()) {
                *entry = Entry::omitted(entry.name.clone(), OmissionReason::Excluded);
            } else if let Kind::Directory(below) = &mut entry.kind {
                *below = self.directory(&path.join(&entry.name), *below)?;
            }
        }
        self.packer.put_tree(&entries)
    }
}
