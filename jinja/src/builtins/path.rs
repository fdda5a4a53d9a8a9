//! The `attribute` argument of filters, such as `'function.name'`.

use crate::error::Result;
use crate::python::numbers::parse_int;
use crate::python::unicode::is_digit;
use crate::python::value::{Value, given};

pub(super) struct Path {
    keys: Vec<Value>,
    /// Stands in for each step that is undefined.
    default: Option<Value>,
    lowers: bool,
}

impl Path {
    /// With no attribute, it leads to the item itself.
    pub(super) fn new(attribute: Option<Value>) -> Self {
        let key = |part: &str| match parse_int(part, 10) {
            Some(index) if part.chars().all(is_digit) => index.into(),
            _ => Value::from(part),
        };
        let keys = match given(attribute) {
            Some(Value::Str(path) | Value::Markup(path)) => path.split('.').map(key).collect(),
            key => Vec::from_iter(key),
        };
        Self {
            keys,
            default: None,
            lowers: false,
        }
    }

    pub(super) fn with_default(mut self, default: Option<Value>) -> Self {
        self.default = given(default);
        self
    }

    pub(super) fn case_sensitive(mut self, is_sensitive: bool) -> Self {
        self.lowers = !is_sensitive;
        self
    }

    pub(super) fn get(&self, item: &Value) -> Result<Value> {
        let mut value = item.clone();
        for key in &self.keys {
            value = match (value.get_item(key)?, &self.default) {
                (Value::Undefined(_), Some(default)) => default.clone(),
                (found, _) => found,
            };
        }
        Ok(match value.as_str() {
            Some(text) if self.lowers => text.to_lowercase().into(),
            _ => value,
        })
    }
}
