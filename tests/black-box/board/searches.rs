//! Finding actions by a filter and tasks by a mistyped id, and what the board's calls refuse.

use belay_api::Reason;
use belay_api::recovery::finish_run_request::Report;
use belay_api::recovery::*;
use tonic::Status;

use super::{move_to, try_inbox, try_overview, try_search, try_suggest};
use crate::support::deciding::*;
use crate::support::platform::refused;

pub async fn actions_are_filtered_and_paged(desk: &mut Desk) {
    move_to(desk, "searched").await;
    let tasks = [
        ("a", Ending::Configuration, "Clé ÉCHOUÉE", TaskFacts { project: "web".into(), ..plain() }),
        ("b", Ending::Transient, "disk 100% full", TaskFacts { project: "web".into(), ..of_agent("bot") }),
        ("c", Ending::Configuration, "no Disk", TaskFacts { provider_account: "main".into(), ..plain() }),
        ("d", Ending::UnknownOutcome, "DISK 1000", plain()),
    ];
    for (task, ending, text, facts) in tasks {
        let failure = RunFailure { ending: ending.into(), text: text.into(), ..Default::default() };
        desk.first_run(task, facts, Report::Failure(failure)).await;
    }
    let (any, text) =
        (ActionFilter::default, |text: &str| ActionFilter { evidence: text.into(), ..Default::default() });
    let cases = [
        (any(), "a b | c d"),
        (ActionFilter { kind: ActionKind::Configuration.into(), ..any() }, "a c"),
        (ActionFilter { cause: ActionCause::Failure.into(), ..any() }, "b"),
        (ActionFilter { owner: Owner::Board.into(), ..any() }, "a c | d"),
        (ActionFilter { project: "web".into(), ..any() }, "a b"),
        (ActionFilter { project: "web".into(), agent_id: "bot".into(), ..text("disk") }, "b"),
        (ActionFilter { provider_account: "main".into(), ..any() }, "c"),
        (text("dIsK"), "b c | d"),
        (text("CLÉ échouée"), "a"),
        (text("100%"), "b"),
        (text("' OR ''='\0"), ""),
    ];
    for (filter, expected) in cases {
        let pages = try_search(&desk.owner, filter.clone()).await.unwrap();
        assert_eq!(Vec::from_iter(pages.iter().map(|page| page.join(" "))).join(" | "), expected, "{filter:?}");
    }
}

pub async fn near_ids_are_suggested_among_thousands(desk: &mut Desk) {
    move_to(desk, "suggested").await;
    for task in ["fix-login", "fix-logout", "Deploy"] {
        desk.platform.put(task, plain()).await;
    }
    let copy = "INSERT INTO belay_recovery.tasks (company_id, id, position, version)
                SELECT company_id, 'TASK-' || n, md5(n::text)::uuid, 1
                FROM belay_recovery.tasks, generate_series(1, 3000) AS n WHERE id = 'Deploy'";
    sqlx::query(copy).execute(&desk.deployment.database).await.unwrap();
    let cases = [
        ("fix-lgoin", "fix-login"),
        ("gix-logout", "fix-logout"),
        ("deploy", "Deploy"),
        ("fix", "fix-login"),
        ("task-2718", "TASK-2718"),
        ("TSAK-2718", "TASK-2718"),
        ("TASK-2718 ", "TASK-2718"),
        ("2718", "TASK-2718"),
    ];
    for (typed, meant) in cases {
        let suggested = try_suggest(&desk.owner, typed).await.unwrap();
        assert!(
            suggested.first().is_some_and(|first| first == meant) && suggested.len() <= 5,
            "{typed}: {suggested:?}"
        );
    }
    for typed in ["Deploy", "nothing-like-it", "%"] {
        assert_eq!(try_suggest(&desk.owner, typed).await.unwrap(), [""; 0], "{typed}");
    }
}

#[track_caller]
fn names<T>(field: &str, reply: Result<T, Status>) {
    let message = reply.as_ref().err().map(|status| status.message().to_owned());
    assert_eq!(refused(reply), Reason::InvalidArgument);
    assert!(message.as_ref().is_some_and(|message| message.starts_with(field)), "{message:?}");
}

pub async fn bad_input_is_refused_by_name(desk: &mut Desk) {
    let (owner, any) = (&desk.owner, ActionFilter::default);
    names("skip_items", try_inbox(owner, GetInboxRequest { skip_items: 1, ..Default::default() }).await);
    for span in [i64::MIN, -1, 0, 3_599, 30 * 86_400 + 1, i64::MAX] {
        names("span", try_overview(owner, GetOverviewRequest { span: seconds(span), intervals: 0 }).await);
    }
    names("intervals", try_overview(owner, GetOverviewRequest { span: None, intervals: 201 }).await);
    let largest = try_overview(owner, GetOverviewRequest { span: seconds(30 * 86_400), intervals: 200 }).await;
    assert_eq!(largest.unwrap().intervals.len(), 200);
    for typed in ["", "a\0", &"a".repeat(256)] {
        names("task_id", try_suggest(owner, typed).await);
    }
    let filters = [
        ("filter.kind", ActionFilter { kind: 99, ..any() }),
        ("filter.cause", ActionFilter { cause: -1, ..any() }),
        ("filter.owner", ActionFilter { owner: 99, ..any() }),
        ("filter.evidence", ActionFilter { evidence: "a".repeat(1_001), ..any() }),
        ("filter.project", ActionFilter { project: "\0".into(), ..any() }),
    ];
    for (field, filter) in filters {
        names(field, try_search(owner, filter).await);
    }
}
