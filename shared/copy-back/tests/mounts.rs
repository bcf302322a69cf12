//! Full disks, mount points and overlays. Each test runs itself again in a private mount namespace.
//!
//! These are a program of their own because a forked child briefly shares its parent's open files, which the other
//! tests would then find open for writing.

#[allow(dead_code, reason = "shared with the tests inside the crate, which use all of it")]
#[path = "../src/tests/scene.rs"]
mod scene;

use std::ffi::CString;
use std::path::{Path, PathBuf};
use std::process::Command;

use belay_copy_back::ConflictKind::NotWritable;
use belay_copy_back::{Conflict, ConflictKind, Error, Merge, copy_back, tidy};
use rustix::mount::{MountFlags, mount_bind, mount_remount};
use scene::{Scene, conflict, edit, read, tree};

const HOME: &str = "BELAY_TEST_MOUNT_HOME";

/// Runs `test` as root of a mount namespace, with an empty tmpfs to work in.
fn in_namespace(test: impl FnOnce(PathBuf)) {
    if let Some(home) = std::env::var_os(HOME).map(PathBuf::from) {
        mount("tmpfs", &home, "size=64m");
        return test(home);
    }
    let home = tempfile::tempdir().unwrap();
    let output = Command::new("unshare")
        .arg("--mount")
        .args((!rustix::process::geteuid().is_root()).then_some("--map-root-user"))
        .arg(std::env::current_exe().unwrap())
        .args(["--exact", std::thread::current().name().unwrap()])
        .env(HOME, home.path())
        .output()
        .unwrap();
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(stdout.contains("ok. 1 passed"), "{stdout}{stderr}");
}

fn mount(filesystem: &str, at: &Path, options: &str) {
    let options = CString::new(options).unwrap();
    rustix::mount::mount(filesystem, at, filesystem, MountFlags::empty(), &*options).unwrap();
}

#[test]
fn a_disk_that_fills_at_any_point_leaves_the_directory_as_it_was() {
    in_namespace(|home| {
        let base = "write a old; write d/f old; write gone old";
        let fill = |host: &Path| {
            mount("tmpfs", host, "size=1m,nr_inodes=100");
            edit(host, base);
        };
        let run = format!("write a {}; write new/d/f run; link new/link run; rm gone", "x".repeat(20_000));
        let scene = Scene::at(home, fill, |sandbox| edit(sandbox, &run));

        // Each try has one more page or inode than the last. The sizes start at no room at all.
        let pages = (3..10).map(|pages| format!("size={}k,nr_inodes=100", pages * 4));
        let inodes = (5..15).map(|inodes| format!("size=1m,nr_inodes={inodes}"));
        for room in pages.chain(inodes) {
            mount_remount(&scene.host, MountFlags::empty(), &*room).unwrap();
            let error = scene.try_copy_back().expect_err(&room);
            assert!(error.to_string().contains("No space left") && !error.is_permanent(), "{error}");
            assert!(error.to_string().contains(scene.host.to_str().unwrap()), "{error}");
            scene.assert_clean();
            assert_eq!(read(&scene.host), tree(base));
        }
        mount_remount(&scene.host, MountFlags::empty(), "size=1m,nr_inodes=100").unwrap();
        assert_eq!(scene.copy_back(), []);
        scene.assert_identical();
    });
}

#[test]
fn a_full_disk_under_the_journal_stops_the_first_write() {
    in_namespace(|home| {
        let scene = Scene::at(home, |host| edit(host, "write f old"), |sandbox| edit(sandbox, "write f run"));
        mount("tmpfs", &scene.home.join("state"), "size=4k");
        edit(&scene.home, "write state/filler x");
        assert!(scene.try_copy_back().unwrap_err().to_string().starts_with("cannot write the journal"));
        assert_eq!(read(&scene.home.join("state")), tree("write filler x"));
        assert_eq!(read(&scene.host), tree("write f old"));
    });
}

#[test]
fn mounts_are_written_through_but_never_moved() {
    in_namespace(|home| {
        let base = |host: &Path| {
            for name in ["disk", "read-only", "doomed/disk"] {
                edit(host, &format!("mkdir {name}"));
                mount("tmpfs", &host.join(name), "mode=755");
                edit(host, &format!("write {name}/f old"));
            }
            mount_remount(host.join("read-only"), MountFlags::RDONLY, "").unwrap();
            edit(host, "write bound/f old; write file old; write f old");
            ["bound", "file"].iter().for_each(|name| mount_bind(host.join(name), host.join(name)).unwrap());
        };
        let applied = "write disk/f run; write disk/d/f run; write bound/f run; write f run";
        let refused = "write read-only/f run; write file run; rm doomed";
        let scene = Scene::at(home, base, |sandbox| edit(sandbox, &[applied, refused].join(";")));

        let conflicts = [("doomed", false), ("file", true), ("read-only/f", true)];
        assert_eq!(scene.copy_back(), conflicts.map(|(path, in_run)| conflict(path, NotWritable, in_run)));
        let kept = "write read-only/f old; write file old; write doomed/disk/f old";
        assert_eq!(read(&scene.host), tree(&[applied, kept].join(";")));
    });
}

#[test]
fn a_directory_from_a_container_image_can_be_deleted() {
    in_namespace(|home| {
        edit(&home, "write lower/gone/d/f old; write lower/gone/g old; write lower/f old; mkdir upper; mkdir work");
        let at = home.display();
        let options = format!("lowerdir={at}/lower,upperdir={at}/upper,workdir={at}/work,userxattr");
        let scene = Scene::at(home, |host| mount("overlay", host, &options), |run| edit(run, "rm gone; write f run"));
        assert_eq!(scene.copy_back(), []);
        scene.assert_identical();
    });
}
