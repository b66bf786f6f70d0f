//! Serves reviews over TLS, to the API server alone, with limits on the time and the memory that they take.

use std::{
    io,
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    Router,
    body::{Body, HttpBody},
    extract::{ConnectInfo, State},
    http::{
        HeaderValue, StatusCode,
        header::{CONNECTION, CONTENT_TYPE},
    },
    response::{IntoResponse, Response},
    routing::post,
};
use futures::{FutureExt, TryStreamExt};
use tokio::{net::TcpListener, sync::watch, time::timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::{
    admission::Admission,
    listener::serve_http,
    peer_quota::{PeerQuota, Share},
    secret::{PLAIN_PATH, Tokens},
};
use crate::{
    metrics::{Metrics, ReviewOutcome},
    tls::ServingCerts,
};

/// An API server has at most 200 writes in flight by default, and most take no call here.
const MOST_CONNECTIONS: usize = 512;
/// A review holds an object twice, escaped: a 1 MB ConfigMap can make 12 MB.
const LARGEST_REVIEW: usize = 32 * 1024 * 1024;
/// The memory that all reviews in flight may take together.
const MEMORY: usize = 96 * 1024 * 1024;
/// The memory that each request is charged for its header and its task.
const BYTES_PER_REQUEST: usize = 32 * 1024;
/// Each comma in a body is charged this much, because many small values take far more memory parsed than as text.
const BYTES_PER_VALUE: usize = 64;
/// The time allowed for a body to arrive. The API server gives up long before this.
const BODY_TIMEOUT: Duration = Duration::from_secs(5);

/// The HTTPS server that the API server calls for admission.
pub struct Server {
    pub admission: Admission,
    pub tokens: watch::Receiver<Tokens>,
    pub serves_plain_path: watch::Receiver<bool>,
    pub metrics: Arc<Metrics>,
    /// Once this is cancelled, each response closes its connection, which sends the API server to another replica.
    pub shutdown: CancellationToken,
}

/// The HTTP status and the message for a request that gets no AdmissionReview in return.
struct Refusal(StatusCode, String);

impl Server {
    /// Serves reviews until `delay` after the shutdown has begun. Each handshake uses the certificate that is current
    /// at the time.
    pub async fn serve(self, socket: TcpListener, serving_certs: ServingCerts, delay: Duration) {
        let stop = self.shutdown.clone().cancelled_owned().then(|()| tokio::time::sleep(delay));
        let server = Arc::new(self);
        let router = Router::new().fallback(post(review)).with_state((server.clone(), PeerQuota::new(MEMORY)));
        let is_served = move |path: &str| server.is_served(path);
        let handshake = move |stream| {
            let tls = serving_certs.borrow().as_ref().map(|cert| TlsAcceptor::from(cert.tls.clone()));
            async move { tls.ok_or_else(|| io::Error::other("there is no certificate yet"))?.accept(stream).await }
        };
        serve_http(socket, MOST_CONNECTIONS, router, is_served, handshake, stop).await;
    }

    /// A caller that does not know the path gets no further than this, and leaves nothing but a count.
    fn is_served(&self, path: &str) -> bool {
        let is_served =
            path == PLAIN_PATH && *self.serves_plain_path.borrow() || self.tokens.borrow().accept(path, Instant::now());
        if !is_served {
            self.metrics.count_denied();
        }
        is_served
    }

    async fn answer(&self, body: Body, share: &Share) -> Result<(ReviewOutcome, String), Refusal> {
        let too_slow =
            |_| Refusal(StatusCode::REQUEST_TIMEOUT, format!("a review must arrive within {BODY_TIMEOUT:?}"));
        let body = timeout(BODY_TIMEOUT, read(body, share)).await.map_err(too_slow)??;
        let malformed = |error| Refusal(StatusCode::BAD_REQUEST, format!("not an AdmissionReview: {error}"));
        self.admission.review(&body).await.map_err(malformed)
    }
}

async fn review(
    State((server, memory)): State<(Arc<Server>, PeerQuota)>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    body: Body,
) -> Response {
    let (started, share) = (Instant::now(), memory.take(peer.ip(), BYTES_PER_REQUEST));
    let answer = share.revoked.run_until_cancelled(server.answer(body, &share)).await.unwrap_or_else(|| Err(shed()));
    let (outcome, mut response) = match answer {
        Ok((outcome, review)) => (outcome, ([(CONTENT_TYPE, "application/json")], review).into_response()),
        Err(Refusal(status, why)) => (
            if status.is_client_error() { ReviewOutcome::Malformed } else { ReviewOutcome::Shed },
            (status, why + "\n").into_response(),
        ),
    };
    server.metrics.count_admission(outcome, started.elapsed());
    if server.shutdown.is_cancelled() {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

fn shed() -> Refusal {
    Refusal(StatusCode::SERVICE_UNAVAILABLE, "the reviews under way take too much memory".into())
}

/// Reads the body, and charges each chunk to the request's share of the memory.
async fn read(body: Body, share: &Share) -> Result<Vec<u8>, Refusal> {
    let too_large = || Refusal(StatusCode::PAYLOAD_TOO_LARGE, "a review may take at most 32 MiB".into());
    if body.size_hint().lower() > LARGEST_REVIEW as u64 {
        return Err(too_large());
    }
    let (mut chunks, mut bytes) = (body.into_data_stream(), Vec::new());
    let unreadable = |error: axum::Error| Refusal(StatusCode::BAD_REQUEST, error.to_string());
    while let Some(chunk) = chunks.try_next().await.map_err(unreadable)? {
        if bytes.len() + chunk.len() > LARGEST_REVIEW {
            return Err(too_large());
        }
        share.grow(chunk.len() + BYTES_PER_VALUE * memchr::memchr_iter(b',', &chunk).count());
        if share.revoked.is_cancelled() {
            return Err(shed());
        }
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes)
}
