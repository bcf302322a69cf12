//! A container without an engine. Bubblewrap gives the binary a read-only root with only what the image has, its mounts
//! at their own paths, and an `/etc/hosts` that points names at loopback.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use reqwest::Client;
use rustix::process::{Pid, Signal, kill_process};

use crate::support::eventually;
use crate::support::process::Process;
use crate::support::tools::tool;

/// The Dockerfile's.
pub const USER: i64 = 65532;
/// The tests' binary is not static, as the image's is.
const IMAGE: [&str; 6] = ["/lib", "/lib64", "/usr/lib", "/usr/lib64", "/etc/ssl", "/etc/pki"];
const SHELL: [&str; 2] = ["/bin", "/usr/bin"];

pub struct Container {
    /// In place of the entrypoint. Such a container is an agent's, and has a shell.
    pub command: Option<Vec<String>>,
    pub arguments: Vec<String>,
    pub variables: BTreeMap<String, String>,
    pub mounts: Vec<Mount>,
    pub user: i64,
}

pub struct Mount {
    pub source: PathBuf,
    pub target: String,
    pub read_only: bool,
}

impl Container {
    /// No name resolves but `hosts`.
    pub fn start(&self, hosts: &[String], scratch: &Path) -> Process {
        let etc = tempfile::tempdir_in(scratch).unwrap().keep();
        fs::write(etc.join("hosts"), hosts.iter().map(|host| format!("127.0.0.1 {host}\n")).collect::<String>())
            .unwrap();
        fs::write(etc.join("nsswitch.conf"), "hosts: files\n").unwrap();

        let (mut bwrap, user) = (tool("bwrap", scratch), self.user.to_string());
        bwrap.args(["--die-with-parent", "--unshare-user", "--uid", &user, "--gid", &user]);
        bwrap.args(["--proc", "/proc", "--dev", "/dev", "--chdir", "/"]);
        bwrap.args(["--ro-bind", env!("CARGO_BIN_EXE_belay"), "/usr/local/bin/belay"]);
        for path in IMAGE.iter().chain(self.command.iter().flat_map(|_| &SHELL)) {
            bwrap.args(["--ro-bind-try", path, path]);
        }
        for name in ["hosts", "nsswitch.conf"] {
            bwrap.arg("--ro-bind").arg(etc.join(name)).arg(format!("/etc/{name}"));
        }
        for mount in &self.mounts {
            bwrap.arg(if mount.read_only { "--ro-bind" } else { "--bind" }).arg(&mount.source).arg(&mount.target);
        }
        bwrap.args(["--remount-ro", "/", "--"]).args(self.command.clone().unwrap_or_else(|| vec!["belay".into()]));
        bwrap.args(&self.arguments).envs([("HOME", "/"), ("PATH", "/usr/local/bin:/usr/bin:/bin")]);
        Process::spawn(bwrap.envs(&self.variables))
    }
}

/// Waits until a service that has just been started passes an HTTP probe.
pub async fn passes(container: &Process, port: impl std::fmt::Display, path: &str) {
    let (client, url) =
        (Client::builder().no_proxy().tls_certs_only([]).build().unwrap(), format!("http://127.0.0.1:{port}{path}"));
    container.prints("is listening on").await;
    eventually(&url, async || client.get(&url).send().await.is_ok_and(|reply| reply.status().is_success())).await;
}

/// Sends SIGTERM, which bubblewrap would not pass on, and checks that the container ends well.
pub async fn terminate(container: Process) {
    let bwrap = container.pid().as_raw_pid();
    let child = fs::read_to_string(format!("/proc/{bwrap}/task/{bwrap}/children")).unwrap();
    kill_process(Pid::from_raw(child.trim().parse().unwrap()).unwrap(), Signal::TERM).unwrap();
    container.output().await.exited(0);
}
