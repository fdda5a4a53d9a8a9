//! The events of a streamed response.

use std::io::Write;

use serde::Serialize;
use serde_json::Value;

use super::reply::{Failure, ItemBody, ResponseObject, ResponseOutputItem, ResponseOutputPart};
use crate::api::inference::events::write_event;
use crate::api::openai::logprobs::ChatEntry;

/// An event's fields, apart from its `type` and its number.
#[derive(Serialize)]
#[serde(untagged)]
pub(super) enum Event<'a> {
    Response {
        response: &'a ResponseObject,
    },
    Item {
        output_index: usize,
        item: &'a ResponseOutputItem,
    },
    Content {
        item_id: &'a str,
        output_index: usize,
        /// A call has no parts, and so no index.
        #[serde(skip_serializing_if = "Option::is_none")]
        content_index: Option<usize>,
        #[serde(flatten)]
        content: Content<'a>,
    },
    /// The SDK raises on `body`, the usual error body. Other clients read the flat fields.
    Error {
        #[serde(flatten)]
        body: Value,
        param: Option<&'a str>,
        #[serde(flatten)]
        failure: Failure,
    },
}

/// What an event says about an item's content.
#[derive(Serialize)]
#[serde(untagged)]
pub(super) enum Content<'a> {
    Part {
        part: &'a ResponseOutputPart,
    },
    Delta {
        delta: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        logprobs: Option<&'a [ChatEntry]>,
    },
    Text {
        text: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        logprobs: Option<&'a [ChatEntry]>,
    },
    Arguments {
        name: &'a str,
        arguments: &'a str,
    },
}

/// Numbers a response's events, and holds them until they are sent.
pub(super) struct EventQueue {
    /// `None` where nothing is streamed, and events are dropped.
    bytes: Option<Vec<u8>>,
    sequence_number: usize,
}

impl EventQueue {
    pub(super) fn new(is_streamed: bool) -> Self {
        Self {
            bytes: is_streamed.then(Vec::new),
            sequence_number: 0,
        }
    }

    pub(super) fn has_begun(&self) -> bool {
        self.sequence_number > 0
    }

    pub(super) fn push(&mut self, r#type: &str, event: Event) {
        #[derive(Serialize)]
        struct Numbered<'a> {
            r#type: &'a str,
            sequence_number: usize,
            #[serde(flatten)]
            event: Event<'a>,
        }

        let sequence_number = self.sequence_number;
        self.sequence_number += 1;
        if let Some(bytes) = &mut self.bytes {
            _ = writeln!(bytes, "event: {type}");
            let numbered = Numbered {
                r#type,
                sequence_number,
                event,
            };
            write_event(bytes, &numbered);
        }
    }

    /// An event about the last item of `output`.
    pub(super) fn push_item(&mut self, kind: &str, output: &[ResponseOutputItem]) {
        if let [earlier @ .., item] = output {
            let output_index = earlier.len();
            self.push(kind, Event::Item { output_index, item });
        }
    }

    /// An event about the content of the last item of `output`.
    pub(super) fn push_content(
        &mut self,
        kind: &str,
        output: &[ResponseOutputItem],
        content: Content,
    ) {
        if let [earlier @ .., item] = output {
            let has_parts = !matches!(item.body, ItemBody::FunctionCall { .. });
            let event = Event::Content {
                item_id: &item.id,
                output_index: earlier.len(),
                content_index: has_parts.then_some(0),
                content,
            };
            self.push(kind, event);
        }
    }

    pub(super) fn flush(&mut self, out: &mut Vec<u8>) {
        if let Some(bytes) = &mut self.bytes {
            out.append(bytes);
        }
    }
}
