//! The fields that chat and completions take beyond those of `options`.

use loraloom_engine::MAX_LOGPROBS;
use serde::Deserialize;
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::constraint::{ResponseFormat, read_response_format};
use super::options::{GenerationOptions, StreamOptions};
use crate::api::error::{ApiError, invalid};
use crate::api::inference::{JsonObject, Translated};
use crate::services::generation::{GenerationRequest, Input, MAX_CHOICES, in_range};

/// What the two routes that answer with choices take.
#[derive(Deserialize, ToSchema)]
pub(super) struct ChoiceOptions {
    /// Choices for each prompt.
    #[schema(value_type = Option<u32>, minimum = 1, maximum = 1024)]
    n: Option<i64>,
    /// Takes the place of `max_tokens`.
    #[schema(value_type = Option<u32>)]
    max_completion_tokens: Option<i64>,
    response_format: Option<ResponseFormat>,
    stream_options: Option<StreamOptions>,
    /// Scores each token of the prompt, with this many alternatives.
    #[schema(value_type = Option<u32>, maximum = 20)]
    prompt_logprobs: Option<i64>,
    /// Adds `token_ids` and `prompt_token_ids`.
    return_token_ids: Option<bool>,
    /// Ends the reply's `id`, where there is no header `X-Request-Id`.
    #[schema(value_type = Option<String>, max_length = 256)]
    request_id: Option<Box<RawValue>>,
}

/// How a reply with choices is written.
pub(super) struct ReplySettings<Format> {
    /// The route's own part.
    pub format: Format,
    pub output: OutputOptions,
    /// Parsed only if no header takes its place.
    pub request_id: Option<Box<RawValue>>,
    /// The name under which the request set its output's length, for errors.
    pub max_tokens_field: &'static str,
}

/// How the reply is sent, and what it holds besides its text.
#[derive(Clone, Copy)]
pub(super) struct OutputOptions {
    pub stream: bool,
    /// A last chunk has the usage.
    pub final_usage: bool,
    /// Each chunk has its choice's usage so far.
    pub running_usage: bool,
    pub token_ids: bool,
    /// How many alternatives each entry of `logprobs` lists, if there is such a list.
    pub logprobs: Option<usize>,
    /// The same for `prompt_logprobs`.
    pub prompt_logprobs: Option<usize>,
}

impl ChoiceOptions {
    pub(super) fn parse(object: &JsonObject) -> Result<Self, ApiError> {
        let options: Self = object.parse()?;
        // With no more candidates than choices, there is nothing to choose among.
        object.refuse("best_of", &[&options.n.unwrap_or(1).to_string(), "1"])?;
        Ok(options)
    }

    pub(super) fn validate<Format>(
        self,
        generation: GenerationOptions,
        input: Input,
        logprobs: Option<usize>,
        format: Format,
    ) -> Result<Translated<ReplySettings<Format>>, ApiError> {
        let stream = generation.is_streamed();
        if let Some(options) = &self.stream_options {
            options.validate()?;
            if !stream {
                let message = "`stream_options` needs `stream: true`";
                return Err(invalid("stream_options", message));
            }
        }
        let prompt_logprobs = in_range("prompt_logprobs", self.prompt_logprobs, 0..=MAX_LOGPROBS)?;
        if stream && prompt_logprobs > Some(0) {
            let message = "`prompt_logprobs` above 0 cannot be streamed; set `stream` to false";
            return Err(invalid("prompt_logprobs", message));
        }

        let response_format = read_response_format("response_format", self.response_format)?;
        let (model, mut params) = generation.validate(response_format)?;
        params.n = in_range("n", self.n, 1..=MAX_CHOICES)?.unwrap_or(1);
        params.length.max_tokens = self.max_completion_tokens.or(params.length.max_tokens);
        params.logprobs = logprobs;
        params.prompt_logprobs = prompt_logprobs;
        params.buffering.prompt_logprob_lists = prompt_logprobs.is_some().into();

        let usage = self.stream_options.unwrap_or_default();
        let final_usage = usage.include_usage == Some(true);
        let reply = ReplySettings {
            format,
            output: OutputOptions {
                stream,
                final_usage,
                running_usage: final_usage && usage.continuous_usage_stats == Some(true),
                token_ids: self.return_token_ids == Some(true),
                logprobs,
                prompt_logprobs,
            },
            request_id: self.request_id,
            max_tokens_field: match self.max_completion_tokens {
                Some(_) => "max_completion_tokens",
                None => "max_tokens",
            },
        };
        Ok(Translated {
            model,
            request: GenerationRequest { input, params },
            reply,
        })
    }
}
