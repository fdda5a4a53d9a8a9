//! Finds the base model's modules that a saved tensor belongs to, or says why there are none.

use std::collections::{BTreeMap, BTreeSet};

use super::error::{CHECK_BASE_MODEL, MERGE_INTO_BASE};
use super::experts::{ExpertStack, Packing};
use super::latent::UpProjection;
use super::names::{Owner, Role, TensorName};
use super::trainers::{self, RowOrder};
use super::{AdapterError, BaseModel, Result, pieces, replaced};
use crate::files::excerpt;
use crate::model::Layout;

pub(super) struct BaseModules<'a> {
    base: &'a BaseModel,
    packing: &'a Packing,
    /// The linear modules and the embedding.
    linears: BTreeSet<&'a str>,
    /// The parts of fused modules.
    pieces: BTreeSet<String>,
    norms: BTreeSet<&'a str>,
    /// By the module that holds them.
    experts: BTreeMap<&'a str, Vec<ExpertStack<'a>>>,
    /// Tensors, by their whole names, that can be saved but take no LoRA.
    parameters: BTreeSet<String>,
}

/// What a saved tensor is to the base model.
pub(super) struct Place {
    pub(super) module: String,
    pub(super) role: Role,
    pub(super) order: RowOrder,
    /// What the config's patterns and lists call the module.
    pub(super) trainer_name: String,
}

impl<'a> BaseModules<'a> {
    pub(super) fn new(base: &'a BaseModel, packing: &'a Packing) -> Self {
        let layout = &base.layout;
        let unfused = layout.linears.iter().flat_map(|linear| &linear.unfused);
        let pieces = (layout.linear_names()).flat_map(|name| pieces::of_module(base, name));
        let pieces = pieces.map(|piece| piece.name);
        let up_projections = UpProjection::all(layout).map(|it| it.module);
        let linears = layout.linear_names().chain(up_projections);
        let mut experts: BTreeMap<_, Vec<_>> = BTreeMap::new();
        let mut parameters = Vec::from_iter(replaced::fixed_tensors(layout));
        for it in ExpertStack::all(layout) {
            experts.entry(&*it.stack.module).or_default().push(it);
            parameters.push(it.stack.fused_weight(it.tensors));
            parameters.extend(it.stack.fused_bias());
        }
        Self {
            base,
            packing,
            linears: linears.chain([Layout::EMBEDDING]).collect(),
            pieces: unfused.map(|it| it.name.clone()).chain(pieces).collect(),
            norms: layout.norms.iter().map(|norm| norm.name.as_str()).collect(),
            experts,
            parameters: parameters.into_iter().map(|(name, _)| name).collect(),
        }
    }

    /// The places of `tensor`: several if the trainer fuses modules, and none if it cannot affect a
    /// text request. `widths` gives the columns of its module's A, and the rows of its B.
    pub(super) fn find(
        &self,
        tensor: &str,
        name: &TensorName,
        widths: impl Fn() -> [usize; 2],
    ) -> Result<Vec<Place>> {
        let Some((module, role)) = translate(self.base, &name.module, name.role) else {
            return Ok(Vec::new());
        };
        let place = |(module, order)| {
            let mut place = Place {
                module,
                role,
                order,
                trainer_name: name.module.clone(),
            };
            if let Some(stacks) = self.experts.get(&*place.module) {
                let wrapped = (self.packing).wrapped(&name.module, stacks, name.depth, widths());
                place.module += &format!(".{}", wrapped.tensors.fused);
                place.trainer_name += &format!(".{}", wrapped.tensors.fused);
            }
            self.check(tensor, &place)?;
            Ok(place)
        };
        let modules = trainers::modules(&module, &self.base.config);
        modules.into_iter().map(place).collect()
    }

    fn check(&self, tensor: &str, place: &Place) -> Result<()> {
        let (module, tensor) = (&place.module, excerpt(tensor));
        if let Some(parameter) = self.unserved_target(place) {
            return Err(AdapterError::OnlyAsBaseModel(format!(
                "tensor `{tensor}` may put LoRA on `{}`, where it is not served; train without that target, or {MERGE_INTO_BASE}",
                excerpt(parameter)
            )));
        }
        match place.role {
            _ if self.fits(place) => Ok(()),
            Role::Parameter => Err(AdapterError::Folder(format!(
                "tensor `{tensor}` is no part of a LoRA adapter; save the adapter with peft's `save_pretrained`"
            ))),
            _ => Err(AdapterError::UnknownModule {
                tensor,
                reason: self.why_not(module),
            }),
        }
    }

    /// peft can put LoRA on a convolution, and on any parameter of two dimensions.
    fn unserved_target(&self, place: &Place) -> Option<String> {
        let (module, trainer_name) = (&place.module, &place.trainer_name);
        if !place.role.is_lora() {
            return None;
        }
        if self.parameters.contains(&format!("{module}.weight")) {
            return Some(module.clone());
        }
        if module == Layout::EMBEDDING {
            return Some(format!("{trainer_name}.weight")).filter(|it| self.packing.targets(it));
        }
        let stacks = self.experts.get(module.rsplit_once('.')?.0)?;
        let (experts, _) = trainer_name.rsplit_once('.')?;
        let mut biases = (stacks.iter()).map(|it| format!("{experts}.{}_bias", it.tensors.fused));
        biases.find(|bias| self.packing.targets(bias))
    }

    fn fits(&self, place: &Place) -> bool {
        let (module, role) = (place.module.as_str(), place.role);
        let is_parameter = |end: &str| self.parameters.contains(&format!("{module}{end}"));
        match role {
            Role::Parameter => is_parameter(""),
            Role::Weight(_) if is_parameter(".weight") => true,
            Role::Bias(_) if is_parameter(".bias") => true,
            Role::Tokens => [Layout::EMBEDDING, Layout::HEAD].contains(&module),
            Role::LoraBias | Role::Bias(_) if module == Layout::EMBEDDING => false,
            Role::Weight(_) if self.is_of_one_expert(module) => true,
            Role::Weight(_) | Role::Bias(_) => {
                place.order == RowOrder::Same
                    && (self.norms.contains(module) || self.linears.contains(module))
            }
            Role::A | Role::B if self.is_of_all_experts(module) => true,
            _ => {
                self.linears.contains(module)
                    || self.pieces.contains(module)
                    || self.is_of_one_expert(module)
            }
        }
    }

    /// Whether `module` is like `….experts.up_proj`.
    fn is_of_all_experts(&self, module: &str) -> bool {
        let (experts, projection) = module.rsplit_once('.').unwrap_or_default();
        self.expert_count(experts, projection).is_some()
    }

    /// Whether `module` is like `….experts.7.up_proj`.
    fn is_of_one_expert(&self, module: &str) -> bool {
        (self.expert_number(module)).is_some_and(|(number, count)| number < count)
    }

    /// The number in such a name, and how many experts that layer has.
    fn expert_number(&self, module: &str) -> Option<(usize, usize)> {
        let (expert, projection) = module.rsplit_once('.')?;
        let (experts, digits) = expert.rsplit_once('.')?;
        let number = (digits.parse::<usize>().ok()).filter(|it| it.to_string() == digits)?;
        Some((number, self.expert_count(experts, projection)?))
    }

    fn expert_count(&self, experts: &str, projection: &str) -> Option<usize> {
        let has_it = |it: &&ExpertStack| it.projections().iter().any(|it| it.name == projection);
        let found = self.experts.get(experts)?.iter().find(has_it)?;
        Some(found.stack.shape.count)
    }

    /// Why nothing can be bound to `module`. The base model is blamed only for a layer's or an
    /// expert's number that it lacks, since an unknown name may just be a trainer's own.
    fn why_not(&self, module: &str) -> String {
        let layers = self.base.config.layers.len();
        let layer = module
            .strip_prefix(Layout::LAYERS)
            .and_then(|rest| rest.split('.').next()?.parse::<usize>().ok());
        if layer.is_some_and(|layer| layer >= layers) {
            return format!("which has {layers} layers; {CHECK_BASE_MODEL}");
        }
        if let Some((number, count)) = self.expert_number(module)
            && number >= count
        {
            return format!("which has {count} experts in a layer; {CHECK_BASE_MODEL}");
        }
        if self.linears.contains(module)
            || self.norms.contains(module)
            || self.pieces.contains(module)
            || self.is_of_all_experts(module)
            || self.is_of_one_expert(module)
        {
            return format!(
                "since `{module}` cannot take such a tensor; export the adapter in peft's format"
            );
        }
        if module == "model.score" {
            return "since it is a classifier's head; train for causal language modelling".into();
        }
        let layer = layer.unwrap_or(0);
        format!(
            "a {} whose layer {layer} has {}; if these go by other names in the trainer, or are fused there, export the adapter in peft's format, and if the module is one that this architecture lacks, train without it",
            self.base.config.class,
            self.targets_in(layer).join(", ")
        )
    }

    /// What takes LoRA in `layer`, by the names within it.
    fn targets_in(&self, layer: usize) -> Vec<&str> {
        let (layout, prefix) = (&self.base.layout, format!("{}{layer}.", Layout::LAYERS));
        let stacks = layout.stacks.iter().map(|stack| stack.module.as_str());
        let names = layout.linear_names().chain(stacks);
        let mut names = Vec::from_iter(names.filter_map(|name| name.strip_prefix(&prefix)));
        names.dedup();
        names
    }
}

/// Applies the family's renames to `module`. `None` if it cannot affect a text request.
///
/// The renames concern whole tensor names. So they can turn a module's weight into a bare parameter,
/// or the reverse.
pub(super) fn translate(base: &BaseModel, module: &str, role: Role) -> Option<(String, Role)> {
    let end = if role == Role::Parameter {
        ""
    } else {
        ".weight"
    };
    let path = trainers::without_wrappers(module);
    let name = base.config.names.translate(&format!("model.{path}{end}"))?;
    Some(match (name.strip_suffix(".weight"), role) {
        (Some(module), Role::Parameter) => (module.into(), Role::Weight(Owner::Module)),
        (Some(module), _) => (module.into(), role),
        (None, Role::Weight(_)) => (name, Role::Parameter),
        (None, _) => (name, role),
    })
}
