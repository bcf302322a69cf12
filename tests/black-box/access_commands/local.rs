//! On the local stack.

use std::fs;
use std::os::unix::fs::MetadataExt;

use super::{Shell, each};
use crate::support::eventually;
use crate::support::machine::Machine;

#[tokio::test]
async fn wrong_usage_exits_2_and_starts_no_stack() {
    let machine = Machine::new();
    let shell = Shell::on(&machine);
    let id = uuid::Uuid::now_v7();
    for (line, said) in [
        ("member put ana", "--role"),
        ("member put ana --role boss", "owner, admin, operator, viewer"),
        ("token create ''", "must not be empty"),
        ("token create --lifetime soon", "a number and a unit"),
        ("token create --output nowhere/token", "cannot write"),
        ("token create --output .", "not a regular file"),
        ("token revoke 7", "<ID>"),
        ("grant ana --revoke", "<GRANT>"),
        ("can", "name an operation"),
        ("can ana fly", "retry_task"),
        (&format!("can stop-run --task t --workspace {id}"), "cannot be used with"),
        ("decisions --limit 0", "--limit"),
        (&format!("workspace privacy {id}"), "--private"),
        (&format!("workspace privacy {id} --public --grantee ana"), "cannot be used with"),
    ] {
        shell.fails(line, 2, &[said]).await;
    }
    assert!(!machine.home.exists());
}

#[tokio::test]
async fn an_owner_sets_up_a_company_and_tries_its_tokens() {
    let machine = Machine::new();
    let owner = Shell::on(&machine);
    owner.shows("whoami", 0, &["owner", "person", "token expires"]).await;
    manages_principals(&owner).await;
    makes_tokens(&owner).await;
    grants_and_explains(&owner).await;
    hides_a_workspace(&owner).await;
    reads_decisions(&owner).await;
    manages_the_instance(&owner).await;
    shows_names_as_text(&owner).await;
}

async fn manages_principals(owner: &Shell<'_>) {
    owner.shows("member put ana --role operator --oidc-subject sub-1", 0, &["ana is a member", "operator"]).await;
    assert_eq!(owner.json("member put vic --role viewer").await["principal"]["role"], "ROLE_VIEWER");
    owner.shows("agent put bot --responsible ana", 0, &["standard trust", "ana answers"]).await;
    assert_eq!(owner.json("agent put temp --responsible ana --trust low").await["principal"]["trust"], "TRUST_LOW");
    owner.shows("service put mail --kind connector", 0, &["mail is a connector"]).await;

    assert_eq!(each(&owner.json("member list").await["principals"], "name"), ["ana", "owner", "vic"]);
    owner.shows("member list", 0, &["ROLE", "sub-1"]).await;
    owner.shows("agent list", 0, &["RESPONSIBLE", "temp  ana          low"]).await;
    assert_eq!(each(&owner.json("service list").await["principals"], "name"), ["mail", "platform"]);

    owner.fails("agent put x --responsible zed", 1, &["no member \"zed\"", "belay member put zed"]).await;
    owner.fails("agent put ana --responsible ana", 1, &["choose another"]).await;
    owner.fails("member remove temp", 1, &["is no member", "belay agent remove temp"]).await;
    owner.fails("member remove owner", 1, &["last owner", "--role owner"]).await;
    owner.shows("agent remove temp", 0, &["temp is removed"]).await;
    owner.fails("agent remove temp", 1, &["there is no agent", "belay agent list"]).await;
    owner.json("service remove mail").await;
}

async fn makes_tokens(owner: &Shell<'_>) {
    let made = owner.call("token create vic --label laptop --lifetime 2h").await.exited(0).said_only(&["of vic"]);
    let token = made.stdout.strip_suffix('\n').unwrap();
    assert!(!token.contains(char::is_whitespace) && !made.stderr.contains(token));
    let vic = owner.with("BELAY_TOKEN", token);
    assert_eq!(vic.json("whoami").await["principal"]["name"], "vic");
    vic.fails("token create ana", 1, &["\"vic\" may not manage_tokens"]).await;
    vic.fails("token keys", 1, &["may not manage_instance", "instance admin's token"]).await;
    vic.fails("instance-admin list", 1, &["may not manage_instance"]).await;

    // A viewer could not reopen the task, so the second run shows that `belay run` is not the viewer.
    vic.ok("run --task t -- true").await;
    vic.ok("run --task t -- true").await;

    let own = vic.json("token list").await;
    assert_eq!(each(&own["credentials"], "label"), ["laptop"]);
    assert_eq!(each(&owner.json("token list").await["credentials"], "principal_name"), ["owner", "platform", "vic"]);
    let id = each(&own["credentials"], "id")[0];
    owner.shows("token list vic", 0, &[id, "laptop"]).await;
    owner.shows(&format!("token revoke {id}"), 0, &["is revoked"]).await;
    vic.fails("whoami", 1, &["was revoked", "BELAY_TOKEN is set"]).await;
    owner.fails(&format!("token revoke {}", uuid::Uuid::now_v7()), 1, &["belay token list"]).await;
    owner.fails("token create zed", 1, &["no principal \"zed\"", "belay member list"]).await;
    owner.fails("token create --lifetime 401d", 1, &["400 days"]).await;

    let file = owner.machine.outside("bot.token");
    fs::write(&file, "old").unwrap();
    let old = file.metadata().unwrap().ino();
    let reply = owner.json("token create bot --task t --task u --output ../bot.token").await;
    assert_eq!((&reply["token"], &reply["credential"]["principal_name"]), (&"".into(), &"bot".into()));
    let new = file.metadata().unwrap();
    assert!(new.mode() & 0o777 == 0o600 && new.ino() != old);
    owner.with("BELAY_TOKEN", fs::read_to_string(&file).unwrap()).shows("whoami", 0, &["bot", "t, u"]).await;
    assert_eq!(owner.ok("token create --output ../own.token").await, "");
    assert_ne!(owner.json("token create").await["token"], "");
}

async fn grants_and_explains(owner: &Shell<'_>) {
    owner.shows("can RetryTask --task t", 0, &["Yes: owner may retry_task on task t", "the rule is"]).await;
    owner.shows("can vic retry-task", 1, &["No: vic may not", "it needs task:mutate"]).await;
    owner.shows("can bot RETRY_TASK", 1, &["only the board retries and repairs"]).await;
    owner.shows("can ana runtime:manage", 1, &["no  abandon_hold", "`belay grant ana runtime:manage`"]).await;
    owner.shows("can platform PutAgent", 0, &["a platform manages its company's agents"]).await;
    owner.shows("can ana CreateToken", 1, &["for every principal"]).await;
    owner.shows("grant", 0, &["No explicit grants"]).await;

    owner.shows("grant ana runtime:manage", 0, &["ana has runtime:manage"]).await;
    let answer = owner.json("can ana runtime:manage").await;
    assert_eq!(answer["allowed"], true);
    assert!(each(&answer["answers"], "operation").contains(&"OPERATION_RETRY_EXPORT"));
    assert!(each(&answer["answers"], "rule").iter().all(|rule| *rule == "an operator was granted runtime:manage"));
    assert_eq!(owner.call("can ana ConfirmOwnerStop --json").await.exited(1).json()["allowed"], false);

    owner.shows("can bot stop-run --task t", 1, &["belay grant bot task:manage_checkouts"]).await;
    owner.json("grant bot task:manage_checkouts").await;
    owner.shows("can bot task:manage_checkouts --task t", 0, &["yes  stop_run"]).await;
    assert_eq!(each(&owner.json("grant").await["principals"], "name"), ["ana", "bot"]);
    owner.shows("grant bot", 0, &["bot   task:manage_checkouts"]).await;
    owner.shows("grant bot task:manage_checkouts --revoke", 0, &["does not have"]).await;
    owner.shows("can bot task:manage_checkouts", 1, &["no  stop_run"]).await;

    owner.fails("grant bot runtime:manage", 1, &["only an operator"]).await;
    owner.fails("grant zed", 1, &["no principal \"zed\""]).await;
    owner.fails("can zed read-task", 1, &["no principal \"zed\""]).await;
    owner.fails("can read-task --task nothing", 1, &["no task \"nothing\""]).await;
    owner.fails("can runtime:fly", 2, &["runtime:manage", "task:read"]).await;
}

async fn hides_a_workspace(owner: &Shell<'_>) {
    let id = owner.json("status t").await["facts"]["workspace_id"].as_str().unwrap().to_owned();
    owner.shows("status t", 0, &[&id]).await;
    owner.shows(&format!("workspace privacy {id} --private --grantee owner"), 0, &["grantees owner"]).await;
    owner.shows(&format!("can ana GetWorkspace --workspace {id}"), 1, &["what is private"]).await;

    let handed_over = owner.call(&format!("workspace privacy {id} --private --grantee ana")).await;
    handed_over.exited(0).said_only(&["hidden from you too", "platform.token"]);
    owner.shows(&format!("can ana GetWorkspace --workspace {id}"), 0, &["Yes"]).await;
    owner.fails(&format!("workspace privacy {id} --public"), 1, &["no workspace", "platform.token"]).await;
    owner.ok("run --task t -- true").await;
    let reply = owner.becoming("ana").await.json(&format!("workspace privacy {id} --public")).await;
    assert_eq!(reply["workspace"]["privacy"]["private"], false);
}

async fn reads_decisions(owner: &Shell<'_>) {
    let refused = "decisions --principal vic --refused";
    eventually("the log", async || owner.ok(refused).await.contains("manage_tokens")).await;
    let log = owner.json(refused).await;
    assert!(each(&log["decisions"], "principal_name").iter().all(|name| *name == "vic"));
    assert!(!each(&log["decisions"], "decision").contains(&"DECISION_ALLOWED"));
    assert_eq!(each(&owner.json("decisions --limit 2").await["decisions"], "decision").len(), 2);
    owner.shows("decisions --limit 1", 0, &["RULE", "--limit N"]).await;
    owner.becoming("ana").await.fails("decisions", 1, &["may not list_decisions"]).await;
}

async fn manages_the_instance(owner: &Shell<'_>) {
    owner.shows("company create acme --owner zoe", 0, &["BELAY_COMPANY=acme belay token create zoe"]).await;
    owner.fails("company create acme --owner zoe", 1, &["there is a company"]).await;
    assert_eq!(each(&owner.json("company list").await["companies"], "name"), ["acme", "local"]);
    let zoe = owner.with("BELAY_COMPANY", "acme").becoming("zoe").await.with("BELAY_COMPANY", "");
    assert_eq!(each(&zoe.json("member list").await["principals"], "name"), ["zoe"]);
    zoe.shows("status", 0, &["No tasks"]).await;
    owner.with("BELAY_COMPANY", "nope").fails("whoami", 1, &["no company \"nope\"", "belay company list"]).await;

    owner.shows("instance-admin put root", 0, &["belay token create root --instance"]).await;
    let root = owner.becoming("root --instance").await;
    assert_eq!(each(&root.json("instance-admin list").await["principals"], "name"), ["instance-admin", "root"]);
    root.fails("instance-admin remove instance-admin", 1, &["local stack's own"]).await;
    root.fails("instance-admin remove recovery", 1, &["there is no instance admin"]).await;
    owner.ok("instance-admin remove root").await;
    root.fails("whoami", 1, &["revoked"]).await;
}

async fn shows_names_as_text(owner: &Shell<'_>) {
    let name = "red\x1b[31m\nline";
    for line in [
        "member put @ --role operator --oidc-subject @",
        "member list",
        "agent put x@ --responsible @",
        "agent list",
        "token create @ --label @ --output ../red.token",
        "token list",
        "grant @ runtime:manage",
        "grant",
        "can @ read-task",
        "company create @ --owner @",
        "company list",
        "agent remove @",
        "member remove @",
    ] {
        let output = owner.call(&line.replace('@', &format!("'{name}'"))).await;
        let all = output.stdout + &output.stderr;
        assert!(all.contains(r"red\u{1b}[31m\nline") && !all.contains('\x1b'), "{line}: {all}");
    }
}

#[tokio::test]
async fn the_stack_outlives_the_loss_of_its_keys_tokens_and_owner() {
    let machine = Machine::new();
    let owner = Shell::on(&machine);
    let first = each(&owner.json("token keys").await["keys"], "id")[0].to_owned();
    owner.fails(&format!("token retire-key {first}"), 1, &["belay token rotate-key"]).await;
    owner.shows("token rotate-key", 0, &["signs from now on"]).await;
    owner.shows("token keys", 0, &["signs", "verifies"]).await;
    owner.ok("run -- true").await;

    owner.fails(&format!("token retire-key {first}"), 1, &["working tokens", "--force"]).await;
    owner.call(&format!("token retire-key {first} --force")).await.exited(0).said_only(&["belay dev --stop"]);
    owner.fails("whoami", 1, &["belay dev --stop"]).await;
    owner.fails("status", 1, &["belay dev --stop"]).await;
    owner.ok("dev --stop").await;
    owner.ok("run -- true").await;

    owner.ok("member put ana --role owner").await;
    owner.ok("member put owner --role viewer").await;
    let restore = "member put owner --role owner";
    owner.fails("member remove ana", 1, &[&format!("BELAY_COMPANY=local belay {restore}")]).await;
    let admin = owner.with("BELAY_COMPANY", "local");
    admin.ok(restore).await;

    let platforms = owner.json("token list platform").await;
    owner.ok(&format!("token revoke {}", each(&platforms["credentials"], "id")[0])).await;
    owner.fails("run -- true", 1, &["revoked", "belay dev --stop"]).await;
    owner.ok("member remove owner").await;
    owner.fails("status", 1, &["belay dev --stop", restore]).await;
    admin.ok(restore).await;
    owner.ok("dev --stop").await;
    owner.ok("run -- true").await;
    assert_eq!(owner.json("whoami").await["principal"]["role"], "ROLE_OWNER");
}
