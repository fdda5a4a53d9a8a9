//! Loads stored adapters into memory: their weights, their merges and their chat processors.

pub(crate) mod advice;
mod cache;
mod error;
mod eviction;
mod loader;
mod merge;
mod processors;
mod profiles;
mod recipes;

pub(crate) use cache::PinnedWeights;
pub(crate) use error::LoadError;
pub(crate) use loader::{AdapterLoader, LoaderStats};
pub(crate) use merge::{Merge, MergePart};
pub(crate) use processors::{build_processor, read_chat_files};
pub(crate) use profiles::{ProfileError, check_new_profile};
pub(crate) use recipes::{AdapterFiles, ProcessorRecipe, WeightsRecipe};

pub(crate) const CONFIG_FILE: &str = "adapter_config.json";

/// The first that a folder holds is the one used.
pub(super) const WEIGHTS_FILES: [&str; 3] = loraloom_engine::ADAPTER_WEIGHT_FILES;

/// What the engine may read.
pub(super) fn engine_files() -> impl Iterator<Item = &'static str> {
    WEIGHTS_FILES.into_iter().chain([CONFIG_FILE])
}
