//! Reading packs' indexes. A fill and a save are several operations each, and every one needs them all.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use object_store::path::Path as Key;

use super::pack::{self, Index, Rejection};
use super::{Listed, Repository, Store};
use crate::error::{Defect, Error};

/// How much of a pack's end is fetched in the hope that it holds the whole index.
const TAIL_GUESS: u64 = 64 << 10;
/// Damage that moves no time goes unnoticed for so long, as it would in a save that took so long.
const KEEP: Duration = Duration::from_secs(10);
/// About 9 MiB.
const MOST_BLOBS: u64 = 250_000;

/// By a pack's key, size and time.
#[derive(Clone)]
pub struct Indexes(moka::sync::Cache<(Key, u64, SystemTime), Arc<Index>>);

impl Indexes {
    pub fn new() -> Self {
        // An entry's key and bookkeeping take as much room as two dozen blobs.
        let blobs = |index: &Index| 24 + index.blocks.iter().map(|block| block.blobs.len() as u32).sum::<u32>();
        let cache = moka::sync::Cache::builder().max_capacity(MOST_BLOBS).time_to_live(KEEP);
        Self(cache.weigher(move |_, index: &Arc<Index>| blobs(index)).build())
    }
}

impl std::fmt::Debug for Indexes {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} indexes", self.0.entry_count())
    }
}

impl Store {
    /// Frees the indexes that are too old to be used. Otherwise only the next operation does, which may be hours away.
    pub async fn keep_forgetting_indexes(self) {
        let Some(Indexes(known)) = self.indexes else { return };
        loop {
            tokio::time::sleep(KEEP).await;
            known.run_pending_tasks();
        }
    }
}

impl Repository {
    /// The outer error is trouble with the store; the inner one is a verdict on the pack.
    pub(super) async fn index(
        &self,
        Listed { id, size, written }: Listed,
    ) -> Result<Result<Arc<Index>, Rejection>, Error> {
        let (known, key) = (self.store.indexes.as_ref(), (self.key(id), size, written));
        if let Some(index) = known.and_then(|known| known.0.get(&key)) {
            return Ok(Ok(index));
        }
        if size == 0 {
            // Stores refuse an empty range.
            return Ok(Err(Rejection::Damaged(Defect::Trailer)));
        }
        let mut tail = self.get(id, size.saturating_sub(TAIL_GUESS)..size).await?;
        if let Ok(footer) = pack::footer_length(&tail, size)
            && footer > tail.len() as u64
        {
            tail = self.get(id, size - footer..size).await?;
        }
        let index = pack::parse_index(id, &tail, size).map(Arc::new);
        if let (Some(known), Ok(index)) = (known, &index) {
            known.0.insert(key, index.clone());
        }
        Ok(index)
    }
}
