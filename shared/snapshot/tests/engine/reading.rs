//! Comparing, selecting from, exporting and reading snapshots.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, symlink};
use std::path::PathBuf;
use std::process::Command;

use belay_snapshot::{Changes, Error, Kind};

use crate::support::*;

#[test]
fn changes_count_files_and_links() {
    let f = Fixture::new();
    for name in ["same/file", "touched", "edited", "chmod", "to link", "to dir", "gone/a", "gone/deep/b"] {
        f.write(name, name);
    }
    let before = f.save().id;

    set_mtime(&f.path("touched"), 1, 0);
    f.write("edited", "new");
    set_mode(&f.path("chmod"), 0o700);
    fs::remove_file(f.path("to link")).and_then(|()| symlink("same", f.path("to link"))).unwrap();
    fs::remove_file(f.path("to dir")).unwrap();
    f.write("to dir/inner", "new");
    fs::remove_dir_all(f.path("gone")).unwrap();
    fs::create_dir(f.path("empty")).unwrap();
    let after = f.save().id;

    assert_eq!(f.repository.changes(before, after).unwrap(), Changes { added: 1, modified: 3, deleted: 3 });
    assert_eq!(f.repository.changes(after, before).unwrap(), Changes { added: 3, modified: 3, deleted: 1 });
}

#[test]
fn a_selection_has_the_paths_their_subtrees_and_their_parents() {
    let f = Fixture::new();
    f.write("src/chosen", noise(1, 2 * MIB));
    for name in ["src/other", "docs/a", "docs/deep/b", "top", "unrelated/file"] {
        f.write(name, name);
    }
    let whole = describe(&f.work);
    let all = f.save();

    let paths = ["src/chosen", "./docs/", "docs/a", "missing", "unrelated/missing", "top/below"].map(PathBuf::from);
    let selected = f.repository.select(all.id, &paths).unwrap();
    let copy = f.fill(selected.id);
    assert_eq!(paths_in(&copy), ["docs", "docs/a", "docs/deep", "docs/deep/b", "src", "src/chosen"]);
    assert!(describe(&copy).iter().all(|(path, description)| whole[path] == *description));
    assert_eq!((selected.entries, selected.bytes), (6, 2 * MIB as u64 + 17));
    assert!(selected.stored_bytes < 1000 && selected.packs.contains(&all.packs[0]), "{selected:?}");

    assert_eq!(f.repository.select(all.id, &[".".into()]).unwrap().id, all.id);
    assert_eq!(f.repository.select(all.id, &[]).unwrap().id, f.repository.save_empty().unwrap().id);
    for path in ["/top", "src/../top"] {
        assert!(matches!(f.repository.select(all.id, &[path.into()]), Err(Error::InvalidPath { .. })));
    }
}

#[test]
fn a_selection_lists_the_omissions_in_it() {
    let f = Fixture::new();
    ["in/deep/pipe", "out/pipe"].into_iter().for_each(|name| make_pipe(&f.path(name)));
    let selected = f.repository.select(f.save().id, &["in".into()]).unwrap();
    assert_eq!(
        selected.omissions.into_iter().map(|omission| omission.path).collect::<Vec<_>>(),
        ["in/deep/pipe"].map(PathBuf::from)
    );
}

#[test]
fn tar_extracts_an_export_to_the_same_tree() {
    let f = Fixture::new();
    f.write("empty", "");
    f.write(OsStr::from_bytes(b"not \xff utf-8"), [1; 512]);
    f.write(format!("{0}/{0}", "long".repeat(50)), [noise(1, MIB), vec![0; 2 * MIB], vec![1]].concat());
    set_mode(&f.write("script", "#!/bin/sh"), 0o751);
    set_mtime(&f.write("old", "text"), -2, 250_000_000);
    symlink("./odd//text/", f.path("link")).unwrap();
    symlink("/far//".repeat(40), f.path("long link ".repeat(20))).unwrap();
    fs::create_dir(f.path("directory")).unwrap();

    let (archive, into) = (f.empty_dir().join("archive.tar"), f.empty_dir());
    f.repository.export_tar(f.save().id, File::create(&archive).unwrap()).unwrap();
    let tar = Command::new("tar").arg("-xpf").arg(&archive).current_dir(&into).output().unwrap();
    assert!(tar.status.success(), "{tar:?}");
    assert_eq!(describe(&into), describe(&f.work));
}

#[test]
fn a_reader_writes_a_file_and_tells_it_from_any_other() {
    let f = Fixture::new();
    let files = [vec![], b"small".to_vec(), [noise(1, MIB), vec![0; 4 * MIB]].concat()];
    for (name, bytes) in files.iter().enumerate() {
        f.write(format!("dir/{name}"), bytes);
    }
    let id = f.save().id;
    let reader = f.repository.reader().unwrap();
    let Kind::Directory(dir) = reader.entries(id.root()).unwrap()[0].kind else { panic!("not a directory") };
    let entries = reader.entries(dir).unwrap();
    assert_eq!(entries.len(), files.len());

    for (entry, bytes) in entries.iter().zip(files) {
        let Kind::File(content) = &entry.kind else { panic!("not a file") };
        let path = f.write("copy", vec![7; 6 * MIB]);
        let file = File::options().read(true).write(true).open(&path).unwrap();
        for position in [0, bytes.len().saturating_sub(1), bytes.len()] {
            reader.write_content(content, &file).unwrap();
            assert!(fs::read(&path).unwrap() == bytes && reader.content_matches(content, &file).unwrap());
            file.write_all_at(&[bytes.get(position).map_or(0, |byte| !byte)], position as u64).unwrap();
            assert!(!reader.content_matches(content, &file).unwrap());
        }
    }
}
