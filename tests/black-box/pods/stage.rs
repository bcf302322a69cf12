//! A deployment whose workspace service has a service account with the documented rules and no more, and a platform
//! that makes its pods from the example.

use std::fs;

use belay_api::provider::{Incarnation, PodIncarnation, incarnation};
use belay_api::recovery::{ActionKind, RepairTarget, SaveState, Started, Task};
use belay_api::workspace::RegisterSandboxRequest;
use belay_client::{Tls, request_id};
use serde_json::{Value, json};
use tempfile::TempDir;
use tonic::Status;

use super::api::{Api, CLAIMS, NAMESPACE, PODS, SECRETS, text};
use super::kubelet::{Kubelet, name};
use crate::support::bucket::Bucket;
use crate::support::cluster::Cluster;
use crate::support::deployment::Deployment;
use crate::support::eventually;
use crate::support::platform::{Platform, facts, run_id, save};
use crate::support::process::{Output, Process};
use crate::support::sandbox::as_hold;

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/kubernetes/sandbox.yaml");
/// A node that is always ready.
pub const NODE: &str = "steady";
pub const STOP_PROOF: &str = "belay.dev/stop-proof";
pub const SAVE: &str = "belay.dev/save";

/// No run is lost by silence, and a failed attempt waits for evidence, a Retry or a steered clock.
const SETTINGS: &str = "
[recovery]
lost_after = '10000h'
time_limit = '0s'
continuation_delay = '0s'
save_attempts = 6
save_delay = '1h'
save_window = '100h'
rearm_delays = []
[workspace]
stop_patience = '100ms'
probe_interval = '400ms'
";

pub struct Stage {
    pub deployment: Deployment,
    pub platform: Platform,
    pub owner: Platform,
    pub api: Api,
    pub kubelet: Kubelet,
    pub cluster: Cluster,
    pub bucket: Option<Bucket>,
    /// The example's objects, as a JSON list with its placeholders.
    example: String,
    settings: String,
    scratch: TempDir,
}

/// A run, and its objects as they were stored.
pub struct Sandbox {
    pub started: Started,
    pub pod: Value,
}

/// The objects of the example, before they are created.
pub struct Objects {
    pub claim: Value,
    pub secret: Value,
    pub pod: Value,
}

impl Objects {
    pub fn agent(&mut self) -> &mut Value {
        &mut self.pod["spec"]["containers"][0]
    }

    pub fn run(&mut self, script: &str) {
        self.agent()["args"] = json!(["sh", "-c", script]);
    }

    pub fn place_on(&mut self, node: &str) {
        self.pod["spec"]["nodeName"] = node.into();
    }
}

impl Sandbox {
    pub fn run(&self) -> &str {
        run_id(&self.started)
    }

    pub fn task(&self) -> &str {
        &self.started.run.as_ref().unwrap().task_id
    }

    pub fn name(&self) -> &str {
        name(&self.pod)
    }

    pub fn claim(&self) -> String {
        format!("belay-{}", self.run())
    }

    fn savers(&self) -> String {
        format!("belay.dev/saver={}", self.run())
    }
}

fn saver_template() -> Value {
    let security = json!({"runAsNonRoot": true, "runAsUser": 1234, "fsGroup": 1234});
    let spec = json!({"securityContext": security, "containers": [{"name": "saver", "image": "belay"}]});
    json!({"apiVersion": "v1", "kind": "Pod", "spec": spec})
}

/// Makes an account with the documented rules, but for those that it `lacks`, such as "patch pods".
pub async fn account(cluster: &Cluster, account: &str, lacks: &[&str]) -> std::path::PathBuf {
    let rule = |resource: &str, verbs: &[&str]| {
        let verbs: Vec<_> = verbs.iter().filter(|verb| !lacks.contains(&&*format!("{verb} {resource}"))).collect();
        (!verbs.is_empty()).then(|| json!({"apiGroups": [""], "resources": [resource], "verbs": verbs}))
    };
    let own = [
        rule(PODS, &["get", "list", "watch", "create", "patch", "delete"]),
        rule(CLAIMS, &["get", "patch", "delete"]),
        rule(SECRETS, &["create", "delete"]),
    ];
    let (rbac, metadata) = ("rbac.authorization.k8s.io", json!({"name": account, "namespace": NAMESPACE}));
    let mut objects = vec![json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})];
    for (kind, rules) in [("Role", &own[..]), ("ClusterRole", &[rule("nodes", &["get"])])] {
        let (version, rules) = (format!("{rbac}/v1"), Vec::from_iter(rules.iter().flatten()));
        objects.push(json!({"apiVersion": version, "kind": kind, "metadata": metadata, "rules": rules}));
        objects.push(json!({
            "apiVersion": version,
            "kind": format!("{kind}Binding"),
            "metadata": metadata,
            "roleRef": {"apiGroup": rbac, "kind": kind, "name": account},
            "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": NAMESPACE}],
        }));
    }
    cluster.create(&json!({"apiVersion": "v1", "kind": "List", "items": objects})).await;
    cluster.kubeconfig_for(NAMESPACE, account).await
}

impl Stage {
    /// The bucket, if there is one, starts beside the API server.
    pub async fn start(bucket: impl Future<Output = Option<Bucket>>) -> Self {
        let cluster = async {
            let cluster = Cluster::start().await;
            cluster.namespace(NAMESPACE).await;
            let kubeconfig = account(&cluster, "workspace", &[]).await;
            let parse = ["create", "--dry-run=client", "--validate=false", "--output=json", "--filename", EXAMPLE];
            let example = cluster.kubectl(&parse, "").await.exited(0).stdout;
            (cluster, kubeconfig, example)
        };
        let ((cluster, kubeconfig, example), bucket) = tokio::join!(cluster, bucket);
        let example: Vec<Value> = serde_json::Deserializer::from_str(&example).into_iter().flatten().collect();
        let api = Api::connect(&cluster.kubeconfig).await;
        api.add_node(NODE).await;

        let scratch = tempfile::tempdir().unwrap();
        let template = scratch.path().join("saver.json");
        fs::write(&template, saver_template().to_string()).unwrap();
        let settings = format!(
            "{SETTINGS}{}[workspace.kubernetes]\nnamespace = '{NAMESPACE}'\nkubeconfig = {kubeconfig:?}\n\
             saver_template = {template:?}\n",
            bucket.as_ref().map(Bucket::settings).unwrap_or_default()
        );
        // The replica's address is known only once it has started. No saver is made until it has started again.
        let first = format!("{settings}replica_address = 'http://127.0.0.1:0'");
        let variables = bucket.iter().flat_map(Bucket::variables).collect();
        let deployment = Deployment::with_variables(&first, None, variables).await;
        let mut stage = Self {
            platform: deployment.platform(),
            owner: deployment.owner(),
            settings: format!("{settings}replica_address = '{}'\n", deployment.address("workspace")),
            deployment,
            kubelet: Kubelet::new(api.clone()),
            api,
            cluster,
            bucket,
            example: Value::from(example).to_string().replace(r#""namespace":"default""#, r#""namespace":null"#),
            scratch,
        };
        stage.restart_workspace("", |_| {}).await;
        stage
    }

    /// Starts the workspace service again, with further settings of its own and a change to the saver's template.
    pub async fn restart_workspace(&mut self, settings: &str, change: impl FnOnce(&mut Value)) {
        let mut template = saver_template();
        change(&mut template);
        self.deployment.service("workspace").process.kill().await;
        fs::write(self.scratch.path().join("saver.json"), template.to_string()).unwrap();
        let settings = self.settings.replace("[workspace]\n", &format!("[workspace]\n{settings}\n"));
        fs::write(self.deployment.path("belay.toml"), settings).unwrap();
        self.deployment.revive("workspace").await;
    }

    /// Starts every service again with these TLS settings, and the clients with theirs.
    pub async fn secure(&mut self, settings: &str, tls: Tls, change: impl FnOnce(&mut Value)) {
        self.settings = self.settings.replace("replica_address = 'http:", "replica_address = 'https:") + settings;
        fs::write(self.deployment.path("belay.toml"), &self.settings).unwrap();
        for name in ["recovery", "authority"] {
            self.deployment.service(name).process.kill().await;
        }
        self.deployment.revive("authority").await;
        self.restart_workspace("", change).await;
        self.deployment.revive("recovery").await;
        self.deployment.tls = Some(tls);
        (self.platform, self.owner) = (self.deployment.platform(), self.deployment.owner());
    }

    /// The first run of a new task, in a workspace of its own.
    pub async fn first_run(&self, task: &str) -> Started {
        self.platform.put(task, facts(&self.platform.stored(task).await)).await;
        self.platform.start(task).await
    }

    /// The example, filled in for a run and placed on a node.
    pub fn objects(&self, started: &Started) -> Objects {
        let values = [
            ("RUN", run_id(started)),
            ("TASK", &started.run.as_ref().unwrap().task_id),
            ("RUN_TOKEN", &started.run_token),
            ("HOLD_TOKEN", &started.hold_token),
            ("BELAY_IMAGE", "belay"),
            ("AGENT_IMAGE", "agent"),
            ("RECOVERY_ADDRESS", &self.deployment.address("recovery").to_string()),
            ("WORKSPACE_ADDRESS", &self.deployment.address("workspace").to_string()),
        ];
        let fill = |text: String, (name, value): &(&str, &str)| text.replace(&format!("${{{name}}}"), value);
        let filled = values.iter().fold(self.example.clone(), fill);
        assert!(!filled.contains("${"), "the example has another placeholder: {filled}");
        let [claim, secret, pod] = serde_json::from_str(&filled).unwrap();
        let mut objects = Objects { claim, secret, pod };
        objects.place_on(NODE);
        objects
    }

    /// Creates a run's objects. One that `change` makes null is left out.
    pub async fn create(&self, started: Started, change: impl FnOnce(&mut Objects)) -> Sandbox {
        let mut objects = self.objects(&started);
        change(&mut objects);
        for (kind, object) in [(CLAIMS, &objects.claim), (SECRETS, &objects.secret)] {
            if !object.is_null() {
                self.api.create(kind, object).await;
            }
        }
        Sandbox { started, pod: self.api.create(PODS, &objects.pod).await }
    }

    pub async fn register(&self, started: &Started, pod: &Value) -> Result<(), Status> {
        let pod = PodIncarnation { name: name(pod).into(), uid: text(&pod["metadata"]["uid"]).into() };
        let incarnation = Some(Incarnation { provider: Some(incarnation::Provider::Pod(pod)) });
        let request = RegisterSandboxRequest { request_id: request_id(), run_id: run_id(started).into(), incarnation };
        as_hold(&self.platform, started).workspaces().register_sandbox(request).await.map(drop)
    }

    /// A new task's pod, which the platform has registered. It is not filled, so it needs no saver.
    pub async fn registered(&self, task: &str, change: impl FnOnce(&mut Objects)) -> Sandbox {
        let sandbox = self.create(self.first_run(task).await, change).await;
        self.register(&sandbox.started, &sandbox.pod).await.unwrap();
        sandbox
    }

    /// Fills a pod's volume and leaves its status alone. From then on its hold needs a proof, and a saver.
    pub async fn fill(&self, sandbox: Sandbox) -> Sandbox {
        let mut agent = sandbox.pod["spec"]["containers"][0].clone();
        (agent["command"], agent["args"]) = (Value::Null, json!(["sandbox", "fill"]));
        Process::spawn(&mut self.kubelet.command(&sandbox.pod, &agent).await).output().await.exited(0);
        sandbox
    }

    /// A new task's pod, which wrote its task's name to `work`, succeeded and has ended.
    pub async fn worked(&self, task: &str, before_its_end: impl AsyncFnOnce(&Sandbox)) -> Sandbox {
        let sandbox = self.create(self.first_run(task).await, |it| it.run("printf $BELAY_TASK > work")).await;
        self.kubelet.start(&sandbox.pod).await.output().await.exited(0);
        before_its_end(&sandbox).await;
        self.kubelet.end_with(&sandbox.pod, 0, "").await;
        sandbox
    }

    /// Waits for a saver that has not been started.
    pub async fn saver(&self, sandbox: &Sandbox) -> Value {
        let mut found = None;
        eventually("a saver", async || {
            let savers = self.api.list(PODS, &sandbox.savers()).await;
            found = savers.into_iter().find(|saver| saver["status"]["phase"] == "Pending");
            found.is_some()
        })
        .await;
        found.unwrap()
    }

    pub async fn run_saver(&self, sandbox: &Sandbox) -> Output {
        self.kubelet.run(&self.saver(sandbox).await).await
    }

    pub async fn reaches(&self, sandbox: &Sandbox, state: SaveState) -> Task {
        self.platform.until(sandbox.task(), |task| save(task).state() == state).await
    }

    /// Waits for an attempt that fails for this reason.
    pub async fn fails_with(&self, sandbox: &Sandbox, why: &str) -> Task {
        let failed = |task: &Task| save(task).state() != SaveState::Running && save(task).failure.contains(why);
        self.platform.until(sandbox.task(), failed).await
    }

    /// Waits until the pod, its savers, their Secrets and its claim are gone.
    pub async fn removed(&self, sandbox: &Sandbox) {
        eventually(&format!("the objects of {} to go", sandbox.task()), async || {
            self.api.get(CLAIMS, &sandbox.claim()).await.is_none()
                && self.api.get(PODS, sandbox.name()).await.is_none()
                && self.has_no_saver(sandbox).await
        })
        .await;
    }

    pub async fn has_no_saver(&self, sandbox: &Sandbox) -> bool {
        let savers = sandbox.savers();
        self.api.list(PODS, &savers).await.is_empty() && self.api.list(SECRETS, &savers).await.is_empty()
    }

    /// The files of a sandbox's workspace, whose hold must be free.
    pub async fn head(&self, sandbox: &Sandbox) -> std::collections::BTreeMap<String, String> {
        let workspace = self.platform.get_workspace(&sandbox.started.run.as_ref().unwrap().workspace_id).await.unwrap();
        assert_eq!(workspace.holder_run_id, "");
        self.platform.exported(&workspace.id, &workspace.head_snapshot_id).await
    }

    /// The open action about a task's save.
    pub fn target(task: &Task) -> Option<RepairTarget> {
        let action = task.actions.iter().find(|action| action.kind() == ActionKind::Save)?.clone();
        Some(RepairTarget { task_id: action.task_id, action_id: action.id, run_id: action.run_id })
    }
}
