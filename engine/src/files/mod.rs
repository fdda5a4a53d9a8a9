//! Reads the files of a model's or an adapter's folder, which may be damaged or hostile.

mod json;
mod safetensors_header;
mod stored_tensor;
mod tensor_files;
mod tensors;
mod text;
mod torch;

pub(crate) use json::read_tensor_list;
pub use json::{not_json, read_json, type_fault};
pub(crate) use stored_tensor::Block;
pub(crate) use tensor_files::TensorFiles;
pub(crate) use tensors::{TensorFile, TensorInfo};
pub use text::{read_bytes, read_text};

/// What the first bytes of a file say of its tensors.
pub(crate) enum FileStart {
    Tensors(Vec<TensorInfo>),
    /// They are too few, and this many may do.
    Needs(usize),
    /// The file does not list its tensors first.
    Unknown,
}

/// A file that cannot be used. Tenants see the message, so it names the file but not the folder.
#[derive(Debug, thiserror::Error)]
#[error("{file}: {cause}")]
pub struct FileError {
    file: String,
    cause: String,
}

impl FileError {
    fn new(file: &str, cause: String) -> Self {
        Self {
            file: file.into(),
            cause,
        }
    }
}

/// Shortens text from a user's file for a one-line message. The middle is cut, since a tensor's
/// name ends with its module, and a parser's error with its position.
pub fn excerpt(text: impl ToString) -> String {
    const EACH_END: usize = 150;
    let text = text.to_string().replace(char::is_control, " ");
    let head = text.floor_char_boundary(EACH_END);
    match text.ceil_char_boundary(text.len().saturating_sub(EACH_END)) {
        tail if tail > head => format!("{}…{}", &text[..head], &text[tail..]),
        _ => text,
    }
}

/// Parsing a name takes many times its own size.
const MAX_TENSOR_NAME_BYTES: usize = 1024;

const LFS_POINTER: &str = "it is a Git LFS pointer, not the file itself; run `git lfs pull`";

fn is_lfs_pointer(start: &[u8]) -> bool {
    start.starts_with(b"version ")
}
