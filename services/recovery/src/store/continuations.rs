//! The `continuations` table.

use belay_service::{CompanyId, Result, RunId, Time, WorkspaceId};
use sqlx::PgConnection;

use super::malformed;
use crate::rules::continuation::{Cause, Continuation, ContinuationId, ContinuationState, WaitReason};
use crate::rules::task::Task;

#[derive(Clone, Copy, sqlx::Type)]
#[sqlx(type_name = "text", rename_all = "snake_case")]
enum Phase {
    Waiting,
    Offered,
    Consumed,
    Withdrawn,
}

#[derive(sqlx::FromRow)]
struct Row {
    id: ContinuationId,
    task_id: String,
    agent_id: String,
    cause: Cause,
    source_run_id: Option<RunId>,
    attempt: i32,
    queued_at: Time,
    not_before: Time,
    floor_at: Time,
    given_attachment_ids: Vec<uuid::Uuid>,
    overlap_workspace_id: Option<WorkspaceId>,
    state: Phase,
    wait_reason: Option<WaitReason>,
    turn_until: Option<Time>,
}

impl Row {
    fn into_continuation(self) -> Option<(String, Continuation)> {
        let state = match self.state {
            Phase::Waiting => ContinuationState::Waiting(self.wait_reason?),
            Phase::Offered => ContinuationState::Offered { turn_until: self.turn_until },
            Phase::Consumed => ContinuationState::Consumed,
            Phase::Withdrawn => ContinuationState::Withdrawn,
        };
        let continuation = Continuation {
            id: self.id,
            agent: self.agent_id,
            cause: self.cause,
            source: self.source_run_id,
            attempt: self.attempt.cast_unsigned(),
            queued_at: self.queued_at,
            not_before: self.not_before,
            floor: self.floor_at,
            given: self.given_attachment_ids,
            overlap: self.overlap_workspace_id,
            state,
        };
        Some((self.task_id, continuation))
    }
}

/// The tasks' open continuations, and those that their live runs consumed, each with its task's id.
pub async fn load(
    connection: &mut PgConnection,
    company: CompanyId,
    tasks: &[String],
) -> Result<Vec<(String, Continuation)>> {
    let rows: Vec<Row> = sqlx::query_as(
        "SELECT * FROM continuations WHERE company_id = $1 AND task_id = ANY($2) AND state IN ('waiting', 'offered')
         UNION ALL
         SELECT c.* FROM runs r JOIN continuations c ON (c.company_id, c.id) = (r.company_id, r.continuation_id)
         WHERE r.company_id = $1 AND r.task_id = ANY($2) AND r.state IN ('starting', 'running')",
    )
    .bind(company)
    .bind(tasks)
    .fetch_all(connection)
    .await?;
    rows.into_iter().map(Row::into_continuation).collect::<Option<_>>().ok_or_else(|| malformed("continuations"))
}

pub async fn write(
    transaction: &mut PgConnection,
    company: CompanyId,
    task: &Task,
    continuation: &Continuation,
) -> Result<()> {
    let (phase, wait) = match continuation.state {
        ContinuationState::Waiting(reason) => (Phase::Waiting, Some(reason)),
        ContinuationState::Offered { .. } => (Phase::Offered, None),
        ContinuationState::Consumed => (Phase::Consumed, None),
        ContinuationState::Withdrawn => (Phase::Withdrawn, None),
    };
    sqlx::query(
        "INSERT INTO continuations AS c (company_id, id, task_id, agent_id, cause, source_run_id, attempt, queued_at,
           not_before, overlap_workspace_id, state, wait_reason, turn_until, line_workspace_id, pool, floor_at,
           given_attachment_ids)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17)
         ON CONFLICT (company_id, id) DO UPDATE SET
           source_run_id = $6, queued_at = $8, not_before = $9, overlap_workspace_id = $10, state = $11, wait_reason = $12,
           turn_until = $13, line_workspace_id = $14, pool = $15,
           delivered_to = CASE WHEN (c.state, c.pool) = ($11, $15) THEN c.delivered_to END,
           redeliver_at = CASE WHEN (c.state, c.pool) = ($11, $15) THEN c.redeliver_at END",
    )
    .bind(company)
    .bind(continuation.id)
    .bind(&task.id)
    .bind(&continuation.agent)
    .bind(continuation.cause)
    .bind(continuation.source)
    .bind(continuation.attempt.cast_signed())
    .bind(continuation.queued_at)
    .bind(continuation.not_before)
    .bind(continuation.overlap)
    .bind(phase)
    .bind(wait)
    .bind(continuation.turn_until())
    .bind(task.facts.workspace.filter(|_| continuation.is_in_line()))
    .bind(&task.facts.pool)
    .bind(continuation.floor)
    .bind(&continuation.given)
    .execute(transaction)
    .await?;
    Ok(())
}
