//! Reads text files as editors and shells save them.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::Path;

use super::{FileError, LFS_POINTER, is_lfs_pointer};

/// `folder/file` without its byte-order mark, or `None` where there is no such file.
pub(crate) fn read_text(
    folder: &Path,
    file: &str,
    max_mib: u64,
) -> Result<Option<String>, FileError> {
    let (limit, mut bytes) = (max_mib << 20, Vec::new());
    let read =
        File::open(folder.join(file)).and_then(|file| file.take(limit + 1).read_to_end(&mut bytes));
    let text = match read {
        Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
        Err(cause) => Err(cause.to_string()),
        Ok(size) if size as u64 > limit => Err(format!("it is over the limit of {max_mib} MiB")),
        // A template may begin with the same word as a pointer does.
        Ok(_) if is_lfs_pointer(&bytes) && !bytes.contains(&b'{') => Err(LFS_POINTER.into()),
        Ok(_) => decode(bytes).ok_or_else(|| "it is not UTF-8 text; save it as UTF-8".into()),
    };
    text.map(Some).map_err(|cause| FileError::new(file, cause))
}

fn decode(mut bytes: Vec<u8>) -> Option<String> {
    // Windows PowerShell's `>` writes UTF-16.
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let (units, rest) = bytes.as_chunks();
        let text: Result<String, _> = char::decode_utf16(units.iter().copied().map(unit)).collect();
        text.ok().filter(|_| rest.is_empty())
    };
    let text = match &bytes[..] {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, ..] => String::from_utf8(bytes.split_off(3)).ok(),
        _ => String::from_utf8(bytes).ok(),
    };
    // Without its mark, UTF-16 would pass for UTF-8 with a NUL beside each letter.
    text.filter(|text| !text.contains('\0'))
}
