//! A merge, rebase, cherry-pick, revert or bisection in progress: its files and refs, and what continuing it would run.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use crate::error::{Error, Result};
use crate::files;
use crate::repo::Repo;
use crate::state::Refs;

pub const OPERATION_FILES: [&str; 13] = [
    "MERGE_HEAD",
    "MERGE_MSG",
    "MERGE_MODE",
    "SQUASH_MSG",
    "rebase-merge",
    "rebase-apply",
    "sequencer",
    "BISECT_START",
    "BISECT_LOG",
    "BISECT_NAMES",
    "BISECT_TERMS",
    "BISECT_ANCESTORS_OK",
    "BISECT_FIRST_PARENT",
];
/// These are no files where refs are in a reftable.
pub const PSEUDO_REFS: [&str; 7] = [
    "CHERRY_PICK_HEAD",
    "REVERT_HEAD",
    "REBASE_HEAD",
    "MERGE_AUTOSTASH",
    "BISECT_EXPECTED_REV",
    "BISECT_HEAD",
    ORIG_HEAD,
];
pub const REBASED_BRANCH: [&str; 2] = ["rebase-merge/head-name", "rebase-apply/head-name"];
/// Part of an operation only for `git am`, whose `--abort` resets the branch to it.
const ORIG_HEAD: &str = "ORIG_HEAD";
const STEPS: [&str; 2] = ["rebase-merge/git-rebase-todo", "sequencer/todo"];
const LARGEST: u64 = 64 << 20;
const BUILT_IN_STRATEGIES: [&str; 6] = ["ort", "recursive", "resolve", "octopus", "ours", "subtree"];
/// How the options begin that `git am` itself saves for `git apply`. Another may name a file to overwrite.
const APPLY_OPTIONS: [&str; 9] =
    ["'-C", "'-p", "'-q'", "'--whitespace=", "'--ignore-", "'--reject'", "'--directory=", "'--exclude=", "'--include="];

#[derive(Clone, Default, PartialEq)]
pub struct Operation {
    pub files: BTreeMap<PathBuf, Vec<u8>>,
    pub refs: Refs,
}

pub fn object_id(word: &[u8]) -> Option<String> {
    hex(word).filter(|id| matches!(id.len(), 40 | 64))
}

fn hex(word: &[u8]) -> Option<String> {
    word.iter().all(u8::is_ascii_hexdigit).then(|| word.to_str_lossy().into_owned())
}

impl Operation {
    /// All of it but its refs under `refs/`, which are listed with the others.
    pub fn read(repo: &Repo) -> Result<Self> {
        let (mut found, mut total) = (Self::default(), 0);
        for name in OPERATION_FILES {
            let all = files::below(&repo.git_dir, name)?.into_iter();
            for (path, status) in all.filter(|(path, status)| status.is_file() && !files::is_lock(path)) {
                total += status.len();
                if total > LARGEST {
                    return Err(Error::Unusable(format!("its operation in progress has over {LARGEST} bytes")));
                }
                found.files.extend(files::read(&repo.git_dir.join(&path))?.map(|bytes| (path, bytes)));
            }
        }
        let is_applying = found.has("rebase-apply/applying");
        let pseudo = PSEUDO_REFS.into_iter().zip(repo.resolve(&PSEUDO_REFS)?);
        let pseudo = pseudo.filter(|(name, _)| *name != ORIG_HEAD || is_applying);
        found.refs.extend(pseudo.filter_map(|(name, id)| Some((name.into(), id?))));
        Ok(found)
    }

    fn has(&self, name: &str) -> bool {
        self.files.keys().any(|path| path.starts_with(name)) || self.refs.contains_key(name.as_bytes().as_bstr())
    }

    fn lines(&self, path: &str) -> impl Iterator<Item = &[u8]> {
        self.files.get(Path::new(path)).into_iter().flat_map(|text| text.lines()).map(<[u8]>::trim)
    }

    /// What it is, in a word or two, if one is in progress.
    pub fn name(&self) -> Option<&'static str> {
        let signs = [
            ("rebase-merge", "rebase"),
            ("rebase-apply/applying", "`git am`"),
            ("rebase-apply", "rebase"),
            ("MERGE_HEAD", "merge"),
            ("REVERT_HEAD", "revert"),
            ("CHERRY_PICK_HEAD", "cherry-pick"),
            ("sequencer", "cherry-pick"),
            ("BISECT_START", "bisection"),
        ];
        signs.into_iter().find(|(sign, _)| self.has(sign)).map(|(_, name)| name)
    }

    pub fn is_rebasing(&self, branch: &[u8]) -> bool {
        REBASED_BRANCH.into_iter().flat_map(|path| self.lines(path)).any(|name| name == branch)
    }

    /// The words in it that may name objects. A step's may be abbreviated.
    pub fn ids(&self) -> impl Iterator<Item = String> {
        let steps = STEPS.into_iter().flat_map(|path| self.lines(path)).filter_map(|step| hex(step.fields().nth(1)?));
        let whole = self.files.values().flat_map(|text| text.fields().filter_map(object_id));
        whole.chain(steps).chain(self.refs.values().cloned())
    }

    /// The commits that nothing else may have, each with a name: its autostash, and what is being merged.
    pub fn commits(&self) -> impl Iterator<Item = (&'static str, String)> {
        let id = |path| self.lines(path).find_map(object_id);
        let named = [
            ("autostash", id("rebase-merge/autostash").or_else(|| id("rebase-apply/autostash"))),
            ("MERGE_AUTOSTASH", self.refs.get(b"MERGE_AUTOSTASH".as_bstr()).cloned()),
            ("MERGE_HEAD", id("MERGE_HEAD")),
        ];
        named.into_iter().filter_map(|(name, id)| Some((name, id?)))
    }

    /// The commit that a rebase began at, with a name. No branch has it if HEAD was detached then.
    pub fn origin(&self) -> Option<(&'static str, String)> {
        let mut lines = ["rebase-merge/orig-head", "rebase-apply/orig-head"].into_iter().flat_map(|it| self.lines(it));
        Some(("orig-head", lines.find_map(object_id)?))
    }

    /// What would reach beyond the repository when it is continued: `exec` steps, strategies that are not git's own,
    /// and strange options for `git apply`.
    pub fn programs(&self) -> BTreeSet<&[u8]> {
        let steps = STEPS.into_iter().flat_map(|path| self.lines(path));
        let steps = steps.filter(|step| step.starts_with(b"exec") || step.starts_with(b"x"));
        let chosen = self.lines("sequencer/opts").filter(|line| line.to_ascii_lowercase().contains_str("strategy"));
        let chosen = chosen
            .filter(|line| !line.starts_with_str("strategy-option"))
            .map(|line| line.strip_prefix(b"strategy = ").unwrap_or(line));
        let strategies = self.lines("rebase-merge/strategy").chain(chosen);
        let strategies = strategies.filter(|name| BUILT_IN_STRATEGIES.iter().all(|own| *name != own.as_bytes()));
        let options = self.lines("rebase-apply/apply-opt").flat_map(|line| line.fields());
        let options = options.filter(|option| !APPLY_OPTIONS.iter().any(|known| option.starts_with_str(known)));
        steps.chain(strategies).chain(options).collect()
    }
}
