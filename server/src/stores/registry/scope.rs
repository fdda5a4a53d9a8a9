//! Which of its tenant's adapters and deployments a key may touch.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Grant, Role};
use crate::stores::names::{Quoted, is_name};

const MAX_NAMES: usize = 1000;

/// `None` is every name, now and later.
pub(crate) type Names = Option<BTreeSet<String>>;

/// The names that a key may touch. Null is every name.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(from = "StoredScope")]
pub(crate) struct Scope {
    #[schema(value_type = Option<Vec<String>>)]
    adapters: Names,
    #[schema(value_type = Option<Vec<String>>)]
    deployments: Names,
}

/// Refuses unknown fields: during an upgrade, ignoring a restriction that a later release added
/// would widen the key.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct StoredScope {
    adapters: Names,
    deployments: Names,
}

impl From<StoredScope> for Scope {
    fn from(stored: StoredScope) -> Self {
        Self {
            adapters: stored.adapters,
            deployments: stored.deployments,
        }
    }
}

/// `field` is `adapters` or `deployments`.
#[derive(Debug, Clone, thiserror::Error)]
pub(crate) enum ScopeError {
    #[error(
        "the {kind} {} is outside this key's scope; GET /admin/v1/whoami shows the scope",
        Quoted(.name)
    )]
    Outside { kind: &'static str, name: String },
    #[error("a key with a scope changes only what it lists, and this one lists no `{field}`")]
    NotListed { field: &'static str },
    #[error("that key is wider than this one")]
    WiderKey,
    /// A new key lists a name that its maker's scope lacks.
    #[error("{cause}")]
    CannotGrant {
        field: &'static str,
        cause: Box<Self>,
    },
    #[error("`{field}` may hold {MAX_NAMES} names, but has {count}")]
    TooManyNames { field: &'static str, count: usize },
    #[error("`{field}` takes plain names, but holds an empty name; leave it out to allow all")]
    EmptyName { field: &'static str },
    #[error(
        "`{field}` takes plain names, with no version, alias or pattern, but has {}",
        Quoted(.name)
    )]
    NotAName { field: &'static str, name: String },
}

impl Scope {
    pub(crate) fn new(adapters: Names, deployments: Names) -> Result<Self, ScopeError> {
        check_names("adapters", &adapters)?;
        check_names("deployments", &deployments)?;
        Ok(Self {
            adapters,
            deployments,
        })
    }

    pub(crate) fn is_whole_tenant(&self) -> bool {
        self.adapters.is_none() && self.deployments.is_none()
    }

    pub(crate) fn has_adapter(&self, name: &str) -> bool {
        has(&self.adapters, name)
    }

    pub(crate) fn has_deployment(&self, name: &str) -> bool {
        has(&self.deployments, name)
    }

    /// The refusal is the same whether or not the adapter exists.
    pub(crate) fn check_adapter(&self, name: &str) -> Result<(), ScopeError> {
        check("adapter", &self.adapters, name)
    }

    pub(crate) fn check_deployment(&self, name: &str) -> Result<(), ScopeError> {
        check("deployment", &self.deployments, name)
    }

    /// A scoped key changes only what it lists. Otherwise a key for one adapter could set the
    /// template of all, and a key for one deployment could replace what the others serve.
    pub(crate) fn check_adapter_change(&self, name: &str) -> Result<(), ScopeError> {
        self.check_listed("adapters", &self.adapters)?;
        self.check_adapter(name)
    }

    pub(crate) fn check_deployment_change(&self, name: &str) -> Result<(), ScopeError> {
        self.check_listed("deployments", &self.deployments)?;
        self.check_deployment(name)
    }

    fn check_listed(&self, field: &'static str, names: &Names) -> Result<(), ScopeError> {
        if self.is_whole_tenant() || names.is_some() {
            return Ok(());
        }
        Err(ScopeError::NotListed { field })
    }

    /// Refuses `grant` if it reaches or changes anything that this scope does not.
    pub(crate) fn check_grant(&self, Grant { role, scope, .. }: &Grant) -> Result<(), ScopeError> {
        if !self.covers(scope) {
            return Err(ScopeError::WiderKey);
        }
        if *role == Role::Manage {
            for name in scope.adapters.iter().flatten() {
                self.check_adapter_change(name)?;
            }
            for name in scope.deployments.iter().flatten() {
                self.check_deployment_change(name)?;
            }
        }
        Ok(())
    }

    fn covers(&self, other: &Self) -> bool {
        let covers = |ours: &Names, theirs: &Names| match (ours, theirs) {
            (None, _) => true,
            (Some(_), None) => false,
            (Some(ours), Some(theirs)) => theirs.is_subset(ours),
        };
        covers(&self.adapters, &other.adapters) && covers(&self.deployments, &other.deployments)
    }

    /// The scope of a key that the holder of this one creates. A list that is not given is inherited.
    pub(crate) fn narrowed_to(&self, asked: Self) -> Result<Self, ScopeError> {
        let cannot_grant = |field, cause| ScopeError::CannotGrant {
            field,
            cause: Box::new(cause),
        };
        for name in asked.adapters.iter().flatten() {
            (self.check_adapter(name)).map_err(|cause| cannot_grant("adapters", cause))?;
        }
        for name in asked.deployments.iter().flatten() {
            (self.check_deployment(name)).map_err(|cause| cannot_grant("deployments", cause))?;
        }
        Ok(Self {
            adapters: asked.adapters.or_else(|| self.adapters.clone()),
            deployments: asked.deployments.or_else(|| self.deployments.clone()),
        })
    }
}

fn has(names: &Names, name: &str) -> bool {
    names.as_ref().is_none_or(|names| names.contains(name))
}

fn check(kind: &'static str, names: &Names, name: &str) -> Result<(), ScopeError> {
    if has(names, name) {
        return Ok(());
    }
    let name = name.into();
    Err(ScopeError::Outside { kind, name })
}

fn check_names(field: &'static str, names: &Names) -> Result<(), ScopeError> {
    let count = names.as_ref().map_or(0, BTreeSet::len);
    if count > MAX_NAMES {
        return Err(ScopeError::TooManyNames { field, count });
    }
    match names.iter().flatten().find(|name| !is_name(name)).cloned() {
        Some(name) if name.trim().is_empty() => Err(ScopeError::EmptyName { field }),
        Some(name) => Err(ScopeError::NotAName { field, name }),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::Scope;
    use crate::stores::registry::from_column;

    #[test]
    fn a_stored_restriction_that_is_not_known_is_not_ignored() {
        let known: Scope = from_column(r#"{"adapters": ["a"]}"#).unwrap();
        assert!(known.has_adapter("a") && !known.has_adapter("b"));
        assert!(from_column::<Scope>(r#"{"networks": ["10.0.0.0/8"]}"#).is_err());
    }
}
