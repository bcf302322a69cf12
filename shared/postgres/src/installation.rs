//! Finds PostgreSQL's programs.
//!
//! A directory counts only if the account that will run the server can run them, and `BELAY_POSTGRES_BIN` is obeyed
//! or refused, never passed over.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs, iter};

use crate::Error;
use crate::account::Account;

pub(crate) const OLDEST_VERSION: u32 = 14;

/// A directory with working `postgres` and `initdb` programs.
#[derive(Clone, Debug)]
pub struct Installation {
    bin: PathBuf,
    version: u32,
}

impl Installation {
    /// Finds PostgreSQL 14 or later: in `BELAY_POSTGRES_BIN` if that is set, otherwise on `PATH`, through
    /// `pg_config`, or where Debian's and Red Hat's packages put it.
    pub fn find() -> Result<Installation, Error> {
        Installation::find_for(Account::choose()?, None)
    }

    /// The major version.
    pub fn version(&self) -> u32 {
        self.version
    }

    /// The directory that holds the programs.
    pub fn bin(&self) -> &Path {
        &self.bin
    }

    /// Finds an installation for `account`. An existing cluster needs the major version that created it.
    pub(crate) fn find_for(account: Account, needed: Option<u32>) -> Result<Installation, Error> {
        let chosen = env::var_os("BELAY_POSTGRES_BIN").filter(|bin| !bin.is_empty());
        let found = match &chosen {
            Some(bin) => Installation::examine(Path::new(bin), account, needed),
            None => Installation::search(account, needed),
        };
        found.map_err(|why| match (needed, chosen) {
            (Some(version), _) => Error::OtherVersion { version, why },
            (None, Some(_)) => Error::BadOverride { why },
            (None, None) => Error::NotInstalled { why },
        })
    }

    fn search(account: Account, needed: Option<u32>) -> Result<Installation, String> {
        let path = env::var_os("PATH").unwrap_or_default();
        let candidates = env::split_paths(&path)
            .filter(|bin| bin.is_absolute())
            .chain(iter::once_with(pg_config_bin).flatten())
            .chain(iter::once_with(packaged_bins).flatten());
        let mut first_refusal = None;
        for bin in candidates.filter(|bin| bin.join("postgres").is_file()) {
            match Installation::examine(&bin, account, needed) {
                Ok(installation) => return Ok(installation),
                Err(why) => first_refusal = first_refusal.or(Some(why)),
            }
        }
        Err(first_refusal.unwrap_or_else(|| "none was found".to_owned()))
    }

    fn examine(bin: &Path, account: Account, needed: Option<u32>) -> Result<Installation, String> {
        let bin = std::path::absolute(bin).map_err(|cause| format!("{bin:?} cannot be resolved: {cause}"))?;
        if let Some(missing) = ["postgres", "initdb"].into_iter().find(|name| !bin.join(name).is_file()) {
            return Err(format!("{bin:?} has no `{missing}`"));
        }
        let postgres = bin.join("postgres");
        let output = account.command(&postgres).arg("--version").output().map_err(|cause| match account {
            Account::Caller => format!("{postgres:?} cannot be run: {cause}"),
            Account::Unprivileged { uid, .. } => format!("{postgres:?} cannot be run as uid {uid}: {cause}"),
        })?;
        let version = major_version(&String::from_utf8_lossy(&output.stdout))
            .ok_or_else(|| format!("{postgres:?} does not report a version ({})", output.status))?;
        if version < OLDEST_VERSION || needed.is_some_and(|needed| needed != version) {
            return Err(format!("{bin:?} holds version {version}"));
        }
        Ok(Installation { bin, version })
    }
}

fn pg_config_bin() -> Option<PathBuf> {
    let output = Command::new("pg_config").arg("--bindir").stdin(Stdio::null()).output().ok()?;
    let bin = PathBuf::from(String::from_utf8(output.stdout).ok()?.trim_end());
    bin.is_absolute().then_some(bin)
}

/// `/usr/lib/postgresql/*/bin` and `/usr/pgsql-*/bin`, newest first.
fn packaged_bins() -> Vec<PathBuf> {
    let mut bins = Vec::new();
    for (parent, prefix) in [("/usr/lib/postgresql", ""), ("/usr", "pgsql-")] {
        for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
            let version = entry.file_name().to_str().and_then(|name| name.strip_prefix(prefix)?.parse::<u32>().ok());
            bins.extend(version.map(|version| (version, entry.path().join("bin"))));
        }
    }
    bins.sort();
    bins.into_iter().rev().map(|(_, bin)| bin).collect()
}

fn major_version(banner: &str) -> Option<u32> {
    let (_, version) = banner.split_once("(PostgreSQL) ")?;
    version.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::major_version;

    #[test]
    fn reads_the_major_version_of_releases_and_betas() {
        assert_eq!(major_version("postgres (PostgreSQL) 15.8 (Debian 15.8-0+deb12u1)\n"), Some(15));
        assert_eq!(major_version("postgres (PostgreSQL) 18beta1\n"), Some(18));
        assert_eq!(major_version("postgres (PostgreSQL) 9.6.24\n"), Some(9));
        assert_eq!(major_version("usage: postgres 15"), None);
    }
}
