//! Saved input, the channels that bring it, and the calls that say why it waits.

use belay_api::authority::{PrincipalKind, PutServiceRequest};
use belay_api::recovery::*;
use belay_client::{Token, request_id};
use tonic::Status;

use super::deployment::Deployment;
use super::platform::Platform;

/// Steering the clock for one task loses no other's run, and a failed run is continued at once.
pub const PATIENT: &str =
    "[recovery]\nlost_after = \"1000h\"\nunclaimed_after = \"1000h\"\ncontinuation_delay = \"0s\"\n";

pub fn posting(task: &str, text: &str) -> PostMessageRequest {
    PostMessageRequest { request_id: request_id(), task_id: task.into(), text: text.into(), origin: None }
}

pub async fn send(caller: &Platform, request: PostMessageRequest) -> Result<Message, Status> {
    Ok(caller.recovery.input(&caller.token).post_message(request).await?.into_inner().message.unwrap())
}

pub async fn post(caller: &Platform, task: &str, text: &str) -> Message {
    send(caller, posting(task, text)).await.unwrap()
}

/// All of a task's messages, in pages as large as they may be.
pub async fn pages(caller: &Platform, task: &str) -> Result<Vec<Vec<Message>>, Status> {
    let (mut pages, mut page_token) = (Vec::new(), String::new());
    loop {
        let request = ListMessagesRequest { task_id: task.into(), page_size: 1_000, page_token, newest_first: false };
        let page = caller.recovery.input(&caller.token).list_messages(request).await?.into_inner();
        pages.push(page.messages);
        page_token = page.next_page_token;
        if page_token.is_empty() {
            return Ok(pages);
        }
    }
}

pub async fn messages(caller: &Platform, task: &str) -> Vec<Message> {
    pages(caller, task).await.unwrap().concat()
}

/// What each message that waits is waiting on.
pub async fn waits(caller: &Platform, task: &str) -> Vec<Ground> {
    let all = messages(caller, task).await;
    all.iter().filter(|message| message.state() == MessageState::Waiting).map(Message::waits_on).collect()
}

pub fn consumed(started: &Started) -> &Continuation {
    started.continuation.as_ref().unwrap()
}

/// The texts that a run was given.
pub fn given(started: &Started) -> Vec<&str> {
    consumed(started).messages.iter().map(|message| message.text.as_str()).collect()
}

/// Calls with a run's token.
pub fn within(platform: &Platform, started: &Started) -> Platform {
    Platform { token: Token::new(&started.run_token).unwrap(), ..platform.clone() }
}

pub async fn explain(caller: &Platform, task: &str) -> Result<ExplainTaskResponse, Status> {
    let request = ExplainTaskRequest { task_id: task.into() };
    Ok(caller.recovery.diagnosis(&caller.token).explain_task(request).await?.into_inner())
}

/// Pauses a task and its descendants, or lets them go on.
pub async fn pause(caller: &Platform, task: &str, paused: bool) {
    let (mut gates, request_id) = (caller.recovery.gates(&caller.token), request_id());
    let (scope, key) = (GateScope::Subtree.into(), task.into());
    if paused {
        let gate = Some(Gate { scope, key, reason: "not now".into(), ..Default::default() });
        gates.set_gate(SetGateRequest { request_id, gate, duration: None }).await.unwrap();
    } else {
        gates.clear_gate(ClearGateRequest { request_id, scope, key, ..Default::default() }).await.unwrap();
    }
}

pub async fn connector(deployment: &Deployment) -> Platform {
    let owner = deployment.admin("owner");
    let request =
        PutServiceRequest { request_id: request_id(), name: "bridge".into(), kind: PrincipalKind::Connector.into() };
    owner.principals().put_service(request).await.unwrap();
    deployment.client(owner.token_for("bridge").await)
}

/// A connection that lets "sam" write about the repository "site".
pub fn connection(id: &str) -> Connection {
    Connection {
        id: id.into(),
        app: "chat".into(),
        revision: 1,
        active: true,
        mailbox: None,
        allowed_senders: vec!["sam".into()],
        allowed_repositories: vec!["site".into()],
    }
}

pub async fn put_connection(connector: &Platform, connection: Connection) -> Result<(), Status> {
    let request = PutConnectionRequest { request_id: request_id(), connection: Some(connection) };
    connector.recovery.input(&connector.token).put_connection(request).await.map(drop)
}

pub async fn put_conversation(caller: &Platform, task: &str, conversation: Option<Conversation>) -> Result<(), Status> {
    let request = PutConversationRequest { request_id: request_id(), task_id: task.into(), conversation };
    caller.recovery.input(&caller.token).put_conversation(request).await.map(drop)
}

/// Gives a task a connection and a conversation, both with the task's id.
pub async fn tie(connector: &Platform, task: &str) {
    put_connection(connector, connection(task)).await.unwrap();
    let conversation = Conversation { id: task.into(), connection_id: task.into(), ..Default::default() };
    put_conversation(connector, task, Some(conversation)).await.unwrap();
}

/// Input that the conversation of [`tie`] admits.
pub fn from_outside(task: &str, text: &str) -> PostMessageRequest {
    let origin =
        Origin { conversation_id: task.into(), sender: "sam".into(), repository: "site".into(), ..Default::default() };
    PostMessageRequest { origin: Some(origin), ..posting(task, text) }
}

pub async fn bring(connector: &Platform, task: &str, text: &str) -> Message {
    send(connector, from_outside(task, text)).await.unwrap()
}
