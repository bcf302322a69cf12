//! Counts the times that this replica could not serve, so that it never blames a caller for the silence.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

#[derive(Clone, Debug, Default)]
pub struct Outages(Arc<Counts>);

#[derive(Debug, Default)]
struct Counts {
    seen: AtomicU64,
    ongoing: AtomicU64,
}

/// An outage that lasts until this is dropped.
pub struct Outage(Outages);

impl Outages {
    pub fn record(&self) {
        self.0.seen.fetch_add(1, Ordering::SeqCst);
    }

    pub fn begin(&self) -> Outage {
        self.0.ongoing.fetch_add(1, Ordering::SeqCst);
        Outage(self.clone())
    }

    /// Two counts are equal only if the replica could serve all the time between them.
    pub fn count(&self) -> u64 {
        if self.0.ongoing.load(Ordering::SeqCst) > 0 {
            self.record();
        }
        self.0.seen.load(Ordering::SeqCst)
    }
}

impl Drop for Outage {
    fn drop(&mut self) {
        self.0.record();
        self.0.0.ongoing.fetch_sub(1, Ordering::SeqCst);
    }
}
