//! What a service serves at `telemetry.listen`, and further replicas that have it.

use belay_client::Connection;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::process::Command;

use super::deployment::Deployment;
use super::in_time;
use super::process::Process;

/// A scrape costs the service far more than a look at a row does.
const BETWEEN_LOOKS: std::time::Duration = std::time::Duration::from_millis(100);

#[derive(Clone)]
pub struct Probes(pub String);

impl Probes {
    pub async fn of(process: &Process) -> Self {
        Self(last_address(&process.prints("has its metrics and probes at").await))
    }

    /// The status and the body, unless nothing answers.
    pub async fn try_get(&self, path: &str) -> Option<(u16, String)> {
        let (mut socket, mut reply) = (TcpStream::connect(&self.0).await.ok()?, String::new());
        socket.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await.ok()?;
        in_time(path, socket.read_to_string(&mut reply)).await.ok()?;
        let (head, body) = reply.split_once("\r\n\r\n")?;
        Some((head.split(' ').nth(1)?.parse().ok()?, body.into()))
    }

    pub async fn get(&self, path: &str) -> (u16, String) {
        self.try_get(path).await.unwrap_or_else(|| panic!("nothing answers {path}"))
    }

    /// Waits until `/readyz` has this status, and says this.
    pub async fn says(&self, status: u16, text: &str) {
        let mut looks = tokio::time::interval(BETWEEN_LOOKS);
        in_time(text, async {
            while !matches!(self.get("/readyz").await, (got, body) if got == status && body.contains(text)) {
                looks.tick().await;
            }
        })
        .await;
    }

    pub async fn scrape(&self) -> String {
        let (status, text) = self.get("/metrics").await;
        assert_eq!(status, 200, "{text}");
        text
    }

    /// The sum of a metric's series that have all of these among their labels.
    pub async fn value(&self, metric: &str, labels: &[&str]) -> Option<f64> {
        let (text, start) = (self.scrape().await, format!("{metric}{{"));
        let series = text.lines().filter(|line| line.starts_with(&start) && labels.iter().all(|it| line.contains(it)));
        series.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).reduce(|sum, value| sum + value)
    }

    /// Waits until a metric is as `holds` wants it.
    pub async fn until(&self, metric: &str, holds: impl Fn(f64) -> bool) {
        let mut looks = tokio::time::interval(BETWEEN_LOOKS);
        in_time(metric, async {
            while !self.value(metric, &[]).await.is_some_and(&holds) {
                looks.tick().await;
            }
        })
        .await;
    }
}

fn last_address(line: &str) -> String {
    line.rsplit("//").next().unwrap().into()
}

pub struct Replica {
    /// `IP:PORT`.
    pub address: String,
    pub probes: Probes,
    pub process: Process,
}

impl Replica {
    pub async fn start(command: &mut Command) -> Self {
        let process = Process::spawn(command);
        let address = last_address(&process.prints("is listening on").await);
        Self { address, probes: Probes::of(&process).await, process }
    }

    pub fn connect(&self) -> Connection {
        Connection::new(&format!("http://{}", self.address).parse().unwrap(), None).unwrap()
    }
}

impl Drop for Replica {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the replica at {}:\n{}", self.address, self.process.log());
        }
    }
}

impl Deployment {
    /// The command of one more replica, whose peers are the deployment's own services.
    pub fn replica(&self, name: &str) -> Command {
        let mut command = self.belay(&format!("belay_{name}"));
        command.args(["serve", name]).env("BELAY_TOKEN_FILE", self.path(&format!("acme/{name}.token")));
        command.env("BELAY_LISTEN", "127.0.0.1:0").env("BELAY_TELEMETRY__LISTEN", "127.0.0.1:0");
        command.env("BELAY_PEERS__AUTHORITY", self.address("authority").to_string());
        command.env("BELAY_PEERS__WORKSPACE", self.address("workspace").to_string());
        command
    }
}
