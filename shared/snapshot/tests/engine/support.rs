//! A repository with scratch directories, and a description of a tree that owes nothing to the engine.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use belay_snapshot::{
    Error, Exclusions, Limits, Options, PackId, Progress, Repository, Root, Saved, Scope, SnapshotId, Store,
    remove_tree,
};
use object_store::ObjectStore;
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps};
use tempfile::TempDir;
use tokio::runtime::Runtime;

pub const MIB: usize = 1 << 20;

pub struct Fixture {
    pub repository: Repository,
    /// The directory that `save` saves.
    pub work: PathBuf,
    pub limits: Limits,
    pub stat_cache: PathBuf,
    scratch: TempDir,
    _runtime: Runtime,
}

impl Fixture {
    pub fn new() -> Self {
        Self::with_store(|scratch| Store::local(&scratch.join("store")).unwrap())
    }

    pub fn on(objects: Arc<dyn ObjectStore>) -> Self {
        Self::with_store(|_| Store::new(objects))
    }

    fn with_store(store: impl FnOnce(&Path) -> Store) -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let work = scratch.path().join("work");
        fs::create_dir(&work).unwrap();
        Self {
            repository: store(scratch.path()).repository("company/workspace", runtime.handle().clone()),
            work,
            limits: Limits { free_space_floor: 0, ..Limits::default() },
            stat_cache: scratch.path().join("stat-cache"),
            scratch,
            _runtime: runtime,
        }
    }

    pub fn options<'a>(&'a self, progress: &'a Progress) -> Options<'a> {
        Options { limits: self.limits, stat_cache: Some(&self.stat_cache), progress, scope: Default::default() }
    }

    /// The path of `name` in the working directory, whose parents it creates.
    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        let path = self.work.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    pub fn write(&self, name: impl AsRef<Path>, bytes: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::write(&path, bytes).unwrap();
        path
    }

    pub fn empty_dir(&self) -> PathBuf {
        tempfile::tempdir_in(&self.scratch).unwrap().keep()
    }

    pub fn try_save(&self) -> Result<Saved, Error> {
        self.repository.save(&Root::open(&self.work)?, &self.options(&Progress::default()))
    }

    pub fn save(&self) -> Saved {
        self.try_save().unwrap()
    }

    pub fn save_within(&self, exclusions: &Exclusions) -> Result<Saved, Error> {
        let (progress, scope) = (Progress::default(), Scope { exclusions: Some(exclusions), ..Scope::default() });
        self.repository.save(&Root::open(&self.work)?, &Options { scope, ..self.options(&progress) })
    }

    /// With this exclude list, and the `.belayignore` files that are there.
    pub fn save_excluding(&self, list: &[&str]) -> Result<Saved, Error> {
        self.save_within(&Exclusions::as_found(&Vec::from_iter(list.iter().map(|line| line.to_string()))))
    }

    pub fn packs(&self) -> Vec<PackId> {
        self.repository.list().unwrap().iter().map(|pack| pack.id).collect()
    }

    pub fn try_fill(&self, snapshot: SnapshotId, into: &Path) -> Result<(), Error> {
        self.repository.fill(snapshot, &Root::open(into)?, &self.options(&Progress::default()))
    }

    pub fn fill(&self, snapshot: SnapshotId) -> PathBuf {
        let into = self.empty_dir();
        self.try_fill(snapshot, &into).unwrap();
        into
    }

    /// Saves, fills, and checks that the copy is the same as the original.
    #[track_caller]
    pub fn round_trip(&self) -> (Saved, PathBuf) {
        let saved = self.save();
        let copy = self.fill(saved.id);
        assert_eq!(describe(&copy), describe(&self.work));
        (saved, copy)
    }

    /// Goes on in a filled copy of the working directory, as a run does. The stat cache then knows every file.
    pub fn move_to_sandbox(&mut self) -> Saved {
        let (saved, copy) = self.round_trip();
        self.work = copy;
        saved
    }

    pub fn pack_path(&self, pack: PackId) -> PathBuf {
        self.scratch.path().join(format!("store/company/workspace/packs/{pack}"))
    }
}

impl Drop for Fixture {
    fn drop(&mut self) {
        // `TempDir` would leave read-only directories behind.
        let _ = remove_tree(self.scratch.path());
    }
}

/// Everything that a snapshot keeps of each entry, by relative path.
pub fn describe(root: &Path) -> BTreeMap<PathBuf, String> {
    let mut described = BTreeMap::new();
    let mut pending = vec![root.to_owned()];
    while let Some(dir) = pending.pop() {
        for entry in fs::read_dir(dir).unwrap() {
            let path = entry.unwrap().path();
            let stat = fs::symlink_metadata(&path).unwrap();
            let body = if stat.is_file() {
                format!("{} bytes {}", stat.len(), blake3::hash(&fs::read(&path).unwrap()))
            } else if stat.is_symlink() {
                format!("-> {:?}", fs::read_link(&path).unwrap())
            } else {
                pending.push(path.clone());
                String::new()
            };
            let description = format!("{:o} {}.{:09} {body}", stat.mode(), stat.mtime(), stat.mtime_nsec());
            described.insert(path.strip_prefix(root).unwrap().to_owned(), description);
        }
    }
    described
}

pub fn paths_in(root: &Path) -> Vec<String> {
    describe(root).into_keys().map(|path| path.display().to_string()).collect()
}

/// Bytes that do not compress, the same for the same seed.
pub fn noise(seed: u8, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    blake3::Hasher::new().update(&[seed]).finalize_xof().fill(&mut bytes);
    bytes
}

pub fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
}

pub fn set_mtime(path: &Path, seconds: i64, nanos: i64) {
    let time = Timespec { tv_sec: seconds, tv_nsec: nanos };
    let times = Timestamps { last_access: time, last_modification: time };
    rustix::fs::utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW).unwrap();
}

pub fn make_pipe(path: &Path) {
    rustix::fs::mkfifoat(CWD, path, rustix::fs::Mode::RWXU).unwrap();
}

/// What a script prints. Git reads no config or ignore file of this machine's.
pub fn shell(directory: &Path, script: &str) -> Vec<u8> {
    let mut command = Command::new("sh");
    command.args(["-c", script]).current_dir(directory).env_clear().env("PATH", std::env::var_os("PATH").unwrap());
    let output = command.envs([("GIT_CONFIG_NOSYSTEM", "1"), ("LC_ALL", "C.UTF-8")]).output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

/// Runs the calling test again in a mount namespace, where `test` gets an empty disk.
pub fn on_a_disk_of_8_mib(test: impl FnOnce(&Path)) {
    const DISK: &str = "BELAY_TEST_DISK";
    if let Some(disk) = std::env::var_os(DISK) {
        rustix::mount::mount("tmpfs", &disk, "tmpfs", rustix::mount::MountFlags::empty(), c"size=8m").unwrap();
        return test(disk.as_ref());
    }
    let disk = tempfile::tempdir().unwrap();
    let output = Command::new("unshare")
        .arg("--mount")
        .args((!rustix::process::geteuid().is_root()).then_some("--map-root-user"))
        .arg(std::env::current_exe().unwrap())
        .args(["--exact", std::thread::current().name().unwrap()])
        .env(DISK, disk.path())
        .output()
        .unwrap();
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(stdout.contains("ok. 1 passed"), "{stdout}{stderr}");
}

/// Runs `test` where permissions apply. On Linux a thread has a uid of its own, which the threads it starts inherit.
pub fn as_ordinary_user(test: impl FnOnce() + Send + 'static) {
    let thread = std::thread::spawn(|| {
        if rustix::process::geteuid().is_root() {
            rustix::thread::set_thread_uid(rustix::process::Uid::from_raw(65534)).unwrap();
        }
        test();
    });
    thread.join().unwrap();
}
