//! SHA-256 digests, written `sha256:<hex>`, and the list of files that makes up a version.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::Context;
use sha2::{Digest, Sha256};

const PREFIX: &str = "sha256:";

pub(crate) fn of_bytes(bytes: impl AsRef<[u8]>) -> String {
    format!("{PREFIX}{}", hex::encode(Sha256::digest(bytes)))
}

pub(crate) fn of_file(path: &Path) -> io::Result<String> {
    let mut file = File::open(path)?;
    let mut hasher = Sha256::new();
    let mut buffer = vec![0; 1 << 18];
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(format!("{PREFIX}{}", hex::encode(hasher.finalize()))),
            read => hasher.update(&buffer[..read]),
        }
    }
}

pub(crate) fn from_hex(hex: &str) -> String {
    format!("{PREFIX}{hex}")
}

pub(crate) fn hex_part(digest: &str) -> &str {
    digest.strip_prefix(PREFIX).unwrap_or(digest)
}

/// A digest of the files' sizes, times and inodes. It changes whenever one of them does, and reads
/// none.
pub(crate) fn stamp<'a>(
    folder: &Path,
    names: impl IntoIterator<Item = &'a str>,
) -> anyhow::Result<String> {
    let mut text = String::new();
    for name in names {
        let file = folder.join(name).metadata().context(name.to_owned())?;
        let modified = file.modified()?.duration_since(std::time::UNIX_EPOCH);
        let (bytes, modified) = (file.len(), modified.unwrap_or_default().as_nanos());
        _ = write!(text, "{name} {bytes} {modified}");
        // Copying tools can restore the time of modification, but not these.
        let (inode, seconds, nanoseconds) = (file.ino(), file.ctime(), file.ctime_nsec());
        _ = writeln!(text, " {inode} {seconds} {nanoseconds}");
    }
    Ok(of_bytes(text))
}

/// Each file's digest, by file name.
#[derive(Debug, Clone, Default)]
pub(crate) struct Manifest(pub(crate) BTreeMap<String, String>);

impl Manifest {
    /// Hashes those of `names` that `folder` holds.
    pub(crate) fn of_folder<'a>(
        folder: &Path,
        names: impl IntoIterator<Item = &'a str>,
    ) -> io::Result<Self> {
        let mut files = BTreeMap::new();
        for name in names {
            match of_file(&folder.join(name)) {
                Ok(digest) => _ = files.insert(name.to_owned(), digest),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => return Err(error),
            }
        }
        Ok(Self(files))
    }

    /// The entries for `names`.
    pub(crate) fn only<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> Self {
        let entry = |name: &str| Some((name.to_owned(), self.0.get(name)?.clone()));
        Self(names.into_iter().filter_map(entry).collect())
    }

    /// The digest of what `sha256sum` prints for these files, in order of name.
    pub(crate) fn digest(&self) -> String {
        let lines = self.0.iter();
        let lines = lines.map(|(name, digest)| format!("{}  {name}\n", hex_part(digest)));
        of_bytes(lines.collect::<String>())
    }
}
