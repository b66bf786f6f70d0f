//! Signs what Trimtab stores in annotations, so that it can tell its own from a forgery.

use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use ring::hmac;
use serde::Serialize;

/// The key that signs a Node's record, or any object's replaced values. Whoever can write the annotations could
/// forge them otherwise, and a kubelet can write its Node's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Seal(Arc<str>);

impl Seal {
    /// The secret for a Node's record is the cluster's uid, which no kubelet can read and which cannot get lost.
    /// The object's name or uid is part of the key, so that what is signed for one object is no good on another.
    pub fn new(secret: &str, object: &str) -> Self {
        Self(format!("{secret}/{object}").into())
    }

    pub(super) fn sign(&self, content: &impl Serialize) -> Option<String> {
        let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, self.0.as_bytes()), &serde_json::to_vec(content).ok()?);
        Some(BASE64_URL_SAFE_NO_PAD.encode(&tag.as_ref()[..16]))
    }
}
