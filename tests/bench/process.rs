//! Measuring one step as a process of its own, so that its peak memory is its alone.

use std::fs::File;
use std::io;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

pub struct Cost {
    pub seconds: f64,
    pub peak_mib: f64,
}

/// Runs a command to success, and returns what it cost and what it printed.
pub fn run(command: &mut Command) -> Result<(Cost, String)> {
    let program = command.get_program().to_owned();
    let started = Instant::now();
    let mut child = command.stdout(Stdio::piped()).spawn().with_context(|| format!("cannot run {program:?}"))?;
    let output = io::read_to_string(child.stdout.take().context("no pipe")?)?;
    let mut status = 0;
    // SAFETY: `rusage` holds only integers, so all zeros is a value of it.
    let mut usage: libc::rusage = unsafe { std::mem::zeroed() };
    // SAFETY: both pointers are to live locals, and nothing else waits for this child.
    if unsafe { libc::wait4(child.id() as libc::pid_t, &mut status, 0, &mut usage) } < 0 {
        bail!("cannot wait for {program:?}: {}", io::Error::last_os_error());
    }
    ensure!(status == 0, "{program:?} failed with wait status {status}: {output}");
    Ok((Cost { seconds: started.elapsed().as_secs_f64(), peak_mib: usage.ru_maxrss as f64 / 1024.0 }, output))
}

/// Flushes the filesystem, so that no step pays for the writes of the one before.
pub fn sync(path: &Path) -> Result<Duration> {
    let started = Instant::now();
    rustix::fs::syncfs(File::open(path)?)?;
    Ok(started.elapsed())
}
