//! The exclude list and `.belayignore` files mean what they would to git, however a tree arrives.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use belay_snapshot::{Changes, Error, Exclusions, OmissionReason, Options, Progress, Saved, Scope};
use fastrand::Rng;
use object_store::memory::InMemory;

use crate::support::*;

fn import(f: &Fixture, writer: &str, exclusions: &Exclusions) -> Result<Saved, Error> {
    let (progress, scope) = (Progress::default(), Scope { exclusions: Some(exclusions), ..Scope::default() });
    f.repository.import_tar(&shell(&f.work, writer)[..], &Options { scope, ..f.options(&progress) })
}

const TAR: &str = "tar -c --format=pax .";

fn excluded(saved: &Saved) -> Vec<&str> {
    saved.excluded.iter().map(|path| path.to_str().unwrap()).collect()
}

const NAMES: [&str; 14] = ["a", "b", "ab", "A", "a.o", "b.o", "a ", "#a", "!a", "[a]", "*", "$a", "é", "a\\b"];
#[rustfmt::skip]
const GLOBS: [&str; 32] = [
    "a", "b", "ab", "a.o", "*", "**", "**", "*.o", "a*", "?", "??", "*b*", "[ab]", "[!a]", "[^b]*", "[a-b].o", "[]a]",
    "[[:upper:]]", "[a", "a\\ ", "\\#a", "#a", "\\!a", "\\[a]", "\\*", "$a", "\\$a", "é", "a\\\\b", "a\\", ".", "",
];

fn random_ignore_file(rng: &mut Rng) -> String {
    let mut text = String::from(if rng.u8(..4) == 0 { "\u{feff}" } else { "" });
    for _ in 0..rng.usize(1..7) {
        let globs: Vec<_> = (0..[1, 1, 1, 2, 2, 3][rng.usize(..6)]).map(|_| rng.choice(GLOBS).unwrap()).collect();
        text += rng.choice(["", "", "", "!", "!", "/", "!/"]).unwrap();
        text += &globs.join("/");
        text += rng.choice(["", "", "", "", "/", "/", "  ", "/ "]).unwrap();
        text += rng.choice(["\n", "\n", "\r\n"]).unwrap();
    }
    if rng.bool() {
        text.pop();
    }
    text
}

/// Each `.belayignore` has a `.gitignore` of the same bytes beside it.
fn random_tree(rng: &mut Rng, directory: &Path, depth: u8) {
    fs::create_dir(directory).unwrap();
    if depth == 0 || rng.u8(..3) == 0 {
        let text = random_ignore_file(rng);
        [".belayignore", ".gitignore"].iter().for_each(|name| fs::write(directory.join(name), &text).unwrap());
    }
    for name in rng.choose_multiple(NAMES, 5) {
        match rng.u8(..8) {
            0..3 if depth < 3 => random_tree(rng, &directory.join(name), depth + 1),
            3 => symlink(".", directory.join(name)).unwrap(),
            _ => fs::write(directory.join(name), "").unwrap(),
        }
    }
}

#[test]
fn git_agrees_on_random_patterns_and_trees() {
    let f = Fixture::on(Arc::new(InMemory::new()));
    (0..150).for_each(|seed| random_tree(&mut Rng::with_seed(seed), &f.path(format!("seed {seed}")), 0));
    let paths: Vec<_> = describe(&f.work).into_keys().filter(|path| !path.ends_with(".belayignore")).collect();
    let listing: Vec<_> = paths.iter().flat_map(|path| [path.as_os_str().as_bytes(), b"\0"].concat()).collect();
    fs::write(f.work.with_file_name("paths"), listing).unwrap();
    let oracle =
        "export GIT_DIR=../git GIT_WORK_TREE=.; git init -q && git check-ignore --no-index -z --stdin <../paths";
    let by_git = String::from_utf8(shell(&f.work, oracle)).unwrap();
    let by_git: BTreeSet<_> = by_git.split_terminator('\0').map(Path::new).collect();
    assert!((paths.len() / 5..paths.len() * 4 / 5).contains(&by_git.len()), "{} of {}", by_git.len(), paths.len());

    let saved = f.save_excluding(&[]).unwrap();
    let tops: BTreeSet<_> = saved.excluded.iter().map(PathBuf::as_path).collect();
    for path in &paths {
        let files = || path.ancestors().map(|it| fs::read_to_string(f.work.join(it).join(".gitignore")).ok());
        let is_excluded = path.ancestors().any(|above| tops.contains(above));
        assert_eq!(is_excluded, by_git.contains(&**path), "{path:?} under {:?}", Vec::from_iter(files().flatten()));
    }

    let frozen = f.repository.exclusions(saved.id, &[]).unwrap();
    assert_eq!(f.save_within(&frozen).unwrap().id, saved.id);
    for exclusions in [frozen, Exclusions::as_found(&[])] {
        let imported = import(&f, TAR, &exclusions).unwrap();
        assert_eq!((imported.id, imported.entries, &imported.excluded), (saved.id, saved.entries, &saved.excluded));
    }
}

#[test]
fn the_list_outranks_every_file() {
    let f = Fixture::new();
    f.write(".belayignore", "!secret\n*.log\n");
    f.write("sub/.belayignore", "!secret\n!cache/kept\n");
    for name in ["secret", "sub/secret", "sub/cache/kept", "a.log", "wanted.log", "sub/wanted.log"] {
        f.write(name, name);
    }
    let list = ["secret", "cache/", "!/wanted.log"];
    let saved = f.save_excluding(&list).unwrap();
    assert_eq!(excluded(&saved), ["a.log", "secret", "sub/cache", "sub/secret", "sub/wanted.log"]);
    assert_eq!(paths_in(&f.fill(saved.id)), [".belayignore", "sub", "sub/.belayignore", "wanted.log"]);
    assert_eq!(saved.omitted, 0);
    assert_eq!(import(&f, TAR, &Exclusions::as_found(&list.map(String::from))).unwrap().id, saved.id);
}

#[test]
fn a_run_cannot_change_what_is_excluded() {
    let mut f = Fixture::new();
    f.write(".belayignore", "old\n");
    f.write("sub/work", "text");
    let base = f.save_excluding(&[]).unwrap();
    f.work = f.fill(base.id);
    f.write(".belayignore", "work\n");
    f.write("sub/.belayignore", b"*\n\0");
    f.write("old", "text");

    let frozen = f.repository.exclusions(base.id, &[]).unwrap();
    let run = f.save_within(&frozen).unwrap();
    assert_eq!(excluded(&run), ["old"]);
    assert_eq!(f.repository.changes(base.id, run.id).unwrap(), Changes { added: 1, modified: 1, deleted: 0 });
    assert_eq!(import(&f, TAR, &frozen).unwrap().id, run.id);
}

#[test]
fn no_pattern_excludes_a_repository_or_an_ignore_file() {
    let f = Fixture::new();
    f.write(".belayignore", "*\n.git\n.git/**\n.belayignore\n");
    f.write(".git/refs/main", "id");
    f.write(".git/.belayignore", b"\0");
    f.write("file", "text");
    for list in [&[][..], &["*", "**/.git/**"]] {
        let saved = f.save_excluding(list).unwrap();
        assert_eq!((excluded(&saved), saved.entries), (vec!["file"], 5));
    }
}

#[test]
fn a_link_is_no_ignore_file_but_a_hard_link_is() {
    let f = Fixture::new();
    fs::hard_link(f.write("all", "file\n"), f.path("hard/.belayignore")).unwrap();
    symlink("../all", f.path("soft/.belayignore")).unwrap();
    f.write("hard/file", "");
    f.write("soft/file", "");
    let saved = f.save_excluding(&[]).unwrap();
    assert_eq!(excluded(&saved), ["hard/file"]);
    assert_eq!(import(&f, "tar -c --format=pax all hard soft", &Exclusions::as_found(&[])).unwrap().id, saved.id);
}

#[test]
fn an_unusable_ignore_file_is_refused_by_name() {
    let utf_16: Vec<_> = "\u{feff}secret\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (text, why) in [(utf_16, "UTF-16"), (vec![b'#'; MIB + 1], "1 MiB"), (b"x\n".repeat(100_001), "100,000")] {
        let f = Fixture::new();
        f.write("sub/.belayignore", text);
        let by_save = f.save_excluding(&[]).unwrap_err();
        assert_eq!(f.packs(), []);
        let by_import = import(&f, TAR, &Exclusions::as_found(&[])).unwrap_err();
        for error in [by_save, by_import, f.repository.exclusions(f.save().id, &[]).unwrap_err()] {
            let message = error.to_string();
            assert!(error.is_permanent() && message.contains("sub/.belayignore") && message.contains(why), "{error}");
        }

        f.write(".belayignore", "sub");
        assert_eq!(import(&f, TAR, &Exclusions::as_found(&[])).unwrap().id, f.save_excluding(&[]).unwrap().id);
    }
}

#[test]
fn what_is_excluded_counts_against_no_limit() {
    let mut f = Fixture::new();
    f.write(".belayignore", "build/");
    (0..9).for_each(|number| drop(f.write(format!("build/a/b/c/{number}"), "text")));
    // The second is large enough for the save to measure the whole tree first.
    for (name, size) in [("build/huge", 1 << 40), ("large", 300 << 20)] {
        fs::File::create(f.path(name)).unwrap().set_len(size).unwrap();
    }
    (f.limits.entries, f.limits.bytes, f.limits.depth) = (3, 301 << 20, 1);
    assert!(matches!(f.try_save(), Err(Error::LimitExceeded { .. })));

    let saved = f.save_excluding(&[]).unwrap();
    let frozen = f.repository.exclusions(saved.id, &[]).unwrap();
    assert_eq!(import(&f, "tar -c --sparse --format=pax .", &frozen).unwrap().id, saved.id);
}

#[test]
fn a_hard_link_to_a_member_that_was_passed_over_is_listed() {
    let f = Fixture::new();
    fs::hard_link(f.write("cache", "text"), f.path("file")).unwrap();
    let saved = import(&f, "tar -c cache file", &Exclusions::as_found(&["cache".into()])).unwrap();
    assert_eq!(saved.omissions, [belay_snapshot::Omission { path: "file".into(), reason: OmissionReason::Unreadable }]);
}
