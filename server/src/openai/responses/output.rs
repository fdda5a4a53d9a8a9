//! Deltas as a response's items, and as the events that build them.

use std::io::Write;
use std::mem::take;

use loraloom_engine::turns::{Ending, Turns};
use serde_json::{Value, json};

use super::item::{Item, Kind};
use crate::events::{EventWriter, write_event};
use crate::generation::{Delta, Plan};
use crate::http::ApiError;
use crate::openai::logprobs::ChatLogprobs;
use crate::serving::Target;

pub(super) struct Writer {
    /// The response, but for its output.
    response: Value,
    output: Vec<Value>,
    item: Option<Item>,
    turns: Turns,
    top_logprobs: Option<usize>,
    /// Those of tokens whose text is still held back.
    held_logprobs: Vec<Value>,
    input_tokens: usize,
    cached_tokens: usize,
    output_tokens: usize,
    reasoning_tokens: usize,
    is_cut: bool,
    /// Written and not yet sent. `None` where nothing is streamed.
    events: Option<Vec<u8>>,
    sequence_number: usize,
}

fn new_id(prefix: &str) -> String {
    format!("{prefix}_{:032x}", rand::random::<u128>())
}

fn extend(object: &mut Value, fields: Value) {
    if let (Value::Object(object), Value::Object(fields)) = (object, fields) {
        object.extend(fields);
    }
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
            "output": [],
            "usage": null,
            "temperature": number(sampling.temperature),
            "top_p": number(sampling.top_p),
        });
        extend(&mut response, echo);
        Self {
            response,
            output: Vec::new(),
            item: None,
            turns: target.turns.clone(),
            top_logprobs: plan.settings.logprobs,
            held_logprobs: Vec::new(),
            cached_tokens: 0,
            input_tokens: plan.prompts.iter().map(|prompt| prompt.ids.len()).sum(),
            output_tokens: 0,
            reasoning_tokens: 0,
            is_cut: false,
            events: is_streamed.then(Vec::new),
            sequence_number: 0,
        }
    }

    pub(super) fn add(&mut self, delta: Delta) {
        self.announce();
        self.cached_tokens += delta.cached_tokens();
        self.output_tokens += delta.tokens.len();
        self.reasoning_tokens += delta.reasoning_tokens;
        self.is_cut = delta.ending == Some(Ending::Length);
        if let Some(count) = self.top_logprobs.filter(|_| delta.reasoning_tokens == 0) {
            let scores = ChatLogprobs::new(&self.turns, &delta.tokens, &delta.logprobs, count);
            if let Value::Array(entries) = json!(scores)["content"].take() {
                self.held_logprobs.extend(entries);
            }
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

    pub(super) fn finish(&mut self) -> Value {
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
        response["output"] = take(&mut self.output).into();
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
        if self.events.is_some() && self.sequence_number == 0 {
            for kind in ["response.created", "response.in_progress"] {
                self.send(kind, json!({"response": self.response}));
            }
        }
    }

    fn open(&mut self, kind: Kind) {
        self.close("completed");
        let item = Item {
            id: new_id(kind.prefixes().0),
            kind,
            text: String::new(),
            logprobs: Vec::new(),
        };
        let added = item.describe("in_progress", None);
        let fields = json!({"output_index": self.output.len(), "item": added});
        self.send("response.output_item.added", fields);
        if let Some(part) = item.part() {
            self.send_about(&item, "response.content_part.added", json!({"part": part}));
        }
        self.item = Some(item);
    }

    fn append(&mut self, text: &str) {
        let Some(mut item) = self.item.take_if(|_| !text.is_empty()) else {
            return;
        };
        let is_message = matches!(item.kind, Kind::Message);
        let logprobs = is_message.then(|| take(&mut self.held_logprobs));
        if self.events.is_some() {
            let mut fields = json!({"delta": text});
            if let Some(logprobs) = &logprobs {
                fields["logprobs"] = json!(logprobs);
            }
            self.send_about(&item, &format!("{}.delta", item.kind.prefixes().1), fields);
        }
        item.text.push_str(text);
        item.logprobs.extend(logprobs.into_iter().flatten());
        self.item = Some(item);
    }

    fn close(&mut self, status: &str) {
        let Some(item) = self.item.take() else {
            return;
        };
        let fields = match &item.kind {
            Kind::Reasoning => json!({"text": item.text}),
            Kind::Message => json!({"text": item.text, "logprobs": item.logprobs}),
            Kind::Call(call) => json!({"name": call.name, "arguments": item.text}),
        };
        self.send_about(&item, &format!("{}.done", item.kind.prefixes().1), fields);
        let part = item.part();
        if let Some(part) = &part {
            self.send_about(&item, "response.content_part.done", json!({"part": part}));
        }
        let done = item.describe(status, part);
        let fields = json!({"output_index": self.output.len(), "item": done});
        self.send("response.output_item.done", fields);
        self.output.push(done);
    }

    fn send_about(&mut self, item: &Item, kind: &str, mut fields: Value) {
        fields["item_id"] = item.id.as_str().into();
        fields["output_index"] = self.output.len().into();
        if !matches!(item.kind, Kind::Call(_)) {
            fields["content_index"] = 0.into();
        }
        self.send(kind, fields);
    }

    fn send(&mut self, kind: &str, mut fields: Value) {
        let Some(bytes) = &mut self.events else {
            return;
        };
        fields["type"] = kind.into();
        fields["sequence_number"] = self.sequence_number.into();
        self.sequence_number += 1;
        _ = writeln!(bytes, "event: {kind}");
        write_event(bytes, &fields);
    }

    fn flush(&mut self, bytes: &mut Vec<u8>) {
        if let Some(events) = &mut self.events {
            bytes.append(events);
        }
    }
}

impl EventWriter for Writer {
    fn delta(&mut self, delta: Delta, bytes: &mut Vec<u8>) {
        self.add(delta);
        self.flush(bytes);
    }

    fn end(&mut self, outcome: Result<(), ApiError>, bytes: &mut Vec<u8>) {
        self.announce();
        match outcome {
            // Even where the status is `incomplete`, for the SDK's `get_final_response` needs it.
            Ok(()) => {
                let response = self.finish();
                self.send("response.completed", json!({"response": response}));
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
                self.send("response.failed", json!({"response": response}));
                // The SDK raises on the ordinary body, and other clients read the event's own fields.
                let mut fields = error.body();
                fields["param"] = fields["error"]["param"].clone();
                extend(&mut fields, cause);
                self.send("error", fields);
            }
        }
        self.flush(bytes);
    }
}
