//! What every request goes through. No handler has to remember any of it.

pub mod form;
mod origin;

use std::time::Duration;

use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use belay_client::with_deadline;
use tokio::time::{Instant, timeout_at};

use crate::session::Session;
use crate::sign_in::{self, Return};
use crate::{App, Page, Problem, Visitor, events};

/// Until a reply begins. A download or a stream may then take as long as it needs.
const READ_LIMIT: Duration = Duration::from_secs(10);
/// A repair may wait on a sandbox or a mail server, and many at once are paced.
const CHANGE_LIMIT: Duration = Duration::from_mins(2);
/// Lets a call that ran out of time say so, and its page show the rest.
const GRACE: Duration = Duration::from_secs(1);

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      form-action 'self'; base-uri 'none'; frame-ancestors 'none'";
const HEADERS: [(&str, &str); 6] = [
    ("content-security-policy", POLICY),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
    // Under `no-referrer`, a browser would send the console's own forms with `Origin: null`.
    ("referrer-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
];

/// The outermost layer: checks where a request is from, bounds its time, draws its page and sets the headers.
pub async fn surround(State(app): State<App>, request: Request, next: Next) -> Response {
    let is_read = request.method().is_safe();
    let deadline = Instant::now() + if is_read { READ_LIMIT } else { CHANGE_LIMIT };
    let response = match origin::check(app.public_url.as_ref(), &request) {
        Ok(()) => timeout_at(deadline + GRACE, with_deadline(deadline, next.run(request))).await.unwrap_or_else(|_| {
            let doubt = if is_read { "" } else { ", so look whether it was done before you send it again" };
            Problem::new(StatusCode::SERVICE_UNAVAILABLE, format!("no answer came in time{doubt}")).into_response()
        }),
        Err(problem) => problem.into_response(),
    };
    let mut response = draw(response, is_read).await;
    let headers = response.headers_mut();
    for (name, value) in HEADERS {
        headers.insert(name, HeaderValue::from_static(value));
    }
    headers.entry("cache-control").or_insert(HeaderValue::from_static("no-store"));
    response
}

/// Frames a handler's page, and makes a page of an error that axum wrote as plain text.
async fn draw(response: Response, is_read: bool) -> Response {
    let (mut head, body) = response.into_parts();
    let page = match head.extensions.remove::<Page>() {
        Some(page) => page,
        None if head.status.is_client_error() || head.status.is_server_error() => {
            let said = to_bytes(body, 4096).await.unwrap_or_default();
            let said = Some(String::from_utf8_lossy(&said)).filter(|said| !said.is_empty());
            Problem::new(head.status, said.as_deref().or(head.status.canonical_reason()).unwrap_or_default()).page()
        }
        None => return Response::from_parts(head, body),
    };
    let document = if is_read { page } else { page.still() }.framed(head.extensions.get()).into_string();
    head.headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/html; charset=utf-8"));
    head.headers.insert(CONTENT_LENGTH, document.len().into());
    Response::from_parts(head, Body::from(document))
}

/// Lets in only a visitor whose token works now, and only the forms that they were given.
pub async fn admit(State(app): State<App>, request: Request, next: Next) -> Response {
    let (is_read, back) = (request.method().is_safe(), Return::to(request.uri()));
    let can_redirect = is_read && request.uri().path() != events::PATH;
    let turn_away = |redirect: Response| if can_redirect { redirect } else { sign_in::ended().into_response() };

    let Some(session) = app.cookies.read::<Session>(request.headers()) else { return turn_away(back.sign_in()) };
    let checked = if is_read { Ok(request) } else { form::check(request, &session.form_token).await };
    let mut request = match checked {
        Ok(request) => request,
        Err(problem) => return problem.into_response(),
    };
    if session.person.is_empty() {
        return turn_away(back.choose_company());
    }
    let visitor = match Visitor::of(&app, session.clone()).await {
        Ok(visitor) => visitor,
        Err(problem) if problem.status == StatusCode::UNAUTHORIZED => return turn_away(back.renew(&session)),
        Err(problem) => return problem.into_response(),
    };

    request.extensions_mut().insert(visitor.clone());
    let mut response = next.run(request).await;
    if response.status() == StatusCode::UNAUTHORIZED {
        return turn_away(back.sign_in());
    }
    response.extensions_mut().insert(visitor);
    response
}
