//! Maintains the Secret with the self-signed certificate, and paces its rotation.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{Api, Client};
use tokio::sync::watch;
use tracing::info;

use super::{
    loader::{SECRET, files_of},
    rotation::{Rotation, Step},
    serving::{CA, Files, ServingCerts},
};
use crate::{
    controller::{Reconciled, Singleton},
    k8s::{Error, writer},
    metrics::Source,
    policy_set::PolicySet,
};

/// How long every replica and API server is given to see a change of the Secret or of the CA bundle. It is twice the
/// time that they take to notice a hung watch.
const PROPAGATION_DELAY: Duration = Duration::from_secs(60);
const RECHECK: Duration = Duration::from_millis(250);
/// The certificate is checked at least this often, because the wall clock may jump or the machine may sleep.
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

/// The leader's reconciler of the certificate's Secret.
pub struct Issuer<'a> {
    pub client: &'a Client,
    pub namespace: &'a str,
    pub rotation: &'a Rotation,
    pub serving_certs: &'a ServingCerts,
    /// This is the CA bundle that the webhook configuration was last seen with.
    pub registered: watch::Receiver<Option<Vec<u8>>>,
    /// The Secret has had these files, with their CA bundle registered, since this time.
    pub known: Option<(Files, Instant)>,
}

impl Issuer<'_> {
    /// Returns whether these files and their CA bundle have been in place for long enough that everyone has seen them.
    fn has_propagated(&mut self, stored: Files) -> bool {
        let is_registered = self.registered.borrow().as_ref() == stored.get(CA);
        self.known.take_if(|(files, _)| *files != stored || !is_registered);
        let pause = PROPAGATION_DELAY.min(self.rotation.lifetime / 8);
        is_registered && self.known.get_or_insert((stored, Instant::now())).1.elapsed() >= pause
    }
}

impl Singleton for Issuer<'_> {
    type Object = Secret;
    const SOURCE: Source = Source::Certificate;

    fn name(&self) -> (&'static str, &'static str) {
        ("Secret", SECRET)
    }

    fn api(&self) -> Api<Secret> {
        Api::namespaced(self.client.clone(), self.namespace)
    }

    async fn reconcile(&mut self, live: Option<&Secret>, _: &PolicySet) -> Result<Reconciled, Error> {
        let (stored, now) = (live.map(files_of).unwrap_or_default(), Timestamp::now());
        let served = self.serving_certs.borrow().clone();
        let step = self.rotation.step(&stored, served.as_ref().map(|cert| &cert.files), now);
        let (files, reason) = match step.map_err(|error| Error::Refused(format!("{error:#}")))? {
            Step::WaitUntil(due) => {
                return Ok(Reconciled::Later(due.duration_since(now).unsigned_abs().min(LONGEST_WAIT)));
            }
            Step::AfterPropagation(..) if !self.has_propagated(stored) => return Ok(Reconciled::Later(RECHECK)),
            Step::Now(files, reason) | Step::AfterPropagation(files, reason) => (files, reason),
        };
        let mut secret = live.cloned().unwrap_or_default();
        secret.metadata.name = Some(SECRET.into());
        secret.data = Some(files.into_iter().map(|(name, pem)| (name, ByteString(pem))).collect());
        writer::store(&self.api(), &secret).await?;
        info!(secret = SECRET, reason, "changed the certificate's Secret");
        Ok(Reconciled::Written)
    }
}
