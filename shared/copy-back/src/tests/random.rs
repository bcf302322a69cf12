//! Random edits on both sides of random trees, with a crash somewhere: no version of any path goes unaccounted for.
//!
//! Each round goes the whole way: save, fill, save, the two sides, copy-back and the selection of what is attached. It is
//! judged by what the trees on disk were before and after.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use fastrand::Rng;

use super::scene::{Node, Scene, Tree, decode, edit, mtimes, read};
use super::{Conflict, crash_at};

/// Few names and few texts, so that the two sides often collide and sometimes agree.
fn random_path(rng: &mut Rng) -> String {
    let odd = ["%ff%0a%20", "-*\\é", "cache", "build"];
    let name = |rng: &mut Rng| if rng.u8(..5) == 0 { rng.choice(odd) } else { rng.choice(["a", "b", "c"]) }.unwrap();
    (0..rng.usize(1..=3)).map(|_| name(rng)).collect::<Vec<_>>().join("/")
}

/// Half of the time one that is there, outside any `.git`.
fn random_target(rng: &mut Rng, tree: &Tree) -> String {
    let encode = |byte: &u8| format!("%{byte:02x}");
    let present: Vec<_> = tree.keys().filter(|path| repository_of(path).is_none()).collect();
    match rng.choice(present).filter(|_| rng.bool()) {
        Some(path) => path.as_os_str().as_encoded_bytes().iter().map(encode).collect(),
        None => random_path(rng),
    }
}

fn random_edits(rng: &mut Rng, root: &Path, most: usize) {
    for _ in 0..rng.usize(..=most) {
        let tree = read(root);
        let (path, other, text) = (random_target(rng, &tree), random_path(rng), rng.u8(..3));
        let is_apart = !decode(&path).starts_with(decode(&other)) && !decode(&other).starts_with(decode(&path));
        let command = match (rng.u8(..14), tree.get(&decode(&path))) {
            (0..=3, Some(_)) => format!("rm {path}"),
            (4, Some(Node::File { .. } | Node::Directory { .. })) => format!("chmod {path} {}7{text}0", rng.u8(..2)),
            (5, Some(_)) => format!("touch {path} {text}"),
            (6 | 7, Some(Node::File { .. })) if is_apart => format!("hard {other} {path}"),
            (8, Some(_)) if is_apart => format!("mkdir {other}; rm {other}; mv {path} {other}"),
            (0 | 9, _) => format!("mkdir {path}"),
            (10, _) | (4 | 6 | 7, Some(Node::Link(_))) => {
                format!("link {path} {}", rng.choice(["a", "..", "/nowhere/at//all"]).unwrap())
            }
            (11, _) if rng.bool() => format!("pipe {path}"),
            (11, _) => format!("write {path}/.git/config {text}"),
            _ => format!("write {path} {text}"),
        };
        edit(root, &command);
    }
}

/// A tree on disk at one moment.
struct State {
    tree: Tree,
    mtimes: BTreeMap<PathBuf, SystemTime>,
}

impl State {
    fn of(root: &Path) -> Self {
        Self { tree: read(root), mtimes: mtimes(root) }
    }

    /// What the scene's exclude list means.
    fn excludes(&self, path: &Path) -> bool {
        let is_directory = |path| matches!(self.tree.get(path), Some(Node::Directory { .. }));
        path.ancestors().any(|it| it.ends_with("cache") || (it.ends_with("build") && is_directory(it)))
    }

    /// All that is at or below `top`.
    fn below(&self, top: &Path) -> Vec<(&PathBuf, &Node)> {
        self.tree.iter().filter(|(path, _)| path.starts_with(top)).collect()
    }

    /// What a merge of files sees of that.
    fn merged_below(&self, top: &Path) -> Vec<(&PathBuf, &Node)> {
        let is_merged = |(path, node): &(&PathBuf, &Node)| {
            **node != Node::Special && !self.excludes(path) && repository_of(path).is_none()
        };
        self.below(top).into_iter().filter(is_merged).collect()
    }
}

fn repository_of(path: &Path) -> Option<&Path> {
    path.ancestors().filter(|it| it.ends_with(".git")).last()?.parent()
}

struct Round {
    seed: u64,
    scene: Scene,
    base: State,
    /// The sandbox before the run.
    given: State,
    run: State,
    host: State,
    hard_links: BTreeSet<PathBuf>,
    merged: State,
    conflicts: Vec<Conflict>,
    attached: Tree,
}

impl Round {
    fn play(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let (mut base_rng, mut run_rng, mut given) = (rng.fork(), rng.fork(), None);
        let run = |sandbox: &Path| {
            given = Some(State::of(sandbox));
            random_edits(&mut run_rng, sandbox, 10);
        };
        let scene = Scene::with(|host| random_edits(&mut base_rng, host, 24), run);
        let (base, run) = (State::of(&scene.host), State::of(&scene.sandbox));
        random_edits(&mut rng, &scene.host, 6);
        let host = State::of(&scene.host);
        let has_other_names = |path: &&PathBuf| scene.host.join(path).symlink_metadata().unwrap().nlink() > 1;
        let hard_links = host.tree.keys().filter(has_other_names).cloned().collect();

        crash_at(rng.usize(..40), || scene.copy_back());
        let conflicts = scene.copy_back();
        let (merged, attached) = (State::of(&scene.host), scene.attach(&conflicts));
        Self { seed, scene, base, given: given.unwrap(), run, host, hard_links, merged, conflicts, attached }
    }

    fn check_fill(&self) {
        let fillable = self.base.tree.iter().filter(|(_, node)| **node != Node::Special);
        let expected: Vec<_> = fillable.map(|(path, node)| (path, node, self.base.mtimes[path])).collect();
        let found: Vec<_> = self.given.tree.iter().map(|(path, node)| (path, node, self.given.mtimes[path])).collect();
        assert_eq!(found, expected, "seed {}", self.seed);
    }

    /// Returns what became of the run's version.
    fn check_path(&self, path: &Path) -> &'static str {
        let states = [&self.base, &self.given, &self.run, &self.host, &self.merged];
        let [base, given, run, host, merged] = states.map(|state| state.tree.get(path));
        let case = format!("seed {}, {path:?}: {base:?}, {run:?} and {host:?} gave {merged:?}", self.seed);
        let saved = &self.scene.saved;
        let is_under = |top: &PathBuf| path.starts_with(top);
        let is_reported = self.conflicts.iter().any(|conflict| is_under(&conflict.path));

        // A directory that the run deleted may hold what is not the run's to delete.
        let is_shelter = run.is_none() && self.base.below(path).len() > self.base.merged_below(path).len();
        let is_omitted = path.ancestors().any(|above| self.run.tree.get(above) == Some(&Node::Special));
        let (fate, is_host_kept) = if run == given {
            ("unchanged", true)
        } else if self.run.excludes(path) {
            let has_version = run.is_some() || given.is_none();
            assert!(!has_version || saved.excluded.iter().any(is_under), "{case}");
            ("excluded", true)
        } else if is_omitted {
            assert!(saved.omissions.iter().any(|omission| is_under(&omission.path)), "{case}");
            ("listed", true)
        } else if run.is_none() && self.base.excludes(path) {
            ("excluded", true)
        } else if let Some(worktree) = repository_of(path) {
            assert!(self.scene.repositories.iter().any(|it| it == worktree), "{case}");
            ("left to git", true)
        } else if merged == run {
            ("applied", false)
        } else if run.is_some() {
            assert_eq!(self.attached.get(path), run, "{case}");
            ("attached", true)
        } else {
            assert!(is_reported || is_shelter, "{case}");
            ("not deleted", true)
        };
        // Deleting what no snapshot had only makes way.
        let made_way = host.is_none() && (base == Some(&Node::Special) || self.base.excludes(path));
        if is_host_kept || (host != base && !made_way) {
            assert_eq!(merged, host, "{case}");
        }

        let is_left_to_run = host == base && self.host.mtimes.get(path) == self.base.mtimes.get(path);
        let is_plain = matches!(run, Some(Node::File { .. } | Node::Link(_))) && !self.hard_links.contains(path);
        if is_left_to_run && is_plain && !is_reported && merged == run && self.is_merged(path) {
            assert_eq!(self.merged.mtimes[path], self.run.mtimes[path], "{case}");
        }
        fate
    }

    fn is_merged(&self, path: &Path) -> bool {
        !self.run.excludes(path) && repository_of(path).is_none()
    }

    fn check_conflict(&self, conflict: &Conflict) {
        let (path, case) = (&conflict.path, format!("seed {}: {conflict:?}", self.seed));
        let (base, run, host) = (self.base.merged_below(path), self.run.merged_below(path), self.host.below(path));
        assert!(base != run && base != host && run != host, "{case}");
        if self.run.tree.contains_key(path) {
            assert!(conflict.in_run, "{case}");
        } else {
            let has_pipe = host.iter().any(|(_, node)| **node == Node::Special);
            assert!(has_pipe || host != self.base.below(path), "{case}");
        }
    }
}

fn kind(node: Option<&Node>) -> Option<char> {
    match node? {
        Node::File { .. } => Some('f'),
        Node::Directory { .. } => Some('d'),
        Node::Link(_) => Some('l'),
        Node::Special => None,
    }
}

#[test]
fn every_version_is_in_the_directory_attached_or_listed() {
    let (mut fates, mut applied) = (BTreeSet::new(), BTreeSet::new());
    for seed in 0..300 {
        let round = Round::play(seed);
        round.check_fill();
        let states = [&round.base, &round.run, &round.host, &round.merged];
        for path in states.into_iter().flat_map(|state| state.tree.keys()).collect::<BTreeSet<_>>() {
            let fate = round.check_path(path);
            fates.insert(fate);
            if fate == "applied" {
                applied.insert([&round.base, &round.run].map(|state| kind(state.tree.get(path))));
            }
        }
        round.conflicts.iter().for_each(|conflict| round.check_conflict(conflict));
        assert!(round.conflicts.is_sorted_by_key(|conflict| &conflict.path), "seed {seed}");
        let again = (round.scene.copy_back(), read(&round.scene.host));
        assert_eq!(again, (round.conflicts, round.merged.tree), "seed {seed}");
    }
    assert_eq!(fates.len(), 7, "the seeds must reach every fate: {fates:?}");
    assert_eq!(applied.len(), 15, "and every change among nothing, file, directory and link: {applied:?}");
}
