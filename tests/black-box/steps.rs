//! A crash at every step, as `doc/fault-points.md` describes.
//!
//! Each scenario is played once to learn its points, and again for each trial. STEPS says how many trials to run, or
//! `all`, and SEED which. STEPS_ONLY keeps those whose name contains it.

mod collecting;
mod copying;
mod falling_back;
mod points;
mod rivals;
mod saving;
mod stage;
mod starting;
mod uploading;

use std::collections::BTreeSet;
use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::atomic::Ordering::Relaxed;

use belay_fault::{Edge, Step};
use futures::future::LocalBoxFuture;
use futures::{FutureExt, StreamExt, stream};

use self::points::{Fault, Point};
use self::stage::Stage;

const SHORT_FORM: usize = 10;
/// Trials that once failed, which the short form always has.
const ONCE_FAILED: &[&str] = &[
    "copy_back: Kill After SyncIndexLock #1",
    "copy_back: Collect After WritePack #1",
    "start_in_a_worktree: Fail After RenameWorktree #1",
    "start_in_a_worktree: Collect After WritePack #1",
    "owed_capture: Collect After WritePack #1",
    "attachment: Collect After WritePack #1",
    "copy_of_a_directory: Collect After WritePack #1",
];
/// How many deployments the long form has at a time.
const AT_ONCE: usize = 3;
/// A kill on either side of a step, a failure after it, which makes its caller repeat it, and a collection after it.
const FAULTS: [(Edge, Fault); 4] = [
    (Edge::Before, Fault::Kill),
    (Edge::After, Fault::Kill),
    (Edge::After, Fault::Fail),
    (Edge::After, Fault::Collect),
];

struct Scenario {
    name: &'static str,
    play: fn(&mut Stage) -> LocalBoxFuture<'_, ()>,
    /// The steps to try, if other scenarios try the rest.
    only: &'static [Step],
}

macro_rules! scenario {
    ($module:ident::$name:ident $(, $only:ident)*) => {
        Scenario { name: stringify!($name), play: |stage| Box::pin($module::$name(stage)), only: &[$(Step::$only),*] }
    };
}

/// The longest come first.
const SCENARIOS: &[Scenario] = &[
    scenario!(copying::copy_back),
    scenario!(starting::start_in_a_worktree),
    scenario!(copying::resumed_copy_back, EndCopier, SyncHost, SyncJournalDirectory, ExchangeOnHost, RenameOnHost),
    scenario!(falling_back::fallback),
    scenario!(falling_back::owed_capture),
    scenario!(falling_back::lost_sandbox),
    scenario!(saving::save),
    scenario!(copying::abandoned_copy_back, SyncHost, SyncJournalDirectory, MarkTidy),
    scenario!(starting::start),
    scenario!(starting::warm_start, KeepWarm, TakeWarm, SyncFill, MarkFilled),
    scenario!(starting::undone_start),
    scenario!(collecting::collection),
    scenario!(collecting::routine_collection),
    scenario!(collecting::owed_expiry, RecordCapture, CallDestroy, MarkRemoved, NoteSettlement),
    scenario!(collecting::kept_expiry, ExpireSandbox),
    scenario!(uploading::attachment, WritePack, SyncPacks),
    scenario!(uploading::copy_of_a_directory, WritePack, SyncPacks),
    scenario!(saving::takeover, PostponeTask, TakeOverSave),
    scenario!(saving::unanswered, MarkRemoved),
    scenario!(saving::rearm, RearmSave, ClaimSave),
];

#[derive(Clone, Copy)]
struct Trial {
    scenario: &'static Scenario,
    point: Point,
    fault: Fault,
}

impl fmt::Display for Trial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {:?} {}", self.scenario.name, self.fault, self.point)
    }
}

/// Plays a scenario with no fault, and returns the trials for the points that it passed.
async fn learn(stage: &mut Stage, scenario: &'static Scenario) -> Vec<Trial> {
    eprintln!("{}: no fault", scenario.name);
    stage.points.plan(None);
    (scenario.play)(stage).await;
    let passed = stage.points.passed().into_iter();
    let wanted = passed.filter(|point| scenario.only.is_empty() || scenario.only.contains(&point.step));
    let trials = wanted.flat_map(|point| FAULTS.map(|(edge, fault)| (edge, Trial { scenario, point, fault })));
    trials.filter(|(edge, trial)| trial.point.edge == *edge).map(|(_, trial)| trial).collect()
}

/// Says whether its fault struck. Where two parts of Belay race, a point may not come as often as it did.
async fn try_one(stage: &mut Stage, trial: &Trial) -> bool {
    eprintln!("{trial}");
    stage.points.plan(Some((trial.point, trial.fault)));
    stage.taken.store(0, Relaxed);
    (trial.scenario.play)(stage).await;
    stage.shelf.deployment.check().await;
    if trial.fault == Fault::Collect && ONCE_FAILED.contains(&&*trial.to_string()) {
        assert!(stage.taken.load(Relaxed) > 0, "the collection took nothing");
    }
    if !stage.points.has_struck() {
        eprintln!("{trial} did not come");
    }
    stage.points.has_struck()
}

#[derive(Default)]
struct Tally {
    struck: Vec<Trial>,
    missed: usize,
    failed: Vec<String>,
}

impl Tally {
    /// Goes on after a trial that fails, with a new deployment.
    async fn of(stage: Stage, trials: Vec<Trial>) -> Self {
        let (mut tally, mut kept) = (Self::default(), Some(stage));
        for trial in trials {
            let stage = kept.take();
            // It owns the stage, so that a panic prints the services' logs.
            let tried = Box::pin(async move {
                let mut stage = if let Some(stage) = stage { stage } else { Stage::new().await };
                (try_one(&mut stage, &trial).await, stage)
            });
            let Ok((has_struck, stage)) = AssertUnwindSafe(tried).catch_unwind().await else {
                tally.failed.push(trial.to_string());
                continue;
            };
            kept = Some(stage);
            if has_struck { tally.struck.push(trial) } else { tally.missed += 1 }
        }
        tally
    }

    fn and(self, other: Self) -> Self {
        let (struck, failed) = ([self.struck, other.struck].concat(), [self.failed, other.failed].concat());
        Self { struck, missed: self.missed + other.missed, failed }
    }

    fn assert_good(&self) {
        let [kills, repeats, collections] = [Fault::Kill, Fault::Fail, Fault::Collect]
            .map(|fault| self.struck.iter().filter(|trial| trial.fault == fault).count());
        let (steps, missed) = (Step::ALL.len(), self.missed);
        eprintln!("{steps} steps: {kills} kills, {repeats} repeats and {collections} collections passed");
        eprintln!("{missed} points did not come");
        assert!(self.failed.is_empty(), "these trials failed: {:#?}", self.failed);
        assert!(self.struck.len() > missed, "too few faults struck");
    }
}

#[track_caller]
fn assert_covers_every_step(trials: &[Trial]) {
    let tried: BTreeSet<_> = trials.iter().map(|it| (it.point.step, it.point.edge, it.fault)).collect();
    let listed = Step::ALL.iter().flat_map(|step| FAULTS.map(|(edge, fault)| (*step, edge, fault)));
    let missed: Vec<_> = listed.filter(|it| !tried.contains(it)).collect();
    assert!(missed.is_empty(), "no scenario has these: {missed:?}");
}

async fn short_form(count: usize, seed: u64) {
    let (mut stage, mut trials) = (Stage::new().await, Vec::new());
    for scenario in SCENARIOS {
        trials.extend(learn(&mut stage, scenario).await);
    }
    stage.shelf.deployment.check().await;
    assert_covers_every_step(&trials);
    // Races change the order of the points, and must not change what a seed picks.
    trials.sort_by_cached_key(|trial| blake3::hash(format!("{seed} {trial}").as_bytes()).to_hex());
    let (mut trials, others): (Vec<_>, Vec<_>) =
        trials.into_iter().partition(|trial| ONCE_FAILED.contains(&&*trial.to_string()));
    assert_eq!(trials.len(), ONCE_FAILED.len(), "one of {ONCE_FAILED:?} is no trial any more");
    trials.extend(others.into_iter().take(count));
    Tally::of(stage, trials).await.assert_good();
}

async fn long_form(only: &str) {
    let (named, _) = only.split_once(':').unwrap_or_default();
    let scenarios = SCENARIOS.iter().filter(|it| named.is_empty() || it.name == named);
    let each = stream::iter(scenarios).map(async |scenario| {
        let mut stage = Stage::new().await;
        let mut trials = learn(&mut stage, scenario).await;
        trials.retain(|trial| trial.to_string().contains(only));
        Tally::of(stage, trials).await
    });
    let tallies: Vec<_> = each.map(Box::pin).buffer_unordered(AT_ONCE).collect().await;
    let tally = tallies.into_iter().fold(Tally::default(), Tally::and);
    tally.assert_good();
    if only.is_empty() {
        assert_covers_every_step(&tally.struck);
    }
}

#[tokio::test]
async fn the_promises_hold_after_a_kill_at_any_point_and_a_repeat_of_any_step() {
    let variable = |name| std::env::var(name).ok();
    match (variable("STEPS").as_deref(), variable("STEPS_ONLY")) {
        (_, Some(only)) => long_form(&only).await,
        (Some("all"), None) => long_form("").await,
        (count, None) => {
            let seed = variable("SEED").map_or(1, |seed| seed.parse().unwrap());
            Box::pin(short_form(count.map_or(SHORT_FORM, |count| count.parse().unwrap()), seed)).await;
        }
    }
}
