//! Builds a response from deltas, and the events that let a client build the same one.

use std::mem::take;
use std::sync::Arc;

use axum::response::Response;
use loraloom_chat::{ChatProcessor, FinishReason};
use serde_json::{Number, json};

use super::events::{Event, EventQueue};
use super::reply::{
    EchoedSettings, Failure, ItemBody, ResponseObject, ResponseOutputItem, ResponseUsage,
};
use crate::api::error::ApiError;
use crate::api::inference::events::{self, EventWriter};
use crate::api::openai::logprobs::{ChatEntry, chat_entries};
use crate::services::generation::{Delta, Generation};
use crate::services::metering::Reservation;

pub(in crate::api::openai) struct ReplySettings {
    pub(super) is_streamed: bool,
    /// How many alternatives each token lists, if log-probabilities are listed.
    pub(super) logprobs: Option<usize>,
    pub(super) echo: EchoedSettings,
}

pub(super) struct Writer {
    /// Its `output` has the items that are complete.
    response: ResponseObject,
    /// The item that is being written. It gets `text` and `logprobs` when it is closed.
    item: Option<ResponseOutputItem>,
    text: String,
    logprobs: Vec<ChatEntry>,
    usage: ResponseUsage,
    processor: ChatProcessor,
    top_logprobs: Option<usize>,
    /// Those of tokens whose text is held back, as it may be the start of a stop or of a call.
    held_logprobs: Vec<ChatEntry>,
    reached_max_tokens: bool,
    events: EventQueue,
}

fn new_id(prefix: &str) -> String {
    format!("{prefix}_{:032x}", rand::random::<u128>())
}

impl Writer {
    pub(super) fn new(settings: ReplySettings, generation: &Generation) -> Self {
        // By way of its text, since a plain cast makes 0.7 into 0.699999988.
        let widen = |value: f32| Number::from_f64(value.to_string().parse().ok()?);
        let (mut echo, sampling) = (settings.echo, &generation.sampling);
        echo.temperature = echo.temperature.or(widen(sampling.temperature));
        echo.top_p = echo.top_p.or(widen(sampling.top_p));
        let mut writer = Self {
            response: ResponseObject {
                id: new_id("resp"),
                object: "response",
                created_at: jiff::Timestamp::now().as_second(),
                model: generation.model.name.clone(),
                status: "in_progress",
                error: None,
                incomplete_details: None,
                usage: None,
                settings: echo,
                output: Vec::new(),
            },
            item: None,
            text: String::new(),
            logprobs: Vec::new(),
            usage: ResponseUsage {
                input_tokens: generation.prompt_lengths[0],
                ..ResponseUsage::default()
            },
            processor: generation.model.processor.clone(),
            top_logprobs: settings.logprobs,
            held_logprobs: Vec::new(),
            reached_max_tokens: false,
            events: EventQueue::default(),
        };
        writer.events.is_streamed = settings.is_streamed;
        writer.push_response("response.created");
        writer.push_response("response.in_progress");
        writer
    }

    pub(super) fn add(&mut self, delta: Delta) {
        self.usage.input_tokens_details.cached_tokens += delta.cached_tokens();
        self.usage.output_tokens += delta.tokens.len();
        self.usage.output_tokens_details.reasoning_tokens += delta.reasoning_tokens;
        self.reached_max_tokens = delta.finish_reason == Some(FinishReason::Length);
        if let Some(count) = self.top_logprobs.filter(|_| delta.reasoning_tokens == 0) {
            (self.held_logprobs).extend(chat_entries(&self.processor, &delta, count));
        }
        // One token may end a call's arguments and begin the text after them.
        let mut calls = delta.calls.into_iter().peekable();
        if let Some(call) = calls.next_if(|call| call.header.is_none()) {
            self.append(&call.arguments);
            self.held_logprobs.clear();
        }
        if !delta.reasoning.is_empty() && !matches!(self.item(), Some(ItemBody::Reasoning { .. })) {
            let (summary, content) = (Vec::new(), Vec::new());
            self.open_item("rs", ItemBody::Reasoning { summary, content });
        }
        self.append(&delta.reasoning);
        if !delta.text.is_empty() && !matches!(self.item(), Some(ItemBody::Message { .. })) {
            self.open_message();
        }
        self.append(&delta.text);
        for call in calls {
            if let Some(header) = call.header {
                let body = ItemBody::FunctionCall {
                    call_id: header.id,
                    name: header.name,
                    arguments: String::new(),
                };
                self.open_item("fc", body);
            }
            self.append(&call.arguments);
            self.held_logprobs.clear();
        }
    }

    pub(super) fn whole(mut self, memory: Arc<Reservation>) -> Response {
        self.complete();
        events::whole(&self.response, memory)
    }

    fn item(&self) -> Option<&ItemBody> {
        self.item.as_ref().map(|item| &item.body)
    }

    fn complete(&mut self) {
        if self.item().is_none() {
            self.open_message();
        }
        let status = match self.reached_max_tokens {
            true => "incomplete",
            false => "completed",
        };
        let details = json!({"reason": "max_output_tokens"});
        self.response.incomplete_details = self.reached_max_tokens.then_some(details);
        self.finish(status);
    }

    fn finish(&mut self, status: &'static str) {
        let is_whole = status == "completed";
        self.close_item(if is_whole { status } else { "incomplete" });
        self.response.status = status;
        self.usage.total_tokens = self.usage.input_tokens + self.usage.output_tokens;
        self.response.usage = Some(self.usage);
    }

    fn push_response(&mut self, kind: &str) {
        let response = &self.response;
        self.events.push(kind, Event::Response { response });
    }

    fn open_message(&mut self) {
        let (role, content) = ("assistant", Vec::new());
        self.open_item("msg", ItemBody::Message { role, content });
    }

    /// `body` has no part yet, since the item's first event must show none.
    fn open_item(&mut self, id_prefix: &str, body: ItemBody) {
        self.close_item("completed");
        let output_index = self.response.output.len();
        let item = self.item.insert(ResponseOutputItem {
            body,
            id: new_id(id_prefix),
            status: "in_progress",
        });
        let events = &mut self.events;
        let added = Event::Item { output_index, item };
        events.push("response.output_item.added", added);
        if let Some(part) = item.body.set_text(String::new(), Vec::new()) {
            events.push("response.content_part.added", Event::Part { part });
        }
    }

    /// Adds to the open item's text or arguments.
    fn append(&mut self, delta: &str) {
        let (kind, new_logprobs) = match self.item().filter(|_| !delta.is_empty()) {
            None => return,
            Some(ItemBody::Reasoning { .. }) => ("response.reasoning_text.delta", None),
            Some(ItemBody::Message { .. }) => {
                let released = take(&mut self.held_logprobs);
                ("response.output_text.delta", Some(released))
            }
            Some(ItemBody::FunctionCall { .. }) => ("response.function_call_arguments.delta", None),
        };
        let logprobs = new_logprobs.as_deref();
        self.events.push(kind, Event::Delta { delta, logprobs });
        self.text.push_str(delta);
        self.logprobs.extend(new_logprobs.unwrap_or_default());
    }

    fn close_item(&mut self, status: &'static str) {
        let Some(mut item) = self.item.take() else {
            return;
        };
        item.status = status;
        let (events, text) = (&mut self.events, self.text.as_str());
        let with = |logprobs| Event::Text { text, logprobs };
        match &item.body {
            ItemBody::Reasoning { .. } => events.push("response.reasoning_text.done", with(None)),
            ItemBody::Message { .. } => {
                events.push("response.output_text.done", with(Some(&self.logprobs[..])));
            }
            ItemBody::FunctionCall { name, .. } => {
                let arguments = text;
                let done = Event::Arguments { name, arguments };
                events.push("response.function_call_arguments.done", done);
            }
        }
        if let Some(part) = (item.body).set_text(take(&mut self.text), take(&mut self.logprobs)) {
            events.push("response.content_part.done", Event::Part { part });
        }
        let output_index = self.response.output.len();
        self.response.output.push(item);
        let item = &self.response.output[output_index];
        let done = Event::Item { output_index, item };
        events.push("response.output_item.done", done);
    }

    fn fail(&mut self, error: &ApiError) {
        let failure = Failure {
            code: match error.status().is_server_error() {
                true => "server_error",
                false => "invalid_prompt",
            },
            message: error.to_string(),
        };
        self.response.error = Some(failure.clone());
        self.finish("failed");
        self.push_response("response.failed");
        let event = Event::Error {
            body: error.body(),
            param: error.field(),
            failure,
        };
        self.events.push("error", event);
    }
}

impl EventWriter for Writer {
    fn delta(&mut self, delta: Delta, bytes: &mut Vec<u8>) {
        self.add(delta);
        bytes.append(&mut self.events.bytes);
    }

    fn end(&mut self, outcome: Result<(), ApiError>, bytes: &mut Vec<u8>) {
        match outcome {
            Ok(()) => {
                self.complete();
                // Even where the status is `incomplete`, as the SDK's `get_final_response` needs it.
                self.push_response("response.completed");
            }
            Err(error) => self.fail(&error),
        }
        bytes.append(&mut self.events.bytes);
    }
}
