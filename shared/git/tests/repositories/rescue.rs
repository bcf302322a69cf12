//! What a run rewrites, deletes or breaks. The host keeps its own.

use crate::scene::Scene;
use crate::work::{MAIN, REBASING};

const NOT_FORWARD: &str =
    "Rescued: branch main is kept on refs/belay/rescue/r1/heads/main, as that is not a fast-forward";
const STRANDED: &str = "Stranded: the repository did not come back: ";

#[test]
fn an_amended_commit_and_the_work_staged_on_it_are_rescued() {
    let scene = Scene::new("start");
    let said =
        [NOT_FORWARD, "Rescued: staged work is kept on refs/belay/rescue/r1/index, as that is not a fast-forward"];
    scene.run("echo new > b; git commit -qa --amend -m amended; echo staged > s; git add s; rm s", &said);
    scene.on_host(
        "is b subject main; is amended subject refs/belay/rescue/r1/heads/main
        is staged git show refs/belay/rescue/r1/index:s; is ' M b' git status --porcelain; facts",
    );
}

#[test]
fn a_reset_and_a_moved_tag_are_rescued() {
    let scene = Scene::new("start; git tag -am one v1");
    let tag = "Rescued: tag v1 is kept on refs/belay/rescue/r1/tags/v1, as the host has another by that name";
    scene.run("git reset -q --hard HEAD~; git tag -fam two v1", &[NOT_FORWARD, tag]);
    scene.on_host(
        "is b subject main; is b subject v1; is a subject refs/belay/rescue/r1/tags/v1
        is ' D b' git status --porcelain; facts",
    );
}

#[test]
fn a_rebase_that_a_second_run_ends_leaves_the_branch_and_detaches_the_host_at_the_result() {
    let scene = Scene::new("start; diverge; git switch -q side");
    scene.run("fails git rebase main", &REBASING);
    let said = [
        "Rescued: branch side is kept on refs/belay/rescue/r2/heads/side, as that is not",
        "Returned: HEAD is detached at ",
    ];
    scene.run("echo both > a; git add a; git rebase --continue", &said);
    scene.on_host(
        "is b subject side~2; is ours subject HEAD~2; is '' git status --porcelain; fails git rebase --abort; facts",
    );
}

#[test]
fn an_operation_that_would_run_a_program_is_rescued() {
    let why = "as its operation in progress would run commands on the host";
    let said = [
        format!("Rescued: the rebase in progress is kept on refs/belay/rescue/r1/HEAD, {why}"),
        format!("Rescued: its autostash is kept on refs/belay/rescue/r1/autostash, {why}"),
        format!("Rescued: staged work is kept on refs/belay/rescue/r1/index, {why}"),
    ];
    for rebase in [
        "fails git rebase --exec \"touch $RAN\" main",
        "fails git rebase main; echo planted > .git/rebase-merge/strategy",
        "fails git rebase --apply main; echo \" '--build-fake-ancestor=$RAN'\" > .git/rebase-apply/apply-opt",
    ] {
        let scene = Scene::new("start; diverge; git switch -q side; git config rebase.autostash true");
        scene.run(&format!("echo dirty > b; {rebase}"), &said.each_ref().map(String::as_str));
        scene.on_host(
            "is side git branch --show-current; is '' find .git -name 'rebase-*' -type d
        is dirty git show refs/belay/rescue/r1/autostash:b; facts",
        );
    }
}

#[test]
fn deleted_refs_and_dropped_stashes_stay() {
    let scene = Scene::new("start; git branch old; git tag v1; echo 1 >> a; git stash -qm mine");
    let said = [
        "Kept: branch old and 1 more stay, though the run deleted them",
        "Kept: the stash \"On main: mine\" stays, though the run dropped it",
    ];
    let before = scene.facts();
    scene.run("git branch -qD old; git tag -d v1; git stash drop -q", &said);
    assert_eq!(scene.facts(), before);
}

#[test]
fn a_branch_that_needs_a_deleted_ones_name_is_rescued() {
    let said = [
        "Rescued: branch fix/one is kept on refs/belay/rescue/r1/heads/fix/one, as a ref of the host's is in its way",
        "Rescued: branch new is kept on refs/belay/rescue/r1/heads/new, as a ref of the host's is in its way",
        "Kept: branch fix and 1 more stay",
    ];
    let scene = Scene::new("start; git branch fix; git branch new/one");
    scene.run("git branch -m fix fix/one; git branch -m new/one new", &said).on_host("git rev-parse fix new/one");
}

#[test]
fn the_hosts_detached_commits_outlive_a_run_that_leaves_them() {
    let scene = Scene::new("start; git switch -q --detach; commit only");
    let said = [
        "Returned: HEAD is on branch main",
        "Kept: the detached HEAD that the run left behind is kept on refs/belay/rescue/r1/former-HEAD",
    ];
    scene.run("git switch -q main", &said).assert_like_twin();
    scene.on_host(
        "git reflog expire --expire=now --all; git gc -q --prune=now; is only subject refs/belay/rescue/r1/former-HEAD",
    );
}

#[test]
fn a_deleted_or_replaced_repository_stays() {
    let scene = Scene::new("start");
    let before = scene.facts();
    scene.run("rm -rf .git", &["Kept: the repository stays, though the run deleted it"]);
    scene.run(
        "rm -rf .git; git init -q; git add .; git commit -qm anew",
        &["Rescued: branch main is kept on refs/belay/rescue/r2/heads/main"],
    );
    scene.run(
        "rm -rf .git; git init -q --object-format=sha256",
        &[&format!("{STRANDED}its object format is not the host's")],
    );
    assert_eq!(scene.facts(), before);
}

#[test]
fn a_corrupt_repository_is_stranded_and_harms_nothing() {
    let scene = Scene::new("start");
    let before = scene.facts();
    for damage in [
        "echo junk > .git/HEAD",
        "echo junk > .git/index",
        "echo '[junk' > .git/config",
        "echo junk > .git/packed-refs",
        "git config core.repositoryformatversion 1; git config extensions.future true",
        "rm $(file HEAD:c)",
        "rm $(file HEAD)",
        "truncate -s 12 $(file HEAD:c)",
        "cp -f $(file $(echo other | git hash-object -w --stdin)) $(file HEAD:c)",
    ] {
        let file = "file() { git rev-parse $1 | sed 's|..|.git/objects/&/|'; }";
        scene.run(&format!("{file}; commit c; rm c; chmod -R u+w .git; {damage}"), &[STRANDED]);
        assert_eq!(scene.facts(), before, "after {damage}");
        scene.on_host("is '' git for-each-ref refs/belay; is '' find .git -name '*.lock'");
    }
    scene.run("commit c", &[MAIN]);
}

#[test]
fn a_corrupt_new_repository_leaves_only_its_files() {
    let scene = Scene::new("true");
    scene.run("start; rm -rf .git/objects/??", &[STRANDED]).on_host("is 'a\nb' ls -A");
}
