//! What each replica does for adapters in the background. The tasks end with the server.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use crate::api::app::{App, State};

const GLANCE: Duration = Duration::from_millis(100);
const FREEING_INTERVAL: Duration = Duration::from_millis(250);
const RETRY: Duration = Duration::from_secs(5);

pub(crate) fn start_upkeep(app: &App) {
    tokio::spawn(keep_pins(Arc::downgrade(app)));
    tokio::spawn(free_memory(Arc::downgrade(app)));
}

async fn keep_pins(app: Weak<State>) {
    let (mut seen, mut retry_at) = (None, None);
    while let Some(app) = app.upgrade() {
        let epoch = Some(app.registry.change_count());
        if epoch != seen || retry_at.is_some_and(|at| at <= Instant::now()) {
            let is_done = app.follow_pins_and_preloads().await.unwrap_or(false);
            (seen, retry_at) = (epoch, (!is_done).then(|| Instant::now() + RETRY));
        }
        drop(app);
        tokio::time::sleep(GLANCE).await;
    }
}

async fn free_memory(app: Weak<State>) {
    let mut seen = None;
    while let Some(app) = app.upgrade() {
        let (epoch, mut pause) = (Some(app.registry.change_count()), FREEING_INTERVAL);
        if app.loaded.users.take_news() || epoch != seen {
            seen = app.free_unused().await.ok().and(epoch);
            pause = seen.map_or(RETRY, |_| pause);
        }
        drop(app);
        tokio::time::sleep(pause).await;
    }
}
