//! An adapter's tensor file, indexed by module. Each read checks that the tensor has the expected
//! shape, and is finite.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Bound, Range};
use std::path::Path;

use loraloom_kernels::HostMatrix;

use super::base_modules::BaseModules;
use super::experts::Packing;
use super::names::{Owner, Role, TensorName};
use super::trainers::RowOrder;
use super::{AdapterError, BaseModel, Result, packed_copies};
use crate::files::{TensorFile, excerpt};

pub(super) struct StateDict {
    file: TensorFile,
    modules: BTreeMap<String, BTreeMap<Role, Entry>>,
    /// The names of the tensors that cannot affect a text request.
    pub(super) unused: Vec<String>,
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
    pub(super) fn open(
        folder: &Path,
        file_name: &str,
        base: &BaseModel,
        packing: &Packing,
    ) -> Result<Self> {
        let file = TensorFile::open(folder, file_name)?;
        let base_modules = BaseModules::new(base, packing);
        let mut modules: BTreeMap<_, BTreeMap<_, Entry>> = BTreeMap::new();
        let (mut adapters, mut unused) = (BTreeSet::new(), Vec::new());
        for name in file.tensor_names() {
            let parsed = TensorName::parse(&name);
            // Where experts have no gate, Tinker saves empty tensors for their third projection.
            let is_empty = || file.shape(&name).is_some_and(|shape| shape.contains(&0));
            if parsed.module.ends_with(".experts.w3") && is_empty() {
                continue;
            }
            if packed_copies::is_copy(base, &base_modules, &file, &name)? {
                continue;
            }
            adapters.extend(parsed.adapter.clone());
            if let [Some(first), Some(second)] = [0, 1].map(|index| adapters.iter().nth(index)) {
                return Err(AdapterError::Folder(format!(
                    "{file_name} holds the adapters `{}` and `{}`; save one adapter alone",
                    excerpt(first),
                    excerpt(second)
                )));
            }
            let places = base_modules.find(&name, &parsed, || pair_widths(&file, &name))?;
            if places.is_empty() {
                unused.push(name.clone());
            }
            for place in places {
                let roles = modules.entry(place.module).or_default();
                if let Some(other) = roles.get(&place.role) {
                    return Err(AdapterError::Folder(format!(
                        "tensors `{}` and `{}` stand for the same weight; save one adapter alone",
                        excerpt(&other.name),
                        excerpt(name)
                    )));
                }
                let entry = Entry {
                    name: name.clone(),
                    module: place.trainer_name,
                    is_mlx: parsed.is_mlx,
                    order: place.order,
                };
                roles.insert(place.role, entry);
            }
        }
        if let Some(first) = unused.first().filter(|_| modules.is_empty()) {
            return Err(AdapterError::Unsupported(format!(
                "no tensor can affect a text request, since all are in a vision or audio tower or in other modules that text does not pass through, like `{}`; train the language model's layers",
                excerpt(first)
            )));
        }
        if modules.is_empty() {
            return Err(AdapterError::Folder(format!(
                "{file_name} holds no tensors; save the trained adapter again, gathering its weights first under DeepSpeed or FSDP"
            )));
        }
        Ok(Self {
            file,
            modules,
            unused,
        })
    }

    pub(super) fn has(&self, module: &str) -> bool {
        self.modules.contains_key(module)
    }

    pub(super) fn has_any_within(&self, parent: &str) -> bool {
        let prefix = format!("{parent}.");
        let from_prefix = (Bound::Included(prefix.as_str()), Bound::Unbounded);
        let first = self.modules.range::<str, _>(from_prefix).next();
        first.is_some_and(|(module, _)| module.starts_with(&prefix))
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

    /// What the trainer has before `layers.`, where the layout has `model.`.
    pub(super) fn prefix_of_layers(&self) -> Option<&str> {
        let mut entries = self.modules.values().flat_map(BTreeMap::values);
        entries.find_map(|entry| Some(entry.module.split_once("layers.")?.0))
    }

    /// What was saved in place of the base model's `tensor`.
    pub(super) fn in_place_of(&self, tensor: &str) -> Option<Tensor<'_>> {
        match tensor.rsplit_once('.')? {
            (module, "weight") => self.parameter(module, Role::Weight),
            (module, "bias") => self.parameter(module, Role::Bias),
            _ => self.get(tensor, Role::Parameter),
        }
    }

    /// The saved weight or bias that `module` computes with.
    pub(super) fn parameter(&self, module: &str, role: fn(Owner) -> Role) -> Option<Tensor<'_>> {
        Owner::BY_PRECEDENCE
            .into_iter()
            .find_map(|owner| self.get(module, role(owner)))
    }

    /// The modules that have any part of a low-rank update.
    pub(super) fn adapted_modules(&self) -> Vec<&str> {
        let modules = self.modules.iter();
        let adapted = modules.filter(|(_, roles)| roles.keys().any(|role| role.is_lora()));
        adapted.map(|(module, _)| module.as_str()).collect()
    }
}

/// The columns of A and the rows of B, where `tensor` is one of those two. Zero if one is missing.
fn pair_widths(file: &TensorFile, tensor: &str) -> [usize; 2] {
    let a = file.shape(&tensor.replace("lora_B", "lora_A"));
    let b = file.shape(&tensor.replace("lora_A", "lora_B"));
    [a.and_then(<[_]>::last), b.and_then(<[_]>::first)].map(|width| width.copied().unwrap_or(0))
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

    /// All dimensions but the last count as rows.
    pub(super) fn whole(self, shape: &[usize], needed_by: &str) -> Result<HostMatrix> {
        self.check_shape(shape, needed_by)?;
        self.read(0..usize::MAX)
    }

    pub(super) fn matrix(self, shape: [usize; 2], needed_by: &str) -> Result<HostMatrix> {
        let matrix = self.whole(&shape, needed_by)?;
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
    pub(super) fn rows(self, shape: &[usize], rows: Range<usize>) -> Result<HostMatrix> {
        self.check_shape(shape, "this base model")?;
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
