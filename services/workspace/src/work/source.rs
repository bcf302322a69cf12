//! Files that come from a caller: uploads, and the first head of a stored workspace.

use std::io::Read;

use belay_api::Refusal;
use belay_service::{CompanyId, Result, WorkspaceId};
use belay_snapshot::{Exclusions, Options, Progress, Repository, Scope, SnapshotId};
use futures::{StreamExt, TryFutureExt};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;
use uuid::Uuid;

use super::Work;
use crate::archive::Pieces;
use crate::files::{self, Files, storage};
use crate::store::packs::RepositoryKey;
use crate::store::workspaces::{Source, Workspace};

impl Work {
    /// Imports an archive. One that is refused or breaks off leaves no pack behind.
    pub async fn upload<T: Send + 'static>(
        &self,
        key: RepositoryKey,
        pieces: Pieces,
        import: impl FnOnce(&Files, &Repository, &mut dyn Read) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T> {
        self.check_store().await?;
        let work = self.clone();
        to_the_end(pieces, |pieces| async move {
            work.store.announce_repository(key).await?;
            let lull = work.lull(key).await?;
            let repository = work.files.repository(key.company, key.workspace);
            let into = repository.clone();
            let imported = work.files.read_pieces(pieces, move |files, tar| import(files, &into, tar));
            let imported = imported.or_else(async |error| Err(lull.explain(error).await)).await;
            if imported.is_err() {
                work.discard(key, &repository.written()).await;
            }
            imported
        })
        .await
    }

    /// The caller has an error of its own to tell, and collection finds whatever this cannot delete.
    async fn discard(&self, key: RepositoryKey, packs: &[belay_snapshot::PackId]) {
        let discard = async { self.delete_packs(key, self.store.condemn_unnamed(key, packs).await?).await };
        if !packs.is_empty()
            && let Err(error) = discard.await
        {
            tracing::warn!(%error, workspace = %key.workspace, "cannot delete the packs of a refused upload");
        }
    }

    /// Stores an archive for a workspace that has yet to be made.
    pub async fn import_source(&self, company: CompanyId, pieces: Pieces, excludes: Vec<String>) -> Result<Source> {
        let (work, key) = (self.clone(), RepositoryKey { company, workspace: WorkspaceId(Uuid::now_v7()) });
        let import = move |files: &Files, into: &Repository, tar: &mut dyn Read| {
            let (progress, exclusions) = (Progress::default(), Exclusions::as_found(&excludes));
            let scope = Scope { exclusions: Some(&exclusions), ..Scope::default() };
            into.import_checkpoint(tar, &Options { scope, ..files.options(None, &progress) }).map_err(files::upload)
        };
        to_the_end(pieces, |pieces| async move {
            let imported = work.upload(key, pieces, import).await;
            if imported.is_err() {
                work.forget_source(key).await;
            }
            Ok((key.workspace, imported?))
        })
        .await
    }

    /// Leaves nothing of a source, unless its workspace was made after all.
    pub async fn forget_source(&self, key: RepositoryKey) {
        if let Err(error) = self.store.forget_unless_made(key, self.in_repository(key, Repository::erase)).await {
            tracing::warn!(%error, workspace = %key.workspace, "cannot delete the source of a refused workspace");
        }
    }

    /// A snapshot as the source of another workspace. A directory's repositories borrow objects that it does not hold.
    pub async fn source_pieces(&self, company: CompanyId, of: &Workspace, snapshot: SnapshotId) -> Result<Pieces> {
        self.store.check_snapshot(company, of.id, snapshot).await?;
        let (workspace, without_git, limits) = (of.id, of.directory.is_some(), self.settings.limits());
        let key = RepositoryKey { company, workspace };
        if without_git {
            // Leaving them out writes trees that no snapshot names.
            self.store.announce_repository(key).await?;
        }
        let lull = self.lull(key).await?;
        let pieces = self.files.write_pieces(move |files, out| {
            let repository = files.repository(company, workspace);
            let export = || {
                let snapshot = if without_git {
                    repository.sides(repository.save_empty()?.id, snapshot, &limits)?.run
                } else {
                    snapshot
                };
                repository.export_tar(snapshot, out)
            };
            export().map_err(storage)
        });
        Ok(lull.explaining(pieces))
    }
}

/// Reads an archive on a task of its own. A caller who goes away cuts the archive short, and not the clean-up after it.
async fn to_the_end<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
    pieces: Pieces,
    read: impl FnOnce(Pieces) -> F,
) -> Result<T> {
    let gone = CancellationToken::new();
    let _caller = gone.clone().drop_guard();
    let read = read(pieces.take_until(gone.cancelled_owned()).boxed());
    tokio::spawn(read.in_current_span()).await.map_err(anyhow::Error::from)?
}
