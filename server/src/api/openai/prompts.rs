//! The four forms of a completion's `prompt`.

use std::fmt;

use serde::de::value::SeqAccessDeserializer;
use serde::de::{Error, IntoDeserializer, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use utoipa::ToSchema;

use crate::api::error::{ApiError, invalid};
use crate::services::generation::RawPrompt;

// serde's own `untagged` would buffer every id, and its error would not name the item at fault.
// Here a list's first item decides the form.
#[derive(ToSchema)]
#[serde(untagged)]
pub(super) enum Prompts {
    Text(String),
    Texts(Vec<String>),
    Ids(Vec<u32>),
    ListsOfIds(Vec<Vec<u32>>),
}

impl Prompts {
    pub(super) fn validate(self) -> Result<Vec<RawPrompt>, ApiError> {
        let prompts = match self {
            Self::Text(text) => vec![RawPrompt::Text(text)],
            Self::Texts(texts) => texts.into_iter().map(RawPrompt::Text).collect(),
            Self::Ids(ids) => vec![RawPrompt::Ids(ids)],
            Self::ListsOfIds(lists) => lists.into_iter().map(RawPrompt::Ids).collect(),
        };
        if prompts.iter().any(RawPrompt::is_empty) {
            let message = "`prompt` is empty; send some text or token ids";
            return Err(invalid("prompt", message));
        }
        Ok(prompts)
    }
}

impl<'de> Deserialize<'de> for Prompts {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(PromptsVisitor)
    }
}

struct PromptsVisitor;

impl<'de> Visitor<'de> for PromptsVisitor {
    type Value = Prompts;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a string")
    }

    fn visit_str<E>(self, text: &str) -> Result<Prompts, E> {
        Ok(Prompts::Text(text.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Prompts, A::Error> {
        Ok(match items.next_element()? {
            None => Prompts::Ids(Vec::new()),
            Some(Item::Id(id)) => Prompts::Ids(with_rest(id, items)?),
            Some(Item::Text(text)) => Prompts::Texts(with_rest(text, items)?),
            Some(Item::Ids(ids)) => Prompts::ListsOfIds(with_rest(ids, items)?),
        })
    }
}

fn with_rest<'de, T: Deserialize<'de>, A: SeqAccess<'de>>(
    first: T,
    mut rest: A,
) -> Result<Vec<T>, A::Error> {
    let mut items = vec![first];
    while let Some(item) = rest.next_element()? {
        items.push(item);
    }
    Ok(items)
}

enum Item {
    Id(u32),
    Text(String),
    Ids(Vec<u32>),
}

impl<'de> Deserialize<'de> for Item {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(ItemVisitor)
    }
}

struct ItemVisitor;

impl<'de> Visitor<'de> for ItemVisitor {
    type Value = Item;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a whole number")
    }

    fn visit_u64<E: Error>(self, id: u64) -> Result<Item, E> {
        u32::deserialize(id.into_deserializer()).map(Item::Id)
    }

    fn visit_i64<E: Error>(self, id: i64) -> Result<Item, E> {
        u32::deserialize(id.into_deserializer()).map(Item::Id)
    }

    fn visit_str<E>(self, text: &str) -> Result<Item, E> {
        Ok(Item::Text(text.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, ids: A) -> Result<Item, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(ids)).map(Item::Ids)
    }
}
