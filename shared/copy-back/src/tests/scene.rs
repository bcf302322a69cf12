//! A directory, a sandbox filled from it and a repository, with a little language for editing the two.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use belay_snapshot::{
    Exclusions, Limits, Options, Progress, Repository, Root, Saved, Scope, Sides, SnapshotId, Store, remove_tree,
};
use rustix::fs::{AtFlags, CWD, Mode, Timespec, Timestamps};
use tokio::runtime::Runtime;

use super::{Conflict, ConflictKind, Error, Merge, copy_back, tidy};

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Node {
    File { text: String, mode: u32 },
    Directory { mode: u32 },
    Link(PathBuf),
    Special,
}

pub type Tree = BTreeMap<PathBuf, Node>;

pub struct Scene {
    /// Holds all the rest.
    pub home: PathBuf,
    pub host: PathBuf,
    pub sandbox: PathBuf,
    pub journal: PathBuf,
    pub repository: Repository,
    /// The two sides.
    pub base: SnapshotId,
    pub run: SnapshotId,
    /// The sandbox's own snapshot.
    pub saved: Saved,
    /// The directories whose `.git` the run changed.
    pub repositories: Vec<PathBuf>,
    pub progress: Arc<Progress>,
}

impl Scene {
    /// The directory is as `base` leaves it, and the sandbox as `run` leaves that.
    pub fn new(base: &str, run: &str) -> Self {
        Self::with(|host| edit(host, base), |sandbox| edit(sandbox, run))
    }

    /// In memory if possible: the tests sync thousands of times.
    pub fn with(base: impl FnOnce(&Path), run: impl FnOnce(&Path)) -> Self {
        Self::at(tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap().keep(), base, run)
    }

    /// `cache`, and a directory `build`, are excluded.
    pub fn at(home: PathBuf, base: impl FnOnce(&Path), run: impl FnOnce(&Path)) -> Self {
        edit(&home, "mkdir host; mkdir sandbox; mkdir state");
        let [host, sandbox, journal] = ["host", "sandbox", "state/journal"].map(|name| home.join(name));
        let repository = Store::new(Arc::new(object_store::memory::InMemory::new()));
        let repository = repository.repository("test", RUNTIME.handle().clone());
        let (progress, list) = (Progress::default(), ["cache", "build/"].map(String::from));
        let open = |path| Root::open(path).unwrap();
        let save = |path, exclusions| {
            let scope = Scope { exclusions: Some(&exclusions), ..Scope::default() };
            repository.save(&open(path), &options(&progress, scope)).unwrap()
        };

        base(&host);
        let (base, directory) = (save(&host, Exclusions::as_found(&list)), open(&host));
        let scope = Scope { unsaved: Some((&directory, &base.excluded)), ..Scope::default() };
        repository.fill(base.id, &open(&sandbox), &options(&progress, scope)).unwrap();
        run(&sandbox);
        let saved = save(&sandbox, repository.exclusions(base.id, &list).unwrap());
        let Sides { base, run, repositories, .. } = repository.sides(base.id, saved.id, &Limits::default()).unwrap();
        Self { home, host, sandbox, journal, repository, base, run, saved, repositories, progress: Arc::default() }
    }

    /// The run's versions of the paths in conflict, as they come out of the store.
    pub fn attach(&self, conflicts: &[Conflict]) -> Tree {
        let paths: Vec<_> = conflicts.iter().filter(|it| it.in_run).map(|it| it.path.clone()).collect();
        let (selected, into) = (self.repository.select(self.saved.id, &paths).unwrap(), self.home.join("attached"));
        fs::create_dir(&into).unwrap();
        let options = options(&self.progress, Scope::default());
        self.repository.fill(selected.id, &Root::open(&into).unwrap(), &options).unwrap();
        read(&into)
    }

    pub fn try_copy_back(&self) -> Result<Vec<Conflict>, Error> {
        self.call(copy_back)
    }

    /// Copies back, and checks that nothing of Belay's is left.
    pub fn copy_back(&self) -> Vec<Conflict> {
        let conflicts = self.try_copy_back().unwrap();
        self.assert_clean();
        conflicts
    }

    pub fn tidy(&self) {
        self.call(tidy).unwrap();
        self.assert_clean();
    }

    pub fn call<T>(&self, call: impl FnOnce(&Merge) -> T) -> T {
        let Self { repository, base, run, journal, progress, .. } = self;
        let directory = &Root::open(&self.host).unwrap();
        call(&Merge { repository, base: *base, run: *run, directory, journal, progress })
    }

    pub fn assert_clean(&self) {
        assert_eq!(read(&self.home.join("state")), Tree::new());
        let left: Vec<_> = read(&self.host).into_keys().filter(|path| is_staging(path)).collect();
        assert_eq!(left, [] as [PathBuf; 0]);
    }

    /// The directory equals the sandbox, to the nanosecond.
    pub fn assert_identical(&self) {
        assert_eq!(read(&self.host), read(&self.sandbox));
        assert_eq!(mtimes(&self.host), mtimes(&self.sandbox));
    }
}

fn options<'a>(progress: &'a Progress, scope: Scope<'a>) -> Options<'a> {
    Options { limits: Limits { free_space_floor: 0, ..Limits::default() }, stat_cache: None, progress, scope }
}

impl Drop for Scene {
    fn drop(&mut self) {
        // A test that mounts something cleans up outside its namespace.
        let _busy = remove_tree(&self.home);
    }
}

/// Runs commands such as `write d/f text; chmod d 555; rm old`. Each makes way for itself, and follows no link.
pub fn edit(root: &Path, script: &str) {
    for command in script.split(';').filter(|command| !command.trim().is_empty()) {
        let words: Vec<_> = command.split_whitespace().collect();
        let (path, argument) = (&root.join(decode(words[1])), words.get(2).copied().unwrap_or_default());
        let file_type = fs::symlink_metadata(path).ok().map(|status| status.file_type());
        if words[0] != "rm" {
            make_directory(root, path.parent().unwrap());
        }
        match words[0] {
            "write" if file_type.is_some_and(|found| found.is_file()) => fs::write(path, argument).unwrap(),
            "write" | "replace" => {
                remove_tree(path).and_then(|()| fs::write(path, argument)).unwrap();
                set_mode(path, 0o644);
            }
            "mkdir" => make_directory(root, path),
            "link" => remove_tree(path).and_then(|()| symlink(argument, path)).unwrap(),
            "pipe" => {
                remove_tree(path).unwrap();
                rustix::fs::mkfifoat(CWD, path, Mode::RWXU).unwrap();
            }
            "rm" => remove_tree(path).unwrap(),
            "mv" => fs::rename(path, root.join(decode(argument))).unwrap(),
            "hard" => remove_tree(path).and_then(|()| fs::hard_link(root.join(decode(argument)), path)).unwrap(),
            "chmod" => set_mode(path, u32::from_str_radix(argument, 8).unwrap()),
            "touch" => {
                let time = Timespec { tv_sec: argument.parse().unwrap(), tv_nsec: 7 };
                let times = Timestamps { last_access: time, last_modification: time };
                rustix::fs::utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW).unwrap();
            }
            unknown => panic!("unknown command {unknown}"),
        }
    }
}

/// A path in which `%ff` stands for that byte.
pub fn decode(path: &str) -> PathBuf {
    let mut parts = path.split('%');
    let mut bytes = Vec::from(parts.next().unwrap());
    for (code, rest) in parts.map(|part| part.split_at(2)) {
        bytes.extend([u8::from_str_radix(code, 16).unwrap()].into_iter().chain(rest.bytes()));
    }
    OsString::from_vec(bytes).into()
}

fn make_directory(root: &Path, path: &Path) {
    if path != root {
        make_directory(root, path.parent().unwrap());
        if !fs::symlink_metadata(path).is_ok_and(|status| status.is_dir()) {
            remove_tree(path).and_then(|()| fs::create_dir(path)).unwrap();
            set_mode(path, 0o755);
        }
    }
}

fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

pub fn read(root: &Path) -> Tree {
    let mut tree = Tree::new();
    let mut pending = vec![root.to_owned()];
    while let Some(directory) = pending.pop() {
        for entry in fs::read_dir(directory).unwrap() {
            let path = entry.unwrap().path();
            let status = fs::symlink_metadata(&path).unwrap();
            let mode = status.mode() & 0o7777;
            let node = if status.is_dir() {
                pending.push(path.clone());
                Node::Directory { mode }
            } else if status.is_file() {
                Node::File { text: fs::read_to_string(&path).unwrap(), mode }
            } else {
                fs::read_link(&path).map_or(Node::Special, Node::Link)
            };
            tree.insert(path.strip_prefix(root).unwrap().to_owned(), node);
        }
    }
    tree
}

pub fn mtimes(root: &Path) -> BTreeMap<PathBuf, std::time::SystemTime> {
    let mtime = |path: &Path| fs::symlink_metadata(root.join(path)).unwrap().modified().unwrap();
    read(root).into_keys().map(|path| (path.clone(), mtime(&path))).collect()
}

/// The tree that `script` makes from nothing.
pub fn tree(script: &str) -> Tree {
    let root = tempfile::tempdir().unwrap().keep();
    edit(&root, script);
    let tree = read(&root);
    remove_tree(&root).unwrap();
    tree
}

pub fn is_staging(path: &Path) -> bool {
    path.iter().map(OsStr::as_encoded_bytes).any(|name| name.starts_with(b".belay"))
}

pub fn has_text(tree: &Tree, wanted: &str) -> bool {
    tree.values().any(|node| matches!(node, Node::File { text, .. } if text == wanted))
}

pub fn conflict(path: &str, kind: ConflictKind, in_run: bool) -> Conflict {
    Conflict { path: path.into(), kind, in_run }
}

/// Runs `test` where permissions apply. On Linux a thread has a uid of its own, which the threads it starts inherit.
pub fn as_ordinary_user(test: impl FnOnce() + Send) {
    LazyLock::force(&RUNTIME);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            if rustix::process::geteuid().is_root() {
                rustix::thread::set_thread_uid(rustix::process::Uid::from_raw(65534)).unwrap();
            }
            test();
        });
    });
}
