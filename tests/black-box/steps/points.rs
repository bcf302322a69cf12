//! The test's end of the fault points: it counts those that the services pass, and strikes at one.

use std::fmt;
use std::future::poll_fn;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::Poll;

use belay_fault::point::{FAIL, name};
use belay_fault::{Edge, Step};
use rustix::process::{Pid, Signal, kill_process, test_kill_process};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::mpsc;
use tokio_util::sync::{CancellationToken, DropGuard};

/// Nobody hears when these end, and they do not fail unless a test says so.
const IN_THE_BACKGROUND: [Step; 7] = [
    Step::NoteSettlement,
    Step::CommitTask,
    Step::AdvanceFeed,
    Step::ForgetSave,
    Step::MarkRemoved,
    Step::ClaimRepository,
    Step::RestRepository,
];

#[derive(Clone, Copy, PartialEq)]
pub struct Point {
    pub edge: Edge,
    pub step: Step,
    /// From 1.
    pub occurrence: usize,
}

impl Point {
    pub fn first(edge: Edge, step: Step) -> Self {
        Self { edge, step, occurrence: 1 }
    }
}

impl fmt::Display for Point {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} #{}", name(self.step, self.edge), self.occurrence)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Kill,
    /// The step's caller gets a transient error.
    Fail,
    /// The step's caller waits for a collection of its workspace.
    Collect,
}

#[derive(Default)]
struct State {
    /// A fault that is part of the scenario. Nothing counts for the trial until it has struck.
    prelude: Option<(Point, Fault)>,
    trial: Option<(Point, Fault)>,
    is_counting: bool,
    struck: Option<(Step, Fault)>,
    passed: Vec<Point>,
    under_way: Vec<(Pid, Step)>,
    killed: Vec<Pid>,
    has_postponed: bool,
    is_paused: bool,
}

impl State {
    fn fault_at(&mut self, edge: Edge, step: Step) -> Option<Fault> {
        if self.prelude.is_none() && !self.is_counting {
            return None;
        }
        let occurrence = 1 + self.passed.iter().filter(|it| (it.edge, it.step) == (edge, step)).count();
        let point = Point { edge, step, occurrence };
        self.passed.push(point);
        if self.prelude.is_some() {
            let (_, fault) = self.prelude.take_if(|(at, _)| *at == point)?;
            self.passed.clear();
            return Some(fault);
        }
        let (_, fault) = self.trial.take_if(|(at, _)| *at == point)?;
        self.struck = Some((step, fault));
        Some(fault)
    }

    fn pass(&mut self, pid: Pid, edge: Edge, step: Step) -> Option<Fault> {
        // Another of its threads asked before it died.
        if self.killed.contains(&pid) || test_kill_process(pid).is_err() {
            return None;
        }
        let fault = self.fault_at(edge, step);
        self.has_postponed |= (edge, step) == (Edge::After, Step::PostponeTask);
        if edge == Edge::After {
            self.under_way.iter().position(|it| *it == (pid, step)).map(|at| self.under_way.swap_remove(at));
        } else if fault.is_none() && IN_THE_BACKGROUND.contains(&step) {
            self.under_way.push((pid, step));
        }
        if fault == Some(Fault::Kill) {
            kill_process(pid, Signal::KILL).unwrap();
            self.killed.push(pid);
        }
        self.is_paused |= fault == Some(Fault::Collect);
        fault
    }
}

/// A service's thread, which waits at its point until this is dropped.
pub struct Pause {
    state: Arc<Mutex<State>>,
    _asker: UnixStream,
}

impl Drop for Pause {
    fn drop(&mut self) {
        self.state.lock().unwrap().is_paused = false;
    }
}

pub struct Points {
    state: Arc<Mutex<State>>,
    _answering: DropGuard,
}

async fn answer(state: &Arc<Mutex<State>>, service: UnixStream, pauses: &mpsc::UnboundedSender<Pause>) -> Option<()> {
    let pid = Pid::from_raw(service.peer_cred().ok()?.pid()?)?;
    let (mut service, mut line) = (BufReader::new(service), String::new());
    service.read_line(&mut line).await.ok()?;
    let mut points = Step::ALL.iter().flat_map(|step| [(Edge::Before, *step), (Edge::After, *step)]);
    let (edge, step) = points.find(|(edge, step)| name(*step, *edge) == line.trim_end())?;
    let fault = state.lock().unwrap().pass(pid, edge, step);
    match fault {
        Some(Fault::Collect) => pauses.send(Pause { state: state.clone(), _asker: service.into_inner() }).ok(),
        Some(Fault::Fail) => service.write_u8(FAIL).await.ok(),
        Some(Fault::Kill) | None => service.write_u8(b'\n').await.ok(),
    }
}

impl Points {
    /// It answers on a thread of its own. The test's can block for longer than PostgreSQL lets a transaction idle.
    pub fn listen(socket: &Path) -> (Self, mpsc::UnboundedReceiver<Pause>) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
        let listener = {
            let _within = runtime.enter();
            UnixListener::bind(socket).unwrap()
        };
        let (state, (paused, pauses)) = (Arc::<Mutex<State>>::default(), mpsc::unbounded_channel());
        let (shared, end) = (state.clone(), CancellationToken::new());
        let answering = end.clone().run_until_cancelled_owned(async move {
            loop {
                answer(&shared, listener.accept().await.unwrap().0, &paused).await;
            }
        });
        std::thread::spawn(move || runtime.block_on(answering));
        (Self { state, _answering: end.drop_guard() }, pauses)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Chooses the fault of the next play.
    pub fn plan(&self, trial: Option<(Point, Fault)>) {
        let mut state = self.state();
        (state.trial, state.struck) = (trial, None);
        state.passed.clear();
    }

    /// Has the first service that comes to a point wait there, for whoever has the pauses.
    pub fn pause_at(&self, point: Point) {
        self.prelude(point, Fault::Collect);
    }

    /// Has a fault strike in every play of the scenario.
    pub fn prelude(&self, point: Point, fault: Fault) {
        self.state().prelude = Some((point, fault));
    }

    pub fn is_in_prelude(&self) -> bool {
        self.state().prelude.is_some()
    }

    /// Starts or stops counting points, and so striking.
    pub fn count(&self, is_counting: bool) {
        self.state().is_counting = is_counting;
    }

    pub fn passed(&self) -> Vec<Point> {
        self.state().passed.clone()
    }

    pub fn has_struck(&self) -> bool {
        self.state().struck.is_some()
    }

    pub fn has_failed(&self, step: Step) -> bool {
        self.state().struck == Some((step, Fault::Fail))
    }

    pub fn is_killed(&self, pid: Pid) -> bool {
        self.state().killed.contains(&pid)
    }

    /// Ready once the process is killed. It wakes nobody, so it must be awaited beside the process's output.
    pub async fn kills(&self, pid: Pid) {
        poll_fn(|_| if self.is_killed(pid) { Poll::Ready(()) } else { Poll::Pending }).await;
    }

    /// Forgets a process that has ended, whose id may be used again.
    pub fn bury(&self, pid: Pid) {
        let mut state = self.state();
        state.killed.retain(|killed| *killed != pid);
        state.under_way.retain(|(asker, _)| *asker != pid);
    }

    /// Whether recovery has put a task off since this was last asked.
    pub fn take_postponement(&self) -> bool {
        std::mem::take(&mut self.state().has_postponed)
    }

    pub fn is_idle(&self) -> bool {
        let state = self.state();
        state.under_way.is_empty() && state.killed.is_empty() && !state.is_paused
    }
}
