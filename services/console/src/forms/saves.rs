//! The repairs of a save that has gone wrong.

use belay_api::authority::Operation;
use belay_api::recovery::*;
use belay_api::workspace::{Attachment, GetHoldRequest};
use belay_wording::{capital, files, moment};

use super::sheet::{Answer, Field};
use super::subjects::{OnAction, target};
use super::{Done, Failure, Form, Offer, Pairs, Risk, Sent, Sheet};
use crate::{Problem, Visitor};

pub struct Recover;

impl Form for Recover {
    const OFFER: Offer =
        Offer { operation: Operation::RecoverWorkspace, path: "/forms/recover", label: "Recover the files" };
    type Subject = OnAction;

    async fn sheet(_: &Visitor, _: &OnAction) -> Result<Sheet, Problem> {
        Ok(Sheet::new(
            "Belay tries now to save the run's retained files, and keeps any newer ones. After a fallback, it attaches \
             them instead. No run starts.",
        ))
    }

    async fn call(visitor: &Visitor, sent: &Sent) -> Result<Done, Failure> {
        let request = RecoverWorkspaceRequest { request_id: sent.request_id(), target: Some(target(&sent.seen)) };
        visitor.repairs().recover_workspace(request).await?;
        Ok(Done::SaveQueued)
    }
}

pub struct RetryExport;

impl Form for RetryExport {
    const OFFER: Offer =
        Offer { operation: Operation::RetryExport, path: "/forms/retry-export", label: "Retry the export" };
    type Subject = OnAction;

    async fn sheet(_: &Visitor, _: &OnAction) -> Result<Sheet, Problem> {
        let lead = "Belay tries now to save from the same sandbox, and then commits the run's result. No run starts.";
        Ok(Sheet::new(lead).ask(Field::lines("note", "What was mended").required()))
    }

    async fn call(visitor: &Visitor, sent: &Sent) -> Result<Done, Failure> {
        let (target, note) = (Some(target(&sent.seen)), sent.typed.text("note"));
        visitor.repairs().retry_export(RetryExportRequest { request_id: sent.request_id(), target, note }).await?;
        Ok(Done::ExportQueued)
    }
}

pub struct ConfirmStop;

impl Form for ConfirmStop {
    const OFFER: Offer =
        Offer { operation: Operation::ConfirmOwnerStop, path: "/forms/confirm-stop", label: "Confirm the stop" };
    type Subject = OnAction;

    async fn sheet(visitor: &Visitor, OnAction { action, .. }: &OnAction) -> Result<Sheet, Problem> {
        let owners = if action.kind() == ActionKind::Save {
            let request = GetHoldRequest { run_id: action.run_id.clone(), page_size: 1, ..Default::default() };
            let hold = visitor
                .workspace()?
                .get_hold(request)
                .await
                .map_err(Problem::of_workspace)?
                .into_inner()
                .hold
                .unwrap_or_default();
            vec![("The copier", hold.copier), ("The sandbox", hold.sandbox)]
        } else {
            vec![("The run", action.run_id.clone())]
        };
        let owners = owners.into_iter().filter(|(_, owner)| !owner.is_empty());
        let owners = owners.map(|(label, owner)| Answer { label: label.into(), hint: owner.clone(), value: owner });
        Ok(Sheet::new(
            "Nothing proves to Belay that this stopped. Your word stands in for proof, and is recorded as yours.",
        )
        .ask(Field::one_of("owner", "What stopped", owners))
        .ask(Field::evidence("How you know")))
    }

    fn risk(_: &Pairs) -> Option<Risk> {
        Some(Risk {
            warning: "If it is still running, half-written files may be saved, two writers may damage the workspace, \
                      and work may be done twice. Silence or a timeout does not show that it stopped.",
            acknowledgement: "I have checked that it and all its children have stopped",
            only_with: None,
        })
    }

    async fn call(visitor: &Visitor, sent: &Sent) -> Result<Done, Failure> {
        let request = ConfirmOwnerStopRequest {
            request_id: sent.request_id(),
            target: Some(target(&sent.seen)),
            owner: sent.typed.text("owner"),
            stopped: true,
            evidence: sent.typed.text("evidence"),
        };
        visitor.repairs().confirm_owner_stop(request).await?;
        Ok(Done::Attested)
    }
}

pub struct Reconstruct;

fn attachment(attachment: Attachment) -> Answer {
    let label = capital(&files::attachment(&attachment));
    Answer { hint: format!("{} · {}", moment(attachment.create_time), attachment.id), value: attachment.id, label }
}

impl Form for Reconstruct {
    const OFFER: Offer = Offer {
        operation: Operation::ReconstructWorkspace,
        path: "/forms/reconstruct",
        label: "Reconstruct the workspace",
    };
    type Subject = OnAction;

    async fn sheet(visitor: &Visitor, OnAction { task, .. }: &OnAction) -> Result<Sheet, Problem> {
        let request = ListAttachmentsRequest { task_id: task.id.clone(), page_size: 1_000, ..Default::default() };
        let attachments = visitor.recovery().list_attachments(request).await?.into_inner().attachments;
        let hint = match attachments[..] {
            [] => "It needs one, and the task has none. Add one with: belay attachments TASK --add PATH",
            _ => "Choose 1 to 20. Belay checks them now, and again when the run starts.",
        };
        let attachments = Field::any_of("attachment", "What to go on from", attachments.into_iter().map(attachment));
        Ok(Sheet::new("The run's sandbox was destroyed. One continuation starts from the head, with the attachments.")
            .saw("version", task.version)
            .ask(attachments.hint(hint))
            .ask(Field::evidence("What is known of the run's outcome")))
    }

    fn risk(_: &Pairs) -> Option<Risk> {
        Some(Risk {
            warning: "Whatever the run changed that is not in these attachments is lost for good, and its result is \
                      not committed.",
            acknowledgement: "I accept the loss of that work",
            only_with: None,
        })
    }

    async fn call(visitor: &Visitor, sent: &Sent) -> Result<Done, Failure> {
        let request = ReconstructWorkspaceRequest {
            request_id: sent.request_id(),
            target: Some(target(&sent.seen)),
            expected_version: sent.seen.number("version")?,
            attachment_ids: sent.typed.all("attachment").map(String::from).collect(),
            acknowledge_loss: true,
            evidence: sent.typed.text("evidence"),
        };
        visitor.repairs().reconstruct_workspace(request).await?;
        Ok(Done::LossAcknowledged)
    }
}

pub struct RecordRepair;

impl Form for RecordRepair {
    const OFFER: Offer =
        Offer { operation: Operation::RecordFileRepair, path: "/forms/record-repair", label: "Record a file repair" };
    type Subject = OnAction;

    async fn sheet(_: &Visitor, _: &OnAction) -> Result<Sheet, Problem> {
        let lead = "For when you have recovered the run's files yourself. The hold is freed for other tasks. This task \
                    stays as it is, and gets no continuation.";
        Ok(Sheet::new(lead).ask(Field::evidence("What you recovered, and where it is")))
    }

    fn risk(_: &Pairs) -> Option<Risk> {
        Some(Risk {
            warning: "Belay stops trying to save these files, and attaches none. What you have not recovered never \
                      reaches the workspace.",
            acknowledgement: "I have the files that matter, and accept the loss of the rest",
            only_with: None,
        })
    }

    async fn call(visitor: &Visitor, sent: &Sent) -> Result<Done, Failure> {
        let (target, evidence) = (Some(target(&sent.seen)), sent.typed.text("evidence"));
        let request = RecordFileRepairRequest { request_id: sent.request_id(), target, evidence };
        visitor.repairs().record_file_repair(request).await?;
        Ok(Done::RepairRecorded)
    }
}

pub struct Abandon;

impl Form for Abandon {
    const OFFER: Offer = Offer { operation: Operation::AbandonHold, path: "/forms/abandon", label: "Abandon the hold" };
    type Subject = OnAction;

    async fn sheet(_: &Visitor, _: &OnAction) -> Result<Sheet, Problem> {
        let lead = "The fallback runs now: it attaches the run's changes if it can read them, and frees the workspace.";
        Ok(Sheet::new(lead).ask(Field::lines("reason", "Reason").required()))
    }

    fn risk(_: &Pairs) -> Option<Risk> {
        Some(Risk {
            warning: "The run's changes will never be applied to the workspace, and its result is not committed. The \
                      next run starts without them, and may do the same work again.",
            acknowledgement: "I accept that the workspace loses these changes",
            only_with: None,
        })
    }

    async fn call(visitor: &Visitor, sent: &Sent) -> Result<Done, Failure> {
        let (target, reason) = (Some(target(&sent.seen)), sent.typed.text("reason"));
        visitor.repairs().abandon_hold(AbandonHoldRequest { request_id: sent.request_id(), target, reason }).await?;
        Ok(Done::FallbackQueued)
    }
}
