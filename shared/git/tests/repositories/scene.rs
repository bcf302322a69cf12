//! A host directory, and runs on it.

use std::cell::{Cell, RefCell};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use belay_copy_back::Merge;
use belay_git::{Gift, Objects, Outcome, Return};
use belay_snapshot::{Limits, Options, Progress, Repository, Root, Scope, SnapshotId, StandIn, Store};
use tempfile::TempDir;
use tokio::runtime::Runtime;

const CONFIG: [(&str, &str); 7] = [
    ("user.name", "A Person"),
    ("user.email", "person@example.com"),
    ("init.defaultBranch", "main"),
    ("protocol.file.allow", "always"),
    ("advice.detachedHead", "false"),
    ("maintenance.auto", "false"),
    ("safe.directory", "*"),
];

pub struct Scene {
    pub root: PathBuf,
    pub host: PathBuf,
    pub objects: Objects,
    setup: String,
    /// What the twin has yet to be sent.
    scripts: RefCell<Vec<String>>,
    runs: Cell<u32>,
    repository: Repository,
    _kept: (TempDir, Runtime),
}

/// One whose agent has ended.
pub struct Run<'a> {
    scene: &'a Scene,
    name: String,
    base: SnapshotId,
    saved: SnapshotId,
}

pub fn options(progress: &Progress) -> Options<'_> {
    Options {
        limits: Limits { free_space_floor: 0, ..Limits::default() },
        stat_cache: None,
        progress,
        scope: Scope::default(),
    }
}

/// Each outcome must begin with its line, which is `[REPOSITORY: ]FATE: TEXT`.
#[track_caller]
pub fn assert_said(outcomes: &[Outcome], expected: &[&str]) {
    let line = |Outcome { repository, fate, text }: &Outcome| match repository.to_str().unwrap() {
        "" => format!("{fate:?}: {text}"),
        path => format!("{path}: {fate:?}: {text}"),
    };
    let said: Vec<_> = outcomes.iter().map(line).collect();
    let agrees = said.len() == expected.len() && said.iter().zip(expected).all(|(line, start)| line.starts_with(start));
    assert!(agrees, "said {said:#?}, not {expected:#?}");
}

impl Scene {
    pub fn new(setup: &str) -> Self {
        // In memory if it can be, since every write is synced.
        let directory = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
        let root = directory.path().canonicalize().unwrap();
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).build().unwrap();
        std::fs::create_dir(root.join("store")).unwrap();
        let repository = Store::local(&root.join("store")).unwrap().repository("work", runtime.handle().clone());
        let scene = Self {
            host: root.join("host/work"),
            root,
            objects: Objects::Borrowed,
            setup: setup.into(),
            scripts: RefCell::new(Vec::new()),
            runs: Cell::new(0),
            repository,
            _kept: (directory, runtime),
        };
        scene.on_host(setup);
        scene
    }

    /// Dates are fixed, so the same script makes the same commits anywhere.
    #[track_caller]
    pub fn shell(&self, directory: &Path, script: &str) -> String {
        std::fs::create_dir_all(directory).unwrap();
        let mut shell = Command::new("bash");
        shell.arg("-euc").arg(format!("{}\n{script}", include_str!("prelude.sh"))).current_dir(directory).env_clear();
        shell
            .env("PATH", std::env::var_os("PATH").unwrap())
            .env("UP", self.root.join("up"))
            .env("RAN", self.root.join("ran"));
        shell.envs([("GIT_CONFIG_NOSYSTEM", "1"), ("GIT_EDITOR", "true")]).env("GIT_CEILING_DIRECTORIES", &self.root);
        shell.envs(["GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"].map(|name| (name, "@1700000000 +0000")));
        shell.env("GIT_CONFIG_COUNT", CONFIG.len().to_string());
        for (number, (key, value)) in CONFIG.into_iter().enumerate() {
            shell.env(format!("GIT_CONFIG_KEY_{number}"), key).env(format!("GIT_CONFIG_VALUE_{number}"), value);
        }
        let output = shell.output().unwrap();
        let [printed, complaint] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it).into_owned());
        assert!(output.status.success(), "in {directory:?}: {script}\n{printed}\n{complaint}");
        printed
    }

    #[track_caller]
    pub fn on_host(&self, script: &str) -> String {
        self.shell(&self.host, script)
    }

    pub fn facts(&self) -> String {
        self.on_host("facts")
    }

    /// The snapshot that a sandbox starts from.
    pub fn read_base(&self) -> SnapshotId {
        let (progress, scratch, caches) = (Progress::default(), self.root.join("given"), self.root.join("caches"));
        let (plain, used) = (options(&progress), Mutex::new(Vec::new()));
        let (host, roots) = (&self.host, std::slice::from_ref(&self.root));
        let gift = Gift { caches: &caches, objects: self.objects, roots, options: &plain };
        let stand_in = |worktree: &Path| {
            let mut used = used.lock().unwrap();
            let into = scratch.join(used.len().to_string());
            let Some(cache) = belay_git::give(&host.join(worktree), &into, &gift).unwrap() else {
                return Ok(StandIn::Itself);
            };
            used.push(cache);
            Root::open(&into).map(StandIn::Directory)
        };
        let scope = Scope { git: Some(&stand_in), ..Scope::default() };
        let base = self.repository.save(&Root::open(host).unwrap(), &Options { scope, ..plain }).unwrap().id;
        belay_snapshot::remove_tree(&scratch).unwrap();
        belay_git::forget_others(&caches, &used.into_inner().unwrap()).unwrap();
        base
    }

    /// Runs are named r1, r2 and so on. The sandbox is gone before anything comes back.
    #[track_caller]
    pub fn start(&self, script: &str) -> Run<'_> {
        self.runs.set(self.runs.get() + 1);
        self.scripts.borrow_mut().push(script.into());
        let (name, base, progress) = (format!("r{}", self.runs.get()), self.read_base(), Progress::default());
        let sandbox = self.root.join(&name).join("work");
        std::fs::create_dir_all(&sandbox).unwrap();
        self.repository.fill(base, &Root::open(&sandbox).unwrap(), &options(&progress)).unwrap();
        self.shell(&sandbox, script);
        let saved = self.repository.save(&Root::open(&sandbox).unwrap(), &options(&progress)).unwrap().id;
        belay_snapshot::remove_tree(&sandbox).unwrap();
        Run { scene: self, name, base, saved }
    }

    #[track_caller]
    pub fn run(&self, script: &str, expected: &[&str]) -> &Self {
        self.start(script).ends(expected);
        self
    }

    /// The repository in each of `directories` is what it would be had every run's script run on the host itself.
    #[track_caller]
    pub fn assert_like_twin_in(&self, directories: &[&str]) {
        let twin = self.root.join("twin/work");
        if !twin.exists() {
            self.shell(&twin, &self.setup);
        }
        for script in self.scripts.take() {
            self.shell(&twin, &script);
        }
        for directory in directories {
            let [ours, theirs] = [&self.host, &twin].map(|top| self.shell(&top.join(directory), "facts"));
            assert!(ours == theirs, "in {directory:?} the host has\n{ours}\nand its twin\n{theirs}");
        }
        self.on_host("is '' find .. -name '*.lock' -o -name '*belay-draft'");
    }

    #[track_caller]
    pub fn assert_like_twin(&self) {
        self.assert_like_twin_in(&["."]);
    }
}

impl Run<'_> {
    /// Copies the files back, and returns the working trees whose repositories changed.
    pub fn copy_back(&self) -> Vec<PathBuf> {
        let (Scene { repository, host, root, .. }, progress) = (self.scene, &Progress::default());
        let sides = repository.sides(self.base, self.saved, &options(progress).limits).unwrap();
        let (directory, journal) = (&Root::open(host).unwrap(), &root.join("journal"));
        let merge = Merge { repository, base: sides.base, run: sides.run, directory, journal, progress };
        belay_copy_back::copy_back(&merge).unwrap();
        sides.repositories
    }

    pub fn bring_back(&self, worktrees: &[PathBuf]) -> Vec<Outcome> {
        let Scene { repository, host, root, .. } = self.scene;
        let what = Return {
            reader: &repository.reader().unwrap(),
            base: self.base,
            run: self.saved,
            directory: host,
            caches: &root.join("caches"),
            roots: std::slice::from_ref(root),
            scratch: &root.join("scratch"),
            name: &self.name,
            progress: &Progress::default(),
        };
        belay_git::bring_back(&what, worktrees).unwrap()
    }

    #[track_caller]
    pub fn ends(&self, expected: &[&str]) {
        assert_said(&self.bring_back(&self.copy_back()), expected);
    }
}
