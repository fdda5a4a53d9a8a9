//! Keeps one tenant from filling the threads, connections and space that all tenants share.
//!
//! The engine shares its steps out by itself. Templates, tokenisers, grammars and loads run beside
//! it, and for those each tenant has a few permits of its own: a flood queues behind itself.

use std::sync::{Arc, LazyLock};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinError;

use super::Visit;

/// Half the cores. At least two, so that one slow request does not hold up all of its tenant's.
static THREADS: LazyLock<usize> = LazyLock::new(|| {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    (cores / 2).clamp(2, 16)
});
const PERMITS: usize = 2;
/// Of adapters' weights, for requests and uploads together.
pub(crate) const WEIGHT_READS: usize = 2;
/// Of the registry's pool.
pub(crate) const CONNECTIONS: usize = 3;
const ARRIVING_UPLOADS: usize = 8;
const WAITING_BODY_BYTES: usize = 128 << 20;
/// In one request, and in all of a tenant's that wait. It lets a prompt be a million token ids.
pub(crate) const MAX_JSON_VALUES: usize = 1_250_000;
/// A body with fewer never waits behind a large one.
const FEW_JSON_VALUES: usize = 2_000;

#[derive(Clone, Copy)]
pub(crate) enum Lane {
    /// Templates, tokenisers, grammars and large bodies.
    Requests,
    /// Writing large replies. A request that has ended must not queue behind those yet to start.
    Replies,
    /// Parts of a load. Other tenants may wait for it too, so it never queues behind requests.
    Loading,
    /// Uploads and checks, which take seconds.
    Admin,
}

pub(super) struct Lanes {
    /// By [`Lane`].
    threads: [Arc<Semaphore>; 4],
    load_turns: Arc<Semaphore>,
    reads: Arc<Semaphore>,
    merges: Arc<Semaphore>,
    body_bytes: Arc<Semaphore>,
    json_values: Arc<Semaphore>,
    connections: Arc<Semaphore>,
    uploads: Arc<Semaphore>,
}

impl Lanes {
    pub(super) fn new() -> Self {
        let permits = |count| Arc::new(Semaphore::new(count));
        Self {
            threads: [*THREADS, *THREADS, PERMITS, PERMITS].map(permits),
            load_turns: permits(PERMITS),
            reads: permits(WEIGHT_READS),
            merges: permits(1),
            body_bytes: permits(WAITING_BODY_BYTES),
            json_values: permits(MAX_JSON_VALUES),
            connections: permits(CONNECTIONS),
            uploads: permits(ARRIVING_UPLOADS),
        }
    }
}

impl Lane {
    /// `spawn_blocking`, once the tenant whose request this is has a permit to spare.
    pub(crate) async fn run<T: Send + 'static>(
        self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, JoinError> {
        let permit = take(1, |lanes| &lanes.threads[self as usize]).await;
        let work = Visit::carry_blocking(work);
        let task = tokio::task::spawn_blocking(move || {
            // The thread runs on if the client leaves, so it is what holds the permit.
            let _permit = permit;
            work()
        });
        task.await
    }
}

pub(crate) async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, JoinError> {
    Lane::Requests.run(work).await
}

/// To hold while filling a cache. It is taken before the load is started or joined, so that no
/// tenant ever joins a load that waits in another's queue.
pub(crate) async fn load_turn() -> Option<OwnedSemaphorePermit> {
    take(1, |lanes| &lanes.load_turns).await
}

/// For the thread that reads an adapter's weights to hold, as it runs on if the client leaves.
pub(crate) async fn read_turn() -> Option<OwnedSemaphorePermit> {
    take(1, |lanes| &lanes.reads).await
}

/// For the thread that merges adapters to hold. It is taken as early as a [`load_turn`].
pub(crate) async fn merge_turn() -> Option<OwnedSemaphorePermit> {
    take(1, |lanes| &lanes.merges).await
}

/// To hold with a connection to the database. Requests that have no tenant yet share `strangers`.
pub(crate) async fn database_turn(strangers: &Arc<Semaphore>) -> Option<OwnedSemaphorePermit> {
    let visit = Visit::current()?;
    let own = (visit.account.get()).map(|account| &account.lanes.connections);
    own.unwrap_or(strangers).clone().acquire_owned().await.ok()
}

/// To hold while an upload has scratch space, which other tenants' loads need too.
pub(crate) async fn upload_turn() -> Option<OwnedSemaphorePermit> {
    take(1, |lanes| &lanes.uploads).await
}

/// Waits until the tenant may have `bytes` more in memory, which it then has until its request is
/// admitted or ends. Otherwise the queue for its threads could take all the memory.
pub(crate) async fn make_room_for_body(bytes: usize) {
    let bytes = bytes.min(WAITING_BODY_BYTES) as u32;
    let room = take(bytes, |lanes| &lanes.body_bytes).await;
    if let Some(visit) = Visit::current() {
        visit.notes().body_room = room;
    }
}

/// The same for the values that the body is parsed into.
pub(crate) async fn make_room_for_values(values: usize) {
    if values > FEW_JSON_VALUES {
        let room = take(values as u32, |lanes| &lanes.json_values).await;
        if let Some(visit) = Visit::current() {
            let mut notes = visit.notes();
            (notes.value_room, notes.had_many_values) = (room, values > MAX_JSON_VALUES / 10);
        }
    }
}

/// `None` for the server's own work, which no request asked for.
async fn take(
    count: u32,
    pick: impl Fn(&Lanes) -> &Arc<Semaphore>,
) -> Option<OwnedSemaphorePermit> {
    let permits = pick(&Visit::current()?.account.get()?.lanes).clone();
    permits.acquire_many_owned(count).await.ok()
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;
    use std::sync::mpsc::channel;
    use std::time::Duration;

    use tokio::time::timeout;

    use super::*;

    #[tokio::test]
    async fn a_tenants_waiting_bodies_are_bounded() {
        let first = Visit::by("hog");
        first.serve(make_room_for_body(WAITING_BODY_BYTES)).await;
        let has_room = async |visit: &Arc<Visit>| {
            let wait = visit.serve(make_room_for_body(1));
            timeout(Duration::from_millis(1), wait).await.is_ok()
        };
        assert!(!has_room(&first).await && has_room(&Visit::by("other")).await);
        first.notes().body_room = None;
        assert!(has_room(&first).await);
    }

    /// Without permits, the blocked work would take every thread.
    #[test]
    fn work_that_its_clients_left_behind_takes_only_their_tenants_threads() {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.max_blocking_threads(*THREADS + 1).enable_time();
        runtime.build().unwrap().block_on(async {
            let (_until_the_end, gate) = channel::<()>();
            let gate = Arc::new(Mutex::new(gate));
            let (hog, other) = (Visit::by("hog"), Visit::by("other"));
            for _ in 0..*THREADS + 10 {
                let gate = gate.clone();
                let work = off_thread(move || _ = gate.lock().unwrap().recv());
                let left = timeout(Duration::from_millis(1), hog.serve(work)).await;
                assert!(left.is_err());
            }
            let served = timeout(Duration::from_secs(60), other.serve(off_thread(|| 7)));
            assert_eq!(served.await.unwrap().unwrap(), 7);
        });
    }
}
