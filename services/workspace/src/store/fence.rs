//! The commits of a fence, and of bringing a restored ledger in step with the store.

use std::collections::HashSet;

use belay_service::Result;
use belay_service::guard::Actor;
use belay_snapshot::{PackId, Saved, SnapshotId};

use super::attachments::Owner;
use super::packs::{self, RepositoryKey};
use super::snapshots::{self, Origin};
use super::{Store, audit, parse};
use crate::hold::HoldKey;

/// A snapshot's row.
pub struct Recorded {
    pub position: i64,
    pub id: SnapshotId,
    /// Whether it is the head or an attachment.
    pub stays: bool,
}

impl Store {
    /// Has every workspace count its epochs on from the present microsecond. No count of holds has outrun the clock, so
    /// none is used again, however often the same backup is restored. A hold that is unsettled keeps its own, under
    /// which its save can still move the head. Returns how many workspaces there are.
    pub async fn fence_workspaces(&self, dry_run: bool) -> Result<u64> {
        let mut transaction = self.0.begin().await?;
        let jump = sqlx::query(
            "WITH fenced AS (
               UPDATE workspaces SET epoch_floor = greatest(epoch_floor, (extract(epoch FROM clock()) * 1e6)::bigint)
               RETURNING company_id, id
             ), announced AS (
               INSERT INTO repositories (company_id, workspace_id) SELECT * FROM fenced ON CONFLICT DO NOTHING
             )
             INSERT INTO audit (company_id, workspace_id, change, actor) SELECT company_id, id, 'fenced', 'fence' FROM fenced",
        );
        let workspaces = jump.execute(&mut *transaction).await?.rows_affected();
        let fall_behind = sqlx::query(
            "UPDATE repositories r SET collect_at = clock(), backup_packs = coalesce(backup_packs,
               ARRAY(SELECT id FROM packs p WHERE (p.company_id, p.workspace_id) = (r.company_id, r.workspace_id) AND NOT condemned))",
        );
        fall_behind.execute(&mut *transaction).await?;
        if dry_run {
            transaction.rollback().await?;
        } else {
            transaction.commit().await?;
        }
        Ok(workspaces)
    }

    pub async fn unsettled_holds(&self) -> Result<Vec<HoldKey>> {
        Ok(sqlx::query_as("SELECT company_id, run_id FROM holds WHERE state <> 'settled'").fetch_all(&self.0).await?)
    }

    /// The packs that the backup knew, unless the ledger has caught up with the store.
    pub async fn backup_packs(&self, key: RepositoryKey) -> Result<Option<HashSet<PackId>>> {
        let select =
            sqlx::query_scalar("SELECT backup_packs FROM repositories WHERE company_id = $1 AND workspace_id = $2");
        let packs: Option<Option<Vec<String>>> =
            select.bind(key.company).bind(key.workspace).fetch_optional(&self.0).await?;
        packs.flatten().map(|packs| packs.iter().map(|id| parse(id)).collect()).transpose()
    }

    pub async fn recorded_snapshots(&self, key: RepositoryKey) -> Result<Vec<Recorded>> {
        let select = sqlx::query_as(
            "SELECT position, id, origin = 'attachment'
               OR id IS NOT DISTINCT FROM (SELECT head FROM workspaces w WHERE w.company_id = $1 AND w.id = $2)
             FROM snapshots WHERE company_id = $1 AND workspace_id = $2",
        );
        let rows: Vec<(i64, String, bool)> = select.bind(key.company).bind(key.workspace).fetch_all(&self.0).await?;
        rows.into_iter().map(|(position, id, stays)| Ok(Recorded { position, id: parse(&id)?, stays })).collect()
    }

    /// Records the snapshots that were found. With `gone`, it also drops those rows, and the ledger has caught up.
    pub async fn catch_up(&self, key: RepositoryKey, found: &[Saved], gone: Option<&[i64]>) -> Result<()> {
        let (mut transaction, RepositoryKey { company, workspace }) = (self.0.begin().await?, key);
        packs::lock(&mut transaction, key).await?;
        let select = sqlx::query_scalar(
            "SELECT ARRAY(SELECT id FROM snapshots WHERE company_id = $1 AND workspace_id = $2)
             FROM repositories WHERE company_id = $1 AND workspace_id = $2 AND backup_packs IS NOT NULL",
        );
        let recorded: Option<Vec<String>> =
            select.bind(company).bind(workspace).fetch_optional(&mut *transaction).await?;
        // Another replica got here first.
        let Some(recorded) = recorded else { return Ok(()) };
        let owner = Owner { company, workspace, task: "", run: None };
        for saved in found.iter().filter(|saved| !recorded.contains(&saved.id.to_string())) {
            snapshots::record(&mut transaction, &owner, Origin::Found, saved).await?;
        }
        if let Some(gone) = gone {
            let finish = sqlx::query(
                "WITH dropped AS (DELETE FROM snapshots WHERE company_id = $1 AND workspace_id = $2 AND position = ANY($3))
                 UPDATE repositories SET backup_packs = NULL WHERE company_id = $1 AND workspace_id = $2",
            );
            finish.bind(company).bind(workspace).bind(gone).execute(&mut *transaction).await?;
            audit(&mut transaction, &Actor::system(company), workspace, None, "caught_up").await?;
        }
        Ok(transaction.commit().await?)
    }
}
