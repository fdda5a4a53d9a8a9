//! Finds the modules that a config's lists name, under whatever prefix the trainer gave them.

use std::collections::{BTreeMap, BTreeSet};

use super::config::AdapterConfig;
use super::latent::UpProjection;
use super::names::Role;
use super::state_dict::StateDict;
use super::{BaseModel, base_modules, trainers};
use crate::model::Layout;

/// Puts `modules_to_save` and `trainable_token_indices` into the layout's names.
pub(super) fn resolve(config: &mut AdapterConfig, saved: &StateDict, base: &BaseModel) {
    config.saved_modules = saved_modules(&config.modules_to_save, saved, base);
    let mut lists = BTreeMap::new();
    for (end, ids) in std::mem::take(&mut config.trainable_tokens) {
        let Some((module, _)) = base_modules::translate(base, &end, Role::Tokens) else {
            continue;
        };
        let modules = trainers::modules(&module, &base.config);
        let table = [Layout::EMBEDDING, Layout::HEAD].into_iter().find(|table| {
            modules.iter().any(|(module, _)| module == table)
                || matches_suffix(saved.trainer_name(table), &end)
        });
        lists.entry(table.map_or(end, String::from)).or_insert(ids);
    }
    config.trainable_tokens = lists;
}

fn saved_modules(ends: &[String], saved: &StateDict, base: &BaseModel) -> BTreeSet<String> {
    let layout = &base.layout;
    let is_listed = |name: &str| ends.iter().any(|end| matches_suffix(name, end));
    let prefix = saved.prefix_of_layers().unwrap_or("model.");
    let is_saved = |module: &&str| match saved.has(module) {
        true => is_listed(module) || is_listed(saved.trainer_name(module)),
        // The trainer may know it by a name that is not listed, and then rightly saved nothing.
        false if base.config.names.is_renamed(module) => false,
        false => is_listed(&module.replacen("model.", prefix, 1)),
    };
    let norms = layout.norms.iter().map(|norm| norm.name.as_str());
    let up_projections = UpProjection::all(layout).map(|it| it.module);
    let modules = layout.linear_names().chain(up_projections).chain(norms);
    let modules = modules.chain([Layout::EMBEDDING]);
    modules.filter(is_saved).map(String::from).collect()
}

/// How peft matches a plain module name: `end` is a suffix of `module`, starting at a dot.
fn matches_suffix(module: &str, end: &str) -> bool {
    module
        .strip_suffix(end)
        .is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
}
