//! What a request gives the model to read, and how that becomes token ids.

use loraloom_chat::{Chat, ChatProcessor, Prompt};
use loraloom_engine::SubmitError;

use super::{GenerationError, OutOfRange, in_range};

/// Of all of a request's prompts as text. A few bytes of token ids can stand for a long text.
pub(super) const MAX_PROMPT_BYTES: usize = 32 << 20;

#[derive(Clone)]
pub(crate) enum Input {
    Conversation(Conversation),
    /// These go through no template.
    Prompts {
        prompts: Vec<RawPrompt>,
        /// Adds the tokeniser's BOS to each text.
        add_special_tokens: bool,
    },
}

#[derive(Clone)]
pub(crate) struct Conversation {
    pub chat: Chat,
    /// Such as `low`. `none` turns reasoning off.
    pub reasoning_effort: Option<String>,
}

#[derive(Clone)]
pub(crate) enum RawPrompt {
    Text(String),
    Ids(Vec<u32>),
}

/// Shortens each prompt.
#[derive(Clone, Copy)]
pub(crate) struct Truncation {
    /// How many tokens stay, as the client sent it. `None` is the context length.
    pub tokens: Option<i64>,
    /// Keeps the prompt's start, rather than its end.
    pub keeps_start: bool,
    /// Keeps one token fewer where the prompt would otherwise fill the context.
    pub leaves_room: bool,
}

impl Input {
    pub(super) fn count_prompts(&self) -> usize {
        match self {
            Self::Conversation(_) => 1,
            Self::Prompts { prompts, .. } => prompts.len(),
        }
    }

    /// `fit` may shorten or refuse each prompt, before the next is tokenised.
    pub(super) fn tokenize(
        self,
        processor: &ChatProcessor,
        context: usize,
        mut fit: impl FnMut(&mut Vec<u32>) -> Result<(), GenerationError>,
    ) -> Result<Vec<Prompt>, GenerationError> {
        // The engine would refuse it too, but only after the other prompts had been tokenised, and
        // the adapter loaded.
        let within_context = |prompt: Prompt| match prompt.ids.len() {
            tokens if tokens > context => Err(SubmitError::PromptTooLong {
                prompt: tokens,
                limit: context,
            }),
            _ => Ok(prompt),
        };
        let (raw_prompts, add_special_tokens) = match self {
            Self::Conversation(conversation) => {
                let mut prompt = conversation.tokenize(processor, context)?;
                fit(&mut prompt.ids)?;
                return Ok(vec![within_context(prompt)?]);
            }
            Self::Prompts {
                prompts,
                add_special_tokens,
            } => (prompts, add_special_tokens),
        };
        let mut text_prompt = processor.text_prompts(add_special_tokens, context);
        let (mut prompts, mut bytes) = (Vec::new(), 0);
        for raw in raw_prompts {
            let prompt = match raw {
                RawPrompt::Text(text) => {
                    let mut prompt = text_prompt(text)?;
                    fit(&mut prompt.ids)?;
                    prompt
                }
                RawPrompt::Ids(mut ids) => {
                    fit(&mut ids)?;
                    processor.token_prompt(ids, context)?
                }
            };
            bytes += prompt.text.len();
            if bytes > MAX_PROMPT_BYTES {
                return Err(GenerationError::PromptsTooLarge);
            }
            prompts.push(within_context(prompt)?);
        }
        Ok(prompts)
    }
}

impl Conversation {
    /// Blocks, to run the template and the tokeniser.
    pub(crate) fn tokenize(
        self,
        processor: &ChatProcessor,
        context: usize,
    ) -> Result<Prompt, GenerationError> {
        // As in vLLM, the effort only sets variables of the template.
        const EFFORT: &str = "reasoning_effort";
        let mut chat = self.chat;
        if let Some(effort) = self.reasoning_effort {
            let template = processor.template_source().unwrap_or_default();
            let reasons = effort != "none";
            let switch = processor.thinking_switch();
            if template.contains(EFFORT) || switch.is_some() {
                if let Some(name) = switch {
                    chat.variables.entry(name).or_insert(reasons.into());
                }
                chat.variables.insert(EFFORT.into(), effort.into());
            } else if reasons || processor.has_reasoning() {
                return Err(GenerationError::NoReasoningSetting);
            }
        }
        Ok(processor.chat_prompt(chat, context)?)
    }
}

impl RawPrompt {
    pub(crate) fn is_empty(&self) -> bool {
        match self {
            Self::Text(text) => text.is_empty(),
            Self::Ids(ids) => ids.is_empty(),
        }
    }
}

impl Truncation {
    pub(super) fn apply(self, ids: &mut Vec<u32>, context: usize) -> Result<(), OutOfRange> {
        let kept = in_range("truncate_prompt_tokens", self.tokens, 1..=context)?;
        let most = context - usize::from(self.leaves_room);
        let kept = kept.map_or(most, |kept| kept.min(most));
        if self.keeps_start {
            ids.truncate(kept);
        } else {
            ids.drain(..ids.len().saturating_sub(kept));
        }
        Ok(())
    }
}
