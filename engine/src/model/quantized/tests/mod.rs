//! The checkpoints that each format's own library packed, as they are and changed in one way at a
//! time. The tests of accuracy show that they unpack to the right weights.

mod adapters;
mod answers;
mod refusals;
mod slices;
mod variants;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use loraloom_kernels::HostMatrix;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde_json::Value;
use tempfile::TempDir;

use crate::adapter::BaseModel;
use crate::model::{LoadError, TensorSlice};
use crate::{EngineOptions, StartError, read_json};

const WEIGHTS: &str = "model.safetensors";
const ATTENTION: &str = "model.layers.0.self_attn";
const O_PROJ: &str = "model.layers.0.self_attn.o_proj";

fn folder(model: &str) -> PathBuf {
    let all = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/reference/quantized");
    all.join(model)
}

fn open(folder: &Path) -> Result<BaseModel, StartError> {
    crate::engine::open(folder, &EngineOptions::default())
}

fn all_models() -> Vec<String> {
    let entries = folder("").read_dir().unwrap().map(Result::unwrap);
    let mut names = Vec::from_iter(entries.map(|it| it.file_name().into_string().unwrap()));
    names.sort();
    assert!(!names.is_empty());
    names
}

/// Of every matrix, as the loader asks for them.
fn slices(base: &BaseModel) -> Vec<TensorSlice> {
    let source = base.weights();
    let linears = base
        .layout
        .matrices()
        .flat_map(|it| source.linear_slices(it));
    let stacks = base.layout.stacks.iter().flat_map(|stack| {
        (0..stack.shape.count).flat_map(move |index| source.stacked_slices(stack, index))
    });
    linears.chain(stacks).collect()
}

/// Those that stay packed.
fn packed_slices(base: &BaseModel) -> Result<Vec<TensorSlice>, LoadError> {
    let mut packed = Vec::new();
    for slice in slices(base) {
        packed.extend(base.tensors.stored_band(&slice)?.map(|_| slice));
    }
    Ok(packed)
}

#[derive(Clone)]
struct Tensor {
    dtype: Dtype,
    shape: Vec<usize>,
    bytes: Vec<u8>,
}

impl Tensor {
    fn new(dtype: Dtype, shape: &[usize], bytes: Vec<u8>) -> Self {
        let shape = shape.into();
        Self {
            dtype,
            shape,
            bytes,
        }
    }

    fn from_f32(shape: &[usize], values: &[f32]) -> Self {
        let bytes = values.iter().flat_map(|value| value.to_le_bytes());
        Self::new(Dtype::F32, shape, bytes.collect())
    }

    fn zeros(dtype: Dtype, shape: &[usize]) -> Self {
        let bytes = shape.iter().product::<usize>() * dtype.bitsize() / 8;
        Self::new(dtype, shape, vec![0; bytes])
    }

    /// The bytes of `parts` in turn.
    fn joined(shape: &[usize], parts: impl IntoIterator<Item = Self>) -> Self {
        let parts = Vec::from_iter(parts);
        let bytes = parts.iter().flat_map(|part| part.bytes.clone());
        Self::new(parts[0].dtype, shape, bytes.collect())
    }

    fn values(&self) -> Vec<f32> {
        let dtype = match self.dtype {
            Dtype::BF16 => loraloom_kernels::Dtype::Bf16,
            Dtype::F16 => loraloom_kernels::Dtype::F16,
            _ => loraloom_kernels::Dtype::F32,
        };
        HostMatrix::new(dtype, 1, self.shape.iter().product(), self.bytes.clone()).to_f32()
    }
}

type Tensors = BTreeMap<String, Tensor>;

fn read_tensors(file: &Path) -> Tensors {
    let bytes = std::fs::read(file).unwrap();
    let tensors = SafeTensors::deserialize(&bytes)
        .unwrap()
        .tensors()
        .into_iter();
    let tensor = |view: TensorView| Tensor::new(view.dtype(), view.shape(), view.data().into());
    tensors.map(|(name, view)| (name, tensor(view))).collect()
}

fn write_tensors(tensors: &Tensors, file: &Path) {
    let views = tensors.iter().map(|(name, it)| {
        (
            name,
            TensorView::new(it.dtype, it.shape.clone(), &it.bytes).unwrap(),
        )
    });
    std::fs::write(file, safetensors::serialize(views, None).unwrap()).unwrap();
}

/// A checkpoint's files, open to change.
#[derive(Clone)]
struct Files {
    config: Value,
    /// A JSON file beside config.json.
    other: Option<(&'static str, Value)>,
    tensors: Tensors,
}

impl Files {
    fn of(model: &str) -> Self {
        Self {
            config: read_json(&folder(model), "config.json").unwrap().unwrap(),
            other: None,
            tensors: read_tensors(&folder(model).join(WEIGHTS)),
        }
    }

    fn settings(&mut self) -> &mut Value {
        &mut self.config["quantization_config"]
    }

    fn with_settings(mut self, changes: Value) -> Self {
        let settings = self.settings().as_object_mut().unwrap();
        settings.extend(changes.as_object().unwrap().clone());
        self
    }

    /// The tensor of the first layer's `o_proj` whose name has this `end`.
    fn o_proj(&mut self, end: &str) -> &mut Tensor {
        self.tensors.get_mut(&format!("{O_PROJ}.{end}")).unwrap()
    }

    fn set_o_proj(&mut self, end: &str, tensor: Tensor) {
        self.tensors.insert(format!("{O_PROJ}.{end}"), tensor);
    }

    fn take(&mut self, name: &str) -> Tensor {
        self.tensors.remove(name).expect(name)
    }

    fn save(&self) -> TempDir {
        let folder = TempDir::new().unwrap();
        let others = self.other.iter().map(|(name, json)| (*name, json));
        for (name, json) in others.chain([("config.json", &self.config)]) {
            std::fs::write(folder.path().join(name), json.to_string()).unwrap();
        }
        write_tensors(&self.tensors, &folder.path().join(WEIGHTS));
        folder
    }

    /// The weights that stay packed and have `part` in their name, unpacked and one after another.
    fn try_unpack(&self, part: &str) -> Result<Vec<f32>, StartError> {
        let folder = self.save();
        let (base, mut weights) = (open(folder.path())?, Vec::new());
        for slice in packed_slices(&base)?
            .iter()
            .filter(|it| it.tensor.contains(part))
        {
            weights.extend(base.tensors.floats(slice)?.to_f32());
        }
        Ok(weights)
    }

    fn unpack(&self, part: &str) -> Vec<f32> {
        let weights = self.try_unpack(part).unwrap();
        assert!(!weights.is_empty(), "no weight with `{part}` is packed");
        weights
    }
}
