//! A bucket as the store.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::limit::LimitStore;
use object_store::prefix::PrefixStore;
use object_store::{ClientConfigKey, RetryConfig};

use super::Store;
use crate::error::Error;

const TRANSFERS: usize = 16;
/// These ride out a hiccup. A longer outage fails the attempt, and recovery decides when the next one comes.
const RETRIES: usize = 4;
const RETRY_WITHIN: Duration = Duration::from_secs(60);
/// For one request. It must carry a whole pack over a slow link.
const TIMEOUT: &str = "2m";

/// Credentials come from the standard `AWS_*` variables, or from the role of the pod or the machine.
#[derive(Clone, Debug, serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Bucket {
    pub bucket: String,
    /// Goes before every key.
    #[serde(default)]
    pub prefix: String,
    pub region: Option<String>,
    /// For a store that is not Amazon's.
    pub endpoint: Option<String>,
    /// The most requests at once, over all saves and fills.
    pub transfers: Option<NonZeroUsize>,
}

impl Store {
    /// It makes no request.
    pub fn s3(settings: &Bucket) -> Result<Self, Error> {
        let retry = RetryConfig { max_retries: RETRIES, retry_timeout: RETRY_WITHIN, ..RetryConfig::default() };
        let mut builder = AmazonS3Builder::from_env().with_bucket_name(&settings.bucket).with_retry(retry);
        builder = builder.with_config(AmazonS3ConfigKey::Client(ClientConfigKey::Timeout), TIMEOUT);
        if let Some(region) = &settings.region {
            builder = builder.with_region(region);
        }
        if let Some(endpoint) = &settings.endpoint {
            builder = builder.with_endpoint(endpoint).with_allow_http(endpoint.starts_with("http://"));
        }
        let bucket = builder.build().map_err(|cause| Error::store("open", &settings.bucket, cause))?;
        let transfers = settings.transfers.map_or(TRANSFERS, NonZeroUsize::get);
        Ok(Self::new(Arc::new(LimitStore::new(PrefixStore::new(bucket, settings.prefix.as_str()), transfers))))
    }
}
