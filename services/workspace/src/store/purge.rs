//! The `purges` table, and the commits that begin, do and end a purge.
//!
//! The holds of a task or a workspace keep their rows, as tombstones: they refuse a late `TakeHold`, and the feed names
//! them.

use std::time::Duration;

use belay_api::{Reason, Refusal};
use belay_service::guard::{self, Actor, Privacy, Target};
use belay_service::receipt::Receipt;
use belay_service::{CompanyId, Result, RunId, WorkspaceId, purge, wake};
use sqlx::PgConnection;
use uuid::Uuid;

use super::packs::{self, RepositoryKey};
use super::{Facts, Store, audit};
use crate::hold::HoldKey;

/// Each comes before those that it refers to.
const TABLES: [&str; 13] = [
    "feed",
    "exceptions",
    "attachments",
    "snapshots",
    "packs",
    "repositories",
    "attestations",
    "stop_proofs",
    "sandboxes",
    "holds",
    "workspaces",
    "audit",
    "receipts",
];

#[derive(Clone, Copy, PartialEq, sqlx::Type)]
#[sqlx(type_name = "text", rename_all = "snake_case")]
pub enum Scope {
    Task,
    Workspace,
    Company,
}

/// A company's purge, or a task's or a workspace's in one repository.
#[derive(Clone, Copy, sqlx::FromRow)]
pub struct Purge {
    id: Uuid,
    pub scope: Scope,
    #[sqlx(flatten)]
    pub repository: RepositoryKey,
}

/// The condition for the holds that a purge covers, given its company, workspace and scope.
macro_rules! covered {
    () => {
        "company_id = $1 AND ($3 = 'company' OR (workspace_id = $2 AND ($3 = 'workspace' OR task_id = '')))"
    };
}

impl Facts {
    /// The facts that a purged workspace had.
    pub async fn purged_workspace(&self, company: CompanyId, id: WorkspaceId) -> Result<Option<Target>> {
        let select = sqlx::query_as(
            "SELECT private, readers FROM purges WHERE company_id = $1 AND id = $2 AND scope = 'workspace'",
        );
        let privacy = select.bind(company).bind(id).fetch_optional(&self.0).await?;
        Ok(privacy.map(|privacy| Target::company(company).workspace(id).privacy(privacy)))
    }
}

impl Store {
    /// Takes the task's id off its holds, and deletes its attachments.
    pub async fn purge_task(&self, (actor, receipt): (&Actor, &Receipt), id: Uuid, task: &str) -> Result<()> {
        let (mut transaction, company) = (self.0.begin().await?, actor.company);
        if receipt.replay::<()>(&mut transaction).await?.is_some() {
            return Ok(());
        }
        receipt.record(&mut transaction, &()).await?;
        check_settled(&mut transaction, company, None, Some(task)).await?;
        // Its own statement, so that the next sees what a capture attached before this got the hold's lock.
        let unname = sqlx::query_scalar(
            "UPDATE holds SET task_id = '' WHERE company_id = $1 AND task_id = $2 RETURNING workspace_id",
        );
        let held: Vec<Uuid> = unname.bind(company).bind(task).fetch_all(&mut *transaction).await?;
        let delete = sqlx::query(
            "WITH gone AS (DELETE FROM attachments WHERE company_id = $1 AND task_id = $2 RETURNING id, workspace_id),
               listed AS (DELETE FROM exceptions WHERE company_id = $1 AND list_id IN (SELECT id FROM gone))
             INSERT INTO purges (company_id, id, scope, workspace_id)
             SELECT $1, $3, 'task', * FROM (SELECT workspace_id FROM gone UNION SELECT unnest($4::uuid[])) AS concerned",
        );
        delete.bind(company).bind(task).bind(id).bind(held).execute(&mut *transaction).await?;
        audit(&mut transaction, actor, WorkspaceId(Uuid::nil()), None, "task_purged").await?;
        Ok(transaction.commit().await?)
    }

    /// Deletes the workspace's row, which frees its name or directory, unless an earlier call has.
    pub async fn purge_workspace(&self, (actor, receipt): (&Actor, &Receipt), id: WorkspaceId) -> Result<()> {
        let (mut transaction, company) = (self.0.begin().await?, actor.company);
        if receipt.replay::<()>(&mut transaction).await?.is_some() {
            return Ok(());
        }
        receipt.record(&mut transaction, &()).await?;
        // A hold is taken under this row's lock.
        let delete =
            sqlx::query_as("DELETE FROM workspaces WHERE company_id = $1 AND id = $2 RETURNING private, readers");
        if let Some(Privacy { private, readers }) =
            delete.bind(company).bind(id).fetch_optional(&mut *transaction).await?
        {
            check_settled(&mut transaction, company, Some(id), None).await?;
            let insert = sqlx::query(
                "INSERT INTO purges (company_id, id, workspace_id, scope, private, readers)
                 VALUES ($1, $2, $2, 'workspace', $3, $4)",
            );
            insert.bind(company).bind(id).bind(private).bind(readers).execute(&mut *transaction).await?;
            audit(&mut transaction, actor, id, None, "workspace_purged").await?;
            wake::send(&mut transaction, &[guard::topic(company)]).await?;
        }
        let stored = sqlx::query("SELECT FROM purges WHERE company_id = $1 AND id = $2 AND scope = 'workspace'");
        let stored = stored.bind(company).bind(id).fetch_optional(&mut *transaction).await?;
        stored.ok_or_else(|| Refusal::not_found("workspace", id))?;
        Ok(transaction.commit().await?)
    }

    pub async fn purge_company(&self, company: CompanyId) -> Result<()> {
        let mut transaction = self.0.begin().await?;
        purge::hold_up_writers(&mut transaction, company).await?;
        check_settled(&mut transaction, company, None, None).await?;
        let insert = sqlx::query(
            "INSERT INTO purges (company_id, id, workspace_id, scope) VALUES ($1, $1, $2, 'company') ON CONFLICT DO NOTHING",
        );
        insert.bind(company).bind(Uuid::nil()).execute(&mut *transaction).await?;
        Ok(transaction.commit().await?)
    }

    pub async fn purges(&self, company: CompanyId, id: Uuid) -> Result<Vec<Purge>> {
        let select = sqlx::query_as("SELECT * FROM purges WHERE company_id = $1 AND id = $2");
        Ok(select.bind(company).bind(id).fetch_all(&self.0).await?)
    }

    pub async fn due_purges(&self) -> Result<Vec<Purge>> {
        Ok(sqlx::query_as("SELECT * FROM purges WHERE due_at <= (SELECT clock()) ORDER BY due_at")
            .fetch_all(&self.0)
            .await?)
    }

    /// The holds that still have a sandbox, owe files or wait to be tidied.
    pub async fn holds_with_files(&self, Purge { scope, repository, .. }: Purge) -> Result<Vec<HoldKey>> {
        let select = sqlx::query_as(concat!(
            "SELECT company_id, run_id FROM holds LEFT JOIN sandboxes s USING (company_id, run_id) WHERE ",
            covered!(),
            " AND (owed IS NOT NULL OR untidy OR s.state IN ('in_use', 'kept', 'spent'))"
        ));
        Ok(select.bind(repository.company).bind(repository.workspace).bind(scope).fetch_all(&self.0).await?)
    }

    pub async fn workspaces_with_files(&self, company: CompanyId) -> Result<Vec<WorkspaceId>> {
        let select = sqlx::query_scalar(
            "SELECT workspace_id FROM repositories WHERE company_id = $1 UNION SELECT workspace_id FROM holds WHERE company_id = $1",
        );
        Ok(select.bind(company).fetch_all(&self.0).await?)
    }

    /// Deletes the rows that keep files or their names, and returns the runs that the purge covers. A company's rows
    /// go at the end, since they say which sandboxes are its own.
    pub async fn erase_rows(&self, Purge { scope, repository: key, .. }: Purge) -> Result<Vec<RunId>> {
        let mut transaction = self.0.begin().await?;
        let select = sqlx::query_scalar(concat!("SELECT run_id FROM holds WHERE ", covered!()));
        let runs: Vec<RunId> =
            select.bind(key.company).bind(key.workspace).bind(scope).fetch_all(&mut *transaction).await?;
        if scope != Scope::Company {
            erase_runs(&mut transaction, key.company, &runs).await?;
            packs::lock(&mut transaction, key).await?;
        }
        match scope {
            Scope::Task => erase_snapshots(&mut transaction, key, &runs).await?,
            Scope::Workspace => erase_repository(&mut transaction, key).await?,
            Scope::Company => {}
        }
        transaction.commit().await?;
        Ok(runs)
    }

    /// An upload or a collection that was under way may write packs after the last was erased. So the purge of a
    /// workspace or a company is due once more, `grace` after it began.
    pub async fn end_purge(&self, Purge { id, scope, repository: key }: Purge, grace: Duration) -> Result<()> {
        let mut transaction = self.0.begin().await?;
        if scope == Scope::Company {
            purge::delete_rows(&mut transaction, key.company, &TABLES).await?;
        }
        let end = sqlx::query(
            "WITH done AS (
               DELETE FROM purges WHERE company_id = $1 AND CASE $4
                 WHEN 'task' THEN (id, workspace_id) = ($2, $3) WHEN 'company' THEN scope <> $4 ELSE false END)
             UPDATE purges SET due_at = CASE WHEN at + make_interval(secs => $5) > clock() THEN at + make_interval(secs => $5) END
             WHERE company_id = $1 AND id = $2 AND scope <> 'task'",
        );
        let end = end.bind(key.company).bind(id).bind(key.workspace).bind(scope).bind(grace.as_secs_f64());
        end.execute(&mut *transaction).await?;
        Ok(transaction.commit().await?)
    }
}

/// What is absent means any.
async fn check_settled(
    transaction: &mut PgConnection,
    company: CompanyId,
    workspace: Option<WorkspaceId>,
    task: Option<&str>,
) -> Result<()> {
    let select = sqlx::query_scalar(
        "SELECT run_id FROM holds WHERE company_id = $1 AND state <> 'settled'
           AND (workspace_id = $2) IS NOT FALSE AND (task_id = $3) IS NOT FALSE LIMIT 1",
    );
    let holder: Option<RunId> = select.bind(company).bind(workspace).bind(task).fetch_optional(transaction).await?;
    let Some(run) = holder else { return Ok(()) };
    let why = format!("run {run} holds the workspace: call StopRun and wait for its save, or call AbandonHold");
    Err(Reason::FilesUnsettled.because(why).into())
}

/// Only a hold's own token fills its sandbox, and that reply lists paths.
async fn erase_runs(transaction: &mut PgConnection, company: CompanyId, runs: &[RunId]) -> Result<()> {
    let erase = sqlx::query(
        "WITH attached AS (DELETE FROM attachments WHERE company_id = $1 AND run_id = ANY($2) RETURNING id),
           listed AS (DELETE FROM exceptions WHERE company_id = $1 AND list_id = ANY($2 || ARRAY(SELECT id FROM attached))),
           attested AS (DELETE FROM attestations WHERE company_id = $1 AND run_id = ANY($2)),
           held AS (UPDATE holds SET excludes = '{}' WHERE company_id = $1 AND run_id = ANY($2) AND excludes <> '{}')
         DELETE FROM receipts WHERE company_id = $1 AND caller IN (SELECT 'hold:' || unnest($2))",
    );
    erase.bind(company).bind(Vec::from_iter(runs.iter().map(|run| run.0))).execute(transaction).await?;
    Ok(())
}

/// Drops the runs' snapshots, but for one row of the head, and those of attachments that are gone. Another run's base
/// has a row of its own.
async fn erase_snapshots(transaction: &mut PgConnection, key: RepositoryKey, runs: &[RunId]) -> Result<()> {
    let delete = sqlx::query(
        "DELETE FROM snapshots s WHERE company_id = $1 AND workspace_id = $2
           AND position IS DISTINCT FROM (
             SELECT max(position) FROM snapshots WHERE company_id = $1 AND workspace_id = $2 AND origin NOT IN ('attachment', 'merge')
               AND id = (SELECT head FROM workspaces WHERE company_id = $1 AND id = $2))
           AND (run_id = ANY($3) OR (origin = 'attachment' AND id NOT IN (
             SELECT unnest(array_remove(ARRAY[snapshot_id, private_snapshot_id], NULL)) FROM attachments
             WHERE company_id = $1 AND workspace_id = $2)))",
    );
    let runs = Vec::from_iter(runs.iter().map(|run| run.0));
    delete.bind(key.company).bind(key.workspace).bind(runs).execute(transaction).await?;
    Ok(())
}

/// No pack need stay condemned: the schema refuses every later snapshot of the workspace.
async fn erase_repository(transaction: &mut PgConnection, key: RepositoryKey) -> Result<()> {
    let delete = sqlx::query(
        "WITH attached AS (DELETE FROM attachments WHERE company_id = $1 AND workspace_id = $2 RETURNING id),
           listed AS (DELETE FROM exceptions WHERE company_id = $1 AND list_id IN (SELECT id FROM attached)),
           saved AS (DELETE FROM snapshots WHERE company_id = $1 AND workspace_id = $2),
           packed AS (DELETE FROM packs WHERE company_id = $1 AND workspace_id = $2)
         DELETE FROM repositories WHERE company_id = $1 AND workspace_id = $2",
    );
    delete.bind(key.company).bind(key.workspace).execute(&mut *transaction).await?;
    purge::erase_receipts_naming(transaction, key.company, key.workspace.0).await
}
