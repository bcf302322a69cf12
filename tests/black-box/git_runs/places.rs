//! Wherever DIR is, the command's git cannot reach the host's repository.

use super::COMMIT;
use super::shell::REPOSITORY;
use crate::support::deciding::scenarios;
use crate::support::machine::Machine;
use crate::support::process::Process;

const FINDS_NONE: &str = "if git rev-parse --git-dir; then exit 9; fi; echo run > from-run";

#[tokio::test]
async fn the_hosts_repository_is_out_of_reach() {
    scenarios!(Machine::with_home().await;
        a_subfolder_gets_the_whole_working_tree,
        finding_the_top_starts_no_program_of_the_repositorys,
        an_ignored_subfolder_is_its_own_workspace,
        a_repository_of_the_whole_home_is_not_copied,
        a_directory_that_no_ceiling_can_name_is_refused,
        variables_that_point_at_the_hosts_repository_are_withheld,
        a_linked_worktree_is_a_directory_like_any_other,
        doctor_names_a_git_that_is_too_old,
    );
}

async fn a_subfolder_gets_the_whole_working_tree(machine: &mut Machine) {
    machine.begin("top", REPOSITORY).await;
    let script = format!(r#"pwd -P; echo "$PWD"; {COMMIT}; git mv file ../moved"#);
    let mut run = machine.paused(&["--dir", "sub"], &script).await;
    assert_eq!(machine.host("git log --format=%s; cat sub/file").await, "base\nbase");
    run.release().await;
    let output = run.output().await.exited(0).said(r#"the command starts in "sub""#);
    assert_eq!(output.stdout, format!("{0}/sub\n{0}/sub\nready\n", machine.dir.display()));
    assert_eq!(machine.host("git show HEAD:sub/from-run; git status -s").await, "run\nR  sub/file -> moved");
    assert!(machine.host("$BELAY workspace diff --stat --dir sub").await.contains("sub/from-run"));
}

async fn finding_the_top_starts_no_program_of_the_repositorys(machine: &mut Machine) {
    let monitor = r#"git config core.fsmonitor 'touch "$PWD/../ran"; false'"#;
    machine.begin("monitored", &format!("{REPOSITORY}; {monitor}")).await;
    machine.work(&["--dir", "sub"], "true").await.exited(0).said("the command starts in");
    machine.host("test ! -e ../ran; git check-ignore sub || test -e ../ran").await;
}

async fn an_ignored_subfolder_is_its_own_workspace(machine: &mut Machine) {
    machine.begin("ignoring", &format!("{REPOSITORY}; mkdir -p ':scratch/deep'; echo '/:scratch/' > .git/info/exclude; mkdir tmp; echo tmp > .gitignore")).await;
    machine
        .work(&["--dir", "tmp"], FINDS_NONE)
        .await
        .exited(0)
        .said("will not see the repository")
        .said("it ignores this directory");
    assert_eq!(machine.read("tmp/from-run"), "run\n");
    // A name is never taken for a pathspec.
    machine.work(&["--dir", ":scratch"], FINDS_NONE).await.exited(0).said("it ignores this directory");
}

async fn a_repository_of_the_whole_home_is_not_copied(machine: &mut Machine) {
    machine.begin("dotfiles", REPOSITORY).await;
    let run = Process::spawn(machine.agent(&["--dir", "sub"], FINDS_NONE).env("HOME", &machine.dir));
    run.output().await.exited(0).said("it holds your whole home");
    assert_eq!(machine.host("git status -s").await, "?? sub/from-run");
}

async fn a_directory_that_no_ceiling_can_name_is_refused(machine: &mut Machine) {
    machine.begin("a:b", &format!("{REPOSITORY}; mkdir tmp; echo tmp > .gitignore")).await;
    machine.work(&["--dir", "tmp"], "touch ran").await.exited(2).said_only(&["colon", "--dir"]);
    assert_eq!(machine.host("ls tmp").await, "");
}

async fn variables_that_point_at_the_hosts_repository_are_withheld(machine: &mut Machine) {
    machine.begin("pointed-at", REPOSITORY).await;
    let other = machine.dir.clone();
    machine.begin("pointing", REPOSITORY).await;
    let mut command = machine.agent(&[], COMMIT);
    command
        .env("GIT_DIR", other.join(".git"))
        .env("GIT_WORK_TREE", &other)
        .env("GIT_INDEX_FILE", other.join(".git/index"));
    Process::spawn(&mut command).output().await.exited(0).said("does not get GIT_DIR, GIT_WORK_TREE, GIT_INDEX_FILE");
    assert_eq!(
        machine.host("git log --format=%s; cd ../pointed-at; git log --format=%s; git status -s").await,
        "run\nbase\nbase"
    );
}

async fn a_linked_worktree_is_a_directory_like_any_other(machine: &mut Machine) {
    machine.begin("main-tree", &format!("{REPOSITORY}; git worktree add -q ../linked -b feature")).await;
    let mut run = machine.paused(&["--dir", "../linked"], &format!("{COMMIT}; git config planted.key yes")).await;
    assert_eq!(machine.host("git log --format=%s feature").await, "base");
    run.release().await;
    run.output().await.exited(0).said("feature came back");
    let state = "git log --format=%s feature; git status -sb; git -C ../linked status -sb; test -f ../linked/.git";
    assert_eq!(machine.host(state).await, "run\nbase\n## main\n## feature");
    assert!(!machine.read(".git/config").contains("planted"));
    machine.assert_sound().await;
}

async fn doctor_names_a_git_that_is_too_old(machine: &mut Machine) {
    machine.begin("old-git", r"printf '#!/bin/sh\necho git version 2.30.9\n' > git; chmod +x git").await;
    let report = machine.host(r#"$BELAY status > /dev/null; ! PATH="$PWD:$PATH" $BELAY doctor"#).await;
    assert!(
        report.lines().any(|line| line.starts_with("failed  git") && line.contains("install git 2.31")),
        "{report}"
    );
}
