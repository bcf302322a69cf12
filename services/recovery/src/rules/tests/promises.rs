//! Random commands through the deciding code. After each, P5 holds by a count that is kept apart from the rules' own,
//! and the next move that `ExplainTask` would name is one that can really be made (P7).

use std::collections::HashSet;

use belay_api::recovery::{Ground, Mover};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::outages::{ACCOUNT, Crowd, step_among};
use super::*;
use crate::rules::channel::{Connection, Conversation, Source};
use crate::rules::continuation::Cause;
use crate::rules::gate::{Gate, GateKind, Scope};
use crate::rules::input::{Author, AuthorKind, MessageState, Post};
use crate::rules::outage::Account;
use crate::rules::resolve::{Asker, Resolution};
use crate::rules::run::{Details, Run, RunPhase};

const AGENT_RUNS: u32 = 2;
const FREE_FAILURES: u16 = 2;

#[derive(Clone, Debug)]
enum Command {
    Start,
    BeginOnly,
    Fail(Ending),
    Succeed(Option<NextStep>, bool),
    Pass(u64),
    Settle(HoldOutcome),
    Put(Change),
    Post(AuthorKind),
    Blocker(bool),
    Gate(Option<bool>),
    /// This many other tasks run on its provider account, and end well or not.
    OthersEnd(usize, bool),
    Reconnect(bool),
    Stop,
    Retry,
    Reopen,
    Resolve(usize),
    LoseRights,
    Reconcile(Status, u8),
    Effect(effects::Step),
}

fn command() -> impl Strategy<Value = Command> {
    use {Ending as E, NextStep as N, prop::sample::select};
    let name = |name: &str| Some(name.to_owned());
    let endings = vec![E::Transient, E::Transient, E::Unclassified, E::RateLimit, E::Configuration, E::UnknownOutcome];
    let steps = vec![N::Done, N::Blocked, N::InReview, N::Question, N::Monitor, N::Person, N::Idle];
    let changes = vec![
        Change::Status(Status::Cancelled),
        Change::Status(Status::Todo),
        Change::Status(Status::InReview),
        Change::Agent(name("agent")),
        Change::Agent(name("other")),
        Change::Question(name("q")),
        Change::Question(None),
        Change::Reviewer(None),
        Change::ProviderAccount(name(ACCOUNT)),
        Change::Monitor(Some(Time::UNIX_EPOCH + Duration::from_secs(600))),
        Change::Retry(RetryPolicy { continuations: Some(1), delay: None }),
    ];
    prop_oneof![
        14 => Just(Command::Start),
        1 => Just(Command::BeginOnly),
        8 => select(endings).prop_map(Command::Fail),
        6 => (prop::option::weighted(0.4, select(steps)), any::<bool>()).prop_map(|(step, named)| Command::Succeed(step, named)),
        8 => select(vec![31, 61, 4_000]).prop_map(Command::Pass),
        8 => select(vec![HoldOutcome::Saved, HoldOutcome::Saved, HoldOutcome::Unused, HoldOutcome::Abandoned]).prop_map(Command::Settle),
        5 => select(changes).prop_map(Command::Put),
        5 => select(vec![AuthorKind::Agent, AuthorKind::Agent, AuthorKind::Agent, AuthorKind::Outside, AuthorKind::Person]).prop_map(Command::Post),
        2 => prop::bool::weighted(0.3).prop_map(Command::Blocker),
        2 => prop::option::weighted(0.3, any::<bool>()).prop_map(Command::Gate),
        6 => (select(vec![1, 4, 5]), prop::bool::weighted(0.1)).prop_map(|(count, well)| Command::OthersEnd(count, well)),
        1 => any::<bool>().prop_map(Command::Reconnect),
        2 => (select(vec![Status::Todo, Status::Blocked, Status::Done]), 0..3u8).prop_map(|(status, n)| Command::Reconcile(status, n)),
        6 => effects::step().prop_map(Command::Effect),
        5 => prop_oneof![
            Just(Command::Stop),
            Just(Command::Retry),
            Just(Command::Reopen),
            Just(Command::LoseRights),
            (0..Resolution::ALL.len()).prop_map(Command::Resolve),
        ],
    ]
}

impl World {
    /// As the store does, it keeps nothing of a command that is refused.
    pub(super) fn command<T>(&mut self, rule: impl FnOnce(&mut TaskState, &mut Moment) -> Result<T, Refusal>) -> bool {
        let before = self.state.clone();
        let is_done = self.apply(rule).is_ok();
        if !is_done {
            self.state = before;
        }
        is_done
    }

    /// The worker's step for the task's account, if that is due.
    fn step_outage(&mut self) {
        if let Some(mut account) = self.state.around.account.clone() {
            step_among(&mut account, &mut self.moment, &[&self.state]);
            self.meet(&account);
            self.apply(|_, _| ());
        }
    }

    /// Says whether that was a person's new instruction.
    fn obey(&mut self, command: Command) -> bool {
        let now = self.moment.now;
        match command {
            Command::Start => _ = self.try_start(),
            Command::BeginOnly => _ = self.command(|state, moment| start::begin(state, moment, None)),
            Command::Fail(ending) => self.finish(failure(ending)),
            Command::Succeed(step, named) => {
                let details =
                    Details { subject: named.then(|| "ada".into()), monitor_at: Some(now + Duration::from_secs(50)) };
                self.finish(success(step).with_details(details));
            }
            Command::Pass(seconds) => {
                self.state
                    .around
                    .gates
                    .retain(|gate| gate.until.is_none_or(|end| end > now + Duration::from_secs(seconds)));
                self.pass(seconds);
            }
            Command::Settle(outcome) => {
                let owing = self.state.runs.iter().find(|run| !run.is_live() && run.holding().is_some());
                if let Some(run) = owing.map(|run| run.id) {
                    self.hear_of(run, Some(outcome));
                }
            }
            Command::OthersEnd(count, well) if self.state.task.facts.provider_account.is_some() => {
                let account = self.state.around.account.clone().unwrap_or_else(|| Account::healthy(ACCOUNT));
                let mut others = Crowd::new(count, account, now);
                others.run_all(&if well { success(None) } else { failure(Ending::Transient) });
                self.meet(&others.account);
                self.apply(|_, _| ());
            }
            Command::OthersEnd(..) => {}
            Command::Put(change) => self.put(change),
            Command::Post(kind) => {
                let source = (kind == AuthorKind::Outside).then(|| Source {
                    conversation: "c".into(),
                    sender: "s".into(),
                    repository: None,
                });
                let post =
                    Post { author: Author { kind, ..person() }, from_own_run: false, source, text: "hello".into() };
                return self.command(|state, moment| input::post(state, moment, &post)) && kind == AuthorKind::Person;
            }
            Command::Blocker(open) => self.apply(|state, _| state.around.blocker = open.then(|| "other".into())),
            Command::Gate(expires) => self.apply(|state, _| {
                let gate = |expires: bool| Gate {
                    scope: Scope::Company,
                    key: String::new(),
                    kind: GateKind::Pause,
                    reason: String::new(),
                    until: expires.then(|| now + Duration::from_secs(100)),
                    person: Some("ada".into()),
                    outage: None,
                };
                state.around.gates.retain(|gate| gate.outage.is_some());
                state.around.gates.extend(expires.map(gate));
            }),
            Command::Reconnect(same_app) => self.apply(|state, _| {
                let (app, senders) = (if same_app { "chat" } else { "mail" }.into(), vec!["s".into()]);
                let revision = state.around.connection.as_ref().map_or(0, |old| old.revision + 1);
                state.around.connection = Some(Connection {
                    id: "k".into(),
                    connector: "ada".into(),
                    app,
                    revision,
                    active: true,
                    senders,
                    repositories: vec![],
                    mailbox: None,
                });
                state.task.conversation =
                    Some(Conversation { id: "c".into(), connection: Some("k".into()), owner: None });
            }),
            Command::Stop => self.apply(|state, moment| stop::stop(state, moment, None, "")),
            Command::Retry => {
                self.command(|state, moment| retry::retry(state, moment, state.task.latest_run, &person()));
            }
            Command::Reopen => return self.command(stop::reopen),
            Command::Resolve(pair) => {
                let asker = Asker { author: person(), in_run: false, manages_checkouts: false };
                if let Some(id) =
                    self.state.actions.iter().find(|action| action.outcome.is_none()).map(|action| action.id)
                {
                    self.command(|state, moment| {
                        resolve::resolve(state, moment, id, (&asker, Resolution::ALL[pair]), "")
                    });
                }
            }
            Command::Reconcile(status, evidence) => _ = self.reconcile(status, &evidence.to_string()),
            Command::Effect(effects::Step::Lapse) => return self.obey(Command::Pass(60)),
            Command::Effect(step) => _ = self.step(step),
            Command::LoseRights => {
                let lost = admission::LostRights { asker: Some(person()), authors: vec![person()] };
                _ = self.apply(|state, moment| admission::lose_rights(state, moment, &lost));
            }
        }
        false
    }
}

/// What has been spent since it could last be refilled.
#[derive(Default)]
struct Ledger {
    failures: u32,
    repairs: u32,
    excused: u16,
    agent_runs: u32,
}

impl Ledger {
    fn account(&mut self, before: &TaskState, after: &TaskState, instructed: bool) {
        let ending = |run| after.run(run).and_then(|run| run.ended());
        let is_committed =
            |run: &Run| matches!(run.ended().and_then(|ended| ended.result), Some((_, ResultState::Committed)));
        let named_next_step =
            after.runs.iter().any(|run| is_committed(run) && !before.run(run.id).is_some_and(is_committed));
        if instructed {
            *self = Self::default();
        } else if named_next_step && after.task.episode.is_none() {
            (self.failures, self.repairs, self.excused) = (0, 0, 0);
        }
        for made in after.continuations.iter().filter(|it| before.continuation(it.id).is_none()) {
            let after_rate_limit = made.source.and_then(ending).is_some_and(|ended| ended.ending == Ending::RateLimit);
            self.failures += u32::from(matches!(made.cause, Cause::FailedRun | Cause::UnsavedResult));
            // A repair that is not a new attempt was cut short.
            let is_repeat = made.source.and_then(|run| after.run(run)).is_some_and(|run| run.attempt == made.attempt);
            let is_excused =
                made.cause == Cause::Outage || (made.cause == Cause::Repair && is_repeat && !after_rate_limit);
            self.excused += u16::from(is_excused);
            self.repairs += u32::from(made.cause == Cause::Repair && !after_rate_limit && !is_excused);
        }
        let started = after.latest_run().filter(|_| after.task.latest_run != before.task.latest_run);
        match started.and_then(|run| after.continuation(run.continuation)).map(|it| it.cause) {
            Some(Cause::AgentMessage) => self.agent_runs += 1,
            Some(Cause::Requested | Cause::Message | Cause::Monitor) => self.agent_runs = 0,
            _ => {}
        }
    }
}

fn check_once(state: &TaskState, before: &TaskState, ledger: &Ledger) -> Result<(), TestCaseError> {
    prop_assert!(ledger.failures <= 2 && ledger.repairs <= 2 && ledger.agent_runs <= AGENT_RUNS);
    prop_assert!(ledger.excused <= FREE_FAILURES);
    prop_assert!(state.continuations.iter().filter(|it| it.is_open()).count() + state.live_run().iter().count() <= 1);
    prop_assert!(state.runs.iter().filter(|run| run.holding().is_some()).count() <= 1);
    prop_assert!(!state.task.stopped || (state.open_continuation().is_none() && state.live_run().is_none()));
    let (mut sources, mut reconciled, mut consumed) = (HashSet::new(), HashSet::new(), HashSet::new());
    for it in &state.continuations {
        let is_automatic = matches!(
            it.cause,
            Cause::FailedRun | Cause::Repair | Cause::UnsavedResult | Cause::RateLimit | Cause::Outage
        );
        prop_assert!(it.cause != Cause::Reconciliation || reconciled.insert(it.source), "a run was reconciled twice");
        prop_assert!(!is_automatic || sources.insert(it.source), "two continuations of one run");
        prop_assert_eq!(it.instruction.is_some(), it.cause == Cause::Repair);
    }
    for run in state.runs.iter().filter(|run| run.state.phase() != RunPhase::Undone) {
        prop_assert!(consumed.insert(run.continuation), "two runs of one continuation");
    }
    for (was, is) in before.input.iter().zip(&state.input).filter(|(was, is)| was.state != is.state) {
        if let MessageState::Delivered(run) = was.state {
            let outcome = state.save(run).and_then(|save| save.settlement.as_ref()).map(|it| it.outcome);
            prop_assert_eq!((is.state, outcome), (MessageState::Waiting, Some(HoldOutcome::Unused)));
        }
    }
    Ok(())
}

fn check_next_move(world: &World) -> Result<(), TestCaseError> {
    let (state, settings) = (&world.state, &world.moment.settings);
    let next = next::next_move(state, settings);
    let deadline = due::deadlines(state, settings).into_iter().filter_map(|(_, due)| due).min();
    let starts = || {
        let mut moment = Moment::new(world.moment.now, settings.clone(), 0);
        matches!(start::begin(&mut state.clone(), &mut moment, None), Ok(Start::Run(_)))
    };
    let is_true = match (next.mover, next.ground) {
        (Mover::Unspecified, _) | (_, Ground::Unspecified) => false,
        (Mover::Nobody, _) => state.task.facts.status.is_closed(),
        (Mover::Belay, Ground::Gate) if admission::holding_gate(state).is_some_and(|gate| gate.outage.is_some()) => {
            next.time == state.around.account.as_ref().and_then(|account| account.due(settings)) && !starts()
        }
        (Mover::Belay, Ground::Gate) | (Mover::Platform, Ground::Delay) => next.time > Some(world.moment.now),
        (Mover::Belay, _) => deadline.is_some() && next.time.is_none_or(|time| deadline <= Some(time)),
        (Mover::Platform, _) => starts(),
        (Mover::OtherTask, _) => next.other.is_some() && !starts(),
        (Mover::Agent | Mover::Person, _) => next.name.is_some(),
        (Mover::Board, Ground::Action | Ground::Stop | Ground::Effect) => !starts(),
        (Mover::Board | Mover::Outside, _) => true,
    };
    prop_assert!(is_true, "{next:?}");
    let is_prompted = input::prompting(state).next().is_some() && state.task.facts.agent.is_some();
    prop_assert!(
        !is_prompted || !matches!(next.ground, Ground::NextRun | Ground::Conversation | Ground::Monitor),
        "input is stranded"
    );
    Ok(())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 400, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_cause_runs_twice_and_no_task_is_stranded(has_workspace: bool, has_account: bool, commands in prop::collection::vec(command(), 0..150)) {
        let mut world = World::new(has_workspace.then_some(WORKSPACE));
        world.state.task.facts.provider_account = has_account.then(|| ACCOUNT.into());
        world.moment.settings = Arc::new(Settings { agent_message_runs: AGENT_RUNS, free_failures: FREE_FAILURES, ..Settings::default() });
        let mut ledger = Ledger::default();
        for command in commands {
            let before = world.state.clone();
            let (reconciles, instructed) = (matches!(command, Command::Reconcile(..)), world.obey(command));
            world.step_outage();
            let has_started = world.state.task.latest_run != before.task.latest_run;
            prop_assert!(!has_started || (effect::unknown(&before).count() == 0 && !action::forbids_replay(&before)), "P6");
            prop_assert!(reconciles || action::has_unknown_outcome(&world.state) || !action::has_unknown_outcome(&before), "P6");
            ledger.account(&before, &world.state, instructed);
            check_once(&world.state, &before, &ledger)?;
            check_next_move(&world)?;
            let settled = world.state.clone();
            reconsider(&mut world.state, &mut world.moment);
            prop_assert_eq!(&world.state, &settled, "a second look found more to do");
        }
    }
}
