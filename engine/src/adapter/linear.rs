//! Turns what an adapter saved for a projection, or for the head, into a [`LinearUpdate`].
//!
//! peft computes `y = b + g ⊙ (W x + s · B A x) + s · c`, where `b` is the bias, perhaps a saved
//! one, `g` DoRA's gain and `c` B's bias. The device has `W x + b₀` already, so the gain goes on
//! that and into B, and the shift is `b − g ⊙ b₀ + s · c`.

use loraloom_kernels::{Affine, HostMatrix, LinearUpdate, LoraPair, ReplacedOutputs};

use super::bind::Source;
use super::error::MERGE_INTO_BASE;
use super::lora::Lora;
use super::report::Report;
use super::vocabulary::Table;
use super::{AdapterError, Result};
use crate::model::{Layout, LinearLayer};

/// The logit of a token that has no row in the head.
const NEVER_SAMPLED: f32 = -1e4;

pub(super) fn projection(
    source: &Source,
    projection: &LinearLayer,
    report: &mut Report,
) -> Result<LinearUpdate> {
    let mut builder = UpdateBuilder::new(projection.outputs());
    for module in &projection.modules {
        let (name, shape) = (module.name.as_str(), [module.outputs, projection.inputs]);
        check_weight_is_unchanged(source, name, shape)?;
        let target = Target {
            name,
            shape,
            first_output: module.first_output,
            has_bias: projection.has_bias,
            replaced: &[],
        };
        builder.add(
            source,
            &target,
            || Ok(source.base.weight(name, shape)?),
            report,
        )?;
    }
    for piece in projection
        .unfused
        .iter()
        .filter(|piece| source.loras.adapts(&piece.name))
    {
        let whole = &projection.modules[0].name;
        if source.loras.adapts(whole) {
            return Err(AdapterError::Folder(format!(
                "there is LoRA both on `{whole}` and on its piece `{}`; save one adapter alone",
                piece.name
            )));
        }
        let target = Target {
            name: &piece.name,
            shape: [piece.outputs, projection.inputs],
            first_output: piece.first_output,
            // No architecture that fuses its modules gives them biases.
            has_bias: false,
            replaced: &[],
        };
        let weight = || {
            let (name, shape) = (
                format!("{whole}.weight"),
                [projection.outputs(), projection.inputs],
            );
            let rows = piece.first_output..piece.first_output + piece.outputs;
            Ok(source.base.tensors.rows(&name, shape, rows)?)
        };
        builder.add(source, &target, weight, report)?;
    }
    Ok(builder.update)
}

pub(super) fn head(
    source: &Source,
    size: usize,
    table: Table,
    report: &mut Report,
) -> Result<LinearUpdate> {
    let Table {
        saved,
        rows,
        missing,
    } = table;
    let [_, width] = source.base.table_shape();
    let target = Target {
        name: Layout::HEAD,
        shape: [size, width],
        first_output: 0,
        has_bias: source.base.config.head_bias,
        replaced: &rows.ids,
    };
    let weight = || match saved {
        Some(saved) => saved.rows([size, width], 0..size),
        None => Ok(source.base.table_rows(Layout::HEAD, 0..size)?),
    };
    let mut builder = UpdateBuilder::new(size);
    builder.add(source, &target, weight, report)?;
    for id in missing {
        let Affine { gain, shift } = builder.affine();
        (gain[id as usize], shift[id as usize]) = (0.0, NEVER_SAMPLED);
    }
    builder.update.replaced = (!rows.ids.is_empty()).then_some(ReplacedOutputs {
        outputs: rows.ids,
        weights: rows.values,
    });
    Ok(builder.update)
}

/// Some tools save base weights beside the LoRA. Those are accepted only if they are unchanged.
fn check_weight_is_unchanged(source: &Source, module: &str, shape: [usize; 2]) -> Result<()> {
    let Some(tensor) = source.weight(module)? else {
        return Ok(());
    };
    let saved = tensor.matrix(shape, "this base model")?;
    if saved
        .changed_rows(&source.base.weight(module, shape)?)
        .is_empty()
    {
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

/// One module within a linear layer.
struct Target<'a> {
    name: &'a str,
    shape: [usize; 2],
    first_output: usize,
    has_bias: bool,
    /// The outputs that the device computes from the adapter's rows, and so without a bias.
    replaced: &'a [u32],
}

/// Builds the update of one linear layer, module by module.
struct UpdateBuilder {
    outputs: usize,
    update: LinearUpdate,
}

impl UpdateBuilder {
    fn new(outputs: usize) -> Self {
        Self {
            outputs,
            update: LinearUpdate::default(),
        }
    }

    fn affine(&mut self) -> &mut Affine {
        self.update.affine.get_or_insert_with(|| Affine {
            gain: vec![1.0; self.outputs],
            shift: vec![0.0; self.outputs],
        })
    }

    fn add(
        &mut self,
        source: &Source,
        target: &Target,
        weight: impl FnOnce() -> Result<HostMatrix>,
        report: &mut Report,
    ) -> Result<()> {
        let &Target {
            name,
            shape,
            first_output,
            ..
        } = target;
        let outputs = first_output..first_output + shape[0];
        let mut gains = None;
        if let Some(lora) = source.loras.read(name, shape)? {
            report.lora(name, &lora);
            let Lora {
                a,
                mut b,
                scale,
                bias,
                magnitude,
            } = lora;
            if let Some(magnitude) = magnitude {
                let norms = weight()?.updated_norms(&b, &a, scale);
                let gains = gains.insert(Lora::gains(&magnitude, &norms.rows, name)?);
                b = b.scaled_by_row(gains);
                self.affine().gain[outputs.clone()].copy_from_slice(gains);
            }
            if let Some(bias) = bias {
                let shifts = self.affine().shift[outputs.clone()].iter_mut();
                shifts
                    .zip(bias)
                    .for_each(|(shift, bias)| *shift += scale * bias);
            }
            self.update.pairs.push(LoraPair {
                a,
                b,
                scale,
                first_output,
            });
        }
        if let Some(corrections) = bias_corrections(source, target, gains.as_deref(), report)? {
            let shifts = self.affine().shift[outputs].iter_mut();
            shifts
                .zip(corrections)
                .for_each(|(shift, correction)| *shift += correction);
        }
        Ok(())
    }
}

/// `b − g ⊙ b₀`, unless that is zero throughout.
fn bias_corrections(
    source: &Source,
    target: &Target,
    gains: Option<&[f32]>,
    report: &mut Report,
) -> Result<Option<Vec<f32>>> {
    let &Target {
        name,
        shape: [outputs, _],
        replaced,
        ..
    } = target;
    let saved = source.bias(name, target.has_bias, outputs)?;
    if !target.has_bias || (saved.is_none() && gains.is_none() && replaced.is_empty()) {
        return Ok(None);
    }
    let base_outputs = if name == Layout::HEAD {
        source.base.config.vocab_size
    } else {
        outputs
    };
    let mut on_device = source.base.tensors.vector(name, "bias", base_outputs)?;
    on_device.resize(outputs, 0.0);
    let mut bias = saved.unwrap_or_else(|| on_device.clone());
    if bias != on_device {
        report.saved_bias(name);
    }
    for &output in replaced {
        on_device[output as usize] = 0.0;
    }
    for (output, bias) in bias.iter_mut().enumerate() {
        *bias -= gains.map_or(1.0, |gains| gains[output]) * on_device[output];
    }
    Ok(bias.iter().any(|&value| value != 0.0).then_some(bias))
}
