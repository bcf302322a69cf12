//! The two sides of a copy-back as a merge of files may see them.
//!
//! No `.git` is merged as files, since that would bring a run's config and hooks back. And a directory that the run
//! deleted must stay where the host has a repository or an excluded path below it, while all else in it goes.

use std::path::{Path, PathBuf};

use crate::error::Error;
use crate::id::{SnapshotId, TreeId};
use crate::options::Limits;
use crate::reader::Reader;
use crate::saved::{Saved, Tally};
use crate::storage::{Packer, Repository};
use crate::tree::{Entry, GIT, Kind, OmissionReason};
use crate::workers;

pub struct Sides {
    pub base: SnapshotId,
    pub run: SnapshotId,
    /// The directories whose `.git` the run added, changed or deleted, in order.
    pub repositories: Vec<PathBuf>,
    /// Those of the two snapshots that are new. They rely on the originals' packs too, and their entries are not counted.
    pub made: Vec<Saved>,
}

impl Repository {
    /// It reads only the directories that differ, and no file data.
    pub fn sides(&self, base: SnapshotId, run: SnapshotId, limits: &Limits) -> Result<Sides, Error> {
        let reader = self.reader()?;
        let mut split = Split { reader: &reader, packer: Packer::new(&reader.catalog), repositories: Vec::new() };
        let trees = workers::run(limits, || split.directory(Path::new(""), Some(base.root()), Some(run.root())))?;
        let [new_base, new_run] = [trees.0.unwrap_or(base.root()), trees.1.unwrap_or(run.root())].map(SnapshotId);
        let (mut made, repositories) = (Vec::new(), split.repositories);
        if (new_base, new_run) != (base, run) {
            let saved = Tally::default().into_saved(new_base.root(), 0, split.packer.finish()?);
            made = vec![Saved { id: new_run, ..saved.clone() }, saved];
        }
        Ok(Sides { base: new_base, run: new_run, repositories, made })
    }
}

struct Split<'a> {
    reader: &'a Reader,
    packer: Packer<'a>,
    repositories: Vec<PathBuf>,
}

impl Split<'_> {
    /// The two trees for a merge. The run has one also if it had none and something must stay.
    fn directory(
        &mut self,
        path: &Path,
        base: Option<TreeId>,
        run: Option<TreeId>,
    ) -> Result<(Option<TreeId>, Option<TreeId>), Error> {
        if base == run {
            return Ok((base, run));
        }
        let pairs = self.reader.pair_up(base, run)?;
        let (mut bases, mut runs, mut is_changed) = (Vec::new(), Vec::new(), (false, false));
        for (old, new) in pairs {
            let (for_base, for_run) = self.entry(path, old.as_ref(), new.as_ref())?;
            is_changed = (is_changed.0 || for_base != old, is_changed.1 || for_run != new);
            bases.extend(for_base);
            runs.extend(for_run);
        }
        let store = |entries: &[Entry], is_changed, original| {
            if is_changed { self.packer.put_tree(entries).map(Some) } else { Ok(original) }
        };
        Ok((store(&bases, is_changed.0, base)?, store(&runs, is_changed.1, run)?))
    }

    fn entry(
        &mut self,
        directory: &Path,
        base: Option<&Entry>,
        run: Option<&Entry>,
    ) -> Result<(Option<Entry>, Option<Entry>), Error> {
        let Some(either) = run.or(base) else { return Ok((None, None)) };
        // Some tools leave an empty file of that name, which is no repository and leads to none.
        let is_git =
            |entry: &Entry| entry.name == GIT && !matches!(entry.kind, Kind::File(content) if content.size() == 0);
        if base.is_some_and(is_git) || run.is_some_and(is_git) {
            let given = base.filter(|base| !matches!(base.kind, Kind::Omitted(_)));
            if given.map(|it| &it.kind) != run.map(|it| &it.kind) {
                self.repositories.push(directory.to_owned());
            }
            let stays = base.map(|base| Entry::omitted(base.name.clone(), OmissionReason::Excluded));
            return Ok((stays.clone(), stays));
        }
        if run.is_none() && either.kind == Kind::Omitted(OmissionReason::Excluded) {
            return Ok((base.cloned(), base.cloned()));
        }
        let trees = [base, run].map(|side| side.and_then(Entry::subtree));
        let (base_tree, run_tree) = self.directory(&directory.join(&either.name), trees[0], trees[1])?;
        let with = |entry: &Entry, tree: Option<TreeId>| match tree.filter(|_| entry.subtree().is_some()) {
            Some(tree) => Entry { kind: Kind::Directory(tree), ..entry.clone() },
            None => entry.clone(),
        };
        Ok((
            base.map(|base| with(base, base_tree)),
            run.or(base.filter(|_| run_tree.is_some())).map(|run| with(run, run_tree)),
        ))
    }
}
