//! Which machine this is, and whether another boot id means that it has booted since.
//!
//! Another boot id could as well be another machine that is still running, and `/etc/machine-id` alone cannot tell:
//! containers lack it, or share the one baked into their image. So a boot is proof only when there is a machine id and
//! the host name matches too. Within one boot the random boot id settles the matter, and the host may be renamed.

use std::{fs, io};

/// Stands for a missing machine id. It never proves a boot.
const UNIDENTIFIED: &str = "unidentified";

/// `ID.HOST`, both hashed: the machine id is meant to stay private, and a host name may hold any byte.
pub(super) fn current() -> io::Result<String> {
    let id = ["/etc/machine-id", "/var/lib/dbus/machine-id"].into_iter().find_map(|path| {
        let id = fs::read_to_string(path).ok()?;
        u128::from_str_radix(id.trim(), 16).ok().filter(|&id| id != 0)
    });
    Ok(name(id, nix::unistd::gethostname()?.as_encoded_bytes()))
}

pub(super) fn boot_id() -> io::Result<String> {
    Ok(fs::read_to_string("/proc/sys/kernel/random/boot_id")?.trim().to_owned())
}

fn name(id: Option<u128>, host: &[u8]) -> String {
    // Stored in proofs: changing this makes every sandbox from before an upgrade unknown.
    let digest = |bytes: &[u8]| {
        blake3::Hash::from(blake3::derive_key("belay machine identity v1", bytes)).to_hex()[..24].to_owned()
    };
    format!("{}.{}", id.map_or_else(|| UNIDENTIFIED.to_owned(), |id| digest(&id.to_be_bytes())), digest(host))
}

fn id(machine: &str) -> &str {
    machine.split_once('.').map_or(machine, |(id, _)| id)
}

/// Decides whether two names are the same machine, given whether they were taken under one boot id.
pub(super) fn check_same(then: &str, now: &str, same_boot: bool) -> Result<(), &'static str> {
    if id(then) != id(now) {
        Err("it ran on another machine")
    } else if same_boot {
        Ok(())
    } else if id(now) == UNIDENTIFIED {
        Err("it ran under another boot, and with no /etc/machine-id that may have been on another machine")
    } else if then != now {
        Err("it ran under another boot and host name, which may have been on a clone of this machine")
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::{check_same, name};

    #[test]
    fn a_boot_is_proof_only_on_a_machine_that_is_surely_the_same() {
        let same = |then, now| check_same(&name(then, b"a"), &name(now, b"a"), false).is_ok();
        assert!(same(Some(1), Some(1)));
        assert!(!same(Some(1), Some(2)));
        assert!(!same(None, None));
        assert!(check_same(&name(Some(1), b"a"), &name(Some(1), b"clone"), false).is_err());
    }

    #[test]
    fn one_boot_needs_neither_a_machine_id_nor_a_steady_host_name() {
        assert_eq!(check_same(&name(None, b"a"), &name(None, b"renamed"), true), Ok(()));
    }
}
