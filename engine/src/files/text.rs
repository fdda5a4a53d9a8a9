//! Reads text files as editors and shells save them.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::Path;

use super::{FileError, LFS_POINTER, is_lfs_pointer};

/// `folder/file`, decoded by its byte-order mark if it has one, or `None` where there is no such
/// file.
pub fn read_text(folder: &Path, file: &str, max_mib: u64) -> Result<Option<String>, FileError> {
    let (limit, mut bytes) = (max_mib << 20, Vec::new());
    let read =
        File::open(folder.join(file)).and_then(|file| file.take(limit + 1).read_to_end(&mut bytes));
    let text = match read {
        Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
        Err(cause) => Err(cause.to_string()),
        Ok(size) if size as u64 > limit => Err(format!("it is over the limit of {max_mib} MiB")),
        // A template may begin with the same word as a pointer does.
        Ok(_) if is_lfs_pointer(&bytes) && !bytes.contains(&b'{') => Err(LFS_POINTER.into()),
        Ok(_) => match encoding_rs::UTF_8.decode(&bytes) {
            (text, _, false) if !text.contains('\0') => Ok(text.into_owned()),
            _ => Err("it is not UTF-8 text; save it as UTF-8".into()),
        },
    };
    text.map(Some).map_err(|cause| FileError::new(file, cause))
}
