//! Bad input, a full inbox, and replies that must fit a gRPC message.

use belay_api::Reason;
use belay_api::authority::Role;
use belay_api::recovery::*;

use super::Office;
use crate::support::input::*;
use crate::support::platform::{facts, refused, result};

const LARGEST: usize = 256 * 1024;

#[tokio::test]
async fn bad_and_large_input_gets_a_defined_result() {
    let office = Office::open().await;
    bad_text_is_refused_and_a_nul_is_replaced(&office).await;
    a_repeated_request_stores_one_message(&office).await;
    a_full_inbox_still_admits_a_person_and_fits_each_reply(&office).await;
    many_messages_with_the_longest_names_fit_each_reply(&office).await;
}

async fn bad_text_is_refused_and_a_nul_is_replaced(office: &Office) {
    let (Office { deployment, platform, owner, .. }, task) = (office, "bad");
    let before = platform.put(task, facts("")).await;
    for text in [String::new(), "x".repeat(LARGEST + 1), "é".repeat(LARGEST / 2 + 1)] {
        assert_eq!(refused(send(owner, posting(task, &text)).await), Reason::InvalidArgument);
    }
    assert_eq!(refused(send(owner, posting("missing", "hello")).await), Reason::NotFound);
    assert_eq!(refused(pages(owner, "missing").await), Reason::NotFound);
    let viewer = deployment.member("viewer", Role::Viewer).await;
    assert_eq!(refused(send(&viewer, posting(task, "hello")).await), Reason::PermissionDenied);
    assert_eq!(platform.get(task).await, before);

    post(owner, task, "a\0b").await;
    assert_eq!(messages(&viewer, task).await[0].text, "a\u{fffd}b");
}

async fn a_repeated_request_stores_one_message(office: &Office) {
    let (Office { platform, owner, .. }, task) = (office, "repeated");
    platform.put(task, facts("")).await;
    let request = posting(task, "once");
    let first = send(owner, request.clone()).await.unwrap();
    owner.stop(task).await.unwrap();
    assert_eq!(send(owner, request.clone()).await.unwrap(), first);
    let changed = PostMessageRequest { text: "twice".into(), ..request };
    assert_eq!(refused(send(owner, changed).await), Reason::RequestIdReused);
    assert_eq!(waits(owner, task).await, [Ground::Stop], "a repeat is not newer than the Stop");
}

async fn a_full_inbox_still_admits_a_person_and_fits_each_reply(office: &Office) {
    let (Office { platform, owner, peer, .. }, task) = (office, "full");
    platform.put(task, facts("")).await;
    let texts: Vec<_> = ('a'..='x').map(|letter| letter.to_string().repeat(LARGEST)).collect();
    for round in texts.chunks(12) {
        for (author, share) in [(peer, &round[..8]), (owner, &round[8..])] {
            for text in share {
                post(author, task, text).await;
            }
            assert_eq!(refused(send(author, posting(task, "x")).await), Reason::InputFull);
        }
        let run = platform.start(task).await;
        assert!(given(&run) == round, "the run gets all 3 MiB, in order");
        platform.finish(&run, result(NextStep::Blocked)).await;
    }
    let pages = pages(owner, task).await.unwrap();
    assert!(pages.iter().flatten().map(|message| &message.text).eq(&texts), "the pages have each text whole");
}

async fn many_messages_with_the_longest_names_fit_each_reply(office: &Office) {
    let (Office { deployment, platform, owner, .. }, name) = (office, &"n".repeat(255));
    let bridge = connector(deployment).await;
    platform.put(name, facts("")).await;
    tie(&bridge, name).await;
    let open =
        Connection { allowed_senders: vec!["*".into()], allowed_repositories: vec!["*".into()], ..connection(name) };
    put_connection(&bridge, open).await.unwrap();
    let origin =
        Origin { conversation_id: name.clone(), sender: name.clone(), repository: name.clone(), ..Default::default() };
    let outside = |text: &str| PostMessageRequest { origin: Some(origin.clone()), ..posting(name, text) };
    send(&bridge, outside(&"x".repeat(2_300))).await.unwrap();
    // Posting as many would take a minute.
    let copy = "INSERT INTO belay_recovery.messages
                  SELECT copy.* FROM belay_recovery.messages m, generate_series(2, 900) n,
                    jsonb_populate_record(m, jsonb_build_object('id', gen_random_uuid(), 'number', n)) copy
                  WHERE length(m.task_id) = 255;
                UPDATE belay_recovery.tasks SET messages = 900 WHERE length(id) = 255";
    sqlx::raw_sql(copy).execute(&deployment.database).await.unwrap();
    assert_eq!(refused(send(&bridge, outside("x")).await), Reason::InputFull);
    for _ in 0..4 {
        post(owner, name, &"x".repeat(LARGEST)).await;
    }
    assert_eq!(messages(owner, name).await.len(), 904);

    let mut numbers = Vec::new();
    while platform.get(name).await.continuation.is_some() {
        let run = platform.start(name).await;
        numbers.extend(consumed(&run).messages.iter().map(|message| message.number));
        platform.finish(&run, result(NextStep::Done)).await;
    }
    assert!(numbers.into_iter().eq(1..=904), "what one reply cannot hold goes to the next run");
}
