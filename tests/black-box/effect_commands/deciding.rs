//! A person's side: the inbox, the lists, and each decision.

use belay_api::authority::Role;
use belay_api::recovery::*;
use belay_client::request_id;
use serde_json::{Value, json};

use super::deployed::Office;
use super::{HOSTILE, offered, paste, printed};
use crate::support::deciding::{blocked_by, plain, seconds};
use crate::support::input::{connection, connector, put_connection};
use crate::support::platform::*;
use crate::support::process::Process;

const EVIDENCE: &str = "the provider's log shows one order";

impl Office {
    async fn lose(&self, task: &str, started: &Started, key: &str) {
        self.wrap(task, &started.run_token, key, "exit 3 # \x1b[2J\nsecond line").output().await.exited(3);
    }

    /// Checks that a decision is refused in these words, and changes nothing.
    async fn refuses(&self, [verb, task, key]: [&str; 3], flags: &[&str], parts: &[&str]) {
        let before = self.shown(task, key).await;
        self.call(&[&["effect", verb, task, key], flags].concat()).await.exited(1).said_only(parts);
        assert_eq!(self.shown(task, key).await, before);
    }
}

pub async fn the_inbox_has_what_needs_a_person_oldest_first(office: &mut Office) {
    printed(office.call(&["inbox"]).await, &["Nothing needs a person"]);
    printed(office.call(&["effect", "list"]).await, &["No effect is unknown"]);
    assert_eq!(office.call(&["inbox", "--json"]).await.exited(0).json()["tasks"], json!([]));

    let started = office.start("z").await;
    office.lose("z", &started, "first").await;
    office.desk.first_run("a", plain(), failure(Ending::Configuration)).await;
    office.desk.first_run("continues by itself", plain(), failure(Ending::Transient)).await;
    office.lose("z", &started, "second").await;
    office.wrap("z", &started.run_token, "fine", "true").output().await.exited(0);
    office.desk.platform.finish(&started, failure(Ending::Transient)).await;

    let inbox =
        printed(office.call(&["inbox"]).await, &["exited with 3", "risks a duplicate", "`belay retry a`"]).stdout;
    let headings: Vec<_> = inbox.lines().filter(|line| line.starts_with(char::is_alphabetic)).collect();
    assert_eq!(headings[..2], ["Effect may have happened: 2 effects", "Cannot run as configured: 1 task"]);
    let inbox = office.call(&["inbox", "--json"]).await.exited(0).json();
    let (lost, broken) = (&inbox["tasks"][0]["items"], &inbox["tasks"][1]["items"]);
    assert_eq!([&lost[0]["effect"]["key"], &lost[1]["effect"]["key"]], ["first", "second"]);
    assert_eq!(lost[2], Value::Null);
    assert_eq!(lost[0]["help"][0]["command"], "belay effect resolve z first --delivered --attempt 1");
    assert_eq!(broken[0]["action"]["kind"], "ACTION_KIND_CONFIGURATION");

    let cancel = "`belay effect resolve z second --cancel --attempt 1`";
    printed(office.call(&["status"]).await, &["waiting, with 2 unknown effects"]);
    printed(office.call(&["status", "z"]).await, &["first (command: sh -c", cancel]);
    printed(office.call(&["why", "z"]).await, &["the board", cancel]);
    office.desk.platform.put("behind", blocked_by(&["z"])).await;
    printed(office.call(&["why", "behind"]).await, &["of task z: second", cancel]);
    assert_eq!(office.call(&["why", "z", "--json"]).await.exited(0).json()["unknown_effects"][1]["key"], "second");

    for (flags, rows) in [(&[][..], 2), (&["z", "--all"], 3), (&["--state", "delivered"], 1), (&["a", "--all"], 0)] {
        let listed = office.call(&[&["effect", "list", "--json"], flags].concat()).await.exited(0).json();
        assert_eq!(listed["effects"].as_array().unwrap().len(), rows, "{flags:?}");
        let table = printed(office.call(&[&["effect", "list"], flags].concat()).await, &[]).stdout;
        assert_eq!(table.lines().filter(|line| line.starts_with("z ")).count(), rows, "{table}");
    }
    office.call(&["effect", "list", "nobody"]).await.exited(1).said_only(&["no task"]);
    office.call(&["effect", "show", "z", "third"]).await.exited(1).said_only(&["no effect", "belay effect list"]);
    let first = office.call(&["effect", "resolve", "z", "first", "--cancel"]).await;
    printed(first, &["is cancelled", "still has 1 unknown effect"]);
}

pub async fn a_decision_is_about_what_the_person_saw(office: &mut Office) {
    let (started, resolve) = (office.start("seen").await, ["resolve", "seen", "k"]);
    office.lose("seen", &started, "k").await;
    for wrong in
        [&[][..], &["--cancel", "--delivered"], &["--cancel", "--result", "x"], &["--failed", "--mailbox", "x"]]
    {
        office.call(&[&["effect"], &resolve[..], wrong].concat()).await.exited(2).said_only(&["--help"]);
    }
    office.refuses(["replay", "seen", "k"], &[], &["may have happened", "seen k --retry-anyway"]).await;
    office.refuses(resolve, &["--sent"], &["not an email", "seen k --delivered"]).await;

    office.desk.deployment.member("op", Role::Operator).await;
    let token = office.desk.deployment.admin("owner").create_token("op", &[]).await.unwrap().0;
    let denied =
        Process::spawn(office.belay(&["effect", "resolve", "seen", "k", "--cancel"]).env("BELAY_TOKEN", token));
    denied.output().await.exited(1).said_only(&["`belay grant NAME tools:manage_connections`"]);

    let retry =
        office.call(&["effect", "resolve", "seen", "k", "--retry-anyway", "--note", "not\nthere", "--json"]).await;
    assert_eq!(retry.exited(0).json()["effect"]["may_be_duplicated"], true);
    office.lose("seen", &started, "k").await;
    office
        .refuses(resolve, &["--retry-anyway", "--attempt", "1"], &["at attempt 2", "`belay effect show seen k`"])
        .await;
    let delivered = office.call(&["effect", "resolve", "seen", "k", "--delivered", "--result", "post 7"]).await;
    printed(delivered, &["is delivered"]);
    office.refuses(resolve, &["--cancel"], &["was delivered"]).await;
    let history = [r"retry anyway, by owner: not\nthere", "mark delivered, by owner", "post 7", "happened twice"];
    printed(office.call(&["effect", "show", "seen", "k"]).await, &history);
}

pub async fn printed_commands_work_whatever_the_names(office: &mut Office) {
    let started = office.start(HOSTILE).await;
    let places = [&["inbox"][..], &["status", "--", HOSTILE], &["why", "--", HOSTILE]];
    for (number, place) in places.into_iter().enumerate() {
        let key = format!("{HOSTILE}{number}");
        office.lose(HOSTILE, &started, &key).await;
        let text = printed(office.call(place).await, &[]).stdout;
        assert!(!text.contains("\nnext") && !text.contains("\nsecond line"), "{text}");
        let said = printed(paste(&office.belay(&[]), &offered(&text, "--cancel --attempt 1 -- ")).await, &[]).stdout;
        assert_eq!(office.shown(HOSTILE, &key).await["effect"]["state"], "EFFECT_STATE_CANCELLED");
        let why = printed(paste(&office.belay(&[]), &offered(&said, "belay why")).await, &[]).stdout;
        assert!(offered(&why, "belay stop").starts_with("belay stop -- "));
    }
    office.machine.assert_files(&[]);
}

pub async fn an_email_and_a_staged_transfer_take_their_own_decisions(office: &mut Office) {
    let bridge = connector(&office.desk.deployment).await;
    put_connection(&bridge, connection("post")).await.unwrap();
    let (started, platform) = (office.start("kinds").await, &office.desk.platform);
    for (key, kind, phase) in [("mail", EffectKind::Email, ""), ("file", EffectKind::FileTransfer, "upload")] {
        let request = BeginEffectRequest {
            request_id: request_id(),
            task_id: "kinds".into(),
            key: key.into(),
            description: Some(EffectDescription {
                kind: kind.into(),
                connection_id: "post".into(),
                ..Default::default()
            }),
            phase: phase.into(),
            run_id: run_id(&started).into(),
        };
        platform.recovery.effects(&platform.token).begin_effect(request).await.unwrap();
    }
    platform.finish(&started, result(NextStep::Done)).await;

    let mail = ["resolve", "kinds", "mail"];
    office.refuses(mail, &["--delivered"], &["is an email", "mail --sent --message-id ID", "mail --failed"]).await;
    office.refuses(mail, &["--sent"], &["message_id"]).await;
    office.refuses(mail, &["--sent", "--message-id", "<a@b>", "--mailbox", "a@b"], &["has no mailbox"]).await;
    let failed = office.call(&["effect", "resolve", "kinds", "mail", "--failed", "--json"]).await.exited(0).json();
    assert_eq!(failed["effect"]["state"], "EFFECT_STATE_FAILED");
    office.refuses(["replay", "kinds", "mail"], &["--json"], &["for good", "`belay effect show kinds mail`"]).await;

    printed(office.call(&["effect", "resolve", "kinds", "file", "--delivered"]).await, &["goes on to phase post"]);
}

pub async fn an_unknown_outcome_is_attested_and_reconciled(office: &mut Office) {
    let facts = TaskFacts { time_limit: seconds(10), unsafe_to_repeat: true, ..plain() };
    office.desk.platform.put("silent", facts).await;
    let started = office.desk.platform.start("silent").await;
    office.desk.pass(11).await;
    let reconcile = async |flags: &[&str]| office.call(&[&["effect", "reconcile", "silent"], flags].concat()).await;
    let (roots, before) = (office.desk.deployment.path("roots"), office.desk.task("silent").await);

    let advice = ["is unknown", "`belay effect reconcile silent --did"];
    office
        .call(&["run", "--task", "silent", "--dir", roots.to_str().unwrap(), "true"])
        .await
        .exited(1)
        .said_only(&advice);
    office.call(&["retry", "silent"]).await.exited(1).said_only(&advice);
    let unproven = reconcile(&["--did", "mixed", "--evidence", EVIDENCE]).await.exited(1).said("may still be at work");
    assert_eq!(office.desk.task("silent").await, before);

    printed(office.call(&["inbox"]).await, &["Failed, and unsafe to repeat", "`belay workspace confirm-stop silent`"]);
    let shown =
        printed(paste(&office.belay(&[]), &offered(&unproven.stderr, "confirm-stop")).await, &[run_id(&started)]);
    let attest = offered(&shown.stdout, "--stopped").replace("TEXT", "'its machine was switched off'");
    printed(paste(&office.belay(&[]), &attest).await, &["is recorded"]);
    printed(office.call(&["why", "silent"]).await, &[advice[1]]);

    reconcile(&["--did", "mixed", "--evidence", EVIDENCE, "--run", &request_id()]).await.exited(1).said("action's run");
    let closed = reconcile(&["--did", "completed", "--evidence", EVIDENCE, "--status", "blocked"]).await;
    printed(closed, &["is blocked", "Nothing replays"]);
    assert!(!office.call(&["inbox"]).await.exited(0).stdout.contains("silent"));
    office.call(&["resolve", "silent"]).await.exited(1).said_only(&["no open action"]);
    let reopened =
        reconcile(&["--did", "not-performed", "--evidence", "that order was another task's", "--json"]).await;
    assert_eq!(reopened.exited(0).json()["task"]["continuation"]["cause"], "CAUSE_RECONCILIATION");
    reconcile(&["--did", "mixed", "--evidence", EVIDENCE]).await.exited(1).said_only(&["no run of task silent"]);
    let told = office.desk.platform.start("silent").await.continuation.unwrap().reconciliation.unwrap();
    assert_eq!(told.execution(), Execution::NotPerformed);
}
