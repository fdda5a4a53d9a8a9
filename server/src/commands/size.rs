//! `loraloom size`: how a model would divide the memory of a GPU, with none at hand.

use anyhow::Context;
use bytesize::ByteSize;
use loraloom_engine::{CardPlan, MemoryPlan};

use super::batch::BatchArgs;
use super::device::MemoryArgs;
use super::peers::StoredFormat;
use super::terminal;
use crate::stores::hub::{HubSettings, ModelSource, locate_config};

#[derive(clap::Parser)]
pub(super) struct SizeArgs {
    /// A Hugging Face id, ID@REVISION, or a folder; of 16-bit weights only the config is needed
    #[arg(long, env = "LORALOOM_MODEL", value_name = "ID_OR_FOLDER")]
    model: String,

    /// The memory of each card as CUDA reports it, such as 22GiB
    #[arg(long, env = "LORALOOM_GPU_MEMORY", value_name = "SIZE")]
    gpu_memory: ByteSize,

    /// Print the result as JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    memory: MemoryArgs,

    #[command(flatten)]
    batch: BatchArgs,

    #[arg(skip)]
    pub(super) hub: HubSettings,

    #[arg(skip)]
    pub(super) stored_formats: Vec<StoredFormat>,
}

pub(super) async fn run(args: SizeArgs) -> anyhow::Result<()> {
    let folder = locate_config(&args.hub, &ModelSource::parse(&args.model)).await?;
    let options = args.batch.applied_to(args.memory.engine_options());
    let card_bytes = args.gpu_memory.as_u64() as usize;
    let plan = tokio::task::spawn_blocking(move || {
        StoredFormat::check_all(&args.stored_formats, &folder)?;
        anyhow::Ok(MemoryPlan::new(&folder, &options, card_bytes)?)
    });
    let plan = (plan.await?).with_context(|| format!("cannot place the model {}", args.model))?;
    match args.json {
        true => terminal::print_json(&serde_json::to_string_pretty(&plan)?),
        false => terminal::print(describe(&plan)),
    }
}

fn describe(plan: &MemoryPlan) -> String {
    let size = |bytes: usize| ByteSize(bytes as u64).to_string();
    let row = |(index, card): (usize, &CardPlan)| {
        [
            index.to_string(),
            size(card.weight_bytes),
            size(card.working_bytes),
            size(card.adapter_bytes),
            size(card.kv_bytes),
        ]
    };
    let header = ["CARD", "WEIGHTS", "WORKING", "ADAPTERS", "KV CACHE"];
    let cards = terminal::table(header, plan.cards.iter().enumerate().map(row));
    format!(
        "{cards}\nKV cache: {} tokens\nLongest context: {} tokens",
        plan.kv_tokens, plan.max_model_len
    )
}
