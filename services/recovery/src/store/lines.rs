//! Who else holds or waits for a workspace.

use std::collections::{BTreeMap, BTreeSet};

use belay_service::{CompanyId, Result, RunId, Time, WorkspaceId};
use sqlx::PgConnection;

use crate::rules::admission::{Holder, Line, Waiter};
use crate::rules::continuation::ContinuationId;

#[derive(sqlx::FromRow)]
struct Row {
    workspace_id: WorkspaceId,
    holder_task: Option<String>,
    holder_run: Option<RunId>,
    first_task: Option<String>,
    first_id: Option<ContinuationId>,
    queued_at: Option<Time>,
    has_turn: Option<bool>,
}

impl Row {
    fn into_line(self) -> (WorkspaceId, Line) {
        let holder = self.holder_task.zip(self.holder_run).map(|(task, run)| Holder { task, run });
        let has_turn = self.has_turn == Some(true);
        let first = self.first_task.zip(self.queued_at.zip(self.first_id)).map(|(task, place)| Waiter {
            task,
            has_turn,
            place,
        });
        (self.workspace_id, Line { holder, first })
    }
}

/// The workspaces' lines as `task` sees them: without itself.
pub async fn read(
    connection: &mut PgConnection,
    company: CompanyId,
    task: &str,
    workspaces: BTreeSet<WorkspaceId>,
) -> Result<BTreeMap<WorkspaceId, Line>> {
    if workspaces.is_empty() {
        return Ok(BTreeMap::new());
    }
    let rows: Vec<Row> = sqlx::query_as(
        "SELECT w.id AS workspace_id, r.task_id AS holder_task, r.id AS holder_run,
                c.task_id AS first_task, c.id AS first_id, c.queued_at, c.turn_until IS NOT NULL AS has_turn
         FROM unnest($3::uuid[]) AS w (id)
         LEFT JOIN runs r ON r.company_id = $1 AND r.workspace_id = w.id AND r.holding AND r.task_id <> $2
         LEFT JOIN LATERAL (
           SELECT * FROM continuations WHERE company_id = $1 AND line_workspace_id = w.id AND task_id <> $2
           ORDER BY turn_until IS NULL, queued_at, id LIMIT 1
         ) c ON true",
    )
    .bind(company)
    .bind(task)
    .bind(Vec::from_iter(workspaces))
    .fetch_all(connection)
    .await?;
    Ok(rows.into_iter().map(Row::into_line).collect())
}
