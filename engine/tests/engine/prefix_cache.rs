//! Requests that start alike share KV pages, within one tenant, one set of weights and one salt.

use loraloom_engine::{Engine, EngineOptions, Request, Share};

use crate::support::{greedy, load, on_cpu, on_each_supported_kernel_set, prompt, run, tiny};

fn on_adapter(engine: &Engine, model: &str, name: &str, tokens: Vec<u32>) -> Request {
    let adapter = engine.load_adapter(&tiny(model).join("adapters").join(name));
    Request {
        adapter: Some(adapter.unwrap()),
        logprobs: Some(3),
        ..greedy(tokens, 20)
    }
}

#[test]
fn a_hit_gives_the_same_bits_as_no_cache() {
    for options in on_each_supported_kernel_set() {
        for (model, adapter) in [
            ("llama", "all"),
            ("mistral", "all"),
            ("deepseek_v3", "lora"),
            ("gemma4", "lora"),
            ("gpt_oss", "lora"),
        ] {
            let off = EngineOptions {
                prefix_caching: false,
                ..options.clone()
            };
            let [cached, uncached] = [&options, &off].map(|options| {
                let engine = load(model, options);
                let first = on_adapter(&engine, model, adapter, prompt(1, 48));
                let reply = run(&engine, first.clone());
                let prompts = [
                    prompt(1, 48),
                    [prompt(1, 20), prompt(2, 30)].concat(),
                    [prompt(1, 48), reply.ids(), prompt(3, 5)].concat(),
                ];
                prompts.map(|prompt| {
                    run(
                        &engine,
                        Request {
                            prompt,
                            ..first.clone()
                        },
                    )
                })
            });
            // The last token's page is run again, for its logits.
            assert_eq!(cached.each_ref().map(|reply| reply.cached), [32, 16, 64]);
            assert_eq!(uncached.each_ref().map(|reply| reply.cached), [0; 3]);
            assert!(cached == uncached, "{model}");
        }
    }
}

#[test]
fn only_the_same_tenant_weights_and_salt_hit() {
    let engine = load("llama", &on_cpu());
    let request = |name: &str| {
        let request = on_adapter(&engine, "llama", name, prompt(1, 40));
        request.adapter.as_ref().unwrap().set_digest(name);
        request
    };
    let cached = |request| run(&engine, request).cached;
    assert_eq!((cached(request("all")), cached(request("all"))), (0, 32));

    let share = Share {
        tenant: 1,
        weight: 1,
    };
    let strangers = [
        request("qv"),
        on_adapter(&engine, "llama", "all", prompt(1, 40)),
        Request {
            adapter: None,
            ..request("all")
        },
        Request {
            share,
            ..request("all")
        },
        Request {
            cache_salt: "a".into(),
            ..request("all")
        },
        Request {
            prompt_logprobs: Some(0),
            ..request("all")
        },
    ];
    assert_eq!(strangers.map(cached), [0; 6]);
}
