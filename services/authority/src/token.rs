//! Tokens are EdDSA JWTs. A token says who; what they may do is looked up at each use.

use std::time::Duration;

use belay_api::{Reason, Refusal};
use belay_service::Time;
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Algorithm, DecodingKey, Header, Validation};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::secret::SigningKey;

const ISSUER: &str = "belay";
const AUDIENCE: &str = "belay";
/// For a run's tokens it is a backstop only: they end with the run.
pub const LONGEST_LIFE: Duration = Duration::from_hours(400 * 24);

/// Whom a token is for.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Bearer {
    Credential(Uuid),
    Run(RunClaim),
    Hold(HoldClaim),
}

/// An agent, for the length of one run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunClaim {
    pub company: Uuid,
    pub task: String,
    pub run: Uuid,
    pub agent: String,
}

/// Whoever prepares one run's sandbox.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HoldClaim {
    pub company: Uuid,
    pub workspace: Uuid,
    pub run: Uuid,
}

#[derive(Serialize, Deserialize)]
struct Claims {
    iss: String,
    aud: String,
    iat: i64,
    exp: i64,
    belay: Bearer,
}

/// Why a token is not accepted. It never quotes the token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rejection {
    Malformed,
    NotOurs,
    Expired,
    Revoked,
    AgentRemoved,
    OtherCompany,
    NoMember,
}

impl From<Rejection> for Refusal {
    fn from(rejection: Rejection) -> Self {
        Reason::Unauthenticated.because(match rejection {
            Rejection::Malformed => "the token is malformed: send one that `belay token create` or StartRun gave",
            Rejection::NotOurs => "the token was not issued for this Belay by a key that it still has",
            Rejection::Expired => "the token has expired: `belay token create` makes another",
            Rejection::Revoked => "the token was revoked: `belay token create` makes another",
            Rejection::AgentRemoved => "the run's agent was removed",
            Rejection::OtherCompany => "the token is not for that company",
            Rejection::NoMember => "no member has the token's subject: an admin sets it with `belay member put`",
        })
    }
}

/// Who a token claims to come from. Nothing is verified yet.
pub enum Origin {
    Belay { key: String },
    Elsewhere,
}

pub fn origin(token: &str) -> Result<Origin, Rejection> {
    #[derive(Deserialize)]
    struct Issued {
        iss: String,
    }
    let claimed = jsonwebtoken::dangerous::insecure_decode::<Issued>(token).map_err(|_| Rejection::Malformed)?;
    if claimed.claims.iss != ISSUER {
        return Ok(Origin::Elsewhere);
    }
    let key = claimed.header.kid.filter(|id| id.bytes().all(|byte| byte.is_ascii_hexdigit()));
    key.map(|key| Origin::Belay { key }).ok_or(Rejection::NotOurs)
}

/// Ed25519 is deterministic, so the same key, bearer and times give the same token.
pub fn sign(key: &SigningKey, bearer: Bearer, issued: Time, expires: Time) -> anyhow::Result<String> {
    let header = Header { kid: Some(key.id.clone()), ..Header::new(Algorithm::EdDSA) };
    let (iat, exp) = (issued.timestamp(), expires.timestamp());
    let claims = Claims { iss: ISSUER.into(), aud: AUDIENCE.into(), iat, exp, belay: bearer };
    Ok(jsonwebtoken::encode(&header, &claims, &key.private)?)
}

/// The bearer and the token's end, which the caller compares with the time.
pub fn verify(token: &str, key: &DecodingKey) -> Result<(Bearer, Time), Rejection> {
    let mut validation = Validation::new(Algorithm::EdDSA);
    validation.set_issuer(&[ISSUER]);
    validation.set_audience(&[AUDIENCE]);
    validation.validate_exp = false;
    let claims = jsonwebtoken::decode::<Claims>(token, key, &validation)
        .map_err(|error| match error.kind() {
            ErrorKind::InvalidToken | ErrorKind::Base64(_) => Rejection::Malformed,
            _ => Rejection::NotOurs,
        })?
        .claims;
    Ok((claims.belay, Time::from_timestamp(claims.exp, 0).ok_or(Rejection::Malformed)?))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::secret::Secret;

    /// A black-box test cannot sign these, since it has no private key.
    #[test]
    fn our_own_signature_is_not_enough() {
        let directory = tempfile::tempdir().unwrap();
        let key = Secret::read_or_create(&directory.path().join("secret")).unwrap().key(Uuid::nil()).unwrap();
        let verdict = |issuer, audience| {
            let belay = Bearer::Credential(Uuid::nil());
            let claims = json!({"iss": issuer, "aud": audience, "iat": 1, "exp": 2, "belay": belay});
            let token = jsonwebtoken::encode(&Header::new(Algorithm::EdDSA), &claims, &key.private).unwrap();
            verify(&token, &DecodingKey::from_ed_der(&key.public)).err()
        };
        assert_eq!(verdict("belay", "belay"), None);
        assert_eq!(verdict("belay", "billing"), Some(Rejection::NotOurs));
        assert_eq!(verdict("other", "belay"), Some(Rejection::NotOurs));
    }
}
