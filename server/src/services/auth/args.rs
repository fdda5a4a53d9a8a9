//! The flags that decide which keys and tokens a server accepts.

use std::time::Duration;

use anyhow::ensure;

use super::jwt::JwtArgs;

#[derive(clap::Args)]
pub(crate) struct AccessArgs {
    /// Accept these keys in this run, as `infer` keys of tenant `default`
    #[arg(long, env = "LORALOOM_API_KEY", value_name = "KEY", num_args = 1..)]
    pub(super) api_key: Vec<String>,

    #[command(flatten)]
    pub(super) jwt: JwtArgs,

    /// How long known keys and adapters keep serving while Postgres cannot be reached
    #[arg(long, env = "LORALOOM_OUTAGE_GRACE", value_name = "SECONDS")]
    #[arg(default_value_t = 600)]
    outage_grace: u64,
}

impl AccessArgs {
    pub(crate) fn outage_grace(&self) -> Duration {
        Duration::from_secs(self.outage_grace)
    }
}

pub(super) fn check_given_key(flag: &str, key: &str) -> anyhow::Result<()> {
    ensure!(
        !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_graphic()),
        "{flag} must be printable ASCII with no spaces, and cannot be empty"
    );
    Ok(())
}
