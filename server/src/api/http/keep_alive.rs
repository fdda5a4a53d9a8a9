//! Makes each reply either leave its connection ready for another request, or say that it does not.
//!
//! A connection is ready only once the request's body has been read to its end, so a body that was
//! refused unread is drained. That also helps a client that reads no reply until it has sent
//! everything, which would otherwise report a broken pipe, and not the 401.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::Request;
use axum::http::{HeaderValue, header};
use axum::middleware::Next;
use axum::response::Response;
use futures_util::StreamExt;
use http_body::{Frame, SizeHint};
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::ConnectionId;

/// How long a reply waits for an unread body. Some clients send it just after the headers.
const DRAIN_BEFORE_REPLY: Duration = Duration::from_millis(50);
const DRAIN_AFTER_REPLY: Duration = Duration::from_secs(30);

pub(super) async fn keep_or_close(request: Request, next: Next) -> Response {
    let connection = ConnectionId::of(&request);
    let is_empty = request.body().is_end_stream();
    let (mut response, is_read) = match is_empty {
        true => (next.run(request).await, true),
        false => run_and_read(request, next).await,
    };
    if !is_read || connection.is_some_and(|it| !it.may_keep_alive()) {
        let close = HeaderValue::from_static("close");
        response.headers_mut().insert(header::CONNECTION, close);
    }
    response
}

/// Also says whether the body has been read to its end. If not, that goes on after the reply.
async fn run_and_read(request: Request, next: Next) -> (Response, bool) {
    // Reading would send `100 Continue`, and the client would upload a body that was refused.
    let expects_continue = request.headers().contains_key(header::EXPECT);
    let (sender, returned) = oneshot::channel();
    let sender = Some(sender);
    let request = request.map(|body| Body::new(ReturnedBody { body, sender }));
    let response = next.run(request).await;
    let mut rest = Box::pin(async move {
        match returned.await {
            Ok(Some(rest)) => discard(rest).await,
            Ok(None) => true,
            Err(_) => false,
        }
    });
    if (!expects_continue || response.status().is_success())
        && let Ok(is_read) = timeout(DRAIN_BEFORE_REPLY, &mut rest).await
    {
        return (response, is_read);
    }
    tokio::spawn(timeout(DRAIN_AFTER_REPLY, rest));
    (response, false)
}

async fn discard(body: Body) -> bool {
    let chunks = body.into_data_stream();
    chunks.all(|chunk| std::future::ready(chunk.is_ok())).await
}

/// Sends back what its handler leaves unread: `None` if it was read whole, the rest if it was dropped
/// before that, and nothing if reading failed.
struct ReturnedBody {
    body: Body,
    sender: Option<oneshot::Sender<Option<Body>>>,
}

impl HttpBody for ReturnedBody {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        match &frame {
            Some(Ok(_)) => {}
            Some(Err(_)) => self.sender = None,
            None => _ = self.sender.take().map(|sender| sender.send(None)),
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

impl Drop for ReturnedBody {
    fn drop(&mut self) {
        if let Some(sender) = self.sender.take() {
            _ = sender.send(Some(std::mem::take(&mut self.body)));
        }
    }
}
