//! Graceful shutdown: stopping without losing a request.

use std::io;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::{HeaderValue, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum_server::Control;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::api::error::ApiError;

/// A connection that was accepted just before the port closed has this long to send its request.
const FIRST_REQUEST_GRACE: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Signal {
    /// From a person, who has no load balancer to wait for.
    Interrupt,
    Terminate,
}

/// The requests to stop that the process gets.
pub(crate) struct Signals(BoxStream<'static, Signal>);

impl Signals {
    /// From here on, these signals no longer end the process by themselves.
    pub(crate) fn listen() -> io::Result<Self> {
        let listen = |kind, meaning| {
            let mut signals = signal(kind)?;
            let each = stream::poll_fn(move |context| signals.poll_recv(context));
            io::Result::Ok(each.map(move |()| meaning))
        };
        let interrupts = listen(SignalKind::interrupt(), Signal::Interrupt)?;
        let terminations = listen(SignalKind::terminate(), Signal::Terminate)?;
        Ok(Self(stream::select(interrupts, terminations).boxed()))
    }

    pub(crate) fn none() -> Self {
        Self(stream::pending().boxed())
    }

    /// Also gives an interrupt when `failure` completes.
    pub(crate) fn or_after(self, failure: impl Future + Send + 'static) -> Self {
        let interrupt = stream::once(failure).map(|_| Signal::Interrupt);
        Self(stream::select(self.0, interrupt).boxed())
    }

    pub(crate) async fn next(&mut self) -> Signal {
        self.0.next().await.unwrap_or(Signal::Interrupt)
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Serving,
    /// Still serving, while load balancers learn to send requests elsewhere.
    NotReady,
    PortClosed,
}

#[derive(Clone, Default)]
pub(super) struct Drain(watch::Sender<Phase>);

impl Drain {
    pub(super) async fn port_closes(&self) {
        let mut phases = self.0.subscribe();
        _ = phases.wait_for(|&phase| phase == Phase::PortClosed).await;
    }

    fn has_begun(&self) -> bool {
        *self.0.borrow() != Phase::Serving
    }

    /// Waits for a signal, and returns once every connection has ended.
    pub(super) async fn run(
        &self,
        mut signals: Signals,
        connections: Control,
        delay: Duration,
        limit: Duration,
    ) {
        let delay = match signals.next().await {
            Signal::Interrupt => Duration::ZERO,
            Signal::Terminate => delay,
        };
        tracing::info!(
            "stopping: requests have {} s to finish; a second signal cuts them off",
            (delay + limit).as_secs()
        );
        self.0.send_replace(Phase::NotReady);
        let all_ended = async || {
            // The first pause also lets the listener take what the kernel has queued.
            sleep(POLL_INTERVAL).await;
            while connections.connection_count() > 0 {
                sleep(POLL_INTERVAL).await;
            }
        };
        let finish = async {
            _ = timeout(FIRST_REQUEST_GRACE, all_ended()).await;
            connections.graceful_shutdown(None);
            all_ended().await;
        };
        let stop = async {
            sleep(delay).await;
            self.0.send_replace(Phase::PortClosed);
            _ = timeout(limit, finish).await;
        };
        tokio::select! {
            () = stop => {}
            _ = signals.next() => {}
        }
        let open = connections.connection_count();
        if open > 0 {
            tracing::warn!("cutting off {open} connections; --shutdown-timeout sets their time");
        }
        connections.shutdown();
        all_ended().await;
    }
}

/// While the server drains, `/ready` fails, and each reply tells its client not to use the
/// connection again. A proxy that sent a POST on one that was just closing would not retry it.
pub(super) async fn announce(State(drain): State<Drain>, request: Request, next: Next) -> Response {
    let mut response = if drain.has_begun() && request.uri().path() == "/ready" {
        ApiError::unavailable("the server is stopping").into_response()
    } else {
        next.run(request).await
    };
    if drain.has_begun() {
        let close = HeaderValue::from_static("close");
        response.headers_mut().insert(header::CONNECTION, close);
    }
    response
}
