//! Adds to the errors of the engine and the stores the flags that they concern. Neither knows any
//! flags.

use std::error::Error;

use loraloom_engine::diagnostics::DiagnosticError;
use loraloom_engine::{ConfigError, LoadError, StartError};

use crate::services::adapters::advice;
use crate::stores::hub::ModelSourceError;
use crate::stores::storage::DataDirError;

/// For the error that a base model has no chat template.
pub(super) const TEMPLATE_ADVICE: &str = "start the server with --chat-template";

/// `error` and its causes on one line, as anyhow's `{:#}` writes them.
pub(super) fn with_flags(error: &anyhow::Error) -> anyhow::Error {
    anyhow::Error::msg(Vec::from_iter(error.chain().map(explain)).join(": "))
}

fn explain(error: &(dyn Error + 'static)) -> String {
    if let Some(LoadError::Config(ConfigError::Quantized(_))) = error.downcast_ref() {
        format!("{error}, with --quantize if need be")
    } else if error.is::<ModelSourceError>() {
        format!("--model {error}")
    } else if let Some(DataDirError::InUse) = error.downcast_ref() {
        format!("{error}; stop that one, or pass another --data-dir")
    } else if let Some(StartError::Model(error)) = error.downcast_ref() {
        explain(error)
    } else if let Some(error) = error.downcast_ref() {
        super::start_errors::explain(error)
    } else if let Some(error) = error.downcast_ref() {
        advice::explain(error)
    } else {
        match error.downcast_ref() {
            Some(DiagnosticError::Model(error)) => explain(error),
            Some(DiagnosticError::Start(error)) => explain(error),
            Some(DiagnosticError::Adapter(error)) => explain(error),
            _ => error.to_string(),
        }
    }
}
