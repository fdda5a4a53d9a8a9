//! Warnings about files that had an effect in training, and are not read here.

use std::path::Path;

use loraloom_chat::CHAT_FILES;

pub(super) const ADD_JSON: &str =
    "add a tokenizer.json: AutoTokenizer.from_pretrained(folder).save_pretrained(folder)";
pub(super) const SLOW_TOKENIZER_FILES: [&str; 3] = ["vocab.json", "merges.txt", "tokenizer.model"];

/// The name of a file of what transformers calls a slow tokeniser, in an adapter that has no
/// tokenizer.json.
#[derive(Clone, Copy)]
pub(super) struct SlowTokenizer(pub(super) &'static str);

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
}

/// The warnings about ignored files, for an adapter in a folder on this machine.
pub(crate) fn folder_warnings(folder: &Path) -> Vec<String> {
    let slow = SlowTokenizer::in_folder(folder).map(SlowTokenizer::warning);
    slow.into_iter()
        .chain(warning_of_files_above(folder))
        .collect()
}

/// The user named only `folder`, so a tokeniser or a template in its parent is pointed out, and not
/// read.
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
