//! What `loraloom serve` prints once it is ready.

use std::fmt::Write;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use bytesize::ByteSize;
use serde_json::json;

use super::ServeArgs;
use crate::commands::serve::startup::Server;
use crate::services::auth::AdminKeySource;

pub(super) async fn banner(server: &Server, args: &ServeArgs) -> String {
    let app = &server.app;
    let registry = match args.database_url {
        Some(_) => "Postgres",
        None => "SQLite",
    };
    let mut text = String::new();
    for base in app.bases.iter() {
        let info = base.engine.info();
        let state = match info.state_bytes {
            0 => String::new(),
            bytes => format!(", {} of state for each sequence", ByteSize(bytes as u64)),
        };
        _ = writeln!(
            text,
            "Model: {} ({}, context {} tokens, KV cache {} tokens{state})",
            base.name, info.architecture, info.max_model_len, info.kv_tokens,
        );
    }
    // These differ where the models' weights are in different formats.
    let mut devices = Vec::from_iter(app.bases.iter().map(|base| &*base.engine.info().device));
    devices.dedup();
    _ = writeln!(
        text,
        "Device: {}\nData: {} ({registry})",
        devices.join("; "),
        app.data_dir.path().display()
    );
    _ = match &server.admin_key {
        AdminKeySource::New(key) => writeln!(
            text,
            "Admin key: {key}\n  Keep it: it is shown only this once."
        ),
        AdminKeySource::InFile(file) => writeln!(
            text,
            "Admin key file: {}\n  Only this user can read it. Delete it once you have kept the key.",
            file.display()
        ),
        AdminKeySource::Given => writeln!(text, "The admin key is the one that you gave."),
        AdminKeySource::Elsewhere => writeln!(
            text,
            "The admin key was made earlier. If it is lost, run `loraloom reset-admin-key`."
        ),
    };
    let (curl, scheme) = (example(server).await, server.port.scheme());
    format!(
        "{text}Try it:\n  {curl}\nConsole: {scheme}://{}/console/\nListening on {scheme}://{}\n",
        reachable(server.address()),
        server.address()
    )
}

/// A curl command for the first adapter on the command line, or else for the base model.
async fn example(server: &Server) -> String {
    let (app, tenant) = (&server.app, server.default_tenant.clone());
    let catalog = app.models.tenant_catalog(&app.server_quota, tenant);
    let load = async {
        let resolved = catalog.resolve(server.first_adapter.as_deref()).await?;
        catalog.load_processor(resolved).await
    };
    let (model, has_template) = match load.await {
        Ok((_, model)) => (model.name, model.processor.has_template()),
        Err(_) => (app.bases.first().name.clone(), false),
    };
    let max_tokens = server.engine().info().max_model_len.min(64);
    let (route, body) = if has_template {
        let messages = json!([{"role": "user", "content": "What is the capital of France?"}]);
        let body = json!({"model": model, "messages": messages, "max_tokens": max_tokens});
        ("chat/completions", body)
    } else {
        let prompt = "The capital of France is";
        let body = json!({"model": model, "prompt": prompt, "max_tokens": max_tokens});
        ("completions", body)
    };
    let quoted = |text: String| text.replace('\'', r"'\''");
    let key = match &server.admin_key {
        AdminKeySource::New(key) => key.clone(),
        AdminKeySource::InFile(file) => format!("$(cat '{}')", quoted(file.display().to_string())),
        AdminKeySource::Given | AdminKeySource::Elsewhere => "$LORALOOM_ADMIN_KEY".into(),
    };
    let certificate = server.self_signed_certificate.as_ref();
    let trust =
        certificate.map(|file| format!("--cacert '{}' ", quoted(file.display().to_string())));
    format!(
        "curl {}'{}://{}/v1/{route}' -H \"Authorization: Bearer {key}\" \
         -H 'Content-Type: application/json' -d '{}'",
        trust.unwrap_or_default(),
        server.port.scheme(),
        reachable(server.address()),
        quoted(body.to_string()),
    )
}

fn reachable(mut address: SocketAddr) -> SocketAddr {
    match address {
        _ if !address.ip().is_unspecified() => {}
        SocketAddr::V4(_) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
        SocketAddr::V6(_) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
    }
    address
}
