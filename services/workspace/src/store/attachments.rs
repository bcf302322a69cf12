//! The `attachments` and `exceptions` tables: what a run left that did not reach its workspace.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use belay_api::Refusal;
use belay_api::workspace as wire;
use belay_service::input::Page;
use belay_service::{CompanyId, Result, RunId, Time, WorkspaceId, stored_enum};
use belay_snapshot::{Saved, SnapshotId};
use sqlx::PgConnection;
use uuid::Uuid;

use super::{Store, parse};
use crate::hold::{Hold, HoldKey};

stored_enum! {
    ExceptionKind: wire::ExceptionKind { Conflict, Omitted }
}
stored_enum! {
    AttachmentKind: wire::AttachmentKind { Conflict }
}

#[derive(sqlx::FromRow)]
pub struct Exception {
    position: i64,
    pub path: Vec<u8>,
    pub kind: ExceptionKind,
    pub reason: String,
}

#[derive(sqlx::FromRow)]
pub struct Attachment {
    pub id: Uuid,
    pub task_id: String,
    pub run_id: RunId,
    pub kind: AttachmentKind,
    pub entries: i64,
    pub bytes: i64,
    pub created_at: Time,
}

impl Store {
    pub async fn exceptions(&self, key: HoldKey, page: &Page<i64>) -> Result<(Vec<Exception>, String)> {
        let mut rows: Vec<Exception> = sqlx::query_as(
            "SELECT * FROM exceptions WHERE company_id = $1 AND run_id = $2 AND position > $3 ORDER BY position LIMIT $4",
        )
        .bind(key.company)
        .bind(key.run)
        .bind(page.after.unwrap_or_default())
        .bind(page.limit())
        .fetch_all(&self.0)
        .await?;
        let next = page.finish(&mut rows, |row| row.position);
        Ok((rows, next))
    }

    pub async fn attachments(
        &self,
        company: CompanyId,
        task: &str,
        page: &Page<Uuid>,
    ) -> Result<(Vec<Attachment>, String)> {
        let mut rows: Vec<Attachment> = sqlx::query_as(
            "SELECT * FROM attachments WHERE company_id = $1 AND task_id = $2 AND id > $3 ORDER BY id LIMIT $4",
        )
        .bind(company)
        .bind(task)
        .bind(page.after.unwrap_or_default())
        .bind(page.limit())
        .fetch_all(&self.0)
        .await?;
        let next = page.finish(&mut rows, |row| row.id);
        Ok((rows, next))
    }

    /// Where an attachment's files are.
    pub async fn attachment_files(
        &self,
        company: CompanyId,
        task: &str,
        id: Uuid,
    ) -> Result<(WorkspaceId, SnapshotId)> {
        let row: Option<(WorkspaceId, String)> = sqlx::query_as(
            "SELECT workspace_id, snapshot_id FROM attachments WHERE company_id = $1 AND task_id = $2 AND id = $3",
        )
        .bind(company)
        .bind(task)
        .bind(id)
        .fetch_optional(&self.0)
        .await?;
        let (workspace, snapshot) = row.ok_or_else(|| Refusal::not_found("attachment", id))?;
        Ok((workspace, parse(&snapshot)?))
    }
}

pub(super) async fn attach(transaction: &mut PgConnection, hold: &Hold, files: &Saved) -> Result<Uuid> {
    let id = Uuid::now_v7();
    sqlx::query(
        "INSERT INTO attachments (company_id, id, task_id, run_id, workspace_id, kind, snapshot_id, entries, bytes)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)",
    )
    .bind(hold.key.company)
    .bind(id)
    .bind(&hold.task)
    .bind(hold.key.run)
    .bind(hold.workspace)
    .bind(AttachmentKind::Conflict)
    .bind(files.id.to_string())
    .bind(files.entries.cast_signed())
    .bind(files.bytes.cast_signed())
    .execute(transaction)
    .await?;
    Ok(id)
}

/// Adds paths, each with its reason, to the end of a hold's list.
pub(super) async fn list_exceptions<'a>(
    transaction: &mut PgConnection,
    key: HoldKey,
    kind: ExceptionKind,
    entries: impl IntoIterator<Item = (&'a Path, String)>,
) -> Result<()> {
    let (paths, reasons): (Vec<_>, Vec<_>) =
        entries.into_iter().map(|(path, why)| (path.as_os_str().as_bytes(), why)).unzip();
    if paths.is_empty() {
        return Ok(());
    }
    sqlx::query(
        "INSERT INTO exceptions (company_id, run_id, kind, path, reason, position)
         SELECT $1, $2, $3, path, reason, n + (SELECT count(*) FROM exceptions WHERE company_id = $1 AND run_id = $2)
         FROM unnest($4::bytea[], $5::text[]) WITH ORDINALITY AS listed (path, reason, n)",
    )
    .bind(key.company)
    .bind(key.run)
    .bind(kind)
    .bind(paths)
    .bind(reasons)
    .execute(transaction)
    .await?;
    Ok(())
}
