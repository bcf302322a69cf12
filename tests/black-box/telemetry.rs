//! Metrics and logs, as a scraper and a collector get them.

mod monitoring;

use std::time::{Duration, Instant};

use belay_api::Reason;
use belay_api::authority::WhoAmIRequest;
use belay_api::recovery::*;
use belay_client::request_id;
use rustix::process::Signal;
use serde_json::Value;
use tonic::codegen::http::uri::PathAndQuery;
use tonic::transport::Channel;

use crate::support::collector::Collector;
use crate::support::deciding::{plain, scenarios};
use crate::support::in_time;
use crate::support::platform::{failure, refused, result};
use crate::support::probes::{Probes, Replica};
use crate::support::saves::{ONE_ATTEMPT, Scene};

const SETTINGS: &str = "[telemetry]\nlisten = '127.0.0.1:0'\nformat = 'json'\n";
/// Longer than the pause between two censuses, and than that between two pings.
const SILENCE: Duration = Duration::from_secs(4);

async fn probes(scene: &mut Scene, service: &str) -> Probes {
    Probes::of(&scene.deployment.service(service).process).await
}

async fn sql(scene: &Scene, statement: &'static str) {
    sqlx::raw_sql(statement).execute(&scene.deployment.database).await.unwrap();
}

#[tokio::test]
async fn what_a_deployment_shows_of_itself() {
    scenarios!(Scene::with(&format!("{SETTINGS}{ONE_ATTEMPT}")).await;
        a_save_is_measured,
        scrapes_and_probes_of_an_idle_stack_run_no_sql,
        calls_are_counted_by_method_and_code,
        a_deadline_is_seen_to_pass_with_no_commit,
        gauges_follow_another_replicas_commits,
        each_line_of_the_log_is_json_with_its_trace,
        monitoring::every_metric_that_is_named_is_exported,
        metrics_reach_a_collector,
        a_collector_that_hangs_delays_nothing,
    );
}

async fn a_save_is_measured(scene: &mut Scene) {
    scene.working("measured").await.finish(result(NextStep::Done)).await;
    scene.saved("measured").await;
    let workspace = probes(scene, "workspace").await;
    workspace.until("belay_save_duration_seconds_sum", |seconds| seconds > 0.0).await;
    let saves = workspace.value("belay_save_duration_seconds_count", &[r#"goal="save""#, r#"outcome="saved""#]);
    assert_eq!(saves.await, Some(1.0));
    assert_eq!(workspace.value("belay_save_bytes_total", &[r#"kind="files""#]).await, Some("measured".len() as f64));
    assert!(workspace.value("belay_save_bytes_total", &[r#"kind="stored""#]).await > Some(0.0));
}

async fn scrapes_and_probes_of_an_idle_stack_run_no_sql(scene: &mut Scene) {
    let all = [probes(scene, "authority").await, probes(scene, "workspace").await, probes(scene, "recovery").await];
    sql(scene, "ALTER SYSTEM SET log_statement = 'all'").await;
    sql(scene, "SELECT pg_reload_conf()").await;
    let log = || std::fs::read_to_string(scene.deployment.postgres().log_path()).unwrap();
    sql(scene, "NOTIFY belay_recovery").await;

    let (mut seen, mut since, mut looks) = (log(), Instant::now(), tokio::time::interval(SILENCE / 8));
    in_time("silence", async {
        while since.elapsed() < SILENCE {
            looks.tick().await;
            for probes in &all {
                assert!(probes.scrape().await.contains("belay_ready") && probes.get("/readyz").await.0 == 200);
            }
            if log() != seen {
                (seen, since) = (log(), Instant::now());
            }
        }
    })
    .await;
    assert!(seen.contains("AS unknown_effects"), "the log would not have shown a census:\n{seen}");
    sql(scene, "ALTER SYSTEM RESET log_statement").await;
    sql(scene, "SELECT pg_reload_conf()").await;
}

async fn calls_are_counted_by_method_and_code(scene: &mut Scene) {
    assert_eq!(refused(scene.platform.stop("absent").await), Reason::NotFound);
    let channel = Channel::from_shared(scene.deployment.address("recovery").to_string()).unwrap().connect_lazy();
    let mut client = tonic::client::Grpc::new(channel);
    for path in ["/minted.Service/Minted", "/belay.recovery.v1.RecoveryService/Minted"] {
        client.ready().await.unwrap();
        let codec = tonic_prost::ProstCodec::<(), ()>::default();
        client.unary(tonic::Request::new(()), PathAndQuery::from_static(path), codec).await.unwrap_err();
    }
    let recovery = probes(scene, "recovery").await;
    let calls = async |labels| recovery.value("belay_call_duration_seconds_count", labels).await;
    assert_eq!(
        calls(&[r#"method="belay.recovery.v1.RecoveryService/StopRun""#, r#"code="NotFound""#]).await,
        Some(1.0)
    );
    assert_eq!(calls(&["/FinishRun", r#"code="Ok""#, r#"service_name="belay-recovery""#]).await, Some(1.0));
    assert_eq!(calls(&[r#"method="other""#]).await, Some(2.0));
    assert!(!recovery.scrape().await.contains("Minted"));
}

async fn a_deadline_is_seen_to_pass_with_no_commit(scene: &mut Scene) {
    let recovery = probes(scene, "recovery").await;
    scene.platform.put("stuck", plain()).await;
    // The worker skips a locked task. The deadline lies past the census that its own wake-up causes.
    let mut lock = scene.deployment.database.begin().await.unwrap();
    sqlx::raw_sql("SELECT FROM belay_recovery.tasks WHERE id = 'stuck' FOR UPDATE").execute(&mut *lock).await.unwrap();
    let due = "INSERT INTO belay_recovery.agenda (company_id, task_id, lane, due_at)
               SELECT company_id, id, 1, belay_recovery.clock() + '4s' FROM belay_recovery.tasks WHERE id = 'stuck';
               NOTIFY belay_recovery";
    sql(scene, due).await;
    recovery.until("belay_oldest_overdue_deadline_seconds", |late| late > 0.0).await;
    assert_eq!(recovery.value("belay_missed_deadlines", &[]).await, Some(0.0));

    scene.deployment.steer(Duration::from_mins(2)).await;
    recovery.until("belay_missed_deadlines", |missed| missed == 1.0).await;
    assert!(recovery.value("belay_oldest_overdue_deadline_seconds", &[]).await > Some(120.0));
    lock.rollback().await.unwrap();
    recovery.until("belay_missed_deadlines", |missed| missed == 0.0).await;
}

async fn gauges_follow_another_replicas_commits(scene: &mut Scene) {
    let other = Replica::start(&mut scene.deployment.replica("recovery")).await;
    other.probes.until("belay_oldest_unsettled_hold_seconds", |age| age == 0.0).await;

    let held = scene.exhausted("held", result(NextStep::Done)).await;
    scene.owing("owing", failure(Ending::Configuration)).await;
    scene.platform.put("sender", plain()).await;
    scene.platform.start("sender").await;
    let description = Some(EffectDescription { kind: EffectKind::Command.into(), ..Default::default() });
    let (task_id, key) = ("sender".into(), "post".into());
    let begin = BeginEffectRequest { request_id: request_id(), task_id, key, description, ..Default::default() };
    scene.platform.recovery.effects(&scene.platform.token).begin_effect(begin).await.unwrap();
    other.probes.until("belay_live_runs", |runs| runs == 1.0).await;
    scene.deployment.advance(Duration::from_mins(10)).await;

    other.probes.until("belay_unknown_effects", |effects| effects == 1.0).await;
    let value = async |metric| other.probes.value(metric, &[]).await.unwrap();
    let actions =
        scene.owner.recovery().list_actions(ListActionsRequest::default()).await.unwrap().into_inner().actions;
    let for_the_board = actions.iter().filter(|action| action.owner() == Owner::Board).count();
    assert!(0 < for_the_board && for_the_board < actions.len());
    assert_eq!(value("belay_board_actions").await, for_the_board as f64);
    assert_eq!((value("belay_unsettled_holds").await, value("belay_owed_saves").await), (1.0, 1.0));
    for age in ["belay_oldest_unsettled_hold_seconds", "belay_oldest_board_action_seconds"] {
        assert!((600.0..800.0).contains(&value(age).await), "{age}");
    }
    let failed = probes(scene, "workspace").await;
    assert!(failed.value("belay_save_duration_seconds_count", &[r#"outcome="failed""#]).await >= Some(2.0));

    held.mend();
    scene.retry(&held).await;
    other.probes.until("belay_oldest_unsettled_hold_seconds", |age| age == 0.0).await;
}

async fn each_line_of_the_log_is_json_with_its_trace(scene: &mut Scene) {
    let trace = uuid::Uuid::new_v4().simple().to_string();
    let put =
        PutTaskRequest { request_id: request_id(), task_id: "t".into(), facts: Some(plain()), ..Default::default() };
    let mut put = tonic::Request::new(put);
    put.metadata_mut().insert("traceparent", format!("00-{trace}-00f067aa0ba902b7-01").parse().unwrap());
    sql(scene, "ALTER TABLE belay_recovery.receipts RENAME TO mislaid").await;
    let reason = refused(scene.platform.recovery().put_task(put).await);
    sql(scene, "ALTER TABLE belay_recovery.mislaid RENAME TO receipts").await;
    assert_eq!(reason, Reason::Internal);

    let process = &scene.deployment.service("recovery").process;
    let line: Value = serde_json::from_str(&process.says("a call failed").await).unwrap();
    assert_eq!([&line["trace_id"], &line["level"], &line["message"]], [&*trace, "ERROR", "a call failed"]);
    assert_eq!(line["otel.name"], "belay.recovery.v1.RecoveryService/PutTask");
    assert!(line["error"].as_str().unwrap().contains("receipts"));
    for line in
        scene.deployment.services.iter().flat_map(|it| it.process.log().lines().map(String::from).collect::<Vec<_>>())
    {
        let line: Value = serde_json::from_str(&line).unwrap_or_else(|_| panic!("not JSON: {line}"));
        line["time"].as_str().unwrap().parse::<belay_service::Time>().unwrap();
    }
}

async fn metrics_reach_a_collector(scene: &mut Scene) {
    let mut collector = Collector::start();
    let mut command = scene.deployment.replica("recovery");
    command.env("BELAY_TELEMETRY__OTLP_ENDPOINT", &collector.endpoint).env("OTEL_METRIC_EXPORT_INTERVAL", "100");
    let _replica = Replica::start(&mut command).await;
    for metric in ["belay.ready", "belay.oldest_unsettled_hold"] {
        collector.gets_metric(metric).await;
    }
}

async fn a_collector_that_hangs_delays_nothing(scene: &mut Scene) {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let mut command = scene.deployment.replica("authority");
    command.env("BELAY_TELEMETRY__OTLP_ENDPOINT", format!("http://{}", silent.local_addr().unwrap()));
    // Anything that waited for an export would outlast the test.
    command.env("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000").env("OTEL_METRIC_EXPORT_INTERVAL", "10");
    let mut replica = Replica::start(command.env("OTEL_BSP_SCHEDULE_DELAY", "10")).await;
    for _ in 0..5 {
        let mut authority = replica.connect().authority(&scene.platform.token);
        in_time("a call", authority.who_am_i(WhoAmIRequest {})).await.unwrap();
        assert_eq!(replica.probes.value("belay_ready", &[]).await, Some(1.0));
    }
    let signalled = Instant::now();
    replica.process.signal(Signal::TERM);
    replica.process.says("the collector did not take").await;
    assert_eq!(replica.process.exit().await, Some(0));
    assert!(signalled.elapsed() < Duration::from_secs(5), "it waited for as long as the exporters would");
}
