//! `deploy/`: the Helm chart against a real API server, and the Compose file.
//!
//! No controller, kubelet or container engine runs. The tests play those parts, with what was rendered and nothing else.

mod accounts;
mod compose;
mod container;
mod database;
mod kubelet;
mod release;
mod values;

use std::collections::BTreeSet;
use std::fs;

use belay_api::Reason;
use belay_api::provider::Proof;
use belay_api::recovery::{SaveState, TaskStatus};
use futures::future::join_all;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod, Secret};
use kube::ResourceExt;
use kube::api::ListParams;
use serde_json::json;

use self::kubelet::NODE;
use self::release::{NAMESPACE, Release, SANDBOXES};
use crate::support::deciding::scenarios;
use crate::support::eventually;
use crate::support::machine::belay;
use crate::support::platform::{Platform, facts, refused, run_id, save, status, tree};
use crate::support::process::Process;

const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy");

#[tokio::test]
async fn the_chart_installs_runs_an_agent_and_upgrades() {
    scenarios!(Release::install().await;
        the_example_pod_is_kept_proven_stopped_and_saved,
        each_service_gets_only_its_own_secrets,
        accounts::no_account_can_do_more_than_its_list,
        values::the_api_server_takes_the_other_examples,
        an_upgrade_stops_at_a_failed_migration_and_then_replaces_only_what_changed,
        a_session_of_the_console_outlasts_an_upgrade,
        the_fence_job_voids_the_tokens_and_the_renewal_job_replaces_them,
        services_outlive_their_first_tokens,
        bootstraps_that_race_share_one_secret,
        uninstalling_keeps_the_secrets_and_the_sandboxes,
    );
}

async fn the_example_pod_is_kept_proven_stopped_and_saved(release: &mut Release) {
    let (platform, cluster, kubelet) = (release.platform().await, &release.cluster, &release.kubelet);
    let workspace = platform.stored("site").await;
    platform.put("t", facts(&workspace)).await;
    let started = platform.start("t").await;

    let (name, claim) = (format!("run-{}", run_id(&started)), format!("belay-{}", run_id(&started)));
    let blanks = [
        ("${RUN}", run_id(&started)),
        ("${TASK}", "t"),
        ("${RUN_TOKEN}", &started.run_token),
        ("${HOLD_TOKEN}", &started.hold_token),
        ("${BELAY_IMAGE}", "belay"),
        ("${AGENT_IMAGE}", "agent"),
        ("${RECOVERY_ADDRESS}", &release.address("recovery")),
        ("${WORKSPACE_ADDRESS}", &release.address("workspace")),
        ("[my-agent]", "[sh, -c, 'printf hello > page; echo written; read _']"),
    ];
    let example = fs::read_to_string(format!("{DEPLOY}/kubernetes/sandbox.yaml")).unwrap();
    let objects = blanks.iter().fold(example, |text, (blank, value)| text.replace(blank, value));
    let binding = json!({"apiVersion": "v1", "kind": "Binding", "metadata": {"name": name}, "target": {"name": NODE}});
    for objects in [objects, binding.to_string()] {
        cluster.kubectl(&["create", "--namespace", SANDBOXES, "--filename=-"], &objects).await.exited(0);
    }
    let (pods, claims) = (kubelet.api::<Pod>(SANDBOXES), kubelet.api::<PersistentVolumeClaim>(SANDBOXES));
    let pod = pods.get(&name).await.unwrap();
    let mut agent = kubelet.start(&pod).await;
    agent.prints("written").await;
    assert_eq!(pods.get(&name).await.unwrap().finalizers(), ["belay.dev/stop-proof"]);
    assert_eq!(claims.get(&claim).await.unwrap().finalizers(), ["belay.dev/save"]);
    accounts::not_even_an_administrator_can_let_go_of(release, &name, &claim).await;

    agent.release().await;
    agent.output().await.exited(0);
    kubelet.report_success(&pod).await;
    let (savers, mut saver) = (ListParams::default().labels("belay.dev/saver"), None);
    eventually("a saver", async || {
        saver = pods.list(&savers).await.unwrap().items.pop();
        saver.is_some()
    })
    .await;
    kubelet.start(&saver.unwrap()).await.output().await.exited(0);

    let task = platform.until("t", |task| status(task) == TaskStatus::Done).await;
    assert_eq!((save(&task).state(), save(&task).proof()), (SaveState::Complete, Proof::PodTerminated));
    assert_eq!(platform.exported(&workspace, &save(&task).snapshot_id).await, tree(&[("page", "hello")]));
    assert!(release.bucket.names("").await.iter().any(|name| name != "marks"), "the files are in the bucket");
    eventually("the clean-up", async || {
        pods.get_opt(&name).await.unwrap().is_none() && claims.get_opt(&claim).await.unwrap().is_none()
    })
    .await;
}

async fn each_service_gets_only_its_own_secrets(release: &mut Release) {
    let secrets = release.kubelet.api::<Secret>(NAMESPACE).list(&ListParams::default()).await.unwrap();
    let own = [
        ("authority", vec!["belay-database/authority", "belay-signing-secret/secret"]),
        ("recovery", vec!["belay-database/recovery", "belay-recovery-token/token"]),
        ("console", vec!["belay-session-secret/secret"]),
        (
            "workspace",
            vec![
                "belay-bucket/AWS_ACCESS_KEY_ID",
                "belay-bucket/AWS_SECRET_ACCESS_KEY",
                "belay-database/workspace",
                "belay-workspace-token/token",
            ],
        ),
    ];
    for (service, own) in own {
        let within_reach = release.kubelet.contents(&release.replicas[service].pod).await;
        let mut found = BTreeSet::new();
        for secret in secrets.iter().filter(|secret| secret.name_any() != "belay-tls") {
            let has = secret.data.iter().flatten().filter(|(_, value)| within_reach.contains(&value.0));
            found.extend(has.map(|(key, _)| format!("{}/{key}", secret.name_any())));
        }
        assert_eq!(Vec::from_iter(found), own, "{service}");
    }
}

async fn an_upgrade_stops_at_a_failed_migration_and_then_replaces_only_what_changed(release: &mut Release) {
    let platform = release.platform().await;
    platform.put("long", facts("")).await;
    let started = platform.start("long").await;
    let (secret, token) = (release.secret("signing-secret").await, release.secret("recovery-token").await);

    let change = "recovery.settings.recovery.save_slots=4";
    let (helm, mut jobs) = release.helm("upgrade", &[change, "database.adminUser=stranger"]).await;
    helm.exited(1).said("belay-migrate");
    jobs.remove("belay-migrate").unwrap().exited(1).said("stranger");
    assert!(jobs.is_empty(), "{jobs:?}");
    assert_eq!(release.roll_out().await, [""; 0]);

    let password = json!({"stringData": {"recovery": "it's-a-n3w:p@ss/word\\\n"}}).to_string();
    let patch = ["patch", "secret", "belay-database", "--namespace", NAMESPACE, "--patch", &password];
    release.cluster.kubectl(&patch, "").await.exited(0);
    let (helm, jobs) = release.helm("upgrade", &[change]).await;
    helm.exited(0);
    assert_eq!(Vec::from_iter(jobs.keys()), ["belay-bootstrap", "belay-migrate"]);
    assert_eq!(release.roll_out().await, ["recovery"]);
    assert!(!release.database.admits("belay_recovery", "recovery-password").await);

    assert_eq!((release.secret("signing-secret").await, release.secret("recovery-token").await), (secret, token));
    assert!(!release.platform().await.heartbeat(&started).await.unwrap(), "the run goes on");
}

async fn a_session_of_the_console_outlasts_an_upgrade(release: &mut Release) {
    let mut visit = release.visit();
    assert_eq!(visit.offer(&release.secret("owner-token").await, "/sign-in").await.location(), "/");
    visit.get("/tasks").await.says(200, "/task?id=long");

    let changes = ["recovery.settings.recovery.save_slots=4", "console.resources.requests.cpu=20m"];
    release.helm("upgrade", &changes).await.0.exited(0);
    assert_eq!(release.roll_out().await, ["console"]);
    visit.get("/workspaces").await.says(200, "site");
}

async fn the_fence_job_voids_the_tokens_and_the_renewal_job_replaces_them(release: &mut Release) {
    let before = release.platform().await;
    release.stop().await;
    release.run_cron_job("belay-fence").await.exited(0);
    release.run_cron_job("belay-renew").await.exited(0);
    assert_eq!(release.roll_out().await.len(), 4);
    let after = release.platform().await;
    after.get("t").await;
    assert_eq!(refused(Platform { token: before.token, ..after }.try_get("t").await), Reason::Unauthenticated);
}

async fn services_outlive_their_first_tokens(release: &mut Release) {
    let before = release.platform().await;
    release.database.steer_authority("201 days").await;
    release.run_cron_job("belay-renew").await.exited(0);
    for replica in release.replicas.values() {
        release.kubelet.write_volumes(&replica.pod).await;
    }
    before.get("t").await;

    release.database.steer_authority("401 days").await;
    let after = release.platform().await;
    eventually("the first tokens to expire", async || before.try_get("t").await.is_err()).await;
    eventually("the new ones to be taken up", async || after.try_get("t").await.is_ok()).await;
    let workspace = after.get("t").await.facts.unwrap().workspace_id;
    eventually("by both services", async || after.get_workspace(&workspace).await.is_ok()).await;
}

async fn bootstraps_that_race_share_one_secret(release: &mut Release) {
    let url = release.database.url("belay_authority", "authority-password");
    let bootstrap = |prefix, kubeconfig| {
        let mut command = belay();
        command.args(["bootstrap", "--json", "--company=acme", "--kubernetes-secrets", prefix, "--kubeconfig"]);
        Process::spawn(command.arg(kubeconfig).env("BELAY_DATABASE__URL", &url)).output()
    };
    let renewer = release.cluster.kubeconfig_for(NAMESPACE, "belay-renew").await;
    bootstrap("other", &renewer).await.exited(1).said_only(&["other-signing-secret", "namespace belay", "forbidden"]);
    bootstrap("Not/A/Name", &renewer).await.exited(2).said_only(&["--kubernetes-secrets", "lower-case"]);

    for racer in join_all([(); 3].map(|()| bootstrap("other", &release.cluster.kubeconfig))).await {
        assert_eq!(racer.exited(0).json()["tokens"][0]["secret"], "other-owner-token");
    }
    let secrets = sqlx::query_scalar("SELECT count(DISTINCT secret_id) FROM belay_authority.signing_keys");
    assert_eq!(secrets.fetch_one(&release.database.pool).await.ok(), Some(2_i64), "the release's, and one more");
}

async fn uninstalling_keeps_the_secrets_and_the_sandboxes(release: &mut Release) {
    let secret = release.secret("signing-secret").await;
    let mut helm = release.cluster.client("helm");
    Process::spawn(helm.args(["uninstall", "belay", "--namespace", NAMESPACE])).output().await.exited(0);
    assert_eq!(release.secret("signing-secret").await, secret);
    let namespace = release.cluster.kubectl(&["get", "namespace", SANDBOXES, "--output=json"], "").await;
    assert_eq!(namespace.exited(0).json()["status"]["phase"], "Active");
}
