//! The admin key that a registry's first start makes.

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::Context;
use tempfile::NamedTempFile;

use super::new_key;
use crate::stores::digest;
use crate::stores::registry::{Editor, Registry};

const FILE: &str = "admin-key";

/// Where the operator finds the admin key.
pub(crate) enum AdminKeySource {
    /// In the server's settings.
    Given,
    /// Made by this start, to be shown on its terminal.
    New(String),
    /// Used when standard output is no terminal: it is then usually a log, which many can read.
    InFile(PathBuf),
    /// Only its digest is known here.
    Elsewhere,
}

impl AdminKeySource {
    /// Makes one if the registry has none. If several replicas start together, only one's is kept.
    pub(super) async fn find_or_create(
        registry: &Registry,
        editor: &Editor,
        data_dir: &Path,
    ) -> anyhow::Result<Self> {
        let file = data_dir.join(FILE);
        if let Some(current) = registry.admin_key_digest().await? {
            let saved = std::fs::read_to_string(&file);
            return Ok(match saved {
                Ok(key) if digest::of_bytes(key.trim()) == current => Self::InFile(file),
                _ => Self::Elsewhere,
            });
        }
        let (key, is_shown) = (new_key(), io::stdout().is_terminal());
        // Saved first, so that the registry never accepts only a key that nobody has.
        if !is_shown {
            let saved = save(&key, data_dir);
            saved.with_context(|| format!("cannot write the admin key to {}", file.display()))?;
        }
        let digest = digest::of_bytes(&key);
        let is_kept = registry.create_admin_key(editor, &digest).await?;
        Ok(match (is_kept, is_shown) {
            (true, true) => Self::New(key),
            (true, false) => Self::InFile(file),
            (false, true) => Self::Elsewhere,
            (false, false) => std::fs::remove_file(file).map(|()| Self::Elsewhere)?,
        })
    }
}

/// A temporary file has mode 0600 from its creation.
fn save(key: &str, data_dir: &Path) -> io::Result<()> {
    let mut file = NamedTempFile::new_in(data_dir)?;
    writeln!(file, "{key}")?;
    file.persist(data_dir.join(FILE))?.sync_all()
}
