//! Signing that nothing of a sandbox runs.

use std::path::Path;

use anyhow::Context;
use belay_api::ABSENCE_AUDIENCE;
use belay_api::provider::ProveAbsenceRequest;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use tonic::Status;

use crate::files::cannot;

const LIFE_SECONDS: u64 = 60;

#[derive(Clone)]
pub struct Key(EncodingKey);

impl Key {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let read = || anyhow::Ok(Self(EncodingKey::from_ed_pem(&std::fs::read(path)?)?));
        read().with_context(|| format!("cannot use {path:?} as an Ed25519 private key in PEM"))
    }

    pub fn sign(&self, question: ProveAbsenceRequest) -> Result<String, Status> {
        let (now, sandbox) = (jsonwebtoken::get_current_timestamp(), question.sandbox.unwrap_or_default());
        let claims = serde_json::json!({
            "aud": ABSENCE_AUDIENCE,
            "iat": now,
            "exp": now + LIFE_SECONDS,
            "company": question.company_id,
            "task": question.task_id,
            "run": question.run_id,
            "hold": question.hold,
            "sandbox": sandbox.sandbox_id,
            "incarnation": sandbox.incarnation_id,
            "nonce": question.nonce,
        });
        jsonwebtoken::encode(&Header::new(Algorithm::EdDSA), &claims, &self.0).map_err(cannot("sign"))
    }
}
