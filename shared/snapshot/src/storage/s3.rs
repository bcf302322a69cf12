//! A bucket as the store.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use http::Uri;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key};
use object_store::limit::LimitStore;
use object_store::prefix::PrefixStore;
use object_store::{ClientConfigKey, RetryConfig};
use tokio::sync::Semaphore;
use url::Url;

use super::Store;
use crate::error::Error;

const TRANSFERS: usize = 16;
/// These ride out a hiccup. A longer outage fails the attempt, and recovery decides when the next one comes.
const RETRIES: usize = 8;
/// Longer than `TIMEOUT`, so that a request on a connection that went silent is made once more.
const RETRY_WITHIN: Duration = Duration::from_mins(3);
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
        let mut builder = AmazonS3Builder::from_env()
            .with_bucket_name(&settings.bucket)
            .with_retry(RetryConfig { max_retries: RETRIES, retry_timeout: RETRY_WITHIN, ..RetryConfig::default() })
            .with_config(Key::Client(ClientConfigKey::Timeout), TIMEOUT)
            // Not every store has the bulk call.
            .with_disable_bulk_delete(true);
        if let Some(region) = &settings.region {
            builder = builder.with_region(region);
        }
        let inherited = || builder.get_config_value(&Key::S3Endpoint).or(builder.get_config_value(&Key::Endpoint));
        if let Some(endpoint) = settings.endpoint.clone().or_else(inherited) {
            require(is_url(&endpoint), "endpoint must be an http:// or https:// URL, with no user or query")?;
            // Of the two keys, this one wins.
            builder = builder.with_allow_http(endpoint.starts_with("http://")).with_config(Key::S3Endpoint, endpoint);
        }
        check_names(&builder)?;
        let bucket = builder.build().map_err(|cause| Error::store("open", &settings.bucket, cause))?;
        let transfers = settings.transfers.map_or(TRANSFERS, NonZeroUsize::get).min(Semaphore::MAX_PERMITS);
        Ok(Self::new(Arc::new(LimitStore::new(PrefixStore::new(bucket, settings.prefix.as_str()), transfers))))
    }
}

fn is_url(text: &str) -> bool {
    let is_plain =
        |url: Url| matches!(url.scheme(), "http" | "https") && !url.authority().contains('@') && url.query().is_none();
    // The client parses it both ways.
    text.parse::<Uri>().is_ok_and(|uri| uri.scheme().is_some()) && text.parse().is_ok_and(is_plain)
}

/// The client panics on what does not fit in a URL or a header, such as a key that ends in a line break.
fn check_names(builder: &AmazonS3Builder) -> Result<(), Error> {
    let is_name: fn(u8) -> bool = |byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
    let is_visible: fn(u8) -> bool = |byte| byte.is_ascii_graphic();
    let rules = [
        (Key::Bucket, is_name, "bucket must be a bare name; a path goes in prefix"),
        (Key::Region, is_name, "region must be a name such as us-east-1"),
        (Key::AccessKeyId, is_visible, "AWS_ACCESS_KEY_ID must not be empty, nor have a space or a line break"),
        (
            Key::SecretAccessKey,
            |byte| !byte.is_ascii_control(),
            "AWS_SECRET_ACCESS_KEY must not be empty, nor have a line break",
        ),
        (Key::Token, is_visible, "AWS_SESSION_TOKEN must not have a space or a line break"),
    ];
    rules.into_iter().try_for_each(|(key, allows, rule)| {
        let fits = |value: String| value.bytes().all(allows) && (!value.is_empty() || key == Key::Token);
        require(builder.get_config_value(&key).is_none_or(fits), rule)
    })
}

fn require(holds: bool, rule: &'static str) -> Result<(), Error> {
    if holds { Ok(()) } else { Err(Error::InvalidBucket { rule }) }
}
