//! A certificate that is for another name or from another authority is named, by a service and by `belay doctor`.

use futures::future::join_all;

use super::pki::{Authority, Mount};
use crate::support::deployment::Deployment;
use crate::support::machine::Machine;
use crate::support::process::Process;

#[tokio::test]
async fn a_wrong_certificate_or_server_name_is_named() {
    let (machine, ours) = (Machine::new(), Authority::new("ours"));
    let (mount, foreign) = (Mount::new(&ours.issue_for("belay.test")), Mount::new(&Authority::new("theirs").issue()));
    let settings = mount.settings().replace("mutual = true", "server_name = 'belay.test'");
    let deployment = Deployment::with(&settings, None).await;
    let doctor = async |name: &str, authority: &Mount| {
        let mut command = machine.belay(&["doctor", "--json"]);
        command.env("BELAY_SERVER_NAME", name).env("BELAY_CA_FILE", authority.path("ca.pem"));
        let report = Process::spawn(deployment.reach(&mut command)).output().await.json();
        report["checks"].as_array().unwrap().iter().find(|check| check["name"] == "stack").unwrap().to_string()
    };
    let service = |name: &str, authority: &Mount| {
        let mut command = deployment.serving("workspace", "127.0.0.1:0");
        Process::spawn(command.env("BELAY_TLS__SERVER_NAME", name).env("BELAY_TLS__CA_FILE", authority.path("ca.pem")))
    };
    let well = doctor("belay.test", &mount).await;
    assert!(well.contains("BELAY_ADDRESS answers"), "{well}");

    let cases = [("other.test", &mount, ["other.test", "belay.test"]), ("belay.test", &foreign, ["UnknownIssuer"; 2])];
    join_all(cases.map(async |(name, authority, parts)| {
        for complaint in [service(name, authority).says("authority service").await, doctor(name, authority).await] {
            assert!(complaint.contains("certificate") && parts.iter().all(|it| complaint.contains(it)), "{complaint}");
        }
    }))
    .await;
    service("no name", &mount).output().await.exited(1).said_only(&["\"no name\" is not a name"]);
}
