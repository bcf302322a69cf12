//! A task waits on one open blocker at a time. It shares that blocker's lock until its wait is recorded, and a task that
//! closes takes its own whole, so no waiter is missed.

use belay_api::Refusal;
use belay_service::{CompanyId, Result, Time, database};
use sqlx::PgConnection;

use super::Access;
use crate::rules::due::Lane;

fn lock_name(company: CompanyId, task: &str) -> String {
    format!("blocker {company} {task}")
}

/// One of these tasks that is open, if any is.
pub(super) async fn first_open(
    connection: &mut PgConnection,
    company: CompanyId,
    blockers: &[String],
    access: Access,
) -> Result<Option<String>> {
    let mut locked: Option<String> = None;
    while !blockers.is_empty() {
        let select =
            "SELECT min(id) FROM tasks WHERE company_id = $1 AND id = ANY($2) AND status NOT IN ('done', 'cancelled')";
        let open: Option<String> =
            sqlx::query_scalar(select).bind(company).bind(blockers).fetch_one(&mut *connection).await?;
        match open {
            Some(open) if access == Access::Lock && locked.as_ref() != Some(&open) => {
                database::share(connection, &lock_name(company, &open)).await?;
                locked = Some(open);
            }
            open => return Ok(open),
        }
    }
    Ok(None)
}

pub(super) async fn check_exist(transaction: &mut PgConnection, company: CompanyId, blockers: &[String]) -> Result<()> {
    let select = "SELECT unnest($2::text[]) EXCEPT SELECT id FROM tasks WHERE company_id = $1 AND id = ANY($2) LIMIT 1";
    let missing: Option<String> =
        sqlx::query_scalar(select).bind(company).bind(blockers).fetch_optional(transaction).await?;
    missing.map_or(Ok(()), |id| Err(Refusal::not_found("blocker", id).into()))
}

/// Releases whoever waits on a task that has closed, and says whether anybody did.
pub(super) async fn release(transaction: &mut PgConnection, company: CompanyId, task: &str, now: Time) -> Result<bool> {
    database::lock(transaction, &lock_name(company, task)).await?;
    let release = sqlx::query(
        "INSERT INTO agenda (company_id, task_id, lane, due_at)
         SELECT $1, task_id, $3, least(queued_at, $4) FROM continuations
         WHERE company_id = $1 AND wait_reason = 'blocker' AND wait_key = $2 ON CONFLICT DO NOTHING",
    );
    Ok(release.bind(company).bind(task).bind(Lane::Release).bind(now).execute(transaction).await?.rows_affected() > 0)
}
