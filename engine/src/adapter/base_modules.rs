//! Finds the base model's modules that a saved tensor belongs to, or says why there are none.

use std::collections::BTreeSet;

use super::error::CHECK_BASE_MODEL;
use super::names::{Role, TensorName};
use super::trainers::{self, RowOrder};
use super::{AdapterError, BaseModel, Result};
use crate::files::excerpt;
use crate::model::Layout;

pub(super) struct BaseModules<'a> {
    base: &'a BaseModel,
    /// The linear modules and the embedding.
    linears: BTreeSet<&'a str>,
    unfused: BTreeSet<&'a str>,
    norms: BTreeSet<&'a str>,
}

impl<'a> BaseModules<'a> {
    pub(super) fn new(base: &'a BaseModel) -> Self {
        let layout = &base.layout;
        let unfused = layout.linears.iter().flat_map(|linear| &linear.unfused);
        Self {
            base,
            linears: layout.linear_names().chain([Layout::EMBEDDING]).collect(),
            unfused: unfused.map(|module| module.name.as_str()).collect(),
            norms: layout.norms.iter().map(|norm| norm.name.as_str()).collect(),
        }
    }

    /// The modules that `tensor` updates: several, if the trainer fuses them.
    pub(super) fn find(&self, tensor: &str, name: &TensorName) -> Result<Vec<(String, RowOrder)>> {
        let modules = trainers::modules(&name.module, &self.base.config);
        let misfit = (modules.iter()).find(|(module, order)| !self.fits(module, *order, name.role));
        match misfit {
            None => Ok(modules),
            Some((module, _)) => Err(AdapterError::UnknownModule {
                tensor: excerpt(tensor),
                reason: self.why_not(module),
            }),
        }
    }

    fn fits(&self, module: &str, order: RowOrder, role: Role) -> bool {
        match role {
            Role::Tokens => [Layout::EMBEDDING, Layout::HEAD].contains(&module),
            Role::LoraBias | Role::Bias(_) if module == Layout::EMBEDDING => false,
            Role::Weight(_) | Role::Bias(_) => {
                order == RowOrder::Same
                    && (self.norms.contains(module) || self.linears.contains(module))
            }
            _ => self.linears.contains(module) || self.unfused.contains(module),
        }
    }

    /// Why nothing can be bound to `module`. The base model is blamed only for a layer number that it
    /// lacks, since an unknown name may just be a trainer's own.
    fn why_not(&self, module: &str) -> String {
        let model = &self.base.config;
        let layer = module
            .strip_prefix(Layout::LAYERS)
            .and_then(|rest| rest.split('.').next()?.parse::<usize>().ok());
        if layer.is_some_and(|layer| layer >= model.layers.len()) {
            return format!(
                "which has {} layers; {CHECK_BASE_MODEL}",
                model.layers.len()
            );
        }
        if [&self.linears, &self.unfused, &self.norms]
            .iter()
            .any(|names| names.contains(module))
        {
            return format!(
                "since `{module}` cannot take such a tensor; export the adapter in peft's format"
            );
        }
        if module == "model.score" {
            return "since it is a classifier's head; train for causal language modelling".into();
        }
        let (layout, first_layer) = (&self.base.layout, format!("{}0.", Layout::LAYERS));
        let names = layout
            .linear_names()
            .filter_map(|name| name.strip_prefix(&first_layer));
        format!(
            "a {} whose layers have {}; if these go by other names in the trainer, or are fused there, export the adapter in peft's format, and if the module is one that this architecture lacks, train without it",
            model.class,
            Vec::from_iter(names).join(", ")
        )
    }
}
