//! The console's inbox and task pages, in a company of 100,000 tasks with 5,000 open actions.
//!
//! The services and the console are separate processes on loopback. One task of each sort is made through the API, and
//! the rest are copies of its rows. Of every 20 tasks one has an open action, one waits on that, and the rest are done.
//! They have 200 agents, a third have a parent, and some are private to the owner.

#[allow(dead_code)]
#[path = "../black-box/support/mod.rs"]
mod support;
mod times;

use std::time::Instant;

use belay_api::authority::Role;
use belay_api::recovery::*;
use belay_client::Token;
use sqlx::AssertSqlSafe;

use self::support::deciding::{PATIENT, blocked_by, plain, seconds};
use self::support::deployment::Deployment;
use self::support::platform::{failure, result};
use self::support::process::Process;
use self::support::saves::Scene;
use self::times::report;

const SETTINGS: &str = "save_attempts = 1\ncontinuation_delay = '10h'\n[limits]\ncalls_per_second = 1000000\n";
const WARM_UP: usize = 10;
/// How many originals have an open action.
const STUCK: usize = 8;

/// The original of the nth task.
const ORIGINAL: &str = "CASE WHEN n % 20 = 0 THEN 'stuck-' || n / 20 % 8 WHEN n % 20 = 1 THEN 'waiting'
                             WHEN n % 20 < 5 THEN 'recovered' ELSE 'done' END";
const TASK: &str = "'id', 'task-' || n, 'title', 'Mend module ' || n, 'agent_id', 'agent-' || n % 199,
    'parent_id', CASE WHEN n % 3 = 0 AND n % 100 > 2 THEN 'task-' || n / 100 * 100 + 2 END,
    'private', n % 70 = 69 OR n % 1300 = 0 OR n % 5000 = 102, 'responsible_person', 'owner',
    'blocker_ids', CASE WHEN n % 20 = 1 THEN ARRAY['task-' || n - 1] ELSE '{}' END";
const CONTINUATION: &str = "'task_id', 'task-' || n, 'agent_id', 'agent-' || n % 199,
    'wait_key', CASE t.wait_reason WHEN 'blocker' THEN 'task-' || n - 1 ELSE t.wait_key END";
const OF_TASK: &str = "'task_id', 'task-' || n";

/// Each table, its rows' task, the UUIDs that each copy has of its own, and what else differs in the nth.
const TABLES: [(&str, &str, &[&str], &str); 5] = [
    ("tasks", "t.id", &["position", "latest_run_id", "workspace_id"], TASK),
    ("continuations", "t.task_id", &["id", "source_run_id"], CONTINUATION),
    ("runs", "t.task_id", &["id", "continuation_id", "workspace_id"], OF_TASK),
    ("saves", "(SELECT task_id FROM belay_recovery.runs WHERE id = t.run_id)", &["run_id"], OF_TASK),
    ("actions", "t.task_id", &["id", "run_id"], OF_TASK),
];

async fn make_originals(scene: &mut Scene) {
    let retrying =
        |continuations, delay| TaskFacts { retry_policy: Some(RetryPolicy { continuations, delay }), ..plain() };
    let runs = [
        ("stuck-0", plain(), failure(Ending::Configuration)),
        ("stuck-1", plain(), failure(Ending::WorkspaceValidation)),
        ("stuck-2", plain(), failure(Ending::UnknownOutcome)),
        ("stuck-3", retrying(Some(0), None), failure(Ending::Transient)),
        ("stuck-4", plain(), failure(Ending::Transient)),
        ("stuck-5", plain(), result(NextStep::Unspecified)),
        ("stuck-6", TaskFacts { provider_account: "main".into(), ..plain() }, failure(Ending::RateLimit)),
        ("recovered", retrying(None, seconds(0)), failure(Ending::Transient)),
        ("done", plain(), result(NextStep::Done)),
    ];
    scene.exhausted("stuck-7", result(NextStep::Done)).await;
    let platform = &scene.platform;
    for (task, facts, report) in runs {
        platform.put(task, facts).await;
        platform.finish(&platform.start(task).await, report).await;
    }
    platform.finish(&platform.start("recovered").await, result(NextStep::Done)).await;
    platform.put("waiting", blocked_by(&["stuck-0"])).await;
    platform.queue("waiting").await;
}

async fn copy_originals(deployment: &Deployment, tasks: usize) {
    let copies = TABLES.map(|(table, task, own, changes)| {
        let own = Vec::from_iter(own.iter().map(|id| format!("'{id}', md5(t.{id}::text || n)"))).join(", ");
        format!(
            "INSERT INTO belay_recovery.{table}
             WITH originals AS MATERIALIZED (SELECT t AS whole, {task} AS original, t.* FROM belay_recovery.{table} t)
             SELECT copy.* FROM generate_series(0, {tasks} - 1) AS n JOIN originals t ON original = {ORIGINAL},
               jsonb_populate_record(whole, jsonb_build_object({own}, {changes})) AS copy ORDER BY n"
        )
    });
    let events = format!(
        "WITH head AS (UPDATE belay_recovery.event_heads SET number = number + {tasks} RETURNING *)
         INSERT INTO belay_recovery.events (company_id, number, task_id, kind, actor, note, at)
         SELECT company_id, number - n, 'task-' || n, 'task_put', 'system', '', now()
         FROM head, generate_series(0, {tasks} - 1) AS n"
    );
    // Last, what autovacuum and the checkpointer would have done while all that grew.
    for statement in copies.into_iter().chain([events, "VACUUM ANALYZE".into(), "CHECKPOINT".into()]) {
        sqlx::raw_sql(AssertSqlSafe(statement)).execute(&deployment.database).await.unwrap();
    }
}

/// The console's process and its address.
async fn serve_console(deployment: &Deployment) -> (Process, String) {
    std::fs::write(deployment.path("console.secret"), belay_client::request_id()).unwrap();
    let mut command = deployment.serving("console", "127.0.0.1:0");
    command.env_remove("BELAY_TOKEN_FILE").env("BELAY_CONSOLE__SECRET_FILE", deployment.path("console.secret"));
    let process = Process::spawn(command.env("BELAY_PEERS__RECOVERY", deployment.address("recovery").to_string()));
    let address = process.prints("is listening on").await.rsplit(' ').next().unwrap().to_owned();
    (process, address)
}

async fn sign_in(console: &str, token: &str) -> reqwest::Client {
    let (client, page) =
        (reqwest::Client::builder().cookie_store(true).no_proxy().build().unwrap(), format!("{console}/sign-in"));
    let form = client.get(&page).send().await.unwrap().text().await.unwrap();
    let form_token = form.split(r#"name="form_token" value=""#).nth(1).and_then(|rest| rest.split('"').next()).unwrap();
    let entered = client.post(&page).form(&[("form_token", form_token), ("token", token)]).send().await.unwrap();
    assert_eq!((entered.status().as_u16(), entered.url().path()), (200, "/"));
    client
}

async fn measure(what: &str, calls: usize, mut call: impl AsyncFnMut(usize)) {
    let mut times = Vec::new();
    for number in 0..WARM_UP + calls {
        let sent = Instant::now();
        call(number).await;
        times.push(sent.elapsed());
    }
    report(what, times.split_off(WARM_UP));
}

/// Returns how many items the inbox has for this member.
async fn visit(deployment: &Deployment, console: &str, (who, token): (&str, &str), calls: usize) -> usize {
    let mut board = deployment.connect("recovery").board(&Token::new(token).unwrap());
    let as_the_page = GetInboxRequest { items_per_group: 3, ..Default::default() };
    let inbox = board.get_inbox(as_the_page.clone()).await.unwrap().into_inner();
    let groups = || inbox.for_people.iter().chain(&inbox.handled);
    assert_eq!((groups().count(), inbox.cut), (STUCK, false));
    let items: Vec<_> = groups().flat_map(|group| &group.items).filter(|item| !item.title.is_empty()).collect();

    let browser = sign_in(console, token).await;
    let page = async |path: &str| {
        let reply = browser.get(format!("{console}{path}")).send().await.unwrap();
        reply.error_for_status().unwrap().text().await.unwrap()
    };
    measure(&format!("the inbox page, for {who}"), calls, async |_| {
        let page = page("/").await;
        for group in &inbox.for_people {
            let shows = |item: &InboxItem| page.contains(&item.task_id) && page.contains(&item.title);
            assert!(group.items.iter().all(shows), "the page lacks items of {}", group.key);
        }
    })
    .await;
    measure(&format!("a stuck task's page, for {who}"), calls, async |number| {
        let item = items[number % items.len()];
        let page = page(&format!("/task?id={}", item.task_id)).await;
        assert!(page.contains(&item.title), "the page lacks the title of {}", item.task_id);
        assert!(page.contains("it broke") || item.action.as_ref().unwrap().evidence != "it broke");
    })
    .await;
    measure(&format!("GetInbox alone, for {who}"), calls, async |_| {
        let again = board.get_inbox(as_the_page.clone()).await.unwrap().into_inner();
        assert_eq!(again.for_people, inbox.for_people);
    })
    .await;
    groups().map(|group| group.item_count as usize).sum()
}

#[tokio::main]
async fn main() {
    // Only `cargo bench` passes this flag. Under `cargo test` a short round shows that the benchmark works.
    let (tasks, calls) = if std::env::args().any(|flag| flag == "--bench") { (100_000, 300) } else { (200, 2) };
    let mut scene = Scene::with(&format!("{PATIENT}{SETTINGS}")).await;
    make_originals(&mut scene).await;
    let deployment = &scene.deployment;
    copy_originals(deployment, tasks).await;
    let open = deployment.count("SELECT count(*) FROM belay_recovery.actions WHERE outcome IS NULL").await as usize;
    assert_eq!(open, tasks / 20 + STUCK);
    println!("{tasks} tasks, {open} open actions");

    let (_console, address) = serve_console(deployment).await;
    let admin = deployment.admin("owner");
    admin.put_member("viewer", Role::Viewer).await.unwrap();
    let (owner, (viewer, _)) =
        (deployment.token_text("acme", "owner"), admin.create_token("viewer", &[]).await.unwrap());
    assert_eq!(visit(deployment, &address, ("an owner", &owner), calls).await, open);
    assert!(visit(deployment, &address, ("a viewer", &viewer), calls).await < open, "some are private");

    let mut board = scene.owner.recovery.board(&scene.owner.token);
    measure("SuggestTasks", calls, async |_| {
        let suggested = board.suggest_tasks(SuggestTasksRequest { task_id: "tsak-123".into() }).await.unwrap();
        assert_eq!(suggested.get_ref().task_ids[0], "task-123");
    })
    .await;
    measure("GetOverview, with every action in its span", calls / 10 + 1, async |_| {
        let overview = board.get_overview(GetOverviewRequest::default()).await.unwrap().into_inner();
        assert!(overview.total.unwrap().opened as usize > open);
    })
    .await;
}
