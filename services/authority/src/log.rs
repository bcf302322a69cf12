//! The decision log's writer. A call only puts its entry in a queue; entries are written in batches, and old ones are
//! deleted in the same step, so nothing runs while nothing is decided.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use belay_api::authority::{Answer, Operation, Principal, Resource};
use belay_service::{CompanyId, Time};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::store::Store;

const QUEUE: usize = 50_000;
const BATCH: usize = 5_000;
/// How long the first entry of a batch waits for others.
const GATHER: Duration = Duration::from_millis(200);
/// A heartbeat or a poll would otherwise bury everything else.
const SAME_WITHIN: Duration = Duration::from_secs(60);

#[derive(Clone, PartialEq, Eq, Hash, sqlx::FromRow)]
pub struct Entry {
    pub company_id: CompanyId,
    pub asker: String,
    pub principal_kind: i32,
    pub principal_id: String,
    pub principal_name: String,
    pub operation: i32,
    pub resource: String,
    pub decision: i32,
    pub rule: String,
}

pub struct Log {
    queue: mpsc::Sender<(Time, Entry)>,
    recent: moka::sync::Cache<Entry, ()>,
    dropped: Arc<AtomicU64>,
}

/// The task that writes the log.
pub struct Writer {
    task: JoinHandle<()>,
    stop: CancellationToken,
}

impl Log {
    pub fn start(store: Store, retention: Duration) -> (Self, Writer) {
        let (queue, entries) = mpsc::channel(QUEUE);
        let (stop, dropped) = (CancellationToken::new(), Arc::new(AtomicU64::new(0)));
        let task = tokio::spawn(write(store, retention, entries, dropped.clone(), stop.clone()));
        let recent = moka::sync::Cache::builder().max_capacity(QUEUE as u64).time_to_live(SAME_WITHIN).build();
        (Self { queue, recent, dropped }, Writer { task, stop })
    }

    pub fn record(
        &self,
        asker: &str,
        who: (CompanyId, &Principal),
        operation: Operation,
        what: &Resource,
        answer: &Answer,
    ) {
        let (company_id, principal) = who;
        let entry = Entry {
            company_id,
            asker: asker.into(),
            principal_kind: principal.kind,
            principal_id: principal.id.clone(),
            principal_name: principal.name.clone(),
            operation: operation.into(),
            resource: describe(what),
            decision: answer.decision,
            rule: answer.rule.clone(),
        };
        let is_new = self.recent.entry_by_ref(&entry).or_default().is_fresh();
        if is_new && self.queue.try_send((chrono::Utc::now(), entry)).is_err() {
            self.dropped.fetch_add(1, Ordering::Relaxed);
        }
    }
}

/// Admins read the log, and what is private is hidden from them too.
pub fn describe(what: &Resource) -> String {
    let ids = [
        ("task", &what.task_id),
        ("workspace", &what.workspace_id),
        ("run", &what.run_id),
        ("principal", &what.principal_name),
    ];
    let first = ids.iter().find(|(_, id)| !what.private && !id.is_empty());
    first.map(|(kind, id)| format!("{kind} {id}")).unwrap_or_default()
}

impl Writer {
    /// Writes what is still queued.
    pub async fn finish(self) -> anyhow::Result<()> {
        self.stop.cancel();
        Ok(self.task.await?)
    }
}

async fn write(
    store: Store,
    retention: Duration,
    mut entries: mpsc::Receiver<(Time, Entry)>,
    dropped: Arc<AtomicU64>,
    stop: CancellationToken,
) {
    loop {
        let mut batch = Vec::new();
        stop.run_until_cancelled(async {
            batch.extend(entries.recv().await);
            if entries.len() < BATCH {
                tokio::time::sleep(GATHER).await;
            }
        })
        .await;
        batch.extend(std::iter::from_fn(|| entries.try_recv().ok()).take(BATCH));
        if batch.is_empty() {
            return;
        }
        if let Err(error) = store.log(&batch, retention).await {
            tracing::warn!(%error, lost = batch.len(), "decisions were not logged");
            if stop.is_cancelled() {
                return;
            }
        }
        if let lost @ 1.. = dropped.swap(0, Ordering::Relaxed) {
            tracing::warn!(lost, "decisions came faster than they could be logged");
        }
    }
}
