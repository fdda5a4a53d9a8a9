//! Matches a checkpoint's tensors with the layout's, from their names, types and shapes alone.

use std::collections::BTreeMap;

use super::quantized::{self, Part, Place, QuantizedWeight, WeightNames, part_of};
use super::{CheckpointError, Layout, ModelConfig, QuantMethod, StackSource};
use crate::files::TensorInfo;

type Result<T> = std::result::Result<T, CheckpointError>;

/// One of the layout's tensors, as a checkpoint stores it.
pub(super) enum Weight {
    Floats(TensorInfo),
    Quantized(QuantizedWeight),
}

impl Weight {
    pub(super) fn shape(&self) -> &[usize] {
        match self {
            Self::Floats(tensor) => &tensor.shape,
            Self::Quantized(weight) => weight.shape(),
        }
    }
}

pub(super) struct StoredWeights {
    /// By the layout's name.
    pub(super) weights: BTreeMap<String, Weight>,
    /// AutoGPTQ saved a bias for every layer that it quantised. These are of layers that have none,
    /// so they must hold only zeros.
    pub(super) spare_biases: Vec<String>,
}

impl StoredWeights {
    /// As [`check_names`], and it checks the tensors' types and shapes too.
    pub(super) fn bind(model: &ModelConfig, tensors: &[TensorInfo]) -> Result<Self> {
        let infos = BTreeMap::from_iter(tensors.iter().map(|it| (it.name.as_str(), it)));
        let (layout, found) = (Layout::new(model), by_weight(model, infos.keys().copied())?);
        let mut shapes = needed_shapes(model, &layout, &found)?;
        let mut spare_biases = Vec::new();
        let (fused_outputs, mut weights) = (fused_outputs(&layout), BTreeMap::new());
        let transposed = transposed_experts(&layout);
        for (name, names) in found {
            let Some(shape) = shapes.remove(&name) else {
                spare_biases.push(names.any().into());
                continue;
            };
            let weight = match &model.quantization {
                Some(config) if names.is_quantized() => {
                    let place = Place {
                        name: &name,
                        shape,
                        is_transposed: transposed.contains(&name),
                        fused_outputs: fused_outputs.get(&name).map_or(&[], Vec::as_slice),
                        is_embedding: is_embedding(&layout, &name),
                    };
                    Weight::Quantized(config.open(&names, &infos, place)?)
                }
                _ => {
                    let tensor = infos[names.any()];
                    quantized::refuse_bare_codes(model.quant_method(), tensor)?;
                    check_shape(&tensor.name, &tensor.shape, &shape)?;
                    Weight::Floats(tensor.clone())
                }
            };
            weights.insert(name, weight);
        }
        Ok(Self {
            weights,
            spare_biases,
        })
    }

    pub(super) fn has_quantized(&self) -> bool {
        (self.weights.values()).any(|weight| matches!(weight, Weight::Quantized(_)))
    }
}

/// Checks that a checkpoint with these `stored` names has the tensors of `model`, and none that it
/// would leave unused.
pub(super) fn check_names<'a>(
    model: &ModelConfig,
    stored: impl Iterator<Item = &'a str>,
) -> Result<()> {
    needed_shapes(model, &Layout::new(model), &by_weight(model, stored)?).map(drop)
}

pub(super) fn check_shape(stored: &str, found: &[usize], expected: &[usize]) -> Result<()> {
    match found == expected {
        true => Ok(()),
        false => Err(CheckpointError::WrongShape {
            tensor: stored.into(),
            found: found.into(),
            expected: expected.into(),
        }),
    }
}

/// The embedding's tensor, and the head's.
pub(super) fn table_names() -> [String; 2] {
    [Layout::EMBEDDING, Layout::HEAD].map(|module| format!("{module}.weight"))
}

/// By the layout's name for a weight, the tensors that hold it.
type Found<'a> = BTreeMap<String, WeightNames<'a>>;

/// Those of the `stored` tensors that can affect a text request.
fn by_weight<'a>(model: &ModelConfig, stored: impl Iterator<Item = &'a str>) -> Result<Found<'a>> {
    let mut found = Found::new();
    for tensor in stored {
        if let Some((weight, part)) = part_of(model.quant_method(), tensor)
            && let Some(name) = model.names.translate(&weight)
        {
            let names = found.entry(name);
            names
                .or_insert(WeightNames::new(weight))
                .add(part, tensor)?;
        }
    }
    // As in transformers, a tied model may store its one table under either name.
    let [embedding, head] = table_names();
    if model.tied_head && !found.contains_key(&embedding) {
        let table = found.remove(&head);
        found.extend(table.map(|stored| (embedding, stored)));
    }
    Ok(found)
}

/// By the layout's name, the shape of each tensor of `model`. It fails unless those are the ones
/// that were `found`, apart from spare biases.
fn needed_shapes(
    model: &ModelConfig,
    layout: &Layout,
    found: &Found,
) -> Result<BTreeMap<String, Vec<usize>>> {
    let mut needed = layout.tensors(model, |name| found.contains_key(name));
    // A tied head may be stored all the same.
    let [_, head] = table_names();
    if found.contains_key(&head) {
        needed.insert(head, vec![model.vocab_size, model.hidden_size]);
    }
    let is_spare_bias = |name: &str| {
        let weight = (name.strip_suffix(".bias")).and_then(|it| found.get(&format!("{it}.weight")));
        model.quant_method() == Some(QuantMethod::Gptq)
            && weight.is_some_and(WeightNames::is_quantized)
    };
    let mut unused = (found.iter()).filter(|(name, _)| !needed.contains_key(*name));
    if let Some((_, names)) = unused.find(|(name, _)| !is_spare_bias(name)) {
        let (tensor, architecture) = (names.any(), model.class);
        let explained = quantized::explain_unused(model.quant_method(), tensor);
        return Err(explained.unwrap_or(CheckpointError::UnusedTensor {
            tensor: tensor.into(),
            architecture,
        }));
    }
    for name in needed.keys() {
        let missing = || CheckpointError::MissingTensor {
            tensor: name.clone(),
        };
        let names = found.get(name).ok_or_else(missing)?;
        if let Some(method) = model.quant_method().filter(|_| names.is_quantized()) {
            names.require(method, Part::Codes)?;
            names.require(method, Part::Scales)?;
        }
    }
    Ok(needed)
}

/// By the name of each weight that fuses several projections, the outputs of each.
fn fused_outputs(layout: &Layout) -> BTreeMap<String, Vec<usize>> {
    let mut fused = BTreeMap::new();
    for linear in layout.linears.iter().filter(|it| !it.unfused.is_empty()) {
        let outputs = linear.unfused.iter().map(|part| part.outputs);
        let name = format!("{}.weight", linear.modules[0].name);
        fused.insert(name, outputs.collect());
    }
    for stack in &layout.stacks {
        if let StackSource::Experts(experts) = &stack.source
            && let count @ 2.. = experts.parts.len()
        {
            let outputs = vec![stack.shape.outputs / count; count];
            fused.insert(stack.fused_weight(experts).0, outputs);
        }
    }
    fused
}

/// The names of the weights that are `[experts, inputs, outputs]`.
fn transposed_experts(layout: &Layout) -> Vec<String> {
    let names = layout
        .stacks
        .iter()
        .filter_map(|stack| match &stack.source {
            StackSource::Experts(experts) if experts.is_transposed => {
                Some(stack.fused_weight(experts).0)
            }
            _ => None,
        });
    names.collect()
}

fn is_embedding(layout: &Layout, weight: &str) -> bool {
    let module = weight.strip_suffix(".weight").unwrap_or(weight);
    module == Layout::EMBEDDING
        || (layout.per_layer_table()).is_some_and(|table| table.modules[0].name == module)
}
