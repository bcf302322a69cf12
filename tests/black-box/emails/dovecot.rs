//! A real Dovecot on loopback, with its own settings, certificate and mail. It never runs as root.

use std::collections::BTreeMap;
use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::{Path, PathBuf};

use belay_client::request_id;
use rcgen::{CertifiedKey, KeyPair};
use rustix::process::{Signal, geteuid, kill_process_group};
use tempfile::TempDir;
use tokio::process::Command;

use crate::support::eventually;
use crate::support::process::Process;

/// Every account's, but for the odd one.
pub const PASSWORD: &str = "tangerine-Osprey-41";
pub const ODD_USER: &str = "jörg {2} (o)@acme.test";
pub const ODD_PASSWORD: &str = " pä\\ss\" {3} walrus ";

/// An account has only the folders that something was filed in, so one with none of these has no flags.
const SETTINGS: &str = r#"
protocols = imap
listen = 127.0.0.1
ssl = yes
auth_failure_delay = 0
auth_username_chars =
first_valid_uid = 1
first_valid_gid = 0
namespace inbox {
  inbox = yes
  mailbox Sent {
    special_use = \Sent
  }
  mailbox "Envoyés" {
    special_use = \Sent
  }
  mailbox Brouillons {
    special_use = \Drafts
  }
}
service anvil {
  chroot =
  unix_listener anvil-auth-penalty {
    mode = 0
  }
}
"#;

pub struct Dovecot {
    pub tls_port: u16,
    pub starttls_port: u16,
    process: Process,
    home: Home,
}

struct Home {
    root: TempDir,
    /// The user and group that get its files, if the tests run as root.
    owner: Option<(u32, u32)>,
}

async fn output(program: impl AsRef<Path>, arguments: &[&str]) -> String {
    let mut command = Command::new(program.as_ref());
    Process::spawn(command.args(arguments)).output().await.exited(0).stdout.trim().into()
}

fn program() -> PathBuf {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let places = std::env::split_paths(&path).chain(["/usr/sbin".into(), "/usr/local/sbin".into()]);
    places.map(|place| place.join("dovecot")).find(|it| it.exists()).expect("no dovecot: scripts/test installs it")
}

impl Dovecot {
    pub async fn start(identity: &CertifiedKey<KeyPair>) -> Self {
        let account: &[&str] = if geteuid().is_root() { &["nobody"] } else { &[] };
        let id = async |what| output("id", &[&[what], account].concat()).await;
        let (uid, gid) = (id("-u").await.parse().unwrap(), id("-g").await.parse().unwrap());
        // Its sockets need a short path, which it must be able to follow.
        let home = Home { root: tempfile::tempdir_in("/tmp").unwrap(), owner: account.first().map(|_| (uid, gid)) };
        home.give(home.root.path());
        home.write("certificate.pem", &identity.cert.pem());
        home.write("key.pem", &identity.signing_key.serialize_pem());
        let users = ["ann", "bob", "flagless", "french"].map(|name| format!("{name}@acme.test:{{PLAIN}}{PASSWORD}:\n"));
        home.write("users", &format!("{}{ODD_USER}:{{PLAIN}}{ODD_PASSWORD}:\n", users.concat()));

        let (root, user, group) = (home.root.path().display(), id("-un").await, id("-gn").await);
        let version = output(program(), &["--version"]).await;
        assert!(version.starts_with("2."), "Dovecot {version} is unknown");
        let dialect = if version.starts_with("2.3") {
            format!(
                "ssl_cert = <{root}/certificate.pem\nssl_key = <{root}/key.pem\nmail_location = maildir:~/Maildir
                 passdb {{\n driver = passwd-file\n args = {root}/users\n}}
                 userdb {{\n driver = static\n args = uid={uid} gid={gid} home={root}/mail/%u\n}}"
            )
        } else {
            format!(
                "dovecot_config_version = 2.4.0\ndovecot_storage_version = 2.4.0
                 ssl_server_cert_file = {root}/certificate.pem\nssl_server_key_file = {root}/key.pem
                 mail_driver = maildir\nmail_path = ~/Maildir
                 passdb passwd-file {{\n passwd_file_path = {root}/users\n}}
                 userdb static {{\n fields {{\n uid = {uid}\n gid = {gid}\n home = {root}/mail/%{{user}}\n}}\n}}"
            )
        };
        let settings = format!(
            "{dialect}{SETTINGS}base_dir = {root}/run\nstate_dir = {root}/state\nlog_path = {root}/log
             default_login_user = {user}\ndefault_internal_user = {user}\ndefault_internal_group = {group}"
        );
        // It cannot be handed a socket, so another test may take a port first.
        loop {
            let free = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
            let [tls_port, starttls_port] = free.map(|listener| listener.local_addr().unwrap().port());
            let listeners = format!(
                "service imap-login {{\n chroot =
                   inet_listener imap {{\n port = {starttls_port}\n}}
                   inet_listener imaps {{\n port = {tls_port}\n ssl = yes\n}}\n}}"
            );
            home.write("dovecot.conf", &format!("{settings}\n{listeners}\n"));
            home.write("log", "");
            let process = Process::spawn(&mut home.command());
            let said = || process.log() + &home.log();
            eventually("Dovecot", async || said().contains("starting up") || said().contains("Fatal")).await;
            if !said().contains("Fatal") {
                return Self { tls_port, starttls_port, process, home };
            }
            assert!(said().contains("Address already in use"), "Dovecot does not start:\n{}", said());
        }
    }

    pub fn ca_file(&self) -> PathBuf {
        self.home.root.path().join("certificate.pem")
    }

    /// Delivers a message that no client has seen. `folder` is in modified UTF-7.
    pub fn file(&self, user: &str, folder: &str, headers: &str) {
        self.put(user, folder, &format!("new/{}", request_id()), headers);
    }

    pub fn file_as_draft(&self, user: &str, folder: &str, headers: &str) {
        self.put(user, folder, &format!("cur/{}:2,D", request_id()), headers);
    }

    fn put(&self, user: &str, folder: &str, name: &str, headers: &str) {
        let folder = if folder == "INBOX" { String::new() } else { format!(".{folder}") };
        let folder = Path::new("mail").join(user).join("Maildir").join(folder);
        for part in ["cur", "new", "tmp"] {
            fs::create_dir_all(self.home.root.path().join(&folder).join(part)).unwrap();
            folder.join(part).ancestors().for_each(|it| self.home.give(&self.home.root.path().join(it)));
        }
        self.home.write(folder.join(name), &format!("{headers}\r\nSubject: Your invoice\r\n\r\nIt is due.\r\n"));
    }

    /// A folder's messages by their paths, which hold their flags and whether they are recent.
    pub fn messages(&self, user: &str, folder: &str) -> BTreeMap<PathBuf, String> {
        let folder = self.home.root.path().join(format!("mail/{user}/Maildir/.{folder}"));
        let files = ["cur", "new"].into_iter().flat_map(|part| fs::read_dir(folder.join(part)).unwrap());
        files.map(|file| file.unwrap().path()).map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
    }
}

impl Home {
    fn give(&self, path: &Path) {
        let (uid, gid) = self.owner.unzip();
        chown(path, uid, gid).unwrap();
    }

    fn write(&self, name: impl AsRef<Path>, text: &str) {
        let path = self.root.path().join(name);
        fs::write(&path, text).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
        self.give(&path);
    }

    fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.root.path().join("log")).unwrap()).into()
    }

    fn command(&self) -> Command {
        let mut command = Command::new(program());
        command.arg("-Fc").arg(self.root.path().join("dovecot.conf")).current_dir("/").process_group(0);
        if let Some((uid, gid)) = self.owner {
            command.uid(uid).gid(gid);
        }
        // SAFETY: it is one system call, which allocates nothing and takes no lock.
        unsafe { command.pre_exec(|| Ok(rustix::process::set_parent_process_death_signal(Some(Signal::TERM))?)) };
        command
    }
}

impl Drop for Dovecot {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("dovecot:\n{}", self.home.log());
        }
        let _ = kill_process_group(self.process.pid(), Signal::KILL);
    }
}
