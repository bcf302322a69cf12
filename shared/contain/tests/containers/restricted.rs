//! Machines set up otherwise than this one, staged in namespaces whose limits and mounts bind nobody else.

use std::fs;
use std::path::Path;

use belay_contain::{Container, Error, Exit, Preference};
use nix::sched::{CloneFlags, unshare};
use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_change};
use rustix::process::{getegid, geteuid};
use tempfile::tempdir;

use crate::support::{PATIENCE, proven, sh};

fn become_root_of_a_private_machine() {
    let (uid, gid) = (geteuid().as_raw(), getegid().as_raw());
    unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS).unwrap();
    fs::write("/proc/self/setgroups", "deny").unwrap();
    fs::write("/proc/self/gid_map", format!("0 {gid} 1")).unwrap();
    fs::write("/proc/self/uid_map", format!("0 {uid} 1")).unwrap();
}

pub async fn no_mount_reaches_a_host_that_shares_its_mounts(preference: Preference) {
    become_root_of_a_private_machine();
    // As systemd sets a machine up.
    mount_change("/", MountPropagationFlags::SHARED | MountPropagationFlags::REC).unwrap();
    let (sandbox, real) = (tempdir().unwrap(), tempdir().unwrap());
    let mut container = Container::create(preference).await.unwrap();
    container.enter(sandbox.path(), real.path()).await.unwrap();
    assert_eq!(sh(&mut container, "test $(cat /proc/1/comm) = belay-keeper && touch new").await, Exit::Code(0));
    assert!(sandbox.path().join("new").exists() && !real.path().join("new").exists());
    assert_eq!(fs::read_link("/proc/self").unwrap(), Path::new(&std::process::id().to_string()));
}

pub async fn a_strict_kernel_costs_the_mount_and_then_the_run(preference: Preference) {
    become_root_of_a_private_machine();
    mount("none", "/sys/fs/cgroup", "tmpfs", MountFlags::RDONLY, None).unwrap();

    fs::write("/proc/sys/user/max_mnt_namespaces", "0").unwrap();
    let sandbox = tempdir().unwrap();
    let mut container = Container::create(Preference::Auto).await.unwrap();
    assert!(!container.can_mount());
    container.incarnation().verify().unwrap();
    container.enter(sandbox.path(), Path::new("/nonexistent")).await.unwrap();
    assert_eq!(sh(&mut container, r#"printf %s "$PWD" >here"#).await, Exit::Code(0));
    assert_eq!(Path::new(&fs::read_to_string(sandbox.path().join("here")).unwrap()), sandbox.path());
    assert_eq!(container.incarnation().stop(PATIENCE).await, proven(preference));

    fs::write("/proc/sys/user/max_pid_namespaces", "0").unwrap();
    let refusal = Container::create(Preference::Auto).await.unwrap_err();
    assert!(matches!(refusal, Error::Unavailable { .. }));
    for part in ["cannot make a PID namespace", "CAP_SYS_ADMIN", "mount cgroup v2 writable"] {
        assert!(refusal.to_string().contains(part), "{refusal}");
    }
}
