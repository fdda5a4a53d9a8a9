//! The files that hold a model's tensors between them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::{Block, FileError, TensorFile, TensorInfo};

pub(crate) struct TensorFiles {
    files: Vec<TensorFile>,
    /// By a tensor's name, an index into `files`.
    file_of: BTreeMap<String, usize>,
}

impl TensorFiles {
    pub(crate) fn open(folder: &Path, names: &BTreeSet<String>) -> Result<Self, FileError> {
        let files = names.iter().map(|name| TensorFile::open(folder, name));
        let files = files.collect::<Result<Vec<_>, _>>()?;
        let mut file_of = BTreeMap::new();
        for (index, file) in files.iter().enumerate() {
            file_of.extend(file.tensor_names().into_iter().map(|name| (name, index)));
        }
        Ok(Self { files, file_of })
    }

    pub(crate) fn infos(&self) -> Vec<TensorInfo> {
        let names = self.file_of.iter();
        Vec::from_iter(names.filter_map(|(name, &index)| self.files[index].info(name)))
    }

    /// The file that holds `tensor`, which is one of [`Self::infos`].
    pub(crate) fn of(&self, tensor: &str) -> &TensorFile {
        &self.files[self.file_of[tensor]]
    }

    pub(crate) fn read(&self, tensor: &TensorInfo, block: &Block) -> Result<Vec<u8>, FileError> {
        self.of(&tensor.name).read_block(&tensor.name, block)
    }

    pub(crate) fn read_all(&self, tensor: &TensorInfo) -> Result<Vec<u8>, FileError> {
        self.read(tensor, &Block::flat(0..tensor.bytes()))
    }

    /// All the elements of a tensor of signed integers.
    pub(crate) fn read_integers(&self, tensor: &TensorInfo) -> Result<Vec<i64>, FileError> {
        let bytes = self.read_all(tensor)?;
        Ok(match tensor.element_bytes() {
            8 => Vec::from_iter(bytes.as_chunks().0.iter().map(|&it| i64::from_le_bytes(it))),
            4 => Vec::from_iter(
                bytes
                    .as_chunks()
                    .0
                    .iter()
                    .map(|&it| i32::from_le_bytes(it).into()),
            ),
            _ => Vec::from_iter(bytes.iter().map(|&it| it.cast_signed().into())),
        })
    }
}
