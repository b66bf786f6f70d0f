//! Accepts HTTP connections, with limits on their number, their buffers and their idle time.

use std::{error::Error, io, net::IpAddr, pin::pin, sync::Arc, time::Duration};

use axum::{
    Router,
    extract::ConnectInfo,
    http::{Request, StatusCode},
    response::IntoResponse,
};
use futures::future::{Either, ready};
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
use tower::{ServiceExt, service_fn};
use tracing::debug;

use super::peer_quota::{PeerQuota, Share};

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
///
/// A request whose path fails `is_served` gets 404 before its body is read. A connection counts as new until it has
/// sent a request that passes. New connections have a quota of their own, so they cannot push out the others.
pub async fn serve_http<F, Io>(
    mut socket: TcpListener,
    most_connections: usize,
    router: Router,
    is_served: impl Fn(&str) -> bool + Clone + Send + 'static,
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
    let (new, established) = (PeerQuota::new(most_connections), PeerQuota::new(most_connections));
    let connections = GracefulShutdown::new();
    let mut stop = pin!(stop);
    loop {
        let (stream, peer) = tokio::select! {
            biased;
            () = &mut stop => break,
            accepted = axum::serve::Listener::accept(&mut socket) => accepted,
        };
        let requested = Arc::new(Notify::new());
        let expired = expiry(new.take(peer.ip(), 1), established.clone(), peer.ip(), requested.clone());
        let (router, is_served) = (router.clone(), is_served.clone());
        let service = TowerToHyperService::new(service_fn(move |mut request: Request<_>| {
            if !is_served(request.uri().path()) {
                return Either::Left(ready(Ok(StatusCode::NOT_FOUND.into_response())));
            }
            requested.notify_one();
            request.extensions_mut().insert(ConnectInfo(peer));
            Either::Right(router.clone().oneshot(request))
        }));
        let _ = stream.set_nodelay(true);
        let (stream, http, watcher) = (handshake(stream), http.clone(), connections.watcher());
        let connection =
            async move { watcher.watch(http.serve_connection(TokioIo::new(stream.await?), service)).await };
        tokio::spawn(async move {
            let outcome: Result<(), Box<dyn Error + Send + Sync>> = tokio::select! {
                outcome = connection => outcome,
                cause = expired => Err(cause.into()),
            };
            if let Err(error) = outcome {
                debug!(%peer, error = error.to_string(), "connection closed");
            }
        });
    }
    drop(socket);
    let _ = timeout(DRAIN, connections.shutdown()).await;
}

/// Holds a connection's share of the quotas, and returns the reason once the connection is to be closed.
async fn expiry(new: Share, established: PeerQuota, peer: IpAddr, requested: Arc<Notify>) -> &'static str {
    let (mut share, mut limit) = (new, FIRST_REQUEST);
    loop {
        match share.revoked.run_until_cancelled(timeout(limit, requested.notified())).await {
            None => return "its peer has too many",
            Some(Err(_)) => return "it sent no request in time",
            Some(Ok(())) if limit == FIRST_REQUEST => (share, limit) = (established.take(peer, 1), NEXT_REQUEST),
            Some(Ok(())) => {}
        }
    }
}
