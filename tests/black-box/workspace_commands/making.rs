//! `belay workspace create` from each source, and the two repairs of a git worktree.

use super::workspace;
use crate::git_runs::shell::REPOSITORY;
use crate::support::deciding::scenarios;
use crate::support::machine::Machine;

#[tokio::test]
async fn workspaces_are_made_from_each_source_and_worktrees_are_repaired() {
    scenarios!(Machine::with_home().await;
        a_stored_workspace_starts_empty_or_from_an_archive_or_from_another,
        an_archive_that_is_refused_leaves_no_workspace,
        a_directory_is_bound_with_its_exclude_list,
        a_base_ref_that_does_not_resolve_is_repaired,
        a_worktree_on_another_branch_is_reconciled_in_each_mode,
    );
}

async fn a_stored_workspace_starts_empty_or_from_an_archive_or_from_another(machine: &mut Machine) {
    machine.begin("sources", "echo packed > file; echo x > skip.log").await;
    let made = workspace(machine, &["create", "--", "-odd @name"]).await.exited(0).stdout;
    let run = made.split('`').nth(1).unwrap().replacen("belay", "$BELAY", 1);
    assert_eq!(machine.host(&run.replace("COMMAND", "ls -A")).await, "");

    let first = machine.host("tar -c . | $BELAY workspace create packed --from-tar - --exclude '*.log' --json").await;
    let first: serde_json::Value = serde_json::from_str(&first).unwrap();
    machine.work(&["--workspace", "packed"], "test ! -e skip.log; echo run >> file").await.exited(0);
    assert_eq!(machine.read("file"), "packed\n");
    let earlier = format!("{}@{}", first["id"].as_str().unwrap(), &first["head_snapshot_id"].as_str().unwrap()[..8]);
    for (name, from, expected) in [("now", "packed", "packed\nrun"), ("then", &earlier, "packed")] {
        workspace(machine, &["create", name, "--from", from]).await.exited(0);
        assert_eq!(
            machine.host(&format!("$BELAY workspace export head --workspace {name} | tar -xO file")).await,
            expected
        );
    }
    workspace(machine, &["create", "then", "--from", "packed"]).await.exited(1).said("name");
    workspace(machine, &["restore", "--undo", "--workspace", "packed"]).await.exited(0);
    for name in ["then", "packed"] {
        let shown = workspace(machine, &["show", "--workspace", name, "--json"]).await.exited(0).json();
        assert_eq!(
            machine.host(&format!("$BELAY workspace export head --workspace {} | tar -xO file", shown["id"])).await,
            "packed"
        );
    }
}

async fn an_archive_that_is_refused_leaves_no_workspace(machine: &mut Machine) {
    machine.begin("refused", "seq 9999 > file; tar -c file | head -c 3000 > cut.tar").await;
    for (archive, code, why) in
        [("cut.tar", 1, "archive"), (".", 1, "cannot read the archive"), ("missing", 2, "cannot read")]
    {
        workspace(machine, &["create", "never", "--from-tar", archive]).await.exited(code).said_only(&[why]);
    }
    for flags in [&["never", "--dir", "."][..], &["never", "--branch", "b"], &["--git", "."], &["--from", "packed"]] {
        workspace(machine, &[&["create"], flags].concat()).await.exited(2);
    }
    workspace(machine, &["show", "--workspace", "never"]).await.exited(1).said("no workspace has the name");
}

async fn a_directory_is_bound_with_its_exclude_list(machine: &mut Machine) {
    machine.begin("bound", "").await;
    workspace(machine, &["create", "--dir", ".", "--exclude", "*.o", "--exclude", "/out"]).await.exited(0);
    let shown = workspace(machine, &["show"]).await.exited(0).stdout;
    assert!(shown.contains(machine.dir.to_str().unwrap()) && shown.contains("'*.o', /out"), "{shown}");
    assert!(workspace(machine, &["log"]).await.exited(0).stdout.contains("no snapshot until its first run"));
    machine.work(&[], "touch a.c a.o").await.exited(0);
    machine.assert_files(&[("a.c", "")]);
}

/// Returns the workspace's id. Its directory is `../BRANCH`.
async fn worktree(machine: &Machine, base_ref: &str, branch: &str) -> String {
    let directory = format!("../{branch}");
    let flags = ["create", "--git", ".", "--base-ref", base_ref, "--branch", branch, "--dir", &directory, "--json"];
    workspace(machine, &flags).await.exited(0).json()["id"].as_str().unwrap().into()
}

/// Checks that everything which advises on the task names this command.
async fn assert_advised(machine: &Machine, task: &str, command: &str) {
    for arguments in [&["why", task][..], &["status", task], &["inbox"]] {
        let said = machine.call(arguments).await.exited(0).stdout;
        assert!(said.contains(&format!("`belay workspace {command} {task} ")), "{said}");
    }
    machine.call(&["resolve", task]).await.exited(1).said_only(&[&format!("`belay workspace {command} ")]);
}

async fn a_base_ref_that_does_not_resolve_is_repaired(machine: &mut Machine) {
    machine.begin("based", REPOSITORY).await;
    let id = worktree(machine, "trunk", "feature").await;
    let (flags, commit) = (["--workspace", &id, "--task", "base"], "echo run > file; git commit -qam run");
    machine.work(&flags, commit).await.exited(1).said("`belay workspace repair-base-ref base REF`");
    assert_advised(machine, "base", "repair-base-ref").await;

    for (other, why) in [("trunk", "belay retry base"), ("--help", "--help"), ("missing", "missing")] {
        workspace(machine, &["repair-base-ref", "--", "base", other]).await.exited(1).said_only(&[why]);
    }
    assert_eq!(
        workspace(machine, &["show", "--workspace", &id, "--json"]).await.json()["git_worktree"]["base_ref"],
        "trunk"
    );
    workspace(machine, &["repair-base-ref", "base", "main"]).await.exited(0);
    machine.work(&flags, commit).await.exited(0);
    assert_eq!(machine.host("git log --format=%s feature; cat file ../feature/file").await, "run\nbase\nbase\nrun");
    workspace(machine, &["repair-base-ref", "base", "feature"]).await.exited(1).said_only(&["does not wait on"]);
}

async fn a_worktree_on_another_branch_is_reconciled_in_each_mode(machine: &mut Machine) {
    machine.begin("branched", REPOSITORY).await;
    let id = worktree(machine, "main", "own").await;
    machine.work(&["--workspace", &id], "true").await.exited(0);
    machine.dir = machine.outside("own");
    let branch = async |task| machine.work(&["--task", task], "git branch --show-current").await;
    let reconcile = async |flags: &[&str]| workspace(machine, &[&["reconcile-branch"], flags].concat()).await;

    machine.host("git switch -qc stray; echo dirty > file").await;
    branch("dirty").await.exited(1).said("`belay workspace reconcile-branch dirty --inspect`");
    assert_advised(machine, "dirty", "reconcile-branch").await;
    let seen = reconcile(&["dirty", "--inspect"]).await.exited(0).stdout;
    assert!(seen.contains("stray, at") && seen.contains("--quarantine") && !seen.contains("--forward"), "{seen}");
    reconcile(&["dirty", "--forward"]).await.exited(1).said_only(&["--inspect"]);
    reconcile(&["dirty", "--quarantine", "--fingerprint", "stale"]).await.exited(1).said_only(&["--inspect"]);
    reconcile(&["dirty", "--override"]).await.exited(2).said("--reason");
    assert_eq!(machine.host("git status -sb").await, "## stray\n M file");
    let kept = reconcile(&["dirty", "--quarantine", "--json"]).await.exited(0).json();
    assert_eq!(machine.host(&format!("git show {}:file", kept["rescue_ref"])).await, "dirty");
    assert_eq!(branch("dirty").await.exited(0).stdout, "own\n");

    for (task, host, mode) in [
        ("ahead", "git switch -qc ahead; git commit -q --allow-empty -m ahead", &["--forward"][..]),
        ("stray", "git switch -q stray", &["--override", "--reason", "the work went on there"]),
    ] {
        machine.host(host).await;
        branch(task).await.exited(1);
        reconcile(&[&[task], mode].concat()).await.exited(0);
        assert_eq!(branch(task).await.exited(0).stdout, format!("{task}\n"));
    }
}
