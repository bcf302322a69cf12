//! Where each blob of a repository is, according to the packs' own indexes at one moment.
//!
//! A pack whose index cannot be verified counts as absent: a save stores its blobs again, and a read that needs one
//! of them names the pack.

use std::collections::HashSet;
use std::sync::Arc;

use bytes::Bytes;
use futures::future::join_all;
use futures::{StreamExt, stream};
use parking_lot::Mutex;

use super::pack::{Index, Rejection};
use super::{Listed, Repository};
use crate::error::{Defect, Error};
use crate::id::{BlobId, PackId};

const CONCURRENT_READS: usize = 16;
const LISTINGS: usize = 4;

/// A block's position in one catalog. The blocks of a pack are numbered in a row.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BlockNumber(u32);

/// Where a blob lies within a decompressed block.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Location {
    pub block: BlockNumber,
    offset: u32,
    pub length: u32,
    pub id: BlobId,
}

/// Where a block lies within a pack.
struct Extent {
    pack: usize,
    offset: u64,
    stored_length: u32,
    length: u32,
}

pub struct Catalog {
    repository: Repository,
    packs: Vec<PackId>,
    blocks: Vec<Extent>,
    /// Sorted by id. That takes half the memory of a hash table.
    blobs: Vec<Location>,
    /// Those that another pack holds too.
    duplicated: Vec<Location>,
    rejected: Vec<(PackId, Rejection)>,
    /// A later catalog, once collection has moved something that this one had.
    successor: Mutex<Option<Arc<Catalog>>>,
}

impl Catalog {
    pub fn load(repository: &Repository) -> Result<Self, Error> {
        let mut catalog = Self {
            repository: repository.clone(),
            packs: vec![],
            blocks: vec![],
            blobs: vec![],
            duplicated: vec![],
            rejected: vec![],
            successor: Mutex::default(),
        };
        repository.runtime.block_on(catalog.add_listed_packs(repository))?;
        // Writers that raced may each have stored a blob. Every catalog of the same packs picks the same copy.
        catalog.blobs.sort_unstable_by(|a, b| a.id.cmp(&b.id).then(a.block.cmp(&b.block)));
        let copies = catalog.blobs.chunk_by(|a, b| a.id == b.id);
        catalog.duplicated = copies.filter(|copies| copies.len() > 1).map(|copies| copies[0]).collect();
        catalog.duplicated.sort_unstable();
        catalog.blobs.dedup_by_key(|blob| blob.id);
        catalog.blobs.shrink_to_fit();
        Ok(catalog)
    }

    async fn add_listed_packs(&mut self, repository: &Repository) -> Result<(), Error> {
        // Collection writes a new pack before it deletes the old, so a second listing shows any that the first raced with.
        let mut seen = HashSet::new();
        for _ in 0..LISTINGS {
            let mut new = repository.listed().await?;
            new.retain(|pack| seen.insert(pack.id));
            if new.is_empty() {
                break;
            }
            self.add_packs(repository, new).await?;
        }
        Ok(())
    }

    async fn add_packs(&mut self, repository: &Repository, packs: Vec<Listed>) -> Result<(), Error> {
        let mut indexes = stream::iter(packs)
            .map(async |pack: Listed| (pack.id, repository.index(pack).await))
            .buffered(CONCURRENT_READS);
        while let Some((pack, read)) = indexes.next().await {
            match read {
                Ok(Ok(index)) => self.add(pack, &index),
                Ok(Err(rejection)) => {
                    tracing::warn!(error = %rejection.into_error(pack), packs = %repository.packs, "ignoring a pack");
                    self.rejected.push((pack, rejection));
                }
                // It was deleted after the listing.
                Err(error) if error.is_gone() => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn add(&mut self, pack: PackId, index: &Index) {
        let mut offset = 0;
        for entry in &index.blocks {
            let block = BlockNumber(self.blocks.len() as u32);
            let mut filled = 0;
            for &(id, length) in &entry.blobs {
                self.blobs.push(Location { block, offset: filled, length, id });
                filled += length;
            }
            let stored_length = entry.stored_length;
            self.blocks.push(Extent { pack: self.packs.len(), offset, stored_length, length: filled });
            offset += u64::from(stored_length);
        }
        self.packs.push(pack);
    }

    pub fn find(&self, id: BlobId) -> Option<Location> {
        self.blobs.binary_search_by(|blob| blob.id.cmp(&id)).ok().map(|found| self.blobs[found])
    }

    /// Finds a blob that a snapshot needs. If it is missing, a rejected pack is the likely cause, and is named.
    pub fn require(&self, id: BlobId) -> Result<Location, Error> {
        self.position(id).map(|found| self.blobs[found])
    }

    /// The same, as its place among [`blobs`](Self::blobs).
    pub fn position(&self, id: BlobId) -> Result<usize, Error> {
        self.blobs.binary_search_by(|blob| blob.id.cmp(&id)).map_err(|_| match self.rejected.first() {
            Some((pack, rejection)) => rejection.into_error(*pack),
            None => Error::MissingBlob { blob: id.to_string() },
        })
    }

    /// Fetches and decompresses a block, in one request.
    pub fn fetch(&self, block: BlockNumber) -> Result<Block, Error> {
        self.decompress(block, self.repository.runtime.block_on(self.stored(block)))
    }

    /// The same for several blocks, whose requests are made at once.
    pub fn fetch_all(&self, blocks: &[BlockNumber]) -> Result<Vec<Block>, Error> {
        let stored = self.repository.runtime.block_on(join_all(blocks.iter().map(|block| self.stored(*block))));
        blocks.iter().zip(stored).map(|(block, stored)| self.decompress(*block, stored)).collect()
    }

    async fn stored(&self, block: BlockNumber) -> Result<Bytes, Error> {
        let Extent { pack, offset, stored_length, .. } = self.blocks[block.0 as usize];
        self.repository.get(self.packs[pack], offset..offset + u64::from(stored_length)).await
    }

    fn decompress(&self, block: BlockNumber, stored: Result<Bytes, Error>) -> Result<Block, Error> {
        let extent = &self.blocks[block.0 as usize];
        let pack = self.packs[extent.pack];
        let stored = match stored {
            Err(error) if error.is_gone() => return self.gather_moved(block, error),
            stored => stored?,
        };
        match zstd::bulk::decompress(&stored, extent.length as usize) {
            Ok(bytes) if bytes.len() == extent.length as usize => Ok(Block { pack, bytes: bytes.into() }),
            Ok(_) | Err(_) => Err(Error::DamagedPack { pack, defect: Defect::Block }),
        }
    }

    /// Puts a block together again from wherever collection has moved its blobs. Those that it dropped fail their hash.
    fn gather_moved(&self, block: BlockNumber, gone: Error) -> Result<Block, Error> {
        let extent = &self.blocks[block.0 as usize];
        let pack = self.packs[extent.pack];
        let later = {
            let mut successor = self.successor.lock();
            match successor.clone().filter(|later| !later.packs.contains(&pack)) {
                Some(later) => later,
                None => successor.insert(Arc::new(Self::load(&self.repository)?)).clone(),
            }
        };
        let own = self.blobs.iter().filter(|blob| blob.block == block);
        let mut moved: Vec<_> = own.filter_map(|blob| Some((later.find(blob.id)?, blob.offset as usize))).collect();
        if moved.is_empty() || later.packs.contains(&pack) {
            return Err(gone);
        }
        moved.sort_unstable();
        let mut bytes = vec![0; extent.length as usize];
        for neighbours in moved.chunk_by(|a, b| a.0.block == b.0.block) {
            // These may have been dropped since, and must not fail the blob that is wanted.
            let source = match later.fetch(neighbours[0].0.block) {
                Err(error) if error.is_gone() => continue,
                source => source?,
            };
            for (location, offset) in neighbours {
                let blob = source.blob(*location).unwrap_or_default();
                bytes.iter_mut().skip(*offset).zip(&blob).for_each(|(to, from)| *to = *from);
            }
        }
        Ok(Block { pack, bytes: bytes.into() })
    }

    pub fn blobs(&self) -> &[Location] {
        &self.blobs
    }

    /// The blobs that have a second copy, in stored order.
    pub fn duplicated(&self) -> &[Location] {
        &self.duplicated
    }

    /// How much each of [`packs`](Self::packs) holds, before compression.
    pub fn pack_lengths(&self) -> Vec<u64> {
        let mut lengths = vec![0; self.packs.len()];
        self.blocks.iter().for_each(|extent| lengths[extent.pack] += u64::from(extent.length));
        lengths
    }

    pub(super) fn repository(&self) -> &Repository {
        &self.repository
    }

    pub fn packs(&self) -> &[PackId] {
        &self.packs
    }

    /// The position in [`packs`](Self::packs) of the pack that holds a block.
    pub fn pack_of(&self, block: BlockNumber) -> usize {
        self.blocks[block.0 as usize].pack
    }
}

/// A decompressed block. Its bytes are private, so none can be had without being verified.
#[derive(Clone)]
pub struct Block {
    pack: PackId,
    bytes: Bytes,
}

impl Block {
    pub fn blob(&self, location: Location) -> Result<Bytes, Error> {
        let start = location.offset as usize;
        match self.bytes.get(start..start + location.length as usize) {
            Some(blob) if BlobId::of(blob) == location.id => Ok(self.bytes.slice_ref(blob)),
            Some(_) | None => Err(Error::DamagedPack { pack: self.pack, defect: Defect::Blob }),
        }
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }
}
