//! `DiagnosisService`. Each answer walks from one task to others, is bounded, and stops at what the caller may not read.

use std::collections::{HashMap, HashSet};

use belay_api::Refusal;
use belay_api::authority::{Principal, PrincipalKind, Trust};
use belay_api::recovery::diagnosis_service_server::DiagnosisService;
use belay_api::recovery::{self as wire, *};
use belay_api::time::timestamp;
use belay_service::guard::{Caller, Permit, op};
use belay_service::{Result, handlers};

use super::Api;
use super::access::asker;
use super::sight::read;
use super::view::{number, text};
use crate::Settings;
use crate::rules::next::{Move, next_move};
use crate::rules::{TaskState, usable};
use crate::store::Store;

const LONGEST_CHAIN: usize = 32;
pub(super) const MOST_NODES: usize = 100;
/// Of the tasks that a walk could go on to, hidden ones included.
pub(super) const MOST_CANDIDATES: usize = 2_000;
const SUBTREE_DEPTH: u32 = 8;
const WAKES: (i32, usize) = (14, 50);
const TITLE_CHARACTERS: usize = 200;

handlers! {
    impl DiagnosisService for Api {
        fn explain_task(ExplainTaskRequest) -> ExplainTaskResponse;
        fn diagnose_blockers(DiagnoseBlockersRequest) -> DiagnoseBlockersResponse;
        fn diagnose_wakes(DiagnoseWakesRequest) -> DiagnoseWakesResponse;
        fn diagnose_subtree(DiagnoseSubtreeRequest) -> DiagnoseSubtreeResponse;
    }
}

/// One caller's walk from one task.
struct Walk<'a> {
    api: &'a Api,
    caller: &'a Caller,
    permit: Permit<op::ReadTask>,
    store: &'a Store,
    /// The tasks found so far, the first included, each with its node.
    found: Vec<(TaskState, Node)>,
    cut: bool,
}

impl<'a> Walk<'a> {
    async fn from(api: &'a Api, caller: &'a Caller, task: &str) -> Result<Self> {
        let permit = api.permit_task(caller, task).await?;
        let store = api.store.open(&permit);
        let state = store.examine(caller.company()?, &[task.into()]).await?.pop();
        let mut walk = Self { api, caller, permit, store, found: Vec::new(), cut: false };
        walk.add(state.ok_or_else(|| Refusal::not_found("task", task))?, "", 0);
        Ok(walk)
    }

    fn add(&mut self, state: TaskState, via: &str, depth: u32) {
        let node =
            Node { via_task_id: via.into(), depth, ..node(&state, &self.store.settings, self.permit.principal()) };
        self.found.push((state, node));
    }

    fn has(&self, task: &str) -> bool {
        self.found.iter().any(|(_, node)| node.task_id == task)
    }

    /// Goes on along pairs of a found task and a next one, until `most` are found in all. Says whether any was new.
    async fn step(&mut self, mut links: Vec<(String, String)>, depth: u32, most: usize) -> Result<bool> {
        let mut met = HashSet::new();
        links.retain(|(_, to)| !self.has(to) && met.insert(to.clone()));
        self.cut |= links.len() > MOST_CANDIDATES;
        links.truncate(MOST_CANDIDATES);
        let sight = self.api.sight(self.caller, links.iter().map(|(_, to)| read(to)).collect()).await?;
        links.retain(|(_, to)| sight.reads(to));
        let room = most.saturating_sub(self.found.len());
        self.cut |= links.len() > room;
        links.truncate(room);
        if links.is_empty() {
            return Ok(false);
        }
        let (via, ids): (Vec<_>, Vec<_>) = links.into_iter().unzip();
        for (state, via) in self.store.examine(self.caller.company()?, &ids).await?.into_iter().zip(via) {
            self.add(state, &via, depth);
        }
        Ok(true)
    }

    fn level(&self, depth: u32) -> impl Iterator<Item = &TaskState> {
        self.found.iter().filter(move |(_, node)| node.depth == depth).map(|(state, _)| state)
    }

    fn nodes(self) -> impl Iterator<Item = Node> {
        self.found.into_iter().map(|(_, node)| node)
    }
}

/// Belay's own ids are for an unscoped reader of standard trust.
pub(super) fn sees_internal_ids(reader: &Principal) -> bool {
    match reader.kind() {
        PrincipalKind::Agent => reader.trust() == Trust::Standard && reader.task_ids.is_empty(),
        PrincipalKind::Run => reader.trust() == Trust::Standard,
        _ => true,
    }
}

pub(super) fn internal(reader: &Principal, id: Option<impl ToString>) -> String {
    text(id.filter(|_| sees_internal_ids(reader)))
}

pub(super) fn node(state: &TaskState, settings: &Settings, reader: &Principal) -> Node {
    let next = next_move(state, settings);
    Node {
        task_id: state.task.id.clone(),
        title: state.task.facts.title.chars().take(TITLE_CHARACTERS).collect(),
        status: state.task.facts.status.into(),
        run_id: internal(reader, next.run),
        r#move: Some(show(next)),
        ..Node::default()
    }
}

fn show(next: Move) -> wire::Move {
    wire::Move {
        mover: next.mover.into(),
        mover_name: next.name.unwrap_or_default(),
        ground: next.ground.into(),
        time: next.time.map(timestamp),
        sentence: next.sentence,
    }
}

/// Takes away the open tasks that nothing left blocks. Whatever then remains is in a cycle, or behind one.
fn has_cycle<'a>(states: impl Iterator<Item = &'a TaskState>) -> bool {
    let open = states.filter(|state| !state.task.facts.status.is_closed());
    let mut left: HashMap<_, _> = open.map(|state| (&state.task.id, &state.task.facts.blockers)).collect();
    while let Some(free) =
        left.iter().find(|(_, blockers)| !blockers.iter().any(|it| left.contains_key(it))).map(|(id, _)| *id)
    {
        left.remove(free);
    }
    !left.is_empty()
}

impl Api {
    async fn explain_task(&self, caller: Caller, request: ExplainTaskRequest) -> Result<ExplainTaskResponse> {
        let mut walk = Walk::from(self, &caller, &request.task_id).await?;
        let next = loop {
            let (last, node) = &walk.found[walk.found.len() - 1];
            let (next, link) = (next_move(last, &walk.store.settings), (node.task_id.clone(), node.depth + 1));
            let Some(other) = next.other.clone() else { break next };
            if walk.has(&other) {
                break Move::new(
                    Mover::Board,
                    Ground::Cycle,
                    "These tasks wait on each other. A person removes a blocker, or closes one.",
                );
            }
            if !walk.step(vec![(link.0, other)], link.1, LONGEST_CHAIN).await? {
                let hidden = Move::new(Mover::OtherTask, Ground::Hidden, "It waits on a task that you may not read.");
                break if walk.cut { next } else { hidden };
            }
        };
        let mut operations = usable::on_task(&walk.found[0].0, &walk.store.settings, &asker(walk.permit.principal()));
        let sight = self.sight(&caller, operations.iter().map(|it| (request.task_id.as_str(), *it)).collect()).await?;
        operations.retain(|operation| sight.allows(&request.task_id, *operation));
        let operations = operations.into_iter().map(i32::from).collect();
        Ok(ExplainTaskResponse { next: Some(show(next)), operations, cut: walk.cut, chain: walk.nodes().collect() })
    }

    async fn diagnose_blockers(
        &self,
        caller: Caller,
        request: DiagnoseBlockersRequest,
    ) -> Result<DiagnoseBlockersResponse> {
        let mut walk = Walk::from(self, &caller, &request.task_id).await?;
        for depth in 0.. {
            let open = walk.level(depth).filter(|state| depth == 0 || !state.task.facts.status.is_closed());
            let links =
                open.flat_map(|state| state.task.facts.blockers.iter().map(|it| (state.task.id.clone(), it.clone())));
            let links = links.collect();
            if !walk.step(links, depth + 1, MOST_NODES + 1).await? {
                break;
            }
        }
        let cycle = has_cycle(walk.found.iter().map(|(state, _)| state));
        Ok(DiagnoseBlockersResponse { cycle, cut: walk.cut, blockers: walk.nodes().skip(1).collect() })
    }

    async fn diagnose_subtree(
        &self,
        caller: Caller,
        request: DiagnoseSubtreeRequest,
    ) -> Result<DiagnoseSubtreeResponse> {
        let mut walk = Walk::from(self, &caller, &request.task_id).await?;
        for depth in 0..=SUBTREE_DEPTH {
            let parents: Vec<_> = walk.level(depth).map(|state| state.task.id.as_str()).collect();
            let links = walk.store.children(caller.company()?, &parents, MOST_CANDIDATES as i64 + 1).await?;
            // The level below the deepest is looked at only to say whether it was left out.
            if !walk.step(links, depth + 1, if depth < SUBTREE_DEPTH { MOST_NODES } else { 0 }).await? {
                break;
            }
        }
        Ok(DiagnoseSubtreeResponse { cut: walk.cut, nodes: walk.nodes().collect() })
    }

    async fn diagnose_wakes(&self, caller: Caller, request: DiagnoseWakesRequest) -> Result<DiagnoseWakesResponse> {
        let (walk, (days, most)) = (Walk::from(self, &caller, &request.task_id).await?, WAKES);
        let rows = walk.store.wakes(caller.company()?, &request.task_id, days, most as i64 + 1).await?;
        let (cut, reader) = (rows.len() > most, walk.permit.principal());
        let wakes = rows.into_iter().take(most).map(|row| Wake {
            continuation_id: internal(reader, Some(row.id)),
            cause: row.cause.into(),
            create_time: Some(timestamp(row.created_at)),
            asker_kind: number(row.asker_kind),
            asker_name: row.asker_name.unwrap_or_default(),
            state: row.state.into(),
            wait_reason: number(row.wait_reason),
            run_id: internal(reader, row.run_id),
            withdrawn_because: row.withdrawn_because.unwrap_or_default(),
        });
        Ok(DiagnoseWakesResponse { wakes: wakes.collect(), cut })
    }
}
