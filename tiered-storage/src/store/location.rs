//! From what the user wrote to an object store.

use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{BackoffConfig, ClientConfigKey, ObjectStore, RetryConfig};
use url::Url;

use super::Store;
use crate::{BucketOptions, Error, Result};

/// The client's one deadline for all requests gives way to [`Store`]'s, which grows with the size.
const CLIENT_TIMEOUT: &str = "1h";

pub(crate) enum Location {
    Folder(PathBuf),
    Remote(Url),
}

impl Location {
    pub fn parse(text: &str) -> Result<Self> {
        if text.is_empty() {
            return Err(Error::location("it is empty; give a folder, or an s3://, gs:// or az:// URL"));
        }
        if !text.contains("://") {
            return Ok(Self::Folder(text.into()));
        }
        // No message repeats the text, which may hold a secret.
        let url = Url::parse(text).map_err(|error| Error::location(format!("it is not a valid URL: {error}")))?;
        if url.password().is_some() || url.query().is_some() || url.fragment().is_some() {
            return Err(Error::location(
                "the URL has a password, a query or a fragment; give credentials and options in environment variables",
            ));
        }
        if url.scheme() != "file" {
            return Ok(Self::Remote(url));
        }
        url.to_file_path().map(Self::Folder).map_err(|()| Error::location("a file URL must be file:///absolute/path"))
    }

    pub fn canonical(&self) -> Result<String> {
        match self {
            Self::Folder(path) => Ok(path.canonicalize().map_err(Error::location)?.display().to_string()),
            Self::Remote(url) => {
                let scheme = match url.scheme() {
                    "s3a" => "s3",
                    "azure" | "abfs" | "abfss" => "az",
                    usual => usual,
                };
                let prefix = Path::from_url_path(url.path()).map_err(Error::location)?;
                Ok(format!("{scheme}://{}/{prefix}", url.authority()))
            }
        }
    }

    pub fn connect(&self, options: &BucketOptions) -> Result<Store> {
        match self {
            Self::Folder(path) => {
                let folder = LocalFileSystem::new_with_prefix(path).map_err(Error::location)?.with_fsync(true);
                Ok(Store::new(Arc::new(folder), path.display().to_string(), options.platform.clone()))
            }
            Self::Remote(url) => {
                let prefix = Path::from_url_path(url.path()).map_err(Error::location)?;
                let objects = PrefixStore::new(remote(url, options)?, prefix);
                let store = Store::new(Arc::new(objects), url.to_string(), options.platform.clone());
                Ok(Store { patience: options.patience.clone(), ..store })
            }
        }
    }
}

fn remote(url: &Url, options: &BucketOptions) -> Result<Box<dyn ObjectStore>> {
    // Callers retry for as long as it takes, and report why meanwhile. The client only smooths over a hiccup.
    let backoff =
        BackoffConfig { init_backoff: Duration::from_millis(20), max_backoff: Duration::from_millis(200), base: 3.0 };
    let retry = RetryConfig { backoff, max_retries: 10, retry_timeout: Duration::from_secs(5) };
    // The three builders have the same methods and no common trait.
    macro_rules! build {
        ($builder:ty, $key:ty) => {{
            let mut builder = <$builder>::from_env().with_url(url.as_str()).with_retry(retry);
            builder = builder.with_config(<$key>::Client(ClientConfigKey::Timeout), CLIENT_TIMEOUT);
            for (key, value) in &options.store_options {
                let key = <$key>::from_str(&key.to_ascii_lowercase()).map_err(Error::location)?;
                builder = builder.with_config(key, value);
            }
            Ok(Box::new(builder.build().map_err(Error::location)?))
        }};
    }
    match url.scheme() {
        "s3" | "s3a" => build!(AmazonS3Builder, AmazonS3ConfigKey),
        "gs" => build!(GoogleCloudStorageBuilder, GoogleConfigKey),
        "az" | "azure" | "abfs" | "abfss" => build!(MicrosoftAzureBuilder, AzureConfigKey),
        other => Err(Error::location(format!(
            "the scheme {other}:// is not supported; give a folder, or an s3://, gs:// or az:// URL \
             (for an S3-compatible store, set AWS_ENDPOINT to its address)"
        ))),
    }
}
