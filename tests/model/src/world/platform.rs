//! A run's life as its platform and its launcher drive it, in the order of `api/runs.rs`.

use std::sync::Arc;
use std::time::Duration;

use belay_api::Reason;
use belay_recovery::rules::continuation::ContinuationId;
use belay_recovery::rules::ending::{self, Report};
use belay_recovery::rules::run::{Ending, NextStep, RunState};
use belay_recovery::rules::start::{self, Start, Taken};
use belay_workspace::sandbox::Filled;

use super::sandbox::incarnation;
use super::{Fate, What, World};

/// What an agent reports.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exit {
    Done,
    NoNextStep,
    Transient,
    RateLimit,
    Configuration,
}

impl World {
    pub(super) fn start(&mut self, task: usize, offer: Option<ContinuationId>) {
        if let Ok(Start::Run(id)) = self.command(task, |state, moment| start::begin(state, moment, offer)) {
            self.send(What::Take(self.index_of(id)));
        }
    }

    pub(super) fn confirm(&mut self, run: usize, epoch: Option<u64>) {
        let (id, task) = (self.runs[run].id, self.runs[run].task);
        let taken = epoch.map_or_else(|| Taken::Invalid(Reason::WorkspaceInvalid.because("")), Taken::Epoch);
        let started = self.decide(task, |state, moment| start::confirm(state, moment, id, taken));
        // A platform that hears of one run twice launches it once.
        if started == Ok(Start::Run(id)) && !std::mem::replace(&mut self.runs[run].book.is_launched, true) {
            self.send(What::Register(run));
        }
    }

    pub(super) fn register(&mut self, run: usize) {
        if self.change(run, |hold| hold.register(&incarnation())).is_ok() {
            self.runs[run].machine.is_alive = true;
            self.send(What::Fill(run));
        }
    }

    /// The agent starts, and writes its first file.
    pub(super) fn fill(&mut self, run: usize, fate: Option<Fate>) {
        let base = self.spaces[self.space_of(run)].head;
        let filled = Some(Filled { base, root: None, directory: None, resumed: None });
        if self.runs[run].machine.is_alive
            && self.change(run, |hold| hold.fillable().map(|it| it.filled = filled)).is_ok()
        {
            (self.runs[run].machine.files, self.runs[run].machine.fate) = (1, fate);
            self.send(What::Agent(run));
        }
    }

    /// As in the store, this leaves the agenda with the old deadline.
    pub(super) fn heartbeat(&mut self, run: usize) {
        let (id, state) = (self.runs[run].id, &mut Arc::make_mut(&mut self.tasks[self.runs[run].task]).state);
        let row = state.runs.iter_mut().find(|row| row.id == id);
        if let Some(RunState::Running { lease_until }) = row.map(|row| &mut row.state) {
            *lease_until = self.now + self.setup.settings.lost_after;
        }
    }

    /// The sandbox's processes outlive the report, until something stops them.
    pub(super) fn finish(&mut self, run: usize, exit: Exit) {
        let (id, task) = (self.runs[run].id, self.runs[run].task);
        let failure = |ending, retry_after| Report::failure(Some(ending), String::new(), retry_after);
        let report = match exit {
            Exit::Done => Report::success(Some(NextStep::Done), String::new()),
            Exit::NoNextStep => Report::success(None, String::new()),
            Exit::Transient => failure(Ending::Transient, None),
            Exit::RateLimit => failure(Ending::RateLimit, Some(Duration::from_mins(5))),
            Exit::Configuration => failure(Ending::Configuration, None),
        };
        self.runs[run].book.met_rate_limit |= exit == Exit::RateLimit && self.is_live(run);
        _ = self.command(task, |state, moment| ending::finish(state, moment, id, report));
    }

    pub fn is_live(&self, run: usize) -> bool {
        self.state(self.runs[run].task).live_run().is_some_and(|live| live.id == self.runs[run].id)
    }
}
