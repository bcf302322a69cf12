//! Work beside a collection.
//!
//! Until a commit has pinned them, a collection may take the packs that work has written or relies on. The commit then
//! fails. So does any read before it, and that looks like damage, for which a save is given up.

use belay_api::Refusal;
use belay_service::{Error, Result};
use futures::{StreamExt, TryStreamExt};

use super::Work;
use crate::archive::Pieces;
use crate::store::Store;
use crate::store::packs::{self, RepositoryKey};

/// How often work that lost its packs to a collection is done again before its caller hears of that.
const RACES: usize = 4;

/// A moment at which a repository had no condemned pack left. None goes after it without being counted.
#[derive(Clone)]
pub(super) struct Lull {
    store: Store,
    key: RepositoryKey,
    /// Absent if some could not be deleted, and so may yet go.
    condemnations: Option<i64>,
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
            Ok(now) if Some(now) == self.condemnations => error,
            Ok(_) => packs::lost_race().into(),
            Err(unknown) => unknown,
        }
    }

    pub(super) fn explaining(self, pieces: Pieces) -> Pieces {
        let explain = move |refusal: Refusal| {
            let lull = self.clone();
            async move { Err(lull.explain(refusal.into()).await.into()) }
        };
        pieces.or_else(explain).boxed()
    }
}

/// One try at work that can be done again.
#[derive(Clone)]
pub(super) struct Try {
    /// Races are rare, so the first waits for none. If it lacks data, only another try can tell why.
    lull: Option<Lull>,
    pub is_last: bool,
}

impl Try {
    /// Gives back a failure that is the work's own to deal with. It fails for one that takes another try.
    pub(super) async fn own(&self, error: Error) -> Result<Error> {
        let error = match &self.lull {
            None if lacks_data(&error) => packs::lost_race().into(),
            None => error,
            Some(lull) => lull.explain(error).await,
        };
        if packs::is_lost_race(&error) && !self.is_last { Err(error) } else { Ok(error) }
    }
}

impl Work {
    pub(super) async fn lull(&self, key: RepositoryKey) -> Result<Lull> {
        let condemnations = self.store.condemnations(key).await?;
        // A store that deletes nothing must not keep a fallback from freeing its hold.
        let deleted = self.finish_deleting(key).await;
        let deleted = deleted
            .inspect_err(|error| tracing::warn!(%error, workspace = %key.workspace, "cannot delete condemned packs"));
        Ok(Lull { store: self.store.clone(), key, condemnations: deleted.ok().map(|()| condemnations) })
    }

    /// Does work on a repository, and again if a collection took a pack from under it.
    pub(super) async fn despite_collection<T, F: Future<Output = Result<T>>>(
        &self,
        key: RepositoryKey,
        work: impl Fn(Try) -> F,
    ) -> Result<T> {
        let (mut this_try, mut races) = (Try { lull: None, is_last: false }, 0);
        loop {
            let error = match work(this_try.clone()).await {
                Ok(done) => return Ok(done),
                Err(error) => error,
            };
            if let Ok(own) = this_try.own(error).await {
                return Err(own);
            }
            races += 1;
            this_try = Try { lull: Some(self.lull(key).await?), is_last: races == RACES };
        }
    }
}
