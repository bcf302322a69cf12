//! Checkpoints: snapshots of a live sandbox. One is recorded only while its hold is open, and never moves the head.

use std::sync::Arc;

use belay_api::Reason;
use belay_service::Result;
use belay_service::guard::Actor;
use belay_snapshot::SnapshotId;
use futures::{StreamExt, TryFutureExt};

use super::Work;
use crate::archive::Pieces;
use crate::flights::Job;
use crate::hold::HoldKey;
use crate::sandbox::{External, Incarnation};
use crate::store::packs::RepositoryKey;

impl Work {
    /// Takes a checkpoint of the live sandbox, or joins the one that is being taken.
    pub async fn checkpoint(&self, actor: Actor, key: HoldKey) -> Result<SnapshotId> {
        let work = self.clone();
        let flight = self.checkpoints.join_or_start(key, (), |job| async move {
            let repository = RepositoryKey::of(&work.store.hold(key).await?);
            work.despite_collection(repository, |_| work.store_checkpoint(&actor, key, None, job.clone())).await
        });
        Ok(flight.outcome.await?)
    }

    /// The hold is read afresh just before the call: once it has closed, the sandbox is its current save's alone.
    fn read_while_open(&self, key: HoldKey, external: &External) -> Pieces {
        let (store, pieces) = (self.store.clone(), self.providers.read_files(external));
        let check = async move { store.hold(key).await?.check_open().map(|()| pieces) };
        check.try_flatten_stream().boxed()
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
        let reading = job.clone();
        let pieces = match (upload, &sandbox) {
            (None, Incarnation::External(external)) => Some(self.read_while_open(key, external)),
            (None, Incarnation::Pod(_)) => {
                return Err(Reason::SandboxMismatch
                    .because("a pod sends its own checkpoints: call UploadCheckpoint")
                    .into());
            }
            (upload, _) => upload,
        };
        let saved = match pieces {
            Some(pieces) => {
                let import = self.upload(RepositoryKey::of(&hold), pieces, move |files, into, tar| {
                    files.import_checkpoint((&hold, &filled), into, tar, &reading.progress)
                });
                job.unless_stalled(self.settings.stall, import).await
            }
            None => self.on_disk(&job, move |files, progress| files.checkpoint(&hold, &filled, progress)).await,
        };
        let saved = self.unless_closed(key, saved).await?;
        self.store.record_checkpoint(actor, key, &saved).await?;
        Ok(saved.id)
    }
}
