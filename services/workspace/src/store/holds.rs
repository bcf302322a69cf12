//! The steps of a hold that also touch other tables: taking, filling, checkpoints, tombstones and attesting.

use anyhow::anyhow;
use belay_api::Refusal;
use belay_fault::Step;
use belay_service::guard::Actor;
use belay_service::{CompanyId, Result, RunId, WorkspaceId, database};
use belay_snapshot::{Saved, SnapshotId};
use sqlx::PgConnection;

use super::attachments::Owner;
use super::snapshots::{self, Origin};
use super::{Locked, Store, audit, parse, rows};
use crate::hold::{Hold, HoldKey};
use crate::sandbox::Filled;

/// An administrator's word that a sandbox or a copier stopped.
pub struct Attestation {
    pub owner: String,
    pub attester: String,
    pub evidence: String,
}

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
        if is_directory {
            lock_directories(&mut transaction, key.company).await?;
        }
        if let Some(held) = held_in_the_way(&mut transaction, key.company, *workspace, is_directory).await? {
            return Ok(Taken::Held(held));
        }
        let epoch: i64 = sqlx::query_scalar(
            "WITH next AS (UPDATE workspaces SET epoch = greatest(epoch, epoch_floor) + 1
                           WHERE company_id = $1 AND id = $3 RETURNING *)
             INSERT INTO holds (company_id, run_id, workspace_id, task_id, epoch, excludes, state)
             SELECT $1, $2, $3, $4, epoch, excludes, 'open' FROM next RETURNING epoch",
        )
        .bind(key.company)
        .bind(key.run)
        .bind(workspace)
        .bind(task)
        .fetch_one(&mut *transaction)
        .await?;
        audit(&mut transaction, actor, *workspace, Some(key.run), "hold_taken").await?;
        Step::TakeHold.call(transaction.commit()).await?;
        Ok(Taken::Epoch(epoch.cast_unsigned()))
    }

    /// Locks a hold. One that was never taken gets a tombstone, which refuses a late `TakeHold`.
    pub(super) async fn lock_or_forestall(&self, actor: &Actor, reference: &HoldRef) -> Result<Locked> {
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
        Locked::load(transaction, *key).await
    }

    /// `base` is the base if it had to be made, and `other` the checkpoint that it resumes or the snapshot that it restores.
    pub async fn mark_filled(
        &self,
        actor: &Actor,
        key: HoldKey,
        filled: &Filled,
        base: Option<&Saved>,
        other: Option<&Saved>,
    ) -> Result<()> {
        let mut locked = self.lock(key).await?;
        let sandbox = locked.hold.fillable()?;
        match &sandbox.filled {
            // Its agent may have started, and taken a checkpoint.
            Some(first) if first.contents() == filled.contents() => return Ok(()),
            Some(_) => {
                return Err(belay_api::Reason::SandboxMismatch
                    .because("another call filled it first: finish the run")
                    .into());
            }
            None => {}
        }
        // If this sandbox is lost too, the checkpoint that it resumed from is still the latest.
        (sandbox.filled, sandbox.checkpoint) = (Some(filled.clone()), filled.resumed.map(|(_, checkpoint)| checkpoint));
        let Locked { transaction, hold, .. } = &mut locked;
        match base {
            Some(base) => {
                set_head(transaction, hold, base.id, base.entries > 0).await?;
                snapshots::record(transaction, &Owner::of(hold), Origin::Base, base).await?;
            }
            None => snapshots::record_head_as_base(transaction, &Owner::of(hold), filled.base).await?,
        }
        if let Some(other) = other {
            let origin = if hold.is_restore() { Origin::Restore } else { Origin::Checkpoint };
            snapshots::record(transaction, &Owner::of(hold), origin, other).await?;
        }
        locked.commit(actor).await.map(drop)
    }

    pub async fn record_checkpoint(&self, actor: &Actor, key: HoldKey, saved: &Saved) -> Result<()> {
        let mut locked = self.lock(key).await?;
        if locked.hold.checkpointable()?.0.checkpoint.replace(saved.id) != Some(saved.id) {
            snapshots::record(&mut locked.transaction, &Owner::of(&locked.hold), Origin::Checkpoint, saved).await?;
        }
        locked.commit(actor).await.map(drop)
    }

    /// The checkpoint of the task's last filled sandbox, if that is all there is of it and the head has not moved since.
    pub async fn checkpoint_to_resume(&self, hold: &Hold, head: SnapshotId) -> Result<Option<(RunId, SnapshotId)>> {
        let found: Option<(RunId, String)> = sqlx::query_as(
            "SELECT run_id, checkpoint FROM (
               SELECT run_id, checkpoint, base, exported, outcome FROM holds JOIN sandboxes USING (company_id, run_id)
               WHERE company_id = $1 AND workspace_id = $2 AND task_id = $3 AND base IS NOT NULL
               ORDER BY epoch DESC LIMIT 1
             ) AS last WHERE outcome IN ('abandoned', 'lost') AND exported IS NULL AND base = $4
               AND EXISTS (SELECT FROM snapshots WHERE company_id = $1 AND workspace_id = $2 AND id = checkpoint)",
        )
        .bind(hold.key.company)
        .bind(hold.workspace)
        .bind(&hold.task)
        .bind(head.to_string())
        .fetch_optional(&self.0)
        .await?;
        found.map(|(run, checkpoint)| Ok((run, parse(&checkpoint)?))).transpose()
    }

    /// Earlier holds of the same directory whose copy-back was given up midway.
    pub async fn untidy_holds(&self, hold: &Hold) -> Result<Vec<Hold>> {
        let select = sqlx::query_as(
            "SELECT company_id, run_id FROM holds WHERE company_id = $1 AND workspace_id = $2 AND untidy",
        );
        let keys = select.bind(hold.key.company).bind(hold.workspace).fetch_all(&self.0).await?;
        futures::future::try_join_all(keys.into_iter().map(|key| self.hold(key))).await
    }

    pub async fn attest(
        &self,
        actor: &Actor,
        key: HoldKey,
        attestation: &Attestation,
        rule: impl FnOnce(&mut Hold),
    ) -> Result<Hold> {
        let mut locked = self.lock(key).await?;
        rule(&mut locked.hold);
        sqlx::query(
            "INSERT INTO attestations (company_id, run_id, owner, attester, evidence) VALUES ($1, $2, $3, $4, $5)
             ON CONFLICT DO NOTHING",
        )
        .bind(key.company)
        .bind(key.run)
        .bind(&attestation.owner)
        .bind(&attestation.attester)
        .bind(&attestation.evidence)
        .execute(&mut *locked.transaction)
        .await?;
        locked.commit(actor).await
    }

    /// The hold that registered this pod.
    pub async fn hold_of_pod(&self, uid: uuid::Uuid) -> Result<Option<HoldKey>> {
        let select = sqlx::query_as("SELECT company_id, run_id FROM sandboxes WHERE pod_uid = $1");
        Ok(select.bind(uid).fetch_optional(&self.0).await?)
    }

    pub async fn is_attested(&self, key: HoldKey, owner: &str) -> Result<bool> {
        let select = sqlx::query_scalar(
            "SELECT EXISTS (SELECT FROM attestations WHERE company_id = $1 AND run_id = $2 AND owner = $3)",
        );
        Ok(select.bind(key.company).bind(key.run).bind(owner).fetch_one(&self.0).await?)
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

/// Nested directories are different rows, so their row locks do not keep them apart.
pub(super) async fn lock_directories(transaction: &mut PgConnection, company: CompanyId) -> Result<()> {
    database::lock(transaction, &format!("directories {company}")).await
}

/// A held workspace that is this one, or a directory inside or around it.
pub(super) async fn held_in_the_way(
    transaction: &mut PgConnection,
    company: CompanyId,
    workspace: WorkspaceId,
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
    Ok(sqlx::query_scalar(select).bind(company).bind(workspace).fetch_optional(transaction).await?)
}

/// Moves the head, under the hold's epoch. `has_files` notes the directory's filesystem as one that had files.
pub(super) async fn set_head(
    transaction: &mut PgConnection,
    hold: &Hold,
    head: SnapshotId,
    has_files: bool,
) -> Result<()> {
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
