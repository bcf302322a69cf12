//! The fills, checkpoints and saves that this replica is doing.
//!
//! A hold has at most one of each, and a second caller joins it. Each runs on its own task, so a caller that goes away
//! never leaves it half done.

use std::collections::HashMap;
use std::sync::atomic::AtomicU32;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use belay_api::{Reason, Refusal};
use belay_service::Result;
use belay_snapshot::Progress;
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::files::Lock;
use crate::hold::HoldKey;

/// How a flight is watched and cut short.
#[derive(Default)]
pub struct Job {
    pub progress: Progress,
    /// Which of its hold's saves it is, if it is one.
    pub save: AtomicU32,
    /// It stays locked until the last thread that works for the job has ended, also one that was left behind.
    pub lock: OnceLock<Lock>,
    cancelled: CancellationToken,
}

impl Job {
    pub fn cancel(&self) {
        self.progress.cancel();
        self.cancelled.cancel();
    }

    /// Waits on a provider, unless the job is cancelled. Never wrap a copier in this: it must record its own end.
    pub async fn unless_cancelled<T>(&self, work: impl Future<Output = T>) -> Result<T, Refusal> {
        self.cancelled
            .run_until_cancelled(work)
            .await
            .ok_or_else(|| Reason::HoldClosed.because("the hold is being settled"))
    }

    /// The same for work that reports progress, which is also left behind if it reports none for `limit`. A thread that
    /// a dead disk has blocked cannot be ended, but it finds the job cancelled if it ever wakes.
    pub async fn unless_stalled<T>(&self, limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
        const LOOKS: u32 = 10;
        let stalled = async {
            let (mut seen, mut unchanged) = ((0, 0), 0);
            while unchanged < LOOKS {
                tokio::time::sleep(limit / LOOKS).await;
                let now = (self.progress.entries(), self.progress.bytes());
                unchanged = if std::mem::replace(&mut seen, now) == now { unchanged + 1 } else { 0 };
            }
        };
        tokio::select! {
            outcome = self.unless_cancelled(work) => outcome?,
            () = stalled => {
                Err(Reason::StorageFailed.because(format!("a disk made no progress for {limit:?}")).into())
            }
        }
    }
}

#[derive(Clone)]
pub struct Flight<K, T: Clone> {
    /// What it was started for.
    pub kind: K,
    pub job: Arc<Job>,
    pub outcome: Shared<BoxFuture<'static, Result<T, Refusal>>>,
}

#[derive(Clone)]
pub struct Flights<K, T: Clone>(Arc<Mutex<HashMap<HoldKey, Flight<K, T>>>>);

impl<K: Clone + Send + 'static, T: Clone + Send + Sync + 'static> Flights<K, T> {
    pub fn new() -> Self {
        Self(Arc::default())
    }

    pub fn get(&self, key: HoldKey) -> Option<Flight<K, T>> {
        self.0.lock().get(&key).cloned()
    }

    pub fn join_or_start<F>(&self, key: HoldKey, kind: K, work: impl FnOnce(Arc<Job>) -> F) -> Flight<K, T>
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let mut all = self.0.lock();
        let flight = all.entry(key).or_insert_with(|| {
            let (job, flights) = (Arc::new(Job::default()), self.clone());
            let work = tokio::spawn(work(job.clone()).in_current_span());
            let panicked = |_| Reason::Internal.because("Belay failed; the service's log has the cause");
            let left_behind = job.clone();
            let landing = tokio::spawn(async move {
                let outcome = work.await;
                left_behind.cancel();
                flights.0.lock().remove(&key);
                outcome.map_err(panicked)?.map_err(Refusal::from)
            });
            Flight { kind, job, outcome: landing.map(move |outcome| outcome.map_err(panicked)?).boxed().shared() }
        });
        flight.clone()
    }
}
