//! What a repository holds beside its objects, whichever way its refs are stored.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};

use crate::error::{Error, Result};
use crate::files;
use crate::repo::Repo;

pub const BRANCHES: &str = "refs/heads/";
pub const STASH: &str = "refs/stash";

/// The files and directories of a merge, rebase, cherry-pick, revert or bisection in progress.
pub const OPERATION_FILES: [&str; 16] = [
    "MERGE_HEAD",
    "MERGE_MSG",
    "MERGE_MODE",
    "MERGE_AUTOSTASH",
    "SQUASH_MSG",
    "rebase-merge",
    "rebase-apply",
    "sequencer",
    "BISECT_START",
    "BISECT_LOG",
    "BISECT_NAMES",
    "BISECT_TERMS",
    "BISECT_EXPECTED_REV",
    "BISECT_ANCESTORS_OK",
    "BISECT_FIRST_PARENT",
    "BISECT_HEAD",
];
/// And its refs.
pub const PSEUDO_REFS: [&str; 3] = ["CHERRY_PICK_HEAD", "REVERT_HEAD", "REBASE_HEAD"];
const WORKTREE_REFS: [&str; 3] = ["refs/bisect/", "refs/rewritten/", "refs/worktree/"];
const LARGEST_OPERATION: u64 = 64 << 20;
const BUILT_IN_STRATEGIES: [&str; 6] = ["ort", "recursive", "resolve", "octopus", "ours", "subtree"];

pub type Refs = BTreeMap<BString, String>;

#[derive(Clone, Debug, PartialEq)]
pub enum Head {
    /// By its full name. It is unborn while there is no such ref.
    Branch(BString),
    Detached(String),
}

#[derive(Clone, Default, PartialEq)]
pub struct Operation {
    pub files: BTreeMap<PathBuf, Vec<u8>>,
    pub refs: Refs,
}

#[derive(Clone)]
pub struct State {
    pub head: Head,
    pub refs: Refs,
    /// Such as a remote's HEAD.
    pub symbolic: BTreeMap<BString, BString>,
    /// Each one's id and message, oldest first.
    pub stashes: Vec<(String, BString)>,
    pub operation: Operation,
    pub shallow: BTreeSet<String>,
}

impl Head {
    pub fn read(repo: &Repo) -> Result<Self> {
        match repo.git(["symbolic-ref", "--quiet", "HEAD"]).ask()? {
            Some(name) if name.starts_with(b"refs/") => Ok(Self::Branch(name.trim_end_with(|it| it == '\n').into())),
            _ => repo
                .resolve_one("HEAD")?
                .map(Self::Detached)
                .ok_or_else(|| Error::Unusable("its HEAD names no commit".into())),
        }
    }

    pub fn branch(&self) -> Option<&BString> {
        if let Self::Branch(name) = self { Some(name) } else { None }
    }
}

impl State {
    pub fn read(repo: &Repo) -> Result<Self> {
        let mut state = Self::empty(Head::read(repo)?);
        let listed = repo.git(["for-each-ref", "--format=%(objectname) %(refname) %(symref)"]).run()?;
        for line in listed.lines() {
            let [id, name, target] = line.splitn_str(3, " ").collect::<Vec<_>>()[..] else { continue };
            let id = id.to_str_lossy().into_owned();
            if !target.is_empty() {
                state.symbolic.insert(name.into(), target.into());
            } else if WORKTREE_REFS.iter().any(|prefix| name.starts_with_str(prefix)) {
                state.operation.refs.insert(name.into(), id);
            } else {
                state.refs.insert(name.into(), id);
            }
        }
        if let Some(top) = state.refs.remove(STASH.as_bytes().as_bstr()) {
            state.stashes = stashes(repo, top)?;
        }
        let pseudo = PSEUDO_REFS.into_iter().zip(repo.resolve(&PSEUDO_REFS)?);
        state.operation.refs.extend(pseudo.filter_map(|(name, id)| Some((name.into(), id?))));
        state.operation.files = operation_files(&repo.git_dir)?;
        let shallow = files::read(&repo.common.join("shallow"))?.unwrap_or_default();
        state.shallow = shallow.lines().filter_map(object_id).collect();
        Ok(state)
    }

    pub fn empty(head: Head) -> Self {
        let (refs, symbolic, stashes, operation, shallow) = Default::default();
        Self { head, refs, symbolic, stashes, operation, shallow }
    }

    pub fn tip(&self) -> Option<&String> {
        self.tip_of(&self.head)
    }

    pub fn tip_of<'a>(&'a self, head: &'a Head) -> Option<&'a String> {
        match head {
            Head::Branch(name) => self.refs.get(name),
            Head::Detached(id) => Some(id),
        }
    }
}

fn stashes(repo: &Repo, top: String) -> Result<Vec<(String, BString)>> {
    let listed = repo.git(["log", "--walk-reflogs", "--format=%H %gs", STASH, "--"]).run()?;
    let entries = listed.lines().filter_map(|line| line.split_once_str(" "));
    let mut stashes: Vec<_> = entries.map(|(id, message)| (id.to_str_lossy().into_owned(), message.into())).collect();
    stashes.reverse();
    // Its reflog may have been lost.
    if stashes.iter().all(|(id, _)| *id != top) {
        stashes.push((top, "a stash".into()));
    }
    Ok(stashes)
}

fn operation_files(git_dir: &Path) -> Result<BTreeMap<PathBuf, Vec<u8>>> {
    let (mut found, mut total) = (BTreeMap::new(), 0);
    for name in OPERATION_FILES {
        for (path, status) in files::below(git_dir, name)?.into_iter().filter(|(_, status)| status.is_file()) {
            total += status.len();
            if total > LARGEST_OPERATION {
                return Err(Error::Unusable(format!("its operation in progress has over {LARGEST_OPERATION} bytes")));
            }
            found.extend(files::read(&git_dir.join(&path))?.map(|bytes| (path, bytes)));
        }
    }
    Ok(found)
}

/// The branch that a working tree has checked out, or is rebasing.
pub fn branch_in_use(repo: &Repo) -> Result<Option<BString>> {
    for name in ["rebase-merge/head-name", "rebase-apply/head-name"] {
        if let Some(branch) = files::read(&repo.git_dir.join(name))?.filter(|it| it.starts_with_str(BRANCHES)) {
            return Ok(Some(branch.trim_end().into()));
        }
    }
    Ok(repo.git(["symbolic-ref", "--quiet", "HEAD"]).ask()?.map(|name| name.trim_end_with(|it| it == '\n').into()))
}

pub fn branches_in_use_elsewhere(repo: &Repo) -> Result<BTreeSet<BString>> {
    repo.siblings()?.iter().filter_map(|sibling| branch_in_use(sibling).transpose()).collect()
}

fn object_id(word: &[u8]) -> Option<String> {
    (matches!(word.len(), 40 | 64) && word.iter().all(u8::is_ascii_hexdigit)).then(|| word.to_str_lossy().into_owned())
}

impl Operation {
    /// What it is, in a word, if one is in progress.
    pub fn name(&self) -> Option<&'static str> {
        let has = |name| self.files.keys().any(|path| path.starts_with(name)) || self.refs.keys().any(|it| it == name);
        let signs = [
            ("rebase-merge", "rebase"),
            ("rebase-apply", "rebase"),
            ("MERGE_HEAD", "merge"),
            ("REVERT_HEAD", "revert"),
            ("CHERRY_PICK_HEAD", "cherry-pick"),
            ("sequencer", "cherry-pick"),
            ("BISECT_START", "bisection"),
        ];
        signs.into_iter().find(|(sign, _)| has(*sign)).map(|(_, name)| name)
    }

    /// The words in its files that may name objects.
    pub fn ids(&self) -> impl Iterator<Item = String> {
        self.files.values().flat_map(|text| text.fields().filter_map(object_id)).chain(self.refs.values().cloned())
    }

    /// The commits that nothing else may have: its autostash, and what is being merged or picked.
    pub fn commits(&self) -> impl Iterator<Item = (String, String)> {
        let files = [
            ("rebase-merge/autostash", "autostash"),
            ("rebase-apply/autostash", "autostash"),
            ("MERGE_AUTOSTASH", "autostash"),
            ("MERGE_HEAD", "MERGE_HEAD"),
        ];
        let id = |path| self.files.get(Path::new(path))?.fields().find_map(object_id);
        files.into_iter().filter_map(move |(path, name)| Some((name.into(), id(path)?)))
    }

    /// What would run a program when the operation is continued: `exec` steps, and strategies that are not git's own.
    pub fn programs(&self) -> BTreeSet<&[u8]> {
        let lines = |path| self.files.get(Path::new(path)).into_iter().flat_map(|text| text.lines()).map(<[u8]>::trim);
        let steps = ["rebase-merge/git-rebase-todo", "sequencer/todo"].into_iter().flat_map(lines);
        let steps = steps.filter(|step| matches!(step.fields().next(), Some(b"exec" | b"x")));
        let chosen = lines("sequencer/opts").filter(|line| line.to_ascii_lowercase().contains_str("strategy"));
        let chosen = chosen
            .filter(|line| !line.starts_with_str("strategy-option"))
            .map(|line| line.strip_prefix(b"strategy = ").unwrap_or(line));
        let strategies = lines("rebase-merge/strategy").chain(chosen);
        steps.chain(strategies.filter(|name| BUILT_IN_STRATEGIES.iter().all(|own| *name != own.as_bytes()))).collect()
    }
}

/// An index's entries and their flags, without the file times that any `git status` rewrites.
#[derive(Clone, Default, PartialEq)]
pub struct Index(Vec<u8>);

pub struct Staged<'a> {
    pub mode: &'a [u8],
    pub id: &'a [u8],
    pub path: &'a [u8],
}

impl Index {
    pub fn read(repo: &Repo) -> Result<Self> {
        repo.git(["ls-files", "--stage", "-v", "-z"]).run().map(Self)
    }

    pub fn entries(&self) -> impl Iterator<Item = Staged<'_>> {
        self.0.split_str("\0").filter_map(|entry| {
            let (facts, path) = entry.split_once_str("\t")?;
            let [_, mode, id, _] = facts.split_str(" ").collect::<Vec<_>>()[..] else { return None };
            Some(Staged { mode, id, path })
        })
    }

    /// Git checks a path when it is added, but not when it is checked out from the index.
    pub fn stays_in_its_tree(&self) -> bool {
        let is_name = |name: &[u8]| !matches!(name, b"" | b"." | b"..") && !name.eq_ignore_ascii_case(b".git");
        self.entries().all(|entry| entry.path.split_str("/").all(is_name))
    }

    /// Its tree. Of a path that is in conflict it has the last side, since the file itself has both.
    pub fn write_tree(&self, repo: &Repo) -> Result<String> {
        let (index, mut input) = (repo.scratch("flat-index"), Vec::new());
        files::remove(&index)?;
        for Staged { mode, id, path } in self.entries() {
            input.extend([mode, b" ", id, b"\t", path, b"\0"].concat());
        }
        repo.git(["update-index", "-z", "--index-info"]).env("GIT_INDEX_FILE", &index).input(input).run()?;
        repo.git(["write-tree"]).env("GIT_INDEX_FILE", &index).line()
    }
}
