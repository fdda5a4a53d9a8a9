//! Reads one streamed reply, shows it as it comes, and says why it ended.

use std::time::Instant;

use futures_util::TryStreamExt;
use reqwest::{RequestBuilder, StatusCode};
use serde::Serialize;
use serde_json::{Value, json};

use crate::commands::client::Client;
use crate::commands::escape::one_line;
use crate::commands::exit::Exit;
use crate::commands::terminal;

/// Its JSON is what `--json` prints.
#[derive(Default, Serialize)]
pub(super) struct Reply {
    /// The version that served it, or the base model.
    model: Option<String>,
    content: String,
    reasoning: Option<String>,
    /// `None` if it was interrupted.
    finish_reason: Option<String>,
    stop_reason: Value,
    usage: Value,
    #[serde(skip)]
    is_shown: bool,
    #[serde(skip)]
    first_chunk: Option<Instant>,
}

impl Reply {
    pub(super) fn new(is_shown: bool) -> Self {
        Self {
            is_shown,
            ..Self::default()
        }
    }

    /// Dropping this closes the connection, which cancels the request.
    pub(super) async fn read(
        &mut self,
        client: &Client,
        request: RequestBuilder,
    ) -> anyhow::Result<()> {
        let stream = client.send(request).await?;
        let version = stream.headers().get("x-loraloom-adapter");
        self.model = version.and_then(|it| it.to_str().ok()).map(String::from);
        let mut events = client.events(stream);
        while let Some(data) = events.try_next().await? {
            if data == "[DONE]" {
                return Ok(());
            }
            self.add(&serde_json::from_str(&data)?)?;
        }
        Err(Exit::Unavailable.because("the reply was cut off; check the server, and ask again"))
    }

    fn add(&mut self, chunk: &Value) -> anyhow::Result<()> {
        if let Some(message) = chunk["error"]["message"].as_str() {
            let code = serde_json::from_value(chunk["error"]["code"].clone()).ok();
            let status = code.and_then(|code| StatusCode::from_u16(code).ok());
            let exit = status.map_or(Exit::Other, Exit::of_status);
            return Err(exit.because(one_line(message)));
        }
        self.first_chunk.get_or_insert_with(Instant::now);
        if self.model.is_none() {
            self.model = chunk["model"].as_str().map(String::from);
        }
        if chunk["usage"].is_object() {
            self.usage = chunk["usage"].clone();
        }
        let choice = &chunk["choices"][0];
        if let Some(reason) = choice["finish_reason"].as_str() {
            self.finish_reason = Some(reason.into());
            self.stop_reason = choice["stop_reason"].clone();
        }
        let text = |field| choice["delta"][field].as_str().filter(|it| !it.is_empty());
        if let Some(reasoning) = text("reasoning") {
            self.reasoning.get_or_insert_default().push_str(reasoning);
            if self.is_shown {
                terminal::remark_part(reasoning);
            }
        }
        if let Some(words) = text("content") {
            if self.is_shown {
                self.end_reasoning();
                terminal::print_part(words)?;
            }
            self.content.push_str(words);
        }
        Ok(())
    }

    fn end_reasoning(&self) {
        if self.reasoning.is_some() && self.content.is_empty() {
            terminal::remark("");
        }
    }

    /// Even an empty reply gets its line, so that a script can count them.
    pub(super) fn end_line(&self) -> anyhow::Result<()> {
        if !self.is_shown || self.first_chunk.is_none() {
            return Ok(());
        }
        self.end_reasoning();
        terminal::print("")
    }

    pub(super) fn summary(&self) -> String {
        let ending = match (self.finish_reason.as_deref(), &self.stop_reason) {
            (None, _) => "interrupted".into(),
            (Some("length"), _) => "cut off at the limit on tokens".into(),
            (Some("stop"), Value::Null) => "stopped at EOS".into(),
            (Some("stop"), Value::String(text)) => format!("stopped at {text:?}"),
            (Some("stop"), token) => format!("stopped at token {token}"),
            (Some(reason), _) => format!("ended for {reason}"),
        };
        let mut parts = Vec::from_iter(self.model.clone());
        parts.push(ending);
        match (self.usage["completion_tokens"].as_u64(), self.first_chunk) {
            (Some(1), _) => parts.push("1 token".into()),
            (Some(tokens @ 2..), Some(first)) => {
                let rate = (tokens - 1) as f64 / first.elapsed().as_secs_f64();
                parts.push(format!("{tokens} tokens, {rate:.0} a second"));
            }
            _ => {}
        }
        one_line(&format!("[{}]", parts.join(", ")))
    }

    pub(super) fn into_message(self) -> Option<Value> {
        let has_answered = self.finish_reason.is_some() || !self.content.is_empty();
        has_answered.then(|| json!({"role": "assistant", "content": self.content}))
    }
}
