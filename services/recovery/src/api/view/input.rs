//! Messages and conversations as the API shows them.

use belay_api::recovery as wire;
use belay_api::time::timestamp;

use super::{View, text};
use crate::rules::channel::Conversation;
use crate::rules::input::{Message, MessageState};
use crate::rules::next;

impl View<'_> {
    /// A message, and what it waits on.
    pub fn message(&self, saved: &Message) -> wire::Message {
        let mut shown = message(&self.state.task.id, saved);
        if saved.state == MessageState::Waiting {
            let (ground, why) = next::of_message(self.state, saved, self.settings);
            (shown.waits_on, shown.why) = (ground.into(), why);
        }
        shown
    }
}

pub fn message(task: &str, message: &Message) -> wire::Message {
    let (state, run) = match message.state {
        MessageState::Waiting => (wire::MessageState::Waiting, None),
        MessageState::Delivered(run) => (wire::MessageState::Delivered, Some(run)),
        MessageState::Refused => (wire::MessageState::Refused, None),
    };
    wire::Message {
        id: message.id.to_string(),
        task_id: task.into(),
        number: message.number,
        author_kind: message.author.kind.into(),
        author_name: message.author.name.clone(),
        text: text(message.text.as_ref()),
        post_time: Some(timestamp(message.posted_at)),
        origin: message.origin.as_ref().map(|origin| wire::Origin {
            conversation_id: origin.source.conversation.clone(),
            sender: origin.source.sender.clone(),
            repository: text(origin.source.repository.as_ref()),
            connection_id: origin.connection.clone(),
            revision: origin.revision,
            authorized_revision: origin.authorized_revision,
        }),
        state: state.into(),
        run_id: text(run),
        ..Default::default()
    }
}

pub fn conversation(conversation: &Conversation) -> wire::Conversation {
    wire::Conversation {
        id: conversation.id.clone(),
        connection_id: text(conversation.connection.as_ref()),
        owner: text(conversation.owner.as_ref()),
    }
}
