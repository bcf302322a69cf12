//! Saved input and a monitor that is due each ask for a run. They get one between them, once the task is free to run.

use super::action::{self, ActionCause, Owner};
use super::continuation::{self, Cause};
use super::task::Monitor;
use super::{Moment, TaskState, admission, input};

/// Says whether it made a continuation.
pub(super) fn continue_if_prompted(state: &mut TaskState, moment: &mut Moment) -> bool {
    // A result that waits for its files may yet close the task, or give it away.
    let is_finishing = state.runs.iter().any(|run| run.is_finishing());
    if is_finishing || state.open_continuation().is_some() || admission::check_could_run(state).is_err() {
        return false;
    }
    let cause = if input::prompting(state).any(|message| !message.is_by_agent()) {
        Cause::Message
    } else if state.task.monitor == Monitor::Due {
        Cause::Monitor
    } else if input::prompting(state).next().is_some() {
        Cause::AgentMessage
    } else {
        return false;
    };
    if cause == Cause::AgentMessage && state.task.agent_runs >= moment.settings.agent_message_runs {
        let evidence = format!("only agents' messages have caused its last {} runs", state.task.agent_runs);
        action::record(state, moment, state.task.latest_run, ActionCause::MessageLoop, Owner::Board, &evidence);
        return false;
    }
    continuation::open(state, moment, cause);
    true
}

/// Accounts for a run that has started.
pub(super) fn served(state: &mut TaskState, cause: Cause) {
    let task = &mut state.task;
    if task.monitor == Monitor::Due {
        task.monitor = Monitor::Served;
    }
    match cause {
        Cause::AgentMessage => task.agent_runs += 1,
        Cause::Requested | Cause::Message | Cause::Monitor => task.agent_runs = 0,
        // These go on with a run that was counted, and no request refills a bound.
        Cause::FailedRun | Cause::Repair | Cause::UnsavedResult | Cause::RateLimit | Cause::Unblocked => {}
        Cause::Retry | Cause::Reconstruction | Cause::Resolution | Cause::Reconciliation | Cause::Outage => {}
    }
}
