//! The public keys as a JSON Web Key Set, for anyone.

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use belay_api::Refusal;
use belay_service::Result;
use jsonwebtoken::jwk::{Jwk, JwkSet, PublicKeyUse};
use jsonwebtoken::{Algorithm, DecodingKey};

use crate::store::Store;

pub fn router(store: Store) -> Router {
    Router::new().route("/.well-known/jwks.json", get(publish)).with_state(store)
}

async fn publish(State(store): State<Store>) -> Response {
    match key_set(&store).await {
        Ok(keys) => {
            ([(header::CONTENT_TYPE, "application/json"), (header::CACHE_CONTROL, "no-cache")], keys).into_response()
        }
        Err(error) => (StatusCode::SERVICE_UNAVAILABLE, Refusal::from(error).message).into_response(),
    }
}

async fn key_set(store: &Store) -> Result<String> {
    let keys = store.public_keys().await?.into_iter().map(|(id, public)| {
        let mut key = Jwk::from_decoding_key(&DecodingKey::from_ed_der(&public), Some(Algorithm::EdDSA))?;
        (key.common.key_id, key.common.public_key_use) = (Some(id), Some(PublicKeyUse::Signature));
        anyhow::Ok(key)
    });
    Ok(serde_json::to_string(&JwkSet { keys: keys.collect::<Result<_, _>>()? }).map_err(anyhow::Error::from)?)
}
