//! The free-space floor, on a small disk for the sandboxes and another for the store.

use std::fs;
use std::path::{Path, PathBuf};

use belay_api::Reason;
use belay_api::workspace::CheckpointSandboxRequest;
use belay_client::request_id;
use rustix::process::geteuid;
use tokio::process::Command;

use super::trees::{archive, import, registered};
use super::{Rig, caps};
use crate::support::eventually;
use crate::support::process::Process;
use crate::support::sandbox::{as_hold, fill};

const DISK: usize = 1 << 20;
const FLOOR: usize = DISK / 2;
const FILE: usize = 64 << 10;

/// Starts the service again with small disks, and returns them as it sees them.
async fn with_small_disks(rig: &mut Rig) -> [PathBuf; 2] {
    let deployment = &mut rig.shelf.deployment;
    let company = sqlx::query_scalar("SELECT company_id::text FROM belay_recovery.tasks");
    let company: String = company.fetch_one(&deployment.database).await.unwrap();
    let disks = [deployment.path("data/sandboxes"), deployment.path("data/objects").join(company)];
    fs::create_dir(&disks[1]).unwrap();
    let serving =
        deployment.serving("workspace", deployment.address("workspace").to_string().split("//").last().unwrap());
    let (serving, mount) = (serving.as_std(), format!("mount -t tmpfs -o size={DISK} small"));
    let mut unshare = Command::new("unshare");
    unshare.args(["--map-current-user", "--keep-caps"].iter().filter(|_| !geteuid().is_root()));
    unshare.args(["--mount", "sh", "-ec", &format!(r#"{mount} "$0"; {mount} "$1"; shift; exec "$@""#)]);
    unshare.args(&disks).arg(serving.get_program()).args(serving.get_args());
    unshare.envs(serving.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let service = &mut deployment.service("workspace").process;
    service.kill().await;
    *service = Process::spawn(unshare.env("BELAY_WORKSPACE__FREE_SPACE_FLOOR", FLOOR.to_string()));
    service.prints("is listening on").await;
    caps::impose(service);
    disks.map(|disk| format!("/proc/{}/root{}", service.pid().as_raw_nonzero(), disk.display()).into())
}

fn leave(disk: &Path, free: usize) {
    let filler = disk.join("filler");
    fs::write(&filler, "").unwrap();
    let room = rustix::fs::statvfs(disk).unwrap();
    fs::write(filler, vec![1; (room.f_bavail * room.f_frsize) as usize - free]).unwrap();
}

pub async fn the_free_space_floor(rig: &mut Rig) {
    let before = rig.shelf.stored().await;
    let [sandboxes, store] = with_small_disks(rig).await;
    let (shelf, words) = (&rig.shelf, format!("free-space floor of {FLOOR}"));
    let write = format!("head -c {FILE} /dev/urandom > file");
    eventually("the service", async || shelf.platform.get_workspace(&before).await.is_ok()).await;

    let workspace = import(shelf, archive(&shelf.directory(&write))).await.unwrap().workspace.unwrap().id;
    let (started, _sandbox) = registered(shelf, &workspace).await;
    leave(&sandboxes, FLOOR + FILE - 1);
    rig.refuses(Reason::StorageFailed, &words, fill(&shelf.platform, &started)).await;
    leave(&sandboxes, FLOOR + FILE);
    fill(&shelf.platform, &started).await.unwrap();

    // A pack is a little longer than its file, and a disk counts whole pages.
    let (too_little, enough) = (FLOOR + FILE, FLOOR + FILE + rustix::fs::statvfs(&store).unwrap().f_frsize as usize);
    let run = shelf.provider.start(&shelf.platform, &shelf.task(&shelf.stored().await).await).await;
    run.sh(&write).await;
    let request = CheckpointSandboxRequest { request_id: request_id(), run_id: run.run_id().into() };
    leave(&store, too_little);
    let mut hold = as_hold(&shelf.platform, &run.started).workspaces();
    rig.refuses(Reason::StorageFailed, &words, hold.checkpoint_sandbox(request)).await;
    leave(&store, enough);
    shelf.checkpoint(&run.started).await;

    let tar = archive(&shelf.directory(&write));
    leave(&store, too_little);
    rig.refuses(Reason::StorageFailed, &words, shelf.attach("t", &tar)).await;
    leave(&store, enough);
    shelf.attach("t", &tar).await.unwrap();
}
