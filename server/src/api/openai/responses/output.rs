//! Deltas as a response's items, and as the events that build them.

use std::mem::take;
use std::sync::Arc;

use axum::response::Response;
use loraloom_chat::{ChatProcessor, Ending};
use serde_json::{Value, json};

use super::item::{Item, Kind, Object};
use super::sink::Sink;
use crate::api::events::{self, EventWriter};
use crate::api::http::ApiError;
use crate::api::openai::logprobs::{ChatEntry, ChatLogprobs};
use crate::services::generation::{Delta, Plan, Retention};
use crate::services::metering::Reservation;
use crate::services::serving::Target;

pub(super) struct Writer {
    /// The response, but for its output.
    response: Value,
    output: Vec<Item>,
    /// The one that is being written.
    item: Option<Item>,
    processor: ChatProcessor,
    top_logprobs: Option<usize>,
    /// Those of tokens whose text is still held back.
    held_logprobs: Vec<ChatEntry>,
    input_tokens: usize,
    cached_tokens: usize,
    output_tokens: usize,
    reasoning_tokens: usize,
    is_cut: bool,
    events: Sink,
}

fn new_id(prefix: &str) -> String {
    format!("{prefix}_{:032x}", rand::random::<u128>())
}

fn extend(object: &mut Value, fields: Value) {
    if let (Value::Object(object), Value::Object(fields)) = (object, fields) {
        object.extend(fields);
    }
}

fn value_bytes(value: &Value) -> usize {
    let inside = match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(value_bytes).sum(),
        Value::Object(fields) => {
            let bytes = |(key, value): (&String, _)| key.len() + value_bytes(value);
            fields.iter().map(bytes).sum()
        }
        _ => 0,
    };
    size_of::<Value>() + inside
}

/// `response`, which lacks its output, with that.
fn with_output(response: Value, output: &[Item]) -> Object<'_> {
    let items = output.iter().map(|item| item.describe(item.part()));
    Object::new(response).with_list("output", items.collect())
}

impl Writer {
    pub(super) fn new(echo: Value, target: &Target, plan: &Plan, is_streamed: bool) -> Self {
        let sampling = &plan.settings.sampling;
        // By way of its text, since 0.7 as an f32 is 0.699999988 as a JSON number.
        let number = |value: f32| value.to_string().parse::<f64>().ok();
        let mut response = json!({
            "id": new_id("resp"),
            "object": "response",
            "created_at": jiff::Timestamp::now().as_second(),
            "model": target.model,
            "status": "in_progress",
            "error": null,
            "incomplete_details": null,
            "usage": null,
            "temperature": number(sampling.temperature),
            "top_p": number(sampling.top_p),
        });
        extend(&mut response, echo);
        Self {
            response,
            output: Vec::new(),
            item: None,
            processor: target.processor.clone(),
            top_logprobs: plan.settings.logprobs,
            held_logprobs: Vec::new(),
            cached_tokens: 0,
            input_tokens: plan.prompts.iter().map(|prompt| prompt.ids.len()).sum(),
            output_tokens: 0,
            reasoning_tokens: 0,
            is_cut: false,
            events: Sink::new(is_streamed),
        }
    }

    /// A response repeats the request's settings, and a stream's last four events each repeat the text.
    pub(super) fn describe_retention(&self, retention: &mut Retention) {
        retention.reply_copies = if self.events.is_streamed() { 4 } else { 1 };
        retention.bytes = 4 * value_bytes(&self.response);
    }

    pub(super) fn add(&mut self, delta: Delta) {
        self.announce();
        self.cached_tokens += delta.cached_tokens();
        self.output_tokens += delta.tokens.len();
        self.reasoning_tokens += delta.reasoning_tokens;
        self.is_cut = delta.ending == Some(Ending::Length);
        if let Some(count) = self.top_logprobs.filter(|_| delta.reasoning_tokens == 0) {
            let scores = ChatLogprobs::new(&self.processor, &delta.tokens, &delta.logprobs, count);
            self.held_logprobs.extend(scores.content);
        }
        for (kind, text) in [
            (Kind::Reasoning, delta.reasoning),
            (Kind::Message, delta.text),
        ] {
            let is_open = |item: &Item| item.kind.prefixes() == kind.prefixes();
            if !text.is_empty() && !self.item.as_ref().is_some_and(is_open) {
                self.open(kind);
            }
            self.append(&text);
        }
        for call in delta.calls {
            if let Some(opening) = call.opening {
                self.open(Kind::Call(opening));
            }
            self.append(&call.arguments);
            self.held_logprobs.clear();
        }
    }

    pub(super) fn whole(mut self, memory: Arc<Reservation>) -> Response {
        events::whole(&with_output(self.finish(), &self.output), memory)
    }

    fn finish(&mut self) -> Value {
        if self.item.is_none() {
            self.open(Kind::Message);
        }
        let status = if self.is_cut {
            "incomplete"
        } else {
            "completed"
        };
        self.close(status);
        let details = self.is_cut.then(|| json!({"reason": "max_output_tokens"}));
        self.ended(json!({"status": status, "incomplete_details": details}))
    }

    fn ended(&mut self, outcome: Value) -> Value {
        let mut response = take(&mut self.response);
        response["usage"] = json!({
            "input_tokens": self.input_tokens,
            "input_tokens_details": {"cached_tokens": self.cached_tokens, "cache_write_tokens": 0},
            "output_tokens": self.output_tokens,
            "output_tokens_details": {"reasoning_tokens": self.reasoning_tokens},
            "total_tokens": self.input_tokens + self.output_tokens,
        });
        extend(&mut response, outcome);
        response
    }

    fn announce(&mut self) {
        if self.events.is_streamed() && !self.events.has_begun() {
            for kind in ["response.created", "response.in_progress"] {
                self.send_response(kind, self.response.clone());
            }
        }
    }

    fn send_response(&mut self, kind: &str, response: Value) {
        let response = with_output(response, &self.output);
        self.events
            .send(kind, Object::holding("response", response));
    }

    fn open(&mut self, kind: Kind) {
        self.close("completed");
        let item = Item {
            id: new_id(kind.prefixes().0),
            kind,
            status: "in_progress",
            text: String::new(),
            logprobs: Vec::new(),
        };
        let (events, index) = (&mut self.events, self.output.len());
        events.send_item("response.output_item.added", index, item.describe(None));
        if let Some(part) = item.part() {
            let event = Object::holding("part", part);
            events.send_about("response.content_part.added", index, &item, event);
        }
        self.item = Some(item);
    }

    fn append(&mut self, text: &str) {
        let Some(item) = self.item.as_mut().filter(|_| !text.is_empty()) else {
            return;
        };
        let sent = item.logprobs.len();
        item.text.push_str(text);
        if matches!(item.kind, Kind::Message) {
            item.logprobs.append(&mut self.held_logprobs);
        }
        if self.events.is_streamed() {
            let event = Object::new(json!({"delta": text})).with_logprobs(item.logprobs_from(sent));
            let kind = format!("{}.delta", item.kind.prefixes().1);
            (self.events).send_about(&kind, self.output.len(), item, event);
        }
    }

    fn close(&mut self, status: &'static str) {
        let Some(mut item) = self.item.take() else {
            return;
        };
        item.status = status;
        let (events, index) = (&mut self.events, self.output.len());
        let fields = match &item.kind {
            Kind::Reasoning | Kind::Message => json!({"text": item.text}),
            Kind::Call(call) => json!({"name": call.name, "arguments": item.text}),
        };
        let event = Object::new(fields).with_logprobs(item.logprobs_from(0));
        events.send_about(
            &format!("{}.done", item.kind.prefixes().1),
            index,
            &item,
            event,
        );
        if let Some(part) = item.part() {
            let event = Object::holding("part", part);
            events.send_about("response.content_part.done", index, &item, event);
        }
        events.send_item(
            "response.output_item.done",
            index,
            item.describe(item.part()),
        );
        self.output.push(item);
    }
}

impl EventWriter for Writer {
    fn delta(&mut self, delta: Delta, bytes: &mut Vec<u8>) {
        self.add(delta);
        self.events.flush(bytes);
    }

    fn end(&mut self, outcome: Result<(), ApiError>, bytes: &mut Vec<u8>) {
        self.announce();
        match outcome {
            // Even where the status is `incomplete`, for the SDK's `get_final_response` needs it.
            Ok(()) => {
                let response = self.finish();
                self.send_response("response.completed", response);
            }
            Err(error) => {
                self.close("incomplete");
                let is_ours = error.status().is_server_error();
                let code = if is_ours {
                    "server_error"
                } else {
                    "invalid_prompt"
                };
                let cause = json!({"code": code, "message": error.to_string()});
                let response = self.ended(json!({"status": "failed", "error": cause}));
                self.send_response("response.failed", response);
                // The SDK raises on the ordinary body, and other clients read the event's own fields.
                let mut fields = error.body();
                fields["param"] = fields["error"]["param"].clone();
                extend(&mut fields, cause);
                self.events.send("error", Object::new(fields));
            }
        }
        self.events.flush(bytes);
    }
}
