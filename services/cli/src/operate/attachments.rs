//! `belay attachments`. Unpacking never replaces a file.

use std::io::{self, Seek, Write};
use std::path::Path;

use anyhow::{Context, ensure};
use belay_api::Refusal;
use belay_api::recovery::{ListAttachmentsRequest, ListAttachmentsResponse, ReadAttachmentRequest};
use belay_api::workspace::Attachment;
use indicatif::HumanBytes;

use crate::output::{self, quoted, relative, say, show, words};
use crate::run::narrate;
use crate::session::Session;

pub async fn attachments(task: &str, extract: Option<&Path>, json: bool) -> anyhow::Result<()> {
    let session = Session::open().await?;
    let attachments = list(&session, task).await?;
    if let Some(directory) = extract {
        for (age, attachment) in attachments.iter().rev().enumerate() {
            let own = directory.join(&attachment.id);
            let place = if age == 0 && is_free(directory) { directory.to_owned() } else { own };
            unpack(&session, attachment, &place).await.with_context(|| format!("cannot unpack into {place:?}"))?;
            say!("unpacked {} into {place:?}", attachment.id);
        }
    }
    if json {
        output::show_json(&output::json(&ListAttachmentsResponse { attachments, ..Default::default() })?);
        return Ok(());
    }
    if attachments.is_empty() {
        show!("Task {} has no attachments.", quoted(task));
    }
    for attachment in &attachments {
        let kind = words(attachment.kind().as_str_name(), "ATTACHMENT_KIND_");
        let made = attachment.create_time.map(relative).unwrap_or_default();
        show!("{}  {kind}, {}, {made}", attachment.id, HumanBytes(attachment.bytes));
        attachment.exceptions.iter().for_each(|exception| show!("  {}", narrate::exception(exception)));
    }
    Ok(())
}

async fn list(session: &Session, task: &str) -> anyhow::Result<Vec<Attachment>> {
    let (mut all, mut page_token) = (Vec::new(), String::new());
    loop {
        let request = ListAttachmentsRequest { task_id: task.into(), page_size: 10, page_token };
        let page = session.call(request, async |request| session.as_person().list_attachments(request).await).await?;
        all.extend(page.attachments);
        page_token = page.next_page_token;
        if page_token.is_empty() {
            return Ok(all);
        }
    }
}

fn is_free(directory: &Path) -> bool {
    std::fs::read_dir(directory)
        .map_or_else(|error| error.kind() == io::ErrorKind::NotFound, |mut entries| entries.next().is_none())
}

async fn unpack(session: &Session, attachment: &Attachment, place: &Path) -> anyhow::Result<()> {
    ensure!(is_free(place), "it is not an empty directory; name another with --extract");
    std::fs::create_dir_all(place)?;
    // The whole archive arrives first, so that a cut connection leaves no half of a file.
    let mut archive = tempfile::tempfile_in(place)?;
    let request = ReadAttachmentRequest { task_id: attachment.task_id.clone(), attachment_id: attachment.id.clone() };
    let mut pieces = session.call(request, async |request| session.as_person().read_attachment(request).await).await?;
    while let Some(piece) = pieces.message().await.map_err(Refusal::from)? {
        archive.write_all(&piece.tar)?;
    }
    archive.rewind()?;
    Ok(tar::Archive::new(io::BufReader::new(archive)).unpack(place)?)
}
