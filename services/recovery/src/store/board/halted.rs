//! The tasks that only a person can move, although no action of theirs is open.

use std::collections::{HashMap, HashSet};

use belay_api::recovery::Ground;
use belay_service::{CompanyId, Result, Time};
use petgraph::algo::kosaraju_scc;
use petgraph::graphmap::DiGraphMap;

use super::{MOST_ROWS, Stuck, is_cut};
use crate::store::Store;

pub struct Halted {
    pub task_id: String,
    pub ground: Ground,
    /// The task's last change.
    pub since: Time,
    /// The rest of its cycle.
    pub with: Vec<String>,
}

const STOPPED: &str = "
    SELECT id FROM tasks WHERE company_id = $1 AND stopped AND status NOT IN ('done', 'cancelled') LIMIT $2";

const BARRED: &str = "
    SELECT task_id FROM actions a WHERE company_id = $1 AND outcome = 'no_replay'
      AND (SELECT status NOT IN ('done', 'cancelled') FROM tasks t WHERE (t.company_id, t.id) = ($1, a.task_id)) LIMIT $2";

const REASSIGNED: &str = "
    SELECT DISTINCT task_id FROM messages m WHERE company_id = $1 AND state = 'waiting' AND prompts
      AND (SELECT status NOT IN ('done', 'cancelled') AND t.agent_id <> m.agent_id
           FROM tasks t WHERE (t.company_id, t.id) = ($1, m.task_id)) LIMIT $2";

const LAST_CHANGES: &str = "
    SELECT task, at FROM unnest($2::text[]) AS task,
    LATERAL (SELECT at FROM events WHERE company_id = $1 AND task_id = task ORDER BY number DESC LIMIT 1) AS last";

/// Each set of tasks that block each other, in the order of their ids.
fn cycles(blocked: &[(String, String)]) -> Vec<Vec<String>> {
    // Most blockers wait on nothing, and so are in no cycle.
    let waiters: HashSet<_> = blocked.iter().map(|(task, _)| task).collect();
    let waits = blocked.iter().filter(|(_, blocker)| waiters.contains(blocker));
    let graph: DiGraphMap<_, ()> = waits.map(|(task, blocker)| (task.as_str(), blocker.as_str())).collect();
    let cycles = kosaraju_scc(&graph).into_iter().filter(|set| set.len() > 1 || graph.contains_edge(set[0], set[0]));
    let in_order = |mut set: Vec<&str>| {
        set.sort_unstable();
        set.into_iter().map(str::to_owned).collect()
    };
    cycles.map(in_order).collect()
}

impl Store {
    /// Also says whether a bound left some out.
    pub(super) async fn halted(&self, company: CompanyId, stuck: &Stuck) -> Result<(Vec<Halted>, bool)> {
        let ids = |select| sqlx::query_scalar::<_, String>(select).bind(company).bind(MOST_ROWS).fetch_all(&self.pool);
        let (stopped, barred, reassigned) = futures::try_join!(ids(STOPPED), ids(BARRED), ids(REASSIGNED))?;
        let cut = is_cut(&[stopped.len(), barred.len(), reassigned.len()]);

        // A person chose to halt these, so one is news only if another task waits for it.
        let idle: HashSet<_> = stopped.iter().chain(&barred).collect();
        let blockers = stuck.blocked.iter().map(|(_, blocker)| blocker);
        let blockers: HashSet<_> = blockers.filter(|blocker| idle.contains(blocker)).collect();
        let blocking = |tasks: Vec<String>| tasks.into_iter().filter(|task| blockers.contains(task));
        let mut found: Vec<_> = blocking(barred).map(|task| (Ground::Action, task, Vec::new())).collect();
        found.extend(blocking(stopped).map(|task| (Ground::Stop, task, Vec::new())));
        found.extend(reassigned.into_iter().map(|task| (Ground::Reassignment, task, Vec::new())));
        found.extend(cycles(&stuck.blocked).into_iter().map(|mut cycle| (Ground::Cycle, cycle.remove(0), cycle)));
        if found.is_empty() {
            return Ok((Vec::new(), cut));
        }

        let tasks: Vec<_> = found.iter().map(|(_, task, _)| task.as_str()).collect();
        let changes = sqlx::query_as::<_, (String, Time)>(LAST_CHANGES).bind(company).bind(tasks);
        let changes: HashMap<_, _> = changes.fetch_all(&self.pool).await?.into_iter().collect();
        let halted = found.into_iter().map(|(ground, task_id, with)| {
            let since = changes.get(&task_id).copied().unwrap_or(stuck.now);
            Halted { task_id, ground, since, with }
        });
        Ok((halted.collect(), cut))
    }
}
