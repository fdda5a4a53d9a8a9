//! Why a check or a benchmark could not run.

use std::collections::BTreeSet;

use loraloom_kernels::KernelError;

use crate::{AdapterError, EngineFailure, LoadError, SampleError, StartError, SubmitError};

#[derive(Debug, thiserror::Error)]
pub enum DiagnosticError {
    #[error(
        "a model's limits are known only on a CPU, and not for weights that are rounded to int8"
    )]
    NoRoofline,
    #[error(transparent)]
    Model(#[from] LoadError),
    #[error(transparent)]
    Start(#[from] StartError),
    #[error(transparent)]
    Device(#[from] KernelError),
    #[error(transparent)]
    Adapter(#[from] AdapterError),
    #[error("the model has no module `{name}`; it has {known:?}")]
    UnknownModule {
        name: String,
        known: BTreeSet<String>,
    },
    #[error("a request failed: {0}")]
    Refused(SubmitError),
    #[error("a request failed: {0}")]
    Unsampleable(SampleError),
    #[error("a request failed: {0}")]
    Failed(EngineFailure),
}
