//! Saving a closed hold: prove the stop, export the sandbox, copy back, settle.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use belay_api::Refusal;
use belay_kubernetes::Saver;
use belay_service::guard::Actor;
use belay_service::{Goal, HoldOutcome, Result};
use belay_snapshot::SnapshotId;
use tokio::time::timeout;

use super::join::{Turn, joins};
use super::race::Try;
use super::{Provider, Work};
use crate::archive::Pieces;
use crate::files::{Export, Merged};
use crate::flights::{Flight, Job};
use crate::hold::{Hold, HoldKey, Step};
use crate::metrics;
use crate::sandbox::{Filled, Incarnation};
use crate::store::HoldRef;
use crate::store::packs::RepositoryKey;

impl Work {
    /// Starts settling a hold, or joins that, on whichever replica. A save in flight gives way to any other goal.
    pub async fn settle(
        &self,
        actor: Actor,
        reference: HoldRef,
        goal: Goal,
        provider: Provider,
    ) -> Result<Flight<Goal, Hold>> {
        let key = reference.key;
        loop {
            let (work, actor, reference) = (self.clone(), actor.clone(), reference.clone());
            let flight = self.saves.join_or_start(key, goal, |job| async move {
                let (work, actor, reference, job) = (&work, &actor, &reference, &job);
                let attempt = |this_try| async move {
                    let hold = match work.take_turn(actor, reference, goal, job).await? {
                        Turn::Own(hold) => hold,
                        Turn::Followed(settled) => return Ok(settled),
                    };
                    // Unoptimized, each future around this large one would take another copy of it on the stack.
                    let pursuit = Box::pin(work.pursue(actor, hold, (goal, provider), (job, &this_try)));
                    tokio::select! {
                        outcome = metrics::save(goal, pursuit) => outcome,
                        never = work.show_life(key, job) => match never {},
                    }
                };
                let repository = RepositoryKey { company: key.company, workspace: reference.workspace };
                let outcome = work.despite_collection(repository, attempt).await.map_err(Refusal::from);
                work.tell_end(key, job, outcome.as_ref().err()).await;
                Ok(outcome.inspect(|hold| work.remove_if_spent(hold))?)
            });
            if joins(goal, flight.kind) {
                return Ok(flight);
            }
            if flight.kind == Goal::Save {
                flight.job.cancel();
            }
            if timeout(self.settings.stop_patience, flight.outcome).await.is_err() {
                // Only a copier outlasts its cancellation, and then the caller must hear why the hold stays.
                self.without_copier(self.store.hold(key).await?).await?;
            }
        }
    }

    /// Works on a hold whose current save this job is.
    async fn pursue(
        &self,
        actor: &Actor,
        hold: Hold,
        (goal, provider): (Goal, Provider),
        (job, this_try): (&Arc<Job>, &Try),
    ) -> Result<Hold> {
        // Neither can be recorded any more, and their callers hear that.
        if let Some(checkpoint) = self.checkpoints.get(hold.key) {
            checkpoint.job.cancel();
        }
        if let Some(fill) = self.fills.get(hold.key) {
            fill.job.cancel();
            let _ = fill.outcome.await;
        }
        match goal {
            Goal::Save => self.save(actor, hold, job).await,
            Goal::Fallback => self.fall_back(actor, hold, provider, (job, this_try)).await,
            Goal::Capture => self.capture_owed(actor, hold, (job, this_try)).await,
            Goal::Release => self.release(actor, hold).await,
        }
    }

    pub(super) async fn settle_unused(&self, actor: &Actor, key: HoldKey) -> Result<Hold> {
        self.store.change(actor, key, |hold| hold.settle(HoldOutcome::Unused).map(drop)).await
    }

    pub(super) async fn save(&self, actor: &Actor, mut hold: Hold, job: &Arc<Job>) -> Result<Hold> {
        let key = hold.key;
        loop {
            hold = match hold.next_step() {
                Step::Stop(incarnation) => job.unless_cancelled(self.stop(&hold, &incarnation)).await??,
                Step::SettleUnused => {
                    // The hold needs no proof, but the board does if the run's outcome is unknown. So it gets one try.
                    job.unless_cancelled(self.stop_if_possible(hold)).await?;
                    self.settle_unused(actor, key).await?
                }
                Step::SettleLost => {
                    let checkpoint = self.attach_checkpoint(&hold, job).await?;
                    self.store.settle_lost(actor, key, checkpoint.as_ref()).await?
                }
                Step::Export(incarnation, filled) => match self.export(&hold, &incarnation, filled, job).await {
                    Ok(export) => {
                        metrics::exported(&export.saved);
                        self.store.record_export(actor, key, &export).await?
                    }
                    Err(error) => self.if_destroyed(&hold, &incarnation, job).await.ok_or(error)?,
                },
                Step::Apply(filled, run) => self.apply(actor, hold, filled, run, job).await?,
                Step::Done => return Ok(hold),
            };
        }
    }

    /// The sandbox's files as they are now. They may become the head only if its stop was proven before this.
    pub(super) async fn export(
        &self,
        hold: &Hold,
        incarnation: &Incarnation,
        filled: Filled,
        job: &Arc<Job>,
    ) -> Result<Export> {
        job.unless_cancelled(self.check_store()).await??;
        let (hold, reading) = (hold.clone(), job.clone());
        if let Incarnation::Snapshot(snapshot) = *incarnation {
            return self.on_disk(job, move |files, _| files.export_stored(&hold, &filled, snapshot)).await;
        }
        match job.unless_cancelled(self.remote_files(&hold, incarnation, job)).await?? {
            Some(pieces) => {
                let import = self
                    .files
                    .read_pieces(pieces, move |files, tar| files.import(&hold, &filled, tar, &reading.progress));
                job.unless_stalled(self.settings.stall, import).await
            }
            None => self.on_disk(job, move |files, progress| files.export(&hold, &filled, progress)).await,
        }
    }

    /// The archive of a sandbox that is not on this machine.
    async fn remote_files(&self, hold: &Hold, incarnation: &Incarnation, job: &Job) -> Result<Option<Pieces>> {
        let save = job.save.load(Relaxed);
        Ok(match (incarnation, hold.filled()) {
            // The hold is read afresh: proving the stop may have taken long enough for another replica to take over.
            (Incarnation::External(external), _) => {
                self.store.hold(hold.key).await?.check_current(save)?;
                Some(self.providers.read_files(external))
            }
            (Incarnation::Pod(pod), Some(filled)) => {
                self.store.hold(hold.key).await?.check_current(save)?;
                Some(self.pods()?.read_files(Saver { sandbox: pod.clone(), save }, filled.contents()).await?)
            }
            _ => None,
        })
    }

    /// A read that failed is no proof that the files are gone, but it is a reason to ask.
    pub(super) async fn if_destroyed(&self, hold: &Hold, incarnation: &Incarnation, job: &Job) -> Option<Hold> {
        job.unless_cancelled(self.look_again(hold, incarnation)).await.ok()?.ok()?.filter(Hold::is_destroyed)
    }

    async fn apply(&self, actor: &Actor, hold: Hold, filled: Filled, run: SnapshotId, job: &Arc<Job>) -> Result<Hold> {
        let (key, me) = (hold.key, &self.files.process);
        if hold.directory.is_none() || run == filled.base {
            return self.store.settle_saved(actor, key, me, &Merged::default()).await;
        }
        let (hold, base) = (self.without_copier(hold).await?, filled.clone());
        let sides = self.on_disk(job, move |files, _| files.sides(&hold, &base, run)).await?;
        let (lock, job) = (Arc::new(self.files.take_copier_lock(key.run)?), job.clone());
        let copy = async {
            let hold = self.store.claim_copier(actor, key, me, &sides.made).await?;
            let lock = lock.clone();
            let copy_back = self.files.blocking(move |files| {
                lock.shared_with_git(|| files.copy_back(&hold, &filled, (run, &sides), &job.progress))
            });
            match copy_back.await {
                Ok(merged) => self.store.settle_saved(actor, key, me, &merged).await,
                Err(error) => self.store.update(actor, key, |hold| hold.end_copier(me)).await.and(Err(error)),
            }
        };
        let outcome = copy.await;
        drop(lock);
        outcome.inspect_err(|_| self.see_to_own_end(key))
    }
}
