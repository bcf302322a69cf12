//! The `workspaces` table.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use belay_api::{Reason, Refusal};
use belay_service::guard::Actor;
use belay_service::receipt::Receipt;
use belay_service::{CompanyId, Result, RunId, WorkspaceId, database};
use belay_snapshot::SnapshotId;
use prost::Message;
use sqlx::PgConnection;
use uuid::Uuid;

use super::{Store, audit, parse};

pub struct Workspace {
    pub id: WorkspaceId,
    pub name: Option<String>,
    pub directory: Option<PathBuf>,
    pub epoch: u64,
    pub head: Option<SnapshotId>,
    /// The filesystem that the directory was on when it last had files.
    pub device: Option<i64>,
    pub holder: Option<RunId>,
    pub start_from_checkpoint: bool,
}

/// Where a workspace's files live, which also names it.
pub enum Kind {
    Stored(String),
    /// A real path.
    Directory(PathBuf),
}

#[derive(sqlx::FromRow)]
struct Row {
    name: Option<String>,
    directory: Option<Vec<u8>>,
    epoch: i64,
    head: Option<String>,
    device: Option<i64>,
    holder: Option<RunId>,
    start_from_checkpoint: bool,
}

fn path_to_column(path: &Path) -> Vec<u8> {
    path.join("").into_os_string().into_vec()
}

pub(super) fn path_from_column(bytes: Vec<u8>) -> PathBuf {
    Path::new(&OsString::from_vec(bytes)).components().collect()
}

impl Store {
    pub async fn workspace(&self, company: CompanyId, id: WorkspaceId) -> Result<Workspace> {
        read(&mut *self.0.acquire().await?, company, id).await
    }

    pub async fn has_snapshot(&self, company: CompanyId, workspace: WorkspaceId, id: SnapshotId) -> Result<bool> {
        let select = sqlx::query_scalar(
            "SELECT EXISTS (SELECT FROM snapshots WHERE company_id = $1 AND workspace_id = $2 AND id = $3)",
        );
        Ok(select.bind(company).bind(workspace).bind(id.to_string()).fetch_one(&self.0).await?)
    }

    /// Finds the workspace or makes it. Making is rare, and is done under one lock for all companies.
    pub async fn find_or_create<R: Message + Default>(
        &self,
        actor: &Actor,
        receipt: &Receipt,
        kind: &Kind,
        start_from_checkpoint: Option<bool>,
        reply: impl Fn(&Workspace) -> R,
    ) -> Result<R> {
        let (name, directory) = match kind {
            Kind::Stored(name) => (Some(name.as_str()), None),
            Kind::Directory(path) => (None, Some(path_to_column(path))),
        };
        let find = || {
            let select = "SELECT id FROM workspaces WHERE company_id = $1 AND (name = $2 OR directory = $3)";
            sqlx::query_scalar::<_, WorkspaceId>(select).bind(actor.company).bind(name).bind(&directory)
        };
        let mut transaction = self.0.begin().await?;
        if let Some(first) = receipt.replay(&mut transaction).await? {
            return Ok(first);
        }
        let mut found = find().fetch_optional(&mut *transaction).await?;
        if found.is_none() {
            database::lock(&mut transaction, "workspaces").await?;
            found = find().fetch_optional(&mut *transaction).await?;
        }
        let id = match found {
            Some(id) => id,
            None => create(&mut transaction, actor, name, directory.as_deref()).await?,
        };
        let mut workspace = read(&mut transaction, actor.company, id).await?;
        if let Some(choice) = start_from_checkpoint.filter(|choice| *choice != workspace.start_from_checkpoint) {
            let update =
                sqlx::query("UPDATE workspaces SET start_from_checkpoint = $3 WHERE company_id = $1 AND id = $2");
            update.bind(actor.company).bind(id).bind(choice).execute(&mut *transaction).await?;
            audit(&mut transaction, actor, id, None, "workspace_changed").await?;
            workspace.start_from_checkpoint = choice;
        }
        let reply = reply(&workspace);
        receipt.record(&mut transaction, &reply).await?;
        transaction.commit().await?;
        Ok(reply)
    }
}

async fn create(
    transaction: &mut PgConnection,
    actor: &Actor,
    name: Option<&str>,
    directory: Option<&[u8]>,
) -> Result<WorkspaceId> {
    let id = WorkspaceId(Uuid::now_v7());
    // Holds on nested directories take turns within a company. Across companies there is nobody to wait behind.
    let created = sqlx::query(
        "INSERT INTO workspaces (company_id, id, name, directory) SELECT $1, $2, $3, $4
         WHERE $4 IS NULL OR NOT EXISTS (
           SELECT FROM workspaces WHERE company_id <> $1 AND (position(directory IN $4) = 1 OR position($4 IN directory) = 1))",
    );
    if created.bind(actor.company).bind(id).bind(name).bind(directory).execute(&mut *transaction).await?.rows_affected()
        == 0
    {
        return Err(Reason::WorkspaceInvalid.because("that directory is not available: choose another").into());
    }
    audit(transaction, actor, id, None, "workspace_created").await?;
    Ok(id)
}

async fn read(connection: &mut PgConnection, company: CompanyId, id: WorkspaceId) -> Result<Workspace> {
    let row: Option<Row> = sqlx::query_as(
        "SELECT *, (SELECT run_id FROM holds WHERE company_id = $1 AND workspace_id = $2 AND state <> 'settled') AS holder
         FROM workspaces WHERE company_id = $1 AND id = $2",
    )
    .bind(company)
    .bind(id)
    .fetch_optional(connection)
    .await?;
    let row = row.ok_or_else(|| Refusal::not_found("workspace", id))?;
    Ok(Workspace {
        id,
        name: row.name,
        directory: row.directory.map(path_from_column),
        epoch: row.epoch.cast_unsigned(),
        head: row.head.as_deref().map(parse).transpose()?,
        device: row.device,
        holder: row.holder,
        start_from_checkpoint: row.start_from_checkpoint,
    })
}
