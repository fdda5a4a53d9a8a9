//! What a new version inherits of a profile, and which profiles are refused.

use serde_json::Value;

use crate::support::{
    Client, Database, Reply, TestApp, adapter, file_part, folder_form, json, tiny,
};

on_both_databases!(an_upload_inherits_field_by_field);

const TEMPLATE_FILE: &str = "chat_template.jinja";

/// Uploads the adapter `qv` as `a`, with further `files`.
async fn upload(client: &Client, files: &[(&str, &str)], part: Option<Value>) -> Reply {
    let mut form = folder_form(&adapter("qv"));
    for &(name, text) in files {
        form = form.part("file", file_part(name, text));
    }
    if let Some(part) = part {
        form = form.text("profile", part.to_string());
    }
    client.upload_form("a", form).await
}

fn template(opener: &str) -> String {
    format!("{{% for m in messages %}}{opener}{{{{ m.content }}}}\n{{% endfor %}}")
}

async fn an_upload_inherits_field_by_field(database: Database) {
    let app = TestApp::start_on(database, "llama", &[]).await;
    let admin = app.admin();
    // The file, the part, the resulting profile, `inherited` and `replaced`.
    let steps = json!([
        [null, {"stop": ["A"]}, {"stop": ["A"]}, [], []],
        [null, null, {"stop": ["A"]}, ["stop"], []],
        [{"defaults": {"top_k": 5, "top_p": 0.5}}, null,
         {"stop": ["A"], "defaults": {"top_k": 5, "top_p": 0.5}}, ["stop"], []],
        [{"defaults": {"top_k": 6}, "stop": "A"}, null,
         {"stop": ["A"], "defaults": {"top_k": 6, "top_p": 0.5}},
         ["defaults.top_p"], ["defaults.top_k"]],
        [{"stop": ["B"], "infer_stops": false}, {"stop": ["C"]},
         {"stop": ["C"], "infer_stops": false, "defaults": {"top_k": 6, "top_p": 0.5}},
         ["defaults"], ["stop"]],
        [{"infer_stops": null}, {"defaults": {"top_p": null}},
         {"stop": ["C"], "defaults": {"top_k": 6}},
         ["stop", "defaults.top_k"], ["infer_stops", "defaults.top_p"]],
        [null, {}, {}, [], ["stop", "defaults"]],
    ]);
    for step in steps.as_array().unwrap() {
        let file = step[0].to_string();
        let files = Vec::from_iter(step[0].is_object().then_some(("loraloom.json", &*file)));
        let part = step[1].is_object().then(|| step[1].clone());
        let version = upload(&admin, &files, part).await.expect(201);
        let found = ["profile", "inherited", "replaced"].map(|field| &version[field]);
        assert_eq!(found, [&step[2], &step[3], &step[4]], "{step}");
        assert_eq!(admin.get("~/adapters/a").await.expect(200), version);
    }
    let patched = admin.patch("~/adapters/a", json!({"stop": ["D"]})).await;
    assert_eq!(patched.expect(200)["replaced"], json!([]));
}

#[tokio::test]
async fn a_folders_template_beats_the_profiles_unless_it_is_the_same_as_before() {
    let app = TestApp::start("llama", &[]).await;
    let admin = app.admin();
    let [first, second, set] = ["1:", "2:", "set:"].map(template);
    let in_config = |text: &str| json!({"chat_template": text}).to_string();
    let of_base = admin.get("/tokenizer_info").await.expect(200)["chat_template"].take();
    let of_base = of_base.as_str().unwrap();
    let crlf = first.replace('\n', "\r\n") + "\r\n";
    let config = "tokenizer_config.json";
    upload(&admin, &[], None).await.expect(201);
    for (file, in_force) in [
        (None, &*set),
        (Some((TEMPLATE_FILE, of_base)), &set),
        (Some((TEMPLATE_FILE, &first)), &first),
        (Some((TEMPLATE_FILE, &first)), &set),
        (Some((TEMPLATE_FILE, &crlf)), &set),
        (Some((config, &in_config(&first))), &set),
        (Some((config, &in_config(&second))), &second),
        (Some((TEMPLATE_FILE, of_base)), of_base),
    ] {
        let profile = json!({"chat_template": set, "stop": ["END"]});
        admin.patch("~/adapters/a", profile).await.expect(200);
        let version = upload(&admin, file.as_slice(), None).await.expect(201);
        let info = admin.get("/tokenizer_info?model=a").await.expect(200);
        assert_eq!(info["chat_template"], in_force, "{file:?}");
        assert_eq!(version["chat_template"], in_force);
        let expected = match in_force == set {
            true => json!([["chat_template", "stop"], []]),
            false => json!([["stop"], ["chat_template"]]),
        };
        assert_eq!(json!([version["inherited"], version["replaced"]]), expected);
    }
    let part = Some(json!({"chat_template": set}));
    let both = upload(&admin, &[(TEMPLATE_FILE, &first)], part).await;
    assert_eq!(both.expect(201)["chat_template"], set);
    let oldest = admin.get("~/adapters/a/versions/1").await.expect(200);
    assert_eq!(oldest["chat_template"], of_base);
}

#[tokio::test]
async fn token_ids_are_not_inherited_across_base_models() {
    let qwen = tiny("qwen2");
    let flags = [
        "--model",
        qwen.to_str().unwrap(),
        "--served-model-name",
        "base",
        "org/qwen",
    ];
    let app = TestApp::start("llama", &flags).await;
    let admin = app.admin();
    let profile = json!({"stop": ["END"], "stop_token_ids": [9], "eos_token_ids": [8]});
    upload(&admin, &[], Some(profile)).await.expect(201);
    let moved = super::bases::upload_for_qwen(&admin, "a").await.expect(201);
    assert_eq!(moved["profile"], json!({"stop": ["END"]}));
    assert_eq!(
        moved["replaced"],
        json!(["stop_token_ids", "eos_token_ids"])
    );
}

#[tokio::test]
async fn no_route_stores_a_template_that_cannot_render_or_a_stop_of_spaces() {
    let app = TestApp::start("llama", &[]).await;
    let admin = app.admin();
    upload(&admin, &[], None).await.expect(201);
    let each = |body: &str| format!("{{% for m in messages %}}{body}{{% endfor %}}");
    let only = |role: &str, body: &str| {
        each(&format!(
            "{{{{ m.content }}}}{{% if m.role == '{role}' %}}{body}{{% endif %}}"
        ))
    };
    let templates = [
        (each("{{ m.contnet }}"), "`contnet`"),
        (
            each("{{ m.contnet if m.role == 'assistant' else m.content }}"),
            "the assistant's text",
        ),
        (each("User: {{ m['value'] | upper }}"), "`value`"),
        (each("{{ 'User: ' + m.contnet }}"), "cannot be rendered"),
        (each("{{ m.content | shout }}"), "shout"),
        (only("assistant", "{{ m.a.b }}"), "(user, assistant, user)"),
        (only("system", "{{ m.a.b }}"), "(system, user)"),
        ("{{ raise_exception('never') }}".into(), "never"),
        (
            "{% for m in mesages %}{{ m.content }}{% endfor %}".into(),
            "writes nothing",
        ),
    ];
    let mut profiles = vec![(json!({"stop": ["END", "  "]}), "only spaces")];
    for (text, cause) in &templates {
        (upload(&admin, &[(TEMPLATE_FILE, text)], None).await).refused(422, cause);
        profiles.push((json!({"chat_template": text}), cause));
    }
    for (profile, cause) in profiles {
        let file = [("loraloom.json", &*profile.to_string())];
        for reply in [
            upload(&admin, &file, None).await,
            upload(&admin, &[], Some(profile.clone())).await,
            admin.patch("~/adapters/a", profile.clone()).await,
            (admin.put("~/deployments/live", json!({"profile": profile}))).await,
        ] {
            reply.refused(422, cause);
        }
    }
    let config = [("generation_config.json", r#"{"stop_strings": [" "]}"#)];
    (upload(&admin, &config, None).await).refused(422, "`stop_strings`");
    let draft = json!({"adapter": "a/1", "profile": {"stop": " "}, "messages": []});
    let preview = admin.post("~/preview", draft).await.expect(200);
    assert!(preview["refusal"].as_str().unwrap().contains("only spaces"));
    assert_eq!(admin.list("~/adapters/a/versions", "version").await, [1]);
    assert_eq!(admin.list("~/deployments", "name").await, ["base"]);

    for text in [
        only("system", "{{ raise_exception('no system role') }}"),
        only("assistant", "{{ raise_exception('one turn only') }}"),
        "{{ messages[0].content + messages[1].content }}".into(),
        "{{ messages[-1].content | upper }}".into(),
    ] {
        let profile = json!({"chat_template": text, "stop": ["\n", " END"]});
        admin.patch("~/adapters/a", profile).await.expect(200);
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_profile_file_is_not_blamed_when_no_sandbox_can_start() {
    use std::fs::{Permissions, set_permissions};
    use std::os::unix::fs::PermissionsExt;

    let home = tempfile::tempdir().unwrap();
    let binary = home.path().join("loraloom");
    // A file that this process had open for writing could be busy in another test's child.
    let mut copy = tokio::process::Command::new("cp");
    let copied = copy
        .arg(env!("CARGO_BIN_EXE_loraloom"))
        .arg(&binary)
        .status();
    assert!(copied.await.unwrap().success());
    let serve = crate::support::Serve::llama(home.path(), &Database::Sqlite, &[]);
    let server = serve.run_by(&binary).start().await;
    let admin = server.admin();
    let file = |template: &str| json!({"chat_template": template}).to_string();
    let first = file("{{ messages[0].content }}");
    (upload(&admin, &[("loraloom.json", &first)], None).await).expect(201);

    // A sandbox process is the server's own executable.
    set_permissions(&binary, Permissions::from_mode(0o600)).unwrap();
    server.kill_sandboxes().await;
    let second = file("> {{ messages[0].content }}");
    let files = [("loraloom.json", second.as_str())];
    (upload(&admin, &files, None).await).refused(503, "cannot run a sandbox");

    set_permissions(&binary, Permissions::from_mode(0o700)).unwrap();
    upload(&admin, &files, None).await.expect(201);
}
