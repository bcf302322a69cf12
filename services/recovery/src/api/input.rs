//! `InputService`: saved input, and the channels that bring it from outside.

use belay_api::authority::PrincipalKind;
use belay_api::recovery::input_service_server::InputService;
use belay_api::recovery::*;
use belay_api::{Reason, Refusal};
use belay_service::database::until_no_race;
use belay_service::guard::{Caller, op};
use belay_service::input::{self, Page};
use belay_service::receipt::Receipt;
use belay_service::{Result, handlers};

use super::Api;
use super::access::asker;
use super::view::{self, View};
use crate::rules::channel::{self, Source};
use crate::rules::input::{self as saved, Post};
use crate::store::Load;

const MESSAGE_BYTES: usize = 256 * 1024;
const MOST_ALLOWED: usize = 1_000;

handlers! {
    impl InputService for Api {
        fn post_message(PostMessageRequest) -> PostMessageResponse;
        fn list_messages(ListMessagesRequest) -> ListMessagesResponse;
        fn put_connection(PutConnectionRequest) -> PutConnectionResponse;
        fn put_conversation(PutConversationRequest) -> PutConversationResponse;
    }
}

impl Api {
    async fn post_message(&self, caller: Caller, request: PostMessageRequest) -> Result<PostMessageResponse> {
        let is_connector = caller.principal().kind() == PrincipalKind::Connector;
        // A connector has a permit for tasks that it may not know of, so its faults are found before any task is.
        if is_connector {
            check_post(&request, is_connector)?;
        }
        let permit = self.permit_task::<op::PostMessage>(&caller, &request.task_id).await?;
        let (store, actor, asker) = (self.store.open(&permit), permit.actor(), asker(permit.principal()));
        let receipt = Receipt::new(&actor, &request.request_id, &request)?;
        let post = Post {
            from_own_run: asker.in_run && permit.principal().task_ids.contains(&request.task_id),
            author: asker.author,
            source: check_post(&request, is_connector)?,
            text: input::without_nul(&request.text),
        };
        let posting = store.command(
            &actor,
            Load::task(&request.task_id),
            &receipt,
            |state, moment| saved::post(state, moment, &post),
            |state, id| {
                let message = state.input.iter().find(|message| message.id == id);
                let message = message.map(|message| View::new(state, &store.settings).message(message));
                PostMessageResponse { message: message.map(|message| Message { text: String::new(), ..message }) }
            },
        );
        posting.await
    }

    async fn list_messages(&self, caller: Caller, request: ListMessagesRequest) -> Result<ListMessagesResponse> {
        let store = self.store.open(&self.permit_task::<op::ReadTask>(&caller, &request.task_id).await?);
        let page = Page::new(request.page_size, &request.page_token)?;
        let (state, messages, next_page_token) =
            store.list_messages(caller.company()?, &request.task_id, (&page, request.newest_first)).await?;
        let view = View::new(&state, &store.settings);
        Ok(ListMessagesResponse {
            messages: messages.iter().map(|message| view.message(message)).collect(),
            next_page_token,
        })
    }

    async fn put_connection(&self, caller: Caller, request: PutConnectionRequest) -> Result<PutConnectionResponse> {
        let permit = self.permit_company::<op::PutConnection>(&caller).await?;
        let (store, actor) = (self.store.open(&permit), permit.actor());
        let receipt = Receipt::new(&actor, &request.request_id, &request)?;
        let asked = request.connection.unwrap_or_default();
        i64::try_from(asked.revision).map_err(|_| input::invalid("connection.revision", "fit 63 bits"))?;
        let connection = channel::Connection {
            id: input::id("connection.id", &asked.id)?,
            connector: permit.principal().name.clone(),
            mailbox: asked.mailbox.as_ref().map(mailbox).transpose()?,
            app: input::id("connection.app", &asked.app)?,
            revision: asked.revision,
            active: asked.active,
            senders: input::ids_up_to(MOST_ALLOWED, "connection.allowed_senders", &asked.allowed_senders)?,
            repositories: input::ids_up_to(
                MOST_ALLOWED,
                "connection.allowed_repositories",
                &asked.allowed_repositories,
            )?,
        };
        let stored = Connection {
            allowed_senders: connection.senders.clone(),
            allowed_repositories: connection.repositories.clone(),
            ..asked
        };
        let reply = PutConnectionResponse { connection: Some(stored) };
        until_no_race(|| store.put_connection((&actor, &receipt), &connection, reply.clone())).await
    }

    async fn put_conversation(
        &self,
        caller: Caller,
        request: PutConversationRequest,
    ) -> Result<PutConversationResponse> {
        let permit = self.permit_task::<op::PutConversation>(&caller, &request.task_id).await?;
        let (store, actor) = (self.store.open(&permit), permit.actor());
        let receipt = Receipt::new(&actor, &request.request_id, &request)?;
        let by_connector = permit.principal().kind() == PrincipalKind::Connector;
        let conversation = request.conversation.as_ref().map(conversation).transpose()?;
        let name = &permit.principal().name;
        if let Some(id) = conversation.as_ref().and_then(|it| it.connection.as_ref()).filter(|_| by_connector) {
            store.connection(actor.company, id, Some(name)).await?;
        }
        let put = store.command(
            &actor,
            Load::task(&request.task_id),
            &receipt,
            |state, moment| {
                let mut touched = state.task.conversation.iter().chain(&conversation);
                if by_connector && touched.any(|conversation| conversation.connection.is_none()) {
                    return Err(
                        Reason::PermissionDenied.because("a direct chat is the platform's to put, not a connector's")
                    );
                }
                if by_connector && state.task.conversation.is_some() && !channel::is_served_by(state, name) {
                    return Err(Reason::PermissionDenied.because("the task's conversation is another connector's"));
                }
                channel::put_conversation(state, moment, conversation.clone());
                Ok(())
            },
            |state, ()| PutConversationResponse {
                conversation: state.task.conversation.as_ref().map(view::conversation),
            },
        );
        put.await
    }
}

/// Returns where the message came from, if from outside.
fn check_post(request: &PostMessageRequest, is_connector: bool) -> Result<Option<Source>, Refusal> {
    input::uuid::<uuid::Uuid>("request_id", &request.request_id)?;
    if !(1..=MESSAGE_BYTES).contains(&request.text.len()) {
        return Err(input::invalid("text", format!("have 1 to {MESSAGE_BYTES} bytes")));
    }
    if request.origin.is_some() != is_connector {
        return Err(Reason::PermissionDenied.because("a connector posts only with an origin, and nobody else may"));
    }
    request.origin.as_ref().map(source).transpose()
}

fn source(origin: &Origin) -> Result<Source, Refusal> {
    Ok(Source {
        conversation: input::id("origin.conversation_id", &origin.conversation_id)?,
        sender: input::id("origin.sender", &origin.sender)?,
        repository: input::optional_id("origin.repository", &origin.repository)?,
    })
}

fn mailbox(asked: &Mailbox) -> Result<channel::Mailbox, Refusal> {
    let address = input::id("connection.mailbox.address", asked.address.trim())?;
    let secret = input::id("connection.mailbox.secret", &asked.secret)?;
    // It names a file among the company's secrets, and must name no other.
    if secret.starts_with('.') || !secret.chars().all(|it| it.is_ascii_alphanumeric() || "-_.".contains(it)) {
        return Err(input::invalid(
            "connection.mailbox.secret",
            "be a name of letters, digits, -, _ and ., with no . first",
        ));
    }
    Ok(channel::Mailbox {
        verifier: input::id("connection.mailbox.verifier", &asked.verifier)?,
        user: input::optional_id("connection.mailbox.user", &asked.user)?.unwrap_or_else(|| address.clone()),
        sent_folder: input::optional_id("connection.mailbox.sent_folder", &asked.sent_folder)?,
        address,
        secret,
    })
}

fn conversation(asked: &Conversation) -> Result<channel::Conversation, Refusal> {
    let connection = input::optional_id("conversation.connection_id", &asked.connection_id)?;
    let owner = input::optional_id("conversation.owner", &asked.owner)?;
    if connection.is_none() && owner.is_none() {
        return Err(input::invalid("conversation", "have a connection, or an owner if it is a direct chat"));
    }
    Ok(channel::Conversation { id: input::id("conversation.id", &asked.id)?, connection, owner })
}
