//! Saving one regular file: from the stat cache if it can vouch for it, otherwise by reading it.
//!
//! A file is read up to the length that it had when it was opened, so one that keeps growing cannot hold a save up.

use std::ffi::OsStr;
use std::fs::File;
use std::sync::atomic::Ordering::Relaxed;

use rayon::prelude::*;
use rustix::fs::{FileType, Mode, OFlags};

use super::{Directory, Miss, Save};
use crate::content::{self, Chunk, Content, Cut, Layout, MAX_CHUNK};
use crate::disk::{self, Status};
use crate::error::Error;
use crate::stat_cache::{self, Fingerprint};
use crate::storage::{Class, encode};
use crate::tree::Kind;
use crate::workers::lock;

/// How much of a large file is in memory at once. Its chunks are hashed and compressed in parallel.
const WINDOW: usize = 4 * MAX_CHUNK;

/// If the file has just been replaced by a pipe or a terminal, opening it must neither block nor have an effect.
const READ: OFlags =
    OFlags::RDONLY.union(OFlags::NOFOLLOW).union(OFlags::NONBLOCK).union(OFlags::NOCTTY).union(OFlags::CLOEXEC);

/// Fills as much of a buffer as it can from an offset in the file, and returns how much that was.
trait Source: Fn(&mut [u8], u64) -> Result<usize, Error> {}
impl<F: Fn(&mut [u8], u64) -> Result<usize, Error>> Source for F {}

impl Save<'_> {
    pub(super) fn file(&self, parent: &Directory, name: &OsStr, status: Status) -> Result<(Status, Kind), Miss> {
        let fingerprint = Fingerprint::of(&parent.path, name, &status);
        if let Some(content) = self.known.get(fingerprint)
            && self.rely_on(&content)?
        {
            self.quota.charge_bytes(content.size, || parent.path.join(name))?;
            self.advance(0, content.size)?;
            lock(&self.records).push((fingerprint, content));
            return Ok((status, Kind::File(content)));
        }

        let miss = |errno| self.miss(parent, name, errno);
        let file = File::from(rustix::fs::openat(&parent.fd, name, READ, Mode::empty()).map_err(miss)?);
        let status = Status::of(&file).map_err(miss)?;
        if status.file_type != FileType::RegularFile {
            return Err(Miss::Replaced);
        }
        self.quota.charge_bytes(status.size, || parent.path.join(name))?;
        self.survey.before_reading(status.size, self.root, self.options)?;

        let source = |buffer: &mut [u8], offset| {
            let read = disk::read_at_most(&file, buffer, offset)
                .map_err(|cause| Error::io("read", self.full_path(&parent.path, name), cause))?;
            self.read_bytes.fetch_add(read as u64, Relaxed);
            self.advance(0, read as u64).map(|()| read)
        };
        let content = match usize::try_from(status.size) {
            Ok(size @ ..=MAX_CHUNK) => self.store_whole(size, source)?,
            Ok(_) | Err(_) => self.store_chunked(status.size, source)?,
        };
        // A change during the read gave the file a later ctime, so this record would never match again.
        if self.options.stat_cache.is_some() && stat_cache::has_settled(status.ctime, self.started) {
            lock(&self.records).push((Fingerprint::of(&parent.path, name, &status), content));
        }
        Ok((status, Kind::File(content)))
    }

    /// Relies on the blobs of a remembered file, if the repository still has every one.
    fn rely_on(&self, content: &Content) -> Result<bool, Error> {
        let catalog = &self.reader.catalog;
        if matches!(content.layout, Layout::Chunked(list) if catalog.find(list).is_none()) {
            return Ok(false);
        }
        let found: Option<Vec<_>> = self.reader.blobs_of(content)?.into_iter().map(|id| catalog.find(id)).collect();
        found.iter().flatten().for_each(|blob| self.packer.rely_on(*blob));
        Ok(found.is_some())
    }

    fn store_whole(&self, size: usize, source: impl Source) -> Result<Content, Error> {
        let mut bytes = vec![0; size];
        let read = source(&mut bytes, 0)?;
        let layout =
            if read == 0 { Layout::Empty } else { Layout::Whole(self.packer.put(Class::Data, &bytes[..read])?) };
        Ok(Content { size: read as u64, layout })
    }

    fn store_chunked(&self, size: u64, source: impl Source) -> Result<Content, Error> {
        let mut window = vec![0; size.min(WINDOW as u64) as usize];
        let mut chunks = Vec::new();
        let (mut offset, mut carried) = (0, 0);
        loop {
            let wanted = (size - offset).min((window.len() - carried) as u64) as usize;
            let read = source(&mut window[carried..carried + wanted], offset)?;
            offset += read as u64;
            let (filled, ends_file) = (carried + read, read < wanted || offset == size);

            let (cuts, covered) = content::cut(&window[..filled], ends_file);
            for chunk in cuts.into_par_iter().map(|cut| self.store_cut(cut)).collect::<Result<Vec<_>, _>>()? {
                content::append(&mut chunks, chunk);
            }
            if ends_file {
                let list = self.packer.put(Class::Structure, &encode(&chunks))?;
                return Ok(Content { size: offset, layout: Layout::Chunked(list) });
            }
            window.copy_within(covered..filled, 0);
            carried = filled - covered;
        }
    }

    fn store_cut(&self, cut: Cut) -> Result<Chunk, Error> {
        Ok(match cut {
            Cut::Hole(length) => Chunk { length: length as u64, blob: None },
            Cut::Data(bytes) => Chunk { length: bytes.len() as u64, blob: Some(self.packer.put(Class::Data, bytes)?) },
        })
    }
}
