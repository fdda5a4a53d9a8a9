//! The status and the `param` of each way in which a generation fails.

use super::{ApiError, invalid};
use crate::services::generation::{GenerationError, OutOfRange};

impl From<GenerationError> for ApiError {
    fn from(error: GenerationError) -> Self {
        use GenerationError::*;
        match error {
            OutOfRange(cause) => cause.into(),
            Sampling(cause) => cause.into(),
            Chat(cause) => cause.into(),
            Limit(cause) => cause.into(),
            Model(cause) => cause.into(),
            Submit(cause) => cause.into(),
            NoReasoningSetting => invalid("reasoning_effort", error),
            TooManyChoices { .. } | PromptsTooLarge => invalid("prompt", error),
            GreedyChoices => invalid("best_of", error),
            OutputDoesNotFit { .. } => invalid("max_tokens", error),
            TooManyLogprobs { .. } => invalid("logprobs", error),
            Unsampleable(cause) => Self::bad_request(cause),
            Failed(cause) => Self::internal(cause),
        }
    }
}

impl From<OutOfRange> for ApiError {
    fn from(error: OutOfRange) -> Self {
        invalid(error.field, error)
    }
}
