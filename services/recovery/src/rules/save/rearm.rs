//! What an exhausted save gets with no person: a few re-arms, and then the fallback.

use belay_service::{Goal, RunId, Time};

use super::{Save, SaveState};
use crate::rules::{EventKind, Moment, TaskState};

/// A save is re-armed only when its run is provably over, with no run lease or worker lease left.
pub(super) fn soonest(save: &Save, now: Time) -> Time {
    now.max(save.leases_end).max(save.floor)
}

/// When a save that has just been exhausted is due. Each delay counts from the re-arm before it.
pub(super) fn due(save: &Save, moment: &Moment) -> Time {
    let delay = moment.settings.rearm_delays.get(save.rearms as usize);
    let planned = delay.map_or(moment.now, |delay| save.rearmed_at.unwrap_or(moment.now) + *delay);
    planned.max(soonest(save, moment.now))
}

pub(in crate::rules) fn fall_back(save: &mut Save, moment: &mut Moment, run: RunId, why: &str) {
    save.restart(Goal::Fallback, moment.now);
    moment.record(EventKind::SaveFellBack, run, why);
}

/// Re-arms or gives up on each failing save whose time has come.
pub fn tick(state: &mut TaskState, moment: &mut Moment) {
    for run in &mut state.runs {
        let is_failing =
            |save: &&mut Save| save.goal == Goal::Save && save.failure.is_some() && save.tries_again().is_some();
        let Some(save) = run.save.as_mut().filter(is_failing) else { continue };
        let give_up_at = state.around.company.give_up_after.map(|after| save.opened_at + after);
        match (&mut save.state, give_up_at) {
            (_, Some(at)) if at <= moment.now => {
                fall_back(save, moment, run.id, "the company's give_up_after has passed")
            }
            (SaveState::Exhausted { due }, _) if *due <= moment.now => rearm(save, moment, run.id),
            (
                SaveState::Scheduled { due } | SaveState::AwaitingEvidence { due } | SaveState::Exhausted { due },
                Some(at),
            ) if at < *due => {
                *due = at;
                save.revision += 1;
            }
            _ => {}
        }
    }
}

fn rearm(save: &mut Save, moment: &mut Moment, run: RunId) {
    if save.rearms as usize >= moment.settings.rearm_delays.len() {
        return fall_back(save, moment, run, "its re-arms are spent");
    }
    save.rearms += 1;
    save.rearmed_at = Some(moment.now);
    save.restart(Goal::Save, moment.now);
    moment.record(
        EventKind::SaveRearmed,
        run,
        format!("re-arm {} of {}", save.rearms, moment.settings.rearm_delays.len()),
    );
}
