//! The simulator: a company's tasks for days of virtual time, with the default settings. All that happens follows from
//! one seed, the size of the company and how much goes wrong included.

use std::panic::catch_unwind;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use belay_recovery::Settings;
use belay_recovery::rules::effect::Decision;
use belay_service::Time;
use fastrand::Rng;

use crate::world::{Action, Ask, Exit, Fate, Luck, Setup, Sight, Timing, What, World};

const LENGTH: Duration = Duration::from_hours(3 * 24);
const BEAT: Duration = Duration::from_secs(20);
/// Far more than any seed takes, so that a livelock ends.
const MOST_STEPS: usize = 2_000_000;
const MOST_CALM_STEPS: usize = 100_000;
const STEPS_SHOWN: usize = 40;
const EXITS: [Exit; 6] =
    [Exit::Transient, Exit::Transient, Exit::Transient, Exit::NoNextStep, Exit::RateLimit, Exit::Configuration];
const ASKS: [Ask; 12] = [
    Ask::Retry,
    Ask::Retry,
    Ask::Retry,
    Ask::Stop,
    Ask::Reopen,
    Ask::AbandonHold,
    Ask::RecoverWorkspace,
    Ask::RecordFileRepair,
    Ask::ReconstructWorkspace,
    Ask::Decide(Decision::RetryAnyway),
    Ask::Decide(Decision::MarkDelivered),
    Ask::Decide(Decision::Cancel),
];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tally {
    pub seeds: u64,
    /// Those whose agent started.
    pub runs: u64,
    pub steps: u64,
    pub faults: u64,
    /// How many steps showed each [`Sight`].
    pub sights: [u64; Sight::ALL.len()],
}

impl Tally {
    fn add(&mut self, other: &Self) {
        self.seeds += other.seeds;
        self.runs += other.runs;
        self.steps += other.steps;
        self.faults += other.faults;
        self.sights.iter_mut().zip(other.sights).for_each(|(sum, more)| *sum += more);
    }
}

/// Simulates `first` and the seeds after it, on every core, until they have had this many runs.
pub fn simulate(first: u64, runs: u64) -> Result<Tally, String> {
    let (next, total) = (AtomicU64::new(first), Mutex::new(Ok(Tally::default())));
    let lock = || total.lock().expect("nothing panics under this lock");
    let work = || {
        while lock().as_ref().is_ok_and(|total: &Tally| total.runs < runs) {
            let outcome = simulate_one(next.fetch_add(1, Relaxed));
            match (&mut *lock(), outcome) {
                (Ok(total), Ok(tally)) => total.add(&tally),
                (total @ Ok(_), failure) => *total = failure,
                (Err(_), _) => {}
            }
        }
    };
    // A replay asks for one run, and gets that seed alone.
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| (0..if runs > 1 { threads } else { 1 }).for_each(|_| _ = scope.spawn(work)));
    lock().clone()
}

pub fn simulate_one(seed: u64) -> Result<Tally, String> {
    let replay = format!("replay it with BELAY_SIM_SEED={seed} BELAY_SIM_RUNS=1");
    let ended = catch_unwind(|| Simulation::new(seed, None).run()).map_err(|_| format!("a panic: {replay}"))?;
    let Some(breach) = ended.world.breach else { return Ok(ended.tally) };
    // A trace is slow, so it is made only of a seed that has failed.
    let trace = Simulation::new(seed, Some(Vec::new())).run().trace.unwrap_or_default();
    let last = trace[trace.len().saturating_sub(STEPS_SHOWN)..].join("\n");
    Err(format!("{breach:?}: {replay}. Its last steps:\n{last}"))
}

struct Simulation {
    world: World,
    random: Rng,
    /// The chance that any one thing goes wrong.
    hazard: f64,
    /// When somebody next looks at a task, and when the agents and their machines next do something.
    next_visit: Time,
    next_stir: Time,
    tally: Tally,
    trace: Option<Vec<String>>,
}

impl Simulation {
    fn new(seed: u64, trace: Option<Vec<String>>) -> Self {
        let mut random = Rng::with_seed(seed);
        let spaces = random.usize(1..=6);
        let setup = Setup {
            settings: Arc::new(Settings { time_limit: Duration::from_mins(10), ..Settings::default() }),
            workers: random.usize(2..=4),
            give_up_after: (random.u8(..4) == 0).then(|| Duration::from_mins(random.u64(1..180))),
            max_runs: (random.u8(..3) == 0).then(|| random.u32(1..=3)),
            directories: (0..spaces).map(|_| random.bool()).collect(),
            tasks: (0..random.usize(spaces + 1..=4 * spaces)).map(|_| random.usize(..spaces)).collect(),
        };
        let (world, hazard) = (World::new(Arc::new(setup)), [0.005, 0.03, 0.1][random.usize(..3)]);
        let (now, tally) = (world.now, Tally { seeds: 1, ..Tally::default() });
        Self { world, random, hazard, next_visit: now, next_stir: now, tally, trace }
    }

    fn run(mut self) -> Self {
        let end = self.world.now + LENGTH;
        for _ in 0..MOST_STEPS {
            if self.world.now >= end || self.world.breach.is_some() {
                break;
            }
            self.step();
        }
        self.world.calm(MOST_CALM_STEPS, |world, action| {
            self.trace.iter_mut().for_each(|trace| trace.push(world.describe(action)));
            true
        });
        self.tally.runs = self.world.runs.iter().filter(|run| run.machine.files > 0).count() as u64;
        self
    }

    fn apply(&mut self, action: Action) {
        self.trace.iter_mut().for_each(|trace| trace.push(self.world.describe(action)));
        self.world.salt = self.random.u64(..);
        self.world.apply(action);
        self.tally.steps += 1;
        for sight in Sight::ALL {
            self.tally.sights[sight as usize] += u64::from(self.world.saw(sight));
        }
    }

    fn inject(&mut self, fault: Action) {
        self.tally.faults += 1;
        self.apply(fault);
    }

    fn chance(&mut self, chance: f64) -> bool {
        self.random.f64() < chance
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> Option<T> {
        self.random.choice(choices).copied()
    }

    fn within(&mut self, most: Duration) -> Time {
        self.world.now + Duration::from_millis(self.random.u64(..=most.as_millis() as u64))
    }

    /// Does one of the things that are due, or waits for the next.
    fn step(&mut self) {
        (0..self.world.flights.len()).for_each(|flight| self.plan(flight));
        let mut due: Vec<_> = self.world.due_tasks().map(Action::Work).collect();
        let mut next = self.next_visit.min(self.next_stir);
        for (flight, timing) in self.world.flights.iter().filter_map(|flight| flight.timing).enumerate() {
            let (time, action) = match timing.beats.filter(|beat| *beat < timing.arrives) {
                Some(beat) => (beat, Action::Beat(flight)),
                None => (timing.arrives, Action::Step(flight, Luck::Good)),
            };
            next = next.min(time);
            due.extend((time <= self.world.now).then_some(action));
        }
        match self.pick(&due) {
            Some(Action::Step(flight, _)) => self.deliver(flight),
            Some(Action::Beat(flight)) => {
                let beats = Some(self.world.now + BEAT);
                self.world.flights[flight].timing.iter_mut().for_each(|timing| timing.beats = beats);
                self.apply(Action::Beat(flight));
            }
            Some(work) => self.apply(work),
            None if self.next_visit <= self.world.now => self.visit(),
            None if self.next_stir <= self.world.now => self.stir(),
            None => self.apply(Action::Wait(self.world.next_deadline().map_or(next, |deadline| deadline.min(next)))),
        }
    }

    /// Says when a new flight arrives, and whether its owner shows life until then.
    fn plan(&mut self, flight: usize) {
        if self.world.flights[flight].timing.is_some() {
            return;
        }
        let (is_slow, is_frozen) = (self.chance(self.hazard), self.random.bool());
        let what = &self.world.flights[flight].what;
        let has_lease = matches!(what, What::Agent(_)) || what.attempt().is_some();
        let longest = match what {
            What::Agent(_) if is_slow => Duration::from_mins(15),
            What::Start(..) if is_slow && is_frozen => Duration::from_mins(90),
            _ if is_slow => Duration::from_mins(4),
            What::Agent(_) | What::SeekProof(_) | What::SeekCopierEnd(_) => Duration::from_secs(70),
            _ => Duration::from_millis(500),
        };
        self.tally.faults += u64::from(is_slow);
        let beats = (has_lease && !(is_slow && is_frozen)).then(|| self.world.now + BEAT);
        self.world.flights[flight].timing = Some(Timing { arrives: self.within(longest), beats });
        if matches!(self.world.flights[flight].what, What::Agent(_)) {
            self.next_stir = self.next_stir.min(self.within(Duration::from_secs(60)));
        }
    }

    fn deliver(&mut self, flight: usize) {
        let what = &self.world.flights[flight].what;
        let (faults, mishaps) = (what.faults(), what.mishaps());
        let (is_fill, is_agent) = (matches!(what, What::Fill(_)), matches!(what, What::Agent(_)));
        if let Some(fault) = self.pick(faults).filter(|_| self.chance(self.hazard)) {
            self.inject(Action::Fault(flight, fault));
        } else if let Some(mishap) = self.pick(mishaps).filter(|_| self.chance(2.0 * self.hazard)) {
            self.inject(Action::Step(flight, mishap));
        } else if is_fill && self.chance(self.hazard) {
            let fate = if self.random.bool() { Fate::Unstoppable } else { Fate::Unreadable };
            self.inject(Action::Step(flight, Luck::Meets(fate)));
        } else {
            let exit = if is_agent && self.chance(0.4) { self.pick(&EXITS) } else { None };
            self.apply(Action::Step(flight, exit.map_or(Luck::Good, Luck::Ends)));
        }
    }

    /// Sandboxes write, send, die and heal, whether or not their runs have ended.
    fn stir(&mut self) {
        self.next_stir = self.within(Duration::from_mins(40));
        for run in 0..self.world.runs.len() {
            let machine = self.world.runs[run].machine;
            if machine.is_alive && machine.files > 0 {
                let action = if self.random.bool() { Action::Write(run) } else { Action::Send(run, self.chance(0.8)) };
                self.apply(action);
            }
            if machine.is_alive && self.chance(self.hazard / 2.0) {
                self.inject(Action::Kill(run));
            } else if self.world.can_destroy(run) && self.chance(self.hazard / 4.0) {
                self.inject(Action::Destroy(run));
            } else if machine.fate.is_some() && self.chance(0.03) {
                self.apply(Action::Heal(run));
            }
        }
        if self.chance(self.hazard / 4.0) {
            self.inject(Action::Restart);
        }
    }

    /// A person gives an idle task new work, or meddles. Nothing is due now, so a missed wake-up shows.
    fn visit(&mut self) {
        self.world.check_wakes();
        // Visits come in bursts, so that tasks meet at their workspaces.
        let pause = if self.chance(0.8) { Duration::from_secs(30) } else { Duration::from_hours(1) };
        self.next_visit = self.within(pause);
        let task = self.random.usize(..self.world.setup.tasks.len());
        let ask = match self.world.is_idle(task) {
            true if self.chance(0.7) => Some(Ask::Reopen),
            false if self.chance(0.7) => None,
            _ => self.pick(&ASKS),
        };
        if let Some(ask) = ask {
            self.apply(Action::Ask(task, ask));
        }
    }
}
