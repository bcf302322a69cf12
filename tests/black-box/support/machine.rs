//! A user's machine: a home, a directory to work on, and the `belay` binary.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{PermissionsExt, lchown};
use std::path::{Path, PathBuf};

use belay_client::SocketPath;
use rustix::process::{Pid, PidfdFlags, Signal, geteuid, pidfd_open, pidfd_send_signal};
use tempfile::TempDir;
use tokio::process::Command;

use super::process::{Output, Process};

const BINARY: &str = env!("CARGO_BIN_EXE_belay");
const NOBODY: u32 = 65534;

/// The binary, with none of the caller's own Belay variables.
pub fn belay_at(binary: &Path) -> Command {
    let mut command = Command::new(binary);
    for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("BELAY_") && name != "BELAY_POSTGRES_BIN") {
        command.env_remove(name);
    }
    command
}

pub fn belay() -> Command {
    belay_at(Path::new(BINARY))
}

pub struct Machine {
    scratch: TempDir,
    binary: PathBuf,
    user: Option<u32>,
    pub home: PathBuf,
    pub dir: PathBuf,
}

impl Machine {
    /// For whoever runs the tests, which in CI is root.
    pub fn new() -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path().canonicalize().unwrap();
        fs::create_dir(root.join("dir")).unwrap();
        Self { binary: BINARY.into(), user: None, home: root.join("home"), dir: root.join("dir"), scratch }
    }

    /// The same, with a home whose database exists. Making that is most of what a short test would cost.
    pub async fn with_home() -> Self {
        let machine = Self::new();
        fs::create_dir(&machine.home).unwrap();
        fs::write(machine.home.join("format-1"), "").unwrap();
        super::template::copy_to(&machine.home.join("postgres")).await;
        machine
    }

    /// For a user who is not root.
    pub fn of_ordinary_user() -> Self {
        let mut machine = Self::new();
        if geteuid().is_root() {
            // The build directory may be out of that user's reach.
            machine.binary = machine.outside("belay");
            fs::hard_link(BINARY, &machine.binary).or_else(|_| fs::copy(BINARY, &machine.binary).map(drop)).unwrap();
            machine.user = Some(NOBODY);
            machine.give(machine.scratch.path());
            machine.give(&machine.dir);
        }
        machine
    }

    fn give(&self, path: &Path) {
        lchown(path, self.user, self.user).unwrap();
    }

    /// A path beside the directory, which a run sees as `$OUTSIDE/name`.
    pub fn outside(&self, name: &str) -> PathBuf {
        self.dir.with_file_name(name)
    }

    pub fn belay(&self, arguments: &[&str]) -> Command {
        let mut command = belay_at(&self.binary);
        command.args(arguments).current_dir(&self.dir).env("BELAY_HOME", &self.home).env("OUTSIDE", self.outside(""));
        if let Some(user) = self.user {
            command.uid(user).gid(user);
        }
        command
    }

    pub async fn call(&self, arguments: &[&str]) -> Output {
        Process::spawn(&mut self.belay(arguments)).output().await
    }

    /// Starts `belay run` on a shell script, with no delay between attempts.
    pub fn start(&self, flags: &[&str], script: &str) -> Process {
        Process::spawn(self.belay(&["run", "--retry-delay", "0s"]).args(flags).args(["--", "sh", "-c", script]))
    }

    pub async fn run(&self, flags: &[&str], script: &str) -> Output {
        self.start(flags, script).output().await
    }

    /// Fails if `belay check` finds a violation. A test of a fault ends with this.
    pub async fn check(&self) {
        self.call(&["check"]).await.exited(0);
    }

    pub async fn status(&self, task: &str) -> serde_json::Value {
        self.call(&["status", task, "--json"]).await.exited(0).json()
    }

    pub fn configure(&self, settings: &str) {
        fs::create_dir_all(&self.home).unwrap();
        self.give(&self.home);
        fs::write(self.home.join("settings.toml"), settings).unwrap();
    }

    pub fn write(&self, name: &str, text: &str) {
        let path = self.dir.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        path.ancestors().take_while(|path| *path != self.dir).for_each(|path| self.give(path));
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.dir.join(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    /// Checks that the directory holds exactly these files.
    #[track_caller]
    pub fn assert_files(&self, expected: &[(&str, &str)]) {
        let expected: BTreeMap<_, _> =
            expected.iter().map(|(name, text)| (name.to_string(), text.to_string())).collect();
        assert_eq!(files(&self.dir), expected);
    }

    /// The process that serves this home's socket.
    pub async fn stack(&self) -> Option<Pid> {
        let socket =
            tokio::net::UnixStream::connect(SocketPath::new(&self.home.join("socket")).ok()?.name()).await.ok()?;
        Pid::from_raw(socket.peer_cred().ok()?.pid()?)
    }

    /// The running stack's database.
    pub async fn database(&self) -> sqlx::PgPool {
        let socket = self.home.join("postgres/cluster");
        let options = sqlx::postgres::PgConnectOptions::new()
            .socket(socket)
            .username(belay_postgres::SUPERUSER)
            .database("postgres");
        sqlx::PgPool::connect_with(options).await.unwrap()
    }

    /// Sets the local stack's clock ahead by an SQL interval.
    pub async fn steer(&self, ahead: &str) {
        super::deployment::steer(&self.database().await, ahead).await;
    }

    pub async fn kill_stack(&self) {
        let pid = self.stack().await.expect("the stack is not running");
        let process = pidfd_open(pid, PidfdFlags::empty()).unwrap();
        pidfd_send_signal(&process, Signal::KILL).unwrap();
        super::eventually("the stack's end", async || self.stack().await != Some(pid)).await;
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        let _ = fs::set_permissions(&self.dir, fs::Permissions::from_mode(0o700));
        let _ = self.belay(&["dev", "--stop"]).current_dir("/").as_std_mut().output();
        if std::thread::panicking() {
            eprintln!("{}", fs::read_to_string(self.home.join("stack.log")).unwrap_or_default());
        }
    }
}

/// Every file under a directory, by relative path. An empty directory counts, as its name and a slash.
pub fn files(directory: &Path) -> BTreeMap<String, String> {
    let mut found = BTreeMap::new();
    for entry in fs::read_dir(directory).unwrap().map(Result::unwrap) {
        let name = entry.file_name().to_string_lossy().into_owned();
        if entry.file_type().unwrap().is_dir() {
            let inside = Some(files(&entry.path())).filter(|inside| !inside.is_empty());
            let inside = inside.unwrap_or_else(|| [Default::default()].into());
            found.extend(inside.into_iter().map(|(path, text)| (format!("{name}/{path}"), text)));
        } else {
            found.insert(name, String::from_utf8_lossy(&fs::read(entry.path()).unwrap()).into_owned());
        }
    }
    found
}
