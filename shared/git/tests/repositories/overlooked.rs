//! Work that no ref and no working tree leads to once a run is over.

use crate::layouts::SUPERPROJECT;
use crate::scene::Scene;
use crate::work::{MAIN, SETTINGS, STAGED};

const PRUNE: &str = "rm -rf ../../caches; git reflog expire --expire=now --all; git gc -q --prune=now";
const FORMER_INDEX: &str = "Kept: what was staged before the run is kept on refs/belay/rescue/r1/former-index";

#[test]
fn the_commits_of_an_operation_that_the_run_discards_are_kept() {
    let scene = Scene::new(
        "start; diverge; git switch -q --detach side; git branch -qD side; echo dirty > b
        fails git rebase --autostash main",
    );
    let said = [
        "Returned: HEAD is on branch main",
        "Kept: the autostash of the rebase that the run ended is kept on refs/belay/rescue/r1/former-autostash",
        "Kept: the orig-head of the rebase that the run ended is kept on refs/belay/rescue/r1/former-orig-head",
    ];
    scene.run("rm -rf .git/rebase-merge; git checkout -qf main", &said).on_host(&format!(
        "{PRUNE}; git stash apply -q refs/belay/rescue/r1/former-autostash; is dirty cat b
        is s subject refs/belay/rescue/r1/former-orig-head"
    ));
}

#[test]
fn a_staged_version_that_the_run_discards_is_kept() {
    for (script, said) in [("git reset -q --hard", &[FORMER_INDEX][..]), ("git commit -qam c", &[MAIN, FORMER_INDEX])] {
        let scene = Scene::new("start; echo staged > a; git add a; echo edited > a");
        scene.run(script, said).on_host(&format!("{PRUNE}; is staged git show refs/belay/rescue/r1/former-index:a"));
    }
}

#[test]
fn staged_work_that_a_commit_or_a_stash_has_needs_no_ref() {
    let staged = "start; echo staged > a; git add a";
    for (setup, script, said) in [
        (staged, "git commit -qm staged; commit a newer", &[MAIN][..]),
        (staged, "git stash -q", &["Returned: the stash"]),
        ("start; diverge; fails git merge side", "git status; git merge --abort", &[]),
    ] {
        Scene::new(setup).run(script, said).on_host("is '' git for-each-ref refs/belay");
    }
}

#[test]
fn staged_work_outlives_a_commit_whose_editor_was_open_throughout() {
    // As `git commit -a` does: the next index waits in the lock, and then takes the place of the index.
    let scene = Scene::new("start; cp .git/index .git/index.lock");
    let said = [STAGED, "Kept: an index.lock from before the run is still there"];
    scene.run("echo g > g; git add g; rm g", &said);
    scene.on_host(&format!("mv .git/index.lock .git/index; {PRUNE}; is g git show refs/belay/rescue/r1/index:g"));
}

#[test]
fn the_commits_of_a_submodule_that_the_run_removes_come_back() {
    for remove in ["git submodule -q deinit -f moved", "git rm -q moved; git commit -qm gone"] {
        let scene = Scene::new(&format!("{SUPERPROJECT}; git mv lib moved; git commit -qm moved"));
        let script = format!("(cd moved; commit e); git commit -qam bump; git tag bump; {remove}");
        let run = scene.start(&script);
        let said = run.bring_back(&run.copy_back());
        scene
            .on_host("is e git -C moved log -1 --format=%s $(git rev-parse bump:moved); is e git -C moved show main:e");
        assert!(said.iter().any(|it| it.repository.ends_with("moved") && it.text.starts_with("branch main came back")));
    }
}

#[test]
fn a_submodule_that_the_run_adds_and_removes_is_stranded_if_it_has_commits() {
    let stranded = "Stranded: the submodule \"deps/lib\" did not come back";
    for (work, said) in [("commit e", &[MAIN, SETTINGS, stranded][..]), ("true", &[MAIN, SETTINGS])] {
        let script = format!(
            "git submodule -q add $UP/lib deps/lib; (cd deps/lib; {work}); git commit -qam lib; git rm -qf deps/lib
            git commit -qm gone"
        );
        Scene::new("upstream lib; start").run(&script, said);
    }
}

#[test]
fn detached_commits_in_a_worktree_outside_the_tree_are_rescued() {
    let scene = Scene::new("start");
    let script = "git worktree add -q --detach ../idle HEAD~; git worktree add -q --detach ../out; cd ../out; commit c";
    let said = "Rescued: the detached HEAD of the worktree \"out\" is kept on refs/belay/rescue/r1/worktree-1";
    scene.run(script, &[said]).on_host(&format!("{PRUNE}; is c git show refs/belay/rescue/r1/worktree-1:c"));
}

#[test]
fn a_change_to_config_or_hooks_is_named() {
    let scene = Scene::new("start");
    scene.run("git remote add origin https://example.com/x", &[SETTINGS]);
    scene.run("ln -s ../../a .git/hooks/pre-commit", &[SETTINGS]);
    scene.on_host("is '' git remote; test ! -L .git/hooks/pre-commit");
}
