//! Recurrent state on real models. Floats are compared for equality.

use loraloom_engine::{Engine, EngineOptions, Request, StartError};

use crate::speculation::repetitive;
use crate::support::{
    ever_preempts, greedy, load, on_cpu, on_each_supported_kernel_set, prompt, run, run_together,
    tiny,
};

const HYBRIDS: [&str; 3] = ["qwen3_5", "qwen3_5_moe", "nemotron_h"];

fn on_each_hybrid_and_kernel_set(check: impl Fn(&str, EngineOptions)) {
    for mut options in on_each_supported_kernel_set() {
        options.threads = Some(1);
        for model in HYBRIDS {
            check(model, options.clone());
        }
    }
}

/// An engine that never uses a snapshot.
fn plain(model: &str, options: &EngineOptions) -> Engine {
    let options = EngineOptions {
        prefix_caching: false,
        ..options.clone()
    };
    load(model, &options)
}

fn on_adapter(engine: &Engine, model: &str, request: Request) -> Request {
    let adapter = engine.load_adapter(&tiny(model).join("adapters/lora"));
    Request {
        adapter: Some(adapter.unwrap()),
        ..request
    }
}

#[test]
fn a_snapshot_gives_the_same_bits_as_no_cache() {
    on_each_hybrid_and_kernel_set(|model, options| {
        let drafting = EngineOptions {
            speculate: true,
            ..options.clone()
        };
        let engines = [
            plain(model, &options),
            load(model, &options),
            load(model, &drafting),
        ];
        let [expected, found @ ..] = engines.map(|engine| {
            let first = Request {
                prompt: prompt(1, 60),
                ..on_adapter(&engine, model, repetitive(0, 45))
            };
            let reply = run(&engine, first.clone());
            let prompts = [
                prompt(1, 60),
                [prompt(1, 60), reply.ids(), prompt(2, 5)].concat(),
                // The first shows where a shared start ends, and the second goes on from there.
                [prompt(1, 35), prompt(3, 30)].concat(),
                [prompt(1, 35), prompt(4, 30)].concat(),
            ];
            prompts.map(|prompt| {
                let mut request = first.clone();
                (request.prompt, request.max_tokens) = (prompt, 3);
                run(&engine, request)
            })
        });
        for replies in found {
            assert_eq!(replies.each_ref().map(|it| it.cached), [48, 96, 0, 32]);
            assert!(replies == expected, "{model}");
        }
    });
}

#[test]
fn preemption_and_drafts_change_no_bit() {
    on_each_hybrid_and_kernel_set(|model, options| {
        let roomy = plain(model, &options);
        let (state, token) = (roomy.info().state_bytes, roomy.info().kv_token_bytes);
        // The pool starts two sequences with a state to spare, and they grow by more than that.
        let max_tokens = state / token / 2 + 48;
        let kv_memory = Some(3 * state + 80 * token);
        let requests = |engine: &Engine| {
            let [a, b] = [0, 1].map(|seed| repetitive(seed, max_tokens));
            [on_adapter(engine, model, a), b]
        };
        let expected = requests(&roomy).map(|request| run(&roomy, request));
        let compare = |kv_memory, speculate| {
            let options = EngineOptions {
                kv_memory,
                speculate,
                ..options.clone()
            };
            let engine = load(model, &options);
            let replies = run_together(&engine, requests(&engine));
            assert!(replies == expected, "{model} with {options:?}");
            let stats = engine.stats();
            assert_eq!(stats.free_kv_pages, stats.kv_pages);
            stats
        };
        assert!(ever_preempts(|| compare(kv_memory, false)), "{model}");
        assert!(compare(kv_memory, true).drafted_tokens > 0, "{model}");
        let stats = compare(None, true);
        let rejected = stats.drafted_tokens - stats.accepted_tokens;
        assert!(stats.accepted_tokens > 20 && rejected > 5, "{stats:?}");
    });
}

#[test]
fn a_pool_holds_one_state_and_then_tokens_of_the_attention_layers_alone() {
    let roomy = load("qwen3_5", &on_cpu());
    let (state, token) = (roomy.info().state_bytes, roomy.info().kv_token_bytes);
    // One of its four layers has attention, with one KV head of 48.
    assert_eq!(token, 4 * 48);
    let with_pool = |bytes| EngineOptions {
        kv_memory: Some(bytes),
        ..on_cpu()
    };
    for context in [32, 512] {
        let engine = load("qwen3_5", &with_pool(state + context * token));
        assert_eq!(engine.info().max_model_len, context);
        let request = greedy(prompt(1, context as u32 - 20), 20);
        assert!(run(&engine, request.clone()) == run(&roomy, request));
    }
    let Err(StartError::KvPoolTooSmall { needed, .. }) =
        Engine::load(&tiny("qwen3_5"), &with_pool(state))
    else {
        panic!("it must be refused");
    };
    assert_eq!(needed.as_u64() as usize, state + 16 * token);
}
