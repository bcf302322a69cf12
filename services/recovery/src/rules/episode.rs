//! What follows an ending, and the budget that bounds it.
//!
//! The budget is debited in the step that creates the continuation. Only a committed next step or a person's new
//! instruction ends an episode: a clean exit does not, and neither does another cause.

use std::time::Duration;

use belay_service::RunId;

use super::action::{self, ActionCause, ActionOutcome, Owner};
use super::continuation::{self, Cause, Instruction};
use super::ending::Report;
use super::gate::{Gate, GateKind, Scope};
use super::run::{Ending, NextStep, ResultState, Run};
use super::task::{Episode, Status};
use super::{LONGEST_RETRY_AFTER, Moment, TaskState, admission, outage};

const SHORTEST_RATE_LIMIT: Duration = Duration::from_secs(1);

enum Next {
    Continue {
        cause: Cause,
        after: Duration,
    },
    Repair,
    /// Spends nothing, and comes after this long.
    AwaitReset(Duration),
    /// Spends nothing, and waits on the account's gate.
    AwaitProvider,
    Board,
}

pub(super) fn follow(state: &mut TaskState, moment: &mut Moment, run: &Run, report: &Report) {
    // The account is limited whatever has become of the task.
    let reset = (report.ending == Ending::RateLimit).then(|| close_gate(state, moment, report));
    if let Some(own) = reset.filter(|own| !own.is_zero()) {
        state.task.reset_at = Some(moment.now + own);
    }
    // P5: a task that fails for its own reasons is not excused for ever.
    let is_excused = outage::task::hear(state, moment, report.ending)
        && state.task.episode.map_or(0, |episode| episode.excused) < u32::from(moment.settings.free_failures);
    let unknown = unknown_outcome(state, report.ending);
    if !state.task.wants(&run.agent) {
        // P6: it stays unknown whoever has the task now, and if that is opened again.
        if let Some(cause) = unknown {
            action::record(state, moment, Some(run.id), cause, Owner::Board, &report.text);
        }
        return;
    }
    let delay = state.task.facts.retry.delay.or(state.around.company.retry.delay);
    let after = report.retry_after.or(delay).unwrap_or(moment.settings.continuation_delay);
    let failed = |cause, after| match run.instruction {
        Some(_) => (lack(state), Next::Repair),
        None => (cause, Next::Continue { cause: Cause::FailedRun, after }),
    };
    let (cause, next) = match report.ending {
        _ if let Some(cause) = unknown => (cause, Next::Board),
        Ending::NoNextStep if has_real_wait(state) => {
            // The episode stays: a clean exit buys no budget.
            action::settle_episode(state, moment, ActionOutcome::Recovered);
            return await_blockers(state, moment);
        }
        Ending::NoNextStep => (lack(state), Next::Repair),
        Ending::Lost => failed(ActionCause::Lost, Duration::ZERO),
        Ending::Transient | Ending::Unclassified if is_excused => (ActionCause::Outage, Next::AwaitProvider),
        Ending::Transient | Ending::Unclassified => failed(ActionCause::Failure, after),
        Ending::TimeLimit => failed(ActionCause::TimeLimit, after),
        Ending::RateLimit => (ActionCause::RateLimit, Next::AwaitReset(reset.unwrap_or_default())),
        Ending::Configuration => (ActionCause::Configuration, Next::Board),
        Ending::WorkspaceValidation => (ActionCause::WorkspaceValidation, Next::Board),
        Ending::Result | Ending::Stopped | Ending::UnknownOutcome => return,
    };
    spend(state, moment, run, (cause, next), report);
}

fn unknown_outcome(state: &TaskState, ending: Ending) -> Option<ActionCause> {
    match ending {
        Ending::UnknownOutcome => Some(ActionCause::UnknownOutcome),
        Ending::Lost | Ending::Transient | Ending::Unclassified | Ending::TimeLimit | Ending::RateLimit => {
            state.task.facts.unsafe_to_repeat.then_some(ActionCause::UnsafeToRepeat)
        }
        Ending::Result | Ending::NoNextStep | Ending::Stopped | Ending::Configuration | Ending::WorkspaceValidation => {
            None
        }
    }
}

/// What a repair must ask for.
fn lack(state: &TaskState) -> ActionCause {
    if state.task.facts.status == Status::InReview { ActionCause::NoReviewer } else { ActionCause::NoNextStep }
}

/// Whether the task's facts say who moves it, whatever its run said.
fn has_real_wait(state: &TaskState) -> bool {
    let goes_on = state.task.monitor_due().is_some() || state.task.conversation.is_some();
    // Neither of those would give a review its reviewer.
    admission::own_wait(state).is_some() || (goes_on && state.task.facts.status != Status::InReview)
}

/// Closes the account's gate. Returns how long the task must wait by itself, which is not at all if the gate holds it:
/// then clearing the gate lets it go.
fn close_gate(state: &mut TaskState, moment: &mut Moment, report: &Report) -> Duration {
    let reset = report.retry_after.unwrap_or(moment.settings.rate_limit_reset);
    let (reset, own) = (reset.clamp(SHORTEST_RATE_LIMIT, LONGEST_RETRY_AFTER), &state.task.facts.provider_account);
    let Some(key) = report.account.clone().or(own.clone()) else { return reset };
    let holds_it = own.as_ref() == Some(&key);
    // Every member reads gates, and the run's text may be private.
    let (reason, until) = ("a run met a rate limit".into(), Some(moment.now + reset));
    let gate = Gate {
        scope: Scope::ProviderAccount,
        key,
        kind: GateKind::RateLimit,
        reason,
        until,
        person: None,
        outage: None,
    };
    moment.closes = Some(gate.clone());
    if !holds_it {
        return reset;
    }
    state.around.gates.push(gate);
    Duration::ZERO
}

/// A result whose files did not land is a failure like any other, or it could repeat for ever.
pub(super) fn continue_unsaved(state: &mut TaskState, moment: &mut Moment, run: &Run) {
    let report = Report::ending(Ending::Result, "the run's files were not applied, so neither was its result");
    let next = match state.task.facts.unsafe_to_repeat {
        true => (ActionCause::UnsafeToRepeat, Next::Board),
        false => (ActionCause::UnsavedResult, Next::Continue { cause: Cause::UnsavedResult, after: Duration::ZERO }),
    };
    spend(state, moment, run, next, &report);
}

pub(super) fn ask_for_reviewer(state: &mut TaskState, moment: &mut Moment, run: RunId) {
    let is_free = state.open_continuation().is_none() && !state.task.stopped && !action::board_decides(state);
    if let Some(run) = state.run(run).filter(|_| is_free).cloned() {
        let report = Report::ending(Ending::Result, "the run put the task in review, and named no reviewer");
        spend(state, moment, &run, (ActionCause::NoReviewer, Next::Repair), &report);
    }
}

/// Has a task that rests on an open blocker go on when none is left.
pub(super) fn await_blockers(state: &mut TaskState, moment: &mut Moment) {
    if state.around.blocker.is_some()
        && state.open_continuation().is_none()
        && admission::check_could_run(state).is_ok()
    {
        continuation::open(state, moment, Cause::Unblocked);
    }
}

/// A run cannot name a blocker, so its platform may do that after the run has said that it is blocked. The wait begins
/// before the files are saved, or a blocker that closed meanwhile would wake nothing.
pub(super) fn await_named_blockers(state: &mut TaskState, moment: &mut Moment) {
    let is_blocked = match state.latest_run().and_then(|run| Some((run, run.ended()?.result?))) {
        Some((run, (NextStep::Blocked, ResultState::Accepted))) => run.is_finishing() && state.task.wants(&run.agent),
        Some((_, (NextStep::Blocked, ResultState::Committed))) => state.task.facts.status == Status::Blocked,
        Some(_) | None => false,
    };
    if is_blocked {
        await_blockers(state, moment);
    }
}

/// A task that lacked a next step needs no repair once it has a real wait.
pub(super) fn retire_if_waiting(state: &mut TaskState, moment: &mut Moment) {
    if action::of_episode(state).is_some_and(|action| action.cause.is_repaired()) && has_real_wait(state) {
        action::retire_episode(state, moment);
        if state.open_continuation().is_some_and(|open| open.cause == Cause::Repair) {
            continuation::withdraw(state, moment, "the task got a real wait");
        }
        await_blockers(state, moment);
    }
}

/// Gives the board an open task that nothing else would move. Its status stays.
pub(super) fn raise_if_stranded(state: &mut TaskState, moment: &mut Moment, run: RunId) {
    let will_move = state.open_continuation().is_some() || state.live_run().is_some() || action::board_decides(state);
    if !state.task.facts.status.is_closed() && !will_move {
        let evidence = "a person recovered the run's files";
        action::record(state, moment, Some(run), ActionCause::FilesRecovered, Owner::Board, evidence);
    }
}

pub fn repairs_allowed(cause: ActionCause, settings: &crate::Settings) -> u32 {
    if cause == ActionCause::NoReviewer { settings.review_repairs.into() } else { settings.repairs.into() }
}

fn spend(state: &mut TaskState, moment: &mut Moment, run: &Run, (cause, next): (ActionCause, Next), report: &Report) {
    let settings = moment.settings.clone();
    let allowed = state.task.facts.retry.continuations.or(state.around.company.retry.continuations);
    let allowed = allowed.unwrap_or(settings.continuations.into());
    let episode =
        state.task.episode.get_or_insert(Episode { used: 0, allowed, repairs: 0, rate_limits: 0, excused: 0 });
    let floor = report.retry_after.unwrap_or_default();
    let is_free = matches!(next, Next::AwaitReset(_) | Next::AwaitProvider);
    episode.rate_limits = if matches!(next, Next::AwaitReset(_)) { episode.rate_limits + 1 } else { 0 };
    // A repair that was cut short is still the same repair.
    let again = |cause, after| Some((run.instruction.map_or(cause, |_| Cause::Repair), run.instruction, after, after));
    let sequel = match next {
        Next::Continue { cause, after } if episode.used < episode.allowed => {
            episode.used += 1;
            Some((cause, None, after, floor))
        }
        Next::Repair if episode.repairs < repairs_allowed(cause, &settings) => {
            let after = if episode.repairs == 0 { Duration::ZERO } else { settings.repair_delay };
            episode.repairs += 1;
            let instruction =
                if cause == ActionCause::NoReviewer { Instruction::NameReviewer } else { Instruction::NameNextStep };
            Some((Cause::Repair, Some(instruction), after.max(floor), floor))
        }
        Next::AwaitReset(reset) if episode.rate_limits < settings.rate_limits.get() => again(Cause::RateLimit, reset),
        Next::AwaitProvider => {
            episode.excused += 1;
            again(Cause::Outage, floor)
        }
        Next::Continue { .. } | Next::Repair | Next::AwaitReset(_) | Next::Board => None,
    };

    let Some((continued_for, instruction, after, floor)) = sequel else {
        action::record(state, moment, Some(run.id), cause, Owner::Board, &report.text);
        return state.task.set_status(moment, Status::Blocked);
    };
    let cause = if instruction.is_some() && is_free { lack(state) } else { cause };
    action::record(state, moment, Some(run.id), cause, Owner::System, &report.text);
    let next = continuation::open(state, moment, continued_for);
    (next.source, next.attempt, next.instruction) = (Some(run.id), run.attempt + u32::from(!is_free), instruction);
    (next.queued_at, next.not_before, next.floor) = (moment.now + after, moment.now + after, moment.now + floor);
}

/// Ends the episode because a run named a next step.
pub(super) fn recover(state: &mut TaskState, moment: &mut Moment) {
    state.task.episode = None;
    action::settle_episode(state, moment, ActionOutcome::Recovered);
}
