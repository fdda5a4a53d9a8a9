//! A Responses request.

use loraloom_chat::Constraint;
use loraloom_engine::MAX_LOGPROBS;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Number, Value, json};
use utoipa::ToSchema;

use super::input::{ResponseInput, read_input};
use super::reply::EchoedSettings;
use super::writer::ReplySettings;
use crate::api::error::{ApiError, invalid};
use crate::api::inference::{
    JsonObject, RequestBody, Translated, json_schema, parse_value, unsupported,
};
use crate::api::openai::constraint::{FieldConstraint, read_response_format};
use crate::api::openai::conversation::{TemplateOptions, check_reasoning_effort};
use crate::api::openai::options::{GenerationOptions, StreamOptions};
use crate::api::openai::tools::{ResponseTool, nest_tool, read_flat_tool_choice, read_tools};
use crate::services::generation::{Conversation, GenerationRequest, Input, in_range};

/// Chat's fields that this route refuses, each with the field to use instead.
const CHAT_FIELDS: [(&str, &str); 6] = [
    ("messages", "input"),
    ("max_completion_tokens", "max_output_tokens"),
    ("response_format", "text.format"),
    ("reasoning_effort", "reasoning.effort"),
    ("verbosity", "text.verbosity"),
    ("logprobs", "include"),
];

/// Other fields that a response has no place for, each with the values that have no effect.
const UNSUPPORTED: [(&str, &[&str]); 9] = [
    ("background", &["false"]),
    ("context_management", &["[]"]),
    ("truncation", &[r#""disabled""#]),
    ("include_reasoning", &["true"]),
    ("return_token_ids", &["false"]),
    ("prompt_logprobs", &[]),
    ("n", &["1"]),
    ("best_of", &["1"]),
    ("echo", &["false"]),
];

#[derive(ToSchema)]
#[schema(example = json!({"model": "support", "input": "Hello", "max_output_tokens": 32}))]
pub(in crate::api::openai) struct ResponseRequest {
    #[serde(flatten)]
    generation: GenerationOptions,
    #[serde(flatten)]
    template: TemplateOptions,
    #[serde(flatten)]
    #[schema(inline)]
    options: ResponseOptions,
    // As they were written, for the response to repeat: 1 stays 1, and does not become 1.0.
    #[serde(skip)]
    temperature: Option<Number>,
    #[serde(skip)]
    top_p: Option<Number>,
}

#[derive(Deserialize, ToSchema)]
struct ResponseOptions {
    #[schema(inline, value_type = ResponseInput)]
    input: Option<Box<RawValue>>,
    /// A system message, which goes first.
    instructions: Option<String>,
    /// By default, the rest of the context.
    #[schema(value_type = Option<u32>, minimum = 1)]
    max_output_tokens: Option<i64>,
    #[schema(max_items = 512)]
    tools: Option<Vec<ResponseTool>>,
    /// `auto`, `none`, `required`, `{"type": "function", "name": …}`, or
    /// `{"type": "allowed_tools", "mode": …, "tools": […]}`.
    tool_choice: Option<Value>,
    #[schema(inline)]
    text: Option<Text>,
    #[schema(inline)]
    reasoning: Option<Reasoning>,
    /// `message.output_text.logprobs` scores the tokens of the text.
    include: Option<Vec<String>>,
    #[schema(value_type = Option<u32>, maximum = 20)]
    top_logprobs: Option<i64>,
    /// Comes back in the response.
    #[schema(value_type = Option<BTreeMap<String, Value>>)]
    metadata: Option<Map<String, Value>>,
    #[schema(ignore)]
    stream_options: Option<StreamOptions>,
}

#[derive(Default, Deserialize, ToSchema)]
struct Text {
    /// Its `type` is `text`, `json_object`, or `json_schema` with a `schema` beside it.
    #[schema(value_type = Option<Object>)]
    format: Option<Map<String, Value>>,
    #[schema(ignore)]
    verbosity: Option<String>,
}

#[derive(Default, Deserialize, ToSchema)]
struct Reasoning {
    /// As chat's `reasoning_effort`.
    effort: Option<String>,
    #[schema(ignore)]
    #[serde(flatten)]
    others: Map<String, Value>,
}

impl RequestBody for ResponseRequest {
    type Valid = Translated<ReplySettings>;

    fn parse(object: &mut JsonObject) -> Result<Self, ApiError> {
        let needs_storage = ["previous_response_id", "conversation", "prompt"];
        if let Some(name) = needs_storage.into_iter().find(|name| object.has(name)) {
            let message = format!(
                "`{name}` is not supported, as this server stores nothing; send the whole \
                 conversation in `input`"
            );
            return Err(invalid(name, message));
        }
        if let Some((name, own)) = CHAT_FIELDS.into_iter().find(|(name, _)| object.has(name)) {
            let message = format!("`{name}` is not supported on this route; use `{own}`");
            return Err(invalid(name, message));
        }
        for (name, harmless) in UNSUPPORTED {
            object.refuse(name, harmless)?;
        }
        Ok(Self {
            generation: GenerationOptions::parse(object, "max_output_tokens")?,
            template: object.parse()?,
            options: object.parse()?,
            temperature: object.field("temperature")?,
            top_p: object.field("top_p")?,
        })
    }

    fn validate(self) -> Result<Self::Valid, ApiError> {
        let options = self.options;
        options.stream_options.unwrap_or_default().validate()?;
        let reasoning_effort = options.reasoning.unwrap_or_default().validate()?;
        let text = options.text.unwrap_or_default();
        if text.verbosity.is_some_and(|level| level != "medium") {
            return Err(unsupported("verbosity", Some(r#""medium""#)));
        }
        let format = text.format.map_or(json!({"type": "text"}), Value::from);
        let constraint = read_text_format(&format)?;
        let top_logprobs = in_range("top_logprobs", options.top_logprobs, 0..=MAX_LOGPROBS)?;
        let mut included = options.include.iter().flatten();
        let has_logprobs =
            top_logprobs > Some(0) || included.any(|name| name == "message.output_text.logprobs");

        let messages = read_input(options.instructions.as_deref(), options.input.as_deref())?;
        let mut chat = self.template.into_chat(messages);
        let tools = options.tools.unwrap_or_default();
        let nested = tools.iter().enumerate().map(nest_tool);
        chat.tools = read_tools(nested.collect::<Result<_, _>>()?)?;
        let tool_choice = options.tool_choice.unwrap_or("auto".into());
        chat.tool_choice = read_flat_tool_choice(&tool_choice)?;

        let echo = EchoedSettings {
            temperature: self.temperature,
            top_p: self.top_p,
            instructions: options.instructions,
            max_output_tokens: options.max_output_tokens,
            metadata: options.metadata.unwrap_or_default().into(),
            parallel_tool_calls: chat.parallel_tool_calls,
            previous_response_id: None,
            reasoning: json!({"effort": reasoning_effort, "summary": null}),
            store: false,
            text: Value::from_iter([("format", format)]),
            tool_choice,
            tools: tools.into_iter().map(|tool| tool.0).collect(),
            top_logprobs,
            truncation: "disabled",
        };
        let input = Input::Conversation(Conversation {
            chat,
            reasoning_effort,
        });
        let is_streamed = self.generation.is_streamed();
        let (model, mut params) = self.generation.validate(constraint)?;
        params.length.max_tokens = echo.max_output_tokens.or(params.length.max_tokens);
        params.logprobs = has_logprobs.then_some(top_logprobs.unwrap_or(0));
        // A stream's last four events each repeat the text. The settings are kept, and three events
        // repeat them.
        params.buffering.output_copies = if is_streamed { 4 } else { 1 };
        params.buffering.other_bytes = 4 * echo.bytes();
        Ok(Translated {
            model,
            reply: ReplySettings {
                is_streamed,
                logprobs: params.logprobs,
                echo,
            },
            request: GenerationRequest { input, params },
        })
    }
}

fn read_text_format(format: &Value) -> Result<FieldConstraint, ApiError> {
    const FIELD: &str = "text.format";
    if format["type"] != "json_schema" {
        return read_response_format(FIELD, Some(parse_value(FIELD, format)?));
    }
    // The schema belongs beside `type`. One that is nested, as chat has it, is not dropped.
    let constraint = match (&format["schema"], &format["json_schema"]["schema"]) {
        (Value::Null, Value::Null) => Constraint::JsonObject,
        (Value::Null, schema) | (schema, _) => json_schema(FIELD, schema.clone())?,
    };
    Ok((FIELD, Some(constraint)))
}

impl Reasoning {
    /// Gives the effort. Reasoning is never summarised, and the template decides how much of it from
    /// earlier turns the model sees, so the other settings are refused.
    fn validate(self) -> Result<Option<String>, ApiError> {
        for (name, harmless) in [
            ("summary", json!("auto")),
            ("generate_summary", json!("auto")),
            ("context", json!("auto")),
            ("mode", json!("standard")),
            ("experimental", json!({})),
        ] {
            if (self.others.get(name)).is_some_and(|value| !value.is_null() && *value != harmless) {
                let error = unsupported(&format!("reasoning.{name}"), Some(&harmless.to_string()));
                return Err(error.param("reasoning"));
            }
        }
        check_reasoning_effort("reasoning.effort", self.effort.as_deref())?;
        Ok(self.effort)
    }
}
