//! From flags to a server that is ready.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use loraloom_engine::Engine;

use super::{adapters, models, storage};
use crate::api::app::{App, AppState};
use crate::api::http::{self, Port, Signals};
use crate::api::router;
use crate::commands::ServeArgs;
use crate::services::adapters::AdapterLoader;
use crate::services::auth::{AdminKeySource, Authenticator};
use crate::services::metering::Metering;
use crate::services::models::ModelResolver;
use crate::services::pins::Pins;
use crate::services::publishing::{Publisher, Sources};
use crate::services::quota::Quota;
use crate::stores::registry::{Registry, Tenant};
use crate::stores::storage::{Blobs, DataDir, SQLITE_FILE};

/// For an engine to finish the step that it was in when its last requests were cut off.
const LAST_STEP: Duration = Duration::from_secs(1);

pub struct Server {
    pub(super) app: App,
    pub(super) default_tenant: Tenant,
    pub(super) admin_key: AdminKeySource,
    pub(super) first_adapter: Option<String>,
    pub(super) port: Port,
    pub(super) self_signed_certificate: Option<PathBuf>,
    /// SQLite has none.
    can_have_outages: bool,
}

impl Server {
    /// Loads everything, registers the adapters on the command line, and starts to listen.
    pub async fn start(args: &ServeArgs) -> anyhow::Result<Self> {
        // What is quick to check comes before a download that may take minutes.
        let (specs, profile) = (args.models.specs()?, args.base_profile()?);
        let folders = adapters::list(args.adapters.as_deref(), &args.lora_modules)?;
        let auth_settings = args.access.settings()?;
        let sources = Sources {
            hub: args.hub.clone(),
            prefixes: args.storage.import_prefixes()?,
        };
        let socket = http::bind(&args.host, args.port).await;
        let socket =
            socket.with_context(|| cannot_listen(format!("{}:{}", args.host, args.port)))?;
        let address = socket.local_addr()?;
        let port_settings = args.http.settings(&args.host, address).await?;

        let (data_dir, registry, blobs) = open_storage(args).await?;
        let authenticator = Authenticator::new(auth_settings, &registry).await?;
        let bases = Arc::new(models::load(specs, profile, args, &registry).await?);
        let metering = Arc::new(Metering::open(&registry, data_dir.path()).await?);
        let loader = AdapterLoader::new(blobs.clone(), data_dir.clone(), args.adapter_memory());
        let loader = Arc::new(loader?);
        let models = ModelResolver::new(bases.clone(), loader.clone(), metering.clone());
        let models = Arc::new(models);
        let app = Arc::new(AppState {
            pins: Pins::new(&registry, bases.clone(), loader.clone(), models.clone()),
            publisher: Publisher::new(
                bases.clone(),
                blobs.clone(),
                data_dir.clone(),
                loader.clone(),
                models.clone(),
                sources,
            ),
            server_quota: Quota::new(&registry),
            authenticator,
            bases,
            blobs,
            data_dir,
            loader,
            metering,
            models,
        });
        let default_tenant = registry.default_tenant().await?;
        let first_adapter = folders.first().map(|folder| folder.name.clone());
        let (publisher, quota) = (&app.publisher, &app.server_quota);
        (publisher.import_folders(quota, &default_tenant, folders)).await?;

        let self_signed_certificate = match &port_settings.tls {
            Some(tls) => tls.save_self_signed(app.data_dir.path())?,
            None => None,
        };
        let port = Port::listen(socket, port_settings).with_context(|| cannot_listen(address))?;
        // Last, so that a start that fails cannot keep a key that nobody has seen.
        let admin_key = (app.authenticator.ensure_admin_key(app.data_dir.path())).await?;
        Ok(Self {
            app,
            default_tenant,
            admin_key,
            first_adapter,
            port,
            self_signed_certificate,
            can_have_outages: args.database_url.is_some(),
        })
    }

    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    /// The first base model's.
    pub fn engine(&self) -> &Engine {
        &self.app.bases.first().engine
    }

    /// Serves until it is dropped.
    pub async fn run(self) -> anyhow::Result<()> {
        self.run_until(Signals::none()).await
    }

    /// Serves until a signal, or an engine's failure, has drained it. The process should then end,
    /// since only a new one can use a device that has failed.
    pub(super) async fn run_until(self, signals: Signals) -> anyhow::Result<()> {
        let (app, watched) = (self.app.clone(), self.app);
        let signals = signals.or_after(async move { watched.bases.failure().await });
        let prefetch = app.models.keep_prefetching(app.server_quota.clone());
        tokio::select! {
            () = self.port.serve(router::router(app.clone()), signals) => {}
            () = app.metering.keep_writing_usage() => {}
            () = app.blobs.run_maintenance() => {}
            () = app.pins.follow_registry() => {}
            () = prefetch, if self.can_have_outages => {}
        }
        app.metering.write_last_usage().await;
        // An engine that is working, or releasing its device, as the process ends would race the GPU
        // driver's own clean-up. So each is left idle and alive.
        let idle = async {
            while app.bases.iter().any(|it| it.engine.stats().requests > 0) {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        _ = tokio::time::timeout(LAST_STEP, idle).await;
        app.bases.iter().cloned().for_each(std::mem::forget);
        tracing::info!("stopped");
        anyhow::ensure!(app.bases.are_healthy(), app.bases.failure().await);
        Ok(())
    }
}

fn cannot_listen(address: impl std::fmt::Display) -> String {
    format!("cannot listen on {address}; choose another --host or --port")
}

async fn open_storage(args: &ServeArgs) -> anyhow::Result<(Arc<DataDir>, Registry, Arc<Blobs>)> {
    let data_dir = storage::open_data_dir(args.data_dir.as_deref()).await?;
    let registry = match &args.database_url {
        Some(url) => storage::open_postgres(url, args.access.outage_grace()).await?,
        None => Registry::open_sqlite(&data_dir.path().join(SQLITE_FILE)).await?,
    };
    let url = args.storage.blob_url.as_ref();
    // For the blob store's work in the background.
    let quota = Quota::new(&registry);
    let mut blobs = storage::open_blobs(url, data_dir.path(), quota.registry()).await?;
    blobs.recover(&data_dir).await?;
    Ok((data_dir.into(), registry, blobs.into()))
}
