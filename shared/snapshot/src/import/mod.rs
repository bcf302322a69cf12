//! Saving a tar archive as a snapshot, as it streams in. Nothing is unpacked, so no path in it ever reaches a disk.

mod archive;
mod outline;
mod pax;

use std::collections::HashSet;
use std::io::Read;

use self::archive::{Archive, Body};
use self::outline::Outline;
use crate::error::Error;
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
        options.progress.check()?;
        let catalog = Catalog::load(self)?;
        let packer = Packer::new(&catalog).with_floor(floor);
        let pool = workers::pool(&options.limits)?;
        let ingest = Ingest { packer: &packer, pool: Some(&pool) };
        let quota = Quota::new(options.limits);
        let mut archive = Archive::new(archive, options.progress);
        let mut outline = Outline::new(&quota);
        let (mut read_bytes, mut excluded) = (0, HashSet::new());

        while let Some(member) = archive.next()? {
            options.progress.advance(1, 0)?;
            let exclusions = options.scope.exclusions;
            if let Some(path) =
                exclusions.and_then(|it| it.first_excluded(&member.path, matches!(member.body, Body::Directory)))
            {
                if let Body::File(size) = member.body {
                    skip(&mut archive, size, options)?;
                }
                if excluded.insert(path.clone()) {
                    outline.add_leaf(&path, Default::default(), Kind::Omitted(OmissionReason::Excluded))?;
                }
                continue;
            }
            match member.body {
                // Its bytes came with a member that was passed over.
                Body::HardLink(target) if exclusions.is_some_and(|it| it.first_excluded(&target, false).is_some()) => {
                    outline.add_leaf(&member.path, Default::default(), Kind::Omitted(OmissionReason::Unreadable))?;
                }
                Body::Directory => outline.add_directory(&member.path, member.metadata)?,
                Body::HardLink(target) => outline.add_hard_link(&member.path, target)?,
                Body::Symlink(text) => outline.add_leaf(&member.path, member.metadata, Kind::Symlink(text))?,
                Body::Omitted(reason) => outline.add_leaf(&member.path, Default::default(), Kind::Omitted(reason))?,
                Body::File(size) => {
                    quota.charge_bytes(size, || member.path.clone())?;
                    let content = ingest.store(size, |buffer: &mut [u8], _| {
                        archive.read(buffer)?;
                        options.progress.advance(0, buffer.len() as u64).map(|()| buffer.len())
                    })?;
                    read_bytes += size;
                    outline.add_leaf(&member.path, member.metadata, Kind::File(content))?;
                }
            }
        }
        let (tree, tally) = outline.store(&packer, options.progress)?;
        Ok(tally.into_saved(tree, read_bytes, packer.finish()?))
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
