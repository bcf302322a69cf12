//! The pages that read: each says the right things, users' text stays text, and what is hidden stays hidden.

mod html;
mod look;

use belay_api::recovery::{Ending, TaskFacts};

use self::html::Html;
use super::scene::*;
use super::site::{Site, Visit};
use crate::support::deciding::{plain, scenarios};
use crate::support::input::post;
use crate::support::platform::failure;

/// [`MARKUP`] as it must be read.
const SPELLED: &str = r"<img src=x onerror=alert(1)>\u{1b}[2J\u{202e}txt.exe";

struct Tour {
    scene: Scene,
    owner: Visit,
    viewer: Visit,
    _site: Site,
}

impl Tour {
    async fn start() -> Self {
        let scene = Scene::start().await;
        let site = Site::start(&scene.deployment).await;
        let owner = site.sign_in(&scene.token("owner").await).await;
        let viewer = site.sign_in(&scene.token("vera").await).await;
        Self { scene, owner, viewer, _site: site }
    }
}

fn at(path: &str, id: &str) -> String {
    let url = reqwest::Url::parse_with_params("http://console", [("id", id)]).unwrap();
    format!("{path}?{}", url.query().unwrap())
}

/// The `<main>` of a page that has this status.
async fn answered(visit: &Visit, path: &str, status: u16) -> Html {
    let reply = visit.get(path).await;
    assert_eq!(reply.status, status, "{path}: {}", reply.body);
    Html(reply.body).part("main")
}

async fn open(visit: &Visit, path: &str) -> Html {
    answered(visit, path, 200).await
}

async fn task(visit: &Visit, id: &str) -> Html {
    open(visit, &at("/task", id)).await
}

#[tokio::test]
async fn each_page_tells_its_reader_what_they_may_know() {
    scenarios!(
        Tour::start().await;
        the_inbox_parts_what_needs_a_person_from_what_belay_handles,
        a_task_says_what_it_waits_on_and_what_has_happened,
        an_attachment_shows_its_changes_and_downloads,
        a_workspace_names_its_holder_and_its_queue,
        gates_and_the_overview_say_how_things_stand,
        hostile_text_stays_text,
        a_viewer_sees_no_hidden_task_and_no_repair,
        a_bad_address_is_explained,
        // These change the scene, so they come last.
        long_lists_are_paged,
        pages_do_without_the_workspace_service,
    );
}

async fn the_inbox_parts_what_needs_a_person_from_what_belay_handles(tour: &mut Tour) {
    let inbox = open(&tour.owner, "/").await;
    inbox.part("verdict").says(&["things need a person.", "Belay is handling", "Its next step is in "]);
    let (people, handled) = (inbox.part("people"), inbox.part("handled"));
    people.says(&["Run failed", "2 tasks, holding up 2 more", "holds up 2 tasks", EXHAUSTED, "cargo test failed"]);
    people.says(&[ALSO_EXHAUSTED, "Cannot run as configured", MISCONFIGURED, "DEPLOY_KEY is not set"]);
    people.says(&["Effect may have happened", UNKNOWN_EFFECT, EFFECT]);
    people.says(&["Pause on project mobile", "1 task waiting", "until owner resumes it"]);
    people.lacks(&[HOLDER, RETRYING, PAUSED]);
    handled.says(&["Files not saved", HOLDER_TITLE, "holds up 2 tasks", "Tries again in ", "1 of 4 re-arms"]);
    handled.says(&[RETRYING, "Tries again in ", "1 of 2 continuations"]).lacks(&[EXHAUSTED, RUNNING]);

    handled.says(&["Outage on account llm-main", "Next probe in "]).lacks(&["translate-5"]);
    open(&tour.owner, &handled.link("Outage on")).await.says(&["Outage on account llm-main", "translate-5"]);
    assert_eq!(people.link("Add rate limits"), at("/task", EXHAUSTED));
}

async fn a_task_says_what_it_waits_on_and_what_has_happened(tour: &mut Tour) {
    let waiter = task(&tour.owner, WAITERS[0]).await;
    waiter.part("answer").says(&["Belay moves next, in ", "waits for its workspace, held by", HOLDER_TITLE]);
    waiter.part("chain").says(&["This task", HOLDER, "its files to be saved", "Belay"]);
    assert!(waiter.0.split_once('>').unwrap().0.contains(HOLDER), "the page must follow the holder");

    let holder = open(&tour.owner, &waiter.part("chain").link(HOLDER_TITLE)).await;
    holder.part("actions").says(&[
        "Files not saved",
        "tries again in ",
        "“Retry” tries now",
        "1 of 1 attempts",
        "1 of 4 re-arms",
    ]);
    holder.part("timeline").says(&["Due: ", "Save failed", "Save re-armed", "Save failed", "Run ended", "Run started"]);

    let last = task(&tour.owner, "api-421").await;
    last.part("chain").says(&["This task", "is blocked by", BLOCKED, "is blocked by", EXHAUSTED, "The board"]);
    let exhausted = task(&tour.owner, EXHAUSTED).await;
    exhausted.says(&["Retry", "This needs a person.", "3 of 214 tests limits::burst", "2 of 2 continuations"]);
    assert_eq!(exhausted.part("timeline").text().matches("Run ended: failed").count(), 3);
    open(&tour.owner, &exhausted.link("All runs")).await.says(&["attempt 3", "attempt 2", "attempt 1"]);
    open(&tour.owner, &exhausted.link("The whole trail")).await.says(&["Action raised", "Run started", "platform"]);

    let unknown = task(&tour.owner, UNKNOWN_EFFECT).await;
    unknown.part("effects").says(&["the refund is on its way unknown", "looking into it delivered"]);
    unknown.part("input").says(&["1 message waiting", "owner person", "Offer a voucher too.", "A person decides"]);
    task(&tour.owner, PAUSED).await.part("answer").says(&["This needs owner.", "Until the store has reviewed 3.1"]);
    assert!(!task(&tour.owner, SAVED).await.says(&["done", "Nothing is left to do."]).has("chain"));
}

async fn an_attachment_shows_its_changes_and_downloads(tour: &mut Tour) {
    let listed = task(&tour.viewer, ATTACHED).await.part("attachments");
    listed.says(&["The run's changes", "left out: .env", "deleted by the run: old.css"]);
    let changes = listed.link("Show the changes");
    let compared = open(&tour.owner, &changes).await;
    compared.says(&["left out: .env", "index.html changed", "-<p>Plans from $9</p>", "+<p>Plans from $12</p>"]);
    compared.says(&["pricing.css added"]).lacks(&[SECRET]);
    open(&tour.viewer, &changes).await.says(&["shown whole", "index.html added"]).lacks(&["$9", SECRET]);

    let download = tour.viewer.get(&listed.link("Download")).await;
    assert_eq!(download.headers["content-type"], "application/octet-stream");
    let id = tour.scene.owner.attachments(ATTACHED).await.remove(0).id;
    assert_eq!(download.headers["content-disposition"], format!("attachment; filename=\"attachment-{id}.tar\""));
    let mut archive = tar::Archive::new(&download.bytes[..]);
    let names: Vec<_> =
        archive.entries().unwrap().map(|it| it.unwrap().path().unwrap().display().to_string()).collect();
    assert_eq!(names, ["index.html", "pricing.css"]);
    answered(&tour.viewer, &listed.link("Download").replace(ATTACHED, SAVED), 404).await;
}

async fn a_workspace_names_its_holder_and_its_queue(tour: &mut Tour) {
    let list = open(&tour.owner, "/workspaces").await;
    list.says(&["billing held", "website free"]);
    for visit in [&tour.owner, &tour.viewer] {
        let billing = open(visit, &list.link("billing")).await;
        billing.part("holder").says(&[HOLDER_TITLE, "Belay saves a run's files", "in "]);
        billing.part("queue").says(&["2 tasks", WAITERS[0], WAITERS[1]]);
    }
    let website = open(&tour.owner, &list.link("website")).await;
    website.says(&["It is free", "As a run left it head 2 added"]);
    let compared = website.link("Show the changes");
    open(&tour.owner, &compared).await.says(&["index.html", "+<p>Plans from $"]);

    open(&tour.viewer, &list.link("website")).await.says(&["runtime:manage"]).lacks(&["website", "/snapshot"]);
    open(&tour.viewer, "/workspaces").await.says(&["runtime:manage"]).lacks(&["billing"]);
    answered(&tour.viewer, &compared, 404).await.lacks(&["Plans from"]);
}

async fn gates_and_the_overview_say_how_things_stand(tour: &mut Tour) {
    let gates = open(&tour.owner, "/gates").await;
    gates.says(&["Pause on project mobile needs a person", "Until the store has reviewed 3.1", "Resume"]);
    gates.says(&["Budget spent on agent writer opens by itself", "Opens in 5h"]);
    gates.says(&["Outage on account llm-main opens by itself", "Next probe in "]);

    let overview = open(&tour.owner, "/overview").await;
    overview.part("tiles").says(&["Unsettled holds now 1", HOLDER, "Live runs now 1"]);
    let hour = open(&tour.owner, &overview.link("1h")).await;
    hour.part("holding").says(&["15m", "−1h", "−15m", "now", "As a table"]).lacks(&["None in this span"]);
    assert_eq!(hour.part("holding-table").0.matches("<tr>").count(), 21);
}

async fn hostile_text_stays_text(tour: &mut Tour) {
    let page = task(&tour.owner, HOSTILE).await;
    page.says(&[HOSTILE, SPELLED]);
    for part in ["actions", "input", "timeline"] {
        page.part(part).says(&[SPELLED]);
    }
    let inbox = open(&tour.owner, "/").await;
    assert_eq!(inbox.link(SPELLED), at("/task", HOSTILE));
    let others = ["Show the changes", "All runs"].map(|words| page.link(words));
    for path in [&at("/task", HOSTILE), &others[0], &others[1], "/", "/tasks", "/gates"] {
        let whole = Html(tour.owner.get(path).await.body);
        whole.says(&[SPELLED]).lacks(&["<img", "<b>", "<script>", "\x1b", "\u{202e}"]);
    }
    answered(&tour.owner, &at("/task", MARKUP), 404).await.says(&[SPELLED]).lacks(&["<img", "\x1b", "\u{202e}"]);
    open(&tour.owner, "/gates?done=Call+this+number").await.lacks(&["Call this number"]);
    open(&tour.owner, &format!("{}&done=retried", at("/task", EXHAUSTED))).await.part("done").says(&["Retry"]);
}

async fn a_viewer_sees_no_hidden_task_and_no_repair(tour: &mut Tour) {
    let inbox = open(&tour.owner, "/").await;
    let group = inbox.link("Cannot run as configured");
    open(&tour.owner, &group).await.says(&["2 tasks", PRIVATE_TITLE]);
    open(&tour.viewer, &group).await.says(&["1 task"]);
    let tasks = [EXHAUSTED, HOLDER, UNKNOWN_EFFECT].map(|id| at("/task", id));
    for path in ["/", "/tasks", "/gates", &group, &tasks[0], &tasks[1], &tasks[2]] {
        open(&tour.viewer, path).await.lacks(&[PRIVATE, PRIVATE_TITLE, "/forms/"]);
    }
    for path in ["/task", "/task/runs", "/task/audit", "/task/input", "/task/effects", "/task/attachments"] {
        open(&tour.owner, &at(path, PRIVATE)).await;
        let hidden = answered(&tour.viewer, &at(path, PRIVATE), 404).await;
        assert_eq!(hidden.0.replace(PRIVATE, "hr-8"), answered(&tour.viewer, &at(path, "hr-8"), 404).await.0);
    }
    answered(&tour.owner, "/task?id=hr-8", 404).await.says(&["Did you mean", PRIVATE]);
}

async fn a_bad_address_is_explained(tour: &mut Tour) {
    let mistyped = answered(&tour.owner, "/task?id=biling-88", 404).await;
    assert_eq!(mistyped.says(&["Did you mean"]).link(HOLDER), at("/task", HOLDER));
    answered(&tour.owner, "/overview?span=1y", 400).await.says(&["1h, 6h, 24h, 7d, 30d"]);
    open(&tour.owner, "/group?key=gone").await.says(&["Nothing is left here"]);
    let bad = [
        "/task",
        "/task/effects",
        "/tasks?page=%00",
        "/group?key=x&skip=-1",
        "/workspace?id=x",
        "/snapshot?workspace=x&id=y&base=",
        "/attachment/download?task=web-204&id=%0D%0Ax",
        &at("/task", &"x".repeat(256)),
    ];
    for path in bad {
        answered(&tour.owner, path, 400).await.says(&["That request cannot be used"]);
    }
}

async fn long_lists_are_paged(tour: &mut Tour) {
    let Tour { scene, owner, .. } = &*tour;
    let misconfigure = async |number| {
        let id = format!("many-{number:02}");
        scene.platform.put(&id, TaskFacts { title: format!("Many, number {number:02}"), ..plain() }).await;
        scene.platform.finish(&scene.platform.start(&id).await, failure(Ending::Configuration)).await;
    };
    for number in 0..50 {
        misconfigure(number).await;
    }
    let count = |page: &Html| page.text().matches("Many, number").count();
    let first = open(owner, &open(owner, "/").await.link("Show 49 more")).await;
    let second = open(owner, &first.link("Next page")).await;
    first.says(&["1 to 50 of 52"]);
    second.says(&["number 48", "number 49", "51 to 52 of 52"]).lacks(&["Next page"]);
    assert_eq!((count(&first), count(&second)), (48, 2));

    let newest = open(owner, "/tasks").await;
    assert_eq!(count(&newest), 50);
    open(owner, &newest.link("Next page")).await.says(&[RUNNING, EXHAUSTED, "First page"]).lacks(&["many-"]);

    for number in 0..11 {
        post(&scene.owner, UNKNOWN_OUTCOME, &format!("remark {number}.")).await;
    }
    let input = task(owner, UNKNOWN_OUTCOME).await.part("input");
    input.says(&["11 messages waiting", "remark 10.", "remark 1."]).lacks(&["remark 0."]);
    open(owner, &input.link("All messages")).await.says(&["remark 10.", "remark 0."]);
}

async fn pages_do_without_the_workspace_service(tour: &mut Tour) {
    let workspace = at("/workspace", &tour.scene.workspace_of(HOLDER).await);
    let without = Site::spawn(Site::command(&tour.scene.deployment).env_remove("BELAY_PEERS__WORKSPACE")).await;
    let visit = without.sign_in(&tour.scene.token("owner").await).await;
    open(&visit, "/workspaces").await.says(&["no workspace service"]);
    open(&visit, &workspace).await.says(&[HOLDER_TITLE, "no workspace service"]);

    tour.scene.deployment.service("workspace").process.kill().await;
    let page = task(&tour.owner, HOLDER).await;
    page.says(&["Files not saved"]).part("attachments").says(&["This could not be read."]);
    open(&tour.owner, &workspace).await.says(&[HOLDER_TITLE, WAITERS[0], "Snapshots", "This could not be read."]);
}
