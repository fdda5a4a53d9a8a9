//! One item of a response's output.

use std::collections::BTreeMap;

use loraloom_chat::ToolCallHeader;
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::api::openai::logprobs::ChatEntry;

pub(super) enum Kind {
    Reasoning,
    Message,
    Call(ToolCallHeader),
}

pub(super) struct Item {
    pub(super) id: String,
    pub(super) kind: Kind,
    pub(super) status: &'static str,
    pub(super) text: String,
    pub(super) logprobs: Vec<ChatEntry>,
}

/// An object on the wire. Scores are borrowed, because as JSON values they would take twenty times
/// the memory, in each event that repeats them.
#[derive(Default, Serialize)]
pub(super) struct Object<'a> {
    #[serde(flatten)]
    pub fields: Map<String, Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub logprobs: Option<&'a [ChatEntry]>,
    #[serde(flatten)]
    pub objects: BTreeMap<&'static str, Object<'a>>,
    #[serde(flatten)]
    pub lists: BTreeMap<&'static str, Vec<Object<'a>>>,
}

impl<'a> Object<'a> {
    pub(super) fn new(fields: Value) -> Self {
        let mut object = Self::default();
        if let Value::Object(fields) = fields {
            object.fields = fields;
        }
        object
    }

    pub(super) fn holding(name: &'static str, object: Self) -> Self {
        Self {
            objects: [(name, object)].into(),
            ..Self::default()
        }
    }

    pub(super) fn with_list(mut self, name: &'static str, list: Vec<Self>) -> Self {
        self.lists.insert(name, list);
        self
    }

    pub(super) fn with_logprobs(self, logprobs: Option<&'a [ChatEntry]>) -> Self {
        Self { logprobs, ..self }
    }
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
    /// Those from the `start`th on. Only a message has any.
    pub(super) fn logprobs_from(&self, start: usize) -> Option<&[ChatEntry]> {
        matches!(self.kind, Kind::Message).then(|| &self.logprobs[start..])
    }

    /// A call has none.
    pub(super) fn part(&self) -> Option<Object<'_>> {
        let fields = match self.kind {
            Kind::Reasoning => json!({"type": "reasoning_text", "text": self.text}),
            Kind::Message => json!({"type": "output_text", "text": self.text, "annotations": []}),
            Kind::Call(_) => return None,
        };
        Some(Object::new(fields).with_logprobs(self.logprobs_from(0)))
    }

    pub(super) fn describe<'a>(&self, part: Option<Object<'a>>) -> Object<'a> {
        let Self { id, status, .. } = self;
        let fields = match &self.kind {
            Kind::Reasoning => {
                json!({"type": "reasoning", "id": id, "status": status, "summary": []})
            }
            Kind::Message => {
                json!({"type": "message", "id": id, "status": status, "role": "assistant"})
            }
            Kind::Call(call) => {
                return Object::new(json!({
                    "type": "function_call", "id": id, "status": status, "call_id": call.id,
                    "name": call.name, "arguments": self.text,
                }));
            }
        };
        Object::new(fields).with_list("content", Vec::from_iter(part))
    }
}
