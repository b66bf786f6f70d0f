//! Keeps one of Trimtab's own objects, such as its webhook configuration, in sync, whoever edits or deletes it.

use std::{convert::Infallible, fmt::Debug, future::pending, time::Duration};

use futures::{FutureExt, StreamExt};
use kube::{Api, Resource};
use serde::de::DeserializeOwned;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};
use tracing::{Instrument, debug_span, warn};

use super::inputs::{InputVersion, Inputs};
use crate::{
    k8s::{Error, backoff, watch_one},
    metrics::Source,
    policy_set::PolicySet,
};

const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// A write counts as a repeat if it follows the last one within this time, and the inputs have not changed.
const REPEAT_WINDOW: Duration = Duration::from_secs(15);
/// This many repeats need no pause, since a certificate's rotation alone takes three writes.
const FREE_REPEATS: u32 = 6;
/// After a write, the object is reconciled again when the watch delivers it, or at the latest after this time.
const WATCH_DELAY: Duration = Duration::from_secs(1);

/// A reconciler of a single object with a fixed name, which makes its own writes.
pub trait Singleton {
    type Object: Resource + Clone + DeserializeOwned + Debug + Send + 'static;
    /// Failures are counted under this label of the errors metric.
    const SOURCE: Source;

    /// Returns the object's kind and name.
    fn name(&self) -> (&'static str, &'static str);

    fn api(&self) -> Api<Self::Object>;

    async fn reconcile(&mut self, live: Option<&Self::Object>, policy_set: &PolicySet) -> Result<Reconciled, Error>;

    /// Waits for a change in what the object depends on besides the inputs.
    async fn changed(&mut self) {
        pending().await
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum SyncStatus {
    /// The object is not known to match the inputs yet.
    #[default]
    Behind,
    /// The watch has shown the object as these inputs want it, so most likely every API server has it too.
    Current(InputVersion),
    /// The object cannot be kept in sync, for a reason that a person must fix.
    Failing(String),
}

pub enum Reconciled {
    InSync,
    Written,
    /// The object is reconciled again after this long, or sooner if something changes.
    Later(Duration),
}

/// Reconciles the object whenever it or the inputs change, and publishes the result in `sync_status`.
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
        // An outage is nothing that a person must fix in Trimtab, so it leaves the sync status as it is.
        if matches!(error, Error::Unavailable(_)) || report(SyncStatus::Failing(cause.clone())) {
            warn!(cause, "failing");
        }
    };
    let (mut versions, mut inputs) = (watch_one(singleton.api(), name), inputs.clone());
    let (mut live, mut has_listed) = (None, false);
    let (mut retry, mut has_written) = (None, false);
    let (mut repeats, mut last_version, mut last_write) = (0u32, InputVersion::default(), Instant::now());
    loop {
        // After a write, `live` is out of date, so other changes wait until the watch delivers the new version.
        let mut received = tokio::select! {
            event = versions.next() => event,
            () = inputs.version_changed(), if !has_written => None,
            () = singleton.changed(), if !has_written => None,
            () = sleep(retry.unwrap_or_default()), if retry.is_some() => None,
        };
        while let Some(event) = received.take().or_else(|| versions.next().now_or_never().flatten()) {
            match event {
                Ok(object) => (live, has_listed) = (object, true),
                // An error leaves `live` as it is, because a watch that resumes does not deliver the object again.
                Err(error @ Error::Forbidden(_)) if !has_listed => fail(&error),
                Err(_) => inputs.metrics.count_error(S::SOURCE),
            }
        }
        (retry, has_written) = (None, false);
        if !has_listed {
            continue;
        }
        let (policy_set, version) = inputs.current();
        let span = debug_span!("reconcile", object = format!("{kind}/{name}"));
        match singleton.reconcile(live.as_ref(), &policy_set).instrument(span).await {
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
            // An object that keeps failing, or that another controller keeps changing, is written ever more rarely.
            repeats = if last_version == version && last_write.elapsed() < REPEAT_WINDOW { repeats + 1 } else { 0 };
            (last_version, last_write) = (version, Instant::now());
            if let Some(excess) = repeats.checked_sub(FREE_REPEATS) {
                sleep(backoff(excess, LONGEST_PAUSE)).await;
            }
            retry = Some(WATCH_DELAY);
        }
    }
}
