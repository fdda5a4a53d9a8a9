//! The environment variables that configure the hub.

use std::collections::HashMap;
use std::sync::OnceLock;

static REPLACED_VARIABLES: OnceLock<HashMap<&str, String>> = OnceLock::new();

/// For flags that stand for variables. Changing the environment is unsound once threads exist.
pub(crate) fn replace_variables(variables: HashMap<&'static str, String>) {
    REPLACED_VARIABLES.get_or_init(|| variables);
}

/// As `HF_HUB_OFFLINE=1`, for tests whose servers run in their own process.
pub fn stay_offline() {
    replace_variables(HashMap::from([("HF_HUB_OFFLINE", "1".into())]));
}

pub(super) fn variable(name: &str) -> Option<String> {
    let replaced = REPLACED_VARIABLES
        .get()
        .and_then(|all| all.get(name).cloned());
    let value = replaced.or_else(|| std::env::var(name).ok());
    value.filter(|value| !value.is_empty())
}

pub(super) fn is_offline() -> bool {
    let value = variable("HF_HUB_OFFLINE").unwrap_or_default();
    ["1", "on", "yes", "true"].contains(&value.to_lowercase().as_str())
}
