//! The `actions` table.

use belay_service::input::Page;
use belay_service::{CompanyId, Result, RunId, Time};
use sqlx::{PgConnection, QueryBuilder};
use uuid::Uuid;

use crate::rules::action::{Action, ActionCause, ActionId, ActionOutcome, Owner};
use crate::rules::task::Status;

#[derive(sqlx::FromRow)]
struct Row {
    id: ActionId,
    task_id: String,
    run_id: Option<RunId>,
    cause: ActionCause,
    evidence: String,
    owner: String,
    owner_agent_id: Option<String>,
    return_agent_id: String,
    repair_task_id: Option<String>,
    opened_at: Time,
    outcome: Option<ActionOutcome>,
    resolved_to: Option<Status>,
}

impl Row {
    fn into_action(self) -> (String, Action) {
        let Self { id, task_id, run_id: run, cause, evidence, opened_at, outcome, resolved_to, .. } = self;
        let owner =
            self.owner_agent_id.map_or(if self.owner == "system" { Owner::System } else { Owner::Board }, Owner::Agent);
        let (return_agent, repair_task) = (self.return_agent_id, self.repair_task_id);
        (
            task_id,
            Action { id, run, cause, evidence, owner, return_agent, repair_task, opened_at, outcome, resolved_to },
        )
    }
}

/// The tasks' standing actions and the named one, each with its task's id.
pub async fn load(
    connection: &mut PgConnection,
    company: CompanyId,
    tasks: &[String],
    named: Option<ActionId>,
) -> Result<Vec<(String, Action)>> {
    let select = "SELECT * FROM actions WHERE company_id = $1 AND task_id = ANY($2)
                    AND (outcome IS NULL OR outcome = 'no_replay')
                  UNION ALL
                  SELECT * FROM actions WHERE company_id = $1 AND id = $3 AND outcome <> 'no_replay'
                  ORDER BY id";
    let rows: Vec<Row> = sqlx::query_as(select).bind(company).bind(tasks).bind(named).fetch_all(connection).await?;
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
        select.push(" AND (outcome IS NULL OR outcome = 'no_replay')");
    }
    select.push(" ORDER BY id LIMIT ").push_bind(page.limit());
    let mut rows: Vec<Row> = select.build_query_as().fetch_all(connection).await?;
    let next = page.finish_within(&mut rows, |row| row.id.0, |row| row.evidence.len());
    Ok((rows.into_iter().map(Row::into_action).collect(), next))
}

pub async fn write(transaction: &mut PgConnection, company: CompanyId, task: &str, action: &Action) -> Result<()> {
    let (owner, agent) = match &action.owner {
        Owner::System => ("system", None),
        Owner::Board => ("board", None),
        Owner::Agent(agent) => ("agent", Some(agent)),
    };
    sqlx::query(
        "INSERT INTO actions (company_id, id, task_id, kind, return_agent_id, opened_at, run_id, evidence, owner, outcome,
           cause, owner_agent_id, repair_task_id, resolved_to)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14)
         ON CONFLICT (company_id, id) DO UPDATE SET run_id = $7, evidence = $8, owner = $9, outcome = $10, cause = $11,
           owner_agent_id = $12, repair_task_id = $13, resolved_to = $14",
    )
    .bind(company)
    .bind(action.id)
    .bind(task)
    .bind(action.kind())
    .bind(&action.return_agent)
    .bind(action.opened_at)
    .bind(action.run)
    .bind(&action.evidence)
    .bind(owner)
    .bind(action.outcome)
    .bind(action.cause)
    .bind(agent)
    .bind(&action.repair_task)
    .bind(action.resolved_to)
    .execute(transaction)
    .await?;
    Ok(())
}
