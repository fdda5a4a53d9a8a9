//! Reads a tenant's deployments, among which is an implicit one for each base model.

use super::{BaseModel, Bases};
use crate::stores::registry::{Deployment, Registry, RegistryError, Tenant};

impl BaseModel {
    /// The deployment through which `/v1` serves this model and its adapters.
    pub(crate) async fn deployment(
        &self,
        registry: &Registry,
        tenant: &Tenant,
    ) -> Result<Deployment, RegistryError> {
        let implicit = Some(self.implicit_deployment(tenant));
        (registry.deployment(tenant, self.deployment_name(), implicit)).await
    }
}

impl Bases {
    pub(crate) async fn deployment(
        &self,
        registry: &Registry,
        tenant: &Tenant,
        name: &str,
    ) -> Result<Deployment, RegistryError> {
        match self.deployed_as(name) {
            Some(base) => base.deployment(registry, tenant).await,
            None => registry.deployment(tenant, name, None).await,
        }
    }
}
