//! Two snapshots side by side: what differs, and what a merge of files may see of them.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use belay_snapshot::{
    Change, Entry, Error, Kind, Options, Progress, Root, Scope, Sides, SnapshotId, StandIn, remove_tree,
};

use crate::support::*;

/// Saves the working directory, lets `run` edit a sandbox, and saves that.
fn before_and_after(f: &mut Fixture, run: impl FnOnce(&Fixture)) -> (SnapshotId, SnapshotId) {
    let base = f.save_excluding(&["cache"]).unwrap().id;
    f.work = f.fill(base);
    run(f);
    (base, f.save_excluding(&["cache"]).unwrap().id)
}

fn sides(f: &mut Fixture, run: impl FnOnce(&Fixture)) -> Sides {
    let (base, run) = before_and_after(f, run);
    f.repository.sides(base, run, &f.limits).unwrap()
}

fn write_all(f: &Fixture, names: &str) {
    names.split(' ').for_each(|name| drop(f.write(name, name)));
}

fn remove_all(f: &Fixture, names: &str) {
    names.split(' ').for_each(|name| remove_tree(&f.path(name)).unwrap());
}

#[test]
fn a_diff_names_each_changed_file_and_link_in_order() {
    let mut f = Fixture::new();
    write_all(&f, ".git/HEAD a/edited a/same gone/x mode piped to-directory to-file/x to-link touched");
    let (base, run) = before_and_after(&mut f, |f| {
        remove_all(f, "gone piped to-directory to-file to-link");
        write_all(f, ".git/new a/cache a/new to-directory/x to-file");
        f.write("a/edited", "again");
        set_mode(&f.path("mode"), 0o700);
        set_mtime(&f.path("touched"), 5, 0);
        make_pipe(&f.path("piped"));
        symlink("a", f.path("to-link")).unwrap();
        fs::create_dir(f.path("empty")).unwrap();
    });

    let (reader, mut lines) = (f.repository.reader().unwrap(), Vec::new());
    let side = |entry: Option<Entry>| entry.map_or('-', |it| if matches!(it.kind, Kind::File(_)) { 'f' } else { 'l' });
    let note = |Change { path, old, new }| {
        lines.push(format!("{}{} {}", side(old), side(new), path.display()));
        Ok::<_, Error>(())
    };
    reader.diff(base, run, note).unwrap();
    let expected = "ff a/edited, -f a/new, f- gone/x, ff mode, f- to-directory, -f to-directory/x, -f to-file, \
                    f- to-file/x, fl to-link";
    assert_eq!(lines.join(", "), expected);
    assert!(matches!(reader.diff(base, run, |_| Err(Error::Cancelled)), Err(Error::Cancelled)));
}

#[test]
fn sides_that_need_no_change_are_the_snapshots_themselves() {
    let mut f = Fixture::new();
    write_all(&f, ".git/HEAD untouched/.git/HEAD cache file");
    let (base, run) = before_and_after(&mut f, |f| write_all(f, "sub/new"));
    let sides = f.repository.sides(base, run, &f.limits).unwrap();
    assert_eq!(sides.repositories, [] as [PathBuf; 0]);
    assert_eq!(
        paths_in(&f.fill(sides.run)),
        ["file", "sub", "sub/new", "untouched", "untouched/.git", "untouched/.git/HEAD"]
    );

    remove_all(&f, ".git");
    let (base, run) = before_and_after(&mut f, |f| remove_all(f, "sub"));
    let (packs, sides) = (f.packs(), f.repository.sides(base, run, &f.limits).unwrap());
    assert_eq!((sides.base, sides.run, sides.made, f.packs()), (base, run, vec![], packs));
}

#[test]
fn no_repository_that_the_run_changed_is_left_to_a_merge_of_files() {
    let mut f = Fixture::new();
    write_all(&f, ".git/config deleted/.git/config deleted/file moved/.git/config");
    let sides = sides(&mut f, |f| {
        write_all(f, ".git/hooks/pre-commit new/deep/.git/config pointer/.git");
        remove_all(f, "deleted");
        fs::rename(f.path("moved"), f.path("there")).unwrap();
        symlink("/elsewhere", f.path("linked/.git")).unwrap();
        f.write("marker/.git", "");
    });
    let changed = ["", "deleted", "linked", "moved", "new/deep", "pointer", "there"];
    assert_eq!(sides.repositories, changed.map(PathBuf::from));
    assert_eq!(paths_in(&f.fill(sides.base)), ["deleted", "deleted/file", "moved"]);
    let in_run = ["deleted", "linked", "marker", "marker/.git", "moved", "new", "new/deep", "pointer", "there"];
    assert_eq!(paths_in(&f.fill(sides.run)), in_run);
    assert!([sides.base, sides.run].iter().all(|id| sides.made.iter().any(|made| made.id == *id)));
}

#[test]
fn a_deleted_directory_stays_only_above_what_was_excluded() {
    let mut f = Fixture::new();
    write_all(&f, "a/b/cache a/b/file a/c/file replaced/cache");
    let sides = sides(&mut f, |f| {
        remove_all(f, "a replaced");
        write_all(f, "replaced");
    });
    let run = f.fill(sides.run);
    assert_eq!(paths_in(&run), ["a", "a/b", "replaced"]);
    assert!(run.join("replaced").is_file());
}

#[test]
fn a_save_stores_what_stands_in_for_each_repository() {
    let (f, given) = (Fixture::new(), Fixture::new());
    write_all(&f, "given/.git broken/.git/HEAD plain/.git/own cache/.git/HEAD");
    write_all(&given, "HEAD");
    let stand_in = |worktree: &std::path::Path| match worktree.to_str().unwrap() {
        "given" => Root::open(&given.work).map(StandIn::Directory),
        "broken" => Ok(StandIn::Omission(belay_snapshot::OmissionReason::Repository)),
        "plain" => Ok(StandIn::Itself),
        other => panic!("{other} is excluded"),
    };
    let (exclusions, progress) = (belay_snapshot::Exclusions::as_found(&["cache".into()]), Progress::default());
    let scope = Scope { exclusions: Some(&exclusions), git: Some(&stand_in), unsaved: None };
    let saved = f.repository.save(&Root::open(&f.work).unwrap(), &Options { scope, ..f.options(&progress) }).unwrap();
    let expected = ["broken", "given", "given/.git", "given/.git/HEAD", "plain", "plain/.git", "plain/.git/own"];
    assert_eq!(paths_in(&f.fill(saved.id)), expected);
    assert_eq!(saved.omissions[0].path, PathBuf::from("broken/.git"));
}
