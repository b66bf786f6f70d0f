//! Fetches the content of a `files` entry that is a URL. The URL may contain a secret, so errors do not repeat it.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use ureq::{
    Agent, BodyReader,
    http::{StatusCode, Uri},
    tls::{RootCerts, TlsConfig},
};

/// The time limit for a whole request, from the DNS lookup to the last byte of the body.
const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REDIRECTS: u32 = 5;

pub fn check(url: &str) -> anyhow::Result<()> {
    ensure!(url.starts_with("http://") || url.starts_with("https://"), "a URL must begin with http:// or https://");
    url.parse::<Uri>().map(drop).context("path is not a valid URL")
}

/// Returns a function that requests the URL each time it is called, and gives the body of the response.
#[expect(deprecated, reason = "ring has no post-quantum key exchange, but it is what kube uses")]
pub fn fetcher(url: &str) -> impl Fn() -> anyhow::Result<BodyReader<'static>> {
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let config = Agent::config_builder()
        .tls_config(tls.build())
        .https_only(url.starts_with("https://"))
        .max_redirects(MAX_REDIRECTS)
        .max_idle_connections(0)
        .timeout_global(Some(TIMEOUT))
        .http_status_as_error(false)
        .user_agent(concat!("trimtab/", env!("CARGO_PKG_VERSION")));
    let client = Agent::from(config.build());
    move || {
        let response = client.get(url).call()?;
        ensure!(response.status() == StatusCode::OK, "the server answered {}", response.status());
        Ok(response.into_body().into_reader())
    }
}
