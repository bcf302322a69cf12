//! Which folders to read, and whether what is in them was sent. The server and the operator can vouch for a folder. A
//! connection only names one, so its word counts only where nothing speaks against it.

use anyhow::{Context, ensure};
use async_imap::imap_proto::{Capability, MailboxDatum, MailboxListData, NameAttribute, Response};

use crate::server::Session;
use crate::wire::Part;

/// Servers flag one or two, such as "Sent" and "Sent Messages".
const MOST_FLAGGED: usize = 8;
/// What folders of other mail are called on a server that flags none.
const NOT_SENT: [&str; 7] = ["inbox", "draft", "drafts", "outbox", "templates", "trash", "junk"];

pub struct Folder {
    pub name: String,
    /// In modified UTF-7.
    pub wire_name: String,
    pub holds_sent_mail: bool,
}

struct Listed {
    wire_name: String,
    purpose: Purpose,
}

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Sent,
    Other,
    Unstated,
}

/// The folder that the connection names, else the one that the settings name, else all that are flagged `\Sent`.
pub async fn to_read(wire: &mut Session, asked: Option<&str>, set: Option<&str>) -> anyhow::Result<Vec<Folder>> {
    let listed = list(wire).await.context("cannot list the folders")?;
    let flagged: Vec<_> = listed.iter().filter(|folder| folder.purpose == Purpose::Sent).collect();
    let Some(name) = asked.or(set) else {
        let remedy = "set sent_folder in the verifier's settings or in the connection's mailbox";
        ensure!(!flagged.is_empty(), "the server flags no folder as \\Sent; {remedy}");
        ensure!(flagged.len() <= MOST_FLAGGED, "the server flags {} folders as \\Sent; {remedy}", flagged.len());
        let folder = |name: &String| Folder { name: name.clone(), wire_name: name.clone(), holds_sent_mail: true };
        return Ok(flagged.iter().map(|it| folder(&it.wire_name)).collect());
    };
    let wire_name = if name.eq_ignore_ascii_case("INBOX") { "INBOX" } else { name };
    let wire_name = utf7_imap::encode_utf7_imap(wire_name.into());
    // Only the listed spelling is taken, as a server may open "drafts" or "Drafts/" and list only "Drafts".
    let folder = listed.iter().find(|folder| folder.wire_name == wire_name).with_context(|| {
        let whose = if asked.is_some() { "the connection's mailbox" } else { "the verifier's settings" };
        format!("there is no folder {name:?}, which is the sent_folder of {whose}")
    })?;
    let holds_sent_mail = Some(name) == set
        || folder.purpose == Purpose::Sent
        || (folder.purpose == Purpose::Unstated && flagged.is_empty());
    Ok(vec![Folder { name: name.into(), wire_name, holds_sent_mail }])
}

async fn list(wire: &mut Session) -> anyhow::Result<Vec<Listed>> {
    let mut offered = Vec::new();
    let note = |reply: &Response<'_>| {
        if let Response::Capabilities(all) = reply {
            offered.extend(all.iter().filter_map(|capability| match capability {
                Capability::Atom(name) => Some(name.to_ascii_uppercase()),
                _ => None,
            }));
        }
    };
    wire.ask(&[Part::Syntax("CAPABILITY")], note).await?;
    // Some servers show the flags only when asked, and others refuse the question.
    let may_ask = ["SPECIAL-USE", "LIST-EXTENDED"].iter().all(|needed| offered.iter().any(|name| name == needed));
    let command = if may_ask { r#"LIST "" "*" RETURN (SPECIAL-USE)"# } else { r#"LIST "" "*""# };

    let mut folders = Vec::new();
    let keep = |reply: &Response<'_>| {
        if let Response::MailboxData(MailboxDatum::List(folder)) = reply
            && !folder.name_attributes.iter().any(cannot_be_opened)
        {
            folders.push(Listed { wire_name: unescaped(&folder.name), purpose: purpose(folder) });
        }
    };
    wire.ask(&[Part::Syntax(command)], keep).await?;
    Ok(folders)
}

fn cannot_be_opened(attribute: &NameAttribute<'_>) -> bool {
    matches!(attribute, NameAttribute::NoSelect)
        || matches!(attribute, NameAttribute::Extension(name) if name.eq_ignore_ascii_case("\\NonExistent"))
}

fn purpose(folder: &MailboxListData<'_>) -> Purpose {
    use NameAttribute::{All, Archive, Drafts, Flagged, Junk, Sent, Trash};
    let flags = &folder.name_attributes;
    let last = folder.name.rsplit(['/', '.']).next().unwrap_or_default();
    if flags.contains(&Sent) && !flags.contains(&Drafts) {
        Purpose::Sent
    } else if flags.iter().any(|flag| matches!(flag, All | Archive | Drafts | Flagged | Junk | Trash))
        || NOT_SENT.iter().any(|name| name.eq_ignore_ascii_case(last))
    {
        Purpose::Other
    } else {
        Purpose::Unstated
    }
}

/// The parser leaves a quoted name's escapes in. A name that is not validly escaped came as a literal, and has none.
fn unescaped(name: &str) -> String {
    let (mut plain, mut characters) = (String::new(), name.chars());
    while let Some(character) = characters.next() {
        match if character == '\\' { characters.next().filter(|it| matches!(it, '"' | '\\')) } else { Some(character) }
        {
            Some(meant) if character != '"' => plain.push(meant),
            _ => return name.into(),
        }
    }
    plain
}
