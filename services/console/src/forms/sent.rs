//! What a browser sends back: what the person saw, in the form's address, and what they typed, in its body.
//!
//! The two are apart because a browser rewrites the line breaks in a body, and an id must come back as it went.

use std::str::FromStr;

use aws_lc_rs::digest::{Context, SHA256};
use serde::Deserialize;
use url::form_urlencoded::Serializer;
use uuid::{Builder, Uuid};

use super::sheet::Choice;
use crate::{Problem, Visitor};

/// Tells one showing of a form from another, so that the same words can be sent twice on purpose.
pub const SHOWING: &str = "showing";
/// The task's newest audit entry when the form was shown.
pub const AUDIT: &str = "audit";

/// Named values, in order. A name may repeat, and one that is absent reads as empty.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(transparent)]
pub struct Pairs(Vec<(String, String)>);

impl Pairs {
    pub fn with(mut self, name: &str, value: impl ToString) -> Self {
        self.0.push((name.into(), value.to_string()));
        self
    }

    pub fn and(mut self, others: Self) -> Self {
        self.0.extend(others.0);
        self
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    pub fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.iter().filter(move |pair| pair.0 == name).map(|pair| pair.1)
    }

    pub fn get(&self, name: &str) -> &str {
        self.0.iter().find(|pair| pair.0 == name).map_or("", |pair| &pair.1)
    }

    pub fn text(&self, name: &str) -> String {
        self.get(name).into()
    }

    pub fn number<T: FromStr>(&self, name: &str) -> Result<T, Problem> {
        self.get(name).parse().map_err(|_| Problem::bad_request(format!("the form's {name:?} must be a number")))
    }

    /// What the chosen one of `choices` means.
    pub fn chosen<T: Copy>(&self, name: &str, choices: &[Choice<T>]) -> Result<T, Problem> {
        let chosen = choices.iter().find(|choice| choice.value == self.get(name));
        chosen.map(|choice| choice.means).ok_or_else(|| Problem::bad_request(format!("choose the {name}")))
    }

    pub fn query(&self) -> String {
        Serializer::new(String::new()).extend_pairs(self.iter().filter(|pair| !pair.1.is_empty())).finish()
    }

    pub fn from_query(query: &str) -> Self {
        Self(url::form_urlencoded::parse(query.as_bytes()).into_owned().collect())
    }

    /// `path`, with these as its query.
    pub fn at(&self, path: &str) -> String {
        format!("{path}?{}", self.query())
    }
}

pub struct Sent {
    pub seen: Pairs,
    pub typed: Pairs,
    request: Uuid,
}

impl Sent {
    pub fn new(visitor: &Visitor, path: &str, seen: Pairs, typed: Pairs) -> Self {
        Self::of_session(&visitor.session().form_token, path, seen, typed)
    }

    fn of_session(session: &str, path: &str, seen: Pairs, mut typed: Pairs) -> Self {
        for (_, value) in &mut typed.0 {
            *value = value.replace("\r\n", "\n");
        }
        // A call that got no answer is shown again with a newer audit number, and must stay the same request.
        let said = seen.iter().filter(|pair| pair.0 != AUDIT).chain(typed.iter());
        let request = digest([(session, path)].into_iter().chain(said).flat_map(<[_; 2]>::from));
        Self { seen, typed, request }
    }

    /// The same for a double click or a resend, and another as soon as anything differs.
    pub fn request(&self) -> Uuid {
        self.request
    }

    pub fn request_id(&self) -> String {
        self.request.to_string()
    }
}

pub fn digest<'a>(parts: impl IntoIterator<Item = &'a str>) -> Uuid {
    let mut hash = Context::new(&SHA256);
    for part in parts {
        hash.update(&part.len().to_be_bytes());
        hash.update(part.as_bytes());
    }
    let hash = hash.finish();
    Builder::from_custom_bytes(std::array::from_fn(|index| hash.as_ref()[index])).into_uuid()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sent(session: &str, seen: &str, typed: &str) -> Sent {
        Sent::of_session(session, "/forms/say", Pairs::from_query(seen), Pairs::from_query(typed))
    }

    #[test]
    fn a_request_id_changes_with_all_but_the_audit_number() {
        let id = |session, seen, typed| sent(session, seen, typed).request_id();
        let first = id("ann", "task=a&showing=1&audit=1", "text=go");
        assert_eq!(first, id("ann", "task=a&showing=1&audit=2", "text=go"));
        for other in [
            id("bob", "task=a&showing=1&audit=1", "text=go"),
            id("ann", "task=b&showing=1&audit=1", "text=go"),
            id("ann", "task=a&showing=2&audit=1", "text=go"),
            id("ann", "task=a&showing=1&audit=1", "textg=o"),
        ] {
            assert_ne!(first, other);
        }
    }

    #[test]
    fn line_breaks_are_mended_in_what_was_typed_and_kept_in_an_id() {
        let id = Pairs::default().with("task", "a\r\nb&c").query();
        let sent = sent("ann", &id, "text=one%0D%0Atwo");
        assert_eq!((sent.seen.get("task"), sent.typed.get("text")), ("a\r\nb&c", "one\ntwo"));
    }
}
