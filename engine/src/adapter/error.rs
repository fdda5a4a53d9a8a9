//! Why an adapter cannot be loaded. Each message names the cause and the fix.

use bytesize::ByteSize;
use loraloom_kernels::KernelError;

use crate::FileError;
use crate::model::LoadError;

pub(super) type Result<T, E = AdapterError> = std::result::Result<T, E>;

/// Advice that ends an [`AdapterError::OnlyAsBaseModel`].
pub(super) const MERGE_INTO_BASE: &str =
    "merge the adapter into its base model with `merge_and_unload`, and serve the result";
pub(super) const CHECK_BASE_MODEL: &str = "check that it was trained on this base model";

#[derive(Debug, thiserror::Error)]
pub enum AdapterError {
    #[error(transparent)]
    File(#[from] FileError),
    /// A file is missing or empty, or the folder holds more than one adapter.
    #[error("{0}")]
    Folder(String),
    #[error("this is a whole merged model, not an adapter")]
    WholeModel,
    /// A field of adapter_config.json is malformed, out of range, or too costly to apply.
    #[error("{0}")]
    Config(String),
    /// The trainer can run this adapter, but the engine lacks a feature of it.
    #[error("{0}")]
    Unsupported(String),
    /// As `Unsupported`, where the text ends by advising to serve the merged model.
    #[error("{0}")]
    OnlyAsBaseModel(String),
    /// The tensors contradict one another, the config or the base model.
    #[error("{0}")]
    Inconsistent(String),
    #[error("tensor `{tensor}` has no place in the base model, {reason}")]
    UnknownModule { tensor: String, reason: String },
    #[error(
        "tensor `{tensor}` has shape {}, but {needed_by} needs {expected:?}; {}",
        crate::files::excerpt(format!("{found:?}")),
        if found.contains(&0) { "under DeepSpeed or FSDP, gather the weights before saving" } else { CHECK_BASE_MODEL }
    )]
    WrongShape {
        tensor: String,
        found: Vec<usize>,
        expected: Vec<usize>,
        /// The subject of "needs", such as "this base model".
        needed_by: String,
    },
    #[error(
        "tensor `{tensor}` holds NaN or infinity; training diverged, so use an earlier checkpoint"
    )]
    NotFinite { tensor: String },
    #[error(
        "adapter_config.json has `{module}` in `modules_to_save`, but its weight was not saved; \
         save the adapter again, or take it off the list if it was not trained"
    )]
    NotSaved { module: String },
    /// Each member is sound, but they cannot be merged by this method.
    #[error("{0}")]
    Merge(String),
    #[error("together the adapters take more than {limit}; merge fewer")]
    MergeOverMemory { limit: ByteSize },
    #[error("the adapter takes {needed} on the GPU, which has only {limit} for adapters")]
    OverDeviceMemory { needed: ByteSize, limit: ByteSize },
    #[error(transparent)]
    Device(#[from] KernelError),
    #[error("the base model's weights cannot be read: {0}")]
    Base(LoadError),
    /// The process that tries the config's regexes could not be run.
    #[error("{0}")]
    Sandbox(String),
}

// Not `#[from]`, which would make it a source that reports print a second time.
impl From<LoadError> for AdapterError {
    fn from(cause: LoadError) -> Self {
        Self::Base(cause)
    }
}

impl AdapterError {
    /// False where the fault lies in the adapter's files.
    pub fn is_servers_fault(&self) -> bool {
        match self {
            Self::Device(cause) => !matches!(cause, KernelError::Unsupported(_)),
            other => matches!(other, Self::Base(_) | Self::Sandbox(_)),
        }
    }
}
