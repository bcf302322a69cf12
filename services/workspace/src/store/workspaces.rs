//! The `workspaces` table.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use belay_api::{Reason, Refusal};
use belay_service::guard::{self, Actor, Privacy};
use belay_service::receipt::Receipt;
use belay_service::{CompanyId, Result, RunId, WorkspaceId, database, wake};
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
    pub privacy: Privacy,
}

/// What a request chooses about a workspace. What is absent stays.
#[derive(Default)]
pub struct Choices {
    pub start_from_checkpoint: Option<bool>,
    pub privacy: Option<Privacy>,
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
    #[sqlx(flatten)]
    privacy: Privacy,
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

    pub async fn find(&self, company: CompanyId, kind: &Kind) -> Result<Option<WorkspaceId>> {
        find(&mut *self.0.acquire().await?, company, kind).await
    }

    /// Finds the workspace or makes it. Making is rare, and is done under one lock for all companies. `permitted` is
    /// the one that the caller found before, and may see.
    pub async fn find_or_create<R: Message + Default>(
        &self,
        (actor, receipt): (&Actor, &Receipt),
        (kind, permitted): (&Kind, Option<WorkspaceId>),
        choices: &Choices,
        reply: impl Fn(&Workspace) -> R,
    ) -> Result<R> {
        let mut transaction = self.0.begin().await?;
        if permitted.is_none() {
            database::lock(&mut transaction, "workspaces").await?;
        }
        if let Some(first) = receipt.replay(&mut transaction).await? {
            return Ok(first);
        }
        let id = match find(&mut transaction, actor.company, kind).await? {
            Some(id) => id,
            None => create(&mut transaction, actor, kind).await?,
        };
        let workspace = read(&mut transaction, actor.company, id).await?;
        if workspace.privacy.private && permitted != Some(id) {
            return Err(Reason::Unavailable.because("that workspace was made just now: repeat the call").into());
        }
        let reply = reply(&choose(&mut transaction, actor, workspace, choices).await?);
        receipt.record(&mut transaction, &reply).await?;
        transaction.commit().await?;
        Ok(reply)
    }

    pub async fn change_workspace<R: Message + Default>(
        &self,
        (actor, receipt): (&Actor, &Receipt),
        id: WorkspaceId,
        choices: &Choices,
        reply: impl Fn(&Workspace) -> R,
    ) -> Result<R> {
        let mut transaction = self.0.begin().await?;
        if let Some(first) = receipt.replay(&mut transaction).await? {
            return Ok(first);
        }
        let workspace = read(&mut transaction, actor.company, id).await?;
        let reply = reply(&choose(&mut transaction, actor, workspace, choices).await?);
        receipt.record(&mut transaction, &reply).await?;
        transaction.commit().await?;
        Ok(reply)
    }
}

impl Kind {
    /// The columns `name` and `directory`.
    fn columns(&self) -> (Option<&str>, Option<Vec<u8>>) {
        match self {
            Self::Stored(name) => (Some(name), None),
            Self::Directory(path) => (None, Some(path_to_column(path))),
        }
    }
}

async fn find(connection: &mut PgConnection, company: CompanyId, kind: &Kind) -> Result<Option<WorkspaceId>> {
    let (name, directory) = kind.columns();
    let select =
        sqlx::query_scalar("SELECT id FROM workspaces WHERE company_id = $1 AND (name = $2 OR directory = $3)");
    Ok(select.bind(company).bind(name).bind(directory).fetch_optional(connection).await?)
}

async fn choose(
    transaction: &mut PgConnection,
    actor: &Actor,
    mut workspace: Workspace,
    choices: &Choices,
) -> Result<Workspace> {
    let id = workspace.id;
    if let Some(choice) = choices.start_from_checkpoint.filter(|choice| *choice != workspace.start_from_checkpoint) {
        let update = sqlx::query("UPDATE workspaces SET start_from_checkpoint = $3 WHERE company_id = $1 AND id = $2");
        update.bind(actor.company).bind(id).bind(choice).execute(&mut *transaction).await?;
        audit(transaction, actor, id, None, "workspace_changed").await?;
        workspace.start_from_checkpoint = choice;
    }
    if let Some(privacy) = choices.privacy.as_ref().filter(|privacy| **privacy != workspace.privacy) {
        let update = sqlx::query("UPDATE workspaces SET private = $3, readers = $4 WHERE company_id = $1 AND id = $2");
        update
            .bind(actor.company)
            .bind(id)
            .bind(privacy.private)
            .bind(&privacy.readers)
            .execute(&mut *transaction)
            .await?;
        audit(transaction, actor, id, None, "privacy_changed").await?;
        wake::send(transaction, &[guard::topic(actor.company)]).await?;
        workspace.privacy = privacy.clone();
    }
    Ok(workspace)
}

async fn create(transaction: &mut PgConnection, actor: &Actor, kind: &Kind) -> Result<WorkspaceId> {
    let (name, directory) = kind.columns();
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
        privacy: row.privacy,
    })
}
