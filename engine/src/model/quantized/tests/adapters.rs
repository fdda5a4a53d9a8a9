//! Adapters that saved tensors of their quantised base model beside their own.

use super::*;
use crate::{AdapterError, Device, Engine, EngineOptions};

const ADAPTER_WEIGHTS: &str = "adapter_model.safetensors";

/// Loads one of the model's adapters with `more` tensors, which are named as peft names the base
/// model's in a module with LoRA.
fn load_with(engine: &Engine, adapter: &Path, more: &Tensors) -> Result<(), AdapterError> {
    let mut tensors = read_tensors(&adapter.join(ADAPTER_WEIGHTS));
    for (name, tensor) in more {
        let name = name
            .replace("_proj.", "_proj.base_layer.")
            .replace("head.", "head.base_layer.");
        tensors.insert(format!("base_model.model.{name}"), tensor.clone());
    }
    let (saved, config) = (TempDir::new().unwrap(), "adapter_config.json");
    std::fs::copy(adapter.join(config), saved.path().join(config)).unwrap();
    write_tensors(&tensors, &saved.path().join(ADAPTER_WEIGHTS));
    engine.load_adapter(saved.path()).map(drop)
}

#[test]
fn copies_of_a_quantised_weight_are_accepted_unless_they_differ() {
    let options = EngineOptions {
        device: Device::Cpu,
        threads: Some(1),
        ..EngineOptions::default()
    };
    for (model, adapter, module) in [
        ("nf4_nested", "dora", O_PROJ),
        ("gptq_desc_act", "head_dora", "lm_head"),
        ("fp8_tensors", "dora", O_PROJ),
    ] {
        let engine = Engine::load(&folder(model), &options).unwrap();
        let adapter = folder(model).join("adapters").join(adapter);
        let files = Files::of(model);
        let mut packed = files.tensors.clone();
        packed.retain(|name, _| name.starts_with(module));
        load_with(&engine, &adapter, &packed).unwrap();

        for name in packed.keys().filter(|name| !name.ends_with("input_scale")) {
            let mut changed = packed.clone();
            changed.get_mut(name).unwrap().bytes[0] ^= 1;
            let refusal = load_with(&engine, &adapter, &changed)
                .unwrap_err()
                .to_string();
            assert!(
                refusal.contains("differs from the base model's"),
                "{refusal}"
            );
        }

        let mut unpacked = files.unpack(O_PROJ);
        let as_floats = |values: &[f32]| {
            Tensors::from([(
                format!("{O_PROJ}.weight"),
                Tensor::from_f32(&[128, 128], values),
            )])
        };
        load_with(&engine, &adapter, &as_floats(&unpacked)).unwrap();
        unpacked[0] += 1.0;
        let refusal = load_with(&engine, &adapter, &as_floats(&unpacked)).unwrap_err();
        assert!(
            refusal
                .to_string()
                .contains("replaces a whole linear layer"),
            "{refusal}"
        );
    }
}
