//! The file in the data folder where usage waits for the database, and so outlives the process.
//!
//! Each batch in it has the number that it is sent under, and the database ignores a number that
//! it has seen. So a file that is out of date counts nothing twice.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::Context;

use super::lock;
use crate::stores::registry::UsageBatch;

pub(super) struct Journal {
    path: PathBuf,
    /// What the file holds. Its lock also lets only one thread write the file.
    saved: Arc<Mutex<Vec<UsageBatch>>>,
}

impl Journal {
    /// Also gives the batches that the file holds.
    pub(super) fn open(path: PathBuf) -> anyhow::Result<(Self, Vec<UsageBatch>)> {
        let read = || match fs::read(&path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            bytes => anyhow::Ok(serde_json::from_slice(&bytes?)?),
        };
        let file = path.display();
        let context = || format!("cannot read the usage in {file}; remove it to start without");
        let batches: Vec<UsageBatch> = read().with_context(context)?;
        let saved = Arc::new(Mutex::new(batches.clone()));
        Ok((Self { path, saved }, batches))
    }

    pub(super) async fn save(&self, batches: Vec<UsageBatch>) -> io::Result<()> {
        let (path, saved) = (self.path.clone(), self.saved.clone());
        let save = move || {
            let mut saved = lock(&saved);
            if *saved != batches {
                replace(&path, &batches)?;
                *saved = batches;
            }
            Ok(())
        };
        tokio::task::spawn_blocking(save).await?
    }
}

fn replace(path: &Path, batches: &[UsageBatch]) -> io::Result<()> {
    if batches.is_empty() {
        return fs::remove_file(path).or_else(|cause| match cause.kind() {
            io::ErrorKind::NotFound => Ok(()),
            _ => Err(cause),
        });
    }
    let draft = path.with_extension("new");
    let mut file = File::create(&draft)?;
    file.write_all(&serde_json::to_vec(batches)?)?;
    file.sync_all()?;
    fs::rename(draft, path)?;
    path.parent()
        .map_or(Ok(()), |it| File::open(it)?.sync_all())
}
