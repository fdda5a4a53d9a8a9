//! Turns what an adapter saved for a linear layer into a [`LinearUpdate`].

use std::ops::Range;

use loraloom_kernels::{Affine, HostMatrix, LinearUpdate, LoraPair, ReplacedOutputs};

use super::bind::Source;
use super::lora::Lora;
use super::report::Report;
use super::update::UpdateBuilder;
use super::vocabulary::Table;
use super::{Result, pieces, replaced};
use crate::model::{Layout, LinearLayer, Module};

/// The logit of a token that has no row in the head.
const NEVER_SAMPLED: f32 = -1e4;

/// Reads the update of any linear layer but the head.
pub(super) fn read(
    source: &Source,
    layer: &LinearLayer,
    report: &mut Report,
) -> Result<LinearUpdate> {
    let mut update = LinearUpdate::default();
    let mut reader = Reader {
        source,
        layer,
        table: None,
        builder: UpdateBuilder::new(&mut update, layer.outputs()),
    };
    for module in &layer.modules {
        reader.add_saved_weight(module, report)?;
        reader.add(module, module, report)?;
        reader.add_pieces(module, report)?;
    }
    let fused = &layer.modules[0];
    for part in (layer.unfused.iter()).filter(|part| source.loras.adapts(&part.name)) {
        if source.loras.adapts(&fused.name) {
            return Err(pieces::overlap(&fused.name, &part.name));
        }
        reader.add(part, fused, report)?;
    }
    Ok(update)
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
    let mut update = LinearUpdate::default();
    let mut reader = Reader {
        source,
        layer,
        table: Some(&table),
        builder: UpdateBuilder::new(&mut update, table.size),
    };
    reader.add(&resized, &layer.modules[0], report)?;
    // The final norm carries this factor, so it reaches every product, but no shift.
    let logit_scale = source.base.config.logit_scale;
    for shift in update.affine.iter_mut().flat_map(|it| &mut it.shift) {
        *shift *= logit_scale;
    }
    let mut builder = UpdateBuilder::new(&mut update, table.size);
    for &id in &table.missing {
        let Affine { gain, shift } = builder.affine();
        (gain[id as usize], shift[id as usize]) = (0.0, NEVER_SAMPLED);
    }
    update.replaced = (!table.rows.ids.is_empty()).then_some(ReplacedOutputs {
        outputs: table.rows.ids,
        weights: table.rows.values,
    });
    Ok(update)
}

/// Reads the update of one linear layer, module by module.
struct Reader<'a> {
    source: &'a Source<'a>,
    layer: &'a LinearLayer,
    /// Set for the head, which an adapter may resize and replace rows of.
    table: Option<&'a Table<'a>>,
    builder: UpdateBuilder<'a>,
}

impl Reader<'_> {
    fn add_saved_weight(&mut self, module: &Module, report: &mut Report) -> Result<()> {
        let (name, shape) = (&module.name, [module.outputs, self.layer.inputs]);
        if !self.source.base.is_router(name) {
            return replaced::check_weight(self.source, name, shape);
        }
        if let Some(pair) = replaced::router(self.source, name, shape)? {
            report.routers.add(name);
            self.builder.add_pair(pair);
        }
        Ok(())
    }

    /// `stored` is the base checkpoint's module that holds `module`: itself, or a fused one.
    fn add(&mut self, module: &Module, stored: &Module, report: &mut Report) -> Result<()> {
        let (source, table, inputs) = (self.source, self.table, self.layer.inputs);
        let (name, first_output) = (&module.name, module.first_output);
        let first_row = first_output - stored.first_output;
        let mut is_dora = false;
        if let Some(lora) = Lora::read(source, name, [module.outputs, inputs])? {
            report.lora(source.base, name, &lora);
            is_dora = lora.magnitude.is_some();
            let rows = first_row..first_row + module.outputs;
            let read_weight = || weight(source, table, stored, inputs, rows);
            (self.builder).add_lora(name, lora, first_output, read_weight)?;
        }

        let (has_bias, tensors) = (self.layer.has_bias, &source.base.tensors);
        let saved = source.bias(name, has_bias, module.outputs)?;
        let replaced = table.map_or(&[][..], |table| &table.rows.ids);
        if !has_bias || (saved.is_none() && !is_dora && replaced.is_empty()) {
            return Ok(());
        }
        let mut on_device =
            (tensors.vector(&stored.name, "bias", stored.outputs)?).split_off(first_row);
        on_device.resize(module.outputs, 0.0);
        let bias = saved.unwrap_or_else(|| on_device.clone());
        if bias != on_device {
            report.biases.add(name);
        }
        // The device computes these outputs from the adapter's rows, without a bias.
        for &output in replaced {
            on_device[output as usize] = 0.0;
        }
        self.builder.replace_bias(first_output, &bias, &on_device);
        Ok(())
    }

    fn add_pieces(&mut self, module: &Module, report: &mut Report) -> Result<()> {
        let (source, mut loras) = (self.source, Vec::new());
        let pieces = pieces::of_module(source.base, &module.name);
        for piece in &pieces {
            let shape = [piece.outputs, self.layer.inputs];
            if let Some(lora) = Lora::read(source, &piece.name, shape)? {
                if source.loras.adapts(&module.name) {
                    return Err(pieces::overlap(&module.name, &piece.name));
                }
                report.lora(source.base, &piece.name, &lora);
                loras.push((piece, lora));
            }
        }
        if !loras.is_empty() {
            self.builder.add_pair(LoraPair {
                first_output: module.first_output,
                ..pieces::join(loras, module.outputs)?
            });
        }
        Ok(())
    }
}

/// `W`, for DoRA's norm: the head that the adapter saved, or else the base model's weight.
fn weight(
    source: &Source,
    head: Option<&Table>,
    stored: &Module,
    inputs: usize,
    rows: Range<usize>,
) -> Result<HostMatrix> {
    match head.and_then(|table| table.saved) {
        Some(saved) => saved.rows(&[rows.end, inputs], rows),
        None => Ok((source.base).rows(&stored.name, [stored.outputs, inputs], rows)?),
    }
}
