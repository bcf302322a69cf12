//! `BoardService`: the whole company at a glance. Each call reads light rows of all tasks, drops those that the caller
//! may not read, and only then counts.

mod blocking;
mod groups;
mod inbox;
mod overview;
mod suggest;

use std::collections::HashSet;

use belay_api::recovery::board_service_server::BoardService;
use belay_api::recovery::*;
use belay_service::guard::{Caller, op};
use belay_service::{Result, handlers};

use super::Api;
use crate::store::Store;

/// For many more tasks than this at once, PostgreSQL would rather read the whole table.
const FACTS_AT_ONCE: usize = 500;

handlers! {
    impl BoardService for Api {
        fn get_inbox(GetInboxRequest) -> GetInboxResponse;
        fn get_overview(GetOverviewRequest) -> GetOverviewResponse;
        fn suggest_tasks(SuggestTasksRequest) -> SuggestTasksResponse;
    }
}

impl Api {
    /// Those of some tasks that the caller may not read. There may be tens of thousands, so if authority allows every
    /// task that is not private, only the others' facts are read.
    pub(super) async fn hidden(&self, caller: &Caller, store: &Store, mut tasks: Vec<&str>) -> Result<HashSet<String>> {
        let (company, mut hidden) = (caller.company()?, HashSet::new());
        tasks.sort_unstable();
        tasks.dedup();
        if !tasks.is_empty() && self.guard.allows_all_public::<op::ReadTask>(caller).await? {
            tasks = store.private_among(company, &tasks).await?;
        }
        for tasks in tasks.chunks(FACTS_AT_ONCE) {
            let targets = self.facts.tasks(company, tasks, Some(&caller.names())).await?;
            let answers = self.guard.filter::<op::ReadTask>(caller, &targets).await?;
            hidden
                .extend(tasks.iter().zip(answers).filter(|(_, allowed)| !allowed).map(|(task, _)| (*task).to_owned()));
        }
        Ok(hidden)
    }
}

fn count(number: usize) -> u32 {
    number.try_into().unwrap_or(u32::MAX)
}
