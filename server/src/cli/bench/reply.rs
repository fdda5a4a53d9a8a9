//! Reads a streamed reply, and notes when its tokens come.

use std::time::Instant;

use anyhow::{Context, ensure};
use serde_json::Value;

pub(super) struct Timing {
    /// Seconds from sending the request to its first token.
    pub(super) first: f64,
    /// And to the end of its stream.
    pub(super) last: f64,
    /// As the server counts them: a chunk may hold several.
    pub(super) tokens: usize,
}

impl Timing {
    pub(super) fn per_token(&self) -> f64 {
        (self.last - self.first) / self.tokens.saturating_sub(1).max(1) as f64
    }
}

pub(super) struct Reply {
    response: reqwest::Response,
    sent: Instant,
    /// The bytes past the last whole line.
    unread: Vec<u8>,
    text: String,
    tokens: Option<u64>,
}

impl Reply {
    pub(super) fn new(response: reqwest::Response, sent: Instant) -> Self {
        Self {
            response,
            sent,
            unread: Vec::new(),
            text: String::new(),
            tokens: None,
        }
    }

    /// When more tokens came, or `None` at the end of the stream.
    pub(super) async fn next_tokens(&mut self) -> anyhow::Result<Option<Instant>> {
        while let Some(bytes) = self.response.chunk().await? {
            let (now, mut has_tokens) = (Instant::now(), false);
            self.unread.extend_from_slice(&bytes);
            while let Some(end) = self.unread.iter().position(|&byte| byte == b'\n') {
                let line: Vec<u8> = self.unread.drain(..=end).collect();
                let data = line.strip_prefix(b"data:").unwrap_or_default();
                if let Ok(chunk) = serde_json::from_slice(data) {
                    has_tokens |= self.read(&chunk)?;
                }
            }
            if has_tokens {
                return Ok(Some(now));
            }
        }
        Ok(None)
    }

    /// Says whether `chunk` stands for tokens. A chat's opening, which has only a role, does not.
    fn read(&mut self, chunk: &Value) -> anyhow::Result<bool> {
        ensure!(chunk["error"].is_null(), "a stream failed: {chunk}");
        self.tokens = chunk["usage"]["completion_tokens"].as_u64().or(self.tokens);
        let choice = &chunk["choices"][0];
        let content = choice["delta"]["content"].as_str();
        let text = (choice["text"].as_str()).or(content.filter(|text| !text.is_empty()));
        self.text.extend(text);
        Ok(text.is_some())
    }

    pub(super) async fn finish(mut self) -> anyhow::Result<(Timing, String)> {
        let first = self.next_tokens().await?.unwrap_or_else(Instant::now);
        while self.next_tokens().await?.is_some() {}
        let tokens = (self.tokens)
            .context("a stream had no `usage`; the server must honour `stream_options`")?;
        let timing = Timing {
            first: (first - self.sent).as_secs_f64(),
            last: self.sent.elapsed().as_secs_f64(),
            tokens: tokens as usize,
        };
        Ok((timing, self.text))
    }
}
