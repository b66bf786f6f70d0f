//! The baseline for the admission benchmarks: a webhook that uses Trimtab's libraries, but reads only the review's uid
//! and answers with a fixed patch.

use std::{fs, path::Path, process::Command, sync::Arc};

use axum::{Router, body::Bytes, http::header::CONTENT_TYPE, response::IntoResponse, routing::post};
use base64::prelude::*;
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
    service::TowerToHyperService,
};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use serde::Deserialize;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use super::writes::Write;
use crate::{fixture::*, plane::Process};

/// This argument makes the benchmark binary run as the baseline webhook.
pub const ROLE: &str = "serve-fixed-patch";
/// The webhook saves a review that it gets at this path in its directory, under the name [`REVIEW`].
pub const SAMPLE_PATH: &str = "/sample";
pub const REVIEW: &str = "review.json";

/// Starts the webhook in a process of its own. `dir` must hold `tls.crt` and `tls.key`.
pub fn spawn(port: u16, dir: &Path) -> Process {
    let mut command = Command::new(std::env::current_exe().unwrap());
    let process =
        Process::spawn(command.args([ROLE, &port.to_string()]).arg(dir), dir.join("fixed-patch.log")).unwrap();
    until(|| std::net::TcpStream::connect(("127.0.0.1", port)).is_ok(), |is_up| *is_up);
    process
}

#[derive(Deserialize)]
struct Review<'a> {
    #[serde(borrow)]
    request: Request<'a>,
}

#[derive(Deserialize)]
struct Request<'a> {
    uid: &'a str,
}

fn answer(review: &[u8], patch: &str) -> impl IntoResponse + use<> {
    let uid = serde_json::from_slice::<Review>(review).unwrap().request.uid;
    let answer = format!(
        r#"{{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","response":{{"uid":"{uid}","allowed":true{patch}}}}}"#
    );
    ([(CONTENT_TYPE, "application/json")], answer)
}

#[tokio::main]
pub async fn serve(port: u16, dir: &Path) {
    let certificate = CertificateDer::from_pem_file(dir.join("tls.crt")).unwrap();
    let key = PrivateKeyDer::from_pem_file(dir.join("tls.key")).unwrap();
    #[expect(deprecated, reason = "it is the provider that Trimtab uses")]
    let tls = rustls::ServerConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let mut tls = tls
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![certificate], key)
        .unwrap();
    tls.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    let tls = TlsAcceptor::from(Arc::new(tls));

    let sample = dir.join(REVIEW);
    let mut router = Router::new().route(
        SAMPLE_PATH,
        post(async move |body: Bytes| {
            fs::write(sample, &body).unwrap();
            answer(&body, "")
        }),
    );
    for write in Write::ALL {
        let patch =
            Some(write.patch()).filter(|it| !it.is_empty()).map(|it| BASE64_STANDARD.encode(json!(it).to_string()));
        let patch: &str = patch.map_or("", |patch| format!(r#","patchType":"JSONPatch","patch":"{patch}""#).leak());
        router = router.route(&format!("/{}", write.name()), post(async move |body: Bytes| answer(&body, patch)));
    }
    let service = TowerToHyperService::new(router);
    let listener = TcpListener::bind(("127.0.0.1", port)).await.unwrap();
    while let Ok((stream, _)) = listener.accept().await {
        stream.set_nodelay(true).unwrap();
        let (handshake, service) = (tls.accept(stream), service.clone());
        tokio::spawn(async move {
            let stream = TokioIo::new(handshake.await.ok()?);
            auto::Builder::new(TokioExecutor::new()).serve_connection(stream, service).await.ok()
        });
    }
}
