//! Retry: a person's "go on, now". There is one canonical Retry, which later ones join, and it buys no budget.

use belay_api::recovery as wire;
use belay_api::{Reason, Refusal};
use belay_service::{RunId, stored_enum};

use super::action::{self, ActionOutcome};
use super::continuation::{self, Cause};
use super::input::{self, Author};
use super::run::{NextStep, ResultState};
use super::save::{self, SaveState};
use super::task::Status;
use super::{EventKind, Moment, TaskState, admission, channel, ending};

stored_enum! {
    RetryOutcome: wire::RetryOutcome { Accepted, Joined, Stale, NothingToRetry }
}

/// A Retry that undoes no decision which its caller had not seen.
pub fn retry_unless_decided(
    state: &mut TaskState,
    moment: &mut Moment,
    (seen, decisions): (Option<RunId>, Option<u64>),
    asker: &Author,
) -> Result<RetryOutcome, Refusal> {
    if decisions.is_some_and(|decisions| decisions != state.task.decisions) {
        return Ok(RetryOutcome::Stale);
    }
    retry(state, moment, seen, asker)
}

pub fn retry(
    state: &mut TaskState,
    moment: &mut Moment,
    seen: Option<RunId>,
    asker: &Author,
) -> Result<RetryOutcome, Refusal> {
    if seen != state.task.latest_run || state.live_run().is_some_and(|live| Some(live.id) != seen) {
        return Ok(RetryOutcome::Stale);
    }
    admission::check_no_live_run(state)?;
    channel::check_asker(state, asker)?;
    let before = state.clone();
    let owing: Vec<_> = state.runs.iter().filter(|run| run.is_unsettled()).map(|run| run.id).collect();
    for run in owing {
        if state.save_mut(run).is_some_and(|save| save.hurry(moment.now)) {
            save::update_action(state, moment, run);
        }
    }
    match state.latest_run().filter(|run| run.has_accepted_result()) {
        // A person recovered its files, so nothing else would finish it.
        Some(run) if run.save.as_ref().is_some_and(|save| save.state == SaveState::Complete) => {
            ending::commit_result(state, moment, run.id);
        }
        Some(_) => state.task.stopped = false,
        None if rests_on_its_result(state) => {}
        None => continue_once(state, moment, asker)?,
    }

    let under_way = state.open_continuation().is_some()
        || state.runs.iter().any(|run| run.save.as_ref().is_some_and(|save| save.due().is_some()));
    if *state != before {
        moment.record(EventKind::TaskRetried, seen, "");
        Ok(RetryOutcome::Accepted)
    } else if under_way {
        Ok(RetryOutcome::Joined)
    } else if admission::has_unacknowledged_loss(state) {
        Err(Reason::LossUnacknowledged.because("the run's files are gone: ReconstructWorkspace acknowledges that"))
    } else {
        Ok(RetryOutcome::NothingToRetry)
    }
}

/// A late click must not undo the result that an earlier one got committed.
fn rests_on_its_result(state: &TaskState) -> bool {
    let (task, result) = (&state.task, state.latest_run().and_then(|run| run.ended()?.result));
    let rests = match result.filter(|(_, result)| *result == ResultState::Committed).map(|(next_step, _)| next_step) {
        // A resolution may have put it there.
        _ if task.facts.status == Status::InReview => state.open_continuation().is_none(),
        Some(NextStep::Question) => task.facts.pending.question.is_some(),
        Some(NextStep::Monitor) => task.monitor_due().is_some(),
        Some(NextStep::Idle) => task.conversation.is_some(),
        Some(NextStep::Done | NextStep::Blocked | NextStep::InReview | NextStep::Person) => {
            task.facts.status == Status::Blocked
        }
        None => false,
    };
    let has_input = input::waiting(state).any(|message| message.prompts);
    rests && !has_input && !state.task.stopped && !action::board_decides(state)
}

fn continue_once(state: &mut TaskState, moment: &mut Moment, asker: &Author) -> Result<(), Refusal> {
    // P6: a Retry says nothing of what the run did outside.
    let is_barred = action::has_unknown_outcome(state) || action::forbids_replay(state);
    let is_wanted = !state.task.facts.status.is_closed() && state.task.facts.agent.is_some();
    if is_barred || !is_wanted || admission::has_unacknowledged_loss(state) {
        return Ok(());
    }
    input::adopt(state);
    let request = channel::reauthorize(state)?;
    state.task.stopped = false;
    if action::board_decides(state) {
        action::settle_episode(state, moment, ActionOutcome::Retried);
    }
    let has_conversation = state.task.conversation.is_some();
    if let Some(open) = state.open_continuation_mut() {
        // In a conversation, the run now rests on this person's say too.
        open.asker = open.asker.take().or(has_conversation.then(|| asker.clone()));
        open.hurry(moment.now);
        open.request = open.request.and(request);
        return Ok(());
    }
    let next = continuation::open(state, moment, Cause::Retry);
    (next.asker, next.request) = (Some(asker.clone()), request);
    state.task.set_status(moment, Status::InProgress);
    Ok(())
}
