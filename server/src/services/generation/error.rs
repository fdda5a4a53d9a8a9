//! Why a generation was refused, or ended early.
//!
//! Messages name settings as vLLM's chat route does. A dialect with other names renames them.

use loraloom_chat::ChatError;
use loraloom_engine::{InvalidValue, SubmitError};

use super::MAX_CHOICES;
use super::input::MAX_PROMPT_BYTES;
use super::memory::MAX_LOGPROBS_IN_REPLY;
use crate::services::metering::LimitError;
use crate::services::models::ModelError;

#[derive(Debug, thiserror::Error)]
pub(crate) enum GenerationError {
    #[error(transparent)]
    OutOfRange(#[from] OutOfRange),
    #[error(transparent)]
    Sampling(#[from] InvalidValue),
    /// From the template, the tokeniser, the stops or the grammar.
    #[error(transparent)]
    Chat(#[from] ChatError),
    #[error("this model's chat template has no setting for `reasoning_effort`; leave it out")]
    NoReasoningSetting,
    #[error(
        "{prompts} prompts with `n` = {n} make more than {MAX_CHOICES} choices; split the request"
    )]
    TooManyChoices { prompts: usize, n: usize },
    /// Several choices, which greedy decoding would make all the same.
    #[error("a `best_of` above 1 needs sampling; set `do_sample` to true")]
    GreedyChoices,
    #[error("the prompts spell more than {} MiB; split the request", MAX_PROMPT_BYTES >> 20)]
    PromptsTooLarge,
    #[error(
        "`prompt` has {prompt_tokens} tokens and `max_tokens` is {max_tokens}, but this model's \
         maximum context length is {context} tokens; lower either, or set `truncate_prompt_tokens`"
    )]
    OutputDoesNotFit {
        prompt_tokens: usize,
        max_tokens: usize,
        context: usize,
    },
    #[error(
        "the reply could list {count} log-probabilities, but the limit is \
         {MAX_LOGPROBS_IN_REPLY}; ask for fewer choices, tokens or alternatives at a time"
    )]
    TooManyLogprobs { count: usize },
    #[error(transparent)]
    Limit(#[from] LimitError),
    #[error(transparent)]
    Model(ModelError),
    #[error(transparent)]
    Submit(#[from] SubmitError),
    /// The request's own settings ruled out every token at some step.
    #[error("{0}")]
    Unsampleable(String),
    /// The engine failed while the request ran.
    #[error("{0}")]
    Failed(String),
}

/// A full queue is the same error whether admission or submission meets it.
impl From<ModelError> for GenerationError {
    fn from(error: ModelError) -> Self {
        match error {
            ModelError::Submit(cause) => Self::Submit(cause),
            other => Self::Model(other),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("`{field}` must be from {low} to {high}, but is {value}")]
pub(crate) struct OutOfRange {
    pub field: &'static str,
    pub value: i64,
    pub low: usize,
    pub high: usize,
}
