//! Decides when an object may be written again: not while a write is under way, not before the cache shows the
//! last write, and after a failure not before its backoff has passed.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use tokio::time::Instant;
use tracing::{debug, warn};

use super::queue::Priority;
use crate::k8s::{Caches, Error, Object, ObjectId, Objects, ResourceName, backoff};

const LONGEST_BACKOFF: Duration = Duration::from_secs(300);
/// A write that changed nothing causes no watch event, so an expectation has to expire.
const EXPECTATION_TIMEOUT: Duration = Duration::from_secs(2);
/// A failure is lasting once a retry fails this long after it. A restart of a webhook or a change of etcd's leader is
/// over sooner.
const LASTING: Duration = Duration::from_secs(10);
/// Lost races are a failure only if there are also this many in a row.
const LASTING_RACES: u32 = 5;

/// Says how to recognise that the cache has caught up with a write. Until then, a reconcile would only repeat it.
pub enum Expectation {
    /// The cache of this resource is expected to reach this resourceVersion.
    Version(ResourceName, String),
    /// The cache is expected to hold something other than this version, where `None` stands for no object.
    Replaced(ObjectId, Option<Arc<Object>>),
}

impl Expectation {
    pub fn is_satisfied(&self, caches: &Caches) -> bool {
        match self {
            Self::Version(resource, version) => caches.has_seen(resource, version),
            Self::Replaced(id, old) => {
                caches.get(id).as_ref().map(|it| &it.resource_version) != old.as_ref().map(|it| &it.resource_version)
            }
        }
    }
}

/// Why an object's next write has to wait.
pub enum Wait {
    InFlight,
    /// The cache does not show the last write yet, or the last write failed. The next may start at this time.
    Until(Instant),
}

#[derive(Default)]
pub struct WriteTracker {
    in_flight: HashSet<ObjectId>,
    /// Each expectation has the time at which it expires.
    expectations: HashMap<ObjectId, (Expectation, Instant)>,
    failures: HashMap<ObjectId, Failures>,
}

/// An object's writes since the last one that succeeded.
pub struct Failures {
    /// Retries keep the priority of the first write.
    pub priority: Priority,
    /// This is the last error. A lost race counts only once so many are lost that it cannot be chance.
    pub error: Option<Error>,
    /// The writes have failed for so long that a person should know.
    pub is_lasting: bool,
    first: Instant,
    in_a_row: u32,
    /// The failures that were not lost races. Only they lengthen the backoff, or a busy object would wait for minutes.
    errors: u32,
    /// A write that lost a race has no such time, since it is tried again as soon as the cache has the winner.
    retry_at: Option<Instant>,
}

impl WriteTracker {
    pub fn start(&mut self, id: &ObjectId) {
        self.in_flight.insert(id.clone());
    }

    pub fn finish(
        &mut self,
        id: &ObjectId,
        priority: Priority,
        result: Result<(), Error>,
        expectation: Option<Expectation>,
    ) {
        let now = Instant::now();
        self.in_flight.remove(id);
        let Err(error) = result else {
            self.failures.remove(id);
            self.expectations.extend(expectation.map(|it| (id.clone(), (it, now + EXPECTATION_TIMEOUT))));
            return;
        };
        let none =
            Failures { priority, error: None, is_lasting: false, first: now, in_a_row: 0, errors: 0, retry_at: None };
        let failures = self.failures.entry(id.clone()).or_insert(none);
        let is_a_race = matches!(error, Error::Stale(_) | Error::NotFound(_)) && expectation.is_some();
        // Races that were lost before neither delay the first real failure's retry nor make it a lasting one.
        if !is_a_race && failures.error.is_none() {
            (failures.first, failures.in_a_row) = (now, 0);
        }
        failures.in_a_row = failures.in_a_row.saturating_add(1);
        failures.errors = failures.errors.saturating_add((!is_a_race).into());
        let retry_at = now + backoff(if is_a_race { failures.in_a_row } else { failures.errors }, LONGEST_BACKOFF);
        let has_lasted = now >= failures.first + LASTING;
        match expectation.filter(|_| is_a_race) {
            Some(expectation) => {
                debug!(object = id.to_string(), error = error.to_string(), "overtaken by another write");
                self.expectations.insert(id.clone(), (expectation, retry_at + EXPECTATION_TIMEOUT));
                failures.retry_at = None;
                if !has_lasted || failures.in_a_row < LASTING_RACES {
                    return;
                }
            }
            None => {
                warn!(object = id.to_string(), error = error.to_string(), "cannot write");
                failures.retry_at = Some(retry_at);
            }
        }
        failures.is_lasting = now >= failures.first + LASTING;
        failures.error = Some(error);
    }

    /// Drops the object's expectation if the cache has caught up with it, and returns whether it did.
    pub fn drop_satisfied(&mut self, id: &ObjectId, caches: &Caches) -> bool {
        self.expectations.get(id).is_some_and(|(expectation, _)| expectation.is_satisfied(caches))
            && self.expectations.remove(id).is_some()
    }

    /// Returns what the object's next write has to wait for. If no write `is_wanted`, its failures are forgotten.
    pub fn wait(&mut self, id: &ObjectId, is_wanted: bool) -> Option<Wait> {
        if self.in_flight.contains(id) {
            return Some(Wait::InFlight);
        }
        if !is_wanted {
            self.failures.remove(id);
        }
        if let Some((_, expires)) = self.expectations.get(id) {
            if Instant::now() < *expires {
                return Some(Wait::Until(*expires));
            }
            self.expectations.remove(id);
        }
        self.failures.get(id)?.retry_at.map(Wait::Until)
    }

    pub fn failures(&self, id: &ObjectId) -> Option<&Failures> {
        self.failures.get(id)
    }

    /// Lets a failed write be tried again at once. It counts as failing until it succeeds, so that no status flaps.
    pub fn reset_backoff(&mut self, id: &ObjectId) {
        if let Some(failures) = self.failures.get_mut(id) {
            (failures.in_a_row, failures.errors, failures.retry_at) = (0, 0, None);
        }
    }

    /// Returns true if no write is in flight, and none has yet to show in the cache.
    pub fn is_idle(&self) -> bool {
        self.in_flight.is_empty() && self.expectations.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn races_that_are_lost_between_two_refusals_do_not_lengthen_the_backoff() {
        let (mut tracker, id) = (WriteTracker::default(), ObjectId::new("configmaps", "shop", "notes"));
        let (refusal, race) = (Error::Refused("no".into()), Error::Stale("changed".into()));
        for error in [&refusal].into_iter().chain([&race; 10]).chain([&refusal]) {
            tracker.finish(&id, Priority::High, Err(error.clone()), Some(Expectation::Replaced(id.clone(), None)));
        }
        assert!(tracker.failures(&id).unwrap().retry_at.unwrap() <= Instant::now() + Duration::from_millis(400));
    }
}
