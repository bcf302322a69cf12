//! `belay workspace log`, `diff`, `restore` and `export`, and `belay gc`.

mod making;
mod restoring;

use serde_json::Value;

use crate::support::deciding::scenarios;
use crate::support::machine::Machine;
use crate::support::process::Output;

/// Every entry but git's and the directories, with its type, mode, link text and hash.
const LISTING: &str = r"find . -name .git -prune -o ! -type d -printf '%p %y %m %l\n' -type f -exec cksum {} \; | sort";

const AWKWARD_BASE: &str = r#"umask 022; seq 20 > edited; echo gone > deleted; : > deleted-empty; echo run > becomes-program
    printf 'no newline' > unended; printf 'a\nb\n' > becomes-link; ln -s edited becomes-file; ln -s old relinked
    echo x > becomes-directory; mkdir was-directory; echo x > was-directory/x; echo x > 'two words'"#;

const AWKWARD_WORK: &str = r#"umask 022; sed -i 's/^2$/two/; s/^19$/-- nineteen/' edited; rm deleted deleted-empty; chmod +x becomes-program
    printf ' still' >> unended; ln -sf /nowhere becomes-link; rm becomes-file; printf 'x\nedited' > becomes-file; ln -sf new relinked
    rm becomes-directory; mkdir becomes-directory; echo y > becomes-directory/y; rm -r was-directory; echo y > was-directory
    echo y >> 'two words'; : > 'new empty'; printf 'dos\r\n\tand \033[2J \377\n' > controls
    for name in '--flag' 'q"uo\te' 'é' "$(printf 'line\nbreak')" "$(printf 'esc\033[2J\377')"; do echo odd > "./$name"; done"#;

async fn workspace(machine: &Machine, arguments: &[&str]) -> Output {
    machine.call(&[&["workspace"], arguments].concat()).await
}

async fn log(machine: &Machine) -> Vec<Value> {
    workspace(machine, &["log", "--json"]).await.exited(0).json()["snapshots"].as_array().unwrap().clone()
}

fn short(snapshot: &Value) -> &str {
    &snapshot["id"].as_str().unwrap()[..12]
}

#[tokio::test]
async fn a_workspaces_history_can_be_read() {
    scenarios!(Machine::with_home().await;
        reading_never_makes_a_workspace,
        the_log_shows_each_run_from_anywhere_below,
        git_applies_the_diff_of_any_change,
        binary_files_and_modes_that_git_lacks_are_noted,
        an_export_is_the_snapshot_and_replaces_no_file,
    );
}

async fn reading_never_makes_a_workspace(machine: &mut Machine) {
    machine.begin("unknown", "").await;
    for command in [&["log"][..], &["diff"], &["restore", "--undo"], &["export", "head"], &["show"]] {
        workspace(machine, command).await.exited(1).said_only(&["there is no workspace at", "belay run"]);
    }
    let hostile = workspace(machine, &["log", "--workspace=-\u{202e}x"]).await.exited(1);
    hostile.said_only(&[r"no workspace has the name or id", r"\u{202e}"]);
    workspace(machine, &["log", "--dir", ".", "--workspace", "w"]).await.exited(2);
}

async fn the_log_shows_each_run_from_anywhere_below(machine: &mut Machine) {
    machine.begin("logged", "mkdir sub; echo 0 > file").await;
    machine.work(&["--task", "one"], "echo 1 > file; touch new").await.exited(0);
    machine.work(&["--task", "two\u{202e}"], "echo 2 > file").await.exited(0);

    let snapshots = log(machine).await;
    let origins: Vec<_> =
        snapshots.iter().map(|it| format!("{} {}", it["origin"], it["task_id"]).replace('"', "")).collect();
    let expected =
        ["RUN two\u{202e}", "BASE two\u{202e}", "RUN one", "BASE one"].map(|it| format!("SNAPSHOT_ORIGIN_{it}"));
    assert_eq!(origins, expected);
    let text = machine.host("cd sub; $BELAY workspace log").await;
    let lines: Vec<_> = text.lines().collect();
    assert!(
        lines[1].starts_with(&format!("{} (head)", short(&snapshots[0]))) && lines[1].contains(r"two\u{202e}"),
        "{text}"
    );
    assert!(lines[3].ends_with("1 added, 1 changed, 0 deleted"), "{text}");
    assert_eq!(machine.host("$BELAY workspace log -n 1 | wc -l").await, "2");

    let last = "diff --git a/file b/file\n--- a/file\n+++ b/file\n@@ -1 +1 @@\n-1\n+2\n";
    assert_eq!(workspace(machine, &["diff"]).await.exited(0).stdout, last);
    let since = workspace(machine, &["diff", short(&snapshots[3]), "--stat"]).await.exited(0).stdout;
    assert_eq!(since, "changed  file  +1 -1\nadded    new   +0 -0\n2 files, 1 insertion, 1 deletion\n");
    let back =
        workspace(machine, &["diff", short(&snapshots[2]), short(&snapshots[3]), "--json"]).await.exited(0).json();
    assert!(back["changes"][1]["old"].is_object() && back["changes"][1]["new"].is_null(), "{back}");
    workspace(machine, &["diff", "0123456789abcdef"])
        .await
        .exited(1)
        .said_only(&["has no snapshot", "belay workspace log"]);
    workspace(machine, &["diff", "../x"]).await.exited(2).said_only(&["names no snapshot"]);
}

async fn git_applies_the_diff_of_any_change(machine: &mut Machine) {
    machine.begin("awkward", &format!("{AWKWARD_BASE}; cp -a . ../patched")).await;
    machine.work(&[], AWKWARD_WORK).await.exited(0);
    let apply = format!("$BELAY workspace diff > ../patch; cd ../patched; umask 022; git apply ../patch; {LISTING}");
    assert_eq!(machine.host(&apply).await, machine.host(LISTING).await);

    let on_terminal = machine
        .host(r#"NO_COLOR=1 script -qec '"$BELAY" workspace diff; "$BELAY" workspace diff --stat' /dev/null"#)
        .await;
    assert!(on_terminal.contains("+\tand \\u{1b}[2J") && on_terminal.contains(r#""esc\033[2J\377""#), "{on_terminal}");
    assert!(!on_terminal.contains('\x1b'), "{on_terminal:?}");
}

async fn binary_files_and_modes_that_git_lacks_are_noted(machine: &mut Machine) {
    machine.begin("noted", "echo key > private; chmod 644 private; cp -a . ../noted-copy").await;
    machine.work(&[], r"touch a-empty; printf '\0' > binary; chmod 600 private; echo text > text").await.exited(0);
    let patch = workspace(machine, &["diff"]).await.exited(0).said_only(&["only notes 1 binary"]).stdout;
    assert!(
        patch.contains(
            "# Binary files /dev/null and b/binary differ\n# The mode of private changed from 0644 to 0600\n"
        ),
        "{patch}"
    );
    assert_eq!(
        machine.host("$BELAY workspace diff | (cd ../noted-copy; git apply; ls)").await,
        "a-empty\nprivate\ntext"
    );
}

async fn an_export_is_the_snapshot_and_replaces_no_file(machine: &mut Machine) {
    machine.begin("exported", AWKWARD_BASE).await;
    machine.work(&[], AWKWARD_WORK).await.exited(0);
    let unpack = format!("$BELAY workspace export head | (mkdir ../unpacked; cd ../unpacked; tar -xp; {LISTING})");
    assert_eq!(machine.host(&unpack).await, machine.host(LISTING).await);

    let written = workspace(machine, &["export", "head", "-o", "../head.tar", "--json"]).await.exited(0).json();
    let size = format!("600 {}", written["bytes"]);
    let base = log(machine).await.pop().unwrap();
    workspace(machine, &["export", short(&base), "-o", "../head.tar"]).await.exited(1).said_only(&["exists"]);
    assert_eq!(machine.host("stat -c '%a %s' ../head.tar").await, size);
    workspace(machine, &["export", "head", "--json"]).await.exited(2).said_only(&["--output"]);
}

#[tokio::test]
async fn gc_drops_what_has_expired_and_names_what_it_cannot_collect() {
    let machine = &mut Machine::with_home().await;
    machine.configure("workspace.keep_snapshots = '0s'");
    machine.begin("collected", "head -c 300000 /dev/urandom > large").await;
    machine.work(&[], "rm large; echo kept > kept").await.exited(0);
    let gc =
        async |flags: &[&str]| machine.call(&[&["gc", "--dir", ".", "--json"], flags].concat()).await.exited(0).json();

    let (before, expected) = (log(machine).await, gc(&["--dry-run"]).await);
    assert_eq!((&expected["snapshots"], log(machine).await), (&"1".into(), before));
    let freed: u64 = gc(&[]).await["freed_bytes"].as_str().unwrap().parse().unwrap();
    assert!(freed > 290_000, "{freed}");
    assert_eq!(machine.host("$BELAY workspace export head | tar -xO kept").await, "kept");
    workspace(machine, &["restore", "--undo"]).await.exited(1).said_only(&["retains no saved run"]);
    assert!(machine.call(&["gc"]).await.exited(0).stdout.contains("Collecting them freed"));

    let id = workspace(machine, &["show", "--json"]).await.json()["id"].as_str().unwrap().to_owned();
    machine.host(&format!(r#"find "$BELAY_HOME/workspace" -path '*/{id}/*' -type f -delete"#)).await;
    machine.call(&["gc"]).await.exited(1).said_only(&[&format!("cannot collect workspace {id}")]);
}
