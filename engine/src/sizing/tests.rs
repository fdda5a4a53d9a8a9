//! Real models' sizes on a small card.

use loraloom_kernels::{Cuda, Dtype};
use serde_json::{Value, json};

use super::*;
use crate::Quantization;
use crate::model::{ModelConfig, footprint};

/// A model of Llama-3-8B's size, with these `changes`.
fn model(changes: Value) -> ModelConfig {
    let config = json!({
        "model_type": "llama", "vocab_size": 128_256, "hidden_size": 4096,
        "intermediate_size": 14_336, "num_hidden_layers": 32, "num_attention_heads": 32,
        "num_key_value_heads": 8, "max_position_embeddings": 131_072,
    });
    let fields = [config, changes].map(|fields| fields.as_object().unwrap().clone());
    ModelConfig::parse(fields.into_iter().flatten().collect()).unwrap()
}

fn on_t4(changes: Value, quantize: Option<Quantization>) -> Result<Budget, StartError> {
    let model = model(changes);
    let layout = Layout::new(&model);
    let sizing = Sizing {
        layout: &layout,
        weights: &footprint(&model, &layout, quantize),
        model_context: model.context,
        device: Cuda::capabilities_with(Dtype::F16),
        // Error correction and the driver take the rest of its 16 GB.
        memory: Some(DeviceMemory {
            free: 14_700 << 20,
            total: 14_900 << 20,
            is_unified: false,
        }),
        options: &EngineOptions::default(),
    };
    sizing.budget(0)
}

#[test]
fn llama_3_8b_fits_a_t4_only_in_int8() {
    let refusal = on_t4(json!({}), None).err().unwrap();
    assert!(
        refusal.to_string().contains("15.0 GiB for weights"),
        "{refusal}"
    );
    assert!(matches!(
        refusal,
        StartError::GpuMemory(GpuShortfall {
            is_quantized: false,
            ..
        })
    ));

    let budget = on_t4(json!({}), Some(Quantization::Int8)).unwrap();
    assert_eq!(budget.limits.context / 1000, 30);
    // A rank-16 adapter on every projection takes 80 MiB.
    assert_eq!(budget.pools.adapter_bytes.unwrap() / (80 << 20), 15);
}

#[test]
fn a_hybrid_takes_a_state_for_each_sequence_and_keys_only_for_its_attention_layers() {
    // Qwen3.5-9B's layers: 8 of the 32 have attention.
    let hybrid = json!({
        "model_type": "qwen3_5_text", "num_attention_heads": 16, "num_key_value_heads": 4,
        "head_dim": 256, "linear_num_key_heads": 16, "linear_num_value_heads": 32,
        "linear_key_head_dim": 128, "linear_value_head_dim": 128, "linear_conv_kernel_dim": 4,
        "full_attention_interval": 4,
    });
    let cache = Layout::new(&model(hybrid.clone())).cache;
    assert_eq!(cache.token_bytes(), 4 * 8 * 4 * 256);
    let floats = 24 * (32 * 128 * 128 + 3 * 8192);
    assert!((4 * floats..4 * floats * 103 / 100).contains(&cache.state_bytes()));

    let budget = on_t4(hybrid, Some(Quantization::Int8)).unwrap();
    let (context, rows) = (budget.limits.context, budget.limits.rows);
    let pages = context.div_ceil(PAGE_TOKENS) + budget.limits.state_pages;
    assert_eq!(
        [cache.peak_pages(context, rows), budget.kv_pages],
        [pages; 2]
    );
}

#[test]
fn layers_with_a_window_leave_their_pages_to_a_longer_context() {
    let context = |full_layers| {
        let changes = json!({
            "model_type": "qwen2", "use_sliding_window": true, "sliding_window": 4096,
            "max_window_layers": full_layers,
        });
        on_t4(changes, Some(Quantization::Int8))
            .unwrap()
            .limits
            .context
            / 1000
    };
    // A windowed layer takes 4,096 tokens and a step of 2,304.
    assert_eq!([32, 16, 0].map(context), [30, 53, 131]);
}
