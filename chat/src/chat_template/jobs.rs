//! A template's work in the sandbox.

use std::borrow::Cow;
use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use loraloom_jinja::{Error, Template};
use loraloom_sandbox::{Job, Limits, Lru, Pool, register_jobs};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::error::TemplateError;

pub(super) static POOL: Pool = Pool::new();

/// For one prompt, or for all the probes of one template.
pub(super) const LIMITS: Limits = Limits {
    time: Duration::from_millis(1500),
    memory: 192 << 20,
    kept_memory: 32 << 20,
};

register_jobs!(Compile<'_>, Render<'_>);

thread_local! {
    static PARSED: RefCell<Lru<String, Rc<Template>>> = const { RefCell::new(Lru::new(64)) };
}

fn parse(source: Cow<'_, str>) -> Result<Rc<Template>, Error> {
    let parse = |source: &String| Template::parse(source).map(Rc::new);
    PARSED.with_borrow_mut(|parsed| parsed.get_or_try_insert(source.into_owned(), parse))
}

#[derive(Serialize, Deserialize)]
pub(super) struct Compile<'a> {
    pub source: Cow<'a, str>,
    /// Also refuses unknown and unsupported features in a branch that may never run.
    pub is_strict: bool,
}

impl Job for Compile<'_> {
    type Output = Result<(), TemplateError>;

    fn run(self) -> Self::Output {
        let check = |template: Rc<Template>| match self.is_strict {
            true => template.check_supported(),
            false => Ok(()),
        };
        (parse(self.source).and_then(check)).map_err(|error| match error.is_unknown_name() {
            true => TemplateError::UnknownName(describe(&error)),
            false => TemplateError::Compile(describe(&error)),
        })
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Render<'a> {
    pub source: Cow<'a, str>,
    pub messages: Cow<'a, Value>,
    pub add_generation_prompt: bool,
    pub variables: Cow<'a, Map<String, Value>>,
    pub max_bytes: usize,
}

impl Job for Render<'_> {
    type Output = Result<String, TemplateError>;

    fn run(self) -> Self::Output {
        let mut variables = self.variables.into_owned();
        for name in ["tools", "documents"] {
            variables.entry(name).or_insert(Value::Null);
        }
        variables.insert("messages".into(), self.messages.into_owned());
        let asks = self.add_generation_prompt.into();
        variables.insert("add_generation_prompt".into(), asks);
        match parse(self.source).and_then(|template| template.render(&variables)) {
            Ok(text) if text.len() <= self.max_bytes => Ok(text),
            Ok(text) => Err(TemplateError::Render(format!(
                "it writes {} bytes, but the limit is {}",
                text.len(),
                self.max_bytes
            ))),
            Err(error) if error.is_raised() => {
                Err(TemplateError::Raised(shortened(error.message())))
            }
            Err(error) => Err(TemplateError::Render(describe(&error))),
        }
    }
}

fn describe(error: &Error) -> String {
    let cause = shortened(error.message());
    match error.line() {
        Some(line) => format!("{cause} (line {line})"),
        None => cause,
    }
}

fn shortened(message: &str) -> String {
    message.chars().take(1000).collect()
}
