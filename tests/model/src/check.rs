//! The model check: every order of a small world's steps, with every placing of a few faults.

use std::collections::HashSet;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::num::NonZeroU32;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use belay_recovery::Settings;
use stateright::{Checker, Expectation, HasDiscoveries, Model, Property};

use crate::world::{Action, Ask, Exit, Fate, Luck, Promise, Setup, Sight, What, World};

/// The first, and one that may come at any time after its run has ended.
const MOST_FILES: u32 = 2;
const MOST_CALM_STEPS: usize = 1_000;
const ASKS: [Ask; 5] = [Ask::Retry, Ask::Stop, Ask::AbandonHold, Ask::RecordFileRepair, Ask::ReconstructWorkspace];

/// The bounds of one search.
#[derive(Clone, Copy, Default)]
pub struct Scenario {
    /// They share one workspace.
    pub tasks: usize,
    pub is_directory: bool,
    /// Losses, repeats, crashes, failed steps, stalls past a deadline, dead sandboxes, and a feed out of order.
    pub faults: u8,
    /// Requests by people.
    pub asks: u8,
    /// What may become of the first run's sandbox, at no cost in faults.
    pub fates: &'static [Fate],
    /// How any run may end, beside with a result.
    pub exits: &'static [Exit],
    /// What the search must come across.
    pub sights: &'static [Sight],
}

#[derive(Debug)]
pub struct Searched {
    pub states: usize,
    pub transitions: usize,
    pub depth: usize,
}

impl Scenario {
    /// Searches all of it, or returns the steps that break a promise.
    pub fn check(self) -> Result<Searched, String> {
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        let search = Search { scenario: self, settling: Mutex::default() };
        let checker = search.checker().threads(threads).finish_when(HasDiscoveries::AnyFailures).spawn_bfs().join();
        let mut found = checker.discoveries();
        let mut unreached = Vec::new();
        for property in checker.model().properties() {
            match (property.expectation == Expectation::Sometimes, found.remove(property.name)) {
                (false, Some(path)) => return Err(explain(property.name, path.into_vec())),
                (true, None) => unreached.push(property.name),
                (false, None) | (true, Some(_)) => {}
            }
        }
        if !unreached.is_empty() {
            return Err(format!("the search never came across {unreached:?}"));
        }
        let (states, transitions) = (checker.unique_state_count(), checker.state_count());
        Ok(Searched { states, transitions, depth: checker.max_depth() })
    }
}

fn explain(property: &str, path: Vec<(State, Option<Action>)>) -> String {
    let mut lines: Vec<_> = path.iter().filter_map(|(state, action)| Some(state.world.describe((*action)?))).collect();
    let mut world = path.last().expect("a path has a state").0.world.clone();
    if world.breach.is_none() {
        lines.push("and with no more faults:".into());
        world.calm(MOST_CALM_STEPS, |world, action| {
            lines.push(world.describe(action));
            true
        });
    }
    format!("{property:?} fails with {:?}, after:\n{}", world.breach, lines.join("\n"))
}

#[derive(Clone)]
struct State {
    world: World,
    fingerprint: u64,
    faults: u8,
    asks: u8,
}

impl State {
    /// A sight counts, or a state that was first reached without it would hide it.
    fn key(&self) -> (u64, u32, u8, u8) {
        (self.fingerprint, self.world.sights, self.faults, self.asks)
    }
}

impl Hash for State {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.key().hash(hasher);
    }
}

impl PartialEq for State {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl fmt::Debug for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.key().fmt(f)
    }
}

struct Search {
    scenario: Scenario,
    /// The worlds that are known to come to rest.
    settling: Mutex<HashSet<u64>>,
}

impl Search {
    /// Stateright's `eventually` misses cycles and states that it has seen, so each state is run to rest instead.
    fn settles(&self, state: &State) -> bool {
        let settling = || self.settling.lock().expect("nothing panics under this lock");
        // A breach that has happened is another property's.
        if state.world.breach.is_some() || settling().contains(&state.fingerprint) {
            return true;
        }
        let (mut world, mut passed) = (state.world.clone(), Vec::new());
        world.calm(MOST_CALM_STEPS, |world, _| {
            let fingerprint = if passed.is_empty() { state.fingerprint } else { world.fingerprint() };
            passed.push(fingerprint);
            !settling().contains(&fingerprint)
        });
        if world.breach.is_none() {
            settling().extend(passed);
        }
        world.breach.is_none()
    }

    fn flight_actions(&self, state: &State, flight: usize, actions: &mut Vec<Action>) {
        let (what, step) = (&state.world.flights[flight].what, |luck| Action::Step(flight, luck));
        if state.faults > 0 || state.world.overtakes(flight) == 0 {
            actions.push(step(Luck::Good));
        }
        match what {
            What::Fill(0) => actions.extend(self.scenario.fates.iter().map(|fate| step(Luck::Meets(*fate)))),
            What::Agent(_) => actions.extend(self.scenario.exits.iter().map(|exit| step(Luck::Ends(*exit)))),
            _ => {}
        }
        if what.attempt().is_some() {
            actions.push(Action::Beat(flight));
        }
        if state.faults > 0 {
            actions.extend(what.mishaps().iter().copied().map(step));
            actions.extend(what.faults().iter().map(|fault| Action::Fault(flight, *fault)));
        }
    }
}

/// Time passes for free only when nothing else can happen.
fn is_busy(world: &World) -> bool {
    !world.flights.is_empty() || world.due_tasks().next().is_some()
}

impl Model for Search {
    type State = State;
    type Action = Action;

    fn init_states(&self) -> Vec<State> {
        let Scenario { tasks, is_directory, faults, asks, .. } = self.scenario;
        let settings = Arc::new(Settings {
            time_limit: Duration::ZERO,
            continuations: 1,
            repairs: 1,
            save_attempts: const { NonZeroU32::new(2).unwrap() },
            rearm_delays: vec![Duration::from_mins(30)],
            ..Settings::default()
        });
        let (directories, tasks) = (vec![is_directory], vec![0; tasks]);
        let setup = Setup { settings, workers: 2, give_up_after: None, max_runs: None, directories, tasks };
        let world = World::new(Arc::new(setup));
        vec![State { fingerprint: world.fingerprint(), world, faults, asks }]
    }

    fn actions(&self, state: &State, actions: &mut Vec<Action>) {
        let world = &state.world;
        if world.breach.is_some() {
            return;
        }
        // Its time of arrival makes no difference, and trying each would multiply the states of every later run.
        if let Some(flight) = (0..world.flights.len()).find(|flight| world.is_old_news(*flight)) {
            return actions.push(Action::Step(flight, Luck::Good));
        }
        (0..world.flights.len()).for_each(|flight| self.flight_actions(state, flight, actions));
        actions.extend(world.due_tasks().map(Action::Work));
        actions.extend(world.next_deadline().filter(|_| state.faults > 0 || !is_busy(world)).map(Action::Wait));
        for (run, machine) in world.runs.iter().map(|run| run.machine).enumerate() {
            // One late writer is enough, and any other would only repeat its cases.
            let writes =
                run == 0 && !world.is_live(run) && machine.is_alive && (1..MOST_FILES).contains(&machine.files);
            actions.extend(writes.then_some(Action::Write(run)));
            actions.extend(machine.fate.map(|_| Action::Heal(run)));
            if state.faults > 0 {
                actions.extend(machine.is_alive.then_some(Action::Kill(run)));
                actions.extend(world.can_destroy(run).then_some(Action::Destroy(run)));
            }
        }
        if state.asks > 0 {
            actions.extend((0..self.scenario.tasks).flat_map(|task| ASKS.map(|ask| Action::Ask(task, ask))));
        }
    }

    fn next_state(&self, state: &State, action: Action) -> Option<State> {
        let mut next = state.clone();
        match action {
            Action::Step(_, Luck::Bad | Luck::Busy | Luck::Refused) => next.faults -= 1,
            Action::Fault(..) | Action::Kill(_) | Action::Destroy(_) | Action::Restart => next.faults -= 1,
            Action::Wait(_) => next.faults -= u8::from(is_busy(&state.world)),
            Action::Ask(..) => next.asks -= 1,
            Action::Step(flight, _) => next.faults -= u8::from(state.world.overtakes(flight) > 0),
            Action::Beat(_) | Action::Work(_) | Action::Write(_) | Action::Heal(_) | Action::Send(..) => {}
        }
        next.world.apply(action);
        next.world.sights &= self.scenario.sights.iter().map(|sight| 1 << *sight as u32).sum::<u32>();
        next.fingerprint = next.world.fingerprint();
        // What changed nothing leads nowhere that could not be reached without it.
        (next.fingerprint != state.fingerprint).then_some(next)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        // A property is a plain function, so each needs its own.
        macro_rules! always {
            ($($promise:ident),+) => {
                vec![$(Property::always(stringify!($promise), |_, state: &State| {
                    state.world.breach.is_none_or(|(broken, _)| broken != Promise::$promise)
                })),+]
            };
        }
        macro_rules! sometimes {
            ($($sight:ident),+) => {
                |sight: &Sight| match sight {
                    $(Sight::$sight => {
                        Property::sometimes(stringify!($sight), |_, state: &State| state.world.saw(Sight::$sight))
                    })+
                }
            };
        }
        let mut properties =
            always![OneWriter, ProofBeforeTrust, NoSilentLoss, Settles, Once, UnknownStays, NobodyStranded, OneWorker];
        properties.push(Property::always("ComesToRest", Self::settles));
        properties.extend(self.scenario.sights.iter().map(sometimes! {
            Landed, Undone, Forestalled, TakenOver, VoidTicket, Rearmed, FellBack, StaleWriter, OldEpoch, CapturedLate,
            ResultLost, Continued, BudgetSpent, CopierKeptOut, CopierProvenDead, WaiterWoken, Hurried, Repaired,
            RepeatRefused, EffectDecided
        }));
        properties
    }
}
