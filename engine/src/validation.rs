//! Checks of a request's values, whose errors name the field.

/// A value that is out of range.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[error("`{field}` {rule}")]
pub struct InvalidValue {
    pub field: &'static str,
    rule: String,
}

pub(crate) fn require(
    holds: bool,
    field: &'static str,
    range: &str,
    value: impl std::fmt::Display,
) -> Result<(), InvalidValue> {
    if holds {
        return Ok(());
    }
    Err(InvalidValue {
        field,
        rule: format!("must be {range}, but is {value}"),
    })
}

/// Refuses an id that is outside the vocabulary.
pub fn check_ids<'a>(
    field: &'static str,
    ids: impl IntoIterator<Item = &'a u32>,
    vocab_size: usize,
) -> Result<(), InvalidValue> {
    let Some(id) = ids.into_iter().find(|&&id| id as usize >= vocab_size) else {
        return Ok(());
    };
    let last = vocab_size - 1;
    Err(InvalidValue {
        field,
        rule: format!("holds token id {id}, but this model's ids end at {last}"),
    })
}
