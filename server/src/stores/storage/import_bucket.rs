//! A bucket that tenants import from, in whichever region it lies.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use anyhow::ensure;
use futures_util::{StreamExt, TryStreamExt};
use http::{Method, Request};
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Key, AwsAuthorizer};
use object_store::client::{HttpClient, HttpConnector, HttpRequestBody, ReqwestConnector};
use object_store::path::Path;
use object_store::signer::Signer;
use object_store::{Error, GetResult, ObjectStore, ObjectStoreExt};

use super::S3Url;
use super::aws::Settings;
use super::s3::with_root_cause;
use crate::stores::names::is_name;
use crate::stores::remote::RemoteFile;

const DEFAULT_REGION: &str = "us-east-1";

/// The cause may hold addresses, so it is logged and not kept.
#[derive(Debug, Clone, thiserror::Error)]
#[error("the store did not deliver {0}; the server's log has the cause")]
pub(crate) struct BucketError(S3Url);

pub(crate) struct ImportBucket {
    builder: AmazonS3Builder,
    http: HttpClient,
    /// A region and its client: at first the server's, and then the one that the store names.
    current: Mutex<(String, AmazonS3)>,
}

impl ImportBucket {
    /// This sends nothing.
    pub(super) fn new(url: &S3Url) -> anyhow::Result<Self> {
        let Settings { builder, options } = Settings::from_environment()?;
        let builder = builder.with_bucket_name(&url.bucket);
        let region = builder.get_config_value(&Key::Region);
        let region = region.unwrap_or(DEFAULT_REGION.into());
        Ok(Self {
            current: Mutex::new((region, builder.clone().build()?)),
            http: ReqwestConnector::default().connect(&options)?,
            builder,
        })
    }

    /// The object `name` under `url` or, with an empty `name`, at it. `None` if there certainly is
    /// no such object.
    pub(crate) async fn file<'a>(
        &self,
        url: &'a S3Url,
        name: &str,
    ) -> Result<Option<RemoteFile<'a, BucketError>>, BucketError> {
        let failed = move |cause: anyhow::Error| {
            tracing::warn!("cannot import {url}: {cause:#}");
            BucketError(url.clone())
        };
        let key = url.key(name).map_err(|cause| failed(cause.into()))?;
        let object = self.get(&key).await.map_err(failed)?;
        Ok(object.map(|object| RemoteFile {
            bytes: Some(object.meta.size),
            digest: None,
            chunks: object.into_stream().err_into().map_err(failed).boxed(),
        }))
    }

    async fn get(&self, key: &Path) -> anyhow::Result<Option<GetResult>> {
        let current = || self.current.lock().unwrap_or_else(PoisonError::into_inner);
        let (region, mut client) = current().clone();
        let mut found = client.get(key).await;
        let refusal = match &found {
            Ok(_) | Err(Error::NotFound { .. }) => None,
            Err(cause) => Some(cause.to_string()),
        };
        if let Some(refusal) = refusal
            && let Some(own) = self.bucket_region(&refusal, &client, &region).await
            && own != region
        {
            client = self.builder.clone().with_region(&own).build()?;
            *current() = (own, client.clone());
            found = client.get(key).await;
        }
        match found {
            Ok(object) => Ok(Some(object)),
            Err(Error::NotFound { source, .. }) if source.to_string().contains("NoSuchKey") => {
                Ok(None)
            }
            // A missing bucket is a 404 too, and so may be a file that a proxy blocks.
            Err(Error::NotFound { .. }) => {
                let listing = client.list_with_delimiter(key.parent().as_ref()).await;
                let objects = listing.map_err(with_root_cause)?.objects;
                ensure!(
                    objects.iter().all(|object| object.location != *key),
                    "{key} is listed but got a 404; check any proxy on the way"
                );
                Ok(None)
            }
            Err(cause) => Err(with_root_cause(cause)),
        }
    }

    /// S3 names the bucket's region when it refuses a signature for another, and in any reply to
    /// `HeadBucket`.
    async fn bucket_region(
        &self,
        refusal: &str,
        client: &AmazonS3,
        region: &str,
    ) -> Option<String> {
        let named = refusal.split_once("<Region>");
        let own = match named.and_then(|(_, rest)| rest.split_once('<')) {
            Some((own, _)) => own.to_owned(),
            None => self.head_bucket(client, region).await?,
        };
        // It becomes part of a host's name.
        (is_name(&own) && !own.contains('.')).then_some(own)
    }

    async fn head_bucket(&self, client: &AmazonS3, region: &str) -> Option<String> {
        // Only a signed URL tells where the client finds the bucket.
        let root = Path::default();
        let url = client.signed_url(Method::HEAD, &root, Duration::from_secs(1));
        let mut url = url.await.ok()?;
        url.set_query(None);
        let request = Request::head(url.as_str().trim_end_matches('/'));
        let mut request = request.body(HttpRequestBody::empty()).ok()?;
        let credential = client.credentials().get_credential().await.ok()?;
        AwsAuthorizer::new(&credential, "s3", region)
            .try_authorize(&mut request, None)
            .ok()?;
        let reply = self.http.execute(request).await.ok()?;
        let own = reply.headers().get("x-amz-bucket-region")?;
        Some(own.to_str().ok()?.into())
    }
}
