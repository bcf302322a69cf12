//! An attachment's files as changes.

use belay_api::authority::Role;
use belay_api::recovery::{DiffAttachmentRequest, DiffAttachmentResponse};
use belay_api::workspace::{CollectGarbageRequest, FileChange};
use belay_client::request_id;
use tonic::Status;

use super::lines::make_private;
use super::{abandoned, trail};
use crate::support::deciding::plain;
use crate::support::platform::{Platform, archive};
use crate::support::shelf::Shelf;

pub async fn diff(caller: &Platform, task: &str, attachment: &str) -> Result<DiffAttachmentResponse, Status> {
    let request = DiffAttachmentRequest { task_id: task.into(), attachment_id: attachment.into() };
    Ok(trail(caller).diff_attachment(request).await?.into_inner())
}

/// Each change as a letter for its kind, its path and its patch.
fn lines(reply: &DiffAttachmentResponse) -> Vec<String> {
    let line = |FileChange { path, old, new, patch, binary }: &FileChange| {
        let kind = match (old, new) {
            (None, _) => 'A',
            (_, None) => 'D',
            _ => 'M',
        };
        let patch = if *binary { "binary".into() } else { String::from_utf8_lossy(patch) };
        format!("{kind} {} {patch}", path.escape_ascii())
    };
    reply.changes.iter().map(line).collect()
}

pub async fn the_base_is_for_those_who_may_export_it_while_it_is_kept(shelf: &mut Shelf) {
    let workspace = shelf.stored().await;
    let base = "mkdir old src; echo was > src/edited; echo same > src/kept; echo gone > src/gone; echo a > old/a
                echo was > .env; echo file > swapped";
    shelf.run(&workspace, base).await;
    let script = r"rm -r old src/gone swapped; echo is > src/edited; echo hunter2 > .env; printf 'a\0' > image
                   mkdir swapped; ln -s /etc/passwd swapped/link";
    let attachment = abandoned(shelf, &workspace, script).await;
    let seen_by = async |caller: &Platform| {
        let reply = diff(caller, &attachment.task_id, &attachment.id).await.unwrap();
        assert!(!reply.cut);
        (reply.against_base, lines(&reply))
    };

    let link = "A swapped/link @@ -0,0 +1 @@\n+/etc/passwd\n\\ No newline at end of file\n";
    let compared = [
        "A image binary",
        "D old/a @@ -1 +0,0 @@\n-a\n",
        "M src/edited @@ -1 +1 @@\n-was\n+is\n",
        "D src/gone @@ -1 +0,0 @@\n-gone\n",
        "D swapped @@ -1 +0,0 @@\n-file\n",
        link,
    ];
    let compared = (true, compared.map(String::from).to_vec());
    let added = (false, ["A image binary", "A src/edited @@ -0,0 +1 @@\n+is\n", link].map(String::from).to_vec());
    assert_eq!(seen_by(&shelf.owner).await, compared);
    let operator = shelf.deployment.member("mona", Role::Operator).await;
    assert_eq!(seen_by(&operator).await, added);
    shelf.deployment.admin("owner").grant("mona", "runtime:manage", true).await.unwrap();
    make_private(&shelf.platform, &workspace, &["mona"]).await;
    assert_eq!(seen_by(&operator).await, compared);
    assert_eq!(seen_by(&shelf.owner).await, added);

    shelf.run(&workspace, "echo later > src/edited").await;
    assert_eq!(seen_by(&operator).await, compared, "the base is the run's, not the head");
    shelf.pass_hours(8 * 24).await;
    let collect = CollectGarbageRequest { request_id: request_id(), workspace_id: workspace, dry_run: false };
    operator.workspaces().collect_garbage(collect).await.unwrap();
    assert_eq!(seen_by(&operator).await, added);
}

pub async fn a_large_attachment_is_cut(shelf: &mut Shelf) {
    let task = shelf.platform.put("large", plain()).await.id;
    let shown = async |files: &[(&str, &str)]| {
        let attachment = shelf.attach(&task, &archive(files)).await.unwrap();
        let reply = diff(&shelf.owner, &task, &attachment.id).await.unwrap();
        assert!(!reply.against_base);
        (Vec::from_iter(reply.changes.into_iter().map(|change| String::from_utf8(change.path).unwrap())), reply.cut)
    };

    let names: Vec<_> = (0..201).map(|number| format!("many/{number:03}")).collect();
    let many: Vec<_> = names.iter().map(|name| (name.as_str(), "")).collect();
    assert_eq!(shown(&many[..200]).await, (names[..200].to_vec(), false));
    assert_eq!(shown(&many).await, (names[..200].to_vec(), true));

    let long = "word ".repeat(120_000);
    assert_eq!(shown(&[("a", &long), ("b", &long), ("c", "short")]).await, (vec!["a".into(), "c".into()], true));
}
