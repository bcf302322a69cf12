//! Restores, and what a sandbox is given and gives back: repositories, excluded paths, and nothing that is damaged.

use std::fs;
use std::path::Path;

use belay_api::Reason;
use belay_api::recovery::{Ending, SaveState, Started, WaitReason};
use belay_api::workspace::create_workspace_request::Kind;
use belay_api::workspace::*;
use belay_client::request_id;

use crate::support::machine::files;
use crate::support::platform::*;
use crate::support::sandbox::{Sandbox, fill};
use crate::support::shelf::{Shelf, contents, sh};

const PROJECT: &str = "git init -qb main; printf one > file; git add .; git commit -qm one
    mkdir cache; printf host > cache/data";

fn directory(path: &Path) -> Kind {
    Kind::Directory(path.as_os_str().as_encoded_bytes().into())
}

async fn excluding(shelf: &Shelf, kind: Kind, pattern: &str) -> String {
    let (kind, excludes) = (Some(kind), Some(Excludes { patterns: vec![pattern.into()] }));
    let request = CreateWorkspaceRequest { request_id: request_id(), kind, excludes, ..Default::default() };
    shelf.create(request).await.unwrap().id
}

/// Ends a run that could not start, and waits until its hold is free.
async fn give_up(shelf: &Shelf, started: &Started) {
    let task = shelf.platform.finish(started, failure(Ending::Configuration)).await.task_id;
    shelf.platform.until(&task, |task| save(task).state() == SaveState::Complete).await;
}

pub async fn a_restore_waits_for_the_hold_and_can_be_undone(shelf: &mut Shelf) {
    let workspace = shelf.stored().await;
    let old = shelf.run(&workspace, "printf one > file; chmod 600 file; ln -s file link").await;
    let (running, sandbox) = shelf.working(&workspace, "printf two > file; rm link; touch new").await;
    let task = shelf.task(&workspace).await;
    assert_eq!(shelf.platform.queue(&task).await.reason(), WaitReason::Workspace);
    let (newer_files, newer) = (contents(&sandbox.root), shelf.finish(&running).await.snapshot_id);

    shelf.platform.until(&task, is_offered).await;
    let restoring = shelf.platform.start(&task).await;
    shelf.stage_restore(&restoring, &old.id).await.unwrap();
    assert_eq!(shelf.head(&workspace).await, newer);
    let changes = shelf.finish(&restoring).await.changes;
    assert_eq!(changes, Some(Changes { added: 1, modified: 1, deleted: 1, ..Changes::default() }));
    let undo = shelf.history(&workspace).await.remove(0).base_snapshot_id;
    assert_eq!(shelf.run(&workspace, "true").await.contents, old.contents);

    shelf.restore(&workspace, &undo).await;
    assert_eq!(shelf.head(&workspace).await, newer);
    assert_eq!(shelf.run(&workspace, "true").await.contents, newer_files);
}

pub async fn a_restore_of_a_directory_leaves_git_and_excluded_paths_alone(shelf: &mut Shelf) {
    let path = shelf.directory(PROJECT);
    let workspace = excluding(shelf, directory(&path), "/cache").await;
    shelf.run(&workspace, "printf two > file; printf run > added; git add file added; git commit -qm two").await;
    let before_the_run = shelf.history(&workspace).await.remove(0).base_snapshot_id;
    sh(&path, "printf later > cache/data; printf host > unsaved");
    let (git, newest) = (contents(&path.join(".git")), contents(&path));

    let task = shelf.task(&workspace).await;
    let holder = shelf.start(&workspace).await;
    assert_eq!(shelf.platform.queue(&task).await.reason(), WaitReason::Workspace);
    give_up(shelf, &holder).await;
    shelf.platform.until(&task, is_offered).await;
    let restoring = shelf.platform.start(&task).await;
    shelf.stage_restore(&restoring, &before_the_run).await.unwrap();
    assert_eq!(shelf.finish(&restoring).await.changes.unwrap().conflicts, 0);
    assert_eq!(sh(&path, "ls; cat file cache/data"), "cache\nfile\nonelater");
    assert!(contents(&path.join(".git")) == git);

    shelf.restore(&workspace, &shelf.history(&workspace).await[0].base_snapshot_id).await;
    assert!(contents(&path) == newest, "{}", sh(&path, "ls -AR . | head -30"));
}

pub async fn another_workspaces_snapshot_is_refused(shelf: &mut Shelf) {
    let foreign = shelf.run(&shelf.stored().await, "touch foreign").await.id;
    let path = shelf.directory("true");
    for workspace in [shelf.stored().await, shelf.platform.directory(&path).await.unwrap()] {
        shelf.run(&workspace, "printf own > own").await;
        let (history, started) = (shelf.history(&workspace).await, shelf.start(&workspace).await);
        assert_eq!(refused(shelf.stage_restore(&started, &foreign).await), Reason::NotFound);
        assert_eq!(refused(shelf.stage_restore(&started, "HEAD").await), Reason::InvalidArgument);
        give_up(shelf, &started).await;
        assert_eq!(shelf.history(&workspace).await, history);
    }
    assert_eq!(files(&path), tree(&[("own", "own")]));
}

pub async fn a_hold_keeps_the_exclude_list_that_it_was_taken_with(shelf: &mut Shelf) {
    let kind = Kind::StoredName(request_id());
    let workspace = excluding(shelf, kind.clone(), "*.old").await;
    let started = shelf.start(&workspace).await;
    assert_eq!(excluding(shelf, kind, "*.new").await, workspace);
    let sandbox = Sandbox::ready(&shelf.platform, &started).await;
    sh(&sandbox.root, "touch a.old a.new a.log; printf '*.log' > .belayignore");
    let names = async |id: &str| Vec::from_iter(shelf.platform.exported(&workspace, id).await.into_keys());
    assert_eq!(names(&shelf.finish(&started).await.snapshot_id).await, [".belayignore", "a.log", "a.new"]);

    let request = GetHoldRequest { run_id: run_id(&started).into(), ..Default::default() };
    let listed = shelf.owner.workspaces().get_hold(request).await.unwrap().into_inner().exceptions;
    assert_eq!(
        Vec::from_iter(listed.iter().map(|it| (&*it.path, it.kind()))),
        [(&b"a.old"[..], ExceptionKind::Excluded)]
    );

    let next = shelf.run(&workspace, "rm a.*; touch b.old b.new b.log; rm .belayignore").await;
    assert_eq!(names(&next.id).await, ["b.old"]);
}

pub async fn an_external_sandbox_has_a_whole_repository_and_the_excluded_paths(shelf: &mut Shelf) {
    let path =
        shelf.directory(&format!("{PROJECT}; git config user.name Host; git config user.email host@example.com"));
    let workspace = excluding(shelf, directory(&path), "/cache").await;
    for text in ["two", "three"] {
        let run = shelf.provider.start(&shelf.platform, &shelf.task(&workspace).await).await;
        run.sh("test ! -s .git/objects/info/alternates && git fsck --strict && test $(cat cache/data) = host").await;
        run.sh(&format!("printf {text} | tee file cache/data cache/new && git commit -qm {text} file")).await;
        let save = shelf.finish(&run.started).await;
        assert_eq!(save.changes, Some(Changes { modified: 1, ..Changes::default() }));
        let saved = shelf.export(&workspace, &save.snapshot_id).await.unwrap();
        assert!(!saved.keys().any(|path| path.starts_with("cache")), "{:?}", saved.keys());
    }
    assert_eq!(
        sh(&path, "git fsck --strict --no-dangling; git log --format='%s %an'"),
        "three Host\ntwo Host\none Test"
    );
    assert_eq!(sh(&path, "git status -s; cat file cache/*"), "?? cache/\nthreehost");
}

pub async fn a_damaged_pack_is_named_and_never_read_as_good_data(shelf: &mut Shelf) {
    let damages: [fn(&mut Vec<u8>); 2] = [|pack| pack[30_000] ^= 1, |pack| pack.truncate(50_000)];
    for (damage, is_stored) in damages.into_iter().flat_map(|damage| [(damage, true), (damage, false)]) {
        let path = shelf.directory("true");
        let workspace = if is_stored { shelf.stored().await } else { shelf.platform.directory(&path).await.unwrap() };
        let old = shelf.run(&workspace, "head -c 100000 /dev/urandom > data").await;
        let newer = shelf.run(&workspace, "printf newer > data").await;
        let (pack, good) = shelf.damage(&workspace, damage);
        let names_it = |text: String| assert!(text.contains(&format!("pack {pack} is damaged")), "{text}");
        names_it(shelf.export(&workspace, &old.id).await.unwrap_err().message().into());

        let restoring = shelf.start(&workspace).await;
        names_it(shelf.stage_restore(&restoring, &old.id).await.expect_err("a restore took it").message().into());
        give_up(shelf, &restoring).await;
        assert_eq!(shelf.run(&workspace, "true").await.contents, newer.contents);
        if !is_stored {
            continue;
        }

        fs::write(shelf.pack_directory(&workspace).join(&pack), good).unwrap();
        shelf.restore(&workspace, &old.id).await;
        shelf.damage(&workspace, damage);
        let (started, mut sandbox) = (shelf.start(&workspace).await, Sandbox::spawn().await);
        sandbox.register(&shelf.platform, &started).await.unwrap();
        names_it(fill(&shelf.platform, &started).await.unwrap_err().message().into());
        give_up(shelf, &started).await;
        assert_eq!(shelf.head(&workspace).await, old.id);
    }
}
