//! Has a template write made-up replies: a plain one, some with reasoning, and some with tool
//! calls. They show which markers can come inside a reply.

use serde_json::{Value, json};

use super::turn_markers::{MAX_PROBE_BYTES, TurnMarkers};
use crate::chat_template::{Message, Template, Variables};
use crate::tool_calls::{probe_call, probe_tools};

const QUESTION: &str = "Zq0probe";
/// Stands for each text that the model would write: its reasoning, its content and each argument.
pub(super) const GENERATED: &str = "Zq1probe";

/// What a template writes around the generated parts of one reply.
pub(super) struct ProbeReply {
    /// What comes before each part. The first is what follows the prompt, or empty if the template
    /// does not begin the reply with the prompt's end.
    pub separators: Vec<String>,
    /// What follows the last part.
    pub end: String,
    pub has_calls: bool,
}

/// The plain reply comes first.
pub(super) fn probe_replies(
    template: &Template,
    variables: &Variables,
    markers: &TurnMarkers,
) -> Vec<ProbeReply> {
    let says = |content: &str, fields: Value| Message {
        fields: fields.as_object().cloned().unwrap_or_default(),
        ..Message::new("assistant", content)
    };
    let call = probe_call(GENERATED);
    let plain = says(GENERATED, json!({}));
    let reasons = says(GENERATED, json!({"reasoning": GENERATED}));
    let tagged = says(&format!("<think>{GENERATED}</think>{GENERATED}"), json!({}));
    let channels = ["analysis", "final"].map(|name| says(GENERATED, json!({"channel": name})));
    let calls = says(GENERATED, json!({"tool_calls": [call, call]}));
    let reasons_and_calls = says("", json!({"reasoning": GENERATED, "tool_calls": [call]}));
    // Each is rendered only if the template's source has one of its words.
    let replies: [(&[&str], _); 6] = [
        (&[""], vec![plain]),
        (&["thinking", "reasoning"], vec![reasons]),
        (&["</think>"], vec![tagged]),
        (&[".channel", "'channel'", "\"channel\""], channels.into()),
        (&["tool_calls"], vec![calls]),
        (&["tool_calls"], vec![reasons_and_calls]),
    ];
    let render = |(words, reply): (&[&str], Vec<Message>)| {
        let has_calls = reply[0].fields.contains_key("tool_calls");
        let (template, mut variables) = (template.for_tools(has_calls), variables.clone());
        if !words.iter().any(|word| template.source().contains(word)) {
            return None;
        }
        if has_calls {
            variables.insert("tools".into(), probe_tools());
        }
        let question = vec![Message::new("user", QUESTION)];
        let messages = [markers.preamble.clone(), question, reply].concat();
        let text = template.probe(messages, false, &variables).ok();
        let text = text.filter(|text| text.len() <= MAX_PROBE_BYTES)?;
        let (_, reply) = text.rsplit_once(QUESTION)?;
        let mut separators = Vec::from_iter(reply.split(GENERATED).map(String::from));
        let end = separators.pop()?;
        let first = separators.first_mut()?;
        let rest = first.strip_prefix(&markers.prompt_end);
        let rest = rest.filter(|_| markers.missing_opener.is_none());
        *first = rest.unwrap_or_default().into();
        Some(ProbeReply {
            separators,
            end,
            has_calls,
        })
    };
    replies.into_iter().filter_map(render).collect()
}
