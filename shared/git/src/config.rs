//! A repository's config, as data. No include is followed, and no value is acted on.

use std::ffi::OsStr;
use std::path::Path;

use bstr::{BString, ByteSlice};

use crate::command::Git;
use crate::error::{Error, Result};

/// What git must know in order to read and write a repository and its files. None of them names a program or a path.
const FORMATS: [&str; 8] = [
    "extensions.objectformat",
    "extensions.refstorage",
    "core.sharedrepository",
    "core.filemode",
    "core.symlinks",
    "core.ignorecase",
    "core.autocrlf",
    "core.eol",
];

/// The extensions that it is safe to write a repository without obeying.
const HARMLESS: [&str; 6] =
    ["noop", "noop-v1", "preciousobjects", "partialclone", "worktreeconfig", "relativeworktrees"];

const OWN: &str = "\
[core]
repositoryformatversion = 1
bare = false
logallrefupdates = true
hookspath = /dev/null
fsync = all
commitgraph = false
multipackindex = false
[gc]
auto = 0
[protocol]
allow = never
[user]
name = Belay
email = belay@localhost
";

/// Keys and values, in order. A key with no value is true.
#[derive(Clone, Default)]
pub struct Config(Vec<(BString, BString)>);

impl Config {
    pub fn read(path: &Path) -> Result<Self> {
        if !path.is_file() {
            return Ok(Self::default());
        }
        let arguments = ["config", "--no-includes", "--null", "--list", "--file"].map(OsStr::new);
        let listed = Git::new(arguments).arg(path).run()?;
        let entries = listed.split_str("\0").filter(|entry| !entry.is_empty());
        let entries = entries.map(|entry| entry.split_once_str("\n").unwrap_or((entry, b"true")));
        Ok(Self(entries.map(|(key, value)| (key.into(), value.into())).collect()))
    }

    pub fn get(&self, key: &str) -> Option<&BString> {
        self.0.iter().rfind(|(name, _)| name == key).map(|(_, value)| value)
    }

    pub fn is_true(&self, key: &str) -> bool {
        self.get(key)
            .is_some_and(|value| ["true", "yes", "on", "1"].iter().any(|it| value.eq_ignore_ascii_case(it.as_bytes())))
    }

    pub fn object_format(&self) -> String {
        self.get("extensions.objectformat").map_or("sha1".into(), |format| format.to_string())
    }

    /// Whether it is a partial clone, whose remote has promised the objects that it lacks.
    pub fn is_partial(&self) -> bool {
        self.0.iter().any(|(key, _)| {
            matches!(split(key), (b"remote", Some(_), b"promisor") | (b"extensions", None, b"partialclone"))
        })
    }

    /// Git makes this check itself, but of the config that it is given.
    pub fn check_format(&self) -> Result<()> {
        let has_extensions = self.get("core.repositoryformatversion").is_some_and(|version| version != "0");
        let is_known = |key: &BString, value: &BString| match split(key) {
            (b"core", None, b"repositoryformatversion") => value == "0" || value == "1",
            (b"extensions", None, b"objectformat") => value == "sha1" || value == "sha256",
            (b"extensions", None, b"refstorage") => value == "files" || value == "reftable",
            (b"extensions", _, name) => !has_extensions || HARMLESS.iter().any(|it| it.as_bytes() == name),
            _ => true,
        };
        match self.0.iter().find(|(key, value)| !is_known(key, value)) {
            Some((key, value)) => Err(Error::Unusable(format!("Belay does not know its format: {key:?} is {value:?}"))),
            None => Ok(()),
        }
    }

    pub fn then(mut self, later: Self) -> Self {
        self.0.extend(later.0);
        self
    }

    fn only(&self, keep: impl Fn(&[u8], &[u8]) -> bool) -> Self {
        Self(self.0.iter().filter(|(key, value)| keep(key, value)).cloned().collect())
    }

    /// What Belay runs git under.
    pub fn for_belay(&self) -> Vec<u8> {
        [OWN.as_bytes(), &self.only(|key, _| FORMATS.iter().any(|format| key == format.as_bytes())).text()].concat()
    }

    /// All of it, but for what says where the host keeps things. The sandbox's refs are files.
    pub fn for_sandbox(&self) -> Vec<u8> {
        let places = [
            "core.worktree",
            "core.bare",
            "extensions.worktreeconfig",
            "extensions.refstorage",
            "extensions.relativeworktrees",
        ];
        self.only(|key, _| places.iter().all(|place| key != place.as_bytes())).text()
    }

    /// Where a repository that a run made was cloned from. A URL that names a helper program is left out.
    pub fn remotes(&self) -> Vec<u8> {
        let is_plain = |url: &[u8]| {
            let scheme = url.split_once_str("://").map(|(scheme, _)| scheme.as_bstr());
            !url.starts_with(b"-")
                && !url.contains_str("::")
                && scheme.is_none_or(|it| ["https", "http", "ssh", "git", "file"].iter().any(|known| it == known))
        };
        let kept = self.only(|key, value| match split(key) {
            (b"remote", Some(_), b"url" | b"fetch" | b"promisor" | b"partialclonefilter")
            | (b"branch", Some(_), b"remote" | b"merge") => is_plain(value),
            _ => false,
        });
        kept.text()
    }

    fn text(&self) -> Vec<u8> {
        let quoted = |text: &[u8]| {
            [b"\"", &*text.replace("\\", "\\\\").replace("\"", "\\\"").replace("\n", "\\n"), b"\""].concat()
        };
        let (mut text, mut open) = (Vec::new(), None);
        for (key, value) in &self.0 {
            let (section, subsection, name) = split(key);
            if open.replace((section, subsection)) != Some((section, subsection)) {
                let subsection = subsection.map(|it| [b" ", &*quoted(it)].concat()).unwrap_or_default();
                text.extend([b"[", section, &subsection, b"]\n"].concat());
            }
            text.extend([b"\t", name, b" = ", &quoted(value), b"\n"].concat());
        }
        text
    }
}

/// A key's section, subsection and name. Only the subsection may hold dots.
fn split(key: &[u8]) -> (&[u8], Option<&[u8]>, &[u8]) {
    let (front, name) = key.rsplit_once_str(".").unwrap_or((b"", key));
    match front.split_once_str(".") {
        Some((section, subsection)) => (section, Some(subsection), name),
        None => (front, None, name),
    }
}
