//! Reading a company's tasks in order to check them. The statements here repeat what the tables' constraints keep, since
//! a check that trusted those could not find a database that has lost one.

use std::collections::HashMap;

use belay_api::Promise;
use belay_service::input::Page;
use belay_service::{CompanyId, HoldOutcome, Result, RunId, Time, WorkspaceId, database};
use sqlx::PgConnection;
use uuid::Uuid;

use super::reads::{Around, CHUNK, read_states};
use super::{Store, tasks};
use crate::rules::check::{self, Breach, Planned};
use crate::rules::due::Lane;
use crate::rules::gate::Gate;
use crate::rules::{TaskState, continuation};

/// Each selects a task and a run, of the tasks in `$2`.
const HISTORY: [(Promise, &str, &str); 7] = [
    (
        Promise::OneWriter,
        "it has two live runs",
        "SELECT task_id, NULL::uuid FROM runs WHERE company_id = $1 AND task_id = ANY($2) AND state IN ('starting', 'running')
         GROUP BY task_id HAVING count(*) > 1",
    ),
    (
        Promise::OneWriter,
        "its run holds a workspace that another run holds too",
        "SELECT task_id, id FROM runs r WHERE company_id = $1 AND task_id = ANY($2) AND holding AND EXISTS (
           SELECT FROM runs o WHERE (o.company_id, o.workspace_id) = ($1, r.workspace_id) AND o.holding AND o.id <> r.id)",
    ),
    (
        Promise::ProofBeforeTrust,
        "its run's files count as saved with no stop proof",
        "SELECT task_id, id FROM runs r JOIN saves s ON (s.company_id, s.run_id) = ($1, r.id)
         WHERE r.company_id = $1 AND task_id = ANY($2) AND outcome = 'saved' AND proof IS NULL",
    ),
    (
        Promise::NoSilentLoss,
        "its run's result is committed, and its hold is not settled",
        "SELECT task_id, id FROM runs r LEFT JOIN saves s ON (s.company_id, s.run_id) = ($1, r.id)
         WHERE r.company_id = $1 AND task_id = ANY($2) AND workspace_id IS NOT NULL AND result_state = 'committed'
           AND outcome IS NULL",
    ),
    (
        Promise::Once,
        "one of its continuations started two runs",
        "SELECT task_id, NULL::uuid FROM runs WHERE company_id = $1 AND task_id = ANY($2) AND state <> 'undone'
         GROUP BY task_id, continuation_id HAVING count(*) > 1",
    ),
    (
        Promise::Once,
        "its run's ending admitted two continuations",
        "SELECT task_id, source_run_id FROM continuations WHERE company_id = $1 AND task_id = ANY($2) AND source_run_id IS NOT NULL
           AND cause IN ('failed_run', 'repair', 'unsaved_result', 'reconstruction', 'rate_limit', 'reconciliation', 'outage')
         GROUP BY task_id, source_run_id HAVING count(*) > 1",
    ),
    (
        Promise::UnknownStaysUnknown,
        "an effect was sent again after an attempt that may have happened, and no person decided that",
        "SELECT DISTINCT a.task_id, next.run_id FROM effect_attempts a JOIN effect_attempts next
           ON (next.company_id, next.task_id, next.key, next.number) = ($1, a.task_id, a.key, a.number + 1)
         WHERE a.company_id = $1 AND a.task_id = ANY($2) AND a.decision IS NULL
           AND (a.outcome IS NULL OR a.outcome = 'unknown' OR (a.outcome = 'delivered' AND a.phase IS NOT DISTINCT FROM next.phase))",
    ),
];

#[derive(Default)]
pub struct Checked {
    pub tasks: u32,
    /// Each with its task.
    pub breaches: Vec<(String, Breach)>,
    pub live_runs: u32,
    pub open_saves: u32,
    pub open_continuations: u32,
    pub overdue_tasks: u32,
}

#[derive(sqlx::FromRow)]
pub struct HeldRun {
    pub id: RunId,
    pub workspace_id: WorkspaceId,
    pub epoch: Option<i64>,
    pub running: bool,
    pub outcome: Option<HoldOutcome>,
    pub snapshot_id: Option<String>,
}

impl Checked {
    fn count(&mut self, state: &TaskState) {
        self.tasks += 1;
        self.live_runs += u32::from(state.live_run().is_some());
        self.open_saves += state.runs.iter().filter_map(|run| run.save.as_ref()?.due()).map(|_| 1).sum::<u32>();
        self.open_continuations += u32::from(state.open_continuation().is_some());
    }
}

impl Store {
    pub async fn check_tasks(&self, company: CompanyId, page: &Page<Uuid>) -> Result<(Checked, String)> {
        let (mut snapshot, mut checked) = (self.snapshot().await?, Checked::default());
        let (rows, next) = tasks::page(&mut snapshot, company, page).await?;
        let ids: Vec<_> = rows.into_iter().map(|(id, _)| id).collect();
        for (promise, sentence, select) in HISTORY {
            let select = sqlx::query_as::<_, (String, Option<RunId>)>(select).bind(company).bind(&ids);
            let found = select.fetch_all(&mut *snapshot).await?;
            checked.breaches.extend(found.into_iter().map(|(task, run)| (task, Breach { promise, sentence, run })));
        }
        for ids in ids.chunks(CHUNK) {
            let states = read_states(&mut snapshot, company, ids, None, Around::Some).await?;
            // After the states, so that a gate or a delay which they saw end has ended here too.
            let now = database::now(&mut *snapshot).await?;
            let mut plans = plans(&mut snapshot, company, &states, now).await?;
            for state in states {
                let planned = plans.remove(&state.task.id).unwrap_or_default();
                checked.count(&state);
                checked.overdue_tasks += u32::from(planned.is_overdue(now));
                let breaches = check::breaches(&state, &planned, now, &self.settings);
                checked.breaches.extend(breaches.into_iter().map(|breach| (state.task.id.clone(), breach)));
            }
        }
        snapshot.commit().await?;
        Ok((checked, next))
    }

    pub async fn held_runs(
        &self,
        company: CompanyId,
        only: Option<RunId>,
        page: &Page<Uuid>,
    ) -> Result<(Vec<HeldRun>, String)> {
        let select = sqlx::query_as(
            "SELECT id, workspace_id, epoch, r.state = 'running' AS running, outcome, snapshot_id
             FROM runs r LEFT JOIN saves s ON (s.company_id, s.run_id) = ($1, r.id)
             WHERE r.company_id = $1 AND id > $2 AND id BETWEEN $3 AND $4 AND workspace_id IS NOT NULL ORDER BY id LIMIT $5",
        );
        let (first, last) = only.map_or((Uuid::nil(), Uuid::max()), |run| (run.0, run.0));
        let select = select.bind(company).bind(page.after.unwrap_or_default()).bind(first).bind(last);
        let mut runs: Vec<HeldRun> = select.bind(page.limit()).fetch_all(&self.pool).await?;
        let next = page.finish(&mut runs, |run| run.id.0);
        Ok((runs, next))
    }
}

async fn plans(
    snapshot: &mut PgConnection,
    company: CompanyId,
    states: &[TaskState],
    now: Time,
) -> Result<HashMap<String, Planned>> {
    let ids: Vec<_> = states.iter().map(|state| state.task.id.as_str()).collect();
    let select = sqlx::query_as("SELECT task_id, lane, due_at FROM agenda WHERE company_id = $1 AND task_id = ANY($2)");
    let agenda: Vec<(String, Lane, Time)> = select.bind(company).bind(ids).fetch_all(&mut *snapshot).await?;
    let select = sqlx::query_as::<_, Gate>("SELECT * FROM gates WHERE company_id = $1 AND until <= $2");
    let opened: Vec<_> = select.bind(company).bind(now).fetch_all(snapshot).await?.iter().map(Gate::id).collect();

    let mut plans = HashMap::<_, Planned>::new();
    for (task, lane, due) in agenda {
        plans.entry(task).or_default().agenda.push((lane, due));
    }
    for state in states {
        if let Some(continuation::ContinuationState::Waiting(wait)) = state.open_continuation().map(|open| &open.state)
            && wait.key.as_ref().is_some_and(|key| opened.contains(key))
        {
            plans.entry(state.task.id.clone()).or_default().is_being_released = true;
        }
    }
    Ok(plans)
}
