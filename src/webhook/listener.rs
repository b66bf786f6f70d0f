//! Accepts HTTP connections, with limits on their number, their buffers and their idle time.

use std::{error::Error, io, pin::pin, sync::Arc, time::Duration};

use axum::{Router, extract::ConnectInfo, http::Request};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::{conn::auto, graceful::GracefulShutdown},
    service::TowerToHyperService,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    sync::Notify,
    time::timeout,
};
use tower::ServiceExt;
use tracing::debug;

use super::peer_quota::PeerQuota;

/// The time allowed for the handshake and the first request's header together.
const FIRST_REQUEST: Duration = Duration::from_secs(5);
/// The idle timeout. It is longer than the API server's 90 s, so that the API server closes the connection first.
const NEXT_REQUEST: Duration = Duration::from_secs(120);
const BUFFER_BYTES: u32 = 64 * 1024;
const HEADER_BYTES: u32 = 16 * 1024;
const STREAMS: u32 = 100;
/// How long a shutdown waits for requests in flight. It is longer than the API server waits for an answer.
const DRAIN: Duration = Duration::from_secs(3);

/// Serves HTTP until `stop` completes, and then finishes the requests in flight. `handshake` is awaited in the
/// connection's own task, so that a slow client holds up no other.
pub async fn serve_http<F, Io>(
    mut socket: TcpListener,
    most_connections: usize,
    router: Router,
    handshake: impl Fn(TcpStream) -> F,
    stop: impl Future<Output = ()>,
) where
    F: Future<Output = io::Result<Io>> + Send + 'static,
    Io: AsyncRead + AsyncWrite + Send + Unpin + 'static,
{
    let mut http = auto::Builder::new(TokioExecutor::new());
    http.http1().max_buf_size(BUFFER_BYTES as usize);
    (http.http2().initial_connection_window_size(BUFFER_BYTES).initial_stream_window_size(BUFFER_BYTES))
        .max_header_list_size(HEADER_BYTES)
        .max_concurrent_streams(STREAMS);
    let (slots, connections) = (PeerQuota::new(most_connections), GracefulShutdown::new());
    let mut stop = pin!(stop);
    loop {
        let (stream, peer) = tokio::select! {
            biased;
            () = &mut stop => break,
            accepted = axum::serve::Listener::accept(&mut socket) => accepted,
        };
        let (slot, requested) = (slots.take(peer.ip(), 1), Arc::new(Notify::new()));
        let idle = idle_timeout(requested.clone());
        let service = TowerToHyperService::new(router.clone().map_request(move |mut request: Request<_>| {
            requested.notify_one();
            request.extensions_mut().insert(ConnectInfo(peer));
            request
        }));
        let _ = stream.set_nodelay(true);
        let (stream, http, watcher) = (handshake(stream), http.clone(), connections.watcher());
        let connection =
            async move { watcher.watch(http.serve_connection(TokioIo::new(stream.await?), service)).await };
        tokio::spawn(async move {
            let outcome: Result<(), Box<dyn Error + Send + Sync>> = tokio::select! {
                outcome = connection => outcome,
                () = idle => Err("it sent no request in time".into()),
                () = slot.revoked.cancelled() => Err("its peer has too many".into()),
            };
            if let Err(error) = outcome {
                debug!(%peer, error = error.to_string(), "connection closed");
            }
            drop(slot);
        });
    }
    drop(socket);
    let _ = timeout(DRAIN, connections.shutdown()).await;
}

/// Returns once the connection has gone too long without a request.
async fn idle_timeout(requested: Arc<Notify>) {
    let mut limit = FIRST_REQUEST;
    while timeout(limit, requested.notified()).await.is_ok() {
        limit = NEXT_REQUEST;
    }
}
