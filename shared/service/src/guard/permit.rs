//! Operations as types, and the proof that one was allowed.

use std::marker::PhantomData;

use belay_api::authority::{Operation, Principal};

use super::caller::run_of;
use crate::{CompanyId, RunId};

/// An operation as a type, so that a permit for one cannot serve for another.
pub trait Op: Send + 'static {
    const OPERATION: Operation;
}

/// The operations of the policy.
pub mod op {
    macro_rules! operations {
        ($($name:ident),+) => {$(
            pub struct $name;

            impl super::Op for $name {
                const OPERATION: super::Operation = super::Operation::$name;
            }
        )+};
    }

    operations!(WhoAmI, CheckOthers, WatchAccess, ListDecisions, IssueRunTokens, ManageInstance, ManageTokens);
    operations!(ListPrincipals, PutMember, ManageOwners, PutAgent, PutService, RemovePrincipal, SetGrant);
    operations!(ReadTask, ListTasks, PutTask, StartRun, ReportRun, StopRun, ReopenTask, ClaimContinuations);
    operations!(RetryTask, RecoverWorkspace, RetryExport, ConfirmOwnerStop, ReconstructWorkspace, RecordFileRepair);
    operations!(AbandonHold, AddAttachment, PutCompanySettings, CheckpointSandbox, ExportSnapshot, SetWorkspacePrivacy);
    operations!(PostMessage, ResolveAction, DelegateAction, SetGate, PutConnection, PutConversation, WatchEvents);
    operations!(BeginEffect, ReportEffect, ClaimEffects, ResolveEffect, ReplayEffect, ResolveEmail, ReconcileExecution);
    operations!(RepairBaseRef, ReconcileBranch, CollectGarbage, CheckPromises);
    operations!(PurgeTask, PurgeWorkspace, FinishPurge);
    operations!(CreateWorkspace, ReadWorkspace, PrepareSandbox, ManageHold, FollowHolds, FetchAttachments);
}

/// Who changes a company's data, as receipts and the audit trail name them.
#[derive(Clone, Debug)]
pub struct Actor {
    pub company: CompanyId,
    pub id: String,
    /// For people to read. Belay itself has none.
    pub name: String,
    /// The run whose token acts, and which must therefore be live.
    pub run: Option<RunId>,
}

impl Actor {
    /// Belay itself, doing stored work.
    pub fn system(company: CompanyId) -> Self {
        Self { company, id: "system".into(), name: String::new(), run: None }
    }

    fn of(principal: &Principal, company: CompanyId) -> Self {
        let id = format!("{}:{}", principal.kind().name(), principal.id);
        Self { company, id, name: principal.shown_name(), run: run_of(principal) }
    }
}

/// Proof that authority allowed operation `O` a moment ago.
pub struct Permit<O> {
    actor: Actor,
    principal: Principal,
    operation: PhantomData<fn() -> O>,
}

impl<O> Permit<O> {
    pub(super) fn new(principal: Principal, company: CompanyId) -> Self {
        Self { actor: Actor::of(&principal, company), principal, operation: PhantomData }
    }

    /// The caller, as the decision saw them.
    pub fn principal(&self) -> &Principal {
        &self.principal
    }

    /// The caller, within the company that the decision was about.
    pub fn actor(&self) -> Actor {
        self.actor.clone()
    }
}

/// Something that handlers can use only with a permit.
#[derive(Clone)]
pub struct Guarded<T>(T);

impl<T> Guarded<T> {
    pub fn new(inner: T) -> Self {
        Self(inner)
    }

    pub fn open<O>(&self, _: &Permit<O>) -> &T {
        &self.0
    }
}
