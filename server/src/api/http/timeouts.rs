//! Gives up on clients that stop sending a body, or stop reading a reply.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{Request, State};
use http_body::{Frame, SizeHint};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Instant, Sleep, sleep};

use super::connections::ConnectionSlot;

/// So a client that keeps up a thousand bytes a second is never cut off, and a trickle is.
const EARNED_PER_BYTE: Duration = Duration::from_millis(1);

/// How much longer a client may keep the server waiting. Waiting spends it, and bytes earn it back.
struct WaitBudget {
    limit: Duration,
    left: Duration,
    /// Set only during a wait, so a client that keeps up costs no timer.
    timer: Option<Pin<Box<Sleep>>>,
}

impl WaitBudget {
    fn new(limit: Duration) -> Self {
        Self {
            limit,
            left: limit,
            timer: None,
        }
    }

    /// Ready once it has run out.
    fn poll_wait(&mut self, context: &mut Context<'_>) -> Poll<io::Error> {
        let timer = self.timer.get_or_insert_with(|| Box::pin(sleep(self.left)));
        ready!(timer.as_mut().poll(context));
        let message = "the client was too slow, or stopped sending";
        Poll::Ready(io::Error::new(io::ErrorKind::TimedOut, message))
    }

    fn earn(&mut self, bytes: usize) {
        if let Some(timer) = self.timer.take() {
            self.left = timer.deadline().saturating_duration_since(Instant::now());
        }
        let earned = EARNED_PER_BYTE * u32::try_from(bytes).unwrap_or(u32::MAX);
        self.left = self.limit.min(self.left + earned);
    }
}

pub(super) async fn time_body(State(limit): State<Duration>, request: Request) -> Request {
    let budget = WaitBudget::new(limit);
    request.map(|body| Body::new(TimedBody { body, budget }))
}

struct TimedBody {
    body: Body,
    budget: WaitBudget,
}

impl http_body::Body for TimedBody {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let Poll::Ready(frame) = Pin::new(&mut self.body).poll_frame(context) else {
            let stalled = self.budget.poll_wait(context);
            return stalled.map(|cause| Some(Err(axum::Error::new(cause))));
        };
        if let Some(Ok(frame)) = &frame {
            self.budget.earn(frame.data_ref().map_or(0, Bytes::len));
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// A socket that fails once its peer has stopped reading for too long, or it has been evicted.
pub(super) struct Connection {
    socket: TcpStream,
    slot: ConnectionSlot,
    budget: WaitBudget,
}

impl Connection {
    pub(super) fn new(socket: TcpStream, slot: ConnectionSlot, idle_timeout: Duration) -> Self {
        let budget = WaitBudget::new(idle_timeout);
        Self {
            socket,
            slot,
            budget,
        }
    }

    fn check_eviction(&self, context: &Context<'_>) -> io::Result<()> {
        match self.slot.is_evicted(context) {
            true => Err(io::ErrorKind::ConnectionAborted.into()),
            false => Ok(()),
        }
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.check_eviction(context)?;
        Pin::new(&mut self.socket).poll_read(context, buffer)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.check_eviction(context)?;
        match Pin::new(&mut self.socket).poll_write_vectored(context, slices)? {
            Poll::Ready(written) => {
                self.budget.earn(written);
                Poll::Ready(Ok(written))
            }
            Poll::Pending => self.budget.poll_wait(context).map(Err),
        }
    }

    fn is_write_vectored(&self) -> bool {
        self.socket.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}
