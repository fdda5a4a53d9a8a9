//! The scalar back end: slow, exact to f32, and simple enough to check by eye.

mod attention;
mod sampling;

use std::sync::Arc;

use crate::error::Result;
use crate::{
    Activation, AdapterWeights, Attention, Backend, Batch, Capabilities, Dtype, HostWeight,
    KvShape, Linear, NO_TOKEN, Norm, NormKind, Precision, Rows, SampleRow, Sampled, StepLimits,
};
use attention::KvPool;

/// The scalar back end, against which the others are checked.
#[derive(Debug, Clone, Copy, Default)]
pub struct Reference;

type Lease = Arc<AdapterWeights>;

pub struct Matrix {
    rows: Vec<Vec<f32>>,
    bias: Vec<f32>,
}

pub struct Buffer {
    rows: Vec<Vec<f32>>,
}

fn dot(a: impl IntoIterator<Item = f32>, b: &[f32]) -> f32 {
    let products = a
        .into_iter()
        .zip(b)
        .map(|(a, &b)| f64::from(a) * f64::from(b));
    products.sum::<f64>() as f32
}

fn cap(value: f32, softcap: Option<f32>) -> f32 {
    softcap.map_or(value, |cap| cap * (value / cap).tanh())
}

fn normalise(norm: &Norm<Reference>, adapter: Option<&Lease>, x: &mut [f32]) {
    let (weight, bias) = match adapter.and_then(|adapter| adapter.norm(norm.id)) {
        Some(own) => (&own.weight, &own.bias),
        None => (&norm.weight, &norm.bias),
    };
    let width = x.len() as f32;
    let mean = match norm.kind {
        NormKind::Rms => 0.0,
        NormKind::Layer => dot(std::iter::repeat(1.0), x) / width,
    };
    let centred: Vec<f32> = x.iter().map(|x| x - mean).collect();
    let deviation = (dot(centred.clone(), &centred) / width + norm.epsilon).sqrt();
    for (i, x) in x.iter_mut().enumerate() {
        *x = centred[i] / deviation * weight[i] + bias.as_ref().map_or(0.0, |bias| bias[i]);
    }
}

impl Backend for Reference {
    type Matrix = Matrix;
    type Vector = Vec<f32>;
    type Adapter = AdapterWeights;
    type Lease = Lease;
    type Buffer = Buffer;
    type KvPool = KvPool;
    type Step = Batch<Lease>;

    fn describe(&self) -> String {
        "the scalar reference".into()
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities {
            dtype: Dtype::F32,
            prompt_rows: 128,
            memory_bound_rows: 1,
            headroom_bytes: 0,
            dequantize_bytes: 0,
        }
    }

    fn load_matrix(&self, weight: &HostWeight, bias: Option<&[f32]>) -> Result<Matrix> {
        let rows: Vec<Vec<f32>> = match weight {
            HostWeight::Float(parts) => parts
                .iter()
                .flat_map(|part| (0..part.rows()).map(|row| part.row(row).collect()))
                .collect(),
            HostWeight::Int8(matrix) => (matrix.scales().iter().enumerate())
                .map(|(row, scale)| {
                    let levels = matrix.row(row).iter();
                    levels.map(|&level| scale * f32::from(level)).collect()
                })
                .collect(),
        };
        let bias = bias.map_or_else(|| vec![0.0; rows.len()], <[f32]>::to_vec);
        Ok(Matrix { rows, bias })
    }

    fn load_vector(&self, values: &[f32]) -> Result<Vec<f32>> {
        Ok(values.to_vec())
    }

    fn load_adapter(&self, weights: &AdapterWeights) -> Result<AdapterWeights> {
        Ok(weights.clone())
    }

    fn adapter_bytes(&self, adapter: &AdapterWeights) -> usize {
        let pairs = adapter.linears.iter().flat_map(|update| &update.pairs);
        let matrices = pairs.flat_map(|pair| [&pair.a, &pair.b]);
        matrices
            .map(|m| m.rows() * m.columns() * m.dtype().bytes())
            .sum()
    }

    fn lease(&self, adapter: &Lease) -> Result<Option<Lease>> {
        Ok(Some(Arc::clone(adapter)))
    }

    fn new_buffer(&self, rows: usize, width: usize, _: Precision) -> Result<Buffer> {
        Ok(Buffer {
            rows: vec![vec![0.0; width]; rows],
        })
    }

    fn write_buffer(&self, buffer: &mut Buffer, values: &[f32]) -> Result<()> {
        let width = buffer.rows[0].len();
        for (row, values) in buffer.rows.iter_mut().zip(values.chunks(width)) {
            row.copy_from_slice(values);
        }
        Ok(())
    }

    fn read_buffer(&self, buffer: &Buffer, rows: usize) -> Result<Vec<f32>> {
        Ok(buffer.rows[..rows].concat())
    }

    fn new_kv_pool(&self, shape: KvShape, _pages: usize) -> Result<KvPool> {
        Ok(KvPool::new(shape))
    }

    fn copy_page(&self, pool: &mut KvPool, from: u32, to: u32) -> Result<()> {
        pool.copy_page(from, to);
        Ok(())
    }

    fn new_step(&self, _: StepLimits) -> Result<Self::Step> {
        Ok(Batch::default())
    }

    fn run(
        &self,
        step: &mut Self::Step,
        batch: &Batch<Lease>,
        operations: impl FnOnce(&mut Self::Step) -> Result<()>,
    ) -> Result<()> {
        step.copy_from(batch, Arc::clone);
        let result = operations(step);
        step.clear();
        result
    }

    fn embed(
        &self,
        batch: &mut Self::Step,
        table: &Matrix,
        scale: f32,
        out: &mut Buffer,
    ) -> Result<()> {
        for (row, &token) in batch.tokens.iter().enumerate() {
            for (i, out) in out.rows[row].iter_mut().enumerate() {
                let base = if token == NO_TOKEN {
                    0.0
                } else {
                    table.rows[token as usize][i]
                };
                *out = scale * (base + batch.patch(row).map_or(0.0, |patch| patch[i]));
            }
        }
        Ok(())
    }

    fn rotary_angles(
        &self,
        batch: &mut Self::Step,
        frequencies: [&Vec<f32>; 2],
        magnitude: f32,
        angles: &mut Buffer,
    ) -> Result<()> {
        for (row, position, sequence) in batch.positions() {
            let thetas = frequencies[usize::from(sequence.long_rope)]
                .iter()
                .map(|frequency| position as f32 * frequency);
            let values = thetas.clone().map(f32::cos).chain(thetas.map(f32::sin));
            angles.rows[row] = values.map(|value| magnitude * value).collect();
        }
        Ok(())
    }

    fn norm(
        &self,
        batch: &mut Self::Step,
        norm: &Norm<Self>,
        rows: Rows,
        branches: &[&Buffer],
        x: &mut Buffer,
        out: &mut Buffer,
    ) -> Result<()> {
        for index in 0..batch.count(rows) {
            let row = batch.source_row(rows, index);
            for (i, x) in x.rows[row].iter_mut().enumerate() {
                *x += branches
                    .iter()
                    .map(|branch| branch.rows[row][i])
                    .sum::<f32>();
            }
            out.rows[index].copy_from_slice(&x.rows[row]);
            normalise(norm, batch.adapter_of(row), &mut out.rows[index]);
        }
        Ok(())
    }

    fn linear(
        &self,
        batch: &mut Self::Step,
        linear: Linear<'_, Self>,
        x: &Buffer,
        y: &mut Buffer,
    ) -> Result<()> {
        let Matrix {
            rows: weights,
            bias,
        } = linear.matrix;
        for index in 0..batch.count(linear.rows) {
            let (x, y) = (&x.rows[index], &mut y.rows[index]);
            for (i, weights) in weights.iter().enumerate() {
                y[i] = dot(weights.iter().copied(), x) + bias[i];
            }
            let adapter = batch.adapter_of(batch.source_row(linear.rows, index));
            let Some(update) = adapter.and_then(|adapter| adapter.linears.get(linear.id)) else {
                continue;
            };
            if let Some(replaced) = &update.replaced {
                for (i, &output) in replaced.outputs.iter().enumerate() {
                    y[output as usize] = dot(replaced.weights.row(i), x);
                }
            }
            if let Some(affine) = &update.affine {
                for (i, gain) in affine.gain.iter().enumerate() {
                    y[i] = if *gain == 0.0 { 0.0 } else { gain * y[i] } + affine.shift[i];
                }
            }
            for pair in &update.pairs {
                let shrunk: Vec<f32> = (0..pair.a.rows()).map(|r| dot(pair.a.row(r), x)).collect();
                for i in 0..pair.b.rows() {
                    y[pair.first_output + i] += pair.scale * dot(pair.b.row(i), &shrunk);
                }
            }
        }
        Ok(())
    }

    fn attend(
        &self,
        batch: &mut Self::Step,
        attention: Attention<'_, Self>,
        angles: &Buffer,
        qkv: &mut Buffer,
        pool: &mut KvPool,
        out: &mut Buffer,
    ) -> Result<()> {
        for (row, position, sequence) in batch.positions() {
            let qkv = &mut qkv.rows[row];
            pool.rotate(&attention, batch.adapter_of(row), &angles.rows[row], qkv);
            let page_of = |at| batch.pages_from(sequence, attention.cache_group, at)[0];
            out.rows[row] = pool.attend(&attention, page_of, position, qkv);
        }
        Ok(())
    }

    fn activate(
        &self,
        batch: &mut Self::Step,
        activation: Activation,
        x: &Buffer,
        out: &mut Buffer,
    ) -> Result<()> {
        for (x, out) in x.rows.iter().zip(&mut out.rows).take(batch.tokens.len()) {
            let (gate, up) = x.split_at(out.len());
            for (i, (&g, out)) in gate.iter().zip(out).enumerate() {
                let activated = match activation {
                    Activation::Silu => g / (1.0 + (-g).exp()),
                    Activation::GeluTanh => {
                        let inner =
                            (2.0 / std::f32::consts::PI).sqrt() * (g + 0.044715 * g.powi(3));
                        0.5 * g * (1.0 + inner.tanh())
                    }
                };
                *out = activated * up.get(i).unwrap_or(&1.0);
            }
        }
        Ok(())
    }

    fn sample(
        &self,
        _: &mut Self::Step,
        logits: &mut Buffer,
        softcap: Option<f32>,
        rows: &[SampleRow],
    ) -> Result<Vec<Sampled>> {
        let sample = |(row, logits): (&SampleRow, &Vec<f32>)| {
            let raw: Vec<f32> = logits[..row.vocabulary]
                .iter()
                .map(|&logit| cap(logit, softcap))
                .collect();
            sampling::sample(row, &raw)
        };
        Ok(rows.iter().zip(&logits.rows).map(sample).collect())
    }
}
