//! The whole company at a glance: the inbox, the overview, suggestions and searches for actions.

mod inbox;
mod privacy;
mod saves;
mod searches;

use belay_api::recovery::*;
use tonic::Status;

use crate::support::deciding::{Desk, PATIENT, scenarios};
use crate::support::platform::Platform;
use crate::support::saves::Scene;

/// No deadline passes unless a test steers the clock.
const SLOW: &str = "continuation_delay = '100h'\nunclaimed_after = '10000h'\n\
    probe_delay = '100h'\nlongest_probe_delay = '100h'\n";

#[tokio::test]
async fn the_board_sees_what_is_stuck_and_nothing_that_is_hidden() {
    // The first has members, whom only the first company can have. Each of the others has a company of its own.
    scenarios!(Desk::with(&format!("{PATIENT}{SLOW}")).await;
        privacy::counts_lists_and_suggestions_leave_out_hidden_tasks,
        inbox::what_needs_a_person_is_apart_and_the_most_blocking_is_first,
        inbox::a_gate_is_one_group_whose_waiters_are_in_no_other,
        inbox::an_unknown_effect_needs_a_person_even_on_a_closed_task,
        inbox::an_outage_is_handled_though_its_gate_has_no_end,
        inbox::what_is_halted_with_no_action_needs_a_person_too,
        inbox::a_missed_deadline_comes_first,
        searches::actions_are_filtered_and_paged,
        searches::near_ids_are_suggested_among_thousands,
        searches::bad_input_is_refused_by_name,
    );
}

#[tokio::test]
async fn the_board_follows_saves_and_a_replaced_policy() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("policy.cedar");
    let sealed = r#"forbid (principal is Person, action, resource) when { resource.task like "*-sealed" };"#;
    std::fs::write(&file, [include_str!("../../services/authority/policy/belay.cedar"), sealed].concat()).unwrap();
    let settings = format!("{PATIENT}{SLOW}save_attempts = 1\n[authority]\npolicy_file = {file:?}\n");
    scenarios!(Scene::with(&settings).await;
        saves::a_failing_save_is_in_the_inbox_and_then_in_the_overview,
        privacy::a_rule_that_names_tasks_is_obeyed_in_counts,
    );
}

/// Moves the desk to a new company, whose inbox is empty.
async fn move_to(desk: &mut Desk, company: &str) {
    desk.deployment.bootstrap(company).await;
    let client = |name| desk.deployment.client(desk.deployment.token(company, name));
    (desk.platform, desk.owner) = (client("platform"), client("owner"));
}

async fn try_inbox(caller: &Platform, request: GetInboxRequest) -> Result<GetInboxResponse, Status> {
    Ok(caller.recovery.board(&caller.token).get_inbox(request).await?.into_inner())
}

async fn inbox(caller: &Platform) -> GetInboxResponse {
    try_inbox(caller, GetInboxRequest::default()).await.unwrap()
}

/// One group, with `most` of its items after `skip`.
async fn group(caller: &Platform, key: &str, skip_items: u32, most: u32) -> InboxGroup {
    let request = GetInboxRequest { group_key: key.into(), skip_items, items_per_group: most };
    let inbox = try_inbox(caller, request).await.unwrap();
    let [group] = [inbox.for_people, inbox.handled].concat().try_into().unwrap();
    group
}

/// Each group's key, how many items it has, and how many tasks wait on them.
fn counts(groups: &[InboxGroup]) -> Vec<(&str, u32, u32)> {
    groups.iter().map(|group| (group.key.as_str(), group.item_count, group.blocked_count)).collect()
}

/// Each item's task, and how many wait on it.
fn items(group: &InboxGroup) -> Vec<(&str, u32)> {
    group.items.iter().map(|item| (item.task_id.as_str(), item.blocked_count)).collect()
}

async fn try_overview(caller: &Platform, request: GetOverviewRequest) -> Result<GetOverviewResponse, Status> {
    Ok(caller.recovery.board(&caller.token).get_overview(request).await?.into_inner())
}

async fn overview(caller: &Platform) -> GetOverviewResponse {
    try_overview(caller, GetOverviewRequest::default()).await.unwrap()
}

async fn try_suggest(caller: &Platform, typed: &str) -> Result<Vec<String>, Status> {
    let request = SuggestTasksRequest { task_id: typed.into() };
    Ok(caller.recovery.board(&caller.token).suggest_tasks(request).await?.into_inner().task_ids)
}

/// The tasks of the matching actions, a page of two at a time.
async fn try_search(caller: &Platform, filter: ActionFilter) -> Result<Vec<Vec<String>>, Status> {
    let mut request = ListActionsRequest { filter: Some(filter), page_size: 2, ..Default::default() };
    let mut pages = Vec::new();
    loop {
        let page = caller.recovery().list_actions(request.clone()).await?.into_inner();
        pages.push(page.actions.into_iter().map(|action| action.task_id).collect());
        if page.next_page_token.is_empty() {
            return Ok(pages);
        }
        request.page_token = page.next_page_token;
    }
}
