//! Assertions about an adapter: that it is refused, or computes what another does.

use super::*;

#[track_caller]
pub(super) fn assert_refused(engine: &Engine, folder: &TempDir, parts: &[&str]) {
    let refusal = engine.load_adapter(folder.path()).expect_err(parts[0]);
    let text = refusal.to_string();
    assert!(
        parts.iter().all(|part| text.contains(part)),
        "{parts:?}: {text}"
    );
    assert!(
        !refusal.is_servers_fault() && text.len() < 900 && !text.contains('\n'),
        "{text}"
    );
    assert!(!text.contains(folder.path().to_str().unwrap()), "{text}");
}

#[track_caller]
pub(super) fn assert_same(engine: &Engine, original: &Files, changed: &Files) {
    let [original, changed] = [original, changed].map(|files| files.load(engine).unwrap());
    assert_eq!(changed.warnings(), [""; 0]);
    assert!(scores(engine, changed) == scores(engine, original));
}

/// For two adapters whose sums are rounded in different places.
#[track_caller]
pub(super) fn assert_close(engine: &Engine, original: &Files, changed: &Files) {
    let expected = logprobs(engine, Some(original.load(engine).unwrap()));
    assert_logprobs_close(engine, &expected, changed.load(engine).unwrap());
}

/// `model` with the adapter `files` must compute what it does alone with these `weights`.
#[track_caller]
pub(super) fn assert_equals_weights(model: &str, files: &Files, weights: BTreeMap<String, Tensor>) {
    let config = read_json(&tiny(model), "config.json").unwrap().unwrap();
    let folder = Files {
        config,
        tensors: weights,
    }
    .save();
    for (from, to) in [(CONFIG, "config.json"), (WEIGHTS, "model.safetensors")] {
        std::fs::rename(folder.path().join(from), folder.path().join(to)).unwrap();
    }
    let expected = logprobs(&Engine::load(folder.path(), &on_cpu()).unwrap(), None);
    let engine = engine(model);
    assert_logprobs_close(&engine, &expected, files.load(&engine).unwrap());
}

/// The error must be a small part of the adapter's effect. Medians are compared, because rounding
/// can make a router choose another expert for a token or two.
#[track_caller]
pub(super) fn assert_logprobs_close(engine: &Engine, expected: &[f32], adapter: Adapter) {
    let [error, effect] = [Some(adapter), None].map(|adapter| {
        let found = logprobs(engine, adapter);
        let mut errors = Vec::from_iter(found.iter().zip(expected).map(|(a, b)| (a - b).abs()));
        errors.sort_by(f32::total_cmp);
        errors[errors.len() / 2]
    });
    assert!(
        error < effect / 10.0,
        "an error of {error}, in an effect of {effect}"
    );
}

pub(super) fn logprobs(engine: &Engine, adapter: Option<Adapter>) -> Vec<f32> {
    let request = Request {
        adapter,
        prompt_logprobs: Some(0),
        ..greedy(prompt(3, 48), 0)
    };
    let scores = run(engine, request).prompt;
    scores.iter().map(|score| score.logprob).collect()
}
