//! Weights that `torch.save` wrote. `tests/reference/make_torch_files.py` makes the files.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use loraloom_engine::{Adapter, Engine, Request, check_weights_start};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use tempfile::TempDir;

use crate::seeded::seeded;
use crate::support::{Reply, greedy, on_cpu, run, tiny};

const MODEL_FILE: &str = "pytorch_model.bin";
const ADAPTER_FILE: &str = "adapter_model.bin";

static ENGINE: LazyLock<Engine> = LazyLock::new(|| load(&saved("model")));

fn saved(path: &str) -> PathBuf {
    tiny("../torch_files").join(path)
}

fn read(path: &str) -> Vec<u8> {
    fs::read(saved(path)).unwrap()
}

/// The path and the bytes of each `.bin` file in `folder`.
fn variants(folder: &str) -> Vec<(PathBuf, Vec<u8>)> {
    let paths = fs::read_dir(saved(folder)).unwrap();
    let mut paths = Vec::from_iter(paths.map(|entry| entry.unwrap().path()));
    paths.retain(|path| path.extension().is_some_and(|end| end == "bin"));
    paths.sort();
    let with_bytes = |path: &PathBuf| (path.clone(), fs::read(path).unwrap());
    paths.iter().map(with_bytes).collect()
}

fn folder_with(config: &str, file: &str, bytes: &[u8]) -> TempDir {
    let (folder, config) = (TempDir::new().unwrap(), saved(config));
    fs::copy(&config, folder.path().join(config.file_name().unwrap())).unwrap();
    fs::write(folder.path().join(file), bytes).unwrap();
    folder
}

fn load(folder: &Path) -> Engine {
    Engine::load(folder, &on_cpu()).unwrap()
}

fn load_adapter(bytes: &[u8]) -> Result<Adapter, String> {
    let folder = folder_with("adapter/adapter_config.json", ADAPTER_FILE, bytes);
    ENGINE.load_adapter(folder.path()).map_err(|refusal| {
        assert!(!refusal.is_servers_fault(), "{refusal}");
        refusal.to_string()
    })
}

#[track_caller]
fn assert_refused(bytes: &[u8], cause: &str) {
    let refusal = load_adapter(bytes).expect_err(cause);
    assert!(refusal.contains(cause) && refusal.len() < 600, "{refusal}");
}

fn scores(engine: &Engine, adapter: Option<Adapter>) -> Reply {
    let request = Request {
        adapter,
        prompt_logprobs: Some(2),
        ..greedy((0..24).collect(), 2)
    };
    run(engine, request)
}

#[test]
fn a_model_equals_its_safetensors_in_every_form() {
    let (want, forms) = (scores(&ENGINE, None), variants("model"));
    assert_eq!(forms.len(), 4);
    for (path, bytes) in forms {
        let folder = folder_with("model/config.json", MODEL_FILE, &bytes);
        assert!(scores(&load(folder.path()), None) == want, "{path:?}");
    }
    let sharded = folder_with("model/config.json", "training_args.bin", b"never read");
    for file in fs::read_dir(saved("model/sharded")).unwrap().flatten() {
        fs::copy(file.path(), sharded.path().join(file.file_name())).unwrap();
    }
    assert!(scores(&load(sharded.path()), None) == want);
}

#[test]
fn an_adapter_equals_its_safetensors_in_every_form() {
    let want = scores(&ENGINE, ENGINE.load_adapter(&saved("adapter")).ok());
    assert!(want != scores(&ENGINE, None));
    let forms = variants("adapter");
    assert_eq!(forms.len(), 15);
    for (path, bytes) in forms {
        let adapter = load_adapter(&bytes).unwrap_or_else(|cause| panic!("{path:?}: {cause}"));
        assert!(scores(&ENGINE, Some(adapter)) == want, "{path:?}");
    }
}

#[test]
fn safetensors_come_first_and_mistrals_own_format_is_never_read() {
    let folder = folder_with("model/config.json", "consolidated.safetensors", b"");
    let refusal = || {
        Engine::load(folder.path(), &on_cpu())
            .err()
            .unwrap()
            .to_string()
    };
    assert!(refusal().contains("convert_mistral_weights_to_hf.py"));
    let config = folder.path().join("config.json");
    fs::remove_file(&config).unwrap();
    assert!(refusal().contains("convert_mistral_weights_to_hf.py"));

    fs::write(config, read("model/config.json")).unwrap();
    fs::write(folder.path().join(MODEL_FILE), "never read").unwrap();
    let weights = read("model/model.safetensors");
    fs::write(folder.path().join("model.safetensors"), weights).unwrap();
    assert!(scores(&load(folder.path()), None) == scores(&ENGINE, None));
}

#[test]
fn a_files_first_bytes_show_a_missing_tensor() {
    let config = String::from_utf8(read("model/config.json")).unwrap();
    let deeper = config.replace(r#""num_hidden_layers": 1"#, r#""num_hidden_layers": 2"#);
    let deeper = folder_with("model/config.json", "config.json", deeper.as_bytes());
    for (name, file) in [
        ("model.safetensors", "model/model.safetensors"),
        (MODEL_FILE, "model/plain.bin"),
        (MODEL_FILE, "model/legacy.bin"),
    ] {
        let bytes = read(file);
        for length in [0, 20, 200] {
            let needed = check_weights_start(deeper.path(), name, &bytes[..length]);
            assert!(needed.unwrap().unwrap() > length, "{file}");
        }
        let start = &bytes[..bytes.len() / 2];
        assert_eq!(
            check_weights_start(&saved("model"), name, start).unwrap(),
            None
        );
        let refusal = check_weights_start(deeper.path(), name, start).unwrap_err();
        assert!(
            refusal.to_string().contains("`model.layers.1."),
            "{refusal}"
        );
    }
}

#[test]
fn other_contents_are_refused_by_name() {
    for (file, cause) in [
        ("arguments", "`argparse.Namespace`"),
        ("module", "`torch.nn.modules.linear.Linear`"),
        ("nested", "a dict of tensors by name"),
        ("list", "a dict of tensors by name"),
        ("empty", "holds no tensors"),
        ("expanded", "more than 8 times the file"),
        ("negated", "negated"),
        ("f64", "bf16, f16 or f32"),
        ("compressed", "compressed"),
    ] {
        assert_refused(&read(&format!("refused/{file}.bin")), cause);
    }
    for file in ["adapter/plain.bin", "adapter/legacy_2.bin"] {
        let whole = read(file);
        for length in [0, 100, whole.len() - 1] {
            assert_refused(&whole[..length], "cut off");
        }
    }
    assert_refused(b"version 1\noid sha256:00\n", "git lfs pull");
    assert_refused(&read("adapter/adapter_model.safetensors"), "`torch.save`");
}

/// The three pickles that begin the older format, and then `pickle` with no storages.
fn legacy_file(pickle: &[u8]) -> Vec<u8> {
    let magic = b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.";
    [&magic[..], b"N.N.", pickle, b"]."].concat()
}

#[test]
fn a_malformed_pickle_is_refused_at_no_more_than_its_own_cost() {
    // Each tuple holds the one before it twice.
    let doubling = (0..200).flat_map(|at| [b'h', at, 0x86, 0x94]);
    let doubling = Vec::from_iter(b"N\x94".iter().copied().chain(doubling).chain(*b"."));
    let nested = [&b"N"[..], &vec![0x85; 1_000_000], b"."].concat();
    let tensor = |shape: &[u8]| {
        let storage = b"(Nctorch\nFloatStorage\n\x8c\x010NK\x01NtQ";
        let start = b"}\x8c\x01actorch._utils\n_rebuild_tensor_v2\n(";
        [start, &storage[..], b"K\x00", shape, shape, b"NNtRs."].concat()
    };
    let long_name = [
        &b"}X\x01\x04\0\0"[..],
        &[b'.'; 1025],
        &tensor(b"K\x01\x85")[4..],
    ]
    .concat();
    let many = [&b"}("[..], &b"NN".repeat(250_001), b"u."].concat();
    for (pickle, cause) in [
        (&long_name[..], "1024 bytes for a tensor's name"),
        (&many, "250000 entries"),
        (&b"cmodule\nfunction\n)R."[..], "`module.function`"),
        (b"\x8c\x06module\x8c\x08function\x93.", "`module.function`"),
        (b"(imodule\nClass\n.", "instruction 0x69"),
        (b"X\xff\xff\xff\xff.", "cut off"),
        (b"Nr\xff\xff\xff\xff.", "malformed"),
        (b"j\xff\xff\xff\xff.", "malformed"),
        (b"N(\x85\x85bt.", "malformed"),
        (&doubling, "a dict of tensors"),
        (&nested, "a dict of tensors"),
        (&vec![b'('; 10_000_001], "10000000 instructions"),
        (&tensor(b"K\x02\x85"), "outside its storage"),
        (&tensor(b"J\xff\xff\xff\xff\x85"), "malformed tensor"),
        (
            &tensor(&[b"(", &b"K\x01".repeat(9)[..], b"t"].concat()),
            "8 dimensions",
        ),
    ] {
        assert_refused(&legacy_file(pickle), cause);
    }
}

#[test]
fn a_safetensors_header_has_the_same_limit_on_names() {
    let entry = r#"{"dtype":"F32","shape":[0],"data_offsets":[0,0]}"#;
    let header = format!(r#"{{"{}":{entry}}}"#, ".".repeat(1025));
    let file = [&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat();
    let folder = folder_with("model/config.json", "model.safetensors", &file);
    let refusal = Engine::load(folder.path(), &on_cpu()).err().unwrap();
    assert!(
        refusal.to_string().contains("limit of 1024 bytes"),
        "{refusal}"
    );
}

/// As many as an adapter on each expert of Kimi K2 has.
#[test]
fn an_index_and_a_header_may_list_140_000_tensors() {
    let names = (0..140_000).map(|at| format!("model.layers.0.mlp.experts.{at:048}.inv_freq"));
    let entry = |name| format!(r#""{name}":{{"dtype":"F32","shape":[0,1],"data_offsets":[0,0]}}"#);
    let header = format!("{{{}}}", Vec::from_iter(names.clone().map(entry)).join(","));
    let shard = [&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat();
    let folder = folder_with("model/config.json", "many.safetensors", &shard);
    fs::write(folder.path().join("few.bin"), read("model/plain.bin")).unwrap();
    let listed = String::from_iter(names.map(|name| format!(r#""{name}":"many.safetensors","#)));
    let index = format!(r#"{{"weight_map":{{{listed}"lm_head.weight":"few.bin"}}}}"#);
    assert!(index.len() > 13_000_000 && header.len() > 16 << 20);
    fs::write(folder.path().join("model.safetensors.index.json"), index).unwrap();
    Engine::weight_bytes(folder.path(), &on_cpu()).unwrap();
}

static SOUND: LazyLock<Vec<(PathBuf, Vec<u8>)>> = LazyLock::new(|| variants("adapter"));

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn a_mutated_file_is_refused_or_loads(
        which: Index,
        // Small numbers are shapes and strides, and the others are instructions.
        edits in prop::collection::vec((any::<Index>(), prop_oneof![any::<u8>(), 0..20u8, select(b"(thKQRsu\x85\x86\x94")]), 1..4),
        cut in prop::option::weighted(0.1, any::<Index>()),
    ) {
        let mut bytes = which.get(&SOUND).1.clone();
        for (at, byte) in edits {
            *at.get_mut(&mut bytes) = byte;
        }
        bytes.truncate(cut.map_or(usize::MAX, |cut| cut.index(bytes.len())));
        _ = load_adapter(&bytes);
        _ = check_weights_start(&saved("model"), MODEL_FILE, &bytes);
    }
}
