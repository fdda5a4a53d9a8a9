//! Token ids into text, one token at a time.
//!
//! The library's streaming decoder decodes a window of tokens twice for each new one. Here a token
//! is its bytes, and only an unfinished character is carried over.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Tokenizer;

/// How tokens become bytes: what the `decoder` of a `tokenizer.json` comes to.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Decoder {
    /// Each byte is one printable character.
    byte_level: bool,
    /// `<0x0A>` is that byte.
    byte_fallback: bool,
    /// What stands for a space: `▁`.
    space: Option<String>,
    /// Tokens are whole words, with a space before each.
    words: bool,
    /// Encoding puts a space before a text, so decoding removes it.
    strips_first_space: bool,
}

impl Decoder {
    pub(super) fn of(decoder: &Value) -> Result<Self, String> {
        let mut parsed = Self::default();
        parsed.add(decoder)?;
        Ok(parsed)
    }

    fn add(&mut self, decoder: &Value) -> Result<(), String> {
        match decoder["type"].as_str() {
            None if decoder.is_null() => (self.words, self.strips_first_space) = (true, true),
            Some("Sequence") => {
                let mut steps = decoder["decoders"].as_array().into_iter().flatten();
                steps.try_for_each(|step| self.add(step))?;
            }
            Some("ByteLevel") => self.byte_level = true,
            Some("ByteFallback") => self.byte_fallback = true,
            Some("Fuse") => {}
            Some("Replace")
                if decoder["content"] == " " && decoder["pattern"]["String"].is_string() =>
            {
                self.space = decoder["pattern"]["String"].as_str().map(str::to_owned);
            }
            Some("Strip")
                if decoder["content"] == " " && decoder["start"] == 1 && decoder["stop"] == 0 =>
            {
                self.strips_first_space = true;
            }
            Some("Metaspace") => {
                self.space = decoder["replacement"].as_str().map(str::to_owned);
                self.strips_first_space =
                    decoder["prepend_scheme"] != "never" && decoder["add_prefix_space"] != false;
            }
            _ => {
                return Err(format!(
                    "the decoder step {} is not supported in this form; byte-level and \
                     SentencePiece-style tokenisers are",
                    decoder["type"]
                ));
            }
        }
        Ok(())
    }

    /// The memory that it holds on the heap.
    pub(super) fn bytes(&self) -> usize {
        self.space.as_ref().map_or(0, String::len)
    }

    fn append(&self, token: &str, bytes: &mut Vec<u8>) {
        if self.words {
            bytes.push(b' ');
        }
        if self.byte_fallback
            && let Some(byte) = fallback_byte(token)
        {
            bytes.push(byte);
        } else if self.byte_level && token.chars().all(|ch| byte_level_byte(ch).is_some()) {
            bytes.extend(token.chars().filter_map(byte_level_byte));
        } else if let Some(space) = &self.space
            // Even a search that finds nothing first reads the whole pattern.
            && space.len() <= token.len()
        {
            bytes.extend(token.replace(space, " ").bytes());
        } else {
            bytes.extend(token.bytes());
        }
    }
}

fn fallback_byte(token: &str) -> Option<u8> {
    let digits = token.strip_prefix("<0x")?.strip_suffix('>')?;
    let byte = u8::from_str_radix(digits, 16).ok();
    byte.filter(|_| digits.len() == 2)
}

/// The character that stands for each byte in a byte-level vocabulary.
pub(super) fn byte_level_characters() -> [char; 256] {
    let mut characters = ['\0'; 256];
    for ch in '\0'..='\u{143}' {
        if let Some(byte) = byte_level_byte(ch) {
            characters[usize::from(byte)] = ch;
        }
    }
    characters
}

/// The inverse of GPT-2's `bytes_to_unicode`. Printable Latin-1 bytes stand for themselves,
/// and the other 68 follow U+00FF in order.
fn byte_level_byte(ch: char) -> Option<u8> {
    match u32::from(ch) {
        code @ (0x21..=0x7e | 0xa1..=0xac | 0xae..=0xff) => Some(code as u8),
        code @ 0x100..=0x120 => Some((code - 0x100) as u8),
        code @ 0x121..=0x142 => Some((code - 0x121 + 0x7f) as u8),
        0x143 => Some(0xad),
        _ => None,
    }
}

impl Tokenizer {
    /// An id that the vocabulary lacks, as in the padding of an embedding matrix, has no bytes.
    pub(crate) fn append_bytes(&self, id: u32, bytes: &mut Vec<u8>) {
        match self.added_text(id) {
            // Added tokens are plain text, even in a byte-level vocabulary.
            Some(text) if self.decoder.byte_level => bytes.extend(text.bytes()),
            Some(text) => self.decoder.append(text, bytes),
            None => {
                if let Some(token) = self.model.vocabulary.text(id) {
                    self.decoder.append(token, bytes);
                }
            }
        }
    }

    pub(crate) fn strips_first_space(&self) -> bool {
        self.decoder.strips_first_space
    }

    /// Special tokens are not skipped.
    pub(crate) fn decode(&self, ids: &[u32]) -> String {
        let (mut detokenizer, mut text) = (Detokenizer::new(self, true), String::new());
        for &id in ids {
            detokenizer.push(self, id, &mut text);
        }
        detokenizer.flush(&mut text);
        text
    }
}

/// Decodes one text incrementally.
#[derive(Debug, Clone)]
pub(crate) struct Detokenizer {
    /// The start of a character whose end is still to come.
    unfinished: Vec<u8>,
    strip_space: bool,
}

impl Detokenizer {
    /// Tokens that continue a text keep their first space. Those that start one do not.
    pub(crate) fn new(tokenizer: &Tokenizer, starts_text: bool) -> Self {
        Self {
            unfinished: Vec::new(),
            strip_space: starts_text && tokenizer.decoder.strips_first_space,
        }
    }

    /// Appends the characters that this token completes. Bytes that are no UTF-8 become U+FFFD.
    pub(crate) fn push(&mut self, tokenizer: &Tokenizer, id: u32, text: &mut String) {
        let bytes = &mut self.unfinished;
        tokenizer.append_bytes(id, bytes);
        if !bytes.is_empty() && std::mem::take(&mut self.strip_space) && bytes[0] == b' ' {
            bytes.remove(0);
        }
        let last = bytes.utf8_chunks().last();
        let tail = last.map_or(&[][..], |chunk| chunk.invalid());
        let may_finish = str::from_utf8(tail).is_err_and(|error| error.error_len().is_none());
        let complete = bytes.len() - if may_finish { tail.len() } else { 0 };
        text.push_str(&String::from_utf8_lossy(&bytes[..complete]));
        bytes.drain(..complete);
    }

    /// Ends the text.
    pub(crate) fn flush(&mut self, text: &mut String) {
        text.push_str(&String::from_utf8_lossy(&self.unfinished));
        self.unfinished.clear();
    }
}
