//! `loraloom reset-admin-key`, for whoever can reach the registry but has lost the key.

use super::registry::RegistryArgs;
use super::terminal;
use crate::services::auth;
use crate::stores::digest;
use crate::stores::registry::Editor;

pub(super) async fn reset(args: RegistryArgs) -> anyhow::Result<()> {
    let registry = args.open().await?;
    let editor = Editor::command_line(registry.default_tenant().await?);
    let key = auth::new_key();
    let digest = digest::of_bytes(&key);
    registry.replace_admin_key(&editor, &digest).await?;
    terminal::print(key)?;
    terminal::remark(
        "Keep it: it is shown only this once. A server that has --admin-key ignores it.",
    );
    Ok(())
}
