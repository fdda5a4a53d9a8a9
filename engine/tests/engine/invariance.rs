//! A request's numbers do not depend on how it was run. Floats are compared for equality.

use std::path::{Path, PathBuf};

use loraloom_engine::{Engine, EngineOptions, Quantization, Request, Sampling};

use crate::support::{
    Reply, ever_preempts, greedy, load, on_each_supported_kernel_set, prompt, run, run_together,
    subfolders, tiny,
};

/// Sampled requests on the base model and on each adapter, twice over.
fn requests(engine: &Engine, model: &Path) -> Vec<Request> {
    let adapters = subfolders(&model.join("adapters"))
        .into_iter()
        .map(|folder| Some(engine.load_adapter(&folder).unwrap()));
    let adapters: Vec<_> = adapters.chain([None]).collect();
    let requests = (0..).zip(adapters.iter().chain(&adapters));
    let requests = requests.map(|(seed, adapter)| Request {
        adapter: adapter.clone(),
        sampling: Sampling {
            seed: Some(seed.into()),
            top_p: 0.9,
            repetition_penalty: 1.2,
            ..Sampling::default()
        },
        logprobs: Some(3),
        prompt_logprobs: (seed % 2 == 0).then_some(3),
        ..greedy(prompt(seed, 1 + seed * 13 % 50), 45)
    });
    requests.collect()
}

#[test]
fn results_are_identical_alone_batched_chunked_and_preempted() {
    check_identical(&subfolders(&tiny("")), None);
}

#[test]
fn int8_results_are_identical_in_the_same_ways() {
    // Between them they have biases, a tied head, and adapters that change the embedding.
    check_identical(
        &["llama", "phi", "gemma2"].map(tiny),
        Some(Quantization::Int8),
    );
}

fn check_identical(models: &[PathBuf], quantize: Option<Quantization>) {
    check_identical_with(models, |options| EngineOptions {
        quantize,
        ..options
    });
}

pub(crate) fn check_identical_with(
    models: &[PathBuf],
    adjust: impl Fn(EngineOptions) -> EngineOptions,
) {
    for options in on_each_supported_kernel_set() {
        for model in models {
            let options = EngineOptions {
                max_model_len: Some(96),
                ..adjust(options.clone())
            };
            let engine = Engine::load(model, &options).unwrap();
            let alone: Vec<Reply> = requests(&engine, model)
                .into_iter()
                .map(|request| run(&engine, request))
                .collect();
            let compare = |how: &str, options: EngineOptions| {
                let engine = Engine::load(model, &options).unwrap();
                let together = run_together(&engine, requests(&engine, model));
                assert!(
                    together == alone,
                    "{how}: {model:?} on {}",
                    engine.info().device
                );
                engine.stats()
            };
            compare("in one batch", options.clone());
            compare(
                "in chunks of 7 on 3 threads",
                EngineOptions {
                    max_num_batched_tokens: Some(7),
                    threads: Some(3),
                    ..options.clone()
                },
            );
            let info = engine.info();
            let in_small_pools = || {
                let [smaller, larger] = [96, 112].map(|tokens| {
                    let small_pool = EngineOptions {
                        kv_memory: Some(tokens * info.kv_token_bytes + 3 * info.state_bytes),
                        ..options.clone()
                    };
                    compare("with preemption", small_pool)
                });
                std::cmp::max_by_key(smaller, larger, |stats| stats.preemptions)
            };
            if info.state_bytes > 0 {
                // Replies this short fit the room that is kept for a snapshot, so hybrids.rs has
                // longer ones.
                in_small_pools();
            } else {
                // A request that runs alone is never preempted, and neighbours in the queue have
                // different adapters. So this also shows that adapters shared steps.
                assert!(ever_preempts(in_small_pools), "{model:?}");
            }
        }
    }
}

#[test]
fn decoding_a_token_scores_it_exactly_as_reading_it_does() {
    for options in on_each_supported_kernel_set() {
        for model in ["llama", "mistral", "phi"] {
            let engine = load(model, &options);
            let adapter = Some(
                engine
                    .load_adapter(&tiny(model).join("adapters/all"))
                    .unwrap(),
            );
            let request = Request {
                adapter,
                logprobs: Some(2),
                prompt_logprobs: Some(2),
                ..greedy(prompt(1, 9), 300)
            };
            let decoded = run(&engine, request.clone());
            let read = run(
                &engine,
                Request {
                    prompt: [request.prompt.clone(), decoded.ids()].concat(),
                    max_tokens: 0,
                    ..request
                },
            );
            assert!(
                read.scores() == decoded.scores(),
                "{model} on {}",
                engine.info().device
            );
        }
    }
}
