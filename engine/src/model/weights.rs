//! Reads one shard's weights from a checkpoint, and puts them on a device.

use loraloom_kernels::{Backend, HostMatrix, HostWeight, Int8Matrix, Norm, WeightFormat};
use rayon::prelude::*;

use super::buffers::BufferId;
use super::linear::Slice;
use super::stack::Stack;
use super::{Layout, LinearLayer, LoadError, ModelConfig, NormModule, Shard, TensorSource};

type Result<T> = std::result::Result<T, LoadError>;

/// Each thread holds a tensor in host memory, and more than this many gain little.
const MAX_LOADING_THREADS: usize = 8;

pub(super) struct Weights<B: Backend> {
    /// By id, as [`Layout`] numbers them.
    pub(super) matrices: Vec<B::Matrix>,
    pub(super) stacks: Vec<B::Stack>,
    pub(super) norms: Vec<Norm<B>>,
    pub(super) parameters: Vec<B::Vector>,
    pub(super) scalars: Vec<f32>,
    pub(super) per_layer_table: Option<B::Matrix>,
    pub(super) ropes: Vec<DeviceRope<B>>,
    /// `None` where the head is the embedding table too.
    embedding: Option<B::Matrix>,
}

pub(super) struct DeviceRope<B: Backend> {
    /// For sequences within the original context, and for longer ones.
    pub(super) frequencies: [B::Vector; 2],
    pub(super) attention_factor: f32,
    pub(super) angles: BufferId,
}

impl<B: Backend> Weights<B> {
    pub(super) fn load(
        backend: &B,
        config: &ModelConfig,
        layout: &Layout,
        tensors: &dyn TensorSource,
        shard: Shard,
        threads: usize,
    ) -> Result<Self> {
        let reader = Reader { config, tensors };
        let load_linear = |linear| {
            let (weight, bias) = reader.linear(linear, shard)?;
            Ok::<_, LoadError>(backend.load_matrix(&weight, bias.as_deref())?)
        };
        let norms = layout.norms.iter().enumerate();
        let norms = norms.map(|(id, norm)| reader.norm(backend, id, norm));
        let norms = norms.collect::<Result<_>>()?;
        let embedding = layout.embedding.as_ref().map(load_linear).transpose()?;
        let per_layer_table = layout
            .per_layer_embedding
            .as_ref()
            .map(|(table, _)| load_linear(table));
        let parameters = layout.parameters.iter().map(|parameter| {
            let values = tensors.tensor(&parameter.name, &parameter.shape)?.to_f32();
            Ok(backend.load_vector(&values)?)
        });
        let scalars =
            (layout.scalars.iter()).map(|name| Ok(tensors.tensor(name, &[1])?.to_f32()[0]));

        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads.min(MAX_LOADING_THREADS));
        let pool = pool.build().map_err(LoadError::Threads)?;
        // The head is by far the largest, so work starts from the end.
        let linears = layout.linears.par_iter().rev().with_max_len(1);
        let mut matrices = pool.install(|| linears.map(load_linear).collect::<Result<Vec<_>>>())?;
        matrices.reverse();
        let stacks = layout.stacks.par_iter().with_max_len(1);
        let stacks = stacks.map(|stack| reader.stack(backend, stack));

        let ropes = layout.ropes.iter().map(|(rope, angles)| {
            let [short, long] = rope.frequencies();
            Ok(DeviceRope {
                frequencies: [backend.load_vector(&short)?, backend.load_vector(&long)?],
                attention_factor: rope.attention_factor,
                angles: *angles,
            })
        });
        Ok(Self {
            matrices,
            stacks: pool.install(|| stacks.collect::<Result<_>>())?,
            norms,
            parameters: parameters.collect::<Result<_>>()?,
            scalars: scalars.collect::<Result<_>>()?,
            per_layer_table: per_layer_table.transpose()?,
            ropes: ropes.collect::<Result<_>>()?,
            embedding,
        })
    }

    pub(super) fn embedding(&self) -> &B::Matrix {
        let head = &self.matrices[self.matrices.len() - 1];
        self.embedding.as_ref().unwrap_or(head)
    }
}

fn in_format(parts: Vec<HostMatrix>, format: WeightFormat) -> HostWeight {
    match format {
        WeightFormat::Float => HostWeight::Float(parts),
        WeightFormat::Int8 => HostWeight::Int8(Int8Matrix::quantize(&parts)),
    }
}

struct Reader<'a> {
    config: &'a ModelConfig,
    tensors: &'a dyn TensorSource,
}

impl Reader<'_> {
    /// `shard`'s part of the weight, in the layer's format, and of the bias.
    fn linear(&self, linear: &LinearLayer, shard: Shard) -> Result<(HostWeight, Option<Vec<f32>>)> {
        let parts = linear
            .slices(shard)
            .map(|slice| self.floats(slice, linear.inputs));
        let weight = in_format(parts.collect::<Result<_>>()?, linear.format);
        let mut bias = None;
        for Slice { module, rows, .. } in linear.slices(shard).filter(|slice| slice.has_bias) {
            let whole = self.tensors.vector(&module.name, "bias", module.outputs)?;
            bias.get_or_insert_with(Vec::new).extend(&whole[rows]);
        }
        Ok((weight, bias))
    }

    fn stack<B: Backend>(&self, backend: &B, stack: &Stack) -> Result<B::Stack> {
        let mut loaded = backend.new_stack(stack.shape)?;
        for index in 0..stack.shape.count {
            let weight = in_format(stack.matrix(self.tensors, index)?, stack.shape.format);
            let bias = stack.bias(self.tensors, index)?;
            backend.load_stacked(&mut loaded, index, &weight, bias.as_deref())?;
        }
        Ok(loaded)
    }

    /// A slice of a weight that the checkpoint stores as floats.
    fn floats(&self, slice: Slice, inputs: usize) -> Result<HostMatrix> {
        let name = self.config.weight_name(&slice.module.name);
        let shape = [slice.module.outputs, inputs];
        let rows = self.tensors.rows(&name, &shape, slice.rows)?;
        Ok(rows.into_columns(slice.columns))
    }

    fn norm<B: Backend>(&self, backend: &B, id: usize, module: &NormModule) -> Result<Norm<B>> {
        let config = module.config;
        let read = |parameter| self.tensors.vector(&module.name, parameter, module.width);
        let mut weight = read("weight")?;
        config.prepare(&mut weight);
        let bias = module.has_bias().then(|| read("bias")).transpose()?;
        Ok(Norm {
            kind: config.kind,
            epsilon: config.epsilon,
            id,
            weight: backend.load_vector(&weight)?,
            bias: bias.map(|bias| backend.load_vector(&bias)).transpose()?,
        })
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::model::Checkpoint;

    #[test]
    fn a_shard_reads_its_own_rows_of_a_fused_weight_and_its_own_columns() {
        let tiny = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/reference/tiny");
        let folder = tiny.join("phi3_short");
        let mut config = ModelConfig::read(&folder).unwrap();
        let tensors = &Checkpoint::open(&folder, &mut config).unwrap();
        let (config, layout) = (&config, Layout::new(&config, None));
        let read = |id: usize, shard| {
            let (weight, _) =
                (Reader { config, tensors }.linear(&layout.linears[id], shard)).unwrap();
            match weight {
                HostWeight::Float(parts) => parts,
                other => panic!("{other:?}"),
            }
        };
        let halves = |id| [0, 1].map(|index| read(id, Shard { index, count: 2 }));

        // `gate_up_proj` is column-parallel: each shard has half of the gate, and half of up.
        let (whole, [first, second]) = (read(2, Shard::WHOLE), halves(2));
        assert_eq!(whole.len(), 2);
        for (part, whole) in whole.iter().enumerate() {
            assert_eq!(
                [first[part].to_f32(), second[part].to_f32()].concat(),
                whole.to_f32()
            );
        }
        // `down_proj` is row-parallel: each shard has half of every row.
        let (whole, [first, second]) = (read(3, Shard::WHOLE), halves(3));
        for row in 0..whole[0].rows() {
            assert!(
                first[0]
                    .row(row)
                    .chain(second[0].row(row))
                    .eq(whole[0].row(row))
            );
        }
    }
}
