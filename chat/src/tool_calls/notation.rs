//! The ways to write a call's arguments.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::ser::{PrettyFormatter, Serializer};

use crate::pattern::Pattern;

/// A JSON object is read in place of any of these, since a grammar can hold one to every schema.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) enum Notation {
    /// `{"city": "Oslo"}`
    #[default]
    Json,
    /// `{"name": "weather", "arguments": {"city": "Oslo"}}`
    Object(ObjectKeys),
    /// `{city:<|"|>Oslo<|"|>}`: keys are bare, and strings have no escapes.
    Quoted(Quotes),
    /// `(city="Oslo")`
    Python,
    /// `<parameter=city>Oslo</parameter>`: only the schema tells a string from a number.
    Tagged(ParameterTags),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct ObjectKeys {
    pub name: String,
    pub arguments: String,
}

/// Neither is empty.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Quotes {
    pub open: String,
    pub close: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct ParameterTags {
    /// It has the key, between two texts.
    pub open: Pattern,
    pub padding: Padding,
    pub close: String,
    /// What shows that a value has ended, where the model has left `close` out.
    pub implied_closes: Vec<String>,
    /// A value that the schema gives no type is JSON if it can be, rather than a string.
    pub guesses_types: bool,
}

/// What stands on each side of a value, and is not part of it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Padding {
    None,
    /// Just one, so that code keeps its indent.
    Newline,
    Space,
}

impl Padding {
    pub(crate) fn usual(self) -> &'static str {
        match self {
            Self::Newline => "\n",
            Self::None | Self::Space => "",
        }
    }
}

impl ObjectKeys {
    /// A call's object, up to where its arguments begin.
    pub(crate) fn head(&self, name: &str) -> String {
        let [name_key, name, key] = [&*self.name, name, &*self.arguments].map(Value::from);
        format!("{{{name_key}: {name}, {key}: ")
    }
}

impl Quotes {
    /// A key with its colon.
    pub(crate) fn key(key: &str) -> String {
        match !key.is_empty() && key.chars().all(is_in_word) {
            true => format!("{key}:"),
            false => format!("{}:", Value::from(key)),
        }
    }

    fn write(&self, value: &Value) -> String {
        match value {
            Value::String(text) => format!("{}{text}{}", self.open, self.close),
            Value::Array(items) => {
                let items = Vec::from_iter(items.iter().map(|item| self.write(item)));
                format!("[{}]", items.join(","))
            }
            Value::Object(map) => {
                let members = map.iter().map(|(key, it)| Self::key(key) + &self.write(it));
                format!("{{{}}}", Vec::from_iter(members).join(","))
            }
            scalar => scalar.to_string(),
        }
    }
}

/// Whether `ch` can be part of a bare key, a number or a word such as `true`.
pub(crate) fn is_in_word(ch: char) -> bool {
    ch.is_alphanumeric() || "_-+.$@".contains(ch)
}

impl Notation {
    pub(super) fn markers(&self) -> Vec<&str> {
        match self {
            Self::Json | Self::Object(_) | Self::Python => Vec::new(),
            Self::Quoted(quotes) => vec![&quotes.open, &quotes.close],
            Self::Tagged(tags) => tags.open.texts().chain([&*tags.close]).collect(),
        }
    }

    pub(super) fn write(&self, name: &str, arguments: &Value) -> String {
        let members = arguments.as_object().into_iter().flatten();
        match self {
            Self::Json => spaced_json(arguments),
            Self::Object(keys) => format!("{}{}}}", keys.head(name), spaced_json(arguments)),
            Self::Quoted(quotes) => quotes.write(arguments),
            Self::Python => {
                let members = members.map(|(key, value)| format!("{key}={}", spaced_json(value)));
                format!("({})", Vec::from_iter(members).join(", "))
            }
            Self::Tagged(tags) => {
                let write = |(key, value): (&String, &Value)| {
                    let text = (value.as_str()).map_or_else(|| spaced_json(value), String::from);
                    let pad = tags.padding.usual();
                    format!("{}{pad}{text}{pad}{}", tags.open.write(key, 0), tags.close)
                };
                members.map(write).collect()
            }
        }
    }
}

/// With the separators that a template's `tojson` writes, which models have seen most.
pub(super) fn spaced_json(value: &Value) -> String {
    let (mut bytes, unindented) = (Vec::new(), PrettyFormatter::with_indent(b""));
    let written = value.serialize(&mut Serializer::with_formatter(&mut bytes, unindented));
    written.expect("memory takes any write");
    // A line break inside a string is escaped, so these are all between tokens.
    let lines = String::from_utf8_lossy(&bytes);
    lines.replace(",\n", ", ").replace('\n', "")
}
