//! Starting the stack in the background and stopping it.
//!
//! Any number of commands may start it at once. Each spawns a candidate; the one that gets the home's lock serves, and
//! the others leave when its socket answers. A candidate says on its stdout, in one line, how that went.

use std::fs::File;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, bail};
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, BufReader};

use super::Home;
use super::host::Stack;
use super::settings::Settings;
use crate::output::{say, show};

const READY: &str = "ready";
/// A lock that is held with no socket belongs to a stack that is starting or stopping.
const POLL: Duration = Duration::from_millis(20);
const LONGEST_LOG: u64 = 16 << 20;

/// Returns when the home's stack accepts connections.
pub async fn ensure(home: &Home) -> anyhow::Result<()> {
    if home.connect().await.is_some() {
        return Ok(());
    }
    // A mistake in these is the user's, and is reported as one.
    Settings::read(home)?;
    let log = home.join("stack.log");
    if log.metadata().is_ok_and(|log| log.len() > LONGEST_LOG) {
        std::fs::rename(&log, home.join("stack.log.old")).with_context(|| format!("cannot rotate {log:?}"))?;
    }
    let stderr =
        File::options().create(true).append(true).open(&log).with_context(|| format!("cannot open {log:?}"))?;

    // This path still names the running binary after an upgrade has replaced the file.
    let mut command = tokio::process::Command::new("/proc/self/exe");
    command.arg0("belay").args(["dev", "--background"]).env("BELAY_HOME", home.path()).current_dir("/");
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(stderr);
    // SAFETY: `detach` makes only system calls, which is all that is allowed between fork and exec.
    unsafe { command.pre_exec(detach) };
    let mut candidate = command.spawn().context("cannot start the local stack")?;
    let stdout = candidate.stdout.take().context("the stack has no stdout")?;
    match BufReader::new(stdout).lines().next_line().await? {
        Some(line) if line == READY => Ok(()),
        Some(cause) => bail!("cannot start the local stack: {cause}"),
        None => bail!("the local stack ended as it started: see {log:?}"),
    }
}

/// Leaves the terminal's session, and keeps no pipe or lock of the caller's open for the stack's lifetime.
fn detach() -> std::io::Result<()> {
    rustix::process::setsid()?;
    // SAFETY: this only marks descriptors close-on-exec. On a kernel without it they stay open, as they would anyway.
    unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) };
    Ok(())
}

/// The candidate that [`ensure`] spawns.
pub async fn background() -> anyhow::Result<()> {
    let started = start_unless_another_does().await;
    match &started {
        Ok(_) => show!("{READY}"),
        Err(error) => show!("{error:#}"),
    }
    let Some(mut stack) = started? else { return Ok(()) };
    let served = stack.serve(true).await;
    stack.stop().await.and(served)
}

async fn start_unless_another_does() -> anyhow::Result<Option<Stack>> {
    let home = Home::open()?;
    loop {
        if let Some(lock) = home.try_lock()? {
            return Ok(Some(Stack::start(&home, lock).await?));
        }
        if home.connect().await.is_some() {
            return Ok(None);
        }
        tokio::time::sleep(POLL).await;
    }
}

/// `belay dev --stop`.
pub async fn stop() -> anyhow::Result<()> {
    let stopped = match Home::existing()? {
        Some(home) => shut_down(&home).await?,
        None => false,
    };
    say!("the local stack {}", if stopped { "has stopped" } else { "is not running" });
    Ok(())
}

/// Returns when the home has no stack, and says whether it had one.
pub async fn shut_down(home: &Home) -> anyhow::Result<bool> {
    let mut signalled = None;
    while home.try_lock()?.is_none() {
        let server = home.connect().await.and_then(|socket| Pid::from_raw(socket.peer_cred().ok()?.pid()?));
        match (server, signalled) {
            (Some(server), None) => {
                kill_process(server, Signal::TERM).context("cannot signal the stack")?;
                signalled = Some(server);
            }
            (Some(server), Some(stopped)) if server != stopped => {
                bail!("the stack stopped, and a `belay run` started it again: stop that run first");
            }
            _ => {}
        }
        tokio::time::sleep(POLL).await;
    }
    Ok(signalled.is_some())
}
