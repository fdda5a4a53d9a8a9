//! One item of a response's output.

use loraloom_engine::turns::CallOpening;
use serde_json::{Value, json};

pub(super) enum Kind {
    Reasoning,
    Message,
    Call(CallOpening),
}

/// The item that is being written.
pub(super) struct Item {
    pub(super) id: String,
    pub(super) kind: Kind,
    pub(super) text: String,
    pub(super) logprobs: Vec<Value>,
}

impl Kind {
    /// Of its id, and of the events that carry its text.
    pub(super) fn prefixes(&self) -> (&'static str, &'static str) {
        match self {
            Self::Reasoning => ("rs", "response.reasoning_text"),
            Self::Message => ("msg", "response.output_text"),
            Self::Call(_) => ("fc", "response.function_call_arguments"),
        }
    }
}

impl Item {
    /// A call has none.
    pub(super) fn part(&self) -> Option<Value> {
        let Self { text, logprobs, .. } = self;
        match self.kind {
            Kind::Reasoning => Some(json!({"type": "reasoning_text", "text": text})),
            Kind::Message => Some(json!({
                "type": "output_text", "text": text, "annotations": [], "logprobs": logprobs,
            })),
            Kind::Call(_) => None,
        }
    }

    pub(super) fn describe(&self, status: &str, part: Option<Value>) -> Value {
        let (id, content) = (&self.id, Vec::from_iter(part));
        match &self.kind {
            Kind::Reasoning => json!({
                "type": "reasoning", "id": id, "status": status, "summary": [], "content": content,
            }),
            Kind::Message => json!({
                "type": "message", "id": id, "status": status, "role": "assistant",
                "content": content,
            }),
            Kind::Call(call) => json!({
                "type": "function_call", "id": id, "status": status, "call_id": call.id,
                "name": call.name, "arguments": self.text,
            }),
        }
    }
}
