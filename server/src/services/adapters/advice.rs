//! The engine's refusals of an adapter, with the flags that would help.
//!
//! These reach API clients as well as the terminal, so they are worded below both.

use loraloom_engine::AdapterError;

pub(crate) fn explain(error: &AdapterError) -> String {
    match error {
        AdapterError::WholeModel => format!(
            "{error}; serve it with --model, or call `save_pretrained` before `merge_and_unload`"
        ),
        AdapterError::OnlyAsBaseModel(_) => format!("{error} with --model"),
        AdapterError::MergeOverMemory { limit } => format!(
            "together the adapters take more than this server's --adapter-memory of {limit}; merge fewer"
        ),
        AdapterError::OverDeviceMemory { needed, limit } => format!(
            "the adapter takes {needed} on the GPU, but this server's --gpu-adapter-memory is {limit}"
        ),
        _ => error.to_string(),
    }
}
