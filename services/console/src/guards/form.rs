//! A form is accepted only with the token that its page gave it, and only up to a size.

use axum::Form;
use axum::body::to_bytes;
use axum::extract::{FromRequest, Request};
use axum::http::StatusCode;
use maud::{Markup, html};
use serde::de::DeserializeOwned;
use url::form_urlencoded::{Serializer, parse};

use crate::Problem;
use crate::cookies::same;

const FIELD: &str = "form_token";
/// Room for the longest message, percent-encoded.
const LARGEST: usize = 1 << 20;

pub fn field(token: &str) -> Markup {
    html! { input type="hidden" name=(FIELD) value=(token); }
}

/// Proves that a request went through [`check`].
#[derive(Clone)]
struct Checked;

/// Returns the request without its token.
pub async fn check(request: Request, token: &str) -> Result<Request, Problem> {
    let (mut head, body) = request.into_parts();
    let too_large = |_| Problem::new(StatusCode::PAYLOAD_TOO_LARGE, "a form may have at most 1 MiB");
    let body = to_bytes(body, LARGEST).await.map_err(too_large)?;
    let (tokens, fields): (Vec<_>, Vec<_>) = parse(&body).partition(|(name, _)| name == FIELD);
    if !tokens.first().is_some_and(|(_, sent)| same(sent, token)) {
        return Err(not_ours());
    }
    head.extensions.insert(Checked);
    Ok(Request::from_parts(head, Serializer::new(String::new()).extend_pairs(fields).finish().into()))
}

pub fn not_ours() -> Problem {
    Problem::forbidden("this form is not from your present sign-in, so nothing was done: load its page again")
}

/// The fields of a form that passed the guards.
pub struct Posted<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequest<S> for Posted<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, state: &S) -> Result<Self, Problem> {
        request.extensions().get::<Checked>().ok_or_else(not_ours)?;
        let form = Form::from_request(request, state).await;
        form.map(|Form(fields)| Self(fields)).map_err(|rejection| Problem::bad_request(rejection.body_text()))
    }
}

/// For a form that is sent before anybody is admitted.
pub async fn read<T: DeserializeOwned>(request: Request, token: &str) -> Result<T, Problem> {
    Ok(Posted::from_request(check(request, token).await?, &()).await?.0)
}
