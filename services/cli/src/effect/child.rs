//! An effect's command, which has the wrapper's terminal and gets its signals.

use std::io;
use std::process::{Child, ExitStatus};
use std::sync::atomic::{AtomicI32, AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use futures::future::select_all;
use tokio::signal::unix::{Signal, SignalKind, signal};

/// Those that would end the wrapper, and leave the command running with nobody to say how it ended.
const RELAYED: [i32; 7] =
    [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM, libc::SIGUSR1, libc::SIGUSR2, libc::SIGALRM];
/// How long a call may go on after a signal. Dropping it at once could lose leave that was given, or a known outcome.
const GRACE: Duration = Duration::from_secs(3);

/// A bit for each signal that the command has yet to be sent.
static OWED: AtomicU32 = AtomicU32::new(0);
/// The last signal, unless the command has had its chance at it.
static LAST: AtomicI32 = AtomicI32::new(0);

/// Each listener only wakes the wrapper. The statics say what came.
pub struct Relay(Vec<Signal>);

impl Relay {
    pub fn listen() -> io::Result<Self> {
        let mut listeners = vec![signal(SignalKind::child())?];
        // The command inherits what is ignored, as under `nohup`, only if no handler replaces that.
        for number in RELAYED.into_iter().filter(|number| !is_ignored(*number)) {
            let record = move |info: &libc::siginfo_t| {
                // A key at the terminal signals the command too. A hang-up may reach only the session's leader.
                if info.si_code != libc::SI_KERNEL || !matches!(number, libc::SIGINT | libc::SIGQUIT) {
                    OWED.fetch_or(1 << number, SeqCst);
                }
                LAST.store(number, SeqCst);
            };
            // SAFETY: the handler only writes atomics.
            unsafe { signal_hook_registry::register_sigaction(number, record) }?;
            listeners.push(signal(SignalKind::from_raw(number))?);
        }
        Ok(Self(listeners))
    }

    /// The signal that came while no command ran, if one did.
    pub fn interruption(&self) -> Option<i32> {
        Some(LAST.load(SeqCst)).filter(|number| *number != 0)
    }

    /// Does `work`, unless it outlasts an interruption by the grace. The error is that signal.
    pub async fn unless_interrupted<T>(&mut self, work: impl Future<Output = T>) -> Result<T, i32> {
        let interrupted = async {
            loop {
                if let Some(number) = self.interruption() {
                    tokio::time::sleep(GRACE).await;
                    return number;
                }
                self.woken().await;
            }
        };
        tokio::select! {
            done = work => Ok(done),
            number = interrupted => Err(number),
        }
    }

    /// Passes signals on until the command ends.
    pub async fn wait(&mut self, mut child: Child) -> io::Result<ExitStatus> {
        loop {
            if let Some(status) = child.try_wait()? {
                LAST.store(0, SeqCst);
                return Ok(status);
            }
            let owed = OWED.swap(0, SeqCst);
            for number in RELAYED.into_iter().filter(|number| owed & (1 << number) != 0) {
                // SAFETY: kill touches no memory. The child is not reaped, so the pid is still its own.
                unsafe { libc::kill(child.id().cast_signed(), number) };
            }
            self.woken().await;
        }
    }

    async fn woken(&mut self) {
        select_all(self.0.iter_mut().map(|listener| Box::pin(listener.recv()))).await;
    }
}

fn is_ignored(number: i32) -> bool {
    // SAFETY: all zeroes is a valid `sigaction`, and with no new action the call only reads the present one.
    unsafe {
        let mut present: libc::sigaction = std::mem::zeroed();
        libc::sigaction(number, std::ptr::null(), &raw mut present) == 0 && present.sa_sigaction == libc::SIG_IGN
    }
}
