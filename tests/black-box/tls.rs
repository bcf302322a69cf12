//! TLS, mutual TLS, and the certificates and tokens that are replaced while the services run.

mod names;
pub mod pki;
mod plain_http;

use std::fs;

use belay_api::Reason;
use belay_client::{Address, Connection, Tls, Token};
use rustix::process::Signal;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::version::{TLS12, TLS13};

use self::pki::{Authority, Mount, Pems, handshake, tcp};
use crate::support::deployment::Deployment;
use crate::support::machine::{Machine, belay};
use crate::support::platform::*;
use crate::support::process::Process;
use crate::support::{eventually, in_time};

const SERVICES: [&str; 3] = ["authority", "workspace", "recovery"];

/// `belay serve provider`, which serves as the others do and needs no database.
fn provider(machine: &Machine, settings: &str) -> Command {
    machine.write("belay.toml", settings);
    machine.write("token", "token");
    let mut command = machine.belay(&["serve", "provider", "--config", "belay.toml"]);
    command.env("BELAY_LISTEN", "127.0.0.1:0");
    command.env("BELAY_PROVIDER__DATA_DIR", machine.outside("data")).env("BELAY_PROVIDER__TOKEN_FILE", "token");
    command
}

async fn serve(machine: &Machine, settings: &str) -> (Process, Address) {
    let process = Process::spawn(&mut provider(machine, settings));
    let address = process.prints("is listening on").await.rsplit(' ').next().unwrap().parse().unwrap();
    (process, address)
}

/// Whether a new connection gets an answer. In TLS 1.3 a caller learns that it was refused only when it reads.
async fn admits(client: &TlsConnector, address: &Address) -> bool {
    let ask = async {
        let mut stream = handshake(client, address).await?;
        stream.write_all(b"GET / HTTP/1.1\r\nhost: belay\r\n\r\n").await?;
        stream.read_u8().await
    };
    in_time("an answer", ask).await.is_ok()
}

/// Whether a new connection is shown this certificate.
async fn shows(address: &Address, caller: &Pems, expected: &Pems) -> bool {
    let stream = in_time("a handshake", handshake(&caller.client(&TLS13, "h2"), address)).await.unwrap();
    stream.get_ref().1.peer_certificates().unwrap() == [expected.der()]
}

/// Whether Belay's own client gets through to a provider.
async fn reaches(address: &Address, tls: &Tls) -> bool {
    let mut provider = Connection::new(address, Some(tls)).unwrap().provider(&Token::new("wrong").unwrap());
    let probe = provider.probe(belay_api::provider::ProbeRequest::default());
    in_time("a probe", probe).await.unwrap_err().code() == tonic::Code::Unauthenticated
}

#[tokio::test]
async fn the_services_meet_over_mutual_tls_and_refuse_strangers() {
    let ours = Authority::new("ours");
    let mount = Mount::new(&ours.issue());
    let deployment = Deployment::with(&mount.settings(), Some(mount.tls())).await;
    let platform = deployment.platform();
    platform.put("t", facts(&platform.stored("site").await)).await;
    platform.start("t").await;

    let foreign = Mount::new(&Pems { ca: ours.pem(), ..Authority::new("theirs").issue() });
    let anonymous = Tls { ca_file: mount.path("ca.pem"), ..Tls::default() };
    for tls in [anonymous, foreign.tls()] {
        let recovery = Connection::new(deployment.address("recovery"), Some(&tls)).unwrap();
        assert_eq!(refused(Platform { recovery, ..platform.clone() }.try_get("t").await), Reason::Unavailable);
    }
    deployment.platform().try_get("t").await.unwrap();
}

#[tokio::test]
async fn running_services_serve_and_call_with_replaced_certificates_and_authority() {
    let (old, new) = (Authority::new("old"), Authority::new("new"));
    let mount = Mount::new(&old.issue());
    let mut deployment = Deployment::with(&mount.settings(), Some(mount.tls())).await;
    let early = deployment.platform();
    let workspace = early.stored("site").await;
    early.put("t", facts(&workspace)).await;

    let renewed = new.issue();
    mount.swap(&renewed);
    let outdated = Pems { ca: new.pem(), ..old.issue() }.client(&TLS13, "http/1.1");
    for address in SERVICES.map(|name| deployment.address(name)) {
        assert!(shows(address, &new.issue(), &renewed).await);
        assert!(admits(&new.issue().client(&TLS13, "http/1.1"), address).await);
        assert!(!admits(&outdated, address).await);
    }
    early.try_get("t").await.expect("open connections go on");

    // The other two must now connect again, to a peer that knows only the new authority.
    deployment.service("authority").process.kill().await;
    deployment.revive("authority").await;
    let owner = deployment.owner();
    eventually("recovery's call to authority", async || owner.try_get("t").await.is_ok()).await;
    eventually("workspace's call to authority", async || owner.get_workspace(&workspace).await.is_ok()).await;
}

#[tokio::test]
async fn a_caller_whose_authority_was_removed_cannot_resume_its_session() {
    let (machine, ours, leaving) = (Machine::new(), Authority::new("ours"), Authority::new("leaving"));
    let pems = ours.issue();
    let mount = Mount::new(&Pems { ca: ours.pem() + &leaving.pem(), ..pems.clone() });
    let (_process, address) = serve(&machine, &mount.settings()).await;
    let caller = Pems { ca: ours.pem(), ..leaving.issue() };
    let clients = [&TLS12, &TLS13].map(|version| caller.client(version, "http/1.1"));
    for client in &clients {
        assert!(admits(client, &address).await);
    }

    // A key that breaks at the same time does not hold the removal back.
    mount.swap(&Pems { key: String::new(), ..pems });
    for client in &clients {
        assert!(!admits(client, &address).await);
    }
    assert!(admits(&ours.issue().client(&TLS12, "http/1.1"), &address).await);
}

#[tokio::test]
async fn a_bad_file_keeps_the_last_good_one_and_is_reported_once() {
    let (machine, ours) = (Machine::new(), Authority::new("ours"));
    let (first, next) = (ours.issue(), ours.issue());
    let mount = Mount::new(&first);
    let (process, address) = serve(&machine, &mount.settings()).await;

    let damage = [
        ("certificate.pem", Some("garbage")),
        ("certificate.pem", Some(&next.certificate[..200])),
        ("certificate.pem", Some(&next.certificate[..])),
        ("key.pem", None),
        ("ca.pem", Some("")),
    ];
    for (name, text) in damage {
        mount.swap(&first);
        match text {
            Some(text) => fs::write(mount.path(name), text).unwrap(),
            None => fs::remove_file(mount.path("..data").join(name)).unwrap(),
        }
        assert!(shows(&address, &first, &first).await, "{name}: {text:?}");
        assert!(admits(&first.client(&TLS13, "http/1.1"), &address).await, "{name}: {text:?}");
    }

    let windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let ca = windows(&Authority::new("other").pem()) + &windows(&next.ca);
    mount.swap(&Pems { ca, certificate: windows(&next.certificate), key: windows(&next.key) });
    assert!(shows(&address, &first, &next).await);
    assert!(reaches(&address, &mount.tls()).await);

    process.signal(Signal::TERM);
    let log = process.output().await.exited(0).stderr;
    assert_eq!(log.matches("the last good version stays in use").count(), damage.len(), "{log}");
}

#[tokio::test]
async fn bad_files_stop_the_start() {
    let (machine, ours) = (Machine::new(), Authority::new("ours"));
    let good = ours.issue();
    let mount = Mount::new(&good);
    let refuses = async |settings: &str, parts: &[&str]| {
        let output = Process::spawn(&mut provider(&machine, settings)).output().await.exited(2).said_only(parts);
        assert_eq!(output.stdout, "");
    };
    let cases = [
        (Pems { ca: "garbage".into(), ..good.clone() }, ["ca.pem", "no certificate"]),
        (Pems { certificate: good.certificate[..200].into(), ..good.clone() }, ["certificate.pem", "cut short"]),
        (Pems { key: good.certificate.clone(), ..good.clone() }, ["key.pem", "no unencrypted private key"]),
        (Pems { key: good.key.replace('\n', " "), ..good.clone() }, ["key.pem", "damaged"]),
        (Pems { key: ours.issue().key, ..good.clone() }, ["key.pem", "not the key of"]),
    ];
    for (pems, parts) in cases {
        mount.swap(&pems);
        refuses(&mount.settings(), &parts).await;
    }
    mount.swap(&good);
    refuses(&mount.settings().replace("key.pem", "absent.pem"), &["absent.pem", "No such file"]).await;
    refuses(&mount.settings().replace("key.pem", "..data"), &["..data", "not a regular file"]).await;
    refuses(&mount.settings().replace("key_file", "# key_file"), &["certificate_file is set", "key_file"]).await;
    refuses("tls.ca_file = 'ca.pem'", &["certificate_file and key_file"]).await;
}

#[tokio::test]
async fn a_caller_checks_the_servers_authority_and_name() {
    let (machine, ours) = (Machine::new(), Authority::new("ours"));
    let mount = Mount::new(&ours.issue());
    let (_process, address) = serve(&machine, &mount.settings().replace("mutual = true", "")).await;
    let caller = Mount::new(&ours.issue());
    let anonymous = Tls { ca_file: caller.path("ca.pem"), ..Tls::default() };
    assert!(reaches(&address, &anonymous).await);

    mount.swap(&Authority::new("theirs").issue());
    assert!(!reaches(&address, &anonymous).await);
    mount.swap(&ours.issue_for("localhost"));
    assert!(!reaches(&address, &anonymous).await);
    assert!(reaches(&address.to_string().replace("127.0.0.1", "localhost").parse().unwrap(), &anonymous).await);
}

#[tokio::test]
async fn stalled_and_failed_handshakes_keep_nobody_out() {
    let (machine, pems) = (Machine::new(), Authority::new("ours").issue());
    let mount = Mount::new(&pems);
    let (process, address) = serve(&machine, &format!("telemetry.log = 'belay=debug'\n{}", mount.settings())).await;
    let client = pems.client(&TLS13, "http/1.1");

    let mut stalled = vec![tcp(&address).await];
    tcp(&address).await.write_all(b"GET / HTTP/1.1\r\n\r\n").await.unwrap();
    assert!(admits(&client, &address).await);
    assert_eq!(stalled[0].try_read(&mut [0]).unwrap_err().kind(), std::io::ErrorKind::WouldBlock);

    // More than the server takes at once.
    for _ in 0..300 {
        stalled.push(tcp(&address).await);
    }
    assert!(admits(&client, &address).await);
    process.says("it was slow while others waited").await;
    in_time("the handshake's time limit", stalled[300].read_u8()).await.unwrap_err();
}

#[tokio::test]
async fn a_service_refuses_to_listen_in_the_clear_beyond_loopback() {
    // The port is taken, so a bind that came first would fail with another message.
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    for (service, host) in [("recovery", "0.0.0.0"), ("authority", "[::]"), ("provider", "0.0.0.0")] {
        let listen = format!("{host}:{}", taken.local_addr().unwrap().port());
        let output = Process::spawn(belay().args(["serve", service]).env("BELAY_LISTEN", &listen)).output().await;
        output.exited(2).said_only(&[&listen, "tls.certificate_file", "allow_cleartext = true"]);
    }
}

#[tokio::test]
async fn a_running_service_follows_its_token_file() {
    let mut deployment = Deployment::start().await;
    let (platform, file) = (deployment.platform(), deployment.path("acme/recovery.token"));
    let good = deployment.token_text("acme", "recovery");
    let workspace = platform.stored("site").await;
    // Recovery asks the workspace service, with its own token, about a new task's workspace.
    let works = async || platform.try_put(&belay_client::request_id(), facts(&workspace)).await.is_ok();

    fs::write(&file, "").unwrap();
    let recovery = &deployment.service("recovery").process;
    eventually("the warning", async || {
        assert!(works().await);
        recovery.log().contains("it is empty")
    })
    .await;

    fs::write(&file, "not-a-token").unwrap();
    eventually("the wrong token to be used", async || !works().await).await;
    fs::write(&file, good).unwrap();
    eventually("the right token to be used", works).await;
}

#[tokio::test]
async fn the_commands_reach_a_deployment_over_mutual_tls() {
    let (machine, ours) = (Machine::new(), Authority::new("ours"));
    let (mount, own) = (Mount::new(&ours.issue()), Mount::new(&ours.issue()));
    let deployment = Deployment::with(&mount.settings(), Some(mount.tls())).await;
    let directory = deployment.path("roots");
    let run = async |files: &[(&str, &str)]| {
        let mut command = machine.belay(&["run", "--dir", directory.to_str().unwrap(), "--", "touch", "made"]);
        command.envs(files.iter().map(|(variable, name)| (variable, own.path(name))));
        Process::spawn(deployment.reach(&mut command)).output().await
    };
    let files =
        [("BELAY_CA_FILE", "ca.pem"), ("BELAY_CERTIFICATE_FILE", "certificate.pem"), ("BELAY_KEY_FILE", "key.pem")];

    run(&[]).await.exited(2).said_only(&["BELAY_CA_FILE"]);
    run(&files[1..]).await.exited(2).said_only(&["BELAY_CA_FILE"]);
    run(&files[..2]).await.exited(2).said_only(&["BELAY_KEY_FILE"]);
    run(&files[..1]).await.exited(1).said("BELAY_CERTIFICATE_FILE");
    run(&files).await.exited(0);
    assert!(directory.join("made").exists());
}
