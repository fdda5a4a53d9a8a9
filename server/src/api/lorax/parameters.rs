//! LoRAX's `parameters`, as a plan.

use loraloom_chat::{Constraint, ReplyOptions, SamplingDefaults};
use loraloom_engine::{MAX_LOGPROBS, Sampling};
use serde_json::Value;

use super::reply::Shape;
use crate::api::http::{ApiError, Fields, invalid, refuse};
use crate::api::openai::schema;
use crate::services::generation::{Plan, Retention, Settings};
use crate::services::serving::Target;

pub(super) const MAX_BEST_OF: usize = 16;

/// Blocks, for it runs the tokeniser.
pub(super) fn plan(
    body: &Fields,
    parameters: &Fields,
    target: &Target,
    is_streamed: bool,
) -> Result<(Shape, Plan), ApiError> {
    refuse(parameters, "watermark", &["false"])?;
    refuse(parameters, "apply_chat_template", &["false"])?;
    let (processor, context) = (&target.processor, target.context());
    let inputs: String = body.require("inputs")?;
    if inputs.is_empty() {
        return Err(invalid("inputs", "`inputs` is empty; send some text"));
    }
    let echoed = parameters.get_or("return_full_text", false)?;
    let echoed = if echoed {
        inputs.clone()
    } else {
        String::new()
    };
    let add_special_tokens = body.get_or("add_special_tokens", true)?;
    let mut prompt = processor.text_prompt(inputs, add_special_tokens, context)?;
    if let Some(count) = parameters.count("truncate", 1..=context)? {
        prompt.ids.drain(..prompt.ids.len().saturating_sub(count));
    }

    // LoRAX never reads generation_config.json, and its users expect greedy replies.
    let defaults = processor.profile_defaults();
    let room = context.saturating_sub(prompt.ids.len());
    let max_tokens = match parameters.count("max_new_tokens", 1..=context)? {
        Some(count) if count > room => {
            let message = format!(
                "`inputs` has {} tokens and `max_new_tokens` is {count}, but this model's maximum \
                 context length is {context} tokens; lower either, or set `truncate`",
                prompt.ids.len()
            );
            return Err(invalid("max_new_tokens", message));
        }
        count => count
            .or(defaults.max_tokens)
            .unwrap_or(room)
            .min(room)
            .max(1),
    };

    let sampling = read_sampling(parameters, defaults)?;
    let samples = read_best_of(parameters, &sampling, is_streamed)?;
    let has_prefill = parameters.get_or("decoder_input_details", false)?;
    if has_prefill && is_streamed {
        let message = "`decoder_input_details` cannot be streamed; leave it out";
        return Err(invalid("decoder_input_details", message));
    }
    let alternatives = parameters.count("return_k_alternatives", 1..=MAX_LOGPROBS)?;
    let shape = Shape {
        processor: processor.clone(),
        echoed,
        has_details: parameters.get_or("details", false)? || has_prefill,
        has_prefill,
        has_alternatives: alternatives.is_some(),
        prompt_tokens: prompt.ids.len(),
        max_tokens,
        seed: sampling.seed,
    };
    let is_scored = shape.has_details || is_streamed || samples > 1;
    let settings = Settings {
        samples,
        max_tokens,
        is_open_ended: parameters.raw("max_new_tokens").is_none(),
        retention: Retention {
            reply_copies: 1,
            echoes: !shape.echoed.is_empty(),
            prompt_score_lists: has_prefill.into(),
            bytes: shape.echoed.len(),
        },
        sampling,
        cache_salt: String::new(),
        reply: ReplyOptions {
            stop: parameters.get_or("stop", Vec::new())?,
            include_stop: parameters.get_or("include_stop_str_in_output", false)?,
            ignore_eos: parameters.get_or("ignore_eos_token", false)?,
            infer_stops: parameters.get_or("infer_stops", true)?,
            constraint: read_constraint(parameters)?,
            ..ReplyOptions::default()
        },
        logprobs: is_scored.then_some(alternatives.unwrap_or(0)),
        prompt_logprobs: has_prefill.then_some(0),
    };
    let prompts = vec![prompt];
    Ok((shape, Plan { prompts, settings }))
}

/// The result has a seed unless it is greedy, because the reply reports one.
fn read_sampling(parameters: &Fields, defaults: SamplingDefaults) -> Result<Sampling, ApiError> {
    let requested = SamplingDefaults {
        temperature: parameters.get("temperature")?,
        top_p: parameters.get("top_p")?,
        top_k: parameters
            .count("top_k", 1..=i32::MAX as usize)?
            .map(|count| count as i64),
        repetition_penalty: parameters.get("repetition_penalty")?,
        presence_penalty: parameters.get("presence_penalty")?,
        frequency_penalty: parameters.get("frequency_penalty")?,
        ..SamplingDefaults::default()
    };
    let mut sampling = Sampling {
        typical_p: parameters.get_or("typical_p", 1.0)?,
        ..requested.or(defaults).sampling()?
    };
    sampling.validate()?;
    let filters = sampling.top_k > 0
        || sampling.top_p < 1.0
        || sampling.typical_p < 1.0
        || sampling.min_p > 0.0;
    let seed = parameters.get("seed")?;
    let draws = parameters.get_or("do_sample", false)? || filters || sampling.temperature != 1.0;
    if draws && sampling.temperature > 0.0 {
        // Small enough for a client that reads every number as a double.
        sampling.seed = seed.or_else(|| Some(rand::random::<u32>().into()));
    } else {
        sampling.temperature = 0.0;
    }
    Ok(sampling)
}

fn read_best_of(
    parameters: &Fields,
    sampling: &Sampling,
    is_streamed: bool,
) -> Result<usize, ApiError> {
    let count = parameters.count("best_of", 1..=MAX_BEST_OF)?.unwrap_or(1);
    let fault = match count {
        1 => return Ok(1),
        _ if is_streamed => "cannot be streamed",
        _ if sampling.seed.is_none() => "needs sampling; set `do_sample` to true",
        _ if parameters.raw("seed").is_some() => "cannot have a `seed`; leave that out",
        _ => return Ok(count),
    };
    Err(invalid("best_of", format!("a `best_of` above 1 {fault}")))
}

fn read_constraint(parameters: &Fields) -> Result<Option<Constraint>, ApiError> {
    let Some(format) = parameters.get::<Value>("response_format")? else {
        return Ok(None);
    };
    match (format["type"].as_str(), format.get("schema")) {
        (Some("text"), _) | (Some("json_object"), Some(Value::Null)) => Ok(None),
        (Some("json_object"), None) => Ok(Some(Constraint::JsonObject)),
        (Some("json_object" | "json_schema"), Some(given)) => {
            schema("response_format", given.clone()).map(Some)
        }
        _ => Err(invalid(
            "response_format",
            r#"`response_format` must be {"type": "json_object"}, with an optional "schema""#,
        )),
    }
}
