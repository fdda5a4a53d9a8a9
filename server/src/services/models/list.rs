//! Lists the models that a caller can name.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Catalog, ModelError};
use crate::services::bases::Base;
use crate::stores::names::without_slashes;

#[derive(Clone)]
pub(crate) struct ListedModel {
    pub(crate) id: String,
    pub(crate) created: i64,
    pub(crate) root: String,
    /// An adapter's base model.
    pub(crate) parent: Option<String>,
    pub(crate) max_model_len: Option<usize>,
}

impl ListedModel {
    fn base(base: &Base) -> Self {
        Self {
            id: base.name.clone(),
            created: base.loaded_at,
            root: base.source.clone(),
            parent: None,
            max_model_len: Some(base.engine.info().max_model_len),
        }
    }

    fn adapter(name: String, base: &Base, created: i64) -> Self {
        Self {
            id: name.clone(),
            created,
            root: name,
            parent: Some(base.name.clone()),
            max_model_len: None,
        }
    }
}

impl Catalog {
    /// What a request would get for `id`, unless that does not exist or is outside the scope.
    pub(crate) async fn model(&self, id: &str) -> Result<Option<ListedModel>, ModelError> {
        let stored = without_slashes(id);
        let lookup = match self.lookup(id).await {
            Ok(lookup) => lookup,
            Err(ModelError::Scope(_)) => return Ok(None),
            Err(error) if error.is_not_found() => return Ok(None),
            Err(error) if error.is_outage() => {
                let mut listed = self.models().await?.into_iter();
                let found = listed.find(|model| model.id == id || model.id == stored);
                return found.map(Some).ok_or(error);
            }
            Err(error) => return Err(error),
        };
        let variants = lookup.value.variants.iter();
        let in_scope = variants.filter(|variant| self.scope.has_deployment(&variant.deployment));
        let newest = in_scope.max_by_key(|variant| variant.version_id());
        Ok(newest.map(|variant| match &variant.version {
            Some(version) => ListedModel {
                id: stored,
                ..ListedModel::adapter(version.name.clone(), &variant.base, version.created_at)
            },
            None => ListedModel::base(&variant.base),
        }))
    }

    /// The base models, then the tenant's adapters for them, without those outside the scope.
    pub(crate) async fn models(&self) -> Result<Vec<ListedModel>, ModelError> {
        let (registry, lists) = (self.quota.registry(), &self.resolver.lists);
        registry.check_grace()?;
        let all = match registry.unless_down(self.all_models()).await {
            Ok(all) => {
                let all = Arc::<[_]>::from(all);
                lists.insert(self.key(""), all.clone()).await;
                all
            }
            Err(error) if error.is_outage() => lists.get(&self.key("")).await.ok_or(error)?,
            Err(error) => return Err(error),
        };
        let has_deployment_of = |base: &str| {
            let implicit = self.bases().named(base).map(|base| base.deployment_name());
            let deployment = self.deployment.as_deref().or(implicit);
            deployment.is_some_and(|name| self.scope.has_deployment(name))
        };
        let in_scope = all.iter().filter(|model| match &model.parent {
            Some(base) => has_deployment_of(base) && self.scope.has_adapter(&model.id),
            None => has_deployment_of(&model.id),
        });
        Ok(in_scope.cloned().collect())
    }

    async fn all_models(&self) -> Result<Vec<ListedModel>, ModelError> {
        let bases = match &self.deployment {
            Some(name) => vec![self.named_deployment(name).await?.0],
            None => self.bases().iter().collect(),
        };
        // An adapter with versions for several base models is listed under that of its newest.
        let mut newest = BTreeMap::new();
        for (index, base) in bases.iter().enumerate() {
            let names = (self.quota.registry()).adapter_names(&self.tenant, &base.name);
            for (name, version, created) in names.await? {
                let so_far = newest.entry(name).or_default();
                *so_far = (version, index, created).max(*so_far);
            }
        }
        let mut adapters = Vec::from_iter(newest);
        adapters.sort_by_key(|&(_, (_, index, _))| index);
        let adapters = (adapters.into_iter())
            .map(|(name, (_, index, created))| ListedModel::adapter(name, bases[index], created));
        let bases = bases.iter().copied().map(ListedModel::base);
        Ok(bases.chain(adapters).collect())
    }
}
