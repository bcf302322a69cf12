//! Input from outside runs under its sender's authority, which is checked at intake and again at every admission.
//!
//! A reconnect suspends what came before it. Only a person's Retry, which runs every intake check anew, moves that input
//! to the new revision, and never to another app.

use belay_api::{Reason, Refusal};

use super::continuation::{Cause, Continuation};
use super::input::{self, Author, AuthorKind, Message, MessageId, MessageState};
use super::{EventKind, Moment, TaskState};

const ANYONE: &str = "*";

#[derive(Clone, Debug, PartialEq)]
pub struct Connection {
    pub id: String,
    /// The connector that first put it, and alone serves it.
    pub connector: String,
    pub app: String,
    pub revision: u64,
    pub active: bool,
    pub senders: Vec<String>,
    pub repositories: Vec<String>,
    pub mailbox: Option<Mailbox>,
}

/// Where a connection's sent mail can be read. Only the settings say what its verifier and its secret are.
#[derive(Clone, Debug, PartialEq)]
pub struct Mailbox {
    pub address: String,
    pub verifier: String,
    pub user: String,
    pub secret: String,
    pub sent_folder: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Conversation {
    pub id: String,
    /// None for a direct chat.
    pub connection: Option<String>,
    pub owner: Option<String>,
}

/// Where a connector says that input came from.
#[derive(Clone, Debug, PartialEq)]
pub struct Source {
    pub conversation: String,
    pub sender: String,
    pub repository: Option<String>,
}

/// That, and the connection as it was at intake.
#[derive(Clone, Debug, PartialEq)]
pub struct Origin {
    pub source: Source,
    pub connection: String,
    pub app: String,
    pub revision: u64,
    pub authorized_revision: u64,
}

fn require(holds: bool, why: impl FnOnce() -> String) -> Result<(), Refusal> {
    if holds { Ok(()) } else { Err(Reason::ChannelRefused.because(why())) }
}

pub fn put_conversation(state: &mut TaskState, moment: &mut Moment, conversation: Option<Conversation>) {
    if state.task.conversation != conversation {
        state.task.conversation = conversation;
        moment.record(EventKind::ConversationPut, None, "");
    }
}

/// Every intake check: who sent it, from which repository, in which conversation, for which task.
fn check_intake<'a>(state: &'a TaskState, source: &Source) -> Result<&'a Connection, Refusal> {
    let Source { conversation, sender, repository } = source;
    let is_ours = state.task.conversation.as_ref().is_some_and(|ours| ours.id == *conversation);
    let connection = state.around.connection.as_ref().filter(|_| is_ours).ok_or_else(|| {
        Reason::ChannelRefused.because(format!("conversation {conversation:?} does not tie this task to a connection"))
    })?;
    let (id, lists) =
        (&connection.id, |list: &[String], name| list.iter().any(|listed| listed == name || listed == ANYONE));
    require(connection.active, || format!("connection {id:?} is not active: reconnect it"))?;
    require(lists(&connection.senders, sender), || format!("connection {id:?} does not allow the sender {sender:?}"))?;
    if let Some(repository) = repository {
        require(lists(&connection.repositories, repository), || {
            format!("connection {id:?} does not allow the repository {repository:?}")
        })?;
    }
    Ok(connection)
}

/// Whether the task's conversation is on one of this connector's connections.
pub fn is_served_by(state: &TaskState, connector: &str) -> bool {
    state.around.connection.as_ref().is_some_and(|connection| connection.connector == connector)
}

pub(super) fn take_in(state: &TaskState, connector: &str, source: &Source) -> Result<Origin, Refusal> {
    // A connector reads no tasks, and learns of none that is not its conversation's.
    let is_ours = state.task.conversation.as_ref().is_some_and(|ours| ours.id == source.conversation);
    if !is_ours || !is_served_by(state, connector) {
        return Err(Refusal::not_found("task", &state.task.id));
    }
    let Connection { id, app, revision, .. } = check_intake(state, source)?;
    let (connection, app) = (id.clone(), app.clone());
    Ok(Origin { source: source.clone(), connection, app, revision: *revision, authorized_revision: *revision })
}

/// The revision that the input could be authorized under now.
pub(super) fn current_revision(state: &TaskState, origin: &Origin) -> Result<u64, Refusal> {
    let connection = check_intake(state, &origin.source)?;
    let is_same = (&connection.id, &connection.app) == (&origin.connection, &origin.app);
    require(is_same, || format!("the input came through another app than connection {:?} is now", connection.id))?;
    Ok(connection.revision)
}

pub(super) fn check_authorized(state: &TaskState, origin: &Origin) -> Result<(), Refusal> {
    require(current_revision(state, origin)? == origin.authorized_revision, || {
        format!(
            "connection {:?} was reconnected since the input came: a person's RetryTask authorizes it again",
            origin.connection
        )
    })
}

pub(super) fn check_request(state: &TaskState, request: Option<MessageId>) -> Result<(), Refusal> {
    let request = state.input.iter().find(|message| Some(message.id) == request);
    request.and_then(|message| message.origin.as_ref()).map_or(Ok(()), |origin| check_authorized(state, origin))
}

/// A direct chat is its owner's alone to retry.
pub(super) fn check_asker(state: &TaskState, asker: &Author) -> Result<(), Refusal> {
    let Some(chat) = state.task.conversation.as_ref().filter(|it| it.connection.is_none()) else { return Ok(()) };
    require(state.around.company.direct_chats, || {
        "the company has direct chats off: PutCompanySettings turns them on".into()
    })?;
    let is_owner = asker.kind == AuthorKind::Person && chat.owner.as_ref() == Some(&asker.name);
    require(is_owner, || "only its current owner may retry a direct chat".into())
}

pub(super) fn check_continuation(state: &TaskState, continuation: &Continuation) -> Result<(), Refusal> {
    if let Some(asker) = continuation.asker.as_ref().filter(|_| continuation.cause != Cause::Reconstruction) {
        check_asker(state, asker)?;
    }
    // What a Retry adopted is its whole purpose. Any other run still has one if newer input prompts it.
    let has_other_purpose = continuation.cause != Cause::Retry && input::prompting(state).next().is_some();
    if has_other_purpose { Ok(()) } else { check_request(state, continuation.request) }
}

/// A person's Retry: pins the current revision on the waiting input that passes intake, or else on the request that
/// failed. Returns the outside request that the run will serve.
pub(super) fn reauthorize(state: &mut TaskState) -> Result<Option<MessageId>, Refusal> {
    let outside = |chosen: &dyn Fn(&Message) -> bool| -> Vec<_> {
        let chosen = state.input.iter().filter(|message| chosen(message));
        chosen.filter_map(|message| Some((message.id, current_revision(state, message.origin.as_ref()?)))).collect()
    };
    // Input that can never go, and that the failed run had already passed over, is not what is being retried.
    let failed = state.latest_run().filter(|run| run.ended().is_some_and(|ended| ended.result.is_none()));
    let is_left_behind = |message: &Message| {
        failed.is_some_and(|run| message.posted_at < run.started_at)
            && message.origin.as_ref().is_some_and(|origin| current_revision(state, origin).is_err())
    };
    let mut judged = outside(&|message| message.state == MessageState::Waiting && !is_left_behind(message));
    if judged.is_empty() {
        judged = outside(&|message| Some(message.id) == state.task.request);
    }
    let passed: Vec<_> = judged.iter().filter_map(|(id, revision)| Some((*id, *revision.as_ref().ok()?))).collect();
    match judged.pop() {
        // Input that the board wrote needs no outside authority.
        Some((_, Err(refusal))) if passed.is_empty() && input::prompting(state).next().is_none() => {
            return Err(refusal);
        }
        Some(_) | None => {}
    }
    for message in &mut state.input {
        if let Some((origin, (_, revision))) =
            message.origin.as_mut().zip(passed.iter().find(|(id, _)| *id == message.id))
        {
            origin.authorized_revision = *revision;
        }
    }
    Ok(passed.last().map(|(id, _)| *id))
}
