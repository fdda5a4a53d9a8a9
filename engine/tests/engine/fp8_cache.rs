//! The FP8 KV cache, on whole models.

use loraloom_engine::{CpuKernels, Engine, EngineOptions, KvDtype, Request};

use crate::invariance::check_identical_with;
use crate::support::{Reply, greedy, load, on_cpu, prompt, run, subfolders, tiny};

/// Dense; windowed with shared KV; with sinks; latent; and a hybrid.
const MODELS: [&str; 5] = ["llama", "gemma4", "gpt_oss", "deepseek_v3", "qwen3_5"];

fn in_fp8(options: EngineOptions) -> EngineOptions {
    EngineOptions {
        kv_cache_dtype: KvDtype::Fp8,
        ..options
    }
}

fn on_adapter(engine: &Engine, model: &str, prompt: Vec<u32>, max_tokens: usize) -> Request {
    let adapter = engine.load_adapter(&subfolders(&tiny(model).join("adapters"))[0]);
    Request {
        adapter: Some(adapter.unwrap()),
        logprobs: Some(2),
        ..greedy(prompt, max_tokens)
    }
}

#[test]
fn results_are_identical_alone_batched_chunked_and_preempted() {
    check_identical_with(&MODELS.map(tiny), in_fp8);
}

#[test]
fn a_prefix_hit_and_a_copied_page_change_no_bit() {
    for model in MODELS {
        let engine = load(model, &in_fp8(on_cpu()));
        let request = on_adapter(&engine, model, prompt(1, 41), 20);
        let first = run(&engine, request.clone());
        assert_eq!(first.cached, 0);
        let again = run(&engine, request.clone());
        assert!(again.cached == 32 && again == first, "{model}");
        for choice in engine.submit_choices(request, 3).unwrap() {
            assert!(Reply::read(choice) == first, "{model}");
        }
    }
}

/// The tiny models attend sharply, so rounding moves their scores far more than a real model's. Each
/// figure is the mean shift in transformers, in f32, when the same keys, values or latents pass
/// through torch's float8_e4m3fn with the same scales.
#[test]
fn scores_move_from_a_16_bit_cache_only_as_far_as_in_transformers() {
    let portable = EngineOptions {
        cpu_kernels: Some(CpuKernels::Portable),
        ..on_cpu()
    };
    for (model, expected) in [
        ("llama", 0.115),
        ("gemma4", 0.148),
        ("gpt_oss", 0.116),
        ("deepseek_v3", 0.389),
        ("qwen3_5", 0.0096),
    ] {
        let [exact, rounded] = [portable.clone(), in_fp8(portable.clone())].map(|options| {
            let engine = load(model, &options);
            let request = Request {
                prompt_logprobs: Some(0),
                ..on_adapter(&engine, model, prompt(2, 90), 0)
            };
            Vec::from_iter(run(&engine, request).prompt.iter().map(|it| it.logprob))
        });
        let shifts = exact.iter().zip(&rounded).map(|(a, b)| (a - b).abs());
        let shift = shifts.sum::<f32>() / exact.len() as f32;
        assert!((shift / expected - 1.0).abs() < 0.1, "{model}: {shift}");
    }
}

#[test]
fn a_pool_holds_nearly_twice_the_tokens() {
    let options = EngineOptions {
        kv_memory: Some(4 << 20),
        ..on_cpu()
    };
    let [wide, narrow] = [options.clone(), in_fp8(options)].map(|it| load("llama", &it));
    let (wide, narrow) = (wide.info(), narrow.info());
    // At a head size of 64, a key takes 66 bytes in place of 128.
    assert_eq!(narrow.kv_token_bytes * 128, wide.kv_token_bytes * 66);
    assert!(narrow.kv_tokens * 100 >= wide.kv_tokens * 193);
    assert!(narrow.device.ends_with("FP8 KV cache") && !wide.device.contains("FP8"));
}

#[test]
fn formats_are_named_as_in_vllm() {
    let parsed = ["auto", "fp8", "fp8_e4m3"].map(|name| name.parse().unwrap());
    assert_eq!([KvDtype::Auto, KvDtype::Fp8, KvDtype::Fp8], parsed);
    let refusal = "fp8_e5m2".parse::<KvDtype>().unwrap_err();
    assert!(refusal.contains("`fp8_e5m2`") && refusal.contains("use fp8"));
}
