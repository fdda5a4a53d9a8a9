//! Keeps one tenant from filling the threads, connections and memory that all tenants share.
//!
//! The engine shares its steps out by itself. Templates, tokenisers, grammars, loads and queries run
//! outside it, and for those each tenant has a few permits: a flood waits for its own tenant's.

use std::sync::{Arc, LazyLock};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinError;
use tracing::Span;

use crate::stores::registry::Registry;

/// Half the cores. At least two, so that one slow request does not hold up all of its tenant's.
static REQUEST_THREADS: LazyLock<usize> = LazyLock::new(|| {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    (cores / 2).clamp(2, 16)
});
const ADMIN_THREADS: usize = 2;
/// Adapters that are being loaded at once.
pub(super) const LOADS: usize = 2;
/// The registry's pool has ten in all.
const DATABASE_CONNECTIONS: usize = 3;
const ARRIVING_UPLOADS: usize = 8;
/// The total size of a tenant's JSON bodies that wait to be tokenised.
const BODY_BYTES: usize = 128 << 20;
/// In one request, and in all of a tenant's that wait. It lets a prompt be a million token ids.
pub(super) const MAX_JSON_VALUES: usize = 1_250_000;

/// The kinds of blocking work. Each has its own permits, so it never waits behind another kind.
#[derive(Clone, Copy)]
pub(crate) enum Work {
    /// Templates, tokenisers, grammars and large bodies.
    Prompts,
    /// Writing large replies. A request that has ended must not wait for those yet to start.
    Replies,
    /// Parts of an adapter's load, for which other tenants may be waiting too.
    Loading,
    /// Uploads and checks, which take seconds.
    Admin,
}

/// Each tenant has one, and so does each of the server's background jobs. Clones share the permits.
///
/// Work under a lock that all tenants need must use a background job's quota: on a tenant's, one
/// tenant's flood would keep the lock from everyone.
#[derive(Clone)]
pub(crate) struct Quota(Arc<Permits>);

struct Permits {
    registry: Registry,
    /// Indexed by [`Work`].
    threads: [Arc<Semaphore>; 4],
    loads: Arc<Semaphore>,
    weight_reads: Arc<Semaphore>,
    merges: Arc<Semaphore>,
    uploads: Arc<Semaphore>,
    body_bytes: Arc<Semaphore>,
    json_values: Arc<Semaphore>,
}

impl Quota {
    pub(crate) fn new(registry: &Registry) -> Self {
        let permits = |count| Arc::new(Semaphore::new(count));
        Self(Arc::new(Permits {
            registry: registry.with_permits(permits(DATABASE_CONNECTIONS)),
            threads: [*REQUEST_THREADS, *REQUEST_THREADS, LOADS, ADMIN_THREADS].map(permits),
            loads: permits(LOADS),
            weight_reads: permits(LOADS),
            merges: permits(1),
            uploads: permits(ARRIVING_UPLOADS),
            body_bytes: permits(BODY_BYTES),
            json_values: permits(MAX_JSON_VALUES),
        }))
    }

    /// The registry, through this quota's database connections.
    pub(crate) fn registry(&self) -> &Registry {
        &self.0.registry
    }

    /// Runs `work` on a blocking thread, in the current span, once a permit for `kind` is free.
    pub(crate) async fn spawn_blocking<T: Send + 'static>(
        &self,
        kind: Work,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, JoinError> {
        let permit = acquire(&self.0.threads[kind as usize], 1).await;
        let span = Span::current();
        let task = tokio::task::spawn_blocking(move || {
            // The thread runs on if the client leaves, so it is what holds the permit.
            let _held = permit;
            span.in_scope(work)
        });
        task.await
    }

    /// Hold it while filling a cache. Take it before starting or joining the load, so that no
    /// tenant ever joins a load that is waiting for another tenant's permit.
    pub(super) async fn load_permit(&self) -> OwnedSemaphorePermit {
        acquire(&self.0.loads, 1).await
    }

    /// For the thread that reads an adapter's weights to hold, as it runs on if the client leaves.
    pub(super) async fn weight_read_permit(&self) -> OwnedSemaphorePermit {
        acquire(&self.0.weight_reads, 1).await
    }

    /// For the thread that merges adapters to hold. Take it before starting or joining the merge.
    pub(super) async fn merge_permit(&self) -> OwnedSemaphorePermit {
        acquire(&self.0.merges, 1).await
    }

    /// Hold it while an upload uses scratch space, which other tenants' loads need too.
    pub(crate) async fn upload_permit(&self) -> OwnedSemaphorePermit {
        acquire(&self.0.uploads, 1).await
    }

    pub(super) async fn body_permit(&self, bytes: usize) -> OwnedSemaphorePermit {
        acquire(&self.0.body_bytes, bytes.min(BODY_BYTES)).await
    }

    pub(super) async fn json_permit(&self, values: usize) -> OwnedSemaphorePermit {
        acquire(&self.0.json_values, values.min(MAX_JSON_VALUES)).await
    }

    /// Whether it has a clone, or a thread that outlived its request still holds a permit. Replacing
    /// it then would give its tenant a second set of permits.
    pub(super) fn is_in_use(&self) -> bool {
        let permits = &self.0;
        let mut of_threads =
            (permits.threads.iter()).chain([&permits.weight_reads, &permits.merges]);
        Arc::strong_count(permits) > 1 || of_threads.any(|it| Arc::strong_count(it) > 1)
    }
}

pub(super) async fn acquire(permits: &Arc<Semaphore>, count: usize) -> OwnedSemaphorePermit {
    let acquired = permits.clone().acquire_many_owned(count as u32).await;
    acquired.expect("nothing closes these semaphores")
}

#[cfg(test)]
pub(super) mod tests {
    use std::sync::Mutex;
    use std::sync::mpsc::channel;
    use std::time::Duration;

    use tokio::time::timeout;

    use super::*;

    /// Its registry must not be queried, since its folder is gone.
    pub(in crate::services) async fn new_quota() -> Quota {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("registry.sqlite");
        Quota::new(&Registry::open_sqlite(&file).await.unwrap())
    }

    #[tokio::test]
    async fn a_tenants_waiting_bodies_are_bounded() {
        let (hog, other) = (new_quota().await, new_quota().await);
        let all = hog.body_permit(BODY_BYTES).await;
        let has_space = async |quota: &Quota| {
            let wait = timeout(Duration::from_millis(1), quota.body_permit(1));
            wait.await.is_ok()
        };
        assert!(!has_space(&hog).await && has_space(&other).await);
        drop(all);
        assert!(has_space(&hog).await);
    }

    #[tokio::test]
    async fn it_is_in_use_while_a_read_or_a_merge_outlives_its_request() {
        let quota = new_quota().await;
        let read = quota.clone().weight_read_permit().await;
        assert!(quota.is_in_use());
        drop(read);
        let merge = quota.clone().merge_permit().await;
        assert!(quota.is_in_use());
        drop(merge);
        assert!(!quota.is_in_use());
    }

    /// Without permits, the blocked work would take every thread.
    #[test]
    fn work_that_its_clients_left_behind_takes_only_their_tenants_threads() {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.max_blocking_threads(*REQUEST_THREADS + 1);
        runtime.enable_time().build().unwrap().block_on(async {
            let (_until_the_end, gate) = channel::<()>();
            let gate = Arc::new(Mutex::new(gate));
            let (hog, other) = (new_quota().await, new_quota().await);
            for _ in 0..*REQUEST_THREADS + 10 {
                let gate = gate.clone();
                let work =
                    hog.spawn_blocking(Work::Prompts, move || _ = gate.lock().unwrap().recv());
                assert!(timeout(Duration::from_millis(1), work).await.is_err());
            }
            let served = other.spawn_blocking(Work::Prompts, || 7);
            let served = timeout(Duration::from_secs(60), served).await;
            assert_eq!(served.unwrap().unwrap(), 7);
        });
    }
}
