//! Orders of events in which a task could run twice, too early, or never.

use super::*;
use crate::rules::action::ActionOutcome;
use crate::rules::channel::{Connection, Conversation, Source};
use crate::rules::continuation::Cause;
use crate::rules::input::{Author, AuthorKind, MessageState, Post};
use crate::rules::resolve::{Asker, Resolution};
use crate::rules::retry::RetryOutcome;

impl World {
    fn retry(&mut self) -> Result<RetryOutcome, Refusal> {
        self.apply(|state, moment| retry::retry(state, moment, state.task.latest_run, &person()))
    }

    fn restore(&mut self, status: Status) -> Result<(), Refusal> {
        let id = action::of_episode(&self.state).unwrap().id;
        let asker = Asker { author: person(), in_run: false, manages_checkouts: false };
        let resolution = Resolution::new(Some(ActionOutcome::Restored), Some(status)).unwrap();
        self.apply(|state, moment| resolve::resolve(state, moment, id, (&asker, resolution), ""))
    }

    fn block(&mut self, is_open: bool) {
        self.apply(|state, _| state.around.blocker = is_open.then(|| "blocker".into()));
    }

    fn offered(&self) -> Option<Cause> {
        self.state.open_continuation().filter(|open| open.is_offered()).map(|open| open.cause)
    }
}

#[test]
fn neither_closing_nor_reassigning_makes_an_unknown_outcome_known() {
    let mut world = World::new(None);
    let Ok(Start::Run(run)) = world.try_start() else { panic!() };
    world.put(Change::Agent(Some("other".into())));
    world.apply(|state, moment| ending::finish(state, moment, run, failure(Ending::UnknownOutcome))).unwrap();
    assert_eq!(world.try_start().unwrap_err().reason, Reason::BoardDecides);
    world.put(Change::Status(Status::Cancelled));
    world.put(Change::Status(Status::Todo));
    assert_eq!(world.try_start().unwrap_err().reason, Reason::BoardDecides);
}

#[test]
fn a_blocker_wakes_its_task_whether_it_is_named_late_or_closes_early() {
    let mut late = World::new(None);
    late.run(success(Some(NextStep::Blocked)));
    late.block(true);
    late.block(false);
    assert_eq!(late.offered(), Some(Cause::Unblocked));

    let mut early = World::new(Some(WORKSPACE));
    let Ok(Start::Run(run)) = early.try_start() else { panic!() };
    early.block(true);
    early.apply(|state, moment| ending::finish(state, moment, run, success(Some(NextStep::Blocked)))).unwrap();
    early.block(false);
    early.hear(run, true);
    assert_eq!(early.offered(), Some(Cause::Unblocked));
}

#[test]
fn no_path_starts_a_task_before_its_own_rate_limit_resets() {
    let mut world = World::new(None);
    world.run(failure(Ending::RateLimit));
    world.apply(|state, moment| stop::stop(state, moment, None, ""));
    world.retry().unwrap();
    assert_eq!(world.wait(), Some(Duration::from_hours(1)));
    world.apply(stop::reopen).unwrap();
    assert!(matches!(world.try_start(), Ok(Start::Queued(_))));
}

#[test]
fn a_resolution_adds_no_run_to_a_result_and_a_late_retry_undoes_no_resolution() {
    let mut world = World::new(Some(WORKSPACE));
    let failed = world.run(failure(Ending::Transient));
    world.hear(failed, true);
    world.run(success(Some(NextStep::Blocked)));
    assert_eq!(world.restore(Status::Todo).unwrap_err().reason, Reason::TaskHeld);

    let mut world = World::new(None);
    world.run(failure(Ending::Configuration));
    world.restore(Status::InReview).unwrap();
    assert_eq!(world.retry(), Ok(RetryOutcome::NothingToRetry));
}

#[test]
fn a_retry_goes_on_once_the_question_is_answered() {
    let mut world = World::new(None);
    world.run(success(Some(NextStep::Question)));
    assert_eq!(world.retry(), Ok(RetryOutcome::NothingToRetry));
    world.put(Change::Question(None));
    world.retry().unwrap();
    assert_eq!(world.offered(), Some(Cause::Retry));
}

#[test]
fn a_conversation_refills_no_budget_and_stands_in_for_no_reviewer() {
    let mut world = World::new(None);
    world.state.task.conversation = Some(Conversation { id: "c".into(), connection: None, owner: Some("ada".into()) });
    world.run(failure(Ending::Transient));
    world.run(success(None));
    assert_eq!((world.state.task.episode.unwrap().used, world.open_actions()), (1, vec![]));
    world.run(success(Some(NextStep::InReview)));
    assert_eq!(world.offered(), Some(Cause::Repair));
}

#[test]
fn a_retry_that_joins_a_continuation_of_a_direct_chat_is_checked_again() {
    let mut world = World::new(None);
    world.state.task.conversation = Some(Conversation { id: "c".into(), connection: None, owner: Some("ada".into()) });
    world.state.around.company.direct_chats = true;
    world.run(failure(Ending::Transient));
    world.retry().unwrap();
    world.state.around.company.direct_chats = false;
    assert_eq!(world.try_start().unwrap_err().reason, Reason::ChannelRefused);
}

#[test]
fn reopening_a_task_frees_the_room_of_input_that_its_channel_does_not_admit() {
    let mut world = World::new(None);
    let (id, senders) = ("k".to_owned(), vec!["sam".into()]);
    world.state.task.conversation = Some(Conversation { id: "c".into(), connection: Some(id.clone()), owner: None });
    world.state.around.connection = Some(Connection {
        connector: "ada".into(),
        mailbox: None,
        id,
        app: "chat".into(),
        revision: 1,
        active: true,
        senders,
        repositories: vec![],
    });
    let source = Some(Source { conversation: "c".into(), sender: "sam".into(), repository: None });
    let post = Post {
        author: Author { kind: AuthorKind::Outside, ..person() },
        from_own_run: false,
        source,
        text: "hello".into(),
    };
    world.apply(|state, moment| input::post(state, moment, &post)).unwrap();
    world.apply(|state, _| state.around.connection.as_mut().unwrap().senders.clear());
    world.apply(stop::reopen).unwrap();
    assert_eq!(world.state.input[0].state, MessageState::Refused);
}

#[test]
fn another_agents_message_that_arrives_as_a_run_finishes_goes_to_the_next() {
    let mut world = World::new(Some(WORKSPACE));
    let run = world.run(success(Some(NextStep::Done)));
    let post = Post {
        author: Author { kind: AuthorKind::Agent, ..person() },
        from_own_run: false,
        source: None,
        text: "wait".into(),
    };
    world.apply(|state, moment| input::post(state, moment, &post)).unwrap();
    world.hear(run, true);
    assert_eq!(world.offered(), Some(Cause::AgentMessage));
}
