//! P7: who moves a task next, on what, and by when. It asks admission itself, so it is right even before a wake-up has
//! been worked.

use belay_api::recovery::{Ground, Mover};
use belay_service::{Goal, RunId, Time};

use super::action::{self, ActionCause, Owner};
use super::admission::{self, Verdict};
use super::continuation::{Continuation, Wait, WaitReason};
use super::gate::{Gate, GateKind, Phase, Progress};
use super::input::{self, Held, Message};
use super::run::{Run, RunState};
use super::save::SavePhase;
use super::task::Status;
use super::{TaskState, due, outage};
use crate::Settings;

#[derive(Clone, Debug, PartialEq)]
pub struct Move {
    pub mover: Mover,
    pub name: Option<String>,
    pub ground: Ground,
    pub time: Option<Time>,
    /// It names no other task, which its reader might not be allowed to know of.
    pub sentence: String,
    /// The task that must move first.
    pub other: Option<String>,
    pub run: Option<RunId>,
}

impl Move {
    pub fn new(mover: Mover, ground: Ground, sentence: impl Into<String>) -> Self {
        Self { mover, name: None, ground, time: None, sentence: sentence.into(), other: None, run: None }
    }

    /// By a person if one is named, and otherwise by the board.
    fn of_person(name: Option<&String>, ground: Ground, sentence: &str) -> Self {
        let mover = if name.is_some() { Mover::Person } else { Mover::Board };
        Self { name: name.cloned(), ..Self::new(mover, ground, sentence) }
    }

    fn at(self, time: impl Into<Option<Time>>) -> Self {
        Self { time: time.into(), ..self }
    }
}

pub fn next_move(state: &TaskState, settings: &Settings) -> Move {
    if let Some(run) = state.runs.iter().find(|run| run.is_live() || run.holding().is_some()) {
        return Move { run: Some(run.id), ..of_run(run) };
    }
    if state.task.facts.status.is_closed() {
        return Move::new(Mover::Nobody, Ground::Closed, "The task is closed.");
    }
    if admission::has_unacknowledged_loss(state) {
        return Move::new(
            Mover::Board,
            Ground::Action,
            "A result was lost with its sandbox. ReconstructWorkspace acknowledges that.",
        );
    }
    if action::of_episode(state).is_some_and(|action| action.cause == ActionCause::Fenced) {
        let sentence =
            "The database was restored from a backup, and the task may have run since. A person says what it did.";
        return Move::new(Mover::Board, Ground::Action, sentence);
    }
    match action::of_episode(state).map(|action| &action.owner) {
        Some(Owner::Board) => {
            return Move::new(Mover::Board, Ground::Action, "A person decides on the task's open action.");
        }
        Some(Owner::Agent(agent)) => {
            let sentence = "An agent was given the task's open action. The board may take it back.";
            return Move { name: Some(agent.clone()), ..Move::new(Mover::Agent, Ground::Action, sentence) };
        }
        Some(Owner::System) | None => {}
    }
    if action::forbids_replay(state) {
        let sentence = "The board ruled out a replay. A person's message, or new evidence, lets the task run.";
        return Move::new(Mover::Board, Ground::Action, sentence);
    }
    if state.task.stopped {
        return Move::new(Mover::Board, Ground::Stop, "The task was stopped. A person's message or Retry lets it run.");
    }
    state.open_continuation().map_or_else(|| at_rest(state), |open| of_continuation(state, open, settings))
}

fn of_run(run: &Run) -> Move {
    match (&run.state, &run.save) {
        (RunState::Starting { deadline }, _) => {
            Move::new(Mover::Belay, Ground::Run, "A run is starting. Belay confirms it, or undoes it at its deadline.")
                .at(*deadline)
        }
        (RunState::Running { .. }, _) | (_, None) => {
            let sentence = match run.limit_at {
                Some(_) => "A run is live. Belay ends it at its time limit, or if it falls silent.",
                None => "A run is live, with no time limit. Belay ends it if it falls silent.",
            };
            Move { name: Some(run.agent.clone()), ..Move::new(Mover::Agent, Ground::Run, sentence).at(run.limit_at) }
        }
        (_, Some(save)) => match (save.state.phase(), save.goal) {
            (SavePhase::AwaitingEvidence, Goal::Fallback | Goal::Capture | Goal::Release) => Move::new(
                Mover::Board,
                Ground::Save,
                "A copier is not proven stopped, so the hold stays. Stop it, or call ConfirmOwnerStop.",
            ),
            (SavePhase::Running, _) => Move::new(Mover::Belay, Ground::Save, "Belay is saving a run's files."),
            _ => Move::new(Mover::Belay, Ground::Save, "Belay saves a run's files at the next attempt.").at(save.due()),
        },
    }
}

fn of_continuation(state: &TaskState, open: &Continuation, settings: &Settings) -> Move {
    let now = state.around.now;
    match admission::admit(state, open, now) {
        Verdict::Wait(wait) => of_wait(state, &wait, open.not_before),
        Verdict::Admit if action::is_unclaimed(state) => Move::new(
            Mover::Board,
            Ground::Claim,
            "No platform has started the continuation. Check the workers of its pool.",
        ),
        Verdict::Admit if let Some(outage) = outage::task::probed(state).filter(|_| open.is_offered()) => {
            let sentence = "The platform starts the continuation, to probe its provider. If it has not by then, the turn passes on.";
            Move::new(Mover::Platform, Ground::Claim, sentence).at(outage.next)
        }
        Verdict::Admit if open.is_offered() => {
            let sentence = "The platform starts the continuation. If it has not by then, the board is told.";
            Move::new(Mover::Platform, Ground::Claim, sentence).at(due::unclaimed_at(state, settings))
        }
        Verdict::Admit | Verdict::Refuse(_) => {
            Move::new(Mover::Belay, Ground::Delay, "Belay is about to put the continuation to admission again.").at(now)
        }
    }
}

fn of_wait(state: &TaskState, wait: &Wait, not_before: Time) -> Move {
    let facts = &state.task.facts;
    let responsible = facts.access.responsible_person.as_ref();
    let behind = |other: Option<&str>, ground, sentence| Move {
        other: other.map(str::to_owned),
        ..Move::new(Mover::OtherTask, ground, sentence)
    };
    match wait.reason {
        WaitReason::Delay => {
            Move::new(Mover::Belay, Ground::Delay, "Belay offers the continuation when its delay is over.")
                .at(not_before)
        }
        WaitReason::Save => Move::new(Mover::Belay, Ground::Save, "Belay saves an earlier run's files."),
        WaitReason::Workspace | WaitReason::Overlap => {
            let overlap =
                state.open_continuation().and_then(|open| open.overlap).filter(|_| wait.reason == WaitReason::Overlap);
            let ahead = state.line(overlap.or(facts.workspace)).and_then(|line| line.ahead());
            behind(ahead, Ground::Workspace, "Another task has the workspace, or the turn at it.")
        }
        WaitReason::Effect => {
            Move::new(Mover::Board, Ground::Effect, "An effect may or may not have happened. A person decides on it.")
        }
        WaitReason::Blocker => behind(wait.key.as_deref(), Ground::Blocker, "A blocker is open."),
        WaitReason::Question => Move::of_person(responsible, Ground::Question, "A question waits for its answer."),
        WaitReason::Approval => Move::of_person(responsible, Ground::Approval, "An approval is pending."),
        WaitReason::Review => Move::of_person(facts.pending.reviewer.as_ref(), Ground::Review, "A review is pending."),
        WaitReason::Gate => match admission::holding_gate(state) {
            Some(Gate { outage: Some(progress), .. }) => of_outage(progress, state.around.now),
            Some(gate) if gate.kind == GateKind::Fence => Move::new(
                Mover::Board,
                Ground::Gate,
                "The database was restored from a backup. No run starts until a person clears the company's gate.",
            ),
            Some(gate) if gate.until.is_some() => {
                Move::new(Mover::Belay, Ground::Gate, "A gate is closed until it expires or is cleared.").at(gate.until)
            }
            gate => Move::of_person(
                gate.and_then(|gate| gate.person.as_ref()),
                Ground::Gate,
                "A gate is closed until it is cleared.",
            ),
        },
        WaitReason::AgentLimit => Move::new(
            Mover::Belay,
            Ground::Limit,
            "Its agent is at its limit. Belay offers it in its turn, as runs end.",
        ),
        WaitReason::CompanyLimit => Move::new(
            Mover::Belay,
            Ground::Limit,
            "The company is at its limit. Belay offers it in its turn, as runs end.",
        ),
    }
}

/// The time is that of Belay's next step for the account, which need not be this task's turn.
fn of_outage(outage: &Progress, now: Time) -> Move {
    let sentence = match outage.phase {
        Phase::Closed => "Its provider account has an outage. Belay lets one of the waiting tasks probe it.",
        Phase::Probing => {
            "Its provider account has an outage, and another task is probing it. Belay resumes the tasks if that goes well."
        }
        Phase::Resuming => {
            "Its provider account works again. Belay resumes the next batch of its tasks, in their order."
        }
    };
    Move::new(Mover::Belay, Ground::Gate, sentence).at(outage.next.max(now))
}

/// An open task that no run, action or continuation is moving.
fn at_rest(state: &TaskState) -> Move {
    let (task, facts) = (&state.task, &state.task.facts);
    let held = input::waiting(state).filter(|message| message.prompts).find_map(|message| message.held(state));
    if let Some(wait) = admission::effect_wait(state).or_else(|| admission::own_wait(state)) {
        of_wait(state, &wait, state.around.now)
    } else if facts.agent.is_none() {
        match &facts.person {
            Some(person) => Move::of_person(Some(person), Ground::Assignee, "The task is assigned to a person."),
            None => Move::new(Mover::Board, Ground::Assignee, "The task is assigned to nobody."),
        }
    } else if let Some(held) = held {
        let (ground, why) = why_held(held);
        Move::new(Mover::Board, ground, why)
    } else if let Some(time) = task.monitor_due() {
        Move::new(Mover::Belay, Ground::Monitor, "Belay continues the task when its monitor is due.").at(time)
    } else if let Some(conversation) = task.conversation.as_ref().filter(|_| task.latest_run.is_some()) {
        let sentence = "The conversation is idle until its next message.";
        match conversation.connection {
            Some(_) => Move::new(Mover::Outside, Ground::Conversation, sentence),
            None => Move::of_person(conversation.owner.as_ref(), Ground::Conversation, sentence),
        }
    } else if matches!(facts.status, Status::Backlog | Status::Blocked | Status::InReview) {
        let sentence = "The task rests on nothing that Belay can see. A message or ReopenTask moves it.";
        Move::of_person(facts.access.responsible_person.as_ref(), Ground::NextRun, sentence)
    } else if let Some(gate) = admission::gate_wait(state) {
        of_wait(state, &gate, state.around.now)
    } else if let Some(reset) = task.reset_at.filter(|reset| *reset > state.around.now) {
        Move::new(Mover::Platform, Ground::Delay, "The platform starts a run once its rate limit has reset.").at(reset)
    } else {
        Move::new(Mover::Platform, Ground::NextRun, "The platform starts a run when it chooses.")
    }
}

fn why_held(held: Held) -> (Ground, String) {
    match held {
        Held::Reassigned => {
            (Ground::Reassignment, "Input waits that was for another agent. A person's Retry adopts it.".into())
        }
        Held::Channel(refusal) => (Ground::Channel, format!("Input is held, as {refusal}.")),
    }
}

/// What a message that is not delivered yet waits on.
pub fn of_message(state: &TaskState, message: &Message, settings: &Settings) -> (Ground, String) {
    let next = next_move(state, settings);
    match message.held(state) {
        Some(held) => why_held(held),
        None if !message.prompts && state.open_continuation().is_none() => {
            (Ground::NextRun, "An agent's message to its own task starts no run. The next run gets it.".into())
        }
        None => (next.ground, next.sentence),
    }
}
