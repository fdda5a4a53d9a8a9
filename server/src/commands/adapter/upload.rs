//! Chooses the files of a folder that the server reads, and streams them.

use std::fs::File;
use std::io;
use std::path::Path;

use anyhow::Context;
use futures_util::stream;
use indicatif::ProgressBar;
use reqwest::Body;
use reqwest::multipart::{Form, Part};
use serde_json::Value;
use tokio::io::AsyncReadExt;

use crate::commands::exit::Exit;
use crate::commands::profile::Fields;
use crate::commands::terminal;
use crate::services::adapters::CONFIG_FILE;
use crate::services::publishing::{
    has_archive_name, name_only_files, used_files, warning_of_files_above,
};

const CHUNK_BYTES: usize = 256 << 10;
const ARCHIVE_PART: &str = "archive";

#[derive(Default)]
pub(super) struct Upload {
    /// Each under the name that the server sees, with its size.
    files: Vec<(String, File, u64)>,
    /// The server warns of these, or refuses them, by name alone. So they are sent empty.
    name_only: Vec<String>,
}

impl Upload {
    pub(super) fn of(source: &Path) -> anyhow::Result<Self> {
        let (mut upload, shown) = (Self::default(), source.display());
        if source.is_dir() {
            upload.add_folder(source, "")?;
            if let Some(inner) = inner_adapter(source)? {
                terminal::remark(format!("The adapter is in {inner}/."));
                upload.add_folder(&source.join(inner), "adapter/")?;
            }
            // The server cannot see what lies above the folder.
            if let Some(warning) = warning_of_files_above(source) {
                terminal::warn(&warning);
            }
        } else if !source.exists() {
            let message = format!("there is no {shown}; for the hub, write hf://OWNER/NAME");
            return Err(Exit::Usage.because(message));
        } else if has_archive_name(&source.to_string_lossy()) {
            upload.add_file(ARCHIVE_PART.into(), source)?;
        }
        if upload.files.is_empty() && upload.name_only.is_empty() {
            return Err(Exit::Usage.because(format!(
                "{shown} is no adapter; pass the folder that holds {CONFIG_FILE}, or a zip or tar \
                 of it"
            )));
        }
        Ok(upload)
    }

    fn add_folder(&mut self, folder: &Path, prefix: &str) -> anyhow::Result<()> {
        for name in used_files(folder) {
            self.add_file(format!("{prefix}{name}"), &folder.join(name))?;
        }
        let name_only = name_only_files().filter(|name| folder.join(name).exists());
        self.name_only
            .extend(name_only.map(|name| format!("{prefix}{name}")));
        Ok(())
    }

    fn add_file(&mut self, name: String, path: &Path) -> anyhow::Result<()> {
        let open = || match path.metadata()? {
            about if about.is_file() => Ok((name, File::open(path)?, about.len())),
            _ => Err(io::Error::other("it is not a file")),
        };
        let file = open().with_context(|| format!("cannot read {}", path.display()))?;
        self.files.push(file);
        Ok(())
    }

    pub(super) fn bytes(&self) -> u64 {
        self.files.iter().map(|&(.., bytes)| bytes).sum()
    }

    pub(super) fn into_form(self, profile: Option<Fields>, progress: &ProgressBar) -> Form {
        let mut form = Form::new();
        if let Some(profile) = profile {
            form = form.text("profile", Value::from(profile).to_string());
        }
        for name in self.name_only {
            form = form.part("file", Part::bytes(Vec::new()).file_name(name));
        }
        for (name, file, bytes) in self.files {
            let part = Part::stream_with_length(counted(file, progress.clone()), bytes);
            form = form.part("file", part.file_name(name));
        }
        form
    }
}

fn counted(file: File, progress: ProgressBar) -> Body {
    let start = (tokio::fs::File::from_std(file), progress);
    Body::wrap_stream(stream::try_unfold(start, |(mut file, progress)| async {
        let mut chunk = Vec::with_capacity(CHUNK_BYTES);
        let bytes = file.read_buf(&mut chunk).await?;
        progress.inc(bytes as u64);
        io::Result::Ok((bytes > 0).then_some((chunk, (file, progress))))
    }))
}

/// peft saves a named adapter one folder below its tokeniser, and a trainer its checkpoints.
fn inner_adapter(folder: &Path) -> anyhow::Result<Option<String>> {
    if folder.join(CONFIG_FILE).symlink_metadata().is_ok() {
        return Ok(None);
    }
    let entries = folder.read_dir();
    let entries = entries.with_context(|| format!("cannot read {}", folder.display()))?;
    let mut inner: Vec<_> = (entries.flatten())
        .filter(|entry| entry.path().join(CONFIG_FILE).exists())
        .map(|entry| entry.file_name().to_string_lossy().into_owned())
        .collect();
    inner.sort();
    let is_checkpoint = |name: &String| name.starts_with("checkpoint-");
    if !inner.iter().all(is_checkpoint) {
        inner.retain(|name| !is_checkpoint(name));
    }
    match inner.len() {
        0 | 1 => Ok(inner.pop()),
        _ => Err(Exit::Usage.because(format!(
            "{} holds several adapters; pass one of them: {}",
            folder.display(),
            inner.join(", ")
        ))),
    }
}
