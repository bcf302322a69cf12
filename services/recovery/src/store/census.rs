//! Counts what is open, over all companies. Each part reads an index that has no history in it.

use belay_service::{Result, Time};

use super::Store;

#[derive(Clone, Copy, sqlx::FromRow)]
pub struct Census {
    pub now: Time,
    pub live_runs: i64,
    /// Those whose run has ended.
    pub unsettled_holds: i64,
    pub oldest_unsettled_hold: Option<Time>,
    pub owed_saves: i64,
    pub missed_deadlines: i64,
    pub earliest_deadline: Option<Time>,
    pub board_actions: i64,
    pub oldest_board_action: Option<Time>,
    pub unknown_effects: i64,
}

impl Store {
    /// A deadline is missed once `grace_seconds` have passed since.
    pub async fn census(&self, grace_seconds: f64) -> Result<Census> {
        // A released waiter's time on the agenda is its place in a line, so that lane has no deadlines.
        let census = sqlx::query_as(
            "WITH moment AS MATERIALIZED (SELECT clock() AS now)
             SELECT * FROM moment,
               (SELECT count(*) AS live_runs FROM runs WHERE state IN ('starting', 'running')) AS live,
               (SELECT count(*) AS unsettled_holds, min(coalesce(ended_at, started_at)) AS oldest_unsettled_hold
                FROM runs WHERE holding AND state IN ('ended', 'undone')) AS holds,
               (SELECT count(*) AS owed_saves FROM runs r WHERE unsettled AND NOT holding AND
                  (SELECT state = 'owed' OR goal = 'capture' FROM saves s
                   WHERE (s.company_id, s.run_id) = (r.company_id, r.id))) AS owed,
               (SELECT count(*) AS missed_deadlines FROM agenda
                WHERE lane IN (0, 1, 2) AND due_at < (SELECT now - make_interval(secs => $1) FROM moment)) AS missed,
               (SELECT min((SELECT min(due_at) FROM agenda WHERE lane = l)) AS earliest_deadline
                FROM unnest('{0, 1, 2}'::smallint[]) AS l) AS earliest,
               (SELECT count(*) AS board_actions, min(opened_at) AS oldest_board_action
                FROM actions WHERE outcome IS NULL AND owner = 'board') AS board,
               (SELECT count(*) AS unknown_effects FROM effects WHERE state = 'unknown') AS effects",
        );
        Ok(census.bind(grace_seconds).fetch_one(&self.pool).await?)
    }
}
