//! The `attachments` and `exceptions` tables: what a run left that did not reach its workspace.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use belay_api::workspace as wire;
use belay_api::{Reason, Refusal};
use belay_service::guard::Actor;
use belay_service::input::Page;
use belay_service::{CompanyId, Result, RunId, Time, WorkspaceId, stored_enum};
use belay_snapshot::SnapshotId;
use sqlx::PgConnection;
use uuid::Uuid;

use super::snapshots::{self, Origin};
use super::{Store, audit, parse};
use crate::files::Attached;
use crate::hold::Hold;

stored_enum! {
    ExceptionKind: wire::ExceptionKind { Conflict, Omitted, Secret, Deleted, Excluded, Git, GitConflict }
}
stored_enum! {
    AttachmentKind: wire::AttachmentKind { Conflict, Changes, Checkpoint, Added }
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
    position: i64,
    pub run_id: Option<RunId>,
    pub workspace_id: WorkspaceId,
    pub snapshot_id: String,
    pub private_snapshot_id: Option<String>,
    pub exception_count: i64,
    pub kind: AttachmentKind,
    pub entries: i64,
    pub bytes: i64,
    pub created_at: Time,
}

impl Attachment {
    pub fn snapshot(&self) -> Result<SnapshotId> {
        parse(&self.snapshot_id)
    }
}

/// Whose files a snapshot or an attachment holds.
pub struct Owner<'a> {
    pub company: CompanyId,
    pub workspace: WorkspaceId,
    pub task: &'a str,
    pub run: Option<RunId>,
}

impl<'a> Owner<'a> {
    pub fn of(hold: &'a Hold) -> Self {
        Self { company: hold.key.company, workspace: hold.workspace, task: &hold.task, run: Some(hold.key.run) }
    }
}

impl Store {
    /// `list` is a hold's run, or an attachment.
    pub async fn exceptions(
        &self,
        company: CompanyId,
        list: Uuid,
        page: &Page<i64>,
    ) -> Result<(Vec<Exception>, String)> {
        let mut rows: Vec<Exception> = sqlx::query_as(
            "SELECT * FROM exceptions WHERE company_id = $1 AND list_id = $2 AND position > $3 ORDER BY position LIMIT $4",
        )
        .bind(company)
        .bind(list)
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
        (page, newest_first): (&Page<i64>, bool),
    ) -> Result<(Vec<Attachment>, String)> {
        const OLDEST: &str = "SELECT * FROM attachments WHERE company_id = $1 AND task_id = $2 AND position > $3
                              ORDER BY position LIMIT $4";
        const NEWEST: &str = "SELECT * FROM attachments WHERE company_id = $1 AND task_id = $2 AND position < $3
                              ORDER BY position DESC LIMIT $4";
        let (select, start) = if newest_first { (NEWEST, i64::MAX) } else { (OLDEST, 0) };
        let select =
            sqlx::query_as(select).bind(company).bind(task).bind(page.after.unwrap_or(start)).bind(page.limit());
        let mut rows: Vec<Attachment> = select.fetch_all(&self.0).await?;
        let next = page.finish(&mut rows, |row| row.position);
        Ok((rows, next))
    }

    pub async fn attachment(&self, company: CompanyId, task: &str, id: Uuid) -> Result<Attachment> {
        let select = sqlx::query_as("SELECT * FROM attachments WHERE company_id = $1 AND task_id = $2 AND id = $3");
        let row = select.bind(company).bind(task).bind(id).fetch_optional(&self.0).await?;
        Ok(row.ok_or_else(|| Refusal::not_found("attachment", id))?)
    }

    /// What an attachment's run started from, unless it has no run or that snapshot has expired.
    pub async fn base_of(&self, company: CompanyId, attachment: &Attachment) -> Result<Option<SnapshotId>> {
        let select = sqlx::query_scalar(
            "SELECT base FROM sandboxes WHERE company_id = $1 AND run_id = $2
               AND EXISTS (SELECT FROM snapshots s WHERE s.company_id = $1 AND s.workspace_id = $3 AND s.id = base)",
        );
        let select = select.bind(company).bind(attachment.run_id).bind(attachment.workspace_id);
        let base: Option<String> = select.fetch_optional(&self.0).await?;
        base.as_deref().map(parse).transpose()
    }

    /// The first paths that an attachment lists as deleted, in their order.
    pub async fn deletions(&self, company: CompanyId, attachment: Uuid, most: usize) -> Result<Vec<PathBuf>> {
        let select = sqlx::query_scalar(
            "SELECT path FROM exceptions WHERE company_id = $1 AND list_id = $2 AND kind = 'deleted'
             ORDER BY position LIMIT $3",
        );
        let paths: Vec<Vec<u8>> = select.bind(company).bind(attachment).bind(most as i64).fetch_all(&self.0).await?;
        Ok(paths.into_iter().map(|path| OsString::from_vec(path).into()).collect())
    }

    /// Stores an added attachment under its caller's id, or finds the one that an earlier try stored.
    pub async fn add_attachment(
        &self,
        actor: &Actor,
        owner: &Owner<'_>,
        id: Uuid,
        attached: &Attached,
    ) -> Result<Attachment> {
        let mut transaction = self.0.begin().await?;
        if attach(&mut transaction, owner, id, attached).await? {
            audit(&mut transaction, actor, owner.workspace, None, "attachment_added").await?;
        }
        transaction.commit().await?;
        let reused =
            || Reason::RequestIdReused.because("that request_id was used for another attachment: use a new one").into();
        let stored = match self.attachment(owner.company, owner.task, id).await {
            Err(belay_service::Error::Refused(_)) => return Err(reused()),
            stored => stored?,
        };
        let is_same = stored.snapshot()? == attached.files.id
            && stored.private_snapshot_id == attached.private.as_ref().map(|private| private.id.to_string());
        if is_same { Ok(stored) } else { Err(reused()) }
    }
}

/// Says whether the attachment is new.
pub(super) async fn attach(
    transaction: &mut PgConnection,
    owner: &Owner<'_>,
    id: Uuid,
    attached: &Attached,
) -> Result<bool> {
    let Attached { kind, files, private, exceptions } = attached;
    let inserted = sqlx::query(
        "INSERT INTO attachments (company_id, id, task_id, run_id, workspace_id, kind, snapshot_id, private_snapshot_id,
           entries, bytes, exception_count)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11) ON CONFLICT DO NOTHING",
    )
    .bind(owner.company)
    .bind(id)
    .bind(owner.task)
    .bind(owner.run)
    .bind(owner.workspace)
    .bind(kind)
    .bind(files.id.to_string())
    .bind(private.as_ref().map(|private| private.id.to_string()))
    .bind(files.entries.cast_signed())
    .bind(files.bytes.cast_signed())
    .bind(exceptions.len() as i64)
    .execute(&mut *transaction)
    .await?;
    if inserted.rows_affected() == 0 {
        return Ok(false);
    }
    for saved in [files].into_iter().chain(private) {
        snapshots::record(transaction, owner, Origin::Attachment, saved).await?;
    }
    let exceptions: Vec<_> = exceptions.iter().map(|(path, kind, why)| (path.as_path(), *kind, why.clone())).collect();
    list_exceptions(transaction, owner.company, id, exceptions).await.map(|()| true)
}

/// Adds paths, each with its reason, to the end of a list.
pub(super) async fn list_exceptions(
    transaction: &mut PgConnection,
    company: CompanyId,
    list: Uuid,
    entries: Vec<(&Path, ExceptionKind, String)>,
) -> Result<()> {
    if entries.is_empty() {
        return Ok(());
    }
    let (paths, kinds, reasons): (Vec<_>, Vec<_>, Vec<_>) =
        entries.into_iter().map(|(path, kind, why)| (path.as_os_str().as_bytes(), kind, why)).collect();
    sqlx::query(
        "INSERT INTO exceptions (company_id, list_id, path, kind, reason, position)
         SELECT $1, $2, path, kind, reason, n + (SELECT count(*) FROM exceptions WHERE company_id = $1 AND list_id = $2)
         FROM unnest($3::bytea[], $4::text[], $5::text[]) WITH ORDINALITY AS listed (path, kind, reason, n)",
    )
    .bind(company)
    .bind(list)
    .bind(paths)
    .bind(kinds)
    .bind(reasons)
    .execute(transaction)
    .await?;
    Ok(())
}
