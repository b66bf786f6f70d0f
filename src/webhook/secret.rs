//! Keeps the random key that all replicas share, and derives the webhook's secret path from it.
//!
//! Any replica may create the key's Secret. If only the leader did, a new replica could not become ready beside a
//! leader that does not, and a rollout would never end.

use std::{
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Context;
use futures::{StreamExt, stream::BoxStream};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{Api, ResourceExt};
use ring::{hmac, rand};
use subtle::ConstantTimeEq;
use tokio::{sync::watch, time::sleep};
use tracing::{info, warn};

use crate::{
    k8s::{Error, LONGEST_RETRY, backoff, watch_one, writer},
    metrics::{Metrics, Source},
};

pub const KEY_SECRET: &str = "trimtab-key";
/// The path without a token. It is registered only if clients must show a certificate.
pub const PLAIN_PATH: &str = "/mutate";
const KEY: &str = "key";
const KEY_BYTES: usize = 32;
/// A path is served for this long after it was replaced, so that every API server has time to learn the new one.
const OVERLAP: Duration = Duration::from_secs(60);

/// What is derived from the key. It has no `Debug`, so that it cannot end up in a log.
#[derive(Clone)]
pub struct Tokens {
    /// Only those who may read the webhook configuration know this path.
    pub path: String,
    /// The path before this one, and the time until which it is served.
    replaced: Option<(String, Instant)>,
    /// This signs what Trimtab records on objects.
    pub signing_key: Arc<str>,
}

impl Tokens {
    /// The path also depends on the Secret's uid. So deleting the Secret changes the path and keeps signatures valid.
    pub fn derive(key: &[u8], uid: &str) -> Self {
        let derive = |purpose: &str| -> String {
            let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), purpose.as_bytes());
            // A Service's path may have no capital letters, which rules out Base64.
            tag.as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
        };
        let path = format!("{PLAIN_PATH}/{}", &derive(&format!("path {uid}"))[..32]);
        Self { path, replaced: None, signing_key: derive("signing").into() }
    }

    /// Compares in constant time, so that a caller cannot find the path by timing its guesses.
    pub fn accept(&self, path: &str, now: Instant) -> bool {
        let is = |ours: &str| bool::from(ours.as_bytes().ct_eq(path.as_bytes()));
        is(&self.path) || self.replaced.as_ref().is_some_and(|(replaced, until)| now < *until && is(replaced))
    }

    /// Returns true if `new` has another path.
    fn replace(&mut self, new: Self, now: Instant) -> bool {
        let differs = new.path != self.path;
        if differs {
            let old = std::mem::replace(self, new);
            self.replaced = Some((old.path, now + OVERLAP));
        }
        differs
    }
}

/// Hides every path with a token. An API server's error can quote the configuration that it refuses.
pub fn redact(text: &str) -> String {
    let prefix = format!("{PLAIN_PATH}/");
    let mut parts = text.split(&prefix);
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |text, part| text + &prefix + "…" + part.trim_start_matches(|c: char| c.is_ascii_hexdigit()))
}

/// Follows the key's Secret, and restores it if it is deleted or damaged.
pub struct TokenLoader {
    secrets: Api<Secret>,
    versions: BoxStream<'static, Result<Option<Secret>, Error>>,
    /// This is the last valid key that was read, or else a new one.
    key: Vec<u8>,
}

impl TokenLoader {
    /// Returns once there is a key, with the tokens and the task that keeps them current.
    pub async fn start(
        secrets: Api<Secret>,
        metrics: Arc<Metrics>,
    ) -> anyhow::Result<(watch::Receiver<Tokens>, impl Future<Output = anyhow::Result<Infallible>>)> {
        let key: [u8; KEY_BYTES] =
            rand::generate(&rand::SystemRandom::new()).ok().context("the system has no random numbers")?.expose();
        let mut loader = Self { versions: watch_one(secrets.clone(), KEY_SECRET).boxed(), secrets, key: key.into() };
        let first = (loader.next().await)
            .with_context(|| format!("Trimtab needs create, list, watch and update on the Secret {KEY_SECRET}"))?;
        let (sender, tokens) = watch::channel(first);
        Ok((tokens, loader.follow(sender, metrics)))
    }

    async fn follow(mut self, tokens: watch::Sender<Tokens>, metrics: Arc<Metrics>) -> anyhow::Result<Infallible> {
        let mut failures = 0u32;
        loop {
            match self.next().await {
                Ok(new) => {
                    failures = 0;
                    tokens.send_if_modified(|tokens| tokens.replace(new, Instant::now()));
                }
                Err(error) => {
                    metrics.count_error(Source::Certificate);
                    if failures == 0 && !matches!(error, Error::Unavailable(_)) {
                        warn!(secret = KEY_SECRET, %error, "cannot keep the Secret; using the last key");
                    }
                    failures = failures.saturating_add(1);
                    sleep(backoff(failures, LONGEST_RETRY)).await;
                    // A new watch delivers the Secret again, so that a failed write is retried.
                    self.versions = watch_one(self.secrets.clone(), KEY_SECRET).boxed();
                }
            }
        }
    }

    /// Waits for the next version of the Secret that has a valid key.
    async fn next(&mut self) -> Result<Tokens, Error> {
        while let Some(version) = self.versions.next().await {
            let mut secret = version?.unwrap_or_default();
            let data = secret.data.get_or_insert_default();
            if let Some(ByteString(key)) = data.get(KEY).filter(|key| key.0.len() >= KEY_BYTES) {
                self.key = key.clone();
                return Ok(Tokens::derive(&self.key, &secret.uid().unwrap_or_default()));
            }
            data.insert(KEY.into(), ByteString(self.key.clone()));
            secret.metadata.name = Some(KEY_SECRET.into());
            match writer::store(&self.secrets, &secret).await {
                Ok(_) => info!(secret = KEY_SECRET, "stored the key"),
                // Another replica was first, and the watch will deliver its key.
                Err(Error::Stale(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Err(Error::Unavailable("the watch ended".into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_secret_with_the_same_key_changes_the_path_and_the_old_one_expires() {
        let (first, now) = (Tokens::derive(b"key", "uid-1"), Instant::now());
        let mut tokens = first.clone();
        assert!(!tokens.replace(first.clone(), now));
        assert!(tokens.replace(Tokens::derive(b"key", "uid-2"), now));

        assert_eq!(tokens.signing_key, first.signing_key);
        assert_eq!([now, now + OVERLAP].map(|at| tokens.accept(&first.path, at)), [true, false]);
        assert!(tokens.accept(&tokens.path, now + OVERLAP));
        for guess in ["", PLAIN_PATH, &tokens.path[..39], &format!("{}0", tokens.path)] {
            assert!(!tokens.accept(guess, now), "{guess}");
        }
    }

    /// Stored signatures depend on this value.
    #[test]
    fn the_signing_key_does_not_change() {
        assert_eq!(
            &*Tokens::derive(b"key", "").signing_key,
            "d79fc3ee978da585dee85786fc2ddb041950ee2d2bfde7072d8e24dba2e5aac2"
        );
    }

    #[test]
    fn every_token_is_redacted() {
        let [a, b] = ["a", "b"].map(|uid| Tokens::derive(b"key", uid).path);
        assert_eq!(redact(&format!("not \"{a}\", /mutate or {b}")), "not \"/mutate/…\", /mutate or /mutate/…");
    }
}
