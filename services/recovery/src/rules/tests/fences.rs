//! What a fence holds for the board, and that the board can let each go on, once.

use super::effects::Step;
use super::*;
use crate::rules::action::ActionCause;
use crate::rules::continuation::Cause;
use crate::rules::effect::{Decision, SendOutcome};
use crate::rules::fence::Held;
use crate::rules::repair::{Repair, Target};

impl World {
    fn fence(&mut self) -> Option<Held> {
        self.state.around.gates = vec![fence::gate()];
        let held = self.apply(fence::fence);
        let once = self.state.clone();
        assert_eq!((self.apply(fence::fence), &self.state), (None, &once), "a second fence found more to do");
        held
    }

    fn settle(&mut self, run: RunId, outcome: HoldOutcome, proof: Proof) {
        let settlement = Some(Settlement { outcome, snapshot: None, changes: Default::default(), attachments: vec![] });
        let news = HoldNews { run, fault: None, proof: Some(proof), evidence: 1, owed: None, settlement };
        self.apply(|state, moment| news::follow(state, moment, &news));
    }

    /// Neither time nor an open gate moves it.
    fn stays_with_the_board(&mut self) -> Target {
        self.state.around.gates.clear();
        self.pass(100_000);
        assert_eq!(self.state.open_continuation(), None);
        let action = action::of_episode(&self.state).unwrap();
        assert_eq!((action.cause, &action.owner), (ActionCause::Fenced, &Owner::Board));
        Target { action: action.id, run: action.run.unwrap() }
    }

    /// Only an attestation lets the board have it run, and it then runs once.
    fn goes_on_once_attested(&mut self) {
        let target = self.stays_with_the_board();
        assert_eq!(self.reconcile(Status::Todo, "seen"), Err(Reason::StopUnproven));
        self.apply(|state, moment| reconcile::attest(state, moment, target, &target.run.to_string(), "")).unwrap();
        assert_eq!(self.reconcile(Status::Todo, "seen"), Ok(()));
        assert_eq!(self.state.open_continuation().unwrap().cause, Cause::Reconciliation);
        let run = self.run(success(Some(NextStep::Blocked)));
        self.hear(run, true);
        assert_eq!(self.state.open_continuation(), None);
    }
}

#[test]
fn that_the_backup_knows_no_sandbox_does_not_prove_that_a_starting_run_stopped() {
    let mut world = World::new(Some(WORKSPACE));
    let Ok(Start::Run(run)) = world.apply(|state, moment| start::begin(state, moment, None)) else { panic!() };
    assert_eq!(world.fence(), Some(Held::Run));
    world.settle(run, HoldOutcome::Unused, Proof::NeverRegistered);
    world.goes_on_once_attested();
}

#[test]
fn a_monitor_is_held_only_if_it_has_fallen_due() {
    let mut world = World::new(None);
    world.put(Change::Monitor(Some(Time::UNIX_EPOCH + Duration::from_secs(60))));
    assert_eq!(world.fence(), None);
    world.moment.now += Duration::from_secs(60);
    assert_eq!(world.fence(), Some(Held::Continuation));
    world.goes_on_once_attested();
}

#[test]
fn a_continuation_is_held_unless_its_providers_retry_after_has_yet_to_pass() {
    let mut world = World::new(None);
    world.run(Report::failure(None, String::new(), Some(Duration::from_secs(600))));
    assert_eq!(world.fence(), None);
    assert_eq!(world.state.open_continuation().unwrap().wait_reason(), Some(WaitReason::Gate));
    world.moment.now += Duration::from_secs(600);
    assert_eq!(world.fence(), Some(Held::Continuation));
    assert_eq!(world.state.task.episode.unwrap().used, 1);
    world.goes_on_once_attested();
}

#[test]
fn a_result_is_committed_if_its_files_land_and_is_not_run_again_if_they_do_not() {
    let finishing = || {
        let mut world = World::new(Some(WORKSPACE));
        let run = world.run(success(Some(NextStep::Done)));
        assert_eq!(world.fence(), None);
        (world, run)
    };
    let (mut world, run) = finishing();
    world.settle(run, HoldOutcome::Saved, Proof::CgroupEmpty);
    assert_eq!(world.state.task.facts.status, Status::Done);

    let (mut world, run) = finishing();
    world.settle(run, HoldOutcome::Abandoned, Proof::CgroupEmpty);
    world.stays_with_the_board();
    assert_eq!(world.reconcile(Status::Done, "seen"), Ok(()));
}

#[test]
fn an_earlier_result_does_not_settle_what_may_have_followed_it() {
    let mut world = World::new(Some(WORKSPACE));
    world.put(Change::Monitor(Some(Time::UNIX_EPOCH + Duration::from_secs(90))));
    let run = world.run(success(Some(NextStep::Done)));
    world.pass(60);
    assert_eq!(world.fence(), Some(Held::Continuation));
    world.settle(run, HoldOutcome::Saved, Proof::CgroupEmpty);
    world.goes_on_once_attested();
}

#[test]
fn a_stand_in_keeps_nobody_from_attesting_the_copier_of_the_run_before_it() {
    let mut world = World::new(Some(WORKSPACE));
    let run = world.run(failure(Ending::Transient));
    let ticket = world.claim().unwrap();
    world.fail(ticket, FailureKind::Unproven);
    world.pass(60);
    assert_eq!(world.fence(), Some(Held::Continuation));
    let action = world.state.actions.iter().find(|action| action.kind() == ActionKind::Save).unwrap().id;
    let attest = Repair::ConfirmOwnerStop { owner: "the copier".into() };
    assert_eq!(repair::check(&world.state, Target { action, run }, &attest), Ok(WORKSPACE));
}

#[test]
fn an_effect_that_was_begun_is_sent_again_only_on_a_persons_word() {
    let (sending, failed) = (None, Some(SendOutcome::Failed));
    for (outcome, is_held) in [(sending, true), (failed, true), (Some(SendOutcome::Delivered), false)] {
        let mut world = World::new(None);
        assert!(world.step(Step::Begin(0)));
        outcome.into_iter().for_each(|outcome| assert!(world.step(Step::Complete(outcome))));
        let key = world.state.effects[0].key.clone();
        assert_eq!(world.apply(|state, moment| effect::fence(state, moment, &key)), is_held, "{outcome:?}");
        assert!(!world.step(Step::Begin(0)), "{outcome:?}");
        assert_eq!(world.step(Step::Decide(Decision::RetryAnyway)), is_held, "{outcome:?}");
        assert_eq!(world.step(Step::Begin(0)), is_held, "{outcome:?}");
    }
}
