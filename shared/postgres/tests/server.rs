//! Real servers, started, killed and started again.
//!
//! A test that needs another user, another environment or a caller to kill runs this binary again, as [`caller`].

use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader, Read};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitCode, Stdio};
use std::time::Duration;

use belay_postgres::{Error, Installation, SUPERUSER, Server};
use libtest_mimic::{Arguments, Trial};
use rustix::process::{Pid, PidfdFlags, Signal, geteuid, pidfd_open, pidfd_send_signal};
use sqlx::{Connection, PgConnection};
use tempfile::tempdir;
use tokio::io::unix::AsyncFd;

const NOBODY: u32 = 65534;

macro_rules! trials {
    ($($test:ident),* $(,)?) => {
        vec![$(Trial::test(stringify!($test), || Ok(block_on($test())))),*]
    };
}

fn main() -> ExitCode {
    if let Some(dir) = std::env::var_os("CALLER_DIR") {
        return block_on(caller(Path::new(&dir)));
    }
    let trials = trials![
        is_durable_and_private_under_any_path,
        serves_an_ordinary_user_whatever_the_environment,
        stops_with_a_killed_caller_and_keeps_its_data,
        takes_over_from_a_killed_postmaster_and_its_stuck_backend,
        clears_what_a_killed_initdb_and_a_reboot_leave,
        explains_each_refusal_in_one_line,
    ];
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

fn block_on<T>(test: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async { tokio::time::timeout(Duration::from_secs(120), test).await.expect("timed out") })
}

/// Starts a server, prints its URL or the error, and keeps it until stdin closes.
async fn caller(dir: &Path) -> ExitCode {
    let server = Server::start(dir).await;
    println!("{}", server.as_ref().map_or_else(Error::to_string, |server| server.url(SUPERUSER)));
    std::io::stdin().read_to_end(&mut Vec::new()).unwrap();
    ExitCode::SUCCESS
}

fn spawn_caller(dir: &Path, configure: impl FnOnce(&mut Command) -> &mut Command) -> (Child, String) {
    let mut command = Command::new("/proc/self/exe");
    command.env("CALLER_DIR", dir).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = configure(&mut command).spawn().unwrap();
    let line = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    (child, line)
}

async fn connect(url: &str) -> PgConnection {
    PgConnection::connect(url).await.unwrap_or_else(|error| panic!("{url}: {error}"))
}

async fn text(connection: &mut PgConnection, query: &'static str) -> String {
    sqlx::query_scalar(query).fetch_one(connection).await.unwrap()
}

async fn write_note(url: &str) -> PgConnection {
    let mut connection = connect(url).await;
    sqlx::query("CREATE TABLE notes AS SELECT 'kept' AS note").execute(&mut connection).await.unwrap();
    connection
}

async fn assert_note_survives_a_start(dir: &Path) {
    let server = Server::start(dir).await.unwrap();
    assert_eq!(text(&mut connect(&server.url(SUPERUSER)).await, "SELECT note FROM notes").await, "kept");
    server.stop().await.unwrap();
}

fn pid_file(dir: &Path) -> PathBuf {
    dir.join("cluster/data/postmaster.pid")
}

fn postmaster_pid(dir: &Path) -> String {
    fs::read_to_string(pid_file(dir)).unwrap().lines().next().unwrap().to_owned()
}

fn watch(pid: &str) -> OwnedFd {
    pidfd_open(Pid::from_raw(pid.parse().unwrap()).unwrap(), PidfdFlags::empty()).unwrap()
}

async fn ended(process: OwnedFd) {
    // SAFETY: the `AsyncFd` owns the descriptor.
    unsafe { AsyncFd::register(process) }.unwrap().readable().await.unwrap().retain_ready();
}

async fn is_durable_and_private_under_any_path() {
    let parent = tempdir().unwrap();
    fs::set_permissions(&parent, Permissions::from_mode(0o700)).unwrap();
    let dir = parent.path().join("it's a \"long\", odd $path ".repeat(8));
    // Not close-on-exec, like a descriptor that the caller's own parent left open.
    let (leak, leak_writer) = rustix::pipe::pipe().unwrap();
    let leak_name = fs::read_link(format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&leak))).unwrap();

    let server = Server::start(&dir).await.unwrap();
    drop((leak, leak_writer));
    let mut connection = write_note(&server.url(SUPERUSER)).await;
    assert_eq!(text(&mut connection, "SHOW fsync").await, "on");
    assert_eq!(text(&mut connection, "SHOW listen_addresses").await, "");
    assert_eq!(fs::metadata(&dir).unwrap().mode() & 0o777, 0o700);

    let pid = postmaster_pid(&dir);
    let session = rustix::process::getsid(Pid::from_raw(pid.parse().unwrap())).unwrap();
    assert_eq!(session.as_raw_nonzero().to_string(), pid, "the terminal's signals must not reach it");
    for descriptor in fs::read_dir(format!("/proc/{pid}/fd")).unwrap() {
        assert_ne!(fs::read_link(descriptor.unwrap().path()).ok().as_ref(), Some(&leak_name));
    }

    sqlx::query(r#"CREATE ROLE "a@b_c" LOGIN"#).execute(&mut connection).await.unwrap();
    assert_eq!(text(&mut connect(&server.url("a@b_c")).await, "SELECT current_user::text").await, "a@b_c");

    assert!(matches!(Server::start(&dir).await, Err(Error::InUse { .. })));
    assert_eq!(text(&mut connection, "SELECT note FROM notes").await, "kept");

    drop(server);
    assert!(!pid_file(&dir).exists(), "a drop is a clean shutdown");
    assert_note_survives_a_start(&dir).await;
}

async fn serves_an_ordinary_user_whatever_the_environment() {
    let dir = tempdir().unwrap();
    let (mut caller, url) = spawn_caller(dir.path(), |command| {
        if geteuid().is_root() {
            chown(&dir, Some(NOBODY), Some(NOBODY)).unwrap();
            command.uid(NOBODY).gid(NOBODY);
        }
        command.envs([("LC_ALL", "xx_YY.ISO-8859-1"), ("PGDATA", "/nonexistent"), ("PGPORT", "1")])
    });
    let mut connection = connect(&url).await;
    assert_eq!(text(&mut connection, "SHOW server_encoding").await, "UTF8");
    assert_eq!(text(&mut connection, "SELECT min(datcollate::text) FROM pg_database").await, "C");
    assert!(caller.wait().unwrap().success());
    assert!(!pid_file(dir.path()).exists());
}

async fn stops_with_a_killed_caller_and_keeps_its_data() {
    let dir = tempdir().unwrap();
    let (mut caller, url) = spawn_caller(dir.path(), |command| command);
    let _open_session = write_note(&url).await;
    let postmaster = watch(&postmaster_pid(dir.path()));
    caller.kill().unwrap();
    caller.wait().unwrap();
    ended(postmaster).await;
    assert_note_survives_a_start(dir.path()).await;
}

async fn takes_over_from_a_killed_postmaster_and_its_stuck_backend() {
    let dir = tempdir().unwrap();
    let mut server = Server::start(dir.path()).await.unwrap();
    let mut connection = write_note(&server.url(SUPERUSER)).await;
    let backend = watch(&text(&mut connection, "SELECT pg_backend_pid()::text").await);
    pidfd_send_signal(&backend, Signal::STOP).unwrap();
    pidfd_send_signal(watch(&postmaster_pid(dir.path())), Signal::KILL).unwrap();
    server.exited().await;
    server.stop().await.unwrap();

    assert_note_survives_a_start(dir.path()).await;
    ended(backend).await;
}

async fn clears_what_a_killed_initdb_and_a_reboot_leave() {
    let dir = tempdir().unwrap();
    fs::create_dir_all(dir.path().join("cluster/data.new/base")).unwrap();
    let server = Server::start(dir.path()).await.unwrap();
    write_note(&server.url(SUPERUSER)).await;
    let old_pid = postmaster_pid(dir.path());
    let old_file = fs::read_to_string(pid_file(dir.path())).unwrap();
    server.stop().await.unwrap();

    // The pid now belongs to another process of the server's own user, which PostgreSQL would take for a rival.
    let owner = fs::metadata(dir.path().join("cluster")).unwrap();
    let mut bystander = Command::new("cat").stdin(Stdio::piped()).uid(owner.uid()).spawn().unwrap();
    let stale = old_file.replacen(&old_pid, &bystander.id().to_string(), 1);
    fs::write(pid_file(dir.path()), &stale).unwrap();
    fs::write(dir.path().join("cluster/.s.PGSQL.5432.lock"), &stale).unwrap();

    assert_note_survives_a_start(dir.path()).await;
    assert!(bystander.wait().unwrap().success(), "it ends on its stdin, not on a signal");
}

async fn explains_each_refusal_in_one_line() {
    let dir = tempdir().unwrap();
    let (mut caller, refusal) = spawn_caller(dir.path(), |command| command.env("BELAY_POSTGRES_BIN", "/nonexistent"));
    caller.wait().unwrap();
    assert!(refusal.contains(r#""/nonexistent" has no `postgres`; point it at"#), "{refusal}");

    if geteuid().is_root() {
        let (dir, nameless) = (tempdir().unwrap(), 54_321);
        chown(&dir, Some(nameless), Some(nameless)).unwrap();
        let (mut caller, refusal) = spawn_caller(dir.path(), |command| command.uid(nameless).gid(nameless));
        caller.wait().unwrap();
        assert!(refusal.ends_with("add it to /etc/passwd"), "{refusal}");
    }

    Server::start(dir.path()).await.unwrap().stop().await.unwrap();
    let data = dir.path().join("cluster/data");
    fs::write(data.join("PG_VERSION"), "99\n").unwrap();
    let refusal = Server::start(dir.path()).await.unwrap_err().to_string();
    assert!(refusal.contains("created by PostgreSQL 99") && refusal.contains("postgresql-99"), "{refusal}");

    fs::write(data.join("PG_VERSION"), format!("{}\n", Installation::find().unwrap().version())).unwrap();
    fs::write(data.join("global/pg_control"), [1; 8192]).unwrap();
    let refusal = Server::start(dir.path()).await.unwrap_err().to_string();
    assert!(refusal.contains("did not start: database files are incompatible") && !refusal.contains('\n'), "{refusal}");
}
