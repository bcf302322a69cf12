//! The ways in, and out. Each ends in [`enter`], which gives no session to a token that authority does not accept.
//!
//! Nothing here logs a token, a code or an address.

mod back;
mod company;
mod issuer;

use std::time::{Duration, SystemTime};

use axum::Router;
use axum::extract::{Query, Request, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use maud::html;
use serde::{Deserialize, Serialize};

pub use self::back::Return;
use crate::cookies::{Kept, random};
use crate::guards::form;
use crate::session::{Credential, Session};
use crate::{App, Page, Problem, Visitor};

const PAGE: &str = "/sign-in";
const ISSUER: &str = "/sign-in/issuer";
const COMPANY: &str = "/sign-in/company";
pub const CALLBACK: &str = "/sign-in/callback";
pub const LINK: &str = "/sign-in/link";

pub fn routes() -> Router<App> {
    Router::new()
        .route(PAGE, get(show).post(by_token))
        .route(LINK, get(by_link))
        .route(ISSUER, get(issuer::begin))
        .route(CALLBACK, get(issuer::finish))
        .route(COMPANY, get(company::show).post(company::choose))
        .route("/sign-out", post(sign_out))
}

/// The token of the sign-in form, so that no other site can sign a browser in as somebody else.
#[derive(Serialize, Deserialize)]
struct Doorstep(String);

impl Kept for Doorstep {
    const NAME: &str = "doorstep";
    const LIFE: Duration = Session::LIFE;
}

async fn show(State(app): State<App>, Query(back): Query<Return>, headers: HeaderMap) -> Response {
    page(&app, &headers, &back, None)
}

fn page(app: &App, headers: &HeaderMap, back: &Return, problem: Option<Problem>) -> Response {
    let doorstep = app.cookies.read(headers).unwrap_or_else(|| Doorstep(random()));
    let by_token = html! {
        form method="post" action=(back.via(PAGE)) {
            (form::field(&doorstep.0))
            label for="token" { "Token" }
            input #token type="password" name="token" required autocomplete="off" aria-describedby="token-hint";
            button.primary { "Sign in" }
            p #token-hint.hint { code { "belay token create NAME" } " makes one." }
        }
    };
    let body = html! {
        section.sign-in {
            h1 { "Sign in" }
            @if let Some(problem) = &problem { p.error role="alert" { (problem.sentence()) } }
            @if app.issuer.is_some() {
                p { a.button.primary href=(back.via(ISSUER)) { "Continue with single sign-on" } }
                details { summary { "Use a token" } (by_token) }
            } @else if app.host.is_some() {
                p { "Run " code { "belay console" } " and open the link that it prints." }
                details { summary { "Use a token" } (by_token) }
            } @else {
                (by_token)
            }
        }
    };
    let status = problem.map_or(StatusCode::OK, |problem| problem.status);
    (app.cookies.write(&doorstep), Page::new("Sign in", None, body).status(status)).into_response()
}

/// For a form that came too late. A redirect would lose what was typed in it.
pub fn ended() -> Page {
    let body = html! {
        section.problem {
            h1 { "Your sign-in has ended" }
            p.message { "Nothing was done. Sign in again in a new tab, then reload this one to send the form again." }
            p { a href="/" target="_blank" { "Sign in again" } }
        }
    };
    Page::new("Your sign-in has ended", None, body).status(StatusCode::UNAUTHORIZED)
}

#[derive(Deserialize)]
struct Pasted {
    token: String,
}

async fn by_token(State(app): State<App>, Query(back): Query<Return>, request: Request) -> Response {
    let headers = request.headers().clone();
    let entered = async {
        let Doorstep(form_token) = app.cookies.read(&headers).ok_or_else(form::not_ours)?;
        let Pasted { token } = form::read(request, &form_token).await?;
        enter(&app, &headers, Credential::Pasted(token.trim().into()), None, &back).await
    };
    entered.await.unwrap_or_else(|problem| page(&app, &headers, &back, Some(problem)))
}

#[derive(Deserialize)]
struct Link {
    code: String,
}

async fn by_link(State(app): State<App>, Query(link): Query<Link>, headers: HeaderMap) -> Response {
    let back = Return::default();
    let entered = if app.host.as_ref().is_some_and(|host| host.redeem(&link.code, SystemTime::now())) {
        enter(&app, &headers, Credential::Link, None, &back).await
    } else if app.cookies.read::<Session>(&headers).is_some() {
        Ok(back.go())
    } else {
        Err(Problem::new(StatusCode::UNAUTHORIZED, "this link has been used, or is too old"))
    };
    entered.unwrap_or_else(|problem| page(&app, &headers, &back, Some(problem)))
}

async fn enter(
    app: &App,
    headers: &HeaderMap,
    credential: Credential,
    company: Option<String>,
    back: &Return,
) -> Result<Response, Problem> {
    let mut session = Session { credential, company, person: String::new(), form_token: random() };
    match Visitor::of(app, session.clone()).await.as_ref().map(Visitor::principal) {
        Ok(who) if !who.company_id.is_empty() => session.person.clone_from(&who.id),
        Ok(who) if who.instance_admin => {}
        Ok(_) => return Err(Problem::forbidden("this token belongs to no company")),
        Err(problem) if session.company.is_none() && !company::named_in(problem).is_empty() => {}
        Err(problem) => return Err(problem.clone()),
    }
    // Forms that are open in other tabs outlast a renewal, but never act as another person or in another company.
    let before = app.cookies.read::<Session>(headers);
    if let Some(before) =
        before.filter(|before| (&before.person, &before.company) == (&session.person, &session.company))
    {
        session.form_token = before.form_token;
    }
    let cookies = app.cookies.write(&session).ok_or_else(|| Problem::bad_request("a token may have at most 8 KiB"))?;
    Ok((cookies, if session.person.is_empty() { back.choose_company() } else { back.go() }).into_response())
}

/// Asks nobody, so that it works while authority is down.
async fn sign_out(State(app): State<App>, request: Request) -> Result<impl IntoResponse, Problem> {
    if let Some(session) = app.cookies.read::<Session>(request.headers()) {
        form::check(request, &session.form_token).await?;
    }
    Ok((app.cookies.clear::<Session>(), Redirect::to(PAGE)))
}
