//! What people ask for. They may ask for anything at any time: the rules say what is refused.

use belay_recovery::rules::action::ActionKind;
use belay_recovery::rules::effect::Decision;
use belay_recovery::rules::input::{Author, AuthorKind};
use belay_recovery::rules::repair::{self, Findings, Repair, Target};
use belay_recovery::rules::retry::{self, RetryOutcome};
use belay_recovery::rules::save::Save;
use belay_recovery::rules::stop;

use super::holds::news;
use super::{Promise, Sight, What, World};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ask {
    Retry,
    Stop,
    /// A new instruction, and a run for it.
    Reopen,
    AbandonHold,
    RecoverWorkspace,
    RecordFileRepair,
    ReconstructWorkspace,
    Decide(Decision),
}

fn person() -> Author {
    Author { kind: AuthorKind::Person, id: None, name: "ada".into() }
}

impl World {
    pub(super) fn ask(&mut self, task: usize, ask: Ask) {
        match ask {
            Ask::Retry => self.retry(task),
            Ask::Stop => self.decide(task, |state, moment| stop::stop(state, moment, None, "")),
            Ask::Reopen => {
                if self.command(task, stop::reopen).is_ok() {
                    self.books[task].refill();
                    self.change_effect(task);
                    self.send(What::Start(task, None));
                }
            }
            Ask::AbandonHold => self.begin_repair(task, Repair::AbandonHold),
            Ask::RecoverWorkspace => self.begin_repair(task, Repair::RecoverWorkspace),
            Ask::RecordFileRepair => self.begin_repair(task, Repair::RecordFileRepair),
            Ask::ReconstructWorkspace => {
                let version = self.state(task).task.version;
                self.begin_repair(task, Repair::ReconstructWorkspace { version, attachments: Vec::new() });
            }
            Ask::Decide(decision) => self.decide_effect(task, decision),
        }
    }

    /// Whether no run, save or continuation is moving the task.
    pub fn is_idle(&self, task: usize) -> bool {
        self.tasks[task].agenda == [None; 3] && self.state(task).open_continuation().is_none()
    }

    /// Afterwards, only a provider's retry-after may keep the worker from a save or a continuation that was waiting.
    fn retry(&mut self, task: usize) {
        let (seen, now) = (self.state(task).task.latest_run, self.now);
        let waits = |world: &Self| {
            let state = world.state(task);
            let is_put_off = |save: &Save| save.tries_again().is_some_and(|due| due > now.max(save.floor));
            state.runs.iter().filter_map(|run| run.save.as_ref()).any(is_put_off)
                || state.open_continuation().is_some_and(|open| open.not_before > now.max(open.floor))
        };
        let waited = waits(self);
        let outcome = self.command(task, |state, moment| retry::retry(state, moment, seen, &person()));
        if waited && outcome.is_ok_and(|outcome| outcome != RetryOutcome::Stale) {
            self.see(Sight::Hurried);
            self.require(!waits(self), Promise::NobodyStranded, "a Retry left the worker asleep");
        }
    }

    /// Checks a repair of the task's last failing save, and looks at the hold.
    fn begin_repair(&mut self, task: usize, repair: Repair) {
        let state = self.state(task);
        let action = state.actions.iter().rfind(|action| action.kind() == ActionKind::Save);
        let Some(target) = action.and_then(|action| Some(Target { action: action.id, run: action.run? })) else {
            return;
        };
        let run = self.index_of(target.run);
        if repair::check(state, target, &repair).is_err() || self.runs[run].hold.is_none() {
            return;
        }
        if self.hold(run).proof.is_none() {
            self.look(run);
        }
        self.clear_ended_copier(run);
        let hold = self.hold(run);
        let has_other_holder = self
            .runs
            .iter()
            .filter_map(|other| other.hold.as_ref())
            .any(|other| other.workspace == hold.workspace && other.key != hold.key && other.outcome().is_none());
        let findings = Findings { news: news(&hold), has_copier: hold.copier().is_some(), has_other_holder };
        self.send(What::Repair(run, target, repair, findings));
    }

    pub(super) fn commit_repair(&mut self, run: usize, target: Target, repair: &Repair, findings: &Findings) {
        let applied = self.command(self.runs[run].task, |state, moment| {
            repair::apply(state, moment, target, (repair, &person()), None, findings)
        });
        if applied.is_ok() {
            let book = &mut self.runs[run].book;
            book.may_fall_back |= matches!(repair, Repair::AbandonHold);
            book.is_released |= matches!(repair, Repair::RecordFileRepair);
            self.see(Sight::Repaired);
        }
    }
}
