//! ExplainTask's answer, as a sentence and as a chain from the task to whoever moves next.

use belay_api::recovery::{ExplainTaskResponse, Ground, Move, Mover, Node, Task};
use belay_wording::task::{mover, needs_a_person};
use belay_wording::{capital, count, gate, shorten};
use maud::{Markup, html};
use prost_types::Timestamp;

use crate::pages::parts::{self, Tone};
use crate::pages::{gates, links};

pub(super) fn card(task: &Task, explained: &ExplainTaskResponse, now: Timestamp) -> Markup {
    let (next, chain) = (explained.next.clone().unwrap_or_default(), &explained.chain[..]);
    let wait = task.continuation.as_ref().and_then(|continuation| continuation.wait.as_ref());
    html! {
        section #answer.card.padded.answer.(tone(&next).class()) aria-label="Why it stands here" {
            p {
                strong { (headline(&next, now)) } " "
                @if let [first, second, rest @ ..] = chain {
                    "This task " (relation(first, second)) " " (parts::titled_link(&second.task_id, &second.title))
                    @if !rest.is_empty() { ", which waits on " (count(rest.len() as u64, "more task")) }
                    ". "
                }
                (parts::step(&next.sentence))
            }
            @if let Some(closed) = wait.and_then(|wait| wait.gate.as_ref()) {
                div { a href=(links::GATES) { (parts::text(&gate::title(closed))) } (gates::standing(closed, now)) }
            }
            @if next.mover() != Mover::Nobody { (drawn(chain, &next, now)) }
            @if explained.cut { div.meta { "The chain goes on past these tasks." } }
        }
    }
}

pub(in crate::pages) fn tone(next: &Move) -> Tone {
    match next.mover() {
        _ if needs_a_person(next) => Tone::Warn,
        Mover::Belay | Mover::Platform | Mover::Agent => Tone::Busy,
        _ => Tone::Plain,
    }
}

fn headline(next: &Move, now: Timestamp) -> Markup {
    html! {
        @match next.mover() {
            Mover::Nobody | Mover::Unspecified => "Nothing is left to do.",
            Mover::Board => "This needs a person.",
            Mover::Person => { "This needs " (parts::text(&next.mover_name)) "." },
            Mover::OtherTask => "Another task moves first.",
            Mover::Belay | Mover::Platform | Mover::Agent | Mover::Outside => {
                (parts::text(&capital(&mover(next)))) " moves next"
                @if next.time.is_some() { ", " (when(next, now)) } "."
            },
        }
    }
}

/// A live run and an offer have only a bound, and may end at any time before it.
pub(in crate::pages) fn when(next: &Move, now: Timestamp) -> Markup {
    html! {
        (parts::time(next.time, now))
        @if next.time.is_some() && matches!(next.ground(), Ground::Run | Ground::Claim) { " at the latest" }
    }
}

/// How one task waits on the next. Only a task with a run can hold a workspace.
fn relation(task: &Node, ahead: &Node) -> &'static str {
    match task.r#move.as_ref().map(Move::ground) {
        Some(Ground::Workspace) if ahead.run_id.is_empty() => "is in line for its workspace behind",
        Some(Ground::Workspace) => "waits for its workspace, held by",
        Some(Ground::Blocker) => "is blocked by",
        _ => "waits on",
    }
}

fn drawn(chain: &[Node], next: &Move, now: Timestamp) -> Markup {
    html! {
        ol #chain.chain aria-label="What waits on what" {
            @for (at, node) in chain.iter().enumerate() {
                li id=(parts::anchor("node", &node.task_id)) {
                    @if let Some(before) = chain[..at].last() { span.edge { (relation(before, node)) } " " }
                    div.node {
                        @if at == 0 { span.name { "This task" } } @else {
                            (parts::titled_link(&node.task_id, &shorten(&node.title, 60)))
                        }
                        p.meta { (parts::code(&shorten(&node.task_id, 40))) }
                    }
                }
            }
            li #mover {
                span.edge { "waits for " (awaited(next.ground())) } " "
                div.node.end {
                    span.name {
                        @if next.mover() == Mover::Person { (parts::text(&next.mover_name)) } @else {
                            (parts::text(&capital(&mover(next))))
                        }
                    }
                    p.meta { @if next.time.is_some() { (when(next, now)) } @else { "no time is set" } }
                }
            }
        }
    }
}

fn awaited(ground: Ground) -> &'static str {
    match ground {
        Ground::Unspecified | Ground::Closed => "nothing",
        Ground::Run => "its run to end",
        Ground::Save => "its files to be saved",
        Ground::Delay => "a delay to end",
        Ground::Claim | Ground::NextRun => "a run to be started",
        Ground::Workspace => "its workspace",
        Ground::Blocker => "a blocker",
        Ground::Question => "an answer",
        Ground::Approval => "an approval",
        Ground::Review => "a review",
        Ground::Gate => "a gate to open",
        Ground::Limit => "its turn to run",
        Ground::Action | Ground::Effect | Ground::Reassignment => "a decision",
        Ground::Stop => "a message or a Retry",
        Ground::Monitor => "its monitor",
        Ground::Assignee => "an assignee",
        Ground::Conversation => "a message",
        Ground::Channel => "its connection",
        Ground::Cycle => "the cycle to be broken",
        Ground::Hidden => "a hidden task",
    }
}
