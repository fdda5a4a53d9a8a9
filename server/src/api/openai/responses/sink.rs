//! A response's events, numbered and waiting to be sent.

use std::io::Write;

use super::item::{Item, Kind, Object};
use crate::api::events::write_event;

pub(super) struct Sink {
    /// `None` where nothing is streamed.
    bytes: Option<Vec<u8>>,
    sequence_number: usize,
}

impl Sink {
    pub(super) fn new(is_streamed: bool) -> Self {
        Self {
            bytes: is_streamed.then(Vec::new),
            sequence_number: 0,
        }
    }

    pub(super) fn is_streamed(&self) -> bool {
        self.bytes.is_some()
    }

    pub(super) fn has_begun(&self) -> bool {
        self.sequence_number > 0
    }

    pub(super) fn send(&mut self, kind: &str, mut event: Object<'_>) {
        let Some(bytes) = &mut self.bytes else {
            return;
        };
        event.fields.extend([
            ("type".into(), kind.into()),
            ("sequence_number".into(), self.sequence_number.into()),
        ]);
        self.sequence_number += 1;
        _ = writeln!(bytes, "event: {kind}");
        write_event(bytes, &event);
    }

    /// `index` is the item's place in the output.
    pub(super) fn send_item(&mut self, kind: &str, index: usize, item: Object<'_>) {
        let mut event = Object::holding("item", item);
        event.fields.insert("output_index".into(), index.into());
        self.send(kind, event);
    }

    pub(super) fn send_about(
        &mut self,
        kind: &str,
        index: usize,
        item: &Item,
        mut event: Object<'_>,
    ) {
        event.fields.extend([
            ("item_id".into(), item.id.as_str().into()),
            ("output_index".into(), index.into()),
        ]);
        if !matches!(item.kind, Kind::Call(_)) {
            event.fields.insert("content_index".into(), 0.into());
        }
        self.send(kind, event);
    }

    pub(super) fn flush(&mut self, out: &mut Vec<u8>) {
        if let Some(bytes) = &mut self.bytes {
            out.append(bytes);
        }
    }
}
