//! Storing the bytes of one file, wherever they come from. Equal bytes give equal contents.

use rayon::ThreadPool;
use rayon::prelude::*;

use crate::content::{self, Chunk, Content, Cut, Layout, MAX_CHUNK, MIN_CHUNK};
use crate::disk::is_zero;
use crate::error::Error;
use crate::storage::{Class, Packer, encode};

/// How much of a large file is in memory at once. Its chunks are hashed and compressed in parallel.
const WINDOW: usize = 4 * MAX_CHUNK;

/// A file's bytes. They are read in order, and only a hole is ever passed over.
pub(crate) trait Source {
    /// Fills as much of a buffer as it can from an offset in the file, and returns how much that was.
    fn read(&mut self, buffer: &mut [u8], offset: u64) -> Result<usize, Error>;

    /// How many bytes from `offset` on are known to be zeros without reading them.
    fn hole_at(&self, offset: u64) -> u64;
}

pub(crate) struct Ingest<'a> {
    pub packer: &'a Packer<'a>,
    /// The operation's workers, if the caller is not one of them.
    pub pool: Option<&'a ThreadPool>,
}

impl Ingest<'_> {
    /// Stores the first `size` bytes of `source`, or all of them if it has fewer.
    pub fn store(&self, size: u64, source: impl Source) -> Result<Content, Error> {
        match usize::try_from(size) {
            Ok(size @ ..=MAX_CHUNK) => self.store_whole(size, source),
            Ok(_) | Err(_) => self.store_chunked(size, source),
        }
    }

    fn store_whole(&self, size: usize, mut source: impl Source) -> Result<Content, Error> {
        let mut bytes = vec![0; size];
        let read = source.read(&mut bytes, 0)?;
        let layout =
            if read == 0 { Layout::Empty } else { Layout::Whole(self.packer.put(Class::Data, &bytes[..read])?) };
        Ok(Content { size: read as u64, layout })
    }

    fn store_chunked(&self, size: u64, mut source: impl Source) -> Result<Content, Error> {
        let mut window = vec![0; size.min(WINDOW as u64) as usize];
        let mut chunks = Vec::new();
        let (mut offset, mut carried) = (0, 0);
        loop {
            // This passes over just the zeros that cutting would make a hole of, so the content is the same either way.
            if is_zero(&window[..carried]) {
                let zeros = carried as u64 + source.hole_at(offset).min(size - offset);
                let length = zeros - zeros % MIN_CHUNK as u64;
                if length > carried as u64 {
                    content::append(&mut chunks, Chunk { length, blob: None });
                    (offset, carried) = (offset + (length - carried as u64), 0);
                }
            }
            let wanted = (size - offset).min((window.len() - carried) as u64) as usize;
            let read = source.read(&mut window[carried..carried + wanted], offset)?;
            offset += read as u64;
            let (filled, ends_file) = (carried + read, read < wanted || offset == size);

            let (cuts, covered) = content::cut(&window[..filled], ends_file);
            for chunk in self.store_cuts(cuts)? {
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

    fn store_cuts(&self, cuts: Vec<Cut>) -> Result<Vec<Chunk>, Error> {
        let store = || cuts.into_par_iter().map(|cut| self.store_cut(cut)).collect();
        match self.pool {
            Some(pool) => pool.install(store),
            None => store(),
        }
    }

    fn store_cut(&self, cut: Cut) -> Result<Chunk, Error> {
        Ok(match cut {
            Cut::Hole(length) => Chunk { length: length as u64, blob: None },
            Cut::Data(bytes) => Chunk { length: bytes.len() as u64, blob: Some(self.packer.put(Class::Data, bytes)?) },
        })
    }
}
