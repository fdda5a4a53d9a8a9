//! The hub's settings, from the environment variables that `huggingface_hub` reads.

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::stores::hub::{self, HubSettings, ModelSource};

/// `flags` holds the flags that stand for variables, by the variable's name. They win.
pub(super) fn settings(flags: &HashMap<&str, String>) -> HubSettings {
    let variable = |name: &str| {
        let value = flags
            .get(name)
            .cloned()
            .or_else(|| std::env::var(name).ok());
        value.filter(|value| !value.is_empty())
    };
    let path = |name: &str| expand_path(&variable(name)?);
    let seconds = |name: &str| {
        let count: NonZeroU32 = variable(name)?.trim().parse().ok()?;
        Some(Duration::from_secs(count.get().into()))
    };
    let home = path("HF_HOME").or_else(|| {
        let default = || Some(std::env::home_dir()?.join(".cache"));
        Some(path("XDG_CACHE_HOME").or_else(default)?.join("huggingface"))
    });
    let in_home = |name| home.as_ref().map(|home| home.join(name));
    let (token, token_file) = match is_true(variable("HF_HUB_DISABLE_IMPLICIT_TOKEN")) {
        true => (flags.get("HF_TOKEN").cloned(), None),
        false => (
            variable("HF_TOKEN").or(variable("HUGGING_FACE_HUB_TOKEN")),
            path("HF_TOKEN_PATH").or(in_home("token")),
        ),
    };
    HubSettings {
        is_online: !is_true(variable("HF_HUB_OFFLINE").or(variable("TRANSFORMERS_OFFLINE"))),
        endpoint: variable("HF_ENDPOINT"),
        cache: (path("HF_HUB_CACHE").or(path("HUGGINGFACE_HUB_CACHE"))).or(in_home("hub")),
        token,
        token_file,
        download_timeout: seconds("HF_HUB_DOWNLOAD_TIMEOUT"),
        etag_timeout: seconds("HF_HUB_ETAG_TIMEOUT"),
        shows_progress: !is_true(variable("HF_HUB_DISABLE_PROGRESS_BARS")),
    }
}

/// The folder that `--model` stands for, in a command that has no flags for the hub.
pub(super) async fn locate_model(model: &str) -> anyhow::Result<PathBuf> {
    let (settings, source) = (settings(&HashMap::new()), ModelSource::parse(model));
    hub::locate(&settings, &source, None).await
}

fn is_true(value: Option<String>) -> bool {
    value.is_some_and(|value| ["1", "on", "yes", "true"].contains(&value.to_lowercase().as_str()))
}

/// Expands `~` and `$NAME`, which no shell has done for a unit file or a pod's `env`.
fn expand_path(text: &str) -> Option<PathBuf> {
    let value = expanded(text, |name| std::env::var(name).ok());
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
