//! Checkpoints that each format's own library packed, and weights that are quantised at load.

use loraloom_engine::{EngineOptions, Quantization};

use crate::invariance::check_identical_with;
use crate::reference;
use crate::support::{on_each_supported_kernel_set, quantized, subfolders, tiny};

#[test]
fn every_format_is_within_the_tolerance_of_transformers_on_the_unpacked_weights() {
    for options in on_each_supported_kernel_set() {
        for model in subfolders(&quantized("")) {
            reference::check(&model, &options);
        }
    }
}

#[test]
fn every_formats_results_are_identical_alone_batched_chunked_and_preempted() {
    // Between them they have experts, latent attention, an order of inputs, and a fused matrix
    // whose parts differ.
    let one_of_each = [
        "fp8_blocks",
        "compressed_mixed",
        "mxfp4",
        "awq_fused",
        "gptq_experts",
        "nf4_straddling",
    ];
    check_identical_with(&one_of_each.map(quantized), |options| options);
}

#[test]
fn results_are_identical_in_the_same_ways_with_weights_rounded_at_load() {
    let dense_and_experts = ["ministral", "glm4_moe_lite"].map(tiny);
    for format in [Quantization::Int4, Quantization::Fp8] {
        check_identical_with(&dense_and_experts, |options| EngineOptions {
            quantize: Some(format),
            ..options
        });
    }
}
