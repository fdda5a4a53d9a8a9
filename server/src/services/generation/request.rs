//! The request that every dialect builds, and the checks of it that depend on the model.

use std::ops::RangeInclusive;
use std::sync::Arc;

use loraloom_chat::{ChatProcessor, Prompt, ReplyOptions, ReplyRules};
use loraloom_engine::Sampling;

use super::{Buffering, GenerationError, Input, OutOfRange, SamplingOptions, Truncation};

/// The most choices in one request, over all of its prompts.
pub(crate) const MAX_CHOICES: usize = 1024;

pub(crate) struct GenerationRequest {
    pub input: Input,
    pub params: GenerationParams,
}

pub(crate) struct GenerationParams {
    pub truncation: Option<Truncation>,
    /// Choices for each prompt.
    pub n: usize,
    pub length: OutputLength,
    pub sampling: SamplingOptions,
    /// Stops, and any constraint. Its `min_tokens` is filled in from `length`.
    pub reply: ReplyOptions,
    /// Reports each output token's log-probability, with this many alternatives.
    pub logprobs: Option<usize>,
    /// The same for each prompt token after the first.
    pub prompt_logprobs: Option<usize>,
    /// Only requests with the same salt share the prefix cache.
    pub cache_salt: String,
    pub buffering: Buffering,
}

/// The counts are as the client sent them, since their ranges depend on the model.
#[derive(Clone, Copy, Default)]
pub(crate) struct OutputLength {
    pub max_tokens: Option<i64>,
    /// Used where the model has no default either. `None` is the rest of the context.
    pub default_max_tokens: Option<usize>,
    pub min_tokens: Option<i64>,
    /// `max_tokens` may be 0, for a request that only reads its prompt.
    pub may_be_zero: bool,
    /// Refuses a `max_tokens` for which the prompt leaves no room, rather than cut the output short.
    pub must_fit: bool,
}

/// A request that is valid for its model: its prompts are tokenised, and its defaults filled in.
pub(super) struct TokenizedRequest {
    pub params: Arc<GenerationParams>,
    pub prompts: Vec<Prompt>,
    pub max_tokens: usize,
    pub sampling: Sampling,
    pub rules: ReplyRules,
}

impl GenerationRequest {
    /// Over all of its prompts.
    pub(crate) fn count_choices(&self) -> Result<usize, GenerationError> {
        let (prompts, n) = (self.input.count_prompts(), self.params.n);
        match prompts * n {
            choices @ ..=MAX_CHOICES => Ok(choices),
            _ => Err(GenerationError::TooManyChoices { prompts, n }),
        }
    }
}

impl TokenizedRequest {
    /// Blocks, to run the template and the tokeniser.
    pub(super) fn new(
        input: Input,
        params: Arc<GenerationParams>,
        processor: &ChatProcessor,
        context: usize,
    ) -> Result<Self, GenerationError> {
        let length = params.length;
        let lowest = usize::from(!length.may_be_zero);
        let requested = in_range("max_tokens", length.max_tokens, lowest..=context)?;
        let mut max_tokens = requested
            .or(params.sampling.defaults.of(processor).max_tokens)
            .or(length.default_max_tokens)
            .map_or(context, |count| count.min(context));
        in_range("min_tokens", length.min_tokens, 0..=max_tokens)?;
        let sampling = params.sampling.resolve(processor, params.n)?;

        let prompts = input.tokenize(processor, context, |ids| {
            if let Some(truncation) = params.truncation {
                truncation.apply(ids, context)?;
            }
            let room = context.saturating_sub(ids.len());
            if length.must_fit && max_tokens > room {
                if requested.is_some() {
                    return Err(GenerationError::OutputDoesNotFit {
                        prompt_tokens: ids.len(),
                        max_tokens,
                        context,
                    });
                }
                max_tokens = room.max(1);
            }
            Ok(())
        })?;
        Ok(Self {
            rules: processor.reply_rules(&params.reply)?,
            params,
            prompts,
            max_tokens,
            sampling,
        })
    }

    pub(super) fn prompt_lengths(&self) -> Vec<usize> {
        self.prompts.iter().map(|prompt| prompt.ids.len()).collect()
    }
}

/// Checks a count, if the request has it.
pub(crate) fn in_range(
    field: &'static str,
    value: Option<i64>,
    range: RangeInclusive<usize>,
) -> Result<Option<usize>, OutOfRange> {
    let check = |value| match usize::try_from(value) {
        Ok(count) if range.contains(&count) => Ok(count),
        _ => Err(OutOfRange {
            field,
            value,
            low: *range.start(),
            high: *range.end(),
        }),
    };
    value.map(check).transpose()
}
