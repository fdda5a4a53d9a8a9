//! Warnings of files that had an effect in training, and have none here.

use std::path::Path;

use loraloom_chat::CHAT_FILES;

use crate::api::error::ApiError;

const ADD_JSON: &str =
    "add a tokenizer.json: AutoTokenizer.from_pretrained(folder).save_pretrained(folder)";
const SLOW_TOKENIZER_FILES: [&str; 3] = ["vocab.json", "merges.txt", "tokenizer.model"];

/// As paths from the adapter's folder.
pub(super) fn unread_files() -> impl Iterator<Item = &'static str> {
    SLOW_TOKENIZER_FILES.into_iter()
}

/// A file of a tokeniser that the adapter has only in a form that is not read.
#[derive(Clone, Copy)]
pub(super) struct SlowTokenizer(&'static str);

impl SlowTokenizer {
    /// `holds` says whether the adapter came with a file.
    pub(super) fn find(holds: impl Fn(&str) -> bool) -> Option<Self> {
        let slow = SLOW_TOKENIZER_FILES.into_iter().find(|name| holds(name));
        slow.filter(|_| !holds("tokenizer.json")).map(Self)
    }

    pub(super) fn in_folder(folder: &Path) -> Option<Self> {
        Self::find(|name| folder.join(name).exists())
    }

    pub(super) fn warning(self) -> String {
        let name = self.0;
        format!(
            "{name} is not read, so the base model's vocabulary is used; if training changed it, \
             {ADD_JSON}"
        )
    }

    /// For weights with rows that no token of the files that are read stands for.
    pub(super) fn refusal(self) -> ApiError {
        let name = self.0;
        ApiError::unprocessable(format!(
            "the adapter adds tokens that only {name} can name, and that file is not read; \
             {ADD_JSON}"
        ))
    }
}

/// For an operator's folder.
pub(crate) fn folder_warnings(folder: &Path) -> Vec<String> {
    let slow = SlowTokenizer::in_folder(folder).map(SlowTokenizer::warning);
    slow.into_iter()
        .chain(warning_of_files_above(folder))
        .collect()
}

/// What lies above a folder was not named, so it is pointed out but not read.
pub(crate) fn warning_of_files_above(folder: &Path) -> Option<String> {
    let holds = |name: &str| folder.join(name).exists();
    let mut above = CHAT_FILES.to_vec();
    above.retain(|name| !holds(name) && holds(&format!("../{name}")));
    (!above.is_empty()).then(|| {
        format!(
            "the folder above the adapter holds {}, which is not read; name that folder instead, \
             to `adapter push` or --adapters, or copy in what belongs to the adapter",
            above.join(", ")
        )
    })
}
