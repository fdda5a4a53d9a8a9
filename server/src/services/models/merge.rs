//! Resolves several `model`s to the one adapter that is their merge.

use loraloom_engine::MergeMethod;

use super::{Catalog, ModelError, ResolvedModel};
use crate::services::adapters::{Merge, MergePart, WeightsRecipe};

impl Catalog {
    /// `members` are at least one `model`, each with its weight. The first supplies the tokeniser,
    /// the template and the stops.
    pub(crate) async fn resolve_merge(
        &self,
        members: &[(String, f32)],
        method: MergeMethod,
    ) -> Result<ResolvedModel, ModelError> {
        let mut variants = Vec::new();
        for (model, _) in members {
            variants.push(self.pick_variant(&self.lookup(model).await?.value)?);
        }
        let mut resolved = ResolvedModel::new(&members[0].0, variants[0].clone());
        let mut parts = Vec::new();
        for (variant, (model, weight)) in variants.iter().zip(members) {
            // An empty name would select the deployment's default adapter.
            let Some(version) = variant.version.as_ref().filter(|_| !model.is_empty()) else {
                return Err(ModelError::MergeOfNonAdapter(model.clone()));
            };
            if variant.base.name != resolved.base().name {
                return Err(ModelError::MergeAcrossBases(resolved.name, model.clone()));
            }
            parts.push(MergePart {
                name: version.to_string(),
                files: version.weights.clone(),
                weight: *weight,
            });
        }
        // LoRAX's own strategies leave a single adapter as it is.
        if parts.len() > 1 || method == MergeMethod::Concatenate {
            resolved.adapter_versions = parts.iter().map(|part| part.name.clone()).collect();
            resolved.weights = Some(WeightsRecipe::Merge(Merge::new(parts, method)));
        }
        Ok(resolved)
    }
}
