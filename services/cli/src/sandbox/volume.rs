//! A sandbox's volume.
//!
//! ```text
//! files/     the sandbox
//! mark       its run and what it was filled with: written after the files, and removed before them
//! scratch/   the run's context, and an archive on its way in
//! ```

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use belay_provider::files::{Scratch, Staged};
use belay_snapshot::remove_tree;

#[derive(Clone, clap::Args)]
pub struct Volume {
    /// Where the sandbox's volume is mounted
    #[arg(long = "volume", value_name = "DIR", env = "BELAY_VOLUME", default_value = belay_kubernetes::VOLUME)]
    root: PathBuf,
}

impl Volume {
    pub fn files(&self) -> PathBuf {
        self.root.join("files")
    }

    pub fn scratch(&self) -> io::Result<PathBuf> {
        let scratch = std::path::absolute(self.root.join("scratch"))?;
        fs::create_dir_all(&scratch).map(|()| scratch)
    }

    pub fn staging(&self) -> io::Result<Scratch> {
        let staging = self.scratch()?.join("staging");
        let scratch = Scratch::open(staging.clone())?;
        // An fsGroup makes the volume setgid, which every directory that the agent makes would inherit and be saved with.
        fs::set_permissions(staging, fs::Permissions::from_mode(0o755)).map(|()| scratch)
    }

    /// Makes these the sandbox's files, durably. It is only for a sandbox that Belay has not marked filled.
    pub fn take(&self, files: Staged, mark: &str) -> io::Result<()> {
        let sync = || Ok::<_, io::Error>(rustix::fs::syncfs(File::open(&self.root)?)?);
        remove_tree(&self.root.join("mark"))?;
        remove_tree(&self.files())?;
        files.rename(&self.files())?;
        sync()?;
        fs::write(self.root.join("mark"), mark)?;
        sync()
    }

    /// An empty or foreign volume would look like a mass deletion. The inner error says why this is one.
    pub fn check(&self, mark: &str) -> io::Result<Result<(), String>> {
        let missing = |error: &io::Error| error.kind() == io::ErrorKind::NotFound;
        let wrong = |why| Ok(Err(format!("the volume at {:?} {why}", self.root)));
        let own = self.root.join("mark");
        match own.symlink_metadata() {
            Err(error) if missing(&error) => return wrong("has no mark, so it is not the sandbox that was filled"),
            Err(error) => return Err(error),
            Ok(found) if found.is_file() && found.len() == mark.len() as u64 && fs::read(&own)? == mark.as_bytes() => {}
            Ok(_) => return wrong("was filled for another run, or with other files"),
        }
        match self.files().symlink_metadata() {
            Ok(found) if found.is_dir() => Ok(Ok(())),
            Err(error) if !missing(&error) => Err(error),
            Ok(_) | Err(_) => wrong("has lost its directory of files"),
        }
    }
}
