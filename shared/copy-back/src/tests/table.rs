//! Every pair of changes to one path, against the outcome that the merge table promises.

use std::path::Path;

use super::ConflictKind::{ChangedByBoth, DeletedByHost, DeletedByRun, Permissions};
use super::scene::{Scene, conflict, edit, mtimes, read, tree};

/// Each row ends in a change by the run, and each column the same list of changes made by the host. A cell says what
/// results: `r` the run's tree, `h` the host's, `m` both changes. A capital is the host's tree and a conflict at `p`:
/// changed by `B`oth, deleted by the `H`ost, deleted by the `R`un, or `P`ermissions.
fn check(base: &str, rows: &[(&str, &str)]) {
    for (cells, run) in rows {
        assert_eq!(cells.split(' ').count(), rows.len());
        for ((_, host), cell) in rows.iter().zip(cells.split(' ')) {
            let scene = Scene::new(base, run);
            edit(&scene.host, host);
            let (expected, kind) = match cell {
                "r" => (read(&scene.sandbox), None),
                "m" => (tree(&[base, host, run].join(";")), None),
                "h" => (read(&scene.host), None),
                "B" => (read(&scene.host), Some(ChangedByBoth)),
                "H" => (read(&scene.host), Some(DeletedByHost)),
                "R" => (read(&scene.host), Some(DeletedByRun)),
                "P" => (read(&scene.host), Some(Permissions)),
                unknown => panic!("unknown cell {unknown}"),
            };
            let conflicts = Vec::from_iter(kind.map(|kind| conflict("p", kind, *run != "rm p")));
            for call in ["first", "second"] {
                let case = format!("{call} call with base `{base}`, run `{run}`, host `{host}`");
                assert_eq!(scene.copy_back(), conflicts, "{case}");
                assert_eq!(read(&scene.host), expected, "{case}");
                if host.is_empty() {
                    assert_eq!(mtimes(&scene.host), mtimes(&scene.sandbox), "{case}");
                }
            }
        }
    }
}

#[test]
fn a_new_path() {
    check(
        "",
        &[
            ("h h h h h h h", ""),
            ("r r B B B B B", "write p one"),
            ("r B r B B B B", "write p two"),
            ("r B B r B B B", "write p one; chmod p 755"),
            ("r B B B r B B", "link p one"),
            ("r B B B B r m", "write p/a one"),
            ("r B B B B m r", "write p/b one"),
        ],
    );
}

#[test]
fn a_file() {
    check(
        "write p old",
        &[
            ("h h h h h h h h h", ""),
            ("r r h h h h h h h", "touch p 1"),
            ("r r r B B B H B B", "chmod p 755"),
            ("r r B r B B H B B", "chmod p 600"),
            ("r r B B r B H B B", "write p one"),
            ("r r B B B r H B B", "write p two"),
            ("r r R R R R r R R", "rm p"),
            ("r r B B B B H r B", "link p old"),
            ("r r B B B B H B r", "write p/a old"),
        ],
    );
}

#[test]
fn a_link() {
    check(
        "link p old",
        &[
            ("h h h h h h h", ""),
            ("r r h h h h h", "touch p 1"),
            ("r r r B H B B", "link p one"),
            ("r r B r H B B", "link p two"),
            ("r r R R r R R", "rm p"),
            ("r r B B H r B", "write p old"),
            ("r r B B H B r", "write p/a old"),
        ],
    );
}

#[test]
fn a_directory() {
    check(
        "write p/a old; write p/d/b old",
        &[
            ("h h h h h h h h h h", ""),
            ("r r h h h h h h h h", "touch p/a 1"),
            ("r r r P m m m H B B", "chmod p 700"),
            ("r r P r m m m H B B", "chmod p 750"),
            ("r r m m r m m H B B", "write p/d/b one"),
            ("r r m m m r m H B B", "write p/d/c one"),
            ("r r m m m m r h h h", "rm p/a"),
            ("r r R R R R r r R R", "rm p"),
            ("r r B B B B r H r B", "write p one"),
            ("r r B B B B r H B r", "link p one"),
        ],
    );
}

#[test]
fn an_omitted_entry_is_neither_a_deletion_nor_overwritten() {
    let base = "pipe kept; pipe taken; pipe freed; write hidden old; pipe d/pipe; write d/f old";
    let scene = Scene::new(base, "write taken run; write freed run; pipe hidden; pipe new; pipe e/pipe; rm d");
    edit(&scene.host, "rm freed");
    assert_eq!(scene.copy_back(), [conflict("d", DeletedByRun, false), conflict("taken", ChangedByBoth, true)]);
    assert_eq!(read(&scene.host), tree(&format!("{base}; write freed run; mkdir e")));
}

#[test]
fn an_edit_that_keeps_size_and_mtime_counts_on_either_side() {
    let base = "write a old; touch a 1; write b old; touch b 1";
    let scene = Scene::new(base, "write a run; touch a 1; write b run; touch b 1");
    edit(&scene.host, "write b own; touch b 1");
    assert_eq!(scene.copy_back(), [conflict("b", ChangedByBoth, true)]);
    assert_eq!(read(&scene.host), tree("write a run; write b own"));
}

#[test]
fn a_directory_to_which_the_host_added_does_not_go_back_in_time() {
    let scene = Scene::new("write d/a old; touch d 1", "write d/a run");
    edit(&scene.host, "write d/b own");
    let before = mtimes(&scene.host);
    assert_eq!(scene.copy_back(), []);
    assert!(mtimes(&scene.host)[Path::new("d")] >= before[Path::new("d")]);
}
