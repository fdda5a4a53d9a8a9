//! Sends the benchmarks' requests.

use std::time::Instant;

use anyhow::{Context, ensure};
use reqwest::Method;
use serde_json::{Value, json};

use super::reply::{Reply, Timing};
use crate::commands::client::{self, ServerArgs};

pub(super) const COMPLETIONS: &str = "/v1/completions";
/// Any vocabulary has these, and a token's id does not affect its cost.
const PROMPT_IDS: std::ops::Range<u32> = 10..256;

#[derive(Clone)]
pub(super) struct Client(client::Client);

impl Client {
    pub(super) fn new(server: &ServerArgs) -> anyhow::Result<Self> {
        server.client().map(Self)
    }

    pub(super) fn with_key(&self, key: &str) -> anyhow::Result<Self> {
        self.0.with_key(key).map(Self)
    }

    pub(super) async fn send(
        &self,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> anyhow::Result<reqwest::Response> {
        let path = Vec::from_iter(path.split('/').skip(1));
        let mut request = self.0.request(method, &path)?;
        if let Some(body) = body {
            request = request.json(&body);
        }
        self.0.send(request).await
    }

    pub(super) async fn first_model(&self) -> anyhow::Result<String> {
        let models = self.send(Method::GET, "/v1/models", None).await?;
        let models = self.0.read_json(models).await?;
        Ok(models["data"][0]["id"]
            .as_str()
            .context("the server lists no model; pass --model")?
            .into())
    }

    pub(super) async fn metrics(&self) -> anyhow::Result<Metrics> {
        let reply = self.send(Method::GET, "/metrics", None).await?;
        Ok(Metrics(reply.text().await?))
    }

    /// Starts a greedy stream. `body` names the model and holds the prompt.
    pub(super) async fn stream(&self, path: &str, mut body: Value) -> anyhow::Result<Reply> {
        body["temperature"] = json!(0);
        body["stream"] = json!(true);
        body["stream_options"] = json!({"include_usage": true});
        let sent = Instant::now();
        let response = self.send(Method::POST, path, Some(body)).await?;
        Ok(Reply::new(self.0.events(response), sent))
    }

    /// Streams `tokens` tokens after a random prompt, so that no two requests share a prefix.
    /// `body` names the model.
    pub(super) async fn generate(
        &self,
        mut body: Value,
        prompt: usize,
        tokens: usize,
    ) -> anyhow::Result<Timing> {
        let ids = (0..prompt).map(|_| rand::random_range(PROMPT_IDS));
        body["prompt"] = ids.collect();
        body["max_tokens"] = json!(tokens);
        body["ignore_eos"] = json!(true);
        let timing = self.stream(COMPLETIONS, body).await?.finish().await?;
        ensure!(
            timing.tokens == tokens,
            "asked for {tokens} tokens, but got {}; the server must honour `ignore_eos`, and have \
             a context of {} tokens",
            timing.tokens,
            prompt + tokens
        );
        Ok(timing)
    }
}

/// What Loraloom's `/metrics` said.
pub(super) struct Metrics(String);

impl Metrics {
    /// The first series of that name, which is the first base model's.
    pub(super) fn first(&self, name: &str) -> anyhow::Result<f64> {
        let line = self.0.lines().find(|line| line.starts_with(name));
        let value = line.and_then(|line| line.rsplit(' ').next()?.parse().ok());
        value.with_context(|| format!("/metrics has no {name}"))
    }
}
