//! The data folder: the SQLite registry, the blobs, and scratch space.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use etcetera::BaseStrategy;
use tempfile::TempDir;

use super::Scratch;

const SQLITE_FILE: &str = "registry.sqlite";

/// Not `tmp`: it is emptied at every start, and the user may have chosen a folder that has one.
const SCRATCH: &str = "loraloom-scratch";

/// A server that was just stopped may take a moment to let go of the folder.
const LOCK_PATIENCE: Duration = Duration::from_secs(2);

pub(crate) struct DataDir {
    path: PathBuf,
    /// Proves that no other server is writing here. The system releases it however we exit.
    _lock: File,
    runs: Runs,
}

/// Names this process, and the last one that had the folder and so has certainly ended.
#[derive(Clone, Default)]
pub(super) struct Runs {
    pub(super) this: String,
    pub(super) previous: String,
}

impl DataDir {
    pub(crate) fn open(path: Option<&Path>) -> anyhow::Result<Self> {
        let path = Self::locate(path)?;
        let context = || format!("cannot use the data folder {}", path.display());
        Self::claim(&path).with_context(context)
    }

    /// For a command that works beside a server, which holds the folder.
    pub(crate) fn sqlite_file_in(path: Option<&Path>) -> anyhow::Result<PathBuf> {
        Ok(Self::locate(path)?.join(SQLITE_FILE))
    }

    pub(crate) fn locate(path: Option<&Path>) -> anyhow::Result<PathBuf> {
        if let Some(path) = path {
            return std::path::absolute(path).context("cannot use --data-dir");
        }
        let home = etcetera::choose_base_strategy();
        let home = home.context("this user has no home folder; pass --data-dir")?;
        Ok(home.data_dir().join("loraloom"))
    }

    fn claim(path: &Path) -> anyhow::Result<Self> {
        DirBuilder::new().mode(0o700).recursive(true).create(path)?;
        let path = path.canonicalize()?;

        let mut options = File::options();
        options.read(true).write(true).create(true).truncate(false);
        let mut lock = options.open(path.join("loraloom.lock"))?;
        let started = Instant::now();
        while let Err(refusal) = lock.try_lock() {
            match refusal {
                TryLockError::Error(cause) => return Err(cause.into()),
                TryLockError::WouldBlock if started.elapsed() > LOCK_PATIENCE => {
                    bail!("another server is using it; stop that one, or pass another --data-dir")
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
        let runs = Runs {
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
            runs,
        })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn sqlite_file(&self) -> PathBuf {
        self.path.join(SQLITE_FILE)
    }

    pub(super) fn runs(&self) -> &Runs {
        &self.runs
    }

    /// A folder that goes when it is dropped, or at the next start after a crash.
    pub(crate) fn scratch(&self) -> io::Result<Scratch> {
        TempDir::new_in(self.path.join(SCRATCH)).map(Scratch::from)
    }
}
