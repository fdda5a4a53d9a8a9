//! Turns what an adapter saved for a linear layer into a [`LinearUpdate`].
//!
//! peft computes `y = b + g ⊙ (W x + s · B A x) + s · c`, where `b` is the saved bias or else the base
//! model's `b₀`, `g` is DoRA's gain and `c` is `lora_B.bias`. The device has `W x + b₀` already, so
//! that and B are each multiplied by `g`, and the shift is `b − g ⊙ b₀ + s · c`.

use std::iter::zip;
use std::ops::Range;

use loraloom_kernels::{Affine, HostMatrix, LinearUpdate, LoraPair, ReplacedOutputs};

use super::bind::Source;
use super::error::MERGE_INTO_BASE;
use super::lora::Lora;
use super::report::Report;
use super::vocabulary::Table;
use super::{AdapterError, Result};
use crate::model::{Layout, LinearLayer, Module};

/// The logit of a token that has no row in the head.
const NEVER_SAMPLED: f32 = -1e4;

/// Reads the update of any linear layer but the head.
pub(super) fn read(
    source: &Source,
    layer: &LinearLayer,
    report: &mut Report,
) -> Result<LinearUpdate> {
    let mut builder = UpdateBuilder::new(source, layer, None);
    for module in &layer.modules {
        check_weight_is_unchanged(source, &module.name, [module.outputs, layer.inputs])?;
        builder.add(module, module, report)?;
    }
    let fused = &layer.modules[0];
    for part in (layer.unfused.iter()).filter(|part| source.loras.adapts(&part.name)) {
        if source.loras.adapts(&fused.name) {
            return Err(AdapterError::Folder(format!(
                "there is LoRA both on `{}` and on its piece `{}`; save one adapter alone",
                fused.name, part.name
            )));
        }
        builder.add(part, fused, report)?;
    }
    Ok(builder.update)
}

pub(super) fn read_head(
    source: &Source,
    table: Table,
    report: &mut Report,
) -> Result<LinearUpdate> {
    let layer = source.base.layout.head();
    let resized = Module {
        name: Layout::HEAD.into(),
        first_output: 0,
        outputs: table.size,
    };
    let mut builder = UpdateBuilder::new(source, layer, Some(&table));
    builder.add(&resized, &layer.modules[0], report)?;
    for &id in &table.missing {
        let Affine { gain, shift } = builder.affine();
        (gain[id as usize], shift[id as usize]) = (0.0, NEVER_SAMPLED);
    }
    let mut update = builder.update;
    update.replaced = (!table.rows.ids.is_empty()).then_some(ReplacedOutputs {
        outputs: table.rows.ids,
        weights: table.rows.values,
    });
    Ok(update)
}

/// Some tools save base weights beside the LoRA. Those are accepted only if they are unchanged.
fn check_weight_is_unchanged(source: &Source, module: &str, shape: [usize; 2]) -> Result<()> {
    let Some(tensor) = source.weight(module)? else {
        return Ok(());
    };
    let saved = tensor.matrix(shape, "this base model")?;
    let base = source.base.rows(module, shape, 0..shape[0])?;
    if saved.changed_rows(&base).is_empty() {
        return Ok(());
    }
    if source.saved.adapted_modules().is_empty() && source.config.modules_to_save.is_empty() {
        return Err(AdapterError::WholeModel);
    }
    Err(AdapterError::OnlyAsBaseModel(format!(
        "tensor `{}` replaces a whole linear layer, but only the embedding, the head and norms can be replaced; put LoRA on that layer instead, or {MERGE_INTO_BASE}",
        tensor.name()
    )))
}

/// Builds the update of one linear layer, module by module.
struct UpdateBuilder<'a> {
    source: &'a Source<'a>,
    layer: &'a LinearLayer,
    /// Set for the head, which an adapter may resize and replace rows of.
    table: Option<&'a Table<'a>>,
    update: LinearUpdate,
}

impl<'a> UpdateBuilder<'a> {
    fn new(source: &'a Source, layer: &'a LinearLayer, table: Option<&'a Table>) -> Self {
        Self {
            source,
            layer,
            table,
            update: LinearUpdate::default(),
        }
    }

    fn affine(&mut self) -> &mut Affine {
        let outputs = self.table.map_or(self.layer.outputs(), |table| table.size);
        self.update.affine.get_or_insert_with(|| Affine {
            gain: vec![1.0; outputs],
            shift: vec![0.0; outputs],
        })
    }

    fn shift(&mut self, module: &Module, scale: f32, values: Vec<f32>) {
        let shifts = &mut self.affine().shift[module.first_output..];
        zip(shifts, values).for_each(|(shift, value)| *shift += scale * value);
    }

    /// `stored` is the base checkpoint's module that holds `module`: itself, or a fused one.
    fn add(&mut self, module: &Module, stored: &Module, report: &mut Report) -> Result<()> {
        let (name, first_output) = (&module.name, module.first_output);
        let first_row = first_output - stored.first_output;
        let rows = first_row..first_row + module.outputs;
        let mut gains = None;
        if let Some(mut lora) = Lora::read(self.source, name, [module.outputs, self.layer.inputs])?
        {
            report.lora(name, &lora);
            if let Some(magnitude) = &lora.magnitude {
                let weight = self.weight(stored, rows.clone())?;
                let norms = weight.updated_norms(&lora.b, &lora.a, lora.scale);
                let gains = gains.insert(Lora::gains(magnitude, &norms.rows, name)?);
                lora.b = lora.b.scaled_by_row(gains);
                self.affine().gain[first_output..][..module.outputs].copy_from_slice(gains);
            }
            if let Some(bias) = lora.bias {
                self.shift(module, lora.scale, bias);
            }
            self.update.pairs.push(LoraPair {
                a: lora.a,
                b: lora.b,
                scale: lora.scale,
                first_output,
            });
        }

        let (has_bias, tensors) = (self.layer.has_bias, &self.source.base.tensors);
        let saved = self.source.bias(name, has_bias, module.outputs)?;
        let replaced = self.table.map_or(&[][..], |table| &table.rows.ids);
        if !has_bias || (saved.is_none() && gains.is_none() && replaced.is_empty()) {
            return Ok(());
        }
        let mut on_device =
            (tensors.vector(&stored.name, "bias", stored.outputs)?).split_off(first_row);
        on_device.resize(module.outputs, 0.0);
        let mut bias = saved.unwrap_or_else(|| on_device.clone());
        if bias != on_device {
            report.biases.add(name);
        }
        // The device computes these outputs from the adapter's rows, without a bias.
        for &output in replaced {
            on_device[output as usize] = 0.0;
        }
        for (output, bias) in bias.iter_mut().enumerate() {
            *bias -= gains.as_ref().map_or(1.0, |gains| gains[output]) * on_device[output];
        }
        if bias.iter().any(|&value| value != 0.0) {
            self.shift(module, 1.0, bias);
        }
        Ok(())
    }

    /// `W`, for DoRA's norm: the head that the adapter saved, or else the base model's weight.
    fn weight(&self, stored: &Module, rows: Range<usize>) -> Result<HostMatrix> {
        let (base, inputs) = (self.source.base, self.layer.inputs);
        match self.table.and_then(|table| table.saved) {
            Some(saved) => saved.rows([rows.end, inputs], rows),
            None => Ok(base.rows(&stored.name, [stored.outputs, inputs], rows)?),
        }
    }
}
