//! Builds a response from deltas, and the events that let a client build the same one.

use std::sync::Arc;

use axum::response::Response;
use loraloom_chat::{ChatProcessor, FinishReason};
use serde_json::json;

use super::events::{Content, Event, EventQueue};
use super::reply::{
    EchoedSettings, Failure, ItemBody, ResponseObject, ResponseOutputItem,
    ResponseOutputPart as Part, ResponseUsage,
};
use crate::api::error::ApiError;
use crate::api::inference::events::{self, EventWriter};
use crate::api::openai::logprobs::{ChatEntry, ChatLogprobs};
use crate::services::generation::{Delta, Generation};
use crate::services::metering::Reservation;

pub(in crate::api::openai) struct ReplySettings {
    pub(super) is_streamed: bool,
    /// How many alternatives each token lists, if log-probabilities are listed.
    pub(super) logprobs: Option<usize>,
    /// As the request has them. For one that it leaves out, the response has the model's default.
    pub(super) temperature: Option<f64>,
    pub(super) top_p: Option<f64>,
    pub(super) echo: EchoedSettings,
}

pub(super) struct Writer {
    /// Its last item is the one that is being written.
    response: ResponseObject,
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
        let widen = |value: f32| value.to_string().parse().unwrap_or(value.into());
        let sampling = &generation.sampling;
        Self {
            response: ResponseObject {
                id: new_id("resp"),
                object: "response",
                created_at: jiff::Timestamp::now().as_second(),
                model: generation.model.name.clone(),
                status: "in_progress",
                error: None,
                incomplete_details: None,
                usage: None,
                temperature: settings.temperature.unwrap_or(widen(sampling.temperature)),
                top_p: settings.top_p.unwrap_or(widen(sampling.top_p)),
                settings: settings.echo,
                output: Vec::new(),
            },
            usage: ResponseUsage {
                input_tokens: generation.prompt_lengths[0],
                ..ResponseUsage::default()
            },
            processor: generation.model.processor.clone(),
            top_logprobs: settings.logprobs,
            held_logprobs: Vec::new(),
            reached_max_tokens: false,
            events: EventQueue::new(settings.is_streamed),
        }
    }

    pub(super) fn add(&mut self, delta: Delta) {
        self.begin();
        self.usage.input_tokens_details.cached_tokens += delta.cached_tokens();
        self.usage.output_tokens += delta.tokens.len();
        self.usage.output_tokens_details.reasoning_tokens += delta.reasoning_tokens;
        self.reached_max_tokens = delta.finish_reason == Some(FinishReason::Length);
        if let Some(count) = self.top_logprobs.filter(|_| delta.reasoning_tokens == 0) {
            let logprobs =
                ChatLogprobs::new(&self.processor, &delta.tokens, &delta.logprobs, count);
            self.held_logprobs.extend(logprobs.content);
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
        for call in delta.calls {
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
        self.response.output.last().map(|item| &item.body)
    }

    /// Sends the first two events, unless they have been sent.
    fn begin(&mut self) {
        if !self.events.has_begun() {
            self.push_response("response.created");
            self.push_response("response.in_progress");
        }
    }

    fn complete(&mut self) {
        if self.item().is_none() {
            self.open_message();
        }
        let status = match self.reached_max_tokens {
            true => "incomplete",
            false => "completed",
        };
        self.close_item(status);
        let details = json!({"reason": "max_output_tokens"});
        self.response.incomplete_details = self.reached_max_tokens.then_some(details);
        self.finish(status);
    }

    fn finish(&mut self, status: &'static str) {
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
        let output = &mut self.response.output;
        output.push(ResponseOutputItem {
            body,
            id: new_id(id_prefix),
            status: "in_progress",
        });
        self.events.push_item("response.output_item.added", output);
        let text = String::new();
        match output.last_mut().map(|item| &mut item.body) {
            Some(ItemBody::Reasoning { content, .. }) => content.push(Part::ReasoningText { text }),
            Some(ItemBody::Message { content, .. }) => content.push(Part::OutputText {
                text,
                annotations: Vec::new(),
                logprobs: Vec::new(),
            }),
            _ => {}
        }
        self.push_part("response.content_part.added");
    }

    /// A call has no part, and so no such event.
    fn push_part(&mut self, kind: &str) {
        let output = &self.response.output;
        if let Some(part) = output.last().and_then(|item| item.body.part()) {
            self.events
                .push_content(kind, output, Content::Part { part });
        }
    }

    /// Adds to the open item's text or arguments.
    fn append(&mut self, delta: &str) {
        let (kind, logprobs) = match self.item().filter(|_| !delta.is_empty()) {
            None => return,
            Some(ItemBody::Reasoning { .. }) => ("response.reasoning_text.delta", None),
            Some(ItemBody::Message { .. }) => {
                ("response.output_text.delta", Some(&self.held_logprobs[..]))
            }
            Some(ItemBody::FunctionCall { .. }) => ("response.function_call_arguments.delta", None),
        };
        let output = &mut self.response.output;
        self.events
            .push_content(kind, output, Content::Delta { delta, logprobs });
        let last = output.len() - 1;
        match &mut output[last].body {
            ItemBody::FunctionCall { arguments, .. } => arguments.push_str(delta),
            ItemBody::Reasoning { content, .. } | ItemBody::Message { content, .. } => {
                match &mut content[0] {
                    Part::ReasoningText { text } => text.push_str(delta),
                    Part::OutputText { text, logprobs, .. } => {
                        text.push_str(delta);
                        logprobs.append(&mut self.held_logprobs);
                    }
                }
            }
        }
    }

    fn close_item(&mut self, status: &'static str) {
        let output = &mut self.response.output;
        let Some(item) = output.last_mut() else {
            return;
        };
        item.status = status;
        let (kind, content) = match &output[output.len() - 1].body {
            ItemBody::FunctionCall {
                name, arguments, ..
            } => (
                "response.function_call_arguments.done",
                Content::Arguments { name, arguments },
            ),
            ItemBody::Reasoning { content, .. } | ItemBody::Message { content, .. } => {
                let (kind, text, logprobs) = match &content[0] {
                    Part::ReasoningText { text } => ("response.reasoning_text.done", text, None),
                    Part::OutputText { text, logprobs, .. } => {
                        ("response.output_text.done", text, Some(&logprobs[..]))
                    }
                };
                (kind, Content::Text { text, logprobs })
            }
        };
        self.events.push_content(kind, output, content);
        self.push_part("response.content_part.done");
        (self.events).push_item("response.output_item.done", &self.response.output);
    }
}

impl EventWriter for Writer {
    fn delta(&mut self, delta: Delta, bytes: &mut Vec<u8>) {
        self.add(delta);
        self.events.flush(bytes);
    }

    fn end(&mut self, outcome: Result<(), ApiError>, bytes: &mut Vec<u8>) {
        self.begin();
        match outcome {
            Ok(()) => {
                self.complete();
                // Even where the status is `incomplete`, as the SDK's `get_final_response` needs it.
                self.push_response("response.completed");
            }
            Err(error) => {
                let failure = Failure {
                    code: match error.status().is_server_error() {
                        true => "server_error",
                        false => "invalid_prompt",
                    },
                    message: error.to_string(),
                };
                self.response.error = Some(failure.clone());
                self.close_item("incomplete");
                self.finish("failed");
                self.push_response("response.failed");
                let (body, param) = (error.body(), error.field());
                self.events.push(
                    "error",
                    Event::Error {
                        body,
                        param,
                        failure,
                    },
                );
            }
        }
        self.events.flush(bytes);
    }
}
