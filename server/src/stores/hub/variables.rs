//! The environment variables that configure the hub, read as `huggingface_hub` reads them.

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

static REPLACED_VARIABLES: OnceLock<HashMap<&str, String>> = OnceLock::new();

/// For flags that stand for variables. Changing the environment is unsound once threads exist.
pub(crate) fn replace_variables(variables: HashMap<&'static str, String>) {
    REPLACED_VARIABLES.get_or_init(|| variables);
}

/// As `HF_HUB_OFFLINE=1`, for tests whose servers run in their own process.
pub fn stay_offline() {
    replace_variables(HashMap::from([("HF_HUB_OFFLINE", "1".into())]));
}

fn replaced(name: &str) -> Option<String> {
    REPLACED_VARIABLES.get()?.get(name).cloned()
}

pub(super) fn variable(name: &str) -> Option<String> {
    let value = replaced(name).or_else(|| std::env::var(name).ok());
    value.filter(|value| !value.is_empty())
}

fn is_true(value: Option<String>) -> bool {
    value.is_some_and(|value| ["1", "on", "yes", "true"].contains(&value.to_lowercase().as_str()))
}

pub(super) fn is_offline() -> bool {
    is_true(variable("HF_HUB_OFFLINE").or_else(|| variable("TRANSFORMERS_OFFLINE")))
}

pub(super) fn hides_progress() -> bool {
    is_true(variable("HF_HUB_DISABLE_PROGRESS_BARS"))
}

pub(super) fn seconds(name: &str) -> Option<Duration> {
    let count: NonZeroU32 = variable(name)?.trim().parse().ok()?;
    Some(Duration::from_secs(count.get().into()))
}

fn home() -> Option<PathBuf> {
    path("HF_HOME").or_else(|| {
        let default = || Some(std::env::home_dir()?.join(".cache"));
        Some(path("XDG_CACHE_HOME").or_else(default)?.join("huggingface"))
    })
}

pub(super) fn cache_folder() -> Option<PathBuf> {
    let given = path("HF_HUB_CACHE").or_else(|| path("HUGGINGFACE_HUB_CACHE"));
    given.or_else(|| Some(home()?.join("hub")))
}

/// From `--hf-token`, a variable, or the file that `hf auth login` saved.
pub(crate) fn operators_token() -> Option<String> {
    let saved = || {
        let file = path("HF_TOKEN_PATH").or_else(|| Some(home()?.join("token")))?;
        let read = std::fs::read_to_string(&file).inspect_err(|cause| {
            if cause.kind() != std::io::ErrorKind::NotFound {
                tracing::warn!("cannot read the hub token in {}: {cause}", file.display());
            }
        });
        read.ok()
    };
    let token = match is_true(variable("HF_HUB_DISABLE_IMPLICIT_TOKEN")) {
        true => replaced("HF_TOKEN"),
        false => variable("HF_TOKEN")
            .or_else(|| variable("HUGGING_FACE_HUB_TOKEN"))
            .or_else(saved),
    }?;
    let token = token.trim_start_matches('\u{feff}').trim();
    (!token.is_empty()).then(|| token.into())
}

/// With `~` and `$NAME` expanded, which a shell has not done for a unit file or a pod's `env`.
fn path(name: &str) -> Option<PathBuf> {
    let value = expanded(&variable(name)?, |name| std::env::var(name).ok());
    match Path::new(&value).strip_prefix("~") {
        Ok(rest) => Some(std::env::home_dir()?.join(rest)),
        Err(_) => Some(value.into()),
    }
}

/// As Python's `os.path.expandvars`, which leaves an unknown name as it is.
fn expanded(text: &str, lookup: impl Fn(&str) -> Option<String>) -> String {
    let mut pieces = text.split('$');
    let mut result = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let ends_name = |letter: char| !letter.is_ascii_alphanumeric() && letter != '_';
        let braced = piece.strip_prefix('{').and_then(|it| it.split_once('}'));
        let bare = || piece.split_at(piece.find(ends_name).unwrap_or(piece.len()));
        let (name, rest) = braced.unwrap_or_else(bare);
        match lookup(name) {
            Some(value) => result.extend([value.as_str(), rest]),
            None => result.extend(["$", piece]),
        }
    }
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_in_a_path_expand_as_in_python() {
        let lookup = |name: &str| (name == "A_1").then(|| "x".into());
        let found = expanded("$A_1/${A_1}y/$A_1y/${B}/$/${A_1", lookup);
        assert_eq!(found, "x/xy/$A_1y/${B}/$/${A_1");
    }
}
