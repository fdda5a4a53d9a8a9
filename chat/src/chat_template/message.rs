//! A conversation's messages, and the forms in which a template reads them.

use serde_json::{Map, Value, json};

use super::Template;

/// One message of a conversation.
#[derive(Debug, Clone)]
pub struct Message {
    pub role: String,
    pub content: Content,
    /// What else the template may read, such as `name`.
    pub fields: Map<String, Value>,
}

#[derive(Debug, Clone)]
pub enum Content {
    Text(String),
    Parts(Vec<String>),
}

impl Message {
    pub fn new(role: &str, content: &str) -> Self {
        Self {
            role: role.into(),
            content: Content::Text(content.into()),
            fields: Map::new(),
        }
    }

    pub(crate) fn text(&self, between_parts: &str) -> String {
        match &self.content {
            Content::Text(text) => text.clone(),
            Content::Parts(parts) => parts.join(between_parts),
        }
    }

    /// The message as JSON, with its content in a form that `template` reads.
    pub(crate) fn for_template(self, template: &Template) -> Value {
        let part = |text| json!({"type": "text", "text": text});
        let content = match self.content {
            Content::Text(text) if template.reads_text => text.into(),
            Content::Text(text) => json!([part(text)]),
            Content::Parts(parts) if template.reads_parts => parts.into_iter().map(part).collect(),
            Content::Parts(parts) => parts.join("\n").into(),
        };
        let mut message = Map::from_iter([
            ("role".into(), self.role.into()),
            ("content".into(), content),
        ]);
        message.extend(self.fields.into_iter().filter(|(_, it)| !it.is_null()));
        // Templates read a message's reasoning under these names, so transformers copies it to
        // them.
        let names = ["reasoning_content", "thinking", "reasoning"];
        let reasoning = names.iter().find_map(|name| message.get(*name));
        if let Some(reasoning) = reasoning.cloned() {
            message.entry("thinking").or_insert(reasoning.clone());
            message.insert("reasoning_content".into(), reasoning);
        }
        message.into()
    }
}

/// `developer` is OpenAI's newer name for the system. A template that does not know it would drop
/// the message, or give it to the user. As in vLLM, all system messages then become one, since many
/// templates read only the first.
pub(crate) fn fold_developer_role(template: &Template, messages: &mut Vec<Message>) {
    let is_named = |quoted| template.source().contains(quoted);
    if !messages.iter().any(|message| message.role == "developer")
        || is_named("\"developer\"")
        || is_named("'developer'")
    {
        return;
    }
    let is_system = |message: &mut Message| matches!(&*message.role, "system" | "developer");
    let system = messages.extract_if(.., is_system);
    let texts = system.map(|message| message.text("\n"));
    let texts: Vec<_> = texts.filter(|text| !text.is_empty()).collect();
    messages.insert(0, Message::new("system", &texts.join("\n\n")));
}
