//! `Authorize` for a platform's other services, the decision log, and a policy file.

use belay_api::Reason;
use belay_api::authority::subject::Who;
use belay_api::authority::*;
use belay_api::recovery::{GetTaskRequest, ListTasksRequest, TaskFacts};
use rustix::process::Signal;

use crate::support::admin::Admin;
use crate::support::collector::Collector;
use crate::support::deployment::Deployment;
use crate::support::eventually;
use crate::support::platform::*;
use crate::support::process::Process;

const BUILT_IN: &str = include_str!("../../services/authority/policy/belay.cedar");

fn question(operation: Operation, resource: &Resource) -> Question {
    Question { operation: operation.into(), resource: Some(resource.clone()) }
}

async fn ask(asker: &Admin, who: Who, questions: Vec<Question>) -> Result<BatchAuthorizeResponse, tonic::Status> {
    let subject = Some(Subject { who: Some(who), ..Default::default() });
    Ok(asker
        .authority()
        .batch_authorize(BatchAuthorizeRequest { subject, questions, filtering: false })
        .await?
        .into_inner())
}

/// The whole log about one principal, oldest first, over pages of two.
async fn logged(admin: &Admin, name: &str, refused_only: bool) -> Vec<(Operation, String, Decision)> {
    let mut request =
        ListDecisionsRequest { page_size: 2, principal_name: name.into(), refused_only, ..Default::default() };
    let mut entries = Vec::new();
    loop {
        let page = admin.authority().list_decisions(request.clone()).await.unwrap().into_inner();
        entries
            .extend(page.decisions.iter().map(|entry| (entry.operation(), entry.resource.clone(), entry.decision())));
        if page.next_page_token.is_empty() {
            return entries.into_iter().rev().collect();
        }
        request.page_token = page.next_page_token;
    }
}

#[tokio::test]
async fn a_platform_asks_about_its_own_callers_and_learns_which_rule_decided() {
    let deployment = Deployment::start().await;
    deployment.bootstrap("globex").await;
    let (platform, asker, owner) = (deployment.platform(), deployment.admin("platform"), deployment.admin("owner"));
    let viewer = deployment.admin_with(deployment.member("vic", Role::Viewer).await.token);
    platform.put("open", facts("")).await;
    platform.put("secret", TaskFacts { private: true, ..facts("") }).await;
    let resource = async |task: &str| {
        platform
            .recovery()
            .get_task(GetTaskRequest { task_id: task.into() })
            .await
            .unwrap()
            .into_inner()
            .resource
            .unwrap()
    };
    let (open, secret) = (resource("open").await, resource("secret").await);
    let questions = vec![
        question(Operation::ReadTask, &open),
        question(Operation::StopRun, &open),
        question(Operation::ReadTask, &secret),
    ];

    let token = owner.create_token("vic", &[]).await.unwrap().0;
    for who in [Who::Token(token), Who::Name("vic".into())] {
        let reply = ask(&asker, who, questions.clone()).await.unwrap();
        let answers: Vec<_> =
            reply.answers.iter().map(|it| (it.decision(), it.rule.as_str(), it.grant.as_str())).collect();
        let expected = [
            (Decision::Allowed, "every member reads tasks, and sees who is in the company", "task:read"),
            (Decision::Denied, "", "task:mutate"),
            (Decision::Hidden, "what is private is only for its readers", "task:read"),
        ];
        assert_eq!(answers, expected);
    }
    for stranger in [deployment.token_text("globex", "owner"), deployment.token_text("acme", "recovery"), "junk".into()]
    {
        let reply = ask(&asker, Who::Token(stranger), questions.clone()).await.unwrap();
        assert_eq!((reply.principal, reply.rejection.unwrap().reason()), (None, Reason::Unauthenticated));
        assert!(reply.answers.len() == 3 && reply.answers.iter().all(|it| it.decision() == Decision::Unauthenticated));
    }

    let own = AuthorizeRequest { subject: None, question: Some(questions[1].clone()) };
    assert_eq!(
        viewer.authority().authorize(own).await.unwrap().into_inner().answer.unwrap().decision(),
        Decision::Denied
    );
    assert_eq!(refused(ask(&viewer, Who::Name("owner".into()), questions.clone()).await), Reason::PermissionDenied);
    assert_eq!(refused(ask(&asker, Who::Name("nobody".into()), questions.clone()).await), Reason::NotFound);
    let nul = Resource { task_id: "a\0".into(), ..open };
    for bad in [vec![Question::default()], vec![questions[0].clone(); 2_001], vec![question(Operation::ReadTask, &nul)]]
    {
        assert_eq!(refused(ask(&asker, Who::Name("vic".into()), bad).await), Reason::InvalidArgument);
    }
}

#[tokio::test]
async fn the_log_has_each_decision_once_and_forgets_old_ones() {
    let mut deployment = Deployment::start().await;
    let (platform, owner) = (deployment.platform(), deployment.admin("owner"));
    let viewer = deployment.member("vic", Role::Viewer).await;
    platform.put("open", facts("")).await;
    platform.put("secret", TaskFacts { private: true, ..facts("") }).await;
    for _ in 0..3 {
        viewer.get("open").await;
    }
    viewer.recovery().list_tasks(ListTasksRequest::default()).await.unwrap();
    viewer.stop("open").await.unwrap_err();
    viewer.try_get("secret").await.unwrap_err();
    deployment.service("authority").process.signal(Signal::TERM);
    assert_eq!(deployment.service("authority").process.exit().await, Some(0));
    deployment.revive("authority").await;

    let owner = deployment.admin_with(owner.token);
    let expected = [
        (Operation::ReadTask, "task open".to_owned(), Decision::Allowed),
        (Operation::ListTasks, String::new(), Decision::Allowed),
        (Operation::StopRun, "task open".into(), Decision::Denied),
        (Operation::ReadTask, String::new(), Decision::Hidden),
    ];
    assert_eq!(logged(&owner, "vic", false).await, expected);
    assert_eq!(logged(&owner, "vic", true).await, expected[2..]);

    deployment.steer_authority("7 days 1 minute").await;
    assert_eq!(logged(&owner, "vic", false).await, []);
    platform.put("another", facts("")).await;
    let old = "SELECT count(*) FROM belay_authority.decisions WHERE principal_name = 'vic'";
    eventually("old entries to go", async || deployment.count(old).await == 0).await;
}

#[tokio::test]
async fn a_log_that_cannot_be_written_holds_up_no_call() {
    let deployment = Deployment::start().await;
    let mut blocker = deployment.database.begin().await.unwrap();
    sqlx::query("LOCK belay_authority.decisions").execute(&mut *blocker).await.unwrap();
    let platform = deployment.platform();
    platform.put("first", facts("")).await;
    let waiting = "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock'";
    eventually("the writer to wait", async || deployment.count(waiting).await == 1).await;
    for number in 0..20 {
        platform.get("first").await;
        platform.put(&number.to_string(), facts("")).await;
    }
    blocker.rollback().await.unwrap();
    let owner = deployment.admin("owner");
    eventually("the log", async || logged(&owner, "platform", false).await.iter().any(|it| it.1 == "task first")).await;
}

#[tokio::test]
async fn filtering_a_page_of_100_costs_one_round_trip() {
    let mut collector = Collector::start();
    let mut deployment =
        Deployment::with(&format!("[telemetry]\notlp_endpoint = {:?}\n", collector.endpoint), None).await;
    let platform = deployment.platform();
    for number in 0..100 {
        platform.put(&number.to_string(), TaskFacts { private: number % 2 == 0, ..facts("") }).await;
    }
    let page = deployment.owner().recovery().list_tasks(ListTasksRequest::default()).await.unwrap().into_inner();
    assert_eq!(page.tasks.len(), 50);

    // Each sends all of its spans as it ends.
    for name in ["recovery", "authority"] {
        deployment.service(name).process.signal(Signal::TERM);
        deployment.service(name).process.exit().await;
    }
    let spans = collector.until("the spans", |_| true).await;
    let trace = &spans.iter().find(|(_, span)| span.name.ends_with("/ListTasks")).unwrap().1.trace_id;
    let asked = spans.iter().filter(|(_, span)| span.trace_id == *trace && span.name.ends_with("/BatchAuthorize"));
    assert_eq!(asked.count(), 2, "one for the permit to list, and one for the page");
}

#[tokio::test]
async fn a_policy_file_replaces_the_built_in_one_or_stops_the_start() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("policy.cedar");
    let freeze = r#"@id("the freeze") forbid (principal is Person, action == Action::"stop_run", resource);"#;
    std::fs::write(&file, format!("\u{feff}{BUILT_IN}{freeze}").replace('\n', "\r\n")).unwrap();
    let deployment = Deployment::with(&format!("[authority]\npolicy_file = {file:?}\n"), None).await;
    deployment.platform().put("t", facts("")).await;
    assert_eq!(deployment.owner().stop("t").await.unwrap_err().message(), "\"owner\" may not stop_run: the freeze");

    std::fs::write(&file, format!("{BUILT_IN}{}", freeze.replace("stop_run", "stop_rum"))).unwrap();
    let mut serve = deployment.belay("belay_authority");
    let output = Process::spawn(serve.args(["serve", "authority"]).env("BELAY_LISTEN", "127.0.0.1:0")).output().await;
    output.exited(1).said_only(&["policy.cedar", &format!("line {}:", BUILT_IN.lines().count() + 1), "stop_rum"]);
}
