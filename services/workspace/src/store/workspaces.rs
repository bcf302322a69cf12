//! The `workspaces` table.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use belay_api::{Reason, Refusal};
use belay_git::Worktree;
use belay_service::guard::{self, Actor, Privacy};
use belay_service::input::Page;
use belay_service::receipt::Receipt;
use belay_service::{CompanyId, Result, RunId, WorkspaceId, database, wake};
use belay_snapshot::{Saved, SnapshotId};
use prost::Message;
use sqlx::PgConnection;
use uuid::Uuid;

use super::attachments::Owner;
use super::snapshots::{self, Origin};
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
    pub worktree: Option<Worktree>,
    pub excludes: Vec<String>,
}

impl Workspace {
    pub fn git_worktree(&self) -> Result<&Worktree, Refusal> {
        self.worktree.as_ref().ok_or_else(|| {
            Reason::WrongCause.because("the workspace is not a git worktree: mend it, and call RetryTask")
        })
    }
}

/// What a request chooses about a workspace. What is absent stays.
#[derive(Default)]
pub struct Choices {
    pub start_from_checkpoint: Option<bool>,
    pub privacy: Option<Privacy>,
    pub excludes: Option<Vec<String>>,
}

/// Where a workspace's files live, which also names it.
pub enum Kind {
    Stored(String),
    /// A real path.
    Directory(PathBuf),
    Worktree(Worktree),
}

/// The id and the first head of a stored workspace that must be new.
pub type Source = (WorkspaceId, Saved);

#[derive(sqlx::FromRow)]
struct Row {
    id: WorkspaceId,
    position: i64,
    name: Option<String>,
    directory: Option<Vec<u8>>,
    epoch: i64,
    head: Option<String>,
    device: Option<i64>,
    holder: Option<RunId>,
    start_from_checkpoint: bool,
    repository: Option<Vec<u8>>,
    base_ref: Option<String>,
    branch: Option<String>,
    excludes: Vec<String>,
    #[sqlx(flatten)]
    privacy: Privacy,
}

impl Row {
    fn into_workspace(self) -> Result<Workspace> {
        let directory = self.directory.map(path_from_column);
        let worktree = self.repository.map(path_from_column).zip(directory.clone()).zip(self.base_ref.zip(self.branch));
        Ok(Workspace {
            id: self.id,
            name: self.name,
            directory,
            worktree: worktree.map(|((repository, directory), (base_ref, branch))| Worktree {
                repository,
                directory,
                base_ref,
                branch,
            }),
            excludes: self.excludes,
            epoch: self.epoch.cast_unsigned(),
            head: self.head.as_deref().map(parse).transpose()?,
            device: self.device,
            holder: self.holder,
            start_from_checkpoint: self.start_from_checkpoint,
            privacy: self.privacy,
        })
    }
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

    /// The rows that a page is made from, newest first, each with its position.
    pub async fn workspaces(&self, company: CompanyId, page: &Page<i64>) -> Result<Vec<(i64, Workspace)>> {
        let select = sqlx::query_as(
            "SELECT *, (SELECT run_id FROM holds WHERE company_id = $1 AND workspace_id = w.id AND state <> 'settled') AS holder
             FROM workspaces w WHERE company_id = $1 AND position < $2 ORDER BY position DESC LIMIT $3",
        );
        let select = select.bind(company).bind(page.after.unwrap_or(i64::MAX)).bind(page.limit());
        let rows: Vec<Row> = select.fetch_all(&self.0).await?;
        rows.into_iter().map(|row| Ok((row.position, row.into_workspace()?))).collect()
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
        (choices, source): (&Choices, Option<&Source>),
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
            Some(_) if source.is_some() => return Err(name_taken().into()),
            Some(id) => id,
            None => create(&mut transaction, actor, kind, source).await?,
        };
        let workspace = read(&mut transaction, actor.company, id).await?;
        if matches!(kind, Kind::Worktree(asked) if workspace.worktree.as_ref().is_none_or(|it| it.repository != asked.repository))
        {
            return Err(name_taken().into());
        }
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

pub fn name_taken() -> Refusal {
    Reason::NameTaken.because("that name or directory is not available: choose another")
}

impl Kind {
    /// The columns `name` and `directory`.
    fn columns(&self) -> (Option<&str>, Option<Vec<u8>>) {
        match self {
            Self::Stored(name) => (Some(name), None),
            Self::Directory(path) | Self::Worktree(Worktree { directory: path, .. }) => {
                (None, Some(path_to_column(path)))
            }
        }
    }
}

pub(super) async fn find(
    connection: &mut PgConnection,
    company: CompanyId,
    kind: &Kind,
) -> Result<Option<WorkspaceId>> {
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
    if let Some(excludes) = choices.excludes.as_ref().filter(|excludes| **excludes != workspace.excludes) {
        let update = sqlx::query("UPDATE workspaces SET excludes = $3 WHERE company_id = $1 AND id = $2");
        update.bind(actor.company).bind(id).bind(excludes).execute(&mut *transaction).await?;
        audit(transaction, actor, id, None, "excludes_changed").await?;
        workspace.excludes.clone_from(excludes);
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

async fn create(
    transaction: &mut PgConnection,
    actor: &Actor,
    kind: &Kind,
    source: Option<&Source>,
) -> Result<WorkspaceId> {
    let (name, directory) = kind.columns();
    let id = source.map_or_else(|| WorkspaceId(Uuid::now_v7()), |(id, _)| *id);
    let worktree = if let Kind::Worktree(worktree) = kind { Some(worktree) } else { None };
    // Holds on nested directories take turns within a company. Across companies there is nobody to wait behind.
    let created = sqlx::query(
        "INSERT INTO workspaces (company_id, id, name, directory, head, repository, base_ref, branch)
         SELECT $1, $2, $3, $4, $5, $6, $7, $8
         WHERE $4 IS NULL OR NOT EXISTS (
           SELECT FROM workspaces, unnest(ARRAY[directory, repository]) AS theirs, unnest(ARRAY[$4, $6]::bytea[]) AS ours
           WHERE company_id <> $1 AND (position(theirs IN ours) = 1 OR position(ours IN theirs) = 1))",
    );
    let created = created
        .bind(actor.company)
        .bind(id)
        .bind(name)
        .bind(directory)
        .bind(source.map(|(_, head)| head.id.to_string()));
    let created = created.bind(worktree.map(|it| path_to_column(&it.repository))).bind(worktree.map(|it| &it.base_ref));
    if created.bind(worktree.map(|it| &it.branch)).execute(&mut *transaction).await?.rows_affected() == 0 {
        return Err(Reason::WorkspaceInvalid.because("that directory is not available: choose another").into());
    }
    if let Some((_, head)) = source {
        snapshots::record(
            transaction,
            &Owner { company: actor.company, workspace: id, task: "", run: None },
            Origin::Source,
            head,
        )
        .await?;
    }
    audit(transaction, actor, id, None, "workspace_created").await?;
    Ok(id)
}

pub(super) async fn read(connection: &mut PgConnection, company: CompanyId, id: WorkspaceId) -> Result<Workspace> {
    let row: Option<Row> = sqlx::query_as(
        "SELECT *, (SELECT run_id FROM holds WHERE company_id = $1 AND workspace_id = $2 AND state <> 'settled') AS holder
         FROM workspaces WHERE company_id = $1 AND id = $2",
    )
    .bind(company)
    .bind(id)
    .fetch_optional(connection)
    .await?;
    row.ok_or_else(|| Refusal::not_found("workspace", id))?.into_workspace()
}
