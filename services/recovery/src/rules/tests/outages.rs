//! Many tasks on one provider account, with the test in the worker's place.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::rules::action::ActionCause;
use crate::rules::continuation::{Cause, Continuation};
use crate::rules::gate::Phase;
use crate::rules::outage::step::{self, Candidate, Question, Waiters};
use crate::rules::outage::{Account, Stage};

pub(super) const ACCOUNT: &str = "account";

impl World {
    /// Surrounds the task with its account, as the store would.
    pub(super) fn meet(&mut self, account: &Account) {
        self.state.around.account = Some(account.clone());
        self.state.around.gates.retain(|gate| gate.outage.is_none());
        self.state.around.gates.extend(account.outage.as_ref().map(|_| account.gate()));
    }
}

/// Takes the account's step, if that is due, with these tasks as its waiters.
pub(super) fn step_among(account: &mut Account, moment: &mut Moment, tasks: &[&TaskState]) {
    let (gate, now) = (Some(account.gate().id()), moment.now);
    let waits = |open: &&Continuation| open.wait().is_some_and(|wait| wait.key == gate);
    let mut all: Vec<_> =
        tasks.iter().filter_map(|it| Some((&it.task, it.open_continuation().filter(waits)?))).collect();
    all.sort_by_key(|(_, open)| open.queued_at);
    let ready = || all.iter().filter(|(_, open)| open.not_before <= now);
    let safe = || ready().filter(|(task, _)| !task.facts.unsafe_to_repeat);
    let candidate = |(task, open): &(&Task, &Continuation)| Candidate { task: task.id.clone(), place: open.queued_at };
    let mut waiters = Waiters::default();
    match step::question(account) {
        Question::Nothing => {}
        Question::Probe(round) => {
            let is_owed = |place| Some(place) > round.reached && place <= round.began;
            waiters.in_round = safe().find(|(_, open)| is_owed(open.queued_at)).map(candidate);
            waiters.first = safe().chain(ready()).next().map(candidate);
            waiters.ready_at = all.iter().map(|(_, open)| open.not_before).min();
        }
        Question::Batch { behind, size } => {
            let rest: Vec<_> = ready().map(|(_, open)| open.queued_at).filter(|place| Some(*place) > behind).collect();
            waiters.batch_end = rest.get(size as usize).map(|_| rest[size as usize - 1]);
        }
    }
    step::step(account, moment, waiters);
}

pub(super) struct Crowd {
    worlds: Vec<World>,
    pub account: Account,
    moment: Moment,
}

impl Crowd {
    pub fn new(count: usize, account: Account, now: Time) -> Self {
        let settings = Arc::new(Settings { lost_after: Duration::from_hours(1), ..Settings::default() });
        let world = |number: usize| {
            let mut world = World::new(None);
            (world.state.task.id, world.state.task.facts.provider_account) = (number.to_string(), Some(ACCOUNT.into()));
            world.moment.settings = settings.clone();
            world
        };
        Self { worlds: (0..count).map(world).collect(), account, moment: Moment::new(now, settings.clone(), 0) }
    }

    fn of(count: usize) -> Self {
        Self::new(count, Account::healthy(ACCOUNT), Time::UNIX_EPOCH)
    }

    /// All were running, and have failed in their order.
    fn after_outage(count: usize) -> Self {
        let mut crowd = Self::of(count);
        (0..count).for_each(|task| assert!(crowd.start(task)));
        (0..count).for_each(|task| crowd.end(task, failure(Ending::Transient)));
        crowd
    }

    fn with<T>(&mut self, task: usize, act: impl FnOnce(&mut World) -> T) -> T {
        self.moment.now += Duration::from_micros(1);
        let world = &mut self.worlds[task];
        (world.moment.now, world.moment.settings) = (self.moment.now, self.moment.settings.clone());
        world.meet(&self.account);
        let outcome = act(world);
        self.account = world.state.around.account.clone().unwrap();
        outcome
    }

    fn start(&mut self, task: usize) -> bool {
        self.with(task, |world| matches!(world.try_start(), Ok(Start::Run(_))))
    }

    fn end(&mut self, task: usize, report: Report) {
        self.with(task, |world| world.finish(report));
    }

    /// Runs each task that may start.
    pub fn run_all(&mut self, report: &Report) {
        for task in 0..self.worlds.len() {
            self.start(task);
            self.end(task, report.clone());
        }
    }

    fn pass(&mut self, seconds: u64) {
        self.moment.now += Duration::from_secs(seconds);
        let tick = |crowd: &mut Self| (0..crowd.worlds.len()).for_each(|task| crowd.with(task, |world| world.pass(0)));
        tick(self);
        let tasks: Vec<_> = self.worlds.iter().map(|world| &world.state).collect();
        step_among(&mut self.account, &mut self.moment, &tasks);
        tick(self);
    }

    fn those(&self, holds: impl Fn(&TaskState) -> bool) -> Vec<usize> {
        (0..self.worlds.len()).filter(|task| holds(&self.worlds[*task].state)).collect()
    }

    fn offered(&self) -> Vec<usize> {
        self.those(|state| state.open_continuation().is_some_and(|open| open.is_offered()))
    }

    fn phase(&self) -> Option<Phase> {
        self.account.gate().outage.map(|outage| outage.phase)
    }

    /// Waits for the next turn, and returns who has it.
    fn probe(&mut self) -> usize {
        self.pass(600);
        let [probe] = self.offered()[..] else { panic!("{:?} are offered, in {:?}", self.offered(), self.account) };
        probe
    }

    fn run(&mut self, task: usize, report: Report) {
        assert!(self.start(task), "{task} must wait");
        self.end(task, report);
    }
}

fn done() -> Report {
    success(Some(NextStep::Done))
}

#[test]
fn only_distinct_tasks_that_fail_in_a_row_within_the_window_close_the_gate() {
    let phase_after = |endings: &[(usize, Report)], gap| {
        let mut crowd = Crowd::of(9);
        for (task, report) in endings {
            crowd.with(*task, |world| world.apply(stop::reopen)).unwrap();
            crowd.run(*task, report.clone());
            crowd.moment.now += Duration::from_secs(gap);
        }
        crowd.phase()
    };
    let five = |ending| (0..5).map(|task| (task, failure(ending))).collect::<Vec<_>>();
    let with = |between| [&five(Ending::Transient)[..4], &[(8, between), (4, failure(Ending::Transient))]].concat();
    assert_eq!(phase_after(&five(Ending::Unclassified), 149), Some(Phase::Closed));
    assert_eq!(phase_after(&five(Ending::Transient), 151), None);
    assert_eq!(phase_after(&vec![(0, failure(Ending::Transient)); 9], 0), None);
    assert_eq!(phase_after(&five(Ending::Configuration), 0), None);
    assert_eq!(phase_after(&with(done()), 0), None);
    assert_eq!(phase_after(&with(failure(Ending::Configuration)), 0), Some(Phase::Closed));
}

#[test]
fn lost_runs_close_no_gate_and_a_lost_probe_passes_the_turn() {
    let mut crowd = Crowd::of(9);
    (0..9).for_each(|task| assert!(crowd.start(task)));
    crowd.pass(3600);
    assert_eq!((crowd.offered().len(), crowd.account.is_healthy()), (9, true));

    let mut crowd = Crowd::after_outage(9);
    let probe = crowd.probe();
    assert!(crowd.start(probe));
    crowd.pass(3600);
    assert_eq!(crowd.phase(), Some(Phase::Probing));
    assert_ne!(crowd.offered(), [probe]);
}

#[test]
fn zero_turns_it_off() {
    let mut crowd = Crowd::of(9);
    crowd.moment.settings = Arc::new(Settings { outage_failures: 0, ..Settings::default() });
    crowd.run_all(&failure(Ending::Transient));
    assert!(crowd.account.is_healthy());
}

#[test]
fn the_pause_doubles_up_to_its_cap_and_each_waiter_has_a_turn_before_any_has_another() {
    let mut crowd = Crowd::after_outage(8);
    let (mut pauses, mut probes) = (Vec::new(), Vec::new());
    for _ in 0..9 {
        pauses.push((crowd.account.outage.as_ref().unwrap().next - crowd.moment.now).as_seconds_f64().round() as u64);
        let probe = crowd.probe();
        crowd.run(probe, failure(Ending::Transient));
        probes.push(probe);
    }
    assert_eq!(pauses, [30, 60, 120, 240, 480, 600, 600, 600, 600]);
    assert_eq!(probes, [4, 5, 6, 7, 0, 1, 2, 3, 4]);
    assert_eq!(crowd.those(|state| state.task.episode.unwrap().used > 0), [0, 1, 2, 3], "they failed before it closed");
}

#[test]
fn batches_double_in_order_and_wait_for_their_runs_or_for_a_healthy_while() {
    let mut crowd = Crowd::after_outage(30);
    let probe = crowd.probe();
    assert!(crowd.start(probe));
    crowd.pass(179);
    assert_eq!((crowd.phase(), crowd.offered()), (Some(Phase::Probing), vec![]));
    crowd.pass(1);
    assert_eq!(crowd.offered(), [5, 6]);
    crowd.run(5, done());
    crowd.pass(0);
    assert_eq!(crowd.offered(), [6]);
    crowd.run(6, done());
    crowd.pass(0);
    assert_eq!(crowd.offered(), [7, 8, 9, 10]);
    (7..11).for_each(|task| assert!(crowd.start(task)));
    crowd.pass(180);
    assert_eq!((crowd.offered(), crowd.phase()), ((11..19).collect(), Some(Phase::Resuming)));
    crowd.pass(180);
    assert_eq!((crowd.offered().len(), crowd.phase()), (23, None));
}

#[test]
fn a_batch_that_fails_closes_the_gate_again_and_spends_nothing() {
    let mut crowd = Crowd::after_outage(30);
    let probe = crowd.probe();
    crowd.run(probe, done());
    crowd.pass(0);
    for task in crowd.offered() {
        assert_eq!(crowd.phase(), Some(Phase::Resuming));
        crowd.run(task, failure(Ending::Transient));
        assert_eq!(crowd.worlds[task].state.task.episode.map(|it| (it.used, it.excused)), Some((0, 2)));
    }
    assert_eq!((crowd.phase(), crowd.offered()), (Some(Phase::Closed), vec![]));
}

#[test]
fn tasks_that_always_fail_reach_the_board_and_leave_the_gate_open() {
    let mut crowd = Crowd::after_outage(5);
    for _ in 0..100 {
        crowd.pass(600);
        crowd.offered().into_iter().for_each(|task| crowd.run(task, failure(Ending::Transient)));
    }
    assert!(crowd.account.is_healthy());
    for world in &crowd.worlds {
        assert_eq!(world.open_actions(), [(ActionKind::FailedRun, Owner::Board)]);
        assert_eq!(world.state.runs.len(), 1 + 2 + 10);
    }
}

#[test]
fn a_task_that_is_unsafe_to_repeat_is_not_replayed_and_probes_last() {
    let mut crowd = Crowd::of(7);
    [5, 6].into_iter().for_each(|task| crowd.worlds[task].state.task.facts.unsafe_to_repeat = true);
    (0..6).for_each(|task| assert!(crowd.start(task)));
    (0..6).for_each(|task| crowd.end(task, failure(Ending::Transient)));
    assert_eq!(action::of_episode(&crowd.worlds[5].state).unwrap().cause, ActionCause::UnsafeToRepeat);
    assert!(!crowd.start(6));
    for _ in 0..12 {
        let probe = crowd.probe();
        assert!(probe < 5);
        crowd.run(probe, failure(Ending::Transient));
    }
}

#[test]
fn a_repair_that_meets_an_outage_is_the_same_repair() {
    let mut crowd = Crowd::of(5);
    crowd.run(4, success(None));
    crowd.run_all(&failure(Ending::Transient));
    let state = &crowd.worlds[4].state;
    assert_eq!((state.open_continuation().unwrap().cause, state.task.episode.unwrap().repairs), (Cause::Repair, 1));
}

#[test]
fn turns_that_nobody_takes_end_the_outage_so_that_the_board_hears_of_the_offers() {
    let mut crowd = Crowd::after_outage(6);
    crowd.pass(30);
    for _ in 0..60 {
        assert_eq!(crowd.offered().len(), 1);
        crowd.pass(60);
    }
    crowd.pass(3600);
    assert_eq!((crowd.phase(), crowd.those(action::is_unclaimed).len()), (None, 6));
}

#[test]
fn no_probe_comes_before_its_retry_after() {
    let mut crowd = Crowd::of(5);
    crowd.run_all(&Report::failure(None, String::new(), Some(Duration::from_hours(2))));
    (0..11).for_each(|_| crowd.pass(600));
    assert_eq!((crowd.phase(), crowd.offered()), (Some(Phase::Closed), vec![]));
    crowd.probe();
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 100, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn one_probe_runs_at_a_time_and_all_go_on_once_the_provider_is_back(
        acts in prop::collection::vec((0..12usize, 0..14u8), 0..120),
    ) {
        let mut crowd = Crowd::after_outage(12);
        for (task, act) in acts {
            // Most things that matter happen to whoever may run.
            let task = crowd.those(|it| it.live_run().is_some()).into_iter().chain(crowd.offered()).nth(task / 8).unwrap_or(task);
            let stage = crowd.account.outage.as_ref().map(|outage| outage.stage.clone());
            match act {
                0..4 => {
                    let started = crowd.start(task);
                    let had_leave = match stage {
                        Some(Stage::Closed) => false,
                        Some(Stage::Probing { task: probe, run }) => probe == task.to_string() && run.is_none(),
                        Some(Stage::Resuming { .. }) | None => true,
                    };
                    prop_assert!(!started || had_leave);
                }
                4..7 => crowd.end(task, failure(Ending::Transient)),
                7 => crowd.end(task, done()),
                8 => crowd.with(task, |world| world.apply(|state, moment| stop::stop(state, moment, None, ""))),
                9 => _ = crowd.with(task, |world| world.command(|it, moment| retry::retry(it, moment, it.task.latest_run, &person()))),
                _ => crowd.pass(task as u64 * 10),
            }
            if let Some(Stage::Probing { task, run }) = crowd.account.outage.as_ref().map(|outage| &outage.stage) {
                let probe = &crowd.worlds[task.parse::<usize>().unwrap()].state;
                prop_assert_eq!(*run, probe.live_run().map(|run| run.id));
                prop_assert!(run.is_some() || probe.open_continuation().is_some(), "the turn is stuck");
            }
        }
        for _ in 0..8 {
            crowd.run_all(&done());
            crowd.pass(600);
        }
        prop_assert!(crowd.account.is_healthy());
        prop_assert_eq!(crowd.those(|state| state.open_continuation().is_some()), [0; 0]);
    }
}
