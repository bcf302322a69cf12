//! What must be true of a mail provider's answer before an email counts as sent. A verifier only reports: every field
//! is compared here, exactly.

use belay_api::verifier::FindMessageResponse;
use belay_api::{EFFECT_HEADER, Reason, Refusal};
use belay_service::input::invalid;

use super::{Effect, EffectId};
use crate::rules::channel::{Connection, Mailbox};

/// The message that a person says was sent.
pub struct Claim<'a> {
    effect: EffectId,
    pub mailbox: &'a Mailbox,
    pub message_id: String,
}

fn mismatch(why: String) -> Refusal {
    Reason::EmailMismatch.because(why + "; the effect stays unknown")
}

/// A Message-ID as people copy it, without its angle brackets.
pub fn bare(message_id: &str) -> &str {
    let id = message_id.trim();
    id.strip_prefix('<').and_then(|id| id.strip_suffix('>')).unwrap_or(id)
}

impl<'a> Claim<'a> {
    pub fn new(
        effect: &Effect,
        connection: &'a Connection,
        (mailbox, message_id): (Option<&String>, Option<&String>),
    ) -> Result<Self, Refusal> {
        let described = &effect.description;
        let message_id = match (message_id, &described.message_id) {
            (Some(given), Some(own)) if given != own => {
                return Err(mismatch(format!("the email's Message-ID is {own:?}, not {given:?}")));
            }
            (Some(id), _) | (None, Some(id)) => id.clone(),
            (None, None) => return Err(invalid("message_id", "be given, as the effect's description has none")),
        };
        let own = connection.mailbox.as_ref().ok_or_else(|| {
            let why = format!("connection {:?} has no mailbox to read: PutConnection gives it one", connection.id);
            Reason::VerifierFailed.because(why)
        })?;
        // The connection may have been pointed at another account since the email was begun.
        if let Some(other) = described.mailbox.iter().chain(mailbox).find(|it| !it.eq_ignore_ascii_case(&own.address)) {
            return Err(mismatch(format!("the connection's mailbox is {:?}, not {other:?}", own.address)));
        }
        Ok(Self { effect: effect.id, mailbox: own, message_id })
    }

    pub fn check(&self, found: &FindMessageResponse) -> Result<(), Refusal> {
        let (id, address) = (&self.message_id, &self.mailbox.address);
        let same: Vec<_> = found.messages.iter().filter(|message| message.message_id == *id).collect();
        let mut sent = same.iter().filter(|message| message.filed_as_sent).peekable();
        Err(mismatch(if !found.mailbox.eq_ignore_ascii_case(address) {
            format!("the verifier read another mailbox than {address:?}")
        } else if same.is_empty() {
            format!("the sent mail of {address:?} has no message {id:?}")
        } else if sent.peek().is_none() {
            format!("message {id:?} is not filed as sent")
        } else if !sent.any(|message| message.effect_ids == [self.effect.to_string()]) {
            format!("message {id:?} does not have {} as its one {EFFECT_HEADER} header", self.effect)
        } else {
            return Ok(());
        }))
    }
}
