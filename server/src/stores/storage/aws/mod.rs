//! How to reach S3, from the variables and the files that AWS's own tools read.

mod process;
mod profile;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key};
use object_store::{Certificate, ClientOptions, HeaderValue, RetryConfig};

use crate::stores::USER_AGENT;
use process::CredentialProcess;
use profile::Profile;

const READ_TIMEOUT: Duration = Duration::from_secs(60);
const RETRIES: usize = 3;

/// The environment, without what is empty.
type Variables = BTreeMap<String, String>;

/// A profile's settings, and the variables that they stand for.
type Names<'a> = &'a [(&'a str, &'a str)];
const KEYS: Names = &[
    ("aws_access_key_id", "AWS_ACCESS_KEY_ID"),
    ("aws_secret_access_key", "AWS_SECRET_ACCESS_KEY"),
    ("aws_session_token", "AWS_SESSION_TOKEN"),
];
const WEB_IDENTITY: Names = &[
    ("web_identity_token_file", "AWS_WEB_IDENTITY_TOKEN_FILE"),
    ("role_arn", "AWS_ROLE_ARN"),
    ("role_session_name", "AWS_ROLE_SESSION_NAME"),
];
/// Of two settings for one variable, the first wins.
const CONNECTION: Names = &[
    ("region", "AWS_DEFAULT_REGION"),
    ("ca_bundle", "AWS_CA_BUNDLE"),
    ("s3.endpoint_url", "AWS_ENDPOINT_URL"),
    ("endpoint_url", "AWS_ENDPOINT_URL"),
];

/// All that a client needs but its bucket.
pub(super) struct Settings {
    pub(super) builder: AmazonS3Builder,
    /// A copy of the options in `builder`, which does not give them back.
    pub(super) options: ClientOptions,
}

impl Settings {
    pub(super) fn from_environment() -> anyhow::Result<Self> {
        let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        };
        let variables = std::env::vars_os().filter_map(text);
        Self::read(variables.filter(|(_, value)| !value.is_empty()).collect())
    }

    /// A variable wins over the profile.
    fn read(mut variables: Variables) -> anyhow::Result<Self> {
        let profile = Profile::read(&variables)?;
        if let Some(endpoint) = variables.remove("AWS_ENDPOINT") {
            variables
                .entry("AWS_ENDPOINT_URL".into())
                .or_insert(endpoint);
        }
        fill(&mut variables, &profile, CONNECTION);
        let process = take_credentials(&mut variables, &profile)?;
        let mut options = client_options(&variables)?;
        let mut builder = AmazonS3Builder::new()
            .with_retry(RetryConfig {
                max_retries: RETRIES,
                ..RetryConfig::default()
            })
            // Some stores have no bulk delete, and blobs are deleted one by one anyway.
            .with_config(Key::DisableBulkDelete, "true");
        for (name, value) in variables
            .iter()
            .filter(|(name, _)| name.starts_with("AWS_"))
        {
            match name.to_ascii_lowercase().parse() {
                Ok(Key::Client(key)) => options = options.with_config(key, value),
                Ok(key) => builder = builder.with_config(key, value),
                Err(_) => {}
            }
        }
        let has = |key| builder.get_config_value(&key).is_some();
        // With none of these the client would ask whatever answers at the instance metadata address.
        ensure!(
            process.is_some()
                || (has(Key::AccessKeyId) && has(Key::SecretAccessKey))
                || (has(Key::WebIdentityTokenFile) && has(Key::RoleArn))
                || (has(Key::ContainerCredentialsFullUri)
                    && has(Key::ContainerAuthorizationTokenFile))
                || has(Key::ContainerCredentialsRelativeUri)
                || has(Key::MetadataEndpoint),
            "there are no credentials for S3; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, \
             AWS_PROFILE, or AWS_METADATA_ENDPOINT to use an instance's role"
        );
        if let Some(process) = process {
            builder = builder.with_credentials(Arc::new(process));
        }
        let endpoint = [Key::S3Endpoint, Key::Endpoint].map(|key| builder.get_config_value(&key));
        if let Some(endpoint) = endpoint.into_iter().flatten().next() {
            options = with_endpoint(options, &endpoint)?;
        }
        let builder = builder.with_client_options(options.clone());
        Ok(Self { builder, options })
    }
}

/// Sets those of `names` that are not set yet from the profile.
fn fill(variables: &mut Variables, profile: &Profile, names: Names) {
    for &(setting, variable) in names {
        if let Some(value) = profile.get(setting) {
            variables.entry(variable.into()).or_insert(value.into());
        }
    }
}

/// Credentials come whole from one source, in the order of AWS's tools.
fn take_credentials(
    variables: &mut Variables,
    profile: &Profile,
) -> anyhow::Result<Option<CredentialProcess>> {
    let is_set = |names: Names| variables.contains_key(names[0].1);
    if is_set(KEYS) || is_set(WEB_IDENTITY) {
        return Ok(None);
    }
    let has = |setting: &str| profile.get(setting).is_some();
    let names = if has("web_identity_token_file") {
        WEB_IDENTITY
    } else if let Some(setting) = ["role_arn", "sso_account_id"]
        .into_iter()
        .find(|it| has(it))
    {
        bail!(
            "the AWS profile `{0}` has `{setting}`, which only AWS's own tools can use; set \
             AWS_PROFILE to a profile with `credential_process = aws configure export-credentials \
             --profile {0}`",
            profile.name
        );
    } else if has("aws_access_key_id") {
        KEYS
    } else {
        return Ok(profile
            .get("credential_process")
            .map(CredentialProcess::new));
    };
    variables.retain(|variable, _| names.iter().all(|(_, name)| name != variable));
    fill(variables, profile, names);
    Ok(None)
}

fn client_options(variables: &Variables) -> anyhow::Result<ClientOptions> {
    // The default bounds a whole request, which a large adapter would outlast.
    let options = ClientOptions::new()
        .with_timeout_disabled()
        .with_read_timeout(READ_TIMEOUT)
        .with_user_agent(HeaderValue::from_static(USER_AGENT));
    let Some(file) = variables.get("AWS_CA_BUNDLE") else {
        return Ok(options);
    };
    let pem = std::fs::read(profile::expand_home(file, variables));
    let pem = pem.with_context(|| format!("cannot read AWS_CA_BUNDLE {file}"))?;
    let roots = Certificate::from_pem_bundle(encoding_rs::UTF_8.decode(&pem).0.as_bytes());
    let roots = roots.ok().filter(|roots| !roots.is_empty());
    let roots = roots.with_context(|| format!("AWS_CA_BUNDLE {file} holds no PEM certificates"))?;
    let options = options.with_no_system_certificates(true);
    Ok(roots
        .into_iter()
        .fold(options, ClientOptions::with_root_certificate))
}

/// Checks the endpoint, since the client panics on one that is no URL, and allows http:// if it has
/// that.
fn with_endpoint(options: ClientOptions, endpoint: &str) -> anyhow::Result<ClientOptions> {
    let is_plain = |url: &reqwest::Url| {
        matches!(url.scheme(), "http" | "https")
            && (url.username(), url.query(), url.fragment()) == ("", None, None)
            && endpoint.parse::<http::Uri>().is_ok()
    };
    let url = reqwest::Url::parse(endpoint)
        .ok()
        .filter(is_plain)
        .context("write AWS_ENDPOINT_URL like https://s3.example.com, with no user and no query")?;
    Ok(match url.scheme() {
        "http" => options.with_allow_http(true),
        _ => options,
    })
}

#[cfg(test)]
mod tests;
