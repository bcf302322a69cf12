//! Whom PostgreSQL's programs run as, and what they take from the caller.
//!
//! They never run as root, and the caller's locale and `PG*` variables never reach them.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use nix::unistd::{User, geteuid};

use crate::Error;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Account {
    Caller,
    /// The caller is root, which PostgreSQL refuses.
    Unprivileged {
        uid: u32,
        gid: u32,
    },
}

impl Account {
    /// The account that a new cluster gets.
    pub(crate) fn choose() -> Result<Account, Error> {
        if !geteuid().is_root() {
            return Ok(Account::Caller);
        }
        ["postgres", "nobody"]
            .into_iter()
            .filter_map(|name| User::from_name(name).ok().flatten())
            .find(|user| !user.uid.is_root())
            .map(|user| Account::Unprivileged { uid: user.uid.as_raw(), gid: user.gid.as_raw() })
            .ok_or(Error::NoUnprivilegedUser)
    }

    /// initdb looks its user's name up even when it is told what to call the superuser.
    pub(crate) fn require_name(self) -> Result<(), Error> {
        match (self, User::from_uid(geteuid())) {
            (Account::Caller, Ok(None)) => Err(Error::NamelessUser { uid: geteuid().as_raw() }),
            _ => Ok(()),
        }
    }

    pub(crate) fn command(self, program: &Path) -> Command {
        let mut command = Command::new(program);
        // PostgreSQL's programs return to their working directory by path, which the account may be unable to follow.
        command.current_dir("/").stdin(Stdio::null());
        command.env_clear().env("LC_ALL", "C").env("TZ", "UTC");
        for name in ["PATH", "LD_LIBRARY_PATH"] {
            command.envs(std::env::var_os(name).map(|value| (name, value)));
        }
        if let Account::Unprivileged { uid, gid } = self {
            command.uid(uid).gid(gid);
        }
        command
    }
}
