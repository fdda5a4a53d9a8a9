//! LoRA on experts means the same in every layout. The reference tests tie the originals to peft.

use serde_json::json;

use super::*;

/// The LoRA of a layer's experts on one fused parameter, with an A and a B for each expert.
struct Unpacked {
    /// `model.layers.0.mlp.experts`
    module: String,
    /// The same, with the `base_layer` that peft gave it.
    wrapper: String,
    is_down: bool,
    pairs: Vec<[Tensor; 2]>,
}

/// Takes the fused experts' tensors out of an adapter that targets both parameters.
fn unpack(files: &mut Files, count: usize) -> Vec<Unpacked> {
    let wrappers = files.tensors.keys().filter_map(|name| name.strip_suffix(A));
    let is_fused = |name: &&str| name.ends_with(".experts") || name.ends_with(".base_layer");
    let wrappers = Vec::from_iter(wrappers.filter(is_fused).map(String::from));
    assert!(!wrappers.is_empty());
    let unpacked = wrappers.into_iter().map(|wrapper| {
        let [a, b] = [A, B].map(|end| files.tensors.remove(&format!("{wrapper}{end}")).unwrap());
        let (rank, b_columns) = (a.shape[0] / count, b.transposed());
        let pair = |expert| {
            let b = b_columns.rows((0..rank).map(|index| index * count + expert));
            [a.rows(expert * rank..(expert + 1) * rank), b.transposed()]
        };
        Unpacked {
            module: wrapper.trim_end_matches(".base_layer").into(),
            is_down: wrapper.ends_with(".experts"),
            pairs: (0..count).map(pair).collect(),
            wrapper,
        }
    });
    unpacked.collect()
}

impl Unpacked {
    fn matrices(&self, side: usize) -> Vec<Tensor> {
        self.pairs.iter().map(|pair| pair[side].clone()).collect()
    }

    fn packed(&self, is_grouped: bool) -> [Tensor; 2] {
        let columns = Vec::from_iter(self.matrices(1).iter().map(Tensor::transposed));
        let (count, rank) = (columns.len(), columns[0].shape[0]);
        let mut columns = Tensor::stacked(&columns);
        if !is_grouped {
            columns = columns.rows((0..count * rank).map(|at| at % count * rank + at / count));
        }
        [Tensor::stacked(&self.matrices(0)), columns.transposed()]
    }

    /// As peft before 0.19 saves it.
    fn swapped(mut self) -> Self {
        for [a, b] in &mut self.pairs {
            (*a, *b) = (b.transposed(), a.transposed());
        }
        self
    }

    /// Tinker's `w1` and `w3`, or its `w2`.
    fn in_three_dimensions(&self, is_interleaved: bool) -> Vec<(&str, [Tensor; 2])> {
        let stack = |matrices: Vec<Tensor>| Tensor {
            shape: [&[matrices.len()], &matrices[0].shape[..]].concat(),
            ..Tensor::stacked(&matrices)
        };
        let (a, b) = (stack(self.matrices(0)), self.matrices(1));
        if self.is_down {
            return vec![("w2", [a, stack(b)])];
        }
        let width = b[0].shape[0] / 2;
        let half = |half: usize| {
            let row = |at| {
                if is_interleaved {
                    2 * at + half
                } else {
                    half * width + at
                }
            };
            stack(b.iter().map(|b| b.rows((0..width).map(row))).collect())
        };
        vec![("w1", [a.clone(), half(0)]), ("w3", [a, half(1)])]
    }
}

impl Files {
    fn with_pair(self, module: &str, [a, b]: [Tensor; 2]) -> Self {
        (self.with(&format!("{module}{A}"), a)).with(&format!("{module}{B}"), b)
    }

    /// Saves each fused parameter's LoRA again, as `save` does.
    fn repacked(mut self, count: usize, save: impl Fn(Self, Unpacked) -> Self) -> Self {
        unpack(&mut self, count).into_iter().fold(self, save)
    }
}

fn in_tinkers_layout(files: Files, count: usize, is_interleaved: bool) -> Files {
    files.repacked(count, |files, lora| {
        let pairs = lora.in_three_dimensions(is_interleaved).into_iter();
        pairs.fold(files, |files, (name, pair)| {
            files.with_pair(&format!("{}.{name}", lora.module), pair)
        })
    })
}

#[test]
fn peft_before_0_19_swaps_inputs_and_outputs() {
    for (model, adapter, count, version) in [
        ("qwen3_moe", "lora", 9, json!("0.18.1")),
        ("qwen3_moe", "patterns", 9, Value::Null),
        // Without a gate, one parameter swapped has the shape of the other.
        ("nemotron_h", "experts_and_gated_norm", 7, json!("0.18.0")),
        // The square `down_proj` goes by the shape of `gate_up_proj`.
        ("gpt_oss", "experts", 5, json!("0.19.0")),
    ] {
        let files = Files::of(model, adapter);
        let old = files.clone().repacked(count, |files, lora| {
            let lora = lora.swapped();
            files.with_pair(&lora.wrapper, lora.packed(false))
        });
        let old = old.configured(json!({"peft_version": version}));
        assert_same(&engine(model), &files, &old);
    }
    // The order of wrapping outweighs a version that does not match the layout.
    let files = Files::of("nemotron_h", "experts_and_gated_norm");
    let early = files
        .clone()
        .configured(json!({"peft_version": "0.18.2.dev0"}));
    assert_same(&engine("nemotron_h"), &files, &early);
    // gpt-oss is stored as every version of peft expects.
    let files = Files::of("gpt_oss", "one_layers_down_proj");
    let old = files.clone().configured(json!({"peft_version": null}));
    assert_same(&engine("gpt_oss"), &files, &old);
}

#[test]
fn unsloth_states_the_order_of_b() {
    let (engine, files) = (engine("qwen3_moe"), Files::of("qwen3_moe", "lora"));
    let grouped = |is_grouped: fn(&Unpacked) -> bool| {
        let repacked = files.clone().repacked(9, |files, lora| {
            files.with_pair(&lora.wrapper, lora.packed(is_grouped(&lora)))
        });
        repacked.configured(json!({"auto_mapping": {"unsloth_fixed": true}}))
    };
    let only_down = json!({
        "lora_B_layout": "rank_major",
        "unsloth_fused_expert_lora": {"parameters": {"down_proj": {"lora_B_layout": "grouped_by_expert"}}},
    });
    for changed in [
        grouped(|_| true).configured(json!({"lora_B_layout": "grouped_by_expert"})),
        grouped(|lora| lora.is_down).configured(only_down),
    ] {
        assert_same(&engine, &files, &changed);
    }
    let unstated = grouped(|_| true);
    assert_refused(&engine, &unstated.save(), &["`lora_B_layout`", "Unsloth"]);
    let unknown = unstated.configured(json!({"lora_B_layout": "diagonal"}));
    assert_refused(&engine, &unknown.save(), &["`lora_B_layout`", "diagonal"]);
}

#[test]
fn shapes_decide_where_the_nesting_or_the_config_misleads() {
    for (model, adapter, count) in [
        ("granitemoe", "experts", 7),
        ("nemotron_h", "experts_and_gated_norm", 7),
    ] {
        let (engine, files) = (engine(model), Files::of(model, adapter));
        let reversed = files.clone().repacked(count, |files, lora| {
            let nesting = if lora.is_down { ".base_layer" } else { "" };
            files.with_pair(&format!("{}{nesting}", lora.module), lora.packed(false))
        });
        let reversed = reversed.configured(json!({"target_parameters": null}));
        assert_same(&engine, &files, &reversed);
    }
}

#[test]
fn granites_older_modules_and_a_nested_router() {
    let files = Files::of("granitemoe", "experts");
    let older = files.clone().renamed(|name| {
        name.replace("experts.base_layer", "input_linear")
            .replace("experts", "output_linear")
            .replace("router", "router.layer.base_layer")
    });
    let older = older.configured(json!({
        "target_parameters": ["input_linear.weight", "output_linear.weight"],
        "r": 1,
        "rank_pattern": {"input_linear.weight": 4, "output_linear.weight": 4, "layer": 4},
    }));
    assert_same(&engine("granitemoe"), &files, &older);
}

#[test]
fn tinker_stacks_each_projection_in_three_dimensions() {
    for (model, count, is_interleaved) in [("qwen3_5_moe", 7, false), ("gpt_oss", 5, true)] {
        let (engine, files) = (engine(model), Files::of(model, "experts"));
        let tinkers = in_tinkers_layout(files.clone(), count, is_interleaved);
        assert_close(&engine, &files, &tinkers);

        // One side may be shared by all experts.
        let (mut shared, mut repeated) = (tinkers.clone(), tinkers);
        for (name, tensor) in &mut shared.tensors {
            if name.contains("w1.lora_A") || name.contains("w2.lora_B") {
                (repeated.tensors).insert(name.clone(), tensor.rows(vec![0; count]));
                *tensor = tensor.rows([0]);
            }
        }
        assert_same(&engine, &repeated, &shared);
    }
}

#[test]
fn unsloth_gives_each_of_gpt_osss_experts_a_module() {
    let files = Files::of("gpt_oss", "experts");
    let apart = files.clone().repacked(5, |files, lora| {
        let list = if lora.is_down {
            "down_projs"
        } else {
            "gate_up_projs"
        };
        let pairs = lora.pairs.into_iter().enumerate();
        pairs.fold(files, |files, (expert, pair)| {
            files.with_pair(&format!("{}.{list}.{expert}", lora.module), pair)
        })
    });
    let apart = apart.renamed(|name| name.replace("router", "router.linear"));
    assert_same(&engine("gpt_oss"), &files, &apart);
}
