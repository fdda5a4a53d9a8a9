//! An adapter's tensor file, indexed by module. Whatever it hands out has the right shape and is
//! finite.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::Path;

use loraloom_kernels::HostMatrix;

use super::names::{Name, Owner, Part};
use super::{Result, refuse};
use crate::files::{SafetensorsFile, excerpt};
use crate::model::Layout;

/// peft's name, and MLX's.
const FILES: [&str; 2] = ["adapter_model.safetensors", "adapters.safetensors"];
const PICKLE: &str = "adapter_model.bin";
const CONVERT_PICKLE: &str = "python -c \"import torch, safetensors.torch as s; s.save_file({k: v.contiguous().clone() for k, v in torch.load('adapter_model.bin', 'cpu', weights_only=True).items()}, 'adapter_model.safetensors')\"";
const WHOLE_MODEL_FILES: [&str; 4] = [
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
];
pub(super) const WHOLE_MODEL: &str = "this is a whole merged model, not an adapter; serve it with --model, or call `save_pretrained` before `merge_and_unload`";
pub(super) const OTHER_MODEL: &str = "check that it was trained on this base model";

pub(super) struct Saved {
    file: SafetensorsFile,
    modules: BTreeMap<String, BTreeMap<Part, Entry>>,
}

struct Entry {
    name: String,
    is_mlx: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Tensor<'a> {
    file: &'a SafetensorsFile,
    name: &'a str,
    pub(super) is_mlx: bool,
}

impl Saved {
    /// The name of the tensor file in `folder`.
    pub(super) fn locate(folder: &Path) -> Result<&'static str> {
        let exists = |name: &str| folder.join(name).exists();
        match FILES.into_iter().find(|name| exists(name)) {
            Some(name) => Ok(name),
            None if exists(PICKLE) => refuse(format!(
                "{PICKLE} is a pickle, which is not read; convert it by running this in its folder: {CONVERT_PICKLE}"
            )),
            None if WHOLE_MODEL_FILES.into_iter().any(exists) => refuse(WHOLE_MODEL),
            None => refuse(format!(
                "there is no {}; upload the folder that peft's `save_pretrained` wrote",
                FILES[0]
            )),
        }
    }

    pub(super) fn open(folder: &Path, file_name: &str, layout: &Layout) -> Result<Self> {
        let file = SafetensorsFile::open(folder, file_name)?;
        let linears: BTreeSet<_> = layout.linear_names().chain([Layout::EMBEDDING]).collect();
        let norms: BTreeSet<_> = layout.norms.iter().map(|norm| norm.name.as_str()).collect();
        let mut modules: BTreeMap<_, BTreeMap<_, Entry>> = BTreeMap::new();
        for name in file.tensor_names() {
            let Some(Name {
                module,
                part,
                is_mlx,
            }) = Name::parse(&name)
            else {
                return refuse(format!(
                    "tensor `{}` is no part of a LoRA adapter; save the adapter with peft's `save_pretrained`",
                    excerpt(name)
                ));
            };
            let fits = match part {
                Part::Tokens => is_table(&module),
                Part::LoraBias | Part::Bias(_) if module == Layout::EMBEDDING => false,
                Part::Weight(_) | Part::Bias(_) if norms.contains(&*module) => true,
                _ => linears.contains(&*module),
            };
            if !fits {
                return refuse(format!(
                    "tensor `{}` has no place in the base model; {OTHER_MODEL}, for causal language modelling",
                    excerpt(name)
                ));
            }
            let parts = modules.entry(module).or_default();
            if let Some(other) = parts.get(&part) {
                return refuse(format!(
                    "tensors `{}` and `{}` stand for the same weight; save one adapter alone",
                    excerpt(&other.name),
                    excerpt(name)
                ));
            }
            parts.insert(part, Entry { name, is_mlx });
        }
        if modules.is_empty() {
            return refuse(format!(
                "{file_name} holds no tensors; save the trained adapter again, gathering its weights first under DeepSpeed or FSDP"
            ));
        }
        Ok(Self { file, modules })
    }

    pub(super) fn get(&self, module: &str, part: Part) -> Option<Tensor<'_>> {
        let Entry { name, is_mlx } = self.modules.get(module)?.get(&part)?;
        Some(Tensor {
            file: &self.file,
            name,
            is_mlx: *is_mlx,
        })
    }

    /// The saved weight or bias that `module` computes with.
    pub(super) fn parameter(&self, module: &str, part: fn(Owner) -> Part) -> Option<Tensor<'_>> {
        Owner::IN_ORDER
            .into_iter()
            .find_map(|owner| self.get(module, part(owner)))
    }

    /// The modules that have any part of a low-rank update.
    pub(super) fn adapted_modules(&self) -> Vec<&str> {
        let is_lora =
            |part: &Part| matches!(part, Part::A | Part::B | Part::LoraBias | Part::Magnitude);
        let adapted = self
            .modules
            .iter()
            .filter(|(_, parts)| parts.keys().any(is_lora));
        adapted.map(|(module, _)| module.as_str()).collect()
    }
}

/// Whether `module` has a row for each token.
pub(super) fn is_table(module: &str) -> bool {
    [Layout::EMBEDDING, Layout::HEAD].contains(&module)
}

impl Tensor<'_> {
    /// For a message.
    pub(super) fn name(self) -> String {
        excerpt(self.name)
    }

    /// As peft would have saved it.
    pub(super) fn shape(self) -> Vec<usize> {
        let mut shape = self.file.shape(self.name).unwrap_or_default().to_vec();
        if self.is_mlx {
            shape.reverse();
        }
        shape
    }

    /// `needed_by` is the subject of "needs", for a message.
    pub(super) fn check_shape(self, expected: &[usize], needed_by: &str) -> Result<()> {
        let (mut found, mut expected) = (self.shape(), expected.to_vec());
        if found == expected {
            return Ok(());
        }
        let fix = if found.contains(&0) {
            "under DeepSpeed or FSDP, gather the weights before saving"
        } else {
            OTHER_MODEL
        };
        if self.is_mlx {
            found.reverse();
            expected.reverse();
        }
        refuse(format!(
            "tensor `{}` has shape {}, but {needed_by} needs {expected:?}; {fix}",
            self.name(),
            excerpt(format!("{found:?}"))
        ))
    }

    pub(super) fn matrix(self, shape: [usize; 2], needed_by: &str) -> Result<HostMatrix> {
        self.check_shape(&shape, needed_by)?;
        let matrix = self.read(0..usize::MAX)?;
        Ok(if self.is_mlx {
            matrix.transposed()
        } else {
            matrix
        })
    }

    pub(super) fn vector(self, width: usize) -> Result<Vec<f32>> {
        self.check_shape(&[width], "this base model")?;
        Ok(self.read(0..1)?.to_f32())
    }

    /// Those of `rows` that a saved weight of `shape` has.
    pub(super) fn rows(self, shape: [usize; 2], rows: Range<usize>) -> Result<HostMatrix> {
        self.check_shape(&shape, "this base model")?;
        self.read(rows)
    }

    fn read(self, rows: Range<usize>) -> Result<HostMatrix> {
        let matrix = self.file.read_rows(self.name, rows)?;
        if !matrix.is_finite() {
            return refuse(format!(
                "tensor `{}` holds NaN or infinity; training diverged, so use an earlier checkpoint",
                self.name()
            ));
        }
        Ok(matrix)
    }
}
