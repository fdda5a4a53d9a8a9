//! The models that a caller can name.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::http::StatusCode;

use super::Endpoint;
use crate::api::http::ApiError;
use crate::services::bases::Base;
use crate::stores::names::without_slashes;

#[derive(Clone)]
pub(crate) struct ListedModel {
    pub(crate) id: String,
    pub(crate) created: i64,
    pub(crate) root: String,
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

impl Endpoint {
    /// What a request would get for `id`, unless that does not exist or is beyond the scope.
    pub(crate) async fn model(&self, id: &str) -> Result<Option<ListedModel>, ApiError> {
        let stored = without_slashes(id);
        let selection = match self.selection(id).await {
            Ok(selection) => selection,
            Err(cause)
                if [StatusCode::NOT_FOUND, StatusCode::FORBIDDEN].contains(&cause.status()) =>
            {
                return Ok(None);
            }
            Err(cause) if is_outage(&cause) => {
                let mut listed = self.models().await?.into_iter();
                let found = listed.find(|model| model.id == id || model.id == stored);
                return found.map(Some).ok_or(cause);
            }
            Err(cause) => return Err(cause),
        };
        let arms = selection.value.arms.iter();
        let arms = arms.filter(|arm| self.scope.has_deployment(&arm.deployment));
        let newest = arms.max_by_key(|arm| &arm.version);
        Ok(newest.map(|arm| match &arm.version {
            Some((name, _)) => ListedModel {
                id: stored,
                ..ListedModel::adapter(name.clone(), &arm.base, arm.created)
            },
            None => ListedModel::base(&arm.base),
        }))
    }

    /// The base models, then the tenant's adapters for them, as far as the scope reaches.
    pub(crate) async fn models(&self) -> Result<Vec<ListedModel>, ApiError> {
        let (registry, lists) = (&self.app.registry, &self.app.selections.lists);
        registry.check_grace()?;
        let all = match registry.unless_down(self.all_models()).await {
            Ok(all) => {
                let all = Arc::<[_]>::from(all);
                lists.insert(self.key(""), all.clone()).await;
                all
            }
            Err(cause) if is_outage(&cause) => lists.get(&self.key("")).await.ok_or(cause)?,
            Err(cause) => return Err(cause),
        };
        let reaches = |base: &str| {
            let implicit = self
                .app
                .bases
                .named(base)
                .map(|base| base.deployment_name());
            let deployment = self.deployment.as_deref().or(implicit);
            deployment.is_some_and(|name| self.scope.has_deployment(name))
        };
        let visible = all.iter().filter(|model| match &model.parent {
            Some(base) => reaches(base) && self.scope.has_adapter(&model.id),
            None => reaches(&model.id),
        });
        Ok(visible.cloned().collect())
    }

    async fn all_models(&self) -> Result<Vec<ListedModel>, ApiError> {
        let bases = match &self.deployment {
            Some(name) => vec![self.named_deployment(name).await?.0],
            None => self.app.bases.iter().collect(),
        };
        // An adapter with versions for several is listed under that of the newest, which serves.
        let mut newest = BTreeMap::new();
        for (place, base) in bases.iter().enumerate() {
            let names = self.app.registry.adapter_names(&self.tenant, &base.name);
            for (name, version, created) in names.await? {
                let kept = newest.entry(name).or_default();
                *kept = (version, place, created).max(*kept);
            }
        }
        let mut adapters = Vec::from_iter(newest);
        adapters.sort_by_key(|&(_, (_, place, _))| place);
        let adapters = (adapters.into_iter())
            .map(|(name, (_, place, created))| ListedModel::adapter(name, bases[place], created));
        Ok(bases
            .iter()
            .copied()
            .map(ListedModel::base)
            .chain(adapters)
            .collect())
    }
}

/// A query can meet an outage before the registry has noticed it, so the error is what tells.
fn is_outage(cause: &ApiError) -> bool {
    cause.status() == StatusCode::SERVICE_UNAVAILABLE
}
