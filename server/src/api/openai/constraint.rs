//! Structured output, in OpenAI's, vLLM's and LoRAX's spellings.

use loraloom_chat::Constraint;
use serde::Deserialize;
use serde_json::Value;
use utoipa::ToSchema;

use crate::api::http::{ApiError, Fields, invalid};

#[derive(Deserialize, ToSchema)]
pub(super) struct ResponseFormat {
    #[schema(inline)]
    r#type: Kind,
    #[schema(inline)]
    json_schema: Option<NamedSchema>,
    /// LoRAX's, beside `json_object`.
    schema: Option<Value>,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum Kind {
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
pub(super) struct StructuredOutputs {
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

const OUTPUTS: &str = "structured_outputs";

pub(super) fn read_constraint(fields: &Fields) -> Result<Option<Constraint>, ApiError> {
    let guided_json = fields.get("guided_json")?;
    let spellings = [
        ("response_format", read_response_format(fields)?),
        (OUTPUTS, read_structured_outputs(fields)?),
        (
            "guided_json",
            guided_json
                .map(|json| schema("guided_json", json))
                .transpose()?,
        ),
        (
            "guided_regex",
            fields.get("guided_regex")?.map(Constraint::Regex),
        ),
        (
            "guided_choice",
            fields.get("guided_choice")?.map(Constraint::Choice),
        ),
        (
            "guided_grammar",
            fields.get("guided_grammar")?.map(Constraint::Grammar),
        ),
    ];
    let mut given = spellings.into_iter().filter(|(_, value)| value.is_some());
    match (given.next(), given.next()) {
        (Some((first, _)), Some((second, _))) => Err(invalid(
            second,
            format!("`{first}` and `{second}` both constrain the reply; send one"),
        )),
        (only, _) => Ok(only.and_then(|(_, constraint)| constraint)),
    }
}

fn read_response_format(fields: &Fields) -> Result<Option<Constraint>, ApiError> {
    const NAME: &str = "response_format";
    let Some(format) = fields.get::<ResponseFormat>(NAME)? else {
        return Ok(None);
    };
    let is_named = format.json_schema.is_some();
    let given = (format.json_schema.and_then(|named| named.schema)).or(format.schema);
    match (format.r#type, given) {
        (Kind::Text, None) => Ok(None),
        (Kind::JsonObject, None) => Ok(Some(Constraint::JsonObject)),
        (Kind::JsonObject | Kind::JsonSchema, Some(json)) => schema(NAME, json).map(Some),
        (Kind::JsonSchema, None) if is_named => Ok(Some(Constraint::JsonObject)),
        (Kind::JsonSchema, None) => Err(invalid(NAME, "`response_format.json_schema` is required")),
        (Kind::Text, Some(_)) => Err(invalid(
            NAME,
            "`response_format` has a schema, so its `type` must be `json_schema`",
        )),
    }
}

fn read_structured_outputs(fields: &Fields) -> Result<Option<Constraint>, ApiError> {
    let Some(outputs) = fields.get::<StructuredOutputs>(OUTPUTS)? else {
        return Ok(None);
    };
    let unsupported = [
        ("structural_tag", outputs.structural_tag.is_some()),
        ("whitespace_pattern", outputs.whitespace_pattern.is_some()),
        (
            "disable_any_whitespace",
            outputs.disable_any_whitespace == Some(true),
        ),
        (
            "disable_additional_properties",
            outputs.disable_additional_properties == Some(true),
        ),
    ];
    if let Some((name, _)) = unsupported.iter().find(|(_, is_set)| *is_set) {
        let message = format!("`{OUTPUTS}.{name}` is not supported; leave it out");
        return Err(invalid(OUTPUTS, message));
    }
    let kinds = [
        outputs.json.map(|json| schema(OUTPUTS, json)).transpose()?,
        outputs.regex.map(Constraint::Regex),
        outputs.choice.map(Constraint::Choice),
        outputs.grammar.map(Constraint::Grammar),
        (outputs.json_object == Some(true)).then_some(Constraint::JsonObject),
    ];
    let mut given = kinds.into_iter().flatten();
    match (given.next(), given.next()) {
        (Some(constraint), None) => Ok(Some(constraint)),
        _ => Err(invalid(
            OUTPUTS,
            format!(
                "`{OUTPUTS}` needs exactly one of `json`, `regex`, `choice`, `grammar` and `json_object`"
            ),
        )),
    }
}

/// A schema comes as an object, or as its JSON text.
pub(crate) fn schema(field: &str, json: Value) -> Result<Constraint, ApiError> {
    let Value::String(text) = json else {
        return Ok(Constraint::JsonSchema(json));
    };
    serde_json::from_str(&text)
        .map(Constraint::JsonSchema)
        .map_err(|cause| {
            invalid(
                field,
                format!("the schema in `{field}` is not JSON: {cause}"),
            )
        })
}
