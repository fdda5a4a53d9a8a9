//! An identity provider's public keys. One task fetches them, at a rate that tokens cannot raise.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey, Header};
use reqwest::header::{CACHE_CONTROL, HeaderMap};
use reqwest::{Client, Url};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::{Notify, watch};

use super::{AuthError, TokenError};
use crate::stores::USER_AGENT;

const MIN_INTERVAL: Duration = Duration::from_secs(3);
/// The longest that a key which the provider has withdrawn stays in use, if the provider answers.
const MAX_INTERVAL: Duration = Duration::from_secs(300);
const FETCH_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_BYTES: usize = 1 << 20;

pub(super) struct Jwks {
    fetched: watch::Receiver<Fetched>,
    /// Asks for an early fetch.
    wanted: Arc<Notify>,
}

#[derive(Default)]
struct Fetched {
    keys: Vec<PublicKey>,
    /// Whether the last fetch worked. If not, the keys are those of the last one that did.
    is_current: bool,
}

struct PublicKey {
    id: Option<String>,
    algorithm: Option<Algorithm>,
    key: DecodingKey,
}

impl Jwks {
    /// A provider that is down does not stop the start: API keys work without it.
    pub(super) fn start_fetching(url: &Url) -> reqwest::Result<Self> {
        let client = Client::builder()
            .user_agent(USER_AGENT)
            .timeout(FETCH_TIMEOUT)
            .https_only(url.scheme() == "https");
        let (sender, fetched) = watch::channel(Fetched::default());
        let wanted = Arc::new(Notify::new());
        tokio::spawn(refresh(
            client.build()?,
            url.clone(),
            sender,
            wanted.clone(),
        ));
        Ok(Self { fetched, wanted })
    }

    /// A key that is not known waits for the next fetch, since the provider may just have added it.
    pub(super) async fn key_for(&self, header: &Header) -> Result<DecodingKey, AuthError> {
        let mut fetched = self.fetched.clone();
        if let Some(key) = fetched.borrow_and_update().find(header) {
            return Ok(key);
        }
        self.wanted.notify_one();
        let has_fetched = fetched.changed().await.is_ok();
        let fetched = fetched.borrow();
        match fetched.find(header) {
            Some(key) => Ok(key),
            None if has_fetched && fetched.is_current => Err(TokenError::UnknownSigningKey.into()),
            None => Err(AuthError::ProviderUnreachable),
        }
    }
}

impl Fetched {
    /// A token with no `kid` is taken only if a single key could have signed it.
    fn find(&self, header: &Header) -> Option<DecodingKey> {
        let mut fitting = self.keys.iter().filter(|public| {
            public.key.family() == header.alg.family()
                && public.algorithm.is_none_or(|only| only == header.alg)
                && (header.kid.is_none() || public.id == header.kid)
        });
        let first = fitting.next()?;
        (header.kid.is_some() || fitting.next().is_none()).then(|| first.key.clone())
    }
}

impl PublicKey {
    /// A set may also hold keys for encryption, or of kinds unknown here.
    fn for_signatures(json: Value) -> Option<Self> {
        let algorithm = match json.get("alg") {
            Some(name) => Some(Algorithm::deserialize(name).ok()?),
            None => None,
        };
        let jwk = Jwk::deserialize(json).ok()?;
        let key = DecodingKey::from_jwk(&jwk).ok()?;
        let signs = matches!(
            jwk.common.public_key_use,
            None | Some(PublicKeyUse::Signature)
        );
        (signs && key.family() != AlgorithmFamily::Hmac).then_some(Self {
            id: jwk.common.key_id,
            algorithm,
            key,
        })
    }
}

async fn refresh(client: Client, url: Url, sender: watch::Sender<Fetched>, wanted: Arc<Notify>) {
    loop {
        let lifetime = match fetch(&client, &url).await {
            Ok((keys, lifetime)) => {
                sender.send_replace(Fetched {
                    keys,
                    is_current: true,
                });
                lifetime
            }
            Err(cause) => {
                tracing::warn!("cannot fetch --jwt-jwks-url: {cause:#}");
                sender.send_modify(|fetched| fetched.is_current = false);
                10 * MIN_INTERVAL
            }
        };
        tokio::time::sleep(MIN_INTERVAL).await;
        tokio::select! {
            () = wanted.notified() => {}
            () = tokio::time::sleep(lifetime.saturating_sub(MIN_INTERVAL)) => {}
            () = sender.closed() => return,
        }
    }
}

async fn fetch(client: &Client, url: &Url) -> anyhow::Result<(Vec<PublicKey>, Duration)> {
    #[derive(Deserialize)]
    struct KeySet {
        keys: Vec<Value>,
    }

    let reply = client.get(url.clone()).send().await;
    let reply = reply.and_then(reqwest::Response::error_for_status);
    let mut reply = reply.map_err(reqwest::Error::without_url)?;
    let lifetime = max_age(reply.headers()).map_or(MAX_INTERVAL, |age| age.min(MAX_INTERVAL));
    let mut body = Vec::new();
    while let Some(chunk) = reply.chunk().await? {
        body.extend_from_slice(&chunk);
        ensure!(body.len() <= MAX_BYTES, "the reply is over 1 MiB");
    }
    let set: KeySet = serde_json::from_slice(&body)
        .context("the reply is not a key set; use the provider's `jwks_uri`")?;
    let keys = set.keys.into_iter().filter_map(PublicKey::for_signatures);
    Ok((keys.collect(), lifetime))
}

fn max_age(headers: &HeaderMap) -> Option<Duration> {
    let mut directives = headers.get(CACHE_CONTROL)?.to_str().ok()?.split(',');
    let seconds = directives.find_map(|directive| directive.trim().strip_prefix("max-age="))?;
    seconds.parse().ok().map(Duration::from_secs)
}
