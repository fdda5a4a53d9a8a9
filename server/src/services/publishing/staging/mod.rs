//! Gathers the files of an upload or an import in scratch space, and finds the adapter among them.
//!
//! A client's path never reaches the disk. Each folder gets a number, and a file is kept only under
//! one of the names in `files`.

mod archive;
mod choice;
mod error;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

pub(crate) use archive::has_archive_name;
use error::Result;
pub(crate) use error::StagingError;

use super::files::{MERGED_MODEL_FILES, readable_files, used_files};
use super::ignored_files::{SLOW_TOKENIZER_FILES, SlowTokenizer, folder_warnings};
use crate::services::adapters::{CONFIG_FILE, WEIGHTS_FILES};
use crate::stores::storage::{Scratch, with_parent};

/// Bounds both the request and what an archive unpacks to.
pub(crate) const MAX_UPLOAD_BYTES: u64 = 4 << 30;
/// Bounds each used file but the weights, since it is parsed in memory.
const MAX_TEXT_BYTES: u64 = 64 << 20;
const MAX_ENTRIES: usize = 10_000;
const MAX_PATH_BYTES: usize = 1024;

pub(crate) struct Staging {
    scratch: Scratch,
    /// By the client's path, without the file name.
    folders: BTreeMap<Vec<String>, Folder>,
    /// For each file of a slow tokeniser: the client's path of its folder, and its name.
    slow_tokenizer_files: Vec<(Vec<String>, &'static str)>,
    /// For each file that may be an archive: the client's name for it, and where it was written.
    archives: Vec<(String, PathBuf)>,
    /// Counts every file and folder that was offered, kept or not.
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
    pub(crate) fn check_size(&self, bytes: u64) -> Result<()> {
        if bytes <= self.limit {
            return Ok(());
        }
        let (name, limit) = (self.name, self.limit);
        Err(StagingError::FileTooLarge { name, limit })
    }
}

/// The one adapter that was chosen. Its folder is removed when this is dropped.
pub(super) struct Staged {
    pub(super) folder: PathBuf,
    /// The URL that the files came from, which the version records.
    pub(super) source: Option<String>,
    pub(super) warnings: Vec<String>,
    pub(super) slow_tokenizer: Option<SlowTokenizer>,
    _scratch: Scratch,
}

impl Staging {
    pub(super) fn new(scratch: impl Into<Scratch>) -> Self {
        Self {
            scratch: scratch.into(),
            folders: BTreeMap::new(),
            slow_tokenizer_files: Vec::new(),
            archives: Vec::new(),
            entries: 0,
        }
    }

    /// Where to write the file that the client calls `path`, or `None` if its bytes are not needed.
    pub(crate) fn slot(&mut self, path: &str) -> Result<Option<Slot>> {
        let Some((folder, name)) = self.register(path)? else {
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

    /// Where to write a file that may be an archive. [`Self::finish`] unpacks it.
    pub(crate) fn archive_slot(&mut self, name: &str) -> Result<Slot> {
        self.count_entry()?;
        let path = (self.scratch.path()).join(format!("archive-{}", self.entries));
        self.archives.push((name.into(), path.clone()));
        Ok(Slot {
            path,
            name: "an archive",
            limit: MAX_UPLOAD_BYTES,
        })
    }

    /// Blocks. Unpacks an archive that came alone, and chooses the adapter. Beside an adapter's own
    /// files, an archive is ignored like any other file.
    pub(super) fn finish(mut self) -> Result<Staged> {
        match &std::mem::take(&mut self.archives)[..] {
            _ if self.has_adapter() => {}
            [(_, path)] if self.folders.is_empty() => archive::unpack(path, &mut self)?,
            files if files.iter().any(|(name, _)| has_archive_name(name)) => {
                return Err(StagingError::ArchiveAmongFiles);
            }
            _ => {}
        }
        self.choose_adapter()
    }

    /// Blocks. Takes the adapter in a folder on this machine as it is, but copies it, so that it
    /// cannot change between being checked and stored.
    pub(super) fn copy_folder(self, source: &Path) -> std::io::Result<Staged> {
        let folder = self.scratch.path().to_owned();
        for name in used_files(source) {
            let copied = fs::copy(source.join(name), with_parent(&folder, name)?);
            copied.map_err(|cause| std::io::Error::other(format!("{name}: {cause}")))?;
        }
        for name in MERGED_MODEL_FILES {
            if source.join(name).exists() {
                fs::File::create(folder.join(name))?;
            }
        }
        Ok(Staged {
            folder,
            source: None,
            warnings: folder_warnings(source),
            slow_tokenizer: SlowTokenizer::in_folder(source),
            _scratch: self.scratch,
        })
    }

    /// Notes a link, which is never followed.
    fn note_link(&mut self, path: &str) -> Result<()> {
        if let Some((folder, name)) = self.register(path)? {
            folder.link = Some(name);
        }
        Ok(())
    }

    fn count_entry(&mut self) -> Result<()> {
        self.entries += 1;
        if self.entries > MAX_ENTRIES {
            return Err(StagingError::TooManyFiles);
        }
        Ok(())
    }

    fn has_adapter(&self) -> bool {
        self.folders
            .values()
            .any(|folder| folder.files.contains(&CONFIG_FILE))
    }

    /// Notes the file that the client calls `path`, and gives its folder and our name for it.
    /// `None` if it is not one of ours.
    fn register(&mut self, path: &str) -> Result<Option<(&mut Folder, &'static str)>> {
        self.count_entry()?;
        let mut parts = split(path)?;
        if let Some((last, folder)) = parts.split_last()
            && let Some(name) = SLOW_TOKENIZER_FILES.into_iter().find(|name| name == last)
        {
            self.slow_tokenizer_files.push((folder.to_vec(), name));
        }
        let name = readable_files().chain(MERGED_MODEL_FILES).find(|name| {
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
            return Err(StagingError::DuplicateFile(path.into()));
        }
        fs::create_dir_all(&folder.path)?;
        folder.files.push(name);
        Ok(Some((folder, name)))
    }
}

/// Splits a path into its parts, at `/` and, for archives made on Windows, at `\`.
fn split(path: &str) -> Result<Vec<String>> {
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
    let path = path.into();
    Err(StagingError::BadPath { path, fault })
}
