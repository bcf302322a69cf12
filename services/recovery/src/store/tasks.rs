//! The `tasks` table.

use std::time::Duration;

use belay_service::input::Page;
use belay_service::{CompanyId, Result, RunId, WorkspaceId};
use sqlx::PgConnection;
use uuid::Uuid;

use crate::rules::task::{Access, Episode, Facts, RetryPolicy, Status, Task};

#[derive(sqlx::FromRow)]
struct Row {
    id: String,
    version: i64,
    title: String,
    status: Status,
    agent_id: Option<String>,
    workspace_id: Option<WorkspaceId>,
    pool: String,
    retry_continuations: Option<i32>,
    retry_delay_ms: Option<i64>,
    time_limit_ms: Option<i64>,
    parent_id: Option<String>,
    private: bool,
    responsible_person: Option<String>,
    grantees: Vec<String>,
    stopped: bool,
    latest_run_id: Option<RunId>,
    episode_used: Option<i32>,
    episode_allowed: Option<i32>,
    episode_repairs: Option<i32>,
}

impl From<Row> for Task {
    fn from(row: Row) -> Self {
        let duration = |millis: i64| Duration::from_millis(millis.cast_unsigned());
        let episode = row.episode_used.zip(row.episode_allowed).zip(row.episode_repairs);
        Self {
            id: row.id,
            version: row.version.cast_unsigned(),
            facts: Facts {
                title: row.title,
                status: row.status,
                agent: row.agent_id,
                workspace: row.workspace_id,
                pool: row.pool,
                retry: RetryPolicy {
                    continuations: row.retry_continuations.map(i32::cast_unsigned),
                    delay: row.retry_delay_ms.map(duration),
                },
                time_limit: row.time_limit_ms.map(duration),
                parent: row.parent_id,
                access: Access {
                    private: row.private,
                    responsible_person: row.responsible_person,
                    grantees: row.grantees,
                },
            },
            stopped: row.stopped,
            latest_run: row.latest_run_id,
            episode: episode.map(|((used, allowed), repairs)| Episode {
                used: used.cast_unsigned(),
                allowed: allowed.cast_unsigned(),
                repairs: repairs.cast_unsigned(),
            }),
        }
    }
}

/// Gives a task that may not exist a row to lock. It stays only if its transaction commits.
pub async fn create_blank(transaction: &mut PgConnection, company: CompanyId, id: &str) -> Result<()> {
    let insert = sqlx::query("INSERT INTO tasks (company_id, id, position) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING");
    insert.bind(company).bind(id).bind(Uuid::now_v7()).execute(transaction).await?;
    Ok(())
}

pub async fn lock(transaction: &mut PgConnection, company: CompanyId, id: &str) -> Result<Option<Task>> {
    let select = sqlx::query_as::<_, Row>("SELECT * FROM tasks WHERE company_id = $1 AND id = $2 FOR NO KEY UPDATE");
    Ok(select.bind(company).bind(id).fetch_optional(transaction).await?.map(Task::from))
}

pub async fn read(connection: &mut PgConnection, company: CompanyId, ids: &[String]) -> Result<Vec<Task>> {
    let select = "SELECT * FROM tasks WHERE company_id = $1 AND id = ANY($2) ORDER BY array_position($2, id)";
    let rows = sqlx::query_as::<_, Row>(select).bind(company).bind(ids).fetch_all(connection).await?;
    Ok(rows.into_iter().map(Task::from).collect())
}

/// The ids of a page of tasks, newest first.
pub async fn page(
    connection: &mut PgConnection,
    company: CompanyId,
    page: &Page<Uuid>,
) -> Result<(Vec<String>, String)> {
    let mut rows: Vec<(String, Uuid)> = sqlx::query_as(
        "SELECT id, position FROM tasks WHERE company_id = $1 AND position < $2 ORDER BY position DESC LIMIT $3",
    )
    .bind(company)
    .bind(page.after.unwrap_or(Uuid::max()))
    .bind(page.limit())
    .fetch_all(connection)
    .await?;
    let next = page.finish(&mut rows, |(_, position)| *position);
    Ok((rows.into_iter().map(|(id, _)| id).collect(), next))
}

pub async fn write(transaction: &mut PgConnection, company: CompanyId, task: &Task) -> Result<()> {
    let millis = |duration: Duration| i64::try_from(duration.as_millis()).unwrap_or(i64::MAX);
    let facts = &task.facts;
    sqlx::query(
        "UPDATE tasks SET version = $3, title = $4, status = $5, agent_id = $6, workspace_id = $7, pool = $8,
           retry_continuations = $9, retry_delay_ms = $10, time_limit_ms = $11, stopped = $12, latest_run_id = $13,
           episode_used = $14, episode_allowed = $15, episode_repairs = $16, parent_id = $17, private = $18,
           responsible_person = $19, grantees = $20
         WHERE company_id = $1 AND id = $2",
    )
    .bind(company)
    .bind(&task.id)
    .bind(task.version.cast_signed())
    .bind(&facts.title)
    .bind(facts.status)
    .bind(&facts.agent)
    .bind(facts.workspace)
    .bind(&facts.pool)
    .bind(facts.retry.continuations.map(u32::cast_signed))
    .bind(facts.retry.delay.map(millis))
    .bind(facts.time_limit.map(millis))
    .bind(task.stopped)
    .bind(task.latest_run)
    .bind(task.episode.map(|episode| episode.used.cast_signed()))
    .bind(task.episode.map(|episode| episode.allowed.cast_signed()))
    .bind(task.episode.map(|episode| episode.repairs.cast_signed()))
    .bind(&facts.parent)
    .bind(facts.access.private)
    .bind(&facts.access.responsible_person)
    .bind(&facts.access.grantees)
    .execute(transaction)
    .await?;
    Ok(())
}
