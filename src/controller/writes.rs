//! Decides when an object may be written again: not while a write is under way, not before the cache shows the
//! last write, and after a failure not before its backoff has passed.

use std::{collections::HashMap, sync::Arc, time::Duration};

use tokio::time::Instant;
use tracing::{debug, warn};

use super::queue::Priority;
use crate::k8s::{Caches, Error, Object, ObjectId, Objects, ResourceName, backoff};

const LONGEST_BACKOFF: Duration = Duration::from_secs(300);
/// A write that changed nothing causes no watch event, so an expectation has to expire.
const EXPECTATION_TIMEOUT: Duration = Duration::from_secs(2);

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
pub enum Wait<'a> {
    InFlight,
    /// The cache does not show the last write yet. The expectation expires at this time.
    Expectation(Instant),
    /// The last write failed, and the next may start at this time.
    Retry(&'a Error, Instant),
}

#[derive(Default)]
pub struct WriteTracker {
    in_flight: HashMap<ObjectId, Priority>,
    /// Each expectation has the time at which it expires.
    expectations: HashMap<ObjectId, (Expectation, Instant)>,
    failures: HashMap<ObjectId, Failures>,
}

#[derive(Default)]
struct Failures {
    in_a_row: u32,
    /// The last error and the time of the next try. A write that lost a race has none, since it is tried again as
    /// soon as the cache has the winner.
    retry: Option<(Error, Instant)>,
}

impl WriteTracker {
    pub fn start(&mut self, id: &ObjectId, priority: Priority) {
        self.in_flight.insert(id.clone(), priority);
    }

    pub fn low_priority_writes(&self) -> usize {
        self.in_flight.values().filter(|priority| **priority == Priority::Low).count()
    }

    pub fn finish(&mut self, id: &ObjectId, result: Result<(), Error>, expectation: Option<Expectation>) {
        self.in_flight.remove(id);
        let Err(error) = result else {
            self.failures.remove(id);
            self.expectations.extend(expectation.map(|it| (id.clone(), (it, Instant::now() + EXPECTATION_TIMEOUT))));
            return;
        };
        let failures = self.failures.entry(id.clone()).or_default();
        failures.in_a_row = failures.in_a_row.saturating_add(1);
        let retry_at = Instant::now() + backoff(failures.in_a_row, LONGEST_BACKOFF);
        failures.retry = match (&error, expectation) {
            (Error::Stale(_) | Error::NotFound(_), Some(expectation)) => {
                debug!(object = id.to_string(), error = error.to_string(), "overtaken by another write");
                self.expectations.insert(id.clone(), (expectation, retry_at + EXPECTATION_TIMEOUT));
                None
            }
            _ => {
                warn!(object = id.to_string(), error = error.to_string(), "cannot write");
                Some((error, retry_at))
            }
        };
    }

    /// Returns what the object's next write has to wait for. If no write `is_wanted`, the backoff is forgotten.
    pub fn wait(&mut self, id: &ObjectId, is_wanted: bool, caches: &Caches) -> Option<Wait<'_>> {
        if self.in_flight.contains_key(id) {
            return Some(Wait::InFlight);
        }
        if let Some((expectation, expires)) = self.expectations.get(id) {
            if Instant::now() < *expires && !expectation.is_satisfied(caches) {
                return Some(Wait::Expectation(*expires));
            }
            self.expectations.remove(id);
        }
        if !is_wanted {
            self.reset_backoff(id);
        }
        self.failures.get(id)?.retry.as_ref().map(|(error, at)| Wait::Retry(error, *at))
    }

    pub fn reset_backoff(&mut self, id: &ObjectId) {
        self.failures.remove(id);
    }

    /// Returns true if no write is in flight, and none has yet to show in the cache.
    pub fn is_idle(&self) -> bool {
        self.in_flight.is_empty() && self.expectations.is_empty()
    }
}
