//! Structured output, in OpenAI's, vLLM's and LoRAX's spellings.

use loraloom_chat::Constraint;
use serde::Deserialize;
use serde_json::Value;
use utoipa::ToSchema;

use crate::api::error::{ApiError, invalid};
use crate::api::inference::{json_schema, unsupported};

const OUTPUTS: &str = "structured_outputs";

/// A field's name, and the constraint that it asks for.
pub(super) type FieldConstraint = (&'static str, Option<Constraint>);

// vLLM's fields. OpenAI's own is `response_format`, or `text.format` in Responses.
#[derive(Deserialize, ToSchema)]
pub(super) struct ConstraintOptions {
    structured_outputs: Option<StructuredOutputs>,
    /// A JSON schema, or its text.
    guided_json: Option<Value>,
    guided_regex: Option<String>,
    guided_choice: Option<Vec<String>>,
    /// In GBNF or Lark.
    guided_grammar: Option<String>,
}

#[derive(Deserialize, ToSchema)]
pub(super) struct ResponseFormat {
    #[schema(inline)]
    r#type: FormatType,
    #[schema(inline)]
    json_schema: Option<NamedSchema>,
    /// LoRAX's, beside `json_object`.
    schema: Option<Value>,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum FormatType {
    Text,
    JsonObject,
    JsonSchema,
}

#[derive(Deserialize, ToSchema)]
struct NamedSchema {
    /// Without one, any JSON object.
    schema: Option<Value>,
}

/// Exactly one of `json`, `regex`, `choice`, `grammar` and `json_object`.
#[derive(Deserialize, ToSchema)]
struct StructuredOutputs {
    json: Option<Value>,
    regex: Option<String>,
    choice: Option<Vec<String>>,
    grammar: Option<String>,
    json_object: Option<bool>,
    #[schema(ignore)]
    structural_tag: Option<Value>,
    #[schema(ignore)]
    whitespace_pattern: Option<Value>,
    #[schema(ignore)]
    disable_any_whitespace: Option<bool>,
    #[schema(ignore)]
    disable_additional_properties: Option<bool>,
}

impl ConstraintOptions {
    /// The constraint that these fields or `format` ask for. Only one may.
    pub(super) fn validate(self, format: FieldConstraint) -> Result<Option<Constraint>, ApiError> {
        let outputs = self.structured_outputs.map(StructuredOutputs::validate);
        let json = (self.guided_json).map(|json| json_schema("guided_json", json));
        let grammar = self.guided_grammar.map(Constraint::Grammar);
        let fields = [
            format,
            (OUTPUTS, outputs.transpose()?),
            ("guided_json", json.transpose()?),
            ("guided_regex", self.guided_regex.map(Constraint::Regex)),
            ("guided_choice", self.guided_choice.map(Constraint::Choice)),
            ("guided_grammar", grammar),
        ];
        let mut given = fields.into_iter().filter(|(_, value)| value.is_some());
        match (given.next(), given.next()) {
            (Some((first, _)), Some((second, _))) => Err(invalid(
                second,
                format!("`{first}` and `{second}` both constrain the reply; send one"),
            )),
            (only, _) => Ok(only.and_then(|(_, constraint)| constraint)),
        }
    }
}

pub(super) fn read_response_format(
    field: &'static str,
    format: Option<ResponseFormat>,
) -> Result<FieldConstraint, ApiError> {
    let Some(format) = format else {
        return Ok((field, None));
    };
    let is_named = format.json_schema.is_some();
    let schema = (format.json_schema.and_then(|named| named.schema)).or(format.schema);
    let constraint = match (format.r#type, schema) {
        (FormatType::Text, None) => None,
        (FormatType::Text, Some(_)) => {
            let message = format!("`{field}` has a schema, so its `type` must be `json_schema`");
            return Err(invalid(field, message));
        }
        (FormatType::JsonSchema, None) if !is_named => {
            return Err(invalid(field, format!("`{field}.json_schema` is required")));
        }
        (_, None) => Some(Constraint::JsonObject),
        (_, Some(schema)) => Some(json_schema(field, schema)?),
    };
    Ok((field, constraint))
}

impl StructuredOutputs {
    fn validate(self) -> Result<Constraint, ApiError> {
        let refuse = |name| Err(unsupported(&format!("{OUTPUTS}.{name}"), None).param(OUTPUTS));
        if self.structural_tag.is_some() {
            return refuse("structural_tag");
        } else if self.whitespace_pattern.is_some() {
            return refuse("whitespace_pattern");
        } else if self.disable_any_whitespace == Some(true) {
            return refuse("disable_any_whitespace");
        } else if self.disable_additional_properties == Some(true) {
            return refuse("disable_additional_properties");
        }
        let json = self.json.map(|json| json_schema(OUTPUTS, json));
        let kinds = [
            json.transpose()?,
            self.regex.map(Constraint::Regex),
            self.choice.map(Constraint::Choice),
            self.grammar.map(Constraint::Grammar),
            (self.json_object == Some(true)).then_some(Constraint::JsonObject),
        ];
        let mut given = kinds.into_iter().flatten();
        match (given.next(), given.next()) {
            (Some(constraint), None) => Ok(constraint),
            _ => {
                let kinds = "`json`, `regex`, `choice`, `grammar` and `json_object`";
                let message = format!("`{OUTPUTS}` needs exactly one of {kinds}");
                Err(invalid(OUTPUTS, message))
            }
        }
    }
}
