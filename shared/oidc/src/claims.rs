//! What a token must say.

use chrono::{DateTime, TimeDelta, Utc};
use serde_json::Value;

use crate::{Rejection, SignedIn, invalid};

const LONGEST_SUBJECT: usize = 255;
/// Issuers set `nbf` to the moment of issue, so a clock slightly behind theirs would refuse every fresh token.
const NOT_BEFORE_SKEW: TimeDelta = TimeDelta::seconds(30);

/// The fields are untyped so that a refusal can name the claim at fault, where serde's error would quote it.
#[derive(Default, serde::Deserialize)]
#[serde(default)]
pub struct Claims {
    iss: Value,
    aud: Value,
    sub: Value,
    exp: Value,
    nbf: Value,
    events: Value,
    nonce: Value,
}

impl Claims {
    pub fn unverified(token: &str) -> Result<Self, Rejection> {
        jsonwebtoken::dangerous::insecure_decode_claims(token).map_err(|_| invalid("the token is malformed"))
    }

    pub fn check_issuer(&self, issuer: &str) -> Result<(), Rejection> {
        match self.iss.as_str() {
            Some(named) if named == issuer => Ok(()),
            Some(named) if named.trim_end_matches('/') == issuer.trim_end_matches('/') => {
                Err(invalid("the token's issuer differs from oidc.issuer by a trailing slash: mend the setting"))
            }
            Some(_) => Err(invalid("the token is from another issuer")),
            None => Err(invalid("the token names no issuer")),
        }
    }

    pub fn has_nonce(&self, nonce: &str) -> bool {
        self.nonce == nonce
    }

    /// Only for a token whose signature has been checked, or that came straight from the issuer.
    pub fn accept(&self, audience: &str, now: DateTime<Utc>) -> Result<SignedIn, Rejection> {
        let audiences = self.aud.as_array().map_or(std::slice::from_ref(&self.aud), Vec::as_slice);
        if !audiences.iter().any(|named| named == audience) {
            return Err(invalid("the token is not meant for Belay's audience"));
        }
        // A back-channel logout token has the same issuer, audience, subject and key as an ID token.
        if !self.events.is_null() {
            return Err(invalid("the token reports an event, not a sign-in"));
        }
        let expires = time(&self.exp).ok_or_else(|| invalid("the token has no valid expiry"))?;
        if expires <= now {
            return Err(invalid("the token has expired: sign in again"));
        }
        if !self.nbf.is_null() && time(&self.nbf).is_none_or(|start| start > now + NOT_BEFORE_SKEW) {
            return Err(invalid("the token is not valid yet"));
        }
        let subject = self.sub.as_str().filter(|sub| (1..=LONGEST_SUBJECT).contains(&sub.len()) && !sub.contains('\0'));
        let subject = subject.ok_or_else(|| invalid("the token's subject must be 1 to 255 bytes with no NUL"))?;
        Ok(SignedIn { subject: subject.into(), expires })
    }
}

/// Seconds since the epoch, which may have a fraction.
fn time(claim: &Value) -> Option<DateTime<Utc>> {
    DateTime::from_timestamp(claim.as_f64()? as i64, 0)
}
