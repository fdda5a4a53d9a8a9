//! How each family of models writes its calls.

use serde::{Deserialize, Serialize};

use super::{CallForm, CallSyntax, Notation, ObjectKeys, Padding, ParameterTags, Quotes};
use crate::pattern::Pattern;
use crate::reasoning::harmony::RECIPIENT;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum ToolFormat {
    #[default]
    Hermes,
    Llama3,
    Mistral,
    Harmony,
    Qwen3Xml,
    Glm,
    Gemma4,
    DeepseekV3,
    DeepseekV31,
    KimiK2,
    Granite,
}

impl ToolFormat {
    pub(crate) const ALL: [Self; 11] = [
        Self::Hermes,
        Self::Llama3,
        Self::Mistral,
        Self::Harmony,
        Self::Qwen3Xml,
        Self::Glm,
        Self::Gemma4,
        Self::DeepseekV3,
        Self::DeepseekV31,
        Self::KimiK2,
        Self::Granite,
    ];

    pub(crate) fn syntax(self) -> CallSyntax {
        let forms = match self {
            Self::Hermes => vec![hermes()],
            Self::Llama3 => vec![llama3(""), llama3("<|python_tag|>")],
            // The model knows which of its family's two forms it was trained on.
            Self::Mistral => vec![list("[TOOL_CALLS]"), mistral()],
            Self::Harmony => vec![harmony()],
            Self::Qwen3Xml => vec![qwen3_xml()],
            Self::Glm => vec![glm()],
            Self::Gemma4 => vec![gemma4()],
            Self::DeepseekV3 => vec![deepseek_v3()],
            Self::DeepseekV31 => vec![deepseek_v31()],
            Self::KimiK2 => vec![kimi_k2()],
            // Granite's template asks for the first, and some of its models write the second.
            Self::Granite => vec![list("<|tool_call|>"), list("<tool_call>")],
        };
        CallSyntax::new(Some(self), forms)
    }
}

fn patterns(sources: &[&str]) -> Vec<Pattern> {
    sources.iter().map(|source| Pattern::new(source)).collect()
}

fn object(arguments: &str) -> Notation {
    Notation::Object(ObjectKeys {
        name: "name".into(),
        arguments: arguments.into(),
    })
}

fn hermes() -> CallForm {
    CallForm {
        opener: "<tool_call>".into(),
        heads: patterns(&["\n"]),
        notation: object("arguments"),
        tail: Pattern::new("\n</tool_call>"),
        separator: Pattern::new("\n<tool_call>"),
        ..CallForm::default()
    }
}

fn llama3(opener: &str) -> CallForm {
    CallForm {
        opener: opener.into(),
        heads: patterns(&[""]),
        notation: object("parameters"),
        separator: Pattern::new("; "),
        ..CallForm::default()
    }
}

/// A JSON list of calls.
fn list(opener: &str) -> CallForm {
    CallForm {
        opener: opener.into(),
        start: Pattern::new("{space}["),
        heads: patterns(&[""]),
        notation: object("arguments"),
        separator: Pattern::new(", "),
        end: Pattern::new("]"),
        ..CallForm::default()
    }
}

fn mistral() -> CallForm {
    CallForm {
        opener: "[TOOL_CALLS]".into(),
        heads: patterns(&["{name}[ARGS]", "{name}[CALL_ID]{id}[ARGS]"]),
        loose_heads: patterns(&["{name}"]),
        separator: Pattern::new("[TOOL_CALLS]"),
        ..CallForm::default()
    }
}

/// The first head is the template's, and the others are what its models write.
fn harmony() -> CallForm {
    CallForm {
        opener: RECIPIENT.into(),
        heads: patterns(&[
            "{name}<|channel|>commentary json<|message|>",
            "{name}<|channel|>commentary <|constrain|>json<|message|>",
            "{name} <|constrain|>json<|message|>",
        ]),
        loose_heads: patterns(&["{name}{any}<|message|>"]),
        separator: Pattern::new(RECIPIENT),
        ..CallForm::default()
    }
}

fn qwen3_xml() -> CallForm {
    CallForm {
        may_omit_opener: true,
        heads: patterns(&["\n<function={name}>"]),
        notation: Notation::Tagged(ParameterTags {
            open: Pattern::new("\n<parameter={key}>"),
            padding: Padding::Newline,
            close: "</parameter>".into(),
            implied_closes: vec!["\n<parameter=".into(), "\n</function>\n</tool_call>".into()],
            guesses_types: false,
        }),
        tail: Pattern::new("\n</function>\n</tool_call>"),
        // Nemotron ends the last line too. Were that only a separator, it could never stop calling.
        end: Pattern::new("{space}"),
        ..hermes()
    }
}

/// GLM 4.5 puts each tag on a line of its own, and GLM 4.7 does not.
fn glm() -> CallForm {
    CallForm {
        opener: "<tool_call>".into(),
        heads: patterns(&["{name}"]),
        notation: Notation::Tagged(ParameterTags {
            open: Pattern::new("{space}<arg_key>{key}</arg_key>{space}<arg_value>"),
            padding: Padding::None,
            close: "</arg_value>".into(),
            implied_closes: Vec::new(),
            guesses_types: true,
        }),
        tail: Pattern::new("{space}</tool_call>"),
        separator: Pattern::new("{space}<tool_call>"),
        end: Pattern::new("{space}"),
        ..CallForm::default()
    }
}

fn gemma4() -> CallForm {
    CallForm {
        opener: "<|tool_call>".into(),
        heads: patterns(&["call:{name}"]),
        notation: Notation::Quoted(Quotes {
            open: r#"<|"|>"#.into(),
            close: r#"<|"|>"#.into(),
        }),
        tail: Pattern::new("<tool_call|>"),
        separator: Pattern::new("<|tool_call>"),
        ..CallForm::default()
    }
}

fn deepseek_v3() -> CallForm {
    CallForm {
        heads: patterns(&["<｜tool▁call▁begin｜>function<｜tool▁sep｜>{name}\n```json\n"]),
        tail: Pattern::new("\n```<｜tool▁call▁end｜>"),
        separator: Pattern::new("\n"),
        ..deepseek_v31()
    }
}

fn deepseek_v31() -> CallForm {
    CallForm {
        opener: "<｜tool▁calls▁begin｜>".into(),
        heads: patterns(&["<｜tool▁call▁begin｜>{name}<｜tool▁sep｜>"]),
        tail: Pattern::new("<｜tool▁call▁end｜>"),
        end: Pattern::new("<｜tool▁calls▁end｜>"),
        ..CallForm::default()
    }
}

fn kimi_k2() -> CallForm {
    CallForm {
        opener: "<|tool_calls_section_begin|>".into(),
        heads: patterns(&["<|tool_call_begin|>functions.{name}:{id}<|tool_call_argument_begin|>"]),
        loose_heads: patterns(&[
            "<|tool_call_begin|>{space}functions.{name}{any}<|tool_call_argument_begin|>",
            "<|tool_call_begin|>{space}{name}{any}<|tool_call_argument_begin|>",
        ]),
        tail: Pattern::new("<|tool_call_end|>"),
        end: Pattern::new("<|tool_calls_section_end|>"),
        ..CallForm::default()
    }
}
