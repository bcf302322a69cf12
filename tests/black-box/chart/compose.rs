//! The Compose file, as the real Compose renders it, and the passwords that `belay migrate` sets.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use belay_api::recovery::{NextStep, TaskStatus};
use belay_client::{Connection, Token};
use serde_json::Value;

use super::DEPLOY;
use super::container::{Container, Mount, USER, passes, terminate};
use super::database::Database;
use crate::support::machine::belay;
use crate::support::platform::{Platform, facts, result, status};
use crate::support::process::Process;
use crate::support::tools::{Port, tool};

const SERVICES: [&str; 4] = ["authority", "workspace", "recovery", "console"];

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is no text")).into()
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// One service of the file. All containers share one address here, so each of `moves` replaces a part of its variables.
fn container(file: &Value, name: &str, moves: &[(String, String)], home: &Path) -> Container {
    let service = &file["services"][name];
    let moved = |value| moves.iter().fold(text(value), |value, (from, to)| value.replace(from, to));
    let variables = service["environment"].as_object().unwrap().iter().map(|(key, value)| (key.clone(), moved(value)));
    let directory = |name: &str| {
        fs::create_dir_all(home.join(name)).unwrap();
        home.join(name)
    };
    let secrets = items(&service["secrets"]).iter().map(|secret| {
        let source = text(&file["secrets"][text(&secret["source"])]["file"]).into();
        Mount { source, target: text(&secret["target"]), read_only: true }
    });
    let volumes = items(&service["volumes"]).iter().map(|volume| Mount {
        source: directory(&text(&volume["source"])).join(volume["volume"]["subpath"].as_str().unwrap_or_default()),
        target: text(&volume["target"]),
        read_only: volume["read_only"] == true,
    });
    let scratch = items(&service["tmpfs"]).iter();
    let scratch = scratch.map(|target| Mount { source: directory(name), target: text(target), read_only: false });
    Container {
        command: None,
        arguments: items(&service["command"]).iter().map(text).collect(),
        variables: variables.collect(),
        mounts: secrets.chain(volumes).chain(scratch).collect(),
        user: USER,
    }
}

fn write_passwords(directory: &Path) {
    fs::create_dir(directory).unwrap();
    for name in ["postgres", "authority", "workspace", "recovery"] {
        fs::write(directory.join(name), format!("{name}-password\n")).unwrap();
    }
}

#[tokio::test]
async fn the_compose_file_brings_up_services_that_see_a_run_through() {
    let (home, database) = (tempfile::tempdir().unwrap(), Database::start("postgres", "postgres-password").await);
    let home = home.path();
    fs::copy(format!("{DEPLOY}/compose.yaml"), home.join("compose.yaml")).unwrap();
    write_passwords(&home.join("secrets"));
    fs::write(home.join("secrets/console"), format!("{}\n", "5e".repeat(24))).unwrap();
    let rendered = Process::spawn(tool("docker-compose", home).args(["config", "--format=json"])).output().await;
    let file = rendered.exited(0).json();
    let hosts: Vec<_> = file["services"].as_object().unwrap().keys().cloned().collect();

    let ports = BTreeMap::from(SERVICES.map(|service| (service, Port::reserve())));
    let mut moves = vec![("0.0.0.0".into(), "127.0.0.1".into()), (":5432/".into(), format!(":{}/", database.port))];
    for (service, port) in &ports {
        let own = &file["services"][service];
        assert_eq!(own["ports"][0]["host_ip"], "127.0.0.1", "there is no TLS");
        assert_eq!(own["environment"]["BELAY_ALLOW_CLEARTEXT"], "true", "or it would not listen on 0.0.0.0");
        moves.push((format!(":{}", own["ports"][0]["target"]), format!(":{port}")));
    }
    for job in ["migrate", "bootstrap"] {
        container(&file, job, &moves, home).start(&hosts, home).output().await.exited(0);
    }
    let mut running = Vec::new();
    for service in SERVICES {
        let telemetry = Port::reserve();
        let moves = [&moves[..], &[(":9464".into(), format!(":{telemetry}"))]].concat();
        let process = container(&file, service, &moves, home).start(&hosts, home);
        passes(&process, &telemetry, "/readyz").await;
        running.push((process, telemetry));
    }

    let connect = |service| Connection::new(&format!("http://127.0.0.1:{}", ports[service]).parse().unwrap(), None);
    let [recovery, workspace] = ["recovery", "workspace"].map(|service| connect(service).unwrap());
    let platform = Platform { recovery, workspace, token: Token::read(&home.join("keys/platform.token")).unwrap() };
    platform.put("t", facts(&platform.stored("site").await)).await;
    let started = platform.start("t").await;
    platform.finish(&started, result(NextStep::Done)).await;
    platform.until("t", |task| status(task) == TaskStatus::Done).await;
    while let Some((process, _)) = running.pop() {
        terminate(process).await;
    }
}

#[tokio::test]
async fn migrate_sets_passwords_without_sending_them_and_a_bad_file_changes_nothing() {
    let (home, database) = (tempfile::tempdir().unwrap(), Database::start("keeper", "keeper-password").await);
    let passwords = home.path().join("passwords");
    write_passwords(&passwords);
    let migrate = || {
        let mut command = belay();
        command.args(["migrate", "--passwords-dir"]).arg(&passwords);
        Process::spawn(command.env("BELAY_DATABASE__URL", database.url("keeper", "keeper-password"))).output()
    };
    let verifiers = async || -> Vec<String> {
        let select =
            sqlx::query_scalar(r"SELECT rolpassword FROM pg_authid WHERE rolname LIKE 'belay\_%' ORDER BY oid");
        select.fetch_all(&database.pool).await.unwrap()
    };

    for bad in ["\n", "two\nlines", "two words", "pässword"] {
        fs::write(passwords.join("workspace"), bad).unwrap();
        migrate().await.exited(2).said_only(&["passwords/workspace", "one password"]);
    }
    fs::remove_file(passwords.join("workspace")).unwrap();
    migrate().await.exited(2).said_only(&["cannot read", "passwords/workspace"]);
    assert_eq!(verifiers().await, [""; 0]);

    fs::write(passwords.join("workspace"), "workspace-password").unwrap();
    sqlx::raw_sql("ALTER ROLE keeper SET log_statement = 'all'").execute(&database.pool).await.unwrap();
    let (first, second) = tokio::join!(migrate(), migrate());
    drop((first.exited(0), second.exited(0)));
    assert!(database.admits("belay_workspace", "workspace-password").await);
    assert!(!database.admits("belay_workspace", "recovery-password").await);
    let log = fs::read_to_string(database.server.log_path()).unwrap();
    assert!(log.contains("ALTER ROLE belay_workspace PASSWORD") && !log.contains("workspace-password"));

    let before = verifiers().await;
    migrate().await.exited(0);
    assert_eq!(verifiers().await, before, "a pooler may have a copy of them");
}
