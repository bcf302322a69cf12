//! What the platform says about a task. A fact that is not set has no row.

use belay_api::recovery::{Task, TaskFacts};
use belay_wording::{self as wording, Words, number};
use maud::{Markup, html};
use prost_types::Timestamp;

use crate::pages::{links, parts};

const MOST_BLOCKERS: usize = 20;

pub(super) fn section(task: &Task, facts: &TaskFacts, now: Timestamp) -> Markup {
    let conversation = task.conversation.as_ref().map_or("", |conversation| &conversation.id);
    let named: [(&str, &str); 10] = [
        ("Agent", &facts.agent_id),
        ("Assigned to", &facts.assignee_person),
        ("Responsible", &facts.responsible_person),
        ("Reviewer", &facts.reviewer),
        ("Question", &facts.question_id),
        ("Approval", &facts.approval_id),
        ("Project", &facts.project),
        ("Account", &facts.provider_account),
        ("Pool", &facts.pool),
        ("Conversation", conversation),
    ];
    let list = html! {
        div.card.padded {
            dl.facts {
                dt { "Status" } dd { (facts.status().words()) }
                @for (name, value) in named {
                    @if !value.is_empty() { dt { (name) } dd { (parts::text(value)) } }
                }
                @if !facts.workspace_id.is_empty() {
                    dt { "Workspace" }
                    dd { a href=(links::workspace(&facts.workspace_id)) { (parts::brief(&facts.workspace_id)) } }
                }
                @if !facts.parent_id.is_empty() { dt { "Part of" } dd { (parts::task_link(&facts.parent_id)) } }
                @if !facts.blocker_ids.is_empty() {
                    dt { "Blockers" }
                    dd {
                        ul { @for id in facts.blocker_ids.iter().take(MOST_BLOCKERS) { li { (parts::task_link(id)) } } }
                        @if let more @ 1.. = facts.blocker_ids.len().saturating_sub(MOST_BLOCKERS) {
                            "and " (number(more as u64)) " more"
                        }
                    }
                }
                @if facts.monitor_time.is_some() { dt { "Monitor" } dd { (parts::time(facts.monitor_time, now)) } }
                @if let Some(limit) = facts.time_limit {
                    dt { "Time limit" }
                    dd { @if limit.seconds == 0 && limit.nanos == 0 { "none" } @else { (wording::span(limit)) } }
                }
            }
        }
    };
    parts::section("facts", "Facts", html! {}, list)
}
