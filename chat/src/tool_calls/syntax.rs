//! A format of tool calls as plain data. The parser, the grammar and the writer all follow it.

use rand::RngExt;
use rand::distr::Alphanumeric;
use serde_json::Value;

use super::history::kimi_id;
use super::lead::{Lead, Place};
use super::{Notation, ToolFormat};
use crate::pattern::Pattern;

/// Mistral's templates refuse a call's id of any other length.
pub(super) const MISTRAL_ID_LENGTH: usize = 9;

/// One way to write a reply's calls:
///
/// ```text
/// opener start  head arguments tail  separator  head arguments tail  end
/// ```
#[derive(Debug, Clone, Default)]
pub(crate) struct CallForm {
    /// What parts the calls from any text before them. Without one, they must start the answer.
    pub opener: String,
    /// Its models sometimes begin a call with its head.
    pub may_omit_opener: bool,
    pub start: Pattern,
    /// Any one of these. The first is the usual one.
    pub heads: Vec<Pattern>,
    /// Further heads, which are read but never asked for.
    pub loose_heads: Vec<Pattern>,
    pub notation: Notation,
    pub tail: Pattern,
    pub separator: Pattern,
    pub end: Pattern,
}

#[derive(Debug)]
pub(crate) struct CallSyntax {
    /// `None` for a syntax that a `response_template` describes.
    pub format: Option<ToolFormat>,
    /// Never empty. The first is the usual one.
    pub forms: Vec<CallForm>,
    pub(super) leads: Vec<Lead>,
    /// The texts of the tails and ends. Models leave some out, so each is dropped on its own.
    pub(super) closers: Vec<String>,
}

impl CallSyntax {
    pub(crate) fn new(format: Option<ToolFormat>, forms: Vec<CallForm>) -> Self {
        let (mut leads, mut closers) = (Vec::new(), Vec::new());
        for (index, form) in forms.iter().enumerate() {
            let opener = Pattern::new(&form.opener);
            let first_place = match form.opener.is_empty() {
                true => Place::Start,
                false => Place::Content,
            };
            for head in form.heads.iter().chain(&form.loose_heads) {
                let lead = |parts: &[&Pattern], earliest| Lead {
                    pattern: Pattern::join(parts),
                    form: index,
                    earliest,
                    lacks_opener: false,
                };
                leads.push(lead(&[&opener, &form.start, head], first_place));
                leads.push(lead(&[&form.separator, head], Place::Call));
                leads.extend(form.may_omit_opener.then(|| Lead {
                    lacks_opener: true,
                    ..lead(&[head], Place::Content)
                }));
            }
            closers.extend(form.tail.texts().chain(form.end.texts()).map(String::from));
        }
        Self {
            format,
            forms,
            leads,
            closers,
        }
    }

    /// Every text that the parser looks for.
    pub(crate) fn markers(&self) -> impl Iterator<Item = &str> {
        let leads = self.leads.iter().flat_map(|lead| lead.pattern.texts());
        let notations = self.forms.iter().flat_map(|form| form.notation.markers());
        let closers = self.closers.iter().map(String::as_str);
        leads.chain(notations).chain(closers)
    }

    /// The texts that may come after a call's arguments.
    pub(super) fn after_arguments(&self) -> impl Iterator<Item = &str> {
        let openers = self.forms.iter().map(|form| &form.opener);
        let texts = self.closers.iter().chain(openers).map(String::as_str);
        texts.filter(|text| !text.is_empty())
    }

    /// Writes calls as a model would. Each is a name and its arguments. `earlier` counts the
    /// conversation's calls before them.
    pub(crate) fn write(&self, calls: &[(&str, &Value)], earlier: usize) -> String {
        let (form, plain) = (&self.forms[0], |pattern: &Pattern| pattern.write("", 0));
        let write = |(number, (name, arguments)): (usize, &(&str, &Value))| {
            let arguments = form.notation.write(name, arguments);
            form.heads[0].write(name, number) + &arguments + &plain(&form.tail)
        };
        let calls = Vec::from_iter((earlier..).zip(calls).map(write));
        let calls = calls.join(&plain(&form.separator));
        [
            &*form.opener,
            &plain(&form.start),
            &calls,
            &plain(&form.end),
        ]
        .concat()
    }

    /// For the conversation's call with this number.
    pub(super) fn new_id(&self, name: &str, number: usize) -> String {
        match self.format {
            Some(ToolFormat::Mistral) => {
                let chars = rand::rng().sample_iter(Alphanumeric);
                chars.take(MISTRAL_ID_LENGTH).map(char::from).collect()
            }
            Some(ToolFormat::KimiK2) => kimi_id(name, number),
            _ => format!("chatcmpl-tool-{:016x}", rand::random::<u64>()),
        }
    }
}
