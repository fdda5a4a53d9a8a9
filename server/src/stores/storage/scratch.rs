//! A temporary folder, for an adapter's files while they are published or loaded.

use std::io::ErrorKind;
use std::path::Path;

use tempfile::TempDir;

/// A bound on the retries of a removal, since NFS keeps a folder from being emptied while one of
/// its files is open.
const ATTEMPTS: usize = 64;

/// Removed when it is dropped.
pub(crate) struct Scratch(TempDir);

impl Scratch {
    pub(crate) fn path(&self) -> &Path {
        self.0.path()
    }
}

impl From<TempDir> for Scratch {
    fn from(folder: TempDir) -> Self {
        Self(folder)
    }
}

impl Drop for Scratch {
    /// A cancelled task's last file operation runs on, on a blocking thread. It can add a file
    /// between the emptying of the folder and its removal, though not afterwards.
    fn drop(&mut self) {
        let remove = || std::fs::remove_dir_all(self.path());
        for _ in 0..ATTEMPTS {
            if !remove().is_err_and(|cause| cause.kind() == ErrorKind::DirectoryNotEmpty) {
                return;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::sync::Barrier;

    use super::*;

    #[test]
    fn a_folder_goes_although_files_are_still_being_added() {
        let home = TempDir::new().unwrap();
        for _ in 0..100 {
            let scratch = Scratch::from(TempDir::new_in(&home).unwrap());
            let (path, start) = (scratch.path().to_owned(), Barrier::new(2));
            std::thread::scope(|scope| {
                scope.spawn(|| {
                    for number in 0..40 {
                        _ = File::create(path.join(number.to_string()));
                        if number == 10 {
                            start.wait();
                        }
                    }
                });
                start.wait();
                drop(scratch);
            });
        }
        assert_eq!(home.path().read_dir().unwrap().count(), 0);
    }
}
