//! Proof that a Node's ownership record is Trimtab's: a kubelet can write its Node's annotations.

use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use ring::hmac;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Seal(Arc<str>);

impl Seal {
    /// No kubelet can read the cluster's uid, so it serves as the key, and there is no secret to keep or to lose.
    /// The Node's name is part of the key, so that one Node's record is no good on another.
    pub fn new(cluster_uid: &str, node: &str) -> Self {
        Self(format!("{cluster_uid}/{node}").into())
    }

    pub(super) fn over(&self, text: &str) -> String {
        let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, self.0.as_bytes()), text.as_bytes());
        BASE64_URL_SAFE_NO_PAD.encode(&tag.as_ref()[..16])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_is_sealed_exactly_so() {
        assert_eq!(Seal::new("uid", "worker").over("{}"), "MigT_B3_QacDmTdytieUXw");
    }
}
