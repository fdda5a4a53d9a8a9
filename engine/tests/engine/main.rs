//! The engine on the tiny reference models, through its public interface.

mod adapters;
mod fp8_cache;
mod hybrids;
mod invariance;
mod kv_cache;
mod lifecycle;
mod loading;
mod prefix_cache;
mod quantized;
mod reference;
mod sampling;
#[path = "../../../tests/seeded.rs"]
mod seeded;
mod shards;
mod speculation;
mod spellings;
mod support;
mod torch_files;
