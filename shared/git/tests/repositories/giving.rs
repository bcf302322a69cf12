//! What giving costs, what it refuses, and whose files Belay leaves.

use belay_git::{Gift, Objects};
use belay_snapshot::Progress;

use crate::scene::{Scene, options};
use crate::work::{BUSY, BUSY_SAID, MAIN};

#[test]
fn an_unchanged_repository_gives_the_same_snapshot() {
    let mut scene =
        Scene::new(&format!("start; git gc -q; git config core.splitIndex true; {BUSY}; touch .git/index.lock"));
    for objects in [Objects::Borrowed, Objects::Included] {
        scene.objects = objects;
        let first = scene.read_base();
        scene.on_host("git ls-files");
        assert_eq!(scene.read_base(), first);
        scene.on_host(&format!("git tag {objects:?}"));
        assert_ne!(scene.read_base(), first);
    }
}

#[test]
fn a_second_gift_copies_only_new_object_files() {
    let scene = Scene::new("start; git gc -q; commit loose");
    let cached = || scene.on_host("find ../../caches -type f -printf '%p %i %C@\n'");
    scene.read_base();
    let first = cached();
    scene.on_host("commit new");
    scene.read_base();
    let second = cached();
    assert!(first.lines().all(|file| second.contains(file)));
    assert_eq!((first.lines().count(), second.lines().count()), (5, 8));

    scene.on_host("git gc -q");
    scene.read_base();
    assert_eq!(cached().lines().count(), 2, "what the host has dropped goes");
    scene.on_host("is '' find ../../caches -type f -links +1; rm -rf .git");
    scene.read_base();
    assert_eq!(cached(), "");
}

#[test]
fn the_hosts_hooks_work_in_the_sandbox_through_a_linked_directory_too() {
    let hook = "mkdir scripts; printf '#!/bin/sh\\ntouch ../hooked\\n' > scripts/pre-commit; chmod +x scripts/*";
    for link in ["ln -s ../../scripts/pre-commit .git/hooks", "rm -r .git/hooks; ln -s ../scripts .git/hooks"] {
        Scene::new(&format!("start; {hook}; {link}")).run("commit c; test -e ../hooked", &[MAIN]);
    }
}

#[test]
fn what_cannot_be_given_is_refused_with_the_reason() {
    let scene = Scene::new(
        "mkdir -p apart future junk/.git; (cd apart; start --separate-git-dir=../../outside)
        cd future; start; git config core.repositoryformatversion 1; git config extensions.future true",
    );
    let (progress, caches) = (Progress::default(), scene.root.join("caches"));
    let gift = Gift {
        caches: &caches,
        objects: Objects::Borrowed,
        roots: std::slice::from_ref(&scene.host),
        options: &options(&progress),
    };
    let give = |name| belay_git::give(&scene.host.join(name), &scene.root.join("given"), &gift);
    assert_eq!(give("junk").unwrap(), None);
    for (name, reason) in [("apart", "`directory_roots`"), ("future", "extensions.future")] {
        let error = give(name).unwrap_err();
        assert!(error.to_string().contains(reason) && !error.is_transient(), "{error}");
    }
    assert!(!caches.exists() && !scene.root.join("given").exists());
}

/// Anyone but root can only write as themselves, which must hold too.
#[test]
fn another_users_repository_stays_theirs() {
    let scene = Scene::new("start; chmod 755 ../..; if [ $(id -u) = 0 ]; then chown -R 4321:4321 ..; fi");
    let theirs = "is '' find .. ! -uid $(stat -c %u ..) -o ! -gid $(stat -c %g ..)";
    scene.run(BUSY, &BUSY_SAID).on_host(theirs);
    let run = scene.start(
        "git commit -qm staged; git commit -qam all; git worktree add -q wt -b linked; git clone -q . copy
        git branch -f main; git switch -q main; diverge; fails git rebase side",
    );
    let outcomes = run.bring_back(&run.copy_back());
    assert!(outcomes.iter().all(|it| it.fate == belay_git::Fate::Returned), "{outcomes:#?}");
    scene.on_host(&format!("test -d .git/rebase-merge -a -f wt/.git -a -d copy/.git; {theirs}"));

    let worktree = belay_git::Worktree {
        repository: scene.host.clone(),
        directory: scene.root.join("host/trees/task"),
        base_ref: "main".into(),
        branch: "task".into(),
    };
    worktree.ensure(true).unwrap().unwrap();
    scene.on_host("echo dirty > ../trees/task/a");
    worktree.quarantine().unwrap().unwrap();
    scene.on_host(theirs);
}
