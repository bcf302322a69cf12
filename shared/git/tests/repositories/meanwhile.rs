//! The host is used during a run. Neither side's work is lost.

use crate::scene::Scene;
use crate::work::MAIN;

/// The run commits on main, and for the reason `why` the host's repository must stay as it is.
#[track_caller]
fn assert_rescued(meanwhile: &str, why: &str) -> Scene {
    let scene = Scene::new("start");
    let run = scene.start("commit theirs");
    scene.on_host(meanwhile);
    let changed = run.copy_back();
    let before = scene.facts();
    let said = format!("Rescued: branch main is kept on refs/belay/rescue/r1/heads/main, as {why}");
    crate::scene::assert_said(&run.bring_back(&changed), &[&said]);
    assert_eq!(scene.facts(), before);
    scene.on_host("is theirs git show refs/belay/rescue/r1/heads/main:theirs; is theirs cat theirs");
    scene
}

#[test]
fn a_host_that_commits_keeps_its_branch() {
    assert_rescued("commit ours", "the host committed meanwhile");
    assert_rescued("git reset -q --soft HEAD~", "the host committed meanwhile");
}

#[test]
fn a_host_that_stages_keeps_its_index() {
    assert_rescued("echo ours > a; git add a; echo more > a", "the host staged changes meanwhile");
}

#[test]
fn a_host_that_switches_or_deletes_the_branch_stays_where_it_is() {
    assert_rescued("git switch -qc other", "the host switched branch meanwhile");
    assert_rescued("git branch -m renamed", "the host switched branch meanwhile");
}

#[test]
fn a_host_that_begins_an_operation_keeps_it() {
    assert_rescued("git bisect start", "the host began or ended a merge or rebase meanwhile");
}

#[test]
fn a_live_index_lock_is_respected() {
    assert_rescued("touch .git/index.lock", "the host's index is locked").on_host("test -e .git/index.lock");
}

#[test]
fn a_locked_branch_is_respected() {
    assert_rescued("touch .git/refs/heads/main.lock", "the host's refs are locked or keep changing");
}

#[test]
fn an_index_lock_from_before_the_run_stops_neither_the_run_nor_its_return() {
    let scene = Scene::new("start; echo half > .git/index.lock");
    scene
        .run("commit c", &[MAIN, "Kept: an index.lock from before the run is still there"])
        .on_host("is c subject main; is '' git status --porcelain; is half cat .git/index.lock");
}

#[test]
fn the_locks_of_a_killed_run_do_not_come_back() {
    let scene = Scene::new("start");
    scene
        .run("commit c; touch .git/index.lock .git/HEAD.lock .git/refs/heads/main.lock .git/packed-refs.lock", &[MAIN]);
    scene.on_host("is '' find .git -name '*.lock'; is '' git status --porcelain; commit d");
}

#[test]
fn work_on_other_branches_and_stashes_is_merged() {
    let scene = Scene::new("start; git branch gone; git branch moved; git branch quiet");
    let run = scene.start(
        "for it in gone moved quiet; do git switch -q $it; commit $it; done; git switch -q main
        echo 1 >> a; git stash -qm theirs",
    );
    scene.on_host(
        "git branch -qD gone; git switch -q moved; commit ours; git switch -q main; commit c; echo 2 >> a
        git stash -qm ours",
    );
    run.ends(&[
        "Rescued: branch gone is kept on refs/belay/rescue/r1/heads/gone, as the host deleted it meanwhile",
        "Rescued: branch moved is kept on refs/belay/rescue/r1/heads/moved, as the host moved it meanwhile",
        "Returned: branch quiet came back",
        "Returned: the stash \"On main: theirs\" came back",
    ]);
    scene.on_host(
        "is ours subject moved; is quiet subject quiet; is c subject HEAD
        is 'On main: theirs\nOn main: ours' git stash list --format=%gs; facts",
    );
}

#[test]
fn a_branch_that_the_host_took_up_meanwhile_does_not_move_under_it() {
    for take_up in ["git switch -q side", "fails git rebase main side"] {
        let scene = Scene::new("start; diverge");
        let run = scene.start("git switch -q side; commit c; git switch -q main");
        scene.on_host(take_up);
        run.ends(&[
            "Rescued: branch side is kept on refs/belay/rescue/r1/heads/side, as the host switched to it meanwhile",
        ]);
        scene.on_host("is s subject side");
    }
}

#[test]
fn a_host_that_repacks_and_prunes_still_gets_whole_histories() {
    let scene = Scene::new("start; git switch -qc old; commit pruned; git switch -q main");
    let run = scene.start("git merge -q old; commit c");
    scene.on_host(
        "id=$(git rev-parse old); git branch -qD old; git reflog expire --expire=now --all
        git gc -q --prune=now; fails git cat-file -e $id",
    );
    run.ends(&[MAIN]);
    scene.on_host("rm -r ../../caches; is pruned subject main~; is '' git status --porcelain; facts");
}

#[test]
fn a_repository_that_the_host_removes_or_makes_is_left_so() {
    let scene = Scene::new("start");
    let run = scene.start("commit c");
    scene.on_host("rm -rf .git");
    run.ends(&["Stranded: the repository did not come back: the host removed its repository meanwhile"]);

    let run = scene.start("git init -q; commit theirs");
    scene.on_host("git init -q; commit ours");
    run.ends(&[
        "Rescued: branch main is kept on refs/belay/rescue/r2/heads/main, as the host committed meanwhile",
        "Kept: HEAD stays",
    ]);
    scene.on_host("is ours subject HEAD; facts");
}
