//! What one task has to do with an outage: its runs are the evidence, and it may have leave to pass the gate.
//!
//! Only the task's own account is ever concerned, whatever its run reports.

use belay_service::{RunId, Time};

use super::{Account, Outage, Round, Stage, announce};
use crate::rules::continuation::Continuation;
use crate::rules::gate::{Gate, GateKind, Scope};
use crate::rules::run::{Ending, RunPhase};
use crate::rules::{EventKind, Moment, TaskState};

/// What an ending says of the provider.
#[derive(Clone, Copy, PartialEq)]
pub enum Evidence {
    Up,
    Down,
    Nothing,
}

impl Evidence {
    pub fn of(ending: Ending) -> Self {
        match ending {
            Ending::Result | Ending::NoNextStep => Self::Up,
            Ending::Transient | Ending::Unclassified => Self::Down,
            Ending::Lost | Ending::TimeLimit | Ending::Stopped | Ending::RateLimit => Self::Nothing,
            Ending::Configuration | Ending::WorkspaceValidation | Ending::UnknownOutcome => Self::Nothing,
        }
    }
}

fn outage(state: &TaskState) -> Option<&Outage> {
    state.around.account.as_ref()?.outage.as_ref()
}

/// The outage, if this task has the turn to probe it.
pub fn probed(state: &TaskState) -> Option<&Outage> {
    outage(state).filter(|outage| matches!(&outage.stage, Stage::Probing { task, .. } if *task == state.task.id))
}

/// Whether the task may start although its account's outage is not over.
pub(in crate::rules) fn lets_through(state: &TaskState) -> bool {
    let Some(Stage::Resuming { released_to: Some(last), .. }) = outage(state).map(|outage| &outage.stage) else {
        return probed(state).is_some();
    };
    let consumed = || state.continuation(state.live_run()?.continuation);
    state.open_continuation().or_else(consumed).is_some_and(|continuation| continuation.queued_at <= *last)
}

fn is_outage_gate(gate: &Gate) -> bool {
    (gate.scope, gate.kind) == (Scope::ProviderAccount, GateKind::Outage)
}

/// Changes the account, and its gate with it.
fn change(state: &mut TaskState, rule: impl FnOnce(&mut Account)) {
    let Some(account) = &mut state.around.account else { return };
    rule(account);
    if account.outage.is_some() {
        state.around.gates.retain(|gate| !is_outage_gate(gate));
        state.around.gates.push(account.gate());
    }
}

/// Takes in how a run ended. Says whether it failed during an outage.
pub(in crate::rules) fn hear(state: &mut TaskState, moment: &mut Moment, ending: Ending) -> bool {
    let Some(key) = state.task.facts.provider_account.clone() else { return false };
    let (evidence, is_probe, task) = (Evidence::of(ending), probed(state).is_some(), state.task.id.clone());
    let is_on = moment.settings.outage_failures > 0;
    // Whoever has declared an outage also ends it.
    if outage(state).is_none() && state.around.gates.iter().any(is_outage_gate) {
        return is_on && evidence == Evidence::Down;
    }
    if is_on && evidence == Evidence::Down {
        state.around.account.get_or_insert_with(|| Account::healthy(&key));
    }
    change(state, |account| match (evidence, is_probe) {
        (Evidence::Up, true) => account.resume(moment),
        (Evidence::Down, true) => account.fail_probe(moment),
        (Evidence::Nothing, true) => account.pass_turn(moment.now),
        (Evidence::Up, false) => account.count_success(moment.now),
        (Evidence::Down, false) if is_on => account.count_failure(task, moment),
        (Evidence::Down | Evidence::Nothing, false) => {}
    });
    evidence == Evidence::Down && outage(state).is_some()
}

/// When the task's probe will have run for long enough to count as a success.
pub(in crate::rules) fn proven_at(state: &TaskState) -> Option<Time> {
    let is_running = state.live_run().is_some_and(|run| run.state.phase() == RunPhase::Running);
    probed(state).filter(|_| is_running).map(|outage| outage.next)
}

/// Comes after the run's own deadlines, so that a probe which has fallen silent proves nothing.
pub(in crate::rules) fn tick(state: &mut TaskState, moment: &mut Moment) {
    if proven_at(state).is_some_and(|time| time <= moment.now) {
        change(state, |account| account.resume(moment));
    }
}

/// Brings the turn in step with the task that has it. Says whether it passed on.
pub(in crate::rules) fn follow(state: &mut TaskState, moment: &Moment) -> bool {
    if probed(state).is_none() {
        return false;
    }
    // It may stand in a line during its turn, or in a busy company no probe would ever start.
    let could_start = |open: &Continuation| open.wait_reason().is_none_or(|reason| reason.is_line());
    if let Some((run, started)) = state.live_run().map(|run| (run.id, run.started_at)) {
        change(state, |account| account.start_probe(run, started + moment.settings.healthy_after));
    } else if !state.open_continuation().is_some_and(could_start) {
        change(state, |account| account.pass_turn(moment.now));
        return true;
    }
    false
}

/// Takes the task's name out of its account, as it moves to another or is purged.
pub(in crate::rules) fn leave(state: &mut TaskState, moment: &Moment) {
    let (is_probe, task) = (probed(state).is_some(), state.task.id.clone());
    change(state, |account| {
        account.streak.retain(|(failed, _)| *failed != task);
        if is_probe {
            account.pass_turn(moment.now);
        }
    });
}

impl Account {
    fn count_success(&mut self, now: Time) {
        self.streak.clear();
        match &mut self.outage {
            // It may have had its last answer before the outage, so it earns only an early probe.
            Some(Outage { stage: Stage::Closed, next, .. }) => *next = now.min(*next),
            Some(outage) => outage.count_ending(now),
            None => {}
        }
    }

    fn count_failure(&mut self, task: String, moment: &mut Moment) {
        let usual = u32::from(moment.settings.outage_failures);
        let enough = match self.outage.as_ref().map(|outage| &outage.stage) {
            None => usual,
            // A small batch has no more to give.
            Some(Stage::Resuming { size, .. }) => usual.min((*size).max(2)),
            Some(Stage::Closed | Stage::Probing { .. }) => return,
        };
        self.forget_old_failures(moment);
        self.streak.retain(|(failed, _)| *failed != task);
        self.streak.push((task, moment.now));
        if self.streak.len() >= enough as usize {
            self.close(moment);
        } else if let Some(outage) = &mut self.outage {
            outage.count_ending(moment.now);
        }
    }

    fn close(&mut self, moment: &mut Moment) {
        let (now, failed) = (moment.now, self.streak.drain(..).count());
        let outage = self.outage.get_or_insert(Outage {
            began: now,
            stage: Stage::Closed,
            next: now,
            failed_probes: 0,
            round: Round { began: now, reached: None },
            untested_since: None,
        });
        outage.enter(Stage::Closed, now + outage.pause(&moment.settings));
        announce(moment, EventKind::OutageBegan, &self.key, &format!("{failed} tasks failed in a row"));
    }

    fn start_probe(&mut self, id: RunId, proven_at: Time) {
        if let Some(Outage { stage: Stage::Probing { run, .. }, next, untested_since, .. }) = &mut self.outage {
            (*run, *next, *untested_since) = (Some(id), proven_at, None);
        }
    }

    fn pass_turn(&mut self, now: Time) {
        if let Some(outage) = &mut self.outage {
            outage.enter(Stage::Closed, now);
        }
    }

    fn fail_probe(&mut self, moment: &mut Moment) {
        let Some(outage) = &mut self.outage else { return };
        outage.failed_probes += 1;
        outage.enter(Stage::Closed, moment.now + outage.pause(&moment.settings));
        announce(moment, EventKind::OutageProbeFailed, &self.key, &format!("probe {} failed", outage.failed_probes));
    }

    fn resume(&mut self, moment: &mut Moment) {
        let Some(outage) = &mut self.outage else { return };
        outage.enter(Stage::Resuming { size: 1, unheard: 0, released_to: None }, moment.now);
        announce(moment, EventKind::OutageResuming, &self.key, "a probe succeeded");
    }
}

impl Outage {
    /// A batch whose runs have all ended has nothing more to show.
    fn count_ending(&mut self, now: Time) {
        if let Stage::Resuming { unheard, .. } = &mut self.stage {
            *unheard = unheard.saturating_sub(1);
            if *unheard == 0 {
                self.next = self.next.min(now);
            }
        }
    }
}
