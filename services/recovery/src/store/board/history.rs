//! The actions and holds of a span that ends now. Past the bound, the oldest are left out.

use std::time::Duration;

use belay_service::{CompanyId, Result, Time, database};

use super::{MOST_ROWS, is_cut};
use crate::store::Store;

pub struct History {
    pub now: Time,
    /// Each action's task, and when it was opened.
    pub opened: Vec<(String, Time)>,
    pub settled: Vec<Settled>,
    /// Those that were settled in the span, and those that still wait.
    pub holds: Vec<Hold>,
    /// The tasks that have a live run.
    pub live: Vec<String>,
    pub cut: bool,
}

#[derive(sqlx::FromRow)]
pub struct Settled {
    pub task_id: String,
    pub settled_at: Time,
    /// Whether Belay recovered it, with no person.
    pub unaided: bool,
}

/// A hold whose run has ended.
#[derive(sqlx::FromRow)]
pub struct Hold {
    pub task_id: String,
    pub ended_at: Time,
    pub settled_at: Option<Time>,
}

const OPENED: &str =
    "SELECT task_id, opened_at FROM actions WHERE company_id = $1 AND opened_at >= $2 ORDER BY opened_at DESC LIMIT $3";

/// A save that a person has hurried is Belay's again, so only the audit trail tells of them.
const SETTLED: &str = "
    SELECT task_id, settled_at, outcome = 'recovered' AND owner = 'system' AND (kind <> 'save' OR (
             SELECT count(*) = 0 FROM events e
             WHERE (e.company_id, e.task_id) = ($1, a.task_id) AND e.at BETWEEN a.opened_at AND a.settled_at
               AND e.kind IN ('task_retried', 'recover_workspace', 'retry_export', 'confirm_owner_stop')
           )) AS unaided
    FROM actions a WHERE company_id = $1 AND settled_at >= $2 ORDER BY settled_at DESC LIMIT $3";

const SETTLED_HOLDS: &str = "
    SELECT (SELECT task_id FROM runs r WHERE (r.company_id, r.id) = ($1, s.run_id)), opened_at AS ended_at, settled_at
    FROM saves s WHERE company_id = $1 AND settled_at >= $2 ORDER BY settled_at DESC LIMIT $3";

const UNSETTLED_HOLDS: &str = "
    SELECT task_id, s.opened_at AS ended_at, s.settled_at
    FROM runs r JOIN saves s ON (s.company_id, s.run_id) = (r.company_id, r.id)
    WHERE r.company_id = $1 AND r.holding ORDER BY s.opened_at LIMIT $2";

const LIVE: &str = "SELECT task_id FROM runs WHERE company_id = $1 AND state IN ('starting', 'running') LIMIT $2";

impl Store {
    pub async fn history(&self, company: CompanyId, span: Duration) -> Result<History> {
        let mut snapshot = self.snapshot().await?;
        let now = database::now(&mut *snapshot).await?;
        let start = now - span;
        let opened = sqlx::query_as(OPENED).bind(company).bind(start).bind(MOST_ROWS);
        let opened = opened.fetch_all(&mut *snapshot).await?;
        let settled = sqlx::query_as(SETTLED).bind(company).bind(start).bind(MOST_ROWS);
        let settled = settled.fetch_all(&mut *snapshot).await?;
        let holds = sqlx::query_as(SETTLED_HOLDS).bind(company).bind(start).bind(MOST_ROWS);
        let mut holds: Vec<Hold> = holds.fetch_all(&mut *snapshot).await?;
        let waiting: Vec<Hold> =
            sqlx::query_as(UNSETTLED_HOLDS).bind(company).bind(MOST_ROWS).fetch_all(&mut *snapshot).await?;
        let live = sqlx::query_scalar(LIVE).bind(company).bind(MOST_ROWS).fetch_all(&mut *snapshot).await?;
        snapshot.commit().await?;
        let cut = is_cut(&[opened.len(), settled.len(), holds.len(), waiting.len(), live.len()]);
        holds.extend(waiting);
        Ok(History { now, opened, settled, holds, live, cut })
    }
}
