//! What the scenarios share.

use std::ffi::OsString;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use belay_contain::{Container, Exit, Liveness, Preference, Proof};
use rustix::fs::{CWD, Mode};

pub const PATIENCE: Duration = Duration::from_secs(60);

pub fn block_on<T>(scenario: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(scenario)
}

/// This binary, set to run one function. It is killed if it hangs, even in a blocking call.
pub fn this_binary(function: &str, preference: Preference) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.env("FUNCTION", function).env("PREFERENCE", preference.to_string());
    let set_alarm = || {
        nix::unistd::alarm::set(2 * PATIENCE.as_secs() as u32);
        Ok(())
    };
    // SAFETY: alarm is async-signal-safe.
    unsafe { std::os::unix::process::CommandExt::pre_exec(&mut command, set_alarm) };
    command
}

pub fn words<const N: usize>(words: [&str; N]) -> [OsString; N] {
    words.map(OsString::from)
}

pub async fn sh(container: &mut Container, script: &str) -> Exit {
    container.spawn(&words(["sh", "-c", script]), &[]).await.unwrap();
    container.wait().await
}

pub fn proven(preference: Preference) -> Liveness {
    Liveness::Stopped(if preference == Preference::Cgroup { Proof::CgroupEmpty } else { Proof::PidNamespaceGone })
}

/// A process in a session of its own that ignores signals and has outlived the command that started it.
///
/// It holds a pipe open, which shows whether it lives without relying on the code under test.
pub struct Straggler(BufReader<File>);

impl Straggler {
    pub async fn leave_in(container: &mut Container, dir: &Path) -> Straggler {
        let pipe = dir.join("straggler");
        rustix::fs::mkfifoat(CWD, &pipe, Mode::RWXU).unwrap();
        let script = r#"setsid sh -c 'trap "" HUP INT TERM; echo ready; exec sleep 600' >"$0" 2>&1 &"#;
        container.spawn(&words(["sh", "-c", script, pipe.to_str().unwrap()]), &[]).await.unwrap();
        let straggler = Straggler::find(dir);
        assert_eq!(container.wait().await, Exit::Code(0));
        straggler.when_ready()
    }

    /// Watches the straggler that another process left in `dir`.
    pub fn find(dir: &Path) -> Straggler {
        Straggler(BufReader::new(File::open(dir.join("straggler")).unwrap()))
    }

    fn when_ready(mut self) -> Straggler {
        assert_eq!(self.0.by_ref().lines().next().unwrap().unwrap(), "ready");
        self
    }

    pub fn is_alive(&self) -> bool {
        rustix::io::ioctl_fionbio(self.0.get_ref(), true).unwrap();
        self.0.get_ref().read(&mut [0]).is_err()
    }

    pub fn wait_for_end(&mut self) {
        rustix::io::ioctl_fionbio(self.0.get_ref(), false).unwrap();
        self.0.read_to_end(&mut Vec::new()).unwrap();
    }
}
