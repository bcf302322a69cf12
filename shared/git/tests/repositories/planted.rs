//! Hooks and config that a run plants never come back, and never run.

use crate::scene::Scene;
use crate::work::{BUSY, BUSY_SAID, MAIN, SETTINGS};

/// Uses the repository as its owner would.
const USE: &str =
    "git status; git commit -qm used --allow-empty; git checkout -q HEAD -- .; fails git planted; test ! -e $RAN";

#[test]
fn the_plants_do_run_where_git_obeys_them() {
    Scene::new("start")
        .on_host("plant; git status; rm $RAN; git -c core.fsmonitor= update-ref refs/tags/x HEAD; rm $RAN");
}

#[test]
fn hooks_and_config_stay_in_the_sandbox() {
    let (scene, listing) = (Scene::new("start"), "cat .git/config; ls .git/hooks .git/info");
    let before = scene.on_host(listing);
    let script = format!(
        "{BUSY}; git config core.hooksPath $PWD/.git/hooks; git config extensions.worktreeConfig true
        planted_config > .git/config.worktree; plant"
    );
    scene.run(&script, &[&BUSY_SAID[..], &[SETTINGS]].concat());
    assert_eq!(scene.on_host(listing), before);
    scene.on_host(&format!("test ! -e .git/config.worktree; {USE}"));
}

#[test]
fn belay_obeys_no_file_that_the_hosts_config_includes() {
    let scene =
        Scene::new("start; commit shared '#'; git config include.path ../shared; git config core.hooksPath hooks");
    let script = "echo '* filter=planted' > .gitattributes; git add .; git commit -qm c; echo 1 >> a; git stash -qm one
        plant; cp -r .git/hooks hooks; planted_config > shared";
    scene.run(script, &[MAIN, "Returned: the stash", SETTINGS]).read_base();
    scene.on_host("test ! -e $RAN; git status; test -e $RAN");
}

#[test]
fn a_new_repository_comes_back_without_them() {
    let scene = Scene::new("true");
    let script = "mkdir -p deep/new; cd deep/new; start; git remote add good https://example.com/x
        git remote add bad \"ext::touch $RAN\"
        git config remote.good.uploadpack \"touch $RAN\"; plant
        mkdir .git.belay-draft; cp -r .git/config .git/hooks .git.belay-draft";
    scene.run(script, &["deep/new: Returned: the new repository came back"]);
    scene.on_host(&format!("cd deep/new; fails grep -e touch -e planted .git/config; test ! -e .git/hooks; {USE}"));
}

#[test]
fn a_git_file_or_link_redirects_nothing() {
    let scene = Scene::new("start; mkdir ../other; cd ../other; start");
    let look = "facts; cat .git/config; cd ../other; facts";
    let before = scene.on_host(look);
    let other = scene.root.join("host/other/.git").display().to_string();
    let stranded = "Stranded: the repository did not come back: its .git is no repository inside the workspace";
    for pointer in [
        format!("ln -s {other} .git"),
        format!("echo 'gitdir: {other}' > .git"),
        "echo 'gitdir: ../../../host/other/.git' > .git".into(),
        "mkdir .git; planted_config > .git/config".into(),
    ] {
        scene.run(
            &format!("rm -rf .git; {pointer}; mkdir -p sub; cd sub; {pointer}"),
            &[stranded, &format!("sub: {stranded}")],
        );
        scene.on_host("test -d .git -a ! -L .git; is '' ls -A sub");
        assert_eq!(scene.on_host(look), before);
    }

    scene.run("commit c; plant; mv .git moved; echo 'gitdir: moved' > .git", &[MAIN, SETTINGS]);
    scene.on_host(&format!("test -d .git; {USE}"));
}

#[test]
fn a_replacement_ref_is_rescued() {
    let scene = Scene::new("start");
    scene.run("git replace HEAD HEAD~", &["Rescued: refs/replace/"]).on_host("is b subject HEAD");
}
