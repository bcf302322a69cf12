//! Why a request got no page, said as a page.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use belay_api::{Reason, Refusal};
use maud::html;
use tonic::{Code, Status};

use crate::page::Page;

/// UNAUTHORIZED sends the visitor to sign in again.
#[derive(Clone, Debug)]
pub struct Problem {
    pub status: StatusCode,
    /// The server's reason, if it was the server that refused.
    pub reason: Option<Reason>,
    pub message: String,
}

impl Problem {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, reason: None, message: message.into() }
    }

    pub fn bad_request(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn not_found(message: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, message)
    }

    pub fn forbidden(message: impl Into<String>) -> Self {
        Self::new(StatusCode::FORBIDDEN, message)
    }

    /// For a form that is offered on a task, and must read that task's workspace, which may be private.
    pub fn of_workspace(status: Status) -> Self {
        match Self::from(status) {
            Self { status: StatusCode::NOT_FOUND | StatusCode::FORBIDDEN, .. } => {
                Self::forbidden("this repair needs access to the task's workspace: ask whoever manages that to add you")
            }
            other => other,
        }
    }

    /// The message with a capital and a full stop, which the API's have not.
    pub fn sentence(&self) -> String {
        let mut letters = self.message.trim().trim_end_matches('.').chars();
        // A message may begin with a name such as `page_size`, which must keep its case.
        let is_word = letters.clone().take_while(|letter| *letter != ' ').all(|letter| letter.is_ascii_lowercase());
        let first = letters.next().map(|first| if is_word { first.to_ascii_uppercase() } else { first });
        first.into_iter().chain(letters).chain(['.']).collect()
    }

    pub fn page(&self) -> Page {
        let title = match self.status {
            StatusCode::NOT_FOUND => "Not found",
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => "Not allowed",
            StatusCode::CONFLICT => "Belay refused that",
            StatusCode::TOO_MANY_REQUESTS => "Too much at once",
            StatusCode::SERVICE_UNAVAILABLE => "Belay is not answering",
            status if status.is_server_error() => "Something went wrong",
            _ => "That request cannot be used",
        };
        let body = html! {
            section.problem {
                h1 { (title) }
                p.message { (self.sentence()) }
                @if let Some(reason) = self.reason { p.reason { "Reason: " code { (reason.name()) } } }
                p { a href="/" { "Go to the inbox" } }
            }
        };
        let page = Page::new(title, None, body).status(self.status);
        // What may pass by itself is replaced by the real page when it does.
        if matches!(self.status, StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS) {
            page.live()
        } else {
            page
        }
    }
}

impl From<Refusal> for Problem {
    fn from(refusal: Refusal) -> Self {
        let status = match refusal.reason.code() {
            Code::Unauthenticated => StatusCode::UNAUTHORIZED,
            Code::PermissionDenied => StatusCode::FORBIDDEN,
            Code::NotFound => StatusCode::NOT_FOUND,
            Code::InvalidArgument | Code::OutOfRange => StatusCode::BAD_REQUEST,
            Code::FailedPrecondition | Code::Aborted | Code::AlreadyExists => StatusCode::CONFLICT,
            Code::ResourceExhausted => StatusCode::TOO_MANY_REQUESTS,
            Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::BAD_GATEWAY,
        };
        let reason = Some(refusal.reason).filter(|reason| *reason != Reason::Unspecified);
        Self { status, reason, message: refusal.message }
    }
}

impl From<Status> for Problem {
    fn from(status: Status) -> Self {
        Refusal::from(status).into()
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        self.page().into_response()
    }
}
