//! Keeps secrets out of what clap prints.

use clap::Command;
use clap::error::{ContextKind, ContextValue, Error};

use crate::stores::redact;

/// `--help` would show each variable's value, and any of them may be a key or a URL with a password.
pub(super) fn hiding_variables(command: Command) -> Command {
    command
        .mut_args(|flag| flag.hide_env_values(true))
        .mut_subcommands(hiding_variables)
}

/// An error quotes the word or the value that it refuses.
pub(super) fn redacted(mut error: Error) -> Error {
    let flag = error.get(ContextKind::InvalidArg).map(ToString::to_string);
    let takes_url = flag.is_some_and(|flag| flag.contains("<URL>"));
    for kind in [
        ContextKind::InvalidValue,
        ContextKind::InvalidArg,
        ContextKind::InvalidSubcommand,
    ] {
        let Some(ContextValue::String(text)) = error.get(kind) else {
            continue;
        };
        if text.contains("://") || (takes_url && kind == ContextKind::InvalidValue) {
            let shown = ContextValue::String(redact::url(text));
            error.insert(kind, shown);
            // The tips quote it too.
            error.remove(ContextKind::Suggested);
        }
    }
    error
}
