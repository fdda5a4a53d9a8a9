//! The log, on standard error: one line for each event, as text or JSON.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::io::{self, Write};

use serde_json::{Map, Value};
use tracing::{Level, Metadata};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::prelude::*;

use crate::commands::escape::one_line;
use crate::stores::redact;

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum LogFormat {
    #[default]
    Text,
    Json,
}

impl LogFormat {
    /// Sends this process's events to the log.
    pub(crate) fn install(self) {
        let wanted =
            EnvFilter::try_from_default_env().unwrap_or_else(|_| "warn,loraloom=info".into());
        let lines = tracing_subscriber::fmt::layer()
            .with_writer(move || SafeStderr(self))
            .with_ansi(false)
            .with_target(false)
            .log_internal_errors(false);
        let lines = match self {
            Self::Text => lines.boxed(),
            Self::Json => lines
                .json()
                .flatten_event(true)
                .with_span_list(false)
                .boxed(),
        };
        let registry = tracing_subscriber::registry();
        (registry.with(wanted).with(filter_fn(is_safe)).with(lines)).init();
    }

    /// Takes the secrets out of a formatted event's URLs, and keeps it on one line.
    fn clean(self, event: &str) -> serde_json::Result<String> {
        if self == Self::Text {
            return Ok(one_line(&redact::urls_in(event.trim_end_matches('\n'))));
        }
        let mut fields: Map<String, Value> = serde_json::from_str(event)?;
        // The formatter nests the span's fields, but the id belongs beside the event's.
        let mut span = fields.shift_remove("span").unwrap_or_default();
        if let Some(id) = span.get_mut("request_id") {
            fields.entry("request_id").or_insert(id.take());
        }
        // These say where in a library the `log` crate was called.
        fields.retain(|name, _| !name.starts_with("log."));
        for value in fields.values_mut() {
            if let Value::String(text) = value {
                *text = redact::urls_in(text).into_owned();
            }
        }
        serde_json::to_string(&fields)
    }
}

/// Below their warnings, libraries log what passes through them: the tokeniser traces prompts. And
/// one warning of sqlx's quotes a line of `.pgpass` that it cannot read.
fn is_safe(event: &Metadata<'_>) -> bool {
    let (target, level) = (event.target(), *event.level());
    let quotes_pgpass = target.starts_with("sqlx") && event.fields().field("line").is_some();
    target.starts_with("loraloom") || (level <= Level::WARN && !quotes_pgpass)
}

/// The formatters hand it each event in one write.
struct SafeStderr(LogFormat);

impl Write for SafeStderr {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let line = self.0.clean(&String::from_utf8_lossy(event))? + "\n";
        io::stderr().write_all(line.as_bytes())?;
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A formatted panic message may quote a prompt, as a bad slice of a string does, so it is left out.
pub(crate) fn log_panics() {
    std::panic::set_hook(Box::new(|panic| {
        let literal = panic.payload().downcast_ref::<&'static str>().copied();
        let place = panic.location().map(ToString::to_string);
        let trace = Backtrace::capture();
        let backtrace = (trace.status() == BacktraceStatus::Captured).then(|| trace.to_string());
        tracing::error!(place, cause = literal, backtrace, "a thread panicked");
    }));
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn no_text_can_start_a_line_of_its_own() {
        let forged = "a\nb\r\u{1b}[2K\u{85}\u{2028}\"}";
        let text = LogFormat::Text.clean(&format!(" WARN {forged}\n")).unwrap();
        assert!(text.bytes().all(|byte| (b' '..=b'~').contains(&byte)));
        assert!(text.contains(r" WARN a\nb\r\u{1b}[2K"), "{text}");

        let event = json!({"message": forged, "name": forged});
        let json = LogFormat::Json.clean(&format!("{event}\n")).unwrap();
        assert!(!json.contains(['\n', '\r']));
        let parsed: Value = serde_json::from_str(&json).unwrap();
        assert_eq!([&parsed["message"], &parsed["name"]], [forged; 2]);
    }
}
