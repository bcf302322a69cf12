//! The `snapshots` table. A row commits only after its data is durable, and pins the packs that it relies on.

use belay_api::Refusal;
use belay_service::input::Page;
use belay_service::{CompanyId, HoldOutcome, Result, RunId, Time, WorkspaceId};
use belay_snapshot::{Saved, SnapshotId};
use sqlx::PgConnection;

use super::attachments::Owner;
use super::{Store, packs};

/// Why a snapshot was made.
#[derive(Clone, Copy, PartialEq, sqlx::Type)]
#[sqlx(type_name = "text", rename_all = "snake_case")]
pub enum Origin {
    Source,
    Base,
    Run,
    Checkpoint,
    Restore,
    Attachment,
    Merge,
    Found,
}

/// A snapshot as history shows it, with its hold if it is where that ended.
#[derive(sqlx::FromRow)]
pub struct Listed {
    position: i64,
    pub id: String,
    pub origin: Origin,
    pub run_id: Option<RunId>,
    pub created_at: Time,
    pub entries: i64,
    pub bytes: i64,
    pub is_head: bool,
    pub base: Option<String>,
    pub outcome: Option<HoldOutcome>,
    pub changes: Option<[i64; 5]>,
}

pub(super) async fn record(
    transaction: &mut PgConnection,
    owner: &Owner<'_>,
    origin: Origin,
    saved: &Saved,
) -> Result<()> {
    packs::pin(transaction, owner.company, owner.workspace, &saved.packs).await?;
    let insert = sqlx::query(
        "INSERT INTO snapshots (company_id, workspace_id, run_id, origin, id, entries, bytes) VALUES ($1, $2, $3, $4, $5, $6, $7)",
    );
    let insert =
        insert.bind(owner.company).bind(owner.workspace).bind(owner.run).bind(origin).bind(saved.id.to_string());
    insert.bind(saved.entries.cast_signed()).bind(saved.bytes.cast_signed()).execute(transaction).await?;
    Ok(())
}

/// Makes the head a run's base, so that it outlives its time as the head. A head needs no pin: no collector drops it.
pub(super) async fn record_head_as_base(
    transaction: &mut PgConnection,
    owner: &Owner<'_>,
    head: SnapshotId,
) -> Result<()> {
    let insert = sqlx::query(
        "INSERT INTO snapshots (company_id, workspace_id, run_id, origin, id, entries, bytes)
         SELECT $1, $2, $3, 'base', id, entries, bytes FROM snapshots
         WHERE company_id = $1 AND workspace_id = $2 AND id = $4 AND origin <> 'merge' LIMIT 1",
    );
    insert
        .bind(owner.company)
        .bind(owner.workspace)
        .bind(owner.run)
        .bind(head.to_string())
        .execute(transaction)
        .await?;
    Ok(())
}

impl Store {
    /// Refuses a snapshot that is not, or is no longer, the workspace's.
    pub async fn check_snapshot(&self, company: CompanyId, workspace: WorkspaceId, id: SnapshotId) -> Result<()> {
        let select =
            sqlx::query("SELECT FROM snapshots WHERE company_id = $1 AND workspace_id = $2 AND id = $3 LIMIT 1");
        let found = select.bind(company).bind(workspace).bind(id.to_string()).fetch_optional(&self.0).await?;
        Ok(found.map(drop).ok_or_else(|| Refusal::not_found("snapshot", id))?)
    }

    pub async fn history(
        &self,
        company: CompanyId,
        workspace: WorkspaceId,
        page: &Page<i64>,
    ) -> Result<(Vec<Listed>, String)> {
        let select = sqlx::query_as(
            "SELECT s.*, s.id IS NOT DISTINCT FROM w.head AS is_head, x.base, h.outcome,
                    CASE WHEN h.run_id IS NOT NULL THEN ARRAY[added, modified, deleted, conflicts, omitted] END AS changes
             FROM snapshots s JOIN workspaces w ON (w.company_id, w.id) = (s.company_id, s.workspace_id)
             LEFT JOIN holds h ON (h.company_id, h.run_id, h.exported) = (s.company_id, s.run_id, s.id) AND origin IN ('run', 'restore')
             LEFT JOIN sandboxes x ON (x.company_id, x.run_id) = (h.company_id, h.run_id)
             WHERE s.company_id = $1 AND s.workspace_id = $2 AND s.position < $3 AND origin NOT IN ('attachment', 'merge')
             ORDER BY s.position DESC LIMIT $4",
        );
        let select = select.bind(company).bind(workspace).bind(page.after.unwrap_or(i64::MAX)).bind(page.limit());
        let mut rows: Vec<Listed> = select.fetch_all(&self.0).await?;
        let next = page.finish(&mut rows, |row| row.position);
        Ok((rows, next))
    }
}
