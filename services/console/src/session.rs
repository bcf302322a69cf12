//! What a signed-in browser keeps. It says which token to call with; the rights are looked up at each use.

use std::time::Duration;

use axum::http::StatusCode;
use belay_client::Token;
use serde::{Deserialize, Serialize};

use crate::cookies::Kept;
use crate::{App, Problem};

#[derive(Clone, Serialize, Deserialize)]
pub struct Session {
    pub credential: Credential,
    /// The one that was chosen, by somebody who had a choice.
    pub company: Option<String>,
    /// The principal's id. Empty until a company is chosen.
    pub person: String,
    /// What each of this session's forms carries.
    pub form_token: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Credential {
    Pasted(String),
    /// An ID token. When it expires, the issuer is asked for another.
    Issued(String),
    /// Stands for the token of whoever started this console, which never leaves the process.
    Link,
}

impl Kept for Session {
    const NAME: &str = "session";
    const LIFE: Duration = Duration::from_hours(12);
    const PIECES: usize = 3;
}

impl Session {
    pub fn token(&self, app: &App) -> Result<Token, Problem> {
        let unusable = |why: String| Problem::new(StatusCode::UNAUTHORIZED, why);
        let token = match (&self.credential, &app.host) {
            (Credential::Pasted(text) | Credential::Issued(text), _) => {
                Token::new(text).map_err(|error| unusable(error.to_string()))?
            }
            (Credential::Link, Some(host)) => host.token.clone(),
            (Credential::Link, None) => return Err(unusable("this console gives out no links".into())),
        };
        match &self.company {
            Some(company) => token.for_company(company).map_err(|error| Problem::bad_request(error.to_string())),
            None => Ok(token),
        }
    }
}
