//! Reads a streamed reply, and notes when its tokens come.

use std::time::Instant;

use anyhow::Context;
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

/// It parses as few chunks as it can, since the client may share the server's cores.
pub(super) struct Reply {
    response: reqwest::Response,
    sent: Instant,
    events: Vec<u8>,
    /// Where the first line that has not been looked at starts.
    unread: usize,
}

impl Reply {
    pub(super) fn new(response: reqwest::Response, sent: Instant) -> Self {
        Self {
            response,
            sent,
            events: Vec::new(),
            unread: 0,
        }
    }

    /// When more tokens came, or `None` at the end of the stream.
    pub(super) async fn next_tokens(&mut self) -> anyhow::Result<Option<Instant>> {
        while let Some(bytes) = self.response.chunk().await? {
            let now = Instant::now();
            self.events.extend_from_slice(&bytes);
            let unread = &self.events[self.unread..];
            let whole = unread.iter().rposition(|&byte| byte == b'\n').unwrap_or(0);
            self.unread += whole;
            if chunks(&unread[..whole]).any(|chunk| text_of(&chunk).is_some()) {
                return Ok(Some(now));
            }
        }
        self.tokens().map(|_| None)
    }

    pub(super) async fn finish(&mut self) -> anyhow::Result<Timing> {
        let first = self.next_tokens().await?.unwrap_or_else(Instant::now);
        while let Some(bytes) = self.response.chunk().await? {
            self.events.extend_from_slice(&bytes);
        }
        Ok(Timing {
            first: (first - self.sent).as_secs_f64(),
            last: self.sent.elapsed().as_secs_f64(),
            tokens: self.tokens()?,
        })
    }

    /// Of a stream that has ended. One that failed ends with its error instead.
    fn tokens(&self) -> anyhow::Result<usize> {
        let last = chunks(&self.events).next_back().unwrap_or_default();
        let tokens = last["usage"]["completion_tokens"].as_u64();
        let tokens = tokens.with_context(|| format!("a stream ended with no `usage`: {last}"))?;
        Ok(tokens as usize)
    }

    pub(super) fn text(&self) -> String {
        let texts = chunks(&self.events).filter_map(|chunk| text_of(&chunk).map(String::from));
        texts.collect()
    }
}

fn chunks(events: &[u8]) -> impl DoubleEndedIterator<Item = Value> {
    let lines = events.split(|&byte| byte == b'\n');
    lines.filter_map(|line| serde_json::from_slice(line.strip_prefix(b"data:")?).ok())
}

/// `None` where `chunk` stands for no token, as a chat's opening does.
fn text_of(chunk: &Value) -> Option<&str> {
    let choice = &chunk["choices"][0];
    let content = choice["delta"]["content"].as_str();
    (choice["text"].as_str()).or(content.filter(|text| !text.is_empty()))
}
