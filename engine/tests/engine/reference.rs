//! Log-probabilities against transformers and peft, on each kernel set that this CPU can run.

use std::path::Path;

use loraloom_engine::{Adapter, Engine, EngineOptions, Logprobs, Request, read_json};
use serde::Deserialize;

use crate::support::{
    greedy, on_cpu, on_each_supported_kernel_set, run, run_together, subfolders, tiny,
};

#[derive(Deserialize)]
struct Expected {
    cases: Vec<Case>,
}

#[derive(Deserialize)]
struct Case {
    adapter: Option<String>,
    tokens: Vec<u32>,
    prompt_length: usize,
    logprobs: Vec<f32>,
    bf16_max_error: f32,
    bf16_mean_error: f32,
}

impl Case {
    fn adapter(&self, engine: &Engine, model: &Path) -> Option<Adapter> {
        let folder = model.join("adapters").join(self.adapter.as_ref()?);
        Some(engine.load_adapter(&folder).unwrap())
    }

    /// `found` are the case's last scores.
    fn check(&self, found: &[&Logprobs], label: &str) {
        let expected = &self.logprobs[self.logprobs.len() - found.len()..];
        let errors: Vec<f32> = (found.iter().zip(expected))
            .map(|(found, expected)| (found.logprob - expected).abs())
            .collect();
        let max = errors.iter().copied().fold(0.0, f32::max) / self.bf16_max_error;
        let mean = errors.iter().sum::<f32>() / errors.len() as f32 / self.bf16_mean_error;
        let line = format!(
            "{label}, {:?}: {max:.2} (max) and {mean:.2} (mean) times the bf16 error",
            self.adapter
        );
        println!("{line}");
        assert!(max <= 3.0 && mean <= 3.0, "{line}");
    }
}

pub(crate) fn check(model: &Path, options: &EngineOptions) {
    let Expected { cases } = read_json(model, "expected.json").unwrap().unwrap();
    let engine = Engine::load(model, options).unwrap();
    let requests: Vec<_> = cases
        .iter()
        .map(|case| Request {
            adapter: case.adapter(&engine, model),
            prompt_logprobs: Some(0),
            ..greedy(case.tokens.clone(), 0)
        })
        .collect();
    let label = format!("{:?} on {}", model.file_name(), engine.info().device);
    for (case, reply) in cases.iter().zip(run_together(&engine, requests)) {
        assert_eq!(reply.prompt.len(), case.logprobs.len());
        case.check(&reply.scores(), &label);
    }
    engine.shut_down();
}

#[test]
fn logprobs_are_within_three_times_the_bf16_error_of_transformers() {
    for options in on_each_supported_kernel_set() {
        subfolders(&tiny(""))
            .iter()
            .for_each(|model| check(model, &options));
    }
}

#[test]
fn longrope_switches_factors_where_generate_does_however_a_request_is_run() {
    let model = tiny("phi3_long");
    let Expected { cases } = read_json(&tiny(".."), "longrope.json").unwrap().unwrap();
    let requests = |engine: &Engine| {
        let both = cases
            .iter()
            .flat_map(|case| [(case, Some(0)), (case, None)]);
        Vec::from_iter(both.map(|(case, prompt_logprobs)| {
            let (prompt, reply) = case.tokens.split_at(case.prompt_length);
            let mut request = Request {
                adapter: case.adapter(engine, &model),
                logprobs: Some(0),
                prompt_logprobs,
                ..greedy(prompt.into(), reply.len())
            };
            request.sampling.logit_bias = vec![(reply[0], 100.0)];
            request
        }))
    };
    let engine = Engine::load(&model, &on_cpu()).unwrap();
    let alone = Vec::from_iter(
        requests(&engine)
            .into_iter()
            .map(|request| run(&engine, request)),
    );
    for (case, [scored, cached]) in cases.iter().zip(alone.as_chunks().0) {
        assert_eq!(scored.scores().len(), case.logprobs.len());
        let label = format!("a prompt of {}", case.prompt_length);
        case.check(&scored.scores(), &label);
        assert!(cached.tokens == scored.tokens, "{label}");
        assert!(cached.cached > 0 || case.adapter.is_some(), "{label}");
    }

    let together = |options: EngineOptions| {
        let engine = Engine::load(&model, &options).unwrap();
        assert!(
            run_together(&engine, requests(&engine)) == alone,
            "{options:?}"
        );
        engine.stats()
    };
    together(EngineOptions {
        max_num_batched_tokens: Some(7),
        ..on_cpu()
    });
    // Here a sequence that switches must queue for pages. The invariance tests preempt longer replies.
    together(EngineOptions {
        kv_memory: Some(160 * engine.info().kv_token_bytes),
        ..on_cpu()
    });
    let speculating = EngineOptions {
        speculate: true,
        max_num_seqs: 2,
        ..on_cpu()
    };
    assert!(together(speculating).accepted_tokens > 100);
}
