//! Real models' sizes on real cards, and the remedies where they do not fit.

use loraloom_kernels::{Cuda, PAGE_TOKENS};
use serde_json::{Value, json};

use super::budget::shared_budgets;
use super::*;
use crate::model::ModelConfig;
use crate::{Change, KvDtype, Quantization, Remedy};
use Change::{
    GpuAdapterMemory, GpuMemoryUtilization, KvCacheDtype, KvMemory, MaxModelLen,
    MaxNumBatchedTokens, MaxNumSeqs, Quantize, TensorParallelSize,
};
use Quantization::{Fp8, Int4, Int8};

/// Error correction and the driver take the rest of its 16 GB.
const T4: DeviceMemory = DeviceMemory {
    free: 14_700 << 20,
    total: 14_900 << 20,
    is_unified: false,
};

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

fn llama_8b() -> ModelConfig {
    model(json!({}))
}

fn llama_70b() -> ModelConfig {
    model(json!({
        "hidden_size": 8192, "intermediate_size": 28_672, "num_hidden_layers": 80,
        "num_attention_heads": 64,
    }))
}

fn options(changes: &[Change]) -> EngineOptions {
    EngineOptions::default().with(changes)
}

fn cards(cards: Vec<DeviceMemory>) -> Hardware {
    Hardware::new(Cuda::capabilities_with(Dtype::F16), cards)
}

fn unread<'a>(config: &'a ModelConfig, options: &EngineOptions) -> Model<'a> {
    Model {
        config,
        tensors: None,
        quantize: options.quantize,
    }
}

fn budget_on(
    hardware: Hardware,
    config: &ModelConfig,
    changes: &[Change],
) -> Result<Budget, StartError> {
    let options = options(changes);
    Sizing::on(hardware, unread(config, &options), &options)?.budget(&[])
}

/// With a T4 for each shard.
fn on_t4(config: &ModelConfig, changes: &[Change]) -> Result<Budget, StartError> {
    let count = options(changes).tensor_parallel_size;
    budget_on(cards(vec![T4; count]), config, changes)
}

fn remedies(result: Result<Budget, StartError>) -> Vec<Remedy> {
    let mut refusal = result.err().unwrap();
    refusal.remedies_mut().unwrap().take().unwrap()
}

/// The remedies for `config` on T4s, each of which is seen to work.
fn proven_remedies(config: &ModelConfig, given: &[Change]) -> Vec<Vec<Change>> {
    let remedies = remedies(on_t4(config, given));
    for Remedy { changes, context } in &remedies {
        let budget = on_t4(config, &[given, changes].concat());
        assert_eq!(budget.unwrap().limits.context, *context, "{changes:?}");
    }
    remedies.into_iter().map(|it| it.changes).collect()
}

#[test]
fn llama_3_8b_fits_a_t4_only_quantised() {
    let refusal = on_t4(&llama_8b(), &[]).err().unwrap().to_string();
    assert!(refusal.contains("15.0 GiB for weights"), "{refusal}");
    let expected = [
        Quantize(Int8),
        Quantize(Fp8),
        Quantize(Int4),
        TensorParallelSize(2),
    ];
    assert_eq!(proven_remedies(&llama_8b(), &[]), expected.map(|it| [it]));

    let budget = on_t4(&llama_8b(), &[Quantize(Int8)]).unwrap();
    assert_eq!(budget.limits.context / 1000, 30);
    // A rank-16 adapter on every projection takes 80 MiB.
    assert_eq!(budget.adapter_bytes.unwrap() / (80 << 20), 15);
}

#[test]
fn a_large_model_is_told_the_fewest_cards_for_each_format() {
    let found = proven_remedies(&llama_70b(), &[]);
    assert_eq!(found[0], [Quantize(Int4), TensorParallelSize(4)]);
    assert!(found.iter().any(|changes| changes[0] == Quantize(Int8)));
    for changes in found {
        let [format, TensorParallelSize(count)] = changes[..] else {
            panic!("{changes:?}");
        };
        let fewer = on_t4(&llama_70b(), &[format, TensorParallelSize(count - 1)]);
        assert!(!fewer.is_ok_and(|budget| budget.limits.context >= 2048));
    }
}

#[test]
fn a_model_that_nothing_makes_fit_has_no_remedy() {
    let huge = model(json!({"hidden_size": 16_384, "intermediate_size": 262_144}));
    assert_eq!(remedies(on_t4(&huge, &[])), []);
}

#[test]
fn a_context_that_is_too_long_is_remedied_in_the_cache() {
    let found = proven_remedies(&llama_8b(), &[Quantize(Int8), MaxModelLen(32_768)]);
    for change in [
        MaxModelLen(27 << 10),
        KvCacheDtype(KvDtype::Fp8),
        KvMemory(Some(4 << 30)),
        GpuMemoryUtilization(0.95),
        Quantize(Int4),
        TensorParallelSize(2),
    ] {
        assert!(found.contains(&vec![change]), "{change:?}: {found:?}");
    }
    assert_eq!(found.len(), 6, "{found:?}");
}

#[test]
fn options_that_take_the_memory_are_named() {
    for (cause, remedy) in [
        (GpuMemoryUtilization(0.5), GpuMemoryUtilization(0.92)),
        (KvMemory(Some(8 << 30)), KvMemory(None)),
        (GpuAdapterMemory(Some(8 << 30)), GpuAdapterMemory(None)),
        (MaxNumSeqs(32_768), MaxNumSeqs(256)),
        (MaxNumBatchedTokens(Some(65_536)), MaxNumBatchedTokens(None)),
    ] {
        let found = proven_remedies(&llama_8b(), &[Quantize(Int8), cause]);
        assert_eq!(found[0], [remedy]);
    }
}

#[test]
fn the_fullest_card_sets_every_cards_pools() {
    let (config, two) = (llama_8b(), [TensorParallelSize(2)]);
    let pages = |free: [usize; 2]| {
        let both = free.map(|gib| DeviceMemory {
            free: gib << 30,
            ..T4
        });
        budget_on(cards(both.into()), &config, &two).map(|budget| budget.kv_pages)
    };
    assert!(pages([13, 10]).unwrap() < pages([13, 13]).unwrap() / 2);
    let refusal = pages([13, 7]).unwrap_err();
    assert!(
        matches!(refusal, StartError::GpuMemory { shortfall, .. } if shortfall.card == Some(1))
    );

    // What a card is seen to take counts too.
    let options = options(&two);
    let sizing = Sizing::on(cards(vec![T4; 2]), unread(&config, &options), &options).unwrap();
    let pages = |measured: &[usize]| sizing.budget(measured).unwrap().kv_pages;
    assert!(pages(&[0, 11 << 30]) < pages(&[]) / 2);
}

#[test]
fn shards_on_the_cpu_share_its_memory() {
    let host = |gib: usize| Hardware {
        memory: Memory::Host(gib << 30),
        ..cards(Vec::new())
    };
    let pages = |count| {
        let budget = budget_on(host(32), &llama_8b(), &[TensorParallelSize(count)]);
        budget.unwrap().kv_pages
    };
    assert_eq!(pages(2), pages(1));
    let found = remedies(budget_on(host(7), &llama_8b(), &[TensorParallelSize(2)]));
    assert!(
        found
            .into_iter()
            .map(|it| it.changes)
            .eq([[Quantize(Int4)]])
    );
}

#[test]
fn a_remedy_for_several_models_makes_room_for_them_all() {
    let (config, hardware) = (llama_8b(), cards(vec![T4]));
    let fit = |changes: &[Change]| {
        let options = options(changes);
        let models = [unread(&config, &options); 2];
        let shards = models.map(|model| model.shards(&options).unwrap());
        let search = Search {
            models: &models,
            hardware: &hardware,
            options: &options,
        };
        let budgets = shared_budgets(&shards, &hardware, &options);
        budgets.map_or_else(|it| Err(search.advise(it)), |mut it| Ok(it.remove(0)))
    };
    let found = remedies(fit(&[]));
    // int8 would do for either alone.
    let [Remedy { changes, context }] = &found[..] else {
        panic!("{found:?}");
    };
    assert_eq!(changes[0], Quantize(Int4));
    assert_eq!(fit(changes).unwrap().limits.context, *context);
}

#[test]
fn a_hybrid_takes_a_state_for_each_sequence_and_keys_only_for_its_attention_layers() {
    // Qwen3.5-9B's layers: 8 of the 32 have attention.
    let hybrid = model(json!({
        "model_type": "qwen3_5_text", "num_attention_heads": 16, "num_key_value_heads": 4,
        "head_dim": 256, "linear_num_key_heads": 16, "linear_num_value_heads": 32,
        "linear_key_head_dim": 128, "linear_value_head_dim": 128, "linear_conv_kernel_dim": 4,
        "full_attention_interval": 4,
    }));
    let cache = Layout::new(&hybrid).cache;
    assert_eq!(cache.token_bytes(), 4 * 8 * 4 * 256);
    let floats = 24 * (32 * 128 * 128 + 3 * 8192);
    assert!((4 * floats..4 * floats * 103 / 100).contains(&cache.state_bytes()));

    let budget = on_t4(&hybrid, &[Quantize(Int8)]).unwrap();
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
        let config = model(json!({
            "model_type": "qwen2", "use_sliding_window": true, "sliding_window": 4096,
            "max_window_layers": full_layers,
        }));
        on_t4(&config, &[Quantize(Int8)]).unwrap().limits.context / 1000
    };
    // A windowed layer takes 4,096 tokens and a step of 2,304.
    assert_eq!([32, 16, 0].map(context), [30, 53, 131]);
}
