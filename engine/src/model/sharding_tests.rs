//! What each shard reads, and what the shards must agree on.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use loraloom_kernels::{HostMatrix, KvDtype, Reference, StepLimits};
use serde_json::json;

use super::*;

/// The modules that several shards may hold: those of KV heads and of a delta net's key heads, and
/// small ones.
const REPEATED: [&str; 13] = [
    ".k_proj",
    ".v_proj",
    ".qkv_proj",
    ".in_proj_qkv",
    ".q_a_proj",
    ".kv_a_proj_with_mqa",
    ".gate.",
    ".router.",
    ".shared_expert_gate",
    ".fc1_latent_proj",
    ".fc2_latent_proj",
    ".per_layer_input_gate",
    ".per_layer_projection",
];

fn tiny_models() -> Vec<PathBuf> {
    let tiny = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/reference/tiny");
    Vec::from_iter(tiny.read_dir().unwrap().map(|entry| entry.unwrap().path()))
}

/// Counts how often each weight of each matrix is asked for.
struct Counting {
    checkpoint: Checkpoint,
    reads: Mutex<BTreeMap<String, Vec<usize>>>,
}

impl Counting {
    fn total(&self) -> usize {
        self.reads.lock().unwrap().values().flatten().sum()
    }
}

impl TensorSource for Counting {
    fn contains(&self, name: &str) -> bool {
        self.checkpoint.contains(name)
    }

    fn floats(&self, slice: &TensorSlice) -> Result<HostMatrix, LoadError> {
        let (shape, mut reads) = (&slice.shape, self.reads.lock().unwrap());
        let counts = reads.entry(slice.tensor.clone());
        let counts = counts.or_insert_with(|| vec![0; shape.iter().product()]);
        for row in slice.rows.clone() {
            let row = &mut counts[row * shape[shape.len() - 1]..];
            row[slice.columns.clone()].iter_mut().for_each(|n| *n += 1);
        }
        self.checkpoint.floats(slice)
    }

    fn rows(
        &self,
        name: &str,
        shape: &[usize],
        rows: Range<usize>,
    ) -> Result<HostMatrix, LoadError> {
        let is_small = shape.len() == 1 || name.ends_with("bias") || name.contains("conv1d");
        assert!(is_small, "{name} is read with all its columns");
        self.checkpoint.rows(name, shape, rows)
    }
}

#[test]
fn every_family_has_a_tiny_model() {
    let classes = tiny_models().into_iter();
    let classes = Vec::from_iter(classes.map(|it| ModelConfig::read(&it).unwrap().class));
    for family in families::ALL {
        let is_tested = family.iter().any(|it| classes.contains(&it.class));
        assert!(is_tested, "{} has no tiny model", family[0].class);
    }
}

#[test]
fn shards_read_only_their_parts_and_together_every_weight() {
    let limits = StepLimits {
        rows: 1,
        sequences: 1,
        output_rows: 1,
        context: 1,
        cache_groups: 1,
        state_pages: 0,
    };
    for folder in tiny_models() {
        let mut config = ModelConfig::read(&folder).unwrap();
        let tensors = Counting {
            checkpoint: Checkpoint::open(&folder, &mut config).unwrap(),
            reads: Mutex::default(),
        };
        let source = WeightSource {
            config: &config,
            tensors: &tensors,
            quantize: None,
        };
        for count in 2..=4 {
            for layout in Layout::shards(&config, count, KvDtype::Auto) {
                let (before, abandoned) = (tensors.total(), AtomicBool::new(false));
                Decoder::load(Arc::new(Reference), &layout, source, limits, 1, &abandoned).unwrap();
                let footprint = footprint(&config, &layout, None);
                assert_eq!(2 * (tensors.total() - before), footprint.bytes);
            }
            for (name, reads) in std::mem::take(&mut *tensors.reads.lock().unwrap()) {
                let may_repeat = REPEATED.iter().any(|module| name.contains(module));
                let expected = 1..=if may_repeat { count } else { 1 };
                let is_tiled = reads.iter().all(|reads| expected.contains(reads));
                assert!(is_tiled, "{name} of {folder:?} in {count} shards");
            }
        }
    }
}

#[test]
fn shards_agree_on_page_tables_and_on_the_pages_of_a_state() {
    for folder in tiny_models() {
        let config = ModelConfig::read(&folder).unwrap();
        for count in 2..=5 {
            let layouts = Layout::shards(&config, count, KvDtype::Auto);
            let first = &layouts[0].cache;
            for Layout { cache, .. } in &layouts {
                assert_eq!(
                    (&cache.specs, cache.state_pages),
                    (&first.specs, first.state_pages)
                );
                assert!(
                    cache.page.page_bytes() > 0 && cache.page.state_pages() <= cache.state_pages
                );
            }
        }
    }
}

#[test]
fn shards_of_a_large_model_each_take_an_even_share() {
    let llama_70b = json!({
        "model_type": "llama", "vocab_size": 128_256, "hidden_size": 8192,
        "intermediate_size": 28_672, "num_hidden_layers": 80, "num_attention_heads": 64,
        "num_key_value_heads": 8, "max_position_embeddings": 8192, "tie_word_embeddings": false,
    });
    let config = ModelConfig::parse(serde_json::from_value(llama_70b).unwrap()).unwrap();
    let whole = Layout::new(&config);
    let bytes = |layout: &Layout| footprint(&config, layout, None).bytes;
    for count in [2, 4, 8] {
        let layouts = Layout::shards(&config, count, KvDtype::Auto);
        assert_eq!(layouts.iter().map(bytes).sum::<usize>(), bytes(&whole));
        for layout in &layouts {
            assert!(1000 * count * bytes(layout) <= 1001 * bytes(&whole));
            assert_eq!(
                count * layout.cache.token_bytes(),
                whole.cache.token_bytes()
            );
        }
    }
}
