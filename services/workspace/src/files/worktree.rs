//! Which repositories and paths may make a git worktree workspace, and what its faults mean to a caller.

use std::path::{Component, Path, PathBuf};

use belay_api::{Reason, Refusal};
use belay_git::{Fault, Worktree};
use belay_service::input;

use super::{Files, git};

pub fn ref_name(field: &str, name: &str) -> Result<String, Refusal> {
    let name = input::id(field, name)?;
    match belay_git::is_ref_name(&name).map_err(git)? {
        true => Ok(name),
        false => Err(input::invalid(
            field,
            "be a name that git allows for a ref, with no space, `..`, `~`, `^`, `:` or `@{`",
        )),
    }
}

/// For where a fault is a refusal like any other.
pub fn checked<T>(outcome: Result<Result<T, Fault>, belay_git::Error>) -> Result<T, Refusal> {
    match outcome {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(fault)) => Err(Reason::WorkspaceInvalid.because(match fault {
            Fault::BaseRef(_) => format!("{fault}: RepairBaseRef names another"),
            Fault::OtherBranch { .. } => format!("{fault}: ReconcileBranch says which stays"),
            Fault::NotTheWorktree(_) => format!("{fault}: put it back with `git worktree add`"),
            Fault::NoRepository(_) | Fault::BranchInUse(_) => fault.to_string(),
        })),
        Err(error) if error.is_transient() => Err(git(error)),
        Err(error) => Err(Reason::WorkspaceInvalid.because(error.to_string())),
    }
}

impl Files {
    /// The worktree that a request describes, by real paths. Whether its base ref resolves is found when it is held.
    pub fn resolve_worktree(
        &self,
        repository: &Path,
        directory: Option<PathBuf>,
        base_ref: &str,
        branch: &str,
    ) -> Result<Worktree, Refusal> {
        let (base_ref, branch) =
            (ref_name("git_worktree.base_ref", base_ref)?, ref_name("git_worktree.branch", branch)?);
        if branch == "HEAD" || branch.starts_with("refs/") {
            return Err(input::invalid("git_worktree.branch", "be a branch's short name"));
        }
        let repository = self.resolve_directory(repository)?;
        let directory = directory.unwrap_or_else(|| repository.with_added_extension("worktrees").join(&branch));
        let worktree = Worktree { directory: self.resolve_new_directory(&directory)?, repository, base_ref, branch };
        if worktree.repository.starts_with(&worktree.directory) {
            return Err(input::invalid("git_worktree.directory", "not be the repository, or hold it"));
        }
        checked(worktree.resolves(&worktree.base_ref)).map(|_| worktree)
    }

    /// The real path that a directory has, or will have once it is made.
    fn resolve_new_directory(&self, path: &Path) -> Result<PathBuf, Refusal> {
        let existing = path.ancestors().find(|above| above.symlink_metadata().is_ok()).unwrap_or(path);
        let rest = path
            .strip_prefix(existing)
            .ok()
            .filter(|rest| rest.components().all(|it| matches!(it, Component::Normal(_))));
        let real = existing
            .canonicalize()
            .ok()
            .zip(rest)
            .map(|(existing, rest)| existing.iter().chain(rest).collect::<PathBuf>());
        let is_allowed =
            |real: &PathBuf| path.is_absolute() && self.is_under_a_root(real) && !self.overlaps_own_files(real);
        real.filter(is_allowed).ok_or_else(|| {
            Reason::WorkspaceInvalid.because(format!(
                "{path:?} cannot be a worktree: it must be under `directory_roots`, and apart from Belay's own files"
            ))
        })
    }

    /// Checks a worktree out if it has never been held, and validates it.
    pub fn ensure_worktree(&self, worktree: &Worktree, is_new: bool) -> Result<Result<(), Fault>, Refusal> {
        self.check_worktree_paths(worktree)?;
        match worktree.ensure(is_new) {
            Err(error) => checked(Err(error)),
            Ok(outcome) => Ok(outcome),
        }
    }

    /// A link may have been put in the way since the workspace was made.
    pub fn check_worktree_paths(&self, Worktree { repository, directory, .. }: &Worktree) -> Result<(), Refusal> {
        if (&self.resolve_directory(repository)?, &self.resolve_new_directory(directory)?) != (repository, directory) {
            return Err(Reason::WorkspaceInvalid
                .because("the worktree or its repository now leads elsewhere, through a symbolic link"));
        }
        Ok(())
    }
}
