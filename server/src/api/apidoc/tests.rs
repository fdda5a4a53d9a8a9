//! Holds the described request bodies to the fields that the routes read one at a time.

use std::collections::BTreeSet;
use std::sync::Mutex;

use clap::Parser;
use serde_json::{Map, Value, json};

use crate::{ServeArgs, Server};

const KEY: &str = "admin-key-for-tests";
/// `/v1/responses` sets this itself, on its way to a chat request.
const REWRITTEN: [&str; 1] = ["stream_options"];

static READ: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

pub(crate) fn note_read(field: &str) {
    READ.lock().unwrap().insert(field.into());
}

struct Api {
    url: String,
    http: reqwest::Client,
    document: Value,
}

impl Api {
    async fn post(&self, path: &str, body: &Value) -> (u16, String) {
        let request = self.http.post(format!("{}{path}", self.url));
        let reply = request.bearer_auth(KEY).json(body).send().await.unwrap();
        (reply.status().as_u16(), reply.text().await.unwrap())
    }

    fn resolved<'a>(&'a self, schema: &'a Value) -> &'a Value {
        match schema["$ref"].as_str() {
            Some(reference) => self.document.pointer(&reference[1..]).unwrap(),
            None => schema,
        }
    }

    /// Its own, and those of the schemas that it is made of.
    fn properties(&self, schema: &Value) -> Map<String, Value> {
        let schema = self.resolved(schema);
        let parts = ["allOf", "oneOf"].map(|kind| schema[kind].as_array());
        let parts = parts.into_iter().flatten().flatten();
        let own = schema["properties"].as_object().cloned();
        let inherited = parts.flat_map(|part| self.properties(part));
        inherited.chain(own.unwrap_or_default()).collect()
    }

    /// A value of the type that `schema` states.
    fn sample(&self, schema: &Value) -> Value {
        let schema = self.resolved(schema);
        if let Some(choices) = schema["oneOf"].as_array() {
            return self.sample(choices.iter().find(|it| it["type"] != "null").unwrap());
        }
        let kind = schema["type"].get(0).unwrap_or(&schema["type"]);
        match kind.as_str() {
            Some("boolean") => json!(false),
            Some("integer") => json!(1),
            Some("number") => json!(0.5),
            Some("string") => schema["enum"].get(0).cloned().unwrap_or(json!("a")),
            Some("array") => json!([self.sample(&schema["items"])]),
            _ => json!({}),
        }
    }

    /// `bodies` are accepted, and between them reach all that the route reads.
    async fn check(&self, path: &str, bodies: &[Value], set_by_route: &[&str]) {
        let content = &self.document["paths"][path]["post"]["requestBody"]["content"];
        let top = self.properties(&content["application/json"]["schema"]);
        let nested = top.get("parameters").map(|it| self.properties(it));
        let described: Vec<_> = top.iter().chain(nested.iter().flatten()).collect();

        READ.lock().unwrap().clear();
        for body in bodies {
            let (status, text) = self.post(path, body).await;
            assert_eq!(status, 200, "{path}: {text}");
        }
        let mut read = std::mem::take(&mut *READ.lock().unwrap());
        let with = |name: &str, value: Value| {
            let mut body = bodies[0].clone();
            match top.contains_key(name) || body.get("parameters").is_none() {
                true => body[name] = value,
                false => body["parameters"][name] = value,
            }
            body
        };

        for (name, schema) in described {
            assert!(read.remove(name), "{path} never reads `{name}`");
            let (_, text) = self.post(path, &with(name, self.sample(schema))).await;
            assert!(!text.contains("invalid type"), "{path}, `{name}`: {text}");
        }
        read.retain(|name| !set_by_route.contains(&name.as_str()));
        for name in read {
            let (_, text) = self.post(path, &with(&name, json!("anything"))).await;
            let is_refused = text.contains(&format!("`{name}` is not supported"));
            assert!(is_refused, "{path} reads `{name}`, which is not described");
        }
    }
}

#[tokio::test]
async fn a_described_body_has_just_the_fields_that_its_route_reads() {
    let model = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/reference/tiny/llama");
    let data = tempfile::tempdir().unwrap();
    let flags = "serve --port 0 --threads 1 --kv-memory 32MiB --admin-key".split(' ');
    let data_dir = data.path().to_str().unwrap();
    let flags = flags.chain([KEY, "--model", model, "--data-dir", data_dir]);
    let server = Server::start(&ServeArgs::parse_from(flags)).await.unwrap();
    let api = Api {
        url: format!("http://{}", server.address()),
        http: reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .build()
            .unwrap(),
        document: serde_json::from_str(&crate::api::router::describe(&server.app)).unwrap(),
    };
    tokio::spawn(server.run());

    let messages = json!([{"role": "user", "content": "Hi"}]);
    let chat = json!({"messages": messages, "max_tokens": 1});
    api.check("/v1/chat/completions", &[chat], &[]).await;
    let completion = json!({"prompt": "Hi", "max_tokens": 1});
    api.check("/v1/completions", &[completion], &[]).await;
    let responses = [
        json!({"input": "Hi", "max_output_tokens": 1}),
        json!({"input": "Hi", "max_tokens": 1}),
    ];
    api.check("/v1/responses", &responses, &REWRITTEN).await;
    let tokenize = [
        json!({"messages": messages}),
        json!({"prompt": "Hi"}),
        json!({"inputs": "Hi"}),
    ];
    api.check("/tokenize", &tokenize, &[]).await;
    let generate = [json!({"inputs": "Hi", "parameters": {"max_new_tokens": 1}})];
    for path in ["/", "/generate", "/generate_stream"] {
        api.check(path, &generate, &[]).await;
    }
}
