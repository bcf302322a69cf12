//! What a command finds in a container, and what the launcher learns of it.

use std::ffi::OsString;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::pin::pin;
use std::task::{Context, Waker};

use belay_contain::{Container, Error, Exit, Preference, SpawnError};
use rustix::io::Errno;
use rustix::process::{WaitOptions, getegid, geteuid};
use tempfile::tempdir;

use crate::support::{Straggler, proven, sh, words};

pub async fn commands_run_in_turn_and_a_missing_one_harms_nothing(preference: Preference) {
    let mut container = Container::create(preference).await.unwrap();
    let refused: [(&[OsString], _); 4] = [
        (&words(["no-such-command"]), ErrorKind::NotFound),
        (&words(["/etc/passwd"]), ErrorKind::PermissionDenied),
        (&words(["true", "a\0b"]), ErrorKind::InvalidInput),
        (&[], ErrorKind::InvalidInput),
    ];
    for (command, kind) in refused {
        let refusal = container.spawn(command, &[]).await;
        assert!(matches!(&refusal, Err(SpawnError::CannotStart(cause)) if cause.kind() == kind), "{refusal:?}");
    }
    assert_eq!(sh(&mut container, "exit 7").await, Exit::Code(7));
    assert_eq!(container.wait().await, Exit::Code(7));
    container.signal(libc::SIGKILL).await.unwrap();

    container.spawn(&words(["sleep", "600"]), &[]).await.unwrap();
    assert!(matches!(container.spawn(&words(["true"]), &[]).await, Err(SpawnError::Container(Error::Failed(_)))));
    assert!(container.signal(-1).await.is_err());
    container.signal(libc::SIGTERM).await.unwrap();
    assert_eq!(container.wait().await, Exit::Signal(libc::SIGTERM));

    // `kill -0` succeeds on a zombie, so this ends only if the orphan is reaped.
    let orphan = "pid=$(sh -c 'true & echo $!'); while kill -0 $pid 2>/dev/null; do :; done; exit 3";
    assert_eq!(sh(&mut container, orphan).await, Exit::Code(3));
}

pub async fn a_command_starts_with_nothing_of_belays(preference: Preference) {
    let list_descriptors = "ls /proc/self/fd";
    let users_own = std::process::Command::new("sh").args(["-c", list_descriptors]).output().unwrap().stdout;
    // SAFETY: ignoring a signal runs no code.
    unsafe { libc::signal(libc::SIGUSR1, libc::SIG_IGN) };
    let dir = tempdir().unwrap();
    let mut container = Container::create(preference).await.unwrap();
    container.enter(dir.path(), dir.path()).await.unwrap();

    assert_eq!(sh(&mut container, &format!("{list_descriptors} >descriptors")).await, Exit::Code(0));
    assert_eq!(fs::read(dir.path().join("descriptors")).unwrap(), users_own);
    assert_eq!(sh(&mut container, "test $(cat /proc/$PPID/comm) = belay-keeper").await, Exit::Code(0));

    // With no shell in between, which would tidy its signals.
    container.spawn(&words(["cp", "/proc/self/status", "status"]), &[]).await.unwrap();
    assert_eq!(container.wait().await, Exit::Code(0));
    let status = fs::read_to_string(dir.path().join("status")).unwrap();
    let field = |name: &str| status.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next());
    let mask = |name| u64::from_str_radix(field(name).unwrap(), 16).unwrap();
    assert_eq!(mask("SigBlk:"), 0);
    // The C library keeps signals 32 and 33 to itself, and SIGHUP is the user's.
    assert_eq!(mask("SigIgn:") & !(0b11 << 31 | 1), 0);
    assert_eq!(field("Uid:").unwrap(), geteuid().as_raw().to_string());
    assert_eq!(field("Gid:").unwrap(), getegid().as_raw().to_string());
    if !geteuid().is_root() {
        assert_eq!([mask("CapPrm:"), mask("CapEff:"), mask("CapAmb:")], [0; 3]);
    }
}

pub async fn the_sandbox_hides_the_real_directory_from_commands_only(preference: Preference) {
    let odd = OsString::from_vec(b"not \xff\n utf-8".to_vec());
    let parent = tempdir().unwrap();
    let (sandbox, real) = (parent.path().join("sandbox"), parent.path().join(&odd));
    fs::create_dir(&sandbox).unwrap();
    fs::create_dir(&real).unwrap();
    fs::write(real.join("original"), "").unwrap();
    std::env::set_current_dir(&real).unwrap();

    let mut container = Container::create(preference).await.unwrap();
    assert!(container.can_mount());
    let refusal = container.enter(Path::new("/nonexistent"), &real).await.unwrap_err().to_string();
    assert!(refusal.starts_with("cannot mount \"/nonexistent\"") && !refusal.contains('\n'), "{refusal}");
    container.enter(&sandbox, &real).await.unwrap();

    let script =
        r#"test "$PWD" = "$REAL" && ! test -e original && ! test -e "$REAL/original" && printf %s "$0" >"$REAL/new""#;
    let command = ["sh".into(), "-c".into(), script.into(), odd.clone()];
    container.spawn(&command, &[("REAL".into(), real.clone().into())]).await.unwrap();
    assert_eq!(container.wait().await, Exit::Code(0));
    assert_eq!(fs::read(sandbox.join("new")).unwrap(), odd.into_vec());
    assert!(real.join("original").exists() && !real.join("new").exists());
}

pub async fn an_abandoned_request_does_not_confuse_the_next(preference: Preference) {
    let mut container = Container::create(preference).await.unwrap();
    assert_eq!(sh(&mut container, "exit 1").await, Exit::Code(1));
    // Larger than the socket's buffer, so that it is abandoned when partly sent.
    let env: Vec<_> = (0..8).map(|n| (format!("LARGE{n}").into(), "x".repeat(100_000).into())).collect();
    let command = words(["sh", "-c", "exit 2"]);
    assert!(pin!(container.spawn(&command, &env)).poll(&mut Context::from_waker(Waker::noop())).is_pending());
    assert_eq!(container.wait().await, Exit::Code(2));
    assert_eq!(sh(&mut container, "exit 3").await, Exit::Code(3));
}

pub async fn a_drop_leaves_nothing(preference: Preference) {
    let dir = tempdir().unwrap();
    let mut container = Container::create(preference).await.unwrap();
    let incarnation = container.incarnation().clone();
    let straggler = Straggler::leave_in(&mut container, dir.path()).await;

    drop(container);
    assert!(!straggler.is_alive());
    assert_eq!(incarnation.probe(), proven(preference));
    assert!(!Path::new(&format!("/proc/{}", incarnation.keeper.pid)).exists());
    assert_eq!(rustix::process::wait(WaitOptions::NOHANG).unwrap_err(), Errno::CHILD);
    assert!(incarnation.cgroup.is_none_or(|cgroup| !Path::new(&cgroup.path).exists()));
}
