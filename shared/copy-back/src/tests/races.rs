//! A host that writes during the copy-back, at every moment and every pair of moments.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use super::ConflictKind::{ChangedByBoth, InUse};
use super::scene::{Node, Scene, conflict, edit, has_text, read, tree};
use super::{Conflict, crash, hooked};

/// Copies back while the host runs each script at its moment, and crashes at `last`. `None` if one was not reached.
fn race(scene: &Scene, scripts: &[(usize, &'static str)], last: Option<usize>) -> Option<Vec<Conflict>> {
    let (host, due) = (scene.host.clone(), scripts.to_vec());
    let hook = move |now| {
        due.iter().filter(|(moment, _)| *moment == now).for_each(|(_, script)| edit(&host, script));
        if last.is_some_and(|last| now >= last) {
            crash();
        }
    };
    let (conflicts, moments) = hooked(hook, || scene.copy_back());
    let reached = scripts.iter().map(|(moment, _)| *moment).chain(last).all(|moment| moment < moments);
    reached.then(|| conflicts.unwrap_or_default())
}

#[test]
fn the_outcome_is_as_if_the_host_wrote_just_before_or_just_after() {
    let bases = ["", "write p old", "link p old", "write p/f old"];
    let runs = ["write p run", "link p run", "write p/f run", "rm p"];
    let hosts = ["write p own", "replace p own", "link p own", "write p/f own", "write p/g own", "rm p"];
    for (base, run, host) in itertools::iproduct!(bases, runs, hosts) {
        let before = Scene::new(base, run);
        edit(&before.host, host);
        let before = (before.copy_back(), read(&before.host));
        let after = tree(&[base, run, host].join(";"));

        for moment in 0.. {
            let scene = Scene::new(base, run);
            let Some(conflicts) = race(&scene, &[(moment, host)], None) else { break };
            let outcome = (conflicts, read(&scene.host));
            assert!(
                outcome == before || (outcome.0.is_empty() && outcome.1 == after),
                "base `{base}`, run `{run}`, host `{host}` at {moment}: {outcome:?}"
            );
        }
    }
}

/// Calls `case` with each pair of moments in order, until it returns `None` for one that is never reached.
fn for_each_pair(mut case: impl FnMut(usize, usize) -> Option<()>) {
    let pairs = (0..).map(|first| (first + 1..).map_while(|second| case(first, second)).count());
    assert!(pairs.take_while(|pairs| *pairs > 0).sum::<usize>() > 50);
}

#[test]
fn a_write_that_was_displaced_survives_a_crash() {
    for (base, run, host) in [
        ("write p old", "write p run", "write p own"),
        ("write p old", "rm p", "write p own"),
        ("write p/f old", "write p run", "write p/g own"),
    ] {
        for finish in [false, true] {
            for_each_pair(|write, last| {
                let scene = Scene::new(base, run);
                race(&scene, &[(write, host)], Some(last))?;
                if finish {
                    assert_eq!(scene.copy_back().len(), 1);
                } else {
                    scene.tidy();
                }
                let outcomes = [tree(&[base, host].join(";")), tree(host)];
                assert!(outcomes.contains(&read(&scene.host)), "`{run}`: write at {write}, crash at {last}");
                Some(())
            });
        }
    }
}

#[test]
fn a_host_that_writes_on_both_sides_of_a_move_keeps_both_versions() {
    for run in ["write p run", "rm p"] {
        let mut kept_beside = 0;
        for_each_pair(|first, second| {
            let scene = Scene::new("write p old", run);
            let (host, displaced) = (scene.host.clone(), scene.home.join("first-was-displaced"));
            let note = displaced.clone();
            let hook = move |now| {
                if now == first {
                    edit(&host, "write p first");
                } else if now == second {
                    if !std::fs::read(host.join("p")).is_ok_and(|bytes| bytes == b"first") {
                        File::create(&note).unwrap();
                    }
                    edit(&host, "write p second");
                }
            };
            let (conflicts, moments) = hooked(hook, || scene.copy_back());
            (second < moments).then_some(())?;
            let now = read(&scene.host);
            assert!(has_text(&now, "second"), "{first}, {second}: {now:?}");
            if displaced.exists() {
                assert!(has_text(&now, "first") && now.contains_key(Path::new("p.host-1")), "{now:?}");
                assert_eq!(conflicts.unwrap().len(), 1);
                kept_beside += 1;
            }
            Some(())
        });
        assert!(kept_beside > 0);
    }
}

#[test]
fn a_directory_swapped_for_a_link_leads_nowhere() {
    let outside = "write f old; write gone old; write mode old";
    for moment in 0.. {
        let run = "write d/f run; rm d/gone; chmod d/mode 600; write d/new run; chmod d 700";
        let scene = Scene::new("write d/f old; write d/gone old; write d/mode old", run);
        edit(&scene.home, "mkdir outside");
        edit(&scene.home.join("outside"), outside);
        let Some(conflicts) = race(&scene, &[(moment, "mv d moved; link d ../outside")], None) else { break };

        assert_eq!(read(&scene.home.join("outside")), tree(outside));
        assert_eq!(read(&scene.home)[Path::new("outside")], Node::Directory { mode: 0o755 });
        let was_finished = read(&scene.host.join("moved")) == read(&scene.sandbox.join("d"));
        assert!(conflicts == [conflict("d", ChangedByBoth, true)] || was_finished, "{moment}: {conflicts:?}");
    }
}

#[test]
fn a_file_that_is_open_for_writing_keeps_its_name() {
    let scene = Scene::new("write log old; write logs/log old", "write log run; rm logs");
    let append = |path| File::options().append(true).open(scene.host.join(path)).unwrap();
    let writers = [append("log"), append("logs/log")];
    assert_eq!(scene.copy_back(), [conflict("log", InUse, true), conflict("logs", InUse, false)]);
    writers.iter().for_each(|mut writer| writer.write_all(b"er").unwrap());
    assert_eq!(read(&scene.host), tree("write log older; write logs/log older"));
}

#[test]
fn a_file_that_is_opened_midway_and_written_afterwards_loses_nothing() {
    for moment in 0.. {
        let scene = Scene::new("write log old", "write log run");
        let (path, (opened, writer)) = (scene.host.join("log"), std::sync::mpsc::channel());
        let open = move |now| {
            if now == moment {
                opened.send(File::options().append(true).open(&path).unwrap()).unwrap();
            }
        };
        let conflicts = hooked(open, || scene.copy_back()).0.unwrap();
        let Ok(mut writer) = writer.try_recv() else { break };
        writer.write_all(b"-own").unwrap();
        let expected = tree(if conflicts.is_empty() { "write log run-own" } else { "write log old-own" });
        assert_eq!(read(&scene.host), expected, "at {moment}");
    }
}
