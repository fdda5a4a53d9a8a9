//! Which of a model's files are fetched, and what is refused before its weights are.

use std::fs;

use serde_json::Value;

use super::{Setup, WEIGHTS};
use crate::support::{json, read_files, tiny};

const TORCH_WEIGHTS: &str = "pytorch_model.bin";
const MISTRAL_WEIGHTS: &str = "consolidated.safetensors";

impl Setup {
    fn put(&self, file: &str, bytes: impl Into<Vec<u8>>) {
        (self.hub.lock().unwrap().files).insert(file.into(), bytes.into());
    }

    fn remove(&self, file: &str) {
        self.hub.lock().unwrap().files.remove(file).unwrap();
    }

    fn configure(&self, field: &str, value: Value) {
        let config = self.hub.lock().unwrap().files["config.json"].clone();
        let mut config: Value = serde_json::from_slice(&config).unwrap();
        config[field] = value;
        self.put("config.json", config.to_string());
    }

    fn cached_files(&self) -> Vec<String> {
        let files = read_files(&self.snapshot()).into_iter();
        files.map(|(name, _)| name).collect()
    }

    /// Gives the calls that the start made.
    async fn assert_refused_before_weights(&self, cause: &str) -> Vec<String> {
        self.serve().refused(cause).await;
        let calls = self.take_calls();
        assert!(!calls.iter().any(|it| it.starts_with("STORE")), "{calls:?}");
        calls
    }
}

fn torch_file(path: &str) -> Vec<u8> {
    fs::read(tiny("../torch_files/model").join(path)).unwrap()
}

/// A model whose weights torch saved, with one token for each of its 24 ids in a tiktoken file.
async fn torch_model(folder: &str) -> Setup {
    let setup = Setup::new(folder).await;
    setup.put("config.json", torch_file("config.json"));
    // Six bits of base64 make a character, so these are the bytes 0, 4, 8 and so on.
    let lines = ('A'..='X')
        .zip(0..)
        .map(|(ch, rank)| format!("{ch}A== {rank}\n"));
    setup.put("tiktoken.model", String::from_iter(lines));
    setup
}

#[tokio::test]
async fn a_missing_or_unknown_tensor_is_named_before_the_weights_are_fetched() {
    for (layers, cause) in [(9, "is missing"), (1, "hold `model.layers.1.")] {
        let sharded = Setup::new("llama2").await;
        sharded.configure("num_hidden_layers", json!(layers));
        let calls = sharded.assert_refused_before_weights(cause).await;
        assert_eq!(calls.last().unwrap(), "GET model.safetensors.index.json");

        let single = Setup::new("llama").await;
        single.configure("num_hidden_layers", json!(layers));
        let calls = single.assert_refused_before_weights(cause).await;
        let length = single.hub.lock().unwrap().files[WEIGHTS][..8].try_into();
        let header = 8 + u64::from_le_bytes(length.unwrap());
        assert_eq!(calls.last().unwrap(), &format!("START {WEIGHTS} {header}"));
    }

    let setup = Setup::new("llama").await;
    setup.configure("intermediate_size", json!(32));
    (setup.assert_refused_before_weights("down_proj.weight` has shape")).await;

    let setup = torch_model("../torch_files/qv").await;
    setup.put(TORCH_WEIGHTS, torch_file("plain.bin"));
    setup.configure("num_hidden_layers", json!(2));
    setup.assert_refused_before_weights("is missing").await;
}

#[tokio::test]
async fn a_model_that_would_be_refused_is_refused_from_its_config() {
    let setup = Setup::new("llama").await;
    // Twelve terabytes of weights.
    for (field, size) in [("hidden_size", 1 << 15), ("intermediate_size", 1 << 20)] {
        setup.configure(field, json!(size));
    }
    setup.configure("num_hidden_layers", json!(64));
    for (flags, cause) in [
        (&["--device", "cpu"], "No flag that was tried makes room"),
        (&["--quantization", "awq"], "this one is not quantised"),
    ] {
        let log = setup.serve().flags(flags).refused(cause).await;
        assert!(
            log.contains("error: cannot load the model owner/tiny"),
            "{log}"
        );
        assert_eq!(setup.cached_files(), ["config.json"]);
    }
}

#[tokio::test]
async fn a_model_is_sized_from_its_config_alone() {
    let setup = Setup::new("llama").await;
    let url = setup.hub.lock().unwrap().url.clone();
    let size = async || {
        let mut command = tokio::process::Command::new(env!("CARGO_BIN_EXE_loraloom"));
        command.args(["size", "owner/tiny", "--gpu-memory", "8GiB"]);
        let command = command.env_clear().env("HF_ENDPOINT", &url);
        let output = command
            .env("HF_HOME", setup.home.path().join("hf"))
            .output();
        let output = output.await.unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    let printed = size().await;
    assert!(
        printed.contains("Longest context: 1024 tokens"),
        "{printed}"
    );
    assert_eq!(setup.cached_files(), ["config.json"]);

    // An old GPTQ checkpoint says only beside its config that it is one.
    fs::remove_dir_all(setup.cached("")).unwrap();
    setup.put("quantize_config.json", r#"{"bits": 4, "group_size": 32}"#);
    let printed = size().await;
    assert!(printed.contains("is quantised as gptq"), "{printed}");
}

#[tokio::test]
async fn a_tokeniser_that_cannot_be_read_is_refused_before_the_weights_are_fetched() {
    let setup = Setup::new("llama").await;
    setup.remove("tokenizer.json");
    setup.put("tokenizer.model", "\n\x7f");
    (setup.assert_refused_before_weights("tokenizer.model: it is neither")).await;
}

#[tokio::test]
async fn one_set_of_weights_and_one_tokeniser_are_fetched() {
    let setup = Setup::new("llama").await;
    for spare in [
        TORCH_WEIGHTS,
        MISTRAL_WEIGHTS,
        "original/model.safetensors",
        "metal/model.bin",
        "tekken.json",
        "tokenizer.model",
        "processor_config.json",
    ] {
        setup.put(spare, "never read");
    }
    setup.assert_serves(setup.serve()).await;
    let needed = [
        "config.json",
        "generation_config.json",
        WEIGHTS,
        "tokenizer.json",
        "tokenizer_config.json",
    ];
    assert_eq!(setup.cached_files(), needed);
}

#[tokio::test]
async fn torchs_file_in_the_cache_does_not_stand_in_for_safetensors() {
    let setup = Setup::new("llama").await;
    setup.assert_serves(setup.serve()).await;
    fs::remove_file(setup.snapshot().join(WEIGHTS)).unwrap();
    fs::write(setup.snapshot().join(TORCH_WEIGHTS), "never read").unwrap();
    setup.assert_serves(setup.serve()).await;
    assert!(setup.cached_files().contains(&WEIGHTS.into()));
}

#[tokio::test]
async fn a_model_may_have_only_torchs_files_and_tiktokens() {
    let sharded = torch_model("../torch_files/model/sharded").await;
    let single = torch_model("../torch_files/qv").await;
    single.put(TORCH_WEIGHTS, torch_file("legacy.bin"));
    for (setup, files) in [(sharded, 5), (single, 3)] {
        for is_cached in [false, true] {
            let server = setup.serve().start().await;
            let body = json!({"model": "owner/tiny", "prompt": [3, 4], "max_tokens": 2});
            server
                .admin()
                .post("/v1/completions", body)
                .await
                .expect(200);
            server.kill().await;
            assert_eq!(setup.take_calls().is_empty(), is_cached);
        }
        assert_eq!(setup.cached_files().len(), files);
    }
}

#[tokio::test]
async fn a_model_in_mistrals_own_format_alone_is_told_how_to_be_converted() {
    for lacking in [WEIGHTS, "config.json"] {
        let setup = Setup::new("llama").await;
        setup.put(MISTRAL_WEIGHTS, "never read");
        setup.remove(lacking);
        (setup.assert_refused_before_weights("convert_mistral_weights_to_hf.py")).await;
    }
}

#[tokio::test]
async fn a_wrappers_template_may_lie_in_its_processors_config() {
    let setup = Setup::new("gemma3_wrapper").await;
    setup.put("tokenizer_config.json", "{}");
    let template = "{{ raise_exception('from the processor') if messages[0].content == '!' }}a";
    setup.put(
        "processor_config.json",
        json!({"chat_template": template}).to_string(),
    );
    let server = setup.serve().start().await;
    let body = json!({"model": "owner/tiny", "messages": [{"role": "user", "content": "!"}]});
    let reply = server.admin().post("/v1/chat/completions", body).await;
    reply.refused(400, "from the processor");
}
