//! `SuggestTasks`: the ids that somebody may have meant.

use belay_api::recovery::*;
use belay_service::guard::{Caller, op};
use belay_service::{Result, input};

use crate::api::Api;

const MOST_SUGGESTIONS: usize = 5;
/// A shorter text is the start or the end of too many ids to mean one.
const SHORTEST_PART: usize = 3;

impl Api {
    pub(super) async fn suggest_tasks(
        &self,
        caller: Caller,
        request: SuggestTasksRequest,
    ) -> Result<SuggestTasksResponse> {
        let store = self.store.open(&self.permit_company::<op::ListTasks>(&caller).await?);
        let typed = input::id("task_id", &request.task_id)?;
        let neighbours = store.neighbours(caller.company()?, &typed).await?;
        let others = neighbours.iter().filter(|id| **id != typed);
        let mut near: Vec<_> = others.filter_map(|id| Some((distance(&typed, id)?, id.as_str()))).collect();
        near.sort_unstable();
        let tasks = near.iter().map(|(_, id)| *id).collect();
        let hidden = self.hidden(&caller, store, tasks).await?;
        let readable = near.into_iter().map(|(_, id)| id).filter(|id| !hidden.contains(*id));
        Ok(SuggestTasksResponse { task_ids: readable.take(MOST_SUGGESTIONS).map(String::from).collect() })
    }
}

/// How far what was typed is from an id, if it is near: the slips, then how much their lengths differ. Letter case is
/// no slip, and typing only the start or the end is one.
fn distance(typed: &str, id: &str) -> Option<(usize, usize)> {
    let (typed, id) = (typed.to_lowercase(), id.to_lowercase());
    let length = typed.chars().count();
    let (allowed, difference) = ((length / 4).clamp(1, 3), length.abs_diff(id.chars().count()));
    let slips = (difference <= allowed).then(|| strsim::osa_distance(&typed, &id)).filter(|slips| *slips <= allowed);
    let is_part = length >= SHORTEST_PART && (id.starts_with(&typed) || id.ends_with(&typed));
    Some((slips.into_iter().chain(is_part.then_some(1)).min()?, difference))
}
