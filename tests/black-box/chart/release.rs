//! The chart, installed by the real `helm` from its production example, with the controllers' parts played here.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::pin::pin;
use std::sync::Arc;

use belay_client::{Connection, Tls, Token};
use futures::StreamExt;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::batch::v1::{CronJob, Job};
use k8s_openapi::api::core::v1::{Pod, PodTemplateSpec, Secret, Service};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use kube::runtime::{WatchStreamExt, watcher};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::DEPLOY;
use super::container::{passes, terminate};
use super::database::Database;
use super::kubelet::{DATABASE_HOST, Kubelet};
use crate::console::site::Visit;
use crate::support::bucket::{self, Bucket};
use crate::support::cluster::Cluster;
use crate::support::issuer::browser;
use crate::support::platform::Platform;
use crate::support::process::{Output, Process};
use crate::support::tools::Port;

pub const NAMESPACE: &str = "belay";
pub const SANDBOXES: &str = "belay-sandboxes";
const SERVICES: [&str; 4] = ["authority", "workspace", "recovery", "console"];

pub struct Release {
    /// One for each Deployment, since they share an address.
    pub replicas: BTreeMap<&'static str, Replica>,
    pub cluster: Arc<Cluster>,
    pub kubelet: Kubelet,
    pub database: Database,
    pub bucket: Bucket,
    /// For each service, that of its API and that of its telemetry.
    ports: BTreeMap<&'static str, [Port; 2]>,
    scratch: TempDir,
}

pub struct Replica {
    pub pod: Pod,
    template: PodTemplateSpec,
    container: Process,
}

fn host(service: &str) -> String {
    format!("belay-{service}.{NAMESPACE}.svc")
}

fn secret(name: &str, data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, "namespace": NAMESPACE}, "stringData": data})
}

impl Release {
    pub async fn install() -> Self {
        let (cluster, database, bucket) =
            tokio::join!(Cluster::start(), Database::start("belay_admin", "admin-password"), Bucket::start());
        let (cluster, scratch) = (Arc::new(cluster), tempfile::tempdir().unwrap());
        let kubelet = Kubelet::join(cluster.clone()).await;
        let ports = SERVICES.map(|service| (service, [Port::reserve(), Port::reserve()])).into();
        let mut release = Self { replicas: BTreeMap::new(), cluster, kubelet, database, bucket, ports, scratch };
        release.prepare().await;

        let (helm, jobs) = release.helm("install", &[]).await;
        assert_eq!(Vec::from_iter(jobs.keys()), ["belay-bootstrap", "belay-migrate"], "{helm:?} {jobs:?}");
        jobs.into_values().for_each(|job| drop(job.exited(0)));
        assert!(helm.exited(0).stdout.contains(&release.address("recovery")), "the notes say where it is");
        let account = json!({"name": "default", "namespace": SANDBOXES});
        release.cluster.create(&json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": account})).await;
        assert_eq!(release.roll_out().await, SERVICES);
        release
    }

    /// All that a team does by hand: a namespace, three Secrets, and values that say where things are.
    async fn prepare(&self) {
        let mut authority = CertificateParams::default();
        authority.distinguished_name.push(DnType::CommonName, "acme");
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let certificate = CertificateParams::new(SERVICES.map(host)).unwrap().signed_by(&key, &authority).unwrap();
        fs::write(self.scratch.path().join("ca.crt"), authority.pem()).unwrap();

        let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
        let passwords = ["authority", "workspace", "recovery", "admin"].map(|name| (name, format!("{name}-password")));
        let keys = json!({"AWS_ACCESS_KEY_ID": bucket::ACCESS_KEY, "AWS_SECRET_ACCESS_KEY": bucket::SECRET_KEY});
        let pems = json!({"ca.crt": authority.pem(), "tls.crt": certificate.pem(), "tls.key": key.serialize_pem()});
        let items = [
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE, "labels": labels}}),
            secret("belay-database", passwords.into_iter().collect()),
            secret("belay-bucket", keys),
            secret("belay-tls", pems),
        ];
        self.cluster.create(&json!({"apiVersion": "v1", "kind": "List", "items": items})).await;

        let mut values = json!({
            "listenAddress": "127.0.0.1",
            "database": {"address": format!("{DATABASE_HOST}:{}", self.database.port), "sslMode": "disable"},
            "s3": {"bucket": self.bucket.name, "region": bucket::REGION, "endpoint": self.bucket.endpoint},
            "sandboxes": {"ca": authority.pem(), "podSecurity": "restricted"},
            "services": {"drainSeconds": 0},
        });
        for (service, [api, telemetry]) in &self.ports {
            values[service] = json!({"port": api.number, "telemetryPort": telemetry.number});
        }
        values["console"]["publicUrl"] = self.address("console").into();
        // A slow machine must lose no run between two steps of a test.
        values["recovery"]["settings"] = json!({"recovery": {"lost_after": "1h"}});
        fs::write(self.scratch.path().join("values.json"), values.to_string()).unwrap();
    }

    /// Runs `helm install` or `helm upgrade`, and each Job that it makes. Returns what each of them said.
    pub async fn helm(&self, verb: &str, changes: &[&str]) -> (Output, BTreeMap<String, Output>) {
        let (mut helm, chart) = (self.cluster.client("helm"), format!("{DEPLOY}/chart"));
        helm.args([verb, "belay", &chart, "--namespace", NAMESPACE]);
        helm.arg(format!("--values={chart}/ci/production-values.yaml"));
        helm.arg("--values").arg(self.scratch.path().join("values.json"));
        helm.args(changes.iter().map(|change| format!("--set={change}")));
        let mut helm = pin!(Process::spawn(&mut helm).output());
        let mut jobs = pin!(watcher(self.kubelet.api::<Job>(NAMESPACE), Default::default()).applied_objects());
        let (mut seen, mut said) = (BTreeSet::new(), BTreeMap::new());
        loop {
            let job = tokio::select! {
                output = &mut helm => return (output, said),
                job = jobs.next() => job.unwrap().unwrap(),
            };
            if job.status.as_ref().is_none_or(|status| status.start_time.is_none()) && seen.insert(job.uid()) {
                said.insert(job.name_any(), self.run_job(&job).await);
            }
        }
    }

    async fn run_job(&self, job: &Job) -> Output {
        let output = self.run(&job.spec.as_ref().unwrap().template).await;
        let now = chrono::Utc::now().to_rfc3339_opts(chrono::SecondsFormat::Secs, true);
        let (mut status, conditions) = match output.code {
            Some(0) => (json!({"succeeded": 1, "completionTime": now}), ["SuccessCriteriaMet", "Complete"]),
            _ => (json!({"failed": 1}), ["FailureTarget", "Failed"]),
        };
        status["startTime"] = now.into();
        status["conditions"] = conditions.iter().map(|kind| json!({"type": kind, "status": "True"})).collect();
        let (jobs, patch) = (self.kubelet.api::<Job>(NAMESPACE), Patch::Merge(json!({"status": status})));
        jobs.patch_status(&job.name_any(), &PatchParams::default(), &patch).await.unwrap();
        output
    }

    pub async fn run_cron_job(&self, name: &str) -> Output {
        let cron_job = self.kubelet.api::<CronJob>(NAMESPACE).get(name).await.unwrap();
        self.run(&cron_job.spec.unwrap().job_template.spec.unwrap().template).await
    }

    async fn run(&self, template: &PodTemplateSpec) -> Output {
        self.kubelet.start(&self.kubelet.create(NAMESPACE, template).await).await.output().await
    }

    /// Gives each Deployment a ready pod of its present template, and names those that needed a new one.
    pub async fn roll_out(&mut self) -> Vec<&'static str> {
        let mut replaced = Vec::new();
        for service in SERVICES {
            let deployment = self.kubelet.api::<Deployment>(NAMESPACE).get(&format!("belay-{service}")).await.unwrap();
            let template = deployment.spec.unwrap().template;
            if self.replicas.get(service).is_some_and(|replica| replica.template == template) {
                continue;
            }
            if let Some(old) = self.replicas.remove(service) {
                terminate(old.container).await;
            }
            let pod = self.kubelet.create(NAMESPACE, &template).await;
            let replica = Replica { container: self.kubelet.start(&pod).await, pod, template };
            self.check(service, &replica).await;
            self.replicas.insert(service, replica);
            replaced.push(service);
        }
        replaced
    }

    /// It must pass its probes, and its Service must lead to it.
    async fn check(&self, service: &str, Replica { pod, container, .. }: &Replica) {
        let own = &pod.spec.as_ref().unwrap().containers[0];
        let number = |name: &IntOrString| {
            let port =
                own.ports.iter().flatten().find(|it| it.name.clone().map(IntOrString::String).as_ref() == Some(name));
            port.unwrap().container_port
        };
        for probe in [&own.startup_probe, &own.liveness_probe, &own.readiness_probe] {
            let request = probe.as_ref().and_then(|probe| probe.http_get.as_ref()).unwrap();
            passes(container, number(&request.port), request.path.as_ref().unwrap()).await;
        }
        let found = self.kubelet.api::<Service>(NAMESPACE).get(&format!("belay-{service}")).await.unwrap();
        let (spec, api) = (found.spec.unwrap(), self.ports[service][0].number.into());
        assert!(spec.selector.unwrap().iter().all(|(key, value)| pod.labels().get(key) == Some(value)));
        let ports = spec.ports.unwrap().into_iter().map(|it| (it.port, number(&it.target_port.unwrap())));
        assert_eq!(Vec::from_iter(ports), [(api, api)]);
    }

    pub async fn stop(&mut self) {
        while let Some((_, replica)) = self.replicas.pop_last() {
            terminate(replica.container).await;
        }
    }

    /// As a pod would call it.
    pub fn address(&self, service: &str) -> String {
        format!("https://{}:{}", host(service), self.ports[service][0])
    }

    /// The one value in a Secret of bootstrap's.
    pub async fn secret(&self, name: &str) -> String {
        let secret = self.kubelet.api::<Secret>(NAMESPACE).get(&format!("belay-{name}")).await.unwrap();
        String::from_utf8(secret.data.unwrap().pop_first().unwrap().1.0).unwrap()
    }

    /// Trusts the release's certificate, and finds the console by its name.
    pub fn visit(&self) -> Visit {
        let authority = reqwest::Certificate::from_pem(&fs::read(self.scratch.path().join("ca.crt")).unwrap()).unwrap();
        let client = browser().tls_certs_only([authority]).resolve(&host("console"), ([127, 0, 0, 1], 0).into());
        Visit::with(client.build().unwrap(), self.address("console"))
    }

    pub async fn platform(&self) -> Platform {
        let [recovery, workspace] = ["recovery", "workspace"].map(|service| {
            let (ca_file, server_name) = (self.scratch.path().join("ca.crt"), Some(host(service)));
            let address = format!("https://127.0.0.1:{}", self.ports[service][0]).parse().unwrap();
            Connection::new(&address, Some(&Tls { ca_file, server_name, ..Tls::default() })).unwrap()
        });
        Platform { recovery, workspace, token: Token::new(&self.secret("platform-token").await).unwrap() }
    }
}

impl Drop for Release {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.replicas.iter().for_each(|(service, replica)| eprintln!("{service}:\n{}", replica.container.log()));
        }
    }
}
