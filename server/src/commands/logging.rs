//! The log, on standard error: one line for each event, as text or JSON.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::fmt::{self, Write as _};

use serde_json::{Map, Value};
use tracing::field::{self, Field};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

use crate::commands::escape::one_line;
use crate::services::metering::Visit;
use crate::stores::redact;

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum LogFormat {
    #[default]
    Text,
    Json,
}

impl LogFormat {
    /// Sends this process's events and panics to the log.
    pub(crate) fn install(self) {
        let wanted =
            EnvFilter::try_from_default_env().unwrap_or_else(|_| "warn,loraloom=info".into());
        // Below their warnings, libraries log what passes through them: the tokeniser traces prompts.
        let safe = filter_fn(|event| {
            event.target().starts_with("loraloom") || *event.level() <= Level::WARN
        });
        let lines = tracing_subscriber::fmt::layer()
            .event_format(self)
            .with_writer(std::io::stderr)
            .log_internal_errors(false);
        let registry = tracing_subscriber::registry();
        registry.with(wanted).with(safe).with(lines).init();
    }

    fn line(self, level: Level, mut fields: Map<String, Value>) -> String {
        let time = format!("{:.6}", jiff::Timestamp::now());
        if self == Self::Json {
            let mut line = Map::from_iter([
                ("timestamp".into(), time.into()),
                ("level".into(), level.as_str().into()),
            ]);
            line.extend(fields);
            return Value::from(line).to_string();
        }
        let mut text = format!("{time} {level:>5} ");
        if let Some(Value::String(message)) = fields.shift_remove("message") {
            text += &message;
        }
        for (name, value) in fields {
            _ = write!(text, " {name}={value}");
        }
        one_line(&text)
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

impl<S, N> FormatEvent<S, N> for LogFormat
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        _: &FmtContext<'_, S, N>,
        mut writer: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let mut fields = Fields(Map::new());
        event.record(&mut fields);
        // sqlx quotes a URL's unknown parameters, and the lines of `.pgpass` that it cannot read.
        if event
            .metadata()
            .target()
            .starts_with("sqlx_postgres::options")
        {
            (fields.0).retain(|name, value| match name.as_str() {
                "key" => value.as_str().is_some_and(crate::stores::names::is_name),
                name => !matches!(name, "value" | "line"),
            });
        }
        if let Some(id) = Visit::current_id() {
            fields.0.entry("request_id").or_insert(id.into());
        }
        writeln!(writer, "{}", self.line(*event.metadata().level(), fields.0))
    }
}

struct Fields(Map<String, Value>);

impl Fields {
    fn add(&mut self, field: &Field, value: impl Into<Value>) {
        // These say where in a library the `log` crate was called.
        if !field.name().starts_with("log.") {
            self.0.insert(field.name().into(), value.into());
        }
    }
}

impl field::Visit for Fields {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.add(field, redact::urls_in(value));
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.add(field, value);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.add(field, value);
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.add(field, value);
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.add(field, value);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_text_can_start_a_line_of_its_own() {
        let forged = "a\nb\r\u{1b}[2K\u{85}\u{2028}\"}";
        let fields = || Map::from_iter(["message", "name"].map(|key| (key.into(), forged.into())));
        let text = LogFormat::Text.line(Level::WARN, fields());
        assert!(text.bytes().all(|byte| (b' '..=b'~').contains(&byte)));
        assert!(text.contains(r" WARN a\nb\r\u{1b}[2K"), "{text}");

        let json = LogFormat::Json.line(Level::WARN, fields());
        assert!(!json.contains(['\n', '\r']));
        let parsed: Value = serde_json::from_str(&json).unwrap();
        assert_eq!([&parsed["message"], &parsed["name"]], [forged; 2]);
    }
}
