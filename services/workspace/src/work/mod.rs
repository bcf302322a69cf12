//! The work on a hold that takes time: filling its sandbox, proving its stop, saving or capturing it, and removing it.
//!
//! Each step reads the hold, does its outside work with no transaction open, and commits what it learned. So any step
//! can be repeated after a crash, here or on another replica.

mod catch_up;
mod collect;
mod fallback;
mod fill;
mod mark;
mod pods;
mod proof;
mod purge;
mod save;
mod source;
mod worktree;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use belay_api::Refusal;
use belay_client::Backoff;
use belay_service::guard::Actor;
use belay_service::{Goal, Result};
use belay_snapshot::{Progress, SnapshotId};
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;

pub use self::collect::Thoroughness;
pub use self::fallback::Provider;
pub use self::fill::Delivery;
use crate::Settings;
use crate::files::Files;
use crate::flights::{Flights, Job};
use crate::hold::{Hold, HoldKey, HoldState};
use crate::pods::Pods;
use crate::providers::Providers;
use crate::sandbox::{Filled, Incarnation, SandboxState};
use crate::store::Store;

#[derive(Clone)]
pub struct Work {
    pub store: Store,
    pub files: Arc<Files>,
    providers: Arc<Providers>,
    pub pods: Option<Pods>,
    /// Set once the object store is known to be this database's.
    marked: Arc<OnceCell<()>>,
    settings: Arc<Settings>,
    shutdown: CancellationToken,
    fills: Flights<(), (Filled, Vec<(PathBuf, String)>)>,
    checkpoints: Flights<(), SnapshotId>,
    saves: Flights<Goal, Hold>,
    /// Searches for a sandbox's stop proof, and for a copier's.
    searches: [Flights<(), ()>; 2],
}

impl Work {
    pub async fn new(store: Store, settings: &Settings, shutdown: CancellationToken) -> anyhow::Result<Self> {
        Ok(Self {
            store,
            files: Arc::new(Files::open(settings)?),
            providers: Arc::new(Providers::connect(settings)?),
            pods: Pods::open(settings).await?,
            marked: Arc::default(),
            settings: Arc::new(settings.clone()),
            shutdown,
            fills: Flights::new(),
            checkpoints: Flights::new(),
            saves: Flights::new(),
            searches: [Flights::new(), Flights::new()],
        })
    }

    /// Takes up the sandboxes that an earlier process was watching or had yet to remove.
    pub async fn resume(&self) -> Result<()> {
        for hold in self.store.holds_with_sandboxes_to_tend().await? {
            if let Some(copier) = hold.copier() {
                self.seek_copier_end(hold.key, copier.clone());
            }
            let Some(sandbox) = &hold.sandbox else { continue };
            match (&sandbox.incarnation, sandbox.state) {
                (incarnation, _) if self.is_elsewhere(incarnation) => {}
                (_, SandboxState::Spent) => self.remove_if_spent(&hold),
                (incarnation, _) if hold.proof.is_some() => self.release_pod(incarnation),
                (incarnation, _) if hold.state == HoldState::Open => self.watch(hold.clone(), incarnation.clone()),
                (incarnation, _) => self.seek_proof(hold.clone(), incarnation.clone(), None),
            }
        }
        Ok(())
    }

    /// Whether it is a local sandbox of another machine.
    fn is_elsewhere(&self, incarnation: &Incarnation) -> bool {
        matches!(incarnation, Incarnation::Local(local) if local.keeper.machine != self.files.process.machine)
    }

    pub fn job(&self, key: HoldKey) -> Option<Arc<Job>> {
        self.saves.get(key).map(|save| save.job).or_else(|| Some(self.fills.get(key)?.job))
    }

    /// Blocking work that a job may leave behind: never a copier's.
    async fn on_disk<T: Send + 'static>(
        &self,
        job: &Arc<Job>,
        work: impl FnOnce(&Files, &Progress) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T> {
        job.unless_cancelled(self.check_store()).await??;
        let watched = job.clone();
        job.unless_stalled(self.settings.stall, self.files.blocking(move |files| work(files, &watched.progress))).await
    }

    /// The only way to a sandbox's destruction. One is spent only by the commit that settles its files, and for good.
    ///
    /// Clean-up keeps nobody waiting, so it goes on in the background until it works.
    fn remove_if_spent(&self, hold: &Hold) {
        let Some(sandbox) = hold.sandbox.clone().filter(|sandbox| sandbox.state == SandboxState::Spent) else { return };
        let (work, key) = (self.clone(), hold.key);
        let remove = async move || {
            match &sandbox.incarnation {
                Incarnation::External(external) => work.providers.destroy(external).await?,
                Incarnation::Pod(pod) => work.pods()?.destroy(pod, sandbox.filled.is_some()).await?,
                Incarnation::Local(_) | Incarnation::Snapshot(_) => {}
            }
            work.files.blocking(move |files| files.remove_sandbox(key.run)).await?;
            work.store.update(&Actor::system(key.company), key, Hold::mark_removed).await
        };
        tokio::spawn(self.shutdown.clone().run_until_cancelled_owned(async move {
            let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_mins(5));
            while let Err(error) = remove.clone()().await {
                tracing::warn!(%error, run = %key.run, "cannot remove a sandbox");
                backoff.wait().await;
            }
        }));
    }
}
