//! The data folder: the SQLite registry, the blobs, and scratch space.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use tempfile::TempDir;

use super::Scratch;

pub(crate) const SQLITE_FILE: &str = "registry.sqlite";

/// Not `tmp`: it is emptied at every start, and the user may have chosen a folder that has one.
const SCRATCH: &str = "loraloom-scratch";

/// A server that was just stopped may take a moment to let go of the folder.
const LOCK_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct DataDir {
    path: PathBuf,
    /// Proves that no other server is writing here. The system releases it even after a crash.
    _lock: File,
    run_ids: RunIds,
}

/// Random ids of this process and of the last one that held the folder, which has certainly ended.
/// Leases carry them, so that a start can drop those that a crash left.
#[derive(Clone, Default)]
pub(super) struct RunIds {
    pub(super) this: String,
    pub(super) previous: String,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum DataDirError {
    #[error("another server is using it")]
    InUse,
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl DataDir {
    /// Creates and locks the folder, and empties its scratch space. Blocks.
    pub(crate) fn open(path: &Path) -> Result<Self, DataDirError> {
        DirBuilder::new().mode(0o700).recursive(true).create(path)?;
        let path = path.canonicalize()?;

        let mut options = File::options();
        options.read(true).write(true).create(true).truncate(false);
        let mut lock = options.open(path.join("loraloom.lock"))?;
        let started = Instant::now();
        while let Err(refusal) = lock.try_lock() {
            match refusal {
                TryLockError::Error(cause) => return Err(cause.into()),
                TryLockError::WouldBlock if started.elapsed() > LOCK_TIMEOUT => {
                    return Err(DataDirError::InUse);
                }
                TryLockError::WouldBlock => std::thread::sleep(Duration::from_millis(20)),
            }
        }

        let mut previous = Vec::new();
        lock.read_to_end(&mut previous)?;
        let this = rand::random::<[u8; 16]>();
        lock.set_len(0)?;
        lock.rewind()?;
        lock.write_all(&this)?;
        let run_ids = RunIds {
            this: hex::encode(this),
            previous: hex::encode(previous),
        };

        let scratch = path.join(SCRATCH);
        if scratch.exists() {
            fs::remove_dir_all(&scratch)?;
        }
        fs::create_dir(scratch)?;
        Ok(Self {
            path,
            _lock: lock,
            run_ids,
        })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn run_ids(&self) -> &RunIds {
        &self.run_ids
    }

    /// A folder that goes when it is dropped, or at the next start after a crash.
    pub(crate) fn scratch(&self) -> io::Result<Scratch> {
        TempDir::new_in(self.path.join(SCRATCH)).map(Scratch::from)
    }
}
