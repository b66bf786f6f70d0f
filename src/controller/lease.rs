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
use kube::{Api, Client, api::PostParams};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout, timeout_at},
};
use tracing::{info, warn};

use crate::{
    k8s::{Error, Writer, timed},
    metrics::{Metrics, Source},
};

const NAME: &str = "trimtab";
/// How long the others wait after they last saw the Lease change.
const DURATION_SECONDS: i32 = 15;
/// How long a renewal lets its holder write. The rest of the duration is for writes under way.
const TERM: Duration = Duration::from_secs(10);
const RENEW_EVERY: Duration = Duration::from_secs(2);
/// Polling cannot hang as a watch can, and this keeps a handover under 2 s.
const POLL: Duration = Duration::from_millis(750);
/// So that a term has room for a second try.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(4);

/// The time until which this replica may write.
#[derive(Clone, Copy, Debug, Default)]
pub struct Leadership(pub(super) Option<Instant>);

impl Leadership {
    /// It goes by the clock, so that a process that was paused does not wake up as a second leader.
    pub fn is_held(self) -> bool {
        self.0.is_some_and(|until| Instant::now() < until)
    }
}

pub struct LeaderElector {
    api: Api<Lease>,
    params: PostParams,
    metrics: Arc<Metrics>,
    pub identity: String,
    /// The Lease as last read, and since when it has been so.
    seen: (LeaseSpec, Instant),
    is_failing: bool,
}

impl LeaderElector {
    /// Fails if the Lease cannot be read.
    pub async fn join(client: &Client, namespace: &str, metrics: &Arc<Metrics>) -> Result<Self, Error> {
        let api = Api::<Lease>::namespaced(client.clone(), namespace);
        let spec = timed(api.get_opt(NAME)).await?.and_then(|lease| lease.spec).unwrap_or_default();
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "trimtab".into());
        Ok(Self {
            api,
            params: Writer::for_own_objects(client.clone()).post_params(),
            metrics: metrics.clone(),
            identity: format!("{host}_{:016x}", RandomState::new().hash_one(())),
            seen: (spec, Instant::now()),
            is_failing: false,
        })
    }

    pub async fn acquire(&mut self) -> Leadership {
        loop {
            let until = Instant::now() + TERM;
            if self.claim().await == Some(true) {
                info!(identity = self.identity, "leading");
                return Leadership(Some(until));
            }
            sleep(POLL).await;
        }
    }

    /// Renews the mandate, and returns when it has run out or the Lease is another's.
    pub async fn hold(&mut self, leadership: &watch::Sender<Leadership>) {
        loop {
            let Leadership(Some(deadline)) = *leadership.borrow() else { return };
            let renewal = async {
                sleep(RENEW_EVERY).await;
                loop {
                    // From before the call: the others count from some moment after it.
                    let until = Instant::now() + TERM;
                    match self.claim().await {
                        Some(is_ours) => return is_ours.then_some(until),
                        None => sleep(POLL).await,
                    }
                }
            };
            leadership.send_replace(Leadership(timeout_at(deadline, renewal).await.ok().flatten()));
        }
    }

    /// Lets another replica take over at once. If this fails, the Lease runs out by itself.
    pub async fn release(&self) {
        let attempt = async || {
            let mut lease = timed(self.api.get(NAME)).await?;
            if lease.spec.get_or_insert_default().holder_identity.take().as_ref() == Some(&self.identity) {
                timed(self.api.replace(NAME, &self.params, &lease)).await?;
            }
            Ok(())
        };
        // A renewal that was called off may still land first.
        let _ = timeout(ATTEMPT_TIMEOUT, async { while let Err(Error::Stale(_)) = attempt().await {} }).await;
    }

    /// Whether the Lease is ours; `None` if that could not be found out.
    async fn claim(&mut self) -> Option<bool> {
        let no_answer = |_| Err(Error::Unavailable(format!("no answer within {ATTEMPT_TIMEOUT:?}")));
        let outcome = timeout(ATTEMPT_TIMEOUT, self.try_claim()).await.unwrap_or_else(no_answer);
        let failure = outcome.as_ref().err().filter(|error| !matches!(error, Error::Stale(_)));
        if let Some(error) = failure {
            self.metrics.count_error(Source::Lease);
            if !self.is_failing {
                warn!(lease = NAME, error = error.to_string(), "cannot reach the Lease");
            }
        }
        self.is_failing = failure.is_some();
        outcome.ok()
    }

    async fn try_claim(&mut self) -> Result<bool, Error> {
        let live = timed(self.api.get_opt(NAME)).await?;
        // A Lease that was deleted still has the holder that it had.
        if let Some(spec) = live.as_ref().and_then(|lease| lease.spec.clone()).filter(|spec| *spec != self.seen.0) {
            self.seen = (spec, Instant::now());
        }
        let (spec, since) = &self.seen;
        let holder = spec.holder_identity.as_deref().unwrap_or_default();
        let is_ours = holder == self.identity;
        let duration = spec.lease_duration_seconds.unwrap_or(DURATION_SECONDS).unsigned_abs();
        if !is_ours && !holder.is_empty() && since.elapsed() < Duration::from_secs(duration.into()) {
            return Ok(false);
        }
        let now = Some(MicroTime(jiff::Timestamp::now()));
        let mut lease = live.clone().unwrap_or_default();
        lease.metadata.name = Some(NAME.into());
        lease.spec = Some(LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(DURATION_SECONDS),
            acquire_time: if is_ours { spec.acquire_time.clone() } else { now.clone() },
            renew_time: now,
            lease_transitions: Some(spec.lease_transitions.unwrap_or(0).saturating_add((!is_ours).into())),
            ..Default::default()
        });
        let written = match live {
            Some(_) => timed(self.api.replace(NAME, &self.params, &lease)).await?,
            None => timed(self.api.create(&self.params, &lease)).await?,
        };
        self.seen = (written.spec.unwrap_or_default(), Instant::now());
        Ok(true)
    }
}
