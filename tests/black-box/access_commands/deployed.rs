//! On a deployment.

use std::collections::BTreeMap;
use std::fs;

use belay_api::authority::{PutMemberRequest, Role};
use belay_api::recovery::TaskFacts;
use belay_client::request_id;

use super::{Shell, each};
use crate::support::deployment::Deployment;
use crate::support::machine::{Machine, files};
use crate::support::platform::facts;
use crate::support::process::Process;

#[tokio::test]
async fn commands_reach_each_service_and_company() {
    let (machine, deployment) = (Machine::new(), Deployment::start().await);
    let owner = Shell::reaching(&machine, &deployment);
    finds_authority(&owner).await;
    names_a_company(&owner, &deployment).await;
    follows_pages(&owner, &deployment).await;
    keeps_private_tasks_private(&owner, &deployment).await;
    assert!(!machine.home.exists());
}

async fn finds_authority(owner: &Shell<'_>) {
    owner.with("BELAY_AUTHORITY_ADDRESS", "").fails("whoami", 1, &["set BELAY_AUTHORITY_ADDRESS"]).await;
    let alone = owner.with("BELAY_ADDRESS", "").with("BELAY_WORKSPACE_ADDRESS", "");
    alone.ok("member put ana --role operator").await;
    alone.shows("can ana stop-run", 0, &["Yes"]).await;
    alone.fails("status", 2, &["set BELAY_ADDRESS too"]).await;
    alone.with("BELAY_TOKEN", "").fails("whoami", 2, &["set BELAY_TOKEN too"]).await;
    alone.with("BELAY_TOKEN", "junk").fails("whoami", 1, &["malformed"]).await;
}

async fn names_a_company(owner: &Shell<'_>, deployment: &Deployment) {
    let admin = owner.with("BELAY_TOKEN", deployment.token_text("acme", "instance-admin"));
    owner.fails("company list", 1, &["may not manage_instance"]).await;
    owner.fails("instance-admin remove ana", 1, &["may not manage_instance"]).await;
    admin.fails("member list", 2, &["set BELAY_COMPANY"]).await;
    admin.fails("member put zed --role viewer", 1, &["set BELAY_COMPANY"]).await;

    let created = admin.json("company create rival --owner zoe --owner-oidc-subject sub-z").await;
    let id = created["company"]["id"].as_str().unwrap();
    for company in [id, "rival"] {
        let visitor = admin.with("BELAY_COMPANY", company);
        assert_eq!(each(&visitor.json("member list").await["principals"], "oidc_subject"), ["sub-z"]);
        visitor.shows("status", 0, &["No tasks"]).await;
        assert_eq!(each(&visitor.json("instance-admin list").await["principals"], "name"), ["instance-admin"]);
    }
    owner.with("BELAY_COMPANY", id).fails("whoami", 1, &["not for that company", "BELAY_COMPANY"]).await;
    owner.with("BELAY_COMPANY", "acme").fails("whoami", 2, &["only an instance admin"]).await;
    admin.fails("instance-admin remove instance-admin", 1, &["last instance admin", "instance-admin put"]).await;
}

async fn follows_pages(owner: &Shell<'_>, deployment: &Deployment) {
    let mut principals = deployment.connect("authority").principals(&deployment.token("acme", "owner"));
    for number in 0..100 {
        let (name, role) = (format!("member-{number}"), Role::Viewer.into());
        let request = PutMemberRequest { request_id: request_id(), name, role, oidc_subject: None };
        principals.put_member(request).await.unwrap();
    }
    assert_eq!(each(&owner.json("member list").await["principals"], "name").len(), 102);
    owner.shows("service list", 0, &["platform"]).await;
}

async fn keeps_private_tasks_private(owner: &Shell<'_>, deployment: &Deployment) {
    let (platform, ana) = (deployment.platform(), owner.becoming("ana").await);
    let workspace = platform.stored("shared").await;
    platform.put("open", facts(&workspace)).await;
    let private = TaskFacts {
        private: true,
        responsible_person: "ana".into(),
        grantees: vec!["vic".into()],
        ..facts(&workspace)
    };
    platform.put("secret", private).await;
    // With these, the owner's first page of tasks is empty.
    for number in 0..100 {
        platform.put(&format!("part-{number}"), TaskFacts { parent_id: "secret".into(), ..facts(&workspace) }).await;
    }
    assert_eq!(each(&owner.json("status").await["tasks"], "id"), ["open"]);
    ana.shows("status secret", 0, &["responsible  ana", "private, with the grantees vic"]).await;
    ana.shows("status part-0", 0, &["parent", "secret"]).await;

    ana.shows("can read-task --task part-0", 0, &["Yes"]).await;
    owner.fails("can ana read-task --task part-0", 1, &["there is no task"]).await;
    let with_platform = owner.with("BELAY_PLATFORM_TOKEN", deployment.token_text("acme", "platform"));
    with_platform.shows("can read-task --task part-0", 1, &["what is private is only for its readers"]).await;

    platform.start("secret").await;
    platform.queue("open").await;
    ana.shows("status open", 0, &["held by task secret"]).await;
    owner.shows("status open", 0, &["waiting for the workspace"]).await;
}

#[tokio::test]
async fn a_run_waits_out_a_rate_limit() {
    let deployment = Deployment::with("[limits]\ncalls_per_second = 4\nburst = 1", None).await;
    let (machine, directory) = (Machine::new(), deployment.path("roots/project"));
    fs::create_dir(&directory).unwrap();
    let mut run =
        machine.belay(&["run", "--retry-delay", "0s", "--", "sh", "-c", "echo . >>runs; [ $BELAY_ATTEMPT = 2 ]"]);
    Process::spawn(deployment.reach(&mut run).current_dir(&directory)).output().await.exited(0);
    assert_eq!(fs::read_to_string(directory.join("runs")).unwrap(), ".\n.\n");
}

fn bootstrap(deployment: &Deployment, company: &str, directory: &str, flags: &[&str]) -> Process {
    let mut command = deployment.belay("belay_authority");
    // A client's variables are no settings.
    command.env("BELAY_COMPANY", "any").env("BELAY_AUTHORITY_ADDRESS", deployment.address("authority").to_string());
    command.args(["bootstrap", "--company", company, "--tokens-dir"]).arg(deployment.path(directory)).args(flags);
    Process::spawn(&mut command)
}

#[tokio::test]
async fn bootstrap_makes_only_what_is_missing_even_in_a_race() {
    let (machine, deployment) = (Machine::new(), Deployment::start().await);
    let tokens = |directory: &str| -> BTreeMap<_, _> { files(&deployment.path(directory)) };
    let credentials = async || deployment.count("SELECT count(*) FROM belay_authority.credentials").await;

    let first = tokens("acme");
    let said = bootstrap(&deployment, "acme", "acme", &[]).output().await.exited(0).stdout;
    assert!(first.iter().all(|(file, token)| said.contains(file) && !said.contains(token.trim())), "{said}");
    assert!(said.contains("do not give them to this company's people"), "{said}");
    assert_eq!((tokens("acme"), credentials().await), (first.clone(), 5));

    for racer in ["a", "a", "b", "c"].map(|directory| bootstrap(&deployment, "rival", directory, &[])) {
        racer.output().await.exited(0);
    }
    assert_eq!((tokens("b"), tokens("c"), credentials().await), (tokens("a"), tokens("a"), 7));

    let owner = Shell::reaching(&machine, &deployment);
    owner.ok("service remove platform").await;
    let own = owner.json("token list").await;
    owner.ok(&format!("token revoke {}", each(&own["credentials"], "id")[0])).await;
    owner.fails("whoami", 1, &["revoked"]).await;

    let again = bootstrap(&deployment, "acme", "acme", &["--json"]).output().await.exited(0).json();
    assert_eq!(each(&again["tokens"], "name"), ["owner", "recovery", "workspace", "instance-admin"]);
    assert_eq!((&again["absent"][0], &again["company"]["name"]), (&"platform".into(), &"acme".into()));
    assert_eq!((&tokens("acme")["recovery.token"], credentials().await), (&first["recovery.token"], 8));
    Shell::reaching(&machine, &deployment).shows("service list", 0, &["There are none"]).await;
}
