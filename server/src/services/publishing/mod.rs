//! Publishing: an adapter's way in, from an upload, a URL or a folder to a stored version.
//!
//! 1. `staging` gathers the files in scratch space. They come from an upload, or through `source`
//!    from the hub, a bucket or a folder, or through `folders` from the command line.
//! 2. `check` loads them as a request would, and works out the `profile`.
//! 3. `publish` writes the blobs, and then commits the version.
//!
//! `revise` makes versions out of stored ones, and deletes them.

mod base_check;
mod check;
mod download;
mod error;
mod files;
mod folders;
mod ignored_files;
mod profile;
mod publish;
mod revise;
mod source;
mod staging;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub(crate) use error::PublishError;
use error::Result;
pub(crate) use files::{looks_like_adapter, name_only_files, used_files};
pub(crate) use folders::AdapterFolder;
pub(crate) use ignored_files::{folder_warnings, warning_of_files_above};
pub(crate) use profile::profile_fields;
pub(crate) use publish::PublishOptions;
pub(crate) use source::{Import, Source, SourceError, Sources};
pub(crate) use staging::{MAX_UPLOAD_BYTES, Slot, Staging, StagingError, has_archive_name};

use super::adapters::AdapterLoader;
use super::bases::Bases;
use super::models::ModelResolver;
use super::quota::acquire;
use crate::stores::names::check_name;
use crate::stores::storage::{Blobs, DataDir};

/// Of one tenant's imports, and of its uploads that have arrived. Each holds scratch space, its
/// weights in memory, and a place in the queue of loads that all tenants share.
const CONCURRENT_VERSIONS: usize = 2;

pub(crate) struct Publisher {
    bases: Arc<Bases>,
    blobs: Arc<Blobs>,
    data_dir: Arc<DataDir>,
    loader: Arc<AdapterLoader>,
    models: Arc<ModelResolver>,
    sources: Sources,
    /// By the id of the tenant that gets the version. They are not part of the caller's quota,
    /// since the admin key has one quota for all the tenants that it manages.
    permits: Mutex<HashMap<String, Weak<Semaphore>>>,
}

impl Publisher {
    pub(crate) fn new(
        bases: Arc<Bases>,
        blobs: Arc<Blobs>,
        data_dir: Arc<DataDir>,
        loader: Arc<AdapterLoader>,
        models: Arc<ModelResolver>,
        sources: Sources,
    ) -> Self {
        Self {
            bases,
            blobs,
            data_dir,
            loader,
            models,
            sources,
            permits: Mutex::default(),
        }
    }

    /// Whether a new adapter may have this name.
    pub(crate) fn check_name(&self, name: &str) -> Result<()> {
        if self.bases.named(name).is_some() {
            return Err(PublishError::NameOfBase(name.into()));
        }
        Ok(check_name("adapter", name)?)
    }

    /// Empty scratch space for one adapter's files.
    pub(crate) fn staging(&self) -> Result<Staging> {
        Ok(Staging::new(self.data_dir.scratch()?))
    }

    async fn permit(&self, tenant_id: &str) -> OwnedSemaphorePermit {
        let permits = {
            let mut all = self.permits.lock().unwrap();
            all.retain(|_, permits| permits.strong_count() > 0);
            let permits = all.get(tenant_id).and_then(Weak::upgrade);
            let permits = permits.unwrap_or_else(|| Arc::new(Semaphore::new(CONCURRENT_VERSIONS)));
            all.insert(tenant_id.into(), Arc::downgrade(&permits));
            permits
        };
        acquire(&permits, 1).await
    }
}
