//! Both services, their callers and the machines under them, as one value that an [`Action`] moves on.
//!
//! An action is about one commit or one outside call. The world chooses nothing: its driver says what happens next.

mod board;
mod calm;
mod effects;
mod fingerprint;
mod flight;
mod holds;
mod job;
mod ledger;
mod platform;
mod sandbox;
mod store;
mod worker;

use std::sync::Arc;
use std::time::Duration;

use belay_recovery::Settings;
use belay_service::{RunId, Time};
use belay_workspace::hold::Hold;

pub use self::board::Ask;
pub use self::flight::{Fault, Flight, Luck, Timing, What};
use self::holds::Space;
pub use self::ledger::{Breach, Promise, Sight};
use self::ledger::{RunBook, TaskBook};
pub use self::platform::Exit;
pub use self::sandbox::Fate;
use self::sandbox::Machine;
use self::store::TaskRow;

/// What never changes in a world.
pub struct Setup {
    pub settings: Arc<Settings>,
    /// Each works on one attempt at a time.
    pub workers: usize,
    pub give_up_after: Option<Duration>,
    pub max_runs: Option<u32>,
    /// For each workspace, whether it is a directory, and so needs a copier.
    pub directories: Vec<bool>,
    /// Each task's workspace.
    pub tasks: Vec<usize>,
}

/// Tasks, workspaces, runs and flights are named by their index.
#[derive(Clone)]
pub struct World {
    pub setup: Arc<Setup>,
    pub now: Time,
    /// Mixed into the rules' randomness.
    pub salt: u64,
    pub flights: Vec<Flight>,
    pub runs: Vec<Run>,
    /// The first promise that was broken.
    pub breach: Option<Breach>,
    /// What the last action showed, a bit for each [`Sight`].
    pub sights: u32,
    hearing_since: Time,
    tasks: Vec<Arc<TaskRow>>,
    books: Vec<TaskBook>,
    spaces: Vec<Space>,
}

/// All that exists of a run outside recovery.
#[derive(Clone)]
pub struct Run {
    id: RunId,
    task: usize,
    hold: Option<Arc<Hold>>,
    pub machine: Machine,
    book: RunBook,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    /// A message arrives, or a process takes its next step.
    Step(usize, Luck),
    Fault(usize, Fault),
    /// Whoever is behind a flight renews their lease.
    Beat(usize),
    /// A worker takes a task that is due.
    Work(usize),
    Wait(Time),
    /// Every replica of recovery is killed and starts again.
    Restart,
    Write(usize),
    /// A run's processes die.
    Kill(usize),
    /// A run's sandbox is destroyed with its files.
    Destroy(usize),
    /// A run's [`Fate`] is lifted.
    Heal(usize),
    /// A run's agent acts on the outside world, which that may or may not reach.
    Send(usize, bool),
    Ask(usize, Ask),
}

impl World {
    /// Every task is about to be asked for its first run.
    pub fn new(setup: Arc<Setup>) -> Self {
        let tasks = setup.tasks.iter().enumerate().map(|(task, space)| Arc::new(TaskRow::new(task, *space)));
        Self {
            now: Time::UNIX_EPOCH,
            salt: 0,
            flights: (0..setup.tasks.len()).map(|task| What::Start(task, None).into()).collect(),
            runs: Vec::new(),
            breach: None,
            sights: 0,
            hearing_since: Time::UNIX_EPOCH,
            tasks: tasks.collect(),
            books: vec![TaskBook::default(); setup.tasks.len()],
            spaces: vec![Space::new(); setup.directories.len()],
            setup,
        }
    }

    pub fn apply(&mut self, action: Action) {
        self.sights = 0;
        match action {
            Action::Step(flight, luck) => {
                let what = self.flights.remove(flight).what;
                self.arrive(what, luck);
            }
            Action::Fault(flight, fault) => self.strike(flight, fault),
            Action::Beat(flight) => self.beat(flight),
            Action::Work(task) => self.work(task),
            Action::Wait(until) => self.now = until,
            Action::Restart => self.restart(),
            Action::Write(run) => self.write(run),
            Action::Kill(run) => self.kill(run),
            Action::Destroy(run) => self.destroy(run),
            Action::Heal(run) => self.heal(run),
            Action::Send(run, reaches) => self.begin_effect(run, reaches),
            Action::Ask(task, ask) => self.ask(task, ask),
        }
    }

    /// An action as a line of a trace, before it is applied.
    pub fn describe(&self, action: Action) -> String {
        let seconds = |time: Time| (time - Time::UNIX_EPOCH).as_seconds_f64();
        let what = match action {
            Action::Step(flight, luck) => format!("{}: {luck:?}", self.flights[flight].what),
            Action::Fault(flight, fault) => format!("{}: {fault:?}", self.flights[flight].what),
            Action::Beat(flight) => format!("{}: Beat", self.flights[flight].what),
            Action::Wait(until) => format!("Wait until {:.3}", seconds(until)),
            other => format!("{other:?}"),
        };
        format!("{:>11.3}  {what}", seconds(self.now))
    }

    fn send(&mut self, what: What) {
        self.flights.push(what.into());
    }

    fn index_of(&self, id: RunId) -> usize {
        self.runs.iter().rposition(|run| run.id == id).expect("every run is entered when it is admitted")
    }

    fn space_of(&self, run: usize) -> usize {
        self.setup.tasks[self.runs[run].task]
    }
}
