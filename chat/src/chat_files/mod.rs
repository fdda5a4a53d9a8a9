//! The tokeniser and the settings of a base model's or an adapter's folder, loaded into memory.

mod settings;

use std::path::Path;
use std::sync::Arc;

use loraloom_engine::read_vocab_size;
use serde::Deserialize;

use crate::folder::{CONFIG, Folder, TOKENIZER, read_text};
use crate::tokenizer::{BaseTokenizer, Tokenizer, TokenizerClass, TokenizerSource};
use crate::{ChatError, Profile};
pub(crate) use settings::FileSettings;
use settings::model_configs;

/// The base model's tokeniser, settings and profile. Cheap to clone.
#[derive(Debug, Clone)]
pub struct BaseChatFiles {
    pub(crate) base_tokenizer: Arc<BaseTokenizer>,
    pub(crate) settings: Arc<FileSettings>,
    pub(crate) profile: Arc<Profile>,
    pub(crate) vocab_size: usize,
    pub(crate) template_advice: &'static str,
}

/// An adapter's tokeniser and settings. Cheap to clone.
#[derive(Debug, Clone)]
pub struct AdapterChatFiles {
    pub(crate) tokenizer: Arc<Tokenizer>,
    pub(crate) settings: Arc<FileSettings>,
    pub(crate) vocab_size: usize,
    bytes: usize,
}

impl BaseChatFiles {
    /// Reads no weights, so it can run while they load.
    ///
    /// Only the caller knows where `profile` comes from, so `template_advice` tells a user how to
    /// set its `chat_template`. It completes the sentence "set it in the adapter's profile, or …".
    pub fn load(
        path: &Path,
        profile: Profile,
        template_advice: &'static str,
    ) -> Result<Self, ChatError> {
        let mut folder = Folder::open(path)?;
        let source = TokenizerSource::read(&mut folder)?;
        let base = BaseTokenizer::load(&folder, source)?;
        let settings = FileSettings::read(&folder, &base.tokenizer, base.class)?;
        let vocab_size = vocab_size(&folder)?;
        Ok(Self {
            base_tokenizer: Arc::new(base),
            settings: Arc::new(settings),
            profile: Arc::new(profile),
            vocab_size,
            template_advice,
        })
    }

    /// `vocab_size` is that of the adapter's weights. The folder may be deleted afterwards.
    pub fn read_adapter(
        &self,
        path: &Path,
        vocab_size: usize,
    ) -> Result<AdapterChatFiles, ChatError> {
        let (json, folder) = (read_text(path, TOKENIZER)?, Folder::open(path)?);
        let tokenizer =
            (self.base_tokenizer).for_adapter(&folder, json.as_deref(), self.vocab_size)?;
        // This class has no default tokens, so those that the adapter does not name stay the base
        // model's.
        let mut settings = FileSettings::read(&folder, &tokenizer, Some(TokenizerClass::Generic))?;
        let pad = settings.named_token("pad_token");
        let base = &self.base_tokenizer.tokenizer;
        // Padding is masked, so training often adds that token and gives it no embedding.
        let is_needed = |&(id, text): &(u32, &str)| pad != Some(text) && base.id(text) != Some(id);
        if let Some((id, text)) = tokenizer.tokens_beyond(vocab_size).filter(is_needed).min() {
            return Err(ChatError::invalid_file(format!(
                "the tokeniser gives {text:?} the id {id}, but the adapter's embeddings end at id \
                 {}; save the new rows with it, through `trainable_token_indices` or \
                 `modules_to_save`",
                vocab_size.saturating_sub(1)
            )));
        }
        if let Some(pad) = pad.filter(|&pad| settings.named_token("eos_token") == Some(pad)) {
            settings.warnings.push(format!(
                "the pad token is also the EOS token ({pad:?}); if training masked padding, it \
                 masked EOS too, and the adapter may never end a turn with it"
            ));
        }
        Ok(AdapterChatFiles {
            bytes: settings.bytes() + tokenizer.bytes_beyond(base),
            tokenizer,
            settings: Arc::new(settings),
            vocab_size,
        })
    }

    /// Whether `new` has a template that differs from the one in `old` or, if that has none, from
    /// the base model's. Saving a tokeniser copies the base model's template, so a copy is not a
    /// choice.
    pub fn brings_new_template(
        &self,
        new: &AdapterChatFiles,
        old: Option<&AdapterChatFiles>,
    ) -> bool {
        let old = old.and_then(|old| old.settings.template.as_ref());
        let old = old.or(self.settings.template.as_ref());
        let new = new.settings.template.as_ref();
        new.is_some_and(|new| !old.is_some_and(|old| new.is_copy_of(old)))
    }
}

impl AdapterChatFiles {
    /// Roughly the memory that it does not share with the base model's files.
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

fn vocab_size(folder: &Folder<'_>) -> Result<usize, ChatError> {
    let stated = model_configs(&folder.config).find_map(|config| config.get("vocab_size"));
    let stated = stated.and_then(|size| usize::deserialize(size).ok());
    let size = stated.or_else(|| read_vocab_size(folder.path).ok());
    size.filter(|&size| size > 0).ok_or_else(|| {
        ChatError::invalid_file(format!("the model's {CONFIG} gives no `vocab_size`"))
    })
}
