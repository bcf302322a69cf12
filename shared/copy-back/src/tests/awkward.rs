//! Odd names, shapes and sizes, and a store that fails.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, lchown};
use std::path::Path;

use rustix::fs::{IFlags, ioctl_setflags};
use rustix::process::geteuid;

use super::ConflictKind::NotWritable;
use super::scene::{Scene, as_ordinary_user, conflict, edit, read, tree};
use super::{Merge, copy_back, tidy};
use crate::disk;

#[test]
fn nothing_is_written_or_read_when_the_run_changed_nothing() {
    let mut scene = Scene::new("write d/f old", "");
    edit(&scene.home, "touch host 1; touch state 1");
    scene.repository = Scene::new("", "").repository.clone();
    assert_eq!(scene.copy_back(), []);
    scene.tidy();
    assert_eq!(["host", "state"].map(|name| fs::metadata(scene.home.join(name)).unwrap().mtime()), [1, 1]);
}

#[test]
fn what_the_run_left_alone_is_not_looked_at() {
    as_ordinary_user(|| {
        let scene = Scene::new("write same/f old; write f old", "write f run");
        edit(&scene.host, "chmod same 0");
        assert_eq!(scene.try_copy_back().unwrap(), []);
        edit(&scene.host, "chmod same 755");
        scene.assert_identical();
    });
}

#[test]
fn any_name_that_linux_allows() {
    let names: [&[u8]; 6] = [b"\xff\xfe", b"line\nbreak", b"-rf", b" ", b"armed", &[b'x'; 255]];
    let write_all = |root: &Path, text: &str| {
        for name in names.map(OsStr::from_bytes) {
            fs::create_dir_all(root.join(name)).unwrap();
            fs::write(root.join(name).join(name), text).unwrap();
        }
    };
    let scene = Scene::with(|host| write_all(host, "old"), |sandbox| write_all(sandbox, "run"));
    assert_eq!(scene.copy_back(), []);
    scene.assert_identical();
}

#[test]
fn a_path_longer_than_the_kernel_takes() {
    let name = "n".repeat(100);
    let bottom = |root: &Path| {
        (0..250).fold(File::open(root).unwrap().into(), |parent: std::os::fd::OwnedFd, _| {
            let _exists = rustix::fs::mkdirat(&parent, &name, rustix::fs::Mode::RWXU);
            disk::open_directory(parent, name.as_ref()).unwrap()
        })
    };
    let create = |root: &Path, file: &str| drop(disk::create_file(bottom(root), file.as_ref()).unwrap());
    let scene = Scene::with(|host| create(host, "old"), |sandbox| create(sandbox, "run"));
    assert_eq!(scene.try_copy_back().unwrap(), []);
    assert_eq!(disk::names(bottom(&scene.host)).unwrap(), ["old", "run"]);
}

#[test]
fn many_files_and_a_large_one_on_a_real_disk() {
    let write_all = |root: &Path, text: &str| {
        (0..100).for_each(|n| edit(root, &format!("write d{}/{n} {text}; write {text}/{n} {n}", n % 7)));
        fs::write(root.join("large"), text.repeat(1 << 20)).unwrap();
    };
    let run = |sandbox: &Path| {
        write_all(sandbox, "run");
        edit(sandbox, "rm old; chmod large 4755");
    };
    let scene = Scene::at(tempfile::tempdir().unwrap().keep(), |host| write_all(host, "old"), run);
    assert_eq!(scene.copy_back(), []);
    scene.assert_identical();
}

#[test]
fn a_change_to_one_name_of_a_file_does_not_reach_its_others() {
    let base = |host: &Path| {
        edit(host, "write a old; write b old");
        ["a", "b"].iter().for_each(|name| fs::hard_link(host.join(name), host.join(format!("{name}2"))).unwrap());
    };
    let scene = Scene::with(base, |sandbox| edit(sandbox, "chmod a 755; write b run"));
    assert_eq!(scene.copy_back(), []);
    scene.assert_identical();
}

#[test]
fn a_read_only_top_directory_is_written_and_stays_read_only() {
    as_ordinary_user(|| {
        let scene = Scene::new("write f old; chmod f 444", "replace f run; chmod f 400");
        edit(&scene.home, "chmod host 555");
        assert_eq!(scene.copy_back(), []);
        scene.assert_identical();
        assert_eq!(fs::metadata(&scene.host).unwrap().mode() & 0o777, 0o555);
    });
}

#[test]
fn what_the_host_made_unreadable_is_reported_and_the_rest_applied() {
    as_ordinary_user(|| {
        let scene = Scene::new("write d/f old; write f old", "rm d/f; write f run; write g run");
        edit(&scene.host, "chmod d 0; chmod f 0");
        let conflicts = scene.try_copy_back().unwrap();
        assert_eq!((&conflicts[0], conflicts.len()), (&conflict("d", NotWritable, true), 2));
        edit(&scene.host, "chmod d 755; chmod f 644");
        assert_eq!(read(&scene.host), tree("write d/f old; write f old; write g run"));
    });
}

#[test]
fn a_snapshot_that_the_repository_lacks_fails_for_good_and_writes_nothing() {
    let (scene, other) = (Scene::new("write f old", "write f run"), Scene::new("", "write g run"));
    let error = scene.call(|merge| copy_back(&Merge { run: other.run, ..*merge })).unwrap_err();
    assert!(error.is_permanent() && error.to_string().contains("host"), "{error}");
    scene.assert_clean();
    assert_eq!(read(&scene.host), tree("write f old"));
}

#[test]
fn staging_that_was_never_armed_is_tidied_without_the_store() {
    let (scene, other) = (Scene::new("write f old", "write f run"), Scene::new("", ""));
    assert!(super::crash_at(2, || scene.copy_back()));
    assert!(read(&scene.host).len() > 1);
    scene.call(|merge| tidy(&Merge { repository: &other.repository, ..*merge })).unwrap();
    assert_eq!(read(&scene.host), tree("write f old"));
}

#[test]
fn without_a_journal_the_directory_is_not_written() {
    let scene = Scene::new("write f old", "write f run");
    edit(&scene.home, "rm state");
    let message = format!("cannot write the journal {:?}: No such file or directory (os error 2)", scene.journal);
    assert_eq!(scene.try_copy_back().unwrap_err().to_string(), message);
    assert_eq!(read(&scene.host), tree("write f old"));
}

#[test]
fn a_replaced_file_keeps_its_owner_and_a_new_one_gets_that_of_its_directory() {
    let scene = Scene::new("write d/f old", "write d/f run; chmod d/f 6755; write d/new/f run; link d/link run");
    let owner = |path| fs::symlink_metadata(scene.host.join(path)).map(|status| (status.uid(), status.gid())).unwrap();
    // Only root can give a file away.
    let [directory, file] = if geteuid().is_root() { [(1, 2), (3, 4)] } else { [owner("d"); 2] };
    lchown(scene.host.join("d"), Some(directory.0), Some(directory.1)).unwrap();
    lchown(scene.host.join("d/f"), Some(file.0), Some(file.1)).unwrap();

    assert_eq!(scene.copy_back(), []);
    scene.assert_identical();
    assert_eq!(["d/f", "d/new", "d/new/f", "d/link"].map(owner), [file, directory, directory, directory]);
}

#[test]
fn a_directory_that_could_not_be_emptied_is_not_moved() {
    let scene = Scene::new("write doomed/d/f old; write kept/f old", "rm doomed; write kept/f run; write new run");
    // What stops root is the immutable flag, which only root can set. Others are stopped by a missing permission.
    let bar = |flags, mode| {
        for path in ["doomed/d", "kept"] {
            if geteuid().is_root() {
                ioctl_setflags(File::open(scene.host.join(path).join("f")).unwrap(), flags).unwrap();
            } else {
                edit(&scene.host, &format!("chmod {path} {mode}"));
            }
        }
    };
    bar(IFlags::IMMUTABLE, 600);
    let conflicts = scene.try_copy_back();
    bar(IFlags::empty(), 755);

    let conflicts = conflicts.unwrap();
    let paths: Vec<_> = conflicts.iter().map(|conflict| conflict.path.iter().next().unwrap()).collect();
    assert_eq!(paths, ["doomed", "kept"]);
    assert_eq!(conflicts[1].kind, NotWritable);
    assert_eq!(read(&scene.host), tree("write doomed/d/f old; write kept/f old; write new run"));
}

#[test]
fn no_name_that_could_be_taken_for_git_is_written() {
    let run =
        "write .GIT/hooks/pre-commit run; write new/deep/.Git/config run; write was/.gIt run; write .github/a run";
    let scene = Scene::new("write was file", run);
    let refused = [".GIT", "new", "was"].map(|path| conflict(path, NotWritable, true));
    assert_eq!(scene.copy_back(), refused);
    assert_eq!(read(&scene.host), tree("write was file; write .github/a run"));
}

#[test]
fn the_config_and_hooks_of_a_git_directory_under_another_name_stay_the_hosts() {
    let base =
        "write .bare/HEAD ref; mkdir .bare/objects; mkdir .bare/refs; write .bare/config host; write app/config old";
    let run =
        "write .bare/config run; write .bare/hooks/pre-commit run; write .bare/refs/new run; write app/config run";
    let scene = Scene::new(base, run);
    assert_eq!(scene.copy_back(), [".bare/config", ".bare/hooks"].map(|path| conflict(path, NotWritable, true)));
    assert_eq!(read(&scene.host), tree(&format!("{base}; write .bare/refs/new run; write app/config run")));
}

#[test]
fn a_run_makes_no_git_directory_that_has_its_config_or_hooks() {
    let shape = |at: &str| format!("write {at}/HEAD ref; mkdir {at}/objects; mkdir {at}/refs");
    let base = "write src/main old; write half/config planted; mkdir half/objects; mkdir half/refs";
    let run = [shape("src"), shape("hooked"), shape("deep/set"), shape("plain")].join("; ")
        + "; write src/config run; write src/main run; write half/HEAD ref; write hooked/hooks/update run";
    let work = |sandbox: &std::path::Path| {
        super::scene::edit(sandbox, &format!("{run}; write plain/hooks/update.sample run"));
        for (at, key) in [("deep/set", "fsmonitor = ./run"), ("plain", "bare = true")] {
            std::fs::write(sandbox.join(at).join("config"), format!("[core]\n\t{key}\n")).unwrap();
        }
    };
    let scene = Scene::with(|host| super::scene::edit(host, base), work);
    let refused = ["deep", "half/HEAD", "hooked", "src/HEAD", "src/config", "src/objects", "src/refs"];
    assert_eq!(scene.copy_back(), refused.map(|path| conflict(path, NotWritable, true)));
    assert_eq!(std::fs::read_to_string(scene.host.join("src/main")).unwrap(), "run");
    assert!(scene.host.join("plain/config").exists() && scene.host.join("plain/hooks/update.sample").exists());
}
