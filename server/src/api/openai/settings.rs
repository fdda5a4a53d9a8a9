//! The fields that both routes share.

use std::collections::BTreeMap;

use loraloom_chat::{ChatProcessor, ReplyOptions, SamplingDefaults, one_or_many};
use loraloom_engine::{MAX_LOGPROBS, Sampling};
use serde::Deserialize;
use utoipa::ToSchema;

use super::constraint::read_constraint;
use crate::api::http::{ApiError, Fields, invalid, refuse};
use crate::services::generation::{MAX_CHOICES, Retention, Settings};
use crate::services::serving::Target;

/// In `logit_bias`, and in `stop_token_ids`. Each choice gets its own copy of both.
const MAX_TOKEN_ENTRIES: usize = 1024;

/// What a route reads in its own way.
pub(super) struct RouteSettings {
    /// Where neither the request nor a profile sets `max_tokens`.
    pub default_max_tokens: usize,
    pub echo: bool,
    pub logprobs: Option<usize>,
}

pub(super) fn read_settings(
    fields: &Fields,
    target: &Target,
    output: Output,
    route: RouteSettings,
) -> Result<Settings, ApiError> {
    #[derive(Deserialize)]
    struct Stop(#[serde(deserialize_with = "one_or_many")] Option<Vec<String>>);

    let context = target.context();
    let defaults = target.processor.defaults();
    let max_tokens = read_max_tokens(fields, context, route.echo)?;
    let is_open_ended = max_tokens.is_none();
    let max_tokens = max_tokens
        .or(defaults.max_tokens)
        .unwrap_or(route.default_max_tokens)
        .min(context);
    let sampling = read_sampling(fields, &target.processor)?;
    let samples = fields.count("n", 1..=MAX_CHOICES)?.unwrap_or(1);
    // With no more candidates than choices, there is nothing to choose among.
    refuse(fields, "best_of", &[&samples.to_string(), "1"])?;
    let stop_token_ids: Vec<u32> = fields.get_or("stop_token_ids", Vec::new())?;
    check_entries("stop_token_ids", stop_token_ids.len())?;
    let echoed_logprobs = route.logprobs.filter(|_| route.echo);
    Ok(Settings {
        samples,
        max_tokens,
        is_open_ended,
        retention: Retention {
            reply_copies: (!output.stream).into(),
            echoes: route.echo,
            prompt_score_lists: [echoed_logprobs, output.prompt_logprobs]
                .iter()
                .flatten()
                .count(),
            bytes: 0,
        },
        sampling,
        cache_salt: read_cache_salt(fields)?,
        logprobs: route.logprobs,
        prompt_logprobs: output.prompt_logprobs.max(echoed_logprobs),
        reply: ReplyOptions {
            stop: fields
                .get::<Stop>("stop")?
                .and_then(|stop| stop.0)
                .unwrap_or_default(),
            stop_token_ids,
            include_stop: fields.get_or("include_stop_str_in_output", false)?,
            // The second is LoRAX's name.
            ignore_eos: fields.get_or("ignore_eos", false)?
                || fields.get_or("ignore_eos_token", false)?,
            infer_stops: fields.get_or("infer_stops", true)?,
            skip_special_tokens: fields.get_or("skip_special_tokens", true)?,
            min_tokens: fields.count("min_tokens", 0..=max_tokens)?.unwrap_or(0),
            constraint: read_constraint(fields)?,
        },
    })
}

/// The end of a prompt that is cut off.
#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum Side {
    Left,
    Right,
}

/// Applies `truncate_prompt_tokens` to a prompt's ids.
pub(super) fn truncate(
    fields: &Fields,
    ids: &mut Vec<u32>,
    context: usize,
) -> Result<(), ApiError> {
    const NAME: &str = "truncate_prompt_tokens";
    let count = match fields.get::<i64>(NAME)? {
        Some(-1) => Some(context),
        _ => fields.count(NAME, 1..=context)?,
    };
    // Room for one token of a reply always stays.
    let count = count.map_or(usize::MAX, |count| count.min(context - 1));
    match fields.get_or("truncation_side", Side::Left)? {
        Side::Left => drop(ids.drain(..ids.len().saturating_sub(count))),
        Side::Right => ids.truncate(count),
    }
    Ok(())
}

fn read_cache_salt(fields: &Fields) -> Result<String, ApiError> {
    const MAX_BYTES: usize = 1024;
    let salt = fields.get_or("cache_salt", String::new())?;
    if salt.len() > MAX_BYTES {
        let message = format!("`cache_salt` is longer than {MAX_BYTES} bytes; shorten it");
        return Err(invalid("cache_salt", message));
    }
    Ok(salt)
}

fn check_entries(field: &str, count: usize) -> Result<(), ApiError> {
    if count <= MAX_TOKEN_ENTRIES {
        return Ok(());
    }
    let message = format!("`{field}` has {count} entries, but the limit is {MAX_TOKEN_ENTRIES}");
    Err(invalid(field, message))
}

fn read_max_tokens(fields: &Fields, context: usize, echo: bool) -> Result<Option<usize>, ApiError> {
    let name = match fields.raw("max_completion_tokens") {
        Some(_) => "max_completion_tokens",
        None => "max_tokens",
    };
    match fields.get::<i64>(name)? {
        Some(count) if count > context as i64 => {
            let message = format!(
                "`{name}` is {count}, but this model's maximum context length is {context} tokens; \
                 lower it"
            );
            Err(invalid(name, message))
        }
        // With no reply, a request is of use only for what it echoes.
        _ => fields.count(name, usize::from(!echo)..=context),
    }
}

fn read_sampling(fields: &Fields, processor: &ChatProcessor) -> Result<Sampling, ApiError> {
    let top_p = fields.get("top_p")?;
    // The smallest nucleus is the likeliest token alone.
    let is_greedy = top_p == Some(0.0);
    let requested = SamplingDefaults {
        temperature: fields.get("temperature")?,
        top_p: top_p.filter(|_| !is_greedy),
        top_k: fields.get("top_k")?,
        min_p: fields.get("min_p")?,
        repetition_penalty: fields.get("repetition_penalty")?,
        presence_penalty: fields.get("presence_penalty")?,
        frequency_penalty: fields.get("frequency_penalty")?,
        max_tokens: None,
    };
    let biases: BTreeMap<u32, f32> = fields.get_or("logit_bias", BTreeMap::new())?;
    check_entries("logit_bias", biases.len())?;
    let sampling = requested.or(processor.defaults()).sampling()?;
    Ok(Sampling {
        temperature: if is_greedy { 0.0 } else { sampling.temperature },
        seed: fields
            .get::<i64>("seed")?
            .filter(|&seed| seed != -1)
            .map(i64::cast_unsigned),
        typical_p: fields.get_or(
            "typical_p",
            processor.generation_config().typical_p.unwrap_or(1.0),
        )?,
        rules: processor.token_rules(),
        logit_bias: biases.into_iter().collect(),
        ..sampling
    })
}

#[derive(Default, Deserialize, ToSchema)]
pub(super) struct StreamOptions {
    /// Adds a last chunk with `usage` and no choices.
    include_usage: Option<bool>,
    /// With `include_usage`, puts its choice's usage so far on each chunk.
    continuous_usage_stats: Option<bool>,
    #[schema(ignore)]
    include_obfuscation: Option<bool>,
}

impl StreamOptions {
    pub(super) fn read(fields: &Fields) -> Result<Option<Self>, ApiError> {
        let options: Option<Self> = fields.get("stream_options")?;
        if options
            .as_ref()
            .is_some_and(|options| options.include_obfuscation == Some(true))
        {
            let message = "`stream_options.include_obfuscation` is not supported; set it to false";
            return Err(invalid("stream_options", message));
        }
        Ok(options)
    }
}

/// How the reply is sent, and what it tells beyond its text.
#[derive(Debug, Clone, Copy)]
pub(super) struct Output {
    pub stream: bool,
    pub final_usage: bool,
    pub running_usage: bool,
    pub token_ids: bool,
    pub prompt_logprobs: Option<usize>,
}

impl Output {
    pub(super) fn read(fields: &Fields) -> Result<Self, ApiError> {
        let stream = fields.get_or("stream", false)?;
        let options = StreamOptions::read(fields)?;
        if options.is_some() && !stream {
            return Err(invalid(
                "stream_options",
                "`stream_options` needs `stream: true`",
            ));
        }
        let prompt_logprobs = fields.count("prompt_logprobs", 0..=MAX_LOGPROBS)?;
        if stream && prompt_logprobs > Some(0) {
            let message = "`prompt_logprobs` above 0 cannot be streamed; set `stream` to false";
            return Err(invalid("prompt_logprobs", message));
        }
        let options = options.unwrap_or_default();
        let final_usage = options.include_usage == Some(true);
        Ok(Self {
            stream,
            final_usage,
            running_usage: final_usage && options.continuous_usage_stats == Some(true),
            token_ids: fields.get_or("return_token_ids", false)?,
            prompt_logprobs,
        })
    }
}
