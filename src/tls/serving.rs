//! Checks a set of PEM files, and builds the webhook's TLS configuration from them.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Context, anyhow};
use jiff::Timestamp;
use rustls::{
    RootCertStore, ServerConfig,
    client::{WebPkiServerVerifier, danger::ServerCertVerifier},
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::{WebPkiClientVerifier, danger::ClientCertVerifier},
};
use tokio::sync::watch;

pub const CA: &str = "ca.crt";
pub const CERTIFICATE: &str = "tls.crt";
pub const KEY: &str = "tls.key";

/// PEM files by name.
pub type Files = BTreeMap<String, Vec<u8>>;

/// The last valid certificate that was loaded. It is `None` until there has been one.
pub type ServingCerts = watch::Receiver<Option<Arc<ServingCert>>>;

pub struct ServingCert {
    pub files: Files,
    pub expires: Timestamp,
    pub tls: Arc<ServerConfig>,
}

/// The host name that a certificate must be valid for, and the clients that may connect.
#[derive(Clone)]
pub struct TlsSettings {
    /// The host name by which the API server calls the webhook.
    pub host: String,
    clients: Arc<dyn ClientCertVerifier>,
}

impl TlsSettings {
    /// With `client_ca`, only clients with a certificate from it get past the handshake.
    pub fn new(host: String, client_ca: Option<&[u8]>) -> anyhow::Result<Self> {
        let clients = match client_ca {
            Some(pem) => WebPkiClientVerifier::builder_with_provider(roots(pem)?, provider()).build()?,
            None => WebPkiClientVerifier::no_client_auth(),
        };
        Ok(Self { host, clients })
    }

    pub fn verifies_clients(&self) -> bool {
        self.clients.client_auth_mandatory()
    }

    /// Builds a TLS configuration from the files. If they include a CA, the certificate is verified as the API server
    /// will verify it.
    pub fn read(&self, files: Files, now: Timestamp) -> anyhow::Result<ServingCert> {
        let file = |name: &str| files.get(name).with_context(|| format!("there is no {name}"));
        let chain = certificates(file(CERTIFICATE)?).context(CERTIFICATE)?;
        let (leaf, intermediates) =
            chain.split_first().with_context(|| format!("{CERTIFICATE} holds no certificate"))?;
        if let Some(ca) = files.get(CA) {
            let verifier = WebPkiServerVerifier::builder_with_provider(roots(ca).context(CA)?, provider()).build()?;
            let now = UnixTime::since_unix_epoch(now.as_duration().unsigned_abs());
            let verified =
                verifier.verify_server_cert(leaf, intermediates, &ServerName::try_from(&*self.host)?, &[], now);
            verified.with_context(|| format!("under {CA}, {CERTIFICATE} is not good for {}", self.host))?;
        }
        let (_, parsed) =
            x509_parser::parse_x509_certificate(leaf).map_err(|error| anyhow!("{CERTIFICATE}: {error}"))?;
        let expires = Timestamp::from_second(parsed.validity().not_after.timestamp()).unwrap_or(Timestamp::MAX);
        let mut tls = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(self.clients.clone())
            .with_single_cert(chain, PrivateKeyDer::from_pem_slice(file(KEY)?).context(KEY)?)
            .with_context(|| format!("{KEY} is not the key of {CERTIFICATE}"))?;
        tls.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Ok(ServingCert { files, expires, tls: Arc::new(tls) })
    }
}

pub(super) fn certificates(pem: &[u8]) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    Ok(CertificateDer::pem_slice_iter(pem).collect::<Result<_, _>>()?)
}

fn roots(pem: &[u8]) -> anyhow::Result<Arc<RootCertStore>> {
    let mut roots = RootCertStore::empty();
    certificates(pem)?.into_iter().try_for_each(|certificate| roots.add(certificate))?;
    anyhow::ensure!(!roots.is_empty(), "it holds no certificate in PEM");
    Ok(Arc::new(roots))
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but it is what kube uses")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}
