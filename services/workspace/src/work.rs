//! The work on a hold that takes time: filling its sandbox, watching it, and stopping, saving and removing it.
//!
//! Each step reads the hold, does its outside work with no transaction open, and commits what it learned. So any step
//! can be repeated after a crash, here or on another replica.

use std::sync::Arc;
use std::time::Duration;

use belay_api::Reason;
use belay_client::Backoff;
use belay_contain::{Incarnation, Liveness};
use belay_service::guard::Actor;
use belay_service::{HoldOutcome, Proof, Result};
use belay_snapshot::{Omission, Progress};
use tokio_util::sync::CancellationToken;

use crate::files::{Files, Merged};
use crate::flights::{Flight, Flights};
use crate::hold::{Filled, Hold, HoldKey, SandboxState, Step};
use crate::store::{HoldRef, Store};

#[derive(Clone)]
pub struct Work {
    pub store: Store,
    pub files: Arc<Files>,
    stop_patience: Duration,
    shutdown: CancellationToken,
    fills: Flights<(Filled, Vec<Omission>)>,
    saves: Flights<Hold>,
}

impl Work {
    pub fn new(store: Store, files: Files, stop_patience: Duration, shutdown: CancellationToken) -> Self {
        Self { store, files: Arc::new(files), stop_patience, shutdown, fills: Flights::new(), saves: Flights::new() }
    }

    /// Takes up the sandboxes that an earlier process on this machine was watching or had yet to remove.
    pub async fn resume(&self) -> Result<()> {
        for hold in self.store.holds_with_sandboxes_to_tend().await? {
            let Some(sandbox) = hold.sandbox else { continue };
            match sandbox.state {
                _ if sandbox.incarnation.keeper.machine != self.files.process.machine => {}
                SandboxState::InUse if hold.proof.is_none() => self.watch(hold.key, sandbox.incarnation),
                SandboxState::Spent => self.remove(hold.key),
                SandboxState::InUse | SandboxState::Kept | SandboxState::Removed => {}
            }
        }
        Ok(())
    }

    pub fn progress(&self, key: HoldKey) -> Option<Arc<Progress>> {
        self.saves.get(key).map(|save| save.progress).or_else(|| Some(self.fills.get(key)?.progress))
    }

    /// Fills the sandbox, or returns what it was filled with. Omissions are those of reading a directory.
    pub async fn fill(&self, actor: Actor, key: HoldKey) -> Result<(Filled, Vec<Omission>)> {
        let work = self.clone();
        let flight = self.fills.join_or_start(key, |progress| async move {
            let mut hold = work.store.hold(key).await?;
            if let Some(filled) = &hold.fillable()?.filled {
                return Ok((filled.clone(), Vec::new()));
            }
            let workspace = work.store.workspace(key.company, hold.workspace).await?;
            let base = match work.files.blocking(move |files| files.fill(&hold, &workspace, &progress)).await {
                Ok(base) => base,
                // A save cancels a fill, and that is what the caller should hear.
                Err(error) => return Err(work.store.hold(key).await?.check_open().map_or_else(Into::into, |()| error)),
            };
            work.store.mark_filled(&actor, key, &base).await?;
            Ok((base.filled, base.new.map(|new| new.omissions).unwrap_or_default()))
        });
        Ok(flight.outcome.await?)
    }

    /// When the sandbox's keeper ends, stops what is left and stores the proof, which tells recovery at once.
    pub fn watch(&self, key: HoldKey, incarnation: Incarnation) {
        let work = self.clone();
        self.in_background("prove a sandbox's stop", move || async move {
            incarnation.keeper_ended().await;
            work.stop(key, &incarnation).await.map(drop)
        });
    }

    fn remove(&self, key: HoldKey) {
        let work = self.clone();
        self.in_background("remove a sandbox", move || async move {
            work.files.blocking(move |files| files.remove_sandbox(key.run)).await?;
            let actor = Actor::system(key.company);
            let removed = work.store.change(&actor, key, |hold| {
                hold.sandbox.iter_mut().for_each(|sandbox| sandbox.state = SandboxState::Removed);
                Ok(())
            });
            removed.await.map(drop)
        });
    }

    /// Tries until it works or the service stops. The next start finds what is left in the tables.
    fn in_background<F>(&self, what: &'static str, attempt: impl FnOnce() -> F + Clone + Send + 'static)
    where
        F: Future<Output = Result<()>> + Send,
    {
        tokio::spawn(self.shutdown.clone().run_until_cancelled_owned(async move {
            let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_mins(5));
            while let Err(error) = attempt.clone()().await {
                tracing::warn!(%error, "cannot {what}");
                backoff.wait().await;
            }
        }));
    }

    /// Takes a hold from wherever it stands to its settlement.
    pub fn save(&self, actor: Actor, reference: HoldRef) -> Flight<Hold> {
        let work = self.clone();
        self.saves.join_or_start(reference.key, |progress| async move {
            let key = reference.key;
            let mut hold = work.store.close(&actor, &reference).await?;
            if let Some(fill) = work.fills.get(key) {
                fill.progress.cancel();
                // It can no longer mark the sandbox filled, and its caller hears that.
                let _ = fill.outcome.await;
            }
            loop {
                hold = match hold.next_step() {
                    Step::Stop(incarnation) => work.stop(key, &incarnation).await?,
                    Step::SettleUnused => {
                        work.store.change(&actor, key, |hold| hold.settle(HoldOutcome::Unused).map(drop)).await?
                    }
                    Step::Save(filled) => work.save_files(&actor, hold, filled, &progress).await?,
                    Step::Done => break,
                };
            }
            if hold.sandbox.as_ref().is_some_and(|sandbox| sandbox.state == SandboxState::Spent) {
                work.remove(key);
            }
            Ok(hold)
        })
    }

    async fn stop(&self, key: HoldKey, incarnation: &Incarnation) -> Result<Hold> {
        let unproven =
            |why: &str| Reason::StopUnproven.because(format!("nothing proves that the sandbox stopped: {why}"));
        let proof = match incarnation.stop(self.stop_patience).await {
            Liveness::Stopped(belay_contain::Proof::PidNamespaceGone) => Proof::PidNamespaceGone,
            Liveness::Stopped(belay_contain::Proof::CgroupEmpty) => Proof::CgroupEmpty,
            Liveness::Stopped(belay_contain::Proof::MachineBooted) => Proof::MachineBooted,
            Liveness::Stopped(belay_contain::Proof::ProcessGone) => {
                return Err(unproven("only its keeper is gone").into());
            }
            Liveness::Alive => return Err(unproven("its processes were killed, but have not gone").into()),
            Liveness::Unknown(why) => return Err(unproven(&why).into()),
        };
        let actor = Actor::system(key.company);
        let prove = self.store.change(&actor, key, |hold| {
            hold.prove(incarnation, proof);
            Ok(())
        });
        prove.await
    }

    async fn save_files(
        &self,
        actor: &Actor,
        mut hold: Hold,
        filled: Filled,
        progress: &Arc<Progress>,
    ) -> Result<Hold> {
        let key = hold.key;
        if hold.exported.is_none() {
            let (filled, progress) = (filled.clone(), progress.clone());
            let export = self.files.blocking(move |files| files.export(&hold, &filled, &progress)).await?;
            hold = self.store.record_export(actor, key, &export).await?;
        }
        let me = &self.files.process;
        let merged = match hold.exported.filter(|run| hold.directory.is_some() && *run != filled.base) {
            Some(run) => {
                // This process has one save for a hold at a time, so its own token is from one that has ended.
                let ended =
                    hold.copier().filter(|copier| *copier == me || matches!(copier.probe(), Liveness::Stopped(_)));
                let hold = self.store.change(actor, key, |locked| locked.claim_copier(me, ended)).await?;
                let progress = progress.clone();
                self.files.blocking(move |files| files.copy_back(&hold, &filled, run, &progress)).await
            }
            None => Ok(Merged::default()),
        };
        match merged {
            Ok(merged) => self.store.settle_saved(actor, key, me, &merged).await,
            Err(error) => {
                let end = self.store.change(actor, key, |hold| {
                    hold.end_copier(me);
                    Ok(())
                });
                end.await.and(Err(error))
            }
        }
    }
}
