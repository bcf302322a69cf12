//! Saving a tar archive as a snapshot, as it streams in. Nothing is unpacked, so no path in it ever reaches a disk.

mod archive;
mod outline;
mod pax;
mod prune;
mod sparse;

use std::collections::HashSet;
use std::io::Read;
use std::path::Path;

use self::archive::{Archive, Body};
use self::outline::Outline;
use self::sparse::Expanded;
use crate::error::Error;
use crate::exclusions::Exclusions;
use crate::ingest::Ingest;
use crate::options::{Options, Quota};
use crate::saved::Saved;
use crate::storage::{Catalog, Packer, Repository};
use crate::tree::{Kind, OmissionReason};
use crate::workers;

impl Repository {
    /// Saves what a ustar, pax or GNU tar archive holds. When it returns, the snapshot is durable.
    ///
    /// It reads `archive` to its end. One that stops before its end-of-archive marker is an error, and not a permanent
    /// one. Named pipes and devices become omissions.
    pub fn import_tar(&self, archive: impl Read, options: &Options) -> Result<Saved, Error> {
        self.import_above(None, archive, options)
    }

    /// Like [`import_tar`](Self::import_tar), but keeps the free-space floor as [`checkpoint`](Self::checkpoint) does.
    pub fn import_checkpoint(&self, archive: impl Read, options: &Options) -> Result<Saved, Error> {
        self.import_above(Some(options.limits.free_space_floor), archive, options)
    }

    fn import_above(&self, floor: Option<u64>, archive: impl Read, options: &Options) -> Result<Saved, Error> {
        let (saved, has_ignore_file) = self.store_members(floor, archive, options)?;
        match options.scope.exclusions {
            Some(exclusions) if has_ignore_file && !exclusions.is_frozen() => self.prune(saved, exclusions, options),
            Some(_) | None => Ok(saved),
        }
    }

    /// Also says whether a `.belayignore` was among them.
    fn store_members(&self, floor: Option<u64>, archive: impl Read, options: &Options) -> Result<(Saved, bool), Error> {
        options.progress.check()?;
        let catalog = Catalog::load(self)?;
        let packer = Packer::new(&catalog).with_floor(floor);
        let pool = workers::pool(&options.limits)?;
        let ingest = Ingest { packer: &packer, pool: Some(&pool) };
        let quota = Quota::new(options.limits);
        let mut archive = Archive::new(archive, options.progress);
        let mut outline = Outline::new(&quota);
        let (mut read_bytes, mut excluded, mut has_ignore_file) = (0, HashSet::new(), false);
        let first_excluded = |path: &Path, is_directory| {
            options.scope.exclusions?.first_excluded(path, is_directory, options.limits.max_depth())
        };

        while let Some(member) = archive.next()? {
            options.progress.advance(1, 0)?;
            has_ignore_file |= member.path.ends_with(Exclusions::FILE);
            if let Some(path) = first_excluded(&member.path, matches!(member.body, Body::Directory)) {
                if let Body::File(map) = member.body {
                    skip(&mut archive, map.stored, options)?;
                }
                if excluded.insert(path.clone()) {
                    outline.add_leaf(&path, Default::default(), Kind::Omitted(OmissionReason::Excluded))?;
                }
                continue;
            }
            match member.body {
                // Its bytes came with a member that was passed over.
                Body::HardLink(target) if first_excluded(&target, false).is_some() => {
                    outline.add_leaf(&member.path, Default::default(), Kind::Omitted(OmissionReason::Unreadable))?;
                }
                Body::Directory => outline.add_directory(&member.path, member.metadata)?,
                Body::HardLink(target) => outline.add_hard_link(&member.path, target)?,
                Body::Symlink(text) => outline.add_leaf(&member.path, member.metadata, Kind::Symlink(text))?,
                Body::Omitted(reason) => outline.add_leaf(&member.path, Default::default(), Kind::Omitted(reason))?,
                Body::File(map) => {
                    quota.charge_bytes(map.size, || member.path.clone())?;
                    let content = ingest.store(map.size, Expanded::new(&mut archive, &map, options.progress))?;
                    read_bytes += map.size;
                    outline.add_leaf(&member.path, member.metadata, Kind::File(content))?;
                }
            }
        }
        let (tree, tally) = outline.store(&packer, options.progress)?;
        Ok((tally.into_saved(tree, read_bytes, packer.finish()?), has_ignore_file))
    }
}

fn skip(archive: &mut Archive<impl Read>, mut size: u64, options: &Options) -> Result<(), Error> {
    let mut buffer = vec![0; size.min(64 << 10) as usize];
    while size > 0 {
        let part = size.min(buffer.len() as u64);
        archive.read(&mut buffer[..part as usize])?;
        options.progress.advance(0, part)?;
        size -= part;
    }
    Ok(())
}
