//! Finds a folder's chat template, in the order that transformers looks.

use serde_json::Value;

use crate::ChatError;
use crate::folder::{
    Folder, PROCESSOR_CONFIG, TEMPLATE_JINJA, TEMPLATE_JSON, TOKENIZER_CONFIG, TOOL_TEMPLATE,
    read_object, read_text,
};

/// Jinja text that has not been compiled yet.
#[derive(Debug)]
pub(crate) struct TemplateFile {
    /// The file that holds `default`.
    pub(super) name: &'static str,
    pub(super) default: String,
    pub(super) tool_use: Option<String>,
}

impl TemplateFile {
    pub(crate) fn read(
        folder: &Folder<'_>,
        warnings: &mut Vec<String>,
    ) -> Result<Option<Self>, ChatError> {
        let mut jinja = read_text(folder.path, TEMPLATE_JINJA)?;
        if jinja.take_if(|text| text.trim().is_empty()).is_some() {
            warnings.push(format!(
                "{TEMPLATE_JINJA} is empty, so it is not used; save it again"
            ));
        }
        let mut file = match jinja {
            Some(default) => Some(Self {
                name: TEMPLATE_JINJA,
                default,
                tool_use: None,
            }),
            None => Self::read_from_json(folder)?,
        };
        match (read_text(folder.path, TOOL_TEMPLATE)?, &mut file) {
            (None, _) => {}
            (text, Some(file)) => file.tool_use = text,
            (_, None) => warnings.push(format!(
                "{TOOL_TEMPLATE} is not used without a default template; add {TEMPLATE_JINJA}"
            )),
        }
        Ok(file)
    }

    fn read_from_json(folder: &Folder<'_>) -> Result<Option<Self>, ChatError> {
        let json = read_object(folder.path, TEMPLATE_JSON)?;
        for (object, name) in [
            (&json, TEMPLATE_JSON),
            (&folder.tokenizer_config, TOKENIZER_CONFIG),
            (&folder.processor_config()?, PROCESSOR_CONFIG),
        ] {
            let Some(templates) = object.get("chat_template").filter(|it| !it.is_null()) else {
                continue;
            };
            let default = named(templates, "default").ok_or_else(|| {
                ChatError::invalid_file(format!(
                    "{name}: `chat_template` must be Jinja text, or a list of templates of which \
                     one is named `default`"
                ))
            })?;
            if !default.is_empty() {
                return Ok(Some(Self {
                    name,
                    default,
                    tool_use: named(templates, "tool_use"),
                }));
            }
        }
        Ok(None)
    }

    /// Line endings and trailing white space do not count.
    pub(crate) fn is_copy_of(&self, original: &Self) -> bool {
        let is_same = |a: &str, b: &str| a.trim_end().lines().eq(b.trim_end().lines());
        let for_tools = original.tool_use.as_deref().unwrap_or_default();
        is_same(&original.default, &self.default)
            && (self.tool_use.as_deref()).is_none_or(|own| is_same(own, for_tools))
    }

    pub(crate) fn bytes(&self) -> usize {
        self.default.len() + self.tool_use.as_ref().map_or(0, String::len)
    }
}

/// `templates` is a list of named templates, a map of them, or the default one's text.
fn named(templates: &Value, name: &str) -> Option<String> {
    let template = match templates {
        Value::Array(list) => &list.iter().find(|entry| entry["name"] == name)?["template"],
        Value::Object(map) => map.get(name)?,
        text => (name == "default").then_some(text)?,
    };
    template.as_str().map(str::to_owned)
}
