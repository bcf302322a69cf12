//! A git worktree workspace's directory: checking it out, validating it and inspecting it.
//!
//! No filter or hook runs, so a file that Git LFS tracks is checked out as its pointer.

use std::fs;
use std::path::{Path, PathBuf};

use belay_fault::Step;
use bstr::{BString, ByteSlice};

use crate::command::Git;
use crate::error::{Cannot, Result};
use crate::repo::{Repo, Update};
use crate::state::{self, BRANCHES, Index, State};
use crate::{DOT_GIT, files};

pub(crate) const WHY: &str = "belay: a git worktree workspace";

#[derive(Clone, Debug, PartialEq)]
pub struct Worktree {
    /// A working tree of the repository, or the repository itself if it is bare.
    pub repository: PathBuf,
    pub directory: PathBuf,
    /// What the branch starts from, if it does not exist.
    pub base_ref: String,
    /// Without `refs/heads/`.
    pub branch: String,
}

/// Why a worktree fails validation.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Fault {
    #[error("{0:?} is not a git repository")]
    NoRepository(PathBuf),
    #[error("the base ref {0:?} does not resolve to a commit")]
    BaseRef(String),
    #[error("the branch {0:?} is checked out in another worktree")]
    BranchInUse(String),
    #[error("{0:?} is not a worktree of the repository")]
    NotTheWorktree(PathBuf),
    #[error("the worktree has {found} checked out, not its branch {recorded:?}")]
    OtherBranch { recorded: String, found: String },
}

/// What git says of a worktree at one moment.
#[derive(Clone, Debug, PartialEq)]
pub struct Inspection {
    /// None if there is no such branch.
    pub recorded_tip: Option<String>,
    /// The branch that is checked out or being rebased. None for a detached HEAD.
    pub branch: Option<String>,
    pub tip: Option<String>,
    /// No change, staged or not, no untracked file, and no operation in progress.
    pub is_clean: bool,
    /// Whether the recorded tip is an ancestor of the one that is checked out.
    pub is_ahead: bool,
    /// Changes with any of the above, and with the bytes of any file that git does not ignore.
    pub fingerprint: String,
}

pub(crate) type Checked<T> = Result<std::result::Result<T, Fault>>;

/// Whether git takes this for the name of a ref. One that looks like an option is a name like any other.
pub fn is_ref_name(name: &str) -> Result<bool> {
    Ok(!name.contains('\0') && Git::new(["check-ref-format", &format!("{BRANCHES}{name}")]).ask()?.is_some())
}

impl Worktree {
    pub(crate) fn full_branch(&self) -> BString {
        format!("{BRANCHES}{}", self.branch).into()
    }

    fn repo(&self) -> Checked<Repo> {
        let found =
            Repo::of_worktree(&self.repository)?.map_or_else(|| Repo::open(&self.repository), |it| Ok(Some(it)))?;
        Ok(found.ok_or_else(|| Fault::NoRepository(self.repository.clone())))
    }

    pub(crate) fn checked_out(&self) -> Checked<Repo> {
        let own = Repo::of_worktree(&self.directory)?;
        Ok(self.repo()?.and_then(|repo| {
            own.filter(|own| own.common == repo.common).ok_or_else(|| Fault::NotTheWorktree(self.directory.clone()))
        }))
    }

    pub fn resolves(&self, base_ref: &str) -> Checked<bool> {
        match self.repo()? {
            Ok(repo) => Ok(Ok(repo.resolve_one(format!("{base_ref}^{{commit}}"))?.is_some())),
            Err(fault) => Ok(Err(fault)),
        }
    }

    /// Checks the worktree out if `may_create` and its directory is missing or empty, and then validates it.
    pub fn ensure(&self, may_create: bool) -> Checked<()> {
        let entries = files::optional(fs::read_dir(&self.directory)).cannot("list", &self.directory)?;
        if may_create
            && entries.is_none_or(|mut entries| entries.next().is_none())
            && let Err(fault) = self.create()?
        {
            return Ok(Err(fault));
        }
        let own = match self.checked_out()? {
            Ok(own) => own,
            Err(fault) => return Ok(Err(fault)),
        };
        Ok(match state::branch_in_use(&own)? {
            Some(branch) if branch == self.full_branch() => Ok(()),
            other => {
                let found = other.map_or("a detached HEAD".into(), |branch| format!("the branch {:?}", short(&branch)));
                Err(Fault::OtherBranch { recorded: self.branch.clone(), found })
            }
        })
    }

    /// The files are checked out beside the directory, which then appears whole.
    fn create(&self) -> Checked<()> {
        let (repo, branch) = match self.repo()? {
            Ok(repo) => (repo, self.full_branch()),
            Err(fault) => return Ok(Err(fault)),
        };
        let existing = State::read(&repo)?.refs.remove(&branch);
        let Some(tip) = existing
            .clone()
            .map_or_else(|| repo.resolve_one(format!("{}^{{commit}}", self.base_ref)), |it| Ok(Some(it)))?
        else {
            return Ok(Err(Fault::BaseRef(self.base_ref.clone())));
        };
        let linked = repo.link(&self.directory)?;
        // No branch has a name that begins with a dot, so no other worktree has this one.
        let draft =
            self.directory.with_file_name(format!(".{}", linked.git_dir.file_name().unwrap_or_default().display()));
        let remove = |path: &Path| belay_snapshot::remove_tree(path).cannot("remove", path);
        let check_out = || {
            if state::branches_in_use_elsewhere(&linked)?.contains(&branch) {
                return Ok(Err(Fault::BranchInUse(self.branch.clone())));
            }
            if existing.is_none() {
                repo.update_refs(&[Update::swap(&branch, None, Some(&tip))], WHY)?;
            }
            remove(&draft).and_then(|()| repo.owner.make_directories(&draft))?;
            linked.attach_head(&branch, WHY)?;
            in_tree(linked.git(["read-tree", "--reset", "-u", &tip]), &draft).run()?;
            linked.claim(&draft)?;
            Step::SyncWorktree.run(|| Ok(rustix::fs::syncfs(fs::File::open(&draft)?)?)).cannot("sync", &draft)?;
            Step::RenameWorktree.run(|| fs::rename(&draft, &self.directory)).cannot("write", &self.directory).map(Ok)
        };
        match check_out() {
            Ok(Ok(())) => files::sync_parent(&self.directory).map(Ok),
            // A rename can happen and still fail, as it does when a file server's reply is lost.
            failed if self.directory.join(DOT_GIT).exists() => files::sync_parent(&self.directory).and(failed),
            failed => remove(&draft).and_then(|()| remove(&linked.git_dir)).and(failed),
        }
    }

    pub fn inspect(&self) -> Checked<Inspection> {
        match self.checked_out()? {
            Ok(own) => self.look(&own).map(Ok),
            Err(fault) => Ok(Err(fault)),
        }
    }

    /// It writes nothing: the files are hashed, and not stored.
    fn look(&self, own: &Repo) -> Result<Inspection> {
        let state = State::read(own)?;
        let (recorded_tip, tip) = (state.refs.get(&self.full_branch()).cloned(), state.tip().cloned());
        let status =
            ["status", "--porcelain", "-z", "--no-renames", "--untracked-files=all", "--ignore-submodules=dirty"];
        let status = in_tree(own.git(status), &self.directory).run()?;
        let mut fingerprint = blake3::Hasher::new();
        fingerprint
            .update(format!("{:?} {tip:?} {recorded_tip:?} {:?}", state.head, state.operation.files).as_bytes())
            .update(&status);
        for entry in Index::read(own)?.entries() {
            fingerprint.update(entry.id);
        }
        for path in status.split_str("\0").filter_map(|entry| entry.get(3..)?.to_path().ok()) {
            let path = self.directory.join(path);
            if let Ok(target) = path.read_link() {
                fingerprint.update(target.as_os_str().as_encoded_bytes());
            } else if path.is_file() {
                fs::File::open(&path)
                    .and_then(|file| fingerprint.update_reader(file).map(drop))
                    .cannot("read", &path)?;
            }
        }
        Ok(Inspection {
            branch: state::branch_in_use(own)?.map(|branch| short(&branch)),
            is_clean: status.is_empty() && state.operation.name().is_none(),
            is_ahead: recorded_tip
                .as_ref()
                .zip(tip.as_ref())
                .map_or(Ok(false), |(old, new)| own.is_ancestor(old, new))?,
            fingerprint: fingerprint.finalize().to_hex()[..32].into(),
            recorded_tip,
            tip,
        })
    }
}

pub(crate) fn in_tree(git: Git, directory: &Path) -> Git {
    git.env("GIT_WORK_TREE", directory).within(directory)
}

fn short(branch: &BString) -> String {
    branch.strip_prefix(BRANCHES.as_bytes()).unwrap_or(branch).to_str_lossy().into_owned()
}
