//! Bringing back the repositories of a run's snapshot, after its files. Only objects, refs, an index and an operation
//! in progress travel: never config, and never hooks.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use belay_snapshot::{Kind, OmissionReason, Progress, Reader, SnapshotId, remove_tree};

use crate::error::{Cannot, Error, Result};
use crate::extract::{Layout, Stored};
use crate::give::LOCK_SEEN;
use crate::lock::IndexLock;
use crate::outcome::{Fate, Outcome};
use crate::plan::{Merge, Obstacle, Side, has_moved_checkout};
use crate::repo::{Repo, UNBORN};
use crate::state::{self, Head, Index, State};
use crate::{DOT_GIT, apply, cache, files, former, objects, strays};

/// How often a merge is planned against a host that keeps changing, before all of it is rescued.
const ROUNDS: usize = 3;

#[derive(Clone, Copy)]
pub struct Return<'a> {
    pub reader: &'a Reader,
    /// The snapshot that the sandbox was filled from, with the repositories that [`give`](crate::give) made.
    pub base: SnapshotId,
    pub run: SnapshotId,
    /// The workspace's directory, by its real path.
    pub directory: &'a Path,
    /// As they were given.
    pub caches: &'a Path,
    pub roots: &'a [PathBuf],
    /// A directory to make, use and remove.
    pub scratch: &'a Path,
    /// Names the run in its rescue refs.
    pub name: &'a str,
    pub progress: &'a Progress,
}

type Notes = Vec<(Fate, String)>;

/// Merges the repositories of `worktrees`, which are those whose `.git` the run changed, into the host's.
///
/// Calling it again finishes what a crash interrupted. It fails only for trouble that another try could get past. A
/// repository that cannot be read or written is reported as stranded.
pub fn bring_back(what: &Return, worktrees: &[PathBuf]) -> Result<Vec<Outcome>> {
    let mut found = Vec::new();
    for worktree in worktrees {
        found.push((what.stored(what.run).layout(worktree)?, worktree));
    }
    // A linked worktree needs its repository, and that repository's refs.
    found.sort_by_key(|(layout, worktree)| (layout.as_ref().is_some_and(|it| it.git_dir != it.common), *worktree));
    let in_use = found.iter().filter_map(|(layout, _)| Some(layout.as_ref()?.git_dir.clone())).collect();
    // The repositories of removed submodules, by the working trees that they had. A superproject sorts first.
    let (mut outcomes, mut removed) = (Vec::new(), BTreeMap::new());
    for (layout, worktree) in found {
        let is_removed = removed.contains_key(worktree);
        let layout = layout.or_else(|| removed.remove(worktree));
        let mut notes = what.attempt("the repository", || match &layout {
            Some(layout) => what.merge(worktree, layout, &in_use),
            None => what.without_repository(worktree),
        })?;
        if is_removed {
            notes.extend(what.without_repository(worktree)?);
        }
        let submodules = layout.map(|layout| what.stored(what.run).removed_submodules(&layout, &in_use));
        for (name, layout) in submodules.transpose()?.into_iter().flatten() {
            notes.extend(what.attempt(&format!("the submodule {name:?}"), || {
                match what.stored(what.base).submodule_path(worktree, &name, what.scratch)? {
                    Some(path) if what.was_removed(&path, worktrees)? => drop(removed.insert(path, layout)),
                    _ => what.check_nothing_is_lost(&layout)?,
                }
                Ok(Vec::new())
            })?);
        }
        outcomes.extend(notes.into_iter().map(|(fate, text)| Outcome { repository: worktree.clone(), fate, text }));
    }
    // A linked worktree comes after its submodules, which were then taken for deleted.
    outcomes.extend(removed.into_keys().map(|repository| Outcome {
        repository,
        fate: Fate::Stranded,
        text: "the repository did not come back: the run removed its working tree".into(),
    }));
    Ok(outcomes)
}

impl Side {
    fn read(repo: &Repo) -> Result<Self> {
        Ok(Self { state: State::read(repo)?, index: Index::read(repo)? })
    }
}

impl<'a> Return<'a> {
    fn stored(&self, snapshot: SnapshotId) -> Stored<'a> {
        Stored { reader: self.reader, snapshot, progress: self.progress }
    }

    /// Runs a step with an empty scratch directory. Trouble that no other try could get past strands `what`.
    fn attempt(&self, what: &str, step: impl FnOnce() -> Result<Notes>) -> Result<Notes> {
        let clear = || remove_tree(self.scratch).cannot("remove", self.scratch);
        let notes = clear().and_then(|()| step());
        clear()?;
        match notes {
            Err(error) if !error.is_transient() => {
                Ok(vec![(Fate::Stranded, format!("{what} did not come back: {error}"))])
            }
            notes => notes,
        }
    }

    fn was_removed(&self, worktree: &Path, changed: &[PathBuf]) -> Result<bool> {
        Ok(changed.iter().any(|it| it == worktree) && self.stored(self.run).find(&worktree.join(DOT_GIT))?.is_none())
    }

    /// For a removed submodule that the host has no repository for.
    fn check_nothing_is_lost(&self, layout: &Layout) -> Result<()> {
        let repo = self.stored(self.run).extract(layout, &self.scratch.join("run"), self.caches, Vec::new())?;
        match strays::has_own_commits(&repo)? {
            true => Err(Error::Unusable("it has commits of its own, and the run removed its working tree".into())),
            false => Ok(()),
        }
    }

    /// The host's directory for a working tree, unless a link is on the way there.
    fn on_host(&self, worktree: &Path) -> Result<PathBuf> {
        let path: PathBuf = self.directory.iter().chain(worktree).collect();
        let is_there = path.canonicalize().is_ok_and(|real| real == path && real.is_dir());
        is_there.then_some(path).ok_or_else(|| Error::Unusable("its directory is not on the host".into()))
    }

    fn host_repo(&self, directory: &Path) -> Result<Option<Repo>> {
        match Repo::of_worktree(directory)? {
            Some(repo) if !self.roots.iter().any(|root| repo.common.starts_with(root)) => {
                Err(Error::Unusable("the host's git directory is not under `directory_roots`".into()))
            }
            found => Ok(found),
        }
    }

    fn without_repository(&self, worktree: &Path) -> Result<Notes> {
        let dot_git = worktree.join(DOT_GIT);
        let is_on_host = self.directory.join(&dot_git).symlink_metadata().is_ok();
        match self.stored(self.run).find(&dot_git)? {
            None if is_on_host => Ok(vec![(Fate::Kept, "the repository stays, though the run deleted it".into())]),
            None | Some(Kind::Omitted(OmissionReason::Excluded)) => Ok(Vec::new()),
            Some(_) => Err(Error::Unusable("its .git is no repository inside the workspace".into())),
        }
    }

    fn merge(&self, worktree: &Path, layout: &Layout, in_use: &BTreeSet<PathBuf>) -> Result<Notes> {
        let (directory, given) = (self.on_host(worktree)?, self.stored(self.base).layout(worktree)?);
        let main =
            layout.common.parent().filter(|_| layout.git_dir != layout.common && layout.common.ends_with(DOT_GIT));
        let main = main.map(|main| self.host_repo(&self.on_host(main)?)).transpose()?.flatten();
        let host = self.host_repo(&directory)?;
        if host.is_none() && given.is_some() {
            return Err(Error::Unusable("the host removed its repository meanwhile".into()));
        }
        if host.is_none() && directory.join(DOT_GIT).symlink_metadata().is_ok() {
            return Err(Error::Unusable("the host has a .git there that is no repository".into()));
        }
        let lender = host.as_ref().or(main.as_ref());
        let cached: Vec<_> = lender.map(|it| cache::place(self.caches, it)).into_iter().collect();
        let lenders = cached.iter().cloned().chain(lender.map(|it| it.common.join("objects"))).collect();
        let run = self.stored(self.run).extract(layout, &self.scratch.join("run"), self.caches, lenders)?;
        if lender.is_some_and(|it| it.config.object_format() != run.config.object_format()) {
            return Err(Error::Unusable("its object format is not the host's".into()));
        }
        let run_side = Side::read(&run)?;

        let strays = self.stored(self.run).stray_heads(layout, in_use, (&run, &run_side.state))?;

        let (mut base, mut has_other_settings) = (None, false);
        if let Some(given) = &given {
            let repo = self.stored(self.base).extract(given, &self.scratch.join("base"), self.caches, cached)?;
            base = Some(Side::read(&repo)?);
            has_other_settings = repo.config.for_sandbox() != run.config.for_sandbox()
                || self.stored(self.base).hooks(given)? != self.stored(self.run).hooks(layout)?;
        }
        let host = match (host, &main) {
            (Some(host), _) => host,
            (None, Some(main)) => main.link(&directory).and_then(|linked| linked.claim(&directory).map(|()| linked))?,
            (None, None) => objects::check(&run, &run_side.state).and_then(|()| Repo::create(&directory, &run))?,
        };
        let is_new = base.is_none();
        let base = base.unwrap_or_else(|| first_base(&run_side, main.is_some()));
        self.return_large_files(layout, &host)?;
        let mut notes = self.merge_sides(worktree, &base, (&run, &run_side), &strays, &host)?;
        if is_new && main.is_none() && notes.iter().all(|(fate, _)| *fate == Fate::Returned) {
            notes = vec![(
                Fate::Returned,
                "the new repository came back, with its remotes but no other config or hooks".into(),
            )];
        }
        if has_other_settings {
            notes.push((Fate::Kept, "the run's changes to git's config or hooks did not come back".into()));
        }
        Ok(notes)
    }

    fn merge_sides(
        &self,
        worktree: &Path,
        base: &Side,
        (run, run_side): (&Repo, &Side),
        strays: &[(PathBuf, String)],
        host: &Repo,
    ) -> Result<Notes> {
        let (was, is, moved) = (&base.state, &run_side.state, has_moved_checkout(base, run_side));
        if !moved && strays.is_empty() && (&was.refs, &was.stashes) == (&is.refs, &is.stashes) {
            return Ok(Vec::new());
        }
        // Worktrees of one repository share its refs.
        let suffix = blake3::hash(worktree.as_os_str().as_bytes()).to_hex();
        let suffix = if host.is_linked() && worktree != "" { format!("-{}", &suffix[..6]) } else { String::new() };
        let rescue = format!("refs/belay/rescue/{}{suffix}", self.name);
        let next_index = if moved { whole_index(run)? } else { None };
        let stale = self.stored(self.base).read(&worktree.join(DOT_GIT).join(LOCK_SEEN))?;
        let staged_once = OnceCell::new();
        let staged = || match staged_once.get() {
            Some(known) => Ok(Option::clone(known)),
            None => commit_index(run, run_side, "The staged changes of a run")
                .inspect(|made| drop(staged_once.set(made.clone()))),
        };
        let formerly_staged = || match former::loses_staged_work(run, base, run_side)? {
            true => commit_index(run, base, "What was staged before a run"),
            false => Ok(None),
        };

        let round = |is_last: bool| -> Result<Notes> {
            self.progress.advance(1, 0)?;
            let lock = if moved && !is_last { IndexLock::take(host, stale.as_deref())? } else { None };
            let obstacle = match &lock {
                _ if is_last => Some(Obstacle::Unwritable),
                Some(lock) => lock.is_passed_by().then_some(Obstacle::OldIndexLock),
                None => moved.then_some(Obstacle::IndexLocked),
            };
            let (now, elsewhere) = (Side::read(host)?, state::branches_in_use_elsewhere(host)?);
            let shallow = objects::align_shallow((run, is), (host, &now.state))?;
            let is_ancestor = |ancestor: &str, descendant: &str| run.is_ancestor(ancestor, descendant);
            let merge = Merge {
                base,
                run: run_side,
                host: &now,
                elsewhere: &elsewhere,
                obstacle,
                rescue: &rescue,
                is_ancestor: &is_ancestor,
                staged: &staged,
                formerly_staged: &formerly_staged,
                strays,
            };
            let plan = merge.plan()?;

            let mut tips: BTreeSet<_> = plan.updates.iter().filter_map(|update| update.to.clone()).collect();
            tips.extend(plan.stashes.iter().map(|(id, _)| id.clone()));
            if plan.checkout.is_some() {
                let mentioned: Vec<_> = is.operation.ids().collect();
                tips.extend(run.resolve(&mentioned)?.into_iter().flatten().chain(is.tip().cloned()));
            }
            objects::send(run, (host, &now.state), &tips, plan.checkout.is_some(), &shallow)?;
            apply::apply((host, &now), (run_side, next_index.as_deref()), &plan, lock)?;
            Ok(plan.notes)
        };
        for _ in 0..ROUNDS {
            match round(false) {
                Err(error) if !error.is_transient() => {}
                done => return done,
            }
        }
        round(true)
    }

    /// Git LFS keeps the contents that the run's commits point to beside the objects, each under its hash.
    fn return_large_files(&self, layout: &Layout, host: &Repo) -> Result<()> {
        let is_hashed = |path: &Path| {
            path.iter().count() == 5
                && path.iter().skip(2).all(|name| name.as_bytes().iter().all(u8::is_ascii_hexdigit))
        };
        for (path, content) in self.stored(self.run).files(&layout.common, "lfs/objects".as_ref())? {
            let place = host.common.join(&path);
            if is_hashed(&path) && !place.exists() {
                files::rename(
                    &host.owner.draft(&place, |file| Ok(self.reader.write_content(&content, file)?))?,
                    &place,
                )?;
                self.progress.advance(1, content.size())?;
            }
        }
        Ok(())
    }
}

/// The base of a repository that the sandbox was not given. A linked worktree's refs have come back already.
fn first_base(run: &Side, is_linked: bool) -> Side {
    // If the host has made one of its own there meanwhile, its HEAD is not this one, and its checkout stays.
    let mut state = State::empty(Head::Branch(UNBORN.into()));
    if is_linked {
        (state.refs, state.stashes) = (run.state.refs.clone(), run.state.stashes.clone());
    }
    Side { state, index: Index::default() }
}

/// The run's index as one file, without the caches that are about the sandbox's disk.
fn whole_index(run: &Repo) -> Result<Option<Vec<u8>>> {
    let index = run.git_dir.join("index");
    if index.exists() {
        run.git(["update-index", "--no-split-index", "--no-untracked-cache", "--no-fsmonitor", "--force-write-index"])
            .run()?;
    }
    files::read(&index)
}

fn commit_index(repo: &Repo, side: &Side, message: &str) -> Result<Option<String>> {
    let (tree, tip) = (side.index.write_tree(repo)?, side.state.tip());
    let is_committed = match tip {
        Some(tip) => repo.resolve_one(format!("{tip}^{{tree}}"))?.as_ref() == Some(&tree),
        None => side.index == Index::default(),
    };
    (!is_committed).then(|| repo.commit(&tree, tip, message)).transpose()
}
