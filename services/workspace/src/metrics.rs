//! How long this replica's saves take, how they end, and how much they move.

use std::sync::LazyLock;
use std::time::Instant;

use belay_service::metrics::{Counter, Histogram, KeyValue, meter, seconds};
use belay_service::{Goal, Result};
use belay_snapshot::Saved;

use crate::hold::Hold;

static SAVES: LazyLock<Histogram<f64>> = LazyLock::new(|| {
    let about = "Time that an attempt at settling a hold took.";
    seconds("belay.save.duration", about, &[0.05, 0.25, 1.0, 2.5, 10.0, 30.0, 60.0, 180.0, 600.0, 1800.0])
});

static BYTES: LazyLock<Counter<u64>> = LazyLock::new(|| {
    let about = "Bytes of the sandboxes that were saved: all of their files, those read, and those added to the store.";
    meter().u64_counter("belay.save").with_description(about).with_unit("By").build()
});

/// Measures one attempt.
pub async fn save(goal: Goal, attempt: impl Future<Output = Result<Hold>>) -> Result<Hold> {
    let began = Instant::now();
    let settled = attempt.await;
    let outcome = settled.as_ref().ok().and_then(Hold::outcome);
    let outcome = outcome.map_or_else(|| "failed".into(), |outcome| format!("{outcome:?}").to_lowercase());
    let labels = [KeyValue::new("goal", format!("{goal:?}").to_lowercase()), KeyValue::new("outcome", outcome)];
    SAVES.record(began.elapsed().as_secs_f64(), &labels);
    settled
}

pub fn exported(saved: &Saved) {
    for (kind, bytes) in [("files", saved.bytes), ("read", saved.read_bytes), ("stored", saved.stored_bytes)] {
        BYTES.add(bytes, &[KeyValue::new("kind", kind)]);
    }
}
