//! Follows one JSON value a byte at a time, and keeps the items of each array that must not repeat
//! one.

use std::collections::HashSet;
use std::sync::Arc;

use serde_json::Value;

/// Stands for `uniqueItems: true`, under a name that llguidance passes over.
pub(crate) const UNIQUE: &str = "x-unique";

/// As JSON Schema has it: 1 is 1.0, and the order of keys does not count.
pub(crate) fn is_same_json(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Number(a), Value::Number(b)) => a.as_f64() == b.as_f64(),
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| is_same_json(a, b))
        }
        (Value::Object(a), Value::Object(b)) => {
            let is_in_b = |(key, a)| b.get::<String>(key).is_some_and(|b| is_same_json(a, b));
            a.len() == b.len() && a.iter().all(is_in_b)
        }
        _ => a == b,
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Progress {
    Unfinished,
    /// The value has ended, or the text is not JSON.
    Finished,
    Repeated,
}

/// An item of an array. Its text has no white space between JSON's tokens.
struct Item {
    text: Vec<u8>,
    value: Option<Value>,
}

#[derive(Clone, Default)]
struct UniqueArray {
    items: Arc<Vec<Arc<Item>>>,
    /// The text of the current item, so far. `None` between an item and its comma.
    next: Option<Vec<u8>>,
}

#[derive(Clone)]
enum Frame {
    Object {
        key: Vec<u8>,
        is_in_key: bool,
    },
    /// The current item's index, and the items so far if they must be unique.
    Array(usize, Option<UniqueArray>),
}

#[derive(Clone)]
pub(super) struct Scanner {
    schema: Arc<Value>,
    frames: Vec<Frame>,
    pub is_in_string: bool,
    is_escaped: bool,
    /// A number, or a word such as `true`.
    is_in_scalar: bool,
}

impl Scanner {
    pub(super) fn new(schema: Arc<Value>) -> Self {
        Self {
            schema,
            frames: Vec::new(),
            is_in_string: false,
            is_escaped: false,
            is_in_scalar: false,
        }
    }

    fn unique_arrays(&self) -> impl Iterator<Item = &UniqueArray> {
        self.frames.iter().filter_map(|frame| match frame {
            Frame::Array(_, unique) => unique.as_ref(),
            Frame::Object { .. } => None,
        })
    }

    pub(super) fn is_in_unique_array(&self) -> bool {
        self.unique_arrays().next().is_some()
    }

    /// For each earlier item that the text could still repeat, what is missing of it.
    pub(super) fn rests_of_earlier_items(&self) -> impl Iterator<Item = &[u8]> {
        self.unique_arrays().flat_map(|unique| {
            let items = unique.items.iter();
            items.filter_map(|item| item.text.strip_prefix(unique.next.as_deref()?))
        })
    }

    /// A key for caching: two clones of a scanner with equal positions are in the same state.
    pub(super) fn position(&self) -> impl Iterator<Item = (usize, Option<Vec<u8>>)> {
        self.unique_arrays()
            .map(|unique| (unique.items.len(), unique.next.clone()))
    }

    pub(super) fn push(&mut self, byte: u8) -> Progress {
        if self.is_in_string {
            self.record(byte);
            self.is_in_string = self.is_escaped || byte != b'"';
            self.is_escaped = !self.is_escaped && byte == b'\\';
            return match self.is_in_string {
                true if byte == b'\n' => Progress::Finished,
                true => Progress::Unfinished,
                false => self.end_value(),
            };
        }
        let is_scalar = byte.is_ascii_alphanumeric() || b"+-.".contains(&byte);
        if std::mem::replace(&mut self.is_in_scalar, is_scalar) && !is_scalar {
            let progress = self.end_value();
            if progress != Progress::Unfinished {
                return progress;
            }
        }
        if byte.is_ascii_whitespace() {
            return Progress::Unfinished;
        }
        if let b'}' | b']' = byte {
            self.frames.pop();
        }
        if let (b':', Some(Frame::Object { is_in_key, .. })) = (byte, self.frames.last_mut()) {
            *is_in_key = false;
        }
        self.record(byte);
        let new_object = || Frame::Object {
            key: Vec::new(),
            is_in_key: true,
        };
        match (byte, self.frames.last_mut()) {
            (b'"', _) => self.is_in_string = true,
            (b'{', _) => self.frames.push(new_object()),
            (b'[', _) => {
                let unique = self.is_at_unique_array().then(|| UniqueArray {
                    next: Some(Vec::new()),
                    ..UniqueArray::default()
                });
                self.frames.push(Frame::Array(0, unique));
            }
            (b'}' | b']', _) => return self.end_value(),
            (b',', Some(Frame::Array(index, unique))) => {
                *index += 1;
                if let Some(unique) = unique {
                    unique.next = Some(Vec::new());
                }
            }
            (b',', Some(object)) => *object = new_object(),
            (b':', Some(_)) => {}
            _ if is_scalar => {}
            _ => return Progress::Finished,
        }
        Progress::Unfinished
    }

    fn record(&mut self, byte: u8) {
        for frame in &mut self.frames {
            match frame {
                Frame::Object { key, is_in_key } => key.extend(is_in_key.then_some(byte)),
                Frame::Array(
                    _,
                    Some(UniqueArray {
                        next: Some(text), ..
                    }),
                ) => text.push(byte),
                Frame::Array(..) => {}
            }
        }
    }

    fn end_value(&mut self) -> Progress {
        let unique = match self.frames.last_mut() {
            None => return Progress::Finished,
            Some(Frame::Array(_, Some(unique))) => unique,
            Some(_) => return Progress::Unfinished,
        };
        let text = unique.next.take().unwrap_or_default();
        let value = serde_json::from_slice(&text).ok();
        let is_same = |other: &Arc<Item>| match (&value, &other.value) {
            (Some(a), Some(b)) => is_same_json(a, b),
            _ => text == other.text,
        };
        if unique.items.iter().any(is_same) {
            return Progress::Repeated;
        }
        Arc::make_mut(&mut unique.items).push(Arc::new(Item { text, value }));
        Progress::Unfinished
    }

    /// Whether any schema that could apply to the next value wants unique items. Which branch of a
    /// union the text has taken is not known here, so the strictest counts.
    fn is_at_unique_array(&self) -> bool {
        let mut schemas = self.with_branches(vec![&self.schema]);
        for frame in &self.frames {
            let mut inner = Vec::new();
            for schema in schemas {
                match frame {
                    Frame::Object { key, .. } => {
                        let key: String = serde_json::from_slice(key).unwrap_or_default();
                        let patterns = schema["patternProperties"].as_object();
                        inner.extend(patterns.into_iter().flat_map(|it| it.values()));
                        let declared = schema["properties"].get(key);
                        inner.push(declared.unwrap_or(&schema["additionalProperties"]));
                    }
                    Frame::Array(index, _) => {
                        let listed = schema["prefixItems"].get(index);
                        match listed.or(schema["items"].get(index)) {
                            Some(item) => inner.push(item),
                            None => inner.extend([&schema["items"], &schema["additionalItems"]]),
                        }
                    }
                }
            }
            schemas = self.with_branches(inner);
        }
        schemas.iter().any(|schema| schema[UNIQUE] == true)
    }

    fn with_branches<'a>(&'a self, mut pending: Vec<&'a Value>) -> Vec<&'a Value> {
        let (mut schemas, mut known) = (Vec::new(), HashSet::new());
        while let Some(schema) = pending.pop() {
            if !schema.is_object() || !known.insert(std::ptr::from_ref(schema)) {
                continue;
            }
            let lists = ["allOf", "anyOf", "oneOf"].map(|keyword| schema[keyword].as_array());
            pending.extend(lists.into_iter().flatten().flatten());
            let pointer = schema["$ref"].as_str().and_then(|it| it.strip_prefix('#'));
            pending.extend(pointer.and_then(|pointer| self.schema.pointer(pointer)));
            schemas.push(schema);
        }
        schemas
    }
}
