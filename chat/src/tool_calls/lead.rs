//! Recognises where a call begins.

use super::{CallableTools, Notation};
use crate::pattern::{Miss, Pattern, starts_with_any};

/// All that comes between one call's arguments and the content or the call before them.
#[derive(Debug)]
pub(super) struct Lead {
    pub pattern: Pattern,
    /// An index into the syntax's `forms`.
    pub form: usize,
    pub earliest: Place,
    /// It has no opener, so a grammar would take it for free text and not check the call.
    pub lacks_opener: bool,
}

/// What the answer so far ends with. Whatever may come at one place may come at the later ones.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Place {
    Content,
    Start,
    Call,
}

impl Lead {
    /// The function's name, if this has one, and the text after it that shows the arguments begun.
    pub(super) fn read<'a>(
        &self,
        tools: &CallableTools,
        text: &'a str,
    ) -> Result<(&'a str, &'a str), Miss> {
        let names = tools.functions.iter().map(|function| &*function.name);
        let found = self.pattern.read(text, names)?;
        if self.lacks_opener && tools.has_strict() {
            return Err(Miss::Mismatch);
        }
        let mut beginnings = vec!["{"];
        match &tools.syntax.forms[self.form].notation {
            Notation::Python => beginnings.push("("),
            // With no arguments, a closer follows the head.
            Notation::Tagged(tags) => {
                beginnings.extend(tags.open.texts().next());
                beginnings.extend(tools.syntax.closers.iter().map(String::as_str));
            }
            Notation::Json | Notation::Object(_) | Notation::Quoted(_) => {}
        }
        let first = found.rest.trim_start();
        starts_with_any(first, beginnings).map(|()| (found.capture, first))
    }
}
