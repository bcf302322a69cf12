//! Between the service's types and the API's messages.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use belay_api::provider::incarnation::Provider;
use belay_api::time::timestamp;
use belay_api::{Refusal, provider, workspace as wire};
use belay_contain::{Cgroup, Process};
use belay_service::guard::Privacy;
use belay_service::input;
use belay_snapshot::{Progress, SnapshotId};

use crate::hold::{Hold, HoldKey};
use crate::sandbox::{External, Filled, Incarnation};
use crate::store::HoldRef;
use crate::store::attachments::{Attachment, Exception};
use crate::store::workspaces::Workspace;

const LISTED_OMISSIONS: usize = 100;

pub fn text(id: Option<impl ToString>) -> String {
    id.map(|id| id.to_string()).unwrap_or_default()
}

pub fn bytes(path: &Path) -> Vec<u8> {
    path.as_os_str().as_bytes().to_vec()
}

pub fn workspace(workspace: &Workspace) -> wire::Workspace {
    wire::Workspace {
        id: workspace.id.to_string(),
        name: text(workspace.name.as_ref()),
        directory: workspace.directory.as_deref().map(bytes).unwrap_or_default(),
        head_snapshot_id: text(workspace.head),
        epoch: workspace.epoch,
        holder_run_id: text(workspace.holder),
        start_from_checkpoint: workspace.start_from_checkpoint,
        privacy: Some(wire::Privacy {
            private: workspace.privacy.private,
            grantees: workspace.privacy.readers.clone(),
        }),
        git_worktree: workspace.worktree.as_ref().map(|it| wire::GitWorktree {
            repository: bytes(&it.repository),
            base_ref: it.base_ref.clone(),
            branch: it.branch.clone(),
            directory: bytes(&it.directory),
        }),
        excludes: Some(wire::Excludes { patterns: workspace.excludes.clone() }),
    }
}

pub fn parse_privacy(privacy: &wire::Privacy) -> Result<Privacy, Refusal> {
    Ok(Privacy { private: privacy.private, readers: input::ids("privacy.grantees", &privacy.grantees)? })
}

pub fn hold(hold: &Hold) -> wire::Hold {
    wire::Hold {
        run_id: hold.key.run.to_string(),
        task_id: hold.task.clone(),
        workspace_id: hold.workspace.to_string(),
        epoch: hold.epoch.unwrap_or_default(),
        outcome: hold.outcome().map(Into::into).unwrap_or_default(),
        proof: hold.proof.map(Into::into).unwrap_or_default(),
        snapshot_id: text(hold.exported),
        sandbox: text(hold.sandbox.as_ref().map(|sandbox| &sandbox.incarnation)),
        copier: text(hold.copier()),
        evidence: hold.evidence,
        owed: text(hold.owed.as_ref().map(|owed| &owed.why)),
        new_evidence: hold.owed.as_ref().is_some_and(|owed| owed.evidence < Some(hold.evidence)),
        checkpoint_snapshot_id: text(hold.sandbox.as_ref().and_then(|sandbox| sandbox.checkpoint)),
        fault: hold.fault.map(Into::into).unwrap_or_default(),
        changes: hold.exported.map(|_| hold.changes),
        attachment_ids: hold.attachments.iter().map(ToString::to_string).collect(),
    }
}

pub fn progress(progress: &Progress) -> wire::Progress {
    wire::Progress { entries: progress.entries(), bytes: progress.bytes() }
}

pub fn exception(exception: Exception) -> wire::Exception {
    wire::Exception { path: exception.path, kind: exception.kind.into(), reason: exception.reason }
}

pub fn omissions(omissions: impl IntoIterator<Item = (PathBuf, String)>) -> Vec<wire::Exception> {
    let kind = wire::ExceptionKind::Omitted.into();
    omissions
        .into_iter()
        .take(LISTED_OMISSIONS)
        .map(|(path, reason)| wire::Exception { path: bytes(&path), kind, reason })
        .collect()
}

pub fn filled((filled, left_out): (Filled, Vec<(PathBuf, String)>)) -> wire::FillSandboxResponse {
    wire::FillSandboxResponse {
        snapshot_id: filled.contents().to_string(),
        omissions: omissions(left_out),
        checkpoint_run_id: text(filled.resumed.map(|(run, _)| run)),
    }
}

pub fn path(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}

pub fn parse_snapshot_id(field: &str, id: &str) -> Result<SnapshotId, Refusal> {
    id.parse().map_err(|_| input::invalid(field, "be 64 hex digits"))
}

pub fn attachment(attachment: Attachment, exceptions: Vec<Exception>) -> wire::Attachment {
    wire::Attachment {
        id: attachment.id.to_string(),
        task_id: attachment.task_id,
        run_id: text(attachment.run_id),
        exception_count: attachment.exception_count.cast_unsigned(),
        snapshot_id: attachment.snapshot_id,
        workspace_id: text(Some(attachment.workspace_id).filter(|id| !id.0.is_nil())),
        private_snapshot_id: text(attachment.private_snapshot_id),
        kind: attachment.kind.into(),
        entries: attachment.entries.cast_unsigned(),
        bytes: attachment.bytes.cast_unsigned(),
        create_time: Some(timestamp(attachment.created_at)),
        exceptions: exceptions.into_iter().map(exception).collect(),
    }
}

pub fn parse_hold_ref(hold: Option<wire::HoldRef>) -> Result<HoldRef, Refusal> {
    let hold = hold.unwrap_or_default();
    Ok(HoldRef {
        key: HoldKey {
            company: input::uuid("hold.company_id", &hold.company_id)?,
            run: input::uuid("hold.run_id", &hold.run_id)?,
        },
        workspace: input::uuid("hold.workspace_id", &hold.workspace_id)?,
        task: input::id("hold.task_id", &hold.task_id)?,
    })
}

pub fn parse_incarnation(key: HoldKey, incarnation: Option<provider::Incarnation>) -> Result<Incarnation, Refusal> {
    match incarnation.and_then(|incarnation| incarnation.provider) {
        Some(Provider::Local(provider::LocalIncarnation { keeper: Some(keeper), cgroup })) => {
            let provider::Process { machine, boot_id, pid_namespace, pid, start_time } = keeper;
            Ok(Incarnation::Local(belay_contain::Incarnation {
                keeper: Process { machine, boot_id, pid_namespace, pid, start_time },
                cgroup: cgroup.map(|provider::Cgroup { path, id }| Cgroup { path, id }),
            }))
        }
        Some(Provider::External(provider::ExternalIncarnation { provider, sandbox: Some(sandbox) })) => {
            input::id("sandbox_id", &sandbox.sandbox_id).and(input::id("incarnation_id", &sandbox.incarnation_id))?;
            Ok(Incarnation::External(External { provider: input::id("provider", &provider)?, sandbox }))
        }
        Some(Provider::Pod(provider::PodIncarnation { name, uid })) => {
            // The name becomes part of a URL.
            let is_plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"-.".contains(&byte);
            if !name.bytes().all(is_plain) || !name.starts_with(char::is_alphanumeric) {
                return Err(input::invalid("pod.name", "be a pod's name"));
            }
            let (name, uid) = (input::id("pod.name", &name)?, input::uuid("pod.uid", &uid)?);
            Ok(Incarnation::Pod(belay_kubernetes::PodRef { run: key.run.0, name, uid }))
        }
        Some(Provider::SnapshotId(id)) => parse_snapshot_id("incarnation.snapshot_id", &id).map(Incarnation::Snapshot),
        _ => {
            Err(input::invalid("incarnation", "name a local keeper, a provider and its sandbox, a pod, or a snapshot"))
        }
    }
}
