//! The choice of a company, for an instance admin and for a person who is a member of several.

use axum::extract::{Query, Request, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use belay_api::authority::{ListCompaniesRequest, WhoAmIRequest};
use belay_client::COMPANY_HEADER;
use maud::html;
use serde::Deserialize;
use uuid::Uuid;

use super::{COMPANY, Return, enter};
use crate::guards::form;
use crate::session::Session;
use crate::{App, Page, Problem};

const MOST_LISTED: u32 = 200;

struct Choice {
    id: String,
    name: String,
}

/// The companies that authority offers when it refuses a token for naming none.
pub fn named_in(problem: &Problem) -> Vec<Uuid> {
    let offered = problem.message.split_once(COMPANY_HEADER).filter(|_| problem.status == StatusCode::UNAUTHORIZED);
    offered.into_iter().flat_map(|(_, ids)| ids.split([' ', ','])).filter_map(|id| id.parse().ok()).collect()
}

async fn choices(app: &App, session: &Session) -> Result<Vec<Choice>, Problem> {
    let (authority, token) = (&app.peers.authority, Session { company: None, ..session.clone() }.token(app)?);
    let request = ListCompaniesRequest { page_size: MOST_LISTED, ..Default::default() };
    let refusal = match authority.principals(&token).list_companies(request).await {
        Ok(all) => {
            return Ok(all.into_inner().companies.into_iter().map(|it| Choice { id: it.id, name: it.name }).collect());
        }
        Err(status) => Problem::from(status),
    };
    let mut choices = Vec::new();
    for id in named_in(&refusal).iter().map(Uuid::to_string) {
        let token = Session { company: Some(id.clone()), ..session.clone() }.token(app)?;
        let there = authority.authority(&token).who_am_i(WhoAmIRequest {}).await?.into_inner();
        choices.push(Choice { id, name: there.company_name });
    }
    if choices.is_empty() { Err(refusal) } else { Ok(choices) }
}

pub async fn show(State(app): State<App>, Query(back): Query<Return>, headers: HeaderMap) -> Result<Response, Problem> {
    let Some(session) = app.cookies.read::<Session>(&headers) else { return Ok(back.sign_in()) };
    let choices = match choices(&app, &session).await {
        Ok(choices) => choices,
        // Their token has ended, or they have no choice any more.
        Err(problem) if matches!(problem.status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => {
            return Ok(back.sign_in());
        }
        Err(problem) => return Err(problem),
    };
    let body = html! {
        section.sign-in {
            h1 { "Choose a company" }
            form method="post" action=(back.via(COMPANY)) {
                (form::field(&session.form_token))
                @for choice in &choices { button name="company" value=(choice.id) { bdi { (choice.name) } } }
            }
            details {
                summary { "Another company" }
                form method="post" action=(back.via(COMPANY)) {
                    (form::field(&session.form_token))
                    label for="company" { "Its id" }
                    input #company name="company" required autocomplete="off" spellcheck="false";
                    button.primary { "Continue" }
                }
            }
        }
    };
    Ok(Page::new("Choose a company", None, body).into_response())
}

#[derive(Deserialize)]
struct Chosen {
    company: String,
}

pub async fn choose(State(app): State<App>, Query(back): Query<Return>, request: Request) -> Result<Response, Problem> {
    let headers = request.headers().clone();
    let Some(session) = app.cookies.read::<Session>(&headers) else { return Ok(back.sign_in()) };
    let Chosen { company } = form::read(request, &session.form_token).await?;
    enter(&app, &headers, session.credential, Some(company.trim().into()), &back).await
}
