//! Keeps one named object true to the inputs, whoever edits or deletes it.

use std::{convert::Infallible, fmt::Debug, future::pending, time::Duration};

use futures::{FutureExt, StreamExt};
use kube::{Api, Resource};
use serde::de::DeserializeOwned;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};
use tracing::{Instrument, debug_span, warn};

use super::{inputs::Inputs, progress::InputVersion};
use crate::{
    k8s::{Error, backoff, watch_one},
    metrics::Source,
    policy_set::PolicySet,
};

const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// Writes that are further apart than this are no streak.
const CALM: Duration = Duration::from_secs(15);
/// So many in a row are no fight yet: a rotation takes three.
const FREE_WRITES: u32 = 6;
/// How long the watch is given to bring the result of a write.
const WATCH_DELAY: Duration = Duration::from_secs(1);

pub trait Singleton {
    type Object: Resource + Clone + DeserializeOwned + Debug + Send + 'static;
    const SOURCE: Source;

    /// Returns the object's kind and name.
    fn name(&self) -> (&'static str, &'static str);

    fn api(&self) -> Api<Self::Object>;

    async fn reconcile(&mut self, live: Option<&Self::Object>, policy_set: &PolicySet) -> Result<Reconciled, Error>;

    /// Waits for a change in what it depends on besides the inputs.
    async fn changed(&mut self) {
        pending().await
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum SyncStatus {
    #[default]
    Behind,
    /// The watch, and so most likely every API server, has seen it as these inputs want it.
    Current(InputVersion),
    /// For a reason that a person must mend.
    Failing(String),
}

pub enum Reconciled {
    InSync,
    Written,
    /// To be asked again after this long, if nothing changes before.
    Later(Duration),
}

/// What a watch has said of one object.
pub enum Seen<T> {
    NotYet,
    Absent,
    Present(T),
}

impl<T> From<Option<T>> for Seen<T> {
    fn from(version: Option<T>) -> Self {
        version.map_or(Self::Absent, Self::Present)
    }
}

/// An object that keeps failing, or is fought over, is written ever more rarely.
struct Pacing {
    repeats: u32,
    last_version: InputVersion,
    last_write: Instant,
}

impl Pacing {
    async fn pause_after_write(&mut self, version: InputVersion) {
        let is_a_repeat = self.last_version == version && self.last_write.elapsed() < CALM;
        *self = Self {
            repeats: if is_a_repeat { self.repeats + 1 } else { 0 },
            last_version: version,
            last_write: Instant::now(),
        };
        if let Some(excess) = self.repeats.checked_sub(FREE_WRITES) {
            sleep(backoff(excess, LONGEST_PAUSE)).await;
        }
    }
}

pub async fn keep_in_sync<S: Singleton>(
    mut singleton: S,
    inputs: &Inputs,
    sync_status: &watch::Sender<SyncStatus>,
) -> Infallible {
    let (kind, name) = singleton.name();
    let report = |new: SyncStatus| sync_status.send_if_modified(|old| std::mem::replace(old, new.clone()) != new);
    let fail = |error: &Error| {
        let cause = format!("cannot keep {kind} {name}: {error}");
        inputs.metrics.count_error(S::SOURCE);
        let is_worth_a_warning = match error {
            // An outage is nothing that a person must mend here, so the standing stays.
            Error::Unavailable(_) => true,
            _ => report(SyncStatus::Failing(cause.clone())),
        };
        if is_worth_a_warning {
            warn!(cause, "failing");
        }
    };
    let (mut versions, mut inputs) = (watch_one(singleton.api(), name), inputs.clone());
    let mut pacing = Pacing { repeats: 0, last_version: InputVersion::default(), last_write: Instant::now() };
    let (mut seen, mut retry, mut has_written) = (Seen::NotYet, None, false);
    loop {
        // After a write, the version that the watch brings is the one to go on from.
        let mut received = tokio::select! {
            event = versions.next() => event,
            () = inputs.version_changed(), if !has_written => None,
            () = singleton.changed(), if !has_written => None,
            () = sleep(retry.unwrap_or_default()), if retry.is_some() => None,
        };
        while let Some(event) = received.take().or_else(|| versions.next().now_or_never().flatten()) {
            match event {
                Ok(object) => seen = object.into(),
                // What was last seen stands: a watch that resumes does not say it again.
                Err(error @ Error::Forbidden(_)) if matches!(seen, Seen::NotYet) => fail(&error),
                Err(_) => inputs.metrics.count_error(S::SOURCE),
            }
        }
        (retry, has_written) = (None, false);
        let live = match &seen {
            Seen::NotYet => continue,
            Seen::Absent => None,
            Seen::Present(object) => Some(object),
        };
        let (policy_set, version) = inputs.current();
        match singleton
            .reconcile(live, &policy_set)
            .instrument(debug_span!("reconcile", object = format!("{kind}/{name}")))
            .await
        {
            Ok(Reconciled::InSync) => drop(report(SyncStatus::Current(version))),
            Ok(Reconciled::Later(pause)) => {
                report(SyncStatus::Behind);
                retry = Some(pause);
            }
            Ok(Reconciled::Written) | Err(Error::Stale(_)) => has_written = true,
            Err(error) => {
                fail(&error);
                has_written = true;
            }
        }
        if has_written {
            pacing.pause_after_write(version).await;
            retry = Some(WATCH_DELAY);
        }
    }
}
