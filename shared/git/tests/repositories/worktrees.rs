//! The directory of a git worktree workspace: checking it out, inspecting it, and putting it back on its branch.

use belay_git::{Fault, Inspection, Worktree, is_ref_name};

use crate::crashes::LOCK;
use crate::scene::Scene;

/// The repository is beside the host directory, which is the worktree.
fn scene(setup: &str) -> (Scene, Worktree) {
    let scene = Scene::new(&format!("mkdir ../repo; cd ../repo; {setup}"));
    let worktree = Worktree {
        repository: scene.root.join("host/repo"),
        directory: scene.host.clone(),
        base_ref: "main".into(),
        branch: "task".into(),
    };
    (scene, worktree)
}

fn checked_out(setup: &str) -> (Scene, Worktree) {
    let (scene, worktree) = scene(setup);
    worktree.ensure(true).unwrap().unwrap();
    (scene, worktree)
}

fn inspect(worktree: &Worktree) -> Inspection {
    worktree.inspect().unwrap().unwrap()
}

#[test]
fn a_worktree_is_checked_out_once_and_takes_a_runs_work() {
    for setup in
        ["start", "start --ref-format=reftable --object-format=sha256", "upstream u; git clone -q --bare $UP/u ."]
    {
        let (scene, worktree) = checked_out(setup);
        scene.on_host(
            "is task git branch --show-current; is '' git status --porcelain; is b cat b; is 'repo\nwork' ls -A ..",
        );
        scene.run("commit e; touch untracked", &["Returned: branch task came back"]);
        worktree.ensure(true).unwrap().unwrap();
        scene.on_host(
            "is '?? untracked' git status --porcelain; facts; cd ../repo; is e subject task
        git worktree remove -f ../work",
        );
    }
}

#[test]
fn an_existing_branch_needs_no_base_ref() {
    let (scene, worktree) = scene("start; git update-ref refs/heads/-b HEAD~");
    Worktree { base_ref: "missing".into(), branch: "-b".into(), ..worktree }.ensure(true).unwrap().unwrap();
    scene.on_host("is a ls; is refs/heads/-b git symbolic-ref HEAD");
}

#[test]
fn a_base_ref_that_looks_like_an_option_is_a_ref() {
    let (scene, worktree) = scene("start");
    let worktree = Worktree { base_ref: "--upload-pack=x".into(), ..worktree };
    assert_eq!(worktree.ensure(true).unwrap(), Err(Fault::BaseRef("--upload-pack=x".into())));
    assert_eq!(worktree.resolves("x\nmain").unwrap(), Ok(false));
    scene.on_host("git -C ../repo update-ref refs/tags/--upload-pack=x HEAD~");
    worktree.ensure(true).unwrap().unwrap();
    scene.on_host("is a subject task");
    for (name, is_one) in
        [("--upload-pack=x", true), ("a/b", true), ("a..b", false), ("a b", false), ("a\0", false), ("", false)]
    {
        assert_eq!(is_ref_name(name).unwrap(), is_one, "{name:?}");
    }
}

#[test]
fn each_fault_is_named_and_leaves_nothing() {
    let (scene, worktree) = scene("start; mkdir ../plain; touch ../plain/file");
    let (look, plain) =
        ("cd ../repo; facts; git worktree list; ls -A .. ../work ../plain", scene.root.join("host/plain"));
    let before = scene.on_host(look);
    for (faulty, fault) in [
        (Worktree { repository: plain.clone(), ..worktree.clone() }, Fault::NoRepository(plain.clone())),
        (Worktree { directory: plain.clone(), ..worktree.clone() }, Fault::NotTheWorktree(plain.clone())),
        (Worktree { base_ref: "main:a".into(), ..worktree.clone() }, Fault::BaseRef("main:a".into())),
        (Worktree { branch: "main".into(), ..worktree.clone() }, Fault::BranchInUse("main".into())),
    ] {
        assert_eq!(faulty.ensure(true).unwrap(), Err(fault));
    }
    assert_eq!(worktree.ensure(false).unwrap(), Err(Fault::NotTheWorktree(scene.host.clone())));
    let error = Worktree { branch: "main/below".into(), ..worktree.clone() }.ensure(true).unwrap_err();
    assert!(error.to_string().contains("'refs/heads/main' exists") && !error.is_transient(), "{error}");
    assert_eq!(scene.on_host(look), before);

    worktree.ensure(true).unwrap().unwrap();
    for (switch, found) in [("-c other", "the branch \"other\""), ("--detach", "a detached HEAD")] {
        scene.on_host(&format!("git switch -q {switch}"));
        assert_eq!(
            worktree.ensure(true).unwrap(),
            Err(Fault::OtherBranch { recorded: "task".into(), found: found.into() })
        );
    }
}

#[test]
fn a_rebase_of_the_recorded_branch_is_valid() {
    let (scene, worktree) = checked_out("start; diverge");
    scene.on_host("fails git rebase side");
    assert_eq!(worktree.ensure(false).unwrap(), Ok(()));
}

#[test]
fn a_worktree_that_was_moved_away_outlives_a_new_one_in_its_place() {
    let (scene, worktree) = checked_out("start");
    scene.on_host("echo staged > a; git add a; cd ../repo; git worktree move ../work ../moved");
    Worktree { branch: "next".into(), ..worktree }.ensure(true).unwrap().unwrap();
    scene.on_host(
        "is next git branch --show-current; cd ../moved; is task git branch --show-current
        is 'M  a' git status --porcelain",
    );
}

#[test]
fn an_inspection_follows_every_change() {
    let (scene, worktree) = checked_out("start");
    let mut seen = vec![inspect(&worktree).fingerprint];
    assert_eq!(inspect(&worktree).fingerprint, seen[0]);
    for (change, branch, is_clean, is_ahead) in [
        ("git switch -qc other; commit c", Some("other"), true, true),
        ("echo 1 > a", Some("other"), false, true),
        ("echo 2 > a", Some("other"), false, true),
        ("git add a", Some("other"), false, true),
        ("git reset -q --hard; ln -s x link", Some("other"), false, true),
        ("ln -sf y link", Some("other"), false, true),
        ("rm link; git switch -q --detach main~", None, true, false),
        ("git branch -qD task", None, true, false),
    ] {
        scene.on_host(change);
        let now = inspect(&worktree);
        assert_eq!((now.branch.as_deref(), now.is_clean, now.is_ahead), (branch, is_clean, is_ahead), "after {change}");
        assert!(!seen.contains(&now.fingerprint), "after {change}");
        seen.push(now.fingerprint);
    }
    assert_eq!(inspect(&worktree).recorded_tip, None);
}

const DIRTY: &str = "echo staged > a; git add a; echo unstaged >> a; rm b; mkdir b; echo untracked > b/new";
const RESTORED: &str =
    "is task git branch --show-current; is '' git status --porcelain; is '' find .. -name '*.lock'; facts";

#[test]
fn quarantine_keeps_all_dirty_work_as_a_stash() {
    for leave in ["git switch -qc other", "git switch -q --detach; commit only"] {
        let (scene, worktree) = checked_out("start; echo ignored > .git/info/exclude");
        let tip = scene.on_host(&format!("{leave}; {DIRTY}; echo kept > ignored; git rev-parse HEAD"));
        let rescue = worktree.quarantine().unwrap().unwrap();
        scene.on_host(&format!(
            "{RESTORED}; git reflog expire --expire=now --all; git gc -q --prune=now; is kept cat ignored"
        ));
        assert_eq!(scene.on_host(&format!("git rev-parse {rescue}^")), tip);
        scene.on_host(&format!(
            "is staged git show {rescue}^2:a; git stash apply -q {rescue}
        is 'staged\nunstaged' cat a; is untracked cat b/new"
        ));
    }
}

#[test]
fn quarantine_keeps_ignored_files_that_are_in_the_way() {
    let (scene, worktree) = checked_out("start; mkdir d e; commit d/x; commit e/x");
    scene.on_host(
        "git switch -qc other; git rm -qr .; printf 'a\\nb\\nd\\n' > .gitignore; git add .; git commit -qm ignore
        echo 1 > a; mkdir b; echo 2 > b/deep; echo 3 > d; mkdir ../outside; echo 4 > ../outside/x; ln -s ../outside e",
    );
    let rescue = worktree.quarantine().unwrap().unwrap();
    scene.on_host(&format!(
        "{RESTORED}
        is '1\n2\n3\n../outside' git show {rescue}:a {rescue}:b/deep {rescue}:d {rescue}:e; is 4 cat ../outside/x"
    ));
}

#[test]
fn quarantine_ends_a_merge_and_leaves_an_unborn_branch() {
    let (scene, worktree) = checked_out("start; diverge");
    scene.on_host("git switch -qc other; fails git merge side");
    let rescue = worktree.quarantine().unwrap().unwrap();
    scene.on_host(&format!(
        "{RESTORED}; fails git merge --abort; git merge-base --is-ancestor side {rescue}
        git stash apply -q {rescue}; grep '<<<' a"
    ));
    scene.on_host("git reset -q --hard; git switch -q --orphan unborn; echo new > new");
    let rescue = worktree.quarantine().unwrap().unwrap();
    scene.on_host(&format!("{RESTORED}; git stash apply -q {rescue}; is new cat new"));
}

#[test]
fn a_refused_quarantine_changes_nothing() {
    let (scene, worktree) = checked_out("start");
    scene.on_host("git switch -qc other; git rm -q b; git commit -qm gone; echo dirty > a");
    for (obstacle, reason, remove) in [
        ("mkdir b; (cd b; start)", "the repository at \"b\" is where the branch has files", "rm -rf b"),
        ("mkdir b; (cd b; start); git add b", "the repository at \"b\" is where the branch has files", "rm -rf b"),
        (
            "touch $(git rev-parse --git-path index.lock)",
            "index is locked",
            "rm $(git rev-parse --git-path index.lock)",
        ),
        ("git -C ../repo switch -q task", "is checked out in another worktree", "git -C ../repo switch -q main"),
        ("git branch -qD task", "is gone", "true"),
    ] {
        let look = "facts; git for-each-ref; find . | sort";
        let before = scene.on_host(&format!("{obstacle}; {look}"));
        let said = worktree.quarantine().map_or_else(|error| error.to_string(), |fault| fault.unwrap_err().to_string());
        assert!(said.contains(reason), "{said}");
        assert_eq!(scene.on_host(look), before);
        scene.on_host(remove);
    }
}

#[test]
fn an_interrupted_quarantine_is_finished_and_names_the_ref_that_has_the_work() {
    let (scene, worktree) = checked_out("start");
    let own = scene.on_host("git rev-parse --absolute-git-dir").trim().to_owned();
    let interrupt = |work: &str| {
        scene.on_host(&format!("{work}; touch {own}/HEAD.lock"));
        assert!(worktree.quarantine().unwrap_err().to_string().contains("HEAD.lock"));
        scene.on_host(&format!("is a cat a; rm {own}/HEAD.lock; {LOCK} {own}/index.lock"));
    };
    interrupt(&format!("git switch -qc other; commit c; {DIRTY}"));
    // While its holder lives, even Belay's own lock is respected.
    let held = std::fs::File::open(format!("{own}/index.lock")).unwrap();
    held.lock().unwrap();
    assert!(worktree.quarantine().unwrap_err().to_string().contains("index is locked"));
    drop(held);
    let rescue = worktree.quarantine().unwrap().unwrap();
    scene.on_host(&format!(
        "{RESTORED}; is {rescue} git for-each-ref --format='%(refname)' refs/belay
        is untracked git show {rescue}:b/new"
    ));

    interrupt("git switch -q other; echo first > a");
    scene.on_host("echo second > a");
    let rescue = worktree.quarantine().unwrap().unwrap();
    scene.on_host(&format!(
        "{RESTORED}; is second git show {rescue}:a; git grep first $(git for-each-ref --format='%(refname)' refs/belay)"
    ));
}

#[test]
fn nothing_of_a_repositorys_config_runs_not_even_a_submodules() {
    let (scene, worktree) = checked_out("upstream lib; start; git submodule -q add $UP/lib lib; git commit -qm lib");
    scene.on_host(
        "git submodule -q update --init; git switch -qc other; echo dirty > a; echo dirty > lib/a
        (cd lib; plant); (cd ../repo; plant)",
    );
    assert!(!inspect(&worktree).is_clean);
    worktree.quarantine().unwrap().unwrap();
    Worktree { directory: scene.root.join("host/second"), branch: "second".into(), ..worktree }
        .ensure(true)
        .unwrap()
        .unwrap();
    scene.on_host("test ! -e $RAN; is a cat a; is dirty cat lib/a; is a cat ../second/a");
}
