//! Git directories inside a run's `.git` that no working tree in its snapshot leads to: a submodule that the run
//! removed, and a worktree that it added elsewhere. A sandbox is given neither kind, so the run made each of them.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use belay_snapshot::Kind;

use crate::config::Config;
use crate::error::Result;
use crate::extract::{Layout, Stored};
use crate::files;
use crate::repo::Repo;
use crate::state::{Head, State};

impl Stored<'_> {
    /// The submodules whose repositories are in `layout` and not `in_use`, each by its name, which may hold slashes.
    pub fn removed_submodules(&self, layout: &Layout, in_use: &BTreeSet<PathBuf>) -> Result<Vec<(PathBuf, Layout)>> {
        let (modules, mut pending, mut found) = (layout.git_dir.join("modules"), vec![PathBuf::new()], Vec::new());
        while let Some(name) = pending.pop() {
            let git_dir = modules.join(&name);
            if !matches!(self.find(&git_dir.join("HEAD"))?, Some(Kind::File(_))) {
                pending.extend(self.entries(&git_dir)?.into_iter().rev().map(|entry| name.join(entry.name)));
            } else if !in_use.contains(&git_dir) {
                found.push((name, Layout { common: git_dir.clone(), git_dir }));
            }
        }
        Ok(found)
    }

    /// Where the `.gitmodules` of `worktree` puts a submodule.
    pub fn submodule_path(&self, worktree: &Path, name: &Path, scratch: &Path) -> Result<Option<PathBuf>> {
        let Some(Kind::File(content)) = self.find(&worktree.join(".gitmodules"))? else { return Ok(None) };
        let copy = scratch.join("gitmodules");
        self.write(&content, &copy)?;
        let key = format!("submodule.{}.path", name.display());
        Ok(Config::read(&copy)?.get(&key).map(|path| worktree.join(OsStr::from_bytes(path))))
    }

    /// The name and the HEAD of each worktree that is not `in_use` and has commits that nothing else in `run` has.
    pub fn stray_heads(
        &self,
        layout: &Layout,
        in_use: &BTreeSet<PathBuf>,
        (run, state): (&Repo, &State),
    ) -> Result<Vec<(PathBuf, String)>> {
        let (worktrees, mut found) = (layout.git_dir.join("worktrees"), Vec::new());
        for entry in self.entries(&worktrees)?.into_iter().filter(|it| !in_use.contains(&worktrees.join(&it.name))) {
            let copy = run.common.join("strays").join(&entry.name);
            self.copy(&worktrees.join(&entry.name), ["HEAD", "reftable"], &copy)?;
            files::put(&copy.join("commondir"), "../..\n")?;
            match Repo::expect(&copy).and_then(|it| Head::read(&it)) {
                Ok(Head::Detached(id)) if has_more(run, [&id], state.refs.values().chain(state.tip()))? => {
                    found.push((entry.name.into(), id))
                }
                Err(error) if error.is_transient() => return Err(error),
                // One broken worktree must not stop the repository.
                Ok(_) | Err(_) => {}
            }
        }
        Ok(found)
    }
}

/// Whether it has a stash, or a commit that no remote branch has. Tags are left out, as a clone brings them.
pub fn has_own_commits(repo: &Repo) -> Result<bool> {
    let state = State::read(repo)?;
    let below = |prefix: &'static str| {
        state.refs.iter().filter(move |(name, _)| name.starts_with(prefix.as_bytes())).map(|(_, id)| id)
    };
    Ok(!state.stashes.is_empty() || has_more(repo, below("refs/heads/").chain(state.tip()), below("refs/remotes/"))?)
}

fn has_more<'a>(
    repo: &Repo,
    tips: impl IntoIterator<Item = &'a String>,
    than: impl Iterator<Item = &'a String>,
) -> Result<bool> {
    let range: String = tips.into_iter().map(|id| format!("{id}\n")).chain(than.map(|id| format!("^{id}\n"))).collect();
    let first = repo.git(["rev-list", "--max-count=1", "--ignore-missing", "--stdin"]).input(range).run()?;
    Ok(!first.is_empty())
}
