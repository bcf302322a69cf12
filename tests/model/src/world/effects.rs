//! Effects. Every run of a task tries the same one until a person gives a new instruction, as a forgetful agent would.

use std::sync::Arc;

use belay_recovery::rules::effect::decide::{self, Seen};
use belay_recovery::rules::effect::send::{self, Completion, Leave, Role, Sender};
use belay_recovery::rules::effect::{Decided, Decision, Description, EffectKind, SendOutcome};

use super::{Promise, Sight, What, World};

/// One attempt, as its sender knows it.
#[derive(Clone, Copy, Debug, Hash)]
pub struct Sent {
    key: u32,
    attempt: u32,
    has_reached: bool,
}

impl World {
    fn sender(&self, run: usize) -> Sender {
        Sender { id: run.to_string(), name: String::new(), role: Role::Other, run: Some(self.runs[run].id) }
    }

    pub(super) fn begin_effect(&mut self, run: usize, reaches: bool) {
        let (task, sender) = (self.runs[run].task, self.sender(run));
        let (key, name) = (self.books[task].effect, self.books[task].effect.to_string());
        let asked = Description {
            kind: EffectKind::ProviderAction,
            connection: None,
            connector: None,
            summary: String::new(),
            payload: None,
            question: None,
            phases: Vec::new(),
            mailbox: None,
            message_id: None,
        };
        let begun = self.command(task, |state, moment| {
            let leave = send::begin(state, moment, (&name, None), Some(&asked), &sender)?;
            state.effect(&name).map(|effect| (leave, effect.attempts()))
        });
        match begun {
            Ok((Leave::Send, attempt)) => {
                let had_happened = std::mem::replace(&mut self.books[task].has_happened, reaches);
                self.require(!had_happened, Promise::UnknownStays, "an effect was repeated with no person's decision");
                self.send(What::Complete(run, Sent { key, attempt, has_reached: reaches }));
            }
            Ok((Leave::Delivered, _)) | Err(_) if self.books[task].has_happened => self.see(Sight::RepeatRefused),
            Ok((Leave::Delivered, _)) | Err(_) => {}
        }
    }

    pub(super) fn complete_effect(&mut self, run: usize, sent: Sent) {
        let outcome = if sent.has_reached { SendOutcome::Delivered } else { SendOutcome::Failed };
        let said = Completion { attempt: sent.attempt, outcome, text: String::new(), retry_after: None };
        let (task, sender) = (self.runs[run].task, self.sender(run));
        _ = self.command(task, |state, moment| send::complete(state, moment, &sent.key.to_string(), &said, &sender));
    }

    pub(super) fn decide_effect(&mut self, task: usize, decision: Decision) {
        let Some(effect) = self.state(task).effects.first() else { return };
        let (key, attempt) = (effect.key.clone(), effect.attempts());
        let seen = Seen { key, connection: None, attempt, phase: None, version: None };
        let decided = Decided { decision, person: "ada".into(), note: String::new() };
        if self.command(task, |state, moment| decide::decide(state, moment, &seen, &decided, "")).is_ok() {
            self.books[task].has_happened &= decision != Decision::RetryAnyway;
            self.see(Sight::EffectDecided);
        }
    }

    /// Moves the task on to a new effect, unless the old one is still open.
    pub(super) fn change_effect(&mut self, task: usize) {
        if self.state(task).effects.first().is_some_and(|effect| !effect.is_open()) {
            Arc::make_mut(&mut self.tasks[task]).state.effects.clear();
            self.books[task].effect += 1;
            self.books[task].has_happened = false;
        }
    }
}
