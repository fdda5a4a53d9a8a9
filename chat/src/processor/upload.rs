//! The checks on a profile or a folder that is about to be stored. What is stored already is
//! exempt, since it must keep serving.

use crate::{AdapterChatFiles, BaseChatFiles, ChatError, ChatProcessor, Profile};

impl BaseChatFiles {
    /// Checks only what `profile` and `files` bring. `processor` was resolved with them. Blocks.
    pub fn check_upload(
        &self,
        processor: &ChatProcessor,
        profile: &Profile,
        files: Option<&AdapterChatFiles>,
    ) -> Result<(), ChatError> {
        refuse_spaces("`stop`", profile.stop.as_deref().unwrap_or_default())?;
        if let Some(files) = files {
            let owner = "`stop_strings` in generation_config.json";
            refuse_spaces(owner, &files.settings.stop_strings)?;
        }
        if profile.chat_template.is_some()
            || files.is_some_and(|files| self.brings_new_template(files, None))
        {
            let template = processor.0.template.clone()?;
            let validated = template.validate(processor.named_tokens());
            validated.map_err(|cause| cause.at("chat_template"))?;
        }
        Ok(())
    }
}

/// A new line is a useful stop, but spaces come between any two words.
fn refuse_spaces(owner: &str, stops: &[String]) -> Result<(), ChatError> {
    let is_spaces = |stop: &&String| !stop.is_empty() && stop.bytes().all(|byte| byte == b' ');
    let Some(stop) = stops.iter().find(is_spaces) else {
        return Ok(());
    };
    let message = format!(
        "{owner} has {stop:?}, which is only spaces and would cut replies short; remove it"
    );
    Err(ChatError::invalid("stop", message))
}
