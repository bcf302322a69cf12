//! The fills and saves that this replica is doing.
//!
//! A hold has at most one of each, and a second caller joins it. Each runs on its own task, so a caller that goes away
//! never leaves it half done.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use belay_api::{Reason, Refusal};
use belay_service::Result;
use belay_snapshot::Progress;
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use tracing::Instrument;

use crate::hold::HoldKey;

#[derive(Clone)]
pub struct Flight<T: Clone> {
    pub progress: Arc<Progress>,
    pub outcome: Shared<BoxFuture<'static, Result<T, Refusal>>>,
}

#[derive(Clone)]
pub struct Flights<T: Clone>(Arc<Mutex<HashMap<HoldKey, Flight<T>>>>);

impl<T: Clone + Send + Sync + 'static> Flights<T> {
    pub fn new() -> Self {
        Self(Arc::default())
    }

    fn all(&self) -> MutexGuard<'_, HashMap<HoldKey, Flight<T>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn get(&self, key: HoldKey) -> Option<Flight<T>> {
        self.all().get(&key).cloned()
    }

    pub fn join_or_start<F>(&self, key: HoldKey, work: impl FnOnce(Arc<Progress>) -> F) -> Flight<T>
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let mut all = self.all();
        let flight = all.entry(key).or_insert_with(|| {
            let (progress, flights) = (Arc::new(Progress::default()), self.clone());
            let work = tokio::spawn(work(progress.clone()).in_current_span());
            let panicked = |_| Reason::Internal.because("Belay failed; the service's log has the cause");
            let landing = tokio::spawn(async move {
                let outcome = work.await;
                flights.all().remove(&key);
                outcome.map_err(panicked)?.map_err(Refusal::from)
            });
            Flight { progress, outcome: landing.map(move |outcome| outcome.map_err(panicked)?).boxed().shared() }
        });
        flight.clone()
    }
}
