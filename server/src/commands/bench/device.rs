//! `loraloom bench device`: kernels and a random model, as shares of the device's limits.

use std::path::Path;

use clap::builder::RangedU64ValueParser;
use loraloom_engine::diagnostics::{
    self, Load, Measurement, OUTPUT_TOKENS, PROMPT_TOKENS, RandomModel, Shape, StoredFormat,
    Workload,
};
use serde_json::{Value, json};

use crate::commands::device::DeviceArgs;
use crate::commands::hub::locate_model;
use crate::commands::terminal::{self, or_dash};

#[derive(clap::Args)]
pub(super) struct DeviceBenchArgs {
    /// The random model's dimensions: llama-3-8b, qwen3-30b-a3b, qwen3.5-2b, smollm2-135m or tiny
    #[arg(long, default_value = "llama-3-8b")]
    shape: Shape,

    /// Give the model only this many layers
    #[arg(long, value_name = "COUNT")]
    layers: Option<usize>,

    /// Store its layers as a quantised checkpoint does: awq, w4a16, w8a16, fp8, mxfp4 or nf4
    #[arg(long, value_name = "FORMAT", conflicts_with = "quantize")]
    stored_as: Option<StoredFormat>,

    /// Any of single, base, identical, skewed and distinct
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "single,base,identical,distinct"
    )]
    workloads: Vec<Workload>,

    /// In each request
    #[arg(long, value_name = "COUNT", default_value_t = PROMPT_TOKENS, value_parser = count())]
    prompt_tokens: usize,

    /// In each request
    #[arg(long, value_name = "COUNT", default_value_t = OUTPUT_TOKENS, value_parser = count())]
    output_tokens: usize,

    /// The requests that each client sends [default: 6 for single, else 2]
    #[arg(long, value_name = "COUNT", value_parser = count())]
    rounds: Option<usize>,

    /// Measure only how fast the device reads and multiplies
    #[arg(long, conflicts_with_all = [
        "shape", "layers", "stored_as", "workloads", "prompt_tokens", "output_tokens", "rounds",
    ])]
    limits_only: bool,

    /// Also give the limits of this model: a Hugging Face id, or a folder
    #[arg(long, value_name = "ID_OR_FOLDER", requires = "limits_only")]
    model: Option<String>,

    /// Print one JSON object a measurement
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    device: DeviceArgs,
}

fn count() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=1024)
}

pub(super) async fn run(args: DeviceBenchArgs) -> anyhow::Result<()> {
    let model = match &args.model {
        Some(model) => Some(locate_model(model).await?),
        None => None,
    };
    tokio::task::spawn_blocking(move || measure(&args, model.as_deref())).await?
}

fn measure(args: &DeviceBenchArgs, model: Option<&Path>) -> anyhow::Result<()> {
    let (options, mut tables) = (args.device.engine_options(), Tables::default());
    let mut printed = Ok(());
    let print = |measurement| {
        printed = terminal::print(match args.json {
            true => to_json(measurement).to_string(),
            false => tables.line(measurement),
        });
    };
    if args.limits_only {
        diagnostics::limits(&options, model, print)?;
    } else {
        let model = RandomModel {
            shape: args.shape,
            layers: args.layers,
            stored_as: args.stored_as,
        };
        let load = Load {
            prompt_tokens: args.prompt_tokens,
            output_tokens: args.output_tokens,
            rounds: args.rounds,
        };
        diagnostics::benchmark(&options, model, &args.workloads, load, print)?;
    }
    printed
}

fn to_json(measurement: Measurement) -> Value {
    match measurement {
        Measurement::Device { name, peak } => json!({
            "device": name, "read_bytes_per_s": peak.bytes_per_second, "flop_per_s": peak.flops,
        }),
        Measurement::Roofline(limits) => json!(limits),
        Measurement::Sgmv(timing) => json!({
            "sgmv": timing.mix, "batch": timing.batch, "microseconds": timing.microseconds,
            "share_of_bandwidth": timing.share_of_bandwidth,
        }),
        Measurement::Serving(found) => json!({
            "workload": found.workload.name(), "output_tokens_per_s": found.measured,
            "limit": found.limit,
        }),
    }
}

/// Grow a line at a time, since the whole takes minutes.
#[derive(Default)]
struct Tables {
    heading: String,
    base_tokens_per_s: Option<f64>,
}

impl Tables {
    fn line(&mut self, measurement: Measurement) -> String {
        match measurement {
            Measurement::Device { name, peak } => {
                let flops = peak
                    .flops
                    .map(|flops| format!(", {:.0} GFLOP/s", flops / 1e9));
                format!(
                    "Device: {name}\nLimits: {:.1} GB/s{}",
                    peak.bytes_per_second / 1e9,
                    flops.unwrap_or_default()
                )
            }
            Measurement::Roofline(limits) => format!(
                "Tokens/s at most: {:.1} for one stream, {:.1} in a batch, {:.1} in a long prompt",
                limits.single, limits.batched, limits.long
            ),
            Measurement::Sgmv(timing) => {
                let heading = self.unless_printed(format!(
                    "SGMV, hidden 4096, rank 16\n{:<10} {:>6} {:>10} {:>13}",
                    "mix", "batch", "µs", "of bandwidth"
                ));
                let share = percent(Some(timing.share_of_bandwidth));
                format!(
                    "{heading}{:<10} {:>6} {:>10.1} {share:>13}",
                    timing.mix, timing.batch, timing.microseconds
                )
            }
            Measurement::Serving(found) => {
                let heading = self.unless_printed(format!(
                    "{:<10} {:>10} {:>8} {:>10} {:>9}",
                    "workload", "tokens/s", "of base", "limit", "of limit"
                ));
                if found.workload == Workload::Base {
                    self.base_tokens_per_s = Some(found.measured);
                }
                let of_base = percent(self.base_tokens_per_s.map(|base| found.measured / base));
                let limit = or_dash(found.limit.map(|limit| format!("{limit:.1}")));
                let of_limit = percent(found.limit.map(|limit| found.measured / limit));
                format!(
                    "{heading}{:<10} {:>10.1} {of_base:>8} {limit:>10} {of_limit:>9}",
                    found.workload.name(),
                    found.measured
                )
            }
        }
    }

    fn unless_printed(&mut self, heading: String) -> String {
        if self.heading == heading {
            return String::new();
        }
        self.heading = heading;
        format!("\n{}\n", self.heading)
    }
}

fn percent(share: Option<f64>) -> String {
    or_dash(share.map(|share| format!("{:.0}%", 100.0 * share)))
}
