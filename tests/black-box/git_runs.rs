//! `belay run` in a git repository: neither side's work is lost, and nothing of the run's is ever obeyed on the host.

mod places;
pub mod shell;

use self::shell::REPOSITORY;
use crate::support::deciding::scenarios;
use crate::support::machine::Machine;
use crate::support::process::Process;

const COMMIT: &str = "echo run > from-run; git add from-run; git commit -qm run";
const RESCUES: &str = "git for-each-ref --format='%(refname)' refs/belay/rescue";

#[tokio::test]
async fn git_work_comes_back_or_is_rescued() {
    scenarios!(Machine::with_home().await;
        commits_branches_tags_stashes_and_staged_work_come_back_and_are_named,
        the_host_edits_during_a_run,
        the_host_commits_during_a_run,
        the_host_switches_branch_during_a_run,
        a_continuation_is_told_of_the_rescue,
        two_tasks_on_one_git_workspace_take_turns,
        git_works_in_a_submodule_and_its_commits_come_back,
        a_planted_hook_or_config_never_reaches_the_host,
    );
}

async fn commits_branches_tags_stashes_and_staged_work_come_back_and_are_named(machine: &mut Machine) {
    machine.begin("all", REPOSITORY).await;
    let script = format!(
        "{COMMIT}; git tag v1; git branch side; echo aside > file; git stash -q; echo staged > file; git add file"
    );
    let output = machine.work(&[], &script).await.exited(0);
    for what in ["main came back", "v1 came back", "side came back", "the stash", "staged changes came back"] {
        let lines = output.stderr.lines().filter(|line| line.starts_with("belay: git: ") && line.contains(what));
        assert_eq!(lines.count(), 1, "{what}: {}", output.stderr);
    }
    assert_eq!(
        machine.host("git log --format='%an %s' v1; git show stash:file; git status -s").await,
        "Ana run\nAna base\naside\nM  file"
    );
    machine.assert_sound().await;
    assert!(!machine.work(&[], "git status").await.exited(0).stderr.contains("git:"), "looking is no work");
}

async fn the_host_edits_during_a_run(machine: &mut Machine) {
    machine.begin("edits", REPOSITORY).await;
    machine
        .meanwhile(&[], COMMIT, "echo host > file; echo host > new; git status")
        .await
        .exited(0)
        .said("main came back");
    assert_eq!(machine.host("git log --format=%s; git status -s; cat file").await, "run\nbase\n M file\n?? new\nhost");
}

async fn the_host_commits_during_a_run(machine: &mut Machine) {
    machine.begin("commits", REPOSITORY).await;
    let output = machine.meanwhile(&[], COMMIT, "echo host > file; git commit -qam host").await.exited(3);
    let rescue = machine.host(RESCUES).await;
    output.said(&format!("is kept on {rescue},"));
    assert_eq!(machine.host("git log --format=%s; git status -s").await, "host\nbase\n?? from-run");
    assert_eq!(machine.host(&format!("git log --format=%s {rescue}; cat from-run file")).await, "run\nbase\nrun\nhost");
    machine.assert_sound().await;
}

async fn the_host_switches_branch_during_a_run(machine: &mut Machine) {
    machine.begin("switches", REPOSITORY).await;
    let output = machine.meanwhile(&[], COMMIT, "git switch -qc other; echo host > file; git add file").await.exited(3);
    let rescue = machine.host(RESCUES).await;
    output.said(&rescue);
    assert_eq!(machine.host("git status -sb; git log --format=%s").await, "## other\nM  file\n?? from-run\nbase");
    assert_eq!(machine.host(&format!("git show {rescue}:from-run")).await, "run");
    machine.assert_sound().await;
}

async fn a_continuation_is_told_of_the_rescue(machine: &mut Machine) {
    machine.begin("told", REPOSITORY).await;
    let flags = ["--attempts", "2", "--check", "[ $BELAY_ATTEMPT = 2 ]", "--resume", r#"cat "$BELAY_CONTEXT""#];
    let output = machine.meanwhile(&flags, COMMIT, "git commit -q --allow-empty -m host").await.exited(3);
    let context: serde_json::Value = serde_json::from_str(output.stdout.strip_prefix("ready\n").unwrap()).unwrap();
    let [line] = &context["git_rescues"].as_array().unwrap()[..] else { panic!("{context}") };
    assert!(line.as_str().unwrap().contains(&machine.host(RESCUES).await), "{line}");
}

async fn two_tasks_on_one_git_workspace_take_turns(machine: &mut Machine) {
    machine.begin("two", REPOSITORY).await;
    let mut first = machine.paused(&["--task", "first"], &format!("{COMMIT}; echo staged > file; git add file")).await;
    let second = Process::spawn(&mut machine.agent(&["--dir", "sub"], "git commit -qm second"));
    second.says("the workspace is held by task first").await;
    assert_eq!(machine.host("git log --format=%s; git status -s").await, "base", "nothing moves while a run works");
    first.release().await;
    first.output().await.exited(0);
    second.output().await.exited(0);
    assert_eq!(
        machine.host("git log --format=%s; git show HEAD:file; git status -s").await,
        "second\nrun\nbase\nstaged"
    );
}

async fn git_works_in_a_submodule_and_its_commits_come_back(machine: &mut Machine) {
    machine.begin("library", REPOSITORY).await;
    let add = "git -c protocol.file.allow=always submodule -q add ../library lib; git commit -qm lib
        git -C lib config user.name Ana; git -C lib config user.email ana@example.com";
    machine.begin("super", &format!("{REPOSITORY}; {add}")).await;
    let script = format!("(cd lib; {COMMIT}); git commit -qam bump");
    machine.work(&[], &script).await.exited(0).said("git, in lib: ");
    assert_eq!(
        machine.host("git log -1 --format=%s; git -C lib log --format=%s; git status -s").await,
        "bump\nrun\nbase"
    );
    assert_eq!(machine.host("git rev-parse HEAD:lib").await, machine.host("git -C lib rev-parse HEAD").await);
    machine.host("test -f lib/.git; git -C lib fsck --strict").await;
}

async fn a_planted_hook_or_config_never_reaches_the_host(machine: &mut Machine) {
    let plant = r#"own=$(git rev-parse --absolute-git-dir); mkdir -p "$own/hooks"
        for hook in reference-transaction post-index-change post-checkout pre-commit post-commit monitor; do
            printf '#!/bin/sh\ntouch "%s/obeyed"\n' "$OUTSIDE" > "$own/hooks/$hook"; chmod +x "$own/hooks/$hook"
        done
        echo '* filter=planted' > .gitattributes
        git config core.fsmonitor "$own/hooks/monitor"; git config filter.planted.clean "$own/hooks/monitor"
        git status > /dev/null; rm "$OUTSIDE/obeyed""#;
    for (name, dir) in [("planted", "."), ("planted-below", "sub")] {
        machine.begin(name, REPOSITORY).await;
        let settings = "cat .git/config; ls .git/hooks";
        let before = machine.host(settings).await;
        // The script's last step shows that git in the sandbox does obey them.
        machine.work(&["--dir", dir], &format!("{COMMIT}; {plant}")).await.exited(0).said("main came back");
        machine.work(&["--dir", dir], "git status").await.exited(0);
        machine.host("git add .; git commit -qm host; git switch -qc other").await;
        assert_eq!(machine.host(settings).await, before);
        assert!(!machine.outside("obeyed").exists(), "in {dir}");
    }
}
