//! The work on an open hold: checking its sandbox, filling it, and taking checkpoints.

use std::sync::Arc;

use belay_api::{Reason, Refusal};
use belay_service::Result;
use belay_service::guard::Actor;
use belay_snapshot::{Omission, Saved, SnapshotId};

use super::Work;
use crate::archive::Pieces;
use crate::flights::Job;
use crate::hold::{Hold, HoldKey};
use crate::sandbox::{Filled, Incarnation, Liveness};

impl Work {
    /// A sandbox that never existed would later look like one that has stopped.
    pub async fn verify(&self, incarnation: &Incarnation) -> Result<(), Refusal> {
        match incarnation {
            Incarnation::Local(local) => {
                local.verify().map_err(|error| Reason::SandboxMismatch.because(error.to_string()))
            }
            Incarnation::External(external) => match self.providers.probe(external).await {
                Liveness::Alive => Ok(()),
                Liveness::Stopped(_) => {
                    Err(Reason::SandboxMismatch.because("that sandbox has stopped: register a new one"))
                }
                Liveness::Unknown(refusal) => Err(refusal),
            },
        }
    }

    /// Fills the sandbox, or returns what it was filled with. Omissions are those of reading a directory.
    pub async fn fill(&self, actor: Actor, key: HoldKey) -> Result<(Filled, Vec<Omission>)> {
        let work = self.clone();
        let flight = self.fills.join_or_start(key, (), |job| async move {
            let mut hold = work.store.hold(key).await?;
            let sandbox = hold.fillable()?.clone();
            if let Some(filled) = sandbox.filled {
                return Ok((filled, Vec::new()));
            }
            let filled = work.fill_files(&actor, hold, &sandbox.incarnation, job).await;
            let (filled, new) = work.unless_closed(key, filled).await?;
            work.store.mark_filled(&actor, key, &filled, new.as_ref()).await?;
            Ok((filled, new.map(|new| new.omissions).unwrap_or_default()))
        });
        Ok(flight.outcome.await?)
    }

    /// A save cancels a fill or a checkpoint, and that is what their caller should hear.
    async fn unless_closed<T>(&self, key: HoldKey, outcome: Result<T>) -> Result<T> {
        if outcome.is_err() {
            self.store.hold(key).await?.check_open()?;
        }
        outcome
    }

    /// Returns the fill, and the snapshot that had to be made of the base, if any.
    async fn fill_files(
        &self,
        actor: &Actor,
        hold: Hold,
        incarnation: &Incarnation,
        job: Arc<Job>,
    ) -> Result<(Filled, Option<Saved>)> {
        let HoldKey { company, run } = hold.key;
        for untidy in self.store.untidy_holds(&hold).await? {
            let key = untidy.key;
            if self.files.blocking(move |files| files.tidy(&untidy)).await? {
                self.store.update(actor, key, Hold::mark_tidy).await?;
            }
        }
        let workspace = self.store.workspace(company, hold.workspace).await?;
        let (id, resumes) = (workspace.id, workspace.start_from_checkpoint);
        let (mut filled, new) =
            self.on_disk(&job, move |files, progress| files.read_base(company, &workspace, progress)).await?;
        if resumes {
            filled.resumed = self.store.checkpoint_to_resume(&hold, filled.base).await?;
        }

        let contents = filled.contents();
        self.on_disk(&job, move |files, _| files.prepare(run)).await?;
        match incarnation {
            Incarnation::Local(_) => {
                filled.root =
                    Some(self.on_disk(&job, move |files, progress| files.fill(&hold, contents, progress)).await?);
            }
            Incarnation::External(external) => {
                job.unless_cancelled(self.providers.write_files(external, self.files.pieces(company, id, contents)))
                    .await??;
            }
        }
        Ok((filled, new))
    }

    /// Takes a checkpoint of the live sandbox, or joins the one that is being taken.
    pub async fn checkpoint(&self, actor: Actor, key: HoldKey) -> Result<SnapshotId> {
        let work = self.clone();
        let flight = self
            .checkpoints
            .join_or_start(key, (), |job| async move { work.store_checkpoint(&actor, key, None, job).await });
        Ok(flight.outcome.await?)
    }

    /// Stores a checkpoint from an upload or, with none, from the sandbox.
    pub async fn store_checkpoint(
        &self,
        actor: &Actor,
        key: HoldKey,
        upload: Option<Pieces>,
        job: Arc<Job>,
    ) -> Result<SnapshotId> {
        let mut hold = self.store.hold(key).await?;
        let (sandbox, filled) = hold.checkpointable().map(|(sandbox, filled)| (sandbox.incarnation.clone(), filled))?;
        let (pieces, reading) = (upload.or_else(|| self.external_files(&sandbox)), job.clone());
        let saved = match pieces {
            Some(pieces) => {
                let import = self
                    .files
                    .read_pieces(pieces, move |files, tar| files.import_checkpoint(&hold, tar, &reading.progress));
                job.unless_stalled(self.settings.stall, import).await
            }
            None => self.on_disk(&job, move |files, progress| files.checkpoint(&hold, &filled, progress)).await,
        };
        let saved = self.unless_closed(key, saved).await?;
        self.store.record_checkpoint(actor, key, &saved).await?;
        Ok(saved.id)
    }

    pub(super) fn external_files(&self, incarnation: &Incarnation) -> Option<Pieces> {
        match incarnation {
            Incarnation::Local(_) => None,
            Incarnation::External(external) => Some(self.providers.read_files(external)),
        }
    }
}
