//! The part of a reply's grammar that writes tool calls.

use serde_json::{Value, json};

use super::compose::{Source, Subgrammar};
use super::lark::{literal, terminal};
use crate::pattern::Pattern;
use crate::tool_calls::{CallForm, CallableTools, Function, Notation};

impl Source {
    /// For each of the syntax's openers, the rule for all that follows it.
    pub(super) fn calls<'a>(
        &mut self,
        tools: &'a CallableTools,
    ) -> Result<Vec<(&'a str, String)>, String> {
        let mut arguments = Vec::new();
        for function in &tools.functions {
            arguments.push(self.arguments(tools, function)?);
        }
        let mut rules: Vec<(&str, String)> = Vec::new();
        for form in &tools.syntax.forms {
            let functions = tools.functions.iter().zip(&arguments);
            let calls = functions.map(|(function, arguments)| self.call(form, function, arguments));
            let calls = Vec::from_iter(calls).join(" | ");
            let call = self.new_rule(&calls);
            let [start, tail, separator, end] =
                [&form.start, &form.tail, &form.separator, &form.end]
                    .map(|pattern| self.new_terminal(&terminal(pattern)));
            let more = match tools.is_parallel {
                true => format!("({separator} {call} {tail})*"),
                false => String::new(),
            };
            let calls = format!("{start} {call} {tail} {more} {end}");
            match rules.iter_mut().find(|(opener, _)| *opener == form.opener) {
                Some((_, others)) => others.extend([" | ", &calls]),
                None => rules.push((&form.opener, calls)),
            }
        }
        let named = |(opener, calls): (_, String)| (opener, self.new_rule(&calls));
        Ok(rules.into_iter().map(named).collect())
    }

    fn call(&mut self, form: &CallForm, function: &Function, arguments: &str) -> String {
        let heads = form.heads.iter().map(|head| head.filled(&function.name));
        let heads = Vec::from_iter(heads.map(|head| terminal(&head))).join(" | ");
        let Notation::Object(keys) = &form.notation else {
            return format!("{} {arguments}", self.new_terminal(&heads));
        };
        let head = format!("({heads}) {}", literal(&keys.head(&function.name)));
        format!(r#"{} {arguments} "}}""#, self.new_terminal(&head))
    }

    /// The forms of one syntax differ only in what they put around the arguments.
    pub(super) fn arguments(
        &mut self,
        tools: &CallableTools,
        function: &Function,
    ) -> Result<String, String> {
        let (forms, name) = (&tools.syntax.forms, &function.name);
        let openers = forms.iter().flat_map(|form| match &form.notation {
            Notation::Object(keys) => vec![Pattern::new(keys.head(name).trim_end())],
            _ => form.heads.iter().map(|head| head.filled(name)).collect(),
        });
        let (schema, notation) = (arguments_schema(tools, function), &forms[0].notation);
        self.count_bytes(&schema)?;
        let subgrammar = self.subgrammar(Subgrammar::Schema {
            schema,
            notation: notation.clone(),
            openers: openers.collect(),
        });
        Ok(self.new_rule(&subgrammar))
    }
}

fn arguments_schema(tools: &CallableTools, function: &Function) -> Value {
    if !tools.is_forced() && function.strict != Some(true) {
        return json!({"type": "object"});
    }
    let Some(mut schema) = function.parameters.clone() else {
        return json!({"type": "object", "additionalProperties": false});
    };
    // Beside a reference, the type would make a recursive schema unsupported.
    if !schema.contains_key("$ref") {
        schema.insert("type".into(), "object".into());
    }
    schema.into()
}
