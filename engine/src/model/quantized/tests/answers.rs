//! Checkpoints that must answer as another does, because they hold the same weights.

use serde_json::json;

use super::*;
use crate::{Device, Engine, EngineOptions, Request, TokenEvent};

const EMBEDDING: &str = "model.embed_tokens";

/// The likeliest tokens after a prompt, and their log-probabilities.
fn answer(files: &Files, adapter: Option<&Path>) -> Vec<(u32, f32)> {
    let options = EngineOptions {
        device: Device::Cpu,
        threads: Some(1),
        ..EngineOptions::default()
    };
    let saved = files.save();
    let engine = Engine::load(saved.path(), &options).unwrap();
    let request = Request {
        adapter: adapter.map(|folder| engine.load_adapter(folder).unwrap()),
        prompt: (0..280).step_by(23).collect(),
        max_tokens: 1,
        logprobs: Some(5),
        ..Request::default()
    };
    let mut events = engine.submit(request).unwrap();
    loop {
        if let TokenEvent::Token(token) = events.blocking_next().unwrap() {
            return token.logprobs.unwrap().top;
        }
    }
}

/// gpt-oss with a module for each expert's matrix, and one within the router.
fn in_unsloths_layout(model: &str) -> Files {
    let (base, mut files) = (open(&folder(model)).unwrap(), Files::of(model));
    files.settings().take();
    files.tensors.retain(|name, _| !name.contains(".experts."));
    let renamed = |(name, tensor): (String, _)| (name.replace("router.", "router.linear."), tensor);
    files.tensors = files.tensors.into_iter().map(renamed).collect();
    for stack in &base.layout.stacks {
        for expert in 0..stack.shape.count {
            let slice = base.weights().stacked_slices(stack, expert).remove(0);
            let weight = base.tensors.floats(&slice).unwrap().to_f32();
            let bias = stack.bias(&*base.tensors, expert).unwrap().unwrap();
            for (end, tensor) in [
                ("weight", Tensor::from_f32(&slice.size(), &weight)),
                ("bias", Tensor::from_f32(&[bias.len()], &bias)),
            ] {
                (files.tensors).insert(format!("{}s.{expert}.{end}", slice.tensor), tensor);
            }
        }
    }
    files
}

#[test]
fn gpt_oss_in_unsloths_layout() {
    const MODEL: &str = "../tiny/gpt_oss";
    let (listed, fused) = (in_unsloths_layout(MODEL), Files::of(MODEL));
    assert_eq!(answer(&listed, None), answer(&fused, None));
    for name in ["experts", "saved_router"] {
        let adapter = folder(MODEL).join("adapters").join(name);
        assert_eq!(
            answer(&listed, Some(&adapter)),
            answer(&fused, Some(&adapter))
        );
    }
}

#[test]
fn gpt_oss_in_unsloths_layout_stays_in_nf4() {
    const EXPERTS: &str = "model.layers.0.mlp.experts.down_projs";
    let (mut nf4, mut floats) = (Files::of("nf4_nested"), in_unsloths_layout("mxfp4"));
    let (weight, mut packed) = (nf4.unpack(O_PROJ), floats.clone());
    *packed.settings() = nf4.settings().take();
    for expert in 0..4 {
        let unpacked = Tensor::from_f32(&[128, 128], &weight);
        (floats.tensors).insert(format!("{EXPERTS}.{expert}.weight"), unpacked);
        for (name, tensor) in &nf4.tensors {
            if let Some(end) = name.strip_prefix(O_PROJ) {
                (packed.tensors).insert(format!("{EXPERTS}.{expert}{end}"), tensor.clone());
            }
        }
    }
    assert!(packed.unpack(EXPERTS) == weight.repeat(4));
    assert_close(&answer(&packed, None), &answer(&floats, None));
}

/// Products with packed weights round in other places than those with floats.
#[track_caller]
fn assert_close(found: &[(u32, f32)], expected: &[(u32, f32)]) {
    let is_close = found
        .iter()
        .zip(expected)
        .all(|(a, b)| (a.1 - b.1).abs() < 0.05);
    assert!(
        found[0].0 == expected[0].0 && is_close,
        "{found:?} for {expected:?}"
    );
}

#[test]
fn a_quantised_embedding_is_looked_up_and_serves_as_a_tied_head() {
    let mut floats = Files::of("compressed_mixed");
    let table = floats.take(&format!("{EMBEDDING}.weight"));
    let mut packed = floats.clone();
    packed.settings()["config_groups"]["table"] = json!({
        "targets": ["Embedding"],
        "weights": {"num_bits": 4, "type": "int", "strategy": "group", "group_size": 64},
    });
    // With scales that are powers of two, 16 bits hold the unpacked weights exactly.
    let (mut scales, mut codes, mut unpacked) = (Vec::new(), Vec::new(), Vec::new());
    for group in table.values().chunks(64) {
        let largest = group.iter().fold(1e-6, |most, it| it.abs().max(most));
        let scale = (largest / 7.0).log2().ceil().exp2();
        let rounded = group.iter().map(|it| (it / scale).round());
        scales.push(scale);
        codes.extend(rounded.clone().map(|it| (it + 8.0) as u8));
        unpacked.extend(rounded.map(|it| it * scale));
    }
    let codes = codes.chunks(2).map(|pair| pair[0] | pair[1] << 4).collect();
    let tokens = table.shape[0];
    for (end, tensor) in [
        (
            "weight_packed",
            Tensor::new(Dtype::I32, &[tokens, 16], codes),
        ),
        ("weight_scale", Tensor::from_f32(&[tokens, 2], &scales)),
    ] {
        packed.tensors.insert(format!("{EMBEDDING}.{end}"), tensor);
    }
    let unpacked_table = Tensor::from_f32(&table.shape, &unpacked);
    (floats.tensors).insert(format!("{EMBEDDING}.weight"), unpacked_table);
    assert!(packed.unpack(EMBEDDING)[..unpacked.len()] == unpacked);
    assert_close(&answer(&packed, None), &answer(&floats, None));

    for files in [&mut packed, &mut floats] {
        files.tensors.insert("lm_head.weight".into(), table.clone());
    }
    assert_eq!(answer(&packed, None), answer(&floats, None));
}
