//! The flags that bound the KV cache and a step, for `serve` and `size`.

use std::num::NonZeroUsize;

use bytesize::ByteSize;
use loraloom_engine::EngineOptions;

#[derive(clap::Args)]
pub(super) struct BatchArgs {
    /// Memory for the KV cache on each GPU or on the CPU, such as 2GiB [default: chosen from the memory]
    #[arg(long, env = "LORALOOM_KV_MEMORY", value_name = "SIZE")]
    kv_memory: Option<ByteSize>,

    /// The most tokens in a prompt plus its reply [default: the model's context length]
    #[arg(long, env = "LORALOOM_MAX_MODEL_LEN", value_name = "TOKENS")]
    max_model_len: Option<NonZeroUsize>,

    /// The most requests that run at once [default: 256]
    #[arg(long, env = "LORALOOM_MAX_NUM_SEQS", value_name = "COUNT")]
    max_num_seqs: Option<NonZeroUsize>,

    /// The most tokens in one step; longer prompts are read in chunks [default: chosen by device]
    #[arg(long, env = "LORALOOM_MAX_NUM_BATCHED_TOKENS", value_name = "TOKENS")]
    max_num_batched_tokens: Option<NonZeroUsize>,
}

impl BatchArgs {
    pub(super) fn applied_to(&self, options: EngineOptions) -> EngineOptions {
        EngineOptions {
            kv_memory: self.kv_memory.map(|size| size.as_u64() as usize),
            max_model_len: self.max_model_len.map(usize::from),
            max_num_seqs: self.max_num_seqs.map_or(options.max_num_seqs, usize::from),
            max_num_batched_tokens: self.max_num_batched_tokens.map(usize::from),
            ..options
        }
    }
}
