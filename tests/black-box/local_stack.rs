//! The local stack's own life, and the commands around it.

use std::os::unix::fs::MetadataExt;

use rustix::process::{Pid, test_kill_process};

use crate::support::eventually;
use crate::support::machine::Machine;
use crate::support::process::Process;

fn postmaster(machine: &Machine) -> Pid {
    let file = std::fs::read_to_string(machine.home.join("postgres/cluster/data/postmaster.pid")).unwrap();
    Pid::from_raw(file.lines().next().unwrap().parse().unwrap()).unwrap()
}

#[tokio::test]
async fn dev_prints_a_grpcurl_line_that_works_and_stop_ends_postgresql() {
    let mut machine = Machine::new();
    machine.home = machine.outside("it's a home");
    let dev = Process::spawn(&mut machine.belay(&["dev"]));
    let line = dev.prints("grpcurl").await;
    let reply = Process::spawn(tokio::process::Command::new("sh").args(["-c", &line])).output().await.exited(0);
    assert_eq!(reply.json()["principal"]["name"], "owner");
    assert_eq!(machine.home.metadata().unwrap().mode() & 0o777, 0o700);

    // Reflection knows google.rpc, so an error's details are shown.
    let line = line
        .replace("grpcurl", r#"grpcurl -d '{"task_id":"x"}'"#)
        .replace("authority.v1.AuthorityService/WhoAmI", "recovery.v1.RecoveryService/GetTask");
    Process::spawn(tokio::process::Command::new("sh").args(["-c", &line]))
        .output()
        .await
        .said(r#""reason": "NOT_FOUND""#);

    machine.call(&["dev"]).await.exited(1).said_only(&["already running", "belay dev --stop"]);
    let postgres = postmaster(&machine);
    machine.call(&["dev", "--stop"]).await.exited(0);
    dev.output().await.exited(0);
    assert!(test_kill_process(postgres).is_err());
}

#[tokio::test]
async fn an_idle_stack_exits_but_not_under_a_live_run_and_keeps_its_history() {
    let machine = Machine::new();
    machine.configure("idle_exit = '300ms'");
    let mut run = machine.start(&["--task", "t"], "echo ready; read _");
    run.prints("ready").await;
    let stack = machine.stack().await;

    // Another home's stack coexists, and goes idle first.
    let other = Machine::new();
    other.configure("idle_exit = '300ms'");
    other.call(&["status", "t"]).await.exited(1).said_only(&["there is no task"]);
    eventually("the idle stack's exit", async || !other.home.join("postgres/cluster/data/postmaster.pid").exists())
        .await;
    assert_eq!(machine.stack().await, stack);

    run.release().await;
    run.output().await.exited(0);
    eventually("the stack's exit", async || !machine.home.join("postgres/cluster/data/postmaster.pid").exists()).await;
    assert_eq!(machine.status("t").await["facts"]["status"], "TASK_STATUS_DONE");
}

#[tokio::test]
async fn a_saved_sandbox_is_removed_and_status_shows_names_as_text() {
    let machine = Machine::new();
    machine.run(&["--task", "red\x1b[31m"], "echo work > file").await.exited(0);
    let sandboxes = machine.home.join("workspace/sandboxes");
    eventually("the sandbox's removal", async || std::fs::read_dir(&sandboxes).unwrap().next().is_none()).await;

    let table = machine.call(&["status"]).await.exited(0).stdout;
    assert!(table.contains(r"red\u{1b}[31m  done") && !table.contains('\x1b'), "{table}");
    let details = machine.call(&["status", "red\x1b[31m"]).await.exited(0).stdout;
    assert!(details.contains("saved: 1 added") && !details.contains('\x1b'), "{details}");
}

#[tokio::test]
async fn doctor_passes_here_and_names_a_fix_when_it_does_not() {
    let machine = Machine::new();
    machine.configure("workspace.free_space_floor = 9000000000000000000");
    let report = machine.call(&["doctor"]).await.exited(1).stdout;
    assert!(
        report.lines().any(|line| line.starts_with("failed  store") && line.contains("free some space")),
        "{report}"
    );

    machine.configure("");
    assert_eq!(machine.call(&["doctor", "--json"]).await.exited(0).json()["ok"], true);
}
