//! The work on a hold that takes time: filling its sandbox, proving its stop, saving or capturing it, and removing it.
//!
//! Each step reads the hold, does its outside work with no transaction open, and commits what it learned. So any step
//! can be repeated after a crash, here or on another replica.

mod catch_up;
mod check;
mod checkpoint;
mod collect;
mod fallback;
mod fill;
mod join;
mod mark;
mod pods;
mod proof;
mod purge;
mod race;
mod remove;
mod save;
mod source;
mod worktree;

use std::path::PathBuf;
use std::sync::Arc;

use belay_api::Refusal;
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
    removals: Flights<(), ()>,
    /// Searches for a sandbox's stop proof.
    proof_searches: Flights<(), ()>,
    /// Searches for a copier's end.
    copier_searches: Flights<(), ()>,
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
            removals: Flights::new(),
            proof_searches: Flights::new(),
            copier_searches: Flights::new(),
        })
    }

    /// Takes up the sandboxes that an earlier process was watching or had yet to remove.
    pub async fn resume(&self) -> Result<()> {
        for hold in self.store.holds_with_sandboxes(SandboxState::InUse).await? {
            if let Some(copier) = hold.copier() {
                self.seek_copier_end(hold.key, copier.clone());
            }
            let Some(sandbox) = &hold.sandbox else { continue };
            match &sandbox.incarnation {
                incarnation if self.is_elsewhere(incarnation) => {}
                incarnation if hold.proof.is_some() => self.release_pod(incarnation),
                incarnation if hold.state == HoldState::Open => self.watch(hold.clone(), incarnation.clone()),
                incarnation => self.seek_proof(hold.clone(), incarnation.clone(), None),
            }
        }
        self.remove_all_spent().await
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
        let work = self.files.blocking(move |files| {
            work(files, &watched.progress).inspect_err(|refusal| files.make_room_after(refusal, &watched.progress))
        });
        job.unless_stalled(self.settings.stall, work).await
    }
}
