//! A crash or a cancellation at every moment, followed by each of the two ways on.

use std::fs;
use std::path::Path;

use super::scene::{Node, Scene, Tree, as_ordinary_user, edit, is_staging, read};
use super::{Error, crash_at, hooked, tidy};

/// Between them, these make every kind of step, in read-only directories too.
const BASE: &str = "write edited old; write deleted old; write to-dir old; write to-file/f old; link link old; \
    write mode old; write gone/d/f old; chmod gone/d 555; chmod gone 555; write locked/f old; chmod locked 555; \
    write opened/f old; chmod opened 555; write both old; write kept/f old";
const RUN: &str = "write edited run; rm deleted; write to-dir/f run; write to-file run; link link run; \
    chmod mode 755; touch mode 1; rm gone; write locked/f run; chmod opened 755; write opened/g run; \
    write new/d/f run; chmod new 555";

fn contested() -> Scene {
    let scene = Scene::new(BASE, &format!("{RUN}; write both run; rm kept"));
    edit(&scene.host, "write both own; write kept/g own; write own own");
    scene
}

fn assert_old_or_new(now: &Tree, old: &Tree, new: &Tree) {
    for path in now.keys().chain(old.keys()) {
        assert!([old.get(path), new.get(path)].contains(&now.get(path)), "{path:?} is {:?}", now.get(path));
    }
}

/// Before a tidy, staging is still there and read-only directories may be unlocked.
fn visible(root: &Path) -> Tree {
    let unlocked =
        |node| if let Node::Directory { mode } = node { Node::Directory { mode: mode | 0o200 } } else { node };
    read(root).into_iter().filter(|(path, _)| !is_staging(path)).map(|(path, node)| (path, unlocked(node))).collect()
}

/// Calls `check` with a scene that crashed at each moment in turn.
fn after_each_crash(scene: impl Fn() -> Scene + Send, check: impl Fn(&Scene) + Send) {
    as_ordinary_user(move || {
        for moment in 0.. {
            let scene = scene();
            if !crash_at(moment, || scene.copy_back()) {
                return assert!(moment > 40);
            }
            check(&scene);
        }
    });
}

#[test]
fn calling_again_ends_with_the_runs_files_modes_and_mtimes() {
    after_each_crash(
        || Scene::new(BASE, RUN),
        |scene| {
            assert_eq!(scene.copy_back(), []);
            scene.assert_identical();
        },
    );
}

#[test]
fn calling_again_reports_the_same_conflicts() {
    let whole = contested();
    let (old, conflicts, new) = (visible(&whole.host), whole.copy_back(), visible(&whole.host));
    assert_eq!(conflicts.len(), 2);
    after_each_crash(contested, |scene| {
        assert_old_or_new(&visible(&scene.host), &old, &new);
        assert_eq!(scene.copy_back(), conflicts);
        assert_eq!(read(&scene.host), read(&whole.host));
    });
}

#[test]
fn tidying_leaves_every_path_old_or_new_even_if_it_crashes_too() {
    let whole = contested();
    let (old, _, new) = (read(&whole.host), whole.copy_back(), read(&whole.host));
    after_each_crash(contested, |scene| {
        let crashed = visible(&scene.host);
        for moment in 0.. {
            if !crash_at(moment, || scene.tidy()) {
                break;
            }
        }
        assert_eq!(visible(&scene.host), crashed);
        assert_old_or_new(&read(&scene.host), &old, &new);
    });
}

#[test]
fn a_renamed_file_is_never_missing_under_both_names() {
    for moment in 0.. {
        let scene = Scene::new("write a text", "mv a z");
        let crashed = crash_at(moment, || scene.copy_back());
        assert!(scene.host.join("a").exists() || scene.host.join("z").exists());
        if !crashed {
            break;
        }
    }
}

#[test]
fn a_cancellation_leaves_the_directory_whole() {
    let whole = contested();
    let (old, _, new) = (read(&whole.host), whole.copy_back(), read(&whole.host));
    for moment in 0.. {
        let scene = contested();
        let progress = scene.progress.clone();
        let cancel = move |now| {
            if now == moment {
                progress.cancel();
            }
        };
        let result = hooked(cancel, || scene.try_copy_back()).0.unwrap();
        scene.assert_clean();
        assert_old_or_new(&read(&scene.host), &old, &new);
        match result {
            Ok(_) => return assert!(moment > 40),
            Err(error) => assert!(matches!(error, Error::Cancelled { .. }) && !error.is_permanent(), "{error}"),
        }
    }
}

#[test]
fn a_journal_that_cannot_be_trusted_is_refused_and_kept() {
    let scene = Scene::new("write f old", "write f run");
    assert!(crash_at(3, || scene.copy_back()));
    let (journal, before) = (fs::read(&scene.journal).unwrap(), read(&scene.host));
    let flipped = |index: usize| {
        let mut bytes = journal.clone();
        bytes[index] ^= 3;
        bytes
    };
    let cut_or_flipped = (0..journal.len()).flat_map(|index| [journal[..index].to_vec(), flipped(index)]);
    for bytes in cut_or_flipped {
        fs::write(&scene.journal, &bytes).unwrap();
        assert!(scene.try_copy_back().unwrap_err().is_permanent());
        assert_eq!(fs::read(&scene.journal).unwrap(), bytes);
    }
    fs::write(&scene.journal, flipped(8)).unwrap();
    let message = format!("the journal {:?} has version 2, which this Belay cannot read", scene.journal);
    assert_eq!(scene.call(tidy).unwrap_err().to_string(), message);
    assert_eq!(read(&scene.host), before);
}
