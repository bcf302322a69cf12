//! Each mistake either works or gets one line with its cause and its fix, and the directory is untouched.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::support::machine::{Machine, belay};
use crate::support::process::Process;

#[tokio::test]
async fn a_missing_or_unreadable_directory() {
    let machine = Machine::of_ordinary_user();
    machine.write("locked/file", "kept");
    machine.run(&["--dir", "missing"], "true").await.exited(2).said_only(&["missing", "No such file", "--dir"]);
    machine.run(&["--dir", "locked/file"], "true").await.exited(2).said_only(&["Not a directory", "--dir"]);
    for mode in [0o300, 0o600] {
        fs::set_permissions(machine.dir.join("locked"), fs::Permissions::from_mode(mode)).unwrap();
        machine.run(&["--dir", "locked"], "true").await.exited(2).said_only(&["Permission denied", "--dir"]);
    }
    fs::set_permissions(machine.dir.join("locked"), fs::Permissions::from_mode(0o700)).unwrap();
    machine.assert_files(&[("locked/file", "kept")]);
    assert!(!machine.home.exists());
}

#[tokio::test]
async fn a_command_that_cannot_start_is_never_retried() {
    let machine = Machine::new();
    machine.write("script", "not executable");
    machine.call(&["run", "--task", "t", "--", "no-such-command"]).await.exited(1).said_only(&[
        "no-such-command",
        "No such file",
        "PATH",
    ]);
    machine.call(&["run", "--", "./script"]).await.exited(1).said_only(&["./script", "Permission denied"]);
    assert_eq!(machine.status("t").await["latest_run"]["attempt"], 1);
    machine.assert_files(&[("script", "not executable")]);
}

#[tokio::test]
async fn a_home_inside_the_directory_or_around_it() {
    let mut machine = Machine::new();
    std::os::unix::fs::symlink(&machine.dir, machine.outside("link")).unwrap();
    for home in [
        machine.dir.join("a/b"),
        machine.outside("link/home"),
        "home".into(),
        machine.outside("new/../dir/home"),
        machine.outside(""),
    ] {
        machine.home = home;
        machine.run(&[], "true").await.exited(2).said_only(&["is inside"]);
    }
    machine.assert_files(&[]);
}

#[tokio::test]
async fn a_home_that_holds_other_files_or_a_newer_format() {
    let machine = Machine::new();
    fs::create_dir(&machine.home).unwrap();
    fs::write(machine.home.join("thesis"), "").unwrap();
    machine.run(&[], "true").await.exited(2).said_only(&["holds other files", "BELAY_HOME"]);
    fs::write(machine.home.join("format-2"), "").unwrap();
    machine.run(&[], "true").await.exited(2).said_only(&["a newer Belay"]);
}

#[tokio::test]
async fn a_home_too_deep_for_a_socket_works() {
    let mut machine = Machine::new();
    machine.home = machine.outside(&format!("{0}/{0}", "long ".repeat(40)));
    machine.run(&[], "echo work > file").await.exited(0);
    machine.assert_files(&[("file", "work\n")]);
}

#[tokio::test]
async fn a_bad_flag() {
    let machine = Machine::new();
    for (flags, cause) in [
        (["--attempts", "0"], "--attempts"),
        (["--timeout", "soon"], "a number and a unit"),
        (["--timeout", "0s"], "leave it out"),
        (["--task", ""], "must not be empty"),
        (["--atempts", "2"], "--atempts"),
    ] {
        machine.run(&flags, "echo > file").await.exited(2).said_only(&[cause]);
    }
    machine.call(&["run"]).await.exited(2).said_only(&["COMMAND"]);
    machine.assert_files(&[]);
}

#[tokio::test]
async fn a_bad_setting() {
    let machine = Machine::new();
    for (settings, cause) in [
        ("[recovery]\nlost_aftr = '1s'", "lost_aftr"),
        ("[recovery]\nlost_after = 'soon'", "recovery.lost_after"),
        ("[recovery]\nturn = '0s'", "at least 10ms"),
        ("[recovery]\nsave_slots = 0", "recovery.save_slots"),
        ("a = 1\npassword = 'hunter2", "line 2"),
    ] {
        machine.configure(settings);
        let output = machine.run(&[], "echo > file").await.exited(2).said_only(&["settings.toml", cause]);
        assert!(!output.stderr.contains("hunter2"), "{}", output.stderr);
    }
    machine.assert_files(&[]);

    machine.configure("\u{feff}# saved on Windows\r\n\r\n[workspace]\r\nmax_entries = 1\r\n");
    machine.write("a", "");
    machine.write("b", "");
    machine.run(&[], "true").await.exited(1).said_only(&["limit of 1 entries"]);
}

#[tokio::test]
async fn a_service_with_an_unknown_or_missing_setting() {
    let serve = async |name, value| {
        Process::spawn(belay().args(["serve", "recovery"]).env(name, value)).output().await.exited(2)
    };
    serve("BELAY_LISTN", "127.0.0.1:0").await.said_only(&["listn"]);
    serve("BELAY_RECOVERY__TURNS", "1s").await.said_only(&["turns"]);
    serve("BELAY_LISTEN", "127.0.0.1:0").await.said_only(&["database.url", "BELAY_DATABASE__URL"]);
}

#[tokio::test]
async fn a_missing_postgresql() {
    let machine = Machine::new();
    let mut command = machine.belay(&["run", "--", "touch", "file"]);
    Process::spawn(command.env("BELAY_POSTGRES_BIN", machine.outside("nowhere")))
        .output()
        .await
        .exited(1)
        .said_only(&["PostgreSQL", "BELAY_POSTGRES_BIN"]);
    machine.assert_files(&[]);
}

#[tokio::test]
async fn a_run_inside_a_run_and_a_task_in_another_directory() {
    let machine = Machine::new();
    let nested = format!("{} run -- true", env!("CARGO_BIN_EXE_belay"));
    machine.run(&["--attempts", "1"], &nested).await.exited(1).said("already inside a run");

    fs::create_dir(machine.outside("other")).unwrap();
    let run = machine.start(&["--task", "t"], "echo ready; read _");
    run.prints("ready").await;
    machine
        .run(&["--task", "t", "--dir", "../other"], "true")
        .await
        .exited(2)
        .said_only(&["is unfinished in", "--dir"]);
}
