//! The model check and the simulator. `doc/model.md` says how to run their long forms.

use std::time::Instant;

use belay_model::Sight::{self, *};
use belay_model::check::Scenario;
use belay_model::simulation::{simulate, simulate_one};
use belay_model::{Exit, Fate};

const RUNS: u64 = 10_000;

fn setting<T: std::str::FromStr>(name: &str, default: T) -> T {
    std::env::var(name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

fn check(name: &str, scenario: Scenario) {
    let (faults, began) = (scenario.faults + setting("BELAY_MODEL_EXTRA_FAULTS", 0), Instant::now());
    match (Scenario { faults, ..scenario }).check() {
        Ok(searched) => println!("{name}, {faults} faults: {searched:?} in {:.1?}", began.elapsed()),
        Err(failure) => panic!("{name}: {failure}"),
    }
}

#[test]
fn check_a_save_among_crashes_and_stray_messages() {
    let sights = &[Landed, Undone, Forestalled, TakenOver, VoidTicket, FellBack, ResultLost, Continued];
    check("stored", Scenario { tasks: 1, faults: 2, sights, ..Scenario::default() });
}

#[test]
fn check_copiers() {
    let sights = &[Landed, CopierKeptOut, CopierProvenDead];
    check("directory", Scenario { tasks: 1, is_directory: true, faults: 1, sights, ..Scenario::default() });
}

#[test]
fn check_a_sandbox_that_cannot_be_stopped_or_read() {
    let fates = &[Fate::Unstoppable, Fate::Unreadable];
    let sights = &[Rearmed, FellBack, StaleWriter, CapturedLate, Continued];
    check("fallback", Scenario { tasks: 1, fates, sights, ..Scenario::default() });
}

#[test]
fn check_the_budget_of_an_episode() {
    let (exits, sights) = (&[Exit::Transient, Exit::NoNextStep], &[Continued, BudgetSpent]);
    check("budget", Scenario { tasks: 1, faults: 1, exits, sights, ..Scenario::default() });
}

#[test]
fn check_two_tasks_at_one_workspace() {
    check("shared", Scenario { tasks: 2, faults: 1, sights: &[WaiterWoken, OldEpoch], ..Scenario::default() });
}

#[test]
fn check_what_people_ask_of_a_failing_save() {
    let (fates, sights) = (&[Fate::Unstoppable], &[Hurried, Repaired]);
    check("board", Scenario { tasks: 1, asks: 1, fates, sights, ..Scenario::default() });
}

#[test]
fn simulate_days_of_faults() {
    let (seed, runs, began) = (setting("BELAY_SIM_SEED", 1), setting("BELAY_SIM_RUNS", RUNS), Instant::now());
    let tally = simulate(seed, runs).unwrap_or_else(|failure| panic!("{failure}"));
    let (seeds, steps, faults) = (tally.seeds, tally.steps, tally.faults);
    println!("{} runs, {seeds} seeds, {steps} steps and {faults} faults in {:.1?}", tally.runs, began.elapsed());
    for sight in Sight::ALL {
        let count = tally.sights[sight as usize];
        println!("{count:>10} {sight:?}");
        assert!(count > 0 || runs < RUNS, "no seed came across {sight:?}");
    }
}

#[test]
fn a_seed_replays() {
    let first = simulate_one(0);
    assert!(first.as_ref().is_ok_and(|tally| tally.runs > 0), "{first:?}");
    assert_eq!(first, simulate_one(0));
}
