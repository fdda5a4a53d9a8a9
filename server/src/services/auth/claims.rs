//! Finds a token's tenant and role, wherever its identity provider puts them.

use serde_json::Value;

use super::TokenError;
use crate::stores::names::is_name;
use crate::stores::registry::Role;

/// Each costs a query, once for a token. Entra ID lists at most 200 groups.
pub(super) const MAX_TENANTS: usize = 256;

/// The names that the claim gives, of which just one must be a tenant's.
pub(super) fn tenants(claims: &Value, path: &str) -> Result<Vec<String>, TokenError> {
    // Keycloak writes a group as its path.
    let texts = texts(claims, path)?.into_iter();
    let names = texts.map(|text| text.strip_prefix('/').unwrap_or(text));
    let mut names: Vec<String> = names.filter(|it| is_name(it)).map(Into::into).collect();
    names.sort();
    names.dedup();
    match names.len() {
        0 => Err(TokenError::NoTenantName { claim: path.into() }),
        1..=MAX_TENANTS => Ok(names),
        count => Err(TokenError::TooManyNames {
            claim: path.into(),
            count,
        }),
    }
}

/// The most powerful role that the claim gives. Other applications' roles are ignored.
pub(super) fn role(claims: &Value, path: &str) -> Result<Role, TokenError> {
    let texts = texts(claims, path)?;
    let mut roles = [Role::Manage, Role::Infer].into_iter();
    let role = roles.find(|role| texts.contains(&role.as_str()));
    role.ok_or_else(|| TokenError::NoRole { claim: path.into() })
}

fn texts<'a>(claims: &'a Value, path: &str) -> Result<Vec<&'a str>, TokenError> {
    let texts = match find(claims, path) {
        Some(Value::String(text)) => Some(vec![text.as_str()]),
        Some(Value::Array(items)) => items.iter().map(Value::as_str).collect(),
        _ => None,
    };
    texts.ok_or_else(|| TokenError::NotText { claim: path.into() })
}

/// A claim's own name may hold dots, as `https://example.com/roles` and Keycloak's clients do.
fn find<'a>(claims: &'a Value, path: &str) -> Option<&'a Value> {
    claims.get(path).or_else(|| {
        let mut splits = path.rmatch_indices('.');
        splits.find_map(|(dot, _)| find(claims.get(&path[..dot])?, &path[dot + 1..]))
    })
}
