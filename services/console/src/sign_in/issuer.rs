//! Single sign-on. An attempt's secrets wait in the browser that began it, so any replica can finish it.

use std::time::Duration;

use aws_lc_rs::digest::{SHA256, digest};
use axum::extract::{Query, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Redirect, Response};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use belay_oidc::Client;
use serde::{Deserialize, Serialize};

use super::{Return, enter, page};
use crate::cookies::{Kept, random, same};
use crate::session::{Credential, Session};
use crate::{App, Problem};

#[derive(Serialize, Deserialize)]
struct Attempt {
    state: String,
    nonce: String,
    verifier: String,
    back: Return,
}

impl Kept for Attempt {
    const NAME: &str = "attempt";
    const LIFE: Duration = Duration::from_mins(15);
}

pub async fn begin(State(app): State<App>, Query(back): Query<Return>, headers: HeaderMap) -> Response {
    let attempt = Attempt { state: random(), nonce: random(), verifier: random(), back };
    let challenge = BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, attempt.verifier.as_bytes()));
    let url = async { client(&app)?.begin(&attempt.state, &attempt.nonce, &challenge).await.map_err(failed) };
    match url.await {
        Ok(url) => (app.cookies.write(&attempt), Redirect::to(url.as_str())).into_response(),
        Err(problem) => page(&app, &headers, &attempt.back, Some(problem)),
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Answer {
    state: String,
    code: String,
    error: Option<String>,
}

pub async fn finish(State(app): State<App>, Query(answer): Query<Answer>, headers: HeaderMap) -> Response {
    let attempt = app.cookies.read::<Attempt>(&headers).filter(|attempt| same(&attempt.state, &answer.state));
    let Some(attempt) = attempt else {
        let problem = Problem::bad_request("that sign-in was not begun in this browser, or took too long: try again");
        return page(&app, &headers, &Return::default(), Some(problem));
    };
    let entered = redeem(&app, &headers, &attempt, &answer).await;
    let response = entered.unwrap_or_else(|problem| page(&app, &headers, &attempt.back, Some(problem)));
    (app.cookies.clear::<Attempt>(), response).into_response()
}

async fn redeem(app: &App, headers: &HeaderMap, attempt: &Attempt, answer: &Answer) -> Result<Response, Problem> {
    if let Some(error) = &answer.error {
        return Err(Problem::forbidden(format!("the issuer did not sign you in: {}", Client::error_code(error))));
    }
    let token = client(app)?.finish(&answer.code, &attempt.verifier, &attempt.nonce).await.map_err(failed)?;
    let enter_in = |company| enter(app, headers, Credential::Issued(token.clone()), company, &attempt.back);
    // A renewal stays in its company, if the person is still in it.
    if let Some(company) = app.cookies.read::<Session>(headers).and_then(|before| before.company)
        && let Ok(response) = enter_in(Some(company)).await
    {
        return Ok(response);
    }
    enter_in(None).await
}

fn client(app: &App) -> Result<&Client, Problem> {
    app.issuer.as_ref().ok_or_else(|| Problem::not_found("this console has no single sign-on"))
}

fn failed(error: anyhow::Error) -> Problem {
    let why = format!("signing in at the issuer failed: {error:#}");
    tracing::warn!("{why}");
    Problem::new(StatusCode::BAD_GATEWAY, why)
}
