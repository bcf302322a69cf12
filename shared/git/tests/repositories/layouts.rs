//! Repositories of every shape: linked, nested, shallow, partial, and in git's other formats.

use belay_git::Objects;

use crate::scene::Scene;
use crate::work::{BUSY, BUSY_SAID, MAIN, SETTINGS, STAGED};

const NEW: &str = "Returned: the new repository came back, with its remotes but no other config or hooks";
const LINKED: &str =
    "mkdir ../first; (cd ../first; start $FORMAT; git switch -qc first; git worktree add -q ../work main)";
pub const SUPERPROJECT: &str = "upstream lib; start; git submodule -q add $UP/lib lib; git commit -qm lib";

#[test]
fn other_formats_work_alike() {
    for setup in [
        "start --ref-format=reftable; echo 0 >> a; git stash -qm older",
        "start --object-format=sha256",
        "start; git config core.splitIndex true; git config core.untrackedCache true
        git update-index --split-index --index-version 4",
    ] {
        Scene::new(setup).run(BUSY, &BUSY_SAID).assert_like_twin();
    }
}

#[test]
fn a_merge_with_an_autostash_comes_back_to_a_reftable() {
    let scene = Scene::new("start --ref-format=reftable; diverge; echo dirty > b");
    scene.run("fails git merge --autostash side", &[STAGED, "Returned: the merge in progress"]).assert_like_twin();
    scene.on_host("git merge --abort; is dirty cat b");
}

#[test]
fn a_sparse_checkout_stays_sparse() {
    let scene = Scene::new("start; mkdir in out; commit in/x; commit out/y; git sparse-checkout set --sparse-index in");
    scene.run("is '' git status --porcelain; commit in/z", &[MAIN]).assert_like_twin();
}

#[test]
fn a_host_that_borrows_objects_lends_them_on() {
    let scene = Scene::new("upstream u; git clone -q --shared $UP/u .");
    scene.run("mv $UP/u $UP/away; git fsck --full; mv $UP/away $UP/u; commit e", &[MAIN]);
    scene.on_host("is e subject main; is '' git status --porcelain; facts");
}

#[test]
fn included_objects_need_no_cache() {
    let mut scene = Scene::new("start; git gc -q; commit loose");
    scene.objects = Objects::Included;
    scene
        .run(&format!("test ! -e .git/objects/info/alternates; git fsck --full; {BUSY}"), &BUSY_SAID)
        .assert_like_twin();
}

#[test]
fn a_host_that_is_a_linked_worktree_gets_its_work_and_the_others_are_untouched() {
    for format in ["", "--ref-format=reftable"] {
        let scene = Scene::new(&format!("FORMAT={format}; {LINKED}"));
        scene.run(BUSY, &BUSY_SAID).assert_like_twin_in(&[".", "../first"]);
        scene.on_host("test -f .git");
    }
}

#[test]
fn a_branch_that_another_worktree_has_checked_out_is_rescued() {
    let scene = Scene::new(&format!("FORMAT=; {LINKED}"));
    let said = [
        "Rescued: branch first is kept on refs/belay/rescue/r1/heads/first, as another worktree has it checked out",
        "Kept: HEAD stays where it is, as another worktree has it checked out",
    ];
    scene.run("git switch -q first; commit c", &said);
    scene.on_host("is main git branch --show-current; cd ../first; is b subject HEAD; is '' git status --porcelain");
}

#[test]
fn a_worktree_that_the_run_adds_is_the_hosts_too() {
    for format in ["", "--ref-format=reftable"] {
        let scene = Scene::new(&format!("start {format}; echo /wt > .git/info/exclude"));
        let said = [
            "Returned: branch topic came back",
            "wt: Returned: HEAD is on branch topic",
            "wt: Returned: staged changes",
        ];
        scene
            .run("git worktree add -q wt -b topic; cd wt; commit c; echo d > d; git add d", &said)
            .assert_like_twin_in(&[".", "wt"]);
        scene
            .run("commit e; cd wt; git commit -qm d", &[MAIN, "wt: Returned: branch topic came back"])
            .assert_like_twin_in(&[".", "wt"]);
    }
}

#[test]
fn an_added_worktree_whose_branch_is_rescued_is_detached_at_its_work() {
    let scene = Scene::new("start; git branch topic");
    let said = ["Rescued: branch topic is kept on", "wt: Returned: HEAD is detached at "];
    let run = scene.start("git worktree add -q wt topic; cd wt; git commit -q --amend -m amended");
    run.ends(&said);
    scene.on_host("is b subject topic; cd wt; is amended subject HEAD; is '' git status --porcelain");
}

#[test]
fn git_works_in_a_submodule_and_its_commits_come_back() {
    for absorb in ["true", "git submodule absorbgitdirs"] {
        let scene = Scene::new(SUPERPROJECT);
        let script = format!(
            "is '' git status --porcelain; {absorb}; git submodule update; (cd lib; commit e); git commit -qam newer"
        );
        scene.run(&script, &[MAIN, "lib: Returned: branch main came back"]).assert_like_twin_in(&[".", "lib"]);
        scene.on_host("is 'gitdir: ../.git/modules/lib' cat lib/.git");
    }
}

#[test]
fn a_submodule_that_the_run_adds_comes_back() {
    let scene = Scene::new("upstream lib; start");
    let script = "git submodule -q add $UP/lib deps/lib; (cd deps/lib; commit e); git commit -qam lib";
    scene.run(script, &[MAIN, SETTINGS, &format!("deps/lib: {NEW}")]).assert_like_twin_in(&[".", "deps/lib"]);
    scene.on_host("git submodule -q init; git submodule update; is e git -C deps/lib log -1 --format=%s");
}

#[test]
fn nested_repositories_are_given_and_made() {
    let scene = Scene::new("upstream u; mkdir given; cd given; start");
    let script = "(cd given; commit c); git clone -q $UP/u cloned; git clone -q given copy; git init -q empty
        mkdir apart made; (cd apart; start --separate-git-dir=../store); cd made
        start --object-format=sha256 --ref-format=reftable; echo 1 >> a; git stash -q";
    let new = |name| format!("{name}: {NEW}");
    scene.run(
        script,
        &[&new("apart"), &new("cloned"), &new("copy"), &new("empty"), &format!("given: {MAIN}"), &new("made")],
    );
    scene.on_host("rm -r ../../caches; is $UP/u git -C cloned remote get-url origin; git -C cloned pull -q");
    scene.assert_like_twin_in(&["apart", "cloned", "copy", "empty", "given", "made"]);
}

#[test]
fn a_nested_repository_that_is_moved_or_deleted_also_stays() {
    let scene = Scene::new("mkdir -p old outer/inner; touch outer/file; (cd old; start); cd outer/inner; start");
    let stays = |name| format!("{name}: Kept: the repository stays, though the run deleted it");
    scene.run(
        "mv old new; (cd new; commit c); rm -rf outer",
        &[&format!("new: {NEW}"), &stays("old"), &stays("outer/inner")],
    );
    scene.on_host(
        "rm -r ../../caches; is inner ls -A outer; for it in old outer/inner; do (cd $it; is .git ls -A
        is b subject HEAD; facts); done",
    );
    scene.assert_like_twin_in(&["new"]);
}

#[test]
fn a_shallow_clone_stays_as_deep_as_its_refs_need() {
    let scene = Scene::new("upstream u; git clone -q --depth 1 file://$UP/u .");
    scene.run("commit e", &[MAIN]).assert_like_twin();
    scene.run("git fetch -q --deepen 1; commit f", &[MAIN]).assert_like_twin();
    scene.on_host("is 3 git rev-list --count HEAD");
    scene.run("git fetch -q --deepen 2; git branch older origin/main~2", &["Returned: branch older came back"]);
    scene.on_host("is 1 git rev-list --count older; facts; cd $UP/u; commit g; commit h");
    scene.run("git fetch -q --depth 1", &[]).on_host("is h subject origin/main; facts");
    scene
        .run("git fetch -q --unshallow; git merge -q origin/main", &[MAIN])
        .on_host("facts; git log --oneline; git gc -q");
}

#[test]
fn shallow_and_partial_clones_that_the_run_makes_come_back() {
    let scene = Scene::new(
        "upstream u; cd $UP/u; git config uploadpack.allowFilter true; git rm -q --ignore-unmatch a
        git commit -qam gone || true",
    );
    let script = "git clone -q --filter=blob:none file://$UP/u partial; git clone -q --depth 1 file://$UP/u shallow";
    scene
        .run(script, &[&format!("partial: {NEW}"), &format!("shallow: {NEW}")])
        .assert_like_twin_in(&["partial", "shallow"]);
    scene.on_host("cd $UP/u; commit e one; commit e two");
    scene.run("cd partial; git pull -q; commit f", &[&format!("partial: {MAIN}")]);
    scene.on_host("cd partial; facts; is one git show HEAD~2:e; is a git show HEAD~4:a");
}
