//! Gathers the files of an upload in scratch space.
//!
//! A client's path never reaches the disk. Each folder gets a number, and a file is kept only under
//! one of our own names.

mod choice;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use super::unread::{SlowTokenizer, folder_warnings, unread_files};
use super::{CONFIG_FILE, MERGED_MODEL_FILES, WEIGHTS_FILES, known_files, used_files};
use crate::api::error::ApiError;
use crate::stores::names::Quoted;
use crate::stores::storage::{Scratch, with_parent};

/// Bounds both the request and what an archive unpacks to.
pub(crate) const MAX_UPLOAD_BYTES: u64 = 4 << 30;
/// Bounds each used file but the weights, since it is parsed in memory.
const MAX_TEXT_BYTES: u64 = 64 << 20;
pub(super) const MAX_ENTRIES: usize = 10_000;
const MAX_PATH_BYTES: usize = 1024;

pub(crate) struct Staging {
    scratch: Scratch,
    /// By the client's path, without the file name.
    folders: BTreeMap<Vec<String>, Folder>,
    /// Files that only earn a warning, each with the folder that it belongs to.
    unread: Vec<(Vec<String>, &'static str)>,
    entries: usize,
}

struct Folder {
    path: PathBuf,
    files: Vec<&'static str>,
    /// A used file that the archive holds only as a link.
    link: Option<&'static str>,
}

/// Where one file's bytes go.
pub(crate) struct Slot {
    pub(crate) path: PathBuf,
    name: &'static str,
    limit: u64,
}

impl Slot {
    pub(crate) fn check_size(&self, bytes: u64) -> Result<(), ApiError> {
        if bytes <= self.limit {
            return Ok(());
        }
        let (name, limit) = (self.name, self.limit >> 20);
        Err(ApiError::too_large(format!(
            "{name} may hold at most {limit} MiB"
        )))
    }
}

/// The adapter's folder, until this is dropped.
pub(crate) struct Staged {
    pub(super) folder: PathBuf,
    pub(super) warnings: Vec<String>,
    pub(super) slow_tokenizer: Option<SlowTokenizer>,
    _scratch: Scratch,
}

impl Staging {
    pub(crate) fn new(scratch: impl Into<Scratch>) -> Self {
        Self {
            scratch: scratch.into(),
            folders: BTreeMap::new(),
            unread: Vec::new(),
            entries: 0,
        }
    }

    /// Where to write the file that the client calls `path`, or `None` if its bytes are not needed.
    pub(crate) fn slot(&mut self, path: &str) -> Result<Option<Slot>, ApiError> {
        let Some((folder, name)) = self.place(path)? else {
            return Ok(None);
        };
        let path = with_parent(&folder.path, name)?;
        if MERGED_MODEL_FILES.contains(&name) {
            fs::File::create(path)?;
            return Ok(None);
        }
        let limit = if WEIGHTS_FILES.contains(&name) {
            MAX_UPLOAD_BYTES
        } else {
            MAX_TEXT_BYTES
        };
        Ok(Some(Slot { path, name, limit }))
    }

    /// Somewhere to keep a part that may be an archive.
    pub(crate) fn archive_slot(&mut self) -> Result<Slot, ApiError> {
        self.count_entry()?;
        Ok(Slot {
            path: self
                .scratch
                .path()
                .join(format!("archive-{}", self.entries)),
            name: "an archive",
            limit: MAX_UPLOAD_BYTES,
        })
    }

    /// Notes a link, which is never followed.
    pub(super) fn link(&mut self, path: &str) -> Result<(), ApiError> {
        if let Some((folder, name)) = self.place(path)? {
            folder.link = Some(name);
        }
        Ok(())
    }

    pub(super) fn count_entry(&mut self) -> Result<(), ApiError> {
        self.entries += 1;
        if self.entries > MAX_ENTRIES {
            let message = format!("an upload may hold at most {MAX_ENTRIES} files");
            return Err(ApiError::too_large(message));
        }
        Ok(())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.folders.is_empty()
    }

    pub(crate) fn has_adapter(&self) -> bool {
        self.folders
            .values()
            .any(|folder| folder.files.contains(&CONFIG_FILE))
    }

    fn place(&mut self, path: &str) -> Result<Option<(&mut Folder, &'static str)>, ApiError> {
        self.count_entry()?;
        let mut parts = split(path)?;
        for name in unread_files() {
            let ending = split(name)?;
            if let Some(folder) = parts.strip_suffix(&ending[..]) {
                self.unread.push((folder.to_vec(), name));
            }
        }
        let name = known_files().chain(MERGED_MODEL_FILES).find(|name| {
            let mut ending = parts.iter().rev();
            name.rsplit('/')
                .all(|part| ending.next().is_some_and(|own| own == part))
        });
        let Some(name) = name.filter(|_| !parts.iter().any(|part| part == "__MACOSX")) else {
            return Ok(None);
        };
        parts.truncate(parts.len() - name.split('/').count());
        let unused_path = self.scratch.path().join(self.folders.len().to_string());
        let folder = self.folders.entry(parts).or_insert(Folder {
            path: unused_path,
            files: Vec::new(),
            link: None,
        });
        if folder.files.contains(&name) {
            let message = format!("the upload holds {} twice", Quoted(path));
            return Err(ApiError::unprocessable(message));
        }
        fs::create_dir_all(&folder.path)?;
        folder.files.push(name);
        Ok(Some((folder, name)))
    }
}

impl Staged {
    /// Copies an operator's folder, so that it cannot change between being checked and stored.
    pub(super) fn copy_of(source: &Path, scratch: Scratch) -> std::io::Result<Self> {
        let folder = scratch.path().to_owned();
        for name in used_files(source) {
            let copied = fs::copy(source.join(name), with_parent(&folder, name)?);
            copied.map_err(|cause| std::io::Error::other(format!("{name}: {cause}")))?;
        }
        for name in MERGED_MODEL_FILES
            .iter()
            .filter(|name| source.join(name).exists())
        {
            fs::File::create(folder.join(name))?;
        }
        Ok(Self {
            folder,
            warnings: folder_warnings(source),
            slow_tokenizer: SlowTokenizer::in_folder(source),
            _scratch: scratch,
        })
    }
}

/// Archives made on Windows may separate a path's parts with `\`.
fn split(path: &str) -> Result<Vec<String>, ApiError> {
    let parts = path.split(['/', '\\']);
    let parts: Vec<_> = parts.filter(|part| !matches!(*part, "" | ".")).collect();
    let fault = if path.len() > MAX_PATH_BYTES {
        "is too long"
    } else if parts.contains(&"..") {
        "leads out of the adapter's folder"
    } else if path.starts_with(['/', '\\']) {
        "is absolute; name files from the adapter's folder"
    } else {
        return Ok(parts.into_iter().map(String::from).collect());
    };
    Err(ApiError::unprocessable(format!(
        "the path {} {fault}",
        Quoted(path)
    )))
}
