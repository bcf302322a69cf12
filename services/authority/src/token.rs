//! Tokens are EdDSA JWTs. A token says who; what they may do is looked up at each use.

use std::io::Write;
use std::path::Path;

use anyhow::Context;
use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use belay_service::Time;
use chrono::TimeDelta;
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::identity::{HoldIdentity, RunIdentity};

const ISSUER: &str = "belay";
const AUDIENCE: &str = "belay";
/// A backstop only: a standing token ends with its credential, and a run's tokens with the run.
const LIFETIME: TimeDelta = TimeDelta::days(400);

/// Whom a token is for.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Bearer {
    Credential(Uuid),
    Run(RunIdentity),
    Hold(HoldIdentity),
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
}

impl Rejection {
    pub fn message(self) -> &'static str {
        match self {
            Self::Malformed => "the token is malformed: send one that `belay bootstrap` or StartRun gave",
            Self::NotOurs => "the token was not issued by this Belay: check the address and the token",
            Self::Expired => "the token has expired: `belay bootstrap` writes a new one",
            Self::Revoked => "the token's credential was revoked",
        }
    }
}

/// The private key that signs tokens.
pub struct SigningKey {
    id: String,
    public: Vec<u8>,
    private: EncodingKey,
}

impl SigningKey {
    fn from_pkcs8(der: &[u8]) -> anyhow::Result<Self> {
        let public = Ed25519KeyPair::from_pkcs8(der)?.public_key().as_ref().to_vec();
        let id = blake3::hash(&public).to_hex()[..16].to_owned();
        Ok(Self { id, public, private: EncodingKey::from_ed_der(der) })
    }

    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let der = std::fs::read(path).map_err(|error| {
            anyhow::anyhow!("cannot read the signing key {}: {error}; `belay bootstrap` creates it", path.display())
        })?;
        Self::from_pkcs8(&der).with_context(|| format!("{} is not an Ed25519 key in PKCS #8 DER", path.display()))
    }

    /// Reads the key, creating it first if there is none. Of two that race, both read the winner's.
    pub fn read_or_create(path: &Path) -> anyhow::Result<Self> {
        if !path.exists() {
            Self::create(path).with_context(|| format!("cannot create the signing key {}", path.display()))?;
        }
        Self::read(path)
    }

    fn create(path: &Path) -> anyhow::Result<()> {
        let path = std::path::absolute(path)?;
        let directory = path.parent().context("it has no directory")?;
        let mut file = tempfile::NamedTempFile::new_in(directory)?;
        file.write_all(Ed25519KeyPair::generate()?.to_pkcs8()?.as_ref())?;
        file.as_file().sync_all()?;
        match file.persist_noclobber(&path) {
            Err(lost) if lost.error.kind() != std::io::ErrorKind::AlreadyExists => Err(lost.error.into()),
            _ => Ok(std::fs::File::open(directory)?.sync_all()?),
        }
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn public(&self) -> &[u8] {
        &self.public
    }

    /// Ed25519 is deterministic, so the same bearer and time give the same token.
    pub fn sign(&self, bearer: Bearer, issued: Time) -> anyhow::Result<String> {
        let header = Header { kid: Some(self.id.clone()), ..Header::new(Algorithm::EdDSA) };
        let (iat, exp) = (issued.timestamp(), issued.timestamp() + LIFETIME.num_seconds());
        let claims = Claims { iss: ISSUER.into(), aud: AUDIENCE.into(), iat, exp, belay: bearer };
        Ok(jsonwebtoken::encode(&header, &claims, &self.private)?)
    }
}

/// The key that a token claims to be signed with.
pub fn key_id(token: &str) -> Result<String, Rejection> {
    let id = jsonwebtoken::decode_header(token).map_err(|_| Rejection::Malformed)?.kid;
    id.filter(|id| id.bytes().all(|byte| byte.is_ascii_hexdigit())).ok_or(Rejection::NotOurs)
}

pub fn verify(token: &str, key: &DecodingKey) -> Result<Bearer, Rejection> {
    let mut validation = Validation::new(Algorithm::EdDSA);
    validation.set_issuer(&[ISSUER]);
    validation.set_audience(&[AUDIENCE]);
    match jsonwebtoken::decode::<Claims>(token, key, &validation) {
        Ok(data) => Ok(data.claims.belay),
        Err(error) if matches!(error.kind(), ErrorKind::ExpiredSignature) => Err(Rejection::Expired),
        Err(_) => Err(Rejection::NotOurs),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key() -> (SigningKey, DecodingKey) {
        let directory = tempfile::tempdir().unwrap();
        let key = SigningKey::read_or_create(&directory.path().join("key")).unwrap();
        let public = DecodingKey::from_ed_der(key.public());
        (key, public)
    }

    #[test]
    fn only_a_current_token_of_the_same_key_verifies() {
        let ((ours, public), (theirs, _)) = (key(), key());
        let (credential, now) = (Uuid::from_u128(7), chrono::Utc::now());
        let sign = |key: &SigningKey, issued| key.sign(Bearer::Credential(credential), issued).unwrap();

        assert!(matches!(verify(&sign(&ours, now), &public), Ok(Bearer::Credential(id)) if id == credential));
        assert_eq!(verify(&sign(&theirs, now), &public).unwrap_err(), Rejection::NotOurs);
        assert_eq!(verify(&sign(&ours, now - TimeDelta::days(401)), &public).unwrap_err(), Rejection::Expired);
        assert_eq!(key_id("not a token").unwrap_err(), Rejection::Malformed);
    }
}
