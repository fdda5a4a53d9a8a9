//! Sliding windows and a request's choices, on real models. Floats are compared for equality.

use loraloom_engine::{Engine, EngineOptions, Request, Sampling, StartError};

use crate::support::{Reply, greedy, load, on_cpu, prompt, run, subfolders, tiny};

const STEP_ROWS: usize = 8;

/// A pool as large as `tokens` tokens in every attention layer, and one recurrent state.
fn with_pool(model: &str, tokens: usize) -> EngineOptions {
    let info = load(model, &on_cpu()).info().clone();
    EngineOptions {
        kv_memory: Some(tokens * info.kv_token_bytes + info.state_bytes),
        max_num_batched_tokens: Some(STEP_ROWS),
        ..on_cpu()
    }
}

fn sampled(engine: &Engine, model: &str, prompt_len: u32, max_tokens: usize) -> Request {
    let adapter = engine.load_adapter(&subfolders(&tiny(model).join("adapters"))[0]);
    Request {
        adapter: Some(adapter.unwrap()),
        sampling: Sampling {
            seed: Some(5),
            ..Sampling::default()
        },
        logprobs: Some(2),
        ..greedy(prompt(1, prompt_len), max_tokens)
    }
}

#[test]
fn a_model_runs_far_past_a_pool_that_holds_its_window_and_a_step() {
    // Each window and a step take 3 pages. Mistral has no other layers. Of Gemma 3's three layers
    // one is full, and of Gemma 2's two.
    for (model, pool_tokens, context) in [
        ("mistral", 48, 1024),
        ("gemma3", 160, 384),
        ("gemma2", 208, 368),
    ] {
        let (small, large) = (
            load(model, &with_pool(model, pool_tokens)),
            load(model, &on_cpu()),
        );
        assert_eq!(
            [small.info().max_model_len, small.info().kv_tokens],
            [context; 2]
        );
        let [found, expected] = [&small, &large].map(|engine| {
            let request = sampled(engine, model, 150, 218);
            run(
                engine,
                Request {
                    prompt_logprobs: Some(1),
                    ..request
                },
            )
        });
        assert!(found == expected && found.tokens.len() == 218, "{model}");
        assert_eq!(small.stats().preemptions, 0);
    }
}

#[test]
fn a_pool_below_the_window_and_a_step_still_bounds_the_context() {
    let options = with_pool("mistral", 32);
    assert_eq!(load("mistral", &options).info().max_model_len, 32);
    let too_long = EngineOptions {
        max_model_len: Some(500),
        ..options.clone()
    };
    let Err(StartError::KvPoolTooSmall { needed, .. }) = Engine::load(&tiny("mistral"), &too_long)
    else {
        panic!("it must be refused");
    };
    assert_eq!(needed.as_u64() as usize, options.kv_memory.unwrap() / 2 * 3);
}

#[test]
fn choices_are_what_separate_requests_with_consecutive_seeds_give() {
    for (model, prompt_len) in [
        ("llama", 37),
        ("llama", 32),
        ("gemma3", 59),
        ("phi3_long", 60),
        ("deepseek_v3", 37),
        ("gemma4", 37),
        ("qwen3_5", 37),
        ("nemotron_h", 33),
    ] {
        let alone = load(model, &on_cpu());
        let request = |engine: &Engine| Request {
            prompt_logprobs: Some(1),
            ..sampled(engine, model, prompt_len, 25)
        };
        let expected = Vec::from_iter((5..9).map(|seed| {
            let mut request = request(&alone);
            request.sampling.seed = Some(seed);
            run(&alone, request)
        }));
        assert!(expected[0] != expected[1]);
        let engines = [
            on_cpu(),
            EngineOptions {
                prefix_caching: false,
                max_num_seqs: 2,
                ..on_cpu()
            },
            with_pool(model, 128),
        ];
        for engine in &engines.map(|options| load(model, &options)) {
            let choices = engine.submit_choices(request(engine), 4).unwrap();
            assert!(
                Vec::from_iter(choices.into_iter().map(Reply::read)) == expected,
                "{model}"
            );
        }
    }
}
