//! The names of tenants, adapters and deployments, and references to adapter versions.

use std::fmt;

const MAX_NAME_BYTES: usize = 128;

pub(crate) fn is_name(text: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    // Clients rewrite `.` and `..` in a URL, so nothing of that name could be reached.
    !matches!(text, "" | "." | "..") && text.len() <= MAX_NAME_BYTES && text.bytes().all(allowed)
}

/// vLLM and LoRAX allow an adapter a name such as the hub's `owner/name`, which is stored as
/// `owner--name`. The hub forbids `--`, so no two of its ids collide. `name/3` is a version, and
/// stays as it is.
pub(crate) fn without_slashes(name: &str) -> String {
    match AdapterRef::parse(name) {
        None if name.split('/').all(is_name) => name.replace('/', "--"),
        _ => name.into(),
    }
}

#[derive(Debug, Clone, thiserror::Error)]
#[error(
    "{} is not a valid {kind} name: use 1 to {MAX_NAME_BYTES} ASCII letters, digits, `.`, `_` and \
     `-`",
    Quoted(.name)
)]
pub(crate) struct NameError {
    kind: &'static str,
    name: String,
}

/// Checks the name of something that is about to be created.
pub(crate) fn check_name(kind: &'static str, name: &str) -> Result<(), NameError> {
    if is_name(name) {
        return Ok(());
    }
    let name = name.into();
    Err(NameError { kind, name })
}

/// Shows a client's text in a message: on one line, with no URL's secrets, and cut if it is long.
pub(crate) struct Quoted<'a>(pub(crate) &'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = crate::stores::redact::urls_in(self.0);
        let shown: String = text.chars().take(200).collect();
        let cut = if shown.len() < text.len() { "…" } else { "" };
        write!(f, "`{}{cut}`", shown.escape_debug())
    }
}

/// `support`, `support/3` or `support@prod`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct AdapterRef {
    pub(crate) name: String,
    pub(crate) selector: Selector,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Selector {
    Newest,
    Number(i64),
    Alias(String),
}

impl AdapterRef {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (name, selector) = match (text.split_once('/'), text.split_once('@')) {
            (Some((name, number)), _) => (name, Selector::Number(parse_version(number)?)),
            (_, Some((name, alias))) if is_name(alias) => (name, Selector::Alias(alias.into())),
            _ => (text, Selector::Newest),
        };
        is_name(name).then(|| Self {
            name: name.into(),
            selector,
        })
    }

    /// A request's `model`, which may also be a name with slashes.
    pub(crate) fn of_model(model: &str) -> Option<Self> {
        Self::parse(&without_slashes(model))
    }

    pub(crate) fn newest(name: &str) -> Self {
        Self {
            name: name.into(),
            selector: Selector::Newest,
        }
    }

    pub(crate) fn numbered(name: &str, number: i64) -> Self {
        Self {
            name: name.into(),
            selector: Selector::Number(number),
        }
    }
}

impl fmt::Display for AdapterRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.selector {
            Selector::Newest => f.write_str(&self.name),
            Selector::Number(number) => write!(f, "{}/{number}", self.name),
            Selector::Alias(alias) => write!(f, "{}@{alias}", self.name),
        }
    }
}

impl serde::Serialize for AdapterRef {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// Only the plain spelling counts: not `+3`, nor `03`.
pub(crate) fn parse_version(text: &str) -> Option<i64> {
    let version: i64 = text.parse().ok()?;
    (version > 0 && version.to_string() == text).then_some(version)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(2000))]

        #[test]
        fn what_parses_is_safe_in_a_url_and_a_header(text in "[a1.0/@+ é\\x00-]{0,6}|.*") {
            if let Some(reference) = AdapterRef::parse(&text) {
                prop_assert_eq!(&reference.to_string(), &text);
                let url = reqwest::Url::parse(&format!("http://host/{text}")).unwrap();
                prop_assert_eq!(&url.path()[1..], &text);
            }
            prop_assert!(!Quoted(&text).to_string().contains(char::is_control));
        }

        #[test]
        fn every_reference_parses(name in "[a-zA-Z0-9_-][a-zA-Z0-9._-]{0,127}", version in proptest::option::of(1..i64::MAX)) {
            let reference = AdapterRef { name, selector: version.map_or(Selector::Newest, Selector::Number) };
            prop_assert_eq!(AdapterRef::parse(&reference.to_string()), Some(reference));
        }
    }

    #[test]
    fn a_reference_has_one_spelling() {
        for text in ["a", "a.b_c-D9/12", "a@prod"] {
            assert_eq!(AdapterRef::parse(text).unwrap().to_string(), text);
        }
        for text in [
            "", "..", "a/", "/1", "a/0", "a/01", "a/+1", "a/1/2", "a@", "@b", "a@b@c", "a@b/1",
            "a/1@b", "é", "a\0",
        ] {
            assert_eq!(AdapterRef::parse(text), None, "{text:?}");
        }
    }
}
