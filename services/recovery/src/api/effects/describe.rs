//! From an effect's description on the wire to the rules' own.

use belay_api::Refusal;
use belay_api::recovery::EffectDescription;
use belay_service::input::{self, invalid};

use crate::rules::channel::Connection;
use crate::rules::effect::{Description, EffectKind, email};

/// For a summary or a result. Each continuation is given them all, so they are shorter than a note.
const TEXT_CHARACTERS: usize = 2_000;
const PAYLOAD_BYTES: usize = 256 * 1024;
const MOST_PHASES: usize = 8;
/// The longest line of a mail header.
const MESSAGE_ID_BYTES: usize = 998;

pub fn text(value: &str) -> String {
    input::cut_to(TEXT_CHARACTERS, value)
}

pub fn message_id(field: &str, value: &str) -> Result<Option<String>, Refusal> {
    if value.len() > MESSAGE_ID_BYTES || value.contains('\0') {
        return Err(invalid(field, format!("be at most {MESSAGE_ID_BYTES} bytes, with no NUL")));
    }
    Ok(Some(email::bare(value).to_owned()).filter(|id| !id.is_empty()))
}

/// `connection` is the one that it names.
pub fn description(asked: &EffectDescription, connection: Option<Connection>) -> Result<Description, Refusal> {
    let kind = EffectKind::from_wire(asked.kind).ok_or_else(|| invalid("description.kind", "be an EffectKind"))?;
    if connection.is_none() && !matches!(kind, EffectKind::Command | EffectKind::ProviderAction) {
        return Err(invalid("description.connection_id", "not be empty for that kind"));
    }
    if asked.payload.len() > PAYLOAD_BYTES || asked.payload.contains('\0') {
        return Err(invalid("description.payload", format!("be at most {PAYLOAD_BYTES} bytes, with no NUL")));
    }
    let mailbox = input::optional_id("description.mailbox", &asked.mailbox)?;
    let message_id = message_id("description.message_id", &asked.message_id)?;
    if kind != EffectKind::Email && (mailbox.is_some() || message_id.is_some()) {
        return Err(invalid("description.mailbox and message_id", "be empty unless it is an email"));
    }
    let own = connection.as_ref().and_then(|it| it.mailbox.as_ref()).filter(|_| kind == EffectKind::Email);
    let mailbox = mailbox.or(own.map(|own| own.address.clone()));
    let (connection, connector) = connection.map(|it| (it.id, it.connector)).unzip();
    Ok(Description {
        kind,
        connection,
        connector,
        summary: text(&asked.summary),
        payload: Some(asked.payload.clone()),
        question: input::optional_id("description.question_id", &asked.question_id)?,
        phases: phases(kind, &asked.phases)?,
        mailbox,
        message_id,
    })
}

fn phases(kind: EffectKind, asked: &[String]) -> Result<Vec<String>, Refusal> {
    let field = "description.phases";
    match (kind, input::ids_up_to(MOST_PHASES, field, asked)?.len()) {
        (EffectKind::FileTransfer, 0) => Ok(vec!["upload".into(), "post".into()]),
        (_, 0) => Ok(Vec::new()),
        (EffectKind::Email, _) => Err(invalid(field, "be empty for an email")),
        (_, different @ 2..) if different == asked.len() => Ok(asked.to_vec()),
        _ => Err(invalid(field, format!("be 2 to {MOST_PHASES} different names"))),
    }
}
