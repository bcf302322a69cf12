//! When a task may be purged, and what that changes in the tasks that name it.

use belay_api::{Reason, Refusal};

use super::action::ActionId;
use super::task::{self, Change};
use super::{Moment, TaskState, admission, outage, stop};

/// Takes a task out of every line, so that whoever stands behind it is woken.
pub fn withdraw(state: &mut TaskState, moment: &mut Moment) -> Result<(), Refusal> {
    admission::check_no_live_run(state)?;
    if state.runs.iter().any(|run| run.holding().is_some()) {
        let why = format!("task {:?} holds a workspace: wait for its save, or call AbandonHold", state.task.id);
        return Err(Reason::FilesUnsettled.because(why));
    }
    stop::stop(state, moment, None, "");
    outage::task::leave(state, moment);
    Ok(())
}

pub fn drop_blockers(state: &mut TaskState, moment: &mut Moment, gone: &[String]) {
    let rest = state.task.facts.blockers.iter().filter(|blocker| !gone.contains(blocker)).cloned().collect();
    task::put(state, moment, &[Change::Blockers(rest)]);
}

pub fn unlink_repair(state: &mut TaskState, action: ActionId, gone: &str) {
    for action in state.actions.iter_mut().filter(|it| it.id == action) {
        action.repair_task.take_if(|task| task == gone);
    }
}
