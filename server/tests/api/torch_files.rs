//! An adapter in `adapter_model.bin`, by each way in.

use std::fs;

use reqwest::multipart::Form;
use tempfile::TempDir;

use crate::hub::mock;
use crate::support::{Database, Serve, adapter, copy_files, file_part, json, tiny};

/// The tiny Llama's `qv`, as torch saves it.
pub(crate) const PICKLED: &str = "../torch_files/qv";

#[tokio::test]
async fn it_is_served_as_its_safetensors_are_and_after_a_restart() {
    let (home, folder) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let (hub, folder) = (mock::start(PICKLED).await, folder.path());
    copy_files(&tiny(PICKLED), folder);
    for unread in ["training_args.bin", "optimizer.pt"] {
        let arguments = tiny("../torch_files/refused/arguments.bin");
        fs::copy(arguments, folder.join(unread)).unwrap();
    }
    let serve = |flags: &[&str]| {
        Serve::llama(home.path(), &Database::Sqlite, flags)
            .env("HF_ENDPOINT", &hub.lock().unwrap().url)
            .env("HF_HUB_OFFLINE", "0")
    };
    let at_start = format!("folder={}", folder.display());
    let server = serve(&["--lora-modules", &at_start]).start().await;
    let admin = server.admin();
    admin
        .upload("plain", &adapter("qv"), None)
        .await
        .expect(201);
    admin.upload("parts", folder, None).await.expect(201);
    let mut archive = tar::Builder::new(Vec::new());
    archive.append_dir_all("out", folder).unwrap();
    let form = Form::new().part("file", file_part("a.tar", archive.into_inner().unwrap()));
    admin.upload_form("archive", form).await.expect(201);
    let source = json!({"source": "hf://owner/tiny"});
    admin
        .post("~/adapters/hub/versions", source)
        .await
        .expect(201);
    server.kill().await;

    let server = serve(&[]).start().await;
    let want = server.admin().complete("plain").await.logprobs();
    for name in ["folder", "parts", "archive", "hub"] {
        assert_eq!(
            server.admin().complete(name).await.logprobs(),
            want,
            "{name}"
        );
    }
}
