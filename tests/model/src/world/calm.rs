//! What must come about once faults stop, with no person: the world goes to rest, with every hold settled.
//!
//! A [`Fate`](super::Fate) lasts until the world is at rest in spite of it. It is then healed, and the world must come
//! to rest again.

use belay_api::recovery::Mover;
use belay_recovery::rules::action::ActionKind;
use belay_recovery::rules::admission::{self, Verdict};
use belay_recovery::rules::continuation::WaitReason;
use belay_recovery::rules::next;
use belay_recovery::rules::task::Status;

use super::{Action, Luck, Promise, World};

impl World {
    /// Takes faultless steps until nothing is left to do, a promise is broken, or `goes_on` says no to the next one.
    pub fn calm(&mut self, most_steps: usize, mut goes_on: impl FnMut(&Self, Action) -> bool) {
        for _ in 0..most_steps {
            match self.calm_action() {
                Some(action) if self.breach.is_none() && goes_on(self, action) => self.apply(action),
                Some(_) | None => return,
            }
        }
        self.require(false, Promise::Settles, "the world never comes to rest");
    }

    fn calm_action(&mut self) -> Option<Action> {
        if !self.flights.is_empty() {
            return Some(Action::Step(0, Luck::Good));
        }
        if let Some(task) = self.due_tasks().next() {
            return Some(Action::Work(task));
        }
        self.check_wakes();
        if let Some(deadline) = self.next_deadline() {
            return Some(Action::Wait(deadline));
        }
        (0..self.runs.len()).for_each(|run| self.check_run_at_rest(run));
        (0..self.tasks.len()).for_each(|task| self.check_task_at_rest(task));
        self.runs.iter().position(|run| run.machine.fate.is_some()).map(Action::Heal)
    }

    /// With no task due, nobody may be waiting whom admission would let in.
    pub fn check_wakes(&mut self) {
        for task in 0..self.tasks.len() {
            if let Some(waiting) = self.state(task).open_continuation().filter(|open| !open.is_offered()) {
                let must_wait = matches!(admission::admit(&self.load(task), waiting, self.now), Verdict::Wait(_));
                self.require(must_wait, Promise::NobodyStranded, "a waiter was not woken");
            }
        }
    }

    fn check_run_at_rest(&mut self, run: usize) {
        let Some(hold) = self.runs[run].hold.clone() else {
            return self.require(false, Promise::Settles, "a late TakeHold could still take a hold");
        };
        self.require(hold.outcome().is_some(), Promise::Settles, "a hold is unsettled, and nothing is due");
        if hold.owed.is_some() {
            let actions = &self.state(self.runs[run].task).actions;
            let is_shown = actions.iter().any(|it| it.kind() == ActionKind::Save && it.run == Some(hold.key.run));
            self.require(is_shown, Promise::NoSilentLoss, "files are owed, and no action says so");
            let is_tried = self.runs[run].book.captured_with == Some(hold.evidence);
            self.require(is_tried, Promise::NoSilentLoss, "evidence bought no capture of files that are owed");
        }
    }

    fn check_task_at_rest(&mut self, task: usize) {
        let state = self.load(task);
        let is_free = state.runs.iter().all(|run| run.holding().is_none());
        self.require(is_free, Promise::Settles, "recovery keeps a workspace, and nothing is due");
        let is_for_a_person = match next::next_move(&state, &self.setup.settings).mover {
            Mover::Nobody | Mover::Board | Mover::Person => true,
            Mover::Platform => state.task.facts.status != Status::InProgress,
            Mover::Unspecified | Mover::Belay | Mover::Agent | Mover::OtherTask | Mover::Outside => false,
        };
        let waits = state.open_continuation().is_some_and(|open| open.wait_reason() != Some(WaitReason::Effect));
        self.require(is_for_a_person && !waits, Promise::NobodyStranded, "a task waits for Belay, and nothing is due");
    }
}
