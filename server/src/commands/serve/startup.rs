//! From flags to a server that is ready.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use loraloom_engine::Engine;
use tokio::net::TcpListener;

use super::storage;
use crate::api::app::{App, State};
use crate::api::http::{Port, Signals};
use crate::api::router;
use crate::commands::{ServeArgs, hub};
use crate::services::adapters::{self, Loaded, Pins, Sources};
use crate::services::auth::{AdminKey, Keys};
use crate::services::bases::Bases;
use crate::services::metering::Metering;
use crate::services::serving::{self, Selections};
use crate::stores::registry::{Registry, Tenant};
use crate::stores::storage::{Blobs, DataDir, SQLITE_FILE};

/// For an engine to finish the step that it was in when its last requests were cut off.
const LAST_STEP: Duration = Duration::from_secs(1);

pub struct Server {
    pub(crate) app: App,
    pub(crate) default_tenant: Tenant,
    pub(crate) admin_key: AdminKey,
    pub(crate) first_adapter: Option<String>,
    pub(crate) port: Port<TcpListener>,
}

impl Server {
    /// Loads everything, registers the adapters on the command line, and starts to listen.
    pub async fn start(args: &ServeArgs) -> anyhow::Result<Self> {
        // What is quick to check comes before a download that may take minutes.
        let (models, profile) = (args.models.choices()?, args.base_profile()?);
        let folders = adapters::list_folders(args.adapters.as_deref(), &args.lora_modules)?;
        let keys = Keys::new(args.admin_key.as_deref(), &args.access)?;
        let sources = Sources::new(args.storage.import_prefixes()?, args.hub.clone());
        let port = Port::bind(&args.host, args.port, &args.http).await?;

        let (data_dir, registry, blobs) = open_storage(args).await?;
        let (options, accepted) = (args.engine_options(), &args.models.accept_base_weights);
        let bases = Bases::load(models, options, profile, &args.hub, &registry, accepted);
        let bases = bases.await.map_err(hub::naming_flag)?;
        let default_tenant = registry.default_tenant().await?;
        let metering = Metering::open(data_dir.path(), &registry.id().await?)?;
        let app = Arc::new(State {
            bases,
            registry,
            blobs,
            data_dir,
            keys,
            loaded: Loaded::new(args.adapter_memory())?,
            pins: Pins::default(),
            sources,
            selections: Selections::new(),
            metering,
        });
        let first_adapter = folders.first().map(|folder| folder.name.clone());
        adapters::import(&app, &default_tenant, folders).await?;
        adapters::start_upkeep(&app);
        // SQLite has no outages.
        if args.database_url.is_some() {
            serving::start_reading_ahead(&app);
        }

        let port = port.listen(app.data_dir.path())?;
        // Last, so that a start that fails cannot keep a key that nobody has seen.
        let admin_key = app.keys.start(&app.registry, app.data_dir.path()).await?;
        Ok(Self {
            app,
            default_tenant,
            admin_key,
            first_adapter,
            port,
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
    pub(crate) async fn run_until(self, signals: Signals) -> anyhow::Result<()> {
        let (app, watched) = (self.app.clone(), self.app);
        let signals = signals.or_after(async move { watched.bases.failure().await });
        tokio::select! {
            () = self.port.serve(router::router(app.clone()), signals) => {}
            () = app.metering.keep_books(&app.registry) => {}
            () = app.blobs.run_maintenance() => {}
        }
        app.metering.close_books(&app.registry).await;
        // An engine that is working, or releasing its device, as the process ends would race the GPU
        // driver's own clean-up. So each is left idle and alive.
        let is_busy = || {
            app.bases
                .iter()
                .any(|base| base.engine.stats().requests > 0)
        };
        let idle = async {
            while is_busy() {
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

async fn open_storage(args: &ServeArgs) -> anyhow::Result<(DataDir, Registry, Blobs)> {
    let data_dir = storage::open_data_dir(args.data_dir.as_deref()).await?;
    let registry = match &args.database_url {
        Some(url) => storage::open_postgres(url, args.access.outage_grace()).await?,
        None => Registry::open_sqlite(&data_dir.path().join(SQLITE_FILE)).await?,
    };
    let url = args.storage.blob_url.as_ref();
    let mut blobs = storage::open_blobs(url, data_dir.path(), &registry).await?;
    blobs.recover(&data_dir).await?;
    Ok((data_dir, registry, blobs))
}
