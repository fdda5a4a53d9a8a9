//! Chat templates, rendered as Jinja2 3.1 renders them under transformers: in the immutable
//! sandbox, with `trim_blocks`, `lstrip_blocks`, loop controls, `{% generation %}`, `tojson`,
//! `raise_exception` and `strftime_now`.
//!
//! Invariants:
//! - Values behave as Python's. What is not implemented is an error, never other output.
//! - No template panics or overflows the stack, given 1.25 MiB of it, and a rendering frees all
//!   that it allocated.
//! - Time and heap memory are not bounded here. That is the caller's job.

#[macro_use]
mod error;

mod builtins;
mod python;
mod render;
mod stack;
mod syntax;

pub use error::Error;

/// A parsed template.
#[derive(Debug)]
pub struct Template(syntax::Program);

impl Template {
    /// As in Jinja2, an unknown filter or test is an error here unless it is inside an `if`.
    pub fn parse(source: &str) -> Result<Self, Error> {
        stack::mark_base();
        syntax::parse(source).map(Self)
    }

    /// Names the first thing, in any branch, that is unknown or not implemented.
    pub fn check_supported(&self) -> Result<(), Error> {
        self.0.unsupported.clone().map_or(Ok(()), Err)
    }

    pub fn render(
        &self,
        variables: &serde_json::Map<String, serde_json::Value>,
    ) -> Result<String, Error> {
        stack::mark_base();
        let text = render::render(&self.0, variables);
        python::value::break_cycles();
        text
    }
}
