//! Where somebody was going when they were asked to sign in. It is always a page of this console.

use axum::http::Uri;
use axum::response::{IntoResponse, Redirect, Response};
use serde::{Deserialize, Serialize};
use url::form_urlencoded::byte_serialize;

use super::{COMPANY, ISSUER, PAGE};
use crate::session::{Credential, Session};

/// It has to fit in a cookie.
const LONGEST: usize = 2000;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(from = "Asked")]
pub struct Return {
    next: Option<String>,
}

#[derive(Deserialize)]
struct Asked {
    next: Option<String>,
}

impl From<Asked> for Return {
    fn from(asked: Asked) -> Self {
        // A browser reads `//host` and `/\host` as other sites, and first drops tabs and line breaks.
        let is_ours = |path: &String| {
            (2..=LONGEST).contains(&path.len())
                && path.starts_with('/')
                && !path.starts_with("//")
                && path.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\')
        };
        Self { next: asked.next.filter(is_ours) }
    }
}

impl Return {
    pub fn to(uri: &Uri) -> Self {
        Asked { next: uri.path_and_query().map(ToString::to_string) }.into()
    }

    /// The address of a step of signing in that comes back here.
    pub(super) fn via(&self, step: &str) -> String {
        match &self.next {
            Some(next) => format!("{step}?next={}", byte_serialize(next.as_bytes()).collect::<String>()),
            None => step.into(),
        }
    }

    pub(super) fn go(&self) -> Response {
        Redirect::to(self.next.as_deref().unwrap_or("/")).into_response()
    }

    pub fn sign_in(&self) -> Response {
        Redirect::to(&self.via(PAGE)).into_response()
    }

    pub fn choose_company(&self) -> Response {
        Redirect::to(&self.via(COMPANY)).into_response()
    }

    /// For a session whose token has ended. An issuer that still knows the person sends them straight back.
    pub fn renew(&self, session: &Session) -> Response {
        match session.credential {
            Credential::Issued(_) => Redirect::to(&self.via(ISSUER)).into_response(),
            Credential::Pasted(_) | Credential::Link => self.sign_in(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_path_of_this_console_is_kept() {
        let kept = |next: &str| Return::from(Asked { next: Some(next.into()) }).next;
        assert_eq!(kept("/task?id=a%2Fb").as_deref(), Some("/task?id=a%2Fb"));
        for away in ["", "https://example.com", "//example.com", "/\\example.com", "/\t/example.com", "/a\r\nb", "/é"]
        {
            assert_eq!(kept(away), None, "{away:?}");
        }
    }
}
