//! A real PgBouncer in transaction mode, on loopback. It asks for a password, and never runs as root.

use std::fs;
use std::os::unix::fs::chown;

use belay_postgres::SUPERUSER;
use rustix::process::geteuid;
use tempfile::TempDir;
use tokio::process::Command;

use crate::support::deployment::Deployment;
use crate::support::process::Process;
use crate::support::relay::Relay;
use crate::support::tools::{Port, tool};

/// No URL could hold it as it is.
const PASSWORD: &str = "p@ss/word #1?";
const NOBODY: u32 = 65534;

pub struct Pooler {
    /// PostgreSQL, at an address that outlasts its restarts.
    pub direct: Relay,
    process: Process,
    port: Port,
    home: TempDir,
}

impl Pooler {
    /// With no `prepared_statements` it is as PgBouncer was before 1.21.
    pub async fn start(deployment: &Deployment, prepared_statements: u32) -> Self {
        // Its user must be able to follow the path.
        let (home, port) = (tempfile::tempdir_in("/tmp").unwrap(), Port::reserve());
        let direct = Relay::start(home.path().into(), &deployment.postgres().url(SUPERUSER));
        let (root, user) = (home.path().display(), if geteuid().is_root() { "user = nobody" } else { "" });
        // There are fewer server connections than the replicas' pools have, so they do change hands.
        let settings = format!(
            "[databases]\npostgres = host={root} port=5432\n\
             [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n{user}\n\
             auth_type = md5\nauth_file = {root}/users\npool_mode = transaction\ndefault_pool_size = 4\n\
             max_prepared_statements = {prepared_statements}\nserver_login_retry = 0.1\n\
             log_connections = 0\nlog_disconnections = 0\n"
        );
        let users = ["authority", "recovery", "workspace"].map(|name| format!("\"belay_{name}\" \"{PASSWORD}\"\n"));
        for (name, text) in
            [("settings.ini", settings), ("users", users.concat()), ("password", format!("{PASSWORD}\n"))]
        {
            fs::write(home.path().join(name), text).unwrap();
        }
        if geteuid().is_root() {
            let files = fs::read_dir(home.path()).unwrap().map(|file| file.unwrap().path());
            files.chain([home.path().into()]).for_each(|path| chown(path, Some(NOBODY), None).unwrap());
        }
        Self { direct, process: spawn(&home).await, port, home }
    }

    pub fn url(&self, service: &str) -> String {
        format!("postgres://belay_{service}@127.0.0.1:{}/postgres?sslmode=disable", self.port)
    }

    /// The command of a replica that goes through the pooler, and listens beside it.
    pub fn replica(&self, deployment: &Deployment, service: &str) -> Command {
        let mut command = deployment.replica(service);
        command.env("BELAY_DATABASE__URL", self.url(service));
        command.env("BELAY_DATABASE__LISTEN_URL", self.direct.url(&format!("belay_{service}")));
        command.env("BELAY_DATABASE__PASSWORD_FILE", self.home.path().join("password"));
        command
    }

    pub async fn kill(&mut self) {
        self.process.kill().await;
    }

    pub async fn revive(&mut self) {
        self.process = spawn(&self.home).await;
    }
}

async fn spawn(home: &TempDir) -> Process {
    let process = Process::spawn(tool("pgbouncer", home.path()).arg("settings.ini"));
    process.says("process up").await;
    process
}

impl Drop for Pooler {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("PgBouncer:\n{}", self.process.log());
        }
    }
}
