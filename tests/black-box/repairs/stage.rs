//! Saves that have gone wrong in each of the ways that a repair is for, and one way to ask for any repair.

use std::fs;
use std::path::PathBuf;

use belay_api::recovery::finish_run_request::Report;
use belay_api::recovery::*;
use belay_api::workspace::{Attachment, GetHoldRequest, Hold};
use belay_client::request_id;
use belay_contain::Process;
use tonic::Status;

use crate::support::deployment::Deployment;
pub use crate::support::platform::archive;
use crate::support::platform::*;
use crate::support::provider::{External, Fault, Provider};

/// Nothing falls due while a test runs, so whatever moves a save is the repair.
const SETTINGS: &str = r#"
[recovery]
save_delay = "1h"
save_window = "100h"
lost_after = "1h"
turn = "1h"
continuation_delay = "0s"
[workspace]
max_entries = 50
"#;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Repair {
    Recover,
    RetryExport,
    ConfirmStop,
    Reconstruct,
    RecordFiles,
    Abandon,
}

/// The fields of every repair's request.
#[derive(Clone, Debug)]
pub struct Ask {
    /// A new one for each call, unless it is set.
    pub request_id: Option<String>,
    pub target: RepairTarget,
    /// The note, evidence or reason.
    pub text: String,
    /// `stopped` or `acknowledge_loss`.
    pub affirmed: bool,
    pub owner: String,
    pub version: u64,
    pub attachments: Vec<String>,
}

/// A task whose save needs a repair. Its run wrote "done" to the file "work".
pub struct Case {
    pub task: String,
    pub workspace: String,
    pub run: External,
    /// A well-formed request that means this save.
    pub ask: Ask,
}

pub struct Stage {
    pub deployment: Deployment,
    pub provider: Provider,
    pub platform: Platform,
    pub owner: Platform,
}

pub fn done() -> Report {
    result(NextStep::Done)
}

pub fn in_state(state: SaveState) -> impl Fn(&Task) -> bool {
    move |task| save(task).state() == state
}

/// A copier that nothing on this machine can see.
pub fn distant_copier() -> Process {
    Process { machine: "elsewhere".into(), ..Process::current().unwrap() }
}

impl Ask {
    /// For the open action of the task's latest run, and of its save if it has both.
    pub fn about(task: &Task) -> Self {
        let action = task.actions.iter().max_by_key(|action| action.kind() == ActionKind::Save).expect("no action");
        Self {
            request_id: None,
            target: RepairTarget {
                task_id: task.id.clone(),
                action_id: action.id.clone(),
                run_id: action.run_id.clone(),
            },
            text: "I looked at the machine myself.".into(),
            affirmed: true,
            owner: "nobody".into(),
            version: task.version,
            attachments: vec![request_id()],
        }
    }
}

impl Stage {
    pub async fn start() -> Self {
        let (deployment, provider) = Deployment::with_provider(SETTINGS).await;
        Self { platform: deployment.platform(), owner: deployment.owner(), deployment, provider }
    }

    pub async fn ask(&self, repair: Repair, ask: &Ask) -> Result<Task, Status> {
        self.ask_as(&self.owner, repair, ask).await
    }

    pub async fn ask_as(&self, caller: &Platform, repair: Repair, ask: &Ask) -> Result<Task, Status> {
        let Ask { request_id: chosen, target, text, affirmed, owner, version, attachments } = ask.clone();
        let (request_id, target, mut api) = (chosen.unwrap_or_else(request_id), Some(target), caller.repairs());
        let task = match repair {
            Repair::Recover => {
                api.recover_workspace(RecoverWorkspaceRequest { request_id, target }).await?.into_inner().task
            }
            Repair::RetryExport => {
                api.retry_export(RetryExportRequest { request_id, target, note: text }).await?.into_inner().task
            }
            Repair::ConfirmStop => {
                let request = ConfirmOwnerStopRequest { request_id, target, owner, stopped: affirmed, evidence: text };
                api.confirm_owner_stop(request).await?.into_inner().task
            }
            Repair::Reconstruct => {
                let request = ReconstructWorkspaceRequest {
                    request_id,
                    target,
                    expected_version: version,
                    attachment_ids: attachments,
                    acknowledge_loss: affirmed,
                    evidence: text,
                };
                api.reconstruct_workspace(request).await?.into_inner().task
            }
            Repair::RecordFiles => {
                let request = RecordFileRepairRequest { request_id, target, evidence: text };
                api.record_file_repair(request).await?.into_inner().task
            }
            Repair::Abandon => {
                api.abandon_hold(AbandonHoldRequest { request_id, target, reason: text }).await?.into_inner().task
            }
        };
        Ok(task.unwrap())
    }

    /// A live run of a new task, in a new stored workspace.
    pub async fn running(&self, task: &str) -> External {
        self.running_in(task, &self.platform.stored(task).await).await
    }

    pub async fn running_in(&self, task: &str, workspace: &str) -> External {
        self.platform.put(task, facts(workspace)).await;
        let run = self.provider.start(&self.platform, task).await;
        run.sh("printf done > work").await;
        run
    }

    /// The first attempt has failed, and the hold is kept.
    pub async fn failing(&self, task: &str, fault: Fault, report: Report) -> Case {
        self.fail(self.running(task).await, fault, report).await
    }

    pub async fn fail(&self, run: External, fault: Fault, report: Report) -> Case {
        run.fail(fault);
        run.finish(report).await;
        // The proof travels apart from the failure, and may come after it.
        let has_proof = |task: &Task| fault != Fault::Unreadable || save(task).proof != 0;
        self.case(run, |task| !save(task).failure.is_empty() && has_proof(task)).await
    }

    /// The fallback has freed the hold, but could not read the files. A continuation is offered.
    pub async fn owed(&self, task: &str, fault: Fault) -> Case {
        let case = self.failing(task, fault, done()).await;
        // A reason of its own, so that a test's request is no repeat of this one.
        self.ask(Repair::Abandon, &Ask { text: "The provider is down.".into(), ..case.ask }).await.unwrap();
        self.case(case.run, in_state(SaveState::Owed)).await
    }

    /// The sandbox has more entries than a snapshot may.
    pub async fn too_large(&self, task: &str) -> Case {
        let run = self.running(task).await;
        run.sh("touch $(seq 60)").await;
        run.finish(done()).await;
        self.case(run, in_state(SaveState::Owed)).await
    }

    /// The sandbox was destroyed with an accepted result. The request names an attachment with the file "notes".
    pub async fn lost(&self, task: &str, fault: Fault) -> Case {
        let case = self.failing(task, fault, done()).await;
        case.run.destroy().await;
        case.run.mend();
        // The loss may have been noticed already, and then a Retry is refused.
        let _ = self.owner.try_retry(task, case.run.run_id()).await;
        let mut case = self.case(case.run, in_state(SaveState::Lost)).await;
        case.ask.attachments = vec![self.attach(task, &[("notes", "what the run had found")]).await.id];
        case
    }

    /// The files are stored, but `copier` may still be writing the directory. The request names it.
    pub async fn copying(&self, task: &str, copier: &Process) -> Case {
        fs::create_dir(self.directory(task)).unwrap();
        let workspace = self.platform.directory(&self.directory(task)).await.unwrap();
        let case = self.fail(self.running_in(task, &workspace).await, Fault::Unreadable, done()).await;
        let claim = sqlx::query("UPDATE belay_workspace.holds SET copier = $1 WHERE run_id = $2::uuid");
        claim.bind(copier.to_string()).bind(case.run.run_id()).execute(&self.deployment.database).await.unwrap();
        case.run.mend();
        self.owner.retry(task, case.run.run_id()).await;
        let mut case = self.case(case.run, in_state(SaveState::AwaitingEvidence)).await;
        case.ask.owner = self.hold(&case.run).await.copier;
        case
    }

    async fn case(&self, run: External, holds: impl Fn(&Task) -> bool) -> Case {
        let Run { task_id, workspace_id, .. } = run.started.run.clone().unwrap();
        let task = self.platform.until(&task_id, holds).await;
        let ask = Ask { owner: self.hold(&run).await.sandbox, ..Ask::about(&task) };
        Case { task: task_id, workspace: workspace_id, run, ask }
    }

    /// The directory of a task that [`copying`](Self::copying) made.
    pub fn directory(&self, task: &str) -> PathBuf {
        self.deployment.path("roots").join(task)
    }

    pub async fn hold(&self, run: &External) -> Hold {
        let request = GetHoldRequest { run_id: run.run_id().into(), ..Default::default() };
        self.owner.workspaces().get_hold(request).await.unwrap().into_inner().hold.unwrap()
    }

    /// Sends the archive in pieces that do not line up with its records.
    pub async fn try_attach(&self, request_id: &str, task: &str, tar: &[u8]) -> Result<Attachment, Status> {
        let piece = |tar: &[u8]| AddAttachmentRequest { tar: tar.into(), ..Default::default() };
        let mut pieces: Vec<_> = tar.chunks(700).map(piece).collect();
        (pieces[0].request_id, pieces[0].task_id) = (request_id.into(), task.into());
        let reply = self.owner.recovery().add_attachment(tokio_stream::iter(pieces)).await?;
        Ok(reply.into_inner().attachment.unwrap())
    }

    pub async fn attach(&self, task: &str, files: &[(&str, &str)]) -> Attachment {
        self.try_attach(&request_id(), task, &archive(files)).await.unwrap()
    }

    /// Flips a bit in the first block of each of a workspace's packs.
    pub fn damage_store(&self, workspace: &str) {
        let mut top = fs::read_dir(self.deployment.path("data/objects")).unwrap().map(Result::unwrap);
        let company = top.find(|entry| entry.file_name() != "marks").unwrap();
        for pack in fs::read_dir(company.path().join(workspace).join("packs")).unwrap().map(Result::unwrap) {
            let mut bytes = fs::read(pack.path()).unwrap();
            bytes[12] ^= 1;
            fs::write(pack.path(), bytes).unwrap();
        }
    }

    /// The files that a run of a new task starts with.
    pub async fn next_files(&self, workspace: &str) -> std::collections::BTreeMap<String, String> {
        let task = request_id();
        self.platform.put(&task, facts(workspace)).await;
        self.provider.start(&self.platform, &task).await.files().await
    }
}
