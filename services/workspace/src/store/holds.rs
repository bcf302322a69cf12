//! The steps of a hold that also touch other tables: taking, closing, filling, exporting and settling.

use anyhow::anyhow;
use belay_api::Refusal;
use belay_contain::Process;
use belay_service::guard::Actor;
use belay_service::{HoldOutcome, Result, WorkspaceId, database};
use belay_snapshot::SnapshotId;
use sqlx::PgConnection;

use super::attachments::{self, ExceptionKind};
use super::{Locked, Origin, Store, audit, record_snapshot, rows};
use crate::files::{Base, Export, Merged};
use crate::hold::{Hold, HoldKey, SandboxState};

/// Everything that names a hold, whether or not it exists.
#[derive(Clone)]
pub struct HoldRef {
    pub key: HoldKey,
    pub workspace: WorkspaceId,
    pub task: String,
}

pub enum Taken {
    Epoch(u64),
    Held(WorkspaceId),
}

impl Store {
    pub async fn take(&self, actor: &Actor, reference: &HoldRef) -> Result<Taken> {
        let HoldRef { key, workspace, task } = reference;
        let mut transaction = self.0.begin().await?;
        let is_directory = lock_workspace(&mut transaction, reference).await?;
        let is_directory = is_directory.ok_or_else(|| Refusal::not_found("workspace", workspace))?;
        if exists(&mut transaction, *key).await? {
            let hold = rows::read(&mut transaction, *key).await?;
            hold.check_open()?;
            return Ok(Taken::Epoch(hold.epoch.unwrap_or_default()));
        }
        // Nested directories are different rows, so their row locks do not keep them apart.
        if is_directory {
            database::lock(&mut transaction, &format!("directories {}", key.company)).await?;
        }
        if let Some(held) = held_in_the_way(&mut transaction, reference, is_directory).await? {
            return Ok(Taken::Held(held));
        }
        let epoch: i64 = sqlx::query_scalar(
            "WITH next AS (UPDATE workspaces SET epoch = epoch + 1 WHERE company_id = $1 AND id = $3 RETURNING epoch)
             INSERT INTO holds (company_id, run_id, workspace_id, task_id, epoch, state)
             SELECT $1, $2, $3, $4, epoch, 'open' FROM next RETURNING epoch",
        )
        .bind(key.company)
        .bind(key.run)
        .bind(workspace)
        .bind(task)
        .fetch_one(&mut *transaction)
        .await?;
        audit(&mut transaction, actor, *workspace, Some(key.run), "hold_taken").await?;
        transaction.commit().await?;
        Ok(Taken::Epoch(epoch.cast_unsigned()))
    }

    /// Closes a hold. One that was never taken gets a tombstone, which refuses a late `TakeHold`.
    pub async fn close(&self, actor: &Actor, reference: &HoldRef) -> Result<Hold> {
        let HoldRef { key, workspace, task } = reference;
        let mut transaction = self.0.begin().await?;
        if !exists(&mut transaction, *key).await? {
            lock_workspace(&mut transaction, reference).await?;
            let tombstone = sqlx::query(
                "INSERT INTO holds (company_id, run_id, workspace_id, task_id, state, outcome)
                 VALUES ($1, $2, $3, $4, 'settled', 'unused') ON CONFLICT DO NOTHING",
            );
            let tombstone = tombstone.bind(key.company).bind(key.run).bind(workspace).bind(task);
            if tombstone.execute(&mut *transaction).await?.rows_affected() > 0 {
                audit(&mut transaction, actor, *workspace, Some(key.run), "hold_forestalled").await?;
            }
        }
        let mut locked = Locked::load(transaction, *key).await?;
        locked.hold.close();
        locked.commit(actor).await
    }

    pub async fn mark_filled(&self, actor: &Actor, key: HoldKey, base: &Base) -> Result<()> {
        let mut locked = self.lock(key).await?;
        locked.hold.fillable()?.filled = Some(base.filled.clone());
        if let Some(new) = &base.new {
            record_snapshot(&mut locked.transaction, &locked.hold, Origin::Base, new).await?;
            set_head(&mut locked.transaction, &locked.hold, new.id, new.entries > 0).await?;
        }
        locked.commit(actor).await.map(drop)
    }

    /// Fixes the snapshot that the hold saves, unless another replica has.
    pub async fn record_export(&self, actor: &Actor, key: HoldKey, export: &Export) -> Result<Hold> {
        let mut locked = self.lock(key).await?;
        let Locked { hold, transaction, .. } = &mut locked;
        if hold.exported.is_none() && hold.outcome().is_none() {
            (hold.exported, hold.changes) = (Some(export.saved.id), export.changes);
            if let Some(sandbox) = hold.sandbox.as_mut().filter(|_| export.left_data_behind()) {
                sandbox.state = SandboxState::Kept;
            }
            record_snapshot(transaction, hold, Origin::Run, &export.saved).await?;
            let omissions =
                export.saved.omissions.iter().map(|omission| (&*omission.path, omission.reason.to_string()));
            attachments::list_exceptions(transaction, key, ExceptionKind::Omitted, omissions).await?;
        }
        locked.commit(actor).await
    }

    /// Records the copier's end, makes the exported snapshot the head and frees the workspace, all at once.
    pub async fn settle_saved(&self, actor: &Actor, key: HoldKey, copier: &Process, merged: &Merged) -> Result<Hold> {
        let mut locked = self.lock(key).await?;
        let Locked { hold, transaction, .. } = &mut locked;
        hold.end_copier(copier);
        if hold.settle(HoldOutcome::Saved)? {
            let head = hold.exported.ok_or_else(|| anyhow!("a hold was saved with no snapshot"))?;
            set_head(transaction, hold, head, hold.changes.added > 0).await?;
            hold.changes.conflicts = merged.conflicts.len() as u64;
            let conflicts = merged.conflicts.iter().map(|conflict| (&*conflict.path, conflict.kind.to_string()));
            attachments::list_exceptions(transaction, key, ExceptionKind::Conflict, conflicts).await?;
            if let Some(files) = &merged.attachment {
                record_snapshot(transaction, hold, Origin::Attachment, files).await?;
                hold.attachments.push(attachments::attach(transaction, hold, files).await?);
            }
        }
        locked.commit(actor).await
    }
}

/// Locks a workspace and says whether it is a directory, if it exists.
async fn lock_workspace(transaction: &mut PgConnection, reference: &HoldRef) -> Result<Option<bool>> {
    let lock = "SELECT directory IS NOT NULL FROM workspaces WHERE company_id = $1 AND id = $2 FOR NO KEY UPDATE";
    Ok(sqlx::query_scalar(lock)
        .bind(reference.key.company)
        .bind(reference.workspace)
        .fetch_optional(transaction)
        .await?)
}

async fn exists(connection: &mut PgConnection, key: HoldKey) -> Result<bool> {
    let select = sqlx::query_scalar("SELECT EXISTS (SELECT FROM holds WHERE company_id = $1 AND run_id = $2)");
    Ok(select.bind(key.company).bind(key.run).fetch_one(connection).await?)
}

/// A held workspace that is this one, or a directory inside or around it.
async fn held_in_the_way(
    transaction: &mut PgConnection,
    reference: &HoldRef,
    is_directory: bool,
) -> Result<Option<WorkspaceId>> {
    let select = if is_directory {
        "SELECT held.id FROM holds h
         JOIN workspaces held ON (held.company_id, held.id) = ($1, h.workspace_id)
         JOIN workspaces own ON (own.company_id, own.id) = ($1, $2)
         WHERE h.company_id = $1 AND h.state <> 'settled'
           AND (position(own.directory IN held.directory) = 1 OR position(held.directory IN own.directory) = 1)
         LIMIT 1"
    } else {
        "SELECT workspace_id FROM holds WHERE company_id = $1 AND workspace_id = $2 AND state <> 'settled'"
    };
    Ok(sqlx::query_scalar(select)
        .bind(reference.key.company)
        .bind(reference.workspace)
        .fetch_optional(transaction)
        .await?)
}

/// Moves the head, under the hold's epoch. `has_files` notes the directory's filesystem as one that had files.
async fn set_head(transaction: &mut PgConnection, hold: &Hold, head: SnapshotId, has_files: bool) -> Result<()> {
    let device = hold.filled().and_then(|filled| filled.directory.as_ref()).filter(|_| has_files);
    let moved = sqlx::query(
        "UPDATE workspaces SET head = $4, device = coalesce($5, device) WHERE company_id = $1 AND id = $2 AND epoch = $3",
    )
    .bind(hold.key.company)
    .bind(hold.workspace)
    .bind(hold.epoch.map(u64::cast_signed))
    .bind(head.to_string())
    .bind(device.map(|identity| identity.device))
    .execute(transaction)
    .await?;
    if moved.rows_affected() == 0 {
        return Err(anyhow!("the hold of run {} is unsettled under an old epoch", hold.key.run).into());
    }
    Ok(())
}
