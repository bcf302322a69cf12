//! Tasks form trees: no cycle, and no deeper than [`DEEPEST`].

use belay_api::Refusal;
use belay_service::{CompanyId, Result, Time, database, input};
use sqlx::PgConnection;

use super::Store;
use crate::rules::due::Lane;

pub const DEEPEST: i32 = 64;

fn lock_name(company: CompanyId) -> String {
    format!("tree {company}")
}

/// Keeps every task under its parent until the transaction ends.
pub async fn hold_still(transaction: &mut PgConnection, company: CompanyId) -> Result<()> {
    database::share(transaction, &lock_name(company)).await
}

/// Checks that a task may move under a parent. A company's moves take turns, so two cannot make a cycle between them.
pub async fn check_move(transaction: &mut PgConnection, company: CompanyId, task: &str, parent: &str) -> Result<()> {
    database::lock(transaction, &lock_name(company)).await?;
    let (above, is_cycle, below): (Option<i32>, Option<bool>, i32) = sqlx::query_as(
        "WITH RECURSIVE up AS (
           SELECT id, parent_id, 1 AS depth FROM tasks WHERE company_id = $1 AND id = $3
           UNION ALL
           SELECT t.id, t.parent_id, depth + 1 FROM up JOIN tasks t ON t.company_id = $1 AND t.id = up.parent_id
           WHERE depth < $4
         ), down AS (
           SELECT $2::text AS id, 1 AS depth
           UNION ALL
           SELECT t.id, depth + 1 FROM down JOIN tasks t ON t.company_id = $1 AND t.parent_id = down.id WHERE depth < $4
         )
         SELECT max(depth), bool_or(id = $2), (SELECT max(depth) FROM down) FROM up",
    )
    .bind(company)
    .bind(task)
    .bind(parent)
    .bind(DEEPEST)
    .fetch_one(transaction)
    .await?;
    let above = above.ok_or_else(|| Refusal::not_found("parent task", parent))?;
    if is_cycle == Some(true) {
        return Err(input::invalid("parent_id", "be neither the task nor one of its descendants").into());
    }
    if above + below > DEEPEST {
        return Err(input::invalid("parent_id", format!("leave tasks nested at most {DEEPEST} deep")).into());
    }
    Ok(())
}

/// A task that has moved takes its descendants from under the gates above its old place.
pub async fn release_descendants(
    transaction: &mut PgConnection,
    company: CompanyId,
    task: &str,
    now: Time,
) -> Result<bool> {
    database::lock(transaction, &lock_name(company)).await?;
    let release = sqlx::query(
        "WITH RECURSIVE down AS (
           SELECT id FROM tasks WHERE company_id = $1 AND parent_id = $2
           UNION SELECT t.id FROM down JOIN tasks t ON t.company_id = $1 AND t.parent_id = down.id
         )
         INSERT INTO agenda (company_id, task_id, lane, due_at)
         SELECT $1, task_id, $3, least(queued_at, $4) FROM down JOIN continuations c ON c.company_id = $1 AND c.task_id = down.id
         WHERE c.state IN ('waiting', 'offered') AND c.wait_reason = 'gate' ON CONFLICT DO NOTHING",
    );
    Ok(release.bind(company).bind(task).bind(Lane::Release).bind(now).execute(transaction).await?.rows_affected() > 0)
}

/// Whether any of these tasks is private, or descends from one that is.
pub async fn any_private(transaction: &mut PgConnection, company: CompanyId, tasks: &[&String]) -> Result<bool> {
    if tasks.is_empty() {
        return Ok(false);
    }
    let select = sqlx::query_scalar(
        "WITH RECURSIVE up AS (
           SELECT parent_id, private FROM tasks WHERE company_id = $1 AND id = ANY($2)
           UNION SELECT t.parent_id, t.private FROM up JOIN tasks t ON t.company_id = $1 AND t.id = up.parent_id
         )
         SELECT EXISTS (SELECT FROM up WHERE private)",
    );
    Ok(select.bind(company).bind(tasks).fetch_one(transaction).await?)
}

impl Store {
    /// The children of some tasks, each after its parent, oldest first.
    pub async fn children(&self, company: CompanyId, parents: &[&str], most: i64) -> Result<Vec<(String, String)>> {
        let select = sqlx::query_as(
            "SELECT parent, child.id FROM unnest($2::text[]) AS parent, LATERAL (
               SELECT id FROM tasks WHERE company_id = $1 AND parent_id = parent ORDER BY position LIMIT $3
             ) AS child LIMIT $3",
        );
        Ok(select.bind(company).bind(parents).bind(most).fetch_all(&self.pool).await?)
    }
}
