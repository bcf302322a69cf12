//! Work beside a collection.
//!
//! Until a commit has pinned them, a collection may take the packs that work has written or relies on. The commit then
//! fails. So does any read before it, and that looks like damage, for which a save is given up.

use belay_service::{Error, Result};

use super::Work;
use crate::store::Store;
use crate::store::packs::{self, RepositoryKey};

/// How often work that lost its packs to a collection is done again before its caller hears of that.
const RACES: usize = 4;

/// A moment at which a repository had no condemned pack left. None goes after it without being counted.
#[derive(Clone)]
pub(super) struct Lull {
    store: Store,
    key: RepositoryKey,
    condemnations: i64,
}

fn lacks_data(error: &Error) -> bool {
    matches!(error, Error::Refused(refusal) if refusal.lacks_data)
}

impl Lull {
    /// The failure of work that began after it: a lost race, if a collection may have taken the data that it lacked.
    pub(super) async fn explain(&self, error: Error) -> Error {
        if !lacks_data(&error) {
            return error;
        }
        match self.store.condemnations(self.key).await {
            Ok(now) if now == self.condemnations => error,
            Ok(_) => packs::lost_race().into(),
            Err(unknown) => unknown,
        }
    }
}

impl Work {
    pub(super) async fn lull(&self, key: RepositoryKey) -> Result<Lull> {
        let condemnations = self.store.condemnations(key).await?;
        self.finish_deleting(key).await?;
        Ok(Lull { store: self.store.clone(), key, condemnations })
    }

    /// Does work on a repository, and again if a collection took a pack from under it.
    ///
    /// Races are rare, so the first try has no lull before it. If it lacks data, only a second can tell why.
    pub(super) async fn despite_collection<T, F: Future<Output = Result<T>>>(
        &self,
        key: RepositoryKey,
        work: impl Fn() -> F,
    ) -> Result<T> {
        let mut lull: Option<Lull> = None;
        for _ in 0..=RACES {
            let error = match (work().await, &lull) {
                (Ok(done), _) => return Ok(done),
                (Err(error), None) if lacks_data(&error) => packs::lost_race().into(),
                (Err(error), None) => error,
                (Err(error), Some(lull)) => lull.explain(error).await,
            };
            if !packs::is_lost_race(&error) {
                return Err(error);
            }
            lull = Some(self.lull(key).await?);
        }
        Err(packs::lost_race().into())
    }
}
