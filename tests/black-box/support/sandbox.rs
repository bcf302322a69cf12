//! A local sandbox as any platform could make one: a shell that is the init of a PID namespace.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use belay_api::provider;
use belay_api::recovery::Started;
use belay_api::workspace::{FillSandboxRequest, RegisterSandboxRequest};
use belay_client::{Token, request_id};
use tokio::process::Command;
use tonic::Status;

use super::platform::{Platform, run_id};
use super::process::Process;

pub struct Sandbox {
    pub root: PathBuf,
    pub init: Process,
    incarnation: provider::Incarnation,
}

impl Sandbox {
    /// Its init lives until it is released or killed.
    pub async fn spawn() -> Self {
        let mut command = Command::new("unshare");
        command.args([
            "--map-current-user",
            "--pid",
            "--fork",
            "--kill-child",
            "sh",
            "-c",
            "printf belay-keeper > /proc/self/comm; read s < /proc/self/stat; echo $s; read _",
        ]);
        let init = Process::spawn(&mut command);
        let stat = init.prints("(belay-keeper)").await;
        let fields: Vec<_> = stat.split(' ').collect();
        let belay_contain::Process { machine, boot_id, pid_namespace, .. } = belay_contain::Process::current().unwrap();
        let (pid, start_time) = (fields[0].parse().unwrap(), fields[21].parse().unwrap());
        let keeper = Some(provider::Process { machine, boot_id, pid_namespace, pid, start_time });
        let local = provider::incarnation::Provider::Local(provider::LocalIncarnation { keeper, cgroup: None });
        Self { root: PathBuf::new(), init, incarnation: provider::Incarnation { provider: Some(local) } }
    }

    /// A sandbox that is registered and filled.
    pub async fn ready(platform: &Platform, started: &Started) -> Self {
        let mut sandbox = Self::spawn().await;
        sandbox.register(platform, started).await.unwrap();
        fill(platform, started).await.unwrap();
        sandbox
    }

    pub async fn register(&mut self, platform: &Platform, started: &Started) -> Result<(), Status> {
        let incarnation = Some(self.incarnation.clone());
        let request = RegisterSandboxRequest { request_id: request_id(), run_id: run_id(started).into(), incarnation };
        let reply = as_hold(platform, started).workspaces().register_sandbox(request).await?;
        self.root = OsString::from_vec(reply.into_inner().root).into();
        Ok(())
    }

    pub fn write(&self, name: &str, text: &str) {
        std::fs::write(self.root.join(name), text).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.root.join(name)).unwrap()
    }
}

pub async fn fill(platform: &Platform, started: &Started) -> Result<(), Status> {
    let request = FillSandboxRequest { request_id: request_id(), run_id: run_id(started).into(), ..Default::default() };
    as_hold(platform, started).workspaces().fill_sandbox(request).await.map(drop)
}

/// The platform with a run's hold token.
pub fn as_hold(platform: &Platform, started: &Started) -> Platform {
    Platform { token: Token::new(&started.hold_token).unwrap(), ..platform.clone() }
}
