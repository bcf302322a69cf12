//! A kubelet's part: it runs a pod as the API server stored it, with its variables, its volumes and its account's token.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::{
    self as api, ConfigMap, EnvVar, KeyToPath, ObjectFieldSelector, Pod, PodTemplateSpec, Secret, Service, Volume,
    VolumeProjection,
};
use kube::api::{ListParams, Patch, PatchParams, PostParams};
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::json;
use tempfile::TempDir;

use super::container::{Container, Mount};
use crate::support::cluster::Cluster;
use crate::support::process::Process;

pub const NODE: &str = "node";
/// The one name outside the cluster.
pub const DATABASE_HOST: &str = "postgres.example.com";

type Files = BTreeMap<String, Vec<u8>>;

pub struct Kubelet {
    cluster: Arc<Cluster>,
    client: Client,
    disk: TempDir,
}

impl Kubelet {
    pub async fn join(cluster: Arc<Cluster>) -> Self {
        let status = json!({"conditions": [{"type": "Ready", "status": "True"}]});
        cluster
            .create(&json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": NODE}, "status": status}))
            .await;
        let client = belay_kubernetes::client(Some(&cluster.kubeconfig)).await.unwrap();
        Self { cluster, client, disk: tempfile::tempdir().unwrap() }
    }

    pub fn api<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(&self, namespace: &str) -> Api<K> {
        Api::namespaced(self.client.clone(), namespace)
    }

    /// Makes a workload's pod, which passes admission as any other would.
    pub async fn create(&self, namespace: &str, template: &PodTemplateSpec) -> Pod {
        let mut pod = Pod { metadata: template.metadata.clone().unwrap(), spec: template.spec.clone(), status: None };
        pod.metadata.generate_name = Some("pod-".into());
        self.api(namespace).create(&PostParams::default(), &pod).await.unwrap()
    }

    /// Runs its init containers, and starts its one container.
    pub async fn start(&self, pod: &Pod) -> Process {
        self.write_volumes(pod).await;
        let services = Api::<Service>::all(self.client.clone()).list(&ListParams::default()).await.unwrap();
        let hosts = services.iter().map(|it| format!("{}.{}.svc", it.name_any(), it.namespace().unwrap()));
        let hosts: Vec<_> = hosts.chain([DATABASE_HOST.into()]).collect();
        let spec = pod.spec.as_ref().unwrap();
        // Otherwise each Service would add variables, some of which start with BELAY_.
        assert_eq!(spec.enable_service_links, Some(false));
        for init in spec.init_containers.iter().flatten() {
            self.container(pod, init).await.start(&hosts, self.disk.path()).output().await.exited(0);
        }
        let [only] = &spec.containers[..] else { panic!("not one container: {spec:?}") };
        self.container(pod, only).await.start(&hosts, self.disk.path())
    }

    pub async fn report_success(&self, pod: &Pod) {
        let ended = |containers: &[api::Container]| {
            let state = json!({"terminated": {"exitCode": 0, "reason": "Completed"}});
            Vec::from_iter(containers.iter().map(|it| json!({"name": it.name, "state": state})))
        };
        let spec = pod.spec.as_ref().unwrap();
        let status = json!({"status": {
            "phase": "Succeeded",
            "initContainerStatuses": ended(spec.init_containers.as_deref().unwrap_or_default()),
            "containerStatuses": ended(&spec.containers),
        }});
        let pods = self.api::<Pod>(&pod.namespace().unwrap());
        pods.patch_status(&pod.name_any(), &PatchParams::default(), &Patch::Merge(status)).await.unwrap();
    }

    /// Every variable's value and every file that a pod is given.
    pub async fn contents(&self, pod: &Pod) -> Vec<Vec<u8>> {
        let spec = pod.spec.as_ref().unwrap();
        let variables = self.variables(pod, &spec.containers[0]).await;
        let mut contents: Vec<_> = variables.into_values().map(String::into_bytes).collect();
        for volume in spec.volumes.iter().flatten() {
            contents.extend(self.files(pod, volume).await.into_values());
        }
        contents
    }

    /// Brings its volumes up to date, as a kubelet does every minute or so.
    pub async fn write_volumes(&self, pod: &Pod) {
        for volume in pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten()) {
            let directory = self.directory(pod, volume);
            fs::create_dir_all(&directory).unwrap();
            for (name, bytes) in self.files(pod, volume).await {
                fs::write(directory.join("..next"), bytes).unwrap();
                fs::rename(directory.join("..next"), directory.join(name)).unwrap();
            }
        }
    }

    fn directory(&self, pod: &Pod, volume: &Volume) -> PathBuf {
        match &volume.persistent_volume_claim {
            Some(claim) => self.disk.path().join(&claim.claim_name),
            None => self.disk.path().join(pod.uid().unwrap()).join(&volume.name),
        }
    }

    async fn container(&self, pod: &Pod, container: &api::Container) -> Container {
        let spec = pod.spec.as_ref().unwrap();
        let mounts = container.volume_mounts.iter().flatten().map(|mount| {
            let volume = spec.volumes.iter().flatten().find(|volume| volume.name == mount.name).unwrap();
            let is_disk = volume.empty_dir.is_some() || volume.persistent_volume_claim.is_some();
            let read_only = mount.read_only == Some(true) || !is_disk;
            Mount { source: self.directory(pod, volume), target: mount.mount_path.clone(), read_only }
        });
        Container {
            command: container.command.clone(),
            arguments: container.args.clone().unwrap_or_default(),
            mounts: mounts.collect(),
            user: spec.security_context.as_ref().and_then(|it| it.run_as_user).unwrap(),
            variables: self.variables(pod, container).await,
        }
    }

    async fn variables(&self, pod: &Pod, container: &api::Container) -> BTreeMap<String, String> {
        let port = self.cluster.address().rsplit(':').next().unwrap().into();
        let mut variables = BTreeMap::from([
            ("KUBERNETES_SERVICE_HOST".to_string(), "127.0.0.1".to_string()),
            ("KUBERNETES_SERVICE_PORT".into(), port),
        ]);
        for source in container.env_from.iter().flatten() {
            let secret = self.secret(pod, &source.secret_ref.as_ref().unwrap().name).await;
            variables.extend(secret.into_iter().map(|(name, value)| (name, String::from_utf8(value).unwrap())));
        }
        for EnvVar { name, value, value_from } in container.env.iter().flatten() {
            let source = value_from.clone().unwrap_or_default();
            let value = match (source.secret_key_ref, source.field_ref) {
                (Some(it), _) => String::from_utf8(self.secret(pod, &it.name).await.remove(&it.key).unwrap()).unwrap(),
                (_, Some(it)) => field(pod, &it),
                _ => variables
                    .iter()
                    .fold(value.clone().unwrap(), |text, (name, value)| text.replace(&format!("$({name})"), value)),
            };
            variables.insert(name.clone(), value);
        }
        variables
    }

    async fn files(&self, pod: &Pod, volume: &Volume) -> Files {
        let mut files = Files::new();
        if let Some(it) = &volume.secret {
            files = choose(self.secret(pod, it.secret_name.as_ref().unwrap()).await, &it.items);
        } else if let Some(it) = &volume.config_map {
            files = choose(self.config_map(pod, &it.name).await, &it.items);
        }
        for source in volume.projected.iter().flat_map(|it| it.sources.iter().flatten()) {
            files.extend(self.project(pod, source).await);
        }
        files
    }

    async fn project(&self, pod: &Pod, source: &VolumeProjection) -> Files {
        match source {
            VolumeProjection { secret: Some(it), .. } => choose(self.secret(pod, &it.name).await, &it.items),
            VolumeProjection { config_map: Some(it), .. } => choose(self.config_map(pod, &it.name).await, &it.items),
            VolumeProjection { downward_api: Some(it), .. } => (it.items.iter().flatten())
                .map(|item| (item.path.clone(), field(pod, item.field_ref.as_ref().unwrap()).into()))
                .collect(),
            VolumeProjection { service_account_token: Some(it), .. } => {
                let account = pod.spec.as_ref().and_then(|spec| spec.service_account_name.as_ref()).unwrap();
                let namespace = pod.namespace().unwrap();
                let token = self.cluster.kubectl(&["create", "token", account, "--namespace", &namespace], "").await;
                [(it.path.clone(), token.exited(0).stdout.trim().into())].into()
            }
            other => panic!("no such volume is played: {other:?}"),
        }
    }

    async fn secret(&self, pod: &Pod, name: &str) -> Files {
        let secret = self.api::<Secret>(&pod.namespace().unwrap()).get(name).await.unwrap();
        secret.data.into_iter().flatten().map(|(key, value)| (key, value.0)).collect()
    }

    async fn config_map(&self, pod: &Pod, name: &str) -> Files {
        // A controller would publish this one in every namespace.
        if name == "kube-root-ca.crt" {
            return [("ca.crt".into(), fs::read(self.cluster.ca_file()).unwrap())].into();
        }
        let map = self.api::<ConfigMap>(&pod.namespace().unwrap()).get(name).await.unwrap();
        map.data.into_iter().flatten().map(|(key, value)| (key, value.into())).collect()
    }
}

fn choose(all: Files, items: &Option<Vec<KeyToPath>>) -> Files {
    match items {
        Some(items) => items.iter().map(|item| (item.path.clone(), all[&item.key].clone())).collect(),
        None => all,
    }
}

fn field(pod: &Pod, selector: &ObjectFieldSelector) -> String {
    match selector.field_path.as_str() {
        "metadata.name" => pod.name_any(),
        "metadata.namespace" => pod.namespace().unwrap(),
        "metadata.uid" => pod.uid().unwrap(),
        "status.podIP" => "127.0.0.1".into(),
        other => panic!("no such field is played: {other}"),
    }
}
