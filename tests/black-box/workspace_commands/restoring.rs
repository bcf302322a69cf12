//! `belay workspace restore`.

use rustix::process::Signal;

use super::{AWKWARD_BASE, AWKWARD_WORK, LISTING, log, short, workspace};
use crate::git_runs::shell::REPOSITORY;
use crate::support::deciding::scenarios;
use crate::support::machine::Machine;
use crate::support::process::Process;

#[tokio::test]
async fn what_an_agent_did_can_be_taken_back() {
    scenarios!(Machine::with_home().await;
        a_restore_is_undone_by_the_command_that_it_prints,
        an_undo_takes_back_only_what_the_run_did,
        a_restore_leaves_git_and_what_is_excluded,
        a_restore_waits_its_turn_and_an_interrupted_one_leaves_the_line,
        a_restore_that_cannot_read_the_directory_leaves_no_open_task,
    );
}

async fn a_restore_is_undone_by_the_command_that_it_prints(machine: &mut Machine) {
    machine.begin("undone", AWKWARD_BASE).await;
    let before = machine.host(LISTING).await;
    machine.work(&[], AWKWARD_WORK).await.exited(0);
    machine.host("echo unsaved > by-the-host").await;
    let after = machine.host(LISTING).await;

    let base = log(machine).await.pop().unwrap();
    let said = workspace(machine, &["restore", short(&base)]).await.exited(0).stdout;
    assert_eq!(machine.host(LISTING).await, before);
    for line in ["deleted  by-the-host\n", "added    deleted\n", "changed  edited\n", "deleted  \"line\\nbreak\"\n"] {
        assert!(said.contains(line), "{said}");
    }
    assert_eq!(log(machine).await[0]["origin"], "SNAPSHOT_ORIGIN_RESTORE");

    let undo = said.split('`').nth(1).unwrap().replacen("belay", "$BELAY", 1);
    machine.host(&format!("cd /; {undo}")).await;
    assert_eq!(machine.host(LISTING).await, after);
    let again = workspace(machine, &["restore", "--undo", "--json"]).await.exited(0).json();
    assert_eq!(machine.host(LISTING).await, before);
    assert_eq!(machine.status(again["run"]["task_id"].as_str().unwrap()).await["facts"]["status"], "TASK_STATUS_DONE");
}

async fn an_undo_takes_back_only_what_the_run_did(machine: &mut Machine) {
    machine.begin("only-the-run", "for name in both hosts runs; do echo old > $name; done").await;
    machine.work(&[], "echo run | tee both runs added").await.exited(0);
    machine.host("echo host | tee both hosts notes").await;
    let files = async |machine: &Machine| machine.host("grep '' * | tr '\\n' ' '").await;

    workspace(machine, &["restore", "--undo"]).await.exited(3).said("both");
    assert_eq!(files(machine).await.trim(), "both:host hosts:host notes:host runs:old");
    workspace(machine, &["restore", "--undo"]).await.exited(3);
    assert_eq!(files(machine).await.trim(), "added:run both:host hosts:host notes:host runs:run");
}

async fn a_restore_leaves_git_and_what_is_excluded(machine: &mut Machine) {
    machine.begin("with-git", &format!("echo cache > .belayignore; {REPOSITORY}")).await;
    machine.work(&[], "echo run > file; git commit -qam run").await.exited(0);
    machine.host("echo host > cache").await;
    let base = log(machine).await.pop().unwrap();
    let said = workspace(machine, &["restore", short(&base)]).await.exited(0).stdout;
    assert!(
        said.starts_with("changed  file\nSnapshot") && said.contains("git's refs, commits and index stay"),
        "{said}"
    );
    assert_eq!(
        machine.host("cat file cache; git log --format=%s; git status -s").await,
        "base\nhost\nrun\nbase\n M file\n?? cache"
    );
    machine.assert_sound().await;
}

/// The status of the newest restore's task.
async fn last_restore(machine: &Machine) -> serde_json::Value {
    let tasks = machine.call(&["status", "--json"]).await.exited(0).json();
    let is_restore = |task: &&serde_json::Value| task["id"].as_str().unwrap().starts_with("restore-");
    tasks["tasks"].as_array().unwrap().iter().find(is_restore).unwrap()["facts"]["status"].clone()
}

async fn a_restore_waits_its_turn_and_an_interrupted_one_leaves_the_line(machine: &mut Machine) {
    machine.begin("waiting", "echo 0 > file").await;
    machine.work(&[], "! belay workspace restore --undo").await.exited(0).said("would wait for itself");
    machine.work(&[], "echo 1 > file").await.exited(0);
    let mut holder = machine.paused(&["--task", "holder"], "echo 2 > other").await;
    let restore = || Process::spawn(&mut machine.belay(&["workspace", "restore", "--undo"]));
    let interrupted = restore();
    interrupted.says("held by task holder").await;
    interrupted.signal(Signal::INT);
    assert_eq!(interrupted.output().await.exited(130).stdout, "");
    assert_eq!(last_restore(machine).await, "TASK_STATUS_CANCELLED");

    let patient = restore();
    patient.says("held by task holder").await;
    assert_eq!(machine.read("file"), "1\n");
    holder.release().await;
    holder.output().await.exited(0);
    patient.output().await.exited(0);
    assert_eq!([machine.read("file"), machine.read("other")], ["0\n", "2\n"]);
}

async fn a_restore_that_cannot_read_the_directory_leaves_no_open_task(machine: &mut Machine) {
    machine.begin("removed", "echo 0 > file").await;
    machine.work(&[], "echo 1 > file").await.exited(0);
    let directory = machine.dir.clone();
    machine.begin("elsewhere", "rm -r ../removed").await;
    let refused = workspace(machine, &["restore", "--undo", "--dir", directory.to_str().unwrap()]).await;
    assert_eq!(refused.exited(1).said("nothing was restored: ").stdout, "");
    assert!(!directory.exists());
    assert_eq!(last_restore(machine).await, "TASK_STATUS_CANCELLED");
    assert_eq!(machine.call(&["inbox"]).await.exited(0).stdout, "Nothing needs a person.\n");
}
