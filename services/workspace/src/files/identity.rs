//! What tells a directory from another that has taken its path.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::time::UNIX_EPOCH;

use belay_snapshot::Root;

const OVERLAYFS: rustix::fs::FsWord = 0x794c_7630;

#[derive(Clone, Debug, PartialEq, sqlx::Type)]
#[sqlx(type_name = "root_identity")]
pub struct Identity {
    boot_id: String,
    pub device: i64,
    inode: i64,
    /// A directory that is deleted and made again often gets its old inode back. Zero where it is not known.
    born_ns: i64,
}

impl Identity {
    pub fn of(root: &Root, boot_id: &str) -> io::Result<Self> {
        let status = File::from(root.as_fd().try_clone_to_owned()?).metadata()?;
        // An overlay's directory is born again when its first write copies it up.
        let keeps_birth = rustix::fs::fstatfs(root)?.f_type != OVERLAYFS;
        let born = status.created().ok().filter(|_| keeps_birth).and_then(|born| born.duration_since(UNIX_EPOCH).ok());
        Ok(Self {
            boot_id: boot_id.into(),
            device: status.dev().cast_signed(),
            inode: status.ino().cast_signed(),
            born_ns: born.and_then(|born| born.as_nanos().try_into().ok()).unwrap_or_default(),
        })
    }

    /// Device numbers are dealt anew at each boot, so they count only within one.
    pub fn is_same_as(&self, earlier: &Self) -> bool {
        (self.inode, self.born_ns) == (earlier.inode, earlier.born_ns)
            && (self.device == earlier.device || self.boot_id != earlier.boot_id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_device_is_the_same_directory_only_after_a_boot() {
        let first = Identity { boot_id: "a".into(), device: 1, inode: 2, born_ns: 3 };
        assert!(!Identity { device: 9, ..first.clone() }.is_same_as(&first));
        assert!(Identity { device: 9, boot_id: "b".into(), ..first.clone() }.is_same_as(&first));
        assert!(!Identity { born_ns: 9, boot_id: "b".into(), ..first.clone() }.is_same_as(&first));
    }
}
