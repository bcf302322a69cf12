//! The keeper: a container's first process.
//!
//! It has one thread and every signal blocked, so the terminal can neither kill nor suspend it. It ends when its
//! socket does, which the kernel sees to however the launcher dies, and it never ends alone.

mod command;
mod isolate;

use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::{FromRawFd, RawFd};
use std::os::unix::net::UnixStream;

use nix::sys::signal::{SIGCHLD, SigSet};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{FdFlags, fcntl_setfd, retry_on_intr};
use serde::de::DeserializeOwned;

use self::command::Commands;
use self::isolate::Role;
use crate::Error;
use crate::protocol::{KEEPER_NAME, Reply, Report, Request, SOCKET_FLAG, Setup, encode};

/// Becomes a keeper and never returns, if this process was started as one. Otherwise it returns at once.
///
/// A binary that makes containers must call this first in `main`, before it starts any thread.
pub fn keeper_main() {
    let mut arguments = std::env::args_os();
    if arguments.next().is_none_or(|name| name != KEEPER_NAME) {
        return;
    }
    let socket = arguments.next().and_then(|flag| flag.to_str()?.strip_prefix(SOCKET_FLAG)?.parse().ok());
    let Some(launcher) = socket.and_then(Launcher::adopt) else {
        eprintln!("{KEEPER_NAME} is a part of `belay run`, and cannot be started by hand");
        std::process::exit(2);
    };
    // An error here is a launcher that has gone, so there is nobody to tell.
    std::process::exit(i32::from(keep(launcher).is_err()))
}

fn keep(mut launcher: Launcher) -> io::Result<()> {
    let Some(setup) = launcher.receive::<Setup>()? else { return Ok(()) };
    match isolate::isolate(&setup) {
        Err(error) => launcher.reply(Err(error)),
        Ok(Role::Reaper { keeper }) => {
            // The keeper is reaped even if the launcher can no longer be told of it.
            let told = launcher.reply(Ok(Reply::Isolated { pid: keeper.as_raw_pid().cast_unsigned() }));
            drop(launcher);
            isolate::reap(keeper).and(told)
        }
        Ok(Role::Init) => serve(launcher),
        Ok(Role::CgroupMember { mut kill }) => {
            let told = launcher.reply(Ok(Reply::Isolated { pid: std::process::id() }));
            let served = told.and_then(|()| serve(launcher));
            // The kernel does this for a namespace whose init ends.
            kill.write_all(b"1").and(served)
        }
    }
}

/// Answers requests and reaps children until the launcher is gone.
fn serve(mut launcher: Launcher) -> io::Result<()> {
    let children = SignalFd::with_flags(&SigSet::from(SIGCHLD), SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
    let mut commands = Commands::default();
    loop {
        let has_request = launcher.wait_for_request_or(&children)?;
        while children.read_signal()?.is_some() {}
        if let Some(exit) = commands.reap() {
            launcher.send(&Report::Exited(exit))?;
        }
        if has_request {
            let Some(request) = launcher.receive()? else { return Ok(()) };
            launcher.reply(match request {
                Request::Settle { own_proc } => isolate::settle(own_proc).map(|()| Reply::Done),
                Request::Enter { sandbox, at } => commands.enter(sandbox, at).map(|()| Reply::Done),
                Request::Spawn(launch) => commands.spawn(launch),
                Request::Signal(signal) => commands.signal(signal).map(|()| Reply::Done),
            })?;
        }
    }
}

/// The keeper's end of the socket.
struct Launcher(BufReader<UnixStream>);

impl Launcher {
    fn adopt(descriptor: RawFd) -> Option<Launcher> {
        // SAFETY: F_GETFD only asks whether the number is open.
        if descriptor < 3 || unsafe { libc::fcntl(descriptor, libc::F_GETFD) } < 0 {
            return None;
        }
        // SAFETY: it is open, and this early in `main` nothing else owns an inherited descriptor above stderr.
        let socket = unsafe { UnixStream::from_raw_fd(descriptor) };
        fcntl_setfd(&socket, FdFlags::CLOEXEC).ok()?;
        Some(Launcher(BufReader::new(socket)))
    }

    /// Returns true if there is a request or the end of the socket to read.
    fn wait_for_request_or(&self, children: &SignalFd) -> io::Result<bool> {
        if !self.0.buffer().is_empty() {
            return Ok(true);
        }
        let mut sources = [PollFd::new(self.0.get_ref(), PollFlags::IN), PollFd::new(children, PollFlags::IN)];
        retry_on_intr(|| poll(&mut sources, None))?;
        Ok(!sources[0].revents().is_empty())
    }

    fn receive<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        let mut line = String::new();
        Ok(if self.0.read_line(&mut line)? == 0 { None } else { Some(serde_json::from_str(&line)?) })
    }

    fn reply(&mut self, outcome: Result<Reply, Error>) -> io::Result<()> {
        self.send(&Report::Reply(outcome.unwrap_or_else(|error| Reply::Failed(error.to_string()))))
    }

    fn send(&mut self, report: &Report) -> io::Result<()> {
        self.0.get_mut().write_all(&encode(report)?)
    }
}
