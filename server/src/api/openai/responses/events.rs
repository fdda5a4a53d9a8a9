//! The events of a streamed response.

use std::io::Write;

use serde::Serialize;
use serde_json::Value;

use super::reply::{Failure, ItemBody, ResponseObject, ResponseOutputItem, ResponseOutputPart};
use crate::api::inference::events::write_event;
use crate::api::openai::logprobs::ChatEntry;

/// An event's fields, apart from its `type`, its number and any [`Place`].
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
    /// The SDK raises on `body`, the usual error body. Other clients read the flat fields.
    Error {
        #[serde(flatten)]
        body: Value,
        param: Option<&'a str>,
        #[serde(flatten)]
        failure: Failure,
    },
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

/// Which item an event about a part, a text or arguments belongs to.
#[derive(Serialize)]
struct Place {
    item_id: String,
    output_index: usize,
    /// A call has no parts, and so no index.
    #[serde(skip_serializing_if = "Option::is_none")]
    content_index: Option<usize>,
}

/// Numbers a response's events, and holds them until they are sent.
#[derive(Default)]
pub(super) struct EventQueue {
    /// Otherwise events are dropped.
    pub is_streamed: bool,
    pub bytes: Vec<u8>,
    sequence_number: usize,
    /// That of the item in the last `Event::Item`.
    place: Option<Place>,
}

impl EventQueue {
    pub(super) fn push(&mut self, r#type: &str, event: Event) {
        #[derive(Serialize)]
        struct Numbered<'a> {
            r#type: &'a str,
            sequence_number: usize,
            #[serde(flatten)]
            place: Option<&'a Place>,
            #[serde(flatten)]
            event: Event<'a>,
        }

        let place = match event {
            _ if !self.is_streamed => return,
            Event::Response { .. } | Event::Error { .. } => None,
            Event::Item { output_index, item } => {
                let is_call = matches!(item.body, ItemBody::FunctionCall { .. });
                self.place = Some(Place {
                    item_id: item.id.clone(),
                    output_index,
                    content_index: (!is_call).then_some(0),
                });
                None
            }
            _ => self.place.as_ref(),
        };
        let numbered = Numbered {
            r#type,
            sequence_number: self.sequence_number,
            place,
            event,
        };
        _ = writeln!(self.bytes, "event: {type}");
        write_event(&mut self.bytes, &numbered);
        self.sequence_number += 1;
    }
}
