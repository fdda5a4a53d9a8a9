//! Reads small files whole, and text as editors and shells save it.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::Path;

use super::{FileError, LFS_POINTER, is_lfs_pointer};

/// `folder/file`, or `None` where there is no such file.
pub fn read_bytes(folder: &Path, file: &str, max_mib: u64) -> Result<Option<Vec<u8>>, FileError> {
    let (limit, mut bytes) = (max_mib << 20, Vec::new());
    let read =
        File::open(folder.join(file)).and_then(|file| file.take(limit + 1).read_to_end(&mut bytes));
    let cause = match read {
        Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
        Err(cause) => cause.to_string(),
        Ok(size) if size as u64 > limit => format!("it is over the limit of {max_mib} MiB"),
        // A template may begin with the same word as a pointer does.
        Ok(_) if is_lfs_pointer(&bytes) && !bytes.contains(&b'{') => LFS_POINTER.into(),
        Ok(_) => return Ok(Some(bytes)),
    };
    Err(FileError::new(file, cause))
}

/// As [`read_bytes`], decoded by its byte-order mark if it has one.
pub fn read_text(folder: &Path, file: &str, max_mib: u64) -> Result<Option<String>, FileError> {
    let Some(bytes) = read_bytes(folder, file, max_mib)? else {
        return Ok(None);
    };
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) if !text.contains('\0') => Ok(Some(text.into_owned())),
        _ => Err(FileError::new(
            file,
            "it is not UTF-8 text; save it as UTF-8".into(),
        )),
    }
}
