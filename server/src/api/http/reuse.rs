//! Makes each reply either leave its connection ready for another request, or say that it does not.
//!
//! That needs the request's body read to its end, also when it was refused unread. So does a client
//! that reads no reply until it has sent everything: it would report a broken pipe, and not the 401.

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

use super::Ticket;

/// How long a reply waits for a body that nobody wants. Some clients send it just after the head.
const BEFORE_REPLY: Duration = Duration::from_millis(50);
const AFTER_REPLY: Duration = Duration::from_secs(30);

pub(super) async fn keep_or_close(request: Request, next: Next) -> Response {
    let ticket = Ticket::of(&request);
    let is_empty = request.body().is_end_stream();
    let (mut response, is_read) = match is_empty {
        true => (next.run(request).await, true),
        false => run_and_read(request, next).await,
    };
    if !is_read || ticket.is_some_and(|ticket| !ticket.may_stay()) {
        let close = HeaderValue::from_static("close");
        response.headers_mut().insert(header::CONNECTION, close);
    }
    response
}

/// Also says whether the body has been read to its end. If not, that goes on after the reply.
async fn run_and_read(request: Request, next: Next) -> (Response, bool) {
    // To read would tell such a client to send the body that it is holding back.
    let is_held_back = request.headers().contains_key(header::EXPECT);
    let (lender, returned) = oneshot::channel();
    let lender = Some(lender);
    let request = request.map(|body| Body::new(LentBody { body, lender }));
    let response = next.run(request).await;
    let mut rest = Box::pin(async move {
        match returned.await {
            Ok(Some(rest)) => discard(rest).await,
            Ok(None) => true,
            Err(_) => false,
        }
    });
    if (!is_held_back || response.status().is_success())
        && let Ok(is_read) = timeout(BEFORE_REPLY, &mut rest).await
    {
        return (response, is_read);
    }
    tokio::spawn(timeout(AFTER_REPLY, rest));
    (response, false)
}

async fn discard(body: Body) -> bool {
    let chunks = body.into_data_stream();
    chunks.all(|chunk| std::future::ready(chunk.is_ok())).await
}

/// Tells its lender how it ended: `None` if it was read whole, the rest if it was dropped before
/// that, and nothing if it failed.
struct LentBody {
    body: Body,
    lender: Option<oneshot::Sender<Option<Body>>>,
}

impl HttpBody for LentBody {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        match &frame {
            Some(Ok(_)) => {}
            Some(Err(_)) => self.lender = None,
            None => _ = self.lender.take().map(|lender| lender.send(None)),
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

impl Drop for LentBody {
    fn drop(&mut self) {
        if let Some(lender) = self.lender.take() {
            _ = lender.send(Some(std::mem::take(&mut self.body)));
        }
    }
}
