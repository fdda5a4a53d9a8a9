//! vLLM's own routes, and its launch command.

use std::path::Path;

use tempfile::TempDir;

use crate::support::{Client, Reply, Serve, TestApp, adapter, json, tiny};

const UNLOAD: &str = "/v1/unload_lora_adapter";

async fn load(client: &Client, name: &str, path: impl AsRef<Path>, in_place: bool) -> Reply {
    let body = json!({"lora_name": name, "lora_path": path.as_ref(), "load_inplace": in_place});
    client.post("/v1/load_lora_adapter", body).await
}

#[tokio::test]
async fn adapters_are_loaded_into_the_registry_and_unloaded_from_it() {
    let app = TestApp::start("llama", &["--served-model-name", "org/base"]).await;
    let admin = app.admin();
    let reply = load(&admin, "team/bot", adapter("qv"), false).await;
    assert_eq!(
        reply.text,
        "Success: LoRA adapter 'team/bot' added successfully."
    );
    assert_eq!(
        admin.complete("team/bot").await.adapter(),
        Some("team--bot/1")
    );
    admin.get("/v1/models/team/bot").await.expect(200);
    load(&admin, "team/bot", adapter("all"), false)
        .await
        .refused(400, "`load_inplace`");
    assert_eq!(
        load(&admin, "team/bot", adapter("all"), true).await.status,
        200
    );
    assert_eq!(
        admin.complete("team/bot").await.adapter(),
        Some("team--bot/2")
    );

    for (name, path, status, cause) in [
        ("org/base", adapter("qv"), 400, "base model's name"),
        ("bot/2", adapter("qv"), 400, "not a valid adapter name"),
        ("a", adapter("none"), 404, "neither a folder"),
        (
            "a",
            tiny("llama"),
            422,
            "whole merged model, not an adapter; serve it with --model",
        ),
        ("a", "ftp://a/b".into(), 400, "hf:// or s3://"),
    ] {
        load(&admin, name, path, false).await.refused(status, cause);
    }

    let unload = json!({"lora_name": "team/bot"});
    assert_eq!(admin.post(UNLOAD, unload.clone()).await.status, 200);
    admin.complete("team/bot").await.refused(404, "`team/bot`");
    admin.post(UNLOAD, unload).await.refused(404, "team--bot");
    assert!(admin.list("~/adapters", "name").await.is_empty());
}

#[tokio::test]
async fn a_tenant_cannot_load_a_servers_path_or_reach_beyond_its_scope() {
    let app = TestApp::start("llama", &[]).await;
    let acme = app.tenant("acme").await;
    let manager = app.admin().new_key("manage").await;
    for client in [&acme, &manager] {
        for path in [
            adapter("qv"),
            adapter("none"),
            "../tests/reference/tiny/llama/adapters/qv".into(),
        ] {
            load(client, "a", path, false)
                .await
                .refused(403, "needs the admin key");
        }
        let url = format!("file://{}", adapter("qv").display());
        load(client, "a", url, false)
            .await
            .refused(400, "hf:// or s3://");
    }
    acme.upload("a", &adapter("qv"), None).await.expect(201);
    let key = acme
        .post("~/keys", json!({"role": "manage", "adapters": ["b"]}))
        .await;
    let scoped = app.client(key.expect(201)["key"].as_str().unwrap());
    scoped
        .post(UNLOAD, json!({"lora_name": "a"}))
        .await
        .refused(403, "`a`");
    manager
        .post(UNLOAD, json!({"lora_name": "a"}))
        .await
        .refused(404, "`a`");
    assert_eq!(
        acme.post(UNLOAD, json!({"lora_name": "a"})).await.status,
        200
    );
}

#[tokio::test]
async fn the_tokeniser_can_be_used_from_afar() {
    let app = TestApp::start("llama", &[]).await;
    let admin = app.admin();
    let text = "é <|im_end|>\n你好";
    let tokens = admin
        .post("/tokenize", json!({"prompt": text}))
        .await
        .expect(200)["tokens"]
        .take();
    for (tokens, text) in [(tokens, text), (json!([]), "")] {
        let reply = admin.post("/detokenize", json!({"tokens": tokens})).await;
        assert_eq!(reply.expect(200), json!({"prompt": text}));
    }
    admin
        .post("/detokenize", json!({"tokens": [9999]}))
        .await
        .refused(400, "`tokens`");

    let template = "{{ messages[0].content }}!";
    let profile = json!({"chat_template": template});
    admin
        .upload("a", &adapter("qv"), Some(profile))
        .await
        .expect(201);
    let info = admin.get("/tokenizer_info?model=a").await.expect(200);
    assert_eq!(
        (&info["eos_token"], &info["chat_template"]),
        (&json!("<|im_end|>"), &json!(template))
    );
    assert_ne!(
        admin.get("/tokenizer_info").await.expect(200)["chat_template"],
        template
    );
    assert_eq!(
        admin.get("/version").await.expect(200)["version"],
        env!("CARGO_PKG_VERSION")
    );
}

#[tokio::test]
async fn a_launch_command_of_vllms_starts_the_server() {
    let (home, model) = (TempDir::new().unwrap(), tiny("llama"));
    let module =
        json!({"name": "team/a", "path": adapter("qv"), "base_model_name": "one"}).to_string();
    let flags = "--served_model_name one two --enable-lora --max-lora-rank 64 --max-model-len 0.5k \
                 -tp 1 --lora-modules";
    let flags: Vec<_> = [model.to_str().unwrap()]
        .into_iter()
        .chain(flags.split(' '))
        .chain([&*module])
        .collect();
    let server = Serve::bare(home.path(), &flags)
        .env("VLLM_API_KEY", "from-vllm")
        .start()
        .await;
    assert_eq!(
        server.log().matches("has no effect").count(),
        2,
        "{}",
        server.log()
    );
    let client = Client::new(&server.url, Some("from-vllm"));
    assert_eq!(client.complete("two").await.expect(200)["model"], "one");
    assert_eq!(client.complete("team/a").await.adapter(), Some("team--a/1"));
    assert_eq!(
        client.get("/v1/models").await.expect(200)["data"][0]["max_model_len"],
        500
    );
    load(&client, "b", adapter("qv"), false)
        .await
        .refused(403, "`manage`");

    for (flags, cause) in [
        (
            ["a/b", "--pipeline-parallel-size", "2"],
            "within one machine",
        ),
        (["a/b@v1", "--revision", "v2"], "ID@REVISION"),
    ] {
        Serve::bare(home.path(), &flags).refused(cause).await;
    }
}

#[tokio::test]
async fn a_launch_command_may_name_the_checkpoints_format_and_no_other() {
    let (home, model) = (TempDir::new().unwrap(), tiny("../quantized/awq"));
    let serve = |flags: &str| {
        let model = [model.to_str().unwrap(), "--served-model-name", "base"];
        Serve::bare(home.path(), &model).flags(&Vec::from_iter(flags.split(' ')))
    };
    let mut command = serve("--api-key key -q awq_marlin -tp 2 --kv-cache-dtype fp8");
    let server = command.start().await;
    for part in ["2 shards", "int4 weights", "FP8 KV cache"] {
        assert!(server.printed.contains(part), "{}", server.printed);
    }
    let client = Client::new(&server.url, Some("key"));
    client.complete("base").await.expect(200);
    server.kill().await;

    for (flags, cause) in [
        ("-q gptq", "-q gptq contradicts the checkpoint"),
        ("--load-format bitsandbytes", "which is stored as awq"),
        ("--quantization fp8", "leave out --quantize"),
    ] {
        serve(flags).refused(cause).await;
    }
}

#[tokio::test]
async fn our_variable_for_the_api_key_outranks_vllms() {
    let (home, model) = (TempDir::new().unwrap(), tiny("llama"));
    let serve = Serve::bare(home.path(), &[model.to_str().unwrap()]);
    let mut serve = (serve.env("VLLM_API_KEY", "from-vllm")).env("LORALOOM_API_KEY", "our-own");
    let server = serve.start().await;
    for (key, status) in [("our-own", 200), ("from-vllm", 401)] {
        let client = Client::new(&server.url, Some(key));
        client.get("/v1/models").await.expect(status);
    }
}
