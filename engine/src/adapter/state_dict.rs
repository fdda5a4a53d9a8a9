//! An adapter's tensor file, indexed by module. Each read checks that the tensor has the expected
//! shape, and is finite.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::Path;

use loraloom_kernels::HostMatrix;

use super::base_modules::BaseModules;
use super::names::{Owner, Role, TensorName};
use super::trainers::RowOrder;
use super::{AdapterError, BaseModel, Result};
use crate::files::{TensorFile, excerpt};

pub(super) struct StateDict {
    file: TensorFile,
    modules: BTreeMap<String, BTreeMap<Role, Entry>>,
}

struct Entry {
    name: String,
    /// As the trainer named it.
    module: String,
    is_mlx: bool,
    order: RowOrder,
}

#[derive(Clone, Copy)]
pub(super) struct Tensor<'a> {
    file: &'a TensorFile,
    entry: &'a Entry,
}

impl StateDict {
    pub(super) fn open(folder: &Path, file_name: &str, base: &BaseModel) -> Result<Self> {
        let file = TensorFile::open(folder, file_name)?;
        let base_modules = BaseModules::new(base);
        let mut modules: BTreeMap<_, BTreeMap<_, Entry>> = BTreeMap::new();
        let mut adapters = BTreeSet::new();
        for name in file.tensor_names() {
            let Some(parsed) = TensorName::parse(&name) else {
                return Err(AdapterError::Folder(format!(
                    "tensor `{}` is no part of a LoRA adapter; save the adapter with peft's `save_pretrained`",
                    excerpt(name)
                )));
            };
            adapters.extend(parsed.adapter.clone());
            if let [Some(first), Some(second)] = [0, 1].map(|index| adapters.iter().nth(index)) {
                return Err(AdapterError::Folder(format!(
                    "{file_name} holds the adapters `{}` and `{}`; save one adapter alone",
                    excerpt(first),
                    excerpt(second)
                )));
            }
            for (module, order) in base_modules.find(&name, &parsed)? {
                let roles = modules.entry(module).or_default();
                if let Some(other) = roles.get(&parsed.role) {
                    return Err(AdapterError::Folder(format!(
                        "tensors `{}` and `{}` stand for the same weight; save one adapter alone",
                        excerpt(&other.name),
                        excerpt(name)
                    )));
                }
                let entry = Entry {
                    name: name.clone(),
                    module: parsed.module.clone(),
                    is_mlx: parsed.is_mlx,
                    order,
                };
                roles.insert(parsed.role, entry);
            }
        }
        if modules.is_empty() {
            return Err(AdapterError::Folder(format!(
                "{file_name} holds no tensors; save the trained adapter again, gathering its weights first under DeepSpeed or FSDP"
            )));
        }
        Ok(Self { file, modules })
    }

    pub(super) fn get(&self, module: &str, role: Role) -> Option<Tensor<'_>> {
        let entry = self.modules.get(module)?.get(&role)?;
        let file = &self.file;
        Some(Tensor { file, entry })
    }

    /// The trainer's name for `module`, which is the name that the config uses.
    pub(super) fn trainer_name<'a>(&'a self, module: &'a str) -> &'a str {
        let mut entries = self.modules.get(module).into_iter().flatten();
        entries.next().map_or(module, |(_, entry)| &entry.module)
    }

    /// The saved weight or bias that `module` computes with.
    pub(super) fn parameter(&self, module: &str, role: fn(Owner) -> Role) -> Option<Tensor<'_>> {
        Owner::BY_PRECEDENCE
            .into_iter()
            .find_map(|owner| self.get(module, role(owner)))
    }

    /// The modules that have any part of a low-rank update.
    pub(super) fn adapted_modules(&self) -> Vec<&str> {
        let is_lora =
            |role: &Role| matches!(role, Role::A | Role::B | Role::LoraBias | Role::Magnitude);
        let adapted = (self.modules.iter()).filter(|(_, roles)| roles.keys().any(is_lora));
        adapted.map(|(module, _)| module.as_str()).collect()
    }
}

impl Tensor<'_> {
    pub(super) fn is_mlx(self) -> bool {
        self.entry.is_mlx
    }

    /// Shortened for a message.
    pub(super) fn name(self) -> String {
        excerpt(&self.entry.name)
    }

    /// In peft's orientation, so reversed for MLX.
    pub(super) fn shape(self) -> Vec<usize> {
        let saved = self.file.shape(&self.entry.name);
        let mut shape = saved.unwrap_or_default().to_vec();
        if self.is_mlx() {
            shape.reverse();
        }
        shape
    }

    /// `needed_by` is the subject of "needs", for a message.
    fn check_shape(self, expected: &[usize], needed_by: &str) -> Result<()> {
        let (mut found, mut expected) = (self.shape(), expected.to_vec());
        if found == expected {
            return Ok(());
        }
        if self.is_mlx() {
            found.reverse();
            expected.reverse();
        }
        Err(AdapterError::WrongShape {
            tensor: self.name(),
            found,
            expected,
            needed_by: needed_by.into(),
        })
    }

    pub(super) fn matrix(self, shape: [usize; 2], needed_by: &str) -> Result<HostMatrix> {
        self.check_shape(&shape, needed_by)?;
        let matrix = self.read(0..usize::MAX)?;
        match self.is_mlx() {
            true => Ok(matrix.transposed()),
            false => Ok(matrix),
        }
    }

    /// Reads a matrix with a row for each output, and puts the rows in transformers' order.
    pub(super) fn outputs(self, shape: [usize; 2], needed_by: &str) -> Result<HostMatrix> {
        let [outputs, columns] = shape;
        if self.entry.order == RowOrder::Same {
            return self.matrix(shape, needed_by);
        }
        let (count, rows) = self.entry.order.rows(outputs);
        let saved = self.matrix([count, columns], needed_by)?;
        let rows = Vec::from_iter(rows.into_iter().map(|row| (&saved, row)));
        Ok(HostMatrix::gather(&rows, columns))
    }

    /// Reads a vector with a value for each output, and puts them in transformers' order.
    pub(super) fn output_vector(self, outputs: usize) -> Result<Vec<f32>> {
        let (count, rows) = self.entry.order.rows(outputs);
        let saved = self.vector(count)?;
        Ok(rows.into_iter().map(|row| saved[row]).collect())
    }

    pub(super) fn vector(self, width: usize) -> Result<Vec<f32>> {
        self.check_shape(&[width], "this base model")?;
        Ok(self.read(0..1)?.to_f32())
    }

    /// Reads `rows` of a weight that must have `shape`. The range may reach past the last row.
    pub(super) fn rows(self, shape: [usize; 2], rows: Range<usize>) -> Result<HostMatrix> {
        self.check_shape(&shape, "this base model")?;
        self.read(rows)
    }

    fn read(self, rows: Range<usize>) -> Result<HostMatrix> {
        let matrix = self.file.read_rows(&self.entry.name, rows)?;
        if !matrix.is_finite() {
            let tensor = self.name();
            return Err(AdapterError::NotFinite { tensor });
        }
        Ok(matrix)
    }
}
