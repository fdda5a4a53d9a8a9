//! `loraloom selftest` and `loraloom bench`. They check what is printed, never how fast it was.

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::Command;

use crate::support::{ADMIN_KEY, Process, Serve, copy_files, tiny};

/// What the command printed if it succeeded, and its complaint if not.
async fn loraloom(arguments: &[&str]) -> Result<String, String> {
    let output = Command::new(env!("CARGO_BIN_EXE_loraloom"))
        .args(arguments)
        .output()
        .await
        .unwrap();
    let [printed, complaint] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    if output.status.success() {
        Ok(printed)
    } else {
        Err(complaint)
    }
}

#[tokio::test]
async fn selftest_passes_on_the_cpu() {
    let table = loraloom(&["selftest", "--device", "cpu"]).await.unwrap();
    for check in ["SGMV", "attention", "whole model"] {
        assert!(
            table
                .lines()
                .any(|line| line.starts_with(check) && line.ends_with(" ok")),
            "{table}"
        );
    }
    let refusal = loraloom(&["selftest", "--device", "cpu", "--dtype", "float16"])
        .await
        .unwrap_err();
    assert!(refusal.contains("--dtype auto"), "{refusal}");
}

#[tokio::test]
async fn the_device_benchmark_needs_no_files() {
    let flags = "bench device --device cpu --threads 1 --shape tiny --layers 1 --workloads single";
    let table = loraloom(&flags.split(' ').collect::<Vec<_>>())
        .await
        .unwrap();
    for (row, count) in [
        ("distinct", 4),
        ("skewed", 4),
        ("identical", 4),
        ("single", 1),
    ] {
        assert_eq!(
            table
                .lines()
                .filter(|line| line.starts_with(row) && line.ends_with('%'))
                .count(),
            count,
            "{table}"
        );
    }
}

#[tokio::test]
async fn the_device_benchmark_takes_a_stored_format_and_a_load() {
    let flags = "bench device --device cpu --threads 1 --shape tiny --layers 1 --workloads base \
        --stored-as nf4 --prompt-tokens 1 --output-tokens 2 --rounds 1 --json";
    let printed = loraloom(&Vec::from_iter(flags.split(' '))).await.unwrap();
    let found: Value = serde_json::from_str(printed.lines().last().unwrap()).unwrap();
    assert!(is_positive(&found["output_tokens_per_s"]) && is_positive(&found["limit"]));
}

#[tokio::test]
async fn the_devices_limits_come_alone_as_json() {
    let flags = "bench device --device cpu --threads 1 --limits-only --json";
    let printed = loraloom(&Vec::from_iter(flags.split(' '))).await.unwrap();
    let limits: Value = serde_json::from_str(&printed).unwrap();
    assert!(is_positive(&limits["read_bytes_per_s"]) && is_positive(&limits["flop_per_s"]));
}

#[tokio::test]
async fn a_models_limits_follow_from_the_devices() {
    let model = tiny("llama");
    let mut flags =
        Vec::from_iter("bench device --device cpu --limits-only --json --model".split(' '));
    flags.push(model.to_str().unwrap());
    let printed = loraloom(&flags).await.unwrap();
    let limits: Value = serde_json::from_str(printed.lines().last().unwrap()).unwrap();
    assert!(
        ["single", "batched", "long"]
            .iter()
            .all(|name| is_positive(&limits[name]))
    );
    // The norms, the file's header and the padding to whole tiles make up the difference.
    let stored = fs::metadata(model.join("model.safetensors")).unwrap().len() as f64;
    let ratio = limits["weight_bytes"].as_f64().unwrap() / stored;
    assert!((0.9..1.1).contains(&ratio), "{ratio}");
}

fn is_positive(figure: &Value) -> bool {
    figure.as_f64().is_some_and(|figure| figure > 0.0)
}

/// Serves the tiny llama, with a context for `long`, and `count` random adapters in `home`.
async fn with_adapters(home: &TempDir, count: &str, flags: &[&str]) -> Serve {
    let (model, adapters) = (home.path().join("model"), home.path().join("adapters"));
    copy_files(&tiny("llama"), &model);
    let file = model.join("config.json");
    let mut config: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
    config["max_position_embeddings"] = json!(8192);
    fs::write(file, config.to_string()).unwrap();
    let (model, adapters) = (model.to_str().unwrap(), adapters.to_str().unwrap());
    let write = ["bench", "adapters", adapters, "--model", model];
    let shape = ["--count", count, "--rank", "4", "--modules=q_proj,v_proj"];
    loraloom(&[&write[..], &shape].concat()).await.unwrap();
    Serve::bare(home.path(), &["--model", model, "--adapters", adapters])
        .flags(&["--admin-key", ADMIN_KEY, "--chat-template", "chatml"])
        .flags(flags)
}

async fn bench(server: &Process, flags: &str) -> Result<String, String> {
    let mut words = vec!["bench", "--url", &server.url, "--key", ADMIN_KEY];
    words.extend(flags.split(' '));
    loraloom(&words).await
}

async fn reports<const COUNT: usize>(server: &Process, flags: &str) -> [Value; COUNT] {
    let printed = bench(server, &format!("--json {flags}")).await.unwrap();
    let reports = printed.lines().map(|line| line.parse().unwrap());
    Vec::from_iter(reports).try_into().unwrap()
}

#[tokio::test]
async fn random_adapters_need_modules_that_the_model_has() {
    let (home, model) = (TempDir::new().unwrap(), tiny("llama"));
    let (home, model) = (home.path().to_str().unwrap(), model.to_str().unwrap());
    let write = ["bench", "adapters", home, "--model", model, "--modules=fc1"];
    assert!(loraloom(&write).await.unwrap_err().contains("`fc1`"));
}

#[tokio::test]
async fn the_benchmark_reports_each_run_and_their_median() {
    let home = TempDir::new().unwrap();
    let server = with_adapters(&home, "1", &[]).await.start().await;
    let [single] = reports(&server, "--workloads single --runs 3").await;
    let runs = single["runs"].as_array().unwrap().iter();
    let rates = runs.map(|run| run["output_tokens_per_s"].as_f64().unwrap());
    let mut rates = Vec::from_iter(rates);
    rates.sort_by(f64::total_cmp);
    assert_eq!(rates.len(), 3);
    assert_eq!(single["output_tokens_per_s"], rates[1]);
    assert_eq!(single["adapter_loads"], 0.0);

    let table = bench(&server, "--workloads edit,write").await.unwrap();
    let rows = table.lines().filter(|line| line.ends_with("% copied"));
    let names = rows.filter_map(|row| row.split_whitespace().next());
    assert_eq!(Vec::from_iter(names), ["edit", "write"], "{table}");

    let refusal = bench(&server, "--workloads distinct").await.unwrap_err();
    assert!(refusal.contains("`distinct`") && refusal.contains("does not exist"));
}

#[tokio::test]
async fn zipf_counts_the_loads_that_a_small_memory_causes() {
    let home = TempDir::new().unwrap();
    let mut serve = with_adapters(&home, "10", &["--adapter-memory", "64KiB"]).await;
    let server = serve.start().await;
    let [zipf] = reports(&server, "--workloads zipf --adapters 10").await;
    let loads = zipf["adapter_loads"].as_f64().unwrap();
    assert!((1.0..=64.0).contains(&loads), "{zipf}");
}

#[tokio::test]
async fn slow_first_tokens_are_timed_beside_another_stream() {
    let home = TempDir::new().unwrap();
    let mut serve = with_adapters(&home, "6", &[]).await;
    // Registering an adapter leaves it in memory, and the second start does not.
    let server = serve.start().await;
    let refusal = bench(&server, "--workloads cold").await.unwrap_err();
    assert!(refusal.contains("restart the server"), "{refusal}");
    server.kill().await;

    let [cold, long] = reports(&serve.start().await, "--workloads long,cold").await;
    assert_eq!(cold["adapter_loads"], 6.0);
    for figure in [
        &cold["warm_first_token_ms"]["p50"],
        &cold["longest_gap_ms"],
        &cold["warm_longest_gap_ms"],
        &long["prompt_tokens_per_s"],
        &long["shared_prompt_tokens_per_s"],
        &long["gap_ms"]["p99"],
    ] {
        assert!(is_positive(figure), "{cold}\n{long}");
    }
}
