//! P6 under random senders and deciders, judged by what the outside world would have seen.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::rules::action::ActionCause;
use crate::rules::effect::decide::{self, Seen};
use crate::rules::effect::send::{self, Completion, Leave, Role, Sender};
use crate::rules::effect::{Decided, Decision, Description, EffectKind, SendOutcome};
use crate::rules::reconcile::Statement;
use crate::rules::repair::Target;
use crate::rules::run::Execution;

const KEY: &str = "key";
const PHASES: [&str; 2] = ["upload", "post"];

#[derive(Clone, Copy, Debug)]
pub(super) enum Step {
    Begin(usize),
    Complete(SendOutcome),
    Decide(Decision),
    Lapse,
}

pub(super) fn step() -> impl Strategy<Value = Step> {
    use {Decision as D, SendOutcome as O, prop::sample::select};
    let outcomes = vec![O::Delivered, O::Failed, O::Failed, O::Failed, O::Rejected, O::RateLimited, O::Unknown];
    let decisions = vec![D::RetryAnyway, D::RetryAnyway, D::RetryAnyway, D::Replay, D::MarkDelivered, D::Cancel];
    prop_oneof![
        4 => (0..PHASES.len()).prop_map(Step::Begin),
        3 => select(outcomes).prop_map(Step::Complete),
        2 => select(decisions).prop_map(Step::Decide),
        1 => Just(Step::Lapse),
    ]
}

impl World {
    /// Says whether the step was taken: for a beginning, whether it gave leave to send.
    pub(super) fn step(&mut self, step: Step) -> bool {
        let run = self.state.live_run().map(|run| run.id);
        let sender = Sender { id: "platform".into(), name: "platform".into(), role: Role::Platform, run };
        let known = self.state.effect(KEY).ok().cloned();
        match (step, known) {
            (Step::Begin(phase), _) => {
                let is_staged = self.state.task.facts.workspace.is_some();
                let phases: Vec<String> = PHASES.iter().filter(|_| is_staged).map(|it| (*it).into()).collect();
                let (phase, mut leave) = (phases.get(phase).cloned(), None);
                let asked = Description {
                    kind: EffectKind::ProviderAction,
                    connection: None,
                    connector: None,
                    summary: String::new(),
                    payload: None,
                    question: None,
                    phases,
                    mailbox: None,
                    message_id: None,
                };
                self.command(|state, moment| {
                    send::begin(state, moment, (KEY, phase.as_deref()), Some(&asked), &sender)
                        .map(|it| leave = Some(it))
                });
                leave == Some(Leave::Send)
            }
            (Step::Complete(outcome), Some(effect)) => {
                let said = Completion { attempt: effect.attempts(), outcome, text: String::new(), retry_after: None };
                self.command(|state, moment| send::complete(state, moment, KEY, &said, &sender))
            }
            (Step::Decide(decision), Some(effect)) => {
                let (attempt, phase, version) = (effect.attempts(), effect.phase().cloned(), Some(effect.version));
                let seen = Seen { key: KEY.into(), connection: None, attempt, phase, version };
                let decided = Decided { decision, person: "ada".into(), note: String::new() };
                self.command(|state, moment| decide::decide(state, moment, &seen, &decided, ""))
            }
            (Step::Lapse, _) => {
                self.pass(60);
                true
            }
            (Step::Complete(_) | Step::Decide(_), None) => false,
        }
    }

    pub(super) fn reconcile(&mut self, status: Status, evidence: &str) -> Result<(), Reason> {
        let action = self.state.actions.iter().rfind(|action| action.kind() == ActionKind::UnknownOutcome);
        let target = action.and_then(|it| Some(Target { action: it.id, run: it.run? })).ok_or(Reason::NotFound)?;
        let statement = Statement { execution: Execution::Mixed, evidence: evidence.into(), status, stopped: true };
        let done = self.apply(|state, moment| reconcile::reconcile(state, moment, target, &statement, &person()));
        done.map_err(|refusal| refusal.reason)
    }
}

/// One phase, as the world outside and the board would count it.
#[derive(Default)]
struct Tally {
    /// Sends that nobody has said did not happen.
    possible: u32,
    /// Sends that were not rate limits.
    spent: u32,
    risks_taken: u32,
    replays: u32,
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 600, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn nothing_that_may_have_happened_is_sent_again_unasked(is_staged: bool, steps in prop::collection::vec(step(), 0..80)) {
        let (mut world, mut tallies) = (World::new(is_staged.then_some(WORKSPACE)), <[Tally; 2]>::default());
        // The phase of the latest send, and whether its sender has yet to say that it did not happen.
        let (mut phase, mut is_counted) = (0, false);
        for step in steps {
            match Some(step).filter(|step| world.step(*step)) {
                Some(Step::Begin(named)) => {
                    (phase, is_counted) = (if is_staged { named } else { 0 }, true);
                    tallies[phase].possible += 1;
                    tallies[phase].spent += 1;
                }
                Some(Step::Complete(outcome @ (SendOutcome::Failed | SendOutcome::Rejected | SendOutcome::RateLimited))) if is_counted => {
                    is_counted = false;
                    tallies[phase].possible -= 1;
                    tallies[phase].spent -= u32::from(outcome == SendOutcome::RateLimited);
                }
                Some(Step::Decide(Decision::RetryAnyway)) => tallies[phase].risks_taken += 1,
                Some(Step::Decide(Decision::Replay)) => tallies[phase].replays += 1,
                Some(_) | None => {}
            }
            for tally in &tallies {
                prop_assert!(tally.possible <= 1 + tally.risks_taken);
                prop_assert!(tally.spent <= 5 + tally.risks_taken + tally.replays);
            }
        }
    }
}

#[test]
fn a_competing_action_keeps_a_settled_one_from_being_reopened() {
    let mut world = World::new(None);
    let run = world.run(failure(Ending::UnknownOutcome));
    world.reconcile(Status::Blocked, "first").unwrap();
    world.apply(|state, moment| episode::raise_if_stranded(state, moment, run));
    assert_eq!(action::of_episode(&world.state).map(|action| action.cause), Some(ActionCause::FilesRecovered));
    assert_eq!(world.reconcile(Status::Todo, "second"), Err(Reason::CompetingAction));
}

#[test]
fn a_runs_own_word_is_no_proof_that_it_stopped_but_its_platforms_later_word_is() {
    let mut world = World::new(None);
    let run = world.run(failure(Ending::UnknownOutcome).by_platform(false));
    assert_eq!(world.reconcile(Status::Todo, "first"), Err(Reason::StopUnproven));
    world.apply(|state, moment| ending::finish(state, moment, run, failure(Ending::Transient))).unwrap();
    assert_eq!(world.state.run(run).unwrap().ended().unwrap().ending, Ending::UnknownOutcome);
    assert_eq!(world.reconcile(Status::Todo, "first"), Ok(()));
}

impl World {
    fn unsafe_to_repeat() -> Self {
        let mut world = Self::new(Some(WORKSPACE));
        world.put(Change::UnsafeToRepeat(true));
        world
    }

    fn abandon(&mut self, run: RunId, proof: Option<Proof>) {
        let settlement = Some(Settlement {
            outcome: HoldOutcome::Abandoned,
            snapshot: None,
            changes: Default::default(),
            attachments: vec![],
        });
        self.apply(|state, moment| {
            news::follow(state, moment, &HoldNews { run, fault: None, proof, evidence: 0, owed: None, settlement })
        });
    }
}

#[test]
fn a_run_whose_hold_was_freed_with_no_proof_can_still_be_attested() {
    let mut world = World::unsafe_to_repeat();
    let run = world.run(failure(Ending::Transient));
    world.abandon(run, None);
    assert_eq!(world.reconcile(Status::Todo, "first"), Err(Reason::StopUnproven));
    assert!(reconcile::is_attested_here(world.state.run(run).unwrap()));
    let target = Target { action: action::of_episode(&world.state).unwrap().id, run };
    world.apply(|state, moment| reconcile::attest(state, moment, target, &run.to_string(), "")).unwrap();
    assert_eq!(world.reconcile(Status::Todo, "first"), Ok(()));
}

#[test]
fn a_start_that_was_queued_does_not_replay_an_unsafe_result_whose_files_did_not_land() {
    let mut world = World::unsafe_to_repeat();
    let run = world.run(success(Some(NextStep::Done)));
    assert!(matches!(world.try_start(), Ok(Start::Queued(_))));
    world.abandon(run, Some(Proof::CgroupEmpty));
    assert_eq!(
        (world.state.open_continuation(), world.open_actions().pop()),
        (None, Some((ActionKind::UnknownOutcome, Owner::Board)))
    );
}

#[test]
fn a_pending_effect_of_its_senders_is_not_queued_in_silence_and_a_connector_records_none_on_a_strangers_task() {
    let mut world = World::new(None);
    assert!(world.step(Step::Begin(0)) && world.step(Step::Complete(SendOutcome::Failed)));
    let asked = world.state.effect(KEY).unwrap().description.clone();
    for (role, key, reason) in [(Role::Platform, KEY, Reason::NameTaken), (Role::Connector, "new", Reason::NotFound)] {
        let sender = Sender { id: "id".into(), name: "name".into(), role, run: None };
        assert_eq!(
            world.apply(|state, moment| send::queue(state, moment, key, &asked, &sender)).unwrap_err().reason,
            reason
        );
    }
}
