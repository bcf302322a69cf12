//! A kubelet's part: it writes a pod's status, and runs the pod's real command with its real variables.
//!
//! Every image is this machine, with `belay` as its entrypoint. A volume is a directory, and a path under one of a
//! container's mounts is rewritten to lead there.

use std::fs;
use std::path::PathBuf;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::Command;

use super::api::{Api, PODS, SECRETS, items, text};
use crate::support::process::{Output, Process};

const BELAY: &str = env!("CARGO_BIN_EXE_belay");
const READ_ONLY: &str = r#"mount --bind -o ro "$BELAY_VOLUME" "$BELAY_VOLUME" && exec "$@""#;

pub struct Kubelet {
    api: Api,
    volumes: TempDir,
}

pub fn running() -> Value {
    json!({"running": {}})
}

pub fn waiting() -> Value {
    json!({"waiting": {"reason": "PodInitializing"}})
}

pub fn exited(code: i32) -> Value {
    json!({"terminated": {"exitCode": code, "reason": if code == 0 { "Completed" } else { "Error" }}})
}

/// What a kubelet writes of a container that its runtime no longer knows.
pub fn not_found() -> Value {
    json!({"terminated": {"exitCode": 137, "reason": "ContainerStatusUnknown"}})
}

pub fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

/// A pod's status, with the state that `state` gives each container by its name. One with a null state has none.
pub fn status(pod: &Value, phase: &str, state: impl Fn(&str) -> Value) -> Value {
    let of = |containers: &str| {
        let one = |container: &Value| {
            let (name, image) = (&container["name"], &container["image"]);
            let state = Some(state(text(name))).filter(|state| !state.is_null())?;
            Some(
                json!({"name": name, "image": image, "imageID": "", "ready": false, "restartCount": 0, "state": state}),
            )
        };
        items(&pod["spec"][containers]).iter().filter_map(one).collect::<Vec<_>>()
    };
    json!({
        "phase": phase,
        "initContainerStatuses": of("initContainers"),
        "containerStatuses": of("containers"),
        "ephemeralContainerStatuses": of("ephemeralContainers"),
    })
}

impl Kubelet {
    pub fn new(api: Api) -> Self {
        Self { api, volumes: tempfile::tempdir().unwrap() }
    }

    /// The directory of a claim, or of another volume by its name.
    pub fn volume(&self, name: &str) -> PathBuf {
        let path = self.volumes.path().join(name);
        fs::create_dir_all(&path).unwrap();
        path
    }

    /// Returns the pod, unless it is gone.
    pub async fn write(&self, pod: &Value, status: Value) -> Option<Value> {
        self.api.patch_part(PODS, name(pod), "status", json!({"status": status})).await
    }

    /// Reports a pod's end. If it is being deleted, its kubelet has the last word on that too.
    pub async fn end(&self, pod: &Value, status: Value) {
        let written = self.write(pod, status).await.unwrap_or_default();
        if !written["metadata"]["deletionTimestamp"].is_null() {
            self.api.delete(PODS, name(pod), Some(0)).await;
        }
    }

    /// Reports that the container that was started exited, having said `message`.
    pub async fn end_with(&self, pod: &Value, code: i32, message: &str) {
        let (first, mut state) = (&pod["spec"]["containers"][0], exited(code));
        if code != 0 && first["terminationMessagePolicy"] == "FallbackToLogsOnError" {
            state["terminated"]["message"] = message.into();
        }
        let state = |name: &str| if first["name"] == name { state.clone() } else { exited(0) };
        self.end(pod, status(pod, if code == 0 { "Succeeded" } else { "Failed" }, state)).await;
    }

    /// Runs a pod's init containers, and starts its one container.
    pub async fn start(&self, pod: &Value) -> Process {
        // All pods share one emptyDir, since a copy of the binary for each would take most of the test's time.
        if fs::read_dir(self.volume("belay")).unwrap().next().is_none() {
            for init in items(&pod["spec"]["initContainers"]) {
                Process::spawn(&mut self.command(pod, init).await).output().await.exited(0);
            }
        }
        let first = &pod["spec"]["containers"][0];
        let mut command = self.command(pod, first).await;
        self.write(pod, status(pod, "Running", |name| if first["name"] == name { running() } else { exited(0) })).await;
        Process::spawn(&mut command)
    }

    /// Waits for a started container, and reports its end.
    pub async fn reap(&self, pod: &Value, container: Process) -> Output {
        let output = container.output().await;
        self.end_with(pod, output.code.unwrap_or(137), &output.stderr).await;
        output
    }

    pub async fn run(&self, pod: &Value) -> Output {
        self.reap(pod, self.start(pod).await).await
    }

    /// One of a container's variables.
    pub async fn value(&self, pod: &Value, variable: &Value) -> String {
        let (secret, field) = (&variable["valueFrom"]["secretKeyRef"], &variable["valueFrom"]["fieldRef"]);
        if !secret.is_null() {
            let found = self.api.get(SECRETS, text(&secret["name"])).await.expect("a pod's Secret is missing");
            String::from_utf8(STANDARD.decode(text(&found["data"][text(&secret["key"])])).unwrap()).unwrap()
        } else if !field.is_null() {
            text(text(&field["fieldPath"]).split('.').fold(pod, |part, key| &part[key])).into()
        } else {
            text(&variable["value"]).into()
        }
    }

    pub async fn command(&self, pod: &Value, container: &Value) -> Command {
        let (mut mounts, mut is_read_only) = (Vec::new(), false);
        for mount in items(&container["volumeMounts"]) {
            let volume = items(&pod["spec"]["volumes"]).iter().find(|it| it["name"] == mount["name"]).unwrap();
            let claim = volume["persistentVolumeClaim"]["claimName"].as_str();
            is_read_only |= claim.is_some() && mount["readOnly"] == true;
            mounts.push((text(&mount["mountPath"]), self.volume(claim.unwrap_or(text(&mount["name"])))));
        }
        let mounted = |word: &str| {
            let inside = |(at, place): &(&str, PathBuf)| Some(format!("{}{}", place.display(), word.strip_prefix(at)?));
            mounts.iter().find_map(inside).unwrap_or_else(|| word.into())
        };

        let mut words = Vec::new();
        if is_read_only {
            words.extend(["unshare", "--map-root-user", "--mount", "sh", "-c", READ_ONLY, "sh"].map(String::from));
        }
        if container["command"].is_null() {
            words.push(BELAY.into());
        }
        words.extend(items(&container["command"]).iter().chain(items(&container["args"])).map(|it| mounted(text(it))));
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).env_clear().env("PATH", std::env::var_os("PATH").unwrap());
        for variable in items(&container["env"]) {
            command.env(text(&variable["name"]), mounted(&self.value(pod, variable).await));
        }
        command.env("BELAY_VOLUME", mounted(belay_kubernetes::VOLUME));
        command
    }
}
