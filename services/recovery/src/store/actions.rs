//! The `actions` table.

use belay_service::input::Page;
use belay_service::{CompanyId, Result, RunId, Time};
use sqlx::{PgConnection, QueryBuilder};
use uuid::Uuid;

use crate::rules::action::{Action, ActionId, ActionKind, ActionOutcome, Owner};

#[derive(sqlx::FromRow)]
struct Row {
    id: ActionId,
    task_id: String,
    run_id: RunId,
    kind: ActionKind,
    evidence: String,
    owner: Owner,
    return_agent_id: String,
    opened_at: Time,
    outcome: Option<ActionOutcome>,
}

impl Row {
    fn into_action(self) -> (String, Action) {
        let Self { id, task_id, run_id: run, kind, evidence, owner, return_agent_id: return_agent, opened_at, outcome } =
            self;
        (task_id, Action { id, run, kind, evidence, owner, return_agent, opened_at, outcome })
    }
}

/// The tasks' open actions, each with its task's id.
pub async fn load(
    connection: &mut PgConnection,
    company: CompanyId,
    tasks: &[String],
) -> Result<Vec<(String, Action)>> {
    let select = "SELECT * FROM actions WHERE company_id = $1 AND task_id = ANY($2) AND outcome IS NULL ORDER BY id";
    let rows: Vec<Row> = sqlx::query_as(select).bind(company).bind(tasks).fetch_all(connection).await?;
    Ok(rows.into_iter().map(Row::into_action).collect())
}

pub async fn page(
    connection: &mut PgConnection,
    company: CompanyId,
    (task, include_settled): (Option<&str>, bool),
    page: &Page<Uuid>,
) -> Result<(Vec<(String, Action)>, String)> {
    // Each filter is its own statement, so each gets the plan of its own index.
    let mut select = QueryBuilder::new("SELECT * FROM actions WHERE company_id = ");
    select.push_bind(company).push(" AND id > ").push_bind(page.after.unwrap_or_default());
    if let Some(task) = task {
        select.push(" AND task_id = ").push_bind(task);
    }
    if !include_settled {
        select.push(" AND outcome IS NULL");
    }
    select.push(" ORDER BY id LIMIT ").push_bind(page.limit());
    let mut rows: Vec<Row> = select.build_query_as().fetch_all(connection).await?;
    let next = page.finish(&mut rows, |row| row.id.0);
    Ok((rows.into_iter().map(Row::into_action).collect(), next))
}

pub async fn write(transaction: &mut PgConnection, company: CompanyId, task: &str, action: &Action) -> Result<()> {
    sqlx::query(
        "INSERT INTO actions (company_id, id, task_id, kind, return_agent_id, opened_at, run_id, evidence, owner, outcome)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)
         ON CONFLICT (company_id, id) DO UPDATE SET run_id = $7, evidence = $8, owner = $9, outcome = $10",
    )
    .bind(company)
    .bind(action.id)
    .bind(task)
    .bind(action.kind)
    .bind(&action.return_agent)
    .bind(action.opened_at)
    .bind(action.run)
    .bind(&action.evidence)
    .bind(action.owner)
    .bind(action.outcome)
    .execute(transaction)
    .await?;
    Ok(())
}
