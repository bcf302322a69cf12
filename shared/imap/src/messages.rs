//! Reads the headers of the messages whose Message-ID may be the one. `EXAMINE` and `BODY.PEEK` change no flag.

use anyhow::{Context, bail, ensure};
use async_imap::imap_proto::{AttributeValue, MailboxDatum, Response};
use belay_api::EFFECT_HEADER;
use mailparse::{MailAddr, MailHeader, MailHeaderMap};

use crate::server::Session;
use crate::wire::Part::{Syntax, Text};

/// The most messages that are fetched from one folder.
const MOST_MESSAGES: usize = 100;
/// The most that is fetched of one message.
const HEADER_BYTES: usize = 16 * 1024;

pub struct Message {
    /// Without its angle brackets.
    pub id: String,
    pub effect_ids: Vec<String>,
    /// The addresses in `From` and `Sender`.
    pub senders: Vec<String>,
    pub is_draft: bool,
}

/// Every message of a folder that has this id, and maybe some whose id is like it.
pub async fn like(wire: &mut Session, folder: &str, id: &str) -> anyhow::Result<Vec<Message>> {
    wire.ask(&[Syntax("EXAMINE"), Text(folder)], |_| {}).await?;
    // A search matches substrings. The brackets narrow it, but come second since careless senders leave them out.
    let mut uids = search(wire, id).await?;
    let alike = uids.len();
    if alike > MOST_MESSAGES {
        uids = search(wire, &format!("<{id}>")).await?;
        if !(1..=MOST_MESSAGES).contains(&uids.len()) {
            bail!("{alike} messages have an id like {id:?}, and at most {MOST_MESSAGES} are read");
        }
    }
    if uids.is_empty() { Ok(Vec::new()) } else { fetch(wire, &uids).await }
}

async fn search(wire: &mut Session, text: &str) -> anyhow::Result<Vec<u32>> {
    let verb = if text.is_ascii() { "UID SEARCH" } else { "UID SEARCH CHARSET UTF-8" };
    let mut uids = Vec::new();
    let keep = |reply: &Response<'_>| {
        if let Response::MailboxData(MailboxDatum::Search(found)) = reply {
            uids.extend(found);
        }
    };
    wire.ask(&[Syntax(verb), Syntax("HEADER Message-ID"), Text(text)], keep).await?;
    Ok(uids)
}

async fn fetch(wire: &mut Session, uids: &[u32]) -> anyhow::Result<Vec<Message>> {
    let set = uids.iter().map(u32::to_string).collect::<Vec<_>>().join(",");
    let headers = format!("BODY.PEEK[HEADER.FIELDS (Message-ID From Sender {EFFECT_HEADER})]<0.{HEADER_BYTES}>");
    let mut messages = Vec::new();
    let keep = |reply: &Response<'_>| {
        if let Response::Fetch(_, attributes) = reply
            && messages.len() < uids.len()
        {
            messages.extend(fetched(attributes));
        }
    };
    wire.ask(&[Syntax(&format!("UID FETCH {set} (FLAGS {headers})"))], keep).await?;
    messages.into_iter().collect()
}

/// Nothing for a reply with no headers, which is news of another client's change.
fn fetched(attributes: &[AttributeValue<'_>]) -> Option<anyhow::Result<Message>> {
    let (mut headers, mut is_draft) = (None, None);
    for attribute in attributes {
        match attribute {
            AttributeValue::BodySection { data, .. } => headers = data.as_deref(),
            AttributeValue::Flags(flags) => is_draft = Some(flags.iter().any(|it| it.eq_ignore_ascii_case("\\Draft"))),
            _ => {}
        }
    }
    let headers = headers?;
    Some(is_draft.context("the server left out a message's flags").and_then(|is_draft| parse(headers, is_draft)))
}

fn parse(headers: &[u8], is_draft: bool) -> anyhow::Result<Message> {
    // What was cut off might be a second effect id.
    ensure!(headers.len() < HEADER_BYTES, "a message's headers are longer than {HEADER_BYTES} bytes");
    let (headers, _) = mailparse::parse_headers(headers).context("a message's headers cannot be read")?;
    let id = headers.get_first_header("Message-ID").map(unfolded).unwrap_or_default();
    let senders = ["From", "Sender"].iter().flat_map(|name| headers.get_all_headers(name));
    let senders = senders.filter_map(|header| mailparse::addrparse_header(header).ok());
    let senders = senders.flat_map(|list| list.into_inner()).flat_map(|sender| match sender {
        MailAddr::Single(one) => vec![one],
        MailAddr::Group(group) => group.addrs,
    });
    Ok(Message {
        id: bare(&id).into(),
        effect_ids: headers.get_all_headers(EFFECT_HEADER).into_iter().map(unfolded).collect(),
        senders: senders.map(|sender| sender.addr).collect(),
        is_draft,
    })
}

/// The value as it was written. An id has no encoded words, so none is decoded.
fn unfolded(header: &MailHeader<'_>) -> String {
    String::from_utf8_lossy(header.get_value_raw()).replace(['\r', '\n'], "").trim_matches([' ', '\t']).into()
}

/// Without its brackets, or the comment that some servers put after them.
fn bare(value: &str) -> &str {
    let parts = value.strip_prefix('<').and_then(|rest| rest.rsplit_once('>'));
    match parts.map(|(id, after)| (id, after.trim_start())) {
        Some((id, after)) if after.is_empty() || (after.starts_with('(') && after.ends_with(')')) => id,
        _ => value,
    }
}
