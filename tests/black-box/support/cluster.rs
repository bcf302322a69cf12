//! A real kube-apiserver with etcd, on loopback and with RBAC. It has no controller, scheduler or kubelet.

use std::fs;
use std::path::PathBuf;
use std::process::Stdio;

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use super::process::{Output, Process};
use super::tools::{Port, tool};
use super::{eventually, in_time};

pub struct Cluster {
    /// An administrator's.
    pub kubeconfig: PathBuf,
    api_server: Option<Process>,
    _etcd: Process,
    api_port: Port,
    etcd_ports: [Port; 2],
    home: TempDir,
}

impl Cluster {
    pub async fn start() -> Self {
        let home = tempfile::tempdir().unwrap();
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_string()]).unwrap();
        let token = belay_client::request_id();
        fs::write(home.path().join("certificate.pem"), identity.cert.pem()).unwrap();
        fs::write(home.path().join("key.pem"), identity.signing_key.serialize_pem()).unwrap();
        fs::write(home.path().join("tokens.csv"), format!("{token},admin,admin,system:masters\n")).unwrap();

        let etcd_ports = [Port::reserve(), Port::reserve()];
        let [clients, peers] = etcd_ports.each_ref().map(|port| format!("http://127.0.0.1:{port}"));
        let etcd = Process::spawn(
            tool("etcd", home.path())
                .args(["--data-dir=etcd", "--unsafe-no-fsync", "--heartbeat-interval=10", "--election-timeout=100"])
                .args(["--listen-client-urls", &clients, "--advertise-client-urls", &clients])
                .args(["--listen-peer-urls", &peers, "--initial-advertise-peer-urls", &peers])
                .arg(format!("--initial-cluster=default={peers}")),
        );
        etcd.says("ready to serve client requests").await;

        let kubeconfig = home.path().join("admin.kubeconfig");
        let mut cluster =
            Self { kubeconfig, api_server: None, _etcd: etcd, api_port: Port::reserve(), etcd_ports, home };
        fs::write(&cluster.kubeconfig, cluster.settings("default", &token)).unwrap();
        cluster.start_api_server().await;
        cluster
    }

    pub fn address(&self) -> String {
        format!("https://127.0.0.1:{}", self.api_port)
    }

    pub fn ca_file(&self) -> PathBuf {
        self.home.path().join("certificate.pem")
    }

    fn settings(&self, namespace: &str, token: &str) -> String {
        let cluster = json!({"server": self.address(), "certificate-authority": self.ca_file()});
        let settings = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": namespace}}],
        });
        settings.to_string()
    }

    /// Starts it at its old address, and waits until it is ready.
    pub async fn start_api_server(&mut self) {
        let process = Process::spawn(
            tool("kube-apiserver", self.home.path())
                .arg(format!("--etcd-servers=http://127.0.0.1:{}", self.etcd_ports[0]))
                .arg(format!("--secure-port={}", self.api_port))
                .args(["--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"])
                .args(["--tls-cert-file=certificate.pem", "--tls-private-key-file=key.pem"])
                .args(["--token-auth-file=tokens.csv", "--authorization-mode=RBAC"])
                .args(["--service-account-key-file=certificate.pem", "--service-account-signing-key-file=key.pem"])
                .args(["--service-account-issuer=https://127.0.0.1", "--service-cluster-ip-range=10.0.0.0/24"])
                .args(["--enable-priority-and-fairness=false", "--profiling=false"])
                // Only a controller would take this plugin's finalizer off a claim.
                .arg("--disable-admission-plugins=StorageObjectInUseProtection"),
        );
        let root = reqwest::Certificate::from_pem(&fs::read(self.ca_file()).unwrap()).unwrap();
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([root]).build().unwrap();
        let readiness = format!("{}/readyz", self.address());
        eventually("the API server", async || {
            assert!(!process.log().contains("\"command failed\""), "the API server does not start:\n{}", process.log());
            client.get(&readiness).send().await.is_ok_and(|reply| reply.status().is_success())
        })
        .await;
        self.api_server = Some(process);
    }

    /// Kills it, which breaks every watch. What it stored stays.
    pub async fn stop_api_server(&mut self) {
        self.api_server.take().expect("the API server is not running").kill().await;
    }

    /// `kubectl` or `helm`, as the administrator.
    pub fn client(&self, name: &str) -> Command {
        let mut command = tool(name, self.home.path());
        command.env("KUBECONFIG", &self.kubeconfig);
        command
    }

    /// Runs as the administrator, unless the arguments have `--kubeconfig`.
    pub async fn kubectl(&self, arguments: &[&str], stdin: &str) -> Output {
        let mut command = self.client("kubectl");
        command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.kill_on_drop(true).spawn().unwrap();
        let mut pipe = child.stdin.take().unwrap();
        // If it ends without reading, its output says why.
        let feed = async move { pipe.write_all(stdin.as_bytes()).await.ok() };
        let (_, output) = in_time("kubectl", async { tokio::join!(feed, child.wait_with_output()) }).await;
        let output = output.unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Output { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    /// Creates an object, or a `List` of them, and returns what was stored.
    pub async fn create(&self, object: &Value) -> Value {
        let arguments = ["create", "--validate=false", "--output=json", "--filename=-"];
        let stored = self.kubectl(&arguments, &object.to_string()).await.exited(0).stdout;
        let mut stored: Vec<Value> = serde_json::Deserializer::from_str(&stored).into_iter().flatten().collect();
        if stored.len() == 1 { stored.remove(0) } else { stored.into() }
    }

    /// Creates a namespace with its default service account, without which it takes no pod.
    pub async fn namespace(&self, name: &str) {
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
        let metadata = json!({"name": "default", "namespace": name});
        let account = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata});
        self.create(&json!({"apiVersion": "v1", "kind": "List", "items": [namespace, account]})).await;
    }

    /// A file with a real token of that service account, which must exist.
    pub async fn kubeconfig_for(&self, namespace: &str, service_account: &str) -> PathBuf {
        let token = self.kubectl(&["create", "token", service_account, "--namespace", namespace], "").await.exited(0);
        let path = self.home.path().join(format!("{}.kubeconfig", belay_client::request_id()));
        fs::write(&path, self.settings(namespace, token.stdout.trim())).unwrap();
        path
    }
}
