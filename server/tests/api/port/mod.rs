//! What lies beneath the routes: TLS, CORS, timeouts and draining.

mod cors;
#[cfg(unix)]
mod drain;
mod timeouts;
mod tls;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::ADMIN_KEY;

async fn connect(url: &str) -> std::io::Result<TcpStream> {
    TcpStream::connect(url.split_once("://").unwrap().1).await
}

/// Starts a completion, and sends all of it but the last `held_back` bytes.
async fn post(url: &str, body: &serde_json::Value, held_back: usize) -> TcpStream {
    let body = body.to_string();
    let request = format!(
        "POST /v1/completions HTTP/1.1\r\nHost: test\r\nAuthorization: Bearer {ADMIN_KEY}\r\n\
         Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    );
    let mut socket = connect(url).await.unwrap();
    let sent = &request.as_bytes()[..request.len() - held_back];
    socket.write_all(sent).await.unwrap();
    socket
}

/// All that the server sends before it closes the connection.
async fn rest(mut socket: TcpStream) -> String {
    let (mut bytes, limit) = (Vec::new(), std::time::Duration::from_secs(60));
    let closed = tokio::time::timeout(limit, socket.read_to_end(&mut bytes)).await;
    assert!(closed.is_ok(), "the server keeps the connection open");
    String::from_utf8_lossy(&bytes).into()
}
