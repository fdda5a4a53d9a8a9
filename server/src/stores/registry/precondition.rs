//! `If-Match` and `If-None-Match`, which a change checks while it holds its tenant's lock.

use std::fmt::Display;

use utoipa::IntoParams;

use super::{RegistryError, Result, Version};

/// The default always holds.
#[derive(Default, IntoParams)]
#[into_params(parameter_in = Header)]
pub(crate) struct Precondition {
    /// Makes the change only if this is still the `ETag`.
    #[param(rename = "If-Match", value_type = String, required = false)]
    pub(crate) if_match: Option<Vec<String>>,
    /// `*` creates, and never replaces.
    #[param(rename = "If-None-Match", value_type = String, required = false)]
    pub(crate) if_none_match: Option<Vec<String>>,
}

impl Precondition {
    /// As `If-None-Match: *`.
    pub(crate) fn absent() -> Self {
        Self {
            if_match: None,
            if_none_match: Some(vec!["*".into()]),
        }
    }

    /// An adapter's ETag is the number of its newest version.
    pub(crate) fn check_adapter(&self, name: &str, newest: Option<&Version>) -> Result<()> {
        let tag = newest.map(|newest| newest.version);
        self.check(&format!("`{name}`"), tag)
    }

    /// `current` is the tag of `what`, or `None` if there is no such thing yet.
    pub(super) fn check(&self, what: &str, current: Option<impl Display>) -> Result<()> {
        let current = current.map(|tag| tag.to_string());
        let matches = |tags: &Vec<String>| {
            let mut tags = tags.iter();
            (current.as_ref()).is_some_and(|now| tags.any(|tag| tag == "*" || tag == now))
        };
        let condition = if !self.if_match.as_ref().is_none_or(matches) {
            "If-Match"
        } else if self.if_none_match.as_ref().is_some_and(matches) {
            "If-None-Match"
        } else {
            return Ok(());
        };
        let state = current.map_or("does not exist".into(), |tag| {
            format!("has the ETag \"{tag}\"")
        });
        let found = format!("{what} {state}");
        Err(RegistryError::Precondition { condition, found })
    }
}
