//! How requests are admitted, paused and ended.

use std::time::Duration;

use loraloom_engine::{
    Engine, EngineOptions, Finish, Request, Sampling, Share, Stats, SubmitError,
};

use crate::support::{Reply, greedy, load, on_cpu, prompt, run};

fn wait_until(engine: &Engine, holds: impl Fn(Stats) -> bool) {
    let reached = (0..60_000).any(|_| {
        std::thread::sleep(Duration::from_millis(1));
        holds(engine.stats())
    });
    assert!(reached, "stuck at {:?}", engine.stats());
}

#[test]
fn a_full_queue_refuses_and_a_dropped_stream_frees_its_work() {
    let engine = load(
        "llama",
        &EngineOptions {
            max_num_seqs: 2,
            max_queued: 1,
            ..on_cpu()
        },
    );
    // Unread, these cannot finish: they pause once their backlog is full.
    let submit = || engine.submit(greedy(prompt(0, 20), 1000));
    let mut streams: Vec<_> = (0..3).map(|_| submit().unwrap()).collect();
    assert!(matches!(submit(), Err(SubmitError::QueueFull { limit: 3 })));
    let other_tenant = Request {
        share: Share {
            tenant: 7,
            weight: 1,
        },
        ..greedy(prompt(0, 20), 2)
    };
    assert_eq!(run(&engine, other_tenant).tokens.len(), 2);
    streams[0].blocking_next().unwrap();
    drop(streams);
    wait_until(&engine, |stats| {
        stats.requests == 0 && stats.free_kv_pages == stats.kv_pages
    });
    assert!(submit().is_ok());
}

#[test]
fn a_slow_reader_gives_up_its_batch_slot_and_loses_nothing() {
    let engine = load(
        "llama",
        &EngineOptions {
            max_num_seqs: 1,
            ..on_cpu()
        },
    );
    let request = Request {
        logprobs: Some(1),
        ..greedy(prompt(0, 5), 700)
    };
    let unread = engine.submit(request.clone()).unwrap();
    let prompt_reader = run(&engine, request);
    assert_eq!(
        (prompt_reader.tokens.len(), engine.stats().requests),
        (700, 1)
    );
    assert!(Reply::read(unread) == prompt_reader);
}

#[test]
fn output_is_cut_to_the_context_and_a_longer_prompt_is_refused() {
    let engine = load(
        "llama",
        &EngineOptions {
            max_model_len: Some(32),
            ..on_cpu()
        },
    );
    let finishes: Vec<_> = run(&engine, greedy(prompt(0, 30), 10))
        .tokens
        .iter()
        .map(|token| token.finish)
        .collect();
    assert_eq!(finishes, [None, Some(Finish::Length)]);
    let refusal = engine
        .submit(greedy(prompt(0, 32), 1))
        .unwrap_err()
        .to_string();
    assert!(
        refusal.contains("maximum context length is 32"),
        "{refusal}"
    );
    let scored = run(
        &engine,
        Request {
            prompt_logprobs: Some(0),
            ..greedy(prompt(0, 32), 0)
        },
    );
    assert_eq!((scored.prompt.len(), scored.tokens.len()), (31, 0));
}

#[test]
fn an_end_token_wins_over_length_and_waits_for_min_tokens() {
    let engine = load("llama", &on_cpu());
    let mut request = Request {
        end_tokens: vec![7, 7, 3],
        min_tokens: 4,
        ..greedy(prompt(0, 5), 5)
    };
    request.sampling.logit_bias = vec![(7, 100.0)];
    let reply = run(&engine, request);
    assert!(!reply.ids()[..4].contains(&7));
    assert_eq!(
        (reply.tokens[4].id, reply.tokens[4].finish),
        (7, Some(Finish::EndToken))
    );
}

#[test]
fn extreme_values_are_served_with_speculation() {
    let options = EngineOptions {
        speculate: true,
        max_model_len: Some(80),
        max_queued: usize::MAX,
        ..on_cpu()
    };
    let engine = load("phi3_long", &options);
    for (temperature, repetition_penalty, weight) in [
        (0.0, f32::MAX, 0),
        (f32::MIN_POSITIVE, f32::MIN_POSITIVE, u32::MAX),
        (2.0, 1.0, 1),
    ] {
        let request = Request {
            share: Share {
                tenant: u64::MAX,
                weight,
            },
            min_tokens: usize::MAX,
            end_tokens: vec![8],
            sampling: Sampling {
                temperature,
                repetition_penalty,
                top_k: usize::MAX,
                top_p: f32::MIN_POSITIVE,
                typical_p: f32::MIN_POSITIVE,
                seed: Some(u64::MAX),
                ..Sampling::default()
            },
            ..greedy([7, 9].repeat(10), usize::MAX)
        };
        assert_eq!(run(&engine, request).tokens.len(), 60);
    }
    assert!(engine.stats().drafted_tokens > 0);
}
