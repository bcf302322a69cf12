//! What a workspace can start from, and the archives that are refused.

use std::collections::BTreeSet;
use std::io::Read;

use belay_api::Reason;
use belay_api::authority::Role;
use belay_api::workspace::create_workspace_request::Kind;
use belay_api::workspace::*;
use belay_client::request_id;
use futures::{Stream, StreamExt, stream};
use tar::EntryType;
use tonic::Status;

use crate::support::deciding::scenarios;
use crate::support::platform::*;
use crate::support::sandbox::as_hold;
use crate::support::shelf::{Shelf, contents, sh};
use crate::support::{eventually, in_time};

/// Enough to fill a pack, and to push it out.
const LARGE: u64 = 24 << 20;
const PIECE: usize = 200_000;

fn named(name: &str) -> CreateWorkspaceRequest {
    CreateWorkspaceRequest { request_id: request_id(), kind: Some(Kind::StoredName(name.into())), ..Default::default() }
}

fn copy_of(workspace: &str, snapshot: &str, name: &str) -> CreateWorkspaceRequest {
    let source = SnapshotSource { workspace_id: workspace.into(), snapshot_id: snapshot.into() };
    CreateWorkspaceRequest { source: Some(source), ..named(name) }
}

fn pieces(request: CreateWorkspaceRequest, tar: &[u8]) -> impl Stream<Item = ImportWorkspaceRequest> + use<> {
    let first = ImportWorkspaceRequest { workspace: Some(request), tar: Vec::new() };
    let rest = tar.chunks(PIECE).map(|tar| ImportWorkspaceRequest { workspace: None, tar: tar.into() });
    stream::iter(Vec::from_iter([first].into_iter().chain(rest)))
}

async fn import(shelf: &Shelf, request: CreateWorkspaceRequest, tar: &[u8]) -> Result<ImportWorkspaceResponse, Status> {
    Ok(shelf.owner.workspaces().import_workspace(pieces(request, tar)).await?.into_inner())
}

/// A member's header, with none of the checks that the tar crate makes.
fn header(kind: EntryType, path: &str, link: &str, size: u64) -> Vec<u8> {
    let mut header = tar::Header::new_gnu();
    header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
    header.set_link_name_literal(link).unwrap();
    header.set_entry_type(kind);
    header.set_size(size);
    header.set_mode(0o644);
    header.set_cksum();
    header.as_bytes().into()
}

fn empty_file(path: &str) -> Vec<u8> {
    header(EntryType::Regular, path, "", 0)
}

/// The start of an archive.
fn large_member() -> Vec<u8> {
    let mut tar = header(EntryType::Regular, "large", "", LARGE);
    std::fs::File::open("/dev/urandom").unwrap().take(LARGE).read_to_end(&mut tar).unwrap();
    tar
}

/// Every workspace, repository, snapshot and attachment, and every path of the store.
async fn all_there_is(shelf: &Shelf) -> (i64, BTreeSet<String>) {
    let rows =
        "SELECT (SELECT count(*) FROM belay_workspace.workspaces) + (SELECT count(*) FROM belay_workspace.repositories)
        + (SELECT count(*) FROM belay_workspace.snapshots) + (SELECT count(*) FROM belay_workspace.attachments)";
    let paths = sh(&shelf.deployment.path(""), "find data/objects roots -mindepth 2 || true");
    (shelf.deployment.count(rows).await, paths.lines().map(String::from).collect())
}

#[tokio::test]
async fn a_workspace_starts_from_any_source_and_from_no_bad_archive() {
    scenarios!(Shelf::with("[workspace]\nmax_entries = 200\nmax_depth = 8\nmax_bytes = 30000000").await;
        an_archive_becomes_the_first_head,
        a_snapshot_becomes_a_workspace_of_its_own,
        a_directory_is_read_and_its_copy_has_no_repository,
        a_bad_archive_is_refused_at_once_and_leaves_nothing,
        nor_does_a_bad_attachment_or_checkpoint,
        nor_does_a_caller_who_goes_away_or_loses_the_name,
    );
}

async fn an_archive_becomes_the_first_head(shelf: &mut Shelf) {
    let path = shelf.directory("mkdir d; printf one > d/file; chmod 750 d/file; ln -s /nowhere link");
    let expected = contents(&path);
    sh(&path, "mkfifo pipe; touch a.log; tar -cf $PWD.tar .");
    let tar = std::fs::read(path.with_added_extension("tar")).unwrap();
    let request =
        CreateWorkspaceRequest { excludes: Some(Excludes { patterns: vec!["*.log".into()] }), ..named("tar") };
    let first = import(shelf, request.clone(), &tar).await.unwrap();
    let made = first.workspace.as_ref().unwrap();
    assert_eq!(Vec::from_iter(first.omissions.iter().map(|it| &*it.path)), [b"pipe"]);
    let listed = shelf.history(&made.id).await;
    assert_eq!(Vec::from_iter(listed.iter().map(|it| (it.origin(), it.head))), [(SnapshotOrigin::Source, true)]);

    let empty = shelf.create(named("empty")).await.unwrap();
    let before = all_there_is(shelf).await;
    assert_eq!(import(shelf, request.clone(), &tar).await.unwrap(), first);
    let reused = CreateWorkspaceRequest { request_id: request.request_id, ..named("another") };
    assert_eq!(refused(import(shelf, reused, &tar).await), Reason::RequestIdReused);
    for taken in ["tar", "empty"] {
        assert_eq!(refused(import(shelf, named(taken), &tar).await), Reason::NameTaken);
    }
    let kind = Some(Kind::Directory(path.as_os_str().as_encoded_bytes().into()));
    for bad in [CreateWorkspaceRequest { kind, ..named("") }, copy_of(&made.id, &made.head_snapshot_id, "both")] {
        assert_eq!(refused(import(shelf, bad, &tar).await), Reason::InvalidArgument);
    }
    assert_eq!(&shelf.create(named("tar")).await.unwrap(), made);
    assert_eq!(all_there_is(shelf).await, before);

    assert_eq!(shelf.run(&made.id, "true").await.contents, expected);
    assert!(empty.head_snapshot_id.is_empty() && shelf.run(&empty.id, "true").await.contents.is_empty());
}

async fn a_snapshot_becomes_a_workspace_of_its_own(shelf: &mut Shelf) {
    let source = shelf.stored().await;
    let old = shelf.run(&source, "seq 1000 > file; mkdir empty; ln -s file link").await;
    let newer = shelf.run(&source, "printf two > file").await;
    let request = copy_of(&source, &old.id, "copy");
    let copy = shelf.create(request.clone()).await.unwrap();
    assert_eq!(copy.head_snapshot_id, old.id);

    let admin = shelf.deployment.member("admin", Role::Admin).await;
    let privacy = Some(Privacy { private: true, grantees: vec!["owner".into()] });
    let hide = SetWorkspacePrivacyRequest { request_id: request_id(), workspace_id: source.clone(), privacy };
    shelf.owner.workspaces().set_workspace_privacy(hide).await.unwrap();
    let before = all_there_is(shelf).await;
    assert_eq!(shelf.create(request).await.unwrap(), copy);
    assert_eq!(refused(shelf.create(copy_of(&source, &newer.id, "copy")).await), Reason::NameTaken);
    assert_eq!(refused(shelf.create(copy_of(&copy.id, &newer.id, "other")).await), Reason::NotFound);
    assert_eq!(
        refused(admin.workspaces().create_workspace(copy_of(&source, &old.id, "other")).await),
        Reason::NotFound
    );
    assert_eq!(all_there_is(shelf).await, before);

    let (pack, _) = shelf.damage(&source, Vec::clear);
    let refusal = shelf.create(copy_of(&source, &old.id, "other")).await.unwrap_err();
    assert!(refusal.message().contains(&pack), "{refusal}");
    assert_eq!(all_there_is(shelf).await, before);
    assert_eq!(shelf.run(&copy.id, "true").await.contents, old.contents, "it has packs of its own");
}

async fn a_directory_is_read_and_its_copy_has_no_repository(shelf: &mut Shelf) {
    let path = shelf.directory("git init -q --template=; printf one > file; git add .; git commit -qm one");
    let workspace = shelf.platform.directory(&path).await.unwrap();
    assert_eq!(shelf.platform.directory(&path.join(".git/..")).await.unwrap(), workspace);
    let left = shelf.run(&workspace, "git cat-file -e HEAD:file; printf two >> file").await;
    let copy = shelf.create(copy_of(&workspace, &left.id, "of a directory")).await.unwrap();
    assert_eq!(shelf.platform.exported(&copy.id, &copy.head_snapshot_id).await, tree(&[("file", "onetwo")]));
}

async fn a_bad_archive_is_refused_at_once_and_leaves_nothing(shelf: &mut Shelf) {
    let (outside, large) = (shelf.directory("true"), large_member());
    let (before, outside) = (all_there_is(shelf).await, outside.to_str().unwrap());
    let defects = [
        (empty_file(&format!("{outside}/file")), Reason::InvalidArgument, "must be relative"),
        ([&large[..], &empty_file("a/../../file")].concat(), Reason::InvalidArgument, "must be relative"),
        (header(EntryType::Regular, "huge", "", 1 << 32), Reason::SourceRefused, "30000000 bytes"),
        ((0..=200).flat_map(|name| empty_file(&name.to_string())).collect(), Reason::SourceRefused, "200 entries"),
        (empty_file(&format!("{}file", "d/".repeat(12))), Reason::SourceRefused, "depth 8"),
    ];
    // The stream never ends, so the refusal cannot have waited for that.
    for (defect, reason, why) in defects {
        let more = stream::repeat(ImportWorkspaceRequest { workspace: None, tar: vec![0; PIECE] });
        let endless = pieces(named("bad"), &defect).chain(more);
        let status = in_time(why, shelf.owner.workspaces().import_workspace(endless)).await.unwrap_err();
        assert!(status.message().contains(why), "{why}: {status}");
        assert_eq!(refused(Err::<(), _>(status)), reason, "{why}");
        assert_eq!(all_there_is(shelf).await, before, "{why}");
    }
    let link = [header(EntryType::Symlink, "link", outside, 0), empty_file("link/file"), vec![0; 1024]].concat();
    for (tar, why) in
        [(&link[..], "is a link"), (&large, "cut short"), (&large[..700], "cut short"), (&[], "cut short")]
    {
        let status = import(shelf, named("bad"), tar).await.unwrap_err();
        assert!(status.code() == tonic::Code::InvalidArgument && status.message().contains(why), "{status}");
        assert_eq!(all_there_is(shelf).await, before);
    }
}

async fn nor_does_a_bad_attachment_or_checkpoint(shelf: &mut Shelf) {
    let workspace = shelf.stored().await;
    let (started, _sandbox) = shelf.working(&workspace, "true").await;
    let (before, large) = (all_there_is(shelf).await, large_member());
    let condemned = async || shelf.deployment.count("SELECT count(*) FROM belay_workspace.packs WHERE condemned").await;
    for (tar, packs) in [([empty_file("../file"), vec![0; 1024]].concat(), 0), (large, 2)] {
        let earlier = condemned().await;
        assert_eq!(refused(shelf.attach(&started.run.as_ref().unwrap().task_id, &tar).await), Reason::InvalidArgument);
        assert_eq!(all_there_is(shelf).await, before);

        let piece = |tar: &[u8]| UploadCheckpointRequest { tar: tar.into(), ..Default::default() };
        let mut pieces: Vec<_> = tar.chunks(PIECE).map(piece).collect();
        (pieces[0].request_id, pieces[0].run_id) = (request_id(), run_id(&started).into());
        let reply = as_hold(&shelf.platform, &started).workspaces().upload_checkpoint(stream::iter(pieces)).await;
        assert_eq!(refused(reply), Reason::InvalidArgument);
        assert_eq!(all_there_is(shelf).await, before);
        assert_eq!(condemned().await - earlier, packs, "the truncated ones must each have written a pack");
    }
    shelf.finish(&started).await;
}

async fn nor_does_a_caller_who_goes_away_or_loses_the_name(shelf: &mut Shelf) {
    let (before, good) = (all_there_is(shelf).await, &large_member());
    let has_a_pack = async || all_there_is(shelf).await.1.difference(&before.1).any(|path| path.contains("packs/"));
    let (leave, left) = tokio::sync::oneshot::channel::<()>();
    // A connection that breaks, as it does when the caller is killed.
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap()).parse().unwrap();
    let service = shelf.deployment.address("workspace").to_string().replace("http://", "");
    tokio::spawn(async move {
        let (mut near, mut far) =
            (listener.accept().await.unwrap().0, tokio::net::TcpStream::connect(service).await.unwrap());
        tokio::select! { _ = tokio::io::copy_bidirectional(&mut near, &mut far) => {} _ = left => {} }
    });
    let mut client = belay_client::Connection::new(&address, None).unwrap().workspace(&shelf.owner.token);
    let call = client.import_workspace(pieces(named("gone"), good).chain(stream::pending()));
    let (reply, ()) = tokio::join!(call, async {
        eventually("a pack", has_a_pack).await;
        drop(leave);
    });
    reply.unwrap_err();
    eventually("the clean-up", async || all_there_is(shelf).await == before).await;

    let (go_on, end) = tokio::sync::oneshot::channel::<()>();
    let end = stream::once(end).map(|_| ImportWorkspaceRequest { workspace: None, tar: vec![0; 1024] });
    let mut client = shelf.owner.workspaces();
    let (reply, winner) = tokio::join!(client.import_workspace(pieces(named("contested"), good).chain(end)), async {
        eventually("a pack", has_a_pack).await;
        let winner = shelf.create(named("contested")).await.unwrap();
        drop(go_on);
        winner
    });
    assert_eq!(refused(reply), Reason::NameTaken);
    assert_eq!(shelf.head(&winner.id).await, "");
    assert_eq!(all_there_is(shelf).await, (before.0 + 1, before.1.clone()));
}
