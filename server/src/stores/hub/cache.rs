//! The hub cache's standard layout.
//!
//! ```text
//! models--OWNER--NAME/blobs/ETAG               a file's bytes
//!                     snapshots/COMMIT/FILE    a link to them
//!                     .no_exist/COMMIT/FILE    the commit has no such file
//!                     trees/COMMIT.json        the commit's files, as some tools record them
//!                     refs/REVISION            the commit in use for a branch or a tag
//! .locks/models--OWNER--NAME/ETAG.lock
//! ```

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::IgnoredAny;

pub(super) const UNWRITABLE: &str = "cannot write to the hub cache";

/// The contents of our markers in `.no_exist`. Other tools' are empty, and so are those of 0.1.0:
/// they may come from any 404, such as a proxy's.
const CONFIRMED: &str = "confirmed\n";

/// Whether `text` is safe as a file name. Commits and etags come from the network.
pub(super) fn is_identifier(text: &str) -> bool {
    (1..=128).contains(&text.len()) && text.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-')
}

/// The digest of a snapshot's large file, which is its blob's name unless the blob has been
/// written to since it was linked.
pub(crate) fn cached_digest(file: &Path) -> Option<String> {
    let blob = fs::read_link(file).ok()?;
    let hex = blob.strip_prefix("../../blobs").ok()?.to_str()?;
    let linked = file.symlink_metadata().ok()?.modified().ok()?;
    let is_untouched = file.metadata().ok()?.modified().ok()? <= linked;
    digest_in(hex).filter(|_| is_untouched)
}

/// A large file's etag is its SHA-256. A small file's is its git object id, which is shorter.
pub(super) fn digest_in(etag: &str) -> Option<String> {
    (etag.len() == 64).then(|| crate::stores::digest::from_hex(etag))
}

fn is_commit(revision: &str) -> bool {
    revision.len() == 40 && revision.bytes().all(|b| b.is_ascii_hexdigit())
}

#[derive(Clone)]
pub(super) struct Repository {
    folder: PathBuf,
    locks: PathBuf,
}

impl Repository {
    pub(super) fn new(cache: &Path, id: &str) -> Self {
        let name = format!("models--{}", id.replace('/', "--"));
        Self {
            folder: cache.join(&name),
            locks: cache.join(".locks").join(name),
        }
    }

    /// What `revision` stood for when it was last fetched.
    pub(super) fn cached_snapshot(&self, revision: &str) -> Option<Snapshot> {
        if is_commit(revision) {
            return Some(self.snapshot(revision)).filter(|snapshot| snapshot.folder().is_dir());
        }
        let commit = fs::read_to_string(self.folder.join("refs").join(revision)).ok()?;
        is_identifier(commit.trim()).then(|| self.snapshot(commit.trim()))
    }

    pub(super) fn snapshot(&self, commit: &str) -> Snapshot {
        Snapshot {
            repository: self.clone(),
            commit: commit.into(),
        }
    }
}

#[derive(Clone)]
pub(super) struct Snapshot {
    repository: Repository,
    pub(super) commit: String,
}

impl Snapshot {
    pub(super) fn folder(&self) -> PathBuf {
        self.repository.folder.join("snapshots").join(&self.commit)
    }

    pub(super) fn has(&self, file: &str) -> bool {
        self.folder().join(file).is_file()
    }

    /// Whether the file is cached, or is certain not to exist in this commit.
    pub(super) fn is_cached_or_absent(&self, file: &str) -> bool {
        #[derive(Deserialize)]
        struct Tree {
            files: HashMap<String, IgnoredAny>,
        }
        let tree_lacks_it = || {
            let (trees, name) = (self.repository.folder.join("trees"), &self.commit);
            let tree = loraloom_engine::read_json::<Tree>(&trees, &format!("{name}.json"));
            matches!(tree, Ok(Some(tree)) if !tree.files.contains_key(file))
        };
        let marker = fs::read_to_string(self.absence_marker(file));
        self.has(file) || marker.is_ok_and(|text| text == CONFIRMED) || tree_lacks_it()
    }

    /// As [`Self::is_cached_or_absent`], but it believes any tool's marker.
    pub(super) fn is_cached_or_marked(&self, file: &str) -> bool {
        self.is_cached_or_absent(file) || self.absence_marker(file).exists()
    }

    fn absence_marker(&self, file: &str) -> PathBuf {
        let markers = self.repository.folder.join(".no_exist");
        markers.join(&self.commit).join(file)
    }

    pub(super) fn mark_absent(&self, file: &str) -> io::Result<()> {
        fs::write(with_parents(self.absence_marker(file))?, CONFIRMED)
    }

    pub(super) fn unmark_absent(&self, file: &str) -> io::Result<()> {
        match fs::remove_file(self.absence_marker(file)) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed,
        }
    }

    pub(super) fn blob(&self, etag: &str) -> io::Result<PathBuf> {
        with_parents(self.repository.folder.join("blobs").join(etag))
    }

    /// Blocks until no other process is fetching this blob.
    pub(super) fn lock_blob(&self, etag: &str) -> io::Result<File> {
        let path = self.repository.locks.join(format!("{etag}.lock"));
        let lock = File::create(with_parents(path)?)?;
        match lock.lock() {
            Err(cause) if cause.kind() != io::ErrorKind::Unsupported => Err(cause),
            _ => Ok(lock),
        }
    }

    pub(super) fn link(&self, file: &str, etag: &str) -> io::Result<()> {
        if self.has(file) {
            return Ok(());
        }
        let link = with_parents(self.folder().join(file))?;
        // It may be there as a link to a blob that has been removed.
        _ = fs::remove_file(&link);
        let up = "../".repeat(1 + file.split('/').count());
        std::os::unix::fs::symlink(format!("{up}blobs/{etag}"), link)
    }

    /// Records that `revision` stands for this commit.
    pub(super) fn write_ref(&self, revision: &str) -> io::Result<()> {
        let named = self.repository.cached_snapshot(revision);
        if is_commit(revision) || named.is_some_and(|named| named.commit == self.commit) {
            return Ok(());
        }
        let reference = with_parents(self.repository.folder.join("refs").join(revision))?;
        let partial = reference.with_added_extension(format!("{}.incomplete", std::process::id()));
        let mut file = File::create(&partial)?;
        file.write_all(self.commit.as_bytes())?;
        file.sync_all()?;
        fs::rename(partial, reference)
    }
}

fn with_parents(path: PathBuf) -> io::Result<PathBuf> {
    fs::create_dir_all(path.parent().unwrap_or(Path::new(".")))?;
    Ok(path)
}
