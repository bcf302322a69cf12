//! What time does to an account: the next turn to probe, the next batch, and the end of the outage.
//!
//! P7: every step ends the outage or sets a later deadline, so no gate of Belay's stays with nobody to move it.

use belay_service::Time;

use super::{Account, Outage, Round, Stage, announce};
use crate::rules::{EventKind, Moment};

/// What a step must be told of the tasks that wait on the gate.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Question {
    Nothing,
    Probe(Round),
    Batch { behind: Option<Time>, size: u32 },
}

/// The answer. A waiter is *ready* once its own delay is over.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Waiters {
    /// The first that is ready, safe to repeat, and still owed its turn in this round.
    pub in_round: Option<Candidate>,
    /// The first that is ready, of those that are safe to repeat if there are any: a failed probe would send another
    /// to the board.
    pub first: Option<Candidate>,
    /// When the first is ready, if any waits.
    pub ready_at: Option<Time>,
    /// Whether no task could probe now, though some will: another gate covers the whole account, or its only tasks
    /// wait for their saves.
    pub are_held_up: bool,
    /// The place of the batch's last waiter, if more are ready behind it.
    pub batch_end: Option<Time>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Candidate {
    pub task: String,
    pub place: Time,
}

/// Whom admission must look at again.
#[derive(Debug, Default, PartialEq)]
pub struct Released {
    /// Those that have lost the turn, or got it.
    pub tasks: Vec<String>,
    /// The waiters as far as this place.
    pub up_to: Option<Time>,
}

pub fn question(account: &Account) -> Question {
    let Some(outage) = &account.outage else { return Question::Nothing };
    match outage.stage {
        Stage::Closed | Stage::Probing { .. } => Question::Probe(outage.round),
        // Batches grow only while the latest word of the provider is good.
        Stage::Resuming { size, released_to, .. } => {
            let size = if account.streak.is_empty() { size.saturating_mul(2) } else { size };
            Question::Batch { behind: released_to, size }
        }
    }
}

pub fn step(account: &mut Account, moment: &mut Moment, waiters: Waiters) -> Released {
    let mut released = Released::default();
    if account.due(&moment.settings).is_none_or(|due| due > moment.now) {
        return released;
    }
    let question = question(account);
    account.forget_old_failures(moment);
    let Some(outage) = &mut account.outage else { return released };
    if let Stage::Probing { task, .. } = &outage.stage {
        released.tasks.push(task.clone());
    }
    let goes_on = match question {
        Question::Batch { size, .. } => outage.release_batch(moment, size, &waiters),
        Question::Probe(_) | Question::Nothing => outage.give_turn(moment, waiters),
    };
    match (goes_on, &outage.stage) {
        (Err(why), _) => {
            announce(moment, EventKind::OutageEnded, &account.key, why);
            *account = Account::healthy(&account.key);
        }
        (Ok(()), Stage::Closed) => {}
        (Ok(()), Stage::Probing { task, .. }) => {
            announce(moment, EventKind::OutageProbing, &account.key, "a task has the turn to probe it");
            released.tasks.push(task.clone());
        }
        (Ok(()), Stage::Resuming { size, released_to, .. }) => {
            announce(moment, EventKind::OutageResuming, &account.key, &format!("a batch of {size} may start"));
            released.up_to = *released_to;
        }
    }
    released
}

/// In each, the error is why the outage is over.
impl Outage {
    fn give_turn(&mut self, moment: &Moment, waiters: Waiters) -> Result<(), &'static str> {
        let (now, settings) = (moment.now, &moment.settings);
        if waiters.are_held_up {
            self.untested_since = None;
            self.enter(Stage::Closed, now + self.pause(settings));
            return Ok(());
        }
        let ready_at = waiters.ready_at.ok_or("no task is left to probe it")?;
        let began = if waiters.in_round.is_some() { self.round.began } else { now };
        let Some(Candidate { task, place }) = waiters.in_round.or(waiters.first) else {
            // Somebody who is ready may come before that.
            self.enter(Stage::Closed, ready_at.min(now + settings.longest_probe_delay));
            return Ok(());
        };
        // Offers that stand reach the board, which turns that pass from one to the next never would.
        if *self.untested_since.get_or_insert(now) + settings.unclaimed_after <= now {
            return Err("no probe has started for too long");
        }
        self.round = Round { began, reached: Some(place) };
        self.enter(Stage::Probing { task, run: None }, now + settings.turn);
        Ok(())
    }

    fn release_batch(&mut self, moment: &Moment, size: u32, waiters: &Waiters) -> Result<(), &'static str> {
        let last = waiters.batch_end.ok_or("the last batch may start")?;
        let stage = Stage::Resuming { size, unheard: size, released_to: Some(last) };
        self.enter(stage, moment.now + moment.settings.healthy_after);
        Ok(())
    }
}
