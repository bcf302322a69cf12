//! Recovery's workers, as in `worker/`. They look at a task only when the agenda says that it is due.

use belay_api::{Reason, Refusal};
use belay_recovery::rules::due::{self, Lane};
use belay_recovery::rules::save::attempt::{self, Ticket};
use belay_recovery::rules::save::news::{self, HoldNews};
use belay_recovery::rules::save::{Failure, FailureKind, Save};
use belay_service::Time;

use super::job::Job;
use super::{Promise, Sight, What, World};

#[derive(Clone, Copy)]
pub struct Attempt {
    pub run: usize,
    /// The ledger's number for it.
    pub claim: u32,
    /// The save's generation and revision as it was claimed, which the ticket does not show.
    pub version: (u32, u64),
    ticket: Ticket,
}

impl World {
    /// The lanes in which a worker would take this task now.
    fn lanes(&self, task: usize) -> Option<&'static [Lane]> {
        let is_due = |lane: Lane| self.tasks[task].agenda[lane as usize].is_some_and(|due| due <= self.now);
        let has_slot = || self.flights.iter().filter_map(|flight| flight.what.attempt()).count() < self.setup.workers;
        if (is_due(Lane::Save) || is_due(Lane::Decide)) && has_slot() {
            Some(&[Lane::Save, Lane::Decide])
        } else if is_due(Lane::Decide) {
            Some(&[Lane::Decide])
        } else if is_due(Lane::CleanUp) && has_slot() {
            Some(&[Lane::CleanUp])
        } else {
            None
        }
    }

    pub fn due_tasks(&self) -> impl Iterator<Item = usize> {
        (0..self.tasks.len()).filter(|task| self.lanes(*task).is_some())
    }

    /// The earliest deadline that is still to come.
    pub fn next_deadline(&self) -> Option<Time> {
        self.tasks.iter().flat_map(|row| row.agenda).flatten().filter(|due| *due > self.now).min()
    }

    pub(super) fn work(&mut self, task: usize) {
        let Some(lanes) = self.lanes(task) else { return };
        let (before, hearing_since) = (self.tasks[task].clone(), self.hearing_since);
        let ticket = self.decide(task, |state, moment| {
            due::tick(state, moment, hearing_since);
            attempt::claim(state, moment, lanes)
        });
        let spins = before.agenda == self.tasks[task].agenda && before.state == *self.state(task);
        self.require(!spins, Promise::Settles, "a task stays due, and the worker does nothing about it");

        let Some(ticket) = ticket else { return };
        let run = self.index_of(ticket.run);
        let save = self.save(run).expect("a ticket is for a save");
        let (version, opened_at) = ((save.generation, save.revision), save.opened_at);
        let claim = self.enter_claim(run, ticket.goal, opened_at);
        let job = Job::new(run, ticket.goal, ticket.spare_provider);
        self.send(What::Save(job, Some(Attempt { run, claim, version, ticket })));
    }

    pub(super) fn save(&self, run: usize) -> Option<&Save> {
        self.state(self.runs[run].task).save(self.runs[run].id)
    }

    /// Says whether the attempt is still its worker's.
    pub(super) fn renew(&mut self, attempt: Attempt) -> bool {
        let task = self.runs[attempt.run].task;
        let is_renewed = self.decide(task, |state, moment| attempt::renew(state, moment, attempt.ticket));
        self.require(!is_renewed || self.is_latest(attempt), Promise::OneWorker, "a void ticket renewed a lease");
        is_renewed
    }

    pub(super) fn record(&mut self, attempt: Attempt, answer: Result<HoldNews, Refusal>) {
        let (Attempt { run, ticket, .. }, is_void) = (attempt, !self.is_latest(attempt));
        let (task, book) = (self.runs[run].task, &mut self.runs[run].book);
        book.is_claimed &= is_void;
        match answer {
            Ok(news) => self.decide(task, |state, moment| attempt::succeed(state, moment, ticket, &news)),
            Err(refusal) => {
                let kind = match refusal.reason {
                    Reason::StopUnproven | Reason::CopierUnproven => FailureKind::Unproven,
                    Reason::SourceRefused => FailureKind::Refused,
                    Reason::Unavailable => FailureKind::Unanswered,
                    _ => FailureKind::Transient,
                };
                book.may_fall_back |= kind == FailureKind::Refused && !is_void;
                let (before, failure) = (self.save(run).cloned(), Failure { kind, text: String::new() });
                self.decide(task, |state, moment| attempt::fail(state, moment, ticket, failure, refusal.retry_after));
                if is_void {
                    self.see(Sight::VoidTicket);
                    self.require(self.save(run) == before.as_ref(), Promise::OneWorker, "a void ticket changed a save");
                }
            }
        }
    }

    pub(super) fn follow(&mut self, run: usize, news: &HoldNews) {
        self.decide(self.runs[run].task, |state, moment| news::follow(state, moment, news));
    }
}
