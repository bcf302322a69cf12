//! Work that comes back whole, when the host has left its repository alone.

use crate::scene::Scene;

pub const MAIN: &str = "Returned: branch main came back, at ";
pub const STAGED: &str = "Returned: staged changes came back";
pub const SETTINGS: &str = "Kept: the run's changes to git's config or hooks did not come back";

/// One of each kind of work, on a repository that `start` made.
pub const BUSY: &str = "
    commit c; git tag light; git tag -am note annotated; git switch -qc topic; commit d
    echo 1 >> a; git stash -qm one; echo 2 > u; git stash -qum two
    echo staged > b; git add b; echo unstaged >> b; echo later > later; git add -N later; git rm -q c";
pub const BUSY_SAID: [&str; 8] = [
    MAIN,
    "Returned: branch topic came back",
    "Returned: tag annotated came back",
    "Returned: tag light came back",
    "Returned: the stash \"On topic: one\" came back",
    "Returned: the stash \"On topic: two\" came back",
    "Returned: HEAD is on branch topic",
    STAGED,
];

#[test]
fn commits_branches_tags_stashes_and_staged_work_come_back() {
    let scene = Scene::new("start; echo 0 >> a; git stash -qm older");
    scene.run(BUSY, &BUSY_SAID).assert_like_twin();
    scene.on_host("is '' git for-each-ref refs/belay; git reset -q --hard; git stash pop -q; is 2 cat u");
}

#[test]
fn the_sandbox_sees_what_the_host_does() {
    let scene = Scene::new(&format!(
        "start; {BUSY}; git config user.signingkey 'a \"b\" \\c'; echo x > .git/info/exclude; touch x"
    ));
    let look = "facts; git reflog; git config --local user.signingkey";
    scene.run(&format!("({look}) > ../seen"), &[]);
    assert_eq!(std::fs::read_to_string(scene.root.join("r1/seen")).unwrap(), scene.on_host(look));
}

#[test]
fn a_run_that_only_looks_or_repacks_writes_nothing() {
    let (scene, listing) = (Scene::new("start"), "find .git -type f -printf '%p %i %T@\n' | sort");
    let before = scene.on_host(listing);
    scene.run("git status; git log; git gc -q", &[]);
    assert_eq!(scene.on_host(listing), before);
}

#[test]
fn many_objects_come_back_from_the_runs_own_pack() {
    let script = "for n in $(seq 150); do echo $n > f$n; done; git add .; git commit -qm many; git repack -qad
        git pack-refs --all";
    Scene::new("start; git gc -q").run(script, &[MAIN]).assert_like_twin();
}

#[test]
fn a_conflicted_merge_comes_back_and_a_second_run_ends_it() {
    let scene = Scene::new("start; diverge");
    scene.run("fails git merge side", &[STAGED, "Returned: the merge in progress came back"]).assert_like_twin();
    scene.run("echo both > a; git commit -qa", &[MAIN]).assert_like_twin();
}

#[test]
fn a_cherry_pick_comes_back_and_a_second_run_ends_it() {
    let scene = Scene::new("start; diverge");
    scene
        .run("fails git cherry-pick main..side", &[STAGED, "Returned: the cherry-pick in progress came back"])
        .assert_like_twin();
    scene.run("echo both > a; git add a; git cherry-pick --continue", &[MAIN]).assert_like_twin();
}

#[test]
fn commits_that_only_a_list_of_steps_names_come_back() {
    let scene = Scene::new("start");
    let script = "diverge; tip=$(git rev-parse side); git branch -qD side; fails git cherry-pick main..$tip";
    scene.run(script, &[MAIN, STAGED, "Returned: the cherry-pick in progress came back"]);
    scene.on_host("echo both > a; git add a; git cherry-pick --continue; is s subject HEAD");
}

pub const REBASING: [&str; 3] =
    ["Returned: HEAD is detached at ", STAGED, "Returned: the rebase in progress came back"];

#[test]
fn the_host_can_end_a_rebase_that_came_back() {
    for backend in ["--merge", "--apply"] {
        let scene = Scene::new("start; diverge; git switch -q side; echo dirty > b");
        scene.run(&format!("fails git rebase {backend} --autostash main"), &REBASING).assert_like_twin();
        scene.on_host(
            "echo both > a; git add a; git rebase --continue; is side git branch --show-current
        is ours subject HEAD~2; is dirty cat b",
        );
    }
}

#[test]
fn a_second_run_can_abort_a_rebase() {
    let scene = Scene::new("start; diverge; git switch -q side");
    scene
        .run("fails git rebase main", &REBASING)
        .run("git rebase --abort", &["Returned: HEAD is on branch side"])
        .assert_like_twin();
}

#[test]
fn aborting_an_am_that_came_back_does_not_reset_to_an_older_orig_head() {
    let scene = Scene::new("start; diverge; git update-ref ORIG_HEAD main~2");
    scene
        .run(
            "git format-patch --stdout main..side > ../mail; fails git am ../mail",
            &["Returned: the `git am` in progress came back"],
        )
        .assert_like_twin();
    scene.on_host("git am --abort; is ours subject main");
}

#[test]
fn a_bisection_comes_back() {
    let scene = Scene::new("start; commit c; commit d");
    scene
        .run(
            "git bisect start main main~3",
            &["Returned: HEAD is detached at ", "Returned: the bisection in progress came back"],
        )
        .assert_like_twin();
    scene.run("git bisect reset", &["Returned: HEAD is on branch main"]).assert_like_twin();
}

#[test]
fn commits_on_a_detached_head_come_back_and_get_a_ref() {
    let scene = Scene::new("start; git switch -q --detach");
    scene.run("commit c", &["Returned: HEAD is detached at "]).assert_like_twin();
    scene.on_host("is c subject refs/belay/rescue/r1/HEAD");
}

#[test]
fn an_unborn_branch_gets_staged_work_and_then_its_first_commit() {
    let scene = Scene::new("git init -q");
    scene.run("echo a > a; git add a", &[STAGED]).assert_like_twin();
    scene.run("git commit -qm a", &[MAIN]).assert_like_twin();
    scene.run("git switch -q --orphan fresh", &["Returned: HEAD is on branch fresh"]);
    // Git by itself never stores the empty tree here, and so a twin would fail `git fsck`.
    scene.run("git commit -qm nothing --allow-empty", &["Returned: branch fresh came back"]);
    scene.on_host("is nothing subject HEAD; is '' git status --porcelain; facts");
}

#[test]
fn a_fetch_moves_remote_branches_without_a_word() {
    let scene = Scene::new(
        "upstream u; git clone -q $UP/u .; git reset -q --hard HEAD~; git update-ref refs/remotes/origin/main HEAD",
    );
    scene.run("git pull -q", &[MAIN]).assert_like_twin();
}

#[test]
fn names_that_look_like_options_or_are_not_utf8_stay_names() {
    let scene = Scene::new("start; git update-ref refs/heads/--all HEAD; git update-ref $'refs/tags/\\xfe' HEAD");
    let script = "git symbolic-ref HEAD refs/heads/--all; commit ./-f; git update-ref refs/tags/--delete HEAD
        git switch -qc $'caf\\xe9'; commit $'\\xff\\n.txt' odd; echo 1 >> a; git stash -q --message=--help";
    let said = [
        "Returned: branch --all came back",
        "Returned: branch caf\u{fffd} came back",
        "Returned: tag --delete came back",
        "Returned: the stash ",
        "Returned: HEAD is on branch caf\u{fffd}",
    ];
    scene.run(script, &said).assert_like_twin();
}

#[test]
fn the_contents_of_large_files_come_back() {
    let script = "mkdir -p .git/lfs/objects/ab/cd; echo large > .git/lfs/objects/ab/cd/abcdef
        echo no > .git/lfs/objects/ef; commit c";
    Scene::new("start")
        .run(script, &[MAIN])
        .on_host("is large cat .git/lfs/objects/ab/cd/abcdef; is ab ls .git/lfs/objects");
}
