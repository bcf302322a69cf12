//! What keeps a company's tasks from moving, and which tasks wait on which.

use std::collections::HashSet;

use belay_service::{CompanyId, Result, Time, database};

use super::halted::Halted;
use super::{MOST_ROWS, OwnerKind, is_cut};
use crate::rules::action::{ActionCause, ActionId, ActionKind};
use crate::store::Store;

pub struct Stuck {
    pub now: Time,
    pub actions: Vec<OpenAction>,
    pub waiters: Vec<Waiter>,
    pub effects: Vec<UnknownEffect>,
    /// Each open task with each of its blockers. A blocker that is stuck itself is here only if it is open.
    pub blocked: Vec<(String, String)>,
    pub halted: Vec<Halted>,
    pub cut: bool,
}

#[derive(sqlx::FromRow)]
pub struct OpenAction {
    pub id: ActionId,
    pub task_id: String,
    pub cause: ActionCause,
    pub owner: OwnerKind,
    pub opened_at: Time,
    /// When its save is tried again.
    pub save_due: Option<Time>,
}

/// A continuation that waits on one of a gate, a delay or a workspace.
#[derive(sqlx::FromRow)]
pub struct Waiter {
    pub task_id: String,
    pub queued_at: Time,
    /// The gate's id.
    pub gate: Option<String>,
    pub delay_end: Option<Time>,
    /// The task that holds the workspace.
    pub holder: Option<String>,
}

#[derive(sqlx::FromRow)]
pub struct UnknownEffect {
    pub task_id: String,
    pub key: String,
    pub since: Time,
}

const ACTIONS: &str = "
    SELECT id, task_id, cause, owner, opened_at,
           CASE kind WHEN 'save' THEN (
             SELECT due_at FROM saves s WHERE (s.company_id, s.run_id) = ($1, a.run_id) AND state <> 'running'
           ) END AS save_due
    FROM actions a WHERE company_id = $1 AND outcome IS NULL LIMIT $2";

const WAITERS: &str = "
    SELECT task_id, queued_at, CASE wait_reason WHEN 'gate' THEN wait_key END AS gate,
           CASE wait_reason WHEN 'delay' THEN not_before END AS delay_end,
           CASE WHEN wait_reason IN ('workspace', 'overlap') THEN (
             SELECT task_id FROM runs
             WHERE company_id = $1 AND holding AND workspace_id = coalesce(c.line_workspace_id, c.overlap_workspace_id)
           ) END AS holder
    FROM continuations c
    WHERE company_id = $1 AND state = 'waiting' AND wait_reason IN ('gate', 'delay', 'workspace', 'overlap') LIMIT $2";

const EFFECTS: &str = "
    SELECT task_id, key, coalesce((
             SELECT ended_at FROM effect_attempts a
             WHERE (a.company_id, a.task_id, a.key, a.number) = ($1, e.task_id, e.key, e.attempts)
           ), created_at) AS since
    FROM effects e WHERE company_id = $1 AND state = 'unknown' ORDER BY position LIMIT $2";

const BLOCKED: &str = "
    SELECT id, unnest(blocker_ids) FROM tasks
    WHERE company_id = $1 AND blocker_ids <> '{}' AND status NOT IN ('done', 'cancelled') LIMIT $2";

impl Store {
    pub async fn stuck(&self, company: CompanyId) -> Result<Stuck> {
        // Blockers only order the list, so they need not be of its snapshot, and are read beside it.
        let blocked = async {
            let select = sqlx::query_as::<_, (String, String)>(BLOCKED).bind(company).bind(MOST_ROWS);
            Ok(select.fetch_all(&self.pool).await?)
        };
        let (mut stuck, blocked) = futures::try_join!(self.stuck_alone(company), blocked)?;
        stuck.cut |= is_cut(&[blocked.len()]);
        stuck.blocked = blocked;
        let (closed, (halted, cut)) =
            futures::try_join!(self.closed_blockers(company, &stuck), self.halted(company, &stuck))?;
        stuck.blocked.retain(|(_, blocker)| !closed.contains(blocker));
        Ok(Stuck { halted, cut: stuck.cut || cut, ..stuck })
    }

    async fn stuck_alone(&self, company: CompanyId) -> Result<Stuck> {
        let mut snapshot = self.snapshot().await?;
        let now = database::now(&mut *snapshot).await?;
        let actions = sqlx::query_as(ACTIONS).bind(company).bind(MOST_ROWS).fetch_all(&mut *snapshot).await?;
        let waiters = sqlx::query_as(WAITERS).bind(company).bind(MOST_ROWS).fetch_all(&mut *snapshot).await?;
        let effects = sqlx::query_as(EFFECTS).bind(company).bind(MOST_ROWS).fetch_all(&mut *snapshot).await?;
        snapshot.commit().await?;
        let cut = is_cut(&[actions.len(), waiters.len(), effects.len()]);
        Ok(Stuck { now, actions, waiters, effects, blocked: Vec::new(), halted: Vec::new(), cut })
    }

    /// A closed task blocks nothing, though it may still owe a save, or have an unknown outcome or effect.
    async fn closed_blockers(&self, company: CompanyId, stuck: &Stuck) -> Result<HashSet<String>> {
        let lasting = stuck.actions.iter();
        let lasting = lasting.filter(|it| matches!(it.cause.kind(), ActionKind::Save | ActionKind::UnknownOutcome));
        let tasks: HashSet<_> =
            lasting.map(|it| &it.task_id).chain(stuck.effects.iter().map(|it| &it.task_id)).collect();
        let blockers = stuck.blocked.iter().map(|(_, blocker)| blocker);
        let blockers: Vec<_> = blockers.filter(|blocker| tasks.contains(blocker)).map(String::as_str).collect();
        if blockers.is_empty() {
            return Ok(HashSet::new());
        }
        let select = sqlx::query_scalar::<_, String>(
            "SELECT id FROM unnest($2::text[]) AS blocker (id)
             WHERE (SELECT status IN ('done', 'cancelled') FROM tasks t WHERE (t.company_id, t.id) = ($1, blocker.id))",
        );
        Ok(select.bind(company).bind(blockers).fetch_all(&self.pool).await?.into_iter().collect())
    }
}
