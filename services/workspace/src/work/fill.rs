//! Making a sandbox ready for its agent: checking it and filling it.

use std::path::PathBuf;
use std::sync::Arc;

use belay_api::{Reason, Refusal};
use belay_git::Fault;
use belay_service::guard::Actor;
use belay_service::{Result, WorktreeFault};
use belay_snapshot::{Saved, SnapshotId};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::Work;
use crate::archive::Pieces;
use crate::files::{Base, Files, checked, storage};
use crate::flights::Job;
use crate::hold::{Hold, HoldKey};
use crate::sandbox::{Filled, Incarnation, Liveness};
use crate::store::packs::RepositoryKey;
use crate::store::workspaces::Workspace;

/// A sandbox's files, on their way to a pod that asked for them.
pub struct Delivery {
    pub snapshot: SnapshotId,
    pub pieces: Pieces,
    /// Whether the pod says that they are durable.
    pub written: oneshot::Sender<bool>,
}

pub type Puller = oneshot::Sender<Delivery>;

/// Whether a run gets a directory on the service's disks. Any replica may remove the other sandboxes, and would leave this
/// one's directory behind.
fn has_directory(hold: &Hold, incarnation: &Incarnation) -> bool {
    matches!(incarnation, Incarnation::Local(_)) || hold.directory.is_some()
}

impl Work {
    /// A sandbox that never existed would later look like one that has stopped.
    pub async fn verify(&self, key: HoldKey, incarnation: &Incarnation) -> Result<(), Refusal> {
        match incarnation {
            Incarnation::Snapshot(snapshot) => {
                let workspace = self.store.hold(key).await?.workspace;
                Ok(self.store.check_snapshot(key.company, workspace, *snapshot).await?)
            }
            Incarnation::Local(local) => {
                local.verify().map_err(|error| Reason::SandboxMismatch.because(error.to_string()))
            }
            Incarnation::Pod(pod) => self.pods()?.verify(pod).await,
            Incarnation::External(external) => match self.providers.probe(external, None).await {
                Liveness::Alive => Ok(()),
                Liveness::Stopped(_) => {
                    Err(Reason::SandboxMismatch.because("that sandbox has stopped: register a new one"))
                }
                Liveness::Unknown(refusal) => Err(refusal),
            },
        }
    }

    /// Fills the sandbox, or returns what it was filled with. Omissions are those of reading a directory.
    pub async fn fill(
        &self,
        actor: Actor,
        key: HoldKey,
        puller: Option<Puller>,
        merge_base: Option<SnapshotId>,
    ) -> Result<(Filled, Vec<(PathBuf, String)>)> {
        let work = self.clone();
        let flight = self.fills.join_or_start(key, (), |job| async move {
            let mut hold = work.store.hold(key).await?;
            let sandbox = hold.fillable()?.clone();
            if let Some(filled) = sandbox.filled {
                return Ok((filled, Vec::new()));
            }
            if matches!(sandbox.incarnation, Incarnation::Pod(_)) != puller.is_some() {
                let right = "a pod is filled by PullSandbox, and any other sandbox by FillSandbox";
                return Err(Reason::SandboxMismatch.because(right).into());
            }
            // A registration may have been cut short, and no agent starts in a pod that Belay could lose sight of.
            work.keep(key, &sandbox.incarnation).await?;
            if has_directory(&hold, &sandbox.incarnation) {
                let own = hold.clone();
                let lock = work.on_disk(&job, move |files, _| files.take_fill_lock(&own)).await;
                _ = job.lock.set(work.unless_closed(key, lock).await?);
            }
            let puller = Mutex::new(puller);
            let fill = |_| async {
                // Another replica may have filled it meanwhile.
                if let Some(filled) = work.store.hold(key).await?.fillable()?.filled.clone() {
                    return Ok((filled, Vec::new()));
                }
                let puller = puller.lock().take();
                let filled = work.fill_files(&actor, &hold, (&sandbox.incarnation, puller), &job).await;
                let (mut base, other) = work.unless_closed(key, filled).await?;
                if let Some(snapshot) = merge_base.filter(|_| hold.directory.is_some()) {
                    (base.filled.base, base.new) = (snapshot, Some(work.merge_base(&hold, snapshot, &job).await?));
                }
                work.store.mark_filled(&actor, key, &base.filled, base.new.as_ref(), other.as_ref()).await?;
                Ok((base.filled, base.omissions))
            };
            work.despite_collection(RepositoryKey::of(&hold), fill).await
        });
        Ok(flight.outcome.await?)
    }

    async fn merge_base(&self, hold: &Hold, snapshot: SnapshotId, job: &Arc<Job>) -> Result<Saved> {
        // What a run's sandbox was never given would count as deleted.
        if !hold.is_restore() {
            return Err(belay_service::input::invalid("merge_base_snapshot_id", "be for a restore").into());
        }
        self.store.check_snapshot(hold.key.company, hold.workspace, snapshot).await?;
        self.account_for(hold, snapshot, job).await
    }

    async fn account_for(&self, hold: &Hold, snapshot: SnapshotId, job: &Arc<Job>) -> Result<Saved> {
        let hold = hold.clone();
        self.on_disk(job, move |files, _| files.account_for(&hold, snapshot)).await
    }

    /// A save cancels a fill or a checkpoint, and that is what their caller should hear.
    pub(super) async fn unless_closed<T>(&self, key: HoldKey, outcome: Result<T>) -> Result<T> {
        if outcome.is_err() {
            self.store.hold(key).await?.check_open()?;
        }
        outcome
    }

    /// Returns the base, and the checkpoint that is resumed or the snapshot that is restored.
    async fn fill_files(
        &self,
        actor: &Actor,
        hold: &Hold,
        (incarnation, puller): (&Incarnation, Option<Puller>),
        job: &Arc<Job>,
    ) -> Result<(Base, Option<Saved>)> {
        self.check_store().await?;
        let HoldKey { company, run } = hold.key;
        for untidy in self.store.untidy_holds(hold).await? {
            let key = untidy.key;
            if self.on_disk(job, move |files, _| files.tidy(&untidy)).await? {
                self.store.update(actor, key, Hold::mark_tidy).await?;
            }
        }
        let workspace = self.store.workspace(company, hold.workspace).await?;
        if workspace.head.is_none() {
            self.store.announce_repository(RepositoryKey::of(hold)).await?;
        }
        self.validate_worktree(actor, hold, &workspace, job).await?;
        let (resumes, own, kind) =
            (workspace.start_from_checkpoint && !hold.is_restore(), hold.clone(), incarnation.clone());
        let read = move |files: &Files, progress: &_| {
            if has_directory(&own, &kind) {
                files.prepare(run)?;
            }
            files.read_base(&own, &workspace, &kind, progress)
        };
        // A pod hears of a failure in its archive at once, so there is no second try that could tell why.
        let lull = if puller.is_some() {
            Some(job.unless_cancelled(self.lull(RepositoryKey::of(hold))).await??)
        } else {
            None
        };
        let mut base = self.on_disk(job, read).await?;
        if resumes {
            base.filled.resumed = self.store.checkpoint_to_resume(hold, base.filled.base).await?;
        }
        let restored = if let Incarnation::Snapshot(snapshot) = incarnation { Some(*snapshot) } else { None };
        if let Some(snapshot) = restored {
            // Nothing else would read its data before it became the head.
            let repository = self.files.repository_of(hold);
            self.on_disk(job, move |_, progress| repository.verify(snapshot, progress).map_err(storage)).await?;
        }
        let other = match restored.or(base.filled.resumed.map(|(_, checkpoint)| checkpoint)) {
            Some(snapshot) => Some(self.account_for(hold, snapshot, job).await?),
            None => None,
        };

        let (hold, source) = (hold.clone(), base.clone());
        match incarnation {
            Incarnation::Local(_) => {
                base.filled.root =
                    Some(self.on_disk(job, move |files, progress| files.fill(&hold, &source, progress)).await?);
            }
            Incarnation::External(external) => {
                job.unless_cancelled(self.providers.write_files(external, self.archive(hold, source))).await??;
            }
            Incarnation::Pod(_) => {
                let (written, is_written) = oneshot::channel();
                let (snapshot, pieces) = (source.filled.contents(), self.archive(hold, source));
                // With nobody to take it, it is dropped and so never written.
                drop(puller.zip(lull).map(|(puller, lull)| {
                    puller.send(Delivery { snapshot, pieces: lull.explaining(pieces), written })
                }));
                if job.unless_cancelled(is_written).await? != Ok(true) {
                    return Err(Reason::Unavailable
                        .because("the pod did not confirm its files: pull them again")
                        .into());
                }
            }
            Incarnation::Snapshot(_) => {}
        }
        Ok((base, other))
    }

    fn archive(&self, hold: Hold, base: Base) -> Pieces {
        self.files.write_pieces(move |files, out| {
            files.with_unsaved(&hold, &base, |scope| {
                files.repository_of(&hold).export_within(base.filled.contents(), scope, out).map_err(storage)
            })
        })
    }

    async fn validate_worktree(&self, actor: &Actor, hold: &Hold, workspace: &Workspace, job: &Arc<Job>) -> Result<()> {
        let (Some(worktree), is_new) = (workspace.worktree.clone(), workspace.head.is_none()) else { return Ok(()) };
        let Err(fault) = self.on_disk(job, move |files, _| files.ensure_worktree(&worktree, is_new)).await? else {
            return Ok(());
        };
        let repairable = match fault {
            Fault::BaseRef(_) => Some(WorktreeFault::BaseRef),
            Fault::OtherBranch { .. } => Some(WorktreeFault::OtherBranch),
            Fault::NoRepository(_) | Fault::BranchInUse(_) | Fault::NotTheWorktree(_) => None,
        };
        self.store.update(actor, hold.key, |hold| hold.fault = repairable).await?;
        Ok(checked(Ok(Err(fault)))?)
    }
}
