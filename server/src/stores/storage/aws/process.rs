//! Credentials from the command in a profile's `credential_process`.

use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use jiff::{SignedDuration, Timestamp};
use object_store::CredentialProvider;
use object_store::aws::AwsCredential;
use serde::Deserialize;
use tokio::process::Command;
use tokio::sync::Mutex;

const TIMEOUT: Duration = Duration::from_secs(60);
/// A request must not outlast the credentials that it was signed with.
const RENEW_BEFORE: SignedDuration = SignedDuration::from_mins(1);

pub(super) struct CredentialProcess {
    command: String,
    /// The last credentials, with their expiry.
    last: Mutex<Option<(Arc<AwsCredential>, Timestamp)>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Output {
    version: u32,
    access_key_id: String,
    secret_access_key: String,
    session_token: Option<String>,
    expiration: Option<String>,
}

impl CredentialProcess {
    pub(super) fn new(command: &str) -> Self {
        Self {
            command: command.into(),
            last: Mutex::default(),
        }
    }

    /// Errors quote neither the command nor its output, since both may hold secrets.
    async fn run(&self) -> anyhow::Result<(Arc<AwsCredential>, Timestamp)> {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", &self.command]);
        let running = shell.stdin(Stdio::null()).kill_on_drop(true).output();
        let ended = tokio::time::timeout(TIMEOUT, running).await;
        let ended = ended.context("it does not end")??;
        ensure!(ended.status.success(), "it failed with {}", ended.status);
        let output = serde_json::from_slice::<Output>(&ended.stdout).ok();
        let output = output
            .filter(|output| output.version == 1)
            .context("it must print JSON with `Version` 1, `AccessKeyId` and `SecretAccessKey`")?;
        let expiry = output
            .expiration
            .map(|time| time.parse::<Timestamp>())
            .transpose();
        let expiry = expiry.context("its `Expiration` is no RFC 3339 time")?;
        let credential = AwsCredential {
            key_id: output.access_key_id,
            secret_key: output.secret_access_key,
            token: output.session_token,
        };
        Ok((credential.into(), expiry.unwrap_or(Timestamp::MAX)))
    }
}

impl std::fmt::Debug for CredentialProcess {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("CredentialProcess")
    }
}

#[async_trait::async_trait]
impl CredentialProvider for CredentialProcess {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let mut last = self.last.lock().await;
        if let Some((credential, expiry)) = &*last
            && Timestamp::now().duration_until(*expiry) > RENEW_BEFORE
        {
            return Ok(credential.clone());
        }
        let renewed = self
            .run()
            .await
            .map_err(|cause| object_store::Error::Generic {
                store: "S3",
                source: format!("cannot use the AWS profile's credential_process: {cause:#}")
                    .into(),
            })?;
        Ok(last.insert(renewed).0.clone())
    }
}
