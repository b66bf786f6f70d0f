//! Lets a kubeconfig have an X.509 version 1 client certificate, which `openssl x509 -req` made by default for years.
//!
//! rustls parses a client's own certificate only to check that the key belongs to it, and cannot parse that version.
//! It skips the check for a key that does not tell its public half. The API server still checks the pair.

use std::sync::Arc;

use rustls::{
    SignatureAlgorithm, SignatureScheme,
    crypto::{CryptoProvider, KeyProvider, ring},
    pki_types::PrivateKeyDer,
    sign::{Signer, SigningKey},
};

/// Sets the process's default provider, which only kube uses.
#[expect(deprecated, reason = "ring has no post-quantum key exchange, but it is what kube uses")]
pub fn accept() {
    _ = CryptoProvider { key_provider: &Keys, ..ring::default_provider() }.install_default();
}

#[derive(Debug)]
struct Keys;

impl KeyProvider for Keys {
    fn load_private_key(&self, der: PrivateKeyDer<'static>) -> Result<Arc<dyn SigningKey>, rustls::Error> {
        Ok(Arc::new(PrivateHalf(ring::sign::any_supported_type(&der)?)))
    }
}

#[derive(Debug)]
struct PrivateHalf(Arc<dyn SigningKey>);

impl SigningKey for PrivateHalf {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        self.0.choose_scheme(offered)
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        self.0.algorithm()
    }
}
