//! Whoever is signed in, and the API as they may use it. The console has no other way to call Belay.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::request::Parts;
use belay_api::authority::{BatchAuthorizeRequest, Decision, Operation, Principal, Question, Resource, WhoAmIRequest};
use belay_client::{
    BoardClient, DiagnosisClient, EffectClient, EventClient, GateClient, InputClient, RecoveryClient, RepairClient,
    Token, TrailClient, WorkspaceClient,
};
use maud::Markup;

use crate::guards::form;
use crate::problem::Problem;
use crate::session::Session;
use crate::{App, Peers};

/// Every call that is made while a request is handled carries that request's deadline.
#[derive(Clone)]
pub struct Visitor(Arc<Known>);

struct Known {
    peers: Peers,
    token: Token,
    principal: Principal,
    session: Session,
}

impl Visitor {
    /// Asks authority on every request, so that a lost right bites here as soon as anywhere.
    pub(crate) async fn of(app: &App, session: Session) -> Result<Self, Problem> {
        let (peers, token) = (app.peers.clone(), session.token(app)?);
        let reply = peers.authority.authority(&token).who_am_i(WhoAmIRequest {}).await?.into_inner();
        Ok(Self(Arc::new(Known { peers, token, principal: reply.principal.unwrap_or_default(), session })))
    }

    pub(crate) fn session(&self) -> &Session {
        &self.0.session
    }

    pub fn principal(&self) -> &Principal {
        &self.0.principal
    }

    /// The hidden field without which no POST is accepted. It is the same for the whole session.
    pub fn form_guard(&self) -> Markup {
        form::field(&self.0.session.form_token)
    }

    /// Whether authority would allow this now. A default resource is the company as a whole.
    pub async fn may(&self, operation: Operation, resource: Resource) -> Result<bool, Problem> {
        let questions = vec![Question { operation: operation.into(), resource: Some(resource) }];
        let request = BatchAuthorizeRequest { subject: None, questions, filtering: true };
        let reply = self.0.peers.authority.authority(&self.0.token).batch_authorize(request).await?.into_inner();
        Ok(reply.answers.first().is_some_and(|answer| answer.decision() == Decision::Allowed))
    }

    pub fn recovery(&self) -> RecoveryClient {
        self.0.peers.recovery.recovery(&self.0.token)
    }

    pub fn board(&self) -> BoardClient {
        self.0.peers.recovery.board(&self.0.token)
    }

    pub fn trail(&self) -> TrailClient {
        self.0.peers.recovery.trail(&self.0.token)
    }

    pub fn diagnosis(&self) -> DiagnosisClient {
        self.0.peers.recovery.diagnosis(&self.0.token)
    }

    pub fn repairs(&self) -> RepairClient {
        self.0.peers.recovery.repairs(&self.0.token)
    }

    pub fn effects(&self) -> EffectClient {
        self.0.peers.recovery.effects(&self.0.token)
    }

    pub fn gates(&self) -> GateClient {
        self.0.peers.recovery.gates(&self.0.token)
    }

    pub fn input(&self) -> InputClient {
        self.0.peers.recovery.input(&self.0.token)
    }

    pub fn events(&self) -> EventClient {
        self.0.peers.recovery.events(&self.0.token)
    }

    /// Fails, as NOT_FOUND, in a deployment that has no workspace service.
    pub fn workspace(&self) -> Result<WorkspaceClient, Problem> {
        Ok(self.0.peers.workspace.as_ref().ok_or_else(no_workspaces)?.workspace(&self.0.token))
    }
}

fn no_workspaces() -> Problem {
    Problem::not_found("this console knows of no workspace service")
}

impl<S: Sync> FromRequestParts<S> for Visitor {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        parts.extensions.get().cloned().ok_or_else(|| Problem::new(StatusCode::UNAUTHORIZED, "sign in first"))
    }
}
