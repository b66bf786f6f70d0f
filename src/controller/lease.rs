//! Leader election: compare-and-swap on a Lease, timed by each replica's own monotonic clock.

use std::{
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::Duration,
};

use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::Api;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout, timeout_at},
};
use tracing::{info, warn};

use crate::{
    k8s::{Connection, Error, timed, writer},
    metrics::{Metrics, Source},
};

pub const LEASE: &str = "trimtab";
/// The other replicas take over when they have seen no change in the Lease for this long.
const DURATION_SECONDS: i32 = 15;
/// A renewal lets the leader write for this long. The rest of the Lease's duration lets writes in flight end.
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
const RENEW_EVERY: Duration = Duration::from_secs(2);
/// The Lease is polled because a watch can hang. This period keeps a handover under 2 s.
const RETRY_PERIOD: Duration = Duration::from_millis(750);
/// This is short enough for a second attempt before the renew deadline.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(4);

/// The time until which this replica may write, if it leads.
#[derive(Clone, Copy, Debug, Default)]
pub struct Leadership(pub(super) Option<Instant>);

impl Leadership {
    /// This checks the clock, so that a process that was paused does not wake up as a second leader.
    pub fn is_held(self) -> bool {
        self.0.is_some_and(|until| Instant::now() < until)
    }

    #[cfg(test)]
    pub fn lasting(duration: Duration) -> Self {
        Self(Some(Instant::now() + duration))
    }
}

pub struct LeaderElector {
    api: Api<Lease>,
    metrics: Arc<Metrics>,
    pub identity: String,
    /// The Lease as it was last read, and the time at which this replica first saw it so.
    observed: (LeaseSpec, Instant),
    /// The last attempt failed, so the next failure is not logged.
    is_failing: bool,
}

#[derive(PartialEq)]
enum Attempt {
    Held,
    HeldByAnother,
    Failed,
}

impl LeaderElector {
    /// Reads the Lease once, so that a missing permission is an error at start.
    pub async fn join(connection: &Connection, namespace: &str, metrics: &Arc<Metrics>) -> Result<Self, Error> {
        let [patient, api] =
            [&connection.client, &connection.unthrottled].map(|it| Api::<Lease>::namespaced(it.clone(), namespace));
        let spec = timed(patient.get_opt(LEASE)).await?.and_then(|lease| lease.spec).unwrap_or_default();
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "trimtab".into());
        Ok(Self {
            api,
            metrics: metrics.clone(),
            identity: format!("{host}_{:016x}", RandomState::new().hash_one(())),
            observed: (spec, Instant::now()),
            is_failing: false,
        })
    }

    /// Waits until this replica holds the Lease.
    pub async fn acquire(&mut self) -> Leadership {
        loop {
            let until = Instant::now() + RENEW_DEADLINE;
            if self.attempt().await == Attempt::Held {
                info!(identity = self.identity, "leading");
                return Leadership(Some(until));
            }
            sleep(RETRY_PERIOD).await;
        }
    }

    /// Extends `leadership` with each renewal. It returns when that runs out, or another replica holds the Lease.
    pub async fn keep_renewing(&mut self, leadership: &watch::Sender<Leadership>) {
        loop {
            let Leadership(Some(deadline)) = *leadership.borrow() else { return };
            let renewal = async {
                sleep(RENEW_EVERY).await;
                loop {
                    // The time is taken before the call, because the other replicas count from some moment after it.
                    let until = Instant::now() + RENEW_DEADLINE;
                    match self.attempt().await {
                        Attempt::Held => return Some(until),
                        Attempt::HeldByAnother => return None,
                        Attempt::Failed => sleep(RETRY_PERIOD).await,
                    }
                }
            };
            leadership.send_replace(Leadership(timeout_at(deadline, renewal).await.ok().flatten()));
        }
    }

    /// Lets another replica take over at once. If this fails, the Lease runs out by itself.
    pub async fn release(&self) {
        let attempt = async || {
            let mut lease = timed(self.api.get(LEASE)).await?;
            if lease.spec.get_or_insert_default().holder_identity.take().as_ref() == Some(&self.identity) {
                writer::store(&self.api, &lease).await?;
            }
            Ok(())
        };
        // A cancelled renewal may still reach the API server first, so a conflict is retried.
        let _ = timeout(ATTEMPT_TIMEOUT, async { while let Err(Error::Stale(_)) = attempt().await {} }).await;
    }

    /// Tries to acquire or renew the Lease.
    async fn attempt(&mut self) -> Attempt {
        let no_answer = |_| Err(Error::Unavailable(format!("no answer within {ATTEMPT_TIMEOUT:?}")));
        let outcome = timeout(ATTEMPT_TIMEOUT, self.acquire_or_renew()).await.unwrap_or_else(no_answer);
        let failure = outcome.as_ref().err().filter(|error| !matches!(error, Error::Stale(_)));
        if let Some(error) = failure {
            self.metrics.count_error(Source::Lease);
            if !self.is_failing {
                warn!(lease = LEASE, error = error.to_string(), "cannot reach the Lease");
            }
        }
        self.is_failing = failure.is_some();
        match outcome {
            Ok(true) => Attempt::Held,
            Ok(false) => Attempt::HeldByAnother,
            Err(_) => Attempt::Failed,
        }
    }

    async fn acquire_or_renew(&mut self) -> Result<bool, Error> {
        let live = timed(self.api.get_opt(LEASE)).await?;
        // If the Lease was deleted, its last holder may still be writing, so the last observation stays.
        if let Some(spec) = live.as_ref().and_then(|lease| lease.spec.clone()).filter(|spec| *spec != self.observed.0) {
            self.observed = (spec, Instant::now());
        }
        let (spec, since) = &self.observed;
        let holder = spec.holder_identity.as_deref().unwrap_or_default();
        let is_ours = holder == self.identity;
        let duration = spec.lease_duration_seconds.unwrap_or(DURATION_SECONDS).unsigned_abs();
        if !is_ours && !holder.is_empty() && since.elapsed() < Duration::from_secs(duration.into()) {
            return Ok(false);
        }
        let now = Some(MicroTime(jiff::Timestamp::now()));
        let mut lease = live.unwrap_or_default();
        lease.metadata.name = Some(LEASE.into());
        lease.spec = Some(LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(DURATION_SECONDS),
            acquire_time: if is_ours { spec.acquire_time.clone() } else { now.clone() },
            renew_time: now,
            lease_transitions: Some(spec.lease_transitions.unwrap_or(0).saturating_add((!is_ours).into())),
            ..Default::default()
        });
        let written = writer::store(&self.api, &lease).await?;
        self.observed = (written.spec.unwrap_or_default(), Instant::now());
        Ok(true)
    }
}
