//! When a stop is proven, when it is not, and what a stop may kill.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::pin::pin;
use std::process::{Command, Stdio};
use std::task::{Context, Waker};

use belay_contain::{Cgroup, Container, Error, Exit, Incarnation, Liveness, Preference, Process, Proof, SpawnError};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::tempdir;

use crate::support::{PATIENCE, Straggler, proven, sh, this_binary, words};

fn is_pending(future: impl Future) -> bool {
    pin!(future).poll(&mut Context::from_waker(Waker::noop())).is_pending()
}

pub async fn a_detached_child_blocks_the_proof_until_stop(preference: Preference) {
    let dir = tempdir().unwrap();
    let mut container = Container::create(preference).await.unwrap();
    let incarnation = container.incarnation().clone();
    incarnation.verify().unwrap();
    let straggler = Straggler::leave_in(&mut container, dir.path()).await;
    assert!(straggler.is_alive());
    assert_eq!(incarnation.probe(), Liveness::Alive);
    assert!(is_pending(incarnation.keeper_ended()));

    container.spawn(&words(["sleep", "600"]), &[]).await.unwrap();
    let stops = tokio::join!(incarnation.stop(PATIENCE), incarnation.stop(PATIENCE));
    assert_eq!(stops, (proven(preference), proven(preference)));
    assert!(!straggler.is_alive());
    assert_eq!(incarnation.probe(), proven(preference));
    assert_eq!(incarnation.stop(PATIENCE).await, proven(preference));
    assert!(incarnation.verify().is_err());
    assert!(incarnation.cgroup.is_none_or(|cgroup| !Path::new(&cgroup.path).exists()));

    assert_eq!(container.wait().await, Exit::ContainerGone);
    assert!(matches!(container.spawn(&words(["true"]), &[]).await, Err(SpawnError::Container(Error::Gone))));
}

/// A launcher that leaves a straggler in its working directory, prints its incarnation, and waits to be killed.
pub async fn launch_and_hang(preference: Preference) {
    let mut container = Container::create(preference).await.unwrap();
    let _straggler = Straggler::leave_in(&mut container, Path::new(".")).await;
    println!("{}", serde_json::to_string(container.incarnation()).unwrap());
    std::future::pending().await
}

pub async fn a_killed_launcher_takes_the_container_with_it(preference: Preference) {
    let dir = tempdir().unwrap();
    let mut launcher =
        this_binary("launch_and_hang", preference).current_dir(&dir).stdout(Stdio::piped()).spawn().unwrap();
    let line = BufReader::new(launcher.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let incarnation: Incarnation = serde_json::from_str(&line).unwrap();
    let mut straggler = Straggler::find(dir.path());
    incarnation.verify().unwrap();

    launcher.kill().unwrap();
    launcher.wait().unwrap();
    incarnation.keeper_ended().await;
    straggler.wait_for_end();
    assert_eq!(incarnation.stop(PATIENCE).await, proven(preference));
}

pub async fn a_killed_keeper_leaves_no_false_proof(preference: Preference) {
    let dir = tempdir().unwrap();
    let mut container = tokio::spawn(Container::create(preference)).await.unwrap().unwrap();
    let incarnation = container.incarnation().clone();
    let straggler = Straggler::leave_in(&mut container, dir.path()).await;

    kill_process(Pid::from_raw(incarnation.keeper.pid.cast_signed()).unwrap(), Signal::KILL).unwrap();
    incarnation.keeper_ended().await;
    // A namespace dies with its init. A cgroup does not.
    let survives = preference == Preference::Cgroup;
    assert_eq!(straggler.is_alive(), survives);
    assert_eq!(incarnation.probe(), if survives { Liveness::Alive } else { proven(preference) });

    assert_eq!(tokio::spawn(async move { incarnation.stop(PATIENCE).await }).await.unwrap(), proven(preference));
    assert!(!straggler.is_alive());
}

pub async fn a_wrong_claim_is_refused_and_kills_nothing(preference: Preference) {
    let mut container = Container::create(preference).await.unwrap();
    let real = container.incarnation().clone();

    // A keeper that ended long ago, whose pid and cgroup path have both been given to the live container since.
    let earlier = Incarnation {
        keeper: Process { start_time: real.keeper.start_time - 1, ..real.keeper.clone() },
        cgroup: real.cgroup.clone().map(|cgroup| Cgroup { id: cgroup.id + 1, ..cgroup }),
    };
    assert!(earlier.verify().is_err());
    assert_eq!(earlier.stop(PATIENCE).await, proven(preference));

    let mut bystander = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
    let start_time = procfs::process::Process::new(bystander.id().cast_signed()).unwrap().stat().unwrap().starttime;
    let not_a_keeper = Process { pid: bystander.id(), start_time, ..real.keeper.clone() };
    let dir = tempdir().unwrap();
    let not_a_cgroup = Cgroup { path: format!("{}/belay-run-1", dir.path().display()), id: 1 };
    let mut claims = vec![
        Incarnation { keeper: not_a_keeper.clone(), cgroup: None },
        Incarnation { keeper: earlier.keeper.clone(), cgroup: Some(not_a_cgroup) },
    ];
    if let Some(cgroup) = &real.cgroup {
        assert!(Incarnation { keeper: not_a_keeper, ..real.clone() }.verify().is_err());
        claims.push(Incarnation { cgroup: None, ..real.clone() });
        claims.push(Incarnation { cgroup: earlier.cgroup.clone(), ..real.clone() });
        // A cgroup of this test's own, inside the container's, that is not named as Belay names them.
        let path = format!("{}/other", cgroup.path);
        std::fs::create_dir(&path).unwrap();
        let id = std::os::unix::fs::MetadataExt::ino(&std::fs::metadata(&path).unwrap());
        claims.push(Incarnation { cgroup: Some(Cgroup { path, id }), ..real.clone() });
    }
    for claim in claims {
        assert!(claim.verify().is_err(), "{claim:?}");
        assert!(matches!(claim.stop(PATIENCE).await, Liveness::Unknown(_)), "{claim:?}");
    }

    assert!(bystander.wait().unwrap().success(), "it ends on its stdin, not on a signal");
    assert_eq!(sh(&mut container, "true").await, Exit::Code(0));
}

pub async fn another_boot_is_proof_only_on_this_machine(preference: Preference) {
    let mut container = Container::create(preference).await.unwrap();
    let real = container.incarnation().clone();
    let with = |keeper| Incarnation { keeper, ..real.clone() };

    let booted = with(Process { boot_id: "an-earlier-boot".into(), ..real.keeper.clone() });
    assert!(booted.verify().is_err());
    if real.keeper.machine.starts_with("unidentified") {
        assert!(matches!(booted.stop(PATIENCE).await, Liveness::Unknown(_)));
    } else {
        assert_eq!(booted.stop(PATIENCE).await, Liveness::Stopped(Proof::MachineBooted));
        assert_eq!(booted.keeper.probe(), Liveness::Stopped(Proof::MachineBooted));
        booted.keeper_ended().await;
    }

    for elsewhere in [
        with(Process { machine: "another".into(), ..booted.keeper.clone() }),
        with(Process { machine: "another".into(), ..real.keeper.clone() }),
        with(Process { pid_namespace: 1, ..real.keeper.clone() }),
    ] {
        assert!(elsewhere.verify().is_err());
        assert!(matches!(elsewhere.stop(PATIENCE).await, Liveness::Unknown(_)), "{elsewhere:?}");
        assert!(is_pending(elsewhere.keeper_ended()));
    }
    assert_eq!(sh(&mut container, "true").await, Exit::Code(0));
}
