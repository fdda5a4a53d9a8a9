//! Drafts change how many tokens a step gives, and nothing else. Floats are compared for equality.

use loraloom_engine::{Engine, EngineOptions, Finish, Request, Sampling};

use crate::support::{
    Reply, ever_preempts, greedy, load, on_cpu, on_each_supported_kernel_set, prompt, run,
    run_together, tiny,
};

const CONTEXT: usize = 112;

fn speculating(options: &EngineOptions) -> EngineOptions {
    EngineOptions {
        speculate: true,
        ..options.clone()
    }
}

/// Random weights copy nothing, so these replies are held to three tokens: many drafts are
/// accepted, and many rejected.
pub(crate) fn repetitive(seed: u32, max_tokens: usize) -> Request {
    Request {
        sampling: Sampling {
            seed: Some(seed.into()),
            logit_bias: vec![(10, 100.0), (11, 97.0), (12, 95.0)],
            ..Sampling::default()
        },
        logprobs: Some(2),
        ..greedy(prompt(seed, 1 + seed * 13 % 40), max_tokens)
    }
}

/// Each way of sampling and of ending, on the base model and on an adapter.
fn requests(engine: &Engine, model: &str) -> Vec<Request> {
    let adapter = engine.load_adapter(&tiny(model).join("adapters/all"));
    let adapters = [None, Some(adapter.unwrap())];
    let variations: [fn(&mut Request); 8] = [
        |_| {},
        |request| request.sampling.temperature = 0.0,
        |request| request.sampling.top_p = 0.97,
        |request| request.sampling.repetition_penalty = 1.02,
        |request| request.sampling.frequency_penalty = 0.1,
        |request| request.prompt_logprobs = Some(1),
        |request| request.max_tokens = 2 * CONTEXT,
        |request| {
            // The prompt makes the end token a draft, too.
            request.prompt.extend([10, 10, 10, 11, 10, 10, 10, 11]);
            (request.end_tokens, request.min_tokens) = (vec![11], 21);
        },
    ];
    let each = adapters.iter().flat_map(|a| variations.map(|v| (a, v)));
    let requests = (0..).zip(each).map(|(seed, (adapter, vary))| {
        let mut request = repetitive(seed, 50 + seed as usize);
        request.adapter = adapter.clone();
        vary(&mut request);
        request
    });
    requests.collect()
}

#[test]
fn replies_are_identical_alone_batched_chunked_and_preempted() {
    // Mistral has a sliding window.
    for (options, model) in on_each_supported_kernel_set()
        .into_iter()
        .zip(["mistral", "llama"].iter().cycle())
    {
        let options = EngineOptions {
            max_model_len: Some(CONTEXT),
            threads: Some(1),
            ..options
        };
        let plain = load(model, &options);
        let expected = run_together(&plain, requests(&plain, model));
        assert_eq!(plain.stats().drafted_tokens, 0);
        let ends_at_its_token =
            |reply: &Reply| reply.tokens.last().unwrap().finish == Some(Finish::EndToken);
        assert!(expected.iter().any(ends_at_its_token));

        let compare = |max_num_seqs, max_num_batched_tokens, kv_tokens: usize| {
            let options = EngineOptions {
                max_num_seqs,
                max_num_batched_tokens,
                kv_memory: Some(kv_tokens * plain.info().kv_token_bytes),
                ..speculating(&options)
            };
            let engine = load(model, &options);
            let replies = run_together(&engine, requests(&engine, model));
            assert!(replies == expected, "{model} with {options:?}");
            let stats = engine.stats();
            let rejected = stats.drafted_tokens - stats.accepted_tokens;
            assert!(stats.accepted_tokens > 20 && rejected > 20, "{stats:?}");
            assert_eq!(stats.free_kv_pages, stats.kv_pages);
            stats
        };
        compare(1, None, 1024);
        compare(3, Some(7), 1024);
        assert!(ever_preempts(|| compare(4, None, CONTEXT)));
    }
}

#[test]
fn the_prefix_cache_holds_no_rejected_draft() {
    let [plain, drafted] = [on_cpu(), speculating(&on_cpu())].map(|options| {
        let engine = load("llama", &options);
        Vec::from_iter((0..6).map(|seed| {
            let first = repetitive(seed, 70 + seed as usize);
            let prompt = [first.prompt.clone(), run(&engine, first.clone()).ids()].concat();
            let whole_pages = (prompt.len() - 1) / 16 * 16;
            let second = run(&engine, Request { prompt, ..first });
            assert_eq!(second.cached, whole_pages);
            second
        }))
    });
    assert!(plain == drafted);
}

#[test]
fn a_slow_reader_loses_no_drafted_token() {
    let options = EngineOptions {
        max_num_seqs: 1,
        ..on_cpu()
    };
    let engine = load("llama", &speculating(&options));
    let mut request = repetitive(0, 700);
    request.sampling.logit_bias.truncate(1);
    let unread = engine.submit(request.clone()).unwrap();
    let prompt_reader = run(&engine, request);
    assert_eq!(prompt_reader.tokens.len(), 700);
    assert!(Reply::read(unread) == prompt_reader);
    assert!(engine.stats().accepted_tokens > 1000);
}

#[test]
fn a_reply_that_cannot_be_predicted_soon_gets_no_drafts() {
    let engine = load("llama", &speculating(&on_cpu()));
    let mut request = repetitive(0, 900);
    // Every pair of these 24 tokens soon recurs, and says little about the next.
    request.sampling.logit_bias = (10..34).map(|token| (token, 100.0)).collect();
    request.sampling.temperature = 2.0;
    assert_eq!(run(&engine, request).tokens.len(), 900);
    let drafted = engine.stats().drafted_tokens;
    assert!((1..250).contains(&drafted), "{drafted}");
}
