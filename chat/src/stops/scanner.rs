//! Finds markers in a template's text, and judges which of them are safe as stop strings.

use crate::tokenizer::Tokenizer;

/// A *marker* is one of this tokeniser's added tokens, or text such as `<user>` or `[INST]`.
#[derive(Clone, Copy)]
pub(super) struct MarkerScanner<'a>(pub &'a Tokenizer);

impl<'a> MarkerScanner<'a> {
    /// The start of `text`, through the first word that is not inside a marker.
    pub(super) fn through_first_word(self, text: &str) -> &str {
        let (mut at, mut has_word) = (0, false);
        while let Some(ch) = text[at..].chars().next() {
            let marker = self.marker_at(&text[at..]);
            let is_word = marker.is_none() && ch.is_alphanumeric();
            if has_word && !is_word {
                break;
            }
            has_word = is_word;
            at += marker.unwrap_or(ch.len_utf8());
        }
        text[..at].trim_end()
    }

    /// The longest added token that `text` starts with.
    pub(super) fn token_at(self, text: &str) -> Option<(&'a str, u32)> {
        self.0.added_tokens_at(text).last()
    }

    pub(super) fn tokens_in(self, text: &str) -> impl Iterator<Item = (&'a str, u32)> {
        (text.char_indices()).flat_map(move |(at, _)| self.0.added_tokens_at(&text[at..]))
    }

    /// The length of the added token or the `<…>` or `[…]` that starts `text`.
    fn marker_at(self, text: &str) -> Option<usize> {
        if let Some((token, _)) = self.token_at(text) {
            return Some(token.len());
        }
        let close = match text.chars().next()? {
            '<' => '>',
            '[' => ']',
            _ => return None,
        };
        let inside = text[..text.find(close)?].len();
        let end = text.len() - text[inside..].trim_start_matches(close).len();
        (!text[..inside].contains('\n')).then_some(end)
    }

    /// What `last` and `text` both start with, in whole markers and lines. White space at its end
    /// is left to what follows, so that a marker is still seen to start a line.
    pub(super) fn shared_start<'t>(self, last: &str, text: &'t str) -> &'t str {
        let last = last.trim_end();
        if text.starts_with(last) {
            return &text[..last.len()];
        }
        let (mut at, mut whole) = (0, 0);
        while let Some(ch) = text[at..].chars().next() {
            let marker = self.marker_at(&text[at..]);
            at += marker.unwrap_or(ch.len_utf8());
            if !last.starts_with(&text[..at]) {
                break;
            }
            // A marker that leads into a word, as `<|start_header_id|>` does, belongs with that
            // word.
            let leads_on = whole > 0 && text[at..].starts_with(char::is_alphanumeric);
            if ch == '\n' || (marker.is_some() && !leads_on) {
                whole = at;
            }
        }
        text[..whole].trim_end()
    }

    /// The stop string for a turn that ends with `ending`, which does not start with an added
    /// token.
    pub(super) fn spelled_terminator(self, ending: &str) -> Option<String> {
        let start = ending.len() - ending.trim_start().len();
        let line = ending[start..].lines().next()?;
        let mut starts = line.char_indices().map(|(at, _)| at);
        let end = self
            .marker_at(line)
            .or_else(|| starts.find(|&at| self.token_at(&line[at..]).is_some()));
        let ends_line = end.is_none() && ending[start + line.len()..].starts_with('\n');
        let marker = &line[..end.unwrap_or(line.len())];
        self.stop_string(marker, ending[..start].ends_with('\n'), ends_line)
    }

    /// The first line of `text` that makes a safe stop string, and that `is_stable` accepts.
    pub(super) fn opener(self, text: &str, is_stable: impl Fn(&str) -> bool) -> Option<String> {
        let mut lines = text.split_inclusive('\n').enumerate();
        lines.find_map(|(index, line)| {
            let starts_line = index > 0 && !line.starts_with(char::is_whitespace);
            let stop = self.stop_string(line, starts_line, line.ends_with('\n'));
            stop.filter(|_| is_stable(line.trim()))
        })
    }

    /// `marker`, with the line breaks around it that keep it from matching inside ordinary answers.
    /// `None` if it could match there even so.
    fn stop_string(self, marker: &str, starts_line: bool, ends_line: bool) -> Option<String> {
        let ends_line = ends_line && !marker.trim_end_matches('\n').ends_with(' ');
        let marker = marker.trim();
        let alphanumeric = marker.chars().filter(|ch| ch.is_alphanumeric());
        let letters = alphanumeric.clone().count();
        let length = marker.chars().count();
        let is_upper = alphanumeric.clone().all(char::is_uppercase);
        let is_label = !marker.ends_with(char::is_alphanumeric);
        let stands_out = if self.tokens_in(marker).next().is_some() {
            true
        } else if letters == 0 {
            // Rules, fences and ellipses are everyday Markdown.
            let is_unusual = length >= 3 && marker.contains(|ch| !"#-=*_`>.~ ".contains(ch));
            return is_unusual.then(|| marker.into());
        } else {
            marker.starts_with('<')
                || (length >= 4 && (marker.starts_with('[') || marker.starts_with("###")))
        };
        if stands_out {
            Some(marker.into())
        } else if starts_line && (is_label || (is_upper && letters >= 3)) {
            Some(format!("\n{marker}"))
        } else if starts_line && ends_line {
            Some(format!("\n{marker}\n"))
        } else {
            let is_framed = !marker.starts_with(char::is_alphanumeric) && length >= 4;
            (is_label && (is_framed || (is_upper && letters >= 4))).then(|| marker.into())
        }
    }
}
