//! One sandbox: a container, and a directory that holds its record, its files and what its commands printed.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use belay_api::provider::Liveness;
use belay_contain::{Container, Exit, Incarnation, Preference};
use belay_snapshot::remove_tree;
use tokio::sync::{Mutex, RwLock};
use tonic::Status;
use uuid::Uuid;

use crate::files::{Pieces, Scratch, blocking, cannot};

const RECORD: &str = "record.json";
const FILES: &str = "files";
const OUTPUT: &str = "output";
/// A file whose presence says that the sandbox is destroyed.
const DESTROYED: &str = "destroyed";
/// How long a stop waits for killed processes. Only one that is stuck in the kernel takes more than moments.
const PATIENCE: Duration = Duration::from_secs(10);
/// Runs a command with no stdin and its output in a file, and so with none of the provider's own streams.
const REDIRECT: &str = r#"exec </dev/null >>"$1" 2>&1 && shift && exec "$@""#;
const KILLED: i32 = 128 + 9;

#[derive(serde::Serialize, serde::Deserialize)]
struct Record {
    incarnation_id: String,
    container: Incarnation,
}

pub struct Sandbox {
    directory: PathBuf,
    record: Record,
    scratch: Scratch,
    /// Absent once it is stopped. A command holds the lock while it runs, and so does a write.
    container: Arc<Mutex<Option<Container>>>,
    /// Readers share it, so that none takes a tree that is being replaced or deleted for a whole one.
    files: Arc<RwLock<()>>,
    has_run: AtomicBool,
}

impl Sandbox {
    pub async fn create(directory: PathBuf, scratch: Scratch) -> Result<Self, Status> {
        let container = Container::create(Preference::Auto).await.map_err(cannot("make a container"))?;
        container.incarnation().verify().map_err(cannot("make a container"))?;
        let record = Record { incarnation_id: Uuid::new_v4().to_string(), container: container.incarnation().clone() };
        let (place, text) = (directory.clone(), serde_json::to_vec(&record).map_err(cannot("record the sandbox"))?);
        blocking(move || lay_out(&place, &text).map_err(cannot("record the sandbox"))).await?;
        Ok(Self::new(directory, record, scratch, Some(container)))
    }

    /// A sandbox that is destroyed, or whose container went with an earlier process.
    pub fn load(directory: PathBuf, scratch: Scratch) -> Result<Option<Self>, Status> {
        let text = match fs::read(directory.join(RECORD)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            text => text.map_err(cannot("read the sandbox's record"))?,
        };
        let record = serde_json::from_slice(&text).map_err(cannot("read the sandbox's record"))?;
        Ok(Some(Self::new(directory, record, scratch, None)))
    }

    fn new(directory: PathBuf, record: Record, scratch: Scratch, container: Option<Container>) -> Self {
        let container = Arc::new(Mutex::new(container));
        Self { directory, record, scratch, container, files: Arc::default(), has_run: AtomicBool::new(false) }
    }

    pub fn incarnation_id(&self) -> &str {
        &self.record.incarnation_id
    }

    pub fn is_destroyed(&self) -> bool {
        self.directory.join(DESTROYED).exists()
    }

    pub fn probe(&self) -> Liveness {
        if self.is_destroyed() {
            return Liveness::Destroyed;
        }
        match self.record.container.probe() {
            belay_contain::Liveness::Alive => Liveness::Alive,
            belay_contain::Liveness::Stopped(_) => Liveness::Stopped,
            belay_contain::Liveness::Unknown(_) => Liveness::Unspecified,
        }
    }

    pub async fn stop(&self) -> Liveness {
        if let belay_contain::Liveness::Stopped(_) = self.record.container.stop(PATIENCE).await {
            let container = self.container.lock().await.take();
            // The drop reaps the keeper, and blocks for that.
            let _ = tokio::task::spawn_blocking(move || drop(container)).await;
        }
        self.probe()
    }

    /// Runs a command once the one before it has ended, and returns its exit code.
    pub async fn run(&self, command: Vec<String>) -> Result<i32, Status> {
        if command.is_empty() || command.iter().any(|word| word.contains('\0')) {
            return Err(Status::invalid_argument("a command needs a program, and cannot hold a NUL"));
        }
        let mut container = self.container.lock().await;
        let container = container.as_mut().filter(|_| self.probe() == Liveness::Alive).ok_or_else(stopped)?;
        if !self.has_run.swap(true, SeqCst) {
            let files = self.directory.join(FILES);
            let entered = container.enter(&files, &files).await.map_err(cannot("enter the sandbox"));
            entered.inspect_err(|_| self.has_run.store(false, SeqCst))?;
        }
        let shell = ["/bin/sh", "-c", REDIRECT, "sh"].map(OsString::from).into_iter();
        let shell = shell.chain([self.directory.join(OUTPUT).into()]);
        let command: Vec<_> = shell.chain(command.into_iter().map(OsString::from)).collect();
        container.spawn(&command, &[]).await.map_err(cannot("start the command"))?;
        Ok(match container.wait().await {
            Exit::Code(code) => code,
            Exit::Signal(signal) => 128 + signal,
            Exit::ContainerGone => KILLED,
        })
    }

    /// Replaces the files. They are untouched unless the whole archive arrives.
    pub async fn write(&self, archive: Pieces) -> Result<(), Status> {
        self.check_writable()?;
        let staged = self.scratch.stage(archive).await?;
        let locks = (self.container.clone().lock_owned().await, self.files.clone().write_owned().await);
        self.check_writable()?;
        let files = self.directory.join(FILES);
        // The locks go with the work, which outlives a caller that gives up.
        blocking(move || {
            let _locks = locks;
            staged.replace(&files).map_err(cannot("put the files in place"))
        })
        .await
    }

    fn check_writable(&self) -> Result<(), Status> {
        if self.has_run.load(SeqCst) {
            return Err(Status::failed_precondition("a command has run in the sandbox, so its files are not replaced"));
        }
        if self.probe() == Liveness::Alive { Ok(()) } else { Err(stopped()) }
    }

    pub async fn read(&self) -> Result<Pieces, Status> {
        let lock = self.files.clone().read_owned().await;
        if self.is_destroyed() {
            return Err(Status::failed_precondition("the sandbox is destroyed"));
        }
        Ok(crate::files::export(self.directory.join(FILES), lock))
    }

    pub async fn destroy(&self) -> Result<(), Status> {
        if !matches!(self.stop().await, Liveness::Stopped | Liveness::Destroyed) {
            return Err(Status::unavailable("the sandbox is not proven stopped, so its files are kept"));
        }
        let (lock, directory) = (self.files.clone().write_owned().await, self.directory.clone());
        blocking(move || {
            let _lock = lock;
            // The mark comes first, so that a crash never leaves half a tree to be served.
            let marked = File::create(directory.join(DESTROYED)).and_then(|_| File::open(&directory)?.sync_all());
            let removed = marked.and_then(|()| remove_tree(&directory.join(FILES)));
            removed.and_then(|()| remove_tree(&directory.join(OUTPUT))).map_err(cannot("delete the sandbox"))
        })
        .await
    }
}

fn stopped() -> Status {
    Status::failed_precondition("the sandbox is stopped")
}

/// Makes a sandbox's directory durable before anyone learns its id.
fn lay_out(directory: &Path, record: &[u8]) -> io::Result<()> {
    fs::create_dir_all(directory.join(FILES))?;
    let mut file = File::create(directory.join(RECORD))?;
    file.write_all(record)?;
    file.sync_all()?;
    directory.ancestors().take(2).try_for_each(|directory| File::open(directory)?.sync_all())
}
