//! Tasks form trees: no cycle, and no deeper than [`DEEPEST`].

use belay_api::Refusal;
use belay_service::{CompanyId, Result, database, input};
use sqlx::PgConnection;

pub const DEEPEST: i32 = 64;

/// Checks that a task may move under a parent. A company's moves take turns, so two cannot make a cycle between them.
pub async fn check_move(transaction: &mut PgConnection, company: CompanyId, task: &str, parent: &str) -> Result<()> {
    database::lock(transaction, &format!("tree {company}")).await?;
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
