//! Finds the adapter among an upload's folders.

use std::fs;
use std::path::Path;

use loraloom_chat::CHAT_FILES;
use loraloom_engine::read_json;
use serde_json::Value;

use super::{Result, Staged, Staging, StagingError};
use crate::services::adapters::{CONFIG_FILE, WEIGHTS_FILES};
use crate::services::publishing::files::{PROFILE_FILE, TEMPLATE_FILES, used_files};
use crate::services::publishing::ignored_files::SlowTokenizer;
use crate::stores::storage::with_parent;

impl Staging {
    /// Chooses the outermost folder with an adapter, so a trainer's checkpoints are passed over.
    pub(super) fn choose_adapter(self) -> Result<Staged> {
        // With no config anywhere, the engine's refusal says what the files are instead.
        let has_no_config = !self.has_adapter();
        let mut found: Vec<_> = self.folders.iter().collect();
        found.retain(|(_, folder)| has_no_config || folder.files.contains(&CONFIG_FILE));
        found.sort_by_key(|(parts, _)| parts.len());
        let (root, folder) = match found[..] {
            [] => return Err(StagingError::NoAdapter),
            [(first, _), (second, _), ..] if !has_no_config && first.len() == second.len() => {
                return Err(StagingError::SeveralAdapters(
                    first.join("/"),
                    second.join("/"),
                ));
            }
            [outermost, ..] => outermost,
        };
        if let Some(name) = folder.link {
            return Err(StagingError::Link(name));
        }
        self.check_profile_is_in(root)?;
        self.take_chat_files_from_above(root, &folder.path)?;
        let slow_tokenizer = SlowTokenizer::find(|file| {
            let mut files = self.slow_tokenizer_files.iter();
            folder.path.join(file).exists()
                || files.any(|(parts, name)| *name == file && root.starts_with(parts))
        });
        let used = used_files(&folder.path);
        for spare in WEIGHTS_FILES.iter().filter(|name| !used.contains(name)) {
            if folder.files.contains(spare) {
                fs::remove_file(folder.path.join(spare))?;
            }
        }
        Ok(Staged {
            folder: folder.path.clone(),
            source: None,
            warnings: Vec::from_iter(slow_tokenizer.map(SlowTokenizer::warning)),
            slow_tokenizer,
            _scratch: self.scratch,
        })
    }

    /// peft saves a named adapter to `out/NAME`, while its tokeniser goes to `out`.
    fn take_chat_files_from_above(&self, root: &[String], target: &Path) -> Result<()> {
        let nearest_first = (0..root.len()).rev();
        for above in nearest_first.filter_map(|depth| self.folders.get(&root[..depth])) {
            // A template file from further away would override a nearer tokenizer_config.json.
            let has_template = has_template(target);
            for name in CHAT_FILES
                .into_iter()
                .filter(|name| above.files.contains(name))
            {
                if target.join(name).exists() || (has_template && TEMPLATE_FILES.contains(&name)) {
                    continue;
                }
                if !above.path.join(name).exists() {
                    return Err(StagingError::Link(name));
                }
                fs::rename(above.path.join(name), with_parent(target, name)?)?;
            }
        }
        Ok(())
    }

    /// Refuses a profile in a folder above the adapter's, which would otherwise be silently
    /// ignored.
    fn check_profile_is_in(&self, root: &[String]) -> Result<()> {
        let above = |parts: &[String]| parts.len() < root.len() && root.starts_with(parts);
        let mut folders = self.folders.iter();
        if folders.any(|(parts, folder)| above(parts) && folder.files.contains(&PROFILE_FILE)) {
            return Err(StagingError::MisplacedProfile);
        }
        Ok(())
    }
}

fn has_template(folder: &Path) -> bool {
    // A file that cannot be read is refused later, with its cause.
    let config = read_json::<Value>(folder, "tokenizer_config.json");
    matches!(config, Ok(Some(config)) if !config["chat_template"].is_null())
        || TEMPLATE_FILES.iter().any(|name| folder.join(name).exists())
}
