//! Refuses a new template that would fail on ordinary conversations, or leave their text out.

use std::collections::BTreeSet;

use super::{Message, ProbeBudget, Template, Variables};
use crate::ChatError;

/// How many of a template's attribute names are tried as fields of a message.
const MAX_NAMES: usize = 256;

impl Template {
    /// Stricter than compiling: it also refuses what would fail only once a conversation reached
    /// it.
    pub(crate) fn validate(mut self, variables: &Variables) -> Result<(), ChatError> {
        self.budget = ProbeBudget::new();
        self.compile(true)?;
        if let Some(template) = &mut self.tool_use {
            template.budget = self.budget.clone();
            template.compile(true)?;
        }
        let rendered = try_conversations(&self, variables);
        self.end_probing()?;
        rendered.map_err(|cause| ChatError::invalid("chat_template", cause))
    }
}

/// A template may refuse some conversations on purpose, and may need a system message.
fn try_conversations(template: &Template, variables: &Variables) -> Result<(), String> {
    let (mut served, mut first_refusal) = (None, None);
    for roles in [
        &["user"][..],
        &["system", "user"],
        &["user", "assistant", "user"],
        &["system", "user", "assistant", "user"],
    ] {
        match template.probe(conversation(roles), true, variables) {
            Ok(text) => {
                if let Some(fault) = misspelt_field(template, variables, roles, &text) {
                    return Err(fault);
                }
                served.get_or_insert((roles, text));
            }
            Err(cause) => {
                let list = roles.join(", ");
                let refusal =
                    format!("a plain conversation ({list}) cannot be rendered, since {cause}");
                let needs_system = (served.as_ref()).is_none_or(|(roles, _)| roles[0] == "system");
                if !cause.is_raised() && (roles[0] == "system" || !needs_system) {
                    return Err(refusal);
                }
                first_refusal.get_or_insert(refusal);
            }
        }
    }
    match served {
        None => Err(first_refusal.unwrap_or_default()),
        Some((_, text)) if text.is_empty() => Err("the chat template writes nothing for a user's \
                                                   message; it must write the `content` of `messages`"
            .into()),
        Some(_) => Ok(()),
    }
}

/// Jinja writes nothing for a field that is missing. So a message whose text is not in `text` is
/// given every field that the template names, to see whether it writes one of those instead.
fn misspelt_field(
    template: &Template,
    variables: &Variables,
    roles: &[&str],
    text: &str,
) -> Option<String> {
    let (text, names) = (text.to_lowercase(), attribute_names(template.source()));
    let marker = |index| format!("zq{index}field");
    let is_missing = |&at: &usize| !text.contains(&message_text(at));
    (0..roles.len()).filter(is_missing).find_map(|at| {
        let mut messages = conversation(roles);
        let fields = names.iter().enumerate();
        (messages[at].fields)
            .extend(fields.map(|(index, name)| ((*name).into(), marker(index).into())));
        let marked = template.probe(messages, true, variables).ok()?;
        let marked = marked.to_lowercase();
        let index = (0..names.len()).find(|&index| marked.contains(&marker(index)))?;
        Some(format!(
            "the chat template leaves out the {}'s text: it writes a message's `{}`, but the text \
             is in `content`",
            roles[at], names[index]
        ))
    })
}

/// Searches for it are in lower case, since a template may change the case.
fn message_text(at: usize) -> String {
    format!("zq{at}message")
}

fn conversation(roles: &[&str]) -> Vec<Message> {
    let message = |(at, role): (_, &&str)| Message::new(role, &message_text(at));
    roles.iter().enumerate().map(message).collect()
}

/// The words that follow a `.` or a quote in `source`, except the fields that messages really have.
fn attribute_names(source: &str) -> Vec<&str> {
    const KNOWN: [&str; 8] = [
        "role",
        "content",
        "name",
        "tool_calls",
        "tool_call_id",
        "reasoning",
        "reasoning_content",
        "thinking",
    ];
    let ends_name = |ch: char| !ch.is_alphanumeric() && ch != '_';
    let rests = source.split(['.', '\'', '"']).skip(1);
    let names = rests.filter_map(|rest| rest.split(ends_name).next());
    let names = names.filter(|name| (1..=64).contains(&name.len()) && !KNOWN.contains(name));
    Vec::from_iter(BTreeSet::from_iter(names).into_iter().take(MAX_NAMES))
}
